#include "lib/quant/lanes.h"

#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/shuffle.h"

bool rows_init(struct rows *rows, size_t count, int width) {
    *rows = (struct rows){.stride = padded_stride(width)};
    size_t bytes = rows_bytes(count, width);
    rows->data = aligned_alloc(sizeof(struct line), bytes);
    return rows->data && memset(rows->data, 0, bytes);
}

uint64_t rows_bytes(size_t count, int width) {
    return count * padded_stride(width) * sizeof(float);
}

struct machine machine_of(struct backend *b) {
    return (struct machine){cpu_of(b)->tier, cpu_of(b)->pool};
}

typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t four_places __attribute__((vector_size(16)));

/* Two perfect shuffles transpose four values of four lines. */
static void turn_block(struct rows out, const struct line *lines, size_t lane) {
    four from[4], to[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        from[i] = *(const four *)(lines[i].lane + lane);
#pragma GCC unroll 2
    for (int round = 0; round < 2; round++) {
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
            to[2 * i] = SHUFFLE(four_places, from[i], from[i + 2], 0, 4, 1, 5);
            to[2 * i + 1] = SHUFFLE(four_places, from[i], from[i + 2], 2, 6, 3, 7);
        }
        memcpy(from, to, sizeof from);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        *(four *)row_at(out, lane + i) = from[i];
}

void lines_to_rows(struct rows out, const struct line *lines, int count) {
    int k = 0;
    for (; k + 4 <= count; k += 4)
        for (int lane = 0; lane < LANES; lane += 4)
            turn_block(rows_from(out, 0, k), lines + k, lane);
    for (; k < count; k++)
        EACH_LANE(i)
            row_at(out, i)[k] = lines[k].lane[i];
}

void add_product(const struct cpu_tier *tier, struct rows out, struct rows in, int count,
                 const struct line *lines, int panels, int depth) {
    if (count && depth)
        tier->product(&(struct product){
            .out = out.data,
            .in = in.data,
            .out_stride = out.stride,
            .in_stride = in.stride,
            .rows = count,
            .panels = panels,
            .format = FORMAT_F32,
            .panel_stride = depth * sizeof *lines,
            .strips = &(struct strip){(const char *)lines, depth, PREFETCH_BYTES / TILE_PANELS},
            .strip_count = 1,
            .resume = true,
        });
}
