/*
 * The session's lane: from the mailbox, or by direct delivery, to the listeners, in every thread
 * mode.
 *
 * Consecutive messages for one consumer are acknowledged as one range after the last of them, so a
 * lone message is acknowledged at once. If a listener in the middle of a batch is slow or blocked,
 * a watchdog acknowledges the messages before it.
 */
#include "client/dispatch.h"

#include <stdio.h>

#include "client/consumer.h"
#include "client/drain.h"
#include "client/message.h"
#include "client/transaction.h"
#include "client/worker.h"
#include "exec/takeover.h"

enum {
    BATCH = 256,
    WATCHDOG_DELAY = 10
};

/* Both the lane and the watchdog call this; whoever advances `acknowledged` tells the broker. */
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

static enum mr_drained run_watchdog(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_session *session = session_of_watchdog(lane);
    session->watchdog.armed = false;
    pthread_mutex_lock(&session->lock);
    mr_consumer *consumer = session->watchdog.consumer;
    if (consumer)
        consumer->use_count++;
    pthread_mutex_unlock(&session->lock);
    if (consumer) {
        acknowledge_handled(consumer);
        mr_consumer_end_use(consumer);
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
        .drain = run_watchdog, .destroy = release_watchdog, .holds_wakes = true};
    mr_lane_retain(&session->lane);
    mr_lane_init(&session->watchdog.lane, &kind, session->connection->executor);
    mr_timer_init(&session->watchdog.timer, &session->watchdog.lane);
}

__attribute__((noinline)) static bool join_transaction(const struct mr_pending_delivery *pending)
{
    mr_wakes_hold();
    mr_status status = mr_transaction_receive(pending);
    if (status != MR_OK && status != MR_ESTALE)
        mr_pending_settle(pending, MR_FAILED, "the client could not add it to a transaction");
    mr_wakes_release();
    return status == MR_OK;
}

inline bool mr_pending_prepare(const struct mr_pending_delivery *pending)
{
    mr_consumer *consumer = pending->consumer;
    int64_t expires = pending->delivery.payload->envelope.expires;
    if (expires != 0 && expires <= mr_timers_wall(consumer->session->connection->timers)) {
        mr_pending_settle(pending, consumer->browses ? MR_CONSUMED : MR_EXPIRED, NULL);
        return false;
    }
    return consumer->mode != MR_ACK_TRANSACTED || join_transaction(pending);
}

__attribute__((cold)) static void fail(const struct mr_pending_delivery *pending, mr_status status)
{
    char cause[64];
    (void)snprintf(cause, sizeof cause, "the listener returned %s", mr_status_name(status));
    mr_wakes_hold();
    if (pending->consumer->mode == MR_ACK_TRANSACTED)
        mr_transaction_roll_back(pending->consumer->session, cause);
    else
        mr_pending_settle(pending, MR_FAILED, cause);
    mr_wakes_release();
}

bool mr_pending_dispatch(const struct mr_pending_delivery *pending)
{
    if (!mr_pending_prepare(pending))
        return false;
    mr_consumer *consumer = pending->consumer;
    mr_message message = {.pending = *pending, .borrowed = true};
    mr_callback_depth++;
    mr_status status = consumer->listener(&message, consumer->context);
    mr_callback_depth--;

    if (message.settled)
        return false;
    if (status != MR_OK && !consumer->browses) {
        fail(pending, status);
        return false;
    }
    if (consumer->mode != MR_ACK_AUTO)
        return false;
    /* A range whose last tag is stale settles nothing, so this message gets its own. */
    if (message.ack_alone) {
        mr_pending_settle(pending, MR_CONSUMED, NULL);
        return false;
    }
    return true;
}

__attribute__((cold)) static void pass_marker(mr_consumer *consumer)
{
    acknowledge_handled(consumer);
    mr_drain_pass_marker(consumer);
}

/* True if the caller is to acknowledge the delivery. */
static inline bool run_listener(const struct mr_pending_delivery *pending)
{
    if (mr_pending_is_stale(pending)) {
        if (!pending->delivery.payload)
            pass_marker(pending->consumer);
        return false;
    }
    atomic_store_explicit(&pending->consumer->last_seen, pending->delivery.tag,
                          memory_order_relaxed);
    mr_session *session = pending->consumer->session;
    if (session->wake != MR_WAKE_AUTO)
        return mr_pending_dispatch(pending);
    int64_t stamp =
        pending == &session->direct ? pending->delivery.payload->envelope.timestamp : MR_NEVER;
    struct mr_stopwatch watch = mr_budget_start(&session->budget, stamp);
    bool handled = mr_pending_dispatch(pending);
    mr_budget_stop(&session->budget, watch);
    return handled;
}

static void run_direct(mr_session *session)
{
    struct mr_pending_delivery *direct = &session->direct;
    bool handled = run_listener(direct);
    if (handled && atomic_exchange(&direct->consumer->direct_unsettled, false)) {
        mr_payload_release_both(direct->delivery.payload);
    } else {
        if (handled)
            mr_pending_settle(direct, MR_CONSUMED, NULL);
        mr_delivery_release(&direct->delivery);
    }
    direct->consumer = NULL;
}

void mr_session_run_listeners(mr_session *session)
{
    const struct mr_pending_delivery *next = mr_inbox_first(&session->batch);
    enum mr_wake wake = mr_session_wake(session);
    for (unsigned count = 1; next; count++) {
        struct mr_pending_delivery pending = mr_inbox_take(&session->batch);
        if (run_listener(&pending))
            atomic_store_explicit(&pending.consumer->handled, pending.delivery.tag,
                                  memory_order_release);
        mr_delivery_release(&pending.delivery);

        bool goes_on =
            count < BATCH && !session->needs_attention && mr_session_wake(session) == wake;
        next = goes_on ? mr_inbox_first(&session->batch) : NULL;
        if (next && next->consumer == pending.consumer)
            acknowledge_later(pending.consumer);
        else
            acknowledge_handled(pending.consumer);
    }
}

void mr_session_attend(mr_session *session)
{
    mr_consumers_retire(session);
    if (session->worker)
        mr_worker_attend(session);
    else
        mr_consumers_apply_pauses(session);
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

/* A close wakes any session inline, so being borrowed does not settle this. */
static bool may_run_borrowed(const mr_session *session)
{
    enum mr_wake wake = mr_session_wake(session);
    if (wake == MR_WAKE_AUTO)
        return mr_thread_role() == MR_THREAD_GENERAL || mr_takeover_covers_this_thread();
    return wake == MR_WAKE_INLINE;
}

enum mr_drained mr_session_drain(struct mr_lane *lane, bool borrowed)
{
    mr_session *session = mr_container_of(lane, mr_session, lane);
    if (session->direct.consumer) {
        run_direct(session);
        if (!session->has_mail && !session->needs_attention)
            return MR_DRAINED;
    }
    if (session->needs_attention)
        mr_session_attend(session);

    /* What reaches the mailbox after a refill wakes the lane again. */
    bool refilled = mr_session_refill(session);
    if (borrowed && !may_run_borrowed(session))
        return session->worker || mr_inbox_first(&session->batch) ? MR_DRAIN_IN_POOL : MR_DRAINED;
    if (session->worker)
        return mr_worker_drain(session) ? MR_DRAIN_AGAIN : MR_DRAINED;
    mr_session_run_listeners(session);
    return refilled && !mr_inbox_first(&session->batch) ? MR_DRAINED : MR_DRAIN_AGAIN;
}
