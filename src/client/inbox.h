/* Deliveries that wait for a listener or a receive, first in, first out. Zero is an empty inbox. */
#ifndef MR_CLIENT_INBOX_H
#define MR_CLIENT_INBOX_H

#include <millrace/client.h>

#include "base/buffer.h"
#include "message/delivery.h"

/*
 * The delivery is retained. The consumer is not: retiring it discards its deliveries. One without a
 * payload is a drain's marker. Its tag is 0, so it counts as stale, and no listener gets it.
 */
struct mr_pending_delivery {
    mr_consumer *consumer;
    struct mr_delivery delivery;
};

struct mr_inbox {
    struct mr_buffer items;
    size_t taken; /* how many at the front are gone; 0 whenever it is empty */
};

/* Retains the deliveries. False, with nothing added, if memory ran out. */
bool mr_inbox_add(struct mr_inbox *inbox, mr_consumer *consumer,
                  const struct mr_delivery *deliveries, size_t count);

bool mr_inbox_add_marker(struct mr_inbox *inbox, mr_consumer *consumer);

/* Moves one consumer's deliveries, but no marker, to the end of `to`. False if memory ran out. */
bool mr_inbox_move(struct mr_inbox *to, struct mr_inbox *from, const mr_consumer *consumer);

/* Releases the deliveries that `unwanted` picks, and keeps the order of the rest. */
void mr_inbox_discard(struct mr_inbox *inbox, bool (*unwanted)(const mr_consumer *consumer));

/* NULL if it is empty. */
static inline const struct mr_pending_delivery *mr_inbox_first(const struct mr_inbox *inbox)
{
    if (inbox->items.size == 0)
        return NULL;
    return mr_buffer_items(&inbox->items, struct mr_pending_delivery) + inbox->taken;
}

/* Call only on an inbox that is not empty. The caller releases the delivery. */
static inline struct mr_pending_delivery mr_inbox_take(struct mr_inbox *inbox)
{
    struct mr_pending_delivery pending =
        mr_buffer_items(&inbox->items, struct mr_pending_delivery)[inbox->taken++];
    size_t ahead = inbox->taken + MR_READ_AHEAD;
    if (ahead * sizeof pending < inbox->items.size)
        mr_payload_prefetch(
            mr_buffer_items(&inbox->items, struct mr_pending_delivery)[ahead].delivery.payload);
    if (inbox->taken * sizeof pending == inbox->items.size)
        inbox->taken = inbox->items.size = 0;
    return pending;
}

#endif
