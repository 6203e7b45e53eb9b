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
static void note_unreadable(struct mr_sqlite *self, const char *what)
{
    if (mr_sqlite_pass_over_damage(self))
        mr_report_damage(&self->store, 0, "%s cannot all be read", what);
}

static void connect_tolerantly(struct mr_sqlite *self, const char *path)
{
    mr_sqlite_connect(self, path);
    /* This lets SQLite read a file that was cut short. */
    mr_sqlite_execute(self, "PRAGMA writable_schema = ON");
}

static void connect_to_replay(struct mr_sqlite *self, int64_t last_frame)
{
    const char *folder = secure_getenv("SQLITE_TMPDIR");
    if (!folder)
        folder = secure_getenv("TMPDIR");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/millrace-XXXXXX", folder ? folder : "/var/tmp");
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0) {
        self->status =
            mr_fail(MR_ESTORE, "cannot make the temporary file %s: %s", path, strerror(errno));
        return;
    }
    self->status = mr_log_replay(&self->folder, last_frame, file);
    close(file);
    sqlite3_close(self->database);
    self->database = NULL;
    connect_tolerantly(self, path);
    unlink(path);
}

/* Returns the format's version. */
static int connect_past_damage(struct mr_sqlite *self)
{
    struct mr_log_survey log;
    self->status = mr_log_survey(&self->folder, &log);
    int64_t noted = mr_note_read(&self->folder);
    if (self->status == MR_OK && !log.lost_commits) {
        connect_tolerantly(self, NULL);
        int version = mr_sqlite_check_version(self);
        bool behind = mr_sqlite_last_commit(self, version) < noted && self->status == MR_OK;
        log.lost_commits = behind && log.last_frame >= log.broken_frame && log.last_frame > 0;
        mr_sqlite_pass_over_damage(self);
    }
    if (self->status == MR_OK && log.lost_commits) {
        mr_report_damage(&self->store, 0,
                         "the log is damaged at frame %lld; what is sound in the %lld confirmed "
                         "commits from there on is taken, but what that frame held may be lost",
                         (long long)log.broken_frame, (long long)log.lost_commits);
        connect_to_replay(self, log.last_frame);
    }
    int version = mr_sqlite_check_version(self);
    if (self->status != MR_OK)
        return 0;
    int64_t found = mr_sqlite_last_commit(self, version);
    if (!mr_sqlite_pass_over_damage(self) && self->status == MR_OK && found < noted)
        mr_report_damage(&self->store, 0, MR_MISSING_COMMITS, (long long)found + 1,
                         (long long)noted);
    return version;
}

static void check_structure(struct mr_sqlite *self)
{
    sqlite3_stmt *check = mr_sqlite_compile(self, "PRAGMA main.quick_check(20)");
    while (mr_sqlite_next(self, check)) {
        const char *lines = (const char *)sqlite3_column_text(check, 0);
        while (lines && *lines && strcmp(lines, "ok") != 0) {
            size_t length = strcspn(lines, "\n");
            if (*lines != '*') /* a heading */
                mr_report_damage(&self->store, 0, "SQLite finds: %.*s", (int)length, lines);
            lines += length + (lines[length] != '\0');
        }
    }
    sqlite3_finalize(check);
    note_unreadable(self, "the database's pages");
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
    note_unreadable(self, "the broker's numbers");
}

static void copy_shelves(struct mr_sqlite *self, int version)
{
    enum {
        COLUMNS = 10
    };
    sqlite3_stmt *shelves = mr_sqlite_compile(
        self, version == 1 ? "SELECT *, 0, 0, 1 FROM main.shelves"
                           : "SELECT id, destination, client_id, durable_name, selector, no_local,"
                             " ready_rows, due_rows, kind, delivered_below,"
                             " checksum IS " MR_SHELF_CHECKSUM " FROM main.shelves");
    sqlite3_stmt *insert =
        self->status != MR_OK
            ? NULL
            : mr_sqlite_compile(self, "INSERT OR IGNORE INTO temp.shelves VALUES (?, ?, ?, ?, ?, "
                                      "?, ?, ?, ?, ?, 0, 0, 0, 0)");
    while (mr_sqlite_next(self, shelves)) {
        if (!sqlite3_column_int(shelves, COLUMNS)) {
            const char *name = (const char *)sqlite3_column_text(shelves, 1);
            mr_report_damage(&self->store, 0,
                             "the definition of shelf %lld is damaged; its destination reads '%s'",
                             (long long)sqlite3_column_int64(shelves, 0), name ? name : "");
            continue;
        }
        for (int i = 0; i < COLUMNS; i++)
            mr_sqlite_check(self,
                            sqlite3_bind_value(insert, i + 1, sqlite3_column_value(shelves, i)));
        mr_sqlite_finish(self, insert);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(shelves);
    note_unreadable(self, "the shelves");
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
    note_unreadable(self, "the records of earlier damage");
}

static void adopt_orphans(struct mr_sqlite *self)
{
    sqlite3_stmt *adopt = mr_sqlite_compile(
        self, "INSERT INTO temp.shelves (id, destination, no_local)"
              " SELECT DISTINCT shelf, '" SALVAGE_QUEUE "' || shelf, 0 FROM temp.entries"
              " WHERE shelf NOT IN (SELECT id FROM temp.shelves) RETURNING id");
    while (mr_sqlite_next(self, adopt)) {
        long long shelf = sqlite3_column_int64(adopt, 0);
        mr_report_damage(&self->store, 0,
                         "shelf %lld has no definition, so its messages go to " SALVAGE_QUEUE
                         "%lld",
                         shelf, shelf);
    }
    sqlite3_finalize(adopt);
}

void mr_sqlite_inspect_file(struct mr_sqlite *self)
{
    int version = connect_past_damage(self);
    if (self->status != MR_OK)
        return;
    check_structure(self);
    mr_sqlite_execute(self, "CREATE TEMP TABLE broker " MR_BROKER_TABLE ";"
                            "CREATE TEMP TABLE shelves " MR_SHELVES_TABLE ";"
                            "CREATE TEMP TABLE entries " MR_ENTRIES_TABLE ";"
                            "CREATE TEMP TABLE damaged " MR_DAMAGED_TABLE);
    mr_sqlite_prepare(self);
    if (self->status != MR_OK)
        return;
    copy_high_water(self, version);
    copy_shelves(self, version);
    mr_sqlite_copy_sound_entries(self, "entries");

    struct mr_buffer losses = {0};
    mr_sqlite_recount_shelves(self, &losses);
    mr_sqlite_report_losses(self, &losses);
    mr_buffer_free(&losses);
    if (version > 1 && self->status == MR_OK)
        take_earlier_damage(self);
    adopt_orphans(self);
    mr_sqlite_recount_shelves(self, NULL);
}
