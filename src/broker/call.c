#include "broker/call.h"

#include "broker/dispatch.h"
#include "broker/subscription.h"

enum {
    LARGEST = 16 << 10 /* bounds what goes uncharged; past it, copying is the cost anyway */
};

/* The ledger is empty, and has had room for one loan since the subscription began. */
static void write_down_locked(struct mr_subscription *subscription)
{
    struct mr_call *call = &subscription->call;
    mr_memory_adopt(&call->queue->core->memory, &call->payload, 1);
    int64_t arrived = mr_timers_from_wall(call->queue->core->timers, call->arrived);
    struct mr_entry entry = mr_destination_entry_locked(call->queue, call->payload, arrived);
    entry.stored = false;
    entry.row.deliveries = 1;

    mr_ledger_reserve(&subscription->ledger, 1);
    struct mr_loan *loan = mr_ledger_append(&subscription->ledger);
    *loan = (struct mr_loan){
        .destination = call->queue, .tag = subscription->last_tag, .deadline = MR_NEVER};
    mr_destination_lend_new_locked(call->queue, &entry, &loan->entry);
}

void mr_call_conclude_locked(struct mr_subscription *subscription)
{
    struct mr_call *call = &subscription->call;
    if (!call->queue)
        return;
    bool is_unsettled = atomic_exchange(call->unsettled, false);
    struct mr_destination_counts *counts = &call->queue->counts;
    counts->enqueued += call->count;
    counts->delivered_inline += call->count;
    counts->consumed += call->count - is_unsettled;
    subscription->last_tag += call->count;
    if (is_unsettled)
        write_down_locked(subscription);
    *call = (struct mr_call){0};
}

void mr_call_conclude_all_locked(struct mr_destination *queue)
{
    if (queue->call_takers == 0)
        return;
    mr_list_each (binding, &queue->bindings, struct mr_binding, node) {
        pthread_mutex_lock(&binding->subscription->lock);
        mr_call_conclude_locked(binding->subscription);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
}

void mr_call_lock_ledger(struct mr_subscription *subscription)
{
    pthread_mutex_lock(&subscription->lock);
    struct mr_destination *queue = subscription->call.queue;
    if (!queue)
        return;
    /* It reads from one queue, so any call that begins while the lock is let go is on that too. */
    mr_lane_retain(&queue->lane);
    pthread_mutex_unlock(&subscription->lock);
    pthread_mutex_lock(&queue->lock);
    pthread_mutex_lock(&subscription->lock);
    mr_call_conclude_locked(subscription);
    pthread_mutex_unlock(&queue->lock);
    mr_lane_release(&queue->lane);
}

__attribute__((always_inline)) static inline bool offer_locked(struct mr_destination *queue,
                                                               struct mr_subscription *subscription,
                                                               struct mr_payload *payload,
                                                               int64_t now)
{
    mr_payload_stamp(payload, (uint64_t)mr_core_next_number(queue->core), now);
    if (!mr_subscription_wants(subscription, payload, 1))
        return false;

    struct mr_peer *peer = subscription->peer;
    struct mr_call *call = &subscription->call;
    struct mr_delivery delivery = {
        .payload = payload,
        .tag = subscription->last_tag + call->count + 1,
        .count = 1,
        .flags = mr_subscription_name_flags(subscription, queue, payload),
    };
    atomic_bool *unsettled = peer->events->call(peer->context, subscription->consumer, &delivery);
    if (!unsettled)
        return false;
    /* One for the client and one for the flag. The listener waits for this thread's wakes. */
    atomic_store_explicit(&payload->references, 2, memory_order_relaxed);
    call->unsettled = unsettled;
    call->payload = payload;
    call->arrived = now;
    call->count++;
    return true;
}

__attribute__((noinline)) static bool begin_series_locked(struct mr_destination *queue,
                                                          struct mr_subscription *subscription,
                                                          struct mr_payload *payload, int64_t now)
{
    pthread_mutex_lock(&subscription->lock);
    mr_call_conclude_locked(subscription);
    bool called = subscription->ledger.count == 0 && subscription->prefetch > 0 &&
                  mr_subscription_credit_locked(subscription) > 0 &&
                  offer_locked(queue, subscription, payload, now);
    subscription->call.queue = called ? queue : NULL;
    pthread_mutex_unlock(&subscription->lock);
    return called;
}

bool mr_call_try(struct mr_destination *queue, struct mr_payload *payload)
{
    if (mr_payload_size(payload) > LARGEST || payload->envelope.expires != 0 ||
        mr_payload_field(payload, MR_FIELD_GROUP_ID).data ||
        mr_destination_is_full(queue, mr_memory_cost(payload)))
        return false;
    int64_t now = mr_timers_wall_coarse(queue->core->timers);

    bool called = false;
    pthread_mutex_lock(&queue->lock);
    struct mr_binding *binding = mr_dispatch_next_inline_locked(queue);
    if (binding && binding->subscription->takes_calls) {
        struct mr_subscription *subscription = binding->subscription;
        bool goes_on = subscription->call.queue && !atomic_load(subscription->call.unsettled);
        called = goes_on ? offer_locked(queue, subscription, payload, now)
                         : begin_series_locked(queue, subscription, payload, now);
    }
    if (called && binding->hungry_node.next != &queue->hungry)
        mr_binding_await_turn_locked(binding);
    pthread_mutex_unlock(&queue->lock);
    return called;
}
