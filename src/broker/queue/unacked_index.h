/*
 * Gives a browser the messages that a queue's consumers hold, in key order. Consumers keep them in
 * tag order, which priorities and redeliveries make unlike it. So a survey divides each consumer's
 * deliveries into short runs, and a heap merges the runs by their lowest key that is yet to be
 * visited. A message then costs one scan of its run, and dispatch does nothing for the index.
 *
 * The index keeps no message and no consumer alive. "Locked" refers to the queue's lock.
 */
#ifndef MR_BROKER_QUEUE_UNACKED_INDEX_H
#define MR_BROKER_QUEUE_UNACKED_INDEX_H

#include "base/buffer.h"
#include "broker/queue/unacked.h"

struct mr_destination;

/* Zero but for the first two fields, an index is empty. */
struct mr_unacked_index {
    struct mr_destination *queue; /* the caller keeps it alive */
    int64_t below;                /* messages from this serial on are left out */

    struct mr_buffer holders; /* one for each binding, in the order of their numbers */
    uint64_t closed_bindings; /* the queue's count when those were last checked */
    struct mr_buffer runs;    /* a heap */
    size_t most_runs; /* beyond this many, the next survey starts afresh; 0 until one ends */

    struct mr_key from;  /* the survey leaves out lower keys */
    bool is_surveying;   /* no visit is made until that is over */
    int64_t next_holder; /* the number that the survey goes on from; 0 before its first step */
    uint64_t delivered;  /* the queue's count when the latest survey began */
};

/* Asks for a survey, which adds what has been delivered since the last one. */
void mr_unacked_index_refresh(struct mr_unacked_index *index, struct mr_key from);

/* Runs with the subscription locked too. False leaves the delivery for a later visit. */
typedef bool mr_unacked_visitor(void *context, const struct mr_unacked *unacked);

/* Does a short part of the survey, or visits some deliveries. True if none is left before `to`. */
bool mr_unacked_index_visit_locked(struct mr_unacked_index *index, struct mr_key to,
                                   mr_unacked_visitor *visit, void *context);

static inline size_t mr_unacked_index_bytes(const struct mr_unacked_index *index)
{
    return index->holders.capacity + index->runs.capacity;
}

/* Whether memory ran out, so that deliveries may be missing. */
static inline bool mr_unacked_index_has_failed(const struct mr_unacked_index *index)
{
    return index->holders.failed || index->runs.failed;
}

void mr_unacked_index_free(struct mr_unacked_index *index);

#endif
