/* A subscription's side of a delivery: its credit, its tags and its unacked list. */
#include "broker/queue/subscription.h"

void mr_subscription_feed_locked(struct mr_subscription *subscription)
{
    if (mr_subscription_credit_locked(subscription) == 0)
        return;
    mr_list_each (binding, &subscription->without_credit, struct mr_binding, credit_node)
        mr_binding_credit(binding);
    if (subscription->browser)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
}

void mr_subscription_start_lock_locked(struct mr_subscription *subscription,
                                       struct mr_unacked *unacked, int64_t duration)
{
    struct mr_timers *timers = subscription->sink->shared->timers;
    unacked->deadline = mr_time_after(mr_timers_now(timers), duration);
    if (unacked->deadline < subscription->next_lapse) {
        subscription->next_lapse = unacked->deadline;
        mr_timer_set(timers, &subscription->timer, unacked->deadline);
    }
}

struct mr_entry *mr_subscription_add_unacked_locked(struct mr_subscription *subscription,
                                                    struct mr_destination *destination)
{
    struct mr_unacked *unacked = mr_unacked_append(&subscription->unacked);
    unacked->destination = destination;
    unacked->tag = subscription->last_tag + 1;
    unacked->deadline = MR_NEVER;
    unacked->received = unacked->extended = unacked->gone = false;
    if (destination && subscription->options->lock_duration)
        mr_subscription_start_lock_locked(subscription, unacked,
                                          subscription->options->lock_duration);
    return &unacked->entry;
}

struct mr_delivery mr_subscription_describe_locked(struct mr_subscription *subscription,
                                                   const struct mr_destination *destination,
                                                   const struct mr_row *row, uint32_t flags)
{
    bool is_copy =
        destination->definition.kind == MR_KIND_QUEUE && mr_was_sent_to_topic(row->payload);
    if (subscription->options->auto_settle && !subscription->presettled)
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
    struct mr_sink *sink = subscription->sink;
    subscription->pulling = false;
    subscription->stalled =
        !sink->events->deliver(sink->context, subscription->options->consumer, deliveries, count);
}
