#include "lib/quant/scan.h"

#include <math.h>
#include <stdatomic.h>
#include <xxhash.h>

#include "lib/base/util.h"

/* Magnitudes compare as their bits do, and NaN's are the largest. */
struct finding {
    enum format format;
    uint64_t seed;
    _Atomic uint32_t peak;
    _Atomic uint64_t hash; /* a sum over the pieces, which come in any order */
};

enum { RUN = 256 }; /* a loop of a fixed length becomes vector code */

static uint32_t largest_half(const char *data, size_t count) {
    int16_t run[RUN], peak = 0;
    for (size_t done = 0; done < count; done += RUN) {
        if (count - done < RUN)
            memset(run, 0, sizeof run);
        memcpy(run, data + done * sizeof *run, MIN(RUN, count - done) * sizeof *run);
        for (int i = 0; i < RUN; i++) {
            int16_t magnitude = (int16_t)(run[i] & INT16_MAX);
            peak = (int16_t)MAX(peak, magnitude);
        }
    }
    return peak;
}

static uint32_t largest_word(const char *data, size_t count) {
    uint32_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = float_to_bits(format_get(FORMAT_F32, data, i)) & INT32_MAX;
        peak = MAX(peak, magnitude);
    }
    return peak;
}

static void look(const struct load_piece *piece, const void *data, void *context) {
    (void)context;
    struct finding *finding = piece->target;
    uint32_t peak = finding->format == FORMAT_F32 ? largest_word(data, piece->bytes / 4)
                                                  : largest_half(data, piece->bytes / 2);
    for (uint32_t old = finding->peak;
         old < peak && !atomic_compare_exchange_weak(&finding->peak, &old, peak);)
        continue;
    finding->hash += XXH3_64bits_withSeed(data, piece->bytes, finding->seed + piece->offset);
}

static float peak_of(const struct finding *finding) {
    uint32_t bits = finding->peak;
    return finding->format == FORMAT_F32   ? float_from_bits(bits)
           : finding->format == FORMAT_F16 ? f16_decode((uint16_t)bits)
                                           : bf16_decode((uint16_t)bits);
}

/* `findings` has one for each tensor of the checkpoint. */
static bool look_at_all(const struct quant_plan *plan, struct finding *findings,
                        struct error *err) {
    const struct binding *binding = &plan->model->binding;
    size_t count = 0;
    for (size_t i = 0; i < binding->count; i++)
        count += CEIL_DIV(binding->bonds[i].tensor->bytes, LOAD_PIECE_BYTES);
    struct load_piece *pieces = calloc(count + 1, sizeof *pieces), *next = pieces;
    if (!pieces)
        return error_memory(err);
    for (size_t i = 0; i < binding->count; i++) {
        const struct tensor *tensor = binding->bonds[i].tensor;
        struct finding *finding = &findings[tensor - tensors_all(plan->tensors)];
        finding->format = binding->bonds[i].format;
        finding->seed = XXH3_64bits_withSeed(tensor->name, strlen(tensor->name), finding->format);
        for (uint64_t at = 0; at < tensor->bytes; at += LOAD_PIECE_BYTES)
            *next++ =
                (struct load_piece){tensor, at, MIN(LOAD_PIECE_BYTES, tensor->bytes - at), finding};
    }
    /* Reading through the page cache leaves the weights there for the second pass. */
    const struct load_options options = {.threads = MIN(plan->threads, 16)};
    bool ok = loader_run(plan->tensors, pieces, count, &options, look, NULL, err);
    free(pieces);
    return ok;
}

bool scan_weights(struct quant_plan *plan, uint64_t *hash, struct error *err) {
    const struct tensor *all = tensors_all(plan->tensors);
    struct finding *findings = calloc(tensors_count(plan->tensors), sizeof *findings);
    bool ok = findings ? look_at_all(plan, findings, err) : error_memory(err);
    *hash = 0;
    for (size_t i = 0; ok && i < tensors_count(plan->tensors); i++) {
        float peak = peak_of(&findings[i]);
        *hash += findings[i].hash;
        if (!isfinite(peak))
            ok =
                error_fail(err, "tensor '%s' holds %s; the checkpoint '%s' is damaged", all[i].name,
                           isnan(peak) ? "NaN" : "an infinite value", source_name(plan->source));
    }
    for (int i = 0; ok && i < plan->projection_count; i++) {
        struct projection *p = &plan->projections[i];
        for (int m = 0; m < p->count; m++)
            p->peak = fmaxf(p->peak, peak_of(&findings[p->members[m].tensor - all]));
    }
    free(findings);
    return ok;
}
