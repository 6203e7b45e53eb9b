/* What an operator can do to destinations, connections and the store. */
#include "broker/inspect.h"
#include "broker/state.h"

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

mr_status mr_core_delete(struct mr_core *core, const char *name)
{
    int64_t stored_id = 0;
    mr_wakes_hold();
    mr_status status =
        mr_wakes_release_with(mr_registry_delete(core->shared.registry, name, &stored_id));
    return status == MR_OK ? await_store(core, stored_id) : status;
}

static mr_status back_up(struct mr_store *store, const void *folder)
{
    return store->ops->backup(store, folder);
}

mr_status mr_core_backup(struct mr_core *core, const char *folder)
{
    if (!core->shared.has_store)
        return mr_fail(MR_ESTORE, "this broker has no store to back up");
    return mr_journal_call(&core->shared.journal, back_up, folder);
}

mr_status mr_core_close_connection(struct mr_core *core, uint64_t id)
{
    return mr_conn_table_close(core->connections, id);
}
