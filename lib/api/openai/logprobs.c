/* Log-probabilities in the chat format and in the older one of /v1/completions. They are written
 * as text, since a tree would take a kilobyte for each alternative of each token. */
#include "lib/api/openai/parts.h"
#include "lib/base/utf8.h"
#include "lib/base/util.h"

struct writer {
    const struct tokenizer *tokenizer;
    const struct generation *g;
    struct buf out, bytes;
};

static void read_bytes(struct writer *w, int32_t token) {
    buf_set_length(&w->bytes, 0);
    detokenizer_token_bytes(w->tokenizer, token, &w->bytes);
    w->out.failed |= w->bytes.failed;
}

/* A token that is no whole UTF-8, or has no text, still needs a name of its own. */
static cJSON *name_of(struct writer *w, int32_t token) {
    read_bytes(w, token);
    size_t length = w->bytes.length;
    if (length && utf8_valid_prefix(w->bytes.data, length) == length)
        return json_new_text(w->bytes.data, length);
    struct buf name = {0};
    if (length)
        buf_add_str(&name, "bytes:");
    else
        buf_printf(&name, "token_id:%d", token);
    for (size_t i = 0; i < length; i++)
        buf_printf(&name, "\\x%02x", (unsigned char)w->bytes.data[i]);
    cJSON *node = name.failed ? NULL : cJSON_CreateString(name.data);
    buf_release(&name);
    return node;
}

/* Nine digits give the float back. JSON has no minus infinity; OpenAI writes -9999 for it. */
static void add_logprob(struct buf *out, float logprob) {
    buf_printf(out, "%.9g", (double)MAX(logprob, -9999));
}

static void add_comma(struct buf *out) {
    if (out->length && !strchr("[{", out->data[out->length - 1]))
        buf_add_char(out, ',');
}

static void open_chat_entry(struct writer *w, struct token_score score) {
    add_comma(&w->out);
    buf_add_str(&w->out, "{\"token\":");
    json_print_and_free(name_of(w, score.token), &w->out);
    buf_add_str(&w->out, ",\"logprob\":");
    add_logprob(&w->out, score.logprob);
    buf_add_str(&w->out, ",\"bytes\":[");
    for (size_t i = 0; i < w->bytes.length; i++)
        buf_printf(&w->out, "%s%d", i ? "," : "", (unsigned char)w->bytes.data[i]);
    buf_add_char(&w->out, ']');
}

static void add_chat_logprobs(struct writer *w, const struct event *event) {
    buf_add_str(&w->out, "{\"content\":[");
    for (int position = event->first; position < event->end; position++) {
        const struct token_score *scores = generation_scores(w->g, position);
        open_chat_entry(w, scores[0]);
        buf_add_str(&w->out, ",\"top_logprobs\":[");
        for (int i = 1; i <= w->g->spec.top_logprobs; i++) {
            open_chat_entry(w, scores[i]);
            buf_add_char(&w->out, '}');
        }
        buf_add_str(&w->out, "]}");
    }
    buf_add_str(&w->out, "]}");
}

/* The likeliest tokens, then the chosen one. Of tokens that read alike, the likelier counts. */
static void add_alternatives(struct writer *w, const struct token_score *scores) {
    int count = w->g->spec.top_logprobs + 1;
    cJSON *object = cJSON_CreateObject();
    for (int i = 1; i <= count; i++) {
        cJSON *name = name_of(w, scores[i % count].token);
        struct buf number = {.failed = !name};
        if (!name || !cJSON_GetObjectItemCaseSensitive(object, name->valuestring)) {
            add_logprob(&number, scores[i % count].logprob);
            json_put(&object, cJSON_GetStringValue(name), json_new_raw(&number));
        }
        cJSON_Delete(name);
    }
    json_print_and_free(object, &w->out);
}

/* Moves the cursor past a token. A special one counts only where an echoed prompt spells it. */
static void pass_token(struct writer *w, struct choice *choice, int position) {
    struct text_cursor *cursor = &choice->offsets;
    const struct buf *text = &choice->text.answer;
    int32_t token = w->g->sequence.tokens[position];
    struct detokenizer after = cursor->detokenizer;
    buf_set_length(&w->bytes, 0);
    detokenizer_add(&after, token, &w->bytes);
    if (tokenizer_is_special(w->tokenizer, token) &&
        (position >= w->g->prompt_count ||
         !str_starts_with(buf_str(text) + MIN(cursor->bytes, text->length), buf_str(&w->bytes))))
        return;
    cursor->detokenizer = after;
    cursor->bytes += w->bytes.length;
    for (size_t i = 0; i < w->bytes.length; i++)
        cursor->characters += (w->bytes.data[i] & 0xC0) != 0x80;
}

/* Nothing comes before a prompt's first token, so it has no score. */
static void add_text_logprobs(struct writer *w, struct choice *choice, const struct event *event) {
    enum { TOKENS, LOGPROBS, ALTERNATIVES, OFFSETS, COLUMNS };
    static const char *const keys[] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    for (int column = 0; column < COLUMNS; column++) {
        buf_printf(&w->out, "%c\"%s\":[", column ? ',' : '{', keys[column]);
        for (int position = event->first; position < event->end; position++) {
            add_comma(&w->out);
            if (column == TOKENS) {
                json_print_and_free(name_of(w, w->g->sequence.tokens[position]), &w->out);
            } else if (column == OFFSETS) {
                buf_printf(&w->out, "%zu", choice->offsets.characters);
                pass_token(w, choice, position);
            } else if (!position) {
                buf_add_str(&w->out, "null");
            } else if (column == LOGPROBS) {
                add_logprob(&w->out, generation_scores(w->g, position)->logprob);
            } else {
                add_alternatives(w, generation_scores(w->g, position));
            }
        }
        buf_add_char(&w->out, ']');
    }
    buf_add_char(&w->out, '}');
}

cJSON *logprobs_json(struct reply *reply, const struct event *event) {
    struct choice *choice = &reply->choices[event->choice];
    if (!reply->request.logprobs || (!event->opens && event->first == event->end))
        return cJSON_CreateNull();
    struct writer w = {.tokenizer = reply->service->tokenizer, .g = choice->generation};
    if (reply->request.chat)
        add_chat_logprobs(&w, event);
    else
        add_text_logprobs(&w, choice, event);
    buf_release(&w.bytes);
    return json_new_raw(&w.out);
}
