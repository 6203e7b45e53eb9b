/*
 * The link's events arrive under the other side's locks, so each only records what happened and
 * wakes whoever acts on it: a session's lane, a waiting call, or the lane that calls the
 * application's handler.
 */
#include "client/connection.h"

#include "client/answer.h"
#include "client/completion.h"
#include "client/consumer.h"
#include "client/drain.h"
#include "client/flow.h"
#include "client/window.h"

/* Never asks the link to stop, since the prefetch bounds what arrives. */
static bool on_deliver(void *context, void *target, const struct mr_delivery *deliveries,
                       size_t count)
{
    mr_consumer *consumer = target;
    mr_session *session = consumer->session;
    bool kept = true;
    pthread_mutex_lock(&session->lock);
    if (count > 0 && !consumer->closing) {
        consumer->last_delivered = deliveries[count - 1].tag;
        if (consumer->uses_mailbox) {
            kept = mr_inbox_add(&session->mailbox, consumer, deliveries, count);
            if (!session->has_mail)
                session->has_mail = true;
            mr_lane_wake(&session->lane, mr_session_wake(session));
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

/* An idle lane has nothing waiting, so this delivery overtakes none. */
static atomic_bool *on_deliver_direct(void *context, void *target,
                                      const struct mr_delivery *delivery)
{
    (void)context;
    mr_consumer *consumer = target;
    mr_session *session = consumer->session;
    if (consumer->closing || !mr_lane_wake_if_idle(&session->lane, mr_session_wake(session)))
        return NULL;
    session->direct = (struct mr_pending_delivery){consumer, *delivery};
    atomic_store_explicit(&consumer->direct_unsettled, true, memory_order_relaxed);
    return &consumer->direct_unsettled;
}

static uint64_t on_taken(void *context, void *target)
{
    (void)context;
    const mr_consumer *consumer = target;
    return consumer->last_seen;
}

static void on_end(void *context, void *target)
{
    (void)context;
    mr_consumer *consumer = target;
    if (consumer->listener && !consumer->browses) {
        mr_drain_end_flush(consumer);
        return;
    }
    pthread_mutex_lock(&consumer->session->lock);
    consumer->pulling = false;
    consumer->ended = consumer->browses;
    pthread_cond_broadcast(&consumer->arrived);
    pthread_mutex_unlock(&consumer->session->lock);
}

static void on_confirm(void *context, uint64_t token)
{
    if (!mr_answer_give(context, token, MR_OK, NULL) &&
        !mr_operation_answer(context, token, MR_OK, NULL))
        mr_consumer_unsubscribed(context, token);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    if (!mr_answer_give(context, token, status, reason) &&
        !mr_operation_answer(context, token, status, reason) &&
        !mr_consumer_unsubscribed(context, token))
        mr_connection_report(context, status, reason);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    mr_flow_pause(context, pause);
}

static void on_ration(void *context, bool rationed)
{
    mr_windows_ration(context, rationed);
}

static void on_credit(void *context, const struct mr_credit *credit)
{
    mr_credit_receive(context, credit);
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
        connection->interruptions++;
        mr_flow_clear(connection); /* the pauses were the lost broker's */
        mr_answers_abandon_replies_locked(connection);
        mr_connection_forget_deliveries_locked(connection);
    }
    mr_connection_notify_locked(connection,
                                connection->interrupted ? MR_EVENT_INTERRUPTED : MR_EVENT_RESTORED,
                                status, reason);
    pthread_mutex_unlock(&connection->lock);
}

const struct mr_link_events mr_connection_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = on_confirm,
    .fail = on_fail,
    .pause = on_pause,
    .ration = on_ration,
    .credit = on_credit,
    .state = on_state,
    .taken = on_taken,
    .deliver_direct = on_deliver_direct,
};
