#include "broker/route.h"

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

/* The topic's lock is held throughout, so that all its subscribers see one order. */
static mr_status fan_out_locked(struct mr_work *work, struct mr_destination *topic,
                                struct mr_payload *payload, int64_t now)
{
    /* Nobody may see a persistent message before those who keep it have it. */
    work->atomic |= mr_payload_is(payload, MR_TRAIT_PERSISTENT);
    topic->counts.enqueued++;

    mr_status status = MR_OK;
    mr_list_each (route, &topic->routes, struct mr_attachment, route_node) {
        struct mr_destination *collector = route->collector;
        if (status != MR_OK || !mr_route_leads_to(collector, payload, work->peer))
            continue;
        mr_memory_share(payload);
        pthread_mutex_lock(&collector->lock);
        status = mr_work_place_locked(work, collector, payload, 0, now);
        pthread_mutex_unlock(&collector->lock);
    }
    mr_memory_drop(&work->core->memory, payload);
    return status;
}

mr_status mr_route(struct mr_work *work, struct mr_destination *destination,
                   struct mr_payload *payload, int64_t due)
{
    int64_t now = mr_timers_now_coarse(work->core->timers);
    if (payload->envelope.timestamp == 0)
        payload->envelope.timestamp = now;

    pthread_mutex_lock(&destination->lock);
    payload->sequence = (uint64_t)mr_core_next_number(work->core);
    mr_status status = destination->kind == MR_KIND_TOPIC && !due
                           ? fan_out_locked(work, destination, payload, now)
                           : mr_work_place_locked(work, destination, payload, due, now);
    pthread_mutex_unlock(&destination->lock);
    return status;
}
