/*
 * What the files of the SQLite store share. An entry is a small row that orders one message on one
 * shelf. The payloads are kept apart from the entries, many to a pack: see sqlite_pack.c.
 *
 * The first failure of an operation is kept in `status`, and statements after it do nothing, so a
 * sequence of them needs one check. The operation ends with mr_sqlite_outcome.
 */
#ifndef MR_STORE_SQLITE_H
#define MR_STORE_SQLITE_H

#include <sqlite3.h>

#include "base/buffer.h"
#include "store/folder.h"
#include "store/store.h"

enum {
    MR_SQLITE_PAGE_SIZE = 4096
};

/* A shelf's `kind` is 0, 1 if it is transient, or 2 if it is dropped and only its rows are left. */
#define MR_SHELVES_TABLE                                                                           \
    "(id INTEGER PRIMARY KEY, destination TEXT NOT NULL, client_id TEXT, durable_name TEXT,"       \
    " selector TEXT, no_local INTEGER NOT NULL, ready_rows INTEGER NOT NULL DEFAULT 0,"            \
    " due_rows INTEGER NOT NULL DEFAULT 0, kind INTEGER NOT NULL DEFAULT 0,"                       \
    " delivered_below INTEGER NOT NULL DEFAULT 0, purged_below INTEGER NOT NULL DEFAULT 0,"        \
    " next_expiry INTEGER NOT NULL DEFAULT 0, last_commit INTEGER NOT NULL DEFAULT 0,"             \
    " checksum INTEGER)"
#define MR_BROKER_TABLE                                                                            \
    "(high_water INTEGER NOT NULL, last_commit INTEGER NOT NULL DEFAULT 0, checksum INTEGER)"
#define MR_ENTRY_COLUMNS                                                                           \
    "shelf INTEGER, rank INTEGER, serial INTEGER, pack INTEGER, slot INTEGER, arrived INTEGER,"    \
    " deliveries INTEGER, failures INTEGER, expires INTEGER, batch INTEGER,"                       \
    " payload_checksum INTEGER, checksum INTEGER, head BLOB"
#define MR_ENTRIES_TABLE "(" MR_ENTRY_COLUMNS ", PRIMARY KEY (shelf, rank, serial)) WITHOUT ROWID"

enum mr_sql {
    MR_SQL_BEGIN,
    MR_SQL_COMMIT,
    MR_SQL_PAGE_COUNT,
    MR_SQL_FREE_PAGE_COUNT,
    MR_SQL_COMPACT,
    MR_SQL_GET_HIGH_WATER,
    MR_SQL_SET_HIGH_WATER,
    MR_SQL_LIST_SHELVES,
    MR_SQL_DEFINE_SHELF,
    MR_SQL_COUNT_ON_SHELF,
    MR_SQL_SET_DELIVERED,
    MR_SQL_DROP_TRANSIENT,
    MR_SQL_FIND_DROPPED,
    MR_SQL_DELETE_SHELF,
    MR_SQL_ADD_ENTRY,
    MR_SQL_UPDATE_ENTRY,
    MR_SQL_READ_ENTRIES,
    MR_SQL_SCAN_RUN,
    MR_SQL_DELETE_RUN,
    MR_SQL_SCAN_OLDER,
    MR_SQL_DELETE_OLDER,
    MR_SQL_LAST_PACK,
    MR_SQL_PUT_PACK,
    MR_SQL_GET_PACK,
    MR_SQL_GET_SLOTS,
    MR_SQL_DELETE_PACK,
    MR_SQL_STATEMENT_COUNT
};

/* Used by one thread at a time, as store.h says. */
struct mr_sqlite {
    struct mr_store store;
    struct mr_folder folder;
    sqlite3 *database;
    sqlite3_stmt *statements[MR_SQL_STATEMENT_COUNT];
    mr_status status;

    int64_t pages, free_pages; /* as of the last commit */
    int64_t trim_at;           /* when the store will count as quiet; MR_NEVER once trimmed */
    int64_t next_trim_allowed; /* puts off another try after a failure */

    int64_t high_water; /* as of the last commit */
    int64_t dropped;    /* a dropped shelf whose rows upkeep is deleting, or 0 */

    int64_t next_pack;
    struct mr_buffer slots, bodies; /* of the pack being filled */
    struct mr_buffer released;      /* of struct mr_place, until mr_pack_settle */
};

/* sqlite_statement.c */

void mr_sqlite_prepare(struct mr_sqlite *self);

/* True if all is well so far, `code` included. */
bool mr_sqlite_check(struct mr_sqlite *self, int code);
void mr_sqlite_damaged(struct mr_sqlite *self, const char *finding);

/* Returns the operation's status, and clears it for the next. */
mr_status mr_sqlite_outcome(struct mr_sqlite *self);

/* Rewinds a statement, and binds numbers to its first parameters. */
sqlite3_stmt *mr_sqlite_bind(struct mr_sqlite *self, enum mr_sql sql, const int64_t *numbers,
                             size_t count);
#define mr_sqlite_query(self, sql, ...)                                                            \
    mr_sqlite_bind(self, sql, (const int64_t[]){__VA_ARGS__},                                      \
                   sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* True if there is a row. Whoever stops before the last one resets the statement. */
bool mr_sqlite_next(struct mr_sqlite *self, sqlite3_stmt *statement);
void mr_sqlite_finish(struct mr_sqlite *self, sqlite3_stmt *statement);
#define mr_sqlite_run(self, sql, ...)                                                              \
    mr_sqlite_finish(self, mr_sqlite_query(self, sql, __VA_ARGS__))

/* Runs a statement that has no parameters, and returns the first value that it gives, or 0. */
int64_t mr_sqlite_ask(struct mr_sqlite *self, enum mr_sql sql);

/* sqlite_schema.c */

extern const char mr_sqlite_schema[], mr_sqlite_upgrade[];

/* sqlite_file.c */

/* Makes the file if there is none. A file that is refused is left as it was. */
void mr_sqlite_open_file(struct mr_sqlite *self, bool create);

/* Fails the open transaction if the disk lacks room for the pages that it has added. */
void mr_sqlite_check_room(struct mr_sqlite *self, int64_t new_pages);
mr_status mr_sqlite_backup(struct mr_store *store, const char *path);

/* sqlite_change.c */

void mr_sqlite_apply(struct mr_sqlite *self, const struct mr_change *changes, size_t count);

/* sqlite_pack.c */

struct mr_place {
    int64_t pack; /* positive */
    int64_t slot;
};

/* Puts a payload that `uses` entries will name in the open pack, which mr_pack_seal writes. */
struct mr_place mr_pack_add(struct mr_sqlite *self, const struct mr_payload *payload,
                            uint32_t uses);
void mr_pack_seal(struct mr_sqlite *self);

/* Notes that an entry has gone. mr_pack_settle then frees what nothing uses. */
void mr_pack_release(struct mr_sqlite *self, struct mr_place place);
void mr_pack_settle(struct mr_sqlite *self);

/* Keeps the latest pack at hand, since neighbours share one. Zero is ready for use. */
struct mr_pack_reader {
    int64_t pack;
    struct mr_text slots, bodies;
};

/* The bytes last until the reader's next use. Absent after a failure. */
struct mr_text mr_pack_read(struct mr_sqlite *self, struct mr_pack_reader *reader,
                            struct mr_place place);
void mr_pack_end_reading(struct mr_sqlite *self);

#endif
