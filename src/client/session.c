/* Opening and closing a session. */
#include "client/session.h"

#include <stdlib.h>

#include "client/completion.h"
#include "client/dispatch.h"
#include "client/poller.h"
#include "client/transaction.h"
#include "client/worker.h"

static const struct mr_backoff default_backoff = {.initial = 10, .factor = 2, .maximum = 5000};

void mr_session_destroy(struct mr_lane *lane)
{
    mr_session *session = mr_container_of(lane, mr_session, lane);
    mr_worker_free(session->worker);
    mr_poller_free(session->poller);
    if (session->completions)
        mr_executor_release(session->completions->executor);
    free(session->completions);
    mr_buffer_free(&session->mailbox.items);
    mr_buffer_free(&session->batch.items);
    mr_buffer_free(&session->received);
    mr_executor_release(session->executor);
    mr_lane_release(&session->connection->lane);
    pthread_mutex_destroy(&session->lock);
    pthread_mutex_destroy(&session->transaction_lock);
    free(session);
}

static const struct mr_lane_kind session_kind = {.drain = mr_session_drain,
                                                 .destroy = mr_session_destroy};

static mr_session *allocate(mr_connection *connection, mr_ack_mode mode)
{
    static const enum mr_wake wakes[] = {[MR_SWITCH_OFF] = MR_WAKE_POOL,
                                         [MR_SWITCH_ON] = MR_WAKE_INLINE,
                                         [MR_SWITCH_AUTO] = MR_WAKE_AUTO};
    mr_session *session = calloc(1, sizeof *session);
    if (!session || mr_executor_open_single("mr-session", &session->executor) != MR_OK) {
        free(session);
        return NULL;
    }
    mr_lane_init(&session->lane, &session_kind, session->executor);
    mr_lane_retain(&connection->lane);
    session->connection = connection;
    session->mode = mode;
    session->wake = wakes[connection->optimized_dispatch];
    mr_budget_init(&session->budget, connection->inline_budget, connection->timers);
    session->backoff = default_backoff;
    session->use_count = 1;
    pthread_mutex_init(&session->lock, NULL);
    pthread_mutex_init(&session->transaction_lock, NULL);
    mr_list_init(&session->consumers);
    mr_list_init(&session->closing_consumers);
    mr_list_init(&session->retired);
    mr_watchdog_init(session);
    return session;
}

mr_status mr_session_open(mr_connection *connection, mr_ack_mode mode, mr_session **out)
{
    if (!connection || !out)
        return mr_fail(MR_EINVAL, "a session needs a connection and a place for the result");
    if ((unsigned)mode > MR_ACK_TRANSACTED)
        return mr_fail(MR_EINVAL, "%d is not an mr_ack_mode", (int)mode);
    if (connection->lost)
        return mr_connection_loss(connection);
    mr_session *session = allocate(connection, mode);
    if (!session)
        return mr_out_of_memory();

    pthread_mutex_lock(&connection->lock);
    bool closing = connection->closing;
    if (!closing)
        mr_list_append(&connection->sessions, &session->node);
    pthread_mutex_unlock(&connection->lock);
    if (closing) {
        mr_session_dispose(session);
        return mr_fail(MR_ECLOSED, "the connection is closed");
    }
    *out = session;
    return MR_OK;
}

void mr_session_mark_closing_locked(mr_session *session)
{
    if (session->poller && !session->closing)
        session->poller->abandoned = mr_callback_depth > 0;
    pthread_mutex_lock(&session->lock);
    mr_list_each (consumer, &session->consumers, mr_consumer, node)
        mr_consumer_mark_closing_locked(consumer);
    session->closing = true; /* last, so that no listener starts once a call has been refused */
    pthread_mutex_unlock(&session->lock);
}

void mr_session_end_handle(mr_session *session)
{
    mr_connection *connection = session->connection;
    pthread_mutex_lock(&connection->lock);
    bool first = !session->handle_ended;
    session->handle_ended = true;
    pthread_mutex_unlock(&connection->lock);
    if (first)
        mr_session_end_use(session);
}

void mr_session_finish(mr_session *session)
{
    mr_connection *connection = session->connection;
    mr_wakes_hold();
    mr_transaction_roll_back(session, NULL);
    mr_worker_stop(session);
    mr_timer_cancel(connection->timers, &session->watchdog.timer);

    pthread_mutex_lock(&connection->lock);
    if (session->completions)
        mr_timer_cancel(connection->timers, &session->completions->timer);
    session->finished = true;
    /* A closing connection keeps its sessions, since other listeners may still use them. */
    bool alone = !connection->closing;
    if (alone)
        mr_list_remove(&session->node);
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    if (alone)
        mr_session_dispose(session);
    mr_wakes_release();
}

void mr_session_join_threads(mr_session *session)
{
    mr_worker_join(session->worker);
    mr_executor_shutdown(session->executor);
    if (session->completions)
        mr_executor_shutdown(session->completions->executor);
}

void mr_session_dispose(mr_session *session)
{
    mr_list_each (consumer, &session->retired, mr_consumer, node)
        mr_consumer_release(consumer);
    if (session->completions)
        mr_lane_release(&session->completions->lane);
    mr_lane_release(&session->watchdog.lane);
    mr_lane_release(&session->lane);
}

void mr_session_await_finished_locked(mr_session *session)
{
    while (!session->finished)
        if (!mr_poller_serve_locked(session))
            pthread_cond_wait(&session->connection->changed, &session->connection->lock);
}

static void await_closed(mr_session *session)
{
    mr_connection *connection = session->connection;
    pthread_mutex_lock(&connection->lock);
    mr_session_await_finished_locked(session);
    while (session->unsubscribing > 0 && !connection->lost)
        pthread_cond_wait(&connection->changed, &connection->lock);
    pthread_mutex_unlock(&connection->lock);
    mr_session_join_threads(session);
}

void mr_session_close(mr_session *session)
{
    if (!session)
        return;
    mr_connection *connection = session->connection;
    mr_lane_retain(&session->lane);
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    mr_session_mark_closing_locked(session);
    mr_connection_wake_waiters_locked(connection);
    pthread_mutex_unlock(&connection->lock);
    mr_session_end_handle(session);
    mr_wakes_release();

    if (mr_callback_depth == 0)
        await_closed(session);
    mr_lane_release(&session->lane);
}
