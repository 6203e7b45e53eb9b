#include "broker/room.h"

#include <stdio.h>

#include "broker/interest.h"
#include "broker/route.h"
#include "broker/subscription.h"

enum {
    MAX_UNCOMMITTED_BYTES = 8 << 20, /* enough for a full batch while another is being committed */
    STORE_RETRY_MS = 250
};

enum lack {
    NONE,
    OWN_MEMORY,
    BROKER_MEMORY,
    STORE_LIMIT,
    STORE_FAILS,
    STORE_LAGS
};

static enum lack lack_in_store(const struct mr_core *core, const struct mr_payload *payload)
{
    const struct mr_journal *journal = &core->journal;
    size_t queued = journal->queued_bytes;
    int64_t limit = core->options.store_limit;
    if (limit != MR_UNLIMITED &&
        journal->size + (int64_t)(queued + mr_payload_size(payload)) > limit)
        return STORE_LIMIT;
    /* A persistent send goes ahead, to learn its fate at once. */
    if (!mr_payload_is(payload, MR_TRAIT_PERSISTENT) && journal->failing &&
        mr_steady_ms() < journal->failed_until)
        return STORE_FAILS;
    return queued > MAX_UNCOMMITTED_BYTES ? STORE_LAGS : NONE;
}

static inline enum lack lack_of(const struct mr_destination *destination,
                                const struct mr_payload *payload)
{
    size_t cost = mr_memory_cost(payload);
    bool full = mr_destination_is_full(destination, cost);
    if (destination->shelf.id && (full || mr_payload_is(payload, MR_TRAIT_PERSISTENT)))
        return lack_in_store(destination->core, payload);
    if (!full)
        return NONE;
    return mr_destination_bytes(destination) + cost > destination->limit ? OWN_MEMORY
                                                                         : BROKER_MEMORY;
}

static void describe(const struct mr_destination *destination, enum lack lack,
                     struct mr_obstacle *obstacle)
{
    const struct mr_core *core = destination->core;
    const char *limit = "the store is behind with its commits";
    long long bytes = -1;
    if (lack == OWN_MEMORY) {
        limit = destination->kind == MR_KIND_SUBSCRIBER ? "a subscriber has reached pendingLimit"
                                                        : "it has reached its memoryLimit";
        bytes = (long long)destination->limit;
    } else if (lack == BROKER_MEMORY) {
        limit = "the broker has reached its memoryLimit";
        bytes = (long long)core->memory.limit;
    } else if (lack == STORE_LIMIT) {
        limit = "the store has reached storeLimit";
        bytes = core->options.store_limit;
    } else if (lack == STORE_FAILS) {
        limit = "it has reached memoryLimit, and the store cannot take more";
    }
    (void)snprintf(obstacle->reason, sizeof obstacle->reason,
                   bytes < 0 ? "%.*s has no room: %s" : "%.*s has no room: %s (%lld bytes)",
                   MR_TEXT_ARGS(mr_destination_name(destination)), limit, bytes);
}

static int64_t earlier(int64_t time, const struct mr_entry *entry)
{
    return entry && entry->row.arrived < time ? entry->row.arrived : time;
}

/* When the oldest message arrived that a subscriber has not finished with, or MR_NEVER. */
static int64_t oldest_arrival_locked(struct mr_destination *collector)
{
    int64_t oldest = earlier(MR_NEVER, mr_backlog_from(&collector->ready.resident, MR_FIRST_KEY));
    oldest = earlier(oldest, mr_backlog_from(&collector->delayed.resident, MR_FIRST_KEY));
    mr_list_each (binding, &collector->bindings, struct mr_binding, node) {
        pthread_mutex_lock(&binding->subscription->lock);
        const struct mr_loan *loan = mr_ledger_from(&binding->subscription->ledger, 0);
        oldest = earlier(oldest, loan ? &loan->entry : NULL);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
    return oldest;
}

static void drop_oldest_locked(struct mr_destination *collector, size_t cost)
{
    collector->stuck_mark = collector->counts.consumed + 1;
    if (mr_log_gate_pass(&collector->full_gate))
        mr_log(MR_LOG_WARNING,
               "a subscriber of %s at %s is past pendingLimit and maxLag, so its oldest messages "
               "are dropped",
               collector->name->text, collector->owner->address);
    while (collector->ready.resident.count > 0 && mr_destination_is_full(collector, cost)) {
        mr_destination_forget_locked(collector,
                                     mr_backlog_from(&collector->ready.resident, MR_FIRST_KEY));
        collector->counts.dropped++;
    }
}

static void disconnect_locked(struct mr_destination *collector)
{
    collector->abandoned = true;
    collector->counts.dropped += mr_line_length(&collector->ready);
    collector->core->slow_consumers_disconnected++;
    mr_set_error("this subscriber of %s is too slow: it is past pendingLimit and maxLag, and "
                 "slowConsumer is disconnect",
                 collector->name->text);
    mr_peer_evict(collector->owner, MR_EFULL, mr_last_error());
}

/* Whether the producer has to wait for a subscriber that is full. */
static bool waits_for_subscriber_locked(struct mr_destination *collector, size_t cost,
                                        struct mr_obstacle *obstacle)
{
    const struct mr_flow_options *flow = &collector->flow;
    if (flow->slow_consumer == MR_SLOW_BLOCK)
        return true;
    int64_t oldest = oldest_arrival_locked(collector);
    if (oldest == MR_NEVER)
        return false; /* all that it holds is in a transaction */

    /* Dropping makes the oldest message young again, which earns a stuck subscriber no new wait. */
    bool stuck = collector->stuck_mark == collector->counts.consumed + 1;
    int64_t patience_ends = mr_time_after(oldest, flow->max_lag);
    if (!stuck && mr_timers_now(collector->core->timers) < patience_ends) {
        obstacle->retry_at = patience_ends;
        return true;
    }
    if (flow->slow_consumer == MR_SLOW_DROP_OLDEST)
        drop_oldest_locked(collector, cost);
    else
        disconnect_locked(collector);
    return false;
}

/* Asks to be told of room, and then looks again, so that room made meanwhile is not missed. */
static bool is_blocked(struct mr_destination *destination, const struct mr_payload *payload,
                       struct mr_obstacle *obstacle)
{
    struct mr_core *core = destination->core;
    pthread_mutex_lock(&destination->lock);
    enum lack lack = lack_of(destination, payload);
    if (lack != NONE && lack != OWN_MEMORY) {
        core->memory.wanted = true;
        lack = lack_of(destination, payload);
    }
    obstacle->retry_at =
        lack == STORE_FAILS ? mr_timers_now(core->timers) + STORE_RETRY_MS : MR_NEVER;
    obstacle->timeout = destination->flow.send_timeout;
    bool blocked = lack != NONE &&
                   (destination->kind != MR_KIND_SUBSCRIBER ||
                    waits_for_subscriber_locked(destination, mr_memory_cost(payload), obstacle));
    destination->room_wanted |= blocked;
    pthread_mutex_unlock(&destination->lock);

    if (!blocked)
        return false;
    describe(destination, lack, obstacle);
    if (lack != STORE_LAGS && mr_log_gate_pass(&destination->full_gate))
        mr_log(MR_LOG_WARNING, "%s, so its producers wait", obstacle->reason);
    return true;
}

bool mr_room_for(struct mr_destination *destination, const struct mr_payload *payload,
                 bool scheduled, const struct mr_peer *sender, struct mr_obstacle *obstacle)
{
    if (destination->kind != MR_KIND_TOPIC || scheduled)
        return lack_of(destination, payload) == NONE || !is_blocked(destination, payload, obstacle);

    bool room = true;
    pthread_mutex_lock(&destination->lock);
    mr_list_each (route, &destination->routes, struct mr_attachment, route_node) {
        struct mr_destination *collector = route->collector;
        room = room && (lack_of(collector, payload) == NONE ||
                        !mr_route_leads_to(collector, payload, sender) ||
                        !is_blocked(collector, payload, obstacle));
    }
    if (!room)
        obstacle->timeout = destination->flow.send_timeout;
    pthread_mutex_unlock(&destination->lock);
    return room;
}

static bool fits(const struct mr_destination *destination, size_t cost)
{
    return mr_destination_bytes(destination) + cost <= destination->limit &&
           !mr_destination_crowds_broker(destination, cost);
}

bool mr_room_is_ample(struct mr_destination *destination, size_t cost)
{
    if (destination->kind != MR_KIND_TOPIC)
        return fits(destination, cost);

    bool ample = true;
    pthread_mutex_lock(&destination->lock);
    mr_list_each (route, &destination->routes, struct mr_attachment, route_node)
        ample = ample && fits(route->collector, cost);
    pthread_mutex_unlock(&destination->lock);
    return ample;
}
