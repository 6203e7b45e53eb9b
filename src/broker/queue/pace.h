/*
 * Holds expiry, retries, schedules and lapsed locks to the pace of the store. Any number of
 * messages can fall due together, and no client is there to be slowed. So all lanes share a small
 * allowance of such work in the journal, and a send waits behind no more than that. The other
 * messages stay where they are, and their lanes wait in line: the first is woken when there is
 * room, and it wakes the next.
 *
 * Hold wakes for all of these. The lock is that of the lane's destination or subscription.
 */
#ifndef MR_BROKER_QUEUE_PACE_H
#define MR_BROKER_QUEUE_PACE_H

#include "broker/queue/update.h"

enum {
    MR_PACE_RETRY_MS = 250 /* a lane that waits tries again by then, lest the line be blocked */
};

/* A lane's place in the line. */
struct mr_pacer {
    struct mr_waiter waiter;
    bool waits; /* guarded by the lock: the lane's latest run has had to leave a message */
};

/*
 * The lane asks this before it moves or ends a message of its own accord, which may add `copies`
 * for subscribers. True charges the update for it. False puts the lane in line.
 */
bool mr_pace_admits_locked(struct mr_pacer *pacer, struct mr_update *update,
                           const struct mr_entry *entry, size_t copies);

/* Begins a run of the lane, and says whether it has waited. */
static inline bool mr_pace_resume_locked(struct mr_pacer *pacer)
{
    if (!pacer->waits)
        return false;
    pacer->waits = false;
    return true;
}

/* Ends a run of a lane that has waited. It leaves the line, unless it waits again. */
void mr_pace_pass_on_locked(struct mr_pacer *pacer, struct mr_shared *shared);

/* Gives back what an update was charged, once it has its result. */
void mr_pace_refund(struct mr_shared *shared, size_t weight);

#endif
