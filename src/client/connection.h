/*
 * A connection owns a link and its sessions, and is where the link's events arrive.
 *
 * Lock order: a session's transaction_lock, then whatever the link takes, then the connection's
 * lock, then a session's lock. So the link is never called under the last two.
 */
#ifndef MR_CLIENT_CONNECTION_H
#define MR_CLIENT_CONNECTION_H

#include <millrace/client.h>
#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/settings.h"
#include "base/thread.h"
#include "exec/timers.h"
#include "message/link.h"

struct mr_failure {
    mr_status status; /* MR_OK: there is none */
    char reason[MR_ERROR_SIZE];
};

struct mr_connection {
    struct mr_lane lane;     /* calls the handler, and counts references */
    struct mr_task teardown; /* finishes a close that was made inside a callback */

    /* Fixed after opening. The link and the timers last until every session has finished. */
    mr_executor *executor;
    struct mr_link *link;
    struct mr_timers *timers;
    bool owns_timers;
    bool optimized_dispatch;
    int64_t request_timeout; /* 0: none */
    struct mr_consumer_options consumer_defaults;
    void (*on_gone)(void *context);
    void *gone_context;

    _Atomic uint64_t last_number; /* of tokens, subscriptions and transactions */
    struct mr_log_gate error_gate;

    pthread_mutex_t reply_lock; /* outermost, and held while that subscription is confirmed */
    bool has_reply_queue;       /* guarded by reply_lock */

    /* Written under lock, and read without it. */
    atomic_bool obstructed; /* a send must look at the pauses, `unreported` or `loss` first */
    atomic_bool lost;
    struct mr_failure loss; /* fixed once lost is set */

    pthread_mutex_t lock;   /* guards all that follows */
    pthread_cond_t changed; /* a pause began or ended, or something began or finished closing */
    struct mr_list sessions;
    size_t consumers;       /* that may still run a listener */
    struct mr_list answers; /* that calls wait for */
    struct mr_list leavers; /* consumers that the link may still name */
    struct mr_map pauses;   /* by destination; "" is the whole link */
    uint64_t pause_changes;
    struct mr_failure unreported; /* for the next send, since there was no handler */
    mr_event_handler *handler;
    void *handler_context;
    struct mr_list notices; /* for the handler */
    size_t notice_count;
    bool notifying; /* the lane has taken a notice, and is not done with it */
    bool interrupted, closing, closed;
};

/* How many of the application's callbacks this thread is inside, whatever their connection. */
extern MR_THREAD_LOCAL unsigned mr_callback_depth;

static inline uint64_t mr_connection_number(mr_connection *connection)
{
    return atomic_fetch_add_explicit(&connection->last_number, 1, memory_order_relaxed) + 1;
}

static inline int64_t mr_deadline_after(int64_t timeout)
{
    return timeout < 0 ? MR_NEVER : mr_time_after(mr_steady_ms(), timeout);
}

/* events.c: what the link tells the connection, and what that tells the application. */

extern const struct mr_link_events mr_connection_events;

void mr_failure_set(struct mr_failure *failure, mr_status status, const char *reason);

/* Makes known a failure that no call waits for. */
void mr_connection_report(mr_connection *connection, mr_status status, const char *reason);

/* Submits a request that no call waits for, and reports its refusal. */
void mr_connection_post(mr_connection *connection, const struct mr_request *request);

/* Ends the connection's use, for good. Only the first loss counts. */
void mr_connection_lose(mr_connection *connection, mr_status status, const char *reason);

/* The result of a call on a connection that is lost. */
static inline mr_status mr_connection_loss(const mr_connection *connection)
{
    return mr_fail(MR_ECLOSED, "the connection is lost: %s", connection->loss.reason);
}

enum mr_drained mr_connection_notify(struct mr_lane *lane, bool borrowed);

/*
 * Waits until the handler has heard every event so far, and removes it. Shutting the executor down
 * is not enough: a thread that woke the lane a moment before would then call the handler itself.
 */
void mr_connection_dismiss_handler(mr_connection *connection);

/* answer.c: waiting for the link. Wakes are held throughout, and handed off before a wait. */

struct mr_answer {
    mr_connection *connection;
    mr_session *session;      /* whose closing ends the wait; may be NULL */
    bool wants_reply;         /* a reply answers it, and a confirmation does not */
    int64_t deadline_if_full; /* holds instead while the broker keeps sends waiting; 0: none */
    uint64_t token;

    /* Guarded by the connection's lock. */
    struct mr_list node;
    pthread_cond_t arrived;
    bool answered;
    struct mr_failure failure;
    mr_message *reply;
};

bool mr_connection_needs_this_thread(mr_connection *connection);

/* Does what the link has waiting for this thread. True if deliveries would need the thread too. */
bool mr_connection_catch_up(mr_connection *connection);

/* Sets the error, and returns MR_EDEADLOCK. */
mr_status mr_would_deadlock(void);

/* Gives a token to an answer whose first four fields are set. After MR_OK, await it. */
mr_status mr_answer_expect(struct mr_answer *answer);

/* `submitted` is the result of submitting the request; unless it is MR_OK, it is the answer. */
mr_status mr_answer_await(struct mr_answer *answer, mr_status submitted, int64_t deadline);

/* Expects, submits and awaits. Not for a send. */
mr_status mr_connection_ask(mr_connection *connection, mr_session *session,
                            struct mr_request request);

/* The same, but on a thread that cannot wait it leaves a failure to the connection's handler. */
mr_status mr_connection_ask_if_able(mr_connection *connection, mr_session *session,
                                    struct mr_request request);

/* Each is false if nobody waits for that token. A reply passes to the one who does. */
bool mr_answer_give(mr_connection *connection, uint64_t token, mr_status status,
                    const char *reason);
bool mr_answer_give_reply(mr_connection *connection, uint64_t token, mr_message *reply);

/* By requestTimeout, for a request that is made now. */
int64_t mr_connection_request_deadline(const mr_connection *connection);

/* The reply queue has gone with a lost broker. */
void mr_answers_abandon_replies_locked(mr_connection *connection);

/* Has every waiting call look again at why it waits. */
void mr_connection_rouse_locked(mr_connection *connection);

/* flow.c: what may keep a send from going ahead. */

void mr_flow_pause(mr_connection *connection, const struct mr_pause *pause);
void mr_flow_update_locked(mr_connection *connection);
/* Ends every pause. The caller holds the lock, or the last reference. */
void mr_flow_clear(mr_connection *connection);

/* Whether sends wait for room in the broker, and none in the link on their way there. */
bool mr_flow_is_full_locked(const mr_connection *connection);

/* Call when `obstructed` is set. Waits while the destination is paused. */
mr_status mr_flow_admit(mr_session *session, struct mr_text destination, int64_t deadline);

#endif
