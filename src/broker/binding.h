/*
 * Who is bound to a destination, whose turn it is, and which messages each may have. A cursor
 * remembers how far a choosy consumer has looked, so that no message is offered to it twice.
 */
#ifndef MR_BROKER_BINDING_H
#define MR_BROKER_BINDING_H

#include "broker/destination.h"

struct mr_subscription;

/*
 * One subscription's place at one destination; a wildcard subscription has many. It is always in
 * one of three places: hungry (it may have credit), starved (it had none), or revived (between).
 */
struct mr_binding {
    struct mr_destination *destination;   /* fixed */
    struct mr_subscription *subscription; /* fixed */
    struct mr_list starved_node;          /* guarded by the subscription's lock */
    struct mr_binding *next_revived;      /* belongs to the destination's `revived` stack */

    /* Guarded by the destination's lock. */
    struct mr_list node, hungry_node;
    struct mr_key cursor;      /* it accepts no resident message before this */
    struct mr_key searched_to; /* and no paged one before this */
};

/* Hold the registry's lock for both of these. */
void mr_binding_open(struct mr_binding *binding, struct mr_destination *destination,
                     struct mr_subscription *subscription);
void mr_binding_close(struct mr_binding *binding);

/* Its subscription, whose lock is held, has credit again. The destination's lock is not needed. */
void mr_binding_revive(struct mr_binding *binding);
void mr_bindings_admit_revived_locked(struct mr_destination *destination);

/* Puts it behind the other hungry bindings of its priority. */
void mr_binding_await_turn_locked(struct mr_binding *binding);

bool mr_binding_accepts_locked(struct mr_binding *binding, const struct mr_entry *entry);

/* Below this key, everything that it might accept is in memory. */
static inline struct mr_key mr_binding_horizon_locked(const struct mr_binding *binding)
{
    struct mr_key boundary = binding->destination->ready.boundary;
    return mr_key_before(boundary, binding->searched_to) ? binding->searched_to : boundary;
}

/* An entry has entered the ready line behind some cursor. */
void mr_bindings_notice_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* What was turned down from this key on may be acceptable now. */
void mr_bindings_rewind_locked(struct mr_destination *destination, struct mr_key to);

#endif
