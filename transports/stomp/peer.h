/*
 * The server's state for one client: a stream on one side, and a link to the broker on the other.
 * Frames become requests on the stream's loop. Events come back on any thread and go straight into
 * the outbox, so a delivery crosses no thread on account of STOMP.
 */
#ifndef MR_STOMP_PEER_H
#define MR_STOMP_PEER_H

#include <pthread.h>

#include "base/list.h"
#include "base/map.h"
#include "broker/core.h"
#include "message/unsettled.h"
#include "net/stream.h"
#include "stomp/message.h"
#include "stomp/writer.h"

enum mr_peer_phase {
    MR_PEER_NEW,
    MR_PEER_CONNECTING, /* nothing more is parsed until the broker has answered */
    MR_PEER_OPEN,
    MR_PEER_ENDING /* input is discarded */
};

struct mr_peer {
    struct mr_stream *stream;
    struct mr_core *core;
    struct mr_link *link; /* these three are fixed */

    /* The loop's alone. */
    enum mr_peer_phase phase;
    bool reading;
    bool leaving;       /* DISCONNECT waits for messages to be sent */
    char *last_receipt; /* that DISCONNECT's, or NULL */
    struct mr_stomp_parser parser;
    enum mr_stomp_version agreed; /* fixed from CONNECT on, so any thread may read it */
    bool wants_extension;
    int64_t client_beat, server_beat;
    uint64_t last_number;       /* of subscriptions and transactions */
    struct mr_map by_id;        /* the subscriptions that have one */
    struct mr_map transactions; /* by the client's name for them */
    uint64_t last_acknowledged; /* the subscription that a 1.0 ACK is looked for in first */

    /* The loop sets it under the outbox's lock, which other threads hold to read it. */
    struct mr_stomp_dialect dialect;
    atomic_bool admitted;  /* the broker confirmed CONNECT */
    atomic_bool congested; /* the broker takes no sends for now */

    pthread_mutex_t lock;          /* innermost */
    struct mr_list awaited;        /* guarded by lock: the answers that have not come */
    struct mr_idmap subscriptions; /* by number; the loop changes it under lock, and reads freely */
};

enum mr_peer_ack {
    MR_PEER_ACK_AUTO,
    MR_PEER_ACK_CUMULATIVE,
    MR_PEER_ACK_INDIVIDUAL
};

/* The broker's `consumer`. Fixed from SUBSCRIBE on, except where it says otherwise. */
struct mr_peer_subscription {
    uint64_t number;
    enum mr_peer_ack ack;
    struct mr_stomp_stencil stencil; /* its timestamp is guarded by the outbox's lock */
    struct mr_text id, destination, durable_name; /* in `texts`; the first and last may be absent */
    atomic_bool refused;                          /* by the broker; the loop then forgets it */
    size_t most_unsettled;                        /* 0 if ACK needs no record */
    struct mr_unsettled unsettled;                /* guarded by the peer's lock */
    char texts[];
};

/* ---- answers.c: from the broker to the client. */

extern const struct mr_link_events mr_peer_events;

/*
 * Submits a request, whose answer becomes a RECEIPT if `receipt` is there, or else at most an
 * ERROR. After a failure nothing has been written, and that is left to the caller.
 */
mr_status mr_peer_submit(struct mr_peer *peer, struct mr_request *request, struct mr_text receipt);

/* From any thread. */
void mr_peer_write_error(struct mr_peer *peer, mr_status status, const char *reason,
                         struct mr_text receipt);
/* The same, where the connection is about to close. */
void mr_peer_write_last_error(struct mr_peer *peer, mr_status status, const char *reason,
                              struct mr_text receipt);
void mr_peer_free_awaited(struct mr_peer *peer);

/* ---- login.c */

mr_status mr_peer_connect(struct mr_peer *peer, const struct mr_stomp_frame *frame);
void mr_peer_welcome(struct mr_peer *peer);

/* ---- subscriptions.c */

mr_status mr_peer_subscribe(struct mr_peer *peer, const struct mr_stomp_frame *frame);
mr_status mr_peer_unsubscribe(struct mr_peer *peer, const struct mr_stomp_frame *frame);
mr_status mr_peer_find_subscription(struct mr_peer *peer, struct mr_text id,
                                    struct mr_peer_subscription **out);
/* Call before unsubscribing, so that messages in the outbox do not also return to their queue. */
void mr_peer_hold_unsent(struct mr_peer *peer, uint64_t subscription);
/* Call once the broker has let go of it. */
void mr_peer_forget(struct mr_peer *peer, struct mr_peer_subscription *subscription);
void mr_peer_free_subscriptions(struct mr_peer *peer);

/* ---- commands.c */

/* Any frame between CONNECT and DISCONNECT. A failure refuses that frame alone. */
mr_status mr_peer_obey(struct mr_peer *peer, const struct mr_stomp_frame *frame);
/* From any thread: updates the records of unsettled deliveries. */
void mr_peer_end_transaction(struct mr_peer *peer, uint64_t transaction, bool committed);
void mr_peer_free_transactions(struct mr_peer *peer);

#endif
