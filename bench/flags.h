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
void mr_bench_describe_flags(FILE *out);

#endif
