#include "broker/guest.h"

#include <stdlib.h>

#include "broker/state.h"

void mr_core_add_guest(struct mr_core *core, struct mr_guest *guest)
{
    guest->next = core->guests;
    core->guests = guest;
}

struct mr_guest *mr_core_find_guest(struct mr_core *core, void (*destroy)(struct mr_guest *))
{
    struct mr_guest *guest = core->guests;
    while (guest && guest->destroy != destroy)
        guest = guest->next;
    return guest;
}

mr_executor *mr_core_housekeeper(struct mr_core *core)
{
    return core->shared.housekeeper;
}

bool mr_core_is_stopping(const struct mr_core *core)
{
    return core->shared.stopping;
}

bool mr_core_takes_persistent(const struct mr_core *core)
{
    return core->shared.has_store || !core->shared.options.persistent;
}

uint64_t mr_core_next_sequence(struct mr_core *core)
{
    return (uint64_t)mr_shared_next_number(&core->shared);
}

void mr_core_count_refusal(struct mr_core *core)
{
    mr_shared_refuse(&core->shared, MR_ELIMIT);
}

struct mr_payload *mr_core_get_record(struct mr_core *core, struct mr_text key)
{
    return mr_records_get(&core->shared.records, key, NULL);
}

mr_status mr_core_post_record(struct mr_core *core, const struct mr_record *record)
{
    struct mr_update update = {.shared = &core->shared};
    struct mr_payload *payload = NULL;
    struct mr_draft draft = {
        .envelope.traits = MR_TRAIT_PERSISTENT,
        .fields = {[MR_FIELD_DESTINATION] = record->key, [MR_FIELD_BODY] = record->value}};
    /* A record keeps its owner. Those that start here have one in common. */
    struct mr_payload *old = mr_records_get(&core->shared.records, record->key, NULL);
    draft.fields[MR_FIELD_RECORD_OWNER] =
        old ? mr_payload_field(old, MR_FIELD_RECORD_OWNER) : MR_TEXT("*");
    mr_status status = record->value.size ? mr_payload_create(&draft, &payload) : MR_OK;
    mr_payload_release(old);
    if (status == MR_OK)
        status =
            mr_update_change_record(&update, &core->shared.records, record->key, payload, true);
    mr_payload_release(payload);
    if (status == MR_OK && !mr_update_is_empty(&update))
        mr_update_finish(&update);
    else
        mr_update_abandon(&update);
    return status;
}

mr_status mr_core_drop_durable(struct mr_core *core, const char *client_id, const char *name)
{
    return mr_registry_drop_durable(core->shared.registry, client_id, name);
}

bool mr_core_is_returning(struct mr_core *core, const char *client_id)
{
    return mr_conn_table_is_returning(core->connections, client_id);
}

struct mr_backlog_weight mr_core_weigh_durable(struct mr_core *core, const char *client_id,
                                               const char *name)
{
    struct mr_destination *durable;
    if (mr_registry_find_durable(core->shared.registry, client_id, name, &durable) != MR_OK)
        return (struct mr_backlog_weight){0};
    struct mr_backlog_weight weight = mr_destination_weigh(durable);
    mr_destination_unpin(durable);
    return weight;
}

struct mr_core_room mr_core_room(struct mr_core *core)
{
    const struct mr_shared *shared = &core->shared;
    struct mr_core_room room = {shared->memory.used, shared->memory.limit,
                                shared->memory.in_blocked_sends > 0};
    if (shared->has_store) {
        int64_t limit = shared->options.store_limit;
        room.used = (uint64_t)shared->journal.size;
        room.limit = limit == MR_UNLIMITED ? UINT64_MAX : (uint64_t)limit;
    }
    return room;
}

static mr_status do_nothing(struct mr_store *store, const void *argument)
{
    (void)store, (void)argument;
    return MR_OK;
}

mr_status mr_core_await_store(struct mr_core *core)
{
    return core->shared.has_store ? mr_journal_call(&core->shared.journal, do_nothing, NULL)
                                  : MR_OK;
}

struct waking {
    struct mr_journal_task task;
    struct mr_lane *lane; /* retained */
};

static void run_waking(struct mr_journal_task *task, struct mr_store *store)
{
    (void)store;
    struct waking *waking = mr_container_of(task, struct waking, task);
    mr_lane_wake(waking->lane, MR_WAKE_POOL);
    mr_lane_release(waking->lane);
    free(waking);
}

void mr_core_wake_after_store(struct mr_core *core, struct mr_lane *lane)
{
    struct waking *waking = core->shared.has_store ? malloc(sizeof *waking) : NULL;
    if (!waking) {
        mr_lane_wake(lane, MR_WAKE_POOL);
        return;
    }
    *waking = (struct waking){.task.run = run_waking, .lane = lane};
    mr_lane_retain(lane);
    if (mr_journal_submit(&core->shared.journal, &waking->task) != MR_OK)
        run_waking(&waking->task, NULL);
}

const char *mr_core_user_of(struct mr_link *link)
{
    return mr_conn_user_name(link);
}

mr_status mr_core_check_send(struct mr_link *link, struct mr_text destination)
{
    return mr_conn_check_send(link, destination);
}
