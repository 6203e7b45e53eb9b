/* The default store: one SQLite file in a data folder, with a write-ahead log and full sync. */
#include "store/sqlite.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "store/damage.h"
#include "store/open.h"

enum {
    MIB = (1 << 20) / MR_SQLITE_PAGE_SIZE, /* in pages */
    QUIET_MS = 2000,
    RETRY_MS = 10000,
    SWEEP_PAUSE_MS = 5
};

static struct mr_sqlite *sqlite_of(struct mr_store *store)
{
    return mr_container_of(store, struct mr_sqlite, store);
}

static const char *column_string(struct mr_sqlite *self, sqlite3_stmt *statement, int column)
{
    if (sqlite3_column_type(statement, column) == SQLITE_NULL)
        return NULL;
    const char *string = (const char *)sqlite3_column_text(statement, column);
    mr_sqlite_check(self, string ? SQLITE_OK : SQLITE_NOMEM);
    return string;
}

static mr_status list_queues(struct mr_store *store, mr_stored_queue_visitor *visit, void *context,
                             int64_t *high_water)
{
    struct mr_sqlite *self = sqlite_of(store);
    *high_water = self->high_water;
    sqlite3_stmt *list = self->statements[MR_SQL_LIST_QUEUES];
    while (mr_sqlite_next(self, list)) {
        struct mr_stored_queue queue = {
            .id = sqlite3_column_int64(list, 0),
            .destination = column_string(self, list, 1),
            .client_id = column_string(self, list, 2),
            .durable_name = column_string(self, list, 3),
            .selector = column_string(self, list, 4),
            .no_local = sqlite3_column_int(list, 5),
            .ready_rows = sqlite3_column_int64(list, 6),
            .due_rows = sqlite3_column_int64(list, 7),
            .transient = sqlite3_column_int(list, 8),
            .delivered_below = sqlite3_column_int64(list, 9),
            .next_expiry = sqlite3_column_int64(list, 10),
        };
        mr_sqlite_count_unpurged(self, &queue);
        if (!queue.destination)
            mr_sqlite_damaged(self, "a queue has no destination");
        if (self->status == MR_OK)
            self->status = visit(&queue, context);
    }
    return mr_sqlite_outcome(self);
}

static void count_pages(struct mr_sqlite *self)
{
    int64_t pages = mr_sqlite_ask(self, MR_SQL_PAGE_COUNT);
    int64_t free_pages = mr_sqlite_ask(self, MR_SQL_FREE_PAGE_COUNT);
    if (self->status == MR_OK) {
        self->pages = pages;
        self->free_pages = free_pages;
    }
}

/* The broker's own rows have no destination. A large acknowledgement needs them to make room. */
static bool adds_a_message(const struct mr_change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (changes[i].kind == MR_CHANGE_ADD &&
            mr_payload_field(changes[i].row.payload, MR_FIELD_DESTINATION).data)
            return true;
    return false;
}

static void roll_back(struct mr_sqlite *self)
{
    if (!sqlite3_get_autocommit(self->database))
        sqlite3_exec(self->database, "ROLLBACK", NULL, NULL, NULL);
    /* If it is the log that cannot grow, this lets the next commit start it again. */
    sqlite3_wal_checkpoint_v2(self->database, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL);
}

void mr_sqlite_begin(struct mr_sqlite *self)
{
    self->numbered = false;
    self->failed_pack = 0;
    self->sweep_rows = MR_SWEEP_ROWS;
    self->sweep_bytes = MR_SWEEP_BYTES;
    mr_sqlite_ask(self, MR_SQL_BEGIN);
}

/* Without the note, only the log itself can show that commits are missing. */
static void note_commit(struct mr_sqlite *self)
{
    if (self->note < 0)
        self->note = mr_folder_open_file(&self->folder, MR_NOTE_FILE);
    if (!mr_note_write(self->note, self->last_commit) && mr_log_gate_pass(&self->note_gate))
        mr_log(MR_LOG_WARNING, "cannot write %s/" MR_NOTE_FILE, self->folder.path);
}

/* A commit's number goes in a queue if it changes one, which spares the log a page. */
void mr_sqlite_end(struct mr_sqlite *self, int64_t high_water, bool adds_messages)
{
    int64_t pages = self->pages, free_pages = self->free_pages;
    if (!self->numbered || high_water != self->high_water)
        mr_sqlite_run(self, MR_SQL_SET_BROKER, high_water, self->last_commit + 1);
    count_pages(self); /* here, so that nothing can fail after the commit */
    int64_t new_pages = self->pages - pages + mr_space_needed(self);
    if (new_pages > 0 && adds_messages)
        mr_sqlite_check_room(self, new_pages);
    mr_sqlite_ask(self, MR_SQL_COMMIT);
    mr_body_uploads_conclude(&self->uploads, self->status == MR_OK);
    if (self->status == MR_OK) {
        self->high_water = high_water;
        self->last_commit++;
        note_commit(self);
        mr_space_note_commit(self);
    } else {
        roll_back(self);
        self->pages = pages;
        self->free_pages = free_pages;
    }
    self->trim_at = mr_steady_ms() + QUIET_MS;
}

/* True if the commit failed to free a damaged pack, which from now on is left alone. */
static bool pin_failed_pack(struct mr_sqlite *self, int64_t first_new_pack)
{
    bool is_new = self->failed_pack >= first_new_pack ||
                  mr_body_uploads_have(&self->uploads, self->failed_pack);
    if (is_new || !mr_sqlite_pass_over_damage(self))
        return false;
    mr_report_damage(&self->store, 0, "pack %lld cannot be freed, and is left as it is",
                     (long long)self->failed_pack);
    mr_pack_pin(self, self->failed_pack);
    return self->status == MR_OK;
}

static mr_status give_up_rebuilding(struct mr_sqlite *self)
{
    self->next_rebuild_allowed = MR_NEVER;
    return mr_sqlite_outcome(self);
}

/* Unless `swept` is NULL, the commit takes the sweep a slice further, to there. */
static mr_status transact(struct mr_sqlite *self, const struct mr_change *changes, size_t count,
                          int64_t high_water, struct mr_sweep *swept)
{
    for (bool again = true, rebuilt = false; again;) {
        int64_t first_new_pack = self->next_pack;
        mr_sqlite_begin(self);
        mr_sqlite_apply(self, changes, count);
        if (swept && self->loose_pack)
            mr_parts_delete(self, self->loose_pack);
        else if (swept)
            *swept = mr_sqlite_sweep(self, self->sweep);
        mr_sqlite_end(self, high_water, adds_a_message(changes, count));
        if (self->failed_pack)
            again = pin_failed_pack(self, first_new_pack);
        else if (rebuilt && self->met_damage) /* so the damage is not in the entries */
            return give_up_rebuilding(self);
        else
            again = rebuilt = mr_sqlite_repair(self);
    }
    return mr_sqlite_outcome(self);
}

/* If this fails, the next commit tries again. */
static void resize_cache(struct mr_sqlite *self)
{
    char sql[64];
    sqlite3_snprintf(sizeof sql, sql, "PRAGMA cache_size = -%lld",
                     (long long)(self->store.cache_size >> 10));
    if (sqlite3_exec(self->database, sql, NULL, NULL, NULL) == SQLITE_OK)
        self->cache_size = self->store.cache_size;
}

static mr_status commit(struct mr_store *store, const struct mr_change *changes, size_t count,
                        int64_t high_water)
{
    if (sqlite_of(store)->cache_size != store->cache_size)
        resize_cache(sqlite_of(store));
    return transact(sqlite_of(store), changes, count, high_water, NULL);
}

static mr_status upload_part(struct mr_store *store, struct mr_payload *payload, bool *was_done)
{
    struct mr_sqlite *self = sqlite_of(store);
    struct mr_body_upload *upload;
    mr_status status = mr_body_uploads_get(&self->uploads, payload, &upload);
    *was_done = status == MR_OK && upload->written == mr_part_count(payload);
    if (status != MR_OK || *was_done)
        return status;
    if (self->cache_size != store->cache_size)
        resize_cache(self);
    /* A body that cannot fit must not first take the room that others' sends need. */
    int64_t new_pages =
        (mr_part_count(payload) - upload->written) * (MR_PART_SIZE / MR_SQLITE_PAGE_SIZE) -
        (self->free_pages - self->space.holes);
    if (new_pages > 0)
        mr_sqlite_check_room(self, new_pages);
    mr_sqlite_begin(self);
    mr_parts_put_next(self, upload);
    mr_sqlite_end(self, self->high_water, true);
    upload->written += self->status == MR_OK;
    /* Others wait while the log is copied, so it is kept short. A failure only leaves it longer. */
    if (self->status == MR_OK && upload->written % MR_PARTS_IN_A_STEP == 0)
        sqlite3_wal_checkpoint_v2(self->database, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    return mr_sqlite_outcome(self);
}

static void cancel_upload(struct mr_store *store, const struct mr_payload *payload)
{
    store->sweeping |= mr_body_uploads_cancel(&sqlite_of(store)->uploads, payload);
}

static int64_t size_in_use(struct mr_store *store)
{
    struct mr_sqlite *self = sqlite_of(store);
    return (self->pages - self->free_pages) * MR_SQLITE_PAGE_SIZE;
}

/*
 * Compacting shortens the file, but rewrites all that is in use and frees the rest while commits
 * wait. So it is done only when both are little, unless there is no other way to give space back.
 */
static bool worth_compacting(const struct mr_sqlite *self)
{
    int64_t in_use = self->pages - self->free_pages;
    bool is_quick =
        in_use <= (int64_t)4 * MIB && self->free_pages - self->space.holes <= (int64_t)32 * MIB;
    return (is_quick || (self->space.unsupported && in_use <= (int64_t)256 * MIB)) &&
           self->free_pages > in_use + MIB / 4 && !self->cannot_compact &&
           mr_list_is_empty(&self->backups);
}

int mr_sqlite_checkpoint(struct mr_sqlite *self, int mode)
{
    int pages = 0;
    mr_sqlite_check(self, sqlite3_wal_checkpoint_v2(self->database, NULL, mode, &pages, NULL));
    return pages;
}

/*
 * A mere pause leaves the log its length, because a sync that must also record a new length takes
 * nearly twice as long. It is cut only after a backlog or an outsize commit.
 */
static mr_status trim(struct mr_sqlite *self)
{
    bool compact = worth_compacting(self);
    if (compact) {
        mr_sqlite_ask(self, MR_SQL_COMPACT);
        self->cannot_compact = self->met_damage;
        count_pages(self);
        mr_space_note_commit(self);
    }
    if (compact || mr_sqlite_checkpoint(self, SQLITE_CHECKPOINT_RESTART) > 32 * MIB)
        mr_sqlite_checkpoint(self, SQLITE_CHECKPOINT_TRUNCATE);
    return mr_sqlite_outcome(self);
}

/* Loose parts go first, so that a long purge of huge messages makes room as it goes. */
static void find_sweep(struct mr_sqlite *self)
{
    if (!self->sweep.queue)
        self->sweep.queue = mr_sqlite_ask(self, MR_SQL_FIND_PURGED);
    self->loose_pack = mr_parts_find_loose(self);
    if (self->status == MR_OK)
        self->store.sweeping = self->sweep.queue || self->loose_pack;
}

static mr_status sweep(struct mr_sqlite *self)
{
    find_sweep(self);
    if (!self->sweep.queue && !self->loose_pack)
        return mr_sqlite_outcome(self);
    struct mr_sweep swept = self->sweep;
    mr_status status = transact(self, NULL, 0, self->high_water, &swept);
    if (status != MR_OK)
        return status;
    self->sweep = swept;
    find_sweep(self);
    return mr_sqlite_outcome(self);
}

static mr_status trim_if_quiet(struct mr_sqlite *self, bool idle, int64_t *again_in)
{
    int64_t now = mr_steady_ms();
    mr_status status = MR_OK;
    if (idle && now >= self->trim_at && now >= self->next_trim_allowed) {
        status = trim(self);
        if (status == MR_OK)
            self->trim_at = MR_NEVER;
        else
            self->next_trim_allowed = now + RETRY_MS;
    }
    *again_in = self->trim_at == MR_NEVER ? MR_NEVER
                : self->trim_at > now     ? self->trim_at - now
                                          : QUIET_MS;
    return status;
}

/* Each call does at most one slice of each job, so that commits wait little. */
static mr_status maintain(struct mr_store *store, bool idle, int64_t *again_in)
{
    struct mr_sqlite *self = sqlite_of(store);
    *again_in = MR_NEVER;
    if (store->inspector)
        return MR_OK;
    int64_t holes = self->space.holes, space_in = mr_space_maintain(self);
    mr_status status = mr_sqlite_outcome(self), next = MR_OK;
    if (self->space.holes > holes) { /* it may be worth compacting now */
        self->trim_at = self->trim_at == MR_NEVER ? mr_steady_ms() + QUIET_MS : self->trim_at;
    } else if (store->sweeping) {
        next = sweep(self);
        *again_in = next == MR_OK ? SWEEP_PAUSE_MS : RETRY_MS;
    } else {
        next = trim_if_quiet(self, idle, again_in);
    }
    *again_in = space_in < *again_in ? space_in : *again_in;
    return next != MR_OK ? next : status;
}

static void close_store(struct mr_store *store)
{
    struct mr_sqlite *self = sqlite_of(store);
    mr_sqlite_abandon_backups(self);
    for (size_t i = 0; i < MR_SQL_STATEMENT_COUNT; i++)
        sqlite3_finalize(self->statements[i]);
    sqlite3_close(self->database);
    if (self->space.file >= 0)
        close(self->space.file);
    if (self->note >= 0)
        close(self->note);
    mr_folder_close(&self->folder);
    mr_idmap_free(&self->pinned);
    mr_buffer_free(&self->slots);
    mr_buffer_free(&self->bodies);
    mr_buffer_free(&self->released);
    mr_body_uploads_free(&self->uploads);
    free(self);
}

static const struct mr_store_ops sqlite_ops = {
    .list = list_queues,
    .commit = commit,
    .upload = upload_part,
    .cancel_upload = cancel_upload,
    .read = mr_sqlite_read,
    .find_expired = mr_sqlite_find_expired,
    .size = size_in_use,
    .maintain = maintain,
    .backup = mr_sqlite_backup,
    .close = close_store,
};

mr_status mr_sqlite_open(const struct mr_store_place *place, struct mr_store **out)
{
    struct mr_sqlite *self = calloc(1, sizeof *self);
    if (!self)
        return mr_out_of_memory();
    self->store.ops = &sqlite_ops;
    self->store.inspector = place->inspector;
    self->note = self->space.file = -1;
    mr_list_init(&self->backups);
    atomic_init(&self->store.held_until, MR_NEVER);
    self->trim_at = mr_steady_ms() + QUIET_MS;

    self->status = mr_folder_open(place->location, place->create, &self->folder);
    if (self->status == MR_OK)
        mr_sqlite_open_file(self, place->create);
    mr_sqlite_ask(self, MR_SQL_DROP_TRANSIENT);
    find_sweep(self);
    if (!place->inspector)
        count_pages(self);

    mr_status status = mr_sqlite_outcome(self);
    if (status != MR_OK) {
        close_store(&self->store);
        return status;
    }
    if (!place->inspector) {
        mr_space_open(self);
        mr_folder_sign(&self->folder, place->broker_name);
    }
    *out = &self->store;
    return MR_OK;
}
