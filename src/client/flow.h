/* Flow control: the pauses and errors that keep a send from going ahead. */
#ifndef MR_CLIENT_FLOW_H
#define MR_CLIENT_FLOW_H

#include "client/connection.h"

void mr_flow_pause(mr_connection *connection, const struct mr_pause *pause);

/* Ends every pause. The caller holds the connection's lock, or its last reference. */
void mr_flow_clear(mr_connection *connection);

/* Whether sends are blocked by a full destination, and none by the link on the way there. */
bool mr_flow_is_full_locked(const mr_connection *connection);

/* Call when `sends_need_check` is set. Waits while the destination is paused. */
mr_status mr_flow_admit(mr_session *session, struct mr_text destination, int64_t deadline);

#endif
