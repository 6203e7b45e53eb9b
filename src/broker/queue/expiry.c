/*
 * Expiry of paged messages. A queue knows only the earliest time at which one of them may expire.
 * When that comes, it searches its rows in short steps on the store's thread, and loads those that
 * have expired, which then end like any other. The search also finds the next such time.
 */

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/paging.h"

enum {
    REST_MS = 1000, /* between searches, and after a failure */
    /* The rest grows by 1 ms for so many rows passed, so a deep queue takes little of the store. */
    ROWS_FOR_A_MS = 50
};

struct step {
    struct mr_journal_task task;
    struct mr_destination *destination; /* retained */
    struct mr_expiry_search search;
};

static void lower(struct mr_paged_expiry *expiry, int64_t expires)
{
    expiry->earliest = expires < expiry->earliest ? expires : expiry->earliest;
}

static int64_t start_time_locked(const struct mr_destination *destination)
{
    const struct mr_paged_expiry *expiry = &destination->paged_expiry;
    if (expiry->earliest == MR_NEVER)
        return MR_NEVER;
    int64_t time = mr_timers_from_wall(destination->shared->timers, expiry->earliest);
    return time > expiry->rests_until ? time : expiry->rests_until;
}

void mr_expiry_note_locked(struct mr_destination *destination, int64_t expires)
{
    lower(&destination->paged_expiry, expires);
    mr_destination_wake_at_locked(destination, start_time_locked(destination));
}

/* Takes the payloads of the rows that it makes resident. */
static void take_expired_locked(struct step *step, struct mr_row *rows, size_t count)
{
    struct mr_destination *destination = step->destination;
    struct mr_paged_expiry *expiry = &destination->paged_expiry;
    for (size_t i = 0; i < count; i++) {
        int64_t expires = rows[i].payload->envelope.expires;
        expiry->from = mr_key_next(rows[i].key);
        if (expires > 0 && expires <= step->search.now &&
            (!mr_paging_is_paged_locked(destination, &rows[i]) ||
             mr_paging_take_locked(destination, &rows[i])))
            continue;
        expiry->passed++;
        if (expires > 0)
            lower(expiry, expires);
    }
}

static mr_status read_span(struct step *step, struct mr_store *store, struct mr_row *rows,
                           size_t *count)
{
    struct mr_destination *destination = step->destination;
    const struct mr_memory *memory = &destination->shared->memory;
    struct mr_page_request request = {step->search.queue, step->search.from, MR_FIRST_DUE_RANK,
                                      step->search.span, .max_bytes = MR_PAGE_BYTES};
    if (mr_destination_crowds_broker(destination, MR_PAGE_BYTES))
        request.max_bytes = memory->used < memory->limit ? MR_SMALL_PAGE_BYTES : 0;
    return mr_journal_read(&destination->shared->journal, store, &request, rows, count,
                           &step->search.more);
}

static void run_step(struct mr_journal_task *task, struct mr_store *store)
{
    struct step *step = mr_container_of(task, struct step, task);
    struct mr_destination *destination = step->destination;
    struct mr_paged_expiry *expiry = &destination->paged_expiry;
    struct mr_row rows[MR_PAGE_ROWS];
    size_t count = 0;
    struct mr_journal *journal = &destination->shared->journal;
    /* A step that runs again for a deferred read has found its span already. */
    mr_status status =
        step->search.span > 0 ? MR_OK : mr_journal_find_expired(journal, store, &step->search);
    if (status == MR_OK && step->search.span > 0)
        status = read_span(step, store, rows, &count);
    if (journal->has_deferred)
        return;

    pthread_mutex_lock(&destination->lock);
    int64_t now = mr_timers_now(destination->shared->timers);
    expiry->stepping = false;
    if (status == MR_OK) {
        expiry->from = step->search.from;
        expiry->passed += step->search.passed;
        expiry->searching = step->search.more;
        lower(expiry, step->search.earliest);
        take_expired_locked(step, rows, count);
    }
    if (status != MR_OK)
        expiry->rests_until = now + REST_MS;
    else if (!expiry->searching) /* counted from the search's start */
        expiry->rests_until += REST_MS + (int64_t)(expiry->passed / ROWS_FOR_A_MS);
    mr_destination_wake_at_locked(destination, 0);
    pthread_mutex_unlock(&destination->lock);

    for (size_t i = 0; status == MR_OK && i < count; i++)
        mr_payload_release(rows[i].payload);
    mr_lane_release(&destination->lane);
    free(step);
}

static bool submit_step_locked(struct mr_destination *destination)
{
    struct step *step = malloc(sizeof *step);
    if (!step)
        return false;
    *step = (struct step){.task.run = run_step,
                          .destination = destination,
                          .search = {.queue = destination->definition.stored.id,
                                     .now = mr_timers_wall(destination->shared->timers),
                                     .max_span = MR_PAGE_ROWS,
                                     .from = destination->paged_expiry.from,
                                     .earliest = MR_NEVER}};
    if (mr_journal_submit(&destination->shared->journal, &step->task) != MR_OK) {
        free(step);
        return false;
    }
    /* In time, since the task needs the lock that is held here. */
    mr_lane_retain(&destination->lane);
    return true;
}

int64_t mr_expiry_search_locked(struct mr_destination *destination, int64_t now)
{
    struct mr_paged_expiry *expiry = &destination->paged_expiry;
    if (expiry->stepping)
        return MR_NEVER; /* the step brings the lane back */
    if (destination->ready.paged == 0) {
        expiry->searching = false;
        expiry->earliest = MR_NEVER;
        return MR_NEVER;
    }
    int64_t due = expiry->searching ? expiry->rests_until : start_time_locked(destination);
    if (due > now)
        return due;
    if (!expiry->searching)
        *expiry = (struct mr_paged_expiry){.earliest = MR_NEVER,
                                           .rests_until = now,
                                           .from = destination->ready.boundary,
                                           .searching = true};
    expiry->stepping = submit_step_locked(destination);
    return expiry->stepping ? MR_NEVER : now + REST_MS;
}
