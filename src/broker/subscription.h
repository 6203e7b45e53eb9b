/*
 * One consumer, as the broker sees it: its credit and what it has not settled. It has a lock of its
 * own because one credit may serve many destinations.
 */
#ifndef MR_BROKER_SUBSCRIPTION_H
#define MR_BROKER_SUBSCRIPTION_H

#include "broker/binding.h"
#include "broker/call.h"
#include "broker/peer.h"

struct mr_subscription {
    struct mr_lane lane; /* sees to locks, pulls and browsing; counts the references */
    struct mr_timer timer;

    /* Fixed once it is bound. */
    struct mr_peer *peer; /* retained */
    uint64_t id;
    uint32_t number; /* not 0, and unlike any other recent subscription's */
    void *consumer;
    char *names;                           /* composite, with own names made remote */
    char *selector, *label, *durable_name; /* or NULL */
    struct mr_filter filter;               /* for queues */
    int64_t lock_duration;
    int priority;
    bool dispatch_inline, listener_inline, auto_settle, exclusive;
    bool presettled;            /* auto_settle, and nothing could return, so a delivery consumes */
    bool takes_calls;           /* and so reads from one queue, with no lockDuration */
    struct mr_browser *browser; /* or NULL; the lane's own */

    /* If not 0, it takes only what mr_replay_takes. Set once, before it has any credit. */
    _Atomic uint64_t replays_below;

    /* Guarded by the registry's lock. */
    struct mr_interest *interest;
    struct mr_destination *collector; /* of what it reads from topics, or NULL */
    struct mr_binding collector_binding;

    pthread_mutex_t lock;
    /* Guarded by lock. */
    struct mr_ledger ledger; /* lacks the loan of a call that is not concluded */
    struct mr_call call;
    struct mr_list starved; /* bindings that found no credit */
    size_t prefetch;
    uint64_t last_tag;
    bool open; /* confirmed, and not closed: the peer's events may be called */
    bool closed;
    bool stalled; /* its transport is full */
    bool pulling;
    int64_t pull_deadline;
    int64_t next_lapse; /* no lock passes earlier, and the timer is set for it */
};

/* These run under the peer's lock. */
mr_status mr_subscribe_locked(struct mr_work *work, uint64_t id,
                              const struct mr_subscribe_options *options);
void mr_unsubscribe_locked(struct mr_work *work, struct mr_subscription *subscription,
                           uint64_t last_seen);

/* The caller holds the one reference, and fills in what else is fixed. NULL without memory. */
struct mr_subscription *mr_subscription_create(struct mr_peer *peer);

void mr_subscription_set_prefetch(struct mr_subscription *subscription, size_t prefetch);
void mr_subscription_pull(struct mr_subscription *subscription, int64_t timeout);
void mr_subscription_resume(struct mr_subscription *subscription);

bool mr_subscription_may_read(const struct mr_subscription *subscription,
                              const struct mr_payload *payload);

/* Whether an operator's retry that began at that sequence number moves the message. */
bool mr_replay_takes(const struct mr_payload *payload, uint64_t started_at);

/* Whether it may have a message from a queue: by its selector, noLocal and its user's rights. */
static inline bool mr_subscription_wants(const struct mr_subscription *subscription,
                                         const struct mr_payload *payload, unsigned delivery_count)
{
    uint64_t below = atomic_load_explicit(&subscription->replays_below, memory_order_relaxed);
    if (below)
        return mr_replay_takes(payload, below);
    return (!subscription->peer->user_name || mr_subscription_may_read(subscription, payload)) &&
           mr_filter_passes(&subscription->filter, payload, delivery_count);
}

/* How many deliveries it can take now. */
static inline size_t mr_subscription_credit_locked(const struct mr_subscription *subscription)
{
    if (!subscription->open || subscription->stalled)
        return 0;
    if (subscription->prefetch == 0)
        return subscription->pulling;
    if (subscription->auto_settle)
        return SIZE_MAX;
    size_t held = subscription->ledger.held;
    return held < subscription->prefetch ? subscription->prefetch - held : 0;
}

/* Revives its starved bindings if it has credit. Call after anything that may give it some. */
void mr_subscription_feed_locked(struct mr_subscription *subscription);

/* Opens a loan in reserved ledger room, for the delivery that is described next. */
struct mr_entry *mr_subscription_borrow_locked(struct mr_subscription *subscription,
                                               struct mr_destination *destination);

/* Which of a message's names are this consumer's own, as mr_delivery_flag bits. */
static inline uint32_t mr_subscription_name_flags(const struct mr_subscription *subscription,
                                                  const struct mr_destination *destination,
                                                  const struct mr_payload *payload)
{
    struct mr_text reply_to = mr_payload_field(payload, MR_FIELD_REPLY_TO);
    bool own_reply_to = reply_to.size && mr_peer_made_name(subscription->peer, reply_to);
    return (own_reply_to ? MR_DELIVERY_OWN_REPLY_TO : 0) |
           (destination->temporary ? MR_DELIVERY_OWN_DESTINATION : 0);
}

/* Gives a delivery its tag, and the names that this consumer should see. */
struct mr_delivery mr_subscription_describe_locked(struct mr_subscription *subscription,
                                                   const struct mr_destination *destination,
                                                   const struct mr_row *row, uint32_t flags);

void mr_subscription_deliver_locked(struct mr_subscription *subscription,
                                    const struct mr_delivery *deliveries, size_t count);

#endif
