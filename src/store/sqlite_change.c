/* Applies a batch inside the SQLite store's open transaction, a queue at a time. */
#include <stdlib.h>

#include "base/clock.h"
#include "store/round.h"
#include "store/sqlite.h"

/* A change in a queue's counts. */
struct tally {
    int64_t ready, due;
};

/* A payload that the round adds. */
struct body {
    uint32_t uses;
    struct mr_place place; /* zero until it is packed */
    int32_t checksum;
};

static void tally_rank(struct tally *tally, int64_t rank, int64_t rows)
{
    *(rank < MR_FIRST_DUE_RANK ? &tally->ready : &tally->due) += rows;
}

static bool save_counts(struct mr_sqlite *self, int64_t queue, struct tally tally, int64_t expiry)
{
    mr_sqlite_run(self, MR_SQL_COUNT_ON_QUEUE, queue, tally.ready, tally.due, self->last_commit + 1,
                  expiry);
    bool found = self->status == MR_OK && sqlite3_changes(self->database) > 0;
    self->numbered |= found;
    return found;
}

bool mr_sqlite_count_on_queue(struct mr_sqlite *self, int64_t queue, int64_t ready, int64_t due)
{
    return save_counts(self, queue, (struct tally){ready, due}, MR_NEVER);
}

static bool save_tally(struct mr_sqlite *self, int64_t queue, struct tally tally)
{
    return mr_sqlite_count_on_queue(self, queue, tally.ready, tally.due);
}

static bool count_additions(struct mr_sqlite *self, struct mr_steps adds, struct body *bodies)
{
    struct tally tally = {0};
    int64_t queue = adds.items->change->queue, expiry = MR_NEVER;
    for (size_t i = 0; i < adds.count; i++) {
        const struct mr_row *row = &adds.items[i].change->row;
        int64_t expires = row->payload->envelope.expires;
        tally_rank(&tally, row->key.rank, 1);
        expiry = expires > 0 && expires < expiry ? expires : expiry;
    }
    if (mr_sqlite_purged_below(self, queue) == INT64_MAX ||
        !save_counts(self, queue, tally, expiry))
        return false;
    for (size_t i = 0; i < adds.count; i++)
        bodies[adds.items[i].body].uses++;
    return true;
}

/* Each queue gets packs of its own, so that a backlog does not pin another queue's payloads. */
static void add_to_queue(struct mr_sqlite *self, struct mr_steps adds, struct body *bodies)
{
    for (size_t i = 0; i < adds.count && self->status == MR_OK; i++) {
        const struct mr_change *change = adds.items[i].change;
        const struct mr_row *row = &change->row;
        struct body *body = &bodies[adds.items[i].body];
        if (!body->place.pack)
            body->place = mr_pack_add(self, row->payload, body->uses, &body->checksum);
        struct mr_stored entry = {
            {change->queue, row->key.rank, row->key.serial, body->place.pack, body->place.slot,
             row->arrived, row->deliveries, row->failures,
             row->payload->envelope.expires, [MR_ENTRY_PAYLOAD_CHECKSUM] = body->checksum}};
        mr_entry_seal(&entry);
        mr_sqlite_finish(self,
                         mr_sqlite_bind(self, MR_SQL_ADD_ENTRY, entry.column, MR_ENTRY_NUMBERS));
    }
    self->recount_credit += (int64_t)adds.count;
    mr_pack_seal(self);
}

static void add_rows(struct mr_sqlite *self, const struct mr_round *round)
{
    struct body *bodies = calloc(round->body_count, sizeof *bodies);
    struct mr_steps *queues = malloc(round->adds.count * sizeof *queues);
    if (bodies && queues) {
        size_t count = 0;
        for (struct mr_steps rest = round->adds; mr_steps_split(&rest, &queues[count]);)
            count += count_additions(self, queues[count], bodies);
        for (size_t i = 0; i < count; i++)
            add_to_queue(self, queues[i], bodies);
    } else {
        mr_sqlite_check(self, SQLITE_NOMEM);
    }
    free(queues);
    free(bodies);
}

/* False if there is no such entry. */
static bool update_entry(struct mr_sqlite *self, const struct mr_change *change)
{
    struct mr_stored key = {{change->queue, change->old_key.rank, change->old_key.serial}}, entry;
    sqlite3_stmt *get = mr_sqlite_bind(self, MR_SQL_ENTRIES_FROM, key.column, MR_ENTRY_KEY_SIZE);
    bool found = mr_entry_next(self, get, &entry) && mr_entry_compare(&entry, &key) == 0;
    sqlite3_reset(get);
    if (!found)
        return false;

    const struct mr_row *row = &change->row;
    entry.column[MR_ENTRY_RANK] = row->key.rank;
    entry.column[MR_ENTRY_SERIAL] = row->key.serial;
    entry.column[MR_ENTRY_DELIVERIES] = row->deliveries;
    entry.column[MR_ENTRY_FAILURES] = row->failures;
    mr_entry_seal(&entry);
    mr_sqlite_run(self, MR_SQL_UPDATE_ENTRY, change->queue, change->old_key.rank,
                  change->old_key.serial, row->key.rank, row->key.serial, row->deliveries,
                  row->failures, entry.column[MR_ENTRY_CHECKSUM]);
    return true;
}

static void update_on_queue(struct mr_sqlite *self, struct mr_steps updates)
{
    struct tally tally = {0};
    /* A hidden row stays where it is, or the sweep could miss it. */
    int64_t purged_below = mr_sqlite_purged_below(self, updates.items->change->queue);
    for (size_t i = 0; i < updates.count; i++) {
        const struct mr_change *change = updates.items[i].change;
        int64_t found = change->old_key.serial >= purged_below && update_entry(self, change);
        tally_rank(&tally, change->old_key.rank, -found);
        tally_rank(&tally, change->row.key.rank, found);
    }
    save_tally(self, updates.items->change->queue, tally);
}

static void release_entry(struct mr_sqlite *self, sqlite3_stmt *scan)
{
    mr_pack_release(
        self, (struct mr_place){sqlite3_column_int64(scan, 0), sqlite3_column_int64(scan, 1)});
}

/*
 * Removes the first row named, and those after it that are its neighbours in the queue, with one
 * scan and one delete. Returns the number of steps that it has dealt with.
 */
static size_t remove_range(struct mr_sqlite *self, const struct mr_round_step *steps, size_t count,
                           struct tally *tally)
{
    int64_t queue = steps->change->queue;
    struct mr_key first = steps->change->old_key;
    sqlite3_stmt *scan = mr_sqlite_query(self, MR_SQL_SCAN_RUN, queue, first.rank, first.serial);
    size_t run = 0;
    while (run < count && steps[run].change->old_key.rank == first.rank &&
           mr_sqlite_next(self, scan) &&
           sqlite3_column_int64(scan, 2) == steps[run].change->old_key.serial) {
        release_entry(self, scan);
        run++;
    }
    sqlite3_reset(scan);
    if (run == 0)
        return 1;
    mr_sqlite_run(self, MR_SQL_DELETE_RUN, queue, first.rank, first.serial,
                  steps[run - 1].change->old_key.serial);
    /* A damaged key can lead the delete astray, and the queue's count would then hide a loss. */
    if (self->status == MR_OK && (size_t)sqlite3_changes(self->database) != run)
        mr_sqlite_damaged(self, "entries are out of order");
    tally_rank(tally, first.rank, -(int64_t)run);
    return run;
}

static void remove_from_queue(struct mr_sqlite *self, struct mr_steps removes)
{
    struct tally tally = {0};
    for (size_t done = 0; done < removes.count;)
        done += remove_range(self, removes.items + done, removes.count - done, &tally);
    save_tally(self, removes.items->change->queue, tally);
}

static void define_queue(struct mr_sqlite *self, const struct mr_stored_queue *queue)
{
    const char *texts[] = {queue->destination, queue->client_id, queue->durable_name,
                           queue->selector};
    sqlite3_stmt *define = mr_sqlite_query(self, MR_SQL_DEFINE_QUEUE, queue->id, queue->no_local);
    for (int i = 0; i < (int)(sizeof texts / sizeof *texts); i++)
        mr_sqlite_check(self, sqlite3_bind_text(define, 3 + i, texts[i], -1, SQLITE_STATIC));
    sqlite3_bind_int(define, 7, queue->transient);
    mr_sqlite_finish(self, define);
    sqlite3_clear_bindings(define);
    mr_sqlite_count_on_queue(self, queue->id, 0, 0);
}

static void change_queue(struct mr_sqlite *self, const struct mr_change *change)
{
    if (change->kind == MR_CHANGE_DEFINE) {
        define_queue(self, change->definition);
    } else if (change->kind == MR_CHANGE_DELIVERED) {
        mr_sqlite_run(self, MR_SQL_SET_DELIVERED, change->queue, change->old_key.serial);
        mr_sqlite_count_on_queue(self, change->queue, 0, 0);
    } else {
        mr_sqlite_purge(self, change);
    }
}

/* Removals go first, so that additions reuse their pages. */
static mr_status apply_round(const struct mr_round *round, void *context)
{
    struct mr_sqlite *self = context;
    struct mr_steps queue;
    for (struct mr_steps rest = round->removes; mr_steps_split(&rest, &queue);)
        remove_from_queue(self, queue);
    mr_pack_settle(self);
    for (struct mr_steps rest = round->updates; mr_steps_split(&rest, &queue);)
        update_on_queue(self, queue);
    if (round->adds.count)
        add_rows(self, round);
    if (round->last) {
        change_queue(self, round->last);
        mr_pack_settle(self);
    }
    return self->status;
}

void mr_sqlite_apply(struct mr_sqlite *self, const struct mr_change *changes, size_t count)
{
    if (self->status == MR_OK)
        self->status = mr_apply_rounds(changes, count, apply_round, self);
}
