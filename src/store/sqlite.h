/*
 * What the files of the SQLite store share. An entry is a small row that orders one message on one
 * queue. The payloads are kept apart from the entries, many to a pack: see sqlite_pack.c.
 *
 * The first failure of an operation is kept in `status`, and statements after it do nothing, so a
 * sequence of them needs one check. The operation ends with mr_sqlite_outcome.
 */
#ifndef MR_STORE_SQLITE_H
#define MR_STORE_SQLITE_H

#include <sqlite3.h>

#include "base/buffer.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "store/parts.h"
#include "store/sqlite_log.h"
#include "store/store.h"

enum {
    MR_SQLITE_PAGE_SIZE = 4096,
    MR_QUEUE_NAME_SIZE = 512,
    MR_QUEUE_DROPPED = 2,
    MR_SWEEP_ROWS = 1024, /* one transaction purges at most this many rows, or these bytes */
    MR_SWEEP_BYTES = 8 << 20
};

/* A queue's `kind` is 0, 1 if it is transient, or 2 if it is dropped and only its rows are left. */
#define MR_QUEUES_TABLE                                                                            \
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
#define MR_ENTRY_VALUES  "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL"
#define MR_DAMAGED_TABLE                                                                           \
    "(" MR_ENTRY_COLUMNS ", found INTEGER, destination TEXT, messages INTEGER, reason TEXT)"

#define MR_BROKER_CHECKSUM "checksum(high_water, last_commit)"
#define MR_QUEUE_CHECKSUM_WITH(changing)                                                           \
    "checksum(id, destination, client_id, durable_name, selector, no_local, delivered_below,"      \
    " purged_below, " changing ")"
#define MR_QUEUE_CHECKSUM                                                                          \
    MR_QUEUE_CHECKSUM_WITH("next_expiry, kind, ready_rows, due_rows, last_commit")

/* A backup has a name of its own, so that one that was cut short is not taken for a new store. */
#define MR_BACKUP_FILE MR_STORE_FILE ".unfinished"

#define MR_MISSING_COMMITS "commits %lld to %lld were confirmed, but are missing or damaged"

/* The numbers among MR_ENTRY_COLUMNS. The last is the checksum of those before it. */
enum mr_entry_column {
    MR_ENTRY_QUEUE,
    MR_ENTRY_RANK,
    MR_ENTRY_SERIAL,
    MR_ENTRY_PACK,
    MR_ENTRY_SLOT,
    MR_ENTRY_ARRIVED,
    MR_ENTRY_DELIVERIES,
    MR_ENTRY_FAILURES,
    MR_ENTRY_EXPIRES,
    MR_ENTRY_BATCH,
    MR_ENTRY_PAYLOAD_CHECKSUM,
    MR_ENTRY_CHECKSUM,
    MR_ENTRY_NUMBERS,
    MR_ENTRY_KEY_SIZE = MR_ENTRY_SERIAL + 1
};

/* An entry, as it is stored. */
struct mr_stored {
    int64_t column[MR_ENTRY_NUMBERS];
};

enum mr_sql {
    MR_SQL_BEGIN,
    MR_SQL_COMMIT,
    MR_SQL_PAGE_COUNT,
    MR_SQL_FREE_PAGE_COUNT,
    MR_SQL_COMPACT,
    MR_SQL_SET_BROKER,
    MR_SQL_LIST_QUEUES,
    MR_SQL_GET_QUEUE,
    MR_SQL_DEFINE_QUEUE,
    MR_SQL_COUNT_ON_QUEUE,
    MR_SQL_SET_DELIVERED,
    MR_SQL_DROP_TRANSIENT,
    MR_SQL_FIND_PURGED,
    MR_SQL_GET_PURGED,
    MR_SQL_SET_PURGED,
    MR_SQL_COUNT_FROM,
    MR_SQL_DELETE_QUEUE,
    MR_SQL_ADD_ENTRY,
    MR_SQL_UPDATE_ENTRY,
    MR_SQL_ENTRIES_FROM,
    MR_SQL_ENTRIES_BEFORE,
    MR_SQL_SCAN_RANKS,
    MR_SQL_SCAN_RUN,
    MR_SQL_DELETE_RUN,
    MR_SQL_ADD_DAMAGED,
    MR_SQL_PUT_PACK,
    MR_SQL_GET_PACK,
    MR_SQL_GET_SLOTS,
    MR_SQL_GET_PACK_SIZE,
    MR_SQL_DELETE_PACK,
    MR_SQL_PUT_PART,
    MR_SQL_FIRST_PART,
    MR_SQL_LIST_LOOSE,
    MR_SQL_STATEMENT_COUNT
};

/* How far upkeep has got with deleting a queue's hidden rows. */
struct mr_sweep {
    int64_t queue; /* or 0 */
    struct mr_key from;
};

/* See sqlite_space.c. The counts are of free pages. */
struct mr_space {
    int file; /* the database, or -1. It is closed after SQLite's, whose lock it would end */
    int64_t holes;
    int64_t refilled;   /* holes that commits have used again, up to a log's worth */
    int64_t spare;      /* the fewest in the last period, or since */
    int64_t least_free; /* the fewest in this period */
    int64_t period_end;
    bool unsupported; /* by the file system */
};

/* Used by one thread at a time, as store.h says. */
struct mr_sqlite {
    struct mr_store store;
    struct mr_folder folder;
    sqlite3 *database;
    sqlite3_stmt *statements[MR_SQL_STATEMENT_COUNT];
    mr_status status;
    bool was_killed; /* its last broker left the log behind, which a clean stop removes */
    bool met_damage; /* that is what `status` is about */

    size_t cache_size;         /* the store's, as SQLite was last told it */
    int64_t pages, free_pages; /* as of the last commit */
    int64_t trim_at;           /* when the store will count as quiet; MR_NEVER once trimmed */
    int64_t next_trim_allowed; /* puts off another try after a failure */

    int64_t high_water, last_commit; /* as of the last commit */
    bool numbered;                   /* the open transaction has written its number in a queue */
    int note;                        /* MR_NOTE_FILE, or -1 */
    struct mr_log_gate note_gate;

    struct mr_sweep sweep;
    int64_t sweep_rows, sweep_bytes; /* what the open transaction may still purge */
    struct mr_space space;
    struct mr_list backups; /* in progress */

    int64_t next_pack;
    struct mr_buffer slots, bodies; /* of the pack being filled */
    struct mr_buffer released;      /* of struct mr_place, until mr_pack_settle */
    struct mr_buffer uploads;       /* see parts.h */
    int64_t loose_pack;             /* whose parts upkeep is deleting, or 0 */

    struct mr_idmap pinned; /* the numbers of damaged packs: see mr_pack_pin */
    int64_t failed_pack;    /* the pack at which the open transaction failed, or 0 */
    int64_t recount_credit, next_rebuild_allowed;
    bool cannot_compact; /* for damage */
};

/* sqlite.c */

/* Every write is between these. mr_sqlite_end commits, or rolls back if anything has failed. */
void mr_sqlite_begin(struct mr_sqlite *self);
void mr_sqlite_end(struct mr_sqlite *self, int64_t high_water, bool adds_messages);

/* Empties the log into the database, and returns how many pages it held. */
int mr_sqlite_checkpoint(struct mr_sqlite *self, int mode);

/* sqlite_statement.c */

void mr_sqlite_prepare(struct mr_sqlite *self);

/* True if all is well so far, `code` included. */
bool mr_sqlite_check(struct mr_sqlite *self, int code);
void mr_sqlite_damaged(struct mr_sqlite *self, const char *finding);

/* If the operation has failed for damage, clears that and returns true. */
bool mr_sqlite_pass_over_damage(struct mr_sqlite *self);

/* For statements that seldom run. The caller finalizes what is compiled; NULL after a failure. */
sqlite3_stmt *mr_sqlite_compile(struct mr_sqlite *self, const char *sql);
void mr_sqlite_execute(struct mr_sqlite *self, const char *sql);

/* Returns the operation's status, and clears it for the next. */
mr_status mr_sqlite_outcome(struct mr_sqlite *self);

/* Rewinds a statement, and binds numbers to its first parameters. */
sqlite3_stmt *mr_sqlite_bind_to(sqlite3_stmt *statement, const int64_t *numbers, size_t count);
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

struct mr_text mr_sqlite_column_bytes(struct mr_sqlite *self, sqlite3_stmt *statement, int column);

/* Runs a statement that has no parameters, and returns the first value that it gives, or 0. */
int64_t mr_sqlite_ask(struct mr_sqlite *self, enum mr_sql sql);

/* sqlite_schema.c */

extern const char mr_sqlite_schema[], mr_sqlite_upgrade[], mr_sqlite_upgrade_killed[];

/* sqlite_file.c */

/* Makes the file if there is none. A file that is refused is left as it was. */
void mr_sqlite_open_file(struct mr_sqlite *self, bool create);

/* Connects to the store's own file, or to the one at `path`, and as yet reads nothing. */
void mr_sqlite_connect(struct mr_sqlite *self, const char *path);

/* Runs a statement that seldom runs, and returns the first value that it gives, or 0. */
int64_t mr_sqlite_ask_once(struct mr_sqlite *self, const char *sql);
int mr_sqlite_check_version(struct mr_sqlite *self);
int64_t mr_sqlite_last_commit(struct mr_sqlite *self, int version);

/* Fails the open transaction if the disk lacks room for the pages that it has added. */
void mr_sqlite_check_room(struct mr_sqlite *self, int64_t new_pages);

/* Makes an empty file in the folder, and connects to it. The result may be NULL after a failure. */
sqlite3 *mr_sqlite_start_file(struct mr_sqlite *self, const struct mr_folder *folder,
                              const char *name);

/* Closes such a file, and makes it the folder's store, or empties it if anything has failed. */
void mr_sqlite_end_file(struct mr_sqlite *self, const struct mr_folder *folder, const char *name,
                        sqlite3 *file);

/* sqlite_gather.c */

/* Returns the name of a VFS that writes the log in large pieces, and registers it if need be. */
const char *mr_sqlite_gathering_vfs(void);

/* sqlite_backup.c */

mr_status mr_sqlite_backup(struct mr_store *store, struct mr_backup *backup);
void mr_sqlite_abandon_backups(struct mr_sqlite *self);

/* sqlite_space.c */

void mr_space_open(struct mr_sqlite *self);

/* The pages of disk that the open transaction needs for the holes that it has used, or 0. */
int64_t mr_space_needed(const struct mr_sqlite *self);
void mr_space_note_commit(struct mr_sqlite *self);

/* Gives a slice of disk space back if it is time to. Returns the ms until it may do more. */
int64_t mr_space_maintain(struct mr_sqlite *self);

/* sqlite_purge.c */

/* The queue's rows with a lower serial are hidden. 0 if none is, and INT64_MAX if it is dropped. */
int64_t mr_sqlite_purged_below(struct mr_sqlite *self, int64_t queue);

/* Takes the hidden rows out of a queue's counts. */
void mr_sqlite_count_unpurged(struct mr_sqlite *self, struct mr_stored_queue *queue);

/* These two work in the open transaction. The second returns where the next slice begins. */
void mr_sqlite_purge(struct mr_sqlite *self, const struct mr_change *purge_or_drop);
struct mr_sweep mr_sqlite_sweep(struct mr_sqlite *self, struct mr_sweep sweep);

/* sqlite_change.c */

void mr_sqlite_apply(struct mr_sqlite *self, const struct mr_change *changes, size_t count);

/* Adds to a queue's counts, and renews its checksum. False if there is no such queue. */
bool mr_sqlite_count_on_queue(struct mr_sqlite *self, int64_t queue, int64_t ready, int64_t due);

/* sqlite_entry.c */

void mr_entry_seal(struct mr_stored *entry);

/* Takes the entry that a `SELECT *` is at. False if it is damaged. */
bool mr_entry_load(sqlite3_stmt *row, struct mr_stored *out);

/* Like mr_sqlite_next. A damaged entry fails the operation. */
bool mr_entry_next(struct mr_sqlite *self, sqlite3_stmt *scan, struct mr_stored *out);

/* By key. */
int mr_entry_compare(const struct mr_stored *a, const struct mr_stored *b);

/* SQL's checksum(value, ...). */
void mr_sqlite_checksum_function(sqlite3_context *call, int count, sqlite3_value **values);

/* sqlite_read.c */

mr_status mr_sqlite_read(struct mr_store *store, const struct mr_page_request *request,
                         struct mr_row *rows, size_t *count, bool *more);
mr_status mr_sqlite_find_expired(struct mr_store *store, struct mr_expiry_search *search);
void mr_sqlite_name_queue(struct mr_sqlite *self, int64_t queue, char name[MR_QUEUE_NAME_SIZE]);

/* Adds a row to the table `damaged`, in the open transaction. */
void mr_sqlite_record_damage(struct mr_sqlite *self, const struct mr_stored *entry,
                             int64_t messages, const char *destination, const char *reason);

/* sqlite_rebuild.c */

struct mr_loss {
    int64_t queue, messages;
};

/*
 * If the operation has failed for damage, rebuilds the entries. True if it is worth trying again.
 */
bool mr_sqlite_repair(struct mr_sqlite *self);

/* The table is a temporary one, and no transaction is open. */
void mr_sqlite_copy_sound_entries(struct mr_sqlite *self, const char *table);

/* Makes each queue's counts true, and appends a struct mr_loss for each that falls. */
void mr_sqlite_recount_queues(struct mr_sqlite *self, struct mr_buffer *losses);
void mr_sqlite_report_losses(struct mr_sqlite *self, const struct mr_buffer *losses);

/* sqlite_inspect.c */

void mr_sqlite_inspect_file(struct mr_sqlite *self);

/* sqlite_recover.c */

/* `file` is the database with its log applied. */
void mr_sqlite_recover_rows(struct mr_sqlite *self, int file);

/* sqlite_parts.c */

/* These two work in the open transaction. The second returns the pack for the headers. */
void mr_parts_put_next(struct mr_sqlite *self, struct mr_body_upload *upload);
int64_t mr_parts_put_rest(struct mr_sqlite *self, const struct mr_payload *payload);

/* Deletes as many of a pack's parts as the transaction may, and leaves the rest loose. */
void mr_parts_delete(struct mr_sqlite *self, int64_t pack);

/* A pack whose parts are loose and no longer being uploaded, or 0. */
int64_t mr_parts_find_loose(struct mr_sqlite *self);

/* Appends up to `most` of a pack's parts, from `first` on, until the buffer has that size. */
void mr_parts_read(struct mr_sqlite *self, int64_t pack, int64_t first, int64_t most, size_t size,
                   struct mr_buffer *to);

/* sqlite_pack.c */

struct mr_place {
    int64_t pack; /* positive */
    int64_t slot;
};

static inline struct mr_place mr_entry_place(const struct mr_stored *entry)
{
    return (struct mr_place){entry->column[MR_ENTRY_PACK], entry->column[MR_ENTRY_SLOT]};
}

/* Puts a payload that `uses` entries will name in the open pack, which mr_pack_seal writes. */
struct mr_place mr_pack_add(struct mr_sqlite *self, const struct mr_payload *payload, uint32_t uses,
                            int32_t *checksum);
void mr_pack_seal(struct mr_sqlite *self);

/* Notes that an entry has gone. mr_pack_settle then frees what nothing uses. */
void mr_pack_release(struct mr_sqlite *self, struct mr_place place);
void mr_pack_settle(struct mr_sqlite *self);

/*
 * Keeps a damaged pack from being changed or freed. It is evidence, and to free it would be to
 * follow page numbers that may be wrong.
 */
void mr_pack_pin(struct mr_sqlite *self, int64_t pack);

/* The bytes that freeing a pack would have to walk through. */
int64_t mr_pack_size(struct mr_sqlite *self, int64_t pack);

/* Keeps the latest pack at hand, since neighbours share one. Zero is ready for use. */
struct mr_pack_reader {
    int64_t pack;
    struct mr_text slots;
    struct mr_text bodies;   /* absent if the pack is large or damaged: payloads are read singly */
    struct mr_buffer single; /* the latest such payload */
};

/* Gives the size of a payload, which is not read yet if it is huge; or 0 if it is missing. */
size_t mr_pack_seek(struct mr_sqlite *self, struct mr_pack_reader *reader, struct mr_place place);

/* Whether the payload that mr_pack_seek has found is in parts, with its headers in `bodies`. */
static inline bool mr_pack_has_headers_only(const struct mr_pack_reader *reader, size_t size)
{
    return size > MR_HUGE_SIZE && size <= MR_LARGEST_STORED && reader->bodies.data &&
           reader->bodies.size < size;
}

/* The bytes last until the reader's next use. Absent after a failure. */
struct mr_text mr_pack_read(struct mr_sqlite *self, struct mr_pack_reader *reader,
                            struct mr_place place);
void mr_pack_end_reading(struct mr_sqlite *self, struct mr_pack_reader *reader);

#endif
