/*
 * A session is a mailbox and a lane that drains it into listeners. The lane also retires closed
 * consumers, between two listeners, so running a listener needs no bookkeeping of its own.
 *
 * References keep a session's memory. Its use count keeps it working: the application's handle,
 * each consumer and each API call under way count as one use, and the last use finishes it.
 */
#ifndef MR_CLIENT_SESSION_H
#define MR_CLIENT_SESSION_H

#include "client/inbox.h"
#include "client/notify.h"
#include "exec/budget.h"

struct mr_completions;
struct mr_poller;
struct mr_worker;

/* Sends the acknowledgements that wait for the end of a batch, if that is slow to come. */
struct mr_watchdog {
    struct mr_lane lane; /* on the connection's thread; holds a reference to the session */
    struct mr_timer timer;
    atomic_bool armed;
    _Atomic(mr_consumer *) consumer; /* that has the acknowledgements; cleared under lock */
};

struct mr_backoff {
    mr_backoff_strategy *strategy; /* NULL: exponential, by the numbers below */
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
    struct mr_poller *poller; /* set under the connection's lock too */

    _Atomic uint64_t use_count;
    atomic_bool closing;         /* set under the connection's lock */
    atomic_bool needs_attention; /* written under lock: see mr_session_attend */
    atomic_bool has_mail;        /* written under lock: the mailbox may hold something */

    /* The lane's own. */
    struct mr_pending_delivery direct; /* runs before the batch, if it has a consumer */
    struct mr_inbox batch;
    struct mr_budget budget; /* used if `wake` is MR_WAKE_AUTO */

    pthread_mutex_t lock; /* innermost; guards this group of fields */
    struct mr_inbox mailbox;
    struct mr_list consumers;         /* each is retained; only the lane removes one */
    struct mr_list closing_consumers; /* a subset of `consumers` */
    struct mr_list retired; /* consumers closed with the session; their handles stay valid */
    struct mr_backoff backoff;
    bool had_consumer, pauses_changed;

    pthread_mutex_t transaction_lock; /* orders submits; guards this group of fields */
    uint64_t transaction;             /* its id; 0 until the first send or delivery */
    struct mr_buffer received;        /* ranges of the transaction's delivery tags */

    /* Guarded by the connection's lock. */
    struct mr_list node;
    struct mr_completions *completions; /* NULL until the first operation, and then fixed */
    size_t unsubscribing;               /* its consumers in the connection's `unsubscribing` */
    bool handle_ended, finished;
};

/* How a delivery wakes the lane at present. */
static inline enum mr_wake mr_session_wake(const mr_session *session)
{
    return mr_budget_has_moved(&session->budget) ? MR_WAKE_POOL : session->wake;
}

static inline mr_status mr_session_refusal(const mr_session *session)
{
    return session ? mr_fail(MR_ECLOSED, "the session is closed")
                   : mr_fail(MR_EINVAL, "the session is NULL");
}

/* Runs when the use count reaches 0. */
void mr_session_finish(mr_session *session);

static inline void mr_session_end_use(mr_session *session)
{
    if (atomic_fetch_sub(&session->use_count, 1) == 1)
        mr_session_finish(session);
}

/*
 * Begins an API call. Wakes are held until mr_session_leave, so that an inline listener runs only
 * once the call holds no lock. A closing session still serves callbacks, so that they can finish.
 */
__attribute__((always_inline)) static inline mr_status mr_session_enter(mr_session *session)
{
    if (!session || (session->closing && mr_callback_depth == 0))
        return mr_session_refusal(session);
    uint64_t uses = session->use_count;
    do {
        if (uses == 0)
            return mr_session_refusal(session);
    } while (!atomic_compare_exchange_strong(&session->use_count, &uses, uses + 1));
    mr_wakes_hold();
    return MR_OK;
}

/* Returns `status`. The session may be gone by then. */
static inline mr_status mr_session_leave(mr_session *session, mr_status status)
{
    mr_session_end_use(session);
    return mr_wakes_release_with(status);
}

/* Stops the session's listeners and wakes its receives. Hold wakes, and the connection's lock. */
void mr_session_mark_closing_locked(mr_session *session);

/* Ends the use that the application's handle counts as. Further calls do nothing. */
void mr_session_end_handle(mr_session *session);

/* Waits until the session has finished, and runs a polled one's last completions meanwhile. */
void mr_session_await_finished_locked(mr_session *session);

/* The `destroy` of the session's lane. */
void mr_session_destroy(struct mr_lane *lane);

/* These two are for a finished session. The second ends the connection's reference to it. */
void mr_session_join_threads(mr_session *session);
void mr_session_dispose(mr_session *session);

#endif
