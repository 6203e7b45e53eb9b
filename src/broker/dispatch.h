/*
 * Handing a destination's ready messages to its consumers. This is the one dispatch path, whichever
 * thread runs it: consumers with credit take turns, and each takes the first message it accepts.
 */
#ifndef MR_BROKER_DISPATCH_H
#define MR_BROKER_DISPATCH_H

#include "broker/binding.h"

/* Does one batch. What is consumed or expires on the way is added to `work`. */
enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_work *work);

/* Whether a binding with credit will be handed a message without another being sent. */
bool mr_dispatch_has_prospects(struct mr_binding *binding);

/*
 * A new message that finds the line empty, and an inline consumer ready for it, need not stand in
 * line: the thread that brought it would deliver it next anyway. True if it is on loan or consumed.
 */
bool mr_dispatch_on_arrival_locked(struct mr_destination *destination, const struct mr_entry *entry,
                                   struct mr_work *work);

#endif
