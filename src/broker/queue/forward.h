/*
 * Forwarding: a destination that has forwards gives a copy of each new message to every target
 * whose selector it passes, all in one update. The copies share their body and their id.
 */
#ifndef MR_BROKER_QUEUE_FORWARD_H
#define MR_BROKER_QUEUE_FORWARD_H

#include "broker/queue/queue.h"

/* What mr_route, mr_capacity_admits and the others come to, for a destination that has forwards. */
mr_status mr_forward_route(struct mr_update *update, struct mr_destination *destination,
                           struct mr_payload *const *payloads, size_t count, int64_t due);
bool mr_forward_admits(struct mr_destination *destination, const struct mr_demand *demand,
                       struct mr_limit *limit);
size_t mr_forward_fan_out(struct mr_destination *destination);
bool mr_forward_has_consumer(struct mr_destination *destination);

/* The same questions, about the destination alone. */
size_t mr_destination_fan_out_here(struct mr_destination *destination);
bool mr_destination_has_consumer_here(struct mr_destination *destination);

#endif
