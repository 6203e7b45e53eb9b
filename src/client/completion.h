/*
 * Sends, acknowledgements and requests that do not wait. Each is an operation, which the link's
 * answer, a deadline or a loss ends exactly once, and whose callback then runs. The callbacks have
 * a lane and a thread of their own, so that a listener can wait for room in the window.
 */
#ifndef MR_CLIENT_COMPLETION_H
#define MR_CLIENT_COMPLETION_H

#include "client/session.h"

/* One session's operations. While it has any, they count as one use of the session. */
struct mr_completions {
    struct mr_lane lane; /* holds a reference to the session */
    struct mr_timer timer;
    mr_session *session; /* this and the next: fixed */
    mr_executor *executor;

    /* Guarded by the connection's lock. */
    struct mr_list ordered;  /* sends and acknowledgements; the first is unanswered */
    struct mr_list requests; /* unanswered */
    struct mr_list ready;    /* whose callbacks are due */
    size_t count;            /* of all three */
    int64_t next_deadline;   /* none is earlier, and the timer is set for it */
    bool needs_review;       /* the connection or the session has changed state */
    bool running;            /* a thread is in the callbacks */
};

/* What the application asked for. An operation with `on_reply` is a request. */
struct mr_operation_spec {
    mr_completion *on_done; /* or NULL */
    mr_reply_handler *on_reply;
    void *context;
    struct mr_text message_id;
    int64_t timeout; /* of a request */
};

/*
 * Waits for room in the window, and registers an operation. Hold wakes, and a use of the session.
 */
mr_status mr_operation_begin(mr_session *session, const struct mr_operation_spec *spec,
                             uint64_t token);

/* Each is false if no operation has that token. Otherwise it takes the reply. Hold wakes. */
bool mr_operation_answer(mr_connection *connection, uint64_t token, mr_status status,
                         const char *reason);
bool mr_operation_give_reply(mr_connection *connection, uint64_t token, mr_message *reply);

/* Ends the operation with this thread's error, unless the link took its request. Returns MR_OK. */
static inline mr_status mr_operation_submitted(mr_connection *connection, uint64_t token,
                                               mr_status status)
{
    if (status != MR_OK)
        mr_operation_answer(connection, token, status, mr_last_error());
    return MR_OK;
}

/* Runs the callbacks that are due: on the lane, or for a polled session in its turn. */
void mr_completions_run(mr_session *session);

static inline bool mr_completions_are_due_locked(const mr_session *session)
{
    return session->completions && !mr_list_is_empty(&session->completions->ready);
}

/* How many callbacks have yet to return; those that are running count as one. */
static inline size_t mr_completions_left_locked(const mr_session *session)
{
    return session->completions ? session->completions->count + session->completions->running : 0;
}

#endif
