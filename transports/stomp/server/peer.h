/*
 * The server's state for one STOMP client. Frames become requests on the stream's loop. Events come
 * on any thread and go straight into the outbox, so a delivery crosses no thread on STOMP's
 * account.
 */
#ifndef MR_STOMP_SERVER_PEER_H
#define MR_STOMP_SERVER_PEER_H

#include "server/server.h"
#include "stomp/codec/message.h"
#include "stomp/codec/transform.h"
#include "stomp/codec/writer.h"

struct mr_stomp_peer {
    struct mr_server server;

    /* The loop's own. */
    struct mr_stomp_parser parser;
    struct mr_stomp_dialect agreed; /* at CONNECT */
    int64_t client_beat, server_beat;
    struct mr_buffer echoed;    /* the headers of CONNECTED that repeat those of CONNECT */
    uint64_t last_number;       /* of subscriptions and transactions */
    struct mr_map by_id;        /* the subscriptions that have one */
    struct mr_map transactions; /* by the client's name for them */
    uint64_t last_acknowledged; /* the subscription that a 1.0 ACK is looked for in first */
    bool has_unsubscribed;      /* so an ACK may be for a subscription that has ended */

    /* Set by the loop under the outbox's lock, which other threads hold to read them. */
    struct mr_stomp_dialect dialect; /* 1.0 until CONNECTED is written */
    bool connected;

    /* By number. The loop changes it under the server's lock, and reads it freely. */
    struct mr_idmap subscriptions;
};

enum mr_stomp_ack_mode {
    MR_STOMP_ACK_AUTO,
    MR_STOMP_ACK_CUMULATIVE,
    MR_STOMP_ACK_INDIVIDUAL
};

/* The broker's `consumer`. Fixed from SUBSCRIBE on, except where it says otherwise. */
struct mr_stomp_subscription {
    struct mr_server_subscription base;
    enum mr_stomp_ack_mode ack;
    enum mr_stomp_form form; /* that its transformation header asks for */
    bool has_advisories;
    struct mr_stomp_template template; /* its timestamp is guarded by the outbox's lock */
    struct mr_text id, destination, durable_name; /* in `texts`; the first and last may be absent */
    atomic_bool refused;                          /* by the broker; the loop then forgets it */
    size_t max_unsettled;                         /* 0 if ACK needs no record */
    char texts[];
};

/* A request's note is its frame's receipt header. */
static inline struct mr_note mr_stomp_receipt(const struct mr_stomp_frame *frame)
{
    struct mr_text receipt = mr_stomp_get(frame, MR_STOMP_HEADER_RECEIPT);
    return (struct mr_note){receipt.data, receipt.size};
}

/* ---- events.c: from the broker to the client, on any thread. */

extern const struct mr_link_events mr_stomp_events;

void mr_stomp_reply(struct mr_server *server, const struct mr_reply *reply);
void mr_stomp_last_error(struct mr_server *server, mr_status status, const char *reason,
                         struct mr_note receipt);

/* ---- login.c */

mr_status mr_stomp_connect(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame);
void mr_stomp_on_logged_in(struct mr_server *server);

/* ---- subscriptions.c */

mr_status mr_stomp_subscribe(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame);
mr_status mr_stomp_unsubscribe(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame);
mr_status mr_stomp_find_subscription(struct mr_stomp_peer *peer, struct mr_text id,
                                     struct mr_stomp_subscription **out);
/* Call once the broker has ended or refused the subscription. */
void mr_stomp_remove_subscription(struct mr_stomp_peer *peer,
                                  struct mr_stomp_subscription *subscription);
void mr_stomp_free_subscriptions(struct mr_stomp_peer *peer);

/* ---- commands.c */

/* Makes a payload of a SEND, and applies its transformation header. */
mr_status mr_stomp_take_send(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                             struct mr_payload **out);

/* Serves any frame between CONNECT and DISCONNECT. A failure refuses that frame alone. */
mr_status mr_stomp_serve(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame);
/* Batches an ACK that has no receipt and no transaction. False: it must be served as usual. */
bool mr_stomp_batch_ack(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame);

void mr_stomp_free_transactions(struct mr_stomp_peer *peer);

#endif
