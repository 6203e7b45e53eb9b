/* What every part of millrace-bench shares: the plan that the flags describe, time and failure. */
#ifndef MR_BENCH_H
#define MR_BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND      INT64_C(1000000000)

/* Times are nanoseconds. */
struct plan {
    int64_t duration, warm_up, repeats;
    int64_t patience; /* how long nothing may arrive before what is owed counts as lost */
    int64_t size, window, rate;
    bool latency_only;
    const char *modes, *beside, *pool_sizes; /* lists with commas; NULL chooses all */
    int64_t handler_cost;
    bool handler_computes;

    const char *uri, *name, *virtual_host, *ca_file, *ack;
    int64_t producers, consumers, destinations, prefetch;
    bool topic, persistent, dispatch_inline;

    bool json;
    const char *html;
};

static inline int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Prints one line on standard error, from any thread, and returns false. */
bool mr_bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Replaces the progress line, if standard error is a terminal. NULL only clears it. */
void mr_bench_progress(const char *text);

#endif
