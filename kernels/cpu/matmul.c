/* Matrix products, blocked for the caches and divided among threads by outputs and rows. */
#include "kernels/cpu/backend.h"

enum {
    BLOCK_ROWS = 48 * TILE_ROWS,
    /* With several bands of rows, a block of weights is read again for each: it stays in L2. */
    BLOCK_DEPTH = 1024,
    BLOCK_BYTES = 128 << 10,
};

/* An item is one tile's width of panels in one block of rows. */
struct matmul {
    const struct cpu_tier *tier;
    struct buffer *out;
    const struct buffer *in, *bias;
    const struct matrix *matrix;
    int rows, block_rows;
    int item_panels, items_across;
};

/* The rows and panels of one call of the kernel. */
struct patch {
    int row, rows, panel, panels;
};

static void multiply(const struct matmul *job, struct patch patch, int block_depth) {
    const struct matrix *matrix = job->matrix;
    float *out = buffer_row(job->out, patch.row) + (size_t)patch.panel * LANES;
    for (int k = 0; k < matrix->inputs; k += block_depth) {
        struct strip strip = {
            .lines =
                matrix->data + patch.panel * panel_bytes(matrix) + k * line_bytes(matrix->format),
            .depth = min_int(block_depth, matrix->inputs - k),
            .ahead = PREFETCH_BYTES / job->item_panels,
        };
        job->tier->product(&(struct product){
            .out = out,
            .in = buffer_row(job->in, patch.row) + k,
            .out_stride = job->out->stride,
            .in_stride = job->in->stride,
            .rows = patch.rows,
            .panels = patch.panels,
            .format = matrix->format,
            .panel_stride = panel_bytes(matrix),
            .strips = &strip,
            .strip_count = 1,
            .resume = k > 0,
        });
    }
    for (int row = 0; job->bias && row < patch.rows; row++)
        job->tier->add(out + row * job->out->stride, job->bias->data + (size_t)patch.panel * LANES,
                       patch.panels * LANES);
}

static void matmul_items(void *context, int first, int end, int thread) {
    (void)thread;
    const struct matmul *job = context;
    const struct matrix *matrix = job->matrix;
    int depth = matrix->inputs, most_items = job->items_across;
    if (job->rows > TILE_ROWS) {
        depth = ceil_div(depth, ceil_div(depth, BLOCK_DEPTH));
        most_items = BLOCK_BYTES / (depth * (int)line_bytes(matrix->format) * job->item_panels);
    }
    for (int item = first, items; item < end; item += items) {
        int across = item % job->items_across;
        items = min_int(max_int(most_items, 1), min_int(end - item, job->items_across - across));
        struct patch patch = {
            .row = item / job->items_across * job->block_rows,
            .panel = across * job->item_panels,
        };
        patch.rows = min_int(job->block_rows, job->rows - patch.row);
        patch.panels =
            min_int(items * job->item_panels, ceil_div(matrix->outputs, LANES) - patch.panel);
        multiply(job, patch, depth);
    }
}

void cpu_matmul(struct backend *b, struct buffer *out, const struct buffer *in,
                struct rounding rounding, const struct matrix *matrix, const struct buffer *bias,
                int rows) {
    (void)rounding;
    struct cpu *cpu = cpu_of(b);
    struct matmul job = {
        .tier = cpu->tier, .out = out, .in = in, .bias = bias, .matrix = matrix, .rows = rows};
    job.block_rows = ceil_div(ceil_div(rows, ceil_div(rows, BLOCK_ROWS)), TILE_ROWS) * TILE_ROWS;
    job.item_panels = tile_panels(cpu->tier->tile_lines, rows);
    job.items_across = ceil_div(matrix->outputs, job.item_panels * LANES);
    pool_run(cpu->pool, ceil_div(rows, job.block_rows) * job.items_across, matmul_items, &job);
}
