/*
 * Who a connection is: its user, its client id, and the earlier connection that it resumes.
 * Connecting may take a while, for a password or for the id's last holder, but no caller waits for
 * it. Everything here runs under the connection's lock.
 */
#ifndef MR_BROKER_CONNECTION_LOGIN_H
#define MR_BROKER_CONNECTION_LOGIN_H

#include "broker/connection/operation.h"

/* Takes the operation's token, and answers it in time. */
mr_status mr_login_connect(struct mr_operation *operation, const struct mr_hello *hello);

/* Tries again to claim the client id and the resume id. */
void mr_login_claim(struct mr_conn *conn);

void mr_login_release_client_id(struct mr_conn *conn);

/*
 * Has the connection that resumes this one told why this one was closed. A subscriber that had
 * stopped reading never saw the reason on its old socket.
 */
void mr_login_note_loss(struct mr_conn *conn, const char *reason);

/* Frees the resume id. Call once none of the connection's sends can still take effect. */
void mr_login_release_resumable(struct mr_conn *conn);

/* Whether an earlier connection with the same resume id got this message through. */
bool mr_login_is_repeat(struct mr_conn *conn, const struct mr_payload *payload);

/* Has the message remembered for that purpose if the operation succeeds. */
void mr_login_note_send(struct mr_operation *operation, const struct mr_payload *payload);

/*
 * The same for any other deed that a client may repeat. The first has the store note it with the
 * operation, and returns 0 if there is no need. Pass any other result to the second, on success.
 */
uint64_t mr_login_note(struct mr_operation *operation, const char *deed, const char *subject);
void mr_login_remember(struct mr_conn *conn, uint64_t hash);
bool mr_login_recalls(struct mr_conn *conn, const char *deed, const char *subject);

/* Frees what is remembered of ended connections, when the table is destroyed. */
void mr_login_forget_all(struct mr_conn_table *table);

/* ---- user_id.c */

/* Makes a copy that names the connection's user, and takes the payload whatever the result. */
mr_status mr_user_id_stamp(const struct mr_conn *conn, struct mr_payload *payload,
                           struct mr_payload **out);

/* ---- rights.c */

/*
 * Gives the connection its user from the broker's current settings. Fails with MR_EDENIED if its
 * login no longer holds, and leaves it with no rights.
 */
mr_status mr_rights_renew_login_locked(struct mr_conn *conn);

#endif
