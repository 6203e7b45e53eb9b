/*
 * Direct delivery, the one exception to the dispatch path. It is a delivery whose listener the
 * sending thread runs next, in an idle session that acknowledges by itself. Nearly all such
 * deliveries end before anything reads the unacked list or the counts, so they are entered there
 * only on demand.
 *
 * A flag of the consumer's stands for the delivery meanwhile, and whoever clears it decides. The
 * client clears it to acknowledge. The broker clears it to flush the delivery into the list and the
 * counts, and from then on it is a delivery like any other. The functions below flush as they lock,
 * and nothing locks a subscription, or reads a queue's totals, in any other way.
 */
#ifndef MR_BROKER_QUEUE_DIRECT_H
#define MR_BROKER_QUEUE_DIRECT_H

#include "broker/queue/intake.h"
#include "broker/queue/subscription.h"

/* Enters a subscription's direct deliveries. Hold the locks of both it and its queue. */
void mr_direct_flush_locked(struct mr_subscription *subscription);

/* Flushes a queue's consumers, or a topic's subscribers. Hold only the destination's lock. */
void mr_direct_flush_all_locked(struct mr_destination *destination);

/* Locks a subscription. Hold no destination's lock. */
void mr_subscription_lock(struct mr_subscription *subscription);

/* Locks a binding's subscription. Hold the lock of the binding's queue. */
static inline void mr_binding_lock_subscription(struct mr_binding *binding)
{
    pthread_mutex_lock(&binding->subscription->lock);
    if (binding->subscription->direct.queue)
        mr_direct_flush_locked(binding->subscription);
}

/* Locks a destination, with its counts, its backlog and its messages in flight complete. */
static inline void mr_destination_lock_totals(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    mr_direct_flush_all_locked(destination);
    mr_intake_close_locked(destination);
}

#endif
