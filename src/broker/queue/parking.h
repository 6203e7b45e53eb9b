/*
 * A queue with many consumers does not offer each message to each. A consumer whose selector is in
 * the queue's index is parked once it has nothing to take, and gets no turns. One sweep looks the
 * messages up in order, and unparks those who may want them. No parked consumer accepts a resident
 * message before the sweep's frontier, and nobody is given one beyond it, so priorities and turns
 * hold as if none were parked.
 */
#ifndef MR_BROKER_QUEUE_PARKING_H
#define MR_BROKER_QUEUE_PARKING_H

#include "broker/queue/binding.h"

enum mr_sweep {
    MR_SWEEP_ENDED, /* or has come to a message that awaits its commit */
    MR_SWEEP_UNPARKED,
    MR_SWEEP_CUT_SHORT
};

/* Whether the binding may be parked now, if it has nothing to take. It may enter the index. */
bool mr_parking_admits_locked(struct mr_binding *binding);

/* For a ready binding that is admitted, and accepts no resident message up to any frontier. */
void mr_parking_park_locked(struct mr_binding *binding);

/* Makes a parked binding ready in the turn that it had. It accepts nothing before `cursor`. */
void mr_parking_unpark_locked(struct mr_binding *binding, struct mr_key cursor);

/* Moves the frontier past the next message that a parked consumer may want, within the budget. */
enum mr_sweep mr_parking_sweep_locked(struct mr_destination *queue, int *budget);

/* For a binding that is closing. */
void mr_parking_forget_locked(struct mr_binding *binding);

#endif
