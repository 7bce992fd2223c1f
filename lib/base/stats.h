/* Summaries of samples. */
#pragma once

#include <stddef.h>

/* Percentiles interpolate between neighbours, as NumPy's do. All are NaN for no samples. */
struct stats {
    double mean, min, median, p90, p99, max;
};

/* Sorts `values`. */
struct stats stats_of(double *values, size_t count);
