/* When a queue's first ready message arrived, whether it is resident or paged. */
#ifndef MR_BROKER_QUEUE_OLDEST_H
#define MR_BROKER_QUEUE_OLDEST_H

#include "broker/queue/destination.h"

/*
 * MR_NEVER if there is none, or if it is paged and mr_destination_read_oldest has yet to find it.
 */
int64_t mr_oldest_arrival_locked(struct mr_destination *destination);

/* For when a paged message leaves the store's part of the backlog. */
static inline void mr_oldest_forget_locked(struct mr_destination *destination)
{
    struct mr_first_paged *first = &destination->first_paged;
    first->is_known = first->is_wanted = false;
    first->searched_to = MR_FIRST_KEY;
}

#endif
