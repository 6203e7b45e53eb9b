/*
 * Takes memory back from backlogs that lie unread, for a page or a transaction that has no room.
 * Only messages that the store has already are evicted, so this writes nothing.
 */
#ifndef MR_BROKER_QUEUE_RECLAIM_H
#define MR_BROKER_QUEUE_RECLAIM_H

#include "broker/queue/destination.h"

/* The destination has a resident message whose row is committed. */
void mr_reclaim_note_locked(struct mr_destination *destination);

/* For a destination that has closed. */
void mr_reclaim_forget_locked(struct mr_destination *destination);

/* Has the store's thread evict messages until a quarter of memoryLimit is free. Never waits. */
void mr_reclaim_request(struct mr_shared *shared);

#endif
