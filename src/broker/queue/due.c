/*
 * What a destination does by the clock: expiry, retries that fall due, and messages sent for later.
 * Messages that wait for a time are a backlog of their own, keyed by due time, and page like any.
 */

#include <sched.h>

#include "broker/queue/backlog.h"
#include "broker/queue/paging.h"
#include "broker/queue/shed.h"

enum {
    BATCH = 512,
    BATCH_BYTES = 256 << 10,
    RETRY_MS = 100
};

static bool has_turn_locked(struct mr_destination *destination, struct mr_update *update,
                            const struct mr_entry *entry)
{
    if (mr_pace_admits_locked(&destination->pacer, update, entry, destination->route_count))
        return true;
    mr_destination_wake_at_locked(destination,
                                  mr_timers_now(update->shared->timers) + MR_PACE_RETRY_MS);
    return false;
}

bool mr_due_end_locked(struct mr_update *update, struct mr_destination *destination,
                       const struct mr_entry *entry, enum mr_outcome outcome)
{
    if (!has_turn_locked(destination, update, entry))
        return false;
    struct mr_undecided ended = {.destination = destination, .outcome = outcome};
    mr_in_flight_take_locked(destination, entry, &ended.entry);
    if (mr_update_add_undecided(update, &ended))
        return true;
    destination->counts.expired++;
    mr_in_flight_remove_locked(destination, &ended.entry, NULL); /* its row expires at a restart */
    return true;
}

/* Whether a message that is rejected for that cause, which may be empty, can join the update. */
static bool takes_cause(struct mr_update *update, const char *cause)
{
    return update->undecided.size == 0 || strcmp(update->cause ? update->cause : "", cause) == 0;
}

/* Ends a message that was read back to become a dead letter. False if it must wait its turn. */
static bool reject_locked(struct mr_update *update, struct mr_destination *destination,
                          const struct mr_entry *entry, const char *cause)
{
    int64_t serial = entry->row.key.serial;
    if (!mr_due_end_locked(update, destination, entry, MR_REJECTED))
        return false;
    if (!update->cause && *cause)
        update->cause = strdup(cause); /* without memory, a general cause stands in */
    mr_shed_forget_cause_locked(destination, serial);
    return true;
}

/* This and the next function return the time at which they next have something to do. */
static int64_t expire_locked(struct mr_destination *destination, struct mr_update *update,
                             int64_t now)
{
    const struct mr_timers *timers = destination->shared->timers;
    int64_t wall = mr_timers_wall(timers);
    for (int budget = BATCH;; budget--) {
        const struct mr_entry *marker = mr_entries_from(&destination->expiries, MR_FIRST_KEY);
        if (!marker)
            return MR_NEVER;
        if (marker->row.key.rank > wall || budget == 0)
            return mr_timers_from_wall(timers, marker->row.key.rank);
        struct mr_key key = {marker->row.arrived, marker->row.key.serial};
        const struct mr_entry *entry = mr_entries_find(&destination->ready.resident, key);
        if (entry->pending)
            return now + RETRY_MS;
        if (!mr_due_end_locked(update, destination, entry, MR_EXPIRED))
            return MR_NEVER; /* its turn brings the lane back */
    }
}

static int64_t release_locked(struct mr_destination *destination, struct mr_update *update,
                              int64_t now)
{
    struct mr_backlog *backlog = &destination->delayed;
    size_t bytes = 0; /* that the batch will add, which the next question of room cannot see */
    if (destination->due_is_suspended)
        return MR_NEVER;
    if (mr_backlog_length(backlog) == 0) /* an operator may have taken their messages */
        mr_shed_forget_causes_locked(destination);
    for (int budget = BATCH;; budget--) {
        const struct mr_entry *entry = mr_entries_from(&backlog->resident, MR_FIRST_KEY);
        if (backlog->paged && (!entry || mr_key_before(backlog->boundary, entry->row.key))) {
            int64_t earliest = mr_destination_due_time_locked(destination, backlog->boundary.rank);
            if (earliest > now)
                return earliest;
            mr_paging_load_locked(destination, backlog, NULL, true);
            return MR_NEVER; /* the page brings the lane back */
        }
        if (!entry || entry->pending)
            return MR_NEVER; /* and so does a commit */
        struct mr_undecided released = {
            .destination = destination,
            .is_due = true,
            .due = mr_destination_due_time_locked(destination, entry->row.key.rank)};
        if (released.due > now || budget == 0 || bytes > BATCH_BYTES)
            return released.due;

        const char *cause = mr_shed_cause_locked(destination, entry->row.key.serial);
        if (cause && !takes_cause(update, cause))
            return released.due;
        if (cause) {
            bytes += mr_memory_cost(entry->row.payload);
            if (!reject_locked(update, destination, entry, cause))
                return MR_NEVER; /* its turn brings the lane back */
            continue;
        }

        struct mr_entry *in_flight = &released.entry;
        bool is_retry = entry->row.failures > 0;
        int64_t delay =
            is_retry ? 0 : mr_capacity_delay_of_due_locked(destination, entry->row.payload);
        if (delay > 0)
            return now + delay;
        bytes += mr_memory_cost(entry->row.payload) + destination->route_count * MR_ENTRY_COST;
        if (!is_retry && !mr_buffer_reserve(&update->undecided, sizeof released))
            return now + RETRY_MS;
        if (!has_turn_locked(destination, update, entry))
            return MR_NEVER; /* its turn brings the lane back */
        mr_in_flight_take_locked(destination, entry, in_flight);
        destination->publishing = true;
        if (is_retry)
            mr_update_requeue_locked(
                update, destination, in_flight,
                mr_destination_rank_locked(destination, in_flight->row.payload));
        else
            mr_update_add_undecided(update, &released);
    }
}

bool mr_due_suspend(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    bool has_any = mr_backlog_length(&destination->delayed) > 0 || destination->publishing;
    destination->due_is_suspended = has_any;
    pthread_mutex_unlock(&destination->lock);
    while (has_any && destination->publishing) /* the lane is running, and waits for nothing */
        sched_yield();
    return has_any;
}

void mr_due_resume(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    destination->due_is_suspended = false;
    mr_destination_wake_at_locked(destination, 0);
    pthread_mutex_unlock(&destination->lock);
}

void mr_due_take_locked(struct mr_destination *destination, struct mr_update *update)
{
    struct mr_shared *shared = destination->shared;
    int64_t now = mr_timers_now(shared->timers);
    if (now < destination->wake_at || shared->stopping)
        return;
    mr_timer_cancel(shared->timers, &destination->timer);
    destination->wake_at = MR_NEVER;
    mr_destination_wake_at_locked(destination, release_locked(destination, update, now));
    int64_t next = expire_locked(destination, update, now);
    mr_destination_wake_at_locked(destination, next);
    /* No more is loaded until the last page has gone. */
    if (next > now && !destination->pacer.waits)
        mr_destination_wake_at_locked(destination, mr_expiry_search_locked(destination, now));
}
