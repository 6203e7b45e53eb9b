/*
 * Durable subscriptions: collectors that are kept by client id and name, and go on collecting with
 * no consumer. Here `_locked` means the registry's lock.
 */
#ifndef MR_BROKER_DURABLE_H
#define MR_BROKER_DURABLE_H

#include "broker/subscription.h"

/* Finds or makes the subscription's collector. Another topic or selector starts a new one. */
mr_status mr_durable_attach_locked(struct mr_subscription *subscription, bool no_local,
                                   struct mr_destination **out);

mr_status mr_durable_delete_locked(struct mr_peer *peer, const char *name, int64_t *shelf);

/* Makes the collector that a shelf describes, without touching the store. */
mr_status mr_durable_add_locked(struct mr_core *core, const struct mr_shelf *shelf,
                                struct mr_destination **out);

/* Its client id and its name, with the NUL between them. */
struct mr_text mr_durable_key(const struct mr_destination *durable);

#endif
