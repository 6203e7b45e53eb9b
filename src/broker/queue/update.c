#include "broker/queue/update.h"

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/paging.h"
#include "broker/queue/shed.h"
#include "broker/queue/watermark.h"

enum {
    SETTLE_STEPS = 4096,
    UNCHARGED_STEPS = 1024 /* so that ordinary acknowledgements leave the account alone */
};

/* What the update did to one message, and so has left to do. */
struct step {
    struct mr_destination *destination; /* retained */
    struct mr_change change;            /* retains the payload of an ADD */
    bool in_store;                      /* `change` is for the store, and not just a note */
    bool pending;
    bool returns_shed; /* see mr_shed_begin_return_locked */
};

struct journaled_update {
    struct mr_write write;
    struct mr_update update;
    size_t settled; /* steps that are over, if the write was sliced */
    size_t charged; /* to the memory account, for the steps and their changes */
};

static struct step *steps_of(const struct mr_update *update, size_t *count)
{
    *count = mr_buffer_count(&update->steps, struct step);
    return mr_buffer_items(&update->steps, struct step);
}

static bool make_journaled(struct mr_update *update)
{
    if (!update->journaled && (update->journaled = malloc(sizeof *update->journaled)))
        update->journaled->write = (struct mr_write){0};
    return update->journaled;
}

static bool reserve_changes(struct mr_update *update, size_t count)
{
    return make_journaled(update) &&
           mr_buffer_reserve(&update->journaled->write.changes, count * sizeof(struct mr_change));
}

/* Takes all the memory that steps need before they are taken, so that the store hears of each. */
static bool reserve_steps(struct mr_update *update, size_t count, bool in_store)
{
    if (!mr_buffer_reserve(&update->steps, count * sizeof(struct step)))
        return false;
    return !in_store || reserve_changes(update, count);
}

/* Call reserve_steps first. */
static void add_step(struct mr_update *update, const struct step *step)
{
    mr_buffer_append(&update->steps, step, sizeof *step);
    mr_lane_retain(&step->destination->lane);
    bool adds = step->change.kind == MR_CHANGE_ADD;
    if (adds)
        mr_payload_retain(step->change.row.payload);
    if (!step->in_store)
        return;
    struct mr_write *write = &update->journaled->write;
    mr_buffer_append(&write->changes, &step->change, sizeof step->change);
    write->bytes += adds ? mr_memory_cost(step->change.row.payload) : 0;
}

static bool place_pending_locked(struct mr_update *update, struct mr_destination *destination,
                                 const struct mr_entry *entry)
{
    struct step step = {
        .destination = destination,
        .change = {.kind = MR_CHANGE_ADD,
                   .queue = destination->definition.stored.id,
                   .row = entry->row},
        .in_store = entry->stored,
        .pending = true,
    };
    /* What cannot be refused is a move, and the removal of the old row must not fail then. */
    if (!reserve_steps(update, update->refusable ? 1 : 2, entry->stored) ||
        (entry->stored && !mr_stored_define_locked(destination)) ||
        !mr_backlog_add_locked(destination, entry))
        return false;
    if (entry->stored)
        mr_watermark_note_row_locked(destination, entry);
    add_step(update, &step);
    return true;
}

bool mr_update_place_locked(struct mr_update *update, struct mr_destination *destination,
                            struct mr_entry *entry, int64_t due)
{
    if (due)
        entry->row.key.rank = mr_destination_due_rank_locked(destination, due);
    entry->pending = entry->stored || update->atomic;
    if (entry->pending)
        return place_pending_locked(update, destination, entry);
    if (!mr_backlog_add_locked(destination, entry))
        return false;
    destination->counts.enqueued += !due;
    mr_destination_wake_locked(destination);
    return true;
}

void mr_update_requeue_locked(struct mr_update *update, struct mr_destination *destination,
                              const struct mr_entry *in_flight, int64_t rank)
{
    struct mr_entry entry = *in_flight;
    /* Recording no delivery would change nothing, or come late and undo the next consumer's. */
    bool has_news = entry.row.deliveries > 0 || entry.row.failures > 0 ||
                    rank != entry.row.key.rank || entry.row_lags || !entry.row.payload;
    /* A row that moves must not be consumed under its new key before the store knows. */
    bool can_record = entry.stored && has_news && reserve_steps(update, 1, true);
    if (can_record || !entry.stored)
        entry.row.key.rank = rank;
    entry.pending = can_record && rank != in_flight->row.key.rank;
    entry.row_lags = entry.stored && has_news;

    if (!mr_in_flight_requeue_locked(destination, &entry, update))
        return;
    if (can_record)
        add_step(update, &(struct step){
                             .destination = destination,
                             .change = {MR_CHANGE_UPDATE, destination->definition.stored.id,
                                        in_flight->row.key, .row = entry.row},
                             .in_store = true,
                             .pending = entry.pending,
                             .returns_shed = !entry.row.payload,
                         });
    else if (!entry.row.payload)
        mr_shed_end_return_locked(destination, entry.row.key);
    mr_destination_wake_locked(destination);
}

void mr_update_remove_row(struct mr_update *update, struct mr_destination *destination,
                          const struct mr_entry *entry)
{
    if (!reserve_steps(update, 1, true)) {
        update->fell_short = true;
        if (!update->refusable && mr_log_gate_pass(&destination->failure_gate))
            mr_log(MR_LOG_ERROR, "out of memory: a message of %s will return at a restart",
                   destination->name->text);
        return;
    }
    add_step(update, &(struct step){
                         .destination = destination,
                         .change = {.kind = MR_CHANGE_REMOVE,
                                    .queue = destination->definition.stored.id,
                                    .old_key = entry->row.key},
                         .in_store = true,
                     });
}

void mr_update_add_change(struct mr_update *update, const struct mr_change *change)
{
    if (!reserve_steps(update, 1, true)) {
        update->fell_short = true;
        return;
    }
    struct mr_write *write = &update->journaled->write;
    mr_buffer_append(&write->changes, change, sizeof *change);
    write->bytes += change->kind == MR_CHANGE_ADD ? mr_memory_cost(change->row.payload) : 0;
}

mr_status mr_update_change_record(struct mr_update *update, struct mr_records *records,
                                  struct mr_text key, struct mr_payload *payload, bool is_stored)
{
    is_stored &= update->shared->has_store;
    if (is_stored && !reserve_changes(update, MR_ROWS_PER_RECORD))
        return mr_out_of_memory();
    mr_status status = mr_records_change(
        records, key, payload, is_stored ? &update->journaled->write : NULL, &update->records);
    return status == MR_ELIMIT ? mr_shared_refuse(update->shared, status) : status;
}

/* Calls `visit` for each step under its destination's lock, locking once for neighbours. */
static void each_step(struct mr_update *update, void (*visit)(struct step *, bool), bool argument)
{
    size_t count;
    struct step *steps = steps_of(update, &count);
    for (size_t i = 0; i < count;) {
        struct mr_destination *destination = steps[i].destination;
        pthread_mutex_lock(&destination->lock);
        for (; i < count && steps[i].destination == destination; i++)
            visit(&steps[i], argument);
        mr_destination_wake_locked(destination);
        pthread_mutex_unlock(&destination->lock);
    }
}

static struct mr_entry *entry_of_locked(const struct step *step)
{
    struct mr_key key = step->change.row.key;
    return mr_entries_find(&mr_destination_backlog(step->destination, key)->resident, key);
}

/* A row that keeps its key can be read even if the store has failed to update it. */
static void end_return_locked(struct step *step, bool is_committed)
{
    if (!step->returns_shed || (step->pending && !is_committed))
        return;
    step->returns_shed = false;
    mr_shed_end_return_locked(step->destination, step->change.row.key);
}

static void publish_locked(struct step *step, bool row_follows)
{
    struct mr_destination *destination = step->destination;
    end_return_locked(step, false);
    struct mr_entry *entry = step->pending ? entry_of_locked(step) : NULL;
    if (!entry)
        return;
    entry->pending = false;
    if (entry->stored && !row_follows) {
        entry->stored = false;
        mr_idmap_remove(&destination->in_memory, (uint64_t)entry->row.key.serial);
    }
    if (mr_reclaim_needs_row(destination, entry))
        mr_reclaim_note_locked(destination);
    if (entry->row.key.rank >= MR_FIRST_DUE_RANK)
        mr_destination_wake_at_locked(
            destination, mr_destination_due_time_locked(destination, entry->row.key.rank));
    else if (step->change.kind == MR_CHANGE_ADD)
        destination->counts.enqueued++;
}

static void withdraw_locked(struct step *step, bool unused)
{
    (void)unused;
    end_return_locked(step, false);
    struct mr_entry *entry = step->pending ? entry_of_locked(step) : NULL;
    if (!entry)
        return;
    mr_backlog_forget_locked(step->destination, entry);
    mr_destination_wake_at_locked(step->destination, 0); /* it may have held up a due message */
}

/* What may happen to a message only once the store agrees with memory about it. */
static void follow_commit_locked(struct step *step, bool unused)
{
    (void)unused;
    struct mr_destination *destination = step->destination;
    if (!step->in_store)
        return;
    end_return_locked(step, true);
    if (step->change.kind == MR_CHANGE_REMOVE) {
        mr_idmap_remove(&destination->in_memory, (uint64_t)step->change.old_key.serial);
    } else if (step->change.row.key.serial < destination->purged_below) {
        /* The purge may have reached the store first. One more covers all these rows. */
        if (destination->purges_posted == 0)
            mr_stored_purge_locked(destination);
    } else {
        struct mr_entry *entry = entry_of_locked(step);
        if (!entry)
            return;
        entry->row_lags &= entry->row.deliveries != step->change.row.deliveries ||
                           entry->row.failures != step->change.row.failures;
        mr_paging_evict_if_full_locked(destination, entry);
    }
}

static void release_steps(const struct mr_update *update)
{
    size_t count;
    const struct step *steps = steps_of(update, &count);
    for (size_t i = 0; i < count; i++) {
        if (steps[i].change.kind == MR_CHANGE_ADD)
            mr_payload_release(steps[i].change.row.payload);
        mr_lane_release(&steps[i].destination->lane);
    }
}

static void free_steps(struct mr_update *update, bool stands)
{
    mr_records_conclude(update->records, stands);
    update->records = NULL;
    release_steps(update);
    mr_buffer_free(&update->steps);

    struct journaled_update *journaled = update->journaled;
    update->journaled = NULL;
    if (journaled)
        mr_buffer_free(&journaled->write.changes);
    free(journaled); /* last, since the update may lie in it */
}

void mr_update_abandon(struct mr_update *update)
{
    each_step(update, withdraw_locked, false);
    free_steps(update, false);
}

/* Whether the store was asked only to page non-persistent messages out of memory. */
static bool only_pages(const struct mr_update *update)
{
    size_t count;
    const struct step *steps = steps_of(update, &count);
    for (size_t i = 0; i < count; i++)
        if (steps[i].in_store && !steps[i].destination->definition.stored.transient &&
            (steps[i].change.kind != MR_CHANGE_ADD ||
             mr_payload_is(steps[i].change.row.payload, MR_TRAIT_PERSISTENT)))
            return false;
    return count > 0 && !update->barrier && !update->records;
}

static mr_status conclude(struct mr_update *update, mr_status status)
{
    bool row_follows = status == MR_OK || !update->refusable;
    if (!row_follows && (status == MR_EFULL || status == MR_ESTORE) && only_pages(update))
        status = MR_OK; /* they stay in memory, and later ones will wait for room */
    if (status == MR_OK || !update->refusable) {
        each_step(update, publish_locked, row_follows);
    } else {
        each_step(update, withdraw_locked, false);
        mr_records_conclude(update->records, false); /* before anybody hears of the failure */
        update->records = NULL;
    }
    if (update->pace_weight)
        mr_pace_refund(update->shared, update->pace_weight);
    return status == MR_OK && update->fell_short ? mr_out_of_memory() : status;
}

static void answer_write(struct mr_write *write, mr_status status)
{
    struct mr_update *update = &mr_container_of(write, struct journaled_update, write)->update;
    status = conclude(update, status);
    if (update->done)
        update->done(update->context, status);
}

static void finish_write(struct mr_write *write, bool committed)
{
    struct journaled_update *journaled = mr_container_of(write, struct journaled_update, write);
    if (committed)
        each_step(&journaled->update, follow_commit_locked, false);
    struct mr_shared *shared = journaled->update.shared;
    size_t charged = journaled->charged;
    free_steps(&journaled->update, committed);
    mr_memory_refund(&shared->memory, charged);
    if (charged > 0)
        mr_reclaim_note_freed(shared, charged);
}

static bool settle_write(struct mr_write *write)
{
    struct journaled_update *journaled = mr_container_of(write, struct journaled_update, write);
    size_t count;
    struct step *first = steps_of(&journaled->update, &count) + journaled->settled;
    size_t left = count - journaled->settled, taken = left < SETTLE_STEPS ? left : SETTLE_STEPS;
    struct mr_update part = {.steps = {.data = (char *)first, .size = taken * sizeof *first}};
    each_step(&part, publish_locked, true);
    each_step(&part, follow_commit_locked, false);
    release_steps(&part);
    journaled->settled += taken;
    if (taken == left)
        journaled->update.steps.size = 0;
    return taken < left;
}

static bool needs_journal(const struct mr_update *update)
{
    if (!update->shared->has_store)
        return false;
    if (update->barrier || update->keeps_order)
        return true;
    return update->journaled && update->journaled->write.changes.size > 0;
}

/* No delivery waits for a row to be removed, whereas one may wait for any other step. */
static bool only_removes(const struct mr_update *update)
{
    size_t count;
    const struct step *steps = steps_of(update, &count);
    for (size_t i = 0; i < count; i++)
        if (steps[i].change.kind != MR_CHANGE_REMOVE)
            return false;
    return count > 0 && !update->barrier && !update->records;
}

/*
 * Removed messages have left the account already, and so have the deliveries of those that return.
 * Any number of consumers can leave at once, each with a few.
 */
static bool needs_charge(const struct mr_update *update)
{
    size_t count;
    const struct step *steps = steps_of(update, &count);
    return (count > 1 && steps[0].change.kind == MR_CHANGE_UPDATE) ||
           (count > UNCHARGED_STEPS && only_removes(update));
}

static mr_status send_to_journal(struct mr_update *update)
{
    if (!make_journaled(update))
        return mr_out_of_memory();
    struct mr_write *write = &update->journaled->write;
    write->id_hash = update->id_hash;
    write->must_commit = !update->refusable;
    write->barrier = update->barrier;
    write->barrier_queue = update->barrier_queue;
    write->unhurried = write->must_commit && !update->awaited;
    write->may_linger = write->unhurried && only_removes(update);
    write->answer = answer_write;
    write->finish = finish_write;
    write->may_slice = true;
    write->settle = settle_write;
    write->owner = update->owner;
    update->journaled->settled = 0;
    update->journaled->update = *update;

    size_t charged = needs_charge(update) ? update->steps.size + write->changes.size : 0;
    if (charged > 0)
        update->shared->memory.used += charged;
    update->journaled->charged = charged;
    mr_status status = mr_journal_write(&update->shared->journal, write);
    if (status != MR_OK)
        mr_memory_refund(&update->shared->memory, charged);
    return status;
}

bool mr_update_prepare(struct mr_update *update)
{
    if (update->undecided.data)
        update->shared->decide(update);
    return needs_journal(update);
}

bool mr_update_submit(struct mr_update *update, mr_status *status)
{
    *status = update->fell_short && update->refusable ? mr_out_of_memory() : MR_OK;
    if (*status == MR_OK && needs_journal(update)) {
        *status = send_to_journal(update);
        if (*status == MR_OK)
            return true;
    }
    *status = conclude(update, *status);
    free_steps(update, *status == MR_OK || !update->refusable);
    return false;
}

void mr_update_finish(struct mr_update *update)
{
    mr_status status;
    if (mr_update_is_empty(update))
        return;
    mr_update_prepare(update);
    mr_update_submit(update, &status);
}

struct wait {
    pthread_mutex_t lock; /* innermost; guards the rest */
    pthread_cond_t ended;
    bool has_ended;
    struct mr_error result;
};

static void end_wait(void *context, mr_status status)
{
    struct wait *wait = context;
    pthread_mutex_lock(&wait->lock);
    mr_error_save(&wait->result, status);
    wait->has_ended = true;
    pthread_cond_signal(&wait->ended);
    pthread_mutex_unlock(&wait->lock);
}

mr_status mr_update_await(struct mr_update *update)
{
    struct wait wait = {PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    mr_status status;
    update->done = end_wait;
    update->context = &wait;
    update->awaited = true;
    mr_update_prepare(update);
    if (!mr_update_submit(update, &status))
        end_wait(&wait, status);
    update->context = NULL;
    mr_wakes_hand_off();

    pthread_mutex_lock(&wait.lock);
    while (!wait.has_ended)
        pthread_cond_wait(&wait.ended, &wait.lock);
    pthread_mutex_unlock(&wait.lock);
    pthread_cond_destroy(&wait.ended);
    pthread_mutex_destroy(&wait.lock);
    return wait.result.status == MR_OK ? MR_OK : mr_error_restore(&wait.result);
}

bool mr_update_add_undecided(struct mr_update *update, const struct mr_undecided *undecided)
{
    if (mr_buffer_append(&update->undecided, undecided, sizeof *undecided))
        return true;
    update->fell_short = true;
    mr_log(MR_LOG_ERROR, "out of memory: a failure on %s goes unrecorded",
           undecided->destination->name->text);
    return false;
}
