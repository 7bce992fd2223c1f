/* Any DATA that is accepted gives windows within the limits, each of which starts with BOS. */
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/text/corpus.h"
#include "tests/support/tiny.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { BOS = 256, VOCAB = 260 }; /* one short of the tokenizer's */

static bool is_sound(const struct corpus *corpus, struct corpus_limits limits) {
    size_t total = 0;
    for (size_t i = 0; i < corpus->count; i++) {
        const struct corpus_window *window = &corpus->windows[i];
        if (window->count < 2 || window->count > limits.window || window->tokens[0] != BOS ||
            window->tokens != corpus->tokens + total)
            return false;
        total += window->count;
    }
    for (size_t i = 0; i < total; i++)
        if (corpus->tokens[i] < 0 || corpus->tokens[i] >= limits.vocab)
            return false;
    return total && total == corpus->token_count && (!limits.tokens || total <= limits.tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct source *model;
    struct error err;
    if (!model)
        model = source_open(tiny_model("scripted"), &err);
    int fd = memfd_create("fuzz", 0);
    if (!model || !file_write_all(fd, data, size))
        abort();
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", fd);
    const struct corpus_limits limits = {VOCAB, 2 + (int)(size % 13), size % 3 * 20};
    struct corpus corpus;
    if (corpus_read(&corpus, path, model, limits, &err) && !is_sound(&corpus, limits))
        abort();
    corpus_release(&corpus);
    close(fd);
    return 0;
}
