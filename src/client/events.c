/*
 * The link's events arrive under the other side's locks, so each only records what happened and
 * wakes whoever acts on it: a session's lane, a waiting call, or the lane that calls the
 * application's handler.
 */
#include <stdio.h>
#include <stdlib.h>

#include "client/session.h"

enum {
    MOST_NOTICES =
        1024 /* errors that wait for the handler; the rest go the way they would without */
};

struct notice {
    struct mr_list node;
    mr_event event;
    struct mr_failure failure;
};

void mr_failure_set(struct mr_failure *failure, mr_status status, const char *reason)
{
    failure->status = status;
    (void)snprintf(failure->reason, sizeof failure->reason, "%s", reason ? reason : "");
}

/* False if the handler will not hear of it. Hold wakes. */
static bool notify_locked(mr_connection *connection, mr_event event, mr_status status,
                          const char *reason)
{
    if (!connection->handler ||
        (event == MR_EVENT_ERROR && connection->notice_count >= MOST_NOTICES))
        return false;
    struct notice *notice = malloc(sizeof *notice);
    if (!notice)
        return false;
    notice->event = event;
    mr_failure_set(&notice->failure, status, reason);
    mr_list_append(&connection->notices, &notice->node);
    connection->notice_count++;
    mr_lane_wake(&connection->lane, MR_WAKE_POOL);
    return true;
}

enum mr_drained mr_connection_notify(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_connection *connection = mr_container_of(lane, mr_connection, lane);
    pthread_mutex_lock(&connection->lock);
    struct notice *notice = mr_list_first(&connection->notices, struct notice, node);
    if (notice) {
        mr_list_remove(&notice->node);
        connection->notice_count--;
    }
    mr_event_handler *handler = connection->handler;
    void *context = connection->handler_context;
    connection->notifying = notice != NULL;
    pthread_mutex_unlock(&connection->lock);
    if (!notice)
        return MR_DRAINED;

    mr_callback_depth++;
    if (handler)
        handler(notice->event, notice->failure.status, notice->failure.reason, context);
    else
        mr_log(MR_LOG_WARNING, "client: %s", notice->failure.reason);
    mr_callback_depth--;
    free(notice);

    pthread_mutex_lock(&connection->lock);
    connection->notifying = false;
    if (connection->closing)
        pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    return MR_DRAIN_AGAIN;
}

void mr_connection_dismiss_handler(mr_connection *connection)
{
    mr_wakes_hand_off();
    pthread_mutex_lock(&connection->lock);
    while (connection->notifying || (connection->handler && connection->notice_count > 0))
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
            notify_locked(connection, MR_EVENT_LOST, connection->loss.status,
                          connection->loss.reason);
    }
    pthread_mutex_unlock(&connection->lock);
    mr_wakes_release();
}

void mr_connection_report(mr_connection *connection, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    bool notified = notify_locked(connection, MR_EVENT_ERROR, status, reason);
    /* A late acknowledgement only means a redelivery, and is no reason to fail a send. */
    if (!notified && status != MR_ESTALE && connection->unreported.status == MR_OK) {
        mr_failure_set(&connection->unreported, status, reason);
        mr_flow_update_locked(connection);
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

/* The broker has taken back what was delivered so far, and after a loss nothing else will come. */
static void forget_deliveries_locked(mr_connection *connection)
{
    mr_list_each (session, &connection->sessions, mr_session, node) {
        pthread_mutex_lock(&session->lock);
        mr_list_each (consumer, &session->consumers, mr_consumer, node) {
            consumer->stale_through = connection->lost ? UINT64_MAX : consumer->last_delivered;
            consumer->pulling = false;
            consumer->ended &= !mr_inbox_first(&consumer->inbox); /* a browser starts again */
            pthread_cond_broadcast(&consumer->arrived);
        }
        pthread_mutex_unlock(&session->lock);
    }
    mr_connection_rouse_locked(connection);
}

void mr_connection_lose(mr_connection *connection, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    bool unheard = false;
    if (!connection->lost) {
        mr_failure_set(&connection->loss, status == MR_OK ? MR_ECLOSED : status, reason);
        connection->lost = true;
        mr_flow_update_locked(connection);
        forget_deliveries_locked(connection);
        unheard = !connection->closing &&
                  !notify_locked(connection, MR_EVENT_LOST, connection->loss.status, reason);
    }
    pthread_mutex_unlock(&connection->lock);
    if (unheard)
        mr_log(MR_LOG_WARNING, "client: the connection is lost: %s", reason);
    mr_wakes_release();
}

/* Always has room, since the prefetch bounds what comes. */
static bool on_deliver(void *context, void *addressee, const struct mr_delivery *deliveries,
                       size_t count)
{
    mr_consumer *consumer = addressee;
    mr_session *session = consumer->session;
    bool kept = true;
    pthread_mutex_lock(&session->lock);
    if (count > 0 && !consumer->closing) {
        consumer->last_delivered = deliveries[count - 1].tag;
        if (consumer->listener) {
            kept = mr_inbox_add(&session->mailbox, consumer, deliveries, count);
            if (!session->has_mail)
                session->has_mail = true;
            mr_lane_wake(&session->lane, session->wake);
        } else {
            kept = mr_inbox_add(&consumer->inbox, consumer, deliveries, count);
            consumer->pulling = false;
            pthread_cond_broadcast(&consumer->arrived);
        }
    }
    pthread_mutex_unlock(&session->lock);
    if (!kept)
        mr_connection_lose(context, MR_ENOMEM, "the client has no memory for a delivery");
    return true;
}

/* An idle lane has nothing waiting, so this overtakes nothing. */
static struct mr_biased *on_call(void *context, void *addressee, const struct mr_delivery *delivery)
{
    (void)context;
    mr_consumer *consumer = addressee;
    mr_session *session = consumer->session;
    if (consumer->closing || !mr_lane_wake_if_idle(&session->lane, MR_WAKE_INLINE))
        return NULL;
    session->call = (struct mr_parcel){consumer, *delivery};
    mr_biased_exchange(&consumer->call_unsettled, true);
    return &consumer->call_unsettled;
}

static void on_end(void *context, void *addressee)
{
    (void)context;
    mr_consumer *consumer = addressee;
    pthread_mutex_lock(&consumer->session->lock);
    consumer->pulling = false;
    consumer->ended = consumer->browses;
    pthread_cond_broadcast(&consumer->arrived);
    pthread_mutex_unlock(&consumer->session->lock);
}

static void on_confirm(void *context, uint64_t token)
{
    if (!mr_answer_give(context, token, MR_OK, NULL))
        mr_consumer_answer(context, token);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    if (!mr_answer_give(context, token, status, reason) && !mr_consumer_answer(context, token))
        mr_connection_report(context, status, reason);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    mr_flow_pause(context, pause);
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    mr_connection *connection = context;
    if (state == MR_LINK_LOST) {
        mr_connection_lose(connection, status, reason);
        return;
    }
    pthread_mutex_lock(&connection->lock);
    connection->interrupted = state == MR_LINK_INTERRUPTED;
    if (connection->interrupted) {
        mr_flow_clear(connection); /* the pauses were the lost broker's */
        mr_answers_abandon_replies_locked(connection);
        forget_deliveries_locked(connection);
    }
    notify_locked(connection, connection->interrupted ? MR_EVENT_INTERRUPTED : MR_EVENT_RESTORED,
                  status, reason);
    pthread_mutex_unlock(&connection->lock);
}

const struct mr_link_events mr_connection_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = on_confirm,
    .fail = on_fail,
    .pause = on_pause,
    .state = on_state,
    .call = on_call,
};
