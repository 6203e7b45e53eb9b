/* Turns trials into figures. */
#ifndef MR_BENCH_MEASURE_H
#define MR_BENCH_MEASURE_H

#include "load.h"
#include "report.h"

enum {
    MOST_REPEATS = 100
};

/* Sorts the values, of which there must be at least one. */
struct figure mr_bench_figure_of(double *values, size_t count);

/* Warms the load up, repeats a trial at `rate`, and sets the row's `wanted` METRIC_BITs. */
bool mr_bench_measure(struct load *load, const struct plan *plan, int64_t rate, unsigned wanted,
                      struct row *row);

/* Measures flat out, and then at the plan's rate unless that is 0. */
bool mr_bench_measure_both(struct load *load, const struct plan *plan, unsigned flat_out,
                           unsigned at_rate, struct row *row);

/* The same, while another thread runs `busy` flat out. With NULL there is no such thread. */
bool mr_bench_measure_beside(struct load *load, struct load *busy, const struct plan *plan,
                             unsigned flat_out, unsigned at_rate, struct row *row);

#endif
