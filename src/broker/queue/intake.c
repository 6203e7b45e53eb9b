#include "broker/queue/intake.h"

#include "broker/queue/backlog.h"

enum {
    MOST_BYTES = 256 << 10,
    RETRY_MS = 100
};

struct item {
    struct mr_payload *payload;
    int64_t arrived;
};

/* Such a message needs no row and no timer, so nothing depends on when it enters the backlog. */
static bool is_plain(const struct mr_payload *payload)
{
    return !mr_payload_is(payload, MR_TRAIT_PERSISTENT) && payload->envelope.expires == 0;
}

/* Items count as the entries that they will become, or a wide fan-out would outrun the account. */
static size_t cost_of(size_t items_size)
{
    return items_size / sizeof(struct item) / MR_ENTRY_BATCH * MR_ENTRY_BATCH * MR_ENTRY_COST;
}

bool mr_intake_try_lock_for(struct mr_destination *queue, struct mr_payload *const *payloads,
                            size_t count)
{
    size_t cost = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_plain(payloads[i]))
            return false;
        cost += mr_memory_cost(payloads[i]);
    }
    if (mr_destination_crowds_broker(queue, cost))
        return false;

    struct mr_intake *intake = &queue->intake;
    pthread_mutex_lock(&intake->lock);
    size_t room = atomic_load_explicit(&intake->room, memory_order_acquire);
    if (room < cost || !mr_buffer_reserve(&intake->added, count * sizeof(struct item))) {
        pthread_mutex_unlock(&intake->lock);
        return false;
    }
    atomic_store_explicit(&intake->room, room - cost, memory_order_relaxed);
    return true;
}

void mr_intake_add_and_unlock(struct mr_destination *queue, struct mr_payload *const *payloads,
                              size_t count, int64_t now)
{
    struct mr_buffer *added = &queue->intake.added;
    struct item *items = (void *)(added->data + added->size);
    for (size_t i = 0; i < count; i++)
        items[i] = (struct item){payloads[i], now};
    size_t cost = cost_of(added->size + count * sizeof *items) - cost_of(added->size);
    if (cost > 0)
        queue->shared->memory.used += cost;
    added->size += count * sizeof *items;
    mr_buffer_prefetch_room(added, count * sizeof *items);
    pthread_mutex_unlock(&queue->intake.lock);
}

/* The queue's `bytes` lack the intake's, so it serves only a queue that is far from any limit. */
static size_t room_locked(const struct mr_destination *queue)
{
    size_t limit = queue->limit;
    if (mr_list_is_empty(&queue->bindings) || queue->closed ||
        mr_destination_bytes(queue) > limit / 2 || queue->lag.state != MR_KEEPS_UP ||
        queue->flow.pending_message_limit != MR_UNLIMITED)
        return 0;
    return limit / 16 < MOST_BYTES ? limit / 16 : MOST_BYTES;
}

/* Empties `taken`. Without memory it keeps the rest for the lane. */
static bool enter_taken_locked(struct mr_destination *queue)
{
    struct mr_buffer *taken = &queue->intake.taken;
    struct item *items = mr_buffer_items(taken, struct item);
    size_t count = mr_buffer_count(taken, struct item), cost = cost_of(taken->size);
    for (size_t i = 0; i < count; i++) {
        if (i + MR_READ_AHEAD < count)
            mr_payload_prefetch(items[i + MR_READ_AHEAD].payload);
        struct mr_payload *payload = items[i].payload;
        struct mr_entry entry = {
            .row = {.key = {mr_destination_rank_locked(queue, payload), (int64_t)payload->sequence},
                    .payload = payload,
                    .arrived = items[i].arrived}};
        if (entry.row.key.serial < queue->purged_below) {
            mr_memory_drop(&queue->shared->memory, payload);
        } else if (!mr_backlog_add_locked(queue, &entry)) {
            taken->size -= i * sizeof *items;
            memmove(items, items + i, taken->size);
            mr_memory_refund(&queue->shared->memory, cost - cost_of(taken->size));
            mr_destination_wake_at_locked(queue, mr_timers_now(queue->shared->timers) + RETRY_MS);
            return false;
        }
        queue->counts.enqueued++;
    }
    taken->size = 0;
    mr_memory_refund(&queue->shared->memory, cost);
    return true;
}

/* An intake that is not in use holds no memory, since a broker may have very many. */
static void retire_locked(struct mr_intake *intake)
{
    intake->is_in_use = false;
    if (intake->added.data)
        mr_buffer_free(&intake->added);
    if (intake->taken.data)
        mr_buffer_free(&intake->taken);
}

bool mr_intake_collect_locked(struct mr_destination *queue, bool stays_open)
{
    struct mr_intake *intake = &queue->intake;
    size_t room = stays_open ? room_locked(queue) : 0;
    if (!intake->is_in_use) {
        intake->is_in_use = room > 0;
        atomic_store_explicit(&intake->room, room, memory_order_release);
        return true;
    }

    bool entered = enter_taken_locked(queue);
    pthread_mutex_lock(&intake->lock);
    atomic_store_explicit(&intake->room, entered ? room : 0, memory_order_relaxed);
    if (entered) {
        struct mr_buffer empty = intake->taken;
        intake->taken = intake->added;
        intake->added = empty;
    }
    pthread_mutex_unlock(&intake->lock);
    entered = entered && enter_taken_locked(queue);
    if (entered && room == 0)
        retire_locked(intake);
    return entered;
}

bool mr_intake_rest_locked(struct mr_destination *queue)
{
    struct mr_intake *intake = &queue->intake;
    if (!intake->is_in_use || intake->awaits_settlement)
        return true;
    pthread_mutex_lock(&intake->lock);
    bool is_empty = intake->added.size == 0;
    if (is_empty)
        atomic_store_explicit(&intake->room, 0, memory_order_relaxed);
    pthread_mutex_unlock(&intake->lock);
    if (is_empty && intake->taken.size == 0)
        retire_locked(intake);
    return is_empty;
}

void mr_intake_offer_locked(struct mr_destination *queue)
{
    if (!queue->intake.is_in_use &&
        (queue->intake.awaits_settlement || mr_destination_wake_locked(queue)))
        mr_intake_collect_locked(queue, true);
}
