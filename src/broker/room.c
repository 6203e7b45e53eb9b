#include "broker/room.h"

#include <stdio.h>

#include "broker/interest.h"
#include "broker/route.h"
#include "broker/slow.h"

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

static enum lack lack_in_store(const struct mr_core *core, size_t size, bool persistent)
{
    const struct mr_journal *journal = &core->journal;
    size_t queued = journal->queued_bytes;
    int64_t limit = core->options.store_limit;
    if (limit != MR_UNLIMITED && journal->size + (int64_t)(queued + size) > limit)
        return STORE_LIMIT;
    /* A persistent send goes ahead, to learn its fate at once. */
    if (!persistent && journal->failing && mr_steady_ms() < journal->failed_until)
        return STORE_FAILS;
    return queued > MAX_UNCOMMITTED_BYTES ? STORE_LAGS : NONE;
}

bool mr_room_in_store(const struct mr_core *core, size_t size)
{
    enum lack lack = lack_in_store(core, size, false);
    return lack == NONE || lack == STORE_LAGS;
}

static inline enum lack lack_of(const struct mr_destination *destination,
                                const struct mr_payload *payload)
{
    size_t cost = mr_memory_cost(payload);
    bool full = mr_destination_is_full(destination, cost);
    bool subscriber = destination->kind == MR_KIND_SUBSCRIBER;
    if (mr_destination_stores(destination, payload, full) &&
        !(subscriber && destination->lag.stored_bytes + cost > destination->lag.store_limit))
        return lack_in_store(destination->core, mr_payload_size(payload),
                             !subscriber && mr_payload_is(payload, MR_TRAIT_PERSISTENT));
    if (!full)
        return NONE;
    /* Shedding writes to the store too. */
    if (subscriber && destination->lag.stored_bytes > 0 &&
        lack_in_store(destination->core, 0, false) == STORE_LAGS)
        return STORE_LAGS;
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
    if (lack == STORE_FAILS)
        obstacle->retry_at = mr_timers_now(core->timers) + STORE_RETRY_MS;
    obstacle->timeout = destination->flow.send_timeout;
    bool blocked = lack != NONE;
    if (blocked && destination->kind == MR_KIND_SUBSCRIBER && lack != STORE_LAGS)
        blocked = mr_slow_holds_producer_locked(destination, mr_memory_cost(payload),
                                                &obstacle->retry_at);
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
    obstacle->retry_at = MR_NEVER;
    if (destination->kind != MR_KIND_TOPIC || scheduled)
        return lack_of(destination, payload) == NONE || !is_blocked(destination, payload, obstacle);

    bool room = true;
    pthread_mutex_lock(&destination->lock);
    mr_list_each (route, &destination->routes, struct mr_attachment, route_node) {
        struct mr_destination *collector = route->collector;
        /* Each is asked, so that the waits for several stuck subscribers run side by side. */
        if (lack_of(collector, payload) != NONE && mr_route_leads_to(collector, payload, sender) &&
            is_blocked(collector, payload, obstacle))
            room = false;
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
