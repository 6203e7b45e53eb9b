/*
 * A load is a set of connected producers and consumers that can run one trial after another. There
 * are three kinds: raw sockets, which any broker serves, the library's own client, and ZeroMQ.
 */
#ifndef MR_BENCH_LOAD_H
#define MR_BENCH_LOAD_H

#include "bench.h"
#include "histogram.h"

struct trial {
    int64_t duration;
    int64_t count; /* messages to send flat out, if the duration is 0 */
    int64_t rate;  /* messages a second to offer; 0 for as many as the window allows */

    /* The results. The caller zeroes them. */
    int64_t delivered, elapsed;
    int64_t longest_send;
    struct histogram latency; /* stays empty where it would only measure the window's depth */
};

struct load {
    /* Sends, waits for every message, and checks them. On failure it has said why. */
    bool (*run)(struct load *load, struct trial *trial);
    /* Frees the load. False if something went wrong after the last trial, such as a duplicate. */
    bool (*close)(struct load *load);
};

/* When message `index` of a trial at a fixed rate is meant to be sent. */
static inline int64_t trial_due(const struct trial *trial, int64_t start, int64_t index)
{
    return start + index / trial->rate * SECOND + index % trial->rate * SECOND / trial->rate;
}

/* A sleep can overrun by this much, so a generator with less time to wait yields instead. */
#define SLEEP_MARGIN (200 * MICROSECOND)

/* These return NULL after saying why. Their arguments must outlive the load. */
struct load *mr_bench_socket_load(const struct plan *plan);

/* It runs only flat out, for a duration, and only after mr_bench_has_zeromq has returned true. */
struct load *mr_bench_zeromq_load(const struct plan *plan);
bool mr_bench_has_zeromq(void);

/* What a listener does with a message, besides checking it. */
enum work {
    WORK_NONE,
    WORK_HANDLER, /* the plan's */
    WORK_SLOW,    /* each call takes the plan's handler_cost, until the trial's time is up */
    WORK_STUCK    /* it returns when the trial's time is up */
};

struct shape;

struct client_setup {
    const char *uri, *destination;
    const struct shape *shape; /* NULL for bytes to a queue */
    bool persistent;
    bool pipelined; /* a persistent send does not wait for its confirmation */
    enum work work;
    int64_t handler_threads; /* 0 for no executor */
    int64_t window;          /* 0 leaves only the broker's flow control to hold the producer */

    /* A second consumer of the queue, for a load with no window. Its messages are not timed. */
    const char *rival_uri, *rival_options;
    enum work rival_work;
    bool rival_shares_connection; /* it is another session of the first consumer's */
};

struct load *mr_bench_client_load(const struct plan *plan, const struct client_setup *setup);

#endif
