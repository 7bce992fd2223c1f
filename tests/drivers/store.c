/* Drives lib/store and the TOML reader for the Python tests.
 *
 *   store cat MODEL FILE...         the files' bytes, or "(absent)" and a newline
 *   store load MODEL [fast|mmap]    a line for each tensor: name, dtype, shape, sum of its bytes
 *   store copy MODEL OUT [force] [shard] [wait] [fail]
 *                                   writes it again: a shard a tensor; or, before the weights,
 * prints "waiting" and reads stdin to its end, or gives up store toml FILE                 the
 * document as JSON
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/toml.h"
#include "lib/base/util.h"
#include "lib/store/loader.h"
#include "lib/store/writer.h"

static bool print_file(struct source *source, const char *file, struct error *err) {
    struct extent extent;
    if (!source_find(source, file, &extent, err))
        return false;
    if (extent.fd < 0)
        puts("(absent)");
    for (uint64_t at = 0; at < extent.size;) {
        char block[1 << 16];
        size_t length = MIN(sizeof block, extent.size - at);
        if (!file_read_at(extent.fd, block, length, extent.offset + at))
            return error_errno(err, "cannot read '%s'", file);
        fwrite(block, 1, length, stdout);
        at += length;
    }
    return true;
}

static void add_bytes(const struct load_piece *piece, const void *data, void *context) {
    (void)context;
    uint64_t sum = 0;
    for (size_t i = 0; i < piece->bytes; i++)
        sum += ((const unsigned char *)data)[i];
    *(_Atomic uint64_t *)piece->target += sum;
}

static bool sum_tensors(const struct tensor_set *set, bool fast, _Atomic uint64_t *sums,
                        struct error *err) {
    struct load_piece *pieces = NULL;
    size_t count = 0, capacity = 0;
    bool ok = true;
    for (size_t i = 0; i < tensors_count(set); i++) {
        const struct tensor *tensor = &tensors_all(set)[i];
        for (uint64_t at = 0; ok && at < tensor->bytes; at += LOAD_PIECE_BYTES) {
            size_t bytes = MIN(LOAD_PIECE_BYTES, tensor->bytes - at);
            ok = array_reserve(pieces, capacity, count + 1) || error_memory(err);
            if (ok)
                pieces[count++] = (struct load_piece){tensor, at, bytes, (void *)&sums[i]};
        }
    }
    struct load_options options = {.threads = 2, .fast = fast};
    ok = ok && loader_run(set, pieces, count, &options, add_bytes, NULL, err);
    free(pieces);
    return ok;
}

static bool print_tensors(struct source *source, bool fast, struct error *err) {
    struct tensor_set *set = tensors_open(source, err);
    if (!set)
        return false;
    _Atomic uint64_t *sums = calloc(tensors_count(set) + 1, sizeof *sums);
    bool ok = sums ? sum_tensors(set, fast, sums, err) : error_memory(err);
    for (size_t i = 0; ok && i < tensors_count(set); i++) {
        const struct tensor *tensor = &tensors_all(set)[i];
        printf("%s %s [", tensor->name, tensor->dtype);
        for (int axis = 0; axis < tensor->rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
        printf("] %" PRIu64 "\n", (uint64_t)sums[i]);
    }
    free((void *)sums);
    tensors_close(set);
    return ok;
}

static bool has_word(char **words, const char *word) {
    while (*words && !str_equal(*words, word))
        words++;
    return *words;
}

static bool copy_tensors(const struct tensor_set *set, struct sink *sink, char **words,
                         struct error *err) {
    if (has_word(words, "wait")) {
        log_info("waiting");
        while (getchar() != EOF)
            continue;
    }
    if (has_word(words, "fail"))
        return error_fail(err, "giving up");
    struct writer *writer = writer_new_sharded(sink, tensors_all(set), tensors_count(set),
                                               has_word(words, "shard") ? 1 : UINT64_MAX, err);
    bool ok = writer;
    for (size_t i = 0; ok && i < tensors_count(set); i++)
        ok = writer_copy(writer, set, &tensors_all(set)[i], err);
    ok = ok && writer_finish(writer, err);
    writer_free(writer);
    return ok;
}

static bool copy_model(struct source *source, const char *out, char **words, struct error *err) {
    const char *inputs[] = {source_name(source), NULL};
    cJSON *config = NULL;
    struct tensor_set *set = tensors_open(source, err);
    struct sink *sink = set ? sink_open(out, has_word(words, "force"), inputs, err) : NULL;
    bool ok = sink && source_read_json(source, "config.json", 1 << 20, &config, err) &&
              writer_put_files(sink, source, config, NULL, err) &&
              copy_tensors(set, sink, words, err) && sink_commit(sink, err);
    sink_close(sink);
    tensors_close(set);
    cJSON_Delete(config);
    return ok;
}

static bool print_toml(const char *path, struct error *err) {
    struct buf text = {0}, json = {0};
    cJSON *root = NULL;
    bool ok = file_read(path, 1 << 24, &text, err) &&
              (root = toml_parse(buf_str(&text), text.length, err));
    if (ok) {
        json_print(root, false, &json);
        puts(buf_str(&json));
    }
    cJSON_Delete(root);
    buf_release(&text);
    buf_release(&json);
    return ok;
}

static bool run(const char *command, const char *name, char **rest, struct error *err) {
    if (str_equal(command, "toml"))
        return print_toml(name, err);
    struct source *source = source_open(name, err);
    bool ok = source;
    if (ok && str_equal(command, "load"))
        ok = print_tensors(source, !*rest || str_equal(*rest, "fast"), err);
    else if (ok && str_equal(command, "copy") && *rest)
        ok = copy_model(source, *rest, rest + 1, err);
    else
        for (; ok && *rest; rest++)
            ok = print_file(source, *rest, err);
    source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    struct error err;
    log_start("store", LOG_INFO);
    if (argc >= 3 ? run(argv[1], argv[2], argv + 3, &err)
                  : error_usage(&err, "usage: store cat|load|copy|toml NAME [ARGUMENT...]"))
        return 0;
    log_error("%s", err.message);
    return (int)err.kind;
}
