#include "broker/subscription.h"

#include <stdlib.h>

#include "broker/browser.h"
#include "broker/dispatch.h"
#include "broker/interest.h"
#include "broker/settle.h"
#include "message/selector.h"

enum {
    PULL_RECHECK_MS = 5
};

static bool has_prospects(struct mr_subscription *subscription)
{
    struct mr_core *core = subscription->peer->core;
    pthread_mutex_lock(&core->lock);
    bool prospects =
        subscription->collector && mr_dispatch_has_prospects(&subscription->collector_binding);
    if (subscription->interest) {
        mr_list_each (attachment, &subscription->interest->attachments, struct mr_attachment, node)
            prospects = prospects || (attachment->destination->kind == MR_KIND_QUEUE &&
                                      mr_dispatch_has_prospects(&attachment->binding));
    }
    pthread_mutex_unlock(&core->lock);
    return prospects;
}

static bool pull_is_over_locked(const struct mr_subscription *subscription, int64_t now)
{
    return subscription->open && subscription->pulling && subscription->pull_deadline <= now;
}

/* A pull finds nothing only if nothing is there; a message on its way is worth the wait. */
static void end_pull_if_over(struct mr_subscription *subscription, int64_t now)
{
    struct mr_peer *peer = subscription->peer;
    pthread_mutex_lock(&subscription->lock);
    bool over = pull_is_over_locked(subscription, now);
    uint64_t last_tag = subscription->last_tag;
    pthread_mutex_unlock(&subscription->lock);
    bool nothing_there = over && !has_prospects(subscription);

    pthread_mutex_lock(&subscription->lock);
    if (nothing_there && last_tag == subscription->last_tag &&
        pull_is_over_locked(subscription, now)) {
        subscription->pulling = false;
        peer->events->end(peer->context, subscription->consumer);
    } else if (subscription->open && subscription->pulling &&
               subscription->pull_deadline != MR_NEVER) {
        int64_t deadline = subscription->pull_deadline;
        mr_timer_set(peer->core->timers, &subscription->timer,
                     deadline > now ? deadline : now + PULL_RECHECK_MS);
    }
    pthread_mutex_unlock(&subscription->lock);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_subscription *subscription = mr_container_of(lane, struct mr_subscription, lane);
    if (subscription->browser)
        return mr_browser_advance(subscription->browser);
    int64_t now = mr_timers_now(subscription->peer->core->timers);
    end_pull_if_over(subscription, now);
    if (subscription->lock_duration)
        mr_settle_lapsed(subscription, now);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_subscription *subscription = mr_container_of(lane, struct mr_subscription, lane);
    mr_browser_free(subscription->browser);
    mr_ledger_free(&subscription->ledger);
    mr_selector_free(subscription->filter.selector);
    free(subscription->names);
    free(subscription->selector);
    free(subscription->label);
    free(subscription->durable_name);
    mr_lane_release(&subscription->peer->lane);
    pthread_mutex_destroy(&subscription->lock);
    free(subscription);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};

struct mr_subscription *mr_subscription_create(struct mr_peer *peer)
{
    struct mr_subscription *subscription = malloc(sizeof *subscription);
    if (!subscription)
        return NULL;
    *subscription = (struct mr_subscription){
        .peer = peer, .lock = PTHREAD_MUTEX_INITIALIZER, .next_lapse = MR_NEVER};
    mr_lane_retain(&peer->lane);
    mr_lane_init(&subscription->lane, &lane_kind, peer->core->attendant);
    mr_timer_init(&subscription->timer, &subscription->lane);
    mr_list_init(&subscription->starved);
    return subscription;
}

void mr_subscription_feed_locked(struct mr_subscription *subscription)
{
    if (mr_subscription_credit_locked(subscription) == 0)
        return;
    mr_list_each (binding, &subscription->starved, struct mr_binding, starved_node)
        mr_binding_revive(binding);
    if (subscription->browser)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
}

void mr_subscription_set_prefetch(struct mr_subscription *subscription, size_t prefetch)
{
    mr_call_lock_ledger(subscription);
    subscription->prefetch = prefetch;
    subscription->pulling = false;
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

void mr_subscription_pull(struct mr_subscription *subscription, int64_t timeout)
{
    struct mr_timers *timers = subscription->peer->core->timers;
    pthread_mutex_lock(&subscription->lock);
    if (subscription->prefetch == 0) {
        subscription->pulling = true;
        subscription->pull_deadline =
            timeout < 0 ? MR_NEVER : mr_time_after(mr_timers_now(timers), timeout);
        mr_subscription_feed_locked(subscription);
        if (timeout >= 0)
            mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    }
    pthread_mutex_unlock(&subscription->lock);
}

void mr_subscription_resume(struct mr_subscription *subscription)
{
    pthread_mutex_lock(&subscription->lock);
    subscription->stalled = false;
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

static bool may_read(struct mr_peer *peer, struct mr_text text)
{
    struct mr_name name;
    if (!mr_name_split(text, &name))
        return false;
    pthread_mutex_lock(&peer->user_lock);
    bool may = name.scope != MR_SCOPE_PUBLIC || mr_user_may(peer->user, MR_RIGHT_READ, &name);
    pthread_mutex_unlock(&peer->user_lock);
    return may;
}

static bool was_sent_to_topic(const struct mr_payload *payload)
{
    return mr_text_starts(mr_payload_field(payload, MR_FIELD_DESTINATION), MR_TEXT("/topic/"));
}

bool mr_subscription_may_read(const struct mr_subscription *subscription,
                              const struct mr_payload *payload)
{
    /* A dead letter or a virtual topic's copy is no more public than where it came from. */
    struct mr_peer *peer = subscription->peer;
    if (mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) &&
        !may_read(peer, mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION)))
        return false;
    return !was_sent_to_topic(payload) ||
           may_read(peer, mr_payload_field(payload, MR_FIELD_DESTINATION));
}

struct mr_entry *mr_subscription_borrow_locked(struct mr_subscription *subscription,
                                               struct mr_destination *destination)
{
    struct mr_loan *loan = mr_ledger_append(&subscription->ledger);
    loan->destination = destination;
    loan->tag = subscription->last_tag + 1;
    loan->deadline = MR_NEVER;
    loan->received = loan->extended = loan->gone = false;
    if (destination && subscription->lock_duration)
        mr_settle_start_lock_locked(subscription, loan, subscription->lock_duration);
    return &loan->entry;
}

struct mr_delivery mr_subscription_describe_locked(struct mr_subscription *subscription,
                                                   const struct mr_destination *destination,
                                                   const struct mr_row *row, uint32_t flags)
{
    bool is_copy = destination->kind == MR_KIND_QUEUE && was_sent_to_topic(row->payload);
    if (subscription->auto_settle && !subscription->presettled)
        flags |= MR_DELIVERY_SETTLE_WHEN_SENT;
    return (struct mr_delivery){
        .payload = row->payload,
        .via = is_copy ? destination->name : NULL,
        .tag = ++subscription->last_tag,
        .count = row->deliveries,
        .flags = flags | mr_subscription_name_flags(subscription, destination, row->payload),
    };
}

void mr_subscription_deliver_locked(struct mr_subscription *subscription,
                                    const struct mr_delivery *deliveries, size_t count)
{
    struct mr_peer *peer = subscription->peer;
    subscription->pulling = false;
    subscription->stalled =
        !peer->events->deliver(peer->context, subscription->consumer, deliveries, count);
}
