/*
 * Which later writes must wait for the writes that the store has failed. A later write may overtake
 * them, unless the two orders would leave the store in different states. Zero holds nothing up.
 */
#ifndef MR_BROKER_JOURNAL_CONFLICTS_H
#define MR_BROKER_JOURNAL_CONFLICTS_H

#include "base/map.h"

struct mr_write;

struct mr_conflicts {
    struct mr_idmap first; /* a hash of what is held -> the earliest write that holds it */
    uint64_t all_after;    /* memory ran out, so every write with a higher number waits; or 0 */
};

/* The write is borrowed until mr_conflicts_clear. */
void mr_conflicts_add(struct mr_conflicts *conflicts, struct mr_write *write);

/* Whether the write must not be committed before an earlier one that was added. */
bool mr_conflicts_block(const struct mr_conflicts *conflicts, const struct mr_write *write);

/* Whether a write that was added defines, purges or drops the queue. */
bool mr_conflicts_change_queue(const struct mr_conflicts *conflicts, int64_t queue);

void mr_conflicts_clear(struct mr_conflicts *conflicts);

#endif
