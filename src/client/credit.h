/*
 * Send credit, for a link that `needs_credit`: see MR_REQUEST_CREDIT. The client asks for more when
 * half is spent, so a send waits only if it outruns the answer, or if the broker is short of room.
 */
#ifndef MR_CLIENT_CREDIT_H
#define MR_CLIENT_CREDIT_H

#include <millrace/client.h>

#include "message/link.h"

/* All but `wanted` and `standing` are positions in the count of what the connection has sent. */
struct mr_credit_account {
    _Atomic uint64_t spent;
    _Atomic uint64_t review_at; /* sends up to here take no lock; written under the next one */

    /* Guarded by the connection's lock. */
    uint64_t limit, reviewed, renew_at;
    size_t wanted, standing;
    int64_t expires; /* by the steady clock */
};

void mr_credit_account_init(struct mr_credit_account *account);
void mr_credit_receive(mr_connection *connection, const struct mr_credit *credit);

typedef mr_status mr_send_function(mr_session *session, struct mr_request *request);

/* Calls `send` once there is credit for the request. Takes its payload whatever the result. */
mr_status mr_credit_spend(mr_session *session, struct mr_request *request, int64_t deadline,
                          mr_send_function *send);

#endif
