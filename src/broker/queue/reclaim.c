/*
 * Takes memory back from backlogs that lie unread, for a page or a transaction that has no room.
 * A message that has no row is given one, and is evicted by a later visit.
 */

#include "broker/queue/backlog.h"
#include "broker/queue/binding.h"
#include "broker/queue/paging.h"
#include "broker/queue/shed.h"

enum {
    RELIEF_MS = 50,
    SOON_MS = 1000,
    BUDGET = 16384,   /* entries that are evicted before commits get their turn */
    ROW_WEIGHT = 8,   /* of that budget, for storing an entry */
    WRITE_WEIGHT = 64 /* and for each destination that stores some */
};

void mr_reclaim_note_locked(struct mr_destination *destination)
{
    if (destination->is_reclaimable || destination->closed)
        return;
    struct mr_reclaimer *reclaimer = &destination->shared->reclaimer;
    destination->is_reclaimable = true;
    pthread_mutex_lock(&reclaimer->lock);
    mr_list_append(&reclaimer->destinations, &destination->reclaim_node);
    pthread_mutex_unlock(&reclaimer->lock);
}

void mr_reclaim_forget_locked(struct mr_destination *destination)
{
    struct mr_reclaimer *reclaimer = &destination->shared->reclaimer;
    pthread_mutex_lock(&reclaimer->lock);
    mr_list_remove(&destination->reclaim_node);
    pthread_mutex_unlock(&reclaimer->lock);
    destination->is_reclaimable = false;
}

bool mr_reclaim_is_needed(const struct mr_shared *shared)
{
    size_t limit = shared->memory.limit, used = shared->memory.used;
    return used > limit - limit / 4 || used + shared->reclaimer.needed > limit - limit / 8;
}

/* While a write is kept, a row that looks committed may not be in the store. */
static bool is_wanted(const struct mr_shared *shared)
{
    return mr_reclaim_is_needed(shared) && shared->journal.kept_count == 0;
}

/* Stores some messages from `key` on. The whole budget pays for MR_SHED_BYTES of them. */
static bool store_locked(struct mr_destination *destination, struct mr_entries *resident,
                         struct mr_key key, int *budget)
{
    size_t most = mr_memory_buffer_size(&destination->shared->memory, MR_SHED_BYTES);
    struct mr_shed_rows rows = {0};
    struct mr_key end = key;
    struct mr_entry *entry;
    for (; *budget > 0 && rows.bytes < most && (entry = mr_entries_from(resident, end));
         end = mr_key_next(entry->row.key)) {
        if (mr_reclaim_needs_row(destination, entry) &&
            !mr_shed_list_row_locked(destination, &rows, entry))
            break;
        *budget -= ROW_WEIGHT;
    }
    if (!mr_shed_post_rows_locked(destination, &rows))
        return false;
    for (; (entry = mr_entries_from(resident, key)) && mr_key_before(entry->row.key, end);
         key = mr_key_next(entry->row.key))
        entry->stored |= mr_reclaim_needs_row(destination, entry);
    *budget -= WRITE_WEIGHT + (rows.bytes < most ? (int)(rows.bytes * BUDGET / most) : BUDGET);
    return true;
}

/* Leaves a small page of what lies before `horizon`. True if it can do no more for now. */
static bool evict_locked(struct mr_destination *destination, struct mr_backlog *backlog,
                         struct mr_key horizon, int *budget)
{
    size_t passed = 0;
    struct mr_key key = MR_FIRST_KEY;
    bool may_store = true;
    if (destination->lag.writes > 0) /* their answer lists the destination again */
        return true;
    for (const struct mr_entry *entry; (entry = mr_entries_from(&backlog->resident, key));) {
        if (*budget <= 0 || !is_wanted(destination->shared))
            return false;
        key = mr_key_next(entry->row.key);
        bool is_spared = passed < MR_SMALL_PAGE_BYTES && mr_key_before(entry->row.key, horizon);
        if (!is_spared && may_store && mr_reclaim_needs_row(destination, entry)) {
            if (store_locked(destination, &backlog->resident, entry->row.key, budget) ||
                destination->in_memory.count == 0) /* then no later one has a row either */
                return true;
            may_store = false;
        }
        if (is_spared || !entry->stored || entry->pending || entry->row_lags) {
            passed += mr_memory_cost(entry->row.payload);
        } else {
            mr_paging_evict_locked(destination, entry);
            --*budget;
        }
    }
    return true;
}

/* How far consumers can get without a page. */
static struct mr_key horizon_locked(struct mr_destination *destination)
{
    struct mr_key furthest =
        mr_destination_has_parked_locked(destination) ? MR_LAST_KEY : MR_FIRST_KEY;
    mr_list_each (binding, &destination->ready_bindings, struct mr_binding, ready_node)
        furthest = mr_key_last(furthest, mr_binding_horizon_locked(binding));
    return furthest;
}

/* How far the timer gets in the next moments without a page. */
static struct mr_key due_horizon_locked(struct mr_destination *destination)
{
    int64_t soon = mr_timers_now(destination->shared->timers) + SOON_MS;
    struct mr_key due = {mr_destination_due_rank_locked(destination, soon), 0};
    return mr_key_first(due, destination->delayed.boundary);
}

/* A page that a consumer or a timer is about to use stays, or it would be read again at once. */
static void visit(struct mr_destination *destination, int *budget)
{
    pthread_mutex_lock(&destination->lock);
    size_t bytes = mr_destination_bytes(destination);
    if (evict_locked(destination, &destination->ready, horizon_locked(destination), budget) &&
        evict_locked(destination, &destination->delayed, due_horizon_locked(destination), budget))
        mr_reclaim_forget_locked(destination);
    mr_reclaim_note_freed(destination->shared, bytes - mr_destination_bytes(destination));
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
}

/* A listed destination is not closed, so its creator's reference is still there. */
static struct mr_destination *retain_first(struct mr_reclaimer *reclaimer)
{
    pthread_mutex_lock(&reclaimer->lock);
    struct mr_destination *destination =
        mr_list_first(&reclaimer->destinations, struct mr_destination, reclaim_node);
    if (destination)
        mr_destination_retain(destination);
    pthread_mutex_unlock(&reclaimer->lock);
    return destination;
}

bool mr_reclaim_has_freed_much(const struct mr_shared *shared)
{
    return shared->reclaimer.freed > shared->memory.limit / 16;
}

void mr_reclaim_note_freed(struct mr_shared *shared, size_t bytes)
{
    bool was_much = mr_reclaim_has_freed_much(shared);
    shared->reclaimer.freed += bytes;
    if (!was_much && mr_reclaim_has_freed_much(shared) && !shared->stopping)
        mr_timer_set(shared->timers, &shared->reclaimer.relief_timer,
                     mr_timers_now(shared->timers));
}

static void run(struct mr_journal_task *task, struct mr_store *store)
{
    struct mr_shared *shared = mr_container_of(task, struct mr_shared, reclaimer.task);
    int budget = BUDGET;
    for (struct mr_destination *destination; store && budget > 0 && is_wanted(shared) &&
                                             (destination = retain_first(&shared->reclaimer));
         budget--) {
        visit(destination, &budget);
        mr_destination_release(destination);
    }
    if (budget > 0)
        shared->reclaimer.needed = 0; /* whoever still waits asks again */
    shared->reclaimer.requested = false;
    if (budget <= 0)
        mr_reclaim_request(shared);
}

void mr_reclaim_request(struct mr_shared *shared)
{
    struct mr_reclaimer *reclaimer = &shared->reclaimer;
    if (!atomic_exchange(&reclaimer->relief_is_due, true))
        mr_timer_set(shared->timers, &reclaimer->relief_timer,
                     mr_timers_now(shared->timers) + RELIEF_MS + reclaimer->relief_pause);
    if (!shared->has_store || atomic_exchange(&reclaimer->requested, true))
        return;
    reclaimer->task.run = run;
    mr_journal_submit(&shared->journal, &reclaimer->task); /* it fails only at a stop */
}

void mr_reclaim_room_for(struct mr_shared *shared, size_t cost)
{
    mr_memory_raise(&shared->reclaimer.needed, cost);
    mr_reclaim_request(shared);
}

void mr_reclaim_for_overhead(struct mr_shared *shared, const struct mr_overhead *overhead)
{
    size_t limit = shared->memory.limit;
    if (overhead->counted > 0 && shared->memory.used > limit - limit / 8)
        mr_reclaim_request(shared);
}
