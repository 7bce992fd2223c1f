#include "lib/store/loader.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/base/util.h"
#include "lib/store/reader.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

enum { SHARDS = 2, TENSOR_BYTES = 9000001, MAX_PIECES = 1024 };

/* Two shards, "0" and "1", each with one tensor of the same name. */
struct model {
    struct source *source;
    struct tensor_set *set;
    struct load_piece pieces[MAX_PIECES];
    atomic_int visits[MAX_PIECES];
    size_t count;
    atomic_int wrong, inside, crowded, threads;
    atomic_long peak_pages;
};

static unsigned char expected_byte(int shard, uint64_t at) {
    return (unsigned char)((at + (uint64_t)shard) * 2654435761U >> 13);
}

/* Beyond TENSOR_BYTES a tensor is a hole in its file. */
static void open_model(struct scratch *scratch, size_t bytes, struct model *model) {
    static unsigned char data[TENSOR_BYTES];
    for (int shard = 0; shard < SHARDS; shard++) {
        char name[] = {(char)('0' + shard), '\0'}, header[128];
        int length =
            snprintf(header, sizeof header,
                     "{\"%s\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[0,%zu]}}", name,
                     bytes, bytes);
        for (size_t at = 0; at < sizeof data; at++)
            data[at] = expected_byte(shard, at);
        const char *path = scratch_write_safetensors(scratch, name, header, data, sizeof data);
        assert_int_equal(truncate(path, 8 + length + (off_t)bytes), 0);
    }
    scratch_write_text(scratch, "model.safetensors.index.json",
                       "{\"weight_map\":{\"0\":\"0\",\"1\":\"1\"}}");
    struct error err;
    *model = (struct model){.source = source_open(scratch_root(scratch), &err)};
    assert_succeeds(model->set = tensors_open(model->source, &err), err);
}

static void close_model(struct model *model) {
    tensors_close(model->set);
    source_close(model->source);
}

static void add_piece(struct model *model, int shard, uint64_t offset, size_t bytes) {
    size_t i = model->count++;
    assert_true(i < MAX_PIECES);
    model->pieces[i] =
        (struct load_piece){&tensors_all(model->set)[shard], offset, bytes, &model->visits[i]};
}

static void check_piece(const struct load_piece *piece, const void *data, void *context) {
    struct model *model = context;
    model->crowded += ++model->inside > model->threads;
    int wrong = 0;
    for (size_t i = 0; i < piece->bytes; i++)
        wrong |= ((const unsigned char *)data)[i] !=
                 expected_byte(piece->tensor->shard, piece->offset + i);
    model->wrong += wrong;
    ++*(atomic_int *)piece->target;
    model->inside--;
}

/* Pieces from none to 3 MB, out of order, with gaps, overlaps and the files' last bytes. */
static void assert_loads(struct model *model, struct load_options options) {
    static const size_t sizes[] = {1, 0, 4096, 7, LOAD_PIECE_BYTES, 3000000, 100001, 5};
    model->count = 0;
    model->threads = options.threads;
    for (size_t i = 0, end = TENSOR_BYTES, size; (size = sizes[i % COUNT_OF(sizes)]) <= end; i++) {
        add_piece(model, 1, end - size, size);
        add_piece(model, 0, end - size, size / 2);
        add_piece(model, 0, end - size, size / 3);
        end -= size;
    }
    struct error err;
    assert_succeeds(
        loader_run(model->set, model->pieces, model->count, &options, check_piece, model, &err),
        err);
    assert_int_equal(model->wrong, 0);
    assert_int_equal(model->crowded, 0);
    for (size_t i = 0; i < model->count; i++)
        assert_int_equal(atomic_exchange(&model->visits[i], 0), 1);
}

static enum read_mode mode_of(const struct model *model, int shard) {
    struct reader reader;
    assert_true(reader_init(&reader, &tensors_shard(model->set, shard)->extent, true));
    reader_release(&reader);
    return reader.mode;
}

static void evict(const struct model *model) {
    for (int shard = 0; shard < SHARDS; shard++) {
        int fd = tensors_shard(model->set, shard)->extent.fd;
        assert_int_equal(fdatasync(fd), 0);
        assert_int_equal(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    }
}

static void cached_files_deliver_each_piece_once(void **state) {
    struct model model;
    open_model(*state, TENSOR_BYTES, &model);
    assert_int_equal(mode_of(&model, 0), READ_COPY);
    for (int threads = 1; threads <= 256; threads *= 16) {
        assert_loads(&model, (struct load_options){threads, .fast = true});
        assert_loads(&model, (struct load_options){threads, .fast = false});
    }
    close_model(&model);
}

static void uncached_files_are_read_past_the_page_cache(void **state) {
    struct model model;
    open_model(*state, TENSOR_BYTES, &model);
    evict(&model);
    if (mode_of(&model, 0) != READ_DIRECT) {
        close_model(&model);
        print_message("the file system of TMPDIR keeps files in memory or has no O_DIRECT\n");
        skip();
        return;
    }
    assert_loads(&model, (struct load_options){1, .fast = true});
    assert_int_equal(mode_of(&model, 0), READ_DIRECT);
    assert_loads(&model, (struct load_options){2, .fast = true, .prefetch = true});
    close_model(&model);
}

static long resident_pages(void) {
    char text[128] = "", *after_size;
    int fd = open("/proc/self/statm", O_RDONLY);
    ssize_t got = read(fd, text, sizeof text - 1);
    close(fd);
    return got > 0 && strtol(text, &after_size, 10) ? strtol(after_size, NULL, 10) : 0;
}

static void note_memory(const struct load_piece *piece, const void *data, void *context) {
    (void)piece, (void)data;
    atomic_long *peak = &((struct model *)context)->peak_pages;
    long pages = resident_pages(), seen = *peak;
    while (pages > seen && !atomic_compare_exchange_weak(peak, &seen, pages))
        continue;
}

static void memory_stays_bounded_with_many_threads(void **state) {
    enum { BYTES = 120 << 20, PIECE = 3 << 20, ALLOWED = 30 << 20 };
    struct model model;
    struct error err;
    open_model(*state, BYTES, &model);
    for (size_t at = 0; at < BYTES; at += PIECE)
        add_piece(&model, 0, at, PIECE);
    long before = resident_pages();
    for (int round = 0; round < 3; round++) { /* uncached, mapped, then cached */
        struct load_options options = {64, .fast = round != 1};
        assert_succeeds(
            loader_run(model.set, model.pieces, model.count, &options, note_memory, &model, &err),
            err);
    }
    assert_in_range((model.peak_pages - before) * getpagesize(), 1, ALLOWED);
    close_model(&model);
}

static void bad_pieces_and_shrunken_files_are_errors(void **state) {
    struct model model;
    struct error err;
    open_model(*state, TENSOR_BYTES, &model);
    add_piece(&model, 1, TENSOR_BYTES - 1, 1);
    add_piece(&model, 1, TENSOR_BYTES, 1);
    assert_int_equal(truncate(scratch_path(*state, "1"), 1000), 0);
    for (int fast = 0; fast < 2; fast++) {
        struct load_options options = {2, .fast = fast};
        assert_fails_with(
            loader_run(model.set, model.pieces, 1, &options, check_piece, &model, &err), err,
            "/1: truncated");
        assert_fails_with(
            loader_run(model.set, model.pieces, 2, &options, check_piece, &model, &err), err,
            "outside tensor '1'");
    }
    close_model(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(cached_files_deliver_each_piece_once),
        scratch_test(uncached_files_are_read_past_the_page_cache),
        scratch_test(memory_stays_bounded_with_many_threads),
        scratch_test(bad_pieces_and_shrunken_files_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
