/* The one way in: a batch of sends, from request to destination. Hold the connection's lock. */
#ifndef MR_BROKER_CONNECTION_SEND_H
#define MR_BROKER_CONNECTION_SEND_H

#include "broker/connection/operation.h"

/*
 * Sends the first of *count payloads, with as many after it as can share its steps, and leaves in
 * *count how many that was. Those payloads pass on whatever the result. `transaction` is an id, or
 * 0.
 */
mr_status mr_send_locked(struct mr_operation *operation, uint64_t transaction,
                         struct mr_payload *const *payloads, size_t *count);

/*
 * Another try of a blocked send that is first in line. If it *waits, the limit is filled in and the
 * payload is still the caller's; otherwise the payload passes on whatever the result.
 */
mr_status mr_send_again_locked(struct mr_operation *operation, struct mr_payload *payload,
                               struct mr_transaction *transaction,
                               struct mr_capacity_waiter *waiter, bool *waits,
                               struct mr_limit *limit);

#endif
