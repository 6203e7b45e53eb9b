#include "client/consumer.h"

#include <stdlib.h>

#include "client/answer.h"

mr_consumer *mr_consumer_retain(mr_consumer *consumer)
{
    atomic_fetch_add_explicit(&consumer->references, 1, memory_order_relaxed);
    return consumer;
}

void mr_consumer_release(mr_consumer *consumer)
{
    if (atomic_fetch_sub(&consumer->references, 1) != 1)
        return;
    mr_buffer_free(&consumer->inbox.items);
    mr_map_free(&consumer->groups);
    pthread_cond_destroy(&consumer->arrived);
    mr_lane_release(&consumer->session->lane);
    free(consumer);
}

/* Inline, since retiring runs none of the application's code and so needs no thread of its own. */
static void retire_if_unused_locked(mr_consumer *consumer)
{
    if (!consumer->closing || consumer->use_count > 0)
        return;
    consumer->session->needs_attention = true;
    mr_lane_wake(&consumer->session->lane, MR_WAKE_INLINE);
}

void mr_consumer_mark_closing_locked(mr_consumer *consumer)
{
    if (consumer->closing)
        return;
    consumer->closing = true;
    mr_list_append(&consumer->session->closing_consumers, &consumer->closing_node);
    pthread_cond_broadcast(&consumer->arrived);
    retire_if_unused_locked(consumer);
}

bool mr_consumer_begin_use(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    pthread_mutex_lock(&session->lock);
    bool usable = !consumer->retired;
    if (usable)
        consumer->use_count++;
    pthread_mutex_unlock(&session->lock);
    return usable;
}

void mr_consumer_end_use(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_wakes_hold();
    pthread_mutex_lock(&session->lock);
    consumer->use_count--;
    retire_if_unused_locked(consumer);
    pthread_mutex_unlock(&session->lock);
    mr_wakes_release();
}

bool mr_consumer_unsubscribed(mr_connection *connection, uint64_t token)
{
    mr_consumer *found = NULL;
    pthread_mutex_lock(&connection->lock);
    mr_list_each (consumer, &connection->unsubscribing, mr_consumer, unsubscribing_node) {
        if (token == MR_ANY_TOKEN || consumer->unsubscribe_token == token) {
            found = consumer;
            mr_list_remove(&found->unsubscribing_node);
            found->session->unsubscribing--;
            found->unsubscribed = true;
            pthread_cond_broadcast(&connection->changed);
            break;
        }
    }
    pthread_mutex_unlock(&connection->lock);
    if (found)
        mr_consumer_release(found);
    return found != NULL;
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
    consumer->unsubscribe_token = request.token;
    mr_list_append(&connection->unsubscribing, &mr_consumer_retain(consumer)->unsubscribing_node);
    session->unsubscribing++;
    pthread_mutex_unlock(&connection->lock);

    mr_status status =
        consumer->subscribed ? mr_link_submit(connection->link, &request) : MR_ENOTFOUND;
    if (status == MR_ENOTFOUND)
        mr_consumer_unsubscribed(connection, request.token);
    else if (status != MR_OK) /* only closing the link can end the subscription now */
        mr_connection_lose(connection, status, mr_last_error());
}

static void retire(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    mr_connection *connection = session->connection;
    mr_deferred_acks_finish(consumer);
    unsubscribe(consumer);

    pthread_mutex_lock(&connection->lock);
    connection->consumers--;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    mr_consumer_release(consumer);
    mr_session_end_use(session);
}

static bool is_closing(const mr_consumer *consumer)
{
    return consumer->closing;
}

/* The reference held by the session's list passes to the caller. */
static void take_out_locked(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    consumer->retired = true;
    mr_inbox_discard(&consumer->inbox, is_closing);
    mr_list_remove(&consumer->closing_node);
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
    session->needs_attention = false;
    mr_inbox_discard(&session->batch, is_closing);
    mr_inbox_discard(&session->mailbox, is_closing);
    mr_list_each (consumer, &session->closing_consumers, mr_consumer, closing_node) {
        if (consumer->use_count == 0) {
            take_out_locked(consumer);
            mr_list_append(&ready, &consumer->closing_node);
        }
    }
    pthread_mutex_unlock(&session->lock);

    mr_wakes_hold();
    mr_list_each (consumer, &ready, mr_consumer, closing_node)
        retire(consumer);
    mr_wakes_release();
}

static void await_unsubscribed(mr_consumer *consumer)
{
    mr_connection *connection = consumer->session->connection;
    pthread_mutex_lock(&connection->lock);
    while (!consumer->unsubscribed &&
           consumer->unsubscribe_token == 0) /* its listener may still be running */
        pthread_cond_wait(&connection->changed, &connection->lock);
    int64_t deadline = mr_connection_request_deadline(connection);
    while (!consumer->unsubscribed && !connection->lost &&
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
        await_unsubscribed(consumer);
    mr_consumer_release(consumer);
}
