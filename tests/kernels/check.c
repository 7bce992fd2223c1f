/* usage: check [SEED]. Prints TAP, and the seed that replays the run. */
#include "tests/kernels/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/support/tiers.h"

static int tests, failures;

void report(bool passed, const char *format, ...) {
    printf("%s %d - ", passed ? "ok" : "not ok", ++tests);
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    fflush(stdout);
    failures += !passed;
}

int main(int argc, char **argv) {
    uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : (uint64_t)time(NULL);
    printf("# seed %" PRIu64 "\n", seed);
    check_scalars(seed);
    for (int i = 0; i < VECTOR_TIERS; i++) {
        const char *name = vector_tier_names[i];
        const struct cpu_tier *tier = tier_or_emulation(name);
        if (!tier) {
            report(true, "%s # SKIP this CPU cannot run or emulate it", name);
            continue;
        }
        printf("# %s, %s\n", name, cpu_tier_find(name) ? "native" : "through SIMDe");
        check_tier(tier, seed);
        check_operations(tier, seed);
    }
    printf("1..%d\n", tests);
    return failures != 0;
}
