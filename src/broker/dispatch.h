/*
 * Handing a destination's ready messages to its consumers. This is the one dispatch path, whichever
 * thread runs it: consumers with credit take turns, and each takes the first message it accepts.
 */
#ifndef MR_BROKER_DISPATCH_H
#define MR_BROKER_DISPATCH_H

#include "broker/arrival.h"
#include "broker/binding.h"

/* Does one batch. What is consumed or expires on the way is added to `work`. */
enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_work *work);

/* Whether a binding with credit will be handed a message without another being sent. */
bool mr_dispatch_has_prospects(struct mr_binding *binding);

/*
 * A new message that finds the line empty, and an inline consumer ready for it, need not stand in
 * line: the thread that brought it would deliver it next anyway. Delivers such messages from `next`
 * up to `end`, and returns the index of the first that it leaves.
 */
size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end);

#endif
