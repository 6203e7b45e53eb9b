/* Blocking receive. Its consumer has its own inbox, so it needs no session thread. */
#include "client/answer.h"
#include "client/consumer.h"
#include "client/dispatch.h"
#include "client/message.h"

struct attempt {
    mr_consumer *consumer;
    int64_t timeout;
    int64_t deadline; /* 0 until the first wait, so that a ready message costs no clock read */
    uint64_t wakes;   /* the consumer's count, read together with `deadline` */
    bool pulled, handed_off;
    bool takes_only_ready; /* it has a message already */
    bool has_dropped;      /* it has settled an expired message, and still holds that wake */
};

/* Asks the broker for one message, with the time that the caller has left. */
static mr_status pull_locked(struct attempt *attempt)
{
    mr_consumer *consumer = attempt->consumer;
    mr_session *session = consumer->session;
    int64_t left = attempt->deadline - mr_steady_ms();
    struct mr_request request = {.kind = MR_REQUEST_PULL, .subscription = consumer->id};
    if (attempt->timeout < 0 || left > 0)
        request.amount = attempt->timeout < 0 ? -1 : left;

    consumer->pulling = attempt->pulled = true;
    attempt->handed_off = false;
    pthread_mutex_unlock(&session->lock);
    mr_status status = mr_link_submit(session->connection->link, &request);
    pthread_mutex_lock(&session->lock);
    if (status != MR_OK)
        consumer->pulling = false;
    return status;
}

static mr_status hand_off_locked(struct attempt *attempt)
{
    mr_session *session = attempt->consumer->session;
    attempt->handed_off = true;
    pthread_mutex_unlock(&session->lock);
    bool needed = mr_connection_catch_up(session->connection);
    mr_wakes_hand_off();
    pthread_mutex_lock(&session->lock);
    return needed ? mr_would_deadlock() : MR_OK;
}

/* Takes one step towards a delivery. The inbox is empty, or the consumer is paused. */
static mr_status advance_locked(struct attempt *attempt)
{
    mr_consumer *consumer = attempt->consumer;
    if (attempt->takes_only_ready || attempt->has_dropped)
        return MR_ETIMEDOUT;
    if (consumer->ended && !consumer->paused)
        return mr_fail(MR_ENOTFOUND, "the browser has shown every message");
    if (attempt->deadline == 0) {
        attempt->deadline = mr_deadline_after(attempt->timeout);
        attempt->wakes = consumer->wakes;
    }
    if (consumer->wake_pending || consumer->wakes != attempt->wakes) {
        consumer->wake_pending = false;
        return mr_fail(MR_EWOKEN, "the receive was woken");
    }

    bool late = attempt->timeout >= 0 && mr_steady_ms() >= attempt->deadline;
    if (consumer->pulls && !consumer->paused && !consumer->pulling && !(late && attempt->pulled))
        return pull_locked(attempt);
    /* A pull that may not wait is answered at once, and only the answer tells what is there. */
    bool awaits_pull = attempt->timeout == 0 && attempt->pulled && consumer->pulling;
    if (late && !awaits_pull)
        return mr_fail(MR_ETIMEDOUT, "no message came in time");
    if (!attempt->handed_off)
        return hand_off_locked(attempt);
    mr_cond_wait_until(&consumer->arrived, &consumer->session->lock,
                       awaits_pull ? MR_NEVER : attempt->deadline);
    return MR_OK;
}

static mr_status consumer_closed(void)
{
    return mr_fail(MR_ECLOSED, "the consumer is closed");
}

static void drop_first_locked(mr_consumer *consumer)
{
    struct mr_pending_delivery pending = mr_inbox_take(&consumer->inbox);
    mr_delivery_release(&pending.delivery);
}

/* The handle is made first, so that running out of memory loses no delivery. */
static mr_status take_first_locked(mr_consumer *consumer, mr_message **out)
{
    mr_status status = mr_message_from_pending(mr_inbox_first(&consumer->inbox), out);
    if (status == MR_OK) {
        atomic_store_explicit(&consumer->last_seen, (*out)->pending.delivery.tag,
                              memory_order_relaxed);
        drop_first_locked(consumer);
    }
    return status;
}

static mr_status take_locked(struct attempt *attempt, mr_message **out)
{
    mr_consumer *consumer = attempt->consumer;
    mr_connection *connection = consumer->session->connection;
    for (;;) {
        if (consumer->closing)
            return consumer_closed();
        if (connection->lost)
            return mr_connection_loss(connection);
        const struct mr_pending_delivery *first =
            consumer->paused ? NULL : mr_inbox_first(&consumer->inbox);
        if (first && !mr_pending_is_stale(first))
            break;
        mr_status status = first ? MR_OK : advance_locked(attempt);
        if (status != MR_OK)
            return status;
        if (first)
            drop_first_locked(consumer);
    }
    return take_first_locked(consumer, out);
}

/*
 * Takes a message whose acknowledgement can wait. That needs no use of the consumer, nor the link.
 */
static bool take_deferring_ack(mr_consumer *consumer, mr_message **out)
{
    mr_session *session = consumer->session;
    pthread_mutex_lock(&session->lock);
    const struct mr_pending_delivery *first = mr_inbox_first(&consumer->inbox);
    bool taken = first && !consumer->paused && !mr_pending_is_stale(first) &&
                 !session->connection->lost && mr_deferred_acks_admit_locked(consumer) &&
                 take_first_locked(consumer, out) == MR_OK;
    if (taken) {
        atomic_store_explicit(&(*out)->settled, true, memory_order_relaxed);
        mr_deferred_acks_add_locked(consumer, (*out)->pending.delivery.tag);
    }
    pthread_mutex_unlock(&session->lock);
    return taken;
}

static mr_status receive(struct attempt *attempt, mr_message **out)
{
    mr_consumer *consumer = attempt->consumer;
    for (;;) {
        mr_message *message = NULL;
        pthread_mutex_lock(&consumer->session->lock);
        mr_status status = take_locked(attempt, &message);
        pthread_mutex_unlock(&consumer->session->lock);
        if (status != MR_OK)
            return status;

        if (mr_pending_prepare(&message->pending)) {
            *out = message;
            return MR_OK;
        }
        mr_message_release(message);
        attempt->pulled = attempt->handed_off = false;
        attempt->has_dropped = true;
    }
}

/* A range names only the batch's own tags, since other threads may be receiving too. */
static void acknowledge(mr_consumer *consumer, mr_message **messages, size_t count)
{
    for (size_t first = 0, i = 0; i < count; i++) {
        uint64_t tag = messages[i]->pending.delivery.tag;
        atomic_store_explicit(&messages[i]->settled, true, memory_order_relaxed);
        if (i + 1 < count && messages[i + 1]->pending.delivery.tag == tag + 1)
            continue;
        mr_consumer_settle(consumer, (struct mr_settlement){messages[first]->pending.delivery.tag,
                                                            tag, .outcome = MR_CONSUMED});
        first = i + 1;
    }
}

/*
 * Without hops, dropping an expired message fetches the next one, but only once the thread's wakes
 * act. They may run listeners, so the use of the consumer ends meanwhile.
 */
__attribute__((cold)) static mr_status fetch_after_drops(struct attempt *attempt)
{
    mr_consumer *consumer = attempt->consumer;
    attempt->has_dropped = false;
    mr_consumer_retain(consumer);
    mr_consumer_end_use(consumer);
    mr_wakes_release();
    mr_wakes_hold();
    bool is_open = mr_consumer_begin_use(consumer);
    mr_consumer_release(consumer);
    return is_open ? MR_OK : consumer_closed();
}

static mr_status receive_some(struct attempt *attempt, mr_message **out, size_t most, size_t *count)
{
    mr_consumer *consumer = attempt->consumer;
    if (!mr_consumer_begin_use(consumer))
        return consumer_closed();
    mr_wakes_hold();
    mr_deferred_acks_send(consumer);
    mr_status status;
    while ((status = receive(attempt, out)) == MR_ETIMEDOUT && attempt->has_dropped) {
        status = fetch_after_drops(attempt);
        if (status != MR_OK)
            return mr_wakes_release_with(status);
    }
    if (status == MR_OK) {
        attempt->takes_only_ready = true;
        for (*count = 1; *count < most && receive(attempt, out + *count) == MR_OK;)
            ++*count;
        if (consumer->mode == MR_ACK_AUTO)
            acknowledge(consumer, out, *count);
    }
    mr_consumer_end_use(consumer);
    return mr_wakes_release_with(status);
}

mr_status mr_receive_batch(mr_consumer *consumer, int64_t timeout_ms, mr_message **out, size_t most,
                           size_t *count)
{
    if (count)
        *count = 0;
    if (!consumer || !out || !count || most == 0)
        return mr_fail(MR_EINVAL, "a receive needs a consumer and a place for the message");
    if (consumer->listener)
        return mr_fail(MR_EINVAL, "this consumer has a listener; receive from mr_consumer_open's");
    if (most == 1 && consumer->mode == MR_ACK_AUTO && take_deferring_ack(consumer, out)) {
        *count = 1;
        return MR_OK;
    }
    struct attempt attempt = {.consumer = consumer, .timeout = timeout_ms};
    if (most == 1 || consumer->mode != MR_ACK_AUTO)
        return receive_some(&attempt, out, most, count);

    /* Without hops, an acknowledgement fetches what has waited for it, which counts as ready. */
    mr_consumer_retain(consumer);
    mr_status status = receive_some(&attempt, out, most, count);
    size_t more;
    while (status == MR_OK && *count < most &&
           receive_some(&attempt, out + *count, most - *count, &more) == MR_OK)
        *count += more;
    mr_consumer_release(consumer);
    return status;
}

mr_status mr_receive(mr_consumer *consumer, int64_t timeout_ms, mr_message **out)
{
    size_t count;
    return mr_receive_batch(consumer, timeout_ms, out, 1, &count);
}

void mr_consumer_wake(mr_consumer *consumer)
{
    if (!consumer)
        return;
    pthread_mutex_lock(&consumer->session->lock);
    consumer->wakes++;
    consumer->wake_pending = true;
    pthread_cond_broadcast(&consumer->arrived);
    pthread_mutex_unlock(&consumer->session->lock);
}
