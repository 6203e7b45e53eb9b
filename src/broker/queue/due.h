/*
 * What a destination does by the clock: expiry, retries that fall due, and messages sent for later.
 * Messages that wait for a time are a backlog of their own, keyed by due time, and page like any.
 */
#ifndef MR_BROKER_QUEUE_DUE_H
#define MR_BROKER_QUEUE_DUE_H

#include "broker/queue/destination.h"

/* Handles one batch of the messages that are due or have expired. */
void mr_due_take_locked(struct mr_destination *destination, struct mr_update *update);

/* Takes a resident entry out, as an undecided message that has expired or was rejected. */
void mr_due_end_locked(struct mr_update *update, struct mr_destination *destination,
                       const struct mr_entry *entry, enum mr_outcome outcome);

/* 0 if a due message has room to be published, or else the ms until the next try. In capacity.c. */
int64_t mr_capacity_delay_of_due_locked(struct mr_destination *destination,
                                        const struct mr_payload *payload);

#endif
