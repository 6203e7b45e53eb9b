/*
 * Tells the store about a destination itself. Each change goes to the journal from under the
 * destination's lock, so it precedes every row that depends on it, and is tried until it succeeds.
 */
#ifndef MR_BROKER_QUEUE_STORED_H
#define MR_BROKER_QUEUE_STORED_H

#include "broker/queue/destination.h"

/* Does nothing the second time. False if memory ran out. */
bool mr_stored_define_locked(struct mr_destination *destination);

/*
 * Submits changes to the destination's rows, and takes the buffer. `done`, unless it is NULL, runs
 * under the destination's lock after the first try. False if the changes could not be submitted.
 */
bool mr_stored_post_locked(struct mr_destination *destination, struct mr_buffer *changes,
                           void (*done)(struct mr_destination *, const struct mr_change *));

/* Removes the rows below `purged_below`. */
void mr_stored_purge_locked(struct mr_destination *destination);

void mr_stored_drop_locked(struct mr_destination *destination);

#endif
