/*
 * Expiry of paged messages. A queue knows only the earliest time at which one of them may expire.
 * When that comes, it searches its rows in short steps on the store's thread, and loads those that
 * have expired, which then end like any other. The search also finds the next such time.
 */
#ifndef MR_BROKER_QUEUE_EXPIRY_H
#define MR_BROKER_QUEUE_EXPIRY_H

#include "broker/queue/destination.h"

/* Notes that a paged message may expire at that time of the wall clock, which may be MR_NEVER. */
void mr_expiry_note_locked(struct mr_destination *destination, int64_t expires);

/* Asks for a step of the search if one is due. Returns when to call again, by the steady clock. */
int64_t mr_expiry_search_locked(struct mr_destination *destination, int64_t now);

#endif
