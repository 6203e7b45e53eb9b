/*
 * The end of a consumer, in three steps, none of which waits. It is marked closing, and no listener
 * of its starts. Once it has no user, its session's lane retires it, which unsubscribes. It is gone
 * when the link has answered, and so will not name it again.
 */
#include <stdlib.h>

#include "client/session.h"

mr_consumer *mr_consumer_retain(mr_consumer *consumer)
{
    atomic_fetch_add_explicit(&consumer->references, 1, memory_order_relaxed);
    return consumer;
}

void mr_consumer_release(mr_consumer *consumer)
{
    if (atomic_fetch_sub(&consumer->references, 1) != 1)
        return;
    mr_inbox_free(&consumer->inbox);
    pthread_cond_destroy(&consumer->arrived);
    mr_lane_release(&consumer->session->lane);
    free(consumer);
}

/* Inline, since retiring runs none of the application's code and so needs no thread of its own. */
static void retire_if_unused_locked(mr_consumer *consumer)
{
    if (!consumer->closing || consumer->users > 0)
        return;
    consumer->session->has_leavers = true;
    mr_lane_wake(&consumer->session->lane, MR_WAKE_INLINE);
}

void mr_consumer_mark_closing_locked(mr_consumer *consumer)
{
    if (consumer->closing)
        return;
    consumer->closing = true;
    mr_list_append(&consumer->session->leavers, &consumer->leaver_node);
    pthread_cond_broadcast(&consumer->arrived);
    retire_if_unused_locked(consumer);
}

bool mr_consumer_use(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    pthread_mutex_lock(&session->lock);
    bool usable = !consumer->retired;
    if (usable)
        consumer->users++;
    pthread_mutex_unlock(&session->lock);
    return usable;
}

void mr_consumer_done(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_wakes_hold();
    pthread_mutex_lock(&session->lock);
    consumer->users--;
    retire_if_unused_locked(consumer);
    pthread_mutex_unlock(&session->lock);
    mr_wakes_release();
}

static bool answer_one(mr_connection *connection, uint64_t token, bool any)
{
    mr_consumer *found = NULL;
    pthread_mutex_lock(&connection->lock);
    mr_list_each (consumer, &connection->leavers, mr_consumer, unanswered_node) {
        if (any || consumer->token == token) {
            found = consumer;
            mr_list_remove(&found->unanswered_node);
            found->session->unanswered--;
            found->gone = true;
            pthread_cond_broadcast(&connection->changed);
            break;
        }
    }
    pthread_mutex_unlock(&connection->lock);
    if (found)
        mr_consumer_release(found);
    return found != NULL;
}

bool mr_consumer_answer(mr_connection *connection, uint64_t token)
{
    return answer_one(connection, token, false);
}

void mr_consumers_abandon(mr_connection *connection)
{
    while (answer_one(connection, 0, true))
        continue;
}

static void unsubscribe(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_connection *connection = session->connection;
    struct mr_request request = {
        .kind = MR_REQUEST_UNSUBSCRIBE,
        .token = mr_connection_number(connection),
        .subscription = consumer->id,
        .last_seen = consumer->last_seen,
    };
    pthread_mutex_lock(&connection->lock);
    consumer->token = request.token;
    mr_list_append(&connection->leavers, &mr_consumer_retain(consumer)->unanswered_node);
    session->unanswered++;
    pthread_mutex_unlock(&connection->lock);

    mr_status status =
        consumer->subscribed ? mr_link_submit(connection->link, &request) : MR_ENOTFOUND;
    if (status == MR_ENOTFOUND)
        mr_consumer_answer(connection, request.token);
    else if (status != MR_OK) /* only closing the link can end the subscription now */
        mr_connection_lose(connection, status, mr_last_error());
}

static void retire(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_connection *connection = session->connection;
    unsubscribe(consumer);

    pthread_mutex_lock(&connection->lock);
    connection->consumers--;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    mr_consumer_release(consumer);
    mr_session_return_pass(session);
}

static bool is_closing(const mr_consumer *consumer)
{
    return consumer->closing;
}

/* The list's reference passes to the caller. */
static void take_out_locked(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    consumer->retired = true;
    mr_inbox_discard(&consumer->inbox, is_closing);
    mr_list_remove(&consumer->leaver_node);
    mr_list_remove(&consumer->node);
    if (session->closing)
        mr_list_append(&session->retired, &mr_consumer_retain(consumer)->node);
    if (session->watchdog.consumer == consumer)
        session->watchdog.consumer = NULL;
}

void mr_consumers_retire(mr_session *session)
{
    struct mr_list ready;
    mr_list_init(&ready);
    pthread_mutex_lock(&session->lock);
    session->has_leavers = false;
    mr_inbox_discard(&session->batch, is_closing);
    mr_inbox_discard(&session->mailbox, is_closing);
    mr_list_each (consumer, &session->leavers, mr_consumer, leaver_node) {
        if (consumer->users == 0) {
            take_out_locked(consumer);
            mr_list_append(&ready, &consumer->leaver_node);
        }
    }
    pthread_mutex_unlock(&session->lock);

    mr_wakes_hold();
    mr_list_each (consumer, &ready, mr_consumer, leaver_node)
        retire(consumer);
    mr_wakes_release();
}

static void await_gone(mr_consumer *consumer)
{
    mr_connection *connection = consumer->session->connection;
    pthread_mutex_lock(&connection->lock);
    while (!consumer->gone && consumer->token == 0) /* its listener may still be running */
        pthread_cond_wait(&connection->changed, &connection->lock);
    int64_t deadline = mr_connection_request_deadline(connection);
    while (!consumer->gone && !connection->lost &&
           mr_cond_wait_until(&connection->changed, &connection->lock, deadline))
        continue;
    pthread_mutex_unlock(&connection->lock);
}

void mr_consumer_close(mr_consumer *consumer)
{
    if (!consumer)
        return;
    mr_session *session = consumer->session;
    mr_consumer_retain(consumer);
    mr_wakes_hold();
    pthread_mutex_lock(&session->lock);
    mr_consumer_mark_closing_locked(consumer);
    pthread_mutex_unlock(&session->lock);
    mr_wakes_release();

    if (mr_callback_depth == 0)
        await_gone(consumer);
    mr_consumer_release(consumer);
}
