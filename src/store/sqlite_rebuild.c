/*
 * A table with a damaged page cannot be changed near that page, so damaged entries are not mended
 * in place. The sound ones are copied to a new table, and the old one is kept as evidence. Each
 * queue's count then tells how many it has lost.
 *
 * SQLite lets a transaction that has met damage write no more. So the damaged table is read outside
 * any, into a temporary table.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "store/damage.h"
#include "store/sqlite.h"

#define SOUND_TABLE "sound_entries"

enum {
    BATCH = 1024,
    RETRY_MS = 10000
};

struct walk {
    struct mr_sqlite *self;
    sqlite3_stmt *scan, *insert;
    struct mr_stored last; /* the greatest key that the walk has got to */
    struct mr_stored batch[BATCH];
    size_t count;
};

static void flush(struct walk *walk)
{
    mr_sqlite_execute(walk->self, "BEGIN");
    for (size_t i = 0; i < walk->count; i++) {
        mr_sqlite_bind_to(walk->insert, walk->batch[i].column, MR_ENTRY_NUMBERS);
        mr_sqlite_finish(walk->self, walk->insert);
    }
    mr_sqlite_execute(walk->self, "COMMIT");
    walk->count = 0;
}

/*
 * Whether a search gets past the damage, with `value` in one part of the key and all that follows.
 */
static bool is_past(struct walk *walk, int part, int64_t value)
{
    struct mr_stored key = walk->last;
    for (int i = part; i < MR_ENTRY_KEY_SIZE; i++)
        key.column[i] = i == part ? value : INT64_MAX;
    mr_sqlite_bind_to(walk->scan, key.column, MR_ENTRY_KEY_SIZE);
    mr_sqlite_next(walk->self, walk->scan);
    return !mr_sqlite_pass_over_damage(walk->self);
}

/* Raises one part of the key from `bad` in doubling steps, so as to pass as little as it can. */
static bool raise_part(struct walk *walk, int part, int64_t bad)
{
    int64_t good = bad;
    for (uint64_t step = 1; good == bad || !is_past(walk, part, good); step *= 2) {
        bad = good;
        if (bad == INT64_MAX)
            return false;
        good = step > (uint64_t)INT64_MAX - (uint64_t)bad ? INT64_MAX
                                                          : (int64_t)((uint64_t)bad + step);
    }
    while (bad + 1 < good) {
        int64_t middle = bad + (good - 1 - bad) / 2 + (good - 1 - bad) % 2;
        *(is_past(walk, part, middle) ? &good : &bad) = middle;
    }
    walk->last.column[part] = good;
    return true;
}

/* Moves `last` to the first key beyond the damage that follows it. False if there is none. */
static bool skip_damage(struct walk *walk)
{
    int part = MR_ENTRY_KEY_SIZE - 1;
    while (part >= 0 && !raise_part(walk, part, walk->last.column[part]))
        part--;
    if (part < 0)
        return false;
    while (++part < MR_ENTRY_KEY_SIZE)
        raise_part(walk, part, -1);
    return true;
}

static void copy_entries(struct walk *walk)
{
    struct mr_sqlite *self = walk->self;
    do {
        mr_sqlite_bind_to(walk->scan, walk->last.column, MR_ENTRY_KEY_SIZE);
        while (mr_sqlite_next(self, walk->scan)) {
            struct mr_stored *entry = &walk->batch[walk->count];
            if (!mr_entry_load(walk->scan, entry))
                continue;
            if (mr_entry_compare(entry, &walk->last) > 0)
                walk->last = *entry;
            if (++walk->count == BATCH)
                flush(walk);
        }
    } while (mr_sqlite_pass_over_damage(self) && skip_damage(walk));
    sqlite3_reset(walk->scan);
    flush(walk);
}

void mr_sqlite_copy_sound_entries(struct mr_sqlite *self, const char *table)
{
    struct walk *walk = calloc(1, sizeof *walk);
    if (!walk) {
        mr_sqlite_check(self, SQLITE_NOMEM);
        return;
    }
    char insert[256];
    (void)snprintf(insert, sizeof insert,
                   "INSERT OR IGNORE INTO temp.%s VALUES (" MR_ENTRY_VALUES ")", table);
    walk->self = self;
    walk->insert = mr_sqlite_compile(self, insert);
    walk->scan = mr_sqlite_compile(
        self, "SELECT * FROM main.entries WHERE (shelf, rank, serial) >= (?, ?, ?)"
              " ORDER BY shelf, rank, serial");
    if (self->status == MR_OK)
        copy_entries(walk);
    sqlite3_finalize(walk->scan);
    sqlite3_finalize(walk->insert);
    free(walk);
}

void mr_sqlite_recount_queues(struct mr_sqlite *self, struct mr_buffer *losses)
{
    _Static_assert(MR_FIRST_DUE_RANK == 10, "the query spells this rank out");
    sqlite3_stmt *queues = mr_sqlite_compile(
        self, "SELECT id, kind,"
              " (SELECT count(*) FROM entries WHERE shelf = id AND rank < 10) - ready_rows,"
              " (SELECT count(*) FROM entries WHERE shelf = id AND rank >= 10) - due_rows"
              " FROM shelves ORDER BY id");
    while (mr_sqlite_next(self, queues)) {
        int64_t ready = sqlite3_column_int64(queues, 2), due = sqlite3_column_int64(queues, 3);
        struct mr_loss loss = {sqlite3_column_int64(queues, 0), -(ready + due)};
        bool wanted = sqlite3_column_int(queues, 1) != MR_QUEUE_DROPPED;
        if (ready || due)
            mr_sqlite_count_on_queue(self, loss.queue, ready, due);
        if (losses && wanted && loss.messages > 0 && !mr_buffer_append(losses, &loss, sizeof loss))
            mr_sqlite_check(self, SQLITE_NOMEM);
    }
    sqlite3_finalize(queues);
}

#define LOSS_REASON "the entries that list them are damaged"

void mr_sqlite_report_losses(struct mr_sqlite *self, const struct mr_buffer *losses)
{
    for (size_t i = 0; i < mr_buffer_count(losses, struct mr_loss); i++) {
        struct mr_loss loss = mr_buffer_items(losses, struct mr_loss)[i];
        char name[MR_QUEUE_NAME_SIZE];
        mr_sqlite_name_queue(self, loss.queue, name);
        mr_report_damage(&self->store, loss.messages,
                         "%s has lost %lld of its messages: " LOSS_REASON, name,
                         (long long)loss.messages);
    }
}

static void replace_entries(struct mr_sqlite *self, const char *evidence, struct mr_buffer *losses)
{
    char rename[128];
    (void)snprintf(rename, sizeof rename, "ALTER TABLE entries RENAME TO %s", evidence);
    mr_sqlite_begin(self);
    mr_sqlite_execute(self, rename);
    mr_sqlite_execute(self, "CREATE TABLE entries " MR_ENTRIES_TABLE ";"
                            "INSERT INTO entries SELECT * FROM " SOUND_TABLE);
    mr_sqlite_recount_queues(self, losses);
    for (size_t i = 0; i < mr_buffer_count(losses, struct mr_loss); i++) {
        struct mr_loss loss = mr_buffer_items(losses, struct mr_loss)[i];
        char name[MR_QUEUE_NAME_SIZE];
        mr_sqlite_name_queue(self, loss.queue, name);
        mr_sqlite_record_damage(self, &(struct mr_stored){{loss.queue}}, loss.messages, name,
                                LOSS_REASON);
    }
    mr_sqlite_end(self, self->high_water, false);
}

bool mr_sqlite_repair(struct mr_sqlite *self)
{
    if (self->store.inspector || mr_steady_ms() < self->next_rebuild_allowed ||
        !mr_sqlite_pass_over_damage(self))
        return false;
    char evidence[64];
    (void)snprintf(evidence, sizeof evidence, "damaged_entries_%lld", (long long)self->last_commit);
    struct mr_buffer losses = {0};
    mr_sqlite_execute(self, "DROP TABLE IF EXISTS temp." SOUND_TABLE ";"
                            "CREATE TEMP TABLE " SOUND_TABLE " " MR_ENTRIES_TABLE);
    mr_sqlite_copy_sound_entries(self, SOUND_TABLE);
    replace_entries(self, evidence, &losses);
    sqlite3_exec(self->database, "DROP TABLE temp." SOUND_TABLE, NULL, NULL, NULL);
    if (self->status == MR_OK) {
        mr_report_damage(&self->store, 0,
                         "its entries were rebuilt; the old ones are kept in the table %s",
                         evidence);
        mr_sqlite_report_losses(self, &losses);
    } else {
        self->next_rebuild_allowed = mr_steady_ms() + RETRY_MS;
    }
    mr_buffer_free(&losses);
    return self->status == MR_OK;
}
