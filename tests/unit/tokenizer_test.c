/* Expected ids are those that the `tokenizers` library gives for the same files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "lib/base/util.h"
#include "tests/support/scratch.h"
#include "tests/support/tokenizer_fixture.h"

static const char vocabulary[] =
    "`vocab`: {`<unk>`: 0, `a`: 1, `b`: 2, `q`: 3, `1`: 4, `2`: 5, `.`: 6, `Ġ`: 7, `Ċ`: 8, `▁`: 9, "
    "`é`: 10, `<`: 11, `>`: 12, `s`: 13, `/`: 14, `ab`: 15, `aba`: 16, `▁a`: 17, `Ġa`: 18, `12`: "
    "19, `qq`: 20, `qqqq`: 21, `ĠĠ`: 22, `<s`: 23, `<s>`: 24, `ba.`: 25, `<0xE2>`: 26, `<0x82>`: "
    "27, `<0xAC>`: 28}, `merges`: [`a b`, `ab a`, `▁ a`, `Ġ a`, `1 2`, `q q`, `qq qq`, `Ġ Ġ`, `< "
    "s`, `<s >`]";

enum { ID_QQQQ = 21, ID_TWO_SPACES = 22, ID_START = 24, FIRST_ADDED = 29 };

/* `stages` are members of the file and `options` of its model. */
static struct tokenizer *try_load(const char *stages, const char *options, struct error *err) {
    struct buf json = {0};
    buf_printf(&json, "{`model`: {%s%s%s}%s%s}", vocabulary, *options ? ", " : "", options,
               *stages ? ", " : "", stages);
    struct tokenizer *tokenizer = tokenizer_fixture_try(buf_str(&json), err);
    buf_release(&json);
    return tokenizer;
}

static struct tokenizer *load(const char *stages, const char *options) {
    struct error err;
    struct tokenizer *tokenizer = try_load(stages, options, &err);
    if (!tokenizer)
        fail_msg("%s", err.message);
    return tokenizer;
}

static struct token_list encode(const struct tokenizer *tokenizer, const char *text, bool wrap) {
    struct token_list tokens = {0};
    struct error err;
    if (!tokenizer_encode(tokenizer, text, strlen(text), wrap, &tokens, &err))
        fail_msg("%s", err.message);
    return tokens;
}

static struct token_list encode_prompt(const struct tokenizer *tokenizer, const char *marked) {
    struct prompt_text prompt = tokenizer_fixture_prompt(marked);
    struct token_list tokens = {0};
    struct error err;
    assert_true(tokenizer_encode_prompt(tokenizer, &prompt, false, &tokens, &err));
    prompt_text_release(&prompt);
    return tokens;
}

/* Frees `tokens`. */
static void assert_ids(struct token_list tokens, const char *want) {
    struct buf got = {0};
    for (size_t i = 0; i < tokens.count; i++)
        buf_printf(&got, "%s%d", i ? " " : "", tokens.ids[i]);
    assert_string_equal(buf_str(&got), want);
    buf_release(&got);
    free(tokens.ids);
}

static void assert_says(const struct error *err, const char *words) {
    if (!strstr(err->message, words))
        fail_msg("'%s' lacks '%s'", err->message, words);
}

static void check(const char *stages, const char *options, const char *text, const char *want) {
    struct tokenizer *tokenizer = load(stages, options);
    assert_ids(encode(tokenizer, text, true), want);
    tokenizer_free(tokenizer);
}

static struct buf removal_of(const char *regex) {
    struct buf stage = {0};
    buf_printf(
        &stage,
        "`pre_tokenizer`: {`type`: `Split`, `behavior`: `Removed`, `pattern`: {`Regex`: `%s`}}",
        regex);
    return stage;
}

static void check_removal(const char *regex, const char *text, const char *want) {
    struct buf stage = removal_of(regex);
    check(buf_str(&stage), "`unk_token`: `<unk>`", text, want);
    buf_release(&stage);
}

static void model_options(void **state) {
    (void)state;
    check("", "", "ababa12qqqqq", "15 16 19 21 3");
    check("", "", "ba.", "2 1 6");
    check("", "`ignore_merges`: true", "ba.", "25");
    check("", "", "a??b", "15");
    check("", "`unk_token`: `<unk>`", "a??b", "1 0 0 2");
    check("", "`unk_token`: `<unk>`, `fuse_unk`: true", "a??b?", "1 0 2 0");
    check("", "`unk_token`: `<unk>`, `byte_fallback`: true", "a€ü€b", "1 26 27 28 26 27 28 0 2");
    check("", "", "", "");
}

static void normalizers(void **state) {
    (void)state;
    check("`normalizer`: {`type`: `NFC`}", "`unk_token`: `<unk>`", "ae\u0301１", "1 10 0");
    check("`normalizer`: {`type`: `NFKD`}", "`unk_token`: `<unk>`", "é１", "0 0 4");
    check("`normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `Prepend`, `prepend`: `▁`}, "
          "{`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `▁`}]}",
          "`unk_token`: `<unk>`", "a  a", "17 9 17");
}

static void pre_tokenizers(void **state) {
    (void)state;
    check(
        "`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `[bq]`}, `behavior`: `Isolated`}",
        "", "abaqqqab", "1 2 1 3 3 3 1 2");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `[bq]`}, `behavior`: `Removed`}",
          "", "abaqqqab", "1 1 1");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `[bq]`}, `behavior`: "
          "`MergedWithPrevious`}",
          "", "abaqqqab", "15 1 3 3 3 15");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `[bq]`}, `behavior`: "
          "`MergedWithNext`}",
          "", "abaqqqab", "1 2 1 3 3 3 1 2");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `[bq]`}, `behavior`: "
          "`Contiguous`}",
          "", "abaqqqab", "1 2 1 20 3 1 2");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `ab`}, `behavior`: `Removed`, "
          "`invert`: true}",
          "", "aba1ab", "15 15");
    check("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `q*`}, `behavior`: `Isolated`}",
          "", "abqq", "1 2 20");
    check("`pre_tokenizer`: {`type`: `ByteLevel`}", "", "aba   a\n", "7 16 22 18 8");
    check("`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: false, `use_regex`: false}",
          "", "a  a", "1 7 18");
    check("`pre_tokenizer`: {`type`: `Digits`, `individual_digits`: true}", "", "ab12", "15 4 5");
    check("`pre_tokenizer`: {`type`: `Punctuation`}", "", "<s>ab", "11 13 12 15");
    check("`added_tokens`: [{`content`: `<x>`}], `pre_tokenizer`: {`type`: `Metaspace`, "
          "`replacement`: `▁`, `prepend_scheme`: `always`}",
          "", "a a<x>a", "17 17 29 17");
    check("`added_tokens`: [{`content`: `<x>`}], `pre_tokenizer`: {`type`: `Metaspace`, "
          "`replacement`: `▁`, `prepend_scheme`: `first`}",
          "", "a a<x>a", "17 17 29 1");
    check("`added_tokens`: [{`content`: `<x>`}], `pre_tokenizer`: {`type`: `Metaspace`, "
          "`replacement`: `▁`, `prepend_scheme`: `never`}",
          "", "a a<x>a", "1 17 29 1");
}

static void patterns_mean_what_they_mean_to_oniguruma(void **state) {
    (void)state;
    check_removal("\\\\s", "a\u180E\u3000 b", "1 0 2");
    check_removal("\\\\p{Han}", "中。", "0");
    check_removal("q{,2}1", "qqq1", "3");
    check_removal("a$", "a\nba", "0 2");
    check_removal("[^a[.b]]", "a.1b", "1 6 2");
    check_removal("(?i:'a|B)", "'Ab1", "4");
    check_removal("\\\\u00e9|\\\\x61|\\\\v", "éa\n", "0");
}

static void added_tokens(void **state) {
    (void)state;
    check("`added_tokens`: [{`content`: `<x`}, {`content`: `<x>`}, {`content`: `>a`}, {`content`: "
          "`b`}]",
          "`unk_token`: `<unk>`", "<x>a<xab", "30 1 29 1 2");
    check("`added_tokens`: [{`content`: `12`, `lstrip`: true}]", "`unk_token`: `<unk>`",
          "a12 \u300012 b", "1 19 19 0 2");
    check("`added_tokens`: [{`content`: `12`, `rstrip`: true}]", "`unk_token`: `<unk>`",
          "a12 \u300012 b", "1 19 19 2");
    check("`added_tokens`: [{`content`: `q.`, `single_word`: true}]", "`unk_token`: `<unk>`",
          "aq. q. q.é", "1 3 6 0 29 0 3 6 10");
    check("`normalizer`: {`type`: `NFKC`}, `added_tokens`: [{`content`: `1.`, `normalized`: true}, "
          "{`content`: `2.`}]",
          "`unk_token`: `<unk>`", "１.２.", "29 5 6");
}

static void only_wrapping_adds_bos(void **state) {
    (void)state;
    struct tokenizer *tokenizer =
        load("`post_processor`: {`type`: `TemplateProcessing`, `single`: [{`SpecialToken`: {`id`: "
             "`B`}}, {`Sequence`: {`id`: `A`}}, {`SpecialToken`: {`id`: `E`}}], `special_tokens`: "
             "{`B`: {`ids`: [24]}, `E`: {`ids`: [0, 6]}}}",
             "");
    assert_ids(encode(tokenizer, "ab", true), "24 15 0 6");
    assert_ids(encode(tokenizer, "ab", false), "15");
    assert_ids(encode_prompt(tokenizer, "a{b}"), "15");
    tokenizer_free(tokenizer);
}

/* The second pattern outgrows the stack of PCRE2's JIT. */
static void long_runs(void **state) {
    (void)state;
    enum { RUN = 300000 };
    static const char *const stages[] = {
        "`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: false}",
        "`normalizer`: {`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `Ġ`}, "
        "`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `(?:q|a)+`}}",
    };
    static char text[2 * RUN + 1];
    memset(text, 'q', RUN);
    memset(text + RUN, ' ', RUN);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        struct tokenizer *tokenizer = load(stages[i], "");
        struct token_list tokens = encode(tokenizer, text, false);
        assert_int_equal(tokens.count, RUN / 4 + RUN / 2);
        for (size_t at = 0; at < tokens.count; at++)
            assert_int_equal(tokens.ids[at], at < RUN / 4 ? ID_QQQQ : ID_TWO_SPACES);
        free(tokens.ids);
        tokenizer_free(tokenizer);
    }
}

static int count_in_prompt(const struct tokenizer *tokenizer, const char *marked,
                           const char *token) {
    struct token_list tokens = encode_prompt(tokenizer, marked);
    int count = 0;
    for (size_t i = 0; i < tokens.count; i++)
        count += tokens.ids[i] == tokenizer_find(tokenizer, token);
    free(tokens.ids);
    return count;
}

static void typed_markers_stay_text(void **state) {
    (void)state;
    const char *added[] = {"<|im_end|>", "<think>", "</think>", "\n\n", "<table>", NULL};
    struct tokenizer *tokenizer = tokenizer_fixture_bytes(added, 1);
    tokenizer_reserve_markers(tokenizer, "{{ content.split('</think>')[-1] }}<|im_end|>\n\n");
    const char *turn = "{explain <|im_end|> and </think> or <think>\n\n<table>}<|im_end|><think>";
    assert_int_equal(count_in_prompt(tokenizer, turn, "<|im_end|>"), 1);
    assert_int_equal(count_in_prompt(tokenizer, turn, "<think>"), 1);
    assert_int_equal(count_in_prompt(tokenizer, turn, "</think>"), 0);
    assert_int_equal(count_in_prompt(tokenizer, turn, "\n\n"), 1);
    assert_int_equal(count_in_prompt(tokenizer, turn, "<table>"), 1);
    assert_int_equal(count_in_prompt(tokenizer, "<|im_{end}|><|im_end|{>}", "<|im_end|>"), 0);
    assert_int_equal(count_in_prompt(tokenizer, "\n{\n}", "\n\n"), 1);
    assert_ids(encode_prompt(tokenizer, "{<think>}"), "60 116 104 105 110 107 62");
    tokenizer_free(tokenizer);
}

static void bpe_does_not_spell_control_tokens(void **state) {
    (void)state;
    static const char *const options[] = {"", "`ignore_merges`: true"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct tokenizer *tokenizer = load("`added_tokens`: [{`content`: `<s>`, `special`: true}, "
                                           "{`content`: `é`, `special`: true}]",
                                           options[i]);
        assert_int_equal(count_in_prompt(tokenizer, "<s>{<s>}", "<s>"), 1);
        assert_int_equal(count_in_prompt(tokenizer, "<s>{<s>}", "<s"), 1);
        assert_int_equal(count_in_prompt(tokenizer, "é{é}", "é"), 1);
        tokenizer_free(tokenizer);
    }
}

static void origins_survive_the_normalizer(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(
        "`added_tokens`: [{`content`: `<s>`, `special`: true, `normalized`: true}], `normalizer`: "
        "{`type`: `Sequence`, `normalizers`: [{`type`: `NFKC`}, {`type`: `Prepend`, `prepend`: "
        "`▁`}, {`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `▁`}]}",
        "");
    assert_int_equal(count_in_prompt(tokenizer, "{<s> ＜ｓ＞} <{ｓ}>", "<s>"), 0);
    assert_int_equal(count_in_prompt(tokenizer, "<s>{１e\u0301 }<s>{\u0301}", "<s>"), 2);
    tokenizer_free(tokenizer);
}

static void tokens_are_found_by_spelling(void **state) {
    (void)state;
    struct tokenizer *tokenizer =
        load("`added_tokens`: [{`content`: `<s>`, `special`: true}, {`content`: `<x>`}]", "");
    assert_int_equal(tokenizer_size(tokenizer), FIRST_ADDED + 1);
    assert_int_equal(tokenizer_find(tokenizer, "<s>"), ID_START);
    assert_int_equal(tokenizer_find(tokenizer, "<x>"), FIRST_ADDED);
    assert_int_equal(tokenizer_find(tokenizer, "<y>"), -1);
    assert_true(tokenizer_is_special(tokenizer, ID_START));
    assert_false(tokenizer_is_special(tokenizer, FIRST_ADDED));
    tokenizer_free(tokenizer);
}

static void a_tree_loads_like_its_text(void **state) {
    (void)state;
    const char *text = "{\"model\": {\"merges\": [[\"\\u0000\", \"\\\"\"]], \"vocab\": "
                       "{\"\\u0000\": 0, \"\\\"\": 1, \"\\u0000\\\"\": 2, \"]\": 3}}}";
    struct error err;
    cJSON *json = json_parse(text, strlen(text), SIZE_MAX, &err);
    struct tokenizer *tokenizer = tokenizer_from_json(json, &err);
    cJSON_Delete(json);
    struct token_list tokens = {0};
    assert_true(tokenizer && tokenizer_encode(tokenizer, "\0\"]", 3, false, &tokens, &err));
    assert_ids(tokens, "2 3");
    tokenizer_free(tokenizer);
}

static void check_refused(const char *stages, const char *options, const char *words) {
    struct error err;
    assert_null(try_load(stages, options, &err));
    assert_says(&err, words);
}

static void unsupported_steps_are_refused_by_name(void **state) {
    (void)state;
    check_refused("", "`type`: `Unigram`", "model: the type 'Unigram'");
    check_refused("", "`dropout`: 0.1", "'dropout'");
    check_refused("", "`end_of_word_suffix`: `</w>`", "'end_of_word_suffix'");
    check_refused("`normalizer`: {`type`: `Precompiled`}", "",
                  "normalizer: the type 'Precompiled'");
    check_refused("`pre_tokenizer`: {`type`: `Whitespace`}", "", "'Whitespace'");
    check_refused("`pre_tokenizer`: {`type`: `Punctuation`, `behavior`: `Odd`}", "", "'Odd'");
    check_refused("`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `ByteLevel`}, "
                  "{`type`: `ByteLevel`}]}",
                  "", "a second ByteLevel");
    check_refused("`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `Digits`}, "
                  "{`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `first`}]}",
                  "", "'first'");
    check_refused("`post_processor`: {`type`: `BertProcessing`}", "", "'BertProcessing'");
    check_refused("`post_processor`: {`type`: `TemplateProcessing`, `single`: []}", "",
                  "sequence A");
    check_refused("`decoder`: {`type`: `WordPiece`}", "", "'WordPiece'");
    check_refused("`decoder`: {`type`: `Strip`, `content`: ` `, `start`: 1}", "", "Strip");
    check_refused(
        "`decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `Fuse`}, {`type`: `ByteFallback`}]}",
        "", "ByteFallback: this step");
}

static void patterns_that_would_differ_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\\\\w+", "'\\w'"},
        {"[a&&[^b]]", "'&&'"},
        {"[[:punct:]]", "'[:'"},
        {"a{1,3}+", "'{1,3}+'"},
        {"(?i:ss)", "'(?i:ss)'"},
        {"(*ACCEPT)", "'(*AC'"},
        {"\\\\p{Letter}", "invalid pattern"},
        {"([", "invalid pattern"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf stage = removal_of(cases[i][0]);
        check_refused(buf_str(&stage), "", cases[i][1]);
        buf_release(&stage);
    }
}

static void inconsistent_files_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{}", "'vocab' must be an object"},
        {"{`model`: {`vocab`: {`a`: 2000000000}, `merges`: []}}", "from 0 to 1048575"},
        {"{`model`: {`vocab`: {`a`: 0.5}, `merges`: []}}", "the id of 'a'"},
        {"{`model`: {`vocab`: {`a`: 0, `b`: 0}, `merges`: []}}", "another token"},
        {"{`model`: {`vocab`: {`a`: 0}}}", "'merges' must be an array"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [[`a`, `a`]]}}", "merge 1: 'aa' is not in"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [[`a`]]}}", "merge 1: line 1: expected"},
        {"{`model`: {`vocab`: {`a`: 0, `a`: 1}, `merges`: []}}", "'a' appears twice"},
        {"{`model`: {`vocab`: {`a`: 0,\n}, `merges`: []}}", "line 2: expected a token"},
        {"{`model`: {`vocab`: {`\\ud800`: 0}, `merges`: []}}", "expected a token"},
        {"{`model`: {`vocab`: {`a`: 0\n}, `merges`: []}, oops}", "line 2: invalid JSON"},
        {"{`model`: {`vocab`: {`a`: 0, `b", "ends inside a string"},
        {"{`model`: {`vocab`: {}, `merges`: []}, `added_tokens`: [7]}", "added_tokens: 'content'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_null(tokenizer_fixture_try(cases[i][0], &err));
        assert_says(&err, cases[i][1]);
    }
}

static void check_fails(const char *stages, const char *options, const char *text,
                        const char *words) {
    struct tokenizer *tokenizer = load(stages, options);
    struct token_list tokens = {0};
    struct error err;
    assert_false(tokenizer_encode(tokenizer, text, strlen(text), false, &tokens, &err));
    assert_says(&err, words);
    free(tokens.ids);
    tokenizer_free(tokenizer);
}

static void encoding_reports_what_it_cannot_do(void **state) {
    (void)state;
    const char *text = "qqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqq.a";
    check_fails("", "", "a\n\xC3", "line 2: invalid UTF-8");
    check_fails("", "`unk_token`: `<none>`", "a?", "'unk_token'");
    check_fails("`pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: `(q|qq)+[ab]`}}", "", text,
                "cannot split this text");
    check_fails("`normalizer`: {`type`: `Replace`, `pattern`: {`String`: `q`}, `content`: "
                "`aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa`}",
                "", text, "32 times as long");
}

static void loading_names_the_file(void **state) {
    static const char *const cases[][2] = {{"config.json", "has no tokenizer.json"},
                                           {"tokenizer.json", "/tokenizer.json: model: 'vocab'"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        scratch_write_text(*state, cases[i][0], "{}");
        struct source *source = source_open(scratch_root(*state), &err);
        assert_non_null(source);
        assert_null(tokenizer_load(source, &err));
        assert_says(&err, cases[i][1]);
        source_close(source);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(model_options),
        cmocka_unit_test(normalizers),
        cmocka_unit_test(pre_tokenizers),
        cmocka_unit_test(patterns_mean_what_they_mean_to_oniguruma),
        cmocka_unit_test(added_tokens),
        cmocka_unit_test(only_wrapping_adds_bos),
        cmocka_unit_test(long_runs),
        cmocka_unit_test(typed_markers_stay_text),
        cmocka_unit_test(bpe_does_not_spell_control_tokens),
        cmocka_unit_test(origins_survive_the_normalizer),
        cmocka_unit_test(tokens_are_found_by_spelling),
        cmocka_unit_test(a_tree_loads_like_its_text),
        cmocka_unit_test(unsupported_steps_are_refused_by_name),
        cmocka_unit_test(patterns_that_would_differ_are_refused),
        cmocka_unit_test(inconsistent_files_are_refused),
        cmocka_unit_test(encoding_reports_what_it_cannot_do),
        scratch_test(loading_names_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
