/*
 * A session is a mailbox and a lane that drains it into listeners. The lane also retires closed
 * consumers, between two listeners, which is why running a listener needs no bookkeeping of its
 * own.
 *
 * Two counts keep a session. References keep its memory. Passes keep it working: its handle, each
 * consumer and each call under way hold one, and whoever returns the last finishes the session.
 */
#ifndef MR_CLIENT_SESSION_H
#define MR_CLIENT_SESSION_H

#include "client/connection.h"
#include "client/inbox.h"

struct mr_worker;

/* Sends the acknowledgements that wait for the end of a batch, if that is slow to come. */
struct mr_watchdog {
    struct mr_lane lane; /* on the connection's thread; holds a reference to the session */
    struct mr_timer timer;
    atomic_bool armed;
    _Atomic(mr_consumer *) consumer; /* whose they are; cleared under the session's lock */
};

struct mr_backoff {
    mr_backoff_strategy *strategy; /* or NULL, for the next three */
    void *context;
    int64_t initial, maximum;
    double factor;
};

struct mr_session {
    struct mr_lane lane; /* counts references too */
    struct mr_watchdog watchdog;

    /* Fixed after opening. */
    mr_connection *connection; /* retained */
    mr_executor *executor;
    mr_ack_mode mode;

    /* Set under lock before the first consumer, and fixed after that. */
    enum mr_wake wake; /* hop 3 */
    struct mr_worker *worker;

    struct mr_biased passes;
    atomic_bool closing;     /* set under the connection's lock */
    atomic_bool has_leavers; /* written under lock: the lane may be able to retire one */
    atomic_bool has_mail;    /* written under lock: the mailbox may hold something */
    struct mr_parcel call;   /* the lane's own: comes first, if it has a consumer; see link.h */
    struct mr_inbox batch;   /* the lane's own */

    pthread_mutex_t lock; /* innermost; guards the next six */
    struct mr_inbox mailbox;
    struct mr_list consumers; /* each is retained; only the lane removes one */
    struct mr_list leavers;   /* those of them that are closing */
    struct mr_list retired;   /* closed along with the session, so their handles are still good */
    struct mr_backoff backoff;
    bool had_consumer;

    pthread_mutex_t transaction_lock; /* held across submits, to order them; guards the next two */
    uint64_t transaction;             /* 0 until it has something in it */
    struct mr_buffer received;        /* the tags that it has taken, as ranges */

    /* Guarded by the connection's lock. */
    struct mr_list node;
    size_t unanswered; /* its consumers among the connection's leavers */
    bool handle_ended, finished;
};

struct mr_consumer {
    atomic_size_t references;

    /* Fixed after opening. */
    mr_session *session; /* retained */
    uint64_t id;
    mr_listener *listener; /* NULL: for mr_receive */
    void *context;
    mr_ack_mode mode;
    bool browses, pulls;
    int64_t wanted_prefetch;

    /* Written under the session's lock, and read without it. */
    atomic_bool closing;
    _Atomic uint64_t stale_through; /* the link has forgotten the tags up to this */

    /* Tags after `acknowledged`, up to `handled`, are consumed but the broker has not been told. */
    _Atomic uint64_t handled, acknowledged;
    struct mr_biased call_unsettled; /* the flag of the link's `call` event */

    int64_t prefetch; /* as the broker has it; the lane's own once subscribed */
    uint64_t
        last_seen; /* the lane's own if that runs the listener; else under the session's lock */

    /* Guarded by the session's lock. */
    struct mr_list node, leaver_node;
    struct mr_inbox inbox; /* for mr_receive */
    pthread_cond_t arrived;
    uint64_t last_delivered;
    size_t users; /* calls and jobs that keep it from retiring */
    bool subscribed, pulling, ended, retired;

    /* Guarded by the connection's lock. */
    struct mr_list unanswered_node;
    uint64_t token; /* of its UNSUBSCRIBE */
    bool gone;
};

/* session.c */

/* Sets the error, and returns MR_ECLOSED, or MR_EINVAL for NULL. */
mr_status mr_session_refusal(const mr_session *session);

void mr_session_finish(mr_session *session);

/* Ends a hold on wakes, and keeps the error's text from the listeners that this may run. */
mr_status mr_wakes_release_failed(mr_status status);

static inline mr_status mr_wakes_release_with(mr_status status)
{
    if (status != MR_OK)
        return mr_wakes_release_failed(status);
    mr_wakes_release();
    return MR_OK;
}

static inline void mr_session_return_pass(mr_session *session)
{
    if (mr_biased_add(&session->passes, -1) == 1)
        mr_session_finish(session);
}

/*
 * Begins a call. Wakes are held until it leaves, so that an inline listener runs after the call has
 * let go of everything. A closing session still serves callbacks, so that they can finish their
 * work.
 */
__attribute__((always_inline)) static inline mr_status mr_session_enter(mr_session *session)
{
    if (!session || (session->closing && mr_callback_depth == 0))
        return mr_session_refusal(session);
    uint64_t passes;
    do {
        passes = mr_biased_load(&session->passes);
        if (passes == 0)
            return mr_session_refusal(session);
    } while (!mr_biased_replace(&session->passes, passes, passes + 1));
    mr_wakes_hold();
    return MR_OK;
}

/* Returns `status`. The session may be gone by then. */
static inline mr_status mr_session_leave(mr_session *session, mr_status status)
{
    mr_session_return_pass(session);
    return mr_wakes_release_with(status);
}

/* Stops its listeners and wakes its calls. Hold wakes, and the connection's lock. */
void mr_session_mark_closing_locked(mr_session *session);

/* Returns the handle's pass, the first time. */
void mr_session_end_handle(mr_session *session);

/* These two are for a finished session. The second ends the connection's reference to it. */
void mr_session_join_threads(mr_session *session);
void mr_session_dispose(mr_session *session);

/* consumer.c */

mr_consumer *mr_consumer_retain(mr_consumer *consumer);
void mr_consumer_release(mr_consumer *consumer);

/* Keeps the consumer subscribed, and its session working, until _done. False if it has retired. */
bool mr_consumer_use(mr_consumer *consumer);
void mr_consumer_done(mr_consumer *consumer);

/* Hold wakes, and the session's lock. */
void mr_consumer_mark_closing_locked(mr_consumer *consumer);

/* On the lane: unsubscribes each closing consumer that has no user left. */
void mr_consumers_retire(mr_session *session);

/* False if that is not the token of an UNSUBSCRIBE. */
bool mr_consumer_answer(mr_connection *connection, uint64_t token);

/* The link is closed, so its leavers will get no answer. */
void mr_consumers_abandon(mr_connection *connection);

/* dispatch.c */

enum mr_drained mr_session_drain(struct mr_lane *lane, bool borrowed);
void mr_watchdog_init(mr_session *session);

/* On the lane: swaps the mailbox for the batch. False if the batch is not empty yet. */
bool mr_session_refill(mr_session *session);

static inline bool mr_parcel_is_void(const struct mr_parcel *parcel)
{
    return parcel->consumer->closing || parcel->delivery.tag <= parcel->consumer->stale_through;
}

/* Readies a delivery for the application. False if it has been settled instead. */
bool mr_parcel_hand_over(const struct mr_parcel *parcel);

/* Runs the listener. True if the caller is to acknowledge the delivery. */
bool mr_parcel_dispatch(const struct mr_parcel *parcel);

/* settle.c. Nobody waits for these; the consumer must not have retired. */

void mr_consumer_settle(mr_consumer *consumer, struct mr_settlement settlement);
void mr_parcel_settle(const struct mr_parcel *parcel, enum mr_outcome outcome, const char *cause);

/* transaction.c. Hold wakes. */

/* Submits a send as part of the session's transaction. */
mr_status mr_transaction_send(mr_session *session, struct mr_request *request);
mr_status mr_transaction_receive(const struct mr_parcel *parcel);
void mr_transaction_roll_back(mr_session *session, const char *cause);

/* worker.c */

/* On the lane: starts jobs from the batch. False if it can start no more until it is woken. */
bool mr_worker_drain(mr_session *session);

/* The prefetch for one of the session's listeners that asks for `wanted`. */
int64_t mr_worker_prefetch(struct mr_worker *worker, int64_t wanted);

/* In this order, once the session has finished; joining is optional. There need be no worker. */
void mr_worker_stop(mr_session *session);
void mr_worker_join(struct mr_worker *worker);
void mr_worker_free(struct mr_worker *worker);

#endif
