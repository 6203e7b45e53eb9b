/*
 * Who a peer is: its user, its client id, and the earlier connection that it resumes. Connecting
 * may take a while, for a password or for the id's last holder, but no caller waits for it.
 * Everything here runs under the peer's lock.
 */
#ifndef MR_BROKER_IDENTITY_H
#define MR_BROKER_IDENTITY_H

#include "broker/work.h"

/* Takes the work's token, and answers it in time. */
mr_status mr_identity_connect(struct mr_work *work, const struct mr_hello *hello);

/* Tries again for the ids that a connecting peer waits for. Enlist the peer first. */
void mr_identity_claim(struct mr_peer *peer);

void mr_identity_release_client_id(struct mr_peer *peer);

/*
 * Has the connection that resumes this one told why this one was closed. A subscriber that had
 * stopped reading never saw the reason on its old socket.
 */
void mr_identity_note_loss(struct mr_peer *peer, const char *reason);

/* Call once none of its sends can still take effect. */
void mr_identity_release_resumable(struct mr_peer *peer);

/* For a peer with a resume id: whether its earlier connection got this message through. */
bool mr_identity_is_repeat(struct mr_peer *peer, const struct mr_payload *payload);

/* Has the message remembered for that purpose if the work succeeds. */
void mr_identity_note_send(struct mr_work *work, const struct mr_payload *payload);

/* Under the registry's lock, when the broker has stopped. */
void mr_identity_forget_all_locked(struct mr_core *core);

#endif
