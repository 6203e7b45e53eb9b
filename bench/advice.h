/* Puts a verdict into words. */
#ifndef MR_BENCH_ADVICE_H
#define MR_BENCH_ADVICE_H

#include "stage.h"
#include "verdict.h"

/* The candidates, modes and table rows share an index. The first is the route's default. */
struct contest {
    const struct mode *modes[MOST_MODES];
    struct candidate candidates[MOST_MODES];
    size_t count;
    struct need need;
    int64_t offered;   /* messages a second in the latency trials */
    int64_t slow_cost; /* of each call of the slow listener */
};

/* Judges the contest and fills the table's advice. */
void mr_bench_write_advice(const struct contest *contest, struct table *table);

#endif
