/* A subscription's life, and the requests that change its credit. */
#include "broker/queue/subscription.h"

#include <stdlib.h>

#include "broker/queue/direct.h"
#include "broker/queue/dispatch.h"

enum {
    RECHECK_MS = 5
};

bool mr_subscription_has_prospects(struct mr_subscription *subscription, bool after_settling)
{
    bool prospects = false;
    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node)
        prospects = prospects || mr_dispatch_has_prospects(binding, after_settling);
    pthread_mutex_unlock(&subscription->bindings_lock);
    return prospects;
}

static bool pull_is_over_locked(const struct mr_subscription *subscription, int64_t now)
{
    return subscription->open && subscription->pulling && subscription->pull_deadline <= now;
}

/* A pull finds nothing only if nothing is there; a message on its way is worth the wait. */
static void end_pull_if_over(struct mr_subscription *subscription, int64_t now)
{
    struct mr_sink *sink = subscription->sink;
    mr_subscription_lock(subscription);
    bool over = pull_is_over_locked(subscription, now);
    bool paused = subscription->paused;
    uint64_t last_tag = subscription->last_tag;
    pthread_mutex_unlock(&subscription->lock);
    bool nothing_there = over && (paused || !mr_subscription_has_prospects(subscription, false));

    mr_subscription_lock(subscription);
    if (nothing_there && last_tag == subscription->last_tag &&
        pull_is_over_locked(subscription, now)) {
        subscription->pulling = false;
        sink->events->end(sink->context, subscription->options->consumer);
    } else if (subscription->open && subscription->pulling &&
               subscription->pull_deadline != MR_NEVER) {
        int64_t deadline = subscription->pull_deadline;
        mr_timer_set(sink->shared->timers, &subscription->timer,
                     deadline > now ? deadline : now + RECHECK_MS);
    }
    pthread_mutex_unlock(&subscription->lock);
}

/* The goal ends a flush although other senders keep the queues from ever being empty. */
static void end_flush_if_over(struct mr_subscription *subscription, int64_t now)
{
    struct mr_sink *sink = subscription->sink;
    mr_subscription_lock(subscription);
    bool flushing = subscription->open && subscription->flushing;
    pthread_mutex_unlock(&subscription->lock);
    if (!flushing)
        return;
    bool prospects = mr_subscription_has_prospects(subscription, true);

    mr_subscription_lock(subscription);
    subscription->flushing =
        prospects && !subscription->paused && subscription->last_tag < subscription->flush_goal;
    if (subscription->open && subscription->flushing)
        mr_timer_set(sink->shared->timers, &subscription->timer, now + RECHECK_MS);
    else if (subscription->open)
        sink->events->end(sink->context, subscription->options->consumer);
    pthread_mutex_unlock(&subscription->lock);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_subscription *subscription = mr_container_of(lane, struct mr_subscription, lane);
    if (subscription->browser)
        return mr_browser_advance(subscription->browser);
    int64_t now = mr_timers_now(subscription->sink->shared->timers);
    mr_subscription_review_offer(subscription, now);
    mr_subscription_review_ration(subscription, now);
    end_pull_if_over(subscription, now);
    end_flush_if_over(subscription, now);
    if (subscription->options->lock_duration)
        mr_settle_lapsed(subscription, now);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_subscription *subscription = mr_container_of(lane, struct mr_subscription, lane);
    mr_browser_free(subscription->browser);
    mr_unacked_free(&subscription->unacked, &subscription->sink->shared->memory);
    mr_memory_remove_selector(&subscription->sink->shared->memory,
                              mr_selector_size(subscription->filter.selector));
    mr_selector_free(subscription->filter.selector);
    free(subscription->options);
    for (struct mr_credit_lines *lines = subscription->without_credit.next, *next; lines;
         lines = next) {
        next = lines->next;
        free(lines);
    }
    pthread_mutex_destroy(&subscription->bindings_lock);
    mr_lane_release(&subscription->sink->lane);
    pthread_mutex_destroy(&subscription->lock);
    free(subscription);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};

static mr_status take_options(struct mr_subscription *subscription,
                              const struct mr_subscribe_options *options)
{
    const struct mr_sink *sink = subscription->sink;
    subscription->options = mr_subscribe_options_copy(options);
    /* A direct delivery that has to be recorded must find room. */
    if (!subscription->options ||
        (options->takes_direct && !mr_unacked_reserve(&subscription->unacked, 1)))
        return mr_out_of_memory();
    subscription->filter.not_from_sender = options->no_local ? sink->number : 0;
    if (!options->selector)
        return MR_OK;
    struct mr_shared *shared = sink->shared;
    mr_status status = mr_selector_compile(mr_text_of(options->selector),
                                           (unsigned)shared->options.max_selector_depth,
                                           &subscription->filter.selector);
    size_t size = mr_selector_size(subscription->filter.selector);
    if (mr_memory_add_selector(&shared->memory, size))
        return status;
    return mr_shared_refuse(shared,
                            mr_fail(MR_ELIMIT,
                                    "this selector takes %zu bytes, and large selectors would pass "
                                    "their share of the broker's memoryLimit (%zu bytes)",
                                    size, (size_t)shared->memory.limit));
}

mr_status mr_subscription_create(struct mr_sink *sink, const struct mr_subscribe_options *options,
                                 bool topics_only, struct mr_subscription **out)
{
    struct mr_subscription *subscription = malloc(sizeof *subscription);
    if (!subscription)
        return mr_out_of_memory();
    *subscription = (struct mr_subscription){
        .sink = sink,
        .number = (uint32_t)(mr_shared_next_number(sink->shared) % UINT32_MAX) + 1,
        .presettled =
            options->auto_settle && (options->browse || (topics_only && !options->durable_name)),
        .bindings_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .prefetch = (size_t)options->prefetch,
        .ration = SIZE_MAX,
        .next_lapse = MR_NEVER,
    };
    mr_lane_retain(&sink->lane);
    mr_lane_init(&subscription->lane, &lane_kind, sink->shared->housekeeper);
    mr_timer_init(&subscription->timer, &subscription->lane);
    mr_waiter_init(&subscription->pacer.waiter, &subscription->lane);
    mr_list_init(&subscription->bindings);
    mr_list_init(&subscription->stalled_node);
    mr_credit_lines_init(&subscription->without_credit);

    mr_status status = take_options(subscription, options);
    if (status == MR_OK)
        *out = subscription;
    else
        mr_lane_release(&subscription->lane);
    return status;
}

bool mr_subscription_holds_any(struct mr_subscription *subscription)
{
    mr_subscription_lock(subscription);
    bool holds = subscription->unacked.count > 0 || subscription->in_transactions > 0;
    pthread_mutex_unlock(&subscription->lock);
    return holds;
}

void mr_subscription_count_transaction(struct mr_subscription *subscription, int change)
{
    subscription->in_transactions += (size_t)change;
}

void mr_subscription_retain(struct mr_subscription *subscription)
{
    mr_lane_retain(&subscription->lane);
}

void mr_subscription_release(struct mr_subscription *subscription)
{
    mr_lane_release(&subscription->lane);
}

const struct mr_subscribe_options *
mr_subscription_options(const struct mr_subscription *subscription)
{
    return subscription->options;
}

struct mr_sink *mr_subscription_sink(const struct mr_subscription *subscription)
{
    return subscription->sink;
}

void mr_subscription_start(struct mr_subscription *subscription)
{
    mr_subscription_lock(subscription);
    subscription->open = !subscription->stopped;
    mr_subscription_feed_locked(subscription);
    if (subscription->open && (subscription->pulling || subscription->flushing))
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&subscription->lock);
}

static void stop_locked(struct mr_subscription *subscription)
{
    struct mr_shared *shared = subscription->sink->shared;
    subscription->open = false;
    subscription->stopped = true;
    mr_subscription_end_stall_locked(subscription);
    mr_timer_cancel(shared->timers, &subscription->timer);
    if (mr_pace_resume_locked(&subscription->pacer))
        mr_pace_pass_on_locked(&subscription->pacer, shared);
}

void mr_subscription_stop(struct mr_subscription *subscription)
{
    mr_subscription_lock(subscription);
    stop_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

size_t mr_subscription_return_all(struct mr_subscription *subscription, struct mr_update *update,
                                  uint64_t last_seen)
{
    mr_subscription_lock(subscription);
    stop_locked(subscription);
    struct mr_unacked_list list = subscription->unacked;
    subscription->unacked = (struct mr_unacked_list){0};
    pthread_mutex_unlock(&subscription->lock);

    size_t count = list.count;
    for (struct mr_unacked *unacked = mr_unacked_from(&list, 0); unacked;
         unacked = mr_unacked_next(&list, unacked)) {
        unacked->entry.row.deliveries -= unacked->tag > last_seen;
        /* A topic's subscriber has taken what was shed, and the rows are dropped with its queue. */
        if (!unacked->entry.row.payload && unacked->destination &&
            unacked->destination->definition.kind == MR_KIND_SUBSCRIBER)
            mr_settle_unacked(NULL, unacked, 1, MR_CONSUMED);
        else
            mr_settle_unacked(update, unacked, 1, MR_RELEASED);
    }
    mr_unacked_free(&list, &update->shared->memory);
    return count;
}

void mr_subscription_set_prefetch(struct mr_subscription *subscription, size_t prefetch)
{
    mr_subscription_lock(subscription);
    subscription->prefetch = prefetch;
    subscription->pulling = false;
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

void mr_subscription_set_no_local(struct mr_subscription *subscription, bool no_local)
{
    uint64_t sender = no_local ? subscription->sink->number : 0;
    pthread_mutex_lock(&subscription->bindings_lock);
    subscription->filter.not_from_sender = sender;
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node)
        if (binding->destination->definition.kind != MR_KIND_QUEUE)
            binding->destination->filter.not_from_sender = sender;
    pthread_mutex_unlock(&subscription->bindings_lock);
}

void mr_subscription_pull(struct mr_subscription *subscription, int64_t timeout)
{
    struct mr_timers *timers = subscription->sink->shared->timers;
    mr_subscription_lock(subscription);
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

void mr_subscription_pause(struct mr_subscription *subscription, bool paused)
{
    mr_subscription_lock(subscription);
    subscription->paused = paused;
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

/* New messages can overtake those that are ready only by priority, or from another queue. */
void mr_subscription_flush(struct mr_subscription *subscription)
{
    uint64_t ready = 0;
    size_t queues = 0;
    bool by_priority = false;
    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node) {
        struct mr_destination *queue = binding->destination;
        pthread_mutex_lock(&queue->lock);
        mr_intake_close_locked(queue);
        ready += mr_backlog_length(&queue->ready);
        by_priority |= queue->flow.prioritized_messages;
        pthread_mutex_unlock(&queue->lock);
        queues++;
    }
    pthread_mutex_unlock(&subscription->bindings_lock);

    mr_subscription_lock(subscription);
    subscription->flushing = true;
    subscription->flush_goal =
        ready > 0 && (by_priority || queues > 1) ? UINT64_MAX : subscription->last_tag + ready;
    mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&subscription->lock);
}

void mr_subscription_rewind(struct mr_subscription *subscription)
{
    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node) {
        pthread_mutex_lock(&binding->destination->lock);
        mr_bindings_rewind_locked(binding->destination, MR_FIRST_KEY);
        pthread_mutex_unlock(&binding->destination->lock);
    }
    pthread_mutex_unlock(&subscription->bindings_lock);
}
