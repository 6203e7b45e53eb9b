/* Chooses a mode from figures. It measures nothing, so that its rules can be tested exactly. */
#ifndef MR_BENCH_VERDICT_H
#define MR_BENCH_VERDICT_H

#include "report.h"

struct candidate {
    struct figure rate, p99;
    int exposure; /* lower is safer; of equals, the earlier candidate is */
};

/* What the program needs. A bound of 0 is none. */
struct need {
    double rate, p99;
};

struct verdict {
    size_t best; /* the fastest that meets the need, or if none does, the one with the least p99 */
    size_t
        choice; /* the safest that ties with the best, or the defaults if they tie with that one */
    bool meets_need;
};

/* Whether two figures' trials overlap, or their medians are within 5% of each other. */
bool mr_bench_within_noise(const struct figure *a, const struct figure *b);

bool mr_bench_meets(const struct candidate *candidate, const struct need *need);

/* The first candidate is the defaults, and must be there. */
struct verdict mr_bench_judge(const struct candidate *candidates, size_t count,
                              const struct need *need);

#endif
