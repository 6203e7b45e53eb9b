/* The end of a delivery: acknowledged, failed, requeued, or held past lockDuration. */
#ifndef MR_BROKER_QUEUE_SETTLE_H
#define MR_BROKER_QUEUE_SETTLE_H

#include "broker/queue/subscription.h"

/* Fails the deliveries whose lock has passed. Hold no lock. */
void mr_settle_lapsed(struct mr_subscription *subscription, int64_t now);

#endif
