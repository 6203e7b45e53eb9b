/*
 * Tells the store about a destination itself. Each change goes to the journal from under the
 * destination's lock, so it precedes every row that depends on it, and is tried until it succeeds.
 */
#ifndef MR_BROKER_SHELF_H
#define MR_BROKER_SHELF_H

#include "broker/destination.h"

/* Does nothing the second time. False if memory ran out. */
bool mr_shelf_define_locked(struct mr_destination *destination);

/* Removes the rows below `purged_below`. */
void mr_shelf_purge_locked(struct mr_destination *destination);

void mr_shelf_drop_locked(struct mr_destination *destination);

#endif
