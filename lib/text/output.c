/* Every decision is made on decoded text, so it cannot depend on how that was cut into tokens. */
#include "lib/text/output.h"

#include <stdlib.h>

#include "lib/base/utf8.h"
#include "lib/text/tokenizer/slice.h"

#define BLANKS " \t\r\n"

static const struct markers {
    const char *open, *close;
} all_markers[] = {
    {"<think>", "</think>"},
    {"<mm:think>", "</mm:think>"},
    {"[THINK]", "[/THINK]"},
};

enum { USUAL_HELD_BYTES = 256 }; /* reserved at the start, so that tokens seldom allocate */

enum zone { ZONE_START, ZONE_REASONING, ZONE_ANSWER, ZONE_STOPPED };

struct output {
    struct detokenizer detokenizer;
    struct buf held; /* decoded, but not yet known to be reasoning or answer */
    enum zone zone;
    bool after_marker;           /* newlines are dropped until other text comes */
    const struct markers *block; /* of the reasoning block, once one is opened */
    bool is_chat;
    int tokens, min_tokens;
    const char *const *stops;
    size_t stop_count;
};

/* The markers of a block that the template opened and then wrote nothing in. One that it merely
 * mentions, in its instructions or an earlier turn, has more of its text after it. */
static const struct markers *opened_by(const struct prompt_text *prompt) {
    struct slice text = slice_of_prompt(prompt);
    while (text.length && (slice_has_user_bytes(slice_cut(text, text.length - 1, text.length)) ||
                           strchr(BLANKS, text.text[text.length - 1])))
        text.length--;
    for (size_t i = 0; i < COUNT_OF(all_markers); i++) {
        struct slice open = slice_of_str(all_markers[i].open);
        if (slice_ends_with(text, open) &&
            !slice_has_user_bytes(slice_cut(text, text.length - open.length, text.length)))
            return &all_markers[i];
    }
    return NULL;
}

static bool check_stops(const struct output_rules *rules, struct error *err) {
    for (size_t i = 0; i < rules->stop_count; i++) {
        size_t length = strlen(rules->stops[i]);
        if (!length || utf8_valid_prefix(rules->stops[i], length) < length)
            return error_usage(err, "stop string %zu is empty or not valid UTF-8", i + 1);
    }
    return true;
}

struct output *output_new(const struct tokenizer *tokenizer, const struct output_rules *rules,
                          struct error *err) {
    struct output *output = calloc(1, sizeof *output);
    bool has_room = output && buf_reserve(&output->held, USUAL_HELD_BYTES);
    if (!(has_room ? check_stops(rules, err) : error_memory(err))) {
        output_free(output);
        return NULL;
    }
    output->stops = rules->stops;
    output->stop_count = rules->stop_count;
    output->is_chat = rules->prompt;
    output->min_tokens = rules->min_tokens;
    output->detokenizer = detokenizer_start(tokenizer, !output->is_chat);
    output->zone = output->is_chat ? ZONE_START : ZONE_ANSWER;
    output->block = output->is_chat ? opened_by(rules->prompt) : NULL;
    return output;
}

void output_free(struct output *output) {
    if (!output)
        return;
    buf_release(&output->held);
    free(output);
}

/* Where `part` first occurs, or the text's length. */
static size_t find(struct slice text, struct slice part) {
    const char *found = memmem(text.text, text.length, part.text, part.length);
    return found ? (size_t)(found - text.text) : text.length;
}

/* Where the longest tail of the text that could grow into `part` begins. */
static size_t find_beginning(struct slice text, struct slice part) {
    size_t at = text.length - MIN(text.length, part.length - 1);
    while (!slice_starts_with(part, slice_cut(text, at, text.length)))
        at++;
    return at;
}

static void release(struct output *output, size_t length, struct buf *to) {
    if (to)
        buf_add(to, output->held.data, length);
    buf_drop_front(&output->held, length);
}

static void enter_after_marker(struct output *output, enum zone zone, size_t dropped) {
    buf_drop_front(&output->held, dropped);
    output->zone = zone;
    output->after_marker = true;
}

static void drop_framing_newlines(struct output *output) {
    if (output->after_marker)
        buf_drop_front(&output->held, strspn(buf_str(&output->held), "\n"));
    output->after_marker &= !output->held.length;
}

/* A model may repeat the marker that the prompt wrote, so this runs in an opened block too. */
static void read_start(struct output *output, bool at_end) {
    size_t blanks = strspn(buf_str(&output->held), BLANKS);
    struct slice text = slice_cut(slice_of_buf(&output->held), blanks, output->held.length);
    for (const struct markers *m = all_markers; m < all_markers + COUNT_OF(all_markers); m++) {
        struct slice open = slice_of_str(m->open);
        if (output->block && output->block != m)
            continue;
        if (slice_starts_with(text, open)) {
            output->block = m;
            enter_after_marker(output, ZONE_REASONING, blanks + open.length);
            return;
        }
        if (!at_end && slice_starts_with(open, text))
            return;
    }
    if (output->block)
        enter_after_marker(output, ZONE_REASONING, 0);
    else
        output->zone = ZONE_ANSWER;
}

static void read_reasoning(struct output *output, bool at_end, struct buf *reasoning) {
    drop_framing_newlines(output);
    struct slice text = slice_of_buf(&output->held), close = slice_of_str(output->block->close);
    size_t marker = find(text, close);
    bool closed = marker < text.length;
    if (!closed && at_end) {
        release(output, text.length, reasoning);
        return;
    }
    size_t end = closed ? marker : find_beginning(text, close);
    while (end && text.text[end - 1] == '\n')
        end--;
    release(output, end, reasoning);
    if (closed)
        enter_after_marker(output, ZONE_ANSWER, marker - end + close.length);
}

/* The stop that ends first wins, as it would if the text came a byte at a time. Of those that end
 * together, the longest wins. */
static void read_answer(struct output *output, bool at_end, struct buf *answer) {
    drop_framing_newlines(output);
    struct slice text = slice_of_buf(&output->held);
    size_t safe = text.length, stop_start = 0, stop_end = SIZE_MAX;
    for (size_t i = 0; i < output->stop_count; i++) {
        struct slice stop = slice_of_str(output->stops[i]);
        size_t start = output->tokens > output->min_tokens ? find(text, stop) : text.length;
        size_t end = start + stop.length;
        if (start == text.length) {
            size_t beginning = at_end ? text.length : find_beginning(text, stop);
            safe = MIN(safe, beginning);
        } else if (end < stop_end || (end == stop_end && start < stop_start)) {
            stop_start = start;
            stop_end = end;
        }
    }
    bool stopped = stop_end != SIZE_MAX;
    release(output, stopped ? stop_start : safe, answer);
    if (stopped)
        output->zone = ZONE_STOPPED;
}

static void read_held(struct output *output, bool at_end, struct output_text *text) {
    if (text)
        text->answer.failed |= output->held.failed;
    if (output->zone == ZONE_START)
        read_start(output, at_end);
    if (output->zone == ZONE_REASONING)
        read_reasoning(output, at_end, text ? &text->reasoning : NULL);
    if (output->zone == ZONE_ANSWER)
        read_answer(output, at_end, text ? &text->answer : NULL);
}

/* A reasoning marker counts as text even where tokenizer.json flags it as special. */
static bool gives_text(const struct output *output, int32_t token) {
    const struct tokenizer *tokenizer = output->detokenizer.tokenizer;
    if (!tokenizer_is_special(tokenizer, token))
        return true;
    for (size_t i = 0; output->is_chat && i < COUNT_OF(all_markers); i++)
        if (token == tokenizer_find(tokenizer, all_markers[i].open) ||
            token == tokenizer_find(tokenizer, all_markers[i].close))
            return true;
    return false;
}

/* A control token gives no text, so a stop string that spells one is known by the token. */
static bool is_stop_token(const struct output *output, int32_t token) {
    bool may_stop = output->zone != ZONE_REASONING && output->tokens > output->min_tokens;
    for (size_t i = 0; may_stop && i < output->stop_count; i++)
        if (token == tokenizer_find(output->detokenizer.tokenizer, output->stops[i]))
            return true;
    return false;
}

bool output_add(struct output *output, int32_t token, struct output_text *text) {
    output->tokens++;
    if (output->zone == ZONE_STOPPED)
        return true;
    if (gives_text(output, token)) {
        detokenizer_add(&output->detokenizer, token, &output->held);
        read_held(output, false, text);
    } else if (is_stop_token(output, token)) {
        output_finish(output, text);
        output->zone = ZONE_STOPPED;
    }
    return output->zone == ZONE_STOPPED;
}

void output_finish(struct output *output, struct output_text *text) {
    detokenizer_finish(&output->detokenizer, &output->held);
    read_held(output, true, text);
}
