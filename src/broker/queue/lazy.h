/*
 * A subscriber that only acknowledges lazily is not behind. Its oldest unacknowledged deliveries
 * are shed to the store. Those that the store has no room for are excused: they stay in memory, but
 * do not count against pendingLimit. Only a broker that is short of memory frees their bodies, and
 * it closes a subscriber that then needs one again. That holds for `block` too, whose subscriber
 * could otherwise keep most of the broker's memory from everybody else.
 *
 * A shed delivery's entry stays, so a subscriber that never acknowledges is held to the same levels
 * as a queue, and closed if it holds much.
 */
#ifndef MR_BROKER_QUEUE_LAZY_H
#define MR_BROKER_QUEUE_LAZY_H

#include "broker/queue/subscription.h"

/* How far `cost` more bytes would take the broker past three quarters of its limit. */
size_t mr_lazy_shortfall(const struct mr_memory *memory, size_t cost);

/*
 * Makes room for `cost` more bytes, and for `headroom` in the broker. Hold the subscription's lock
 * as well as the queue's.
 */
void mr_lazy_shed_locked(struct mr_binding *binding, size_t cost, size_t headroom);

/* Frees excused deliveries for a broker that is short of memory. True if it may free more later. */
bool mr_lazy_relieve(struct mr_destination *queue);

/* Call before deliveries go to a transaction, which cannot shed them. It may excuse them. */
void mr_lazy_note_held(struct mr_unacked *items, size_t count);

/* Call when deliveries have come back from a transaction, so that excused ones can be freed. */
void mr_lazy_note_restored(struct mr_subscription *subscription, const struct mr_unacked *items,
                           size_t count);

#endif
