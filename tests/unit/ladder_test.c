#include "lib/model/ladder.h"

#include "lib/base/util.h"
#include "tests/support/check.h"

static void expect_canonical(const char *text, const char *canonical) {
    struct ladders ladders;
    struct error err;
    struct buf printed = {0};
    assert_succeeds(ladders_parse(text, &ladders, &err), err);
    ladders_print(&ladders, &printed);
    assert_string_equal(buf_str(&printed), canonical);
    buf_release(&printed);
}

static void the_canonical_form_round_trips(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {" declared ", "declared"},
        {"1-=int8", "int8"},
        {"1-1=bf16 ; 2-4 = nvfp4;5-8=nvfp4;9-=fp8", "1=bf16;2-8=nvfp4;9-=fp8"},
        {"1=adaptive;2=bf16;3-=adaptive", "1=adaptive;2=bf16;3-=adaptive"},
        {"fp8, lm_head : bf16,moe:int8,ffn:1=fp8;2-=fp8,gdn:1=bf16;2-=fp8,attn:nvfp4",
         "fp8,gdn:1=bf16;2-=fp8,attn:nvfp4,moe:int8,lm_head:bf16"},
        {"1-4294967294=fp8;4294967295-=bf16", "1-4294967294=fp8;4294967295-=bf16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_canonical(cases[i][0], cases[i][1]);
        expect_canonical(cases[i][1], cases[i][1]);
    }
}

static void every_error_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "a ladder is empty"},
        {"fp8,ffn: ", "a ladder is empty"},
        {"FP8", "unknown format 'FP8'"},
        {"lm_head:bf16", "unknown format 'lm_head:bf16'"},
        {"1-=", "unknown format ''"},
        {"fp8,mlp:fp8", "unknown family 'mlp'"},
        {"1=fp8;bf16", "'bf16' lacks '='"},
        {"1-=fp8;", "'' lacks '='"},
        {"0-=fp8", "the bound '0'"},
        {"-=fp8", "the bound ''"},
        {"1 -=fp8", "the bound '1 '"},
        {"1- 2=fp8;3-=bf16", "the bound ' 2'"},
        {"1-2.5=fp8", "the bound '2.5'"},
        {"1-4294967296=fp8", "the bound '4294967296'"},
        {"1-18446744073709551618=fp8;3-=bf16", "the bound '18446744073709551618'"},
        {"2-=fp8", "must start at 1"},
        {"1=fp8;3-=bf16", "must start at 2"},
        {"1-4=fp8;4-=bf16", "must start at 5"},
        {"1-4=fp8;5-3=bf16", "ends before it starts"},
        {"1-4294967295=fp8", "leaves no rows"},
        {"1-=fp8;2-=bf16", "follows an open one"},
        {"1-8=fp8", "the last rung is closed"},
        {"fp8,bf16", "'bf16' lacks ':'"},
        {"fp8,", "'' lacks ':'"},
        {"fp8,ffn:fp8,ffn:bf16", "'ffn' is repeated"},
    };
    struct ladders ladders;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(ladders_parse(cases[i][0], &ladders, &err), err, cases[i][1]);
    struct buf tall = {0};
    for (int i = 1; i <= MAX_RUNGS; i++)
        buf_printf(&tall, "%d=%s;", i, i % 2 ? "fp8" : "bf16");
    buf_printf(&tall, "%d-=int8", MAX_RUNGS + 1);
    assert_fails_with(ladders_parse(buf_str(&tall), &ladders, &err), err, "limit of 64 rungs");
    buf_release(&tall);
}

static void rows_find_their_rung(void **state) {
    (void)state;
    struct ladders ladders;
    struct error err;
    assert_succeeds(
        ladders_parse("1=bf16;2-8=nvfp4;9-=fp8,ffn:int8,lm_head:adaptive", &ladders, &err), err);
    static const int modes[][2] = {{0, INPUTS_BF16},  {1, INPUTS_BF16}, {2, INPUTS_NVFP4},
                                   {8, INPUTS_NVFP4}, {9, INPUTS_FP8},  {INT32_MAX, INPUTS_FP8}};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        assert_int_equal(ladder_mode(&ladders.of[BLOCK_ATTENTION], modes[i][0]), modes[i][1]);
        assert_int_equal(ladder_mode(&ladders.of[BLOCK_FFN], modes[i][0]), INPUTS_INT8);
    }
    assert_true(ladder_is_invariant(&ladders.of[BLOCK_FFN]));
    assert_false(ladder_is_invariant(&ladders.of[BLOCK_ATTENTION]));
    assert_false(ladder_is_invariant(&ladders.of[BLOCK_HEAD]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_canonical_form_round_trips),
        cmocka_unit_test(every_error_is_named),
        cmocka_unit_test(rows_find_their_rung),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
