/* What an operator can do to destinations, connections and the store. */
#include <unistd.h>

#include "broker/inspect.h"
#include "broker/search.h"
#include "broker/state.h"
#include "broker/sync_link.h"

static mr_status await_store(struct mr_core *core, int64_t stored_id)
{
    return stored_id ? mr_journal_await_queue(&core->shared.journal, stored_id) : MR_OK;
}

mr_status mr_core_purge_source(struct mr_core *core, const struct mr_source *source,
                               uint64_t *purged)
{
    struct mr_destination *destination;
    mr_status status = mr_source_find(&core->shared, source, &destination);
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

mr_status mr_core_purge(struct mr_core *core, const char *name, uint64_t *purged)
{
    return mr_core_purge_source(core, &(struct mr_source){.destination = name}, purged);
}

static mr_status delete_durable(struct mr_registry *registry, const struct mr_source *source,
                                int64_t *stored_id)
{
    struct mr_destination *durable;
    mr_status status =
        mr_registry_find_durable(registry, source->client_id, source->durable_name, &durable);
    if (status != MR_OK)
        return status;
    *stored_id = mr_destination_definition(durable)->stored.id;
    mr_destination_unpin(durable);
    return mr_registry_drop_durable(registry, source->client_id, source->durable_name);
}

mr_status mr_core_delete_source(struct mr_core *core, const struct mr_source *source)
{
    struct mr_registry *registry = core->shared.registry;
    int64_t stored_id = 0;
    mr_wakes_hold();
    mr_status status = mr_wakes_release_with(
        source->destination ? mr_registry_delete(registry, source->destination, &stored_id)
                            : delete_durable(registry, source, &stored_id));
    return status == MR_OK ? await_store(core, stored_id) : status;
}

mr_status mr_core_delete(struct mr_core *core, const char *name)
{
    return mr_core_delete_source(core, &(struct mr_source){.destination = name});
}

mr_status mr_core_pause(struct mr_core *core, const struct mr_source *source, bool paused)
{
    struct mr_destination *destination;
    mr_status status = mr_source_find(&core->shared, source, &destination);
    if (status != MR_OK)
        return status;
    mr_wakes_hold();
    if (mr_destination_definition(destination)->kind == MR_KIND_TOPIC)
        status = mr_fail(MR_EINVAL,
                         "a topic holds no messages back: name a queue or a durable subscription");
    else
        mr_destination_pause(destination, paused);
    mr_destination_unpin(destination);
    return mr_wakes_release_with(status);
}

mr_status mr_core_retry_dead_letters(struct mr_core *core, const char *name, uint64_t limit,
                                     uint64_t *moved)
{
    struct mr_job_request request = {MR_JOB_RETRY, .query.source.destination = name,
                                     .limit = limit};
    struct mr_job_report report;
    mr_status status = mr_core_run_job(core, &request, &report);
    *moved = report.done;
    return status;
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
    return mr_sync_link_request(core, &origin,
                                (struct mr_request){MR_REQUEST_BRANCH, .branch = &branch});
}

static mr_status back_up(struct mr_store *store, const void *backup)
{
    return store->ops->backup(store, (struct mr_backup *)backup);
}

/*
 * Each step is synced here, so that the store's thread has next to nothing to sync in the end. That
 * last sync is of another descriptor, and so still reports any write that has failed.
 */
mr_status mr_backup_run(struct mr_job_work *work)
{
    struct mr_backup backup = {.folder = work->folder, .file = -1};
    mr_status status;
    for (;;) {
        status = mr_journal_call(&work->shared->journal, back_up, &backup);
        work->report.total = (uint64_t)backup.pages;
        work->report.examined = work->report.done = (uint64_t)backup.copied_pages;
        if (status != MR_OK || backup.done)
            break;
        (void)fdatasync(backup.file);
        backup.cancelled = !mr_job_goes_on(work, 0);
    }
    if (backup.file >= 0)
        close(backup.file);
    return backup.cancelled ? MR_OK : status;
}

mr_status mr_core_backup(struct mr_core *core, const char *folder)
{
    struct mr_job_request request = {MR_JOB_BACKUP, .to = folder, .limit = UINT64_MAX};
    struct mr_job_report report;
    return mr_core_run_job(core, &request, &report);
}

mr_status mr_core_close_connection(struct mr_core *core, uint64_t id)
{
    return mr_conn_table_close(core->connections, id);
}
