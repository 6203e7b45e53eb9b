#include "broker/queue/forward.h"

#include <stdlib.h>

#include "broker/queue/destination.h"

/* The destinations that one message ends up in, each once and retained. */
struct reach {
    const struct mr_payload *payload; /* NULL passes every selector */
    size_t visits;                    /* bounds the loop that a reload can make for a moment */
    size_t count;
    struct mr_destination *ends[MR_MAX_FORWARDS + 1];
};

void mr_forwards_release(struct mr_forwards *forwards)
{
    if (!forwards || --forwards->references > 0)
        return;
    for (size_t i = 0; i < forwards->count; i++) {
        mr_destination_unpin(forwards->items[i].target);
        mr_selector_free(forwards->items[i].selector);
    }
    free(forwards);
}

struct mr_forwards *mr_destination_swap_forwards(struct mr_destination *destination,
                                                 struct mr_forwards *forwards)
{
    pthread_mutex_lock(&destination->lock);
    struct mr_forwards *former = atomic_exchange(&destination->forwards, forwards);
    pthread_mutex_unlock(&destination->lock);
    return former;
}

static struct mr_forwards *retain_forwards(struct mr_destination *destination)
{
    if (!mr_destination_forwards(destination))
        return NULL;
    pthread_mutex_lock(&destination->lock);
    struct mr_forwards *forwards = destination->forwards;
    if (forwards)
        forwards->references++;
    pthread_mutex_unlock(&destination->lock);
    return forwards;
}

static void add_end(struct reach *reach, struct mr_destination *destination)
{
    for (size_t i = 0; i < reach->count; i++)
        if (reach->ends[i] == destination)
            return;
    if (reach->count > MR_MAX_FORWARDS)
        return;
    mr_destination_retain(destination);
    reach->ends[reach->count++] = destination;
}

static void follow(struct reach *reach, struct mr_destination *destination)
{
    struct mr_forwards *forwards =
        reach->visits++ < MR_MAX_FORWARDS ? retain_forwards(destination) : NULL;
    if (!forwards || forwards->keeps_copy)
        add_end(reach, destination);
    for (size_t i = 0; forwards && i < forwards->count; i++) {
        const struct mr_forward *item = &forwards->items[i];
        if (!item->selector || !reach->payload ||
            mr_selector_matches(item->selector, reach->payload, 1))
            follow(reach, item->target);
    }
    mr_forwards_release(forwards);
}

static void release_ends(const struct reach *reach)
{
    for (size_t i = 0; i < reach->count; i++)
        mr_destination_release(reach->ends[i]);
}

static mr_status route_copies(struct mr_update *update, struct mr_destination *source,
                              const struct reach *reach, struct mr_payload *payload, int64_t due)
{
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_stamp(payload, (uint64_t)mr_shared_next_number(update->shared), 0);
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(payload, id);
    struct mr_text origin = draft.fields[MR_FIELD_ORIGINAL_DESTINATION];
    bool is_dead =
        mr_payload_is(payload, MR_TRAIT_DEAD_LETTER); /* its origin decides who reads it */

    struct mr_body *body = NULL;
    if (mr_payload_body_is_worth_sharing(payload) && !(body = mr_payload_share_body(payload)))
        return mr_out_of_memory();
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < reach->count; i++) {
        struct mr_payload *copy;
        draft.fields[MR_FIELD_DESTINATION] = mr_destination_name(reach->ends[i]);
        draft.fields[MR_FIELD_ORIGINAL_DESTINATION] =
            is_dead || reach->ends[i] == source ? origin : mr_destination_name(source);
        status = body ? mr_payload_create_sharing(&draft, body, &copy)
                      : mr_payload_create(&draft, &copy);
        if (status != MR_OK)
            break;
        copy->sender = payload->sender;
        mr_memory_adopt(&update->shared->memory, &copy, 1);
        status = mr_route_here(update, reach->ends[i], &copy, 1, due);
    }
    mr_body_release(body);
    return status;
}

static void count_passage(struct mr_destination *source, const struct reach *reach)
{
    for (size_t i = 0; i < reach->count; i++)
        if (reach->ends[i] == source)
            return;
    pthread_mutex_lock(&source->lock);
    source->counts.enqueued++;
    ++*(reach->count > 0 ? &source->counts.consumed : &source->counts.dropped);
    pthread_mutex_unlock(&source->lock);
}

mr_status mr_forward_route(struct mr_update *update, struct mr_destination *destination,
                           struct mr_payload *const *payloads, size_t count, int64_t due)
{
    mr_status status = MR_OK;
    update->atomic = true;
    for (size_t i = 0; i < count; i++) {
        struct reach reach = {.payload = payloads[i]};
        follow(&reach, destination);
        if (status == MR_OK)
            status = route_copies(update, destination, &reach, payloads[i], due);
        count_passage(destination, &reach);
        release_ends(&reach);
        mr_memory_drop(&update->shared->memory, payloads[i]);
    }
    return status;
}

bool mr_forward_admits(struct mr_destination *destination, const struct mr_demand *demand,
                       struct mr_limit *limit)
{
    if (demand->count > 1) /* each message may go elsewhere */
        return false;
    struct reach reach = {.payload = demand->first};
    follow(&reach, destination);
    bool admits = true;
    for (size_t i = 0; admits && i < reach.count; i++)
        admits = mr_capacity_admits_here(reach.ends[i], demand, limit);
    release_ends(&reach);
    return admits;
}

size_t mr_forward_fan_out(struct mr_destination *destination)
{
    struct reach reach = {0};
    follow(&reach, destination);
    size_t count = 0;
    for (size_t i = 0; i < reach.count; i++)
        count += 1 + mr_destination_fan_out_here(reach.ends[i]); /* one for the copy's headers */
    release_ends(&reach);
    return count;
}

bool mr_forward_has_consumer(struct mr_destination *destination)
{
    struct reach reach = {0};
    follow(&reach, destination);
    bool found = false;
    for (size_t i = 0; !found && i < reach.count; i++)
        found = mr_destination_has_consumer_here(reach.ends[i]);
    release_ends(&reach);
    return found;
}
