/*
 * Handing a destination's ready messages to its consumers. Whichever thread does it, consumers with
 * credit take turns, and each takes the first message it accepts. A call (call.h) takes such a
 * turn.
 */
#ifndef MR_BROKER_DISPATCH_H
#define MR_BROKER_DISPATCH_H

#include "broker/arrival.h"
#include "broker/subscription.h"

/* Does one batch. What is consumed or expires on the way is added to `work`. */
enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_work *work);

/* Whether a binding with credit will be handed a message without another being sent. */
bool mr_dispatch_has_prospects(struct mr_binding *binding);

static inline bool mr_dispatch_is_inline_locked(const struct mr_binding *binding)
{
    return binding->subscription->dispatch_inline || binding->destination->flow.optimized_dispatch;
}

/* To whom the lane would first offer a new message, if it may run here and now; else NULL. */
static inline struct mr_binding *mr_dispatch_next_inline_locked(struct mr_destination *destination)
{
    struct mr_binding *binding =
        mr_list_first(&destination->hungry, struct mr_binding, hungry_node);
    bool is_next = binding && mr_dispatch_is_inline_locked(binding) &&
                   mr_line_length(&destination->ready) == 0 && !destination->revived &&
                   !destination->core->stopping && mr_core_holds_store(destination->core) &&
                   mr_thread_role() != MR_THREAD_SERVICE &&
                   (!destination->exclusive || destination->exclusive == binding);
    return is_next ? binding : NULL;
}

/*
 * A new message that finds the line empty, and an inline consumer ready for it, need not stand in
 * line: the thread that brought it would deliver it next anyway. Delivers such messages from `next`
 * up to `end`, and returns the index of the first that it leaves.
 */
size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end);

#endif
