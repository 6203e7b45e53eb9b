/* The subcommands. Each fills one table, or returns false after saying what went wrong. */
#ifndef MR_BENCH_COMMANDS_H
#define MR_BENCH_COMMANDS_H

#include "measure.h"
#include "stage.h"

bool mr_bench_modes(const struct plan *plan, struct table *table);
bool mr_bench_isolation(const struct plan *plan, struct table *table);
bool mr_bench_pools(const struct plan *plan, struct table *table);
bool mr_bench_run(const struct plan *plan, struct table *table);
bool mr_bench_advise(const struct plan *plan, struct table *table);

/* Measures a healthy consumer beside a session of its connection that takes the plan's handler_cost
 * a call. */
bool mr_bench_measure_slow_session(const struct mode *mode, const struct plan *plan,
                                   struct row *row);

/* Whether `isolation` knows every name in a list for --beside. */
bool mr_bench_knows_troubles(const char *list);

#endif
