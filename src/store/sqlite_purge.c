/*
 * A purge or a drop deletes one slice of a queue in its own commit. If rows are left, the queue's
 * row hides them, and upkeep sweeps them away a slice at a time. A queue's stored counts include
 * its hidden rows, so the checks for lost entries hold throughout.
 */
#include "store/sqlite.h"

struct purge {
    int64_t queue;
    int64_t below; /* INT64_MAX takes every row */
    int64_t kind;
};

/* `queue` is 0 if there is no such queue. */
static struct purge load_purge(struct mr_sqlite *self, int64_t queue)
{
    struct purge purge = {0};
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_PURGED, queue);
    if (mr_sqlite_next(self, get))
        purge = (struct purge){queue, sqlite3_column_int64(get, 0), sqlite3_column_int64(get, 1)};
    sqlite3_reset(get);
    return purge;
}

int64_t mr_sqlite_purged_below(struct mr_sqlite *self, int64_t queue)
{
    return self->store.sweeping ? load_purge(self, queue).below : 0;
}

/* For MR_FIRST_DUE_RANK it counts in all later ranks too. */
static int64_t count_from(struct mr_sqlite *self, int64_t queue, int64_t rank, int64_t serial)
{
    mr_sqlite_query(self, MR_SQL_COUNT_FROM, queue, rank, serial);
    return mr_sqlite_ask(self, MR_SQL_COUNT_FROM);
}

void mr_sqlite_count_unpurged(struct mr_sqlite *self, struct mr_stored_queue *queue)
{
    int64_t below = mr_sqlite_purged_below(self, queue->id), ready = 0;
    if (!below)
        return;
    for (int64_t rank = 0; rank < MR_FIRST_DUE_RANK; rank++)
        ready += count_from(self, queue->id, rank, below);
    int64_t due = count_from(self, queue->id, MR_FIRST_DUE_RANK, below);
    /* Damaged entries are dealt with when they are read, which too high a count brings about. */
    if (self->status != MR_OK) {
        mr_sqlite_pass_over_damage(self);
        return;
    }
    queue->ready_rows = ready;
    queue->due_rows = due;
}

static bool has_budget(const struct mr_sqlite *self)
{
    return self->sweep_rows > 0 && self->sweep_bytes > 0 && self->status == MR_OK;
}

static bool takes(const struct purge *purge, const struct mr_stored *entry)
{
    return purge->below == INT64_MAX || entry->column[MR_ENTRY_SERIAL] < purge->below;
}

/* Deletes purged rows of the first rank at or after *from, and moves that on. False at the end. */
static bool delete_run(struct mr_sqlite *self, const struct purge *purge, struct mr_key *from,
                       int64_t deleted[2])
{
    sqlite3_stmt *scan =
        mr_sqlite_query(self, MR_SQL_ENTRIES_FROM, purge->queue, from->rank, from->serial);
    struct mr_stored entry;
    bool found = mr_entry_next(self, scan, &entry) && entry.column[MR_ENTRY_QUEUE] == purge->queue;
    if (!found) {
        sqlite3_reset(scan);
        return false;
    }
    struct mr_key first = {entry.column[MR_ENTRY_RANK], entry.column[MR_ENTRY_SERIAL]};
    int64_t last = -1, pack = 0;
    for (; found && takes(purge, &entry) && has_budget(self); self->sweep_rows--) {
        if (pack != entry.column[MR_ENTRY_PACK])
            self->sweep_bytes -= mr_pack_size(self, pack = entry.column[MR_ENTRY_PACK]);
        mr_pack_release(self, mr_entry_place(&entry));
        last = entry.column[MR_ENTRY_SERIAL];
        deleted[first.rank >= MR_FIRST_DUE_RANK]++;
        found = mr_entry_next(self, scan, &entry) && entry.column[MR_ENTRY_QUEUE] == purge->queue &&
                entry.column[MR_ENTRY_RANK] == first.rank;
    }
    sqlite3_reset(scan);
    if (last >= 0)
        mr_sqlite_run(self, MR_SQL_DELETE_RUN, purge->queue, first.rank, first.serial, last);
    else
        self->sweep_rows--;

    if (found && takes(purge, &entry)) {
        *from = (struct mr_key){first.rank, entry.column[MR_ENTRY_SERIAL]};
        return true;
    }
    *from = mr_stored_key_after((struct mr_key){first.rank, INT64_MAX});
    return first.rank < INT64_MAX;
}

/* Returns whether rows may be left from *from on. */
static bool delete_slice(struct mr_sqlite *self, const struct purge *purge, struct mr_key *from)
{
    int64_t deleted[2] = {0}; /* ready, due */
    bool more;
    do
        more = delete_run(self, purge, from, deleted);
    while (more && has_budget(self));
    mr_pack_settle(self);

    if (!more && purge->kind == MR_QUEUE_DROPPED) {
        mr_sqlite_run(self, MR_SQL_DELETE_QUEUE, purge->queue);
        self->numbered = false;
    } else {
        mr_sqlite_run(self, MR_SQL_SET_PURGED, purge->queue, more ? purge->below : 0, purge->kind);
        mr_sqlite_count_on_queue(self, purge->queue, -deleted[0], -deleted[1]);
    }
    return more;
}

void mr_sqlite_purge(struct mr_sqlite *self, const struct mr_change *purge_or_drop)
{
    struct purge purge = load_purge(self, purge_or_drop->queue);
    if (!purge.queue)
        return;
    if (purge_or_drop->kind == MR_CHANGE_DROP)
        purge = (struct purge){purge.queue, INT64_MAX, MR_QUEUE_DROPPED};
    else if (purge_or_drop->old_key.serial > purge.below)
        purge.below = purge_or_drop->old_key.serial;
    if (self->sweep.queue == purge.queue)
        self->sweep = (struct mr_sweep){0};
    if (delete_slice(self, &purge, &(struct mr_key){0, 0}))
        self->store.sweeping = true;
}

struct mr_sweep mr_sqlite_sweep(struct mr_sqlite *self, struct mr_sweep sweep)
{
    struct purge purge = load_purge(self, sweep.queue);
    return purge.queue && delete_slice(self, &purge, &sweep.from) ? sweep : (struct mr_sweep){0};
}
