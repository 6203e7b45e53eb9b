/* Deliveries that wait for a listener or a receive, first in, first out. Zero is an empty inbox. */
#ifndef MR_CLIENT_INBOX_H
#define MR_CLIENT_INBOX_H

#include <millrace/client.h>

#include "base/buffer.h"
#include "message/delivery.h"

/* The delivery is retained. The consumer is not: it clears its parcels out before it goes. */
struct mr_parcel {
    mr_consumer *consumer;
    struct mr_delivery delivery;
};

struct mr_inbox {
    struct mr_buffer parcels;
    size_t taken; /* how many at the front are gone; 0 whenever it is empty */
};

/* Retains the deliveries. False, with nothing added, if memory ran out. */
bool mr_inbox_add(struct mr_inbox *inbox, mr_consumer *consumer,
                  const struct mr_delivery *deliveries, size_t count);

/* Releases the parcels that `unwanted` picks, and keeps the order of the rest. */
void mr_inbox_discard(struct mr_inbox *inbox, bool (*unwanted)(const mr_consumer *consumer));

/* The inbox is empty. */
void mr_inbox_free(struct mr_inbox *inbox);

/* NULL if it is empty. */
static inline const struct mr_parcel *mr_inbox_first(const struct mr_inbox *inbox)
{
    if (inbox->parcels.size == 0)
        return NULL;
    return mr_buffer_items(&inbox->parcels, struct mr_parcel) + inbox->taken;
}

/* The inbox is not empty. The caller releases the delivery. */
static inline struct mr_parcel mr_inbox_take(struct mr_inbox *inbox)
{
    struct mr_parcel parcel = mr_buffer_items(&inbox->parcels, struct mr_parcel)[inbox->taken++];
    if (inbox->taken * sizeof parcel == inbox->parcels.size)
        inbox->taken = inbox->parcels.size = 0;
    return parcel;
}

#endif
