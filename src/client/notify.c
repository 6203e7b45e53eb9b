#include "client/notify.h"

#include <stdlib.h>

#include "client/answer.h"
#include "client/completion.h"
#include "client/consumer.h"
#include "client/poller.h"

enum {
    MOST_QUEUED_EVENTS = 1024 /* further errors are reported as if there were no handler */
};

struct queued_event {
    struct mr_list node;
    mr_event event;
    struct mr_error failure;
};

MR_THREAD_LOCAL unsigned mr_callback_depth;

void mr_connection_update_send_check_locked(mr_connection *connection)
{
    connection->sends_need_check = connection->pauses.count > 0 || connection->drains > 0 ||
                                   connection->is_rationed ||
                                   connection->unreported.status != MR_OK || connection->lost;
}

void mr_connection_note_activity(mr_connection *connection)
{
    if (connection->drains == 0)
        return;
    pthread_mutex_lock(&connection->lock);
    connection->activity++;
    pthread_mutex_unlock(&connection->lock);
}

void mr_connection_wake_waiters_locked(mr_connection *connection)
{
    mr_list_each (answer, &connection->answers, struct mr_answer, node)
        pthread_cond_signal(&answer->arrived);
    pthread_cond_broadcast(&connection->changed);
    bool disturbed = connection->lost || connection->interrupted;
    mr_list_each (session, &connection->sessions, mr_session, node) {
        if (mr_completions_left_locked(session) > 0 && (disturbed || session->closing)) {
            session->completions->needs_review = true;
            mr_lane_wake(&session->completions->lane, MR_WAKE_POOL);
        }
    }
}

bool mr_connection_notify_locked(mr_connection *connection, mr_event event, mr_status status,
                                 const char *reason)
{
    if (!connection->handler ||
        (event == MR_EVENT_ERROR && connection->queued_event_count >= MOST_QUEUED_EVENTS))
        return false;
    struct queued_event *queued = malloc(sizeof *queued);
    if (!queued)
        return false;
    queued->event = event;
    mr_error_set(&queued->failure, status, reason);
    mr_list_append(&connection->queued_events, &queued->node);
    connection->queued_event_count++;
    mr_lane_wake(&connection->lane, MR_WAKE_POOL);
    return true;
}

enum mr_drained mr_connection_call_handler(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_connection *connection = mr_container_of(lane, mr_connection, lane);
    pthread_mutex_lock(&connection->lock);
    struct queued_event *queued =
        mr_list_first(&connection->queued_events, struct queued_event, node);
    if (queued) {
        mr_list_remove(&queued->node);
        connection->queued_event_count--;
    }
    mr_event_handler *handler = connection->handler;
    void *context = connection->handler_context;
    connection->in_handler = queued != NULL;
    pthread_mutex_unlock(&connection->lock);
    if (!queued)
        return MR_DRAINED;

    mr_callback_depth++;
    if (handler)
        handler(queued->event, queued->failure.status, queued->failure.reason, context);
    else
        mr_log(MR_LOG_WARNING, "client: %s", queued->failure.reason);
    mr_callback_depth--;
    free(queued);

    pthread_mutex_lock(&connection->lock);
    connection->in_handler = false;
    if (connection->closing)
        pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    return MR_DRAIN_AGAIN;
}

void mr_connection_remove_handler(mr_connection *connection)
{
    mr_wakes_hand_off();
    pthread_mutex_lock(&connection->lock);
    while (connection->in_handler || (connection->handler && connection->queued_event_count > 0))
        pthread_cond_wait(&connection->changed, &connection->lock);
    connection->handler = NULL;
    pthread_mutex_unlock(&connection->lock);
}

void mr_connection_set_handler(mr_connection *connection, mr_event_handler *handler, void *context)
{
    if (!connection)
        return;
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    if (!connection->closing) {
        connection->handler = handler;
        connection->handler_context = context;
        if (connection->lost)
            mr_connection_notify_locked(connection, MR_EVENT_LOST, connection->loss.status,
                                        connection->loss.reason);
    }
    pthread_mutex_unlock(&connection->lock);
    mr_wakes_release();
}

void mr_connection_report(mr_connection *connection, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    bool notified = mr_connection_notify_locked(connection, MR_EVENT_ERROR, status, reason);
    /* A late acknowledgement only means a redelivery, and is no reason to fail a send. */
    if (!notified && status != MR_ESTALE && connection->unreported.status == MR_OK) {
        mr_error_set(&connection->unreported, status, reason);
        mr_connection_update_send_check_locked(connection);
    }
    pthread_mutex_unlock(&connection->lock);
    if (!notified && mr_log_gate_pass(&connection->error_gate))
        mr_log(MR_LOG_WARNING, "client: %s", reason);
    mr_wakes_release();
}

void mr_connection_post(mr_connection *connection, const struct mr_request *request)
{
    mr_status status = mr_link_submit(connection->link, request);
    if (status == MR_OK)
        return;
    /* Going on after a settlement was dropped could acknowledge a message that failed. */
    if (status == MR_ENOMEM || status == MR_ECLOSED)
        mr_connection_lose(connection, status, mr_last_error());
    else
        mr_connection_report(connection, status, mr_last_error());
}

void mr_connection_forget_deliveries_locked(mr_connection *connection)
{
    mr_list_each (session, &connection->sessions, mr_session, node) {
        pthread_mutex_lock(&session->lock);
        mr_list_each (consumer, &session->consumers, mr_consumer, node) {
            consumer->stale_through = connection->lost ? UINT64_MAX : consumer->last_delivered;
            consumer->pulling = consumer->flushing = false;
            consumer->ended &= !mr_inbox_first(&consumer->inbox); /* a browser starts again */
            pthread_cond_broadcast(&consumer->arrived);
        }
        pthread_mutex_unlock(&session->lock);
        if (session->poller && connection->lost)
            mr_poller_signal_locked(session);
    }
    mr_connection_wake_waiters_locked(connection);
}

void mr_connection_lose(mr_connection *connection, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    bool unheard = false;
    if (!connection->lost) {
        mr_error_set(&connection->loss, status == MR_OK ? MR_ECLOSED : status, reason);
        connection->lost = true;
        mr_connection_update_send_check_locked(connection);
        mr_connection_forget_deliveries_locked(connection);
        unheard =
            !connection->closing && !mr_connection_notify_locked(connection, MR_EVENT_LOST,
                                                                 connection->loss.status, reason);
    }
    pthread_mutex_unlock(&connection->lock);
    if (unheard)
        mr_log(MR_LOG_WARNING, "client: the connection is lost: %s", reason);
    mr_wakes_release();
}
