#include "broker/queue/direct.h"

#include "broker/queue/backlog.h"
#include "broker/queue/dispatch.h"

enum {
    LARGEST = 16 << 10 /* bounds what goes uncharged; past it, copying is the cost anyway */
};

/* The unacked list is empty, and has had room for one delivery since the subscription began. */
static void record_locked(struct mr_subscription *subscription)
{
    struct mr_direct *direct = &subscription->direct;
    mr_memory_adopt(&direct->queue->shared->memory, &direct->payload, 1);
    int64_t arrived = mr_timers_from_wall(direct->queue->shared->timers, direct->arrived);
    struct mr_entry entry = mr_destination_entry_locked(direct->queue, direct->payload, arrived);
    entry.stored = false;
    entry.row.deliveries = 1;

    mr_unacked_reserve(&subscription->unacked, 1);
    struct mr_unacked *unacked = mr_unacked_append(&subscription->unacked);
    *unacked = (struct mr_unacked){
        .destination = direct->queue, .tag = subscription->last_tag, .deadline = MR_NEVER};
    mr_in_flight_add_locked(direct->queue, &entry, &unacked->entry);
}

void mr_direct_flush_locked(struct mr_subscription *subscription)
{
    struct mr_direct *direct = &subscription->direct;
    if (!direct->queue)
        return;
    bool is_unsettled = atomic_exchange(direct->unsettled, false);
    struct mr_destination_counts *counts = &direct->queue->counts;
    counts->enqueued += direct->count;
    counts->delivered_inline += direct->count;
    counts->consumed += direct->count - is_unsettled;
    subscription->last_tag += direct->count;
    if (is_unsettled)
        record_locked(subscription);
    *direct = (struct mr_direct){0};
}

void mr_direct_flush_all_locked(struct mr_destination *queue)
{
    if (queue->mode != MR_DIRECT)
        return;
    mr_list_each (binding, &queue->bindings, struct mr_binding, node) {
        mr_binding_lock_subscription(binding);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
}

void mr_subscription_lock(struct mr_subscription *subscription)
{
    pthread_mutex_lock(&subscription->lock);
    struct mr_destination *queue = subscription->direct.queue;
    if (!queue)
        return;
    /* The subscription has one queue, so a series that begins meanwhile is on that one too. */
    mr_lane_retain(&queue->lane);
    pthread_mutex_unlock(&subscription->lock);
    pthread_mutex_lock(&queue->lock);
    pthread_mutex_lock(&subscription->lock);
    mr_direct_flush_locked(subscription);
    pthread_mutex_unlock(&queue->lock);
    mr_lane_release(&queue->lane);
}

__attribute__((always_inline)) static inline bool offer_locked(struct mr_destination *queue,
                                                               struct mr_subscription *subscription,
                                                               struct mr_payload *payload,
                                                               int64_t now)
{
    mr_payload_stamp(payload, (uint64_t)mr_shared_next_number(queue->shared), now);
    if (!mr_subscription_wants(subscription, payload, 1))
        return false;

    struct mr_sink *sink = subscription->sink;
    struct mr_direct *direct = &subscription->direct;
    struct mr_delivery delivery = {
        .payload = payload,
        .tag = subscription->last_tag + direct->count + 1,
        .count = 1,
        .flags = mr_subscription_name_flags(subscription, queue, payload),
    };
    atomic_bool *unsettled =
        sink->events->call(sink->context, subscription->options->consumer, &delivery);
    if (!unsettled)
        return false;
    /* One reference for the client and one for the flag. No listener has run yet. */
    atomic_store_explicit(&payload->references, 2, memory_order_relaxed);
    direct->unsettled = unsettled;
    direct->payload = payload;
    direct->arrived = now;
    direct->count++;
    return true;
}

__attribute__((noinline)) static bool begin_series_locked(struct mr_destination *queue,
                                                          struct mr_subscription *subscription,
                                                          struct mr_payload *payload, int64_t now)
{
    pthread_mutex_lock(&subscription->lock);
    mr_direct_flush_locked(subscription);
    bool delivered = subscription->unacked.count == 0 && subscription->prefetch > 0 &&
                     mr_subscription_credit_locked(subscription) > 0 &&
                     offer_locked(queue, subscription, payload, now);
    subscription->direct.queue = delivered ? queue : NULL;
    pthread_mutex_unlock(&subscription->lock);
    return delivered;
}

bool mr_route_directly(struct mr_destination *queue, struct mr_payload *payload)
{
    if (queue->mode != MR_DIRECT || mr_payload_size(payload) > LARGEST ||
        payload->envelope.expires != 0 || mr_payload_field(payload, MR_FIELD_GROUP_ID).data ||
        mr_destination_is_full(queue, mr_memory_cost(payload)))
        return false;
    int64_t now = mr_timers_wall_coarse(queue->shared->timers);

    bool delivered = false;
    pthread_mutex_lock(&queue->lock);
    struct mr_binding *binding = mr_dispatch_next_inline_locked(queue);
    if (binding && binding->mode == MR_DIRECT) {
        struct mr_subscription *subscription = binding->subscription;
        bool goes_on = subscription->direct.queue && !atomic_load(subscription->direct.unsettled);
        delivered = goes_on ? offer_locked(queue, subscription, payload, now)
                            : begin_series_locked(queue, subscription, payload, now);
    }
    if (delivered && binding->ready_node.next != &queue->ready_bindings)
        mr_binding_await_turn_locked(binding);
    pthread_mutex_unlock(&queue->lock);
    return delivered;
}
