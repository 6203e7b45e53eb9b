/*
 * Whether dispatch from a queue is cheap enough for the thread that brought the message, which is
 * what consumers with `auto` go by. It is judged from the queue's shape, so no message is timed.
 */
#ifndef MR_BROKER_QUEUE_LOAD_H
#define MR_BROKER_QUEUE_LOAD_H

#include "broker/queue/destination.h"

enum {
    MR_LONG_BACKLOG = 256,    /* messages; the pool then keeps the queue until it is empty */
    MR_WIDE_FAN_OUT = 16,     /* routes; the topic then counts as wide until it has half as many */
    MR_COSTLY_SELECTORS = 100 /* by mr_selector_cost, over all of a queue's consumers */
};

/* Call after changing `load`. It takes the locks of the queue's subscriptions. */
void mr_load_review_locked(struct mr_destination *queue);

static inline void mr_load_note_backlog_locked(struct mr_destination *queue)
{
    uint64_t length = mr_backlog_length(&queue->ready);
    if (queue->load.has_backlog ? length > 0 : length <= MR_LONG_BACKLOG)
        return;
    queue->load.has_backlog = length > 0;
    mr_load_review_locked(queue);
}

/* Hold the topic's lock. The route to `queue` is not in the topic's list during either call. */
void mr_load_add_route_locked(struct mr_destination *topic, struct mr_destination *queue);
void mr_load_remove_route_locked(struct mr_destination *topic, struct mr_destination *queue);

#endif
