/* The end of a delivery: acknowledged, failed, handed back, or held past its lock. */
#ifndef MR_BROKER_SETTLE_H
#define MR_BROKER_SETTLE_H

#include "broker/subscription.h"

struct mr_transaction;

/* Under the peer's lock. With a transaction, the loans pass to it instead of ending. */
mr_status mr_settle_locked(struct mr_work *work, struct mr_subscription *subscription,
                           const struct mr_settlement *settlement,
                           struct mr_transaction *transaction);

/* Ends loans that are in no ledger any more. Hold no destination's lock. */
void mr_settle_loans(struct mr_work *work, const struct mr_loan *loans, size_t count,
                     enum mr_outcome outcome);

/* Gives loans back to their consumer as received, or to their destinations if it has gone. */
void mr_settle_restore(struct mr_work *work, struct mr_subscription *subscription,
                       const struct mr_loan *loans, size_t count);

void mr_settle_start_lock_locked(struct mr_subscription *subscription, struct mr_loan *loan,
                                 int64_t duration);

/* Fails the deliveries whose lock has passed. Hold no lock. */
void mr_settle_lapsed(struct mr_subscription *subscription, int64_t now);

#endif
