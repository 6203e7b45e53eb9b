/*
 * Holds expiry, retries and schedules to the pace of the store. Any number of messages can fall due
 * together, and no client is there to be slowed. So all destinations share a small allowance of
 * such work in the journal, and a send waits behind no more than that. The other messages stay in
 * their backlogs, and their destinations wait in line: the first is woken when there is room, and
 * it wakes the next.
 */
#ifndef MR_BROKER_QUEUE_PACE_H
#define MR_BROKER_QUEUE_PACE_H

#include "broker/queue/destination.h"

/*
 * The lane asks this before it moves or ends a message of its own accord. True charges the update
 * for it. After false, the lane will run again.
 */
bool mr_pace_admits_locked(struct mr_destination *destination, struct mr_update *update,
                           const struct mr_entry *entry);

/* Begins a run of the lane. If the destination has waited, it looks again at what is due. */
static inline bool mr_pace_resume_locked(struct mr_destination *destination)
{
    if (!destination->awaits_pace)
        return false;
    destination->awaits_pace = false;
    destination->wake_at = 0;
    return true;
}

/* Ends a run for which that returned true. Hold wakes. */
void mr_pace_pass_on_locked(struct mr_destination *destination);

/* Gives back what an update was charged, once it has its result. Hold wakes. */
void mr_pace_refund(struct mr_shared *shared, size_t weight);

#endif
