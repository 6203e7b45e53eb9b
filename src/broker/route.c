#include "broker/route.h"

#include <limits.h>

#include "broker/dispatch.h"
#include "broker/interest.h"
#include "broker/peer.h"

bool mr_route_leads_to(const struct mr_destination *collector, const struct mr_payload *payload,
                       const struct mr_peer *sender)
{
    const char *excluded = collector->filter.not_from_client;
    if (excluded && sender && sender->client_id && strcmp(excluded, sender->client_id) == 0)
        return false;
    return !collector->abandoned && mr_filter_passes(&collector->filter, payload, 1);
}

/* Gives the destination the arrival's messages from `next` up to `end`. False without memory. */
static inline bool place_locked(struct mr_work *work, struct mr_destination *destination,
                                struct mr_arrival *arrival, size_t next, size_t end)
{
    if (destination->removed) /* as if they had arrived just before the removal */
        return true;
    if (!arrival->due && !work->atomic)
        next = mr_dispatch_on_arrival_locked(destination, arrival, next, end);
    for (; next < end; next++) {
        struct mr_entry entry =
            mr_destination_entry_locked(destination, arrival->payloads[next], arrival->now);
        if (!mr_work_place_locked(work, destination, entry, arrival->due))
            return false;
        arrival->spare_holds[next]--;
    }
    return true;
}

static bool collect(struct mr_work *work, struct mr_destination *collector,
                    struct mr_arrival *arrival, size_t count)
{
    bool placed = true;
    for (size_t first = 0, end = 0; placed && end < count; first = ++end) {
        while (end < count && mr_route_leads_to(collector, arrival->payloads[end], work->peer))
            end++;
        if (end == first)
            continue;
        pthread_mutex_lock(&collector->lock);
        placed = place_locked(work, collector, arrival, first, end);
        pthread_mutex_unlock(&collector->lock);
    }
    return placed;
}

/* The topic's lock is held throughout, so that all its subscribers see one order. */
static bool fan_out_locked(struct mr_work *work, struct mr_destination *topic,
                           struct mr_arrival *arrival, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* Nobody may see a persistent message before those who keep it have it. */
        work->atomic |= mr_payload_is(arrival->payloads[i], MR_TRAIT_PERSISTENT);
        arrival->spare_holds[i] = UINT_MAX;
        mr_memory_set_holds(arrival->payloads[i], UINT_MAX);
    }
    topic->counts.enqueued += count;

    bool placed = true;
    mr_list_each (route, &topic->routes, struct mr_attachment, route_node)
        placed = placed && collect(work, route->collector, arrival, count);
    return placed;
}

mr_status mr_route(struct mr_work *work, struct mr_destination *destination,
                   struct mr_payload *const *payloads, size_t count, int64_t due)
{
    struct mr_arrival arrival = {payloads, due, .now = mr_timers_now_coarse(work->core->timers)};
    int64_t timestamp = mr_timers_wall_coarse(work->core->timers);

    pthread_mutex_lock(&destination->lock);
    uint64_t sequence = (uint64_t)mr_sequence_take(&work->core->sequence, count);
    for (size_t i = 0; i < count; i++) {
        mr_payload_stamp(payloads[i], sequence + i, timestamp);
        arrival.spare_holds[i] = 1;
    }
    bool placed = destination->kind == MR_KIND_TOPIC && !due
                      ? fan_out_locked(work, destination, &arrival, count)
                      : place_locked(work, destination, &arrival, 0, count);
    pthread_mutex_unlock(&destination->lock);

    size_t freed = 0;
    for (size_t i = 0; i < count; i++)
        if (arrival.spare_holds[i])
            freed += mr_memory_let_go(payloads[i], arrival.spare_holds[i]);
    mr_memory_refund(&work->core->memory, freed);
    return placed ? MR_OK : mr_out_of_memory();
}
