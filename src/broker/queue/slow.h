/*
 * What becomes of a topic's subscriber whose queue is full.
 *
 * Producers wait only while the subscriber makes progress and is less than maxLag behind. After
 * that it pages. If it cannot, it may pass pendingLimit until maxLag is over, and then slowConsumer
 * applies.
 *
 * A subscriber that only acknowledges late is not behind: see lazy.h.
 *
 * Hold the queue's lock throughout.
 */
#ifndef MR_BROKER_QUEUE_SLOW_H
#define MR_BROKER_QUEUE_SLOW_H

#include "broker/queue/subscription.h"

/* Whether the store can take that many more bytes of such messages. See capacity.c. */
bool mr_capacity_in_store(const struct mr_shared *shared, size_t size);

/* Whether a producer that brings `cost` has to wait. Lowers *retry_at if time may change that. */
bool mr_slow_holds_producer_locked(struct mr_destination *queue, size_t cost, int64_t *retry_at);

/* Drops the oldest messages that are past pendingMessageLimit. */
void mr_slow_limit_count_locked(struct mr_destination *queue);

/* Call from the lane of a subscriber that does not keep up. */
void mr_slow_review_locked(struct mr_destination *queue);

/* Whether the subscriber has room for another page. Hold the subscription's lock as well. */
bool mr_slow_may_load_locked(struct mr_binding *binding);

/* Ends a delivery that was shed without a row and then not consumed, and applies slowConsumer. */
void mr_slow_drop_shed_locked(struct mr_destination *queue, const struct mr_entry *shed);

#endif
