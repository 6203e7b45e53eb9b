#include "broker/work.h"

#include <stdlib.h>

#include "broker/failure.h"
#include "broker/paging.h"
#include "broker/peer.h"
#include "broker/shelf.h"
#include "broker/watermark.h"

/* What the work did to one message, and so has left to do. */
struct step {
    struct mr_destination *destination; /* retained */
    struct mr_change change;            /* retains the payload of an ADD */
    bool in_store;                      /* `change` is for the store, and not just a note */
    bool pending;
};

struct journaled_work {
    struct mr_write write;
    struct mr_work work;
};

static struct step *steps_of(const struct mr_work *work, size_t *count)
{
    *count = mr_buffer_count(&work->steps, struct step);
    return mr_buffer_items(&work->steps, struct step);
}

static bool make_journaled(struct mr_work *work)
{
    if (!work->journaled && (work->journaled = malloc(sizeof *work->journaled)))
        work->journaled->write = (struct mr_write){0};
    return work->journaled;
}

/* Takes all the memory that steps need before they are taken, so that the store hears of each. */
static bool reserve_steps(struct mr_work *work, size_t count, bool in_store)
{
    if (!mr_buffer_reserve(&work->steps, count * sizeof(struct step)))
        return false;
    return !in_store ||
           (make_journaled(work) &&
            mr_buffer_reserve(&work->journaled->write.changes, count * sizeof(struct mr_change)));
}

/* It has been reserved. */
static void add_step(struct mr_work *work, const struct step *step)
{
    mr_buffer_append(&work->steps, step, sizeof *step);
    mr_lane_retain(&step->destination->lane);
    bool adds = step->change.kind == MR_CHANGE_ADD;
    if (adds)
        mr_payload_retain(step->change.row.payload);
    if (!step->in_store)
        return;
    struct mr_write *write = &work->journaled->write;
    mr_buffer_append(&write->changes, &step->change, sizeof step->change);
    write->bytes += adds ? mr_memory_cost(step->change.row.payload) : 0;
}

static bool place_pending_locked(struct mr_work *work, struct mr_destination *destination,
                                 const struct mr_entry *entry)
{
    struct step step = {
        .destination = destination,
        .change = {.kind = MR_CHANGE_ADD, .shelf = destination->shelf.id, .row = entry->row},
        .in_store = entry->stored,
        .pending = true,
    };
    /* What cannot be refused is a move, and the removal of the old row must not fail then. */
    if (!reserve_steps(work, work->refusable ? 1 : 2, entry->stored) ||
        (entry->stored && !mr_shelf_define_locked(destination)) ||
        !mr_destination_admit_locked(destination, entry))
        return false;
    if (entry->stored)
        mr_watermark_note_row_locked(destination, entry);
    add_step(work, &step);
    return true;
}

bool mr_work_place_locked(struct mr_work *work, struct mr_destination *destination,
                          struct mr_entry entry, int64_t due)
{
    if (due)
        entry.row.key.rank = mr_destination_due_rank_locked(destination, due);
    entry.pending = entry.stored || work->atomic;
    if (entry.pending)
        return place_pending_locked(work, destination, &entry);
    if (!mr_destination_admit_locked(destination, &entry))
        return false;
    destination->counts.enqueued += !due;
    mr_destination_wake_locked(destination);
    return true;
}

void mr_work_return_locked(struct mr_work *work, struct mr_destination *destination,
                           const struct mr_entry *lent, int64_t rank)
{
    struct mr_entry entry = *lent;
    /* A row that moves must not be consumed under its new key before the store knows. */
    bool can_record = entry.stored && reserve_steps(work, 1, true);
    if (can_record || !entry.stored)
        entry.row.key.rank = rank;
    entry.pending = can_record && rank != lent->row.key.rank;

    if (!mr_destination_take_back_locked(destination, &entry, work))
        return;
    if (can_record)
        add_step(work, &(struct step){
                           .destination = destination,
                           .change = {MR_CHANGE_UPDATE, destination->shelf.id, lent->row.key,
                                      .row = entry.row},
                           .in_store = true,
                           .pending = entry.pending,
                       });
    mr_destination_wake_locked(destination);
}

void mr_work_remove_row(struct mr_work *work, struct mr_destination *destination,
                        const struct mr_entry *entry)
{
    if (!reserve_steps(work, 1, true)) {
        work->fell_short = true;
        if (!work->refusable && mr_log_gate_pass(&destination->failure_gate))
            mr_log(MR_LOG_ERROR, "out of memory: a message of %s will return at a restart",
                   destination->name->text);
        return;
    }
    add_step(work, &(struct step){
                       .destination = destination,
                       .change = {.kind = MR_CHANGE_REMOVE,
                                  .shelf = destination->shelf.id,
                                  .old_key = entry->row.key},
                       .in_store = true,
                   });
}

/* Calls `visit` for each step under its destination's lock, locking once for a run of them. */
static void each_step(struct mr_work *work, void (*visit)(const struct step *, bool), bool argument)
{
    size_t count;
    const struct step *steps = steps_of(work, &count);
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
    return mr_backlog_find(&mr_destination_line(step->destination, key)->resident, key);
}

static void publish_locked(const struct step *step, bool row_follows)
{
    struct mr_destination *destination = step->destination;
    struct mr_entry *entry = step->pending ? entry_of_locked(step) : NULL;
    if (!entry)
        return;
    entry->pending = false;
    if (entry->stored && !row_follows) {
        entry->stored = false;
        mr_idmap_remove(&destination->in_memory, (uint64_t)entry->row.key.serial);
    }
    if (entry->row.key.rank >= MR_FIRST_DUE_RANK)
        mr_destination_wake_at_locked(
            destination, mr_destination_due_time_locked(destination, entry->row.key.rank));
    else if (step->change.kind == MR_CHANGE_ADD)
        destination->counts.enqueued++;
}

static void withdraw_locked(const struct step *step, bool unused)
{
    (void)unused;
    struct mr_entry *entry = step->pending ? entry_of_locked(step) : NULL;
    if (!entry)
        return;
    mr_destination_forget_locked(step->destination, entry);
    mr_destination_wake_at_locked(step->destination, 0); /* it may have held up a due message */
}

/* What may happen to a message only once the store agrees with memory about it. */
static void follow_commit_locked(const struct step *step, bool unused)
{
    (void)unused;
    struct mr_destination *destination = step->destination;
    if (!step->in_store)
        return;
    if (step->change.kind == MR_CHANGE_REMOVE) {
        mr_idmap_remove(&destination->in_memory, (uint64_t)step->change.old_key.serial);
    } else if (step->change.row.key.serial < destination->purged_below) {
        mr_shelf_purge_locked(destination); /* the purge may have reached the store first */
    } else {
        const struct mr_entry *entry = entry_of_locked(step);
        if (entry)
            mr_paging_evict_if_full_locked(destination, entry);
    }
}

static void free_steps(struct mr_work *work)
{
    size_t count;
    const struct step *steps = steps_of(work, &count);
    for (size_t i = 0; i < count; i++) {
        if (steps[i].change.kind == MR_CHANGE_ADD)
            mr_payload_release(steps[i].change.row.payload);
        mr_lane_release(&steps[i].destination->lane);
    }
    mr_buffer_free(&work->steps);

    struct journaled_work *journaled = work->journaled;
    work->journaled = NULL;
    if (journaled)
        mr_buffer_free(&journaled->write.changes);
    free(journaled); /* last, since the work may lie in it */
}

void mr_work_abandon(struct mr_work *work)
{
    each_step(work, withdraw_locked, false);
    free_steps(work);
}

/* Whether the store was asked only to take non-persistent messages off memory's hands. */
static bool only_pages(const struct mr_work *work)
{
    size_t count;
    const struct step *steps = steps_of(work, &count);
    for (size_t i = 0; i < count; i++)
        if (steps[i].in_store && !steps[i].destination->shelf.transient &&
            (steps[i].change.kind != MR_CHANGE_ADD ||
             mr_payload_is(steps[i].change.row.payload, MR_TRAIT_PERSISTENT)))
            return false;
    return count > 0 && !work->barrier;
}

/* Hold the peer's lock, if there is a peer. */
static void conclude(struct mr_work *work, mr_status status)
{
    bool row_follows = status == MR_OK || !work->refusable;
    if (!row_follows && (status == MR_EFULL || status == MR_ESTORE) && only_pages(work))
        status = MR_OK; /* they stay in memory, and later ones will wait for room */
    if (status == MR_OK || !work->refusable)
        each_step(work, publish_locked, row_follows);
    else
        each_step(work, withdraw_locked, false);
    if (status == MR_OK && work->fell_short)
        status = mr_out_of_memory();
    if (work->peer)
        mr_peer_answer_locked(work->peer, work->token, status);
    if (work->then)
        work->then(work, status);
}

static void answer_write(struct mr_write *write, mr_status status)
{
    struct mr_work *work = &mr_container_of(write, struct journaled_work, write)->work;
    struct mr_peer *peer = work->peer;
    if (!peer) {
        conclude(work, status);
        return;
    }
    pthread_mutex_lock(&peer->lock);
    conclude(work, status);
    peer->unfinished--;
    mr_peer_check_finished_locked(peer);
    pthread_mutex_unlock(&peer->lock);
    mr_lane_release(&peer->lane);
}

static void finish_write(struct mr_write *write, bool committed)
{
    struct journaled_work *journaled = mr_container_of(write, struct journaled_work, write);
    if (committed)
        each_step(&journaled->work, follow_commit_locked, false);
    free_steps(&journaled->work);
}

static bool needs_journal(const struct mr_work *work)
{
    if (!work->core->has_store)
        return false;
    /* An answer keeps its place behind the peer's earlier ones. */
    if (work->barrier ||
        (work->token && (work->peer->unfinished || !mr_core_holds_store(work->core))))
        return true;
    return work->journaled && work->journaled->write.changes.size > 0;
}

static mr_status send_to_journal(struct mr_work *work)
{
    if (!make_journaled(work))
        return mr_out_of_memory();
    struct mr_write *write = &work->journaled->write;
    write->mark = work->mark;
    write->stubborn = !work->refusable;
    write->barrier = work->barrier;
    write->barrier_shelf = work->barrier_shelf;
    write->unhurried = write->stubborn && !work->token;
    write->answer = answer_write;
    write->finish = finish_write;
    work->journaled->work = *work;

    mr_status status = mr_journal_write(&work->core->journal, write);
    if (status == MR_OK && work->peer) {
        /* In time, since the answer needs the lock that is held here. */
        mr_lane_retain(&work->peer->lane);
        work->peer->unfinished++;
    }
    return status;
}

static void commit(struct mr_work *work)
{
    mr_status status = work->fell_short && work->refusable ? mr_out_of_memory() : MR_OK;
    if (status == MR_OK && needs_journal(work)) {
        status = send_to_journal(work);
        if (status == MR_OK)
            return;
    }
    conclude(work, status);
    free_steps(work);
}

static bool is_trivial(const struct mr_work *work)
{
    return !work->steps.data && !work->fell_short && !work->failures.data && !work->token &&
           !work->then;
}

void mr_work_finish(struct mr_work *work)
{
    if (is_trivial(work))
        return;
    mr_wakes_hold();
    if (work->failures.data)
        mr_failures_judge(work);
    commit(work);
    mr_wakes_release();
}
