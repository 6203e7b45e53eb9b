/* What sends and requests share. */
#ifndef MR_CLIENT_SEND_H
#define MR_CLIENT_SEND_H

#include "client/message.h"
#include "client/session.h"

/* Checks the arguments, enters the session, and fills in the draft of what is to be sent. */
mr_status mr_send_enter(mr_session *session, const char *destination, const mr_message *message,
                        struct mr_draft *draft);

#endif
