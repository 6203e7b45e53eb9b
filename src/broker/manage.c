/* What an operator can do to destinations, connections and the store. */
#include <unistd.h>

#include "broker/inspect.h"
#include "broker/state.h"
#include "broker/sync_link.h"

static mr_status await_store(struct mr_core *core, int64_t stored_id)
{
    return stored_id ? mr_journal_await_queue(&core->shared.journal, stored_id) : MR_OK;
}

mr_status mr_core_purge(struct mr_core *core, const char *name, uint64_t *purged)
{
    struct mr_destination *destination;
    mr_status status = mr_registry_find(core->shared.registry, mr_text_of(name), &destination);
    if (status != MR_OK)
        return status;
    int64_t stored_id = mr_destination_definition(destination)->stored.id;
    mr_wakes_hold();
    *purged = mr_destination_purge(destination);
    mr_destination_unpin(destination);
    mr_wakes_release();
    return await_store(core, stored_id);
}

mr_status mr_core_remove_retained(struct mr_core *core, const char *names, uint64_t *removed)
{
    struct mr_buffer topics = {0};
    mr_wakes_hold();
    mr_registry_list(core->shared.registry, mr_text_of(names), &topics);
    mr_status status = topics.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; i < mr_buffer_count(&topics, struct mr_destination *); i++) {
        struct mr_destination *topic = mr_buffer_items(&topics, struct mr_destination *)[i];
        if (status == MR_OK)
            status = mr_destination_remove_retained(topic, removed);
        mr_destination_release(topic);
    }
    mr_buffer_free(&topics);
    status = mr_wakes_release_with(status);
    return status == MR_OK ? await_store(core, core->shared.retained.queue.id) : status;
}

mr_status mr_core_delete(struct mr_core *core, const char *name)
{
    int64_t stored_id = 0;
    mr_wakes_hold();
    mr_status status =
        mr_wakes_release_with(mr_registry_delete(core->shared.registry, name, &stored_id));
    return status == MR_OK ? await_store(core, stored_id) : status;
}

mr_status mr_core_each_branch(struct mr_core *core,
                              void (*visit)(const struct mr_branch_report *, void *), void *context)
{
    return mr_branches_each(mr_conn_table_branches(core->connections), visit, context);
}

mr_status mr_core_resolve_branch(struct mr_core *core, const char *xid, enum mr_branch_step step)
{
    static const struct mr_link_origin origin = {"vm", "an operator", .trusted = true};
    struct mr_branch_request branch = {step, xid, .forced = true};
    struct mr_sync_link link = {.timeout = -1};
    mr_status status = mr_sync_link_open(&link, core, &origin, NULL, NULL);
    if (status == MR_OK)
        status =
            mr_sync_link_ask(&link, (struct mr_request){MR_REQUEST_BRANCH, .branch = &branch}, 0);
    struct mr_error error;
    mr_error_save(&error, status);
    mr_sync_link_close(&link);
    return status == MR_OK ? MR_OK : mr_error_restore(&error);
}

static mr_status back_up(struct mr_store *store, const void *backup)
{
    return store->ops->backup(store, (struct mr_backup *)backup);
}

mr_status mr_core_backup(struct mr_core *core, const char *folder)
{
    if (!core->shared.has_store)
        return mr_fail(MR_ESTORE, "this broker has no store to back up");
    struct mr_backup backup = {.folder = folder, .file = -1};
    mr_status status;
    /*
     * Each step is synced here, so that the store's thread has next to nothing to sync in the end.
     * That last sync is of another descriptor, and so still reports any write that has failed.
     */
    while ((status = mr_journal_call(&core->shared.journal, back_up, &backup)) == MR_OK &&
           !backup.done)
        (void)fdatasync(backup.file);
    if (backup.file >= 0)
        close(backup.file);
    return status;
}

mr_status mr_core_close_connection(struct mr_core *core, uint64_t id)
{
    return mr_conn_table_close(core->connections, id);
}
