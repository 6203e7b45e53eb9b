/*
 * One subscription's unsettled deliveries, for protocols whose acknowledgements name a message id
 * where the link wants a tag. It stays quick in whatever order acknowledgements come. Zero is an
 * empty record. It is not locked.
 */
#ifndef MR_SERVER_UNSETTLED_H
#define MR_SERVER_UNSETTLED_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

struct mr_unsettled {
    struct mr_unsettled_entry *entries; /* by rising tag; settled ones stay until it is full */
    uint32_t size, capacity;
    uint32_t open, held;             /* how many are in each state */
    uint32_t first_open, first_held; /* none in that state lies before */
};

/* Records a delivery. Tags must rise. False if memory ran out. */
bool mr_unsettled_add(struct mr_unsettled *record, struct mr_text id, uint64_t tag);

/* Gives the delivery just added a number of the protocol's own. Stamps must rise too. */
void mr_unsettled_stamp(struct mr_unsettled *record, int64_t stamp);

/* A tag that covers just the unsettled deliveries with stamps up to this one; it may be 0. */
uint64_t mr_unsettled_last_stamped(const struct mr_unsettled *record, int64_t stamp);

/* The tag of the oldest open delivery with this id, or 0. */
uint64_t mr_unsettled_find(const struct mr_unsettled *record, struct mr_text id);

/* The tag of the oldest open delivery, or 0. */
uint64_t mr_unsettled_oldest(struct mr_unsettled *record);

/* Whether the oldest open delivery has this id and this stamp, which saves a search. */
bool mr_unsettled_is_oldest(struct mr_unsettled *record, struct mr_text id, int64_t stamp);

/* How many deliveries from `first` to `last` are open. */
uint32_t mr_unsettled_count(struct mr_unsettled *record, uint64_t first, uint64_t last);

/* Forgets the open deliveries from `first` to `last`. A transaction other than 0 holds them. */
void mr_unsettled_settle(struct mr_unsettled *record, uint64_t first, uint64_t last,
                         uint64_t transaction);

/* What the transaction holds is forgotten if it committed, and otherwise open again. */
void mr_unsettled_end_transaction(struct mr_unsettled *record, uint64_t transaction,
                                  bool committed);

/* Leaves an empty record. */
void mr_unsettled_free(struct mr_unsettled *record);

#endif
