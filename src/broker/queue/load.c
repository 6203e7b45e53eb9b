#include "broker/queue/load.h"

#include "broker/queue/direct.h"
#include "broker/queue/dispatch.h"

static enum mr_dispatch_cost cost_of(const struct mr_load *load)
{
    if (load->wide_topics > 0)
        return MR_COST_FAN_OUT;
    if (load->selector_cost > MR_COSTLY_SELECTORS)
        return MR_COST_SELECTORS;
    return load->has_backlog ? MR_COST_BACKLOG : MR_COST_LOW;
}

void mr_load_review_locked(struct mr_destination *queue)
{
    struct mr_load *load = &queue->load;
    bool was_low = load->cost == MR_COST_LOW;
    load->cost = cost_of(load);
    if (was_low == (load->cost == MR_COST_LOW) || load->automatic_bindings == 0)
        return;
    mr_direct_flush_all_locked(queue);
    mr_list_each (binding, &queue->bindings, struct mr_binding, node)
        mr_binding_choose_mode_locked(binding);
}

static void count_wide_topic(struct mr_destination *queue, int change)
{
    pthread_mutex_lock(&queue->lock);
    queue->load.wide_topics += (unsigned)change;
    mr_load_review_locked(queue);
    pthread_mutex_unlock(&queue->lock);
}

static void set_wide_locked(struct mr_destination *topic, bool is_wide)
{
    if (topic->load.is_wide == is_wide)
        return;
    topic->load.is_wide = is_wide;
    mr_list_each (route, &topic->routes, struct mr_route, node)
        count_wide_topic(route->queue, is_wide ? 1 : -1);
}

void mr_load_add_route_locked(struct mr_destination *topic, struct mr_destination *queue)
{
    if (++topic->load.routes > MR_WIDE_FAN_OUT)
        set_wide_locked(topic, true);
    if (topic->load.is_wide)
        count_wide_topic(queue, 1);
}

void mr_load_remove_route_locked(struct mr_destination *topic, struct mr_destination *queue)
{
    if (topic->load.is_wide)
        count_wide_topic(queue, -1);
    if (--topic->load.routes <= MR_WIDE_FAN_OUT / 2)
        set_wide_locked(topic, false);
}
