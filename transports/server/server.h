/*
 * What every protocol's server needs between one client's stream and its link to the broker: the
 * login, pausing reads, pending replies, batching, settling what was sent, and the close. A
 * protocol embeds struct mr_server as its first member, and only translates: frames to requests on
 * the stream's loop, and events to frames on whichever thread brings them.
 *
 * Lock order: the broker's locks, the server's, the outbox's. Never call the link under the last
 * two.
 */
#ifndef MR_SERVER_SERVER_H
#define MR_SERVER_SERVER_H

#include <pthread.h>

#include "base/list.h"
#include "base/map.h"
#include "broker/core.h"
#include "net/stream.h"
#include "server/unsettled.h"

enum {
    MR_SERVER_TURN_MS = 5,        /* one connection's share of its loop */
    MR_SERVER_UNTIMED_FRAMES = 32 /* between two looks at the clock */
};

struct mr_server;

/* What a protocol wants back with a request's result, such as a receipt id. Zero is no note. */
struct mr_note {
    const void *data; /* a copy is aligned for any struct of integers and pointers */
    size_t size;
};

struct mr_reply {
    enum mr_request_kind kind; /* SEND if the request that failed is not known */
    uint64_t subscription;
    struct mr_note note;
    mr_status status;
    const char *reason; /* NULL with MR_OK */
};

struct mr_server_ops {
    const char *protocol;                /* as operators see it */
    const char *title;                   /* as a sentence names it */
    const struct mr_link_events *events; /* their context is the server */

    /*
     * On any thread, under the broker's locks. `reply` gives the result of each request that had a
     * note, and each failure that mr_server_submit did not return. The close follows `last_error`.
     */
    void (*reply)(struct mr_server *server, const struct mr_reply *reply);
    void (*last_error)(struct mr_server *server, mr_status status, const char *reason,
                       struct mr_note note);

    /* On the loop. May be NULL. */
    void (*logged_in)(struct mr_server *server);
    /*
     * On the loop: the link has closed, so forget what belonged to it. The status is that of a
     * refused login, or MR_OK. Returning false closes the stream too, as does a NULL hook.
     */
    bool (*logged_out)(struct mr_server *server, mr_status status);
    /* The last call, after `logged_out`: frees all but the struct itself. */
    void (*free)(struct mr_server *server);
};

enum mr_server_phase {
    MR_SERVER_LOGGED_OUT,
    MR_SERVER_LOGGING_IN, /* reads are paused until the link answers */
    MR_SERVER_LOGGED_IN,
    MR_SERVER_LOGGING_OUT, /* likewise */
    MR_SERVER_CLOSING      /* input is discarded */
};

struct mr_server {
    /* Fixed. */
    const struct mr_server_ops *ops;
    struct mr_stream *stream;
    struct mr_core *core;
    const struct mr_broker_options *options;

    /* The loop's own. */
    struct mr_link *link; /* NULL while logged out */
    enum mr_server_phase phase;
    bool paused;                  /* reads are */
    unsigned frames;              /* that this `read` has asked to take */
    int64_t turn_ends;            /* for this `read`, once it has taken a few frames; else 0 */
    struct mr_batch sends;        /* batched; there are never both these and `acks` */
    struct mr_request acks;       /* a batched range, if it has a subscription */
    struct mr_idmap auto_settled; /* the subscriptions that have that option */
    struct mr_pending *goodbye;   /* a DISCONNECT that waits for messages to be sent, or NULL */

    atomic_int link_status; /* the answer to a login or logout, until the loop acts on it; or -1 */
    atomic_bool sends_paused; /* too many sends wait in the broker */

    pthread_mutex_t lock;          /* guards the rest, and what the protocol says that it does */
    struct mr_list pending, spare; /* of struct mr_pending: awaiting the link, and for reuse */
    size_t spare_count;
    struct mr_list holders; /* the subscriptions with acknowledgements in an open transaction */
};

/* ---- server.c: the connection's life. On the loop, unless a comment says otherwise. */

/* Makes a protocol's zeroed struct of that size, and fills in its server. NULL: no memory. */
void *mr_server_create(size_t size, const struct mr_server_ops *ops, struct mr_stream *stream,
                       struct mr_core *core);

/* Opens the link, and adds the client's certificate to the hello. `logged_in` or `_out` follows. */
mr_status mr_server_log_in(struct mr_server *server, struct mr_hello hello, struct mr_note note);

/* Ends the link, and leaves the stream open for another login. */
mr_status mr_server_log_out(struct mr_server *server, struct mr_note note);

/* Closes the stream once every earlier request is answered and every message is sent. */
void mr_server_hang_up(struct mr_server *server, struct mr_note note);

/* On any thread: says in the log why the connection is about to be closed. */
void mr_server_log_closing(const struct mr_server *server, const char *reason);

/* Logs mr_last_error, writes it as the last error, and hangs up. */
void mr_server_give_up(struct mr_server *server, mr_status status, struct mr_note note);

static inline bool mr_server_is_reading(const struct mr_server *server)
{
    return !server->paused &&
           (server->phase == MR_SERVER_LOGGED_IN || server->phase == MR_SERVER_LOGGED_OUT);
}

/* False once this `read` has had its share of the loop. The rest is offered again later. */
bool mr_server_keeps_turn(struct mr_server *server);

/* A protocol's `read` asks this before each frame. */
static inline bool mr_server_may_read(struct mr_server *server)
{
    return mr_server_is_reading(server) &&
           (++server->frames % MR_SERVER_UNTIMED_FRAMES != 0 || mr_server_keeps_turn(server));
}

/* Ask before taking a frame that may be a send. False pauses reads until the broker takes more. */
static inline bool mr_server_may_send(struct mr_server *server)
{
    server->paused = atomic_load_explicit(&server->sends_paused, memory_order_relaxed);
    return !server->paused;
}

/* Gives the result for a `read` that was offered `size` bytes. */
struct mr_intake mr_server_end_read(struct mr_server *server, struct mr_intake intake, size_t size);

/* For a protocol's struct mr_protocol, which adds `open`, `wake`, `read` and perhaps `beat`. */
#define MR_SERVER_STREAM_CALLS                                                                     \
    .end = mr_server_on_end, .drained = mr_server_on_drained, .sent = mr_server_on_sent,           \
    .refuse = mr_server_on_refuse, .closed = mr_server_on_closed,                                  \
    .is_relaying = mr_server_is_relaying

void mr_server_on_end(void *context);
void mr_server_on_wake(void *context); /* is a protocol's `wake`, or called by it */
void mr_server_on_drained(void *context);
bool mr_server_is_relaying(void *context);
void mr_server_on_sent(void *context, uint64_t subscription, uint64_t tag);
void mr_server_on_refuse(void *context, mr_status status, const char *reason);
void mr_server_on_closed(void *context, mr_status status, const char *reason);

/* For a protocol's struct mr_link_events, and so on any thread. */
void mr_server_on_confirm(void *context, uint64_t token);
void mr_server_on_fail(void *context, uint64_t token, mr_status status, const char *reason);
void mr_server_on_branch_ended(void *context, uint64_t transaction, bool returned);
int64_t mr_server_since_large_write(void *context);
void mr_server_on_pause(void *context, const struct mr_pause *pause);
void mr_server_on_state(void *context, enum mr_link_state state, mr_status status,
                        const char *reason);

/* ---- requests.c: on the loop. */

/*
 * Submits a request after all that is batched, and copies the note. A failure that is returned has
 * had no `reply`. Subscriptions and transactions share one range of numbers if any subscription has
 * auto_settle.
 */
mr_status mr_server_submit(struct mr_server *server, struct mr_request *request,
                           struct mr_note note);

/*
 * Submits what is batched. Call it before writing a frame that must follow those requests' errors.
 */
void mr_server_flush(struct mr_server *server);

/* Batches a send that has no note and no transaction, and takes the payload. */
static inline void mr_server_batch_send(struct mr_server *server, struct mr_payload *payload)
{
    if (server->acks.subscription)
        mr_server_flush(server);
    mr_link_add_to_batch(server->link, &server->sends, payload);
}

/* Batches an MR_CONSUMED settlement that has no note and no transaction. Neighbours become one
 * range. */
void mr_server_batch_ack(struct mr_server *server, const struct mr_request *request);

/* Makes the transaction's commit fail, with mr_last_error as the cause. Takes 0 for none. */
void mr_server_set_rollback_only(struct mr_server *server, uint64_t transaction);

/* ---- settle.c */

/* A protocol's record of a subscription starts with this, or holds it. */
struct mr_server_subscription {
    uint64_t number;
    /* Guarded by the server's lock. */
    struct mr_unsettled unsettled; /* for acknowledgements that do not carry the tag */
    struct mr_list holder;         /* in the server's holders, or in no list */
};

void mr_server_subscription_init(struct mr_server_subscription *subscription, uint64_t number);
void mr_server_subscription_free_locked(struct mr_server_subscription *subscription);

/* Takes deliveries off the record. Those of a transaction come back unless it commits. */
void mr_server_settle_locked(struct mr_server *server, struct mr_server_subscription *subscription,
                             uint64_t first, uint64_t last, uint64_t transaction);

/* Call with the outbox locked, after writing each delivery of an auto_settle subscription. */
static inline void mr_server_settle_when_sent(struct mr_server *server, uint64_t subscription,
                                              const struct mr_delivery *delivery)
{
    if (delivery->flags & MR_DELIVERY_SETTLE_WHEN_SENT)
        mr_stream_mark(server->stream, subscription, delivery->tag);
}

#endif
