/* The way in: a queue takes a message itself, and a topic passes it along each of its routes. */

#include <limits.h>
#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/forward.h"
#include "broker/queue/history.h"
#include "broker/queue/intake.h"
#include "broker/queue/load.h"
#include "broker/queue/retained.h"
#include "broker/queue/slow.h"
#include "broker/queue/waits.h"

/* Whether the update's messages may be delivered as soon as they arrive. */
static inline bool is_for_now(const struct mr_update *update, int64_t due)
{
    return !due && !update->atomic;
}

static void stamp(struct mr_shared *shared, struct mr_payload *const *payloads, size_t count,
                  int64_t timestamp)
{
    uint64_t sequence = (uint64_t)mr_sequence_take(&shared->sequence, count);
    for (size_t i = 0; i < count; i++)
        mr_payload_stamp(payloads[i], sequence + i, timestamp);
}

/* Gives the destination the arrival's messages from `next` up to `end`. False without memory. */
static inline bool place_locked(struct mr_update *update, struct mr_destination *destination,
                                struct mr_arrival *arrival, size_t next, size_t end)
{
    if (destination->closed) /* as if they had arrived just before the removal */
        return true;
    if (is_for_now(update, arrival->due))
        next = mr_dispatch_on_arrival_locked(destination, arrival, next, end);
    for (; next < end; next++) {
        struct mr_entry entry;
        mr_destination_entry_locked(destination, arrival->payloads[next], arrival->now, &entry);
        if (!mr_update_place_locked(update, destination, &entry, arrival->due))
            return false;
        arrival->spare_holds[next]--;
    }
    if (is_for_now(update, arrival->due))
        mr_intake_offer_locked(destination);
    return true;
}

static bool pass_on(struct mr_update *update, struct mr_destination *queue,
                    struct mr_arrival *arrival, const struct mr_selector_class *class)
{
    bool placed = true;
    for (size_t first = class->first, end = first; placed && end < class->end; first = ++end) {
        while (end < class->end && mr_route_leads_to(queue, arrival->payloads[end]))
            end++;
        if (end == first)
            continue;
        struct mr_payload *const *payloads = arrival->payloads + first;
        if (is_for_now(update, 0) && mr_intake_lock_for(queue, payloads, end - first)) {
            mr_intake_add_and_unlock(queue, payloads, end - first, arrival->now);
            for (size_t i = first; i < end; i++)
                arrival->spare_holds[i]--;
            continue;
        }
        pthread_mutex_lock(&queue->lock);
        mr_intake_close_locked(queue);
        placed = place_locked(update, queue, arrival, first, end);
        if (queue->flow.pending_message_limit != MR_UNLIMITED)
            mr_slow_limit_count_locked(queue);
        pthread_mutex_unlock(&queue->lock);
    }
    return placed;
}

static bool add_to_history(struct mr_update *update, struct mr_destination *history,
                           struct mr_arrival *arrival, size_t count)
{
    pthread_mutex_lock(&history->lock);
    bool placed = place_locked(update, history, arrival, 0, count);
    mr_history_trim_locked(history);
    pthread_mutex_unlock(&history->lock);
    return placed;
}

/* The topic's lock is held throughout, so that all its subscribers see one order. */
static bool fan_out_locked(struct mr_update *update, struct mr_destination *topic,
                           struct mr_arrival *arrival, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* Nobody may see a persistent message before the durable subscriptions have stored it. */
        update->atomic |= mr_payload_is(arrival->payloads[i], MR_TRAIT_PERSISTENT);
        arrival->spare_holds[i] = INT_MAX; /* leaves room for a browser's or a replay's holds */
        mr_memory_set_holds(arrival->payloads[i], INT_MAX);
    }
    topic->counts.enqueued += count;

    bool placed = !topic->history || add_to_history(update, topic->history, arrival, count);
    const struct mr_selector_class *class =
        mr_selector_index_search(&topic->by_selector, arrival->payloads, count);
    for (; class; class = class->next_found)
        mr_list_each (route, &class->items, struct mr_route, item.node)
            placed = placed && pass_on(update, route->queue, arrival, class);
    return placed;
}

/* As in ActiveMQ, a persistent message is meant to wait for its consumer, and is not advised. */
__attribute__((cold)) static void advise_if_unread_locked(struct mr_destination *destination,
                                                          struct mr_payload *const *payloads,
                                                          size_t count)
{
    enum mr_destination_kind kind = destination->definition.kind;
    if ((kind != MR_KIND_QUEUE && kind != MR_KIND_TOPIC) || destination->route_count > 0 ||
        !mr_list_is_empty(&destination->bindings))
        return;
    for (size_t i = 0; i < count; i++)
        if (!mr_payload_is(payloads[i], MR_TRAIT_PERSISTENT))
            mr_advise(destination->shared,
                      (struct mr_advice){MR_ADVICE_NO_CONSUMER,
                                         .destination = mr_destination_name(destination),
                                         .message = payloads[i]});
}

mr_status mr_route_here(struct mr_update *update, struct mr_destination *destination,
                        struct mr_payload *const *payloads, size_t count, int64_t due)
{
    struct mr_arrival arrival = {payloads, due,
                                 .now = mr_timers_now_coarse(update->shared->timers)};
    int64_t timestamp = mr_timers_wall_coarse(update->shared->timers);

    if (is_for_now(update, due) && mr_intake_lock_for(destination, payloads, count)) {
        stamp(update->shared, payloads, count, timestamp);
        mr_intake_add_and_unlock(destination, payloads, count, arrival.now);
        return MR_OK;
    }

    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    stamp(update->shared, payloads, count, timestamp);
    for (size_t i = 0; i < count; i++)
        arrival.spare_holds[i] = 1;
    if (mr_is_watched(update->shared, MR_ADVICE_NO_CONSUMER) && !due)
        advise_if_unread_locked(destination, payloads, count);
    bool fans_out = destination->definition.kind == MR_KIND_TOPIC && !due;
    mr_status status = fans_out && mr_payload_is(payloads[0], MR_TRAIT_RETAIN)
                           ? mr_retained_set_locked(update, destination, payloads[0])
                           : MR_OK;
    if (status == MR_OK && !(fans_out ? fan_out_locked(update, destination, &arrival, count)
                                      : place_locked(update, destination, &arrival, 0, count)))
        status = mr_out_of_memory();
    pthread_mutex_unlock(&destination->lock);

    size_t freed = 0;
    for (size_t i = 0; i < count; i++)
        if (arrival.spare_holds[i])
            freed += mr_memory_let_go(&update->shared->memory, payloads[i], arrival.spare_holds[i]);
    mr_memory_refund(&update->shared->memory, freed);
    return status;
}

mr_status mr_route(struct mr_update *update, struct mr_destination *destination,
                   struct mr_payload *const *payloads, size_t count, int64_t due)
{
    return mr_destination_forwards(destination)
               ? mr_forward_route(update, destination, payloads, count, due)
               : mr_route_here(update, destination, payloads, count, due);
}

bool mr_route_if_room(struct mr_destination *destination, struct mr_payload *payload)
{
    struct mr_update update = {.shared = destination->shared};
    struct mr_demand demand = {payload, 1, mr_memory_cost(payload), .payloads = &payload,
                               .never_waits = true};
    struct mr_limit limit;
    bool is_wanted = destination->definition.kind != MR_KIND_SUBSCRIBER ||
                     mr_filter_passes(&destination->filter, payload, 1);
    if (!is_wanted || !mr_capacity_admits(destination, &demand, &limit)) {
        mr_payload_release(payload);
        return !is_wanted;
    }
    mr_memory_adopt(&update.shared->memory, &payload, 1);
    mr_status status = mr_route(&update, destination, &payload, 1, 0);
    mr_update_finish(&update);
    return status == MR_OK;
}

bool mr_route_counts_for_topic(const struct mr_route *route)
{
    return route->queue->definition.kind == MR_KIND_SUBSCRIBER &&
           mr_text_equal(mr_destination_name(route->queue), mr_destination_name(route->topic));
}

void mr_counts_add_subscriber(struct mr_destination_counts *topic,
                              const struct mr_destination_counts *subscriber)
{
    topic->consumed += subscriber->consumed;
    topic->delivered_inline += subscriber->delivered_inline;
    topic->delivered_pooled += subscriber->delivered_pooled;
    topic->retried += subscriber->retried;
    topic->dead_lettered += subscriber->dead_lettered;
    topic->expired += subscriber->expired;
    topic->dropped += subscriber->dropped;
    mr_waits_add(&topic->waits, &subscriber->waits);
}

struct mr_route *mr_route_open(struct mr_destination *topic, struct mr_destination *queue)
{
    struct mr_route *route = malloc(sizeof *route);
    if (!route)
        return NULL;
    *route = (struct mr_route){.topic = topic, .queue = queue};
    pthread_mutex_lock(&topic->lock);
    if (!mr_selector_index_add(&topic->by_selector, queue->filter.selector, &route->item)) {
        pthread_mutex_unlock(&topic->lock);
        free(route);
        return NULL;
    }
    route->opened_at = mr_sequence_peek(&topic->shared->sequence);
    mr_load_add_route_locked(topic, queue);
    mr_list_append(&topic->routes, &route->node);
    topic->route_count++;
    pthread_mutex_unlock(&topic->lock);
    return route;
}

void mr_route_await(const struct mr_route *route)
{
    pthread_mutex_lock(&route->topic->lock);
    pthread_mutex_unlock(&route->topic->lock);
}

void mr_route_close(struct mr_route *route)
{
    struct mr_destination *topic = route->topic;
    pthread_mutex_lock(&topic->lock);
    mr_list_remove(&route->node);
    mr_selector_index_remove(&topic->by_selector, &route->item);
    mr_load_remove_route_locked(topic, route->queue);
    topic->route_count--;
    if (mr_route_counts_for_topic(route)) {
        pthread_mutex_lock(&route->queue->lock);
        mr_counts_add_subscriber(&topic->counts, &route->queue->counts);
        pthread_mutex_unlock(&route->queue->lock);
    }
    pthread_mutex_unlock(&topic->lock);
    free(route);
}
