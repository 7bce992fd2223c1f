#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "lib/base/util.h"
#include "lib/text/detokenizer.h"
#include "tests/support/tokenizer_fixture.h"

#define BAD "\xEF\xBF\xBD"
#define IDS(...) ((const int32_t[]){__VA_ARGS__, INT32_MIN})

/* `want` has a | after the text that each token gave, and then what finishing gave. */
static void check(const struct tokenizer *tokenizer, bool continues, const int32_t *ids,
                  const char *want) {
    struct detokenizer state = detokenizer_start(tokenizer, continues);
    struct buf got = {0};
    for (; *ids != INT32_MIN; ids++) {
        detokenizer_add(&state, *ids, &got);
        buf_add_char(&got, '|');
    }
    detokenizer_finish(&state, &got);
    assert_string_equal(buf_str(&got), want);
    buf_release(&got);
}

static void a_character_comes_out_whole(void **state) {
    check(*state, false, IDS(0xE2, 0x82, 0xAC), "||€|");
    check(*state, false, IDS(0xF0, 0x9F, 0x98, 0x80, 'a'), "|||😀|a|");
}

/* The counts of U+FFFD are those of Python's bytes.decode(errors="replace"). */
static void broken_bytes_are_replaced(void **state) {
    check(*state, false, IDS(0xE2, 0x82, 'A'), "||" BAD "A|");
    check(*state, false, IDS(0xE2, 0x82), "||" BAD);
    check(*state, false, IDS(0xE2, 0xC3, 0xA9), "|" BAD "|é|");
    check(*state, false, IDS(0x80, 0xC0, 0xFF), BAD "|" BAD "|" BAD "|");
    check(*state, false, IDS(0xE0, 0x80), "|" BAD BAD "|");
    check(*state, false, IDS(0xED, 0xA0), "|" BAD BAD "|");
    check(*state, false, IDS(0xF0, 0x8F), "|" BAD BAD "|");
    check(*state, false, IDS(0xF4, 0x90), "|" BAD BAD "|");
}

static void only_a_text_s_first_space_is_stripped(void **state) {
    check(*state, false, IDS(FIXTURE_SPACE_HI, FIXTURE_SPACE_HI), "hi| hi|");
    check(*state, false, IDS(' ', ' '), "| |");
    check(*state, true, IDS(FIXTURE_SPACE_HI), " hi|");
}

static void special_tokens_give_text_and_unknown_ids_none(void **state) {
    check(*state, false, IDS(-1, 9999, FIXTURE_SPACE_HI, FIXTURE_FIRST_ADDED), "||hi|</s>|");
}

static void a_copy_is_a_snapshot(void **state) {
    struct buf text = {0};
    struct detokenizer first = detokenizer_start(*state, false);
    detokenizer_add(&first, 0xC3, &text);
    struct detokenizer second = first;
    detokenizer_add(&first, 0xA9, &text);
    detokenizer_add(&second, 0xBC, &text);
    assert_string_equal(buf_str(&text), "éü");
    buf_release(&text);
}

/* Joined, the texts are what `tokenizers` decodes. */
static void other_decoders(void **state) {
    (void)state;
    static const struct {
        const char *decoder, *want;
    } cases[] = {
        {"{`type`: `ByteLevel`}", "▁a▁| |€\n|Ġ b|"},
        {"{`type`: `Metaspace`, `replacement`: `▁`}", "a|Ġâ|Ĥ¬Ċ|Ġ b|"},
        {"{`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `never`}", " a |Ġâ|Ĥ¬Ċ|Ġ b|"},
        {"null", "▁a▁| Ġâ| Ĥ¬Ċ| Ġ b|"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf json = {0};
        buf_printf(&json,
                   "{`decoder`: %s, `model`: {`merges`: [], `vocab`: {`▁a▁`: 0, `Ġâ`: 1, `Ĥ¬Ċ`: 2, "
                   "`Ġ b`: 3}}}",
                   cases[i].decoder);
        struct tokenizer *tokenizer = tokenizer_fixture(buf_str(&json));
        check(tokenizer, false, IDS(0, 1, 2, 3), cases[i].want);
        tokenizer_free(tokenizer);
        buf_release(&json);
    }
}

static int setup(void **state) {
    *state = tokenizer_fixture_bytes((const char *[]){"</s>", NULL}, 1);
    return 0;
}

static int teardown(void **state) {
    tokenizer_free(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_character_comes_out_whole),
        cmocka_unit_test(broken_bytes_are_replaced),
        cmocka_unit_test(only_a_text_s_first_space_is_stripped),
        cmocka_unit_test(special_tokens_give_text_and_unknown_ids_none),
        cmocka_unit_test(a_copy_is_a_snapshot),
        cmocka_unit_test(other_decoders),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}
