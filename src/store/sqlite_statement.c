/* The SQLite store's statements, prepared once, and the words for their failures. */
#include "base/error.h"
#include "store/sqlite.h"

#define LAST_NUMBER "9223372036854775807"

/* A queue's `next_expiry` only falls, until the queue has been empty. */
#define NEXT_EXPIRY "min(iif(ready_rows + due_rows = 0, " LAST_NUMBER ", next_expiry), ?5)"

static const char *const statement_texts[MR_SQL_STATEMENT_COUNT] = {
    [MR_SQL_BEGIN] = "BEGIN IMMEDIATE",
    [MR_SQL_COMMIT] = "COMMIT",
    [MR_SQL_PAGE_COUNT] = "PRAGMA page_count",
    [MR_SQL_FREE_PAGE_COUNT] = "PRAGMA freelist_count",
    [MR_SQL_COMPACT] = "VACUUM",
    [MR_SQL_SET_BROKER] =
        "UPDATE broker SET high_water = ?1, last_commit = ?2, checksum = checksum(?1, ?2)",
    [MR_SQL_LIST_QUEUES] = "SELECT id, destination, client_id, durable_name, selector, no_local,"
                           " ready_rows, due_rows, kind, delivered_below, next_expiry FROM shelves"
                           " WHERE kind < 2 ORDER BY id",
    [MR_SQL_GET_QUEUE] =
        "SELECT destination || coalesce(' for ' || client_id || ':' || durable_name, ''),"
        " ready_rows, due_rows FROM shelves WHERE id = ?",
    [MR_SQL_DEFINE_QUEUE] =
        "INSERT INTO shelves (id, no_local, destination, client_id, durable_name, selector, kind)"
        " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE SET no_local = ?2,"
        " destination = ?3, client_id = ?4, durable_name = ?5, selector = ?6",
    [MR_SQL_COUNT_ON_QUEUE] =
        "UPDATE shelves SET ready_rows = ready_rows + ?2, due_rows = due_rows + ?3,"
        " last_commit = ?4, next_expiry = " NEXT_EXPIRY ", checksum = " MR_QUEUE_CHECKSUM_WITH(
            NEXT_EXPIRY ", kind, ready_rows + ?2, due_rows + ?3, ?4") " WHERE id = ?1",
    [MR_SQL_SET_DELIVERED] = "UPDATE shelves SET delivered_below = ?2 WHERE id = ?1",
    [MR_SQL_DROP_TRANSIENT] = "UPDATE shelves SET kind = 2, checksum = " MR_QUEUE_CHECKSUM_WITH(
        "next_expiry, 2, ready_rows, due_rows, last_commit") " WHERE kind = 1",
    [MR_SQL_FIND_PURGED] = "SELECT min(id) FROM shelves WHERE kind = 2 OR purged_below > 0",
    [MR_SQL_GET_PURGED] =
        "SELECT iif(kind = 2, " LAST_NUMBER ", purged_below), kind FROM shelves WHERE id = ?",
    [MR_SQL_SET_PURGED] = "UPDATE shelves SET purged_below = ?2, kind = ?3 WHERE id = ?1",
    [MR_SQL_COUNT_FROM] =
        "SELECT iif(?2 < 10, (SELECT count(*) FROM entries WHERE shelf = ?1 AND rank = ?2"
        " AND serial >= ?3), (SELECT count(*) FROM entries WHERE shelf = ?1 AND rank >= ?2"
        " AND serial >= ?3))",
    [MR_SQL_DELETE_QUEUE] = "DELETE FROM shelves WHERE id = ?",
    [MR_SQL_ADD_ENTRY] = "INSERT INTO entries VALUES (" MR_ENTRY_VALUES ")",
    /* OR FAIL spares a statement journal; any failure rolls the whole batch back. */
    [MR_SQL_UPDATE_ENTRY] =
        "UPDATE OR FAIL entries SET rank = ?4, serial = ?5, deliveries = ?6,"
        " failures = ?7, checksum = ?8 WHERE shelf = ?1 AND rank = ?2 AND serial = ?3",
    [MR_SQL_ENTRIES_FROM] = "SELECT * FROM entries WHERE (shelf, rank, serial) >= (?, ?, ?)"
                            " ORDER BY shelf, rank, serial",
    [MR_SQL_ENTRIES_BEFORE] = "SELECT * FROM entries WHERE (shelf, rank, serial) < (?, ?, ?)"
                              " ORDER BY shelf DESC, rank DESC, serial DESC",
    [MR_SQL_SCAN_RANKS] = "SELECT * FROM entries"
                          " WHERE shelf = ? AND rank BETWEEN ? AND ? ORDER BY rank, serial",
    [MR_SQL_SCAN_RUN] = "SELECT pack, slot, serial FROM entries"
                        " WHERE shelf = ? AND rank = ? AND serial >= ? ORDER BY serial",
    [MR_SQL_DELETE_RUN] =
        "DELETE FROM entries WHERE shelf = ? AND rank = ? AND serial BETWEEN ? AND ?",
    [MR_SQL_ADD_DAMAGED] = "INSERT INTO damaged VALUES (" MR_ENTRY_VALUES ", ?, ?, ?, ?)",
    [MR_SQL_PUT_PACK] = "INSERT OR REPLACE INTO packs (id, slots, bodies) VALUES (?, ?, ?)",
    [MR_SQL_GET_PACK] =
        "SELECT slots, iif(length(bodies) > ?2, NULL, bodies) FROM packs WHERE id = ?1",
    [MR_SQL_GET_SLOTS] = "SELECT slots FROM packs WHERE id = ?",
    [MR_SQL_GET_PACK_SIZE] = "SELECT length(bodies) FROM packs WHERE id = ?",
    [MR_SQL_DELETE_PACK] = "DELETE FROM packs WHERE id = ?",
    [MR_SQL_PUT_PART] =
        "INSERT OR REPLACE INTO packs (id, slots, bodies) VALUES (?, CAST(? AS BLOB), ?)",
    [MR_SQL_FIRST_PART] = "SELECT iif(slots = CAST(?1 AS BLOB), id, 0) FROM packs WHERE id > ?1"
                          " ORDER BY id LIMIT 1",
    [MR_SQL_LIST_LOOSE] = "SELECT -id FROM packs WHERE id < 0 AND slots = CAST(-id AS BLOB)",
};

static sqlite3_stmt *compile(struct mr_sqlite *self, const char *sql, unsigned flags)
{
    sqlite3_stmt *statement = NULL;
    if (self->status != MR_OK)
        return NULL;
    int code = sqlite3_prepare_v3(self->database, sql, -1, flags, &statement, NULL);
    if (code == SQLITE_ERROR)
        mr_sqlite_damaged(self, sqlite3_errmsg(self->database));
    mr_sqlite_check(self, code);
    return statement;
}

void mr_sqlite_prepare(struct mr_sqlite *self)
{
    for (size_t i = 0; i < MR_SQL_STATEMENT_COUNT; i++)
        self->statements[i] = compile(self, statement_texts[i], SQLITE_PREPARE_PERSISTENT);
}

sqlite3_stmt *mr_sqlite_compile(struct mr_sqlite *self, const char *sql)
{
    return compile(self, sql, 0);
}

void mr_sqlite_execute(struct mr_sqlite *self, const char *sql)
{
    if (self->status == MR_OK)
        mr_sqlite_check(self, sqlite3_exec(self->database, sql, NULL, NULL, NULL));
}

void mr_sqlite_damaged(struct mr_sqlite *self, const char *finding)
{
    if (self->status != MR_OK)
        return;
    self->status =
        mr_fail(MR_ESTORE, "the store in %s is damaged: %s%s", self->folder.path, finding,
                self->store.inspector ? "" : "; `millrace store salvage` saves what is sound");
    self->met_damage = true;
}

bool mr_sqlite_pass_over_damage(struct mr_sqlite *self)
{
    if (!self->met_damage)
        return false;
    (void)mr_sqlite_outcome(self);
    return true;
}

static mr_status explain(const struct mr_sqlite *self, int code)
{
    const char *path = self->folder.path;
    switch (code) {
    case SQLITE_NOMEM:
        return mr_out_of_memory();
    case SQLITE_FULL:
        return mr_fail(MR_EFULL, "the disk that holds the store in %s is full", path);
    case SQLITE_BUSY:
        return mr_fail(MR_EBUSY, "the store in %s is in use by another program", path);
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        if (sqlite3_system_errno(self->database))
            return mr_fail(MR_ESTORE, "the store in %s failed: %s (%s)", path, sqlite3_errstr(code),
                           strerror(sqlite3_system_errno(self->database)));
        break;
    default:
        break;
    }
    return mr_fail(MR_ESTORE, "the store in %s failed: %s", path, sqlite3_errstr(code));
}

bool mr_sqlite_check(struct mr_sqlite *self, int code)
{
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        mr_sqlite_damaged(self, sqlite3_errstr(code));
    if (self->status == MR_OK && code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        self->status = explain(self, code);
    return self->status == MR_OK;
}

mr_status mr_sqlite_outcome(struct mr_sqlite *self)
{
    mr_status status = self->status;
    self->status = MR_OK;
    self->met_damage = false;
    return status;
}

sqlite3_stmt *mr_sqlite_bind(struct mr_sqlite *self, enum mr_sql sql, const int64_t *numbers,
                             size_t count)
{
    return mr_sqlite_bind_to(self->statements[sql], numbers, count);
}

sqlite3_stmt *mr_sqlite_bind_to(sqlite3_stmt *statement, const int64_t *numbers, size_t count)
{
    sqlite3_reset(statement);
    for (size_t i = 0; i < count; i++)
        sqlite3_bind_int64(statement, (int)i + 1, numbers[i]);
    return statement;
}

bool mr_sqlite_next(struct mr_sqlite *self, sqlite3_stmt *statement)
{
    int code = self->status == MR_OK ? sqlite3_step(statement) : SQLITE_DONE;
    if (code == SQLITE_ROW)
        return true;
    mr_sqlite_check(self, code);
    sqlite3_reset(statement);
    return false;
}

void mr_sqlite_finish(struct mr_sqlite *self, sqlite3_stmt *statement)
{
    while (mr_sqlite_next(self, statement))
        continue;
}

struct mr_text mr_sqlite_column_bytes(struct mr_sqlite *self, sqlite3_stmt *statement, int column)
{
    const char *data = sqlite3_column_blob(statement, column);
    if (!data && sqlite3_errcode(self->database) == SQLITE_NOMEM)
        mr_sqlite_check(self, SQLITE_NOMEM);
    return (struct mr_text){data, data ? (size_t)sqlite3_column_bytes(statement, column) : 0};
}

int64_t mr_sqlite_ask(struct mr_sqlite *self, enum mr_sql sql)
{
    sqlite3_stmt *statement = self->statements[sql];
    if (!mr_sqlite_next(self, statement))
        return 0;
    int64_t value = sqlite3_column_int64(statement, 0);
    mr_sqlite_finish(self, statement);
    return value;
}
