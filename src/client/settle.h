/* Settles deliveries without waiting for an answer. The consumer must not have retired. */
#ifndef MR_CLIENT_SETTLE_H
#define MR_CLIENT_SETTLE_H

#include "client/inbox.h"
#include "message/link.h"

void mr_consumer_settle(mr_consumer *consumer, struct mr_settlement settlement);
void mr_pending_settle(const struct mr_pending_delivery *pending, enum mr_outcome outcome,
                       const char *cause);

#endif
