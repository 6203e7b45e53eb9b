/*
 * A queue with many consumers looks at each message once for all of them, in order: see parking.h
 * and owner_index.h. Beyond the frontier that this sweep has reached, only a group's owner is given
 * a message.
 */
#ifndef MR_BROKER_QUEUE_SWEEP_H
#define MR_BROKER_QUEUE_SWEEP_H

#include "broker/queue/destination.h"

enum mr_sweep {
    MR_SWEEP_ENDED,  /* or has come to a message that awaits its commit */
    MR_SWEEP_PAUSED, /* for consumers to take what it has found */
    MR_SWEEP_CUT_SHORT
};

static inline bool mr_sweep_is_in_use_locked(const struct mr_destination *queue)
{
    return mr_destination_has_parked_locked(queue) || queue->owner_index.is_in_use;
}

/* Moves the frontier on, within the budget. */
enum mr_sweep mr_sweep_locked(struct mr_destination *queue, int *budget);

#endif
