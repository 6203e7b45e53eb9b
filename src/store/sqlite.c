/* The default store: one SQLite file in a data folder, with a write-ahead log and full sync. */
#include "store/sqlite.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "store/open.h"

enum {
    MIB = (1 << 20) / MR_SQLITE_PAGE_SIZE, /* in pages */
    QUIET_MS = 2000,
    RETRY_MS = 10000,
    SWEEP_ROWS = 1024,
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

static mr_status list_shelves(struct mr_store *store, mr_shelf_visitor *visit, void *context,
                              int64_t *high_water)
{
    struct mr_sqlite *self = sqlite_of(store);
    *high_water = mr_sqlite_ask(self, MR_SQL_GET_HIGH_WATER);
    sqlite3_stmt *list = self->statements[MR_SQL_LIST_SHELVES];
    while (mr_sqlite_next(self, list)) {
        struct mr_shelf shelf = {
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
        };
        if (!shelf.destination)
            mr_sqlite_damaged(self, "a shelf has no destination");
        if (self->status == MR_OK)
            self->status = visit(&shelf, context);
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

static bool adds_a_message(const struct mr_change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (changes[i].kind == MR_CHANGE_ADD)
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

static mr_status commit(struct mr_store *store, const struct mr_change *changes, size_t count,
                        int64_t high_water)
{
    struct mr_sqlite *self = sqlite_of(store);
    int64_t pages = self->pages, free_pages = self->free_pages;
    mr_sqlite_ask(self, MR_SQL_BEGIN);
    mr_sqlite_apply(self, changes, count);
    mr_sqlite_run(self, MR_SQL_SET_HIGH_WATER, high_water);
    count_pages(self); /* here, so that nothing can fail after the commit */
    if (self->pages > pages && adds_a_message(changes, count))
        mr_sqlite_check_room(self, self->pages - pages);
    mr_sqlite_ask(self, MR_SQL_COMMIT);
    if (self->status != MR_OK) {
        roll_back(self);
        self->pages = pages;
        self->free_pages = free_pages;
    } else {
        self->high_water = high_water;
    }
    self->trim_at = mr_steady_ms() + QUIET_MS;
    return mr_sqlite_outcome(self);
}

/* Returns the size of the payload as stored. */
static size_t read_row(struct mr_sqlite *self, sqlite3_stmt *entry, struct mr_pack_reader *reader,
                       struct mr_row *out)
{
    *out = (struct mr_row){
        .key = {sqlite3_column_int64(entry, 2), sqlite3_column_int64(entry, 3)},
        .arrived = sqlite3_column_int64(entry, 4),
        .deliveries = (uint32_t)sqlite3_column_int64(entry, 5),
        .failures = (uint32_t)sqlite3_column_int64(entry, 6),
    };
    struct mr_place place = {sqlite3_column_int64(entry, 0), sqlite3_column_int64(entry, 1)};
    struct mr_text bytes = mr_pack_read(self, reader, place);
    if (self->status == MR_OK)
        self->status = mr_payload_decode(bytes, &out->payload);
    return bytes.size;
}

static mr_status read_page(struct mr_store *store, const struct mr_page_request *request,
                           struct mr_row *rows, size_t *count, bool *more)
{
    struct mr_sqlite *self = sqlite_of(store);
    sqlite3_stmt *entry = mr_sqlite_query(self, MR_SQL_READ_ENTRIES, request->shelf,
                                          request->from.rank, request->from.serial);
    struct mr_pack_reader reader = {0};
    size_t found = 0, bytes = 0;
    *more = false;
    while (!*more && mr_sqlite_next(self, entry) &&
           sqlite3_column_int64(entry, 2) < request->rank_limit) {
        *more = found == request->max_rows || bytes > request->max_bytes;
        if (!*more)
            bytes += read_row(self, entry, &reader, &rows[found++]);
    }
    mr_pack_end_reading(self);
    sqlite3_reset(entry);

    while (self->status != MR_OK && found > 0)
        mr_payload_release(rows[--found].payload);
    *count = found;
    return mr_sqlite_outcome(self);
}

static int64_t size_in_use(struct mr_store *store)
{
    struct mr_sqlite *self = sqlite_of(store);
    return (self->pages - self->free_pages) * MR_SQLITE_PAGE_SIZE;
}

/*
 * Compacting rewrites all that is in use while commits wait, so it is done only when that is
 * little, and less than it frees. Until then free pages are reused. SQLite's incremental vacuum
 * would not hold commits up, but it searches the whole free list for each page that it moves.
 */
static bool worth_compacting(const struct mr_sqlite *self, bool quiet)
{
    int64_t in_use = self->pages - self->free_pages;
    return quiet ? in_use <= (int64_t)256 * MIB && self->free_pages > in_use + MIB / 4
                 : in_use <= (int64_t)16 * MIB && self->free_pages > (int64_t)128 * MIB;
}

/* Empties the log into the database, and returns how many pages it held. */
static int checkpoint(struct mr_sqlite *self, int mode)
{
    int pages = 0;
    mr_sqlite_check(self, sqlite3_wal_checkpoint_v2(self->database, NULL, mode, &pages, NULL));
    return pages;
}

/*
 * A mere pause leaves the log its length, because a sync that must also record a new length takes
 * nearly twice as long. It is cut only after a backlog or an outsize commit.
 */
static mr_status trim(struct mr_sqlite *self, bool compact)
{
    if (compact) {
        mr_sqlite_ask(self, MR_SQL_COMPACT);
        count_pages(self);
    }
    if (compact || checkpoint(self, SQLITE_CHECKPOINT_RESTART) > 32 * MIB)
        checkpoint(self, SQLITE_CHECKPOINT_TRUNCATE);
    return mr_sqlite_outcome(self);
}

/* Deletes a slice of a dropped shelf, so that other commits wait little. */
static mr_status sweep(struct mr_sqlite *self)
{
    struct mr_change *changes = calloc(SWEEP_ROWS, sizeof *changes);
    if (!changes)
        return mr_out_of_memory();
    size_t count = 0;
    sqlite3_stmt *entry = mr_sqlite_query(self, MR_SQL_READ_ENTRIES, self->dropped, 0, 0);
    while (count < SWEEP_ROWS && mr_sqlite_next(self, entry))
        changes[count++] = (struct mr_change){
            MR_CHANGE_REMOVE, self->dropped,
            .old_key = {sqlite3_column_int64(entry, 2), sqlite3_column_int64(entry, 3)}};
    sqlite3_reset(entry);
    bool last = count < SWEEP_ROWS;
    if (last)
        changes[count++] = (struct mr_change){.kind = MR_CHANGE_DROP, .shelf = self->dropped};
    mr_status status = commit(&self->store, changes, count, self->high_water);
    free(changes);
    if (status != MR_OK || !last)
        return status;
    self->dropped = mr_sqlite_ask(self, MR_SQL_FIND_DROPPED);
    return mr_sqlite_outcome(self);
}

static mr_status maintain(struct mr_store *store, bool idle, int64_t *again_in)
{
    struct mr_sqlite *self = sqlite_of(store);
    if (self->dropped) {
        mr_status swept = sweep(self);
        *again_in = swept == MR_OK ? SWEEP_PAUSE_MS : RETRY_MS;
        return swept;
    }
    int64_t now = mr_steady_ms();
    bool quiet = idle && now >= self->trim_at;
    bool compact = worth_compacting(self, quiet);
    mr_status status = MR_OK;
    if ((quiet || compact) && now >= self->next_trim_allowed) {
        status = trim(self, compact);
        if (status != MR_OK)
            self->next_trim_allowed = now + RETRY_MS;
        else if (quiet)
            self->trim_at = MR_NEVER;
    }
    *again_in = self->trim_at == MR_NEVER ? MR_NEVER
                : self->trim_at > now     ? self->trim_at - now
                                          : QUIET_MS;
    return status;
}

static void close_store(struct mr_store *store)
{
    struct mr_sqlite *self = sqlite_of(store);
    for (size_t i = 0; i < MR_SQL_STATEMENT_COUNT; i++)
        sqlite3_finalize(self->statements[i]);
    sqlite3_close(self->database);
    mr_folder_close(&self->folder);
    mr_buffer_free(&self->slots);
    mr_buffer_free(&self->bodies);
    mr_buffer_free(&self->released);
    free(self);
}

static const struct mr_store_ops sqlite_ops = {
    .list = list_shelves,
    .commit = commit,
    .read = read_page,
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
    atomic_init(&self->store.held_until, MR_NEVER);
    self->trim_at = mr_steady_ms() + QUIET_MS;

    self->status = mr_folder_open(place->location, place->create, &self->folder);
    if (self->status == MR_OK)
        mr_sqlite_open_file(self, place->create);
    self->next_pack = mr_sqlite_ask(self, MR_SQL_LAST_PACK) + 1;
    self->high_water = mr_sqlite_ask(self, MR_SQL_GET_HIGH_WATER);
    mr_sqlite_ask(self, MR_SQL_DROP_TRANSIENT);
    self->dropped = mr_sqlite_ask(self, MR_SQL_FIND_DROPPED);
    count_pages(self);

    mr_status status = mr_sqlite_outcome(self);
    if (status != MR_OK) {
        close_store(&self->store);
        return status;
    }
    mr_folder_sign(&self->folder, place->broker_name);
    *out = &self->store;
    return MR_OK;
}
