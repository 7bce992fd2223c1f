#include "tests/support/tokenizer_fixture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

struct tokenizer *tokenizer_fixture_try(const char *json, struct error *err) {
    struct buf text = {0};
    for (; *json; json++)
        buf_add_char(&text, *json == '`' ? '"' : *json);
    struct tokenizer *tokenizer = tokenizer_from_text(&text, err);
    buf_release(&text);
    return tokenizer;
}

struct tokenizer *tokenizer_fixture(const char *json) {
    struct error err;
    struct tokenizer *tokenizer = tokenizer_fixture_try(json, &err);
    if (!tokenizer)
        fail_msg("%s", err.message);
    return tokenizer;
}

struct tokenizer *tokenizer_fixture_bytes(const char *const *added, size_t special_count) {
    struct buf json = {0};
    buf_add_str(&json, "{`decoder`: {`type`: `Sequence`, `decoders`: ["
                       "{`type`: `Replace`, `pattern`: {`String`: `▁`}, `content`: ` `},"
                       "{`type`: `ByteFallback`}, {`type`: `Fuse`},"
                       "{`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}]},"
                       "`model`: {`byte_fallback`: true, `merges`: [], `vocab`: {");
    for (int byte = 0; byte < 256; byte++)
        buf_printf(&json, "`<0x%02X>`: %d, ", byte, byte);
    buf_printf(&json, "`▁hi`: %d}}, `added_tokens`: [", FIXTURE_SPACE_HI);
    for (size_t i = 0; added[i]; i++) {
        cJSON *content = cJSON_CreateString(added[i]);
        buf_printf(&json, "%s{`special`: %s, `content`: ", i ? ", " : "",
                   i < special_count ? "true" : "false");
        json_print(content, false, &json);
        buf_add_char(&json, '}');
        cJSON_Delete(content);
    }
    buf_add_str(&json, "]}");
    struct tokenizer *tokenizer = tokenizer_fixture(buf_str(&json));
    buf_release(&json);
    return tokenizer;
}

struct prompt_text tokenizer_fixture_prompt(const char *marked) {
    struct prompt_text prompt = {0};
    for (bool from_user = false; *marked; marked++) {
        if (strchr("{}", *marked)) {
            from_user = *marked == '{';
        } else {
            buf_add_char(&prompt.text, *marked);
            buf_add_char(&prompt.from_user, from_user);
        }
    }
    return prompt;
}
