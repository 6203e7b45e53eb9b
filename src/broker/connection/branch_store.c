/*
 * Prepared XA branches in the store. They share one queue, in which each has a run of rows with
 * consecutive serials: a head, and then its persistent sends. The head names the rows that the
 * branch has acknowledged, which stay in their own queues. Only ordinary rows are used, so slices,
 * checksums, backups and copies need nothing more, in any kind of store.
 *
 * A head is a payload without a destination, whose fields are used as the names below say.
 */
#include <stdio.h>
#include <stdlib.h>

#include "broker/connection/branch.h"
#include "store/rows.h"
#include "store/stage.h"

#define BRANCH_QUEUE "prepared XA branches"

#define XID_FIELD   MR_FIELD_ID
#define USER_FIELD  MR_FIELD_CORRELATION_ID
#define STATE_FIELD MR_FIELD_TYPE

static const char *const state_names[] = {[MR_BRANCH_PREPARED] = "prepared",
                                          [MR_BRANCH_FORCED_COMMIT] = "committed",
                                          [MR_BRANCH_FORCED_ROLLBACK] = "rolled back"};

static void after_definition(struct mr_write *write, bool committed)
{
    (void)write, (void)committed; /* the branches own it */
}

static mr_status define_locked(struct mr_branches *branches)
{
    struct mr_write *write = &branches->definition;
    struct mr_change change = {MR_CHANGE_DEFINE, branches->queue.id,
                               .definition = &branches->queue};
    mr_buffer_free(&write->changes);
    *write = (struct mr_write){.must_commit = true, .finish = after_definition};
    mr_status status = mr_buffer_append(&write->changes, &change, sizeof change)
                           ? mr_journal_write(&branches->shared->journal, write)
                           : mr_out_of_memory();
    branches->defined = status == MR_OK;
    return status;
}

static void change_row(const struct mr_branches *branches, struct mr_update *update, int64_t serial,
                       struct mr_payload *added)
{
    struct mr_change change = {added ? MR_CHANGE_ADD : MR_CHANGE_REMOVE, branches->queue.id,
                               .old_key = {0, serial}, .row = {{0, serial}, added}};
    update->barrier = true;
    update->barrier_queue = branches->queue.id;
    mr_update_add_change(update, &change);
}

static bool must_last(const struct mr_work_send *send)
{
    return mr_payload_is(send->payload, MR_TRAIT_PERSISTENT) &&
           !mr_destination_definition(send->destination)->temporary;
}

static mr_status make_head(const struct mr_branch *branch, const struct mr_work *work,
                           enum mr_branch_state state, int64_t sends, struct mr_payload **out)
{
    struct mr_buffer acknowledged = {0};
    const struct mr_unacked *items = mr_buffer_items(&work->unacked, struct mr_unacked);
    for (size_t i = 0; i < mr_work_ack_count(work); i++)
        if (items[i].entry.stored)
            mr_stage_list_row(&acknowledged,
                              mr_destination_definition(items[i].destination)->stored.id,
                              items[i].entry.row.key);
    struct mr_draft draft = {
        .envelope = {.timestamp = branch->prepared_at, .group_sequence = (int32_t)sends},
        .fields = {[XID_FIELD] = mr_text_of(branch->xid),
                   [USER_FIELD] = mr_text_of(branch->user),
                   [STATE_FIELD] = mr_text_of(state_names[state]),
                   [MR_FIELD_BODY] = mr_buffer_text(&acknowledged)}};
    mr_status status = acknowledged.failed ? mr_out_of_memory() : mr_payload_create(&draft, out);
    mr_buffer_free(&acknowledged);
    return status;
}

mr_status mr_branch_write(struct mr_branches *branches, const struct mr_branch *branch,
                          enum mr_branch_state state, struct mr_update *update,
                          struct mr_branch_rows *out)
{
    static const struct mr_work no_work;
    if (!branches->shared->has_store)
        return MR_OK;
    pthread_mutex_lock(&branches->lock);
    mr_status status = branches->defined ? MR_OK : define_locked(branches);
    pthread_mutex_unlock(&branches->lock);

    const struct mr_work *work = state == MR_BRANCH_PREPARED ? &branch->work : &no_work;
    const struct mr_work_send *sends = mr_buffer_items(&work->sends, struct mr_work_send);
    int64_t lasting = 0;
    for (size_t i = 0; i < mr_work_send_count(work); i++)
        lasting += must_last(&sends[i]);
    if (status == MR_OK)
        status = make_head(branch, work, state, lasting, &out->head);
    if (status != MR_OK)
        return status;

    out->count = 1 + lasting;
    out->first = mr_sequence_take(&branches->shared->sequence, (size_t)out->count);
    int64_t serial = out->first;
    change_row(branches, update, serial++, out->head);
    for (size_t i = 0; i < mr_work_send_count(work); i++)
        if (must_last(&sends[i]))
            change_row(branches, update, serial++, sends[i].payload);
    return MR_OK;
}

void mr_branch_erase(struct mr_branches *branches, const struct mr_branch *branch,
                     struct mr_update *update)
{
    for (int64_t i = 0; i < branch->rows; i++)
        change_row(branches, update, branch->first_row + i, NULL);
}

bool mr_branches_adopt(struct mr_branches *branches, const struct mr_stored_queue *queue)
{
    if (strcmp(queue->destination, BRANCH_QUEUE) != 0)
        return false;
    branches->queue.id = queue->id;
    branches->defined = true;
    return true;
}

/* The start of a broker. No client is connected yet, and no page can be read meanwhile. */
struct loader {
    struct mr_branches *branches;
    struct mr_store *store;
    struct mr_buffer all;         /* the destinations, retained, once there is a row */
    struct mr_idmap destinations; /* those, by their ids in the store */
    struct mr_branch *branch;     /* the latest */
    bool is_headless;
};

static mr_status hold_acknowledged(struct loader *loader, struct mr_text list)
{
    struct mr_work *work = &loader->branch->work;
    for (struct mr_row_name name; mr_stage_next_row(&list, &name);) {
        struct mr_destination *queue = mr_idmap_get(&loader->destinations, (uint64_t)name.queue);
        struct mr_unacked held;
        mr_status status = MR_ENOTFOUND;
        if (queue)
            status = mr_work_reserve(work, 0, 1)
                         ? mr_held_restore(queue, loader->store, name.key, &held)
                         : mr_out_of_memory();
        if (status == MR_OK)
            mr_work_add_deliveries(work, NULL, 0, &held, 1);
        else if (status != MR_ENOTFOUND) /* the row may have been purged, or its queue deleted */
            return status;
        if ((status = mr_store_keep_lease(loader->store)) != MR_OK) /* each row takes a read */
            return status;
    }
    return MR_OK;
}

static mr_status add_branch(struct loader *loader, const char *xid, const char *user,
                            int64_t first_row)
{
    pthread_mutex_lock(&loader->branches->lock);
    loader->branch = mr_branch_add_locked(loader->branches, xid, user);
    pthread_mutex_unlock(&loader->branches->lock);
    if (!loader->branch)
        return mr_out_of_memory();
    loader->branch->state = MR_BRANCH_PREPARED;
    loader->branch->first_row = first_row;
    return MR_OK;
}

static mr_status load_head(struct loader *loader, const struct mr_row *row)
{
    const struct mr_payload *head = row->payload;
    mr_status status = add_branch(loader, mr_payload_field(head, XID_FIELD).data,
                                  mr_payload_field(head, USER_FIELD).data, row->key.serial);
    if (status != MR_OK)
        return status;
    struct mr_branch *branch = loader->branch;
    for (enum mr_branch_state state = MR_BRANCH_PREPARED; state < MR_BRANCH_OVER; state++)
        if (mr_text_equal(mr_payload_field(head, STATE_FIELD), mr_text_of(state_names[state])))
            branch->state = state;
    branch->prepared_at = head->envelope.timestamp;
    branch->rows = 1 + (int64_t)head->envelope.group_sequence;
    loader->is_headless = false;
    return hold_acknowledged(loader, mr_payload_field(head, MR_FIELD_BODY));
}

/* Sends whose head was damaged become a branch of their own, for an operator to decide. */
static mr_status adopt_orphan(struct loader *loader, int64_t serial)
{
    struct mr_branch *latest = loader->branch;
    if (!latest || !loader->is_headless || serial != latest->first_row + latest->rows) {
        char xid[MR_ID_SIZE];
        (void)snprintf(xid, sizeof xid, "damaged-%lld", (long long)serial);
        mr_log(MR_LOG_ERROR, "the record of an XA branch is lost: its sends are listed as %s", xid);
        mr_status status = add_branch(loader, xid, NULL, serial);
        if (status != MR_OK)
            return status;
    }
    loader->is_headless = true;
    loader->branch->rows++;
    return MR_OK;
}

static mr_status index_destinations(struct loader *loader)
{
    struct mr_buffer *all = &loader->all;
    mr_registry_list(loader->branches->shared->registry, (struct mr_text){0}, all);
    bool indexed = !all->failed;
    for (size_t i = 0; indexed && i < mr_buffer_count(all, struct mr_destination *); i++) {
        struct mr_destination *destination = mr_buffer_items(all, struct mr_destination *)[i];
        indexed =
            mr_idmap_put(&loader->destinations,
                         (uint64_t)mr_destination_definition(destination)->stored.id, destination);
    }
    return indexed ? MR_OK : mr_out_of_memory();
}

static mr_status load_row(const struct mr_row *row, void *context)
{
    struct loader *loader = context;
    if (!loader->branch && index_destinations(loader) != MR_OK)
        return MR_ENOMEM;
    if (!mr_payload_field(row->payload, MR_FIELD_DESTINATION).data)
        return mr_payload_field(row->payload, XID_FIELD).data
                   ? load_head(loader, row)
                   : mr_fail(MR_ESTORE, "the store is damaged: an XA branch has no id");
    const struct mr_branch *latest = loader->branch;
    bool has_head = latest && row->key.serial < latest->first_row + latest->rows;
    mr_status status = has_head ? MR_OK : adopt_orphan(loader, row->key.serial);
    if (status != MR_OK)
        return status;
    struct mr_branches *branches = loader->branches;
    if (!mr_work_reserve(&loader->branch->work, 1, 0))
        return mr_out_of_memory();
    pthread_mutex_lock(&branches->lock);
    mr_work_add_send(&loader->branch->work, &branches->shared->memory, NULL, row->payload);
    mr_branch_recount_locked(branches, loader->branch);
    pthread_mutex_unlock(&branches->lock);
    return MR_OK;
}

mr_status mr_branches_load(struct mr_branches *branches, struct mr_store *store)
{
    branches->queue.destination = BRANCH_QUEUE;
    if (!branches->defined) {
        branches->queue.id = mr_shared_next_number(branches->shared);
        return MR_OK;
    }
    struct loader loader = {.branches = branches, .store = store};
    mr_status status = mr_store_each_row(store, branches->queue.id, 0, load_row, &loader);
    for (size_t i = 0; i < mr_buffer_count(&loader.all, struct mr_destination *); i++)
        mr_destination_release(mr_buffer_items(&loader.all, struct mr_destination *)[i]);
    mr_buffer_free(&loader.all);
    mr_idmap_free(&loader.destinations);
    if (status == MR_OK && branches->by_xid.count > 0)
        mr_log(MR_LOG_INFO, "%zu XA branches await their transaction managers",
               branches->by_xid.count);
    return status;
}
