/*
 * The link: the one interface between a client and a broker. Requests go one way and events come
 * back. The broker implements it, and each protocol's server side calls it. The client calls it
 * too, and the vm transport and each protocol's client side implement it.
 *
 * Neither direction ever waits. Both are thread-safe.
 */
#ifndef MR_MESSAGE_LINK_H
#define MR_MESSAGE_LINK_H

#include <millrace/status.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "message/delivery.h"
#include "message/payload.h"

/* Strings are NULL when absent. */
struct mr_hello {
    const char *user;
    const char *password;
    const char *certified_user; /* vouched for by a client certificate, in place of those two */
    const char *connection_id;  /* the protocol's own name for the connection, for advisories */
    const char *client_id;      /* keys durable subscriptions; one connection holds it at a time */
    /*
     * For a client that reconnects and repeats what went unanswered. A link with the same id is
     * evicted first, and a repeated send, known by its producer's id, is confirmed but dropped.
     */
    const char *resume_id;
    /*
     * The client waits in its own send call while a destination is paused. So its sends without a
     * token, which it has reported as done, wait for room for as long as the link is open.
     */
    bool obeys_pauses;
    /* The holder of the client id is evicted, if it has this option too and the same user. */
    bool takes_over;
};

enum {
    MR_DEFAULT_PREFETCH = -1
};

/* When a subscription to topics starts with their retained messages. */
enum mr_retained_choice {
    MR_RETAINED_IF_NEW, /* not when a durable subscription resumes */
    MR_RETAINED_ALWAYS,
    MR_RETAINED_NEVER
};

struct mr_budget;

/*
 * What advisories call a consumer or producer within its connection. Zero lets the broker choose.
 */
struct mr_part_id {
    int64_t session, value;
};

struct mr_producer {
    struct mr_text destination; /* may be composite, or absent */
    struct mr_part_id id;
};

/* A consumer's own rules for the messages that it fails. Zero leaves both to the destination. */
struct mr_retry_override {
    bool has_limit, has_delay;
    int64_t limit; /* as maximumRedeliveries; -1: none */
    int64_t delay; /* ms before each retry, in place of the strategy */
};

/* Takes the values of a consumer's options, which may be MR_INHERITED. */
struct mr_retry_override mr_retry_override_of(int64_t limit, int64_t delay);

struct mr_subscribe_options {
    void *consumer;           /* passed back in events */
    const char *destination;  /* may be composite, and have wildcards */
    const char *selector;     /* or NULL */
    const char *durable_name; /* or NULL */
    const char *label;        /* what an operator sees, or NULL */
    int64_t prefetch;         /* most deliveries neither settled nor received; 0: only by pull */
    int64_t lock_duration;    /* ms; 0: the destination's */
    int64_t pending_message_limit; /* lowers a topic's, if it is above 0 */
    size_t transport_size; /* of texts that the transport keeps for it, against memoryLimit */
    struct mr_retry_override retry;
    struct mr_part_id id;
    int priority;
    enum mr_retained_choice retained;
    bool dispatch_inline;  /* dispatchAsync=false */
    bool dispatch_auto;    /* dispatchAsync=auto */
    bool listener_inline;  /* hop 3 is removed; only shown to operators */
    bool settles_promptly; /* it keeps a delivery unsettled only while it handles it */
    bool settles_at_once;  /* it handles one delivery at a time, and settles each by itself */
    bool takes_direct;     /* see the `deliver_direct` event */
    /*
     * The client never settles, so only `deliver` limits the flow, and no lock runs. A message that
     * could return to a queue comes with MR_DELIVERY_SETTLE_WHEN_SENT, and the transport settles it
     * once it has left. Any other is consumed by its delivery.
     */
    bool auto_settle;
    bool exclusive;
    bool no_local;
    bool shared;      /* the durable name belongs to no client id, and its consumers take turns */
    bool retroactive; /* a new subscription to topics starts with their histories */
    bool browse;
    /* With optimizedDispatch=auto, for operators; valid until the unsubscribe. Or NULL. */
    const struct mr_budget *listener_budget;
};

/* One block that holds the strings too, for `free`; or NULL. */
struct mr_subscribe_options *mr_subscribe_options_copy(const struct mr_subscribe_options *given);

enum mr_outcome {
    MR_CONSUMED,
    MR_RECEIVED, /* settles nothing, but no longer counts against the prefetch */
    MR_QUEUED,   /* as MR_RECEIVED unless a lock runs, which could pass while it waits its turn */
    MR_EXTENDED, /* settles nothing; the lock starts again, for `duration` if that is not 0 */
    MR_FAILED,   /* retried as the destination's strategy says */
    MR_REJECTED, /* dead-lettered at once */
    MR_EXPIRED,  /* the client found it expired */
    MR_RELEASED  /* back in its old place at once, as if it had not been delivered */
};

/*
 * Covers the unsettled deliveries with tags from `first` to `last`. If `last` is not among them the
 * request fails with MR_ESTALE and does nothing.
 */
struct mr_settlement {
    uint64_t first, last;
    enum mr_outcome outcome;
    union {
        const char *cause; /* FAILED and REJECTED; may be NULL */
        int64_t duration;  /* EXTENDED */
    };
    /*
     * On the broker's own link: so many tags just before `last` must be unsettled too, because each
     * ended a settlement that was joined to this one. At most MR_MAX_JOINED.
     */
    unsigned joined;
};

enum {
    MR_MAX_JOINED = 63
};

/* State that an adapter has the broker keep, in its store if it has one. Keys start "ADAPTER/". */
struct mr_record {
    struct mr_text key;
    struct mr_text value; /* empty: the record is removed */
    bool is_private;      /* the key is one of the user's own, which no other user can name */
};

#define MR_ALL_SEEN UINT64_MAX

/*
 * The steps of an XA branch. A step that is out of turn fails with MR_EINVAL, and one for a branch
 * that is not there with MR_ENOTFOUND. MR_ESTALE means that an operator has decided otherwise. If
 * a prepare or a one-phase commit fails in the store, or with MR_EROLLEDBACK, the branch is gone. A
 * prepared branch outlasts every failure.
 */
enum mr_branch_step {
    MR_BRANCH_START, /* begins `transaction`, as this link's work on the branch, new or not */
    MR_BRANCH_END,   /* hands what `transaction` holds to the branch, once no send in it waits */
    MR_BRANCH_END_IF_EMPTY, /* refused on the spot unless it leaves nothing to prepare */
    MR_BRANCH_PREPARE,
    MR_BRANCH_COMMIT,
    MR_BRANCH_COMMIT_ONE_PHASE,
    MR_BRANCH_ROLLBACK, /* what it settled is the consumer's again, if that is still there */
    MR_BRANCH_FORGET,   /* drops the record of an operator's decision, or else rolls back */
    MR_BRANCH_RECOVER   /* fills `xids` before the submit returns */
};

struct mr_branch_request {
    enum mr_branch_step step;
    const char *xid;
    bool forced;            /* by an operator: the decision is kept until its manager learns it */
    struct mr_buffer *xids; /* of prepared and forced branches, each with its NUL */
};

enum {
    MR_FIRST_CREDIT = 4096, /* bytes that a client may send before it has asked */
    MR_CREDIT_LEASE = 1000  /* ms */
};

/* What a send takes of credit: about what it would take of the broker's memory while it waits. */
static inline size_t mr_credit_cost(const struct mr_payload *payload)
{
    return mr_payload_size(payload) + 192;
}

struct mr_credit_amounts {
    uint64_t position; /* the cost of all earlier sends */
    size_t wanted;
    size_t needed; /* the cost of a send that waits for the answer, or 0 */
};

struct mr_credit_request {
    struct mr_credit_amounts amounts;
    struct mr_text destination; /* of the send that waits */
    bool persistent;            /* likewise */
};

struct mr_credit {
    uint64_t limit;  /* the position that sends may reach; it replaces any earlier one */
    size_t standing; /* the most of that which is left after MR_CREDIT_LEASE */
};

enum mr_request_kind {
    MR_REQUEST_CONNECT, /* `hello`. First, with a token; submit no more until it is confirmed */
    /*
     * `payload`, whose one reference passes with the request, whatever the result. It may wait for
     * room. Sends that share a destination keep their order; others overtake one that waits.
     */
    MR_REQUEST_SEND,
    /*
     * `credit`. The `credit` event precedes the confirmation. It covers at least what is needed,
     * and for that the request may wait and fail as a send would. MR_ESTALE means that the link was
     * interrupted. Not over vm://
     */
    MR_REQUEST_CREDIT,
    MR_REQUEST_SUBSCRIBE, /* `subscription`, `options`. Its confirmation precedes any delivery */
    /*
     * `subscription`, `last_seen`. What is unsettled returns; tags up to last_seen count as having
     * been delivered. No event names the consumer once this is answered, or, on the broker's own
     * link, submitted. A durable subscription goes offline.
     */
    MR_REQUEST_UNSUBSCRIBE,
    MR_REQUEST_DELETE_DURABLE, /* `name`. MR_EBUSY while it has a consumer */
    MR_REQUEST_SETTLE,         /* `subscription`, `settlement` */
    MR_REQUEST_PREFETCH,       /* `subscription`, `amount`: the new prefetch */
    /*
     * `subscription`, `amount`: one delivery, or `end` after that many ms. With 0 it ends if no
     * message is there, and with -1 never.
     */
    MR_REQUEST_PULL,
    MR_REQUEST_PAUSE, /* `subscription`, `amount`: 1 stops its deliveries, and 0 lets them go on */
    /*
     * With a `subscription` that does not pull or browse: `end` follows the delivery of all that is
     * ready for it now, or its pause. Without one it does nothing, so its answer is a round trip.
     */
    MR_REQUEST_FLUSH,
    /* `subscription`: it is given its topics' retained messages again. Not over vm:// */
    MR_REQUEST_REPLAY,
    /* `subscription`: has noLocal from now on if `amount` is not 0, else not. Not over vm:// */
    MR_REQUEST_NO_LOCAL,
    /* There is room again after `deliver` returned false: for the `subscription`, or for all. */
    MR_REQUEST_RESUME,
    MR_REQUEST_BEGIN, /* `transaction`; `amount` is the size of a name that the transport keeps */
    /* MR_EROLLEDBACK if a send in it had failed. Any failure but MR_EUNKNOWN means a rollback */
    MR_REQUEST_COMMIT,
    MR_REQUEST_ROLLBACK,      /* what it settled is the consumer's again, as MR_RECEIVED */
    MR_REQUEST_ROLLBACK_ONLY, /* `transaction`, `name`: why its commit is to fail */
    MR_REQUEST_RECORD,        /* `record`, which may be part of a `transaction`. Not over vm:// */
    /*
     * `name`: the key of a private record, whose `record` event precedes the confirmation. The
     * empty key gives the broker's id, which is made on first use and stays with its store. Not
     * over vm://
     */
    MR_REQUEST_RECALL,
    /*
     * `subscription`, `name`: it passes that destination's messages over, or is offered them again.
     * No such delivery follows the confirmation of a skip. Not over vm://
     */
    MR_REQUEST_SKIP,
    MR_REQUEST_UNSKIP,
    MR_REQUEST_BRANCH,            /* `branch`. Only on the broker's own link */
    MR_REQUEST_CREATE_TEMPORARY,  /* `name`. Own names need none: they are made on first use */
    MR_REQUEST_DELETE_TEMPORARY,  /* `name` */
    MR_REQUEST_WATCH_TEMPORARIES, /* `amount`: 1 starts `temporary` events, and 0 stops them */
    /* These three are only for the broker's own link. */
    MR_REQUEST_DELETE_DESTINATION, /* `name`. MR_EBUSY while a consumer names it */
    MR_REQUEST_ADD_PRODUCER,       /* `producer`, numbered by `subscription`. A send needs none */
    MR_REQUEST_REMOVE_PRODUCER,    /* `subscription` */
    /*
     * Ends subscriptions, transactions, temporary destinations and the client id at once, and is
     * confirmed once every earlier request is done.
     */
    MR_REQUEST_DISCONNECT
};

/* Everything but a payload is borrowed for the length of the call. */
struct mr_request {
    enum mr_request_kind kind;
    uint64_t token; /* not 0: answer with `confirm` or `fail`, after any commit to the store */
    uint64_t transaction;  /* chosen by the caller; 0: none. SEND and SETTLE may name one */
    uint64_t subscription; /* chosen by the caller, not 0 */
    union {
        const struct mr_hello *hello;
        struct mr_payload *payload;
        const struct mr_subscribe_options *options;
        const struct mr_branch_request *branch;
        struct mr_settlement settlement;
        const struct mr_credit_request *credit;
        const struct mr_record *record;
        const struct mr_producer *producer;
        uint64_t last_seen;
        const char *name;
        int64_t amount;
    };
};

enum {
    MR_BATCH_SIZE = 16
};

/* Sends that came together, and have neither a token nor a transaction. */
struct mr_batch {
    size_t count;
    struct mr_payload *payloads[MR_BATCH_SIZE];
};

/* Only such a send may join a batch. */
static inline bool mr_request_is_bare_send(const struct mr_request *request)
{
    return request->kind == MR_REQUEST_SEND && !request->token && !request->transaction;
}

struct mr_pause {
    bool paused;             /* false ends the pause */
    const char *destination; /* as the sends spelt it; NULL: submit no send at all */
    const char *reason;      /* names the limit */
    int64_t timeout;         /* the destination's sendTimeout */
};

enum {
    MR_ORPHAN_COST = 4096 /* bytes, of a closed connection that is kept for its waiting sends */
};

enum mr_link_state {
    MR_LINK_LOST,        /* for good: evicted, too slow, or the broker stopped. Close the link */
    MR_LINK_INTERRUPTED, /* a failover link is reconnecting; earlier tags are stale */
    MR_LINK_RESTORED
};

/*
 * Events come on any thread, the submitting one included, and under the other side's locks, with
 * wakes held. So a handler only records, under an innermost lock of its own, and wakes a lane for
 * the rest. It never calls the link. Arguments are borrowed for the length of the call.
 */
struct mr_link_events {
    /* Takes all the deliveries. False stops that subscription until MR_REQUEST_RESUME. */
    bool (*deliver)(void *context, void *consumer, const struct mr_delivery *deliveries,
                    size_t count);
    /* A browser has seen everything, a pull found nothing, or a flush is over. */
    void (*end)(void *context, void *consumer);
    /* In the order in which the requests took effect. */
    void (*confirm)(void *context, uint64_t token);
    /* The token is 0 if the request had none. */
    void (*fail)(void *context, uint64_t token, mr_status status, const char *reason);
    void (*pause)(void *context, const struct mr_pause *pause);
    /*
     * Closed connections have left their share of memory waiting for room, or no longer. Meanwhile
     * the client gives a token to any send that could add much to that. It begins only before a
     * login's answer. If this is NULL, the broker refuses such sends.
     */
    void (*ration)(void *context, bool rationed);
    /* Answers MR_REQUEST_CREDIT. May be NULL for a client that never asks. */
    void (*credit)(void *context, const struct mr_credit *credit);
    void (*state)(void *context, enum mr_link_state state, mr_status status, const char *reason);
    /* Answers MR_REQUEST_RECALL, with an empty value if there is no record. May be NULL. */
    void (*record)(void *context, const struct mr_record *record);
    /* Each temporary destination that exists, appears or goes, by its remote name. May be NULL. */
    void (*temporary)(void *context, const char *name, bool exists);
    /*
     * The highest tag that the application has been given, for a client that keeps deliveries in
     * this process's memory. NULL means that they leave it.
     */
    uint64_t (*taken)(void *context, void *consumer);
    /*
     * For a socket: how many ms ago it last took part of a large message, or MR_NEVER. May be NULL.
     */
    int64_t (*since_large_write)(void *context);
    /*
     * Offers a direct delivery in place of `deliver`, to a consumer that `takes_direct`. NULL
     * declines it. To take it, and a reference with it, set a flag that outlives the subscription
     * and return that. Whoever clears the flag gets a second reference. If that is the client, the
     * delivery is consumed; any other outcome is a request as usual. Leave the payload alone until
     * this thread's wakes act, since the references are counted only after the return. May be NULL.
     */
    atomic_bool *(*deliver_direct)(void *context, void *consumer,
                                   const struct mr_delivery *delivery);
    /*
     * The XA branch has ended for which `transaction` settled deliveries. Unless they are
     * `returned` they are no longer the consumer's. It may come more than once. May be NULL.
     */
    void (*branch_ended)(void *context, uint64_t transaction, bool returned);
};

enum {
    /* A frame of up to this size seldom waits for room. So much of any counts as a buffer. */
    MR_SMALL_INPUT = 16 * 1024
};

/* Where a link to the broker comes from. */
struct mr_link_origin {
    const char *protocol;  /* such as "stomp", "mqtt" or "vm" */
    const char *address;   /* of the other end */
    bool trusted;          /* in this process: the client needs no login unless it offers one */
    bool transport_inline; /* hop 1 is removed; only shown to operators */
};

struct mr_link;

struct mr_link_ops {
    /*
     * A result other than MR_OK refuses the request on the spot, with mr_last_error set and no
     * event. Call with no lock held: unless wakes are held, inline lanes run before it returns.
     */
    mr_status (*submit)(struct mr_link *link, const struct mr_request *request);
    /*
     * Submits up to MR_BATCH_SIZE sends that have neither a token nor a transaction. A refusal
     * comes as a `fail` event. Only the broker's own link has this.
     */
    void (*send)(struct mr_link *link, struct mr_payload *const *payloads, size_t count);
    /*
     * Whether the broker is one that replaces a sender's message id, and cannot tell what it still
     * holds, so that a flush ends at once. NULL means that it never is.
     */
    bool (*is_foreign)(struct mr_link *link);
    /* Whether waiting here for an event would wait for ever. NULL means that it never would. */
    bool (*needs_this_thread)(struct mr_link *link);
    /*
     * For a link whose own thread may wait for answers and for room, but not for deliveries. On
     * that thread it passes on what was submitted and returns true. Call with wakes held. May be
     * NULL.
     */
    bool (*catch_up)(struct mr_link *link);
    /*
     * Disconnects and frees the link. No event runs once it returns, so open tokens go unanswered.
     * No other call may be in progress. Only the broker's own link closes without waiting.
     */
    void (*close)(struct mr_link *link);
    /* Much can be on its way before a pause is heard of, so the client should ask for credit. */
    bool needs_credit;
};

struct mr_link {
    const struct mr_link_ops *ops;
};

static inline mr_status mr_link_submit(struct mr_link *link, const struct mr_request *request)
{
    return link->ops->submit(link, request);
}

/* Sends the batch, and empties it. */
static inline void mr_link_send(struct mr_link *link, struct mr_batch *batch)
{
    if (batch->count > 0)
        link->ops->send(link, batch->payloads, batch->count);
    batch->count = 0;
}

/* Takes the payload, and sends the batch if that fills it. */
static inline void mr_link_add_to_batch(struct mr_link *link, struct mr_batch *batch,
                                        struct mr_payload *payload)
{
    batch->payloads[batch->count++] = payload;
    if (batch->count == MR_BATCH_SIZE)
        mr_link_send(link, batch);
}

static inline bool mr_link_is_foreign(struct mr_link *link)
{
    return link->ops->is_foreign && link->ops->is_foreign(link);
}

static inline void mr_link_close(struct mr_link *link)
{
    link->ops->close(link);
}

#endif
