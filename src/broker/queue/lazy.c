#include "broker/queue/lazy.h"

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/shed.h"

static bool has_body(const struct mr_destination *queue, const struct mr_unacked *unacked)
{
    return unacked->destination == queue && unacked->entry.row.payload;
}

/* Sheds the oldest deliveries that count against pendingLimit, or excuses those that get no row. */
static void shed_or_excuse_locked(struct mr_binding *binding, size_t cost, size_t headroom)
{
    struct mr_destination *queue = binding->destination;
    struct mr_subscription *subscription = binding->subscription;
    struct mr_unacked_list *list = &subscription->unacked;
    size_t little = mr_memory_little(queue->shared->memory.limit);
    size_t owed = mr_destination_shed_cost(queue);
    size_t most = queue->limit / 2, share = owed < little ? little - owed : little;
    if (share < most &&
        mr_destination_crowds_broker(queue, headroom + cost + queue->ready.refused_cost))
        most = share;
    /* What a listener is handling stays in memory anyway, and may yet fail. */
    if (queue->in_flight_bytes <= most || subscription->options->settles_promptly)
        return;

    uint64_t taken = mr_shed_last_taken_locked(subscription), last = queue->lag.excused_tag;
    if (last < binding->shed_tag) /* shed_excused_locked would not find an earlier one */
        last = binding->shed_tag;
    size_t left = queue->in_flight_bytes, keep = most / 2;
    size_t step = mr_memory_buffer_size(&queue->shared->memory, MR_SHED_BYTES) + cost;
    if (left - keep > step)
        keep = left - step;
    struct mr_unacked *first = mr_unacked_from(list, last + 1);
    for (struct mr_unacked *unacked = first; unacked && unacked->tag <= taken && left > keep;
         unacked = mr_unacked_next(list, unacked)) {
        left -= has_body(queue, unacked) ? mr_memory_cost(unacked->entry.row.payload) : 0;
        last = unacked->tag;
    }
    mr_shed_store_locked(queue, list, first, last);
    for (struct mr_unacked *unacked = first; unacked && unacked->tag <= last;
         unacked = mr_unacked_next(list, unacked)) {
        if (has_body(queue, unacked) && unacked->entry.stored)
            mr_shed_body_locked(queue, &unacked->entry);
        else if (has_body(queue, unacked) && !unacked->entry.excused)
            mr_in_flight_excuse_locked(queue, &unacked->entry);
    }
    queue->lag.excused_tag = last;
    if (queue->lag.excused_bytes == 0 && binding->shed_tag < last)
        binding->shed_tag = last;
}

size_t mr_lazy_shortfall(const struct mr_memory *memory, size_t cost)
{
    size_t wanted = memory->used + cost, limit = memory->limit, level = limit - limit / 4;
    return wanted > level ? wanted - level : 0;
}

/*
 * Sheds about `bytes` of the oldest excused deliveries, with rows if the store has room by now. A
 * body counts even if others still hold it, since each of the topic's subscribers does the same.
 */
static void shed_excused_locked(struct mr_binding *binding, size_t bytes)
{
    struct mr_destination *queue = binding->destination;
    struct mr_unacked_list *list = &binding->subscription->unacked;
    if (queue->lag.excused_bytes == 0 || bytes == 0)
        return;
    size_t step = mr_memory_buffer_size(&queue->shared->memory, MR_SHED_BYTES), found = 0;
    if (bytes > step && mr_shed_has_store_room(queue, step))
        bytes = step;

    uint64_t last = binding->shed_tag;
    struct mr_unacked *first = mr_unacked_from(list, last + 1);
    for (struct mr_unacked *unacked = first;
         unacked && unacked->tag <= queue->lag.excused_tag && found < bytes;
         unacked = mr_unacked_next(list, unacked)) {
        found += has_body(queue, unacked) ? mr_memory_cost(unacked->entry.row.payload) : 0;
        last = unacked->tag;
    }
    mr_shed_store_locked(queue, list, first, last);
    for (struct mr_unacked *unacked = first; unacked && unacked->tag <= last;
         unacked = mr_unacked_next(list, unacked))
        if (has_body(queue, unacked))
            mr_shed_body_locked(queue, &unacked->entry);
    binding->shed_tag = last;
}

void mr_lazy_shed_locked(struct mr_binding *binding, size_t cost, size_t headroom)
{
    shed_or_excuse_locked(binding, cost, headroom);
    shed_excused_locked(binding, mr_lazy_shortfall(&binding->destination->shared->memory, cost));
}

void mr_lazy_note_held(struct mr_unacked *items, size_t count)
{
    struct mr_destination *queue = count > 0 ? items[0].destination : NULL;
    if (!queue || queue->definition.kind != MR_KIND_SUBSCRIBER ||
        mr_destination_bytes(queue) <= queue->limit / 2 ||
        mr_lazy_shortfall(&queue->shared->memory, 0) > 0)
        return;
    pthread_mutex_lock(&queue->lock);
    for (struct mr_unacked *unacked = items; unacked < items + count; unacked++)
        if (has_body(queue, unacked) && !unacked->entry.excused)
            mr_in_flight_excuse_locked(queue, &unacked->entry);
    pthread_mutex_unlock(&queue->lock);
}

void mr_lazy_note_restored(struct mr_subscription *subscription, const struct mr_unacked *items,
                           size_t count)
{
    uint64_t oldest = UINT64_MAX, newest = 0;
    for (size_t i = 0; i < count; i++) {
        if (!items[i].entry.excused)
            continue;
        oldest = items[i].tag < oldest ? items[i].tag : oldest;
        newest = items[i].tag > newest ? items[i].tag : newest;
    }
    if (newest == 0)
        return;
    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node) {
        pthread_mutex_lock(&binding->destination->lock);
        if (binding->shed_tag >= oldest)
            binding->shed_tag = oldest - 1;
        if (binding->destination->lag.excused_tag < newest)
            binding->destination->lag.excused_tag = newest;
        pthread_mutex_unlock(&binding->destination->lock);
    }
    pthread_mutex_unlock(&subscription->bindings_lock);
    if (mr_lazy_shortfall(&subscription->sink->shared->memory, 0) > 0)
        mr_reclaim_request(subscription->sink->shared);
}

bool mr_lazy_relieve(struct mr_destination *queue)
{
    struct mr_shared *shared = queue->shared;
    size_t eighth = shared->memory.limit / 8, needed = shared->reclaimer.needed;
    /* Whoever waits has the eighth between the level of relief and a crowded broker already. */
    size_t bytes = mr_lazy_shortfall(&shared->memory, needed > eighth ? needed - eighth : 0);
    if (queue->lag.excused_bytes == 0 || bytes == 0)
        return false;
    if (mr_shed_must_wait(queue))
        return true;

    pthread_mutex_lock(&queue->lock);
    size_t excused = queue->lag.excused_bytes;
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (binding && !queue->closed) {
        mr_binding_lock_subscription(binding);
        shed_excused_locked(binding, bytes);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
    bool has_shed = queue->lag.excused_bytes < excused;
    pthread_mutex_unlock(&queue->lock);
    return has_shed;
}
