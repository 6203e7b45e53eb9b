/* The way in: a queue takes a message itself, and a topic passes it to each of its collectors. */
#ifndef MR_BROKER_ROUTE_H
#define MR_BROKER_ROUTE_H

#include "broker/work.h"

/*
 * Stamps up to MR_RUN_SIZE payloads and places them, without asking whether there is room. The
 * caller's hold on each, which is the only one, passes on whatever the result. `due` is 0, or when
 * they are to be delivered.
 */
mr_status mr_route(struct mr_work *work, struct mr_destination *destination,
                   struct mr_payload *const *payloads, size_t count, int64_t due);

/* Whether a topic's message goes to this collector. `sender` may be NULL. */
bool mr_route_leads_to(const struct mr_destination *collector, const struct mr_payload *payload,
                       const struct mr_peer *sender);

#endif
