/* What sends and requests share. */
#ifndef MR_CLIENT_SEND_H
#define MR_CLIENT_SEND_H

#include "client/message.h"
#include "client/session.h"

/* Checks the arguments, enters the session, and fills in the draft of what is to be sent. */
mr_status mr_send_enter(mr_session *session, const char *destination, const mr_message *message,
                        struct mr_draft *draft);

/* Calls `send`, first waiting for credit if the link needs any. Takes the request's payload. */
static inline mr_status mr_send_on_credit(mr_session *session, struct mr_request *request,
                                          int64_t deadline, mr_send_function *send)
{
    return session->connection->link->ops->needs_credit
               ? mr_credit_spend(session, request, deadline, send)
               : send(session, request);
}

#endif
