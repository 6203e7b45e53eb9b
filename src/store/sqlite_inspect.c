/*
 * Opens a store, of either version and however damaged, for reading what is sound. No file of it is
 * changed: temporary tables take the sound rows, and hide the store's own tables of the same names.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "store/damage.h"
#include "store/sqlite.h"

#define SALVAGE_QUEUE "/queue/salvaged."

/* Reports the damage that has ended a step, so that the next step can run. */
static bool note_unreadable(struct mr_sqlite *self, int64_t messages, const char *what)
{
    bool unreadable = mr_sqlite_pass_over_damage(self);
    if (unreadable)
        mr_report_damage(&self->store, messages, "%s cannot all be read", what);
    return unreadable;
}

static void connect_tolerantly(struct mr_sqlite *self, const char *path)
{
    mr_sqlite_connect(self, path);
    /* This lets SQLite read a file that was cut short. */
    mr_sqlite_execute(self, "PRAGMA writable_schema = ON");
}

/* Returns a temporary file that holds the database with its log applied, or -1. */
static int replay(struct mr_sqlite *self, int64_t last_frame, char path[PATH_MAX])
{
    if (self->status != MR_OK)
        return -1;
    const char *folder = secure_getenv("SQLITE_TMPDIR");
    if (!folder)
        folder = secure_getenv("TMPDIR");
    (void)snprintf(path, PATH_MAX, "%s/millrace-XXXXXX", folder ? folder : "/var/tmp");
    int file = mkostemp(path, O_CLOEXEC);
    self->status = file < 0 ? mr_fail(MR_ESTORE, "cannot make the temporary file %s: %s", path,
                                      strerror(errno))
                            : mr_log_replay(&self->folder, last_frame, file);
    return file;
}

static void disconnect(struct mr_sqlite *self)
{
    for (size_t i = 0; i < MR_SQL_STATEMENT_COUNT; i++) {
        sqlite3_finalize(self->statements[i]);
        self->statements[i] = NULL;
    }
    sqlite3_close(self->database);
    self->database = NULL;
}

/* Returns the last frame of the log that the connection goes by. */
static int64_t connect_past_damage(struct mr_sqlite *self)
{
    struct mr_log_survey log;
    self->status = mr_log_survey(&self->folder, &log);
    if (self->status == MR_OK && !log.lost_commits) {
        connect_tolerantly(self, NULL);
        int version = mr_sqlite_check_version(self);
        bool behind = mr_sqlite_last_commit(self, version) < mr_note_read(&self->folder) &&
                      self->status == MR_OK;
        log.lost_commits = behind && log.last_frame >= log.broken_frame && log.last_frame > 0;
        mr_sqlite_pass_over_damage(self);
    }
    if (self->status != MR_OK || !log.lost_commits)
        return log.last_sound_frame;

    char finding[160], path[PATH_MAX];
    mr_log_describe(&log, finding, sizeof finding);
    mr_report_damage(&self->store, MR_UNCOUNTED, "%s; what is sound from there on is taken",
                     finding);
    int file = replay(self, log.last_frame, path);
    if (file >= 0) {
        close(file);
        disconnect(self);
        connect_tolerantly(self, path);
        unlink(path);
    }
    return log.last_frame;
}

/* Returns the format's version. */
static int make_tables(struct mr_sqlite *self)
{
    int version = mr_sqlite_check_version(self);
    mr_sqlite_ask_once(self, "SELECT high_water, shelves.id, destination, client_id, durable_name,"
                             " selector, no_local, ready_rows, due_rows, shelf, rank, serial"
                             " FROM broker, shelves, entries LIMIT 0");
    mr_sqlite_execute(self, "CREATE TEMP TABLE broker " MR_BROKER_TABLE ";"
                            "CREATE TEMP TABLE shelves " MR_QUEUES_TABLE ";"
                            "CREATE TEMP TABLE entries " MR_ENTRIES_TABLE ";"
                            "CREATE TEMP TABLE damaged " MR_DAMAGED_TABLE);
    mr_sqlite_prepare(self);
    return version;
}

/* Without its first page SQLite can read none of the file, so an empty store stands in for it. */
static void connect_to_stand_in(struct mr_sqlite *self)
{
    mr_report_damage(&self->store, 0,
                     "the header of " MR_STORE_FILE ", or its list of tables, is damaged");
    disconnect(self);
    mr_sqlite_connect(self, ":memory:");
    mr_sqlite_execute(self, mr_sqlite_schema);
}

static void recover_rows(struct mr_sqlite *self, int64_t last_frame)
{
    char path[PATH_MAX];
    int file = replay(self, last_frame, path);
    if (file < 0)
        return;
    unlink(path);
    if (self->status == MR_OK)
        mr_sqlite_recover_rows(self, file);
    close(file);
}

static void check_commits(struct mr_sqlite *self, int version)
{
    int64_t noted = mr_note_read(&self->folder), found = mr_sqlite_last_commit(self, version);
    mr_sqlite_pass_over_damage(self);
    int64_t recovered = mr_sqlite_ask_once(self, "SELECT max(last_commit) FROM temp.shelves");
    found = found > recovered ? found : recovered;
    found = found > self->last_commit ? found : self->last_commit;
    if (self->status == MR_OK && found < noted)
        mr_report_damage(&self->store, MR_UNCOUNTED, MR_MISSING_COMMITS, (long long)found + 1,
                         (long long)noted);
}

/* Returns whether it is sound. */
static bool check_structure(struct mr_sqlite *self)
{
    bool sound = true;
    sqlite3_stmt *check = mr_sqlite_compile(self, "PRAGMA main.quick_check(20)");
    while (mr_sqlite_next(self, check)) {
        const char *lines = (const char *)sqlite3_column_text(check, 0);
        while (lines && *lines && strcmp(lines, "ok") != 0) {
            sound = false;
            size_t length = strcspn(lines, "\n");
            if (*lines != '*') /* a heading */
                mr_report_damage(&self->store, 0, "SQLite finds: %.*s", (int)length, lines);
            lines += length + (lines[length] != '\0');
        }
    }
    sqlite3_finalize(check);
    return !note_unreadable(self, 0, "the database's pages") && sound;
}

static void copy_high_water(struct mr_sqlite *self, int version)
{
    sqlite3_stmt *get = mr_sqlite_compile(
        self, version == 1
                  ? "SELECT high_water FROM main.broker"
                  : "SELECT high_water FROM main.broker WHERE checksum = " MR_BROKER_CHECKSUM);
    if (mr_sqlite_next(self, get))
        self->high_water = sqlite3_column_int64(get, 0);
    else
        mr_sqlite_damaged(self, "it has no high-water mark");
    sqlite3_finalize(get);
    note_unreadable(self, 0, "the broker's numbers");
}

static void copy_queues(struct mr_sqlite *self, int version)
{
    enum {
        COLUMNS = 12
    };
    sqlite3_stmt *queues = mr_sqlite_compile(
        self, version == 1 ? "SELECT *, 0, ?, 0, 0, 1 FROM main.shelves"
                           : "SELECT id, destination, client_id, durable_name, selector, no_local,"
                             " ready_rows, due_rows, kind, delivered_below, purged_below,"
                             " last_commit,"
                             " checksum IS " MR_QUEUE_CHECKSUM " FROM main.shelves");
    sqlite3_stmt *insert =
        self->status != MR_OK
            ? NULL
            : mr_sqlite_compile(self, "INSERT OR IGNORE INTO temp.shelves VALUES (?, ?, ?, ?, ?, "
                                      "?, ?, ?, ?, ?, ?, 0, ?, 0)");
    if (queues && version == 1) /* as an upgrade would */
        sqlite3_bind_int64(queues, 1, self->was_killed ? self->high_water : 0);
    while (mr_sqlite_next(self, queues)) {
        if (!sqlite3_column_int(queues, COLUMNS)) {
            const char *name = (const char *)sqlite3_column_text(queues, 1);
            mr_report_damage(&self->store, MR_UNCOUNTED,
                             "the definition of queue %lld is damaged; its destination reads '%s'",
                             (long long)sqlite3_column_int64(queues, 0), name ? name : "");
            continue;
        }
        for (int i = 0; i < COLUMNS; i++)
            mr_sqlite_check(self,
                            sqlite3_bind_value(insert, i + 1, sqlite3_column_value(queues, i)));
        mr_sqlite_finish(self, insert);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(queues);
    note_unreadable(self, MR_UNCOUNTED, "the shelves");
}

/* A message that was set aside gets another chance, since the disk may only have misread it. */
static void take_earlier_damage(struct mr_sqlite *self)
{
    sqlite3_stmt *insert =
        mr_sqlite_compile(self, "INSERT OR IGNORE INTO temp.entries VALUES (" MR_ENTRY_VALUES ")");
    sqlite3_stmt *losses = mr_sqlite_compile(
        self,
        "SELECT *, messages, printf('%s lost %d of its messages before %s: %s', destination, "
        "messages,"
        " strftime('%Y-%m-%dT%H:%M:%SZ', found / 1000, 'unixepoch'), reason) FROM main.damaged");
    int last = sqlite3_column_count(losses) - 1;
    while (mr_sqlite_next(self, losses)) {
        struct mr_stored entry;
        const char *finding = (const char *)sqlite3_column_text(losses, last);
        if (mr_entry_load(losses, &entry))
            mr_sqlite_finish(self, mr_sqlite_bind_to(insert, entry.column, MR_ENTRY_NUMBERS));
        else if (mr_sqlite_check(self, finding ? SQLITE_OK : SQLITE_NOMEM))
            mr_report_damage(&self->store, sqlite3_column_int64(losses, last - 1), "%s", finding);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(losses);
    note_unreadable(self, MR_UNCOUNTED, "the records of earlier damage");
}

static void adopt_orphans(struct mr_sqlite *self)
{
    sqlite3_stmt *adopt = mr_sqlite_compile(
        self, "INSERT INTO temp.shelves (id, destination, no_local)"
              " SELECT DISTINCT shelf, '" SALVAGE_QUEUE "' || shelf, 0 FROM temp.entries"
              " WHERE shelf NOT IN (SELECT id FROM temp.shelves) RETURNING id");
    while (mr_sqlite_next(self, adopt)) {
        long long queue = sqlite3_column_int64(adopt, 0);
        mr_report_damage(&self->store, MR_UNCOUNTED,
                         "queue %lld has no definition, so its messages go to " SALVAGE_QUEUE
                         "%lld",
                         queue, queue);
    }
    sqlite3_finalize(adopt);
}

void mr_sqlite_inspect_file(struct mr_sqlite *self)
{
    int64_t last_frame = connect_past_damage(self);
    int version = make_tables(self);
    bool headless = mr_sqlite_pass_over_damage(self);
    if (headless) {
        connect_to_stand_in(self);
        version = make_tables(self);
    }
    if (self->status != MR_OK)
        return;
    bool sound = check_structure(self) && !headless;
    copy_high_water(self, version);
    copy_queues(self, version);
    mr_sqlite_copy_sound_entries(self, "entries");
    if (!sound)
        recover_rows(self, last_frame);
    if (headless && !self->high_water &&
        !mr_sqlite_ask_once(self, "SELECT 1 FROM shelves UNION ALL SELECT 1 FROM entries"))
        mr_sqlite_damaged(self, "no page of " MR_STORE_FILE " holds anything of a Millrace store");
    if (self->status != MR_OK)
        return;
    check_commits(self, version);

    struct mr_buffer losses = {0};
    mr_sqlite_recount_queues(self, &losses);
    mr_sqlite_report_losses(self, &losses);
    mr_buffer_free(&losses);
    if (version > 1 && self->status == MR_OK)
        take_earlier_damage(self);
    adopt_orphans(self);
    mr_sqlite_recount_queues(self, NULL);
}
