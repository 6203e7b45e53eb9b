/*
 * Pausing a consumer. The broker stops delivering to it, and what has been fetched already waits in
 * the consumer's inbox, or for a worker among its jobs, so that order holds.
 */
#include "client/consumer.h"

static bool apply_locked(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    if (!consumer->listener || consumer->closing || consumer->uses_mailbox != consumer->paused)
        return true;
    consumer->uses_mailbox = !consumer->paused;
    if (consumer->paused)
        return mr_inbox_move(&consumer->inbox, &session->batch, consumer) &&
               mr_inbox_move(&consumer->inbox, &session->mailbox, consumer);
    if (mr_inbox_first(&consumer->inbox))
        session->has_mail = true;
    return mr_inbox_move(&session->mailbox, &consumer->inbox, consumer);
}

void mr_consumers_apply_pauses(mr_session *session)
{
    bool applied = true;
    pthread_mutex_lock(&session->lock);
    if (session->pauses_changed) {
        mr_list_each (consumer, &session->consumers, mr_consumer, node)
            applied = apply_locked(consumer) && applied;
    }
    session->pauses_changed = false;
    pthread_mutex_unlock(&session->lock);
    if (!applied)
        mr_connection_lose(session->connection, MR_ENOMEM, "the client has no memory for a pause");
}

static void mark(mr_consumer *consumer, bool paused)
{
    mr_session *session = consumer->session;
    pthread_mutex_lock(&session->lock);
    consumer->paused = paused;
    pthread_cond_broadcast(&consumer->arrived);
    if (consumer->listener) {
        session->needs_attention = session->pauses_changed = true;
        mr_lane_wake(&session->lane, MR_WAKE_INLINE);
    }
    pthread_mutex_unlock(&session->lock);
}

/* The broker's pause spans the client's, or a direct delivery could overtake one that is held. */
static mr_status set_paused(mr_consumer *consumer, bool paused)
{
    if (!consumer)
        return mr_fail(MR_EINVAL, "the consumer is NULL");
    mr_session *session = consumer->session;
    mr_connection *connection = session->connection;
    if (connection->lost)
        return mr_connection_loss(connection);
    if (!mr_consumer_begin_use(consumer))
        return mr_fail(MR_ECLOSED, "the consumer is closed");

    struct mr_request request = {MR_REQUEST_PAUSE, .subscription = consumer->id, .amount = paused};
    mr_wakes_hold();
    pthread_mutex_lock(&session->transaction_lock);
    if (!paused)
        mark(consumer, false);
    mr_connection_post(connection, &request);
    if (paused)
        mark(consumer, true);
    pthread_mutex_unlock(&session->transaction_lock);
    mr_connection_note_activity(connection);
    mr_status status = connection->lost ? mr_connection_loss(connection) : MR_OK;
    mr_consumer_end_use(consumer);
    return mr_wakes_release_with(status);
}

mr_status mr_consumer_pause(mr_consumer *consumer)
{
    return set_paused(consumer, true);
}

mr_status mr_consumer_resume(mr_consumer *consumer)
{
    return set_paused(consumer, false);
}
