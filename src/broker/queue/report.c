/* What can be asked of a destination or a subscription. Each is copied under its own lock. */
#include <stdio.h>

#include "broker/queue/direct.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/forward.h"
#include "broker/queue/load.h"
#include "broker/queue/oldest.h"
#include "broker/queue/retained.h"
#include "exec/budget.h"

static int64_t age_of(const struct mr_shared *shared, int64_t time)
{
    int64_t age = time == MR_NEVER ? 0 : mr_timers_now(shared->timers) - time;
    return age > 0 ? age : 0;
}

static void add_contents_locked(struct mr_destination_report *report,
                                struct mr_destination *destination)
{
    report->depth += mr_backlog_length(&destination->ready);
    report->delayed += mr_backlog_length(&destination->delayed);
    report->paged += destination->ready.paged + destination->delayed.paged;
    report->in_flight += destination->in_flight;
    report->memory_used += mr_destination_bytes(destination) + destination->lag.excused_bytes;
    int64_t age = age_of(destination->shared, mr_oldest_arrival_locked(destination));
    report->oldest_age = age > report->oldest_age ? age : report->oldest_age;
}

static void add_subscribers_locked(struct mr_destination_report *report,
                                   struct mr_destination *topic)
{
    mr_list_each (route, &topic->routes, struct mr_route, node) {
        struct mr_destination *queue = route->queue;
        pthread_mutex_lock(&queue->lock);
        report->consumers +=
            queue->definition.kind != MR_KIND_QUEUE && !mr_list_is_empty(&queue->bindings);
        if (mr_route_counts_for_topic(route)) {
            mr_intake_close_locked(queue);
            add_contents_locked(report, queue);
            mr_counts_add_subscriber(&report->counts, &queue->counts);
        }
        pthread_mutex_unlock(&queue->lock);
    }
}

void mr_destination_report(struct mr_destination *destination, struct mr_destination_report *out)
{
    mr_destination_lock_totals(destination);
    *out = (struct mr_destination_report){
        .name = destination->name->text,
        .client_id = destination->definition.stored.client_id,
        .durable_name = destination->definition.stored.durable_name,
        .pool = mr_executor_name(destination->lane.executor),
        .topic = destination->definition.kind != MR_KIND_QUEUE,
        .paused = destination->paused,
        .optimized_dispatch = destination->flow.optimized_dispatch,
        .memory_limit = destination->limit,
        .blocked_producers = destination->blocked_producers,
        .counts = destination->counts,
    };
    for (int mode = 0; mode < MR_MODES; mode++)
        out->consumers += destination->bindings_in[mode];
    add_contents_locked(out, destination);
    add_subscribers_locked(out, destination);
    pthread_mutex_unlock(&destination->lock);
}

void mr_destination_total_counts_locked(struct mr_destination *destination)
{
    if (destination->definition.kind == MR_KIND_TOPIC) /* it has its former subscribers' counts */
        return;
    struct mr_shared *shared = destination->shared;
    const struct mr_destination_counts *counts = &destination->counts;
    shared->consumed += counts->consumed - destination->totalled.consumed;
    shared->retried += counts->retried - destination->totalled.retried;
    shared->dead_lettered += counts->dead_lettered - destination->totalled.dead_lettered;
    destination->totalled.consumed = counts->consumed;
    destination->totalled.retried = counts->retried;
    destination->totalled.dead_lettered = counts->dead_lettered;
}

void mr_destination_add_to_totals(struct mr_destination *destination, struct mr_totals *totals)
{
    mr_destination_lock_totals(destination);
    totals->depth += mr_backlog_length(&destination->ready);
    totals->delayed += mr_backlog_length(&destination->delayed);
    totals->in_flight += destination->in_flight;
    mr_destination_total_counts_locked(destination);
    pthread_mutex_unlock(&destination->lock);
}

bool mr_destination_has_consumer(struct mr_destination *destination)
{
    return mr_destination_forwards(destination) ? mr_forward_has_consumer(destination)
                                                : mr_destination_has_consumer_here(destination);
}

bool mr_destination_has_consumer_here(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    bool found = !mr_list_is_empty(&destination->bindings);
    mr_list_each (route, &destination->routes, struct mr_route, node) {
        if (found)
            break;
        pthread_mutex_lock(&route->queue->lock);
        found = !mr_list_is_empty(&route->queue->bindings);
        pthread_mutex_unlock(&route->queue->lock);
    }
    pthread_mutex_unlock(&destination->lock);
    return found;
}

static uint64_t messages_locked(const struct mr_destination *destination)
{
    return mr_backlog_length(&destination->ready) + mr_backlog_length(&destination->delayed) +
           destination->in_flight;
}

uint64_t mr_destination_load(struct mr_destination *destination, mr_executor **pool)
{
    mr_destination_lock_totals(destination);
    uint64_t messages = messages_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    *pool = destination->lane.executor;
    return messages;
}

uint64_t mr_destination_idle_stamp(struct mr_destination *destination)
{
    mr_destination_lock_totals(destination);
    struct mr_payload *retained = mr_retained_get_locked(destination, NULL);
    mr_payload_release(retained);
    bool idle = !retained && destination->pins == 0 && !destination->paused &&
                messages_locked(destination) == 0 &&
                (!destination->history || mr_destination_bytes(destination->history) == 0);
    uint64_t stamp = idle ? 1 + destination->counts.enqueued : 0;
    pthread_mutex_unlock(&destination->lock);
    return stamp;
}

void mr_destination_count_blocked(struct mr_destination *destination, int producers)
{
    destination->blocked_producers += (size_t)producers;
}

bool mr_destination_has_blocked(const struct mr_destination *destination)
{
    return destination->blocked_producers > 0;
}

void mr_destination_count_orphans(struct mr_destination *destination, int orphans)
{
    destination->orphans += (size_t)orphans;
}

bool mr_destination_has_orphans(const struct mr_destination *destination)
{
    return destination->orphans > 0;
}

void mr_destination_count_timeout(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    destination->counts.send_timeouts++;
    pthread_mutex_unlock(&destination->lock);
}

/* Hold the subscription's bindings_lock. */
static void add_dispatch_choices(struct mr_consumer_report *report,
                                 struct mr_subscription *subscription)
{
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node) {
        struct mr_destination *queue = binding->destination;
        pthread_mutex_lock(&queue->lock);
        mr_load_note_backlog_locked(queue); /* its lane does not run while nobody has credit */
        if (binding->is_automatic && binding->mode == MR_POOLED)
            report->dispatch_cost = queue->load.cost;
        report->dispatch_moves += binding->moves;
        pthread_mutex_unlock(&queue->lock);
    }
}

void mr_subscription_report(struct mr_subscription *subscription, struct mr_consumer_report *out)
{
    const struct mr_subscribe_options *options = subscription->options;
    struct mr_destination_report source = {.pool = ""};
    pthread_mutex_lock(&subscription->bindings_lock);
    const struct mr_binding *first =
        mr_list_first(&subscription->bindings, struct mr_binding, subscription_node);
    if (first) /* the first queue stands for all that the subscription reads from */
        mr_destination_report(first->destination, &source);
    (void)snprintf(out->pool, sizeof out->pool, "%s", source.pool);
    add_dispatch_choices(out, subscription);
    pthread_mutex_unlock(&subscription->bindings_lock);

    out->label = options->label;
    out->destination = options->destination;
    out->selector = options->selector;
    out->durable_name = options->durable_name;
    out->dispatch_inline = options->dispatch_inline;
    out->dispatch_auto = options->dispatch_auto;
    out->listener_auto = options->listener_budget != NULL;
    out->optimized_dispatch = source.optimized_dispatch;
    out->listener_inline = options->listener_inline;
    out->exclusive = options->exclusive;
    out->browser = options->browse;
    out->auto_settle = options->auto_settle;
    out->pending = source.topic ? source.depth : 0;
    out->has_ready = mr_subscription_has_prospects(subscription, true);

    mr_subscription_lock(subscription);
    const struct mr_unacked *oldest = mr_unacked_from(&subscription->unacked, 0);
    const struct mr_shared *shared = subscription->sink->shared;
    int64_t held_since = oldest ? oldest->delivered_at : MR_NEVER;
    out->oldest_in_flight_age = age_of(shared, held_since);
    out->silence = age_of(shared, subscription->settled_at > held_since ? subscription->settled_at
                                                                        : held_since);
    if (options->listener_budget && subscription->open) {
        out->listener_moves = options->listener_budget->moves;
        out->slow_call = options->listener_budget->slow_call / 1000;
        out->running_call = mr_budget_overrun(options->listener_budget) / 1000;
    }
    out->stalled = subscription->stalled;
    out->paused = subscription->paused;
    out->prefetch = (int64_t)subscription->prefetch;
    out->in_flight = subscription->unacked.count;
    out->delivered = subscription->last_tag;
    pthread_mutex_unlock(&subscription->lock);
}
