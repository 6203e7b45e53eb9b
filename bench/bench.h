/* What every part of millrace-bench shares: the plan that the flags describe, time and failure. */
#ifndef MR_BENCH_H
#define MR_BENCH_H

#include <millrace.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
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
    int64_t count; /* messages in the only trial; 0 for trials of `duration` */
    bool latency_only;
    const char *modes, *beside, *pool_sizes; /* lists with commas; NULL chooses all */
    const char *shapes;                      /* the same, but NULL chooses the first */
    bool persistent;
    int64_t latency_bound; /* on the 99th percentile; 0 for none */
    bool remote;

    int64_t handler_cost, slow_every, slow_cost;
    bool handler_computes;
    const char *listener_path, *listener_name;
    mr_listener *listener; /* the user's, once it is loaded */
    int64_t listener_cost; /* its mean */

    const char *uri, *name, *virtual_host, *ca_file, *ack;
    const char *dispatch_async; /* the subscription's header; NULL sends none */
    int64_t producers, consumers, destinations, prefetch, headers, neighbour;
    bool topic, dispatch_inline, library;
    bool selects; /* the subscriptions have a selector on the first two headers */

    uint64_t given; /* a bit for each flag on the command line; see mr_bench_flag_given */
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

static inline struct timespec to_timespec(int64_t time)
{
    return (struct timespec){time / SECOND, time % SECOND};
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

static inline bool mr_bench_start_thread(pthread_t *thread, void *(*run)(void *), void *context)
{
    int error = pthread_create(thread, NULL, run, context);
    if (error != 0)
        mr_bench_fail("cannot start a thread: %s", strerror(error));
    return error == 0;
}

/* Replaces the progress line, if standard error is a terminal. NULL only clears it. */
void mr_bench_progress(const char *text);

#endif
