/* How weights lie in memory.
 *
 * Reductions run over LANES logical lanes, whatever the vector width. A "line" is one value for
 * each lane, and a "panel" holds the weights of LANES outputs, input by input. */
#pragma once

#include "kernels/ops.h"

enum { LANES = 16, CACHE_LINE = 64 };

/* Where a lane's value lies in a line. BF16 pairs lane i with lane i + 8 in one 32-bit word, so
 * that a shift and a mask widen a whole line. */
static inline int line_slot(enum format format, int lane) {
    return format == FORMAT_BF16 ? lane % 8 * 2 + lane / 8 : lane;
}

static inline size_t line_bytes(enum format format) {
    return LANES * formats[format].size;
}

/* Kernels take each value of a format divided by this, which is what they decode fastest. */
static inline float kernel_unit(enum format format) {
    return format == FORMAT_FP8 ? FP8_AS_F16 : format == FORMAT_FP4 ? 0.5f : 1;
}

/* A lane's value as the kernels take it. */
static inline float line_get(enum format format, const char *line, int lane) {
    return format_get(format, line, line_slot(format, lane)) / kernel_unit(format);
}

/* It holds every zero point exactly. */
#define ZEROS_FORMAT FORMAT_BF16

/* A panel is a run of groups: a line of scales, a line of zeros, then the codes. A matrix with no
 * scales has one group, of codes alone. */
struct panel_layout {
    int group; /* inputs */
    enum format scale_format;
    size_t zeros_at; /* within a group; 0: there are none */
    size_t codes_at; /* within a group; 0: there are no scales */
    size_t group_bytes, bytes;
};
