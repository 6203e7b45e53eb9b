#include "broker/slow.h"

#include "broker/room.h"
#include "broker/shelf.h"

enum {
    STUCK_MS = 100 /* without a delivery or an acknowledgement */
};

static struct mr_subscription *subscription_of(struct mr_destination *queue)
{
    const struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    return binding ? binding->subscription : NULL;
}

/* The last delivery that takes up no memory in this process but the broker's own. */
static uint64_t last_taken_locked(const struct mr_subscription *subscription)
{
    const struct mr_peer *peer = subscription->peer;
    if (!subscription->open)
        return 0;
    return peer->events->taken ? peer->events->taken(peer->context, subscription->consumer)
                               : subscription->last_tag;
}

static bool has_store_room(const struct mr_destination *queue, size_t cost)
{
    return queue->shelf.id && queue->lag.stored_bytes + cost <= queue->lag.store_limit &&
           mr_room_in_store(queue->core, cost);
}

/* Gives the deliveries up to `last` rows, as far as the store has room. */
static void store_bodies_locked(struct mr_destination *queue, struct mr_ledger *ledger,
                                uint64_t last)
{
    struct mr_buffer changes = {0};
    size_t bytes = 0;
    struct mr_loan *first = mr_ledger_from(ledger, queue->lag.shed_tag + 1), *end = first;
    for (; end && end->tag <= last; end = mr_ledger_next(ledger, end)) {
        const struct mr_row *row = &end->entry.row;
        if (end->destination != queue || end->entry.stored)
            continue;
        bytes += mr_memory_cost(row->payload);
        struct mr_change change = {MR_CHANGE_ADD, queue->shelf.id, .row = *row};
        if (!has_store_room(queue, bytes) || !mr_shelf_define_locked(queue) ||
            !mr_idmap_put(&queue->in_memory, (uint64_t)row->key.serial, queue))
            break;
        mr_buffer_append(&changes, &change, sizeof change);
    }
    if (changes.size == 0 || !mr_shelf_post_locked(queue, &changes, NULL))
        return;
    for (struct mr_loan *loan = first; loan != end; loan = mr_ledger_next(ledger, loan))
        loan->entry.stored |= loan->destination == queue;
}

/* Hold the subscription's lock as well. */
static void shed_locked(struct mr_destination *queue, struct mr_subscription *subscription)
{
    struct mr_lag *lag = &queue->lag;
    struct mr_ledger *ledger = &subscription->ledger;
    size_t most = queue->limit / 2, share = queue->core->memory.limit / 64;
    if (share < most && mr_destination_crowds_broker(queue, 0))
        most = share;
    if (queue->in_flight_bytes <= most)
        return;

    uint64_t taken = last_taken_locked(subscription), last = lag->shed_tag;
    size_t left = queue->in_flight_bytes;
    struct mr_loan *first = mr_ledger_from(ledger, last + 1);
    for (struct mr_loan *loan = first; loan && loan->tag <= taken && left > most / 2;
         loan = mr_ledger_next(ledger, loan)) {
        left -= loan->destination == queue ? mr_memory_cost(loan->entry.row.payload) : 0;
        last = loan->tag;
    }
    store_bodies_locked(queue, ledger, last);
    for (struct mr_loan *loan = first; loan && loan->tag <= last;
         loan = mr_ledger_next(ledger, loan)) {
        if (loan->destination != queue)
            continue;
        size_t stored = loan->entry.stored ? mr_memory_cost(loan->entry.row.payload) : 0;
        lag->shed++;
        lag->shed_rows += loan->entry.stored;
        lag->shed_bytes += stored;
        lag->stored_bytes += stored;
        mr_destination_drop_body_locked(queue, &loan->entry);
    }
    lag->shed_tag = last;
}

/* Nothing remembers the size of a shed message, so each counts for the average. */
void mr_slow_settle_shed_locked(struct mr_destination *queue, const struct mr_entry *shed)
{
    struct mr_lag *lag = &queue->lag;
    lag->shed--;
    if (!shed->stored)
        return;
    size_t cost = lag->shed_bytes / lag->shed_rows--;
    lag->shed_bytes -= cost;
    lag->stored_bytes -= cost < lag->stored_bytes ? cost : lag->stored_bytes;
}

void mr_slow_requeue_shed_locked(struct mr_destination *queue, const struct mr_entry *shed)
{
    size_t stored_bytes = queue->lag.stored_bytes;
    mr_destination_write_off_locked(queue, shed, NULL);
    if (queue->removed)
        return;
    if (!shed->stored) {
        queue->counts.dropped++;
        if (mr_log_gate_pass(&queue->failure_gate))
            mr_log(MR_LOG_WARNING,
                   "a subscriber of %s has failed a message after leaving more than pendingLimit "
                   "unacknowledged, and no store had room for it, so it is dropped",
                   queue->name->text);
        return;
    }
    struct mr_change change = {MR_CHANGE_UPDATE, queue->shelf.id, shed->row.key, .row = shed->row};
    struct mr_buffer changes = {0};
    mr_buffer_append(&changes, &change, sizeof change);
    mr_shelf_post_locked(queue, &changes, NULL); /* without memory, only its count is too low */

    queue->lag.stored_bytes = stored_bytes;
    mr_idmap_remove(&queue->in_memory, (uint64_t)shed->row.key.serial);
    queue->ready.paged++;
    if (mr_key_before(shed->row.key, queue->ready.boundary))
        queue->ready.boundary = shed->row.key;
    mr_bindings_rewind_locked(queue, shed->row.key);
}

bool mr_slow_may_load_locked(struct mr_destination *queue, struct mr_subscription *subscription)
{
    if (queue->in_flight_bytes >= queue->limit)
        shed_locked(queue, subscription);
    if (queue->in_flight_bytes < queue->limit || subscription->ledger.count == 0)
        return true;
    /* No request tells the broker when an application in this process takes a message. */
    mr_destination_wake_at_locked(queue, mr_timers_now(queue->core->timers) + STUCK_MS);
    return false;
}

static int64_t earlier(int64_t time, const struct mr_entry *entry)
{
    return entry && entry->row.arrived < time ? entry->row.arrived : time;
}

/* Sheds what it should, and returns when the oldest message arrived that is yet to be taken. */
static int64_t shed_and_measure_locked(struct mr_destination *queue, bool stuck, int64_t now)
{
    int64_t oldest = queue->ready.paged ? 0 : MR_NEVER;
    oldest = earlier(oldest, mr_backlog_from(&queue->ready.resident, MR_FIRST_KEY));
    oldest = earlier(oldest, mr_backlog_from(&queue->delayed.resident, MR_FIRST_KEY));
    struct mr_subscription *subscription = subscription_of(queue);
    if (!subscription)
        return oldest;

    pthread_mutex_lock(&subscription->lock);
    const struct mr_loan *loan = mr_ledger_from(&subscription->ledger, 0);
    /* While acknowledgements keep coming, a short wait is cheaper than a write. */
    if (loan && (stuck || queue->lag.shed > 0 ||
                 now >= mr_time_after(loan->entry.row.arrived, queue->flow.max_lag)))
        shed_locked(queue, subscription);
    loan = mr_ledger_from(&subscription->ledger, last_taken_locked(subscription) + 1);
    oldest = earlier(oldest, loan ? &loan->entry : NULL);
    pthread_mutex_unlock(&subscription->lock);
    return oldest;
}

static void drop_oldest_locked(struct mr_destination *queue, size_t cost)
{
    if (mr_log_gate_pass(&queue->full_gate))
        mr_log(MR_LOG_WARNING,
               "a subscriber of %s at %s is past pendingLimit and maxLag, so its oldest messages "
               "are dropped",
               queue->name->text, queue->owner->address);
    while (queue->ready.resident.count > 0 && mr_destination_is_full(queue, cost)) {
        mr_destination_forget_locked(queue, mr_backlog_from(&queue->ready.resident, MR_FIRST_KEY));
        queue->counts.dropped++;
    }
}

static void disconnect_locked(struct mr_destination *queue, size_t cost)
{
    const char *limit = "pendingLimit and maxLag, and slowConsumer is disconnect";
    if (queue->flow.slow_consumer == MR_SLOW_PAGE)
        limit = queue->shelf.id && queue->lag.stored_bytes + cost > queue->lag.store_limit
                    ? "pendingStoreLimit"
                    : "pendingLimit and maxLag, and no store has room for its messages";
    queue->abandoned = true;
    queue->counts.dropped += mr_line_length(&queue->ready);
    queue->core->slow_consumers_disconnected++;
    mr_set_error("this subscriber of %s is too slow: it is past %s", queue->name->text, limit);
    mr_peer_evict(queue->owner, MR_EFULL, mr_last_error());
}

static bool wait_until(int64_t time, int64_t *retry_at)
{
    *retry_at = time < *retry_at ? time : *retry_at;
    return true;
}

bool mr_slow_holds_producer_locked(struct mr_destination *queue, size_t cost, int64_t *retry_at)
{
    struct mr_lag *lag = &queue->lag;
    const struct mr_destination_counts *counts = &queue->counts;
    int64_t now = mr_timers_now(queue->core->timers);
    uint64_t progress = 1 + counts->consumed + counts->delivered_inline + counts->delivered_pooled;
    if (progress != lag->progress) {
        lag->progress = progress;
        lag->progress_at = now;
    }
    int64_t stuck_at = lag->progress_at + STUCK_MS;
    int64_t oldest = shed_and_measure_locked(queue, now >= stuck_at, now);
    if (!mr_destination_is_full(queue, cost))
        return false;
    if (queue->flow.slow_consumer == MR_SLOW_BLOCK)
        return wait_until(queue->in_flight ? now + STUCK_MS : MR_NEVER, retry_at);

    int64_t deadline =
        mr_time_after(oldest < lag->progress_at ? oldest : lag->progress_at, queue->flow.max_lag);
    if (now < stuck_at && now < deadline)
        return wait_until(stuck_at < deadline ? stuck_at : deadline, retry_at);
    if (queue->flow.slow_consumer == MR_SLOW_PAGE && has_store_room(queue, cost)) {
        lag->state = MR_PAGES;
        return false;
    }
    lag->state = MR_OVERDRAWN;
    if (oldest == MR_NEVER)
        return false; /* it has taken all that it was sent */
    size_t bytes = mr_destination_bytes(queue);
    if (bytes + cost <= queue->limit && bytes <= queue->core->memory.limit / 8)
        return true; /* others have filled the broker, so producers wait as they would for a queue
                      */
    if (now < deadline && !mr_destination_crowds_broker(queue, cost))
        mr_destination_wake_at_locked(queue, deadline);
    else if (queue->flow.slow_consumer == MR_SLOW_DROP_OLDEST)
        drop_oldest_locked(queue, cost);
    else
        disconnect_locked(queue, cost);
    return false;
}

void mr_slow_review_locked(struct mr_destination *queue)
{
    struct mr_lag *lag = &queue->lag;
    int64_t retry_at = MR_NEVER;
    if (queue->abandoned || queue->removed)
        return;
    if (queue->ready.paged == 0 && mr_destination_bytes(queue) <= queue->limit / 2)
        lag->state = MR_KEEPS_UP;
    else if (lag->state == MR_OVERDRAWN && mr_destination_is_full(queue, 0) &&
             mr_slow_holds_producer_locked(queue, 0, &retry_at))
        mr_destination_wake_at_locked(queue, retry_at);
}
