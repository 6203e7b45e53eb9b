/* A subscription's side of a delivery: its credit, its tags and its unacked list. */
#include <stdlib.h>

#include "broker/queue/direct.h"

enum {
    OFFER_MS = 50,
    RATION_MS = 1000
};

void mr_credit_lines_init(struct mr_credit_lines *lines)
{
    *lines = (struct mr_credit_lines){0};
    mr_list_init(&lines->for_pool.bindings);
    mr_list_init(&lines->for_inline.bindings);
}

static struct mr_credit_lines *open_lines(struct mr_credit_lines *lines, const mr_executor *pool)
{
    for (; lines->pool && lines->pool != pool; lines = lines->next) {
        if (lines->next)
            continue;
        lines->next = malloc(sizeof *lines);
        if (!lines->next)
            return NULL;
        mr_credit_lines_init(lines->next);
    }
    lines->pool = pool;
    return lines;
}

struct mr_credit_lines *mr_subscription_lines_for(struct mr_subscription *subscription,
                                                  const struct mr_destination *queue)
{
    mr_subscription_lock(subscription);
    struct mr_credit_lines *lines = open_lines(&subscription->without_credit, queue->lane.executor);
    pthread_mutex_unlock(&subscription->lock);
    return lines;
}

void mr_binding_await_credit_locked(struct mr_binding *binding)
{
    struct mr_credit_lines *lines = binding->lines;
    struct mr_credit_line *line =
        binding->mode == MR_POOLED ? &lines->for_pool : &lines->for_inline;
    mr_list_append(&line->bindings, &binding->credit_node);
}

static void time_offer_locked(struct mr_subscription *subscription, int64_t ends)
{
    subscription->offer_is_timed = true;
    mr_timer_set(subscription->sink->shared->timers, &subscription->timer, ends);
}

static void offer_locked(struct mr_subscription *subscription, struct mr_credit_line *line)
{
    struct mr_binding *first = mr_list_first(&line->bindings, struct mr_binding, credit_node);
    if (!first || line->offered_to)
        return;
    bool others_wait = first->credit_node.next != &line->bindings;
    mr_binding_credit(first, others_wait);
    if (!others_wait)
        return;
    line->offered_to = first;
    line->offer_ends = mr_timers_now_coarse(subscription->sink->shared->timers) + OFFER_MS;
    if (!subscription->offer_is_timed)
        time_offer_locked(subscription, line->offer_ends);
}

void mr_subscription_feed_locked(struct mr_subscription *subscription)
{
    if (mr_subscription_credit_locked(subscription) == 0)
        return;
    struct mr_credit_lines *lines = &subscription->without_credit;
    do {
        offer_locked(subscription, &lines->for_pool);
        offer_locked(subscription, &lines->for_inline);
    } while ((lines = lines->next));
    if (subscription->browser)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
}

void mr_subscription_end_offer_locked(struct mr_subscription *subscription,
                                      const struct mr_binding *binding)
{
    /* Its mode may have changed since the offer. */
    struct mr_credit_line *both[] = {&binding->lines->for_pool, &binding->lines->for_inline};
    for (size_t i = 0; i < 2; i++) {
        if (both[i]->offered_to != binding)
            continue;
        both[i]->offered_to = NULL;
        if (mr_subscription_credit_locked(subscription) > 0)
            offer_locked(subscription, both[i]);
    }
}

static void review_offer_locked(struct mr_subscription *subscription, struct mr_credit_line *line,
                                int64_t now)
{
    if (!line->offered_to)
        return;
    if (subscription->open && now < line->offer_ends) {
        time_offer_locked(subscription, line->offer_ends);
        return;
    }
    line->offered_to = NULL;
    if (mr_subscription_credit_locked(subscription) == 0)
        return;
    mr_list_each (binding, &line->bindings, struct mr_binding, credit_node)
        mr_binding_credit(binding, false);
}

void mr_subscription_review_offer(struct mr_subscription *subscription, int64_t now)
{
    mr_subscription_lock(subscription);
    subscription->offer_is_timed = false;
    struct mr_credit_lines *lines = &subscription->without_credit;
    do {
        review_offer_locked(subscription, &lines->for_pool, now);
        review_offer_locked(subscription, &lines->for_inline, now);
    } while ((lines = lines->next));
    pthread_mutex_unlock(&subscription->lock);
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

bool mr_subscription_grow_locked(struct mr_subscription *subscription)
{
    static struct mr_log_gate gate;
    struct mr_shared *shared = subscription->sink->shared;
    struct mr_unacked_list *list = &subscription->unacked;
    if (mr_unacked_is_crowded(list) &&
        !mr_memory_has_room_for_deliveries(&shared->memory, list->count)) {
        subscription->ration = list->count;
        mr_timer_set(shared->timers, &subscription->timer,
                     mr_timers_now(shared->timers) + RATION_MS);
        if (mr_log_gate_pass(&gate))
            mr_log(MR_LOG_WARNING,
                   "unacknowledged messages have their share of memoryLimit, so a consumer at %s "
                   "that holds %zu gets more only as it acknowledges",
                   subscription->sink->address, list->count);
        return false;
    }
    if (!mr_unacked_grow(list, 1))
        return false;
    mr_unacked_charge(list, &shared->memory);
    return true;
}

void mr_subscription_review_ration(struct mr_subscription *subscription, int64_t now)
{
    struct mr_shared *shared = subscription->sink->shared;
    mr_subscription_lock(subscription);
    bool is_rationed = subscription->open && subscription->ration != SIZE_MAX;
    if (is_rationed && mr_memory_has_room_for_deliveries(&shared->memory, subscription->ration)) {
        subscription->ration = SIZE_MAX;
        mr_subscription_feed_locked(subscription);
    } else if (is_rationed) {
        mr_timer_set(shared->timers, &subscription->timer, now + RATION_MS);
    }
    pthread_mutex_unlock(&subscription->lock);
}

struct mr_entry *mr_subscription_add_unacked_locked(struct mr_subscription *subscription,
                                                    struct mr_destination *destination, int64_t now)
{
    struct mr_unacked *unacked = mr_unacked_append(&subscription->unacked);
    unacked->destination = destination;
    unacked->tag = subscription->last_tag + 1;
    unacked->delivered_at = now;
    unacked->deadline = MR_NEVER;
    unacked->received = unacked->extended = unacked->gone = false;
    if (destination && subscription->options->lock_duration)
        mr_subscription_start_lock_locked(subscription, unacked,
                                          subscription->options->lock_duration);
    return &unacked->entry;
}

void mr_subscription_describe_locked(struct mr_subscription *subscription,
                                     const struct mr_destination *destination,
                                     const struct mr_row *row, uint32_t flags,
                                     struct mr_delivery *out)
{
    bool is_copy =
        destination->definition.kind == MR_KIND_QUEUE && mr_was_sent_to_topic(row->payload);
    if (subscription->options->auto_settle && !subscription->presettled)
        flags |= MR_DELIVERY_SETTLE_WHEN_SENT;
    subscription->batched++;
    *out = (struct mr_delivery){
        .payload = row->payload,
        .via = is_copy ? destination->name : NULL,
        .tag = ++subscription->last_tag,
        .arrived = row->arrived,
        .count = row->deliveries,
        .flags = flags | mr_subscription_name_flags(subscription, destination, row->payload),
    };
}

void mr_subscription_deliver_locked(struct mr_subscription *subscription,
                                    const struct mr_delivery *deliveries, size_t count)
{
    struct mr_sink *sink = subscription->sink;
    subscription->pulling = false;
    subscription->batched = 0;
    unsigned resumes = atomic_load_explicit(&sink->resumes, memory_order_relaxed);
    if (!sink->events->deliver(sink->context, subscription->options->consumer, deliveries, count))
        mr_subscription_stall_locked(subscription, resumes);
}
