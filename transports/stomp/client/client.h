/*
 * A client's link to a remote broker. A stomp:// URI is a failover list of one member that allows
 * no second attempt, so there is one kind of link. Any thread writes requests to the outbox, and
 * the link's own loop turns frames into events.
 *
 * What the application has set up outlives a socket. Subscriptions are made again, with tags that
 * go on rising, and transactions are begun again, only to be rolled back when they end.
 */
#ifndef MR_STOMP_CLIENT_CLIENT_H
#define MR_STOMP_CLIENT_CLIENT_H

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"
#include "base/uri.h"
#include "exec/timers.h"
#include "message/link.h"
#include "net/net.h"
#include "settings/settings.h"
#include "stomp/codec/message.h"
#include "stomp/codec/writer.h"

/* One broker to try. */
struct mr_stomp_client_member {
    const struct mr_uri *uri;
    int port;
    struct mr_connection_options options;
    struct mr_tls *tls; /* or NULL */
};

/* An unsettled delivery from a broker without the extension. */
struct mr_stomp_client_unacked {
    struct mr_list node;         /* among its subscription's `retries`, while it has no tag */
    int64_t due;                 /* of that retry */
    struct mr_delivery delivery; /* retained */
    char id[];                   /* what the broker calls it */
};

struct mr_stomp_client_subscription {
    uint64_t number;
    struct mr_subscribe_options *options;
    bool confirmed; /* some broker has accepted it */
    bool refused;   /* but not this one, so it waits for the next */
    bool paused;
    uint64_t last_tag;
    uint64_t stale_through;  /* tags of earlier sockets; Millrace's own count on from here */
    struct mr_idmap ack_ids; /* from tags to struct mr_stomp_client_unacked */
    uint64_t oldest_tag;     /* none before it is in ack_ids */
    struct mr_list retries;  /* failed deliveries that are to be made again, the earliest first */
};

struct mr_stomp_client_transaction {
    uint64_t number;
    bool interrupted;
    struct mr_buffer settled; /* of struct mr_stomp_client_tag: the ack ids that a commit uses up */
};

struct mr_stomp_client_tag {
    uint64_t subscription, tag;
};

/* A request that waits for a socket, or for its receipt. */
struct mr_stomp_client_request {
    struct mr_list node;
    uint64_t receipt;
    struct mr_request request; /* retains a payload that may be written; its name lies below */
    bool repeats;              /* an earlier socket has carried this send */
    bool moves_dead_letter;    /* its receipt lets the delivery named below be acknowledged */
    char name[];
};

enum mr_stomp_client_phase {
    MR_STOMP_CLIENT_DIALING, /* requests are deferred */
    MR_STOMP_CLIENT_OPEN,
    MR_STOMP_CLIENT_ENDED
};

struct mr_stomp_client {
    /* Fixed after opening. */
    struct mr_link link;
    const struct mr_link_events *events;
    void *context;
    struct mr_net *net;
    struct mr_uri *uri;
    struct mr_stomp_client_member *members;
    size_t member_count;
    struct mr_failover_options failover;
    char *resume_id; /* fixed by the login: the hello's, or a failover list's own; or NULL */

    /* The loop's own. */
    struct mr_stomp_parser parser;
    bool connected;          /* CONNECTED has come on this socket */
    struct mr_error failure; /* why this socket is closing, if that is known */

    atomic_bool is_foreign; /* the latest broker lacks the extension's second level */

    /* The lock guards the rest. Events run under it, and the outbox's lock is inside it. */
    pthread_mutex_t lock;
    enum mr_stomp_client_phase phase;
    struct mr_stream *stream; /* or NULL */
    struct mr_stomp_dialect dialect;
    bool is_activemq;
    int64_t run;                      /* of the broker, or 0 */
    bool is_same_run;                 /* as on the socket before */
    struct mr_stomp_retrier *retrier; /* NULL until the first retry; see retry.c */
    size_t member;                    /* whose stream it is */
    uint64_t failures;                /* attempts since the last login */
    uint64_t login_token;             /* of MR_REQUEST_CONNECT; 0 once that is answered */
    bool obeys_pauses;
    bool last_socket; /* MR_REQUEST_DISCONNECT has come, or another would fare no better */
    bool congested;   /* the outbox is full */
    bool restoring;   /* MR_LINK_RESTORED is due once receipts up to `restored_at` have come */
    uint64_t last_receipt, restored_at;
    struct mr_list deferred, awaited; /* of requests, oldest first */
    struct mr_idmap subscriptions, transactions;
};

/* Every function that ends in _locked needs wakes held too. */

/* client.c */

/* Raises `confirm` if there is a token, or `fail` in any case. */
void mr_stomp_client_answer_locked(struct mr_stomp_client *client, uint64_t token, mr_status status,
                                   const char *reason);
/* Makes all sends wait for this reason, or with NULL lets them go on. */
void mr_stomp_client_pause_sends_locked(struct mr_stomp_client *client, const char *reason);
void mr_stomp_client_free_request(struct mr_stomp_client_request *pending);
/* Writes all that was set up or deferred to a socket that has just logged in. */
mr_status mr_stomp_client_restore_locked(struct mr_stomp_client *client);
/* Announces the restoration, if it is due and every subscription has its answer. */
void mr_stomp_client_check_restored_locked(struct mr_stomp_client *client);
/* Reports a confirmed subscription that this socket's broker will not take. */
void mr_stomp_client_refuse_again_locked(struct mr_stomp_client *client,
                                         struct mr_stomp_client_subscription *subscription,
                                         mr_status status, const char *reason);
/* Deals with all that a lost socket leaves unanswered or stale. */
void mr_stomp_client_interrupt_locked(struct mr_stomp_client *client, const char *reason);
void mr_stomp_client_forget_locked(struct mr_stomp_client *client, uint64_t subscription);

/* dial.c */

mr_status mr_stomp_client_dial_locked(struct mr_stomp_client *client);
mr_status mr_stomp_client_on_connected(struct mr_stomp_client *client,
                                       const struct mr_stomp_frame *frame);
/* Notes why the socket is about to close. The first cause stands. */
void mr_stomp_client_note_failure(struct mr_stomp_client *client, mr_status status,
                                  const char *reason);

/* read.c */

struct mr_intake mr_stomp_client_read(void *context, char *bytes, size_t size);

/* write.c */

/* Only while the link is open. Takes no reference from the request. */
mr_status mr_stomp_client_write_locked(struct mr_stomp_client *client,
                                       const struct mr_request *request);
/* Gives a request its receipt's number, and keeps it with a copy of `name`. NULL without memory. */
struct mr_stomp_client_request *mr_stomp_client_await_locked(struct mr_stomp_client *client,
                                                             const struct mr_request *request,
                                                             const char *name);
void mr_stomp_client_write_send_locked(struct mr_stomp_client *client, struct mr_payload *payload,
                                       uint64_t receipt, uint64_t transaction);
void mr_stomp_client_write_login_locked(struct mr_stomp_client *client);
void mr_stomp_client_free_transaction(struct mr_stomp_client_transaction *transaction);

/* acks.c: settling with a broker that lacks Millrace's extension. */

bool mr_stomp_client_keep_ack_id(struct mr_stomp_client_subscription *subscription,
                                 const struct mr_delivery *delivery, struct mr_text id);
void mr_stomp_client_free_unacked(struct mr_stomp_client_unacked *unacked);
/* The first of the settlement's tags that may be unsettled. */
uint64_t mr_stomp_client_first_tag(struct mr_stomp_client_subscription *subscription,
                                   const struct mr_settlement *settlement);
/* Appends an ACK or a NACK. The transaction and the receipt may be 0. */
void mr_stomp_client_add_ack(struct mr_buffer *to, enum mr_stomp_command command, const char *id,
                             uint64_t transaction, uint64_t receipt);
/* Appends an ACK for each delivery. The receipt, unless it is 0, goes on the last. */
void mr_stomp_client_add_acks(struct mr_buffer *to,
                              struct mr_stomp_client_subscription *subscription,
                              const struct mr_settlement *settlement,
                              struct mr_stomp_client_transaction *transaction, uint64_t receipt);
void mr_stomp_client_commit_acks_locked(struct mr_stomp_client *client,
                                        const struct mr_stomp_client_transaction *transaction);
void mr_stomp_client_free_ack_ids(struct mr_stomp_client_subscription *subscription);

/* retry.c: failing a delivery of such a broker. */

/* For a settlement that is MR_FAILED or MR_REJECTED. */
mr_status mr_stomp_client_fail_locked(struct mr_stomp_client *client,
                                      struct mr_stomp_client_subscription *subscription,
                                      const struct mr_request *request);
/* The broker has the dead letter, so its original can go. */
void mr_stomp_client_end_move_locked(struct mr_stomp_client *client,
                                     const struct mr_stomp_client_request *moved);
/* Call with no lock held, once the link has ended. Takes NULL. */
void mr_stomp_retrier_close(struct mr_stomp_retrier *retrier);

#endif
