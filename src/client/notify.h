/*
 * Makes errors and the loss of the link known: to the application's handler, to calls that wait and
 * to the next send. Every other file of the client may call this one.
 */
#ifndef MR_CLIENT_NOTIFY_H
#define MR_CLIENT_NOTIFY_H

#include "client/connection.h"

/* How many of the application's callbacks this thread is inside, whatever their connection. */
extern MR_THREAD_LOCAL unsigned mr_callback_depth;

/* Queues an event for the handler. False if the handler will not get it. Hold wakes. */
bool mr_connection_notify_locked(mr_connection *connection, mr_event event, mr_status status,
                                 const char *reason);

/* Reports a failure that no call waits for. */
void mr_connection_report(mr_connection *connection, mr_status status, const char *reason);

/* Submits a request that no call waits for, and reports its refusal. */
void mr_connection_post(mr_connection *connection, const struct mr_request *request);

/* Makes the connection unusable for good. Only the first loss counts. */
void mr_connection_lose(mr_connection *connection, mr_status status, const char *reason);

/* The result of a call on a connection that is lost. */
static inline mr_status mr_connection_loss(const mr_connection *connection)
{
    return mr_fail(MR_ECLOSED, "the connection is lost: %s", connection->loss.reason);
}

/* Marks every delivery so far as stale, because the broker has requeued it. */
void mr_connection_forget_deliveries_locked(mr_connection *connection);

/* Has every waiting call and operation check its condition again. Hold wakes. */
void mr_connection_wake_waiters_locked(mr_connection *connection);

/* Tells a drain that is under way of something that may bring a listener more work. */
void mr_connection_note_activity(mr_connection *connection);

/* Sets `sends_need_check` from the pauses, the drains, the unreported error and the loss. */
void mr_connection_update_send_check_locked(mr_connection *connection);

/* The drain of the connection's lane: calls the handler with one event. */
enum mr_drained mr_connection_call_handler(struct mr_lane *lane, bool borrowed);

/*
 * Waits until the handler has had every event so far, and removes it. Shutting the executor down
 * is not enough: a thread that woke the lane a moment before would then call the handler itself.
 */
void mr_connection_remove_handler(mr_connection *connection);

#endif
