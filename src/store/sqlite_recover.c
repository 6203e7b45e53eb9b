/*
 * Finds the rows that a bad root or interior page has cut off from SQL, and adds them to the
 * temporary tables of sqlite_inspect.c. A row's shape tells its table.
 *
 * A row that was deleted can still lie on a free page, with a good checksum. So an entry is taken
 * only if its queue is short of its count and its payload is in use. Where free pages cannot be
 * told, a row is taken only if SQL meets damage in looking for it.
 */
#include "store/damage.h"
#include "store/sqlite.h"
#include "store/sqlite_pages.h"

enum query {
    FIND_PACK,
    FIND_QUEUE,
    FIND_ENTRY,
    ADD_PACK,
    ADD_QUEUE,
    ADD_ENTRY,
    CHECK_BROKER,
    CHECK_ENTRY,
    IS_WANTED,
    QUERY_COUNT
};

static const char tables[] =
    "CREATE TEMP TABLE found_packs (id INTEGER PRIMARY KEY, slots BLOB, size INTEGER, bodies BLOB);"
    "CREATE TEMP TABLE whole_shelves (id INTEGER PRIMARY KEY)";

static const char *const query_texts[QUERY_COUNT] = {
    [FIND_PACK] = "SELECT slots FROM main.packs WHERE id = ?",
    [FIND_QUEUE] = "SELECT 1 FROM main.shelves WHERE id = ?",
    [FIND_ENTRY] = "SELECT 1 FROM main.entries WHERE shelf = ? AND rank = ? AND serial = ?",
    /* A pack only ever shrinks, so of two copies the smaller is the later. */
    [ADD_PACK] = "INSERT INTO found_packs VALUES (?1, ?2, ?4, ?3) ON CONFLICT (id) DO UPDATE"
                 " SET slots = ?2, size = ?4, bodies = ?3 WHERE ?4 < size",
    [ADD_QUEUE] =
        "WITH found (id, destination, client_id, durable_name, selector, no_local, ready_rows,"
        " due_rows, kind, delivered_below, purged_below, next_expiry, last_commit, checksum)"
        " AS (VALUES (?, ?, ?, ?, ?, ?, ?, ?, ifnull(?, 0), ifnull(?, ?15), ifnull(?11, 0),"
        " ifnull(?12, 0), ifnull(?13, 0), ?14)) INSERT OR IGNORE INTO temp.shelves"
        " SELECT * FROM found WHERE ?9 IS NULL OR checksum = " MR_QUEUE_CHECKSUM,
    [ADD_ENTRY] = "INSERT OR IGNORE INTO temp.entries VALUES (" MR_ENTRY_VALUES ")",
    [CHECK_BROKER] = "SELECT 1 WHERE checksum(?1, ?2) = ?3",
    [CHECK_ENTRY] = "SELECT " MR_ENTRY_VALUES,
    [IS_WANTED] = "SELECT 1 WHERE ?1 NOT IN whole_shelves AND NOT EXISTS"
                  " (SELECT 1 FROM temp.entries WHERE shelf = ?1 AND rank = ?2 AND serial = ?3)",
};

#define QUEUE_IS_WHOLE "ready_rows + due_rows <= (SELECT count(*) FROM entries WHERE shelf = id)"

struct recovery {
    struct mr_sqlite *self;
    struct mr_pages pages;
    sqlite3_stmt *queries[QUERY_COUNT];
    bool free_too;    /* pages that were taken for free ones are read too */
    int64_t doubtful; /* entries taken from pages that may be free */
};

static bool has_row(struct mr_sqlite *self, sqlite3_stmt *query)
{
    bool found = mr_sqlite_next(self, query);
    sqlite3_reset(query);
    return found;
}

static bool is_cut_off(struct recovery *recovery, enum query find, const int64_t *key, size_t size)
{
    bool found = has_row(recovery->self, mr_sqlite_bind_to(recovery->queries[find], key, size));
    return mr_sqlite_pass_over_damage(recovery->self) ||
           (!found && recovery->pages.free_list != MR_FREE_LIST_BROKEN);
}

/* A rowid takes the place of a first column that is NULL. */
static sqlite3_stmt *bind_cell(struct recovery *recovery, enum query query,
                               const struct mr_cell *cell)
{
    sqlite3_stmt *statement = recovery->queries[query];
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    for (int i = 0; i < cell->count; i++) {
        struct mr_text bytes = cell->bytes[i];
        int code = SQLITE_OK;
        if (cell->shape[i] == 'i')
            code = sqlite3_bind_int64(statement, i + 1, cell->numbers[i]);
        else if (cell->shape[i] == 't')
            code = sqlite3_bind_text(statement, i + 1, bytes.data, (int)bytes.size, SQLITE_STATIC);
        else if (cell->shape[i] == 'b')
            code = sqlite3_bind_blob(statement, i + 1, bytes.data, (int)bytes.size, SQLITE_STATIC);
        else if (i == 0)
            code = sqlite3_bind_int64(statement, 1, cell->rowid);
        mr_sqlite_check(recovery->self, code);
    }
    return statement;
}

static bool take_table_row(const struct mr_cell *cell, void *context)
{
    struct recovery *recovery = context;
    struct mr_sqlite *self = recovery->self;
    if (!cell->has_rowid)
        return true;
    if (strcmp(cell->shape, "nbb") == 0 && is_cut_off(recovery, FIND_PACK, &cell->rowid, 1)) {
        sqlite3_stmt *add = bind_cell(recovery, ADD_PACK, cell);
        sqlite3_bind_int64(add, 4, cell->numbers[2]);
        mr_sqlite_finish(self, add);
    } else if (recovery->free_too) {
        return self->status == MR_OK;
    } else if (strncmp(cell->shape, "nt", 2) == 0 &&
               (strcmp(cell->shape + 5, "iii") == 0 || strcmp(cell->shape + 5, "iiiiiiiii") == 0) &&
               is_cut_off(recovery, FIND_QUEUE, &cell->rowid, 1)) {
        sqlite3_stmt *add = bind_cell(recovery, ADD_QUEUE, cell);
        sqlite3_bind_int64(add, 15, self->was_killed ? self->high_water : 0);
        mr_sqlite_finish(self, add);
    } else if (!self->high_water && (strcmp(cell->shape, "i") == 0 ||
                                     (strcmp(cell->shape, "iii") == 0 &&
                                      has_row(self, bind_cell(recovery, CHECK_BROKER, cell))))) {
        self->high_water = cell->numbers[0];
        self->last_commit = cell->numbers[1];
    }
    return self->status == MR_OK;
}

static bool is_in_use(struct mr_sqlite *self, struct mr_place place)
{
    uint32_t slot[2] = {0}; /* its uses, and its size */
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_SLOTS, place.pack);
    if (mr_sqlite_next(self, get)) {
        const char *slots = sqlite3_column_blob(get, 0);
        if (slots && (uint64_t)place.slot < (size_t)sqlite3_column_bytes(get, 0) / sizeof slot)
            memcpy(slot, slots + (size_t)place.slot * sizeof slot, sizeof slot);
    }
    sqlite3_reset(get);
    mr_sqlite_pass_over_damage(self);
    return slot[0] != 0;
}

static bool take_entry(const struct mr_cell *cell, void *context)
{
    struct recovery *recovery = context;
    struct mr_sqlite *self = recovery->self;
    if (cell->has_rowid || strncmp(cell->shape, "iiiiiiii", 8) != 0)
        return true;
    struct mr_stored entry;
    sqlite3_stmt *row =
        mr_sqlite_bind_to(recovery->queries[CHECK_ENTRY], cell->numbers, MR_ENTRY_NUMBERS);
    if (mr_sqlite_next(self, row) && mr_entry_load(row, &entry) &&
        has_row(self,
                mr_sqlite_bind_to(recovery->queries[IS_WANTED], entry.column, MR_ENTRY_KEY_SIZE)) &&
        is_cut_off(recovery, FIND_ENTRY, entry.column, MR_ENTRY_KEY_SIZE) &&
        is_in_use(self, mr_entry_place(&entry))) {
        sqlite3_reset(row);
        mr_sqlite_finish(
            self, mr_sqlite_bind_to(recovery->queries[ADD_ENTRY], entry.column, MR_ENTRY_NUMBERS));
        recovery->doubtful +=
            recovery->free_too || recovery->pages.free_list == MR_FREE_LIST_BROKEN;
    }
    sqlite3_reset(row);
    return self->status == MR_OK;
}

static void scan(struct recovery *recovery, mr_cell_visitor *visit)
{
    if (recovery->self->status == MR_OK &&
        !mr_pages_scan(&recovery->pages, recovery->free_too, visit, recovery))
        mr_sqlite_check(recovery->self, SQLITE_NOMEM);
}

static void take_rows(struct recovery *recovery)
{
    scan(recovery, take_table_row);
    mr_sqlite_execute(
        recovery->self,
        "INSERT OR IGNORE INTO whole_shelves SELECT id FROM shelves WHERE " QUEUE_IS_WHOLE);
    scan(recovery, take_entry);
}

/*
 * A found pack comes first, so that a reader of it stops short of the damage. Even a large one is
 * read whole, since a blob handle would look only among the store's own packs.
 */
static void read_found_packs_too(struct mr_sqlite *self, enum mr_sql which, const char *sql)
{
    sqlite3_finalize(self->statements[which]);
    self->statements[which] = mr_sqlite_compile(self, sql);
}

#define FROM_ALL_PACKS(columns)                                                                    \
    "SELECT " columns " FROM found_packs WHERE id = ?1"                                            \
    " UNION ALL SELECT " columns " FROM main.packs WHERE id = ?1"

void mr_sqlite_recover_rows(struct mr_sqlite *self, int file)
{
    struct recovery recovery = {.self = self};
    if (!mr_pages_open(&recovery.pages, file))
        mr_sqlite_check(self, SQLITE_NOMEM);
    mr_sqlite_execute(self, tables);
    read_found_packs_too(self, MR_SQL_GET_PACK, FROM_ALL_PACKS("slots, bodies"));
    read_found_packs_too(self, MR_SQL_GET_SLOTS, FROM_ALL_PACKS("slots"));
    for (int i = 0; i < QUERY_COUNT; i++)
        recovery.queries[i] = mr_sqlite_compile(self, query_texts[i]);
    take_rows(&recovery);

    /* A payload can look like part of the free list, and so hide pages that are in use. */
    recovery.free_too = recovery.pages.free_list == MR_FREE_LIST_GUESSED &&
                        mr_sqlite_ask_once(self, "SELECT 1 FROM shelves WHERE NOT " QUEUE_IS_WHOLE);
    if (recovery.free_too)
        take_rows(&recovery);
    if (recovery.doubtful)
        mr_report_damage(&self->store, 0,
                         "the list of free pages is damaged, so up to %lld of the sound messages "
                         "may have been consumed already",
                         (long long)recovery.doubtful);
    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(recovery.queries[i]);
    mr_pages_close(&recovery.pages);
}
