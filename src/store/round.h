/*
 * A database is far quicker with sets than with single rows, but a batch must act as if it were
 * applied in order. So a batch is cut into rounds in which order cannot matter, because no row is
 * named twice, and each round is sorted by kind and key. Most batches are one round.
 */
#ifndef MR_STORE_ROUND_H
#define MR_STORE_ROUND_H

#include "store/store.h"

struct mr_round_step {
    const struct mr_change *change;
    size_t body; /* for an add, below body_count; adds that share a payload have the same */
};

struct mr_steps {
    const struct mr_round_step *items; /* by queue, then by the key that they name */
    size_t count;
};

struct mr_round {
    struct mr_steps adds, updates, removes;
    size_t body_count;
    const struct mr_change *last; /* a change to a queue that follows the rest, or NULL */
};

typedef mr_status mr_round_applier(const struct mr_round *round, void *context);

/* Stops at the first failure. A row that is added and removed in one round is left out. */
mr_status mr_apply_rounds(const struct mr_change *changes, size_t count, mr_round_applier *apply,
                          void *context);

/* Moves the steps of the first queue from *rest to *queue. False once *rest is used up. */
bool mr_steps_split(struct mr_steps *rest, struct mr_steps *queue);

#endif
