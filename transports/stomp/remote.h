/*
 * A client's link to a remote broker. A stomp:// URI is a failover list of one member that allows
 * no second attempt, so there is one kind of link. Any thread writes requests to the outbox, and
 * the link's own loop turns frames into events.
 *
 * What the application has set up outlives a socket. Subscriptions are made again, with tags that
 * go on rising, and transactions are begun again, only to be rolled back when they end.
 */
#ifndef MR_STOMP_REMOTE_H
#define MR_STOMP_REMOTE_H

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"
#include "base/settings.h"
#include "base/uri.h"
#include "message/link.h"
#include "net/net.h"
#include "stomp/message.h"
#include "stomp/writer.h"

/* One broker to try. */
struct mr_member {
    const struct mr_uri *uri;
    int port;
    struct mr_connection_options options;
    struct mr_tls *tls; /* or NULL */
};

struct mr_remote_subscription {
    uint64_t number;
    struct mr_subscribe_options *options;
    bool confirmed; /* some broker has accepted it */
    bool refused;   /* but not this one, so it waits for the next */
    uint64_t last_tag;
    uint64_t stale_through;  /* tags of earlier sockets; Millrace's own count on from here */
    struct mr_idmap ack_ids; /* from tags to what another broker calls its unsettled deliveries */
    uint64_t oldest_tag;     /* none before it is in ack_ids */
};

struct mr_remote_transaction {
    uint64_t number;
    bool interrupted;
    struct mr_buffer settled; /* of struct mr_remote_tag: the ack ids that a commit uses up */
};

struct mr_remote_tag {
    uint64_t subscription, tag;
};

/* A request that waits for a socket, or for its receipt. */
struct mr_remote_errand {
    struct mr_list node;
    uint64_t receipt;
    struct mr_request request; /* a deferred one retains its payload, and has its name below */
    char name[];
};

enum mr_remote_phase {
    MR_REMOTE_DIALING, /* requests are deferred */
    MR_REMOTE_OPEN,
    MR_REMOTE_ENDED
};

struct mr_remote {
    /* Fixed after opening. */
    struct mr_link link;
    const struct mr_link_events *events;
    void *context;
    struct mr_net *net;
    struct mr_uri *uri;
    struct mr_member *members;
    size_t member_count;
    struct mr_failover_options failover;

    /* The loop's own. */
    struct mr_stomp_parser parser;
    bool welcomed;            /* CONNECTED has come on this socket */
    mr_status parting_status; /* why this socket is closing, if that is known; else MR_OK */
    char parting[MR_ERROR_SIZE];

    /* Guards the rest. Events run under it, and the outbox's lock is inside it. */
    pthread_mutex_t lock;
    enum mr_remote_phase phase;
    struct mr_stream *stream; /* or NULL */
    struct mr_stomp_dialect dialect;
    size_t member;        /* whose stream it is */
    uint64_t failures;    /* attempts since the last login */
    uint64_t login_token; /* of MR_REQUEST_CONNECT; 0 once that is answered */
    bool obeys_pauses;
    bool last_socket; /* MR_REQUEST_DISCONNECT has come, or another would fare no better */
    bool congested;   /* the outbox is full */
    bool restoring;   /* MR_LINK_RESTORED is due once receipts up to `restored_at` have come */
    uint64_t last_receipt, restored_at;
    struct mr_list deferred, awaited; /* of errands, oldest first */
    struct mr_idmap subscriptions, transactions;
};

/* Every function that ends in _locked needs wakes held too. */

/* remote.c */

/* Tells the token's owner, if there is one; a failure is told in any case. */
void mr_remote_answer_locked(struct mr_remote *remote, uint64_t token, mr_status status,
                             const char *reason);
/* Makes all sends wait for this reason, or with NULL lets them go on. */
void mr_remote_obstruct_locked(struct mr_remote *remote, const char *reason);
/* Writes all that was set up or deferred to a socket that has just logged in. */
mr_status mr_remote_restore_locked(struct mr_remote *remote);
/* Announces the restoration, if it is due and every subscription has its answer. */
void mr_remote_check_restored_locked(struct mr_remote *remote);
/* For a confirmed subscription that this socket's broker will not take. */
void mr_remote_refuse_again_locked(struct mr_remote *remote,
                                   struct mr_remote_subscription *subscription, mr_status status,
                                   const char *reason);
/* Deals with all that a lost socket leaves unanswered or stale. */
void mr_remote_interrupt_locked(struct mr_remote *remote, const char *reason);
void mr_remote_forget_locked(struct mr_remote *remote, uint64_t subscription);

/* remote_dial.c */

extern const struct mr_protocol mr_remote_protocol;
mr_status mr_remote_dial_locked(struct mr_remote *remote);
mr_status mr_remote_welcome(struct mr_remote *remote, const struct mr_stomp_frame *frame);
/* Notes why the socket is about to close. The first cause stands. */
void mr_remote_part(struct mr_remote *remote, mr_status status, const char *reason);

/* remote_read.c */

struct mr_intake mr_remote_read(void *context, char *bytes, size_t size);

/* remote_write.c */

/* Only while the link is open. Takes no reference from the request. */
mr_status mr_remote_write_locked(struct mr_remote *remote, const struct mr_request *request);
void mr_remote_write_login_locked(struct mr_remote *remote);
void mr_remote_free_transaction(struct mr_remote_transaction *transaction);

/* remote_acks.c: settling with a broker that lacks Millrace's extension. */

bool mr_remote_keep_ack_id(struct mr_remote_subscription *subscription, uint64_t tag,
                           struct mr_text id);
/* Appends an ACK or NACK for each delivery. The receipt, unless it is 0, goes on the last. */
void mr_remote_add_acks(struct mr_buffer *to, struct mr_remote_subscription *subscription,
                        const struct mr_settlement *settlement,
                        struct mr_remote_transaction *transaction, uint64_t receipt);
void mr_remote_commit_acks_locked(struct mr_remote *remote,
                                  const struct mr_remote_transaction *transaction);
void mr_remote_free_ack_ids(struct mr_remote_subscription *subscription);

#endif
