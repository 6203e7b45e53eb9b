/* A producer's message, from the request to its place: its names, its rights and its room. */
#ifndef MR_BROKER_SEND_H
#define MR_BROKER_SEND_H

#include "broker/room.h"
#include "broker/work.h"

struct mr_transaction;

/* Under the peer's lock. The request's payload passes on whatever the result. */
mr_status mr_send_locked(struct mr_work *work, const struct mr_request *request);

/*
 * Another try of a send that is first in line, under the peer's lock. If it *waits, the obstacle is
 * filled in and the payload is still the caller's; otherwise it passes on whatever the result.
 */
mr_status mr_send_again_locked(struct mr_work *work, struct mr_payload *payload,
                               struct mr_transaction *transaction, bool *waits,
                               struct mr_obstacle *obstacle);

/* Under the peer's lock. If it cannot go as a call (see call.h), it is still the caller's. */
bool mr_send_as_call_locked(struct mr_peer *peer, struct mr_payload *payload);

/*
 * Under the peer's lock. Routes together the first payloads that simply follow the peer's last one
 * to a destination with room, and returns how many those were.
 */
size_t mr_send_followers_locked(struct mr_peer *peer, struct mr_payload *const *payloads,
                                size_t most);

#endif
