/* The command line's flags. */
#ifndef MR_BENCH_FLAGS_H
#define MR_BENCH_FLAGS_H

#include <stdio.h>

#include "bench.h"

enum flags_outcome {
    FLAGS_READ, /* the words that are not flags start at optind */
    FLAGS_HELP,
    FLAGS_VERSION,
    FLAGS_BAD /* it has been reported */
};

enum flags_outcome mr_bench_read_flags(int argc, char **argv, struct plan *plan);

/* A bit for each command, in the order of --help, and for the parts of one that read a flag. */
enum reader {
    FOR_MODES = 1,
    FOR_ISOLATION = 2,
    FOR_POOLS = 4,
    FOR_RUN = 8,
    FOR_ADVISE = 16,
    FOR_SLOW_LISTENER = 32,
    FOR_BUSY_NEIGHBOUR = 64
};

/* Refuses any flag that would have no effect on these commands, and completes the plan. */
bool mr_bench_check_flags(struct plan *plan, unsigned commands);

/* The plan as one command sees it: with its own defaults, and without the others' handler. */
struct plan mr_bench_plan_for(const struct plan *plan, enum reader command);

/* Whether the flag was on the command line, as opposed to having its default. */
bool mr_bench_flag_given(const struct plan *plan, const char *name);

void mr_bench_describe_flags(FILE *out);

#endif
