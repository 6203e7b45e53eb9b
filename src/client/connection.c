/*
 * Opening and closing a connection. Closing marks everything at once, which never waits, and then
 * tears down in the order that lets running listeners finish: consumers, sessions, the link. Inside
 * a callback the second part goes to the connection's own thread.
 */
#include "client/connection.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/answer.h"
#include "client/connect.h"
#include "client/consumer.h"
#include "client/flow.h"
#include "client/window.h"

static void destroy(struct mr_lane *lane)
{
    mr_connection *connection = mr_container_of(lane, mr_connection, lane);
    mr_flow_clear(connection);
    mr_windows_clear(connection);
    mr_idmap_free(&connection->operations);
    mr_executor_release(connection->executor);
    pthread_cond_destroy(&connection->changed);
    pthread_mutex_destroy(&connection->lock);
    pthread_mutex_destroy(&connection->reply_lock);
    free(connection);
}

static const struct mr_lane_kind connection_kind = {.drain = mr_connection_call_handler,
                                                    .destroy = destroy};

static mr_connection *allocate(const struct mr_connection_parts *parts)
{
    mr_connection *connection = calloc(1, sizeof *connection);
    if (!connection || mr_executor_open_single("mr-connection", &connection->executor) != MR_OK) {
        free(connection);
        return NULL;
    }
    mr_lane_init(&connection->lane, &connection_kind, connection->executor);
    connection->timers = parts->timers;
    connection->optimized_dispatch = parts->optimized_dispatch;
    connection->inline_budget = parts->inline_budget;
    connection->repeats_sends = parts->repeats_sends;
    (void)snprintf(connection->id_prefix, sizeof connection->id_prefix,
                   "ID:mr-%016" PRIx64 ":1:1:", mr_unique_number());
    mr_consumer_options_init(&connection->consumer_defaults,
                             &(struct mr_connection_options){
                                 .dispatch_async = parts->dispatch_async,
                                 .prefetch = parts->prefetch,
                             });
    connection->on_gone = parts->on_gone;
    connection->gone_context = parts->context;
    pthread_mutex_init(&connection->reply_lock, NULL);
    pthread_mutex_init(&connection->lock, NULL);
    mr_steady_cond_init(&connection->changed);
    mr_credit_account_init(&connection->credit);
    mr_list_init(&connection->sessions);
    mr_list_init(&connection->answers);
    mr_list_init(&connection->unsubscribing);
    mr_list_init(&connection->queued_events);
    return connection;
}

static mr_status log_in(mr_connection *connection, struct mr_hello hello)
{
    hello.obeys_pauses = true;
    struct mr_request request = {.kind = MR_REQUEST_CONNECT, .hello = &hello};
    mr_wakes_hold();
    mr_status status = mr_connection_ask(connection, NULL, request);
    if ((status == MR_EUNKNOWN || status == MR_ECLOSED) && connection->lost)
        status = mr_error_restore(&connection->loss);
    return mr_wakes_release_with(status);
}

static mr_status start(mr_connection *connection, const struct mr_connection_parts *parts)
{
    mr_status status = MR_OK;
    if (!connection->timers) {
        status = mr_timers_create("mr-client-timer", &connection->timers);
        connection->owns_timers = status == MR_OK;
    }
    if (status == MR_OK)
        status =
            parts->open_link(parts->context, &mr_connection_events, connection, &connection->link);
    if (status == MR_OK)
        status = log_in(connection, parts->hello);
    connection->request_timeout = parts->request_timeout;
    return status;
}

/* Undoes `start`, and ends the handle's reference. */
static void stop(mr_connection *connection)
{
    if (connection->link)
        mr_link_close(connection->link);
    while (mr_consumer_unsubscribed(connection, MR_ANY_TOKEN))
        continue; /* the link will answer none now */

    /* A handler that is still running may use the sessions' handles. */
    mr_connection_remove_handler(connection);
    mr_executor_shutdown(connection->executor);
    mr_list_each (session, &connection->sessions, mr_session, node) {
        mr_session_join_threads(session);
        mr_session_dispose(session);
    }
    if (connection->owns_timers)
        mr_timers_destroy(connection->timers);
    if (connection->on_gone)
        connection->on_gone(connection->gone_context);

    pthread_mutex_lock(&connection->lock);
    connection->closed = true;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    mr_lane_release(&connection->lane);
}

mr_status mr_connection_open(const struct mr_connection_parts *parts, mr_connection **out)
{
    mr_connection *connection = allocate(parts);
    if (!connection) {
        if (parts->on_gone)
            parts->on_gone(parts->context);
        return mr_out_of_memory();
    }
    mr_status status = start(connection, parts);
    if (status != MR_OK) {
        struct mr_error failure;
        mr_error_save(&failure, status);
        stop(connection);
        return mr_error_restore(&failure);
    }
    *out = connection;
    return MR_OK;
}

mr_connection *mr_connection_retain(mr_connection *connection)
{
    mr_lane_retain(&connection->lane);
    return connection;
}

void mr_connection_release(mr_connection *connection)
{
    mr_lane_release(&connection->lane);
}

/* The list of sessions no longer changes, since the connection is closing. */
static void finish_sessions(mr_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    while (connection->consumers > 0 || connection->drains > 0)
        pthread_cond_wait(&connection->changed, &connection->lock);
    pthread_mutex_unlock(&connection->lock);

    mr_list_each (session, &connection->sessions, mr_session, node) {
        mr_session_end_handle(session);
        pthread_mutex_lock(&connection->lock);
        mr_session_await_finished_locked(session);
        pthread_mutex_unlock(&connection->lock);
    }
}

/*
 * The answer says that every earlier send and acknowledgement has taken effect. Blocked sends are
 * not worth a long wait, since the broker keeps them after the link closes.
 */
static void disconnect(mr_connection *connection)
{
    struct mr_answer answer = {.connection = connection,
                               .deadline_if_full = mr_deadline_after(MR_CLOSE_TIMEOUT_IF_FULL)};
    if (mr_answer_expect(&answer) != MR_OK)
        return; /* the connection is lost, and that has been reported */
    struct mr_request request = {.kind = MR_REQUEST_DISCONNECT, .token = answer.token};
    mr_wakes_hold();
    if (mr_answer_await(&answer, mr_link_submit(connection->link, &request),
                        mr_deadline_after(MR_CLOSE_TIMEOUT)) != MR_OK)
        mr_connection_report(connection, MR_EUNKNOWN,
                             "the connection closed before its last sends were confirmed; any "
                             "that wait for room go on waiting in the broker");
    mr_wakes_release();
}

static void tear_down(struct mr_task *task)
{
    mr_connection *connection = mr_container_of(task, mr_connection, teardown);
    finish_sessions(connection);
    disconnect(connection);
    stop(connection);
}

/* True for the first caller, whose job the teardown is. Hold wakes. */
static bool mark_closing(mr_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    bool first = !connection->closing;
    if (first) {
        connection->closing = true;
        mr_list_each (session, &connection->sessions, mr_session, node)
            mr_session_mark_closing_locked(session);
        mr_connection_wake_waiters_locked(connection);
    }
    /* The application cannot know when this close ends, so it may free the context at once. */
    if (first && mr_callback_depth > 0)
        connection->handler = NULL;
    pthread_mutex_unlock(&connection->lock);
    return first;
}

static void tear_down_later(mr_connection *connection)
{
    connection->teardown.run = tear_down;
    if (!mr_executor_offer(connection->executor, &connection->teardown, false))
        mr_log(MR_LOG_ERROR, "a connection that was closed inside a callback cannot be freed, "
                             "since the system has no thread to give");
}

static void await_closed(mr_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    while (!connection->closed)
        pthread_cond_wait(&connection->changed, &connection->lock);
    pthread_mutex_unlock(&connection->lock);
}

void mr_connection_close(mr_connection *connection)
{
    if (!connection)
        return;
    mr_lane_retain(&connection->lane);
    mr_wakes_hold();
    bool first = mark_closing(connection);
    mr_wakes_release();

    if (mr_callback_depth > 0) {
        if (first)
            tear_down_later(connection);
    } else if (first) {
        tear_down(&connection->teardown);
    } else {
        await_closed(connection);
    }
    mr_lane_release(&connection->lane);
}
