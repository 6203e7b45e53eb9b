/*
 * What becomes of a message that failed or expired: a retry, or the dead-letter queue. Failures are
 * noted under a destination's lock and decided outside it. A user's redelivery strategy runs on the
 * `mr-retry` thread, which holds no lock and which nobody waits for.
 */
#ifndef MR_BROKER_FAILURE_H
#define MR_BROKER_FAILURE_H

#include "broker/work.h"

#define MR_REJECTED_CAUSE "its consumer rejected it"

/* Packs a message's properties, but for those that a dead letter is given. */
void mr_failures_copy_own_properties(struct mr_buffer *packed, const struct mr_payload *payload);

/* Notes a lent entry. MR_RELEASED stands for one that has reached maximumDeliveries. */
bool mr_failures_add(struct mr_work *work, struct mr_destination *destination,
                     const struct mr_entry *lent, enum mr_outcome outcome);

/* Takes a resident entry out, and notes it as expired. */
void mr_failures_expire_locked(struct mr_work *work, struct mr_destination *destination,
                               const struct mr_entry *entry);

/* Turns the noted failures into steps of the same work. Hold no lock but a peer's. */
void mr_failures_judge(struct mr_work *work);

/*
 * Adds a dead-letter copy of a lent entry to the work, and leaves the loan to the caller. False if
 * the message has to stay where it is. Hold no lock but a peer's.
 */
bool mr_failures_copy_to_dead_letters(struct mr_work *work, struct mr_destination *destination,
                                      const struct mr_entry *lent, const char *cause);

#endif
