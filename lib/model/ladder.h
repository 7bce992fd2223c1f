/* The grammar of --activation-quantization: how inputs are rounded, by family and by row count.
 *
 *     SPEC   = LADDER { "," FAMILY ":" LADDER }
 *     LADDER = FORMAT | RANGE "=" FORMAT { ";" RANGE "=" FORMAT }
 *     RANGE  = N | N "-" M | N "-"
 */
#pragma once

#include <stdint.h>

#include "lib/base/buf.h"

/* The grammar's formats. */
enum input_mode {
    INPUTS_BF16,
    INPUTS_FP8,
    INPUTS_NVFP4,
    INPUTS_INT8,
    INPUTS_DECLARED,
    INPUTS_ADAPTIVE,
    INPUT_MODES
};

/* The grammar's families: the kinds of block that a product can belong to. */
enum block_kind { BLOCK_GDN, BLOCK_ATTENTION, BLOCK_FFN, BLOCK_MOE, BLOCK_HEAD, BLOCK_KINDS };
extern const char *const block_kind_names[BLOCK_KINDS];

enum { MAX_RUNGS = 64 };

/* A rung covers the row counts from `first` up to the next rung. Neighbours differ in mode. */
struct ladder {
    int count;
    struct rung {
        uint32_t first;
        enum input_mode mode;
    } rungs[MAX_RUNGS];
};

struct ladders {
    struct ladder base, of[BLOCK_KINDS];
    bool named[BLOCK_KINDS]; /* the text has an override for it, even one that equals the base */
};

bool ladders_parse(const char *text, struct ladders *ladders, struct error *err);
/* Appends the canonical form, which parses to the same ladders. */
void ladders_print(const struct ladders *ladders, struct buf *out);

static inline enum input_mode ladder_mode(const struct ladder *ladder, int rows) {
    int i = ladder->count - 1;
    while (i && (uint32_t)rows < ladder->rungs[i].first)
        i--;
    return ladder->rungs[i].mode;
}

/* Whether a row's result is sure not to depend on the rows beside it. */
static inline bool ladder_is_invariant(const struct ladder *ladder) {
    return ladder->count == 1 && ladder->rungs[0].mode != INPUTS_ADAPTIVE;
}
