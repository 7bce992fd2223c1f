#include "lib/quant/moments.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/backend.h"

/* Tokens are summed DEPTH at a time and only then added to the totals, which keeps small terms
 * from being lost. An item of work is a patch of the totals. */
enum { DEPTH = 512, PATCH_PANELS = 2, PATCH_COLUMNS = PATCH_PANELS * LANES, PATCH_ROWS = 96 };

/* Tokens to pack. */
struct arrival {
    const struct moments *m;
    struct rows x, y;
    int tokens;
};

/* Y's columns start with a patch of their own. */
static int panels_for(int width) {
    return ceil_div(width, PATCH_COLUMNS) * PATCH_PANELS;
}

static int all_panels(const struct moments *m) {
    return panels_for(m->inputs) + panels_for(m->targets);
}

bool moments_init(struct moments *m, struct machine machine, int inputs, int targets, int thinning,
                  struct error *err) {
    const size_t columns = (size_t)panels_for(inputs) * LANES;
    const size_t all = columns + (size_t)panels_for(targets) * LANES, rows = targets ? columns : 1;
    *m = (struct moments){
        .machine = machine,
        .inputs = inputs,
        .targets = targets,
        .thinning = thinning,
        .peaks = calloc(columns, sizeof(float)),
        .squares = calloc(columns, sizeof(float)),
        .lines = aligned_alloc(sizeof(struct line), all * DEPTH * sizeof(float)),
    };
    if (!m->peaks || !m->squares || !m->lines || !rows_init(&m->gram, rows, (int)all) ||
        !rows_init(&m->turned, rows, DEPTH))
        return error_memory(err);
    m->cross = rows_from(m->gram, 0, columns);
    return true;
}

void moments_release(struct moments *m) {
    free(m->peaks);
    free(m->squares);
    free(m->gram.data);
    free(m->lines);
    free(m->turned.data);
    *m = (struct moments){0};
}

static void pack(struct line *lines, struct rows from, int first, int width, int tokens) {
    for (int t = 0; t < tokens; t++)
        if (width - first >= LANES)
            memcpy(&lines[t], row_at(from, t) + first, sizeof *lines);
        else
            EACH_LANE(i)
                lines[t].lane[i] = first + i < width ? row_at(from, t)[first + i] : 0;
}

static void add_sizes(const struct moments *m, const struct line *lines, int first, int tokens) {
    struct line peak = {0}, sum = {0};
    for (int t = 0; t < tokens; t++)
#pragma GCC unroll 4
        EACH_LANE(i) {
            float size = fabsf(lines[t].lane[i]), old = peak.lane[i];
            peak.lane[i] = size > old ? size : old;
            sum.lane[i] += size * size;
        }
    EACH_LANE(i) {
        m->peaks[first + i] = fmaxf(m->peaks[first + i], peak.lane[i]);
        m->squares[first + i] += sum.lane[i];
    }
}

static void pack_panels(void *context, int first, int end, int thread) {
    (void)thread;
    const struct arrival *a = context;
    const struct moments *m = a->m;
    for (int panel = first; panel < end; panel++) {
        struct line *lines = m->lines + (size_t)panel * DEPTH + m->waiting;
        if (panel >= panels_for(m->inputs)) {
            pack(lines, a->y, (panel - panels_for(m->inputs)) * LANES, m->targets, a->tokens);
            continue;
        }
        pack(lines, a->x, panel * LANES, m->inputs, a->tokens);
        add_sizes(m, lines, panel * LANES, a->tokens);
        if (m->targets)
            lines_to_rows(rows_from(m->turned, (size_t)panel * LANES, m->waiting), lines,
                          a->tokens);
    }
}

static void add_patches(void *context, int first, int end, int thread) {
    (void)thread;
    const struct moments *m = context;
    const int across = all_panels(m) / PATCH_PANELS;
    for (int item = first; item < end; item++) {
        int panel = item % across * PATCH_PANELS, top = item / across * PATCH_ROWS;
        int row = panel < panels_for(m->inputs) ? max_int(top, panel * LANES) : top;
        int count = min_int(top + PATCH_ROWS, m->inputs) - row;
        if (count <= 0) /* above the diagonal */
            continue;
        const struct rows totals = rows_from(m->gram, row, (size_t)panel * LANES);
        for (size_t i = 0; i < (size_t)count * PATCH_PANELS; i++) /* they come from far away */
            __builtin_prefetch(row_at(totals, i / PATCH_PANELS) + i % PATCH_PANELS * LANES, 1, 2);
        _Alignas(sizeof(struct line)) float sums[PATCH_ROWS][PATCH_COLUMNS] = {0};
        add_product(m->machine.tier, (struct rows){sums[0], PATCH_COLUMNS},
                    rows_from(m->turned, row, 0), count, m->lines + (size_t)panel * DEPTH,
                    PATCH_PANELS, DEPTH);
        for (int i = 0; i < count; i++)
            m->machine.tier->add(row_at(totals, i), sums[i], PATCH_COLUMNS);
    }
}

/* Zeros fill the last step. What `turned` still holds there is multiplied by them. */
void moments_finish(struct moments *m) {
    if (m->targets && m->waiting) {
        for (size_t panel = 0; panel < (size_t)all_panels(m); panel++)
            memset(m->lines + panel * DEPTH + m->waiting, 0,
                   (DEPTH - m->waiting) * sizeof *m->lines);
        pool_run(m->machine.pool, ceil_div(m->inputs, PATCH_ROWS) * (all_panels(m) / PATCH_PANELS),
                 add_patches, m);
    }
    m->waiting = 0;
}

static struct rows thinned(struct rows rows, int first, int thinning) {
    return (struct rows){row_at(rows, first), rows.stride * thinning};
}

void moments_add(struct moments *m, struct rows x, struct rows y, int tokens) {
    while (m->skip < tokens) {
        struct arrival a = {m, thinned(x, m->skip, m->thinning), thinned(y, m->skip, m->thinning),
                            min_int(DEPTH - m->waiting, ceil_div(tokens - m->skip, m->thinning))};
        pool_run(m->machine.pool, all_panels(m), pack_panels, &a);
        m->skip += a.tokens * m->thinning;
        m->tokens += a.tokens;
        m->waiting += a.tokens;
        if (m->waiting == DEPTH)
            moments_finish(m);
    }
    m->skip -= tokens;
}
