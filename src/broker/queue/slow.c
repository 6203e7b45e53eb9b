#include "broker/queue/slow.h"

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/lazy.h"
#include "broker/queue/shed.h"

enum {
    STUCK_MS = 100, /* without taking or acknowledging a message */
    LAG_RETRY_MS = 2,
    RELIEF_AGAIN_MS = 1000 /* after a wait for relief, a crowded broker is a new case */
};

/* Whether more deliveries must wait, since shedding cannot free the entries of those it owes. */
static bool owes_too_many(const struct mr_destination *queue)
{
    const struct mr_memory *memory = &queue->shared->memory;
    size_t owed = mr_destination_shed_cost(queue), limit = memory->limit;
    return owed > 0 && memory->used > (owed > mr_memory_little(limit) ? limit - limit / 8 : limit);
}

bool mr_slow_may_load_locked(struct mr_binding *binding)
{
    struct mr_destination *queue = binding->destination;
    bool is_over = queue->in_flight_bytes >= queue->limit;
    bool must_shed = is_over || mr_destination_crowds_broker(queue, queue->ready.refused_cost);
    bool waits_for_store = must_shed && mr_shed_must_wait(queue);
    if (must_shed && !waits_for_store)
        mr_lazy_shed_locked(
            binding, is_over ? queue->in_flight_bytes - queue->limit : queue->ready.refused_cost,
            0);
    if (waits_for_store)
        mr_destination_wake_at_locked(queue, mr_timers_now(queue->shared->timers) + LAG_RETRY_MS);
    if ((queue->in_flight_bytes < queue->limit && !owes_too_many(queue)) ||
        binding->subscription->unacked.count == 0)
        return true;
    if (owes_too_many(queue))
        mr_reclaim_request(queue->shared);
    /* No request tells the broker when an application in this process takes a message. */
    mr_destination_wake_at_locked(queue, mr_timers_now(queue->shared->timers) + STUCK_MS);
    return false;
}

static int64_t earlier(int64_t time, const struct mr_entry *entry)
{
    return entry && entry->row.arrived < time ? entry->row.arrived : time;
}

/* Notes progress, sheds, and returns when the oldest message arrived that is yet to be taken. */
static int64_t shed_and_measure_locked(struct mr_destination *queue, size_t cost, size_t headroom,
                                       int64_t now)
{
    int64_t oldest = queue->ready.paged ? 0 : MR_NEVER;
    oldest = earlier(oldest, mr_entries_from(&queue->ready.resident, MR_FIRST_KEY));
    oldest = earlier(oldest, mr_entries_from(&queue->delayed.resident, MR_FIRST_KEY));
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding)
        return oldest;

    struct mr_subscription *subscription = binding->subscription;
    mr_binding_lock_subscription(binding);
    struct mr_lag *lag = &queue->lag;
    uint64_t taken = mr_shed_last_taken_locked(subscription);
    if (lag->progress != 1 + taken + queue->counts.consumed) {
        lag->progress = 1 + taken + queue->counts.consumed;
        lag->progress_at = now;
    }
    /* A remote client may be about to acknowledge, and a short wait is cheaper than a write. */
    const struct mr_unacked *unacked = mr_unacked_from(&subscription->unacked, 0);
    if (unacked && (subscription->sink->events->taken || lag->shed > 0 || lag->excused_bytes > 0 ||
                    now >= lag->progress_at + STUCK_MS ||
                    now >= mr_time_after(unacked->entry.row.arrived, queue->flow.max_lag)))
        mr_lazy_shed_locked(binding, cost, headroom);
    unacked = mr_unacked_from(&subscription->unacked, taken + 1);
    oldest = earlier(oldest, unacked ? &unacked->entry : NULL);
    /* Relief has worked if the broker is back below the level that closes this subscriber. */
    if (subscription->in_transactions > 0 ? mr_lazy_shortfall(&queue->shared->memory, cost) == 0
                                          : !mr_destination_crowds_broker(queue, cost))
        subscription->relief_ends = 0;
    pthread_mutex_unlock(&subscription->lock);
    return oldest;
}

static void advise_slow_locked(struct mr_destination *queue)
{
    const struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding)
        return;
    struct mr_subscription *subscription = binding->subscription;
    mr_advise(queue->shared,
              (struct mr_advice){MR_ADVICE_SLOW_CONSUMER, .destination = mr_destination_name(queue),
                                 .sink = subscription->sink, .subscription = subscription,
                                 .id = subscription->options->id});
}

static void drop_oldest_locked(struct mr_destination *queue, size_t cost)
{
    if (mr_log_gate_pass(&queue->full_gate))
        mr_log(MR_LOG_WARNING,
               "a subscriber of %s at %s is past pendingLimit and maxLag, so its oldest messages "
               "are dropped",
               queue->name->text, queue->definition.subscriber->address);
    while (queue->ready.resident.count > 0 && mr_destination_is_full(queue, cost)) {
        mr_backlog_forget_locked(queue, mr_entries_from(&queue->ready.resident, MR_FIRST_KEY));
        queue->counts.dropped++;
    }
}

void mr_slow_limit_count_locked(struct mr_destination *queue)
{
    const struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    size_t prefetch = binding ? (size_t)binding->subscription->options->prefetch : 0;
    size_t most = (size_t)queue->flow.pending_message_limit +
                  (prefetch > queue->in_flight ? prefetch - queue->in_flight : 0);
    while (queue->ready.resident.count > most) {
        const struct mr_entry *oldest = mr_entries_from(&queue->ready.resident, MR_FIRST_KEY);
        if (oldest->stored) /* the subscriber paged before it had this limit */
            return;
        mr_backlog_forget_locked(queue, oldest);
        queue->counts.dropped++;
        if (!mr_log_gate_pass(&queue->full_gate))
            continue;
        advise_slow_locked(queue);
        mr_log(MR_LOG_WARNING,
               "a subscriber of %s at %s is past pendingMessageLimit, so its oldest messages "
               "are dropped",
               queue->name->text, queue->definition.subscriber->address);
    }
}

/* Closes the subscriber's connection, with the thread's last error as the reason. */
static void evict_locked(struct mr_destination *queue)
{
    queue->abandoned = true;
    queue->counts.dropped += mr_backlog_length(&queue->ready);
    queue->shared->slow_consumers_disconnected++;
    mr_sink_evict(queue->definition.subscriber, MR_EFULL, mr_last_error());
}

static void abandon_locked(struct mr_destination *queue, const char *limit)
{
    mr_set_error("this subscriber of %s is too slow: it is past %s", queue->name->text, limit);
    evict_locked(queue);
}

static bool is_closing_locked(struct mr_destination *queue)
{
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding || queue->abandoned)
        return true;
    mr_binding_lock_subscription(binding);
    bool stopped = binding->subscription->stopped;
    pthread_mutex_unlock(&binding->subscription->lock);
    return stopped;
}

void mr_slow_drop_shed_locked(struct mr_destination *queue, const struct mr_entry *shed)
{
    mr_in_flight_remove_locked(queue, shed, NULL);
    if (queue->closed)
        return;
    queue->counts.dropped++;
    if (is_closing_locked(queue))
        return;
    if (queue->flow.slow_consumer != MR_SLOW_DROP_OLDEST) {
        mr_set_error(
            "this subscriber of %s has failed or returned a message that is lost: it was "
            "unacknowledged when the broker neared its memoryLimit, and no store had room for it",
            queue->name->text);
        evict_locked(queue);
    } else if (mr_log_gate_pass(&queue->failure_gate)) {
        mr_log(
            MR_LOG_WARNING,
            "a subscriber of %s has failed or returned a message that is dropped: it was "
            "unacknowledged when the broker neared its memoryLimit, and no store had room for it",
            queue->name->text);
    }
}

/* Neither paging nor dropping would free what such a subscriber holds. True if it is closed. */
static bool close_hoarder_locked(struct mr_destination *queue, size_t cost)
{
    size_t owed = mr_destination_shed_cost(queue);
    if (queue->abandoned || queue->flow.slow_consumer == MR_SLOW_BLOCK ||
        owed <= queue->shared->memory.limit / 8 ||
        (owed <= queue->limit && !mr_destination_crowds_broker(queue, cost)))
        return false;
    abandon_locked(queue, "an eighth of the broker's memoryLimit in unacknowledged messages");
    return true;
}

static void disconnect_locked(struct mr_destination *queue, size_t cost)
{
    const char *limit = "pendingLimit and maxLag, and slowConsumer is disconnect";
    if (queue->flow.slow_consumer == MR_SLOW_PAGE)
        limit =
            queue->definition.stored.id && queue->lag.stored_bytes + cost > queue->lag.store_limit
                ? "pendingStoreLimit"
                : "pendingLimit and maxLag, and no store has room for its messages";
    abandon_locked(queue, limit);
}

static bool wait_until(int64_t time, int64_t *retry_at)
{
    *retry_at = time < *retry_at ? time : *retry_at;
    return true;
}

/*
 * A few large messages pass any limit on bytes, and take a healthy reader longer than maxLag. So a
 * subscriber that is being sent those is slow only once it has stopped for that long.
 */
static bool reads_large_messages_locked(struct mr_destination *queue, int64_t now)
{
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding)
        return false;
    struct mr_subscription *subscription = binding->subscription;
    const struct mr_sink *sink = subscription->sink;
    mr_binding_lock_subscription(binding);
    bool has_socket = subscription->open && sink->events->since_large_write;
    int64_t pause = has_socket ? sink->events->since_large_write(sink->context) : MR_NEVER;
    pthread_mutex_unlock(&subscription->lock);

    /* The first of them may be yet to reach its socket. */
    size_t count = queue->ready.resident.count + queue->in_flight;
    if (has_socket && mr_destination_bytes(queue) > count * MR_LARGE_SIZE)
        pause = mr_time_earlier(pause, now - queue->lag.progress_at);
    return pause < queue->flow.max_lag;
}

/*
 * What crowds the broker may be others' excused deliveries. So before a subscriber is closed for
 * the broker's sake, its producers wait for a round of relief. Lowers *retry_at if they do.
 */
static bool awaits_relief_locked(struct mr_destination *queue, int64_t now, int64_t *retry_at)
{
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding)
        return false;
    struct mr_subscription *subscription = binding->subscription;
    mr_binding_lock_subscription(binding);
    if (subscription->relief_ends == 0 || now >= subscription->relief_ends + RELIEF_AGAIN_MS)
        subscription->relief_ends = now + STUCK_MS;
    int64_t ends = subscription->relief_ends;
    pthread_mutex_unlock(&subscription->lock);
    return now < ends && wait_until(ends, retry_at);
}

static bool is_in_transaction_locked(struct mr_destination *queue)
{
    struct mr_binding *binding = mr_list_first(&queue->bindings, struct mr_binding, node);
    if (!binding)
        return false;
    mr_binding_lock_subscription(binding);
    bool is_in_transaction = binding->subscription->in_transactions > 0;
    pthread_mutex_unlock(&binding->subscription->lock);
    return is_in_transaction;
}

/* For a subscriber that has taken all that it was sent. What a transaction holds cannot be shed. */
static bool holds_for_settlements_locked(struct mr_destination *queue, size_t cost, int64_t now,
                                         int64_t *retry_at)
{
    struct mr_memory *memory = &queue->shared->memory;
    size_t held = mr_destination_bytes(queue) + queue->lag.excused_bytes;
    if (mr_lazy_shortfall(memory, cost) == 0 ||
        (held <= queue->limit && held <= memory->limit / 8) || !is_in_transaction_locked(queue))
        return owes_too_many(queue) || memory->used + cost > memory->limit;
    mr_reclaim_request(queue->shared);
    if (awaits_relief_locked(queue, now, retry_at))
        return true;
    abandon_locked(queue, "its share of the broker's memoryLimit in an open transaction");
    return false;
}

bool mr_slow_holds_producer_locked(struct mr_destination *queue, size_t cost, int64_t *retry_at)
{
    struct mr_lag *lag = &queue->lag;
    int64_t now = mr_timers_now(queue->shared->timers);
    int64_t oldest = shed_and_measure_locked(queue, cost, 0, now);
    int64_t stuck_at = lag->progress_at + STUCK_MS;
    if (close_hoarder_locked(queue, cost) || !mr_destination_is_full(queue, cost))
        return false;
    if (queue->flow.slow_consumer == MR_SLOW_BLOCK)
        return wait_until(queue->in_flight ? now + STUCK_MS : MR_NEVER, retry_at);

    int64_t deadline =
        mr_time_after(oldest < lag->progress_at ? oldest : lag->progress_at, queue->flow.max_lag);
    if (now < stuck_at && now < deadline)
        return wait_until(stuck_at < deadline ? stuck_at : deadline, retry_at);
    if (lag->state == MR_KEEPS_UP)
        advise_slow_locked(queue);
    if (queue->flow.slow_consumer == MR_SLOW_PAGE && mr_shed_has_store_room(queue, cost)) {
        lag->state = MR_PAGES;
        return false;
    }
    lag->state = MR_OVERDRAWN;
    if (oldest == MR_NEVER)
        return holds_for_settlements_locked(queue, cost, now, retry_at);
    size_t bytes = mr_destination_bytes(queue);
    bool drops = queue->flow.slow_consumer == MR_SLOW_DROP_OLDEST && now >= deadline;
    /* Others have filled the broker, so producers wait as for a queue. No take would wake them. */
    if (!drops && bytes + cost <= queue->limit && bytes <= queue->shared->memory.limit / 8)
        return wait_until(now + STUCK_MS, retry_at);
    if (mr_lazy_shortfall(&queue->shared->memory, cost) > 0)
        mr_reclaim_request(queue->shared);
    bool is_within_limits = now < deadline || bytes + cost <= queue->limit;
    if (now < deadline && !mr_destination_crowds_broker(queue, cost))
        mr_destination_wake_at_locked(queue, deadline);
    else if (queue->flow.slow_consumer == MR_SLOW_DROP_OLDEST)
        drop_oldest_locked(queue, cost);
    else if (is_within_limits && awaits_relief_locked(queue, now, retry_at))
        return true;
    else if (reads_large_messages_locked(queue, now))
        return wait_until(now + STUCK_MS, retry_at);
    else
        disconnect_locked(queue, cost);
    return false;
}

void mr_slow_review_locked(struct mr_destination *queue)
{
    struct mr_lag *lag = &queue->lag;
    int64_t retry_at = MR_NEVER;
    if (queue->abandoned || queue->closed || close_hoarder_locked(queue, 0))
        return;
    if (queue->ready.paged == 0 && mr_destination_bytes(queue) <= queue->limit / 2)
        lag->state = MR_KEEPS_UP;
    else if (lag->state == MR_OVERDRAWN && mr_destination_is_full(queue, 0) &&
             mr_slow_holds_producer_locked(queue, 0, &retry_at))
        mr_destination_wake_at_locked(queue, retry_at);
}

/* The broker is relieved down to three quarters, or the next few sends would crowd it again. */
bool mr_destination_relieve(struct mr_destination *queue)
{
    struct mr_shared *shared = queue->shared;
    size_t limit = shared->memory.limit, little = mr_memory_little(limit), headroom = limit / 8;
    if (mr_lazy_relieve(queue))
        return true;
    if (mr_destination_bytes(queue) + mr_destination_shed_cost(queue) <= little ||
        !mr_destination_crowds_broker(queue, headroom))
        return false;

    int64_t now = mr_timers_now(shared->timers), retry_at = MR_NEVER;
    pthread_mutex_lock(&queue->lock);
    bool is_unfinished = !queue->abandoned && !queue->closed;
    if (is_unfinished) {
        size_t in_flight = queue->in_flight_bytes;
        if (!mr_shed_must_wait(queue))
            shed_and_measure_locked(queue, 0, headroom, now);
        bool is_stuck = now >= mr_time_after(queue->lag.progress_at, queue->flow.max_lag);
        if (is_stuck && !mr_shed_must_wait(queue) && !close_hoarder_locked(queue, headroom) &&
            mr_destination_is_full(queue, 0))
            mr_slow_holds_producer_locked(queue, 0, &retry_at);
        is_unfinished = !is_stuck || mr_shed_must_wait(queue) || queue->in_flight_bytes < in_flight;
    }
    pthread_mutex_unlock(&queue->lock);
    return is_unfinished;
}
