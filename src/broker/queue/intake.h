/*
 * Where senders leave messages for a queue that another thread is about to dispatch from anyway.
 * They then need neither the queue's lock nor a wake, and that thread takes the messages in a
 * batch.
 *
 * The intake is open only while such a visit is certain: the queue's lane is woken or running, or
 * the queue's only consumer is busy, and will dispatch on its own thread as it acknowledges.
 * Whatever else needs the whole backlog, such as a report, a purge or a send that the intake does
 * not take, closes it first. So a message in the intake is in the queue for every purpose.
 */
#ifndef MR_BROKER_QUEUE_INTAKE_H
#define MR_BROKER_QUEUE_INTAKE_H

#include "broker/queue/destination.h"

static inline bool mr_intake_is_open(const struct mr_destination *queue)
{
    return atomic_load_explicit(&queue->intake.room, memory_order_relaxed) > 0;
}

/* A cheap proof of room: the queue's own `bytes` are in the cache of the thread that dispatches. */
static inline bool mr_intake_has_room(const struct mr_destination *queue,
                                      const struct mr_demand *demand)
{
    return atomic_load_explicit(&queue->intake.room, memory_order_relaxed) > demand->cost &&
           !mr_payload_is(demand->first, MR_TRAIT_PERSISTENT) &&
           !mr_destination_crowds_broker(queue, demand->cost);
}

bool mr_intake_try_lock_for(struct mr_destination *queue, struct mr_payload *const *payloads,
                            size_t count);

/* Locks the intake if it takes these messages. They must be ready now, and in no transaction. */
static inline bool mr_intake_lock_for(struct mr_destination *queue,
                                      struct mr_payload *const *payloads, size_t count)
{
    return mr_intake_is_open(queue) && mr_intake_try_lock_for(queue, payloads, count);
}

/* Takes over a hold on each of those messages, which must be stamped by now. */
void mr_intake_add_and_unlock(struct mr_destination *queue, struct mr_payload *const *payloads,
                              size_t count, int64_t now);

/* The functions below need the queue's lock. Only the last two wake anything. */

/* Moves what has come to the backlog, and stays open for more or closes. False without memory. */
bool mr_intake_collect_locked(struct mr_destination *queue, bool stays_open);

static inline void mr_intake_close_locked(struct mr_destination *queue)
{
    if (queue->intake.is_in_use)
        mr_intake_collect_locked(queue, false);
}

/* For a lane that has nothing left. False if it must run again, since more has come. */
bool mr_intake_rest_locked(struct mr_destination *queue);

/* Call after a placement or a delivery, to open the intake if a visit is now certain. */
void mr_intake_offer_locked(struct mr_destination *queue);

/* Call after a settlement, or when the consumer that owes one gets company. */
static inline void mr_intake_end_wait_locked(struct mr_destination *queue)
{
    if (!queue->intake.awaits_settlement)
        return;
    queue->intake.awaits_settlement = false;
    mr_destination_wake(queue, queue->mode);
}

#endif
