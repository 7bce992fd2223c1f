#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "lib/base/util.h"
#include "lib/text/output.h"
#include "tests/support/tokenizer_fixture.h"

#define CHAT "user: {hi}\nassistant:\n"
#define OPENED CHAT "<think>\n"

enum { END_OF_TURN = FIXTURE_FIRST_ADDED, SPECIAL_OPEN };

struct script {
    const char *prompt; /* as for tokenizer_fixture_prompt; NULL for a raw completion */
    const char *stops[3];
    const char *generated;
    const char *reasoning, *answer; /* NULL for none */
    bool stopped;
};

struct run {
    struct tokenizer *tokenizer;
    struct output *output;
    struct output_text text;
    bool stopped;
};

/* `piece`, unless it is NULL, is one more token of the vocabulary. */
static struct run start(const struct script *script, const char *piece) {
    const char *added[] = {"<|end|>", "[THINK]", "[/THINK]", "</think>", piece, NULL};
    struct run run = {.tokenizer = tokenizer_fixture_bytes(added, 3)};
    struct prompt_text prompt = tokenizer_fixture_prompt(script->prompt ? script->prompt : "");
    struct output_rules rules = {script->prompt ? &prompt : NULL, .stops = script->stops};
    while (rules.stop_count < COUNT_OF(script->stops) && script->stops[rules.stop_count])
        rules.stop_count++;
    struct error err;
    run.output = output_new(run.tokenizer, &rules, &err);
    assert_non_null(run.output);
    prompt_text_release(&prompt);
    return run;
}

static void force(struct run *run, int32_t token) {
    run->stopped = output_add(run->output, token, &run->text);
}

static void force_bytes(struct run *run, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        force(run, (unsigned char)text[i]);
}

static void finish(struct run *run, const struct script *want) {
    assert_int_equal(run->stopped, want->stopped);
    output_finish(run->output, &run->text);
    assert_string_equal(buf_str(&run->text.reasoning), want->reasoning ? want->reasoning : "");
    assert_string_equal(buf_str(&run->text.answer), want->answer ? want->answer : "");
    buf_release(&run->text.reasoning);
    buf_release(&run->text.answer);
    output_free(run->output);
    tokenizer_free(run->tokenizer);
}

/* Makes each stretch of the ASCII text in turn one token, and the rest a token a byte. */
static void check(struct script script) {
    const char *text = script.generated;
    size_t length = strlen(text);
    for (size_t from = 0; from < length; from++) {
        for (size_t to = from + 1; to <= length; to++) {
            char *piece = strndup(text + from, to - from);
            struct run run = start(&script, piece);
            force_bytes(&run, text, from);
            force(&run, tokenizer_find(run.tokenizer, piece));
            force_bytes(&run, text + to, length - to);
            finish(&run, &script);
            free(piece);
        }
    }
}

#define CHECK(...) check((struct script){.prompt = __VA_ARGS__})

static void reasoning_is_split_from_the_answer(void **state) {
    (void)state;
    CHECK(CHAT, .generated = "<think>\na\n\nb\n</think>\n\n c\n", "a\n\nb", " c\n");
    CHECK(CHAT, .generated = "\n<think>\n\n</think>\n\nc", .answer = "c");
    CHECK(CHAT, .generated = "<mm:think>a</think></mm:think>c", "a</think>", "c");
    CHECK(CHAT, .generated = "[THINK]a[/THINK]c[/THINK]", "a", "c[/THINK]");
}

static void reasoning_begins_only_at_the_start(void **state) {
    (void)state;
    CHECK(CHAT, .generated = "a<think>b</think>", .answer = "a<think>b</think>");
    CHECK(CHAT, .generated = "\n<thing>", .answer = "\n<thing>");
    CHECK(CHAT, .generated = "<thin", .answer = "<thin");
    CHECK(NULL, .generated = " <think>a</think>b", .answer = " <think>a</think>b");
}

static void unfinished_reasoning_is_released(void **state) {
    (void)state;
    CHECK(CHAT, .generated = "<think>a\n</thi", "a\n</thi");
    CHECK(OPENED, .generated = "<thi", "<thi");
}

static void only_the_template_opens_a_block(void **state) {
    (void)state;
    CHECK(OPENED, .generated = "\na\n</think>\nb", "a", "b");
    CHECK(OPENED, .generated = "<think>a</think>b", "a", "b");
    CHECK(OPENED "{So </think>}", .generated = "a</think>b", "a", "b");
    CHECK(OPENED "\n</think>\n\n", .generated = "a", .answer = "a");
    CHECK("{<think>}\n", .generated = "a", .answer = "a");
    CHECK("<{think}>", .generated = "a", .answer = "a");
    CHECK("Begin with <think>. " CHAT, .generated = "a", .answer = "a");
}

static void stops_end_only_the_answer(void **state) {
    (void)state;
    CHECK(OPENED, {"Q:"}, "Q: hmm</think>7 Q:", "Q: hmm", "7 ", true);
    CHECK(OPENED, {"\n"}, "a\n</think>\n\nb\nc", "a", "b", true);
    CHECK(CHAT, {"<t"}, "<think>a</think>b", "a", "b");
    CHECK(CHAT, {"END!"}, "ok END!x", .answer = "ok ", true);
    CHECK(NULL, {"END!"}, "ok END", .answer = "ok END");
    CHECK(NULL, {"aab"}, "aaaabc", .answer = "aa", true);
}

static void the_stop_that_ends_first_wins(void **state) {
    (void)state;
    CHECK(NULL, {"abcd", "bc"}, "xabcd", .answer = "xa", true);
    CHECK(NULL, {"c", "abc"}, "xabc", .answer = "x", true);
}

static void only_what_may_begin_a_stop_is_held(void **state) {
    (void)state;
    struct script script = {.prompt = CHAT, {"END!"}, .answer = "ok ENDS ", true};
    struct run run = start(&script, NULL);
    force_bytes(&run, "ok END", 6);
    assert_string_equal(buf_str(&run.text.answer), "ok ");
    force_bytes(&run, "S E", 3);
    assert_string_equal(buf_str(&run.text.answer), "ok ENDS ");
    force_bytes(&run, "ND!", 3);
    finish(&run, &script);
}

static void special_tokens_give_no_text(void **state) {
    (void)state;
    struct script script = {.answer = " hi"};
    struct run run = start(&script, NULL);
    force(&run, SPECIAL_OPEN);
    force(&run, FIXTURE_SPACE_HI);
    force(&run, END_OF_TURN);
    finish(&run, &script);
}

static void a_stop_may_spell_a_special_token(void **state) {
    (void)state;
    struct script script = {.stops = {"<|end|>", "hi!"}, .answer = " hi", .stopped = true};
    struct run run = start(&script, NULL);
    force(&run, FIXTURE_SPACE_HI);
    force(&run, SPECIAL_OPEN);
    assert_false(run.stopped);
    force(&run, END_OF_TURN);
    finish(&run, &script);
}

static void text_is_whole_utf8(void **state) {
    (void)state;
    struct script script = {.prompt = CHAT, {"é"}, .answer = "\uFFFDA€ü\uFFFD"};
    struct run run = start(&script, NULL);
    const char bytes[] = "\xE2\x82\x41€ü\xC3";
    force_bytes(&run, bytes, strlen(bytes));
    finish(&run, &script);
}

static void bad_stops_are_refused(void **state) {
    (void)state;
    const char *stops[] = {"", "\xA9"};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        struct error err;
        assert_null(
            output_new(NULL, &(struct output_rules){NULL, &stops[i], .stop_count = 1}, &err));
        assert_int_equal(err.kind, ERROR_USAGE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_split_from_the_answer),
        cmocka_unit_test(reasoning_begins_only_at_the_start),
        cmocka_unit_test(unfinished_reasoning_is_released),
        cmocka_unit_test(only_the_template_opens_a_block),
        cmocka_unit_test(stops_end_only_the_answer),
        cmocka_unit_test(the_stop_that_ends_first_wins),
        cmocka_unit_test(only_what_may_begin_a_stop_is_held),
        cmocka_unit_test(special_tokens_give_no_text),
        cmocka_unit_test(a_stop_may_spell_a_special_token),
        cmocka_unit_test(text_is_whole_utf8),
        cmocka_unit_test(bad_stops_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
