#include "lib/bench/prompt.h"

#include <math.h>
#include <xxhash.h>

#include "lib/base/util.h"

/* In byte, byte-level BPE and byte-fallback vocabularies alike, these are printable ASCII. */
enum { FIRST_ID = 36, LAST_ID = 93 };

/* After a space, each is one token in common vocabularies. Being of one length, they cost the same
 * in a vocabulary of bytes too. */
static const char words[][4] = {
    "the", "and", "for", "are", "but", "not", "you", "all", "any", "can", "had", "her",
    "was", "one", "our", "out", "day", "get", "has", "him", "his", "how", "man", "new",
    "now", "old", "see", "two", "way", "who", "boy", "did", "its", "let", "put", "say",
    "she", "too", "use", "air", "big", "car", "end", "far", "few", "got", "low", "red",
};

uint64_t prompt_seed(uint64_t seed, uint64_t branch) {
    return XXH3_64bits(&(uint64_t[]){seed, branch}, 2 * sizeof(uint64_t));
}

double prompt_uniform(uint64_t seed) {
    return (double)(seed >> 11) * 0x1p-53;
}

bool prompt_size(const struct target *target, int prefix_tokens, int own_tokens,
                 struct random_prompt *prompt, struct error *err) {
    double each = target->text ? target->word_tokens : 1;
    double framing = target->text ? target->framing : 0;
    prompt->prefix = (int)lround(prefix_tokens / each);
    prompt->own = (int)lround((own_tokens - framing) / each);
    return prompt->own > 0 ||
           error_usage(err,
                       "--input-len %d leaves no room beside the %.0f tokens that the server adds; "
                       "use at least %.0f",
                       own_tokens, framing, ceil(framing + each));
}

/* Each piece follows its separator. */
static void add_part(struct buf *out, bool text, uint64_t seed, int count) {
    for (int i = 0; i < count; i++) {
        uint64_t drawn = prompt_seed(seed, (uint64_t)i);
        int id = FIRST_ID + (int)(drawn % (LAST_ID - FIRST_ID + 1));
        buf_add_char(out, text ? ' ' : ',');
        if (text)
            buf_add_str(out, words[drawn % COUNT_OF(words)]);
        else
            buf_add(out, (char[]){(char)('0' + id / 10), (char)('0' + id % 10)}, 2);
    }
}

/* Ids go as raw text: cJSON takes microseconds to print each number. */
static cJSON *new_prompt(bool text, const struct random_prompt *prompt) {
    struct buf out = {0};
    add_part(&out, text, prompt->prefix_seed, prompt->prefix);
    add_part(&out, text, prompt->own_seed, prompt->own);
    if (!text && out.length) {
        *out.data = '[';
        buf_add_char(&out, ']');
    }
    cJSON *node = out.failed ? NULL : (text ? cJSON_CreateString : cJSON_CreateRaw)(buf_str(&out));
    buf_release(&out);
    return node;
}

static cJSON *new_messages(cJSON *content) {
    cJSON *message = cJSON_CreateObject(), *messages = cJSON_CreateArray();
    json_put(&message, "role", cJSON_CreateString("user"));
    json_put(&message, "content", content);
    json_push(&messages, message);
    return messages;
}

cJSON *prompt_request(const struct target *target, const struct random_prompt *prompt,
                      int output_tokens) {
    cJSON *body = cJSON_CreateObject(), *content = new_prompt(target->text, prompt);
    json_put(&body, "model", cJSON_CreateString(target->model));
    if (target->chat)
        json_put(&body, "messages", new_messages(content));
    else
        json_put(&body, "prompt", content);
    json_put(&body, "max_tokens", json_new_int(output_tokens));
    json_put(&body, "temperature", json_new_int(0));
    json_put(&body, "ignore_eos", cJSON_CreateTrue());
    json_put(&body, "stream", cJSON_CreateTrue());
    json_put(&body, "stream_options", cJSON_CreateRaw("{\"include_usage\":true}"));
    return body;
}
