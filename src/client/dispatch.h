/* Hands deliveries to the application. */
#ifndef MR_CLIENT_DISPATCH_H
#define MR_CLIENT_DISPATCH_H

#include "client/consumer.h"

enum mr_drained mr_session_drain(struct mr_lane *lane, bool borrowed);
void mr_watchdog_init(mr_session *session);

/* On the lane, between two listeners: sees to consumers that close, pause or resume. */
void mr_session_attend(mr_session *session);

/* On the lane: runs listeners from the batch, up to a bound. */
void mr_session_run_listeners(mr_session *session);

/* On the lane: swaps the mailbox for the batch. False if the batch is not empty yet. */
bool mr_session_refill(mr_session *session);

/* Whether the broker has requeued the delivery, or will when the consumer unsubscribes. */
static inline bool mr_pending_is_stale(const struct mr_pending_delivery *pending)
{
    return pending->consumer->closing || pending->delivery.tag <= pending->consumer->stale_through;
}

/* Readies a delivery for the application. False if it has been settled instead. */
bool mr_pending_prepare(const struct mr_pending_delivery *pending);

/* Runs the listener. True if the caller is to acknowledge the delivery. */
bool mr_pending_dispatch(const struct mr_pending_delivery *pending);

#endif
