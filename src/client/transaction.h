/* A transacted session's transaction. Callers hold wakes. */
#ifndef MR_CLIENT_TRANSACTION_H
#define MR_CLIENT_TRANSACTION_H

#include "client/session.h"

/* Submits a send as part of the session's transaction. */
mr_status mr_transaction_send(mr_session *session, struct mr_request *request);
mr_status mr_transaction_receive(const struct mr_pending_delivery *pending);
void mr_transaction_roll_back(mr_session *session, const char *cause);

#endif
