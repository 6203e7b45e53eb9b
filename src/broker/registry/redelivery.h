/*
 * What becomes of a message that failed or expired: a retry, or the dead-letter queue. A user's
 * redelivery strategy runs on the `mr-retry` thread, which holds no lock and which nobody waits
 * for.
 */
#ifndef MR_BROKER_REGISTRY_REDELIVERY_H
#define MR_BROKER_REGISTRY_REDELIVERY_H

#include "broker/registry/registry.h"

/* Turns an update's undecided messages into steps of it, or hands them to `mr-retry`. */
void mr_redelivery_decide(struct mr_update *update);

#endif
