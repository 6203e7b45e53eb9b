#include "client/deferred_acks.h"

#include "client/consumer.h"

enum {
    LEAST_READY = 16, /* with fewer waiting, the consumer keeps up and there is nothing to gain */
    MOST_DEFERRED = 256,
    DELAY_MS = 10
};

static uint64_t count_of(const struct mr_deferred_acks *acks)
{
    return atomic_load_explicit(&acks->count, memory_order_relaxed);
}

void mr_deferred_acks_send(mr_consumer *consumer)
{
    struct mr_deferred_acks *acks = &consumer->deferred_acks;
    if (count_of(acks) == 0)
        return;
    pthread_mutex_lock(&consumer->session->lock);
    uint64_t first = acks->first, count = atomic_exchange(&acks->count, 0);
    pthread_mutex_unlock(&consumer->session->lock);
    if (count > 0)
        mr_consumer_settle(
            consumer, (struct mr_settlement){first, first + count - 1, .outcome = MR_CONSUMED});
}

static mr_consumer *consumer_of(struct mr_lane *lane)
{
    return mr_container_of(lane, mr_consumer, deferred_acks.lane);
}

static enum mr_drained on_timer(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_consumer *consumer = consumer_of(lane);
    pthread_mutex_lock(&consumer->session->lock);
    consumer->deferred_acks.armed = false;
    pthread_mutex_unlock(&consumer->session->lock);
    if (mr_consumer_begin_use(consumer)) {
        mr_deferred_acks_send(consumer);
        mr_consumer_end_use(consumer);
    }
    /* The connection's thread serves all its sessions, so it runs no listener. */
    mr_wakes_hand_off();
    return MR_DRAINED;
}

static void release_consumer(struct mr_lane *lane)
{
    mr_consumer_release(consumer_of(lane));
}

/*
 * No more is deferred than is still ready, so that the broker has credit before the inbox empties.
 */
bool mr_deferred_acks_admit_locked(const mr_consumer *consumer)
{
    const struct mr_deferred_acks *acks = &consumer->deferred_acks;
    const struct mr_inbox *inbox = &consumer->inbox;
    const struct mr_delivery *next = &mr_inbox_first(inbox)->delivery;
    size_t ready = mr_buffer_count(&inbox->items, struct mr_pending_delivery) - inbox->taken;
    uint64_t count = count_of(acks);
    return ready > LEAST_READY && count < ready && count < MOST_DEFERRED &&
           (count == 0 || next->tag == acks->first + count) &&
           next->payload->envelope.expires == 0 &&
           !mr_payload_is(next->payload, MR_TRAIT_PERSISTENT);
}

static void arm_locked(mr_consumer *consumer)
{
    static const struct mr_lane_kind kind = {
        .drain = on_timer, .destroy = release_consumer, .holds_wakes = true};
    struct mr_deferred_acks *acks = &consumer->deferred_acks;
    mr_connection *connection = consumer->session->connection;
    if (!acks->started) {
        mr_consumer_retain(consumer);
        mr_lane_init(&acks->lane, &kind, connection->executor);
        mr_timer_init(&acks->timer, &acks->lane);
    }
    acks->started = acks->armed = true;
    mr_timer_set(connection->timers, &acks->timer, mr_timers_now(connection->timers) + DELAY_MS);
}

void mr_deferred_acks_add_locked(mr_consumer *consumer, uint64_t tag)
{
    struct mr_deferred_acks *acks = &consumer->deferred_acks;
    uint64_t count = count_of(acks);
    if (count == 0)
        acks->first = tag;
    atomic_store_explicit(&acks->count, count + 1, memory_order_relaxed);
    if (!acks->armed)
        arm_locked(consumer);
}

/* A retired consumer adds nothing more, so `started` is fixed. */
void mr_deferred_acks_finish(mr_consumer *consumer)
{
    struct mr_deferred_acks *acks = &consumer->deferred_acks;
    if (!acks->started)
        return;
    mr_deferred_acks_send(consumer);
    mr_timer_cancel(consumer->session->connection->timers, &acks->timer);
    mr_lane_release(&acks->lane);
}
