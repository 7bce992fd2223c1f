/* The machine's ceilings: the best of a few short runs that only read, or only multiply and add. */
#include <math.h>
#include <time.h>

#include "kernels/cpu/backend.h"

/* Where memory allows, the buffer is larger than any last-level cache. */
enum { PIECE_BYTES = 8 << 20, MOST_PIECES = 128, RUNS = 3, MOST_STREAMS = 8 };
enum { SPINS_PER_THREAD = 16, FIRST_SPIN = 1 << 20 };
#define LEAST_SPIN_SECONDS 0.03

struct probe {
    const struct cpu_tier *tier;
    char *bytes;
    int streams;
    double spin; /* multiply-adds in one */
    _Atomic int64_t multiply_adds;
};

static void touch_pieces(void *context, int first, int end, int thread) {
    (void)thread;
    const struct probe *probe = context;
    memset(probe->bytes + (size_t)first * PIECE_BYTES, 1, (size_t)(end - first) * PIECE_BYTES);
}

/* One load per cache line moves as much from memory as loading all of it. */
static void read_pieces(void *context, int first, int end, int thread) {
    (void)thread;
    const struct probe *probe = context;
    const volatile char *bytes = probe->bytes + (size_t)first * PIECE_BYTES;
    const size_t streams = probe->streams, length = (size_t)(end - first) * PIECE_BYTES / streams;
    const size_t ahead = PREFETCH_BYTES / streams;
    for (size_t at = 0; at < length; at += CACHE_LINE)
        for (size_t stream = 0; stream < streams; stream++) {
            __builtin_prefetch((const char *)bytes + stream * length + at + ahead);
            (void)bytes[stream * length + at];
        }
}

static void spin(void *context, int first, int end, int thread) {
    (void)thread;
    struct probe *probe = context;
    probe->multiply_adds += (int64_t)probe->tier->spin((double)(end - first) * probe->spin);
}

static double seconds_of(struct cpu *cpu, int count, pool_task *task, struct probe *probe) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    pool_run(cpu->pool, count, task, probe);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9;
}

/* Tiers differ a hundredfold, so the work grows until it can be timed. */
static double multiply_adds_per_s(struct cpu *cpu, struct probe *probe) {
    for (;; probe->spin *= 2) {
        probe->multiply_adds = 0;
        double seconds = seconds_of(cpu, SPINS_PER_THREAD * cpu->threads, spin, probe);
        if (seconds >= LEAST_SPIN_SECONDS)
            return (double)probe->multiply_adds / seconds;
    }
}

bool cpu_measure(struct backend *b, uint64_t most_bytes, struct ceilings *ceilings) {
    struct cpu *cpu = cpu_of(b);
    struct memory memory = {0};
    const int pieces =
        most_bytes / PIECE_BYTES < MOST_PIECES ? (int)(most_bytes / PIECE_BYTES) + 1 : MOST_PIECES;
    const size_t size = (size_t)pieces * PIECE_BYTES;
    struct probe probe = {
        .tier = cpu->tier, .bytes = memory_take(&memory, size), .spin = FIRST_SPIN};
    if (!probe.bytes)
        return false;
    pool_run(cpu->pool, pieces, touch_pieces, &probe);
    *ceilings = (struct ceilings){0};
    for (int run = 0; run < RUNS; run++) {
        for (probe.streams = 1; probe.streams <= MOST_STREAMS; probe.streams *= 2) {
            double rate = (double)size / seconds_of(cpu, pieces, read_pieces, &probe);
            ceilings->bytes_per_s = fmax(ceilings->bytes_per_s, rate);
        }
        ceilings->multiply_adds_per_s =
            fmax(ceilings->multiply_adds_per_s, multiply_adds_per_s(cpu, &probe));
    }
    memory_release(&memory);
    return true;
}
