/* A route subscribes to one pattern at the source, and sorts what comes into flows. */
#include <stdlib.h>

#include "base/pattern.h"
#include "bridge/bridge.h"
#include "broker/connection/connection.h"
#include "message/advisory.h"
#include "stomp/stomp.h"

enum {
    WINDOW_BYTES = 8 << 20, /* a route's prefetch aims at this */
    LEAST_PREFETCH = 2,
    FIRST_PREFETCH = 16,
    MOST_PREFETCH = 4096,
    FOREIGN_PREFETCH = 256, /* which cannot change */
    MOST_LEFT = 100000      /* in ActiveMQ; the link keeps the id of each */
};

/* A lock that ran out would deliver a message twice. */
static const int64_t LOCK_DURATION = INT64_C(10) * 365 * 24 * 60 * 60 * 1000;

static const char *prefix_at(const struct mr_bridge_end *end)
{
    const char *prefix = end->bridge->options.remote_prefix;
    return prefix && end == &end->bridge->remote ? prefix : "";
}

static bool write_name(struct mr_buffer *to, const struct mr_bridge_end *end, bool is_topic,
                       struct mr_text path)
{
    struct mr_text kind = mr_name_prefix(MR_SCOPE_PUBLIC, is_topic);
    to->size = 0;
    mr_buffer_append(to, kind.data, kind.size);
    mr_buffer_append(to, prefix_at(end), strlen(prefix_at(end)));
    mr_buffer_append(to, path.data, path.size);
    if (!mr_buffer_append(to, "", 1) || to->failed)
        return false;
    to->size--;
    return true;
}

static mr_status add_routes(struct mr_bridge_end *from, struct mr_bridge_end *to, const char *list)
{
    struct mr_bridge *bridge = from->bridge;
    struct mr_text rest = mr_text_of(list), path;
    for (bool is_topic; mr_bridge_next_pattern(&rest, &is_topic, &path);) {
        struct mr_bridge_route *route = malloc(sizeof *route);
        if (!route)
            return mr_out_of_memory();
        struct mr_buffer pattern = {0};
        bool is_named = write_name(&pattern, from, is_topic, path);
        *route = (struct mr_bridge_route){
            .number = ++bridge->last_number, from, to, is_topic, .pattern = pattern.data};
        mr_list_init(&route->flows);
        mr_list_append(&bridge->routes, &route->node);
        if (!is_named || !mr_idmap_put(&bridge->numbered, route->number, route))
            return mr_out_of_memory();
    }
    return MR_OK;
}

mr_status mr_bridge_add_routes(struct mr_bridge *bridge)
{
    mr_status status = add_routes(&bridge->local, &bridge->remote, bridge->options.push);
    return status == MR_OK ? add_routes(&bridge->remote, &bridge->local, bridge->options.pull)
                           : status;
}

void mr_bridge_free_routes(struct mr_bridge *bridge)
{
    mr_list_each (route, &bridge->routes, struct mr_bridge_route, node) {
        mr_list_each (flow, &route->flows, struct mr_bridge_flow, node)
            mr_bridge_flow_free(flow);
        free(route->pattern);
        free(route);
    }
    mr_list_init(&bridge->routes);
    mr_idmap_free(&bridge->numbered);
    bridge->blockages = bridge->parked_bytes = bridge->in_flight = 0;
}

/* A pushed topic is collected while the far side is away, so its subscription comes first. */
static int64_t wanted_prefetch(const struct mr_bridge_route *route)
{
    if (!*route->to->id)
        return 0;
    if (!route->from->is_millrace)
        return FOREIGN_PREFETCH;
    if (route->message_size == 0)
        return FIRST_PREFETCH;
    int64_t prefetch = MOST_PREFETCH;
    while (prefetch > LEAST_PREFETCH && (size_t)prefetch * route->message_size > WINDOW_BYTES)
        prefetch /= 2;
    return prefetch;
}

static void subscribe(struct mr_bridge_route *route)
{
    struct mr_bridge *bridge = route->from->bridge;
    struct mr_subscribe_options options = {
        .consumer = route,
        .destination = route->pattern,
        .selector = bridge->options.selector,
        .durable_name = route->is_topic ? route->pattern : NULL,
        .label = bridge->local_client_id.data,
        .prefetch = route->prefetch = wanted_prefetch(route),
        .lock_duration = route->from->is_millrace ? LOCK_DURATION : 0,
        .no_local = route->is_topic,
    };
    route->is_subscribed = true;
    mr_bridge_submit(route->from,
                     (struct mr_request){MR_REQUEST_SUBSCRIBE,
                                         mr_bridge_token(MR_ASK_SUBSCRIBE, route->number, 0),
                                         .subscription = route->number, .options = &options});
}

void mr_bridge_route_tend(struct mr_bridge_route *route)
{
    struct mr_bridge *bridge = route->from->bridge;
    if (!*route->from->id)
        return;
    if (!route->is_subscribed && bridge->now >= route->retry_at) {
        subscribe(route);
    } else if (!route->is_subscribed) {
        mr_bridge_review_by(bridge, route->retry_at);
    } else if (route->is_confirmed && route->prefetch != wanted_prefetch(route)) {
        route->prefetch = wanted_prefetch(route);
        mr_bridge_submit(route->from,
                         (struct mr_request){MR_REQUEST_PREFETCH, .subscription = route->number,
                                             .amount = route->prefetch});
    }
}

void mr_bridge_route_on_answer(struct mr_bridge_route *route, mr_status status, const char *reason)
{
    struct mr_bridge *bridge = route->from->bridge;
    bridge->blockages -= route->refusals > 0;
    route->is_subscribed = route->is_confirmed = status == MR_OK;
    route->refusals = status == MR_OK ? 0 : route->refusals + 1;
    if (status == MR_OK)
        return;
    bridge->blockages++;
    route->retry_at = bridge->now + mr_bridge_retry_delay(route->refusals);
    mr_set_error("cannot subscribe to %.200s: %.280s", route->pattern, reason);
    mr_bridge_complain(bridge);
}

/* The name without the source's prefixes. Absent for one that the route has not asked for. */
static struct mr_text path_of(const struct mr_bridge_route *route, struct mr_text name)
{
    struct mr_name parsed, pattern;
    struct mr_text prefix = mr_text_of(prefix_at(route->from));
    if (mr_name_parse(name, SIZE_MAX, &parsed) != MR_OK || parsed.scope != MR_SCOPE_PUBLIC ||
        parsed.topic != route->is_topic || memchr(name.data, ',', name.size) ||
        !mr_name_split(mr_text_of(route->pattern), &pattern) ||
        !mr_pattern_covers(pattern.path, parsed.path) || parsed.path.size <= prefix.size)
        return (struct mr_text){0};
    return mr_text_after(parsed.path, prefix.size);
}

/* NULL, with mr_last_error set, if the delivery has no place on the other side. */
static struct mr_bridge_flow *find_flow(struct mr_bridge_route *route, struct mr_text name)
{
    struct mr_bridge *bridge = route->from->bridge;
    if (route->latest && mr_text_equal(route->latest->source, name))
        return route->latest;
    struct mr_text path = path_of(route, name);
    if (!path.data) {
        mr_set_error("a message stays in %.*s, which has no name on the other side",
                     MR_TEXT_ARGS(name));
        return NULL;
    }
    struct mr_bridge_flow *flow = NULL;
    if (write_name(&bridge->scratch, route->to, route->is_topic, path)) {
        struct mr_text target = mr_buffer_text(&bridge->scratch);
        /* A request to the broker itself would run with the bridge's rights, not its sender's. */
        if (mr_conn_check_target(target) != MR_OK) {
            mr_set_error("a message stays in %.*s, since %.*s is a name of the broker's own",
                         MR_TEXT_ARGS(name), MR_TEXT_ARGS(target));
            return NULL;
        }
        flow = mr_map_get(&route->to->flows, target);
        if (!flow)
            flow = mr_bridge_flow_open(route, name, target);
    }
    if (!flow)
        mr_bridge_check(bridge, mr_out_of_memory());
    return route->latest = flow;
}

/*
 * ActiveMQ gives credit for an acknowledgement in a transaction, and this one is never committed.
 * Other brokers may ignore the transaction, and would lose the message.
 */
static void leave_in_activemq(const struct mr_bridge_route *route, uint64_t tag)
{
    struct mr_bridge_end *from = route->from;
    if (from->left++ == 0) {
        from->left_in = ++from->bridge->last_number;
        mr_bridge_submit(from, (struct mr_request){MR_REQUEST_BEGIN, .transaction = from->left_in});
    }
    mr_bridge_submit(from, (struct mr_request){MR_REQUEST_SETTLE, .subscription = route->number,
                                               .transaction = from->left_in,
                                               .settlement = {tag, tag, MR_CONSUMED}});
}

/* The delivery returns to its queue when the session ends. */
static void leave_behind(struct mr_bridge_route *route, const struct mr_delivery *delivery)
{
    route->from->bridge->blockages++;
    mr_bridge_complain(route->from->bridge);
    if (route->from->is_millrace)
        mr_bridge_settle(route, delivery->tag, delivery->tag, MR_RECEIVED, 0);
    else if (route->from->left < MOST_LEFT && mr_stomp_link_is_activemq(route->from->link))
        leave_in_activemq(route, delivery->tag);
}

void mr_bridge_route_on_delivery(struct mr_bridge_route *route, const struct mr_delivery *delivery)
{
    size_t size = mr_payload_size(delivery->payload);
    route->message_size -= route->message_size / 64;
    if (size > route->message_size)
        route->message_size = size;

    struct mr_text name = mr_delivery_destination(delivery);
    if (mr_is_advisory_topic(name)) { /* `>` covers them there */
        mr_bridge_settle(route, delivery->tag, delivery->tag, MR_CONSUMED, 0);
        return;
    }
    struct mr_bridge_flow *flow = find_flow(route, name);
    enum mr_crossing crossing =
        flow ? mr_crossing_judge(flow, delivery->payload) : MR_CROSSING_LOSSY;
    if (crossing == MR_CROSSING_LOSSY)
        leave_behind(route, delivery);
    else
        mr_bridge_flow_add(flow, delivery, crossing);
}

void mr_bridge_settle(const struct mr_bridge_route *route, uint64_t first, uint64_t last,
                      enum mr_outcome outcome, uint64_t token)
{
    mr_bridge_submit(route->from,
                     (struct mr_request){MR_REQUEST_SETTLE, token, .subscription = route->number,
                                         .settlement = {first, last, outcome}});
}

void mr_bridge_route_on_flushed(struct mr_bridge_route *route)
{
    route->is_flushing = false;
    mr_list_each (flow, &route->flows, struct mr_bridge_flow, node)
        mr_bridge_flow_on_flushed(flow);
}
