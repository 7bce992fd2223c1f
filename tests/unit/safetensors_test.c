#include <unistd.h>

#include "lib/base/util.h"
#include "lib/store/tensors.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define TENSOR(name, dtype, shape, range) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" range "]}"
#define BYTE(name, range) TENSOR(name, "U8", "1", range)
#define WEIGHT_MAP(entries) "{\"weight_map\":{" entries "}}"

struct checkpoint {
    struct source *source;
    struct tensor_set *set;
    struct error err;
};

static void write_file(struct scratch *scratch, const char *name, const char *header,
                       size_t bytes) {
    static const char zeros[64];
    scratch_write_safetensors(scratch, name, header, zeros, bytes);
}

static bool open_checkpoint(struct scratch *scratch, struct checkpoint *checkpoint) {
    checkpoint->source = source_open(scratch_root(scratch), &checkpoint->err);
    checkpoint->set = tensors_open(checkpoint->source, &checkpoint->err);
    return checkpoint->set;
}

static void close_checkpoint(struct checkpoint *checkpoint) {
    tensors_close(checkpoint->set);
    source_close(checkpoint->source);
}

static void assert_refused(struct scratch *scratch, const char *words) {
    struct checkpoint checkpoint;
    assert_fails_with(open_checkpoint(scratch, &checkpoint), checkpoint.err, words);
    assert_non_null(strstr(checkpoint.err.message, scratch_root(scratch)));
    close_checkpoint(&checkpoint);
}

static void scalars_empty_tensors_and_padding_are_legal(void **state) {
    const char *header = "{\"matrix\":{\"dtype\":\"BF16\",\"shape\":[2,3],\"data_offsets\":[4,16]},"
                         "\"scalar\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},"
                         "\"none\":{\"dtype\":\"I64\",\"shape\":[0,9],\"data_offsets\":[4,4]},"
                         "\"nibbles\":{\"dtype\":\"F4\",\"shape\":[2],\"data_offsets\":[16,17]},"
                         "\"__metadata__\":{\"format\":\"pt\"}}   ";
    write_file(*state, SINGLE, header, 17);
    struct checkpoint checkpoint;
    assert_succeeds(open_checkpoint(*state, &checkpoint), checkpoint.err);
    assert_int_equal(tensors_count(checkpoint.set), 4);
    const struct tensor *matrix = tensors_find(checkpoint.set, "matrix");
    assert_string_equal(matrix->dtype, "BF16");
    assert_true(matrix->rank == 2 && matrix->shape[0] == 2 && matrix->shape[1] == 3);
    assert_int_equal(matrix->bytes, 12);
    assert_int_equal(matrix->offset, 8 + strlen(header) + 4);
    assert_int_equal(tensors_find(checkpoint.set, "scalar")->rank, 0);
    assert_null(tensors_find(checkpoint.set, "__metadata__"));
    close_checkpoint(&checkpoint);
}

static void inconsistent_headers_are_refused(void **state) {
    static const struct {
        const char *header;
        size_t bytes;
        const char *words;
    } cases[] = {
        {"{" BYTE("a", "0,1") "}", 0, "truncated"},
        {"{" BYTE("a", "0,1") "}", 3, "2 bytes follow the last tensor"},
        {"{" BYTE("a", "2,3") "}", 3, "a gap of 2 bytes precedes tensor 'a'"},
        {"{" BYTE("a", "0,1") "," BYTE("b", "0,1") "}", 1, "'a' and 'b' overlap"},
        {"{" BYTE("a", "0,1") "," BYTE("a", "1,2") "}", 2, "'a' appears twice"},
        {"{" BYTE("a", "1,0") "}", 1, "'data_offsets'"},
        {"{" BYTE("a", "0,1,2") "}", 1, "'data_offsets'"},
        {"{" BYTE("a", "0,18446744073709551617") "}", 1, "'data_offsets'"},
        {"{" TENSOR("a", "F32", "3", "0,8") "}", 8, "needs 12 bytes of F32, but it has 8"},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", "0,0") "}", 0, "overflows"},
        {"{" TENSOR("a", "F4", "3", "0,2") "}", 2, "whole bytes"},
        {"{" TENSOR("a", "Q4_K", "1", "0,1") "}", 1, "tensor 'a': unknown dtype 'Q4_K'"},
        {"{" TENSOR("a", "U8", "-1,-1", "0,1") "}", 1, "'shape'"},
        {"{" TENSOR("a", "U8", "1.0", "0,1") "}", 1, "'shape'"},
        {"{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1") "}", 1, "at most 8"},
        {"{\"a\":7}", 0, "tensor 'a'"},
        {"{\"__metadata__\":{\"a\":1}}", 0, "strings to strings"},
        {"{\"a\"", 0, "bad header"},
        {" {}", 0, "not a safetensors file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file(*state, SINGLE, cases[i].header, cases[i].bytes);
        assert_refused(*state, cases[i].words);
    }
}

static void a_file_cut_anywhere_is_called_truncated(void **state) {
    const char *header = "{" TENSOR("a", "F16", "4", "0,8") "}";
    const char *path = scratch_path(*state, SINGLE);
    write_file(*state, SINGLE, header, 8);
    for (off_t size = (off_t)strlen(header) + 16; size--;) {
        assert_int_equal(truncate(path, size), 0);
        assert_refused(*state, SINGLE ": truncated");
    }
}

static void other_things_in_place_of_weights_are_explained(void **state) {
    assert_refused(*state, "has neither");
    scratch_write_text(*state, "pytorch_model.bin", "PK");
    assert_refused(*state, "pickled");
    scratch_write_text(*state, SINGLE, "<!DOCTYPE html>");
    assert_refused(*state, "not a safetensors file");
    scratch_write_text(*state, SINGLE, "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(*state, "git lfs pull");
}

static void write_shards(struct scratch *scratch) {
    write_file(scratch, "one", "{" BYTE("a", "0,1") "," BYTE("b", "1,2") "}", 2);
    write_file(scratch, "two", "{" BYTE("c", "0,1") "}", 1);
    write_file(scratch, "copy", "{" BYTE("c", "0,1") "}", 1);
}

static void shards_form_one_set(void **state) {
    write_shards(*state);
    scratch_write_text(*state, INDEX, WEIGHT_MAP("\"a\":\"one\",\"c\":\"two\",\"b\":\"one\""));
    struct checkpoint checkpoint;
    assert_succeeds(open_checkpoint(*state, &checkpoint), checkpoint.err);
    assert_int_equal(tensors_count(checkpoint.set), 3);
    int shard = tensors_find(checkpoint.set, "c")->shard;
    assert_string_equal(tensors_shard(checkpoint.set, shard)->label, scratch_path(*state, "two"));
    close_checkpoint(&checkpoint);
}

static void index_and_shards_must_agree(void **state) {
    static const char *const cases[][2] = {
        {WEIGHT_MAP("\"a\":\"one\""), "one: holds tensor 'b', which the index lacks"},
        {WEIGHT_MAP("\"c\":\"two\",\"d\":\"two\""), "two: lacks tensor 'd'"},
        {WEIGHT_MAP("\"a\":\"one\",\"b\":\"two\",\"c\":\"two\""), "two: lacks tensor 'b'"},
        {WEIGHT_MAP("\"c\":\"two\",\"d\":\"copy\""), "copy: tensor 'c' is also in"},
        {WEIGHT_MAP("\"a\":\"three\""), "the shard 'three' is missing"},
        {WEIGHT_MAP("\"a\":\"../one\""), "'../one' leads outside"},
        {WEIGHT_MAP("\"a\":\"/one\""), "'/one' leads outside"},
        {WEIGHT_MAP("\"a\":1"), "must be a string"},
        {WEIGHT_MAP(""), "'weight_map'"},
        {"{}", "'weight_map'"},
    };
    write_shards(*state);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scratch_write_text(*state, INDEX, cases[i][0]);
        assert_refused(*state, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(scalars_empty_tensors_and_padding_are_legal),
        scratch_test(inconsistent_headers_are_refused),
        scratch_test(a_file_cut_anywhere_is_called_truncated),
        scratch_test(other_things_in_place_of_weights_are_explained),
        scratch_test(shards_form_one_set),
        scratch_test(index_and_shards_must_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
