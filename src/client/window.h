/*
 * Windows for unconfirmed sends, while the broker rations them (see `ration` in link.h). A send
 * that is outside its destination's window waits for the broker's answer. Each answer widens the
 * window, so a sender to a healthy queue soon waits for hardly any, and a sender to a full queue is
 * never told that its send is done.
 */
#ifndef MR_CLIENT_WINDOW_H
#define MR_CLIENT_WINDOW_H

#include "client/connection.h"

/* Begins or ends the rationing. */
void mr_windows_ration(mr_connection *connection, bool rationed);

/* Whether a send of `size` bytes may go unconfirmed. If so, it is counted. */
bool mr_window_take(mr_connection *connection, struct mr_text destination, size_t size);

/* Call when a send is confirmed, which also confirms the earlier ones to that destination. */
void mr_window_widen(mr_connection *connection, struct mr_text destination, size_t size);

/* The caller holds the connection's lock, or its last reference. */
void mr_windows_clear(mr_connection *connection);

#endif
