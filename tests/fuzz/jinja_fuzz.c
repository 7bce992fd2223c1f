/* Compiles the input as a template and renders it with a small conversation. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/utf8.h"
#include "lib/text/jinja/jinja.h"

static const char VARIABLES[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" é\\u0000\\n🙂 \"},"
    " {\"role\": \"assistant\", \"content\": \"\"}], \"tools\": [{\"a\": [1.5, null, true]}],"
    " \"s\": \" a,ß Σ\\r\\n\", \"n\": 3, \"m\": -9223372036854775808, \"f\": 2.5,"
    " \"nums\": [3, 1, 2], \"d\": {\"a\": 99999999999999999999}}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct error err;
    struct jinja_template *template = jinja_compile((const char *)data, size, &err);
    if (!template)
        return 0;
    cJSON *variables = json_parse(VARIABLES, strlen(VARIABLES), SIZE_MAX, &err);
    struct prompt_text out = {0};
    if (!variables || (jinja_render(template, variables, 0, &out, &err) &&
                       (out.from_user.length != out.text.length ||
                        !utf8_check(buf_str(&out.text), out.text.length, &err))))
        abort();
    prompt_text_release(&out);
    cJSON_Delete(variables);
    jinja_free(template);
    return 0;
}
