/*
 * A queue with many consumers does not offer each message to each. A consumer whose selector is in
 * the queue's index is parked once it has nothing to take, and gets no turns. The sweep looks the
 * messages up in order, and unparks those who may want them. No parked consumer accepts a resident
 * message before the sweep's frontier, so priorities and turns hold as if none were parked.
 */
#ifndef MR_BROKER_QUEUE_PARKING_H
#define MR_BROKER_QUEUE_PARKING_H

#include "broker/queue/binding.h"

/* Whether the binding may be parked now, if it has nothing to take. It may enter the index. */
bool mr_parking_admits_locked(struct mr_binding *binding);

/* For a ready binding that is admitted, and accepts no resident message up to any frontier. */
void mr_parking_park_locked(struct mr_binding *binding);

/* Makes a parked binding ready in the turn that it had. It accepts nothing before `cursor`. */
void mr_parking_unpark_locked(struct mr_binding *binding, struct mr_key cursor);

/* Whether a parked consumer may want the entry. They stay parked while it awaits its commit. */
bool mr_parking_unpark_for_locked(struct mr_destination *queue, const struct mr_entry *entry);

/* For a binding that is closing. */
void mr_parking_forget_locked(struct mr_binding *binding);

#endif
