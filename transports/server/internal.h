/* What the files of this folder share, and no protocol needs. */
#ifndef MR_SERVER_INTERNAL_H
#define MR_SERVER_INTERNAL_H

#include "server/server.h"

enum {
    MR_SERVER_UNANSWERED = -1 /* as link_status */
};

/* ---- requests.c */

/*
 * Keeps what the request's reply needs, until it is answered or the link closes. NULL: no memory.
 */
struct mr_pending *mr_server_keep_pending(struct mr_server *server,
                                          const struct mr_request *request, struct mr_note note);
void mr_server_free_pending(struct mr_server *server);

/* ---- settle.c */

void mr_server_end_transaction(struct mr_server *server, uint64_t transaction, bool committed);

/* Call before unsubscribing, so that messages in the outbox do not also return to their queue. */
void mr_server_hold_unsent(struct mr_server *server, uint64_t subscription);

/* Submits the goodbye as soon as the auto_settle subscriptions have nothing left in the outbox. */
void mr_server_disconnect_when_sent(struct mr_server *server);

#endif
