#include "lib/text/tokenizer/added.h"

static bool is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits and connectors, the joiners, and letters in a frame. */
static bool is_word(int32_t code) {
    static const int32_t others[][2] = {{0x200C, 0x200D},
                                        {0x24B6, 0x24E9},
                                        {0x1F130, 0x1F149},
                                        {0x1F150, 0x1F169},
                                        {0x1F170, 0x1F189}};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (code >= others[i][0] && code <= others[i][1])
            return true;
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

static bool touches_word(struct slice text, size_t start, size_t end) {
    return (start && is_word(slice_char_before(text, start).code)) ||
           (end < text.length && is_word(slice_char_at(text, end).code));
}

static size_t spaces_start(struct slice text, size_t at, size_t limit) {
    for (struct character c; at > limit && is_space((c = slice_char_before(text, at)).code);)
        at -= c.size;
    return at;
}

static size_t spaces_end(struct slice text, size_t at) {
    for (struct character c; at < text.length && is_space((c = slice_char_at(text, at)).code);)
        at += c.size;
    return at;
}

/* Among tokens that agree in their first `depth` bytes, the first whose next is at least `byte`. */
static const struct added_token *
lower_bound(const struct added_token *low, const struct added_token *high, size_t depth, int byte) {
    while (low < high) {
        const struct added_token *middle = low + (high - low) / 2;
        if (middle->length <= depth || (uint8_t)middle->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_forged(const struct added_scan *scan, const struct added_token *token, size_t at) {
    return vocab_flags(scan->vocab, token->id) & TOKEN_CONTROL &&
           slice_has_user_bytes(slice_cut(scan->text, at + token->lead, at + token->length));
}

/* Walks the sorted tokens as a trie: each byte narrows the range that still fits. */
static const struct added_token *longest_at(const struct added_scan *scan, size_t at) {
    const struct added_token *low = scan->set->tokens, *high = low + scan->set->count, *best = NULL;
    for (size_t depth = 0; low < high && at + depth < scan->text.length; depth++) {
        int byte = (uint8_t)scan->text.text[at + depth];
        low = lower_bound(low, high, depth, byte);
        high = lower_bound(low, high, depth, byte + 1);
        if (low < high && low->length == depth + 1 && !is_forged(scan, low, at))
            best = low;
    }
    return best;
}

int32_t added_next(struct added_scan *scan, struct slice *before) {
    struct slice text = scan->text;
    for (size_t at = scan->searched; at < text.length;) {
        const struct added_token *token =
            scan->set->first_bytes[(uint8_t)text.text[at]] ? longest_at(scan, at) : NULL;
        if (!token) {
            at++;
            continue;
        }
        size_t start = at;
        unsigned flags = vocab_flags(scan->vocab, token->id);
        at += token->length;
        if (flags & TOKEN_SINGLE_WORD && touches_word(text, start, at))
            continue;
        if (flags & TOKEN_LSTRIP)
            start = spaces_start(text, start, scan->done);
        *before = slice_cut(text, scan->done, MAX(start, scan->done));
        scan->searched = at;
        scan->done = flags & TOKEN_RSTRIP ? spaces_end(text, MAX(at, scan->done)) : at;
        return token->id;
    }
    *before = slice_cut(text, scan->done, text.length);
    return -1;
}

struct slice added_spelling(const struct added_tokens *added, const struct vocab *vocab,
                            int32_t id) {
    const struct added_set *set = &added->normalized;
    for (size_t i = 0; vocab_flags(vocab, id) & TOKEN_NORMALIZED && i < set->count; i++)
        if (set->tokens[i].id == id)
            return (struct slice){.text = set->tokens[i].text, .length = set->tokens[i].length};
    return vocab_spelling(vocab, id);
}
