/*
 * The SQLite store's file: its format, and the checks that come before any write. A new file is
 * built under another name and renamed, so an empty or half-made one is damage, never a new store.
 */
#include <unistd.h>

#include "base/error.h"
#include "base/list.h"
#include "store/sqlite.h"

#define STORE_FILE "millrace.db"
#define LOG_FILE   STORE_FILE "-wal"
#define NEW_FILE   STORE_FILE ".new"

enum {
    APPLICATION_ID = 0x4d696c6c, /* "Mill" */
    FORMAT_VERSION = 2,
    FULL_CHECK_BYTES = 32 << 20 /* a larger store would take too long to start */
};

/* The log starts again after 16 MiB, and is cut to 32 MiB if a commit took it further. */
static const char tuning[] = "PRAGMA synchronous = FULL;"
                             "PRAGMA secure_delete = OFF;"
                             "PRAGMA cache_size = -8192;"
                             "PRAGMA wal_autocheckpoint = 4096;"
                             "PRAGMA journal_size_limit = 33554432";

static sqlite3 *connect_to(struct mr_sqlite *self, const struct mr_folder *folder, const char *name)
{
    sqlite3 *database = NULL;
    char *path = sqlite3_mprintf("%s/%s", folder->path, name);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    mr_sqlite_check(self, path ? sqlite3_open_v2(path, &database, flags, NULL) : SQLITE_NOMEM);
    sqlite3_free(path);
    return database;
}

static void execute(struct mr_sqlite *self, sqlite3 *database, const char *sql)
{
    if (self->status == MR_OK)
        mr_sqlite_check(self, sqlite3_exec(database, sql, NULL, NULL, NULL));
}

static void write_schema(struct mr_sqlite *self, sqlite3 *target)
{
    execute(self, target, mr_sqlite_schema);
}

static void write_copy(struct mr_sqlite *self, sqlite3 *target)
{
    sqlite3_backup *backup = sqlite3_backup_init(target, "main", self->database, "main");
    mr_sqlite_check(self, backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(target));
    mr_sqlite_check(self, sqlite3_backup_finish(backup));
}

static void build_file(struct mr_sqlite *self, const struct mr_folder *folder,
                       void (*write_content)(struct mr_sqlite *self, sqlite3 *target))
{
    self->status = mr_folder_make_file(folder, NEW_FILE);
    if (self->status != MR_OK)
        return;
    sqlite3 *target = connect_to(self, folder, NEW_FILE);
    execute(self, target, "PRAGMA journal_mode = OFF; PRAGMA synchronous = FULL");
    if (self->status == MR_OK)
        write_content(self, target);
    sqlite3_close(target);
    if (self->status == MR_OK)
        self->status = mr_folder_rename(folder, NEW_FILE, STORE_FILE);
    if (self->status != MR_OK)
        unlinkat(folder->descriptor, NEW_FILE, 0);
}

/* Returns the pragma at its first row, or NULL. The caller finalizes it. */
static sqlite3_stmt *ask_pragma(struct mr_sqlite *self, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    if (self->status == MR_OK &&
        mr_sqlite_check(self, sqlite3_prepare_v2(self->database, sql, -1, &statement, NULL)) &&
        mr_sqlite_next(self, statement))
        return statement;
    sqlite3_finalize(statement);
    return NULL;
}

static int pragma_number(struct mr_sqlite *self, const char *sql)
{
    sqlite3_stmt *statement = ask_pragma(self, sql);
    int number = statement ? sqlite3_column_int(statement, 0) : 0;
    sqlite3_finalize(statement);
    return number;
}

static bool pragma_says(struct mr_sqlite *self, const char *sql, const char *wanted)
{
    sqlite3_stmt *statement = ask_pragma(self, sql);
    const char *answer = statement ? (const char *)sqlite3_column_text(statement, 0) : NULL;
    if (statement && !answer)
        mr_sqlite_check(self, SQLITE_NOMEM);
    bool agrees = answer && strcmp(answer, wanted) == 0;
    sqlite3_finalize(statement);
    return agrees;
}

static void check_format(struct mr_sqlite *self)
{
    int version = pragma_number(self, "PRAGMA user_version");
    if (pragma_number(self, "PRAGMA application_id") != APPLICATION_ID || version < 1)
        mr_sqlite_damaged(self, STORE_FILE " is not a Millrace store");
    if (self->status == MR_OK && version > FORMAT_VERSION)
        self->status = mr_fail(
            MR_ESTORE, "the store in %s has format version %d, newer than this Millrace reads (%d)",
            self->folder.path, version, FORMAT_VERSION);
    if (pragma_number(self, "PRAGMA page_count") <= FULL_CHECK_BYTES / MR_SQLITE_PAGE_SIZE &&
        !pragma_says(self, "PRAGMA quick_check(1)", "ok"))
        mr_sqlite_damaged(self, STORE_FILE " fails SQLite's integrity check");
}

static void provide_file(struct mr_sqlite *self, bool create)
{
    int64_t size = mr_folder_file_size(&self->folder, STORE_FILE);
    if (size > 0)
        return;
    if (size == 0 || mr_folder_file_size(&self->folder, LOG_FILE) > 0)
        mr_sqlite_damaged(self, STORE_FILE " is empty or missing");
    else if (create)
        build_file(self, &self->folder, write_schema);
    else
        self->status = mr_fail(MR_ENOTFOUND, "there is no store in %s", self->folder.path);
}

static void keep_log_on_close(struct mr_sqlite *self, bool keep)
{
    if (self->status == MR_OK)
        sqlite3_db_config(self->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)keep, NULL);
}

void mr_sqlite_open_file(struct mr_sqlite *self, bool create)
{
    provide_file(self, create);
    if (self->status != MR_OK)
        return;
    self->database = connect_to(self, &self->folder, STORE_FILE);
    keep_log_on_close(self, mr_folder_file_size(&self->folder, LOG_FILE) >= 0);
    execute(self, self->database, "PRAGMA locking_mode = EXCLUSIVE");
    check_format(self);
    execute(self, self->database, tuning);
    if (pragma_number(self, "PRAGMA user_version") == 1)
        execute(self, self->database, mr_sqlite_upgrade);
    mr_sqlite_prepare(self);

    if (!pragma_says(self, "PRAGMA journal_mode = WAL", "wal") && self->status == MR_OK)
        self->status =
            mr_fail(MR_ESTORE, "the store in %s cannot keep a write-ahead log", self->folder.path);
    execute(self, self->database, "BEGIN IMMEDIATE; COMMIT"); /* takes SQLite's lock for good */
    keep_log_on_close(self, false);
}

/*
 * A delete needs room in the log, and the log starts again only once the file has taken all that is
 * in it. So messages are refused while the file could still do that. Otherwise a store that had
 * filled its disk could never be drained.
 */
void mr_sqlite_check_room(struct mr_sqlite *self, int64_t new_pages)
{
    int64_t owed =
        self->pages * MR_SQLITE_PAGE_SIZE - mr_folder_file_size(&self->folder, STORE_FILE);
    if (!mr_folder_has_room(&self->folder, (owed > 0 ? owed : 0) + new_pages * MR_SQLITE_PAGE_SIZE))
        mr_sqlite_check(self, SQLITE_FULL);
}

mr_status mr_sqlite_backup(struct mr_store *store, const char *path)
{
    struct mr_sqlite *self = mr_container_of(store, struct mr_sqlite, store);
    struct mr_folder folder;
    mr_status status = mr_folder_open(path, true, &folder);
    if (status != MR_OK)
        return status;
    if (mr_folder_file_size(&folder, STORE_FILE) >= 0 ||
        mr_folder_file_size(&folder, LOG_FILE) >= 0)
        self->status = mr_fail(MR_EINVAL, "that folder holds a store already");
    else
        build_file(self, &folder, write_copy);
    mr_folder_close(&folder);

    status = mr_sqlite_outcome(self);
    if (status == MR_EFULL)
        return mr_fail(status, "cannot back up to %s: its disk is full", path);
    return status == MR_OK ? MR_OK
                           : mr_fail(status, "cannot back up to %s: %s", path, mr_last_error());
}
