/* Whatever json_parse accepts must print as text that it accepts too, and prints the same. */
#include <stdlib.h>

#include "lib/base/json.h"
#include "lib/base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool reprint(const char *text, size_t length, struct buf *out) {
    struct error err;
    cJSON *root = json_parse(text, length, SIZE_MAX, &err);
    bool parsed = root;
    if (parsed)
        json_print(root, false, out);
    cJSON_Delete(root);
    return parsed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buf once = {0}, twice = {0};
    if (reprint((const char *)data, size, &once) &&
        !(reprint(once.data, once.length, &twice) && str_equal(buf_str(&once), buf_str(&twice))))
        abort();
    buf_release(&once);
    buf_release(&twice);
    return 0;
}
