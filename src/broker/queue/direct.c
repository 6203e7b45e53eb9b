#include "broker/queue/direct.h"

#include "broker/queue/backlog.h"
#include "broker/queue/dispatch.h"

enum {
    REFERENCES = 2,    /* that a direct delivery takes: one for the client, and one for the flag */
    LARGEST = 16 << 10 /* bounds what goes uncharged; past it, copying is the cost anyway */
};

/* The unacked list is empty, and has had room for one delivery since the subscription began. */
static void record_locked(struct mr_subscription *subscription)
{
    struct mr_direct *direct = &subscription->direct;
    mr_memory_hold(&direct->queue->shared->memory, direct->payload);
    int64_t arrived = mr_timers_from_wall(direct->queue->shared->timers, direct->arrived);
    struct mr_entry entry;
    mr_destination_entry_locked(direct->queue, direct->payload, arrived, &entry);
    entry.stored = false;
    entry.row.deliveries = 1;

    mr_unacked_reserve(&subscription->unacked, 1);
    struct mr_unacked *unacked = mr_unacked_append(&subscription->unacked);
    *unacked = (struct mr_unacked){.destination = direct->queue,
                                   .tag = subscription->last_tag,
                                   .delivered_at = arrived,
                                   .deadline = MR_NEVER};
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

static void flush_queue_locked(struct mr_destination *queue)
{
    if (queue->mode != MR_DIRECT)
        return;
    mr_list_each (binding, &queue->bindings, struct mr_binding, node) {
        mr_binding_lock_subscription(binding);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
}

void mr_direct_flush_all_locked(struct mr_destination *destination)
{
    flush_queue_locked(destination);
    mr_list_each (route, &destination->routes, struct mr_route, node) {
        if (route->queue->mode != MR_DIRECT)
            continue;
        pthread_mutex_lock(&route->queue->lock);
        flush_queue_locked(route->queue);
        pthread_mutex_unlock(&route->queue->lock);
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
    /* What a topic routes to a subscriber has passed the filter already. */
    if (queue->definition.kind == MR_KIND_QUEUE && !mr_subscription_wants(subscription, payload, 1))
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
        sink->events->deliver_direct(sink->context, subscription->options->consumer, &delivery);
    if (!unsettled)
        return false;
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

/* The binding that a new message would go to, if that takes direct deliveries. */
static inline struct mr_binding *next_direct_locked(struct mr_destination *queue)
{
    struct mr_binding *binding = mr_dispatch_next_inline_locked(queue);
    return binding && binding->mode == MR_DIRECT ? binding : NULL;
}

/* On true it has taken REFERENCES of the caller's. The listener waits for this thread's wakes. */
__attribute__((always_inline)) static inline bool
deliver_locked(struct mr_binding *binding, struct mr_payload *payload, int64_t now)
{
    struct mr_destination *queue = binding->destination;
    struct mr_subscription *subscription = binding->subscription;
    bool goes_on = subscription->direct.queue && !atomic_load(subscription->direct.unsettled);
    bool delivered = goes_on ? offer_locked(queue, subscription, payload, now)
                             : begin_series_locked(queue, subscription, payload, now);
    if (delivered && binding->ready_node.next != &queue->ready_bindings)
        mr_binding_await_turn_locked(binding);
    return delivered;
}

/* Needs no lock. An open intake means that another thread is at work on the queue. */
static inline bool may_be_direct(const struct mr_destination *queue)
{
    return !mr_intake_is_open(queue) && queue->mode == MR_DIRECT;
}

static bool to_queue(struct mr_destination *queue, struct mr_payload *payload, int64_t now)
{
    pthread_mutex_lock(&queue->lock);
    struct mr_binding *binding = next_direct_locked(queue);
    if (binding)
        mr_payload_stamp(payload, (uint64_t)mr_shared_next_number(queue->shared), now);
    bool delivered = binding && deliver_locked(binding, payload, now);
    if (delivered)
        atomic_store_explicit(&payload->references, REFERENCES, memory_order_relaxed);
    pthread_mutex_unlock(&queue->lock);
    return delivered;
}

/* Whether all of these subscribers take direct deliveries, and none is short of room. */
static bool all_are_direct_locked(const struct mr_selector_class *class, size_t cost)
{
    for (; class; class = class->next_found) {
        mr_list_each (route, &class->items, struct mr_route, item.node) {
            const struct mr_destination *queue = route->queue;
            if (!may_be_direct(queue) || queue->definition.kind == MR_KIND_QUEUE ||
                mr_destination_is_full(queue, cost) || mr_destination_crowds_broker(queue, cost))
                return false;
        }
    }
    return true;
}

static bool to_subscriber(struct mr_destination *queue, struct mr_payload *payload, int64_t now)
{
    pthread_mutex_lock(&queue->lock);
    struct mr_binding *binding = queue->closed ? NULL : next_direct_locked(queue);
    bool delivered = binding && deliver_locked(binding, payload, now);
    pthread_mutex_unlock(&queue->lock);
    return delivered;
}

/* Takes one of the caller's references. False if memory ran out. */
__attribute__((noinline)) static bool place(struct mr_update *update, struct mr_destination *queue,
                                            struct mr_payload *payload)
{
    struct mr_shared *shared = queue->shared;
    int64_t now = mr_timers_now_coarse(shared->timers);
    mr_memory_hold(&shared->memory, payload);
    pthread_mutex_lock(&queue->lock);
    bool closed = queue->closed;
    struct mr_entry entry;
    mr_destination_entry_locked(queue, payload, now, &entry);
    bool kept = !closed && mr_update_place_locked(update, queue, &entry, 0);
    pthread_mutex_unlock(&queue->lock);
    if (!kept)
        mr_memory_drop(&shared->memory, payload);
    return kept || closed;
}

/* A subscriber that is busy has the message placed for it. The topic's lock keeps one order. */
static mr_status fan_out_locked(struct mr_update *update, struct mr_destination *topic,
                                const struct mr_selector_class *class, struct mr_payload *payload,
                                int64_t now)
{
    mr_payload_stamp(payload, (uint64_t)mr_shared_next_number(topic->shared), now);
    topic->counts.enqueued++;
    /* Counted ahead, while nobody else has the payload. */
    unsigned spare = REFERENCES * (unsigned)topic->route_count;
    atomic_store_explicit(&payload->references, spare, memory_order_relaxed);

    bool placed = true;
    for (; class; class = class->next_found) {
        mr_list_each (route, &class->items, struct mr_route, item.node) {
            if (!placed || !mr_route_leads_to(route->queue, payload))
                continue;
            if (to_subscriber(route->queue, payload, now)) {
                spare -= REFERENCES;
            } else {
                spare--;
                placed = place(update, route->queue, payload);
            }
        }
    }
    if (spare > 0)
        mr_payload_release_many(payload, spare);
    return placed ? MR_OK : mr_out_of_memory();
}

bool mr_route_directly(struct mr_update *update, struct mr_destination *destination,
                       struct mr_payload *payload, mr_status *status)
{
    bool is_topic = destination->definition.kind == MR_KIND_TOPIC;
    if ((!is_topic && !may_be_direct(destination)) || mr_destination_forwards(destination) ||
        mr_payload_size(payload) > LARGEST || mr_payload_field(payload, MR_FIELD_GROUP_ID).data)
        return false;
    int64_t now = mr_timers_wall_coarse(destination->shared->timers);
    /* The client checks the expiry again, by the exact clock. */
    if (payload->envelope.expires != 0 && payload->envelope.expires <= now)
        return false;

    size_t cost = mr_memory_cost(payload);
    *status = MR_OK;
    if (!is_topic)
        return !mr_destination_is_full(destination, cost) && to_queue(destination, payload, now);
    pthread_mutex_lock(&destination->lock);
    const struct mr_selector_class *found =
        mr_selector_index_search(&destination->by_selector, &payload, 1);
    bool goes =
        destination->route_count > 0 && !destination->history && all_are_direct_locked(found, cost);
    if (goes)
        *status = fan_out_locked(update, destination, found, payload, now);
    pthread_mutex_unlock(&destination->lock);
    return goes;
}
