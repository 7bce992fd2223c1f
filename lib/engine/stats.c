#include "lib/engine/stats.h"

double histogram_bound(int bucket, double unit) {
    double bound = (const double[]){1, 2, 5}[bucket % 3];
    for (int decade = 0; decade < bucket / 3; decade++)
        bound *= 10;
    return bound * unit;
}

void histogram_add(struct histogram *histogram, double value, double unit) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS - 1 && value > histogram_bound(bucket, unit))
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += value;
}
