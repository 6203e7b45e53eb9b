/*
 * The bridge's thread: one session after another.
 *
 * Both links log in with a resume id that is the same in every session. A broker answers such a
 * login only once the earlier link has ended and its commits are over, so a session never reads a
 * record that its predecessor could still change.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"
#include "bridge/bridge.h"
#include "broker/inspect.h"
#include "exec/delay.h"
#include "stomp/stomp.h"

enum {
    REVIEW_INTERVAL = 50,  /* ms; the least between two looks at all flows */
    STEADY_SESSION = 1000, /* ms; one that has lasted so long starts the back-off anew */
    WIND_DOWN = 2000       /* ms; the longest that a stop waits for answers */
};

void mr_bridge_check(struct mr_bridge *bridge, mr_status status)
{
    if (status != MR_OK && bridge->failure.status == MR_OK)
        mr_error_save(&bridge->failure, status);
}

void mr_bridge_submit(struct mr_bridge_end *end, struct mr_request request)
{
    mr_status status = mr_link_submit(end->link, &request);
    if (status != MR_OK && request.token)
        mr_bridge_events.fail(end, request.token, status, mr_last_error());
    else
        mr_bridge_check(end->bridge, status);
}

void mr_bridge_complain(struct mr_bridge *bridge)
{
    struct mr_bridge_report *report = &bridge->report;
    pthread_mutex_lock(&bridge->lock);
    bool is_new = strcmp(report->last_error, mr_last_error()) != 0;
    (void)snprintf(report->last_error, sizeof report->last_error, "%s", mr_last_error());
    report->last_error_at = mr_wall_ms();
    pthread_mutex_unlock(&bridge->lock);
    bool is_first = is_new && bridge->blockages <= 1;
    if (mr_log_gate_pass(&bridge->gate) || is_first)
        mr_log(MR_LOG_WARNING, "bridge %s: %s", bridge->options.name, mr_last_error());
}

void mr_bridge_review_by(struct mr_bridge *bridge, int64_t time)
{
    if (time < bridge->now + REVIEW_INTERVAL)
        time = bridge->now + REVIEW_INTERVAL;
    if (time < bridge->review_at)
        bridge->review_at = time;
}

static void publish_report(struct mr_bridge *bridge)
{
    struct mr_bridge_report *report = &bridge->report;
    enum mr_bridge_state connected = bridge->blockages ? MR_BRIDGE_BLOCKED : MR_BRIDGE_RUNNING;
    pthread_mutex_lock(&bridge->lock);
    if (report->pushed != bridge->pushed || report->pulled != bridge->pulled)
        report->last_transfer = mr_wall_ms();
    report->pushed = bridge->pushed;
    report->pulled = bridge->pulled;
    report->in_flight = bridge->in_flight;
    report->state = *bridge->remote.id ? connected : MR_BRIDGE_CONNECTING;
    if (*bridge->remote.id)
        report->exactly_once = bridge->remote.is_millrace;
    /* By now the local subscriptions have been made, or have failed. */
    if (!bridge->has_begun && (*bridge->local.id || !bridge->local.link)) {
        bridge->has_begun = true;
        pthread_cond_broadcast(&bridge->signalled);
    }
    pthread_mutex_unlock(&bridge->lock);
}

static void log_in(struct mr_bridge_end *end, const char *client_id)
{
    struct mr_hello hello = {.client_id = client_id, .resume_id = client_id, .obeys_pauses = true};
    mr_bridge_submit(end,
                     (struct mr_request){MR_REQUEST_CONNECT, mr_bridge_token(MR_ASK_CONNECT, 0, 0),
                                         .hello = &hello});
}

/*
 * The far side knows the bridge by this broker's id. Without a store that is new at each start, and
 * each would leave durable subscriptions behind, so the names of the host and the broker stand in.
 */
static void name_self(struct mr_bridge *bridge)
{
    bool pulls_topics = false;
    mr_list_each (route, &bridge->routes, struct mr_bridge_route, node)
        pulls_topics |= route->is_topic && route->from == &bridge->remote;
    struct mr_core_report core;
    mr_core_report(bridge->core, &core);
    char host[256] = "", stand_in[MR_BRIDGE_ID_SIZE];
    (void)gethostname(host, sizeof host - 1);
    mr_crossing_write_id(stand_in, host, mr_text_of(mr_core_name(bridge->core)));

    bridge->remote_client_id.size = 0;
    mr_buffer_printf(&bridge->remote_client_id, "%s.%s", bridge->local_client_id.data,
                     pulls_topics && !core.has_store ? stand_in : bridge->local.id);
}

static mr_status dial(struct mr_bridge *bridge)
{
    name_self(bridge);
    if (bridge->remote_client_id.failed)
        return mr_out_of_memory();
    struct mr_connection_options options;
    mr_bridge_connection_options(&bridge->options, &options);
    options.client_id = bridge->remote_client_id.data;
    options.max_frame_size = mr_core_options(bridge->core)->max_frame_size;
    mr_status status = mr_stomp_open_link_with(bridge->options.remote, &options, &mr_bridge_events,
                                               &bridge->remote, &bridge->remote.link);
    if (status == MR_OK)
        log_in(&bridge->remote, options.client_id);
    return status;
}

static void on_identified(struct mr_bridge_end *end, mr_status status)
{
    struct mr_bridge *bridge = end->bridge;
    bool is_local = end == &bridge->local;
    end->is_millrace = status == MR_OK;
    if (!is_local && (status == MR_EUNSUPPORTED || status == MR_EINVAL)) {
        mr_crossing_write_id(end->id, "", mr_buffer_text(&bridge->shown_remote));
        status = MR_OK;
    } else if (status == MR_OK) {
        memcpy(end->id, end->told_id, sizeof end->id);
    }
    if (status != MR_OK) {
        mr_bridge_check(bridge, status);
    } else if (is_local) {
        mr_bridge_check(bridge, dial(bridge));
    } else {
        mr_log(MR_LOG_INFO, "bridge %s is connected to %s, and delivers %s", bridge->options.name,
               bridge->shown_remote.data, end->is_millrace ? "exactly once" : "at least once");
    }
}

static void on_answer(struct mr_bridge *bridge, const struct mr_bridge_event *event)
{
    enum mr_bridge_ask ask = mr_bridge_token_ask(event->token);
    void *subject = mr_idmap_get(&bridge->numbered, mr_bridge_token_number(event->token));
    const char *reason = event->text.data ? event->text.data : "";
    mr_status status = event->status ? mr_fail(event->status, "%s", reason) : MR_OK;
    bridge->answered_at = bridge->now;
    if (status == MR_ECLOSED || status == MR_EUNKNOWN || (status && ask == MR_ASK_CONNECT))
        mr_bridge_check(bridge, status);
    else if (ask == MR_ASK_CONNECT)
        mr_bridge_submit(event->end,
                         (struct mr_request){MR_REQUEST_RECALL,
                                             mr_bridge_token(MR_ASK_IDENTITY, 0, 0), .name = ""});
    else if (ask == MR_ASK_IDENTITY)
        on_identified(event->end, status);
    else if (ask == MR_ASK_SUBSCRIBE)
        mr_bridge_route_on_answer(subject, status, reason);
    else
        mr_bridge_flow_on_answer(subject, event->token, status, reason);
}

static void on_record(struct mr_bridge_end *end, struct mr_text key, struct mr_text value)
{
    size_t prefix = end->bridge->remote_client_id.size;
    struct mr_bridge_flow *flow =
        key.size > prefix ? mr_map_get(&end->flows, mr_text_after(key, prefix)) : NULL;
    if (key.size == 0)
        mr_crossing_write_id(end->told_id, "", value);
    if (!flow)
        return;
    flow->has_record = value.size > 0;
    if (!mr_ledger_inherit(&flow->ledger, value))
        mr_bridge_check(end->bridge, mr_out_of_memory());
}

static void on_pause(struct mr_bridge_end *end, const struct mr_bridge_event *event)
{
    struct mr_bridge_flow *flow = event->name.data ? mr_map_get(&end->flows, event->name) : NULL;
    if (!event->name.data)
        end->is_paused = event->status != MR_OK;
    else if (flow)
        mr_bridge_flow_on_pause(flow, event->status != MR_OK ? event->text.data : NULL);
}

/* The reason for a loss says more than the failures that it causes, which may come first. */
static void on_lost(struct mr_bridge *bridge, const struct mr_bridge_event *event)
{
    mr_error_set(&bridge->failure, event->status, event->text.data ? event->text.data : "");
    if (event->end == &bridge->remote && (event->status == MR_ELIMIT || event->status == MR_EFULL))
        mr_bridge_flows_blame(bridge);
}

static void handle(struct mr_bridge *bridge, const struct mr_bridge_event *event)
{
    if (event->kind == MR_BRIDGE_LOST)
        on_lost(bridge, event);
    if (bridge->failure.status != MR_OK)
        return;
    if (event->kind == MR_BRIDGE_DELIVERY)
        mr_bridge_route_on_delivery(event->route, &event->delivery);
    else if (event->kind == MR_BRIDGE_FLUSHED)
        mr_bridge_route_on_flushed(event->route);
    else if (event->kind == MR_BRIDGE_ANSWER)
        on_answer(bridge, event);
    else if (event->kind == MR_BRIDGE_RECORD)
        on_record(event->end, event->name, event->text);
    else if (event->kind == MR_BRIDGE_PAUSE)
        on_pause(event->end, event);
}

/* False once the bridge is to stop. */
static bool handle_events(struct mr_bridge *bridge, int64_t deadline, struct mr_buffer *events)
{
    bool goes_on = mr_bridge_await_events(bridge, deadline, events);
    bridge->now = mr_steady_ms();
    for (size_t i = 0; i < mr_buffer_count(events, struct mr_bridge_event); i++)
        handle(bridge, &mr_buffer_items(events, struct mr_bridge_event)[i]);
    mr_bridge_release_events(events);
    return goes_on;
}

static void act(struct mr_bridge *bridge)
{
    bool reviews = bridge->now >= bridge->review_at;
    if (reviews)
        bridge->review_at = MR_NEVER;
    if (bridge->now >= bridge->suspects_until)
        mr_idmap_free(&bridge->suspects);
    mr_list_each (route, &bridge->routes, struct mr_bridge_route, node) {
        mr_bridge_route_tend(route);
        if (reviews) {
            mr_list_each (flow, &route->flows, struct mr_bridge_flow, node)
                mr_bridge_flow_review(flow);
        }
    }
    mr_bridge_flows_send(&bridge->remote);
    mr_bridge_flows_send(&bridge->local);
}

static void reset_end(struct mr_bridge *bridge, struct mr_bridge_end *end)
{
    mr_map_free(&end->flows);
    *end = (struct mr_bridge_end){.bridge = bridge};
    mr_list_init(&end->due);
}

static void open_session(struct mr_bridge *bridge)
{
    struct mr_link_origin origin = {"bridge", bridge->local_client_id.data, .trusted = true};
    bridge->failure.status = MR_OK;
    bridge->review_at = MR_NEVER;
    mr_status status = mr_bridge_add_routes(bridge);
    if (status == MR_OK)
        status = mr_core_open_link(bridge->core, &origin, &mr_bridge_events, &bridge->local,
                                   &bridge->local.link);
    if (status == MR_OK)
        log_in(&bridge->local, bridge->local_client_id.data);
    mr_bridge_check(bridge, status);
}

/* Without a ledger, whatever has been sent and not yet settled would cross again after the stop. */
static void wind_down(struct mr_bridge *bridge, struct mr_buffer *events)
{
    int64_t deadline = bridge->now + WIND_DOWN;
    bridge->is_winding_down = true;
    while (!mr_bridge_is_exact(bridge) && bridge->failure.status == MR_OK &&
           bridge->now < deadline &&
           (mr_bridge_flows_await_answers(&bridge->local) ||
            mr_bridge_flows_await_answers(&bridge->remote)))
        handle_events(bridge, deadline, events);
    mr_bridge_check(bridge, mr_fail(MR_ECLOSED, "the bridge has stopped"));
}

/* What was held here returns uncounted, so that an outage brings it no nearer to a dead letter. */
static void close_session(struct mr_bridge *bridge, struct mr_buffer *events)
{
    mr_list_each (route, &bridge->routes, struct mr_bridge_route, node)
        if (route->from == &bridge->local && route->is_subscribed)
            (void)mr_link_submit(
                bridge->local.link,
                &(struct mr_request){MR_REQUEST_UNSUBSCRIBE, .subscription = route->number});
    if (bridge->local.link)
        mr_link_close(bridge->local.link);
    if (bridge->remote.link)
        mr_link_close(bridge->remote.link);
    handle_events(bridge, 0, events); /* the session has failed, so this only finds the reason */
    mr_bridge_free_routes(bridge);
    reset_end(bridge, &bridge->local);
    reset_end(bridge, &bridge->remote);
}

/* False once the bridge is to stop. */
static bool rest(struct mr_bridge *bridge, unsigned failures)
{
    const struct mr_failover_options *pace = &bridge->pace;
    int64_t until = mr_steady_ms() + mr_delay_exponential(pace->initial_reconnect_delay,
                                                          pace->back_off_multiplier,
                                                          pace->max_reconnect_delay, failures);
    pthread_mutex_lock(&bridge->lock);
    while (!bridge->is_stopping && mr_cond_wait_until(&bridge->signalled, &bridge->lock, until))
        continue;
    bool goes_on = !bridge->is_stopping;
    pthread_mutex_unlock(&bridge->lock);
    return goes_on;
}

void mr_bridge_run(void *context)
{
    struct mr_bridge *bridge = context;
    struct mr_buffer events = {0};
    mr_list_init(&bridge->routes);
    reset_end(bridge, &bridge->local);
    reset_end(bridge, &bridge->remote);
    for (unsigned failures = 0;;) {
        int64_t began = mr_steady_ms();
        uint64_t crossed = bridge->pushed + bridge->pulled;
        bool goes_on = true;
        open_session(bridge);
        while (bridge->failure.status == MR_OK &&
               (goes_on = handle_events(bridge, bridge->review_at, &events))) {
            if (bridge->failure.status == MR_OK)
                act(bridge);
            publish_report(bridge);
        }
        bool was_sound = crossed != bridge->pushed + bridge->pulled ||
                         (*bridge->remote.id && bridge->now - began >= STEADY_SESSION);
        failures = was_sound ? 1 : failures + 1;
        if (!goes_on)
            wind_down(bridge, &events);
        close_session(bridge, &events);
        if (goes_on) {
            (void)mr_error_restore(&bridge->failure);
            mr_bridge_complain(bridge);
        }
        publish_report(bridge);
        if (!rest(bridge, failures))
            break;
    }
    mr_buffer_free(&events);
    mr_buffer_free(&bridge->remote_client_id);
    mr_buffer_free(&bridge->scratch);
    mr_idmap_free(&bridge->suspects);
    mr_idmap_free(&bridge->in_doubt);
}
