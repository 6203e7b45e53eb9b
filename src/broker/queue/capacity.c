/* Whether a producer may send now. While there is room in a queue, asking takes no lock. */
#include <stdio.h>

#include "broker/queue/backlog.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/forward.h"
#include "broker/queue/intake.h"
#include "broker/queue/paging.h"
#include "broker/queue/slow.h"
#include "message/property.h"

enum {
    MAX_UNCOMMITTED_BYTES = 8 << 20, /* enough for a full batch while another is being committed */
    STORE_RETRY_MS = 250,
    COMMIT_RETRY_MS = 2,
    ROOM_RETRY_MS = 50
};

enum lack {
    NONE,
    OWN_MEMORY,
    BROKER_MEMORY,
    STORE_LIMIT,
    STORE_FAILS,
    STORE_LAGS
};

/* What is on its way to the store cannot be evicted yet, and its changes take memory too. */
static bool is_long_lag(const struct mr_shared *shared, size_t lag)
{
    return lag > MAX_UNCOMMITTED_BYTES ||
           (lag > MR_LEAST_RESERVE && lag > shared->memory.limit / 32);
}

bool mr_capacity_store_lags(const struct mr_shared *shared)
{
    return shared->has_store && is_long_lag(shared, mr_journal_lag(&shared->journal));
}

static enum lack lack_in_store(const struct mr_shared *shared, size_t size, bool persistent)
{
    const struct mr_journal *journal = &shared->journal;
    size_t queued = journal->queued_bytes;
    int64_t limit = shared->options.store_limit;
    if (limit != MR_UNLIMITED && journal->size + (int64_t)(queued + size) > limit)
        return STORE_LIMIT;
    /* A persistent send goes ahead, to learn its fate at once. */
    if (!persistent && journal->failing && mr_steady_ms() < journal->failed_until)
        return STORE_FAILS;
    return is_long_lag(shared, mr_journal_lag_for(journal, size)) ? STORE_LAGS : NONE;
}

bool mr_capacity_in_store(const struct mr_shared *shared, size_t size)
{
    enum lack lack = lack_in_store(shared, size, false);
    return lack == NONE || lack == STORE_LAGS;
}

/* An empty destination is not full, but past the broker's limit it pages or needs the reserve. */
__attribute__((noinline)) static enum lack lack_when_empty(const struct mr_destination *destination,
                                                           size_t cost)
{
    struct mr_shared *shared = destination->shared;
    if (destination->definition.stored.id && destination->definition.kind != MR_KIND_SUBSCRIBER) {
        enum lack lack = lack_in_store(shared, cost, false);
        if (lack == NONE || lack == STORE_LAGS)
            return lack;
    }
    return mr_memory_reserve_admits(&shared->memory, shared->memory.used, cost, MR_UNAWAITED)
               ? NONE
               : BROKER_MEMORY;
}

/*
 * Whoever floods the store refills it the moment that it catches up. So one small persistent
 * message of each connection joins the next commit regardless, and does not race the flood for
 * room.
 */
static enum lack lack_for_row(const struct mr_shared *shared, const struct mr_demand *demand,
                              bool persistent)
{
    enum lack lack = lack_in_store(shared, demand->cost, persistent);
    bool passes = persistent && demand->is_paced && demand->cost <= MR_SMALL_MESSAGE;
    return lack == STORE_LAGS && passes ? NONE : lack;
}

static inline enum lack lack_of(const struct mr_destination *destination,
                                const struct mr_demand *demand)
{
    const struct mr_payload *payload = demand->first;
    size_t cost = demand->cost;
    /* An empty destination takes any one message, but not any batch. */
    bool full = mr_destination_is_full(destination, cost) ||
                (demand->count > 1 &&
                 (cost > destination->limit || mr_destination_crowds_broker(destination, cost)));
    bool subscriber = destination->definition.kind == MR_KIND_SUBSCRIBER;
    if (mr_destination_stores(destination, payload, full) &&
        !(subscriber && destination->lag.stored_bytes + cost > destination->lag.store_limit))
        return lack_for_row(destination->shared, demand,
                            !subscriber && mr_payload_is(payload, MR_TRAIT_PERSISTENT));
    const struct mr_memory *memory = &destination->shared->memory;
    if (!full)
        return memory->used + cost <= memory->limit ? NONE : lack_when_empty(destination, cost);
    /* Shedding writes to the store too. */
    if (subscriber && destination->lag.stored_bytes > 0 &&
        lack_in_store(destination->shared, 0, false) == STORE_LAGS)
        return STORE_LAGS;
    return mr_destination_bytes(destination) + cost > destination->limit ? OWN_MEMORY
                                                                         : BROKER_MEMORY;
}

static void describe(const struct mr_destination *destination, enum lack lack,
                     struct mr_limit *limit)
{
    const struct mr_shared *shared = destination->shared;
    const char *cause = "the store is behind with its commits";
    long long bytes = -1;
    limit->is_lag = lack == STORE_LAGS;
    if (lack == OWN_MEMORY) {
        cause = destination->definition.kind == MR_KIND_SUBSCRIBER
                    ? "a subscriber has reached pendingLimit"
                    : "it has reached its memoryLimit";
        bytes = (long long)destination->limit;
    } else if (lack == BROKER_MEMORY) {
        cause = "the broker has reached its memoryLimit";
        bytes = (long long)shared->memory.limit;
    } else if (lack == STORE_LIMIT) {
        cause = "the store has reached storeLimit";
        bytes = shared->options.store_limit;
    } else if (lack == STORE_FAILS) {
        cause = "it has reached memoryLimit, and the store cannot take more";
    }
    (void)snprintf(limit->reason, sizeof limit->reason,
                   bytes < 0 ? "%.*s has no room: %s" : "%.*s has no room: %s (%lld bytes)",
                   MR_TEXT_ARGS(mr_destination_name(destination)), cause, bytes);
}

void mr_capacity_waiter_init(struct mr_capacity_waiter *waiter, struct mr_lane *lane)
{
    *waiter = (struct mr_capacity_waiter){0};
    mr_waiter_init(&waiter->at_destination, lane);
    mr_waiter_init(&waiter->at_broker, lane);
    mr_waiter_init(&waiter->for_queue_level, lane);
    mr_waiter_init(&waiter->for_broker_level, lane);
}

/* Returns the waiter's reference to its queue, or NULL. */
static struct mr_destination *leave_levels(struct mr_memory *memory,
                                           struct mr_capacity_waiter *waiter)
{
    struct mr_destination *queue = waiter->queue;
    mr_waiter_delist(memory, &waiter->for_queue_level);
    mr_waiter_delist(memory, &waiter->for_broker_level);
    waiter->queue = NULL;
    return queue;
}

struct mr_destination *mr_capacity_begin_try(struct mr_memory *memory,
                                             struct mr_capacity_waiter *waiter)
{
    waiter->was_woken =
        waiter->queue &&
        (!mr_waiter_is_listed(memory, &waiter->for_queue_level) ||
         (waiter->needs_broker && !mr_waiter_is_listed(memory, &waiter->for_broker_level)));
    return waiter->was_woken ? leave_levels(memory, waiter) : NULL;
}

void mr_capacity_end_try(struct mr_memory *memory, struct mr_destination *woken_by)
{
    /* This also finds room that the broker made while the waiter enlisted. */
    mr_waiters_offer(memory, &memory->level_waiters, memory->used);
    if (!woken_by)
        return;
    mr_waiters_offer(memory, &woken_by->level_waiters, mr_destination_bytes(woken_by));
    mr_destination_release(woken_by);
}

void mr_capacity_end_wait(struct mr_memory *memory, struct mr_capacity_waiter *waiter)
{
    mr_waiter_delist(memory, &waiter->at_destination);
    mr_waiter_delist(memory, &waiter->at_broker);
    if (waiter->queue)
        mr_capacity_end_try(memory, leave_levels(memory, waiter));
}

/*
 * Whether only falling bytes end the wait. A subscriber's policy or a store may end it otherwise.
 */
static bool waits_for_level(const struct mr_destination *destination, enum lack lack)
{
    return destination->definition.kind != MR_KIND_SUBSCRIBER &&
           mr_destination_bytes(destination) > 0 &&
           (lack == OWN_MEMORY || (lack == BROKER_MEMORY && !destination->shared->has_store));
}

/* A waiter that is enlisted already keeps its place, since it needs that room too. */
static void enlist_for_level_locked(struct mr_destination *queue, struct mr_capacity_waiter *waiter,
                                    size_t cost)
{
    if (waiter->queue)
        return;
    struct mr_memory *memory = &queue->shared->memory;
    size_t bytes = mr_destination_bytes(queue), own = queue->limit, limit = memory->limit;
    mr_destination_retain(queue);
    waiter->queue = queue;
    waiter->needs_broker = bytes + cost <= own;

    /* The broker allows more to a queue that holds little, and more again to an empty one. */
    size_t level = own > cost ? own - cost : 0;
    if (waiter->needs_broker) {
        size_t share = mr_destination_share_of(queue, limit);
        level = share < limit ? mr_memory_little(limit) : 0;
        mr_waiter_enlist_for_level(memory, &waiter->for_broker_level, &memory->level_waiters,
                                   share >= cost ? share - cost + 1 : 0, waiter->was_woken);
    }
    mr_waiter_enlist_for_level(memory, &waiter->for_queue_level, &queue->level_waiters, level + 1,
                               waiter->was_woken);
    if (memory->limit != limit) /* a reload has come in between */
        mr_waiters_wake(memory, &memory->level_waiters.list);
}

static void advise_full(struct mr_destination *destination, enum lack lack)
{
    struct mr_advice advice = {MR_ADVICE_FULL, .destination = mr_destination_name(destination),
                               .limit = "memoryLimit",
                               .count = (int64_t)mr_destination_bytes(destination)};
    if (lack == STORE_LIMIT)
        advice.limit = "storeLimit";
    else if (lack == OWN_MEMORY && destination->definition.kind == MR_KIND_SUBSCRIBER)
        advice.limit = "pendingLimit";
    mr_advise(destination->shared, advice);
}

/* Enlists the waiter and then looks again, so that room made meanwhile is not missed. */
static bool holds_producer(struct mr_destination *destination, const struct mr_demand *demand,
                           struct mr_limit *limit)
{
    struct mr_shared *shared = destination->shared;
    struct mr_memory *memory = &shared->memory;
    pthread_mutex_lock(&destination->lock);
    enum lack lack = lack_of(destination, demand);
    bool by_level = waits_for_level(destination, lack);
    if (demand->waiter && !by_level && lack != NONE && lack != OWN_MEMORY) {
        mr_waiter_enlist(memory, &demand->waiter->at_broker, &memory->waiters);
        memory->wanted = true;
        lack = lack_of(destination, demand);
    }
    /* What is on its way in must not keep a consumer idle, since that alone would relieve it. */
    bool awaited = !mr_list_is_empty(&destination->bindings);
    if (lack == BROKER_MEMORY && mr_destination_bytes(destination) == 0 &&
        mr_memory_reserve_admits(memory, awaited ? mr_memory_at_rest(memory) : memory->used,
                                 demand->cost,
                                 !awaited             ? MR_UNAWAITED
                                 : demand->is_relayed ? MR_RELAYED
                                                      : MR_AWAITED))
        lack = NONE;
    /* A full store would not be needed if subscribers gave memory back. */
    if (lack == BROKER_MEMORY ||
        (lack == STORE_LIMIT && mr_destination_crowds_broker(destination, demand->cost)))
        mr_reclaim_room_for(shared, demand->cost);
    if (lack == STORE_FAILS)
        limit->retry_at = mr_timers_now(shared->timers) + STORE_RETRY_MS;
    limit->timeout = destination->flow.send_timeout;
    destination->has_overflowed |= lack == OWN_MEMORY && mr_list_is_empty(&destination->bindings);
    bool holds = lack != NONE && !destination->closed;
    if (holds && destination->definition.kind == MR_KIND_SUBSCRIBER && lack != STORE_LAGS &&
        mr_destination_bytes(destination) > 0)
        holds = mr_slow_holds_producer_locked(destination, demand->cost, &limit->retry_at);
    if (holds && demand->waiter && by_level) {
        enlist_for_level_locked(destination, demand->waiter, demand->cost);
    } else if (holds && demand->waiter) {
        mr_waiter_enlist(memory, &demand->waiter->at_destination, &destination->waiters);
        destination->has_waiters = true;
    }
    /* A subscriber that has been sent everything only owes acknowledgements. */
    bool is_notable = lack != STORE_LAGS && (destination->definition.kind != MR_KIND_SUBSCRIBER ||
                                             mr_backlog_length(&destination->ready) > 0);
    pthread_mutex_unlock(&destination->lock);

    if (!holds)
        return false;
    describe(destination, lack, limit);
    if (is_notable && !demand->never_waits && mr_log_gate_pass(&destination->full_gate)) {
        mr_log(MR_LOG_WARNING, "%s, so its producers wait", limit->reason);
        advise_full(destination, lack);
    }
    return true;
}

static inline bool admits(struct mr_destination *queue, const struct mr_demand *demand,
                          bool is_routed, struct mr_limit *limit)
{
    if (mr_intake_has_room(queue, demand))
        return true;
    /* The store shares a body only among rows that are added one after another. */
    if (is_routed && demand->count > 1 && queue->definition.stored.id &&
        mr_destination_stores(queue, demand->first, mr_destination_is_full(queue, demand->cost)))
        return false;
    if (lack_of(queue, demand) == NONE)
        return true;
    if (demand->count > 1)
        return false;
    return (is_routed && (mr_filter_excludes(&queue->filter, demand->sender) ||
                          !mr_route_leads_to(queue, demand->first))) ||
           !holds_producer(queue, demand, limit);
}

/* A retained message is stored even if no subscriber would store it. */
__attribute__((cold)) static bool admits_retained(const struct mr_destination *topic,
                                                  const struct mr_demand *demand,
                                                  struct mr_limit *limit)
{
    bool adds = topic->definition.stored.id && mr_payload_field(demand->first, MR_FIELD_BODY).size;
    enum lack lack = adds ? lack_in_store(topic->shared, demand->cost, true) : NONE;
    if (lack == NONE)
        return true;
    limit->retry_at = mr_timers_now(topic->shared->timers) +
                      (lack == STORE_LAGS ? COMMIT_RETRY_MS : STORE_RETRY_MS);
    describe(topic, lack, limit);
    return false;
}

bool mr_capacity_admits_here(struct mr_destination *destination, const struct mr_demand *demand,
                             struct mr_limit *limit)
{
    limit->retry_at = MR_NEVER;
    if (destination->definition.kind != MR_KIND_TOPIC || demand->scheduled)
        return admits(destination, demand, false, limit);

    bool all_admit = !mr_payload_is(demand->first, MR_TRAIT_RETAIN) ||
                     admits_retained(destination, demand, limit);
    pthread_mutex_lock(&destination->lock);
    /* Each is asked, so that the waits for several stuck subscribers run side by side. */
    const struct mr_selector_class *class =
        mr_selector_index_search(&destination->by_selector, demand->payloads, demand->count);
    for (; class; class = class->next_found)
        mr_list_each (route, &class->items, struct mr_route, item.node)
            all_admit &= admits(route->queue, demand, true, limit);
    limit->timeout = destination->flow.send_timeout;
    pthread_mutex_unlock(&destination->lock);
    return all_admit;
}

bool mr_capacity_admits(struct mr_destination *destination, const struct mr_demand *demand,
                        struct mr_limit *limit)
{
    return mr_destination_forwards(destination)
               ? mr_forward_admits(destination, demand, limit)
               : mr_capacity_admits_here(destination, demand, limit);
}

void mr_capacity_blame_memory(struct mr_destination *destination, struct mr_limit *limit)
{
    pthread_mutex_lock(&destination->lock);
    limit->timeout = destination->flow.send_timeout;
    pthread_mutex_unlock(&destination->lock);
    describe(destination, BROKER_MEMORY, limit);
}

static bool has_memory(struct mr_memory *memory, const struct mr_demand *demand, bool may_overdraw)
{
    size_t used = memory->used, limit = memory->limit, cost = demand->cost;
    enum mr_urgency urgency =
        demand->is_relayed && cost > MR_TINY_MESSAGE ? MR_RELAYED : MR_UNAWAITED;
    return used + cost <= limit - limit / 16 ||
           (may_overdraw && mr_memory_reserve_admits(memory, used, cost, urgency));
}

bool mr_capacity_in_memory(struct mr_destination *destination, const struct mr_demand *demand,
                           bool may_overdraw, struct mr_limit *limit)
{
    struct mr_shared *shared = destination->shared;
    struct mr_memory *memory = &shared->memory;
    if (has_memory(memory, demand, may_overdraw))
        return true;
    if (demand->waiter) {
        mr_waiter_enlist(memory, &demand->waiter->at_broker, &memory->waiters);
        memory->wanted = true;
        if (has_memory(memory, demand, may_overdraw))
            return true;
    }
    mr_reclaim_room_for(shared, demand->cost);
    limit->retry_at = shared->has_store ? mr_timers_now(shared->timers) + ROOM_RETRY_MS : MR_NEVER;
    mr_capacity_blame_memory(destination, limit);
    return false;
}

/*
 * A move between queues adds no memory, but it makes room for the next send. A message that stays
 * instead slows its own producers, and not everybody's.
 */
bool mr_capacity_for_dead_letter(const struct mr_destination *queue,
                                 const struct mr_destination *from,
                                 const struct mr_payload *payload)
{
    size_t cost = mr_memory_cost(payload);
    /* Each of a topic's subscribers makes a letter of its own. */
    size_t extra = from->definition.kind == MR_KIND_QUEUE ? 0 : cost;
    return mr_destination_bytes(queue) == 0 || !mr_destination_crowds_broker(queue, extra) ||
           (queue->definition.stored.id && mr_capacity_in_store(queue->shared, cost));
}

bool mr_capacity_is_per_message(struct mr_destination *destination)
{
    return destination->definition.kind == MR_KIND_TOPIC || mr_destination_forwards(destination);
}

bool mr_capacity_for_move(const struct mr_destination *queue, size_t cost)
{
    return !queue->shared->has_store && mr_destination_bytes(queue) + cost <= queue->limit;
}

int64_t mr_capacity_delay_of_due_locked(struct mr_destination *destination,
                                        const struct mr_payload *payload)
{
    struct mr_demand demand = {payload, .count = 1, .cost = mr_memory_cost(payload)};
    struct mr_limit limit = {.retry_at = MR_NEVER};
    bool all_admit = true;
    mr_list_each (route, &destination->routes, struct mr_route, node)
        all_admit &= admits(route->queue, &demand, true, &limit);
    /* In a queue only a repeat adds a message, and one that is ready or held will make room. */
    struct mr_text properties = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    struct mr_value value;
    if (mr_backlog_length(&destination->ready) + destination->in_flight > 0 &&
        (mr_property_find(properties, MR_REPEAT_PROPERTY, &value) ||
         mr_property_find(properties, MR_CRON_PROPERTY, &value)))
        all_admit = lack_of(destination, &demand) == NONE;
    if (all_admit)
        return 0;
    return lack_in_store(destination->shared, 0, true) == STORE_LAGS ? COMMIT_RETRY_MS
                                                                     : ROOM_RETRY_MS;
}

size_t mr_destination_fan_out(struct mr_destination *destination)
{
    return mr_destination_forwards(destination) ? mr_forward_fan_out(destination)
                                                : mr_destination_fan_out_here(destination);
}

size_t mr_destination_fan_out_here(struct mr_destination *destination)
{
    if (destination->definition.kind != MR_KIND_TOPIC)
        return 1;
    pthread_mutex_lock(&destination->lock);
    size_t count = destination->route_count + (destination->history != NULL);
    pthread_mutex_unlock(&destination->lock);
    return count;
}
