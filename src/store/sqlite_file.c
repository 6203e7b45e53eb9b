/*
 * The SQLite store's file: its format, and the checks that come before any write. A new file is
 * built under another name and renamed, so an empty or half-made one is damage, never a new store.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "store/damage.h"
#include "store/sqlite.h"

#define NEW_FILE MR_STORE_FILE ".new"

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

static sqlite3 *connect_at(struct mr_sqlite *self, const char *path)
{
    sqlite3 *database = NULL;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    const char *vfs = mr_sqlite_gathering_vfs();
    if (mr_sqlite_check(self, path ? sqlite3_open_v2(path, &database, flags, vfs) : SQLITE_NOMEM))
        mr_sqlite_check(self, sqlite3_create_function(database, "checksum", -1, SQLITE_UTF8, NULL,
                                                      mr_sqlite_checksum_function, NULL, NULL));
    return database;
}

static sqlite3 *connect_to(struct mr_sqlite *self, const struct mr_folder *folder, const char *name)
{
    char *path = sqlite3_mprintf("%s/%s", folder->path, name);
    sqlite3 *database = connect_at(self, path);
    sqlite3_free(path);
    return database;
}

static void execute(struct mr_sqlite *self, sqlite3 *database, const char *sql)
{
    if (self->status == MR_OK)
        mr_sqlite_check(self, sqlite3_exec(database, sql, NULL, NULL, NULL));
}

sqlite3 *mr_sqlite_start_file(struct mr_sqlite *self, const struct mr_folder *folder,
                              const char *name)
{
    self->status = mr_folder_make_file(folder, name);
    if (self->status != MR_OK)
        return NULL;
    sqlite3 *file = connect_to(self, folder, name);
    execute(self, file, "PRAGMA journal_mode = OFF; PRAGMA synchronous = FULL");
    return file;
}

void mr_sqlite_end_file(struct mr_sqlite *self, const struct mr_folder *folder, const char *name,
                        sqlite3 *file)
{
    sqlite3_close(file);
    if (self->status == MR_OK)
        self->status = mr_folder_rename(folder, name, MR_STORE_FILE);
    if (self->status != MR_OK) { /* gives the space back, and keeps the name */
        int emptied = openat(folder->descriptor, name, O_WRONLY | O_TRUNC | O_CLOEXEC);
        if (emptied >= 0)
            close(emptied);
    }
}

static void build_new_store(struct mr_sqlite *self)
{
    sqlite3 *file = mr_sqlite_start_file(self, &self->folder, NEW_FILE);
    execute(self, file, mr_sqlite_schema);
    mr_sqlite_end_file(self, &self->folder, NEW_FILE, file);
}

/* Returns the statement at its first row, or NULL. The caller finalizes it. */
static sqlite3_stmt *ask(struct mr_sqlite *self, const char *sql)
{
    sqlite3_stmt *statement = mr_sqlite_compile(self, sql);
    if (mr_sqlite_next(self, statement))
        return statement;
    sqlite3_finalize(statement);
    return NULL;
}

int64_t mr_sqlite_ask_once(struct mr_sqlite *self, const char *sql)
{
    sqlite3_stmt *statement = ask(self, sql);
    int64_t number = statement ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return number;
}

static bool pragma_says(struct mr_sqlite *self, const char *sql, const char *wanted)
{
    sqlite3_stmt *statement = ask(self, sql);
    const char *answer = statement ? (const char *)sqlite3_column_text(statement, 0) : NULL;
    if (statement && !answer)
        mr_sqlite_check(self, SQLITE_NOMEM);
    bool agrees = answer && strcmp(answer, wanted) == 0;
    sqlite3_finalize(statement);
    return agrees;
}

int mr_sqlite_check_version(struct mr_sqlite *self)
{
    int version = (int)mr_sqlite_ask_once(self, "PRAGMA user_version");
    if (mr_sqlite_ask_once(self, "PRAGMA application_id") != APPLICATION_ID || version < 1)
        mr_sqlite_damaged(self, MR_STORE_FILE " is not a Millrace store");
    if (self->status == MR_OK && version > FORMAT_VERSION)
        self->status = mr_fail(
            MR_ESTORE, "the store in %s has format version %d, newer than this Millrace reads (%d)",
            self->folder.path, version, FORMAT_VERSION);
    return version;
}

int64_t mr_sqlite_last_commit(struct mr_sqlite *self, int version)
{
    return version < 2
               ? 0
               : mr_sqlite_ask_once(
                     self, "SELECT max(last_commit) FROM (SELECT last_commit FROM main.broker"
                           " UNION ALL SELECT last_commit FROM main.shelves)");
}

static void check_log(struct mr_sqlite *self)
{
    struct mr_log_survey log;
    if (self->status == MR_OK)
        self->status = mr_log_survey(&self->folder, &log);
    if (self->status != MR_OK || !log.lost_commits)
        return;
    char finding[160];
    mr_log_describe(&log, finding, sizeof finding);
    mr_sqlite_damaged(self, finding);
}

/* The catalogue is small, and nothing can be served without it. */
static void check_catalogue(struct mr_sqlite *self, int version)
{
    if (!pragma_says(self, "PRAGMA quick_check(shelves)", "ok") ||
        (version > 1 &&
         mr_sqlite_ask_once(
             self, "SELECT count(*) FROM shelves WHERE checksum IS NOT " MR_QUEUE_CHECKSUM)))
        mr_sqlite_damaged(self, "its list of queues and subscriptions fails its check");
    if (version > 1 &&
        !mr_sqlite_ask_once(self, "SELECT checksum = " MR_BROKER_CHECKSUM " FROM broker"))
        mr_sqlite_damaged(self, "the broker's numbers fail their check");
    self->high_water = mr_sqlite_ask_once(self, "SELECT high_water FROM broker");
    /* The last pack's number may be damaged, and a new pack must not take its place. */
    self->next_pack =
        2 +
        mr_sqlite_ask_once(
            self, "SELECT max(0, max(id)) FROM (SELECT id FROM packs ORDER BY id DESC LIMIT 2)");

    self->last_commit = mr_sqlite_last_commit(self, version);
    int64_t noted = mr_note_read(&self->folder);
    if (self->last_commit < noted) {
        char finding[160];
        (void)snprintf(finding, sizeof finding, MR_MISSING_COMMITS,
                       (long long)self->last_commit + 1, (long long)noted);
        mr_sqlite_damaged(self, finding);
    }
}

/*
 * Damage to messages is dealt with when they are read. But if a page could be given out while it
 * is in use, writing would spread the damage.
 */
static void check_pages(struct mr_sqlite *self)
{
    if (mr_sqlite_ask_once(self, "PRAGMA page_count") > FULL_CHECK_BYTES / MR_SQLITE_PAGE_SIZE ||
        self->status != MR_OK)
        return;
    sqlite3_stmt *check = ask(self, "PRAGMA quick_check");
    const char *findings = check ? (const char *)sqlite3_column_text(check, 0) : NULL;
    bool sound = !mr_sqlite_pass_over_damage(self) && (!findings || strcmp(findings, "ok") == 0);
    if (findings && (strcasestr(findings, "freelist") || strstr(findings, "2nd reference")))
        mr_sqlite_damaged(self, "its account of which pages are in use is wrong");
    else if (!sound)
        mr_report_damage(&self->store, 0,
                         MR_STORE_FILE
                         " fails SQLite's integrity check; `millrace store check` says more");
    sqlite3_finalize(check);
}

static void pin_damaged_packs(struct mr_sqlite *self)
{
    sqlite3_stmt *packs = mr_sqlite_compile(self, "SELECT pack FROM damaged WHERE pack > 0");
    while (mr_sqlite_next(self, packs))
        mr_pack_pin(self, sqlite3_column_int64(packs, 0));
    sqlite3_finalize(packs);
}

static void provide_file(struct mr_sqlite *self, bool create)
{
    int64_t size = mr_folder_file_size(&self->folder, MR_STORE_FILE);
    if (size > 0)
        return;
    if (size == 0 || mr_folder_file_size(&self->folder, MR_LOG_FILE) > 0 ||
        mr_note_read(&self->folder) > 0)
        mr_sqlite_damaged(self, MR_STORE_FILE " is empty or missing");
    else if (mr_folder_file_size(&self->folder, MR_BACKUP_FILE) >= 0)
        self->status = mr_fail(MR_ESTORE,
                               "the store in %s is incomplete: a backup into it did not finish; "
                               "back up again, or remove the folder",
                               self->folder.path);
    else if (create)
        build_new_store(self);
    else
        self->status = mr_fail(MR_ENOTFOUND, "there is no store in %s", self->folder.path);
}

static void keep_log_on_close(struct mr_sqlite *self, bool keep)
{
    if (self->status == MR_OK)
        sqlite3_db_config(self->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)keep, NULL);
}

void mr_sqlite_connect(struct mr_sqlite *self, const char *path)
{
    if (self->status != MR_OK)
        return;
    self->database = path ? connect_at(self, path) : connect_to(self, &self->folder, MR_STORE_FILE);
    keep_log_on_close(self, mr_folder_file_size(&self->folder, MR_LOG_FILE) >= 0);
    mr_sqlite_execute(self, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cell_size_check = ON");
}

void mr_sqlite_open_file(struct mr_sqlite *self, bool create)
{
    provide_file(self, create);
    self->was_killed = mr_folder_file_size(&self->folder, MR_LOG_FILE) >= 0;
    if (self->status == MR_OK && self->store.inspector) {
        mr_sqlite_inspect_file(self);
        return;
    }
    check_log(self);
    mr_sqlite_connect(self, NULL);
    int version = mr_sqlite_check_version(self);
    check_catalogue(self, version);
    check_pages(self);
    mr_sqlite_execute(self, tuning);
    if (version == 1)
        mr_sqlite_execute(self, self->was_killed ? mr_sqlite_upgrade_killed : mr_sqlite_upgrade);
    mr_sqlite_prepare(self);
    pin_damaged_packs(self);

    if (!pragma_says(self, "PRAGMA journal_mode = WAL", "wal") && self->status == MR_OK)
        self->status =
            mr_fail(MR_ESTORE, "the store in %s cannot keep a write-ahead log", self->folder.path);
    mr_sqlite_execute(self, "BEGIN IMMEDIATE; COMMIT"); /* takes SQLite's lock for good */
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
        self->pages * MR_SQLITE_PAGE_SIZE - mr_folder_file_size(&self->folder, MR_STORE_FILE);
    if (!mr_folder_has_room(&self->folder, (owed > 0 ? owed : 0) + new_pages * MR_SQLITE_PAGE_SIZE))
        mr_sqlite_check(self, SQLITE_FULL);
}
