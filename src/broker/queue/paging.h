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
    MR_PAGE_BYTES = 1 << 20,
    MR_SMALL_PAGE_BYTES = 32 << 10 /* while memory is short */
};

/* Whether a message that is charged already should leave an overdrawn broker's memory. */
bool mr_paging_relieves_broker_locked(const struct mr_destination *destination, size_t cost);

/* Whether a message gets a row although its destination is empty, and so not full. */
static inline bool mr_paging_takes_only_message_locked(const struct mr_destination *destination,
                                                       size_t cost)
{
    const struct mr_memory *memory = &destination->shared->memory;
    return memory->used > memory->limit && destination->definition.kind != MR_KIND_SUBSCRIBER &&
           mr_paging_relieves_broker_locked(destination, cost);
}

/* For an entry whose row is committed, on the store's thread. */
void mr_paging_evict_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* The same for a row that has just been committed, unless there is room for it. */
void mr_paging_evict_if_full_locked(struct mr_destination *destination,
                                    const struct mr_entry *entry);

/*
 * Whether there is memory for the backlog's next message. If not, the lane will run again. Only a
 * reader that holds next to nothing `may_overdraw`, into the broker's reserve.
 */
bool mr_paging_has_room_locked(struct mr_destination *destination, const struct mr_backlog *backlog,
                               bool may_overdraw);

/*
 * Asks for the next page of a backlog, unless one is on its way, and has the lane woken when it has
 * come. For the ready backlog it loads what `reader` accepts, and a little for groups' owners and
 * indexed selectors.
 */
void mr_paging_load_locked(struct mr_destination *destination, struct mr_backlog *backlog,
                           struct mr_binding *reader, bool may_overdraw);

/* Spares the binding a search of the store up to the key, before which others own every row. */
void mr_paging_skip_owned_locked(struct mr_binding *binding, struct mr_key to);

/* Whether a row that was read is paged, rather than in memory already or purged. */
bool mr_paging_is_paged_locked(const struct mr_destination *destination, const struct mr_row *row);

/* Makes such a row resident, and takes its payload in any case. False if memory ran out. */
bool mr_paging_take_locked(struct mr_destination *destination, struct mr_row *row);

/* Whether a waiting message must be stored before it can be evicted. Subscribers follow slow.h. */
static inline bool mr_reclaim_needs_row(const struct mr_destination *destination,
                                        const struct mr_entry *entry)
{
    return !entry->stored && !entry->pending && destination->definition.stored.id &&
           destination->definition.kind != MR_KIND_SUBSCRIBER;
}

/* The destination has a resident message whose row is committed, or that needs a row. */
void mr_reclaim_note_locked(struct mr_destination *destination);

/* For a destination that has closed. */
void mr_reclaim_forget_locked(struct mr_destination *destination);

/* Notes that a paged message may expire at that time of the wall clock, which may be MR_NEVER. */
void mr_expiry_note_locked(struct mr_destination *destination, int64_t expires);

/* Asks for a step of the search if one is due. Returns when to call again, by the steady clock. */
int64_t mr_expiry_search_locked(struct mr_destination *destination, int64_t now);

#endif
