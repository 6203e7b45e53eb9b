/* Isolation is given up only for a gain that the trials can tell from noise. */
#include "verdict.h"

/* A few trials can agree more closely than two runs would. */
#define LEAST_DIFFERENCE 0.05

bool mr_bench_within_noise(const struct figure *a, const struct figure *b)
{
    return (a->least <= b->most && b->least <= a->most) ||
           fabs(a->median - b->median) <= LEAST_DIFFERENCE * fmax(a->median, b->median);
}

bool mr_bench_meets(const struct candidate *candidate, const struct need *need)
{
    return candidate->rate.median >= need->rate &&
           (need->p99 == 0 || candidate->p99.median <= need->p99);
}

static bool is_better(const struct candidate *a, const struct candidate *b, const struct need *need)
{
    bool meets = mr_bench_meets(a, need);
    if (meets != mr_bench_meets(b, need))
        return meets;
    return meets ? a->rate.median > b->rate.median : a->p99.median < b->p99.median;
}

static bool ties(const struct candidate *a, const struct candidate *b, const struct need *need)
{
    if (!mr_bench_meets(b, need))
        return mr_bench_within_noise(&a->p99, &b->p99);
    return mr_bench_meets(a, need) && mr_bench_within_noise(&a->rate, &b->rate);
}

struct verdict mr_bench_judge(const struct candidate *candidates, size_t count,
                              const struct need *need)
{
    const struct candidate *best = candidates, *end = candidates + count;
    for (const struct candidate *other = candidates + 1; other < end; other++) {
        if (is_better(other, best, need))
            best = other;
    }

    const struct candidate *choice = best;
    for (const struct candidate *other = candidates; other < end; other++) {
        bool safer = other->exposure < choice->exposure ||
                     (other->exposure == choice->exposure && other < choice);
        if (safer && ties(other, best, need))
            choice = other;
    }

    /* A mode can tie with both the best and the defaults, and then it has no gain to show. */
    if (ties(candidates, choice, need))
        choice = candidates;
    return (struct verdict){(size_t)(best - candidates), (size_t)(choice - candidates),
                            mr_bench_meets(best, need)};
}
