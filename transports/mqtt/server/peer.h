/*
 * The server's state for one MQTT connection. Packets become requests on the stream's loop.
 * Deliveries come on any thread and go straight into the outbox, unless they have to wait.
 *
 * CONNECT, SUBSCRIBE and UNSUBSCRIBE each take several requests, and have one answer. They run as
 * steps: the loop reads nothing more, and takes the next step once every request is answered.
 */
#ifndef MR_MQTT_SERVER_PEER_H
#define MR_MQTT_SERVER_PEER_H

#include "mqtt/server/session.h"
#include "server/server.h"

enum {
    MR_MQTT_MAX_ALIASES = 256 /* each way */
};

struct mr_mqtt_peer;

typedef void mr_mqtt_step(struct mr_mqtt_peer *peer);

struct mr_mqtt_peer {
    struct mr_server server;
    struct mr_mqtt_sessions *table; /* this and the next: fixed */
    enum mr_switch dispatch_async;

    /* Fixed by CONNECT, before the link opens. */
    struct mr_mqtt_dialect dialect;
    uint16_t window; /* the most messages in flight to the client */
    uint16_t max_aliases_out;

    /* The loop's own. Link events read `session`, which is set before any request that needs it. */
    struct mr_mqtt_session *session;
    struct mr_mqtt_greeting *greeting; /* until CONNACK */
    struct mr_mqtt_job *job;           /* the SUBSCRIBE or UNSUBSCRIBE in progress */
    mr_mqtt_step *step;                /* or NULL */
    struct mr_idmap aliases_in;        /* of strings */

    atomic_size_t awaited; /* answers that the next step waits for */
    atomic_bool connected; /* CONNACK is written */

    /* Guarded by the server's lock. */
    struct mr_mqtt_refusal *refusal; /* the first among the answers that a step awaited */
    struct mr_buffer acks;           /* owed to the client, in the order of its packets */
    size_t acks_written;             /* from the start of that buffer */
    uint64_t acks_dropped;           /* before its start */

    /* Guarded by the session's lock. */
    struct mr_list waiting;          /* of struct mr_mqtt_outgoing, in the order of delivery */
    struct mr_idmap inherited;       /* those at MR_MQTT_INHERITED, by subscription and sequence */
    struct mr_buffer settlements;    /* for the loop to submit */
    struct mr_mqtt_leaving *leaving; /* or NULL. The loop alone sets it; see unfinished.c */
    size_t in_window;
    bool stalled; /* a subscription was stopped because its messages wait */

    struct mr_map aliases_out; /* by destination; guarded by the outbox's lock */
};

struct mr_mqtt_refusal {
    mr_status status;
    char reason[];
};

/* What a request's answer is for. */
struct mr_mqtt_note {
    enum {
        MR_MQTT_FOR_STEP,
        MR_MQTT_FOR_ACK,
        MR_MQTT_FOR_OUTGOING
    } purpose;
    uint16_t id;
    union {
        struct mr_mqtt_filter *filter; /* a step's: the one that it subscribes, or NULL */
        uint64_t ack;                  /* its place among those owed */
    };
};

static inline struct mr_note mr_mqtt_as_note(const struct mr_mqtt_note *note)
{
    return (struct mr_note){note, sizeof *note};
}

/* ---- server.c. On the loop, unless a comment says otherwise. */

enum mr_mqtt_code mr_mqtt_code_of(mr_status status);

/* On any thread: writes the last packet, and closes the stream. */
void mr_mqtt_close(struct mr_mqtt_peer *peer, enum mr_mqtt_code code, const char *reason);

/* Logs mr_last_error too, and reads no more. */
void mr_mqtt_give_up(struct mr_mqtt_peer *peer, enum mr_mqtt_code code);

/* Submits a request that has a note. Its answer always comes as a reply, even if it is refused. */
void mr_mqtt_submit(struct mr_mqtt_peer *peer, struct mr_request request, struct mr_mqtt_note note);

/* The same for a record, which it frees. With `change`, that request and the record are atomic. */
void mr_mqtt_submit_record(struct mr_mqtt_peer *peer, struct mr_mqtt_record *record,
                           const struct mr_request *change, struct mr_mqtt_note note);

/* The note for a request, or anything else, that the next step is to wait for. */
struct mr_mqtt_note mr_mqtt_await(struct mr_mqtt_peer *peer);

/* On any thread: something that the next step waited for is over. */
void mr_mqtt_end_wait(struct mr_mqtt_peer *peer);

/* The first failure among the answers since the last call, with mr_last_error set; or MR_OK. */
mr_status mr_mqtt_take_refusal(struct mr_mqtt_peer *peer);

/* ---- login.c */

void mr_mqtt_on_connect(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet);
void mr_mqtt_on_disconnect(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet);
void mr_mqtt_on_logged_in(struct mr_server *server);
bool mr_mqtt_on_logged_out(struct mr_server *server, mr_status status);

/* Has the next step wait until the store has the session, and all earlier changes to it. */
void mr_mqtt_await_saved(struct mr_mqtt_peer *peer);

/* Lets the login that waits for the session, if there is one, try again. Hold the table's lock. */
void mr_mqtt_release_successor_locked(struct mr_mqtt_session *session);

/* ---- publish.c: from the client. */

struct mr_mqtt_converter mr_mqtt_converter_for(const struct mr_core *core);

void mr_mqtt_on_publish(struct mr_mqtt_peer *peer, struct mr_mqtt_converter *converter,
                        struct mr_mqtt_packet *packet);
void mr_mqtt_on_pubrel(struct mr_mqtt_peer *peer, uint16_t id);

/* On any thread: the outcome of an acknowledgement that is owed. */
void mr_mqtt_answer_ack(struct mr_mqtt_peer *peer, uint64_t place, struct mr_mqtt_outcome outcome);

/* Decides the QoS 2 publishes whose outcome an earlier connection did not live to hear. */
mr_status mr_mqtt_resume_received(struct mr_mqtt_peer *peer);

void mr_mqtt_free_publishing(struct mr_mqtt_peer *peer);

/* ---- subscribe.c */

/* Starts the steps of a SUBSCRIBE or an UNSUBSCRIBE. */
void mr_mqtt_on_filters(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet);

/* Subscribes for the next step to await. Nothing is delivered until mr_mqtt_open_filter. */
void mr_mqtt_subscribe_filter(struct mr_mqtt_peer *peer, struct mr_mqtt_filter *filter,
                              bool wants_retained);
void mr_mqtt_open_filter(struct mr_mqtt_peer *peer, uint64_t number);

/* Ends the subscription, and removes the filter from the session. */
void mr_mqtt_drop_filter(struct mr_mqtt_peer *peer, struct mr_mqtt_filter *filter);

void mr_mqtt_free_job(struct mr_mqtt_peer *peer);

/* ---- deliver.c: to the client. */

/* The link's events, and so on any thread. */
bool mr_mqtt_on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                        size_t count);

/* Writes the messages that no longer have to wait, and submits what events have left to submit. */
void mr_mqtt_pump(struct mr_mqtt_peer *peer);

/* Takes a message out of the session, and frees it. */
void mr_mqtt_forget_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing);

void mr_mqtt_free_aliases(struct mr_mqtt_peer *peer);

/* ---- inflight.c: the client's acknowledgements, and resuming. */

/* PUBACK, PUBREC or PUBCOMP. */
void mr_mqtt_on_ack(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet);

/* On any thread: the store has what a QoS 2 message waited for. */
void mr_mqtt_on_outgoing_saved(struct mr_mqtt_peer *peer, uint16_t id);

/* After CONNACK: repeats each PUBREL, and opens the filters. */
mr_status mr_mqtt_resume_inflight(struct mr_mqtt_peer *peer);

/* On any thread: the broker has delivered again all that it still has of a subscription's. */
void mr_mqtt_end_inherited(struct mr_mqtt_peer *peer, uint64_t subscription);

/* Once the link has closed: leaves what has a packet identifier for the next connection. */
void mr_mqtt_suspend_inflight(struct mr_mqtt_peer *peer);

/* ---- unfinished.c: what is unacknowledged when a durable filter is unsubscribed. */

/* Two steps, after which the filter may go. It is leaving from the first until it is freed. */
mr_status mr_mqtt_collect_unfinished(struct mr_mqtt_peer *peer,
                                     const struct mr_mqtt_filter *filter);
mr_status mr_mqtt_save_unfinished(struct mr_mqtt_peer *peer); /* MR_ELIMIT: not all of them */
void mr_mqtt_free_leaving(struct mr_mqtt_peer *peer);

/* These three are for the link's events. The last two need a subscription that is leaving. */
bool mr_mqtt_is_leaving_locked(const struct mr_mqtt_peer *peer, uint64_t subscription);
/* False if the message is not one of those that are unacknowledged. Not all of those are kept. */
bool mr_mqtt_collect_locked(struct mr_mqtt_peer *peer, struct mr_payload *payload, bool *is_kept);
/* Lets the next step begin if no more of them will come. Do not hold the outbox's lock. */
void mr_mqtt_review_collecting_locked(struct mr_mqtt_peer *peer, bool is_flushed);

/* Sends again what was saved of a subscription that has gone. */
mr_status mr_mqtt_resume_unfinished(struct mr_mqtt_peer *peer, uint64_t subscription);

static inline uint64_t mr_mqtt_inherited_key(uint64_t subscription, uint64_t sequence)
{
    return sequence ^ subscription * 0x9E3779B97F4A7C15U;
}

#endif
