/*
 * One consumer, as the broker sees it: its credit and what it has not acknowledged. A subscription
 * has a lock of its own because one credit may serve many queues. direct.h says how to take it.
 */
#ifndef MR_BROKER_QUEUE_SUBSCRIPTION_H
#define MR_BROKER_QUEUE_SUBSCRIPTION_H

#include "broker/queue/binding.h"

/* A series of direct deliveries, of which all but the latest are consumed: see direct.h. */
struct mr_direct {
    struct mr_destination *queue; /* NULL: there is none. Changed under both locks */

    /* Guarded by the queue's lock. */
    uint64_t count; /* not yet in the queue's counts, nor in the subscription's tags */
    atomic_bool *unsettled;
    struct mr_payload *payload; /* whoever clears the flag has a reference to it */
    int64_t arrived;
};

/* Bindings that found no credit, and are offered it one at a time. */
struct mr_credit_line {
    struct mr_list bindings;
    struct mr_binding *offered_to; /* whose queue has the first claim on the credit, or NULL */
    int64_t offer_ends;            /* when the others stop waiting for that one */
};

/* The lines for the queues of one pool, so that a busy pool holds up only those who need it. */
struct mr_credit_lines {
    struct mr_credit_lines *next;
    const mr_executor *pool; /* only compared; NULL while the lines are unused */
    struct mr_credit_line for_pool, for_inline;
};

struct mr_subscription {
    struct mr_lane lane; /* ends locks and pulls, and browses; counts the references */
    struct mr_timer timer;

    /* Fixed once the subscription has started. */
    struct mr_sink *sink; /* retained */
    struct mr_subscribe_options *options;
    uint32_t number;            /* not 0, and unlike any other recent subscription's */
    struct mr_filter filter;    /* for queues */
    bool presettled;            /* auto_settle, and nothing could return, so a delivery consumes */
    struct mr_browser *browser; /* or NULL; the lane's own */

    atomic_size_t in_transactions; /* not 0 while an open transaction holds deliveries of its */

    pthread_mutex_t bindings_lock; /* before a queue's lock */
    struct mr_list bindings;       /* guarded by bindings_lock */

    struct mr_list stalled_node; /* guarded by the sink's lock */

    pthread_mutex_t lock;
    /* Guarded by lock. */
    struct mr_unacked_list unacked;
    struct mr_direct direct;
    struct mr_credit_lines without_credit; /* the first of a chain */
    bool offer_is_timed;                   /* the timer is set for an offer's end, or earlier */
    size_t prefetch;
    size_t ration; /* the most unsettled deliveries that memory allows it; usually SIZE_MAX */
    uint64_t last_tag;
    size_t batched;      /* the latest deliveries, which the sink has yet to be given */
    int64_t settled_at;  /* when it last settled some deliveries and kept others */
    int64_t relief_ends; /* see awaits_relief_locked in slow.c; or 0 */
    bool open;           /* started, and not stopped: the sink's events may be called */
    bool stopped;
    bool stalled; /* its transport is full */
    bool paused;
    bool pulling;
    bool flushing;
    uint64_t flush_goal; /* by this tag, all that was ready when the flush began has gone */
    int64_t pull_deadline;
    int64_t next_lapse; /* no lock passes earlier, and the timer is set for it */
    struct mr_pacer pacer;
};

/* Whether a queue's message passes the subscription's selector, noLocal and user's rights. */
static inline bool mr_subscription_wants(const struct mr_subscription *subscription,
                                         const struct mr_payload *payload, unsigned delivery_count)
{
    return (!subscription->sink->user_name || mr_sink_may_read(subscription->sink, payload)) &&
           mr_filter_passes(&subscription->filter, payload, delivery_count);
}

/* How many deliveries the subscription can take now. */
static inline size_t mr_subscription_credit_locked(const struct mr_subscription *subscription)
{
    if (!subscription->open || subscription->stalled || subscription->paused)
        return 0;
    if (subscription->unacked.count >= subscription->ration)
        return 0;
    if (subscription->prefetch == 0)
        return subscription->pulling;
    if (subscription->options->auto_settle)
        return SIZE_MAX;
    size_t held = subscription->unacked.held;
    return held < subscription->prefetch ? subscription->prefetch - held : 0;
}

/* Whether any of its queues has a message for it: see mr_dispatch_has_prospects. Hold no lock. */
bool mr_subscription_has_prospects(struct mr_subscription *subscription, bool after_settling);

/*
 * Resumes dispatch from the queues that stopped when the subscription ran out of credit. They are
 * offered the credit one at a time, so that an acknowledgement wakes one queue however many wait.
 */
void mr_subscription_feed_locked(struct mr_subscription *subscription);

void mr_credit_lines_init(struct mr_credit_lines *lines);

/* The lines for a queue's bindings. NULL if memory ran out. */
struct mr_credit_lines *mr_subscription_lines_for(struct mr_subscription *subscription,
                                                  const struct mr_destination *queue);

/* Puts a binding last among those that wait for credit. Hold its subscription's lock. */
void mr_binding_await_credit_locked(struct mr_binding *binding);

/* The binding's queue has had its turn, so what credit is left goes to the next one. */
void mr_subscription_end_offer_locked(struct mr_subscription *subscription,
                                      const struct mr_binding *binding);

/* For the subscription's lane. A queue that is slow to take its turn holds up no other for long. */
void mr_subscription_review_offer(struct mr_subscription *subscription, int64_t now);

/*
 * Makes room in the unacked list. If there may be none, this sets the ration, and so ends credit.
 */
bool mr_subscription_grow_locked(struct mr_subscription *subscription);

static inline bool mr_subscription_reserve_locked(struct mr_subscription *subscription)
{
    return subscription->presettled || mr_unacked_has_room(&subscription->unacked, 1) ||
           mr_subscription_grow_locked(subscription);
}

/* For the subscription's lane. Lifts the ration once memory allows that. */
void mr_subscription_review_ration(struct mr_subscription *subscription, int64_t now);

/* Adds the next tag to the unacked list, in which room is reserved. The caller fills the entry. */
struct mr_entry *mr_subscription_add_unacked_locked(struct mr_subscription *subscription,
                                                    struct mr_destination *destination,
                                                    int64_t now);

void mr_subscription_start_lock_locked(struct mr_subscription *subscription,
                                       struct mr_unacked *unacked, int64_t duration);

/* Which of a message's names are this consumer's own, as mr_delivery_flag bits. */
static inline uint32_t mr_subscription_name_flags(const struct mr_subscription *subscription,
                                                  const struct mr_destination *destination,
                                                  const struct mr_payload *payload)
{
    struct mr_text reply_to = mr_payload_field(payload, MR_FIELD_REPLY_TO);
    bool own_reply_to = reply_to.size && mr_sink_made_name(subscription->sink, reply_to);
    return (own_reply_to ? MR_DELIVERY_OWN_REPLY_TO : 0) |
           (destination->definition.temporary ? MR_DELIVERY_OWN_DESTINATION : 0);
}

/* Gives a delivery its tag, and the names that this consumer should see. */
void mr_subscription_describe_locked(struct mr_subscription *subscription,
                                     const struct mr_destination *destination,
                                     const struct mr_row *row, uint32_t flags,
                                     struct mr_delivery *out);

void mr_subscription_deliver_locked(struct mr_subscription *subscription,
                                    const struct mr_delivery *deliveries, size_t count);

/* ---- stall.c */

/* A delivery found the transport full. `resumes` is the sink's count from before that delivery. */
void mr_subscription_stall_locked(struct mr_subscription *subscription, unsigned resumes);

void mr_subscription_end_stall_locked(struct mr_subscription *subscription);

/* ---- settle.c */

/* Fails the deliveries whose lock has passed. Hold no lock. */
void mr_settle_lapsed(struct mr_subscription *subscription, int64_t now);

/* ---- browser.c */

/* Shows as much as the credit allows. Call from the subscription's lane. */
enum mr_drained mr_browser_advance(struct mr_browser *browser);

/* Takes NULL too. */
void mr_browser_free(struct mr_browser *browser);

#endif
