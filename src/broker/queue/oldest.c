/*
 * The age of a queue's first ready message. Nothing is kept in memory for a paged message, so if
 * the first one is paged, its time of arrival is read from the store, and only for a report.
 */
#include "broker/queue/oldest.h"

#include <stdlib.h>

#include "broker/queue/paging.h"

enum {
    STEP_ROWS = 16,
    MOST_STEPS = 16 /* past rows that are in memory too; the next report goes on from there */
};

struct search {
    struct mr_journal_task task;
    struct mr_destination *destination; /* retained */
    struct mr_page_request request;
};

static bool first_is_paged_locked(const struct mr_destination *destination)
{
    const struct mr_entry *resident = mr_entries_from(&destination->ready.resident, MR_FIRST_KEY);
    return destination->ready.paged > 0 &&
           (!resident || mr_key_before(destination->ready.boundary, resident->row.key));
}

/* Forgets what was read, if that message may have left the store or lost its place. */
static void review_locked(struct mr_destination *destination)
{
    struct mr_first_paged *first = &destination->first_paged;
    const struct mr_backlog *ready = &destination->ready;
    if (ready->paged < first->paged || mr_key_before(ready->boundary, first->boundary) ||
        mr_key_before(first->boundary, ready->boundary))
        mr_oldest_forget_locked(destination);
    first->boundary = ready->boundary;
    first->paged = ready->paged;
}

int64_t mr_oldest_arrival_locked(struct mr_destination *destination)
{
    const struct mr_entry *resident = mr_entries_from(&destination->ready.resident, MR_FIRST_KEY);
    int64_t arrived = resident ? resident->row.arrived : MR_NEVER;
    review_locked(destination);
    const struct mr_first_paged *first = &destination->first_paged;
    return first->is_known && first->arrived < arrived ? first->arrived : arrived;
}

/* Returns whether the search should go on. */
static bool take_step(struct search *search, struct mr_store *store)
{
    struct mr_destination *destination = search->destination;
    struct mr_first_paged *first = &destination->first_paged;
    struct mr_row rows[STEP_ROWS];
    size_t count = 0;
    bool more = false;
    if (mr_journal_read(&destination->shared->journal, store, &search->request, rows, &count,
                        &more) != MR_OK)
        return false;

    pthread_mutex_lock(&destination->lock);
    review_locked(destination);
    for (size_t i = 0; i < count && first->is_wanted; i++) {
        search->request.from = first->searched_to = mr_key_next(rows[i].key);
        if (mr_paging_is_paged_locked(destination, &rows[i])) {
            first->arrived = rows[i].arrived;
            first->is_known = true;
            first->is_wanted = false;
        }
    }
    more &= first->is_wanted;
    pthread_mutex_unlock(&destination->lock);

    for (size_t i = 0; i < count; i++)
        mr_payload_release(rows[i].payload);
    return more;
}

static void run_search(struct mr_journal_task *task, struct mr_store *store)
{
    struct search *search = mr_container_of(task, struct search, task);
    struct mr_destination *destination = search->destination;
    for (int step = 0; step < MOST_STEPS && take_step(search, store);)
        step++;
    if (destination->shared->journal.has_deferred)
        return;
    pthread_mutex_lock(&destination->lock);
    destination->first_paged.is_searching = false;
    pthread_mutex_unlock(&destination->lock);
    mr_lane_release(&destination->lane);
    free(search);
}

static bool start_search_locked(struct mr_destination *destination)
{
    struct mr_first_paged *first = &destination->first_paged;
    struct search *search = malloc(sizeof *search);
    if (!search)
        return false;
    bool goes_on = mr_key_before(first->boundary, first->searched_to);
    *search = (struct search){.task.run = run_search,
                              .destination = destination,
                              .request = {.queue = destination->definition.stored.id,
                                          .from = goes_on ? first->searched_to : first->boundary,
                                          .rank_limit = MR_FIRST_DUE_RANK,
                                          .max_rows = STEP_ROWS,
                                          .max_bytes = MR_SMALL_PAGE_BYTES}};
    if (mr_journal_submit(&destination->shared->journal, &search->task) != MR_OK) {
        free(search);
        return false;
    }
    /* The task cannot end first, since it needs the lock that is held here. */
    mr_lane_retain(&destination->lane);
    first->is_searching = first->is_wanted = true;
    return true;
}

bool mr_destination_read_oldest(struct mr_destination *destination)
{
    const struct mr_first_paged *first = &destination->first_paged;
    pthread_mutex_lock(&destination->lock);
    review_locked(destination);
    bool started = !first->is_known && !first->is_searching && first_is_paged_locked(destination) &&
                   start_search_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    return started;
}
