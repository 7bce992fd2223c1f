#include "lib/text/tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "lib/text/tokenizer/byte_level.h"
#include "lib/text/tokenizer/steps.h"

enum phase { PHASE_NONE, PHASE_REPLACE, PHASE_BYTES, PHASE_FUSE, PHASE_STRIP };

struct reader {
    struct decoder *decoder;
    enum phase phase;
};

static bool enter_phase(struct reader *r, enum phase phase, struct error *err) {
    if (r->phase >= phase)
        return error_fail(err, "this step is not supported at this place in a Sequence");
    r->phase = phase;
    return true;
}

static bool read_replace(void *reader, const cJSON *json, struct error *err) {
    struct decoder *d = ((struct reader *)reader)->decoder;
    const cJSON *pattern = json_get(json, "pattern");
    if (json_get(pattern, "Regex"))
        return error_fail(err, "a 'Regex' pattern is not supported");
    if (!enter_phase(reader, PHASE_REPLACE, err) ||
        !steps_read_text(pattern, "String", &d->pattern, err) ||
        !steps_read_text(json, "content", &d->content, err))
        return false;
    return d->content.length <= d->pattern.length ||
           error_fail(err, "a 'content' longer than its pattern is not supported");
}

static bool read_metaspace(void *reader, const cJSON *json, struct error *err) {
    struct decoder *d = ((struct reader *)reader)->decoder;
    enum prepend_scheme scheme;
    if (!enter_phase(reader, PHASE_REPLACE, err) ||
        !steps_read_metaspace(json, &d->pattern, &scheme, err))
        return false;
    d->drops_in_first = scheme != PREPEND_NEVER;
    buf_add_char(&d->content, ' ');
    return buf_check(&d->content, err);
}

static bool read_byte_level(void *reader, const cJSON *json, struct error *err) {
    (void)json; /* its options matter only to encoding */
    ((struct reader *)reader)->decoder->bytes = DECODE_BYTE_LEVEL;
    return enter_phase(reader, PHASE_BYTES, err);
}

static bool read_byte_fallback(void *reader, const cJSON *json, struct error *err) {
    (void)json;
    ((struct reader *)reader)->decoder->bytes = DECODE_BYTE_FALLBACK;
    return enter_phase(reader, PHASE_BYTES, err);
}

static bool read_fuse(void *reader, const cJSON *json, struct error *err) {
    (void)json;
    return enter_phase(reader, PHASE_FUSE, err);
}

static bool read_strip(void *reader, const cJSON *json, struct error *err) {
    struct reader *r = reader;
    const char *content = "";
    int start = 0, stop = 0;
    if (!json_read_string(json, "content", &content, err) ||
        !json_read_int(json, "start", 0, INT32_MAX, &start, err) ||
        !json_read_int(json, "stop", 0, INT32_MAX, &stop, err))
        return false;
    bool fused = r->phase == PHASE_FUSE || r->decoder->bytes == DECODE_BYTE_LEVEL;
    if (!fused || !str_equal(content, " ") || start > 1 || stop)
        return error_fail(err, "only stripping one leading space after Fuse is supported");
    r->decoder->strips_space = start;
    return enter_phase(r, PHASE_STRIP, err);
}

bool decoder_load(struct decoder *decoder, const cJSON *root, struct error *err) {
    static const struct step_type types[] = {
        {"Replace", read_replace},
        {"Metaspace", read_metaspace},
        {"ByteLevel", read_byte_level},
        {"ByteFallback", read_byte_fallback},
        {"Fuse", read_fuse},
        {"Strip", read_strip},
    };
    static const struct stage_format format = {"decoder", "decoders", types, COUNT_OF(types)};
    decoder->joins_with_spaces = !json_get(root, format.key);
    return steps_read(root, &format, &(struct reader){.decoder = decoder}, err);
}

void decoder_release(struct decoder *decoder) {
    buf_release(&decoder->pattern);
    buf_release(&decoder->content);
    *decoder = (struct decoder){0};
}

static size_t replace(struct slice text, struct slice pattern, struct slice content, char *out) {
    char *end = out;
    for (size_t at = 0; at < text.length;) {
        bool found = pattern.length && slice_starts_with(slice_cut(text, at, text.length), pattern);
        end = found ? mempcpy(end, content.text, content.length) : mempcpy(end, text.text + at, 1);
        at += found ? pattern.length : 1;
    }
    return (size_t)(end - out);
}

/* A token with any character outside the alphabet is plain text, as added tokens are. */
static size_t unspell_byte_level(char *token, size_t length) {
    struct slice text = {.text = token, .length = length};
    char bytes[DECODER_MAX_BYTES];
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        struct character c = slice_char_at(text, at);
        int byte = byte_level_byte(c.code);
        if (byte < 0)
            return length;
        bytes[count++] = (char)byte;
        at += c.size;
    }
    memcpy(token, bytes, count);
    return count;
}

static size_t unspell_byte_fallback(char *token, size_t length) {
    if (length != strlen("<0x00>") || memcmp(token, "<0x", 3) || !isxdigit((uint8_t)token[3]) ||
        !isxdigit((uint8_t)token[4]) || token[5] != '>')
        return length;
    token[0] = (char)strtol(token + 3, NULL, 16);
    return 1;
}

size_t decoder_apply(const struct decoder *d, struct slice spelling, bool *at_start,
                     char out[DECODER_MAX_BYTES]) {
    size_t length = 0;
    if (d->joins_with_spaces && !*at_start)
        out[length++] = ' ';
    struct slice content =
        d->drops_in_first && *at_start ? slice_of_str("") : slice_of_buf(&d->content);
    length += replace(spelling, slice_of_buf(&d->pattern), content, out + length);
    if (d->bytes == DECODE_BYTE_LEVEL)
        length = unspell_byte_level(out, length);
    else if (d->bytes == DECODE_BYTE_FALLBACK)
        length = unspell_byte_fallback(out, length);

    bool strips = d->strips_space && *at_start;
    *at_start = strips && !length;
    if (strips && length && out[0] == ' ')
        memmove(out, out + 1, --length);
    return length;
}
