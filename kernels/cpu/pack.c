/* Packs a checkpoint's row-major weights into panels. What lies past the end of a matrix stays
 * zero. */
#include "kernels/cpu/pack.h"

#include "kernels/cpu/rounding.h"
#include "kernels/cpu/shuffle.h"

typedef uint16_t eight_halves __attribute__((vector_size(16), aligned(1), may_alias));

static float gain_unit(const struct matrix *matrix) {
    return kernel_unit(matrix->format) * (matrix->group ? kernel_unit(matrix->scale_format) : 1);
}

bool cpu_matrix_init(struct backend *b, struct matrix *matrix) {
    struct cpu *cpu = cpu_of(b);
    size_t gain_bytes = (int)matrix->format < PLAIN_FORMATS ? 0 : line_bytes(FORMAT_F32);
    size_t bytes = ceil_div(matrix->outputs, LANES) * (matrix_layout(matrix).bytes + gain_bytes);
    matrix->data = memory_take(&cpu->memory, bytes);
    if (!matrix->data)
        return false;
    float *gains = matrix_gains(matrix);
    for (int i = 0; gains && i < matrix->outputs; i++)
        gains[i] = gain_unit(matrix);
    return rounding_reserve(cpu, matrix);
}

/* Some rows of a plane, bound for the lanes from `lane` on of one group of one panel. */
struct piece {
    char *to;
    int lane, lanes;
    enum format format;
    const char *values;
    size_t row_bytes;
    int count; /* values per row */
};

/* Writes eight inputs of eight rows as half of eight lines. Three perfect shuffles transpose. */
static inline void transpose_halves(char *lines, const char *const rows[8], size_t offset) {
    eight_halves from[8], to[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        from[i] = *(const eight_halves *)(rows[i] + offset);
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            to[2 * i] = SHUFFLE(eight_halves, from[i], from[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            to[2 * i + 1] = SHUFFLE(eight_halves, from[i], from[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        memcpy(from, to, sizeof from);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        *(eight_halves *)(lines + i * 2 * sizeof(eight_halves)) = from[i];
}

/* Writes sixteen inputs of sixteen rows as sixteen lines, in four perfect shuffles. */
static inline void transpose_bytes(char *lines, const char *const rows[LANES], size_t offset) {
    sixteen_bytes from[LANES], to[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        from[i] = *(const sixteen_bytes *)(rows[i] + offset);
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            to[2 * i] = SHUFFLE(sixteen_bytes, from[i], from[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                20, 5, 21, 6, 22, 7, 23);
            to[2 * i + 1] = SHUFFLE(sixteen_bytes, from[i], from[i + 8], 8, 24, 9, 25, 10, 26, 11,
                                    27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        memcpy(from, to, sizeof from);
    }
    memcpy(lines, from, sizeof from);
}

/* Packs all lanes of an 8-bit or 16-bit float format, a register of each row at a time. Returns how
 * many inputs it did. */
static int pack_registers(const struct piece *piece) {
    const size_t size = formats[piece->format].size;
    const size_t whole = piece->count * size / sizeof(sixteen_bytes) * sizeof(sixteen_bytes);
    const char *rows[LANES];
    for (int lane = 0; lane < LANES; lane++)
        rows[line_slot(piece->format, lane)] = piece->values + lane * piece->row_bytes;
    for (size_t at = 0; at < whole; at += sizeof(sixteen_bytes)) {
        char *lines = piece->to + at * LANES;
        if (size == 1) {
            transpose_bytes(lines, rows, at);
        } else {
            transpose_halves(lines, rows, at);
            transpose_halves(lines + sizeof(eight_halves), rows + 8, at);
        }
    }
    return (int)(whole / size);
}

/* Makes a line of `format` of each column. */
static void pack_lines(const struct piece *piece, enum format format) {
    const bool same = format == piece->format && formats[format].size <= 2;
    const size_t first = same && piece->lanes == LANES ? pack_registers(piece) : 0;
    for (size_t k = first; k < (size_t)piece->count; k++)
        for (int i = 0; i < piece->lanes; i++) {
            const char *row = piece->values + i * piece->row_bytes;
            size_t to = k * LANES + line_slot(format, piece->lane + i);
            if (same && format == FORMAT_FP8)
                piece->to[to] = row[k];
            else if (same)
                memcpy(piece->to + to * 2, row + k * 2, 2);
            else
                format_set(format, piece->to, to, format_get(piece->format, row, k));
        }
}

static void pack_nibbles(const struct piece *piece) {
    const struct piece p = *piece;
    for (size_t step = 0; step < (size_t)ceil_div(p.count, STEP); step++)
        for (int i = 0; i < p.lanes; i++)
            memcpy(p.to + (step * LANES + p.lane + i) * 4, p.values + i * p.row_bytes + step * 4,
                   4);
}

/* Bytes 0, 2, 4 and 6, each plus 128. */
static uint32_t even_bytes(uint64_t word) {
    word &= 0x00FF00FF00FF00FF;
    word = (word | word >> 8) & 0x0000FFFF0000FFFF;
    return (uint32_t)(word | word >> 16) ^ 0x80808080;
}

static void pack_bytes(const struct piece *piece) {
    const struct piece p = *piece;
    for (int k = 0; k < p.count; k += STEP)
        for (int i = 0; i < p.lanes; i++) {
            uint64_t word = 0;
            if (k + STEP <= p.count)
                memcpy(&word, p.values + i * p.row_bytes + k, STEP);
            else
                memcpy(&word, p.values + i * p.row_bytes + k, p.count - k);
            const uint32_t even = even_bytes(word), odd = even_bytes(word >> 8);
            char *to = p.to + (size_t)k * LANES + (size_t)(p.lane + i) * 4;
            memcpy(to, &even, 4);
            memcpy(to + step_bytes(FORMAT_INT8) / 2, &odd, 4);
        }
}

static void pack_codes(const struct matrix *matrix, const struct panel_layout *layout,
                       struct piece piece) {
    piece.to += layout->codes_at;
    for (int k = 0; k < matrix->inputs; k += layout->group) {
        piece.count = min_int(layout->group, matrix->inputs - k);
        if ((int)matrix->format < FLOAT_FORMATS)
            pack_lines(&piece, matrix->format);
        else if (matrix->format == FORMAT_INT8)
            pack_bytes(&piece);
        else
            pack_nibbles(&piece);
        piece.to += layout->group_bytes;
        piece.values += format_bytes(piece.format, piece.count);
    }
}

/* A line of `format` in each group: its scales, or its zeros. */
static void pack_heads(const struct panel_layout *layout, struct piece piece, enum format format) {
    for (int group = 0; group < piece.count; group++, piece.to += layout->group_bytes)
        for (int i = 0; i < piece.lanes; i++) {
            const char *row = piece.values + i * piece.row_bytes;
            int slot = line_slot(format, piece.lane + i);
            if (format == FORMAT_FP8 && piece.format == format)
                piece.to[slot] = row[group];
            else
                format_set(format, piece.to, slot, format_get(piece.format, row, group));
        }
}

void cpu_matrix_fill(struct backend *b, struct matrix *matrix, enum plane plane, int first,
                     int count, enum format format, const void *values) {
    (void)b;
    if (plane == PLANE_GAINS) {
        float *gains = matrix_gains(matrix) + first;
        for (int i = 0; i < count; i++)
            gains[i] = format_get(format, values, i) * gain_unit(matrix);
        return;
    }
    const struct panel_layout layout = matrix_layout(matrix);
    struct piece piece = {.format = format, .values = values};
    piece.count = plane == PLANE_CODES ? matrix->inputs : matrix_groups(matrix);
    piece.row_bytes = format_bytes(format, piece.count);
    for (int output = first; output < first + count; output += piece.lanes) {
        piece.to = matrix->data + output / LANES * layout.bytes;
        piece.to += plane == PLANE_ZEROS ? layout.zeros_at : 0;
        piece.lane = output % LANES;
        piece.lanes = min_int(LANES - piece.lane, first + count - output);
        if (plane == PLANE_CODES)
            pack_codes(matrix, &layout, piece);
        else
            pack_heads(&layout, piece, plane == PLANE_ZEROS ? ZEROS_FORMAT : layout.scale_format);
        piece.values += piece.lanes * piece.row_bytes;
    }
}
