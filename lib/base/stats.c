#include "lib/base/stats.h"

#include <math.h>

#include "lib/base/util.h"

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(const double *sorted, size_t count, double share) {
    double rank = share * (double)(count - 1);
    size_t below = (size_t)rank, above = MIN(below + 1, count - 1);
    return sorted[below] + (sorted[above] - sorted[below]) * (rank - (double)below);
}

struct stats stats_of(double *values, size_t count) {
    if (!count)
        return (struct stats){NAN, NAN, NAN, NAN, NAN, NAN};
    qsort(values, count, sizeof *values, ascending);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return (struct stats){
        .mean = sum / (double)count,
        .min = values[0],
        .median = percentile(values, count, 0.5),
        .p90 = percentile(values, count, 0.9),
        .p99 = percentile(values, count, 0.99),
        .max = values[count - 1],
    };
}
