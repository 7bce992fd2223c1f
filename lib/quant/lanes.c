#include "lib/quant/lanes.h"

#include "kernels/cpu/backend.h"

struct machine machine_of(struct backend *b) {
    return (struct machine){cpu_of(b)->tier, cpu_of(b)->pool};
}

void lines_to_rows(struct rows out, const struct line *lines, int count) {
    for (int first = 0; first < count; first += 4 * LANES)
        EACH_LANE(i) {
            float *row = row_at(out, i);
            for (int k = first, end = min_int(first + 4 * LANES, count); k < end; k++)
                row[k] = lines[k].lane[i];
        }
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
