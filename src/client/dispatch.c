/*
 * The session's lane: from the mailbox, or from a call, to the listeners, in every thread mode.
 *
 * A run of messages for one consumer is acknowledged as one range when it ends. A message that is
 * alone is a run of one, so it is acknowledged at once. If a listener in the middle of a run is
 * slow or blocked, a watchdog acknowledges those before it.
 */
#include <stdio.h>

#include "client/message.h"
#include "client/session.h"

enum {
    BATCH = 256,
    WATCHDOG_DELAY = 10
};

/* Both the lane and the watchdog call this; whoever moves the mark tells the broker. */
static void acknowledge_handled(mr_consumer *consumer)
{
    uint64_t last = atomic_load_explicit(&consumer->handled, memory_order_acquire);
    uint64_t before = atomic_load_explicit(&consumer->acknowledged, memory_order_relaxed);
    do {
        if (before >= last)
            return;
    } while (!atomic_compare_exchange_weak(&consumer->acknowledged, &before, last));
    mr_consumer_settle(consumer, (struct mr_settlement){
                                     .first = before + 1, .last = last, .outcome = MR_CONSUMED});
}

static void acknowledge_later(mr_consumer *consumer)
{
    if (consumer->acknowledged >= consumer->handled)
        return;
    struct mr_watchdog *watchdog = &consumer->session->watchdog;
    watchdog->consumer = consumer;
    if (watchdog->armed)
        return;
    watchdog->armed = true;
    struct mr_timers *timers = consumer->session->connection->timers;
    mr_timer_set(timers, &watchdog->timer, mr_timers_now(timers) + WATCHDOG_DELAY);
}

static mr_session *session_of_watchdog(struct mr_lane *lane)
{
    return mr_container_of(lane, mr_session, watchdog.lane);
}

static enum mr_drained bark(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_session *session = session_of_watchdog(lane);
    session->watchdog.armed = false;
    pthread_mutex_lock(&session->lock);
    mr_consumer *consumer = session->watchdog.consumer;
    if (consumer)
        consumer->users++;
    pthread_mutex_unlock(&session->lock);
    if (consumer) {
        acknowledge_handled(consumer);
        mr_consumer_done(consumer);
    }
    /* The connection's thread serves all its sessions, so it runs no listener. */
    mr_wakes_hand_off();
    return MR_DRAINED;
}

static void release_watchdog(struct mr_lane *lane)
{
    mr_lane_release(&session_of_watchdog(lane)->lane);
}

void mr_watchdog_init(mr_session *session)
{
    static const struct mr_lane_kind kind = {
        .drain = bark, .destroy = release_watchdog, .holds_wakes = true};
    mr_lane_retain(&session->lane);
    mr_lane_init(&session->watchdog.lane, &kind, session->connection->executor);
    mr_timer_init(&session->watchdog.timer, &session->watchdog.lane);
}

__attribute__((noinline)) static bool join_transaction(const struct mr_parcel *parcel)
{
    mr_wakes_hold();
    mr_status status = mr_transaction_receive(parcel);
    if (status != MR_OK && status != MR_ESTALE)
        mr_parcel_settle(parcel, MR_FAILED, "the client could not add it to a transaction");
    mr_wakes_release();
    return status == MR_OK;
}

inline bool mr_parcel_hand_over(const struct mr_parcel *parcel)
{
    mr_consumer *consumer = parcel->consumer;
    int64_t expires = parcel->delivery.payload->envelope.expires;
    if (expires != 0 && expires <= mr_timers_wall(consumer->session->connection->timers)) {
        mr_parcel_settle(parcel, consumer->browses ? MR_CONSUMED : MR_EXPIRED, NULL);
        return false;
    }
    return consumer->mode != MR_ACK_TRANSACTED || join_transaction(parcel);
}

__attribute__((cold)) static void fail(const struct mr_parcel *parcel, mr_status status)
{
    char cause[64];
    (void)snprintf(cause, sizeof cause, "the listener returned %s", mr_status_name(status));
    mr_wakes_hold();
    if (parcel->consumer->mode == MR_ACK_TRANSACTED)
        mr_transaction_roll_back(parcel->consumer->session, cause);
    else
        mr_parcel_settle(parcel, MR_FAILED, cause);
    mr_wakes_release();
}

bool mr_parcel_dispatch(const struct mr_parcel *parcel)
{
    if (!mr_parcel_hand_over(parcel))
        return false;
    mr_consumer *consumer = parcel->consumer;
    mr_message message = {.parcel = *parcel, .borrowed = true};
    mr_callback_depth++;
    mr_status status = consumer->listener(&message, consumer->context);
    mr_callback_depth--;

    if (message.settled)
        return false;
    if (status != MR_OK && !consumer->browses) {
        fail(parcel, status);
        return false;
    }
    if (consumer->mode != MR_ACK_AUTO)
        return false;
    /* A range whose last tag is stale settles nothing, so such a message goes by itself. */
    if (message.singled_out) {
        mr_parcel_settle(parcel, MR_CONSUMED, NULL);
        return false;
    }
    return true;
}

/* True if the caller is to acknowledge the delivery. */
static inline bool run_listener(const struct mr_parcel *parcel)
{
    if (mr_parcel_is_void(parcel))
        return false;
    parcel->consumer->last_seen = parcel->delivery.tag;
    return mr_parcel_dispatch(parcel);
}

static void run_call(mr_session *session)
{
    struct mr_parcel *call = &session->call;
    bool handled = run_listener(call);
    if (handled && mr_biased_exchange(&call->consumer->call_unsettled, false)) {
        mr_payload_release_both(call->delivery.payload);
    } else {
        if (handled)
            mr_parcel_settle(call, MR_CONSUMED, NULL);
        mr_delivery_release(&call->delivery);
    }
    call->consumer = NULL;
}

static void run_listeners(mr_session *session)
{
    const struct mr_parcel *next = mr_inbox_first(&session->batch);
    for (unsigned count = 1; next; count++) {
        struct mr_parcel parcel = mr_inbox_take(&session->batch);
        if (run_listener(&parcel))
            atomic_store_explicit(&parcel.consumer->handled, parcel.delivery.tag,
                                  memory_order_release);
        mr_delivery_release(&parcel.delivery);

        next = count < BATCH && !session->has_leavers ? mr_inbox_first(&session->batch) : NULL;
        if (next && next->consumer == parcel.consumer)
            acknowledge_later(parcel.consumer);
        else
            acknowledge_handled(parcel.consumer);
    }
}

bool mr_session_refill(mr_session *session)
{
    if (mr_inbox_first(&session->batch))
        return false;
    struct mr_inbox empty = session->batch;
    pthread_mutex_lock(&session->lock);
    session->batch = session->mailbox;
    session->mailbox = empty;
    atomic_store_explicit(&session->has_mail, false, memory_order_relaxed);
    pthread_mutex_unlock(&session->lock);
    return true;
}

enum mr_drained mr_session_drain(struct mr_lane *lane, bool borrowed)
{
    mr_session *session = mr_container_of(lane, mr_session, lane);
    if (session->call.consumer) {
        run_call(session);
        if (!session->has_mail && !session->has_leavers)
            return MR_DRAINED;
    }
    if (session->has_leavers)
        mr_consumers_retire(session);

    /* What reaches the mailbox after a refill wakes the lane again. */
    bool refilled = mr_session_refill(session);
    if (borrowed && session->wake == MR_WAKE_POOL)
        return session->worker || mr_inbox_first(&session->batch) ? MR_DRAIN_IN_POOL : MR_DRAINED;
    if (!session->worker)
        run_listeners(session);
    else if (!mr_worker_drain(session))
        return MR_DRAINED;
    return refilled && !mr_inbox_first(&session->batch) ? MR_DRAINED : MR_DRAIN_AGAIN;
}
