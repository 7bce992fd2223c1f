#include "lib/model/ladder.h"

#include <ctype.h>
#include <inttypes.h>

#include "lib/base/util.h"

const char *const block_kind_names[BLOCK_KINDS] = {"gdn", "attn", "ffn", "moe", "lm_head"};
static const char *const mode_names[INPUT_MODES] = {"bf16", "fp8",      "nvfp4",
                                                    "int8", "declared", "adaptive"};

/* A part of the text. */
struct span {
    const char *begin, *end;
};

/* The arguments of "%.*s". */
#define QUOTED(span) (int)MIN((span).end - (span).begin, 100), (span).begin

static struct span trimmed(struct span span) {
    while (span.begin < span.end && isspace((unsigned char)*span.begin))
        span.begin++;
    while (span.begin < span.end && isspace((unsigned char)span.end[-1]))
        span.end--;
    return span;
}

/* Moves what stands before the first `mark` from `rest` to `head`. With no mark it moves all, and
 * returns false. */
static bool cut(struct span *rest, char mark, struct span *head) {
    const char *at = memchr(rest->begin, mark, rest->end - rest->begin);
    *head = (struct span){rest->begin, at ? at : rest->end};
    rest->begin = at ? at + 1 : rest->end;
    return at;
}

/* The index of `name`, or `count`. */
static int find_name(struct span name, const char *const *names, int count) {
    size_t length = name.end - name.begin;
    int i = 0;
    while (i < count && (strlen(names[i]) != length || memcmp(names[i], name.begin, length) != 0))
        i++;
    return i;
}

static bool add_rung(struct ladder *ladder, uint32_t first, struct span format, struct error *err) {
    format = trimmed(format);
    enum input_mode mode = find_name(format, mode_names, INPUT_MODES);
    if (mode == INPUT_MODES)
        return error_usage(
            err, "unknown format '%.*s'; use bf16, fp8, nvfp4, int8, declared or adaptive",
            QUOTED(format));
    if (ladder->count && ladder->rungs[ladder->count - 1].mode == mode)
        return true;
    if (ladder->count == MAX_RUNGS)
        return error_usage(err, "a ladder has more than the limit of %d rungs", MAX_RUNGS);
    ladder->rungs[ladder->count++] = (struct rung){first, mode};
    return true;
}

static bool parse_bound(struct span text, uint32_t *bound, struct error *err) {
    uint64_t value = 0;
    const char *at = text.begin;
    for (; at < text.end && isdigit((unsigned char)*at) && value <= UINT32_MAX; at++)
        value = value * 10 + (*at - '0');
    if (at < text.end || !value || value > UINT32_MAX)
        return error_usage(err, "the bound '%.*s' is not a whole number from 1 to %" PRIu32,
                           QUOTED(text), UINT32_MAX);
    *bound = (uint32_t)value;
    return true;
}

/* The range must start at `*next`, which becomes the row after it, or 0 if it is open. */
static bool parse_range(struct span range, uint32_t *next, struct error *err) {
    struct span start, end = range;
    bool dashed = cut(&end, '-', &start), open = dashed && end.begin == end.end;
    uint32_t first, last;
    if (!parse_bound(start, &first, err) || !parse_bound(dashed && !open ? end : start, &last, err))
        return false;
    if (first != *next)
        return error_usage(err,
                           "the range '%.*s' must start at %" PRIu32 ", the first row count "
                           "that is not yet covered",
                           QUOTED(range), *next);
    if (last < first)
        return error_usage(err, "the range '%.*s' ends before it starts", QUOTED(range));
    if (!open && last == UINT32_MAX)
        return error_usage(err, "the range '%.*s' leaves no rows after it; write '%" PRIu32 "-'",
                           QUOTED(range), first);
    *next = open ? 0 : last + 1;
    return true;
}

static bool parse_ladder(struct span text, struct ladder *ladder, struct error *err) {
    text = trimmed(text);
    size_t length = text.end - text.begin;
    ladder->count = 0;
    if (!length)
        return error_usage(err, "a ladder is empty; give a format, or rungs as in 1=bf16;2-=int8");
    if (!memchr(text.begin, '=', length) && !memchr(text.begin, ';', length))
        return add_rung(ladder, 1, text, err);
    uint32_t next = 1;
    for (bool more = true; more;) {
        struct span rung, range;
        more = cut(&text, ';', &rung);
        uint32_t first = next;
        if (!cut(&rung, '=', &range))
            return error_usage(err, "the rung '%.*s' lacks '='; write RANGE=FORMAT", QUOTED(range));
        range = trimmed(range);
        if (!first)
            return error_usage(err, "the range '%.*s' follows an open one", QUOTED(range));
        if (!parse_range(range, &next, err) || !add_rung(ladder, first, rung, err))
            return false;
    }
    return !next || error_usage(err, "the last rung is closed; add one for '%" PRIu32 "-'", next);
}

static bool parse_override(struct span text, struct ladders *ladders, struct error *err) {
    struct span name;
    if (!cut(&text, ':', &name))
        return error_usage(err, "the override '%.*s' lacks ':'; write FAMILY:LADDER", QUOTED(name));
    name = trimmed(name);
    enum block_kind kind = find_name(name, block_kind_names, BLOCK_KINDS);
    if (kind == BLOCK_KINDS)
        return error_usage(err, "unknown family '%.*s'; use gdn, attn, ffn, moe or lm_head",
                           QUOTED(name));
    if (ladders->named[kind])
        return error_usage(err, "the family '%s' is repeated", block_kind_names[kind]);
    ladders->named[kind] = true;
    return parse_ladder(text, &ladders->of[kind], err);
}

bool ladders_parse(const char *text, struct ladders *ladders, struct error *err) {
    *ladders = (struct ladders){0};
    struct span rest = {text, text + strlen(text)}, part;
    bool more = cut(&rest, ',', &part);
    if (!parse_ladder(part, &ladders->base, err))
        return false;
    for (int kind = 0; kind < BLOCK_KINDS; kind++)
        ladders->of[kind] = ladders->base;
    while (more) {
        more = cut(&rest, ',', &part);
        if (!parse_override(part, ladders, err))
            return false;
    }
    return true;
}

static void print_ladder(const struct ladder *ladder, struct buf *out) {
    const struct rung *rung = ladder->rungs;
    for (; rung < ladder->rungs + ladder->count - 1; rung++) {
        buf_printf(out, "%" PRIu32, rung->first);
        if (rung[1].first - 1 > rung->first)
            buf_printf(out, "-%" PRIu32, rung[1].first - 1);
        buf_printf(out, "=%s;", mode_names[rung->mode]);
    }
    if (ladder->count > 1)
        buf_printf(out, "%" PRIu32 "-=", rung->first);
    buf_add_str(out, mode_names[rung->mode]);
}

static bool same_ladder(const struct ladder *a, const struct ladder *b) {
    return a->count == b->count && !memcmp(a->rungs, b->rungs, a->count * sizeof *a->rungs);
}

void ladders_print(const struct ladders *ladders, struct buf *out) {
    print_ladder(&ladders->base, out);
    for (int kind = 0; kind < BLOCK_KINDS; kind++)
        if (!same_ladder(&ladders->of[kind], &ladders->base)) {
            buf_printf(out, ",%s:", block_kind_names[kind]);
            print_ladder(&ladders->of[kind], out);
        }
}
