/* The shapes that a program can have: how it sends, and how it consumes. */
#ifndef MR_BENCH_SHAPE_H
#define MR_BENCH_SHAPE_H

#include "stage.h"

enum {
    MOST_SHAPES = 8,
    MOST_SENDERS = 2,
    MOST_FORWARDERS = 2
};

/* All zeros is mr_send_bytes from one thread to a queue with one listener. */
struct shape {
    const char *name;
    bool topic;
    int forwarders;    /* listeners that pass each message on, ahead of the last one */
    bool properties;   /* each send builds a new message that has three */
    bool selector;     /* on two of the properties */
    int other_senders; /* threads besides the caller's */
    bool receives;     /* a thread calls mr_receive, and there is no listener */
    bool requests;     /* each send waits for its reply */
};

/* Fills `chosen` from a list with commas, "all", or NULL for the first. 0 after saying why. */
size_t mr_bench_choose_shapes(const char *list, const struct shape *chosen[MOST_SHAPES]);

/* Why the mode cannot run this shape with the plan's handler and persistence; NULL if it can. */
const char *mr_bench_obstacle(const struct shape *shape, const struct mode *mode,
                              const struct plan *plan);

/* Measures the shape on a broker of its own, and sets the row's figures. */
bool mr_bench_measure_shape(const struct shape *shape, const struct mode *mode,
                            const struct plan *plan, unsigned flat_out, unsigned at_rate,
                            struct row *row);

#endif
