#include "lib/batch/superseded.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/util.h"

#define SUFFIX ".superseded"

struct shelved {
    uint64_t offset;
    size_t length; /* with its newline */
    struct outcome outcome;
    bool claimed;
};

static bool failure(const struct superseded *s, struct error *err) {
    return error_errno(err, "cannot use '%s'", buf_str(&s->path));
}

/* Notes the line that ends the file so far. Of two with one hash, the later counts. */
static bool note(struct superseded *s, const struct line *line, size_t length, struct error *err) {
    const struct old_result old = old_result_read(line);
    size_t hash_length = strlen(old.hash), earlier = map_get(&s->by_hash, old.hash, hash_length);
    char *hash = arena_alloc(&s->hashes, sizeof old.hash);
    if (!hash || !array_reserve(s->lines, s->capacity, s->count + 1))
        return error_memory(err);
    memcpy(hash, old.hash, sizeof old.hash);
    if (hash_length && !map_put(&s->by_hash, hash, hash_length, s->count))
        return error_memory(err);
    if (earlier != MAP_ABSENT)
        s->lines[earlier].claimed = true;
    s->lines[s->count++] = (struct shelved){s->size, length, old.outcome, false};
    s->size += length;
    return true;
}

bool superseded_open(struct superseded *s, const char *out, struct error *err) {
    buf_printf(&s->path, "%s" SUFFIX, out);
    if (!buf_check(&s->path, err))
        return false;
    s->fd = open(s->path.data, O_RDWR | O_APPEND | O_CLOEXEC);
    s->is_open = s->fd >= 0;
    if (!s->is_open)
        return errno == ENOENT || failure(s, err);
    struct line_reader reader = {.fd = s->fd, .name = s->path.data, .limit = RESULT_MOST_BYTES};
    struct line line;
    enum line_step step;
    bool ok = true;
    while (ok && (step = line_reader_next(&reader, &line, -1, err)) == LINE_READ && line.ended)
        ok = note(s, &line, reader.offset - s->size, err);
    line_reader_release(&reader);
    return ok && step != LINE_FAILED && (!ftruncate(s->fd, (off_t)s->size) || failure(s, err));
}

bool superseded_remove(const char *out, struct error *err) {
    struct buf path = {0};
    buf_printf(&path, "%s" SUFFIX, out);
    bool ok = buf_check(&path, err) && (access(path.data, F_OK) || !unlink(path.data) ||
                                        error_errno(err, "cannot remove '%s'", path.data));
    buf_release(&path);
    return ok;
}

bool superseded_add(struct superseded *s, const struct line *line, struct error *err) {
    if (line->too_long)
        return error_fail(err, "an earlier result is longer than the limit of 1 GiB");
    if (!s->is_open)
        s->fd = open(s->path.data, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    s->is_open = s->fd >= 0;
    if (!s->is_open || !file_write_all(s->fd, line->text, line->length) ||
        !file_write_all(s->fd, "\n", 1))
        return failure(s, err);
    return note(s, line, line->length + 1, err);
}

bool superseded_sync(struct superseded *s, struct error *err) {
    return !fsync(s->fd) || failure(s, err);
}

static bool read_line(const struct superseded *s, const struct shelved *line, struct buf *out,
                      struct error *err) {
    if (!buf_reserve(out, line->length))
        return error_memory(err);
    buf_set_length(out, line->length);
    return file_read_at(s->fd, out->data, line->length, line->offset) || failure(s, err);
}

bool superseded_claim(struct superseded *s, struct task *task, bool retry_failed,
                      struct error *err) {
    size_t index = map_get(&s->by_hash, task->hash, strlen(task->hash));
    if (index == MAP_ABSENT)
        return true;
    struct shelved *line = &s->lines[index];
    line->claimed = true;
    if (task->recalled || !outcome_recall(line->outcome, task, retry_failed))
        return true;
    return read_line(s, line, &task->result, err);
}

static bool is_kept(const struct shelved *line) {
    return !line->claimed && !line->outcome.failed;
}

static bool copy_kept(const struct superseded *s, int to, struct error *err) {
    struct buf text = {0};
    bool ok = true;
    for (const struct shelved *line = s->lines; ok && line < s->lines + s->count; line++) {
        buf_set_length(&text, 0);
        ok = !is_kept(line) || (read_line(s, line, &text, err) &&
                                (file_write_all(to, text.data, text.length) || failure(s, err)));
    }
    buf_release(&text);
    return ok && (!fsync(to) || failure(s, err));
}

static bool rewrite(const struct superseded *s, struct error *err) {
    struct buf aside = {0};
    buf_printf(&aside, "%s.new", s->path.data);
    if (!buf_check(&aside, err))
        return false;
    int fd = open(aside.data, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool ok = (fd >= 0 || failure(s, err)) && copy_kept(s, fd, err) &&
              (!rename(aside.data, s->path.data) || failure(s, err));
    if (fd >= 0)
        close(fd);
    if (!ok)
        unlink(aside.data);
    buf_release(&aside);
    return ok;
}

bool superseded_prune(struct superseded *s, struct error *err) {
    size_t kept = 0;
    for (size_t i = 0; i < s->count; i++)
        kept += is_kept(&s->lines[i]);
    if (!kept)
        return !s->is_open || !unlink(s->path.data) || failure(s, err);
    log_warning("%zu earlier results answer none of these requests; they are kept in '%s'", kept,
                s->path.data);
    return kept == s->count || rewrite(s, err);
}

void superseded_release(struct superseded *s) {
    if (s->is_open)
        close(s->fd);
    buf_release(&s->path);
    free(s->lines);
    map_release(&s->by_hash);
    arena_release(&s->hashes);
    *s = (struct superseded){0};
}
