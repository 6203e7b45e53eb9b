#include "broker/connection/branch_work.h"

/* The next `count` of the work's deliveries. */
struct stretch {
    struct mr_subscription *subscription; /* retained, or NULL */
    uint64_t transaction;
    size_t count;
};

bool mr_work_reserve(struct mr_work *work, size_t sends, size_t deliveries)
{
    return (!sends || mr_buffer_reserve(&work->sends, sends * sizeof(struct mr_work_send))) &&
           (!deliveries ||
            (mr_buffer_reserve(&work->unacked, deliveries * sizeof(struct mr_unacked)) &&
             mr_buffer_reserve(&work->stretches, deliveries * sizeof(struct stretch))));
}

static size_t cost_of(const struct mr_payload *payload)
{
    return mr_memory_cost(payload) + MR_ENTRY_COST;
}

void mr_work_add_send(struct mr_work *work, struct mr_memory *memory,
                      struct mr_destination *destination, struct mr_payload *payload)
{
    struct mr_work_send send = {destination, mr_payload_retain(payload)};
    mr_buffer_append(&work->sends, &send, sizeof send);
    if (destination)
        mr_destination_pin(destination);
    size_t cost = cost_of(payload);
    work->bytes += cost;
    memory->used += cost;
}

void mr_work_add_deliveries(struct mr_work *work, struct mr_subscription *subscription,
                            uint64_t transaction, const struct mr_unacked *items, size_t count)
{
    struct stretch stretch = {subscription, transaction, count};
    mr_buffer_append(&work->unacked, items, count * sizeof *items);
    mr_buffer_append(&work->stretches, &stretch, sizeof stretch);
}

mr_status mr_work_check_rights(const struct mr_work *work, const struct mr_sink *sink)
{
    const struct mr_work_send *sends = mr_buffer_items(&work->sends, struct mr_work_send);
    struct mr_name name;
    for (size_t i = 0; i < mr_work_send_count(work); i++)
        if ((i == 0 || sends[i].destination != sends[i - 1].destination) &&
            mr_names_parse(sink, mr_destination_name(sends[i].destination), MR_RIGHT_WRITE,
                           &name) == MR_EDENIED)
            return MR_EDENIED;
    return MR_OK;
}

/* A destination that was deleted meanwhile is made again, as a restart would have it. */
static mr_status find_destination(struct mr_work_send *send, const struct mr_update *update)
{
    struct mr_destination *known = send->destination;
    if (known && (!mr_destination_is_closed(known) || mr_destination_definition(known)->temporary))
        return MR_OK;
    struct mr_name name;
    struct mr_destination *found;
    enum mr_registry_bound bound = update->promised ? MR_BEYOND_LIMIT : MR_WITHIN_LIMIT;
    mr_status status = mr_name_split(mr_payload_field(send->payload, MR_FIELD_DESTINATION), &name)
                           ? mr_registry_open(update->shared->registry, &name, bound, &found)
                           : mr_fail(MR_ESTORE, "a message of the branch has no destination");
    if (status != MR_OK)
        return status;
    if (known)
        mr_destination_unpin(known);
    send->destination = found;
    return MR_OK;
}

static mr_status place_send(struct mr_work_send *send, struct mr_update *update, bool needs_copy)
{
    int64_t delay;
    struct mr_payload *payload = send->payload;
    mr_status status = find_destination(send, update);
    if (status == MR_OK)
        status = mr_schedule_delay_of(payload, &delay);
    if (status != MR_OK)
        return status;
    if (needs_copy) {
        struct mr_draft draft;
        mr_payload_to_draft(send->payload, &draft);
        if ((status = mr_payload_derive(&draft, send->payload, &payload)) != MR_OK)
            return status;
        payload->sender = send->payload->sender;
    } else {
        mr_payload_retain(payload);
    }
    mr_memory_adopt(&update->shared->memory, &payload, 1);
    return mr_route(update, send->destination, &payload, 1,
                    mr_schedule_due(update->shared, payload, delay));
}

mr_status mr_work_place(struct mr_work *work, struct mr_update *update, size_t most)
{
    struct mr_work_send *sends = mr_buffer_items(&work->sends, struct mr_work_send);
    mr_status status = MR_OK;
    for (; status == MR_OK && most > 0 && work->placed < mr_work_send_count(work); most--) {
        struct mr_work_send *send = &sends[work->placed++];
        size_t cost = work->was_placed ? 0 : cost_of(send->payload);
        work->lent += cost;
        mr_memory_refund(&update->shared->memory, cost);
        status = place_send(send, update, work->was_placed);
    }
    if (work->placed < mr_work_send_count(work))
        return status;

    const struct mr_unacked *items = mr_buffer_items(&work->unacked, struct mr_unacked);
    for (size_t i = 0; status == MR_OK && i < mr_work_ack_count(work); i++)
        if (items[i].entry.stored)
            mr_update_remove_row(update, items[i].destination, &items[i].entry);
    return status;
}

void mr_work_unplace(struct mr_work *work, struct mr_memory *memory)
{
    memory->used += work->lent;
    work->was_placed |= work->placed > 0;
    work->lent = work->placed = 0;
}

static void end_stretch(const struct stretch *stretch, const struct mr_unacked *items,
                        struct mr_update *update, enum mr_work_end how)
{
    struct mr_subscription *subscription = stretch->subscription;
    bool returns = subscription && how == MR_WORK_RETURNED;
    if (subscription)
        mr_subscription_count_transaction(subscription, -1);
    if (returns)
        mr_settle_restore(update, subscription, items, stretch->count);
    if (subscription) {
        mr_held_announce_end(subscription, stretch->transaction, returns);
        mr_subscription_release(subscription);
    }
    for (size_t i = 0; how == MR_WORK_COMMITTED && i < stretch->count; i++)
        mr_settle_committed(&items[i], false);
    if (how != MR_WORK_COMMITTED && !returns)
        mr_settle_unacked(update, items, stretch->count, MR_RELEASED);
}

void mr_work_end(struct mr_work *work, struct mr_shared *shared, enum mr_work_end how)
{
    const struct mr_work_send *sends = mr_buffer_items(&work->sends, struct mr_work_send);
    for (size_t i = 0; i < mr_work_send_count(work); i++) {
        mr_payload_release(sends[i].payload);
        if (sends[i].destination)
            mr_destination_unpin(sends[i].destination);
    }
    mr_memory_refund(&shared->memory, work->bytes - work->lent);

    struct mr_update update = {.shared = shared};
    const struct stretch *stretches = mr_buffer_items(&work->stretches, struct stretch);
    const struct mr_unacked *items = mr_buffer_items(&work->unacked, struct mr_unacked);
    for (size_t i = 0; i < mr_buffer_count(&work->stretches, struct stretch); i++) {
        end_stretch(&stretches[i], items, &update, how);
        items += stretches[i].count;
    }
    mr_update_finish(&update);

    mr_buffer_free(&work->sends);
    mr_buffer_free(&work->unacked);
    mr_buffer_free(&work->stretches);
    *work = (struct mr_work){0};
}
