/*
 * Gives a new subscriber what its topic has kept from before it came. The route is open by then,
 * but the subscription has not started. So a message that is placed under its own sequence number
 * goes ahead of all that has arrived since, and needs no copy.
 */
#include "broker/queue/backlog.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/history.h"
#include "broker/queue/retained.h"

/* Takes a reference to the payload, whatever the result. */
static mr_status place(struct mr_update *update, struct mr_destination *queue,
                       struct mr_payload *payload)
{
    struct mr_shared *shared = update->shared;
    mr_memory_hold(&shared->memory, payload);
    pthread_mutex_lock(&queue->lock);
    struct mr_entry entry;
    mr_destination_entry_locked(queue, payload, mr_timers_now_coarse(shared->timers), &entry);
    bool placed = mr_update_place_locked(update, queue, &entry, 0);
    pthread_mutex_unlock(&queue->lock);
    if (placed)
        return MR_OK;
    mr_memory_drop(&shared->memory, payload);
    return mr_out_of_memory();
}

/* A queue that may have had the message already needs a copy with a new number, but the same id. */
static mr_status place_again(struct mr_update *update, struct mr_destination *queue,
                             struct mr_payload *payload)
{
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    struct mr_payload *copy;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(payload, id);
    mr_status status = mr_payload_derive(&draft, payload, &copy);
    if (status != MR_OK)
        return status;
    copy->sequence = (uint64_t)mr_shared_next_number(update->shared);
    return place(update, queue, copy);
}

/* Hold the topic's lock. */
static mr_status offer_locked(struct mr_update *update, const struct mr_route *route,
                              struct mr_payload *payload, bool again)
{
    struct mr_memory *memory = &update->shared->memory;
    bool came_live = !again && (int64_t)payload->sequence >= route->opened_at;
    if (came_live || !mr_route_leads_to(route->queue, payload))
        return MR_OK;
    if (memory->used > memory->limit + mr_memory_reserve(memory))
        return mr_shared_refuse(
            update->shared,
            mr_fail(MR_EFULL, "the broker's memoryLimit (%zu bytes) leaves no room to replay %s",
                    (size_t)memory->limit, route->topic->name->text));
    return again ? place_again(update, route->queue, payload)
                 : place(update, route->queue, mr_payload_retain(payload));
}

/* The retained message may be in the history too, and has been offered already. */
static mr_status offer_history_locked(struct mr_update *update, const struct mr_route *route,
                                      const struct mr_payload *retained)
{
    struct mr_destination *topic = route->topic;
    if (!topic->history ||
        !(route->queue->definition.retroactive || topic->flow.always_retroactive))
        return MR_OK;
    struct mr_buffer history = {0};
    update->barrier |= mr_history_copy_locked(topic, &history);
    mr_status status = history.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; i < mr_buffer_count(&history, struct mr_payload *); i++) {
        struct mr_payload *payload = mr_buffer_items(&history, struct mr_payload *)[i];
        if (status == MR_OK && !(retained && retained->sequence == payload->sequence))
            status = offer_locked(update, route, payload, false);
        mr_payload_release(payload);
    }
    mr_buffer_free(&history);
    return status;
}

mr_status mr_route_replay(struct mr_update *update, const struct mr_route *route, bool again)
{
    struct mr_destination *topic = route->topic;
    bool is_open = false;
    pthread_mutex_lock(&topic->lock);
    struct mr_payload *retained = mr_retained_get_locked(topic, &is_open);
    mr_status status = retained ? offer_locked(update, route, retained, again) : MR_OK;
    if (status == MR_OK && !again)
        status = offer_history_locked(update, route, retained);
    pthread_mutex_unlock(&topic->lock);
    mr_payload_release(retained);
    update->barrier |= is_open; /* the subscription starts after the commit of what it is given */
    return status;
}
