/*
 * Moving messages between memory and the store. Nothing is kept in memory for a paged message, so
 * a backlog of any size costs none and a restart reads none. A backlog only knows a boundary, below
 * which nothing is paged. Both directions run on the store's thread, which is what keeps a page
 * and that boundary in step.
 */
#ifndef MR_BROKER_QUEUE_PAGING_H
#define MR_BROKER_QUEUE_PAGING_H

#include "broker/queue/destination.h"

enum {
    MR_PAGE_ROWS = 512,
    MR_PAGE_BYTES = 1 << 20
};

/* Pages out an entry whose row has just been committed, if the destination is full. */
void mr_paging_evict_if_full_locked(struct mr_destination *destination,
                                    const struct mr_entry *entry);

/*
 * Asks for the next page of a backlog, unless one is on its way, and has the lane woken when it has
 * come. For the ready backlog it loads only what `reader` accepts.
 */
void mr_paging_load_locked(struct mr_destination *destination, struct mr_backlog *backlog,
                           struct mr_binding *reader);

/* Whether a row that was read is paged, rather than in memory already or purged. */
bool mr_paging_is_paged_locked(const struct mr_destination *destination, const struct mr_row *row);

#endif
