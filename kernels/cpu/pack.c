/* Packs a checkpoint's row-major weights into panels (see tier.h). Outputs past the end of the last
 * panel stay zero. */
#include "kernels/cpu/backend.h"

/* Eight 16-bit values: every 64-bit CPU has registers of this size. */
typedef uint16_t octet __attribute__((vector_size(16), aligned(1), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (octet){__VA_ARGS__})
#endif

bool cpu_matrix_init(struct backend *b, struct matrix *matrix) {
    size_t bytes = ceil_div(matrix->outputs, LANES) * panel_bytes(matrix);
    matrix->data = memory_take(&cpu_of(b)->memory, bytes);
    return matrix->data;
}

/* Writes eight inputs of eight rows as half of eight lines. Three perfect shuffles transpose. */
static inline void transpose(char *lines, const char *const rows[8], size_t offset) {
    octet from[8], to[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        from[i] = *(const octet *)(rows[i] + offset);
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            to[2 * i] = SHUFFLE(from[i], from[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            to[2 * i + 1] = SHUFFLE(from[i], from[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        memcpy(from, to, sizeof from);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        *(octet *)(lines + i * 2 * sizeof(octet)) = from[i];
}

/* Packs a whole panel of a 16-bit format, eight inputs at a time. Returns how many it did. */
static int pack_halves(char *panel, const char *values, const struct matrix *matrix) {
    const char *rows[LANES];
    for (int lane = 0; lane < LANES; lane++)
        rows[line_slot(matrix->format, lane)] = values + (size_t)lane * matrix->inputs * 2;
    size_t whole = matrix->inputs - matrix->inputs % 8;
    for (size_t k = 0; k < whole; k += 8, panel += 8 * line_bytes(FORMAT_F16)) {
        transpose(panel, rows, k * 2);
        transpose(panel + sizeof(octet), rows + 8, k * 2);
    }
    return (int)whole;
}

/* Packs `count` outputs into the lanes from `lane` on, value by value, from input `first` on. */
static void pack_values(char *panel, int lane, int count, int first, enum format format,
                        const char *values, const struct matrix *matrix) {
    size_t size = formats[matrix->format].size;
    for (size_t k = first; k < (size_t)matrix->inputs; k++)
        for (int i = 0; i < count; i++) {
            size_t from = (size_t)i * matrix->inputs + k;
            size_t to = k * LANES + line_slot(matrix->format, lane + i);
            if (format == matrix->format && size == 2)
                memcpy(panel + to * 2, values + from * 2, 2);
            else
                format_set(matrix->format, panel, to, format_get(format, values, from));
        }
}

void cpu_matrix_fill(struct backend *b, struct matrix *matrix, enum plane plane, int first,
                     int count, enum format format, const void *values) {
    (void)b, (void)plane;
    const char *from = values;
    for (int output = first, lanes; output < first + count; output += lanes) {
        char *panel = matrix->data + output / LANES * panel_bytes(matrix);
        lanes = min_int(LANES - output % LANES, first + count - output);
        bool halves = lanes == LANES && format == matrix->format && formats[format].size == 2;
        int done = halves ? pack_halves(panel, from, matrix) : 0;
        pack_values(panel, output % LANES, lanes, done, format, from, matrix);
        from += formats[format].size * lanes * matrix->inputs;
    }
}
