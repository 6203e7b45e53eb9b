/* Each item is turned into JSON after the core has copied it, so nothing here delays dispatch. */
#include "admin/report.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "broker/inspect.h"
#include "broker/totals.h"
#include "exec/takeover.h"
#include "mqtt/mqtt.h"

/* An object or array in the making. A failure leaves NULL, so additions need no check. */
struct builder {
    json_t *value;
};

static void mark_failed(struct builder *builder)
{
    json_decref(builder->value);
    builder->value = NULL;
}

static void put(struct builder *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object->value, key, value) != 0)
        mark_failed(object);
}

static void put_number(struct builder *object, const char *key, uint64_t number)
{
    put(object, key, json_integer((json_int_t)number));
}

static void put_string(struct builder *object, const char *key, const char *string)
{
    put(object, key, mr_json_string(string));
}

static void put_name(struct builder *object, const char *key, const char *name)
{
    put(object, key, mr_json_name(name));
}

static void put_flag(struct builder *object, const char *key, bool flag)
{
    put(object, key, json_boolean(flag));
}

static void append(struct builder *array, json_t *item)
{
    if (json_array_append_new(array->value, item) != 0)
        mark_failed(array);
}

/* A report in the making. */
struct taking {
    const struct mr_admin_subject *subject;
    struct mr_core *core; /* NULL on a standby */
    struct mr_rates *rates;
    struct mr_snapshot snapshot;
    struct mr_rate_meter *meter; /* locked, while it gives the part in hand its rates */
    int64_t delay;               /* how long to wait for a report with good rates */
};

/* Takes the item, which may be NULL for want of memory. */
static void add_item(struct taking *taking, json_t *item)
{
    if (item && taking->meter && !mr_rate_meter_read_locked(taking->meter, item))
        taking->snapshot.failed = true;
    mr_snapshot_add(&taking->snapshot, item);
}

static json_t *describe_broker(const struct mr_admin_subject *subject, struct mr_core *core)
{
    struct mr_core_report report = {0};
    struct mr_totals totals = {0};
    if (core)
        mr_core_report(core, &report);
    if (core && mr_core_totals(core, &totals) != MR_OK)
        return NULL;
    bool serving = core && mr_core_is_serving(core); /* past its lease, another may be serving */
    struct builder item = {json_object()};
    put_string(&item, "name", subject->name);
    put_string(&item, "version", mr_version());
    put_string(&item, "state", serving ? "active" : "standby");
    put_flag(&item, "active", serving);
    put_number(&item, "time", mr_wall_ms());
    put_number(&item, "memoryUsed", report.memory_used);
    put_number(&item, "memoryLimit", report.memory_limit);
    put_number(&item, "memoryWaiting", report.memory_waiting);
    put_flag(&item, "hasStore", report.has_store);
    put_flag(&item, "storeFailing", report.store_failing);
    put_number(&item, "storeSize", report.store_size);
    put_number(&item, "storeLimit", report.store_limit);
    put_number(&item, "commits", report.commits);
    put_number(&item, "failedCommits", report.failed_commits);
    put_number(&item, "damagedMessages", report.damaged_messages);
    put_number(&item, "unstoredChanges", report.kept_writes);
    put_number(&item, "connections", report.connections);
    put_number(&item, "destinations", report.destinations);
    put_number(&item, "enqueued", totals.sent);
    put_number(&item, "consumed", totals.consumed);
    put_number(&item, "retried", totals.retried);
    put_number(&item, "deadLettered", totals.dead_lettered);
    put_number(&item, "depth", totals.depth);
    put_number(&item, "delayed", totals.delayed);
    put_number(&item, "inFlight", totals.in_flight);
    put_number(&item, "retainedMessages", report.retained_messages);
    put_number(&item, "retainedSize", report.retained_size);
    put_number(&item, "recordsSize", report.records_size);
    put_number(&item, "takeovers", mr_takeover_count());
#ifdef HAVE_MQTT
    struct mr_mqtt_counts mqtt = core ? mr_mqtt_count(core) : (struct mr_mqtt_counts){0};
    put_number(&item, "mqttSessions", mqtt.sessions);
    put_number(&item, "mqttAbsentSessions", mqtt.absent_sessions);
    put_number(&item, "mqttOverflowedSessions", mqtt.overflowed_sessions);
    put_number(&item, "mqttExpiredSessions", mqtt.expired_sessions);
    put_number(&item, "mqttSkippedMessages", mqtt.skipped_messages);
#endif
    put_number(&item, "refusedLogins", report.refused_logins);
    put_number(&item, "refusedByLimit", report.refused_by_limit);
    put_number(&item, "slowConsumersDisconnected", report.slow_consumers_disconnected);
    return item.value;
}

/* Each count includes the ones before it, and the last has no bound. */
static json_t *count_waits(const struct mr_destination_counts *counts)
{
    const struct mr_waits *waits = &counts->waits;
    uint64_t all = counts->delivered_inline + counts->delivered_pooled - waits->redeliveries;
    struct builder list = {json_array()};
    for (int i = 0; i <= MR_WAIT_BOUNDS; i++) {
        uint64_t longer = i < MR_WAIT_BOUNDS ? waits->longer_than[i] : 0;
        append(&list, json_integer((json_int_t)(all - longer)));
    }
    return list.value;
}

static void add_destination(const struct mr_destination_report *report, void *taking)
{
    struct builder item = {json_object()};
    put_string(&item, "name", report->name);
    put_flag(&item, "topic", report->topic);
    put_flag(&item, "paused", report->paused);
    put_name(&item, "clientId", report->client_id);
    put_name(&item, "durableName", report->durable_name);
    put_string(&item, "pool", report->pool);
    if (report->optimized_dispatch == MR_SWITCH_AUTO)
        put_string(&item, "optimizedDispatch", "auto");
    else
        put_flag(&item, "optimizedDispatch", report->optimized_dispatch == MR_SWITCH_ON);
    put_number(&item, "depth", report->depth);
    put_number(&item, "paged", report->paged);
    put_number(&item, "delayed", report->delayed);
    put_number(&item, "inFlight", report->in_flight);
    put_number(&item, "oldestAge", report->oldest_age);
    put_number(&item, "memoryUsed", report->memory_used);
    put_number(&item, "memoryLimit", report->memory_limit);
    put_number(&item, "consumers", report->consumers);
    put_number(&item, "blockedProducers", report->blocked_producers);
    put_number(&item, "enqueued", report->counts.enqueued);
    put_number(&item, "consumed", report->counts.consumed);
    put_number(&item, "deliveredInline", report->counts.delivered_inline);
    put_number(&item, "deliveredPooled", report->counts.delivered_pooled);
    put_number(&item, "retried", report->counts.retried);
    put_number(&item, "deadLettered", report->counts.dead_lettered);
    put_number(&item, "expired", report->counts.expired);
    put_number(&item, "dropped", report->counts.dropped);
    put_number(&item, "sendTimeouts", report->counts.send_timeouts);
    put(&item, "waitCounts", count_waits(&report->counts));
    put_number(&item, "waitSum", report->counts.waits.sum);
    add_item(taking, item.value);
}

/* `crossed` is null where only the client knows. `thread` is the one that does this step. */
static json_t *hop(int number, json_t *crossed, json_t *thread, const char *setting)
{
    static const char *const names[] = {"transport", "dispatch", "session"};
    return json_pack("{s:i, s:s, s:o, s:o, s:s}", "hop", number, "name", names[number - 1],
                     "crossed", crossed, "thread", thread, "setting", setting);
}

static json_t *removed_hop(int number, const char *thread, const char *setting)
{
    return hop(number, json_false(), json_string(thread), setting);
}

/* Adds what `auto` has chosen to a hop. `reason` is one word, and `why` is for people. */
static json_t *with_choice(json_t *chosen, const char *reason, const char *why, uint64_t changes)
{
    struct builder item = {chosen};
    put_string(&item, "reason", reason);
    put_string(&item, "why", why);
    put_number(&item, "changes", changes);
    return item.value;
}

static json_t *transport_hop(const struct mr_consumer_report *report, bool embedded)
{
    if (!embedded)
        return hop(1, json_true(), json_string("network thread"), "always, over a network");
    if (report->transport_inline)
        return removed_hop(1, "the caller's thread", "async=false");
    return hop(1, json_true(), json_string("vm transport thread"), "async=true");
}

static json_t *dispatch_hop(const struct mr_consumer_report *report)
{
    static const struct {
        const char *reason, *why;
    } costs[] = {
        [MR_COST_LOW] = {"cheap", "dispatch is cheap"},
        [MR_COST_FAN_OUT] = {"fan-out", "its topic has many subscribers"},
        [MR_COST_SELECTORS] = {"selectors", "its queue's selectors are costly"},
        [MR_COST_BACKLOG] = {"backlog", "its queue has a backlog"},
    };
    const char *bringer = "the thread that brought it";
    if (report->dispatch_inline)
        return removed_hop(2, bringer, "the consumer's dispatchAsync=false");
    if (report->optimized_dispatch == MR_SWITCH_ON)
        return removed_hop(2, bringer, "the destination's optimizedDispatch: true");
    char pool[sizeof "pool " + sizeof report->pool];
    snprintf(pool, sizeof pool, "pool %s", *report->pool ? report->pool : "of each destination");
    if (!report->dispatch_auto && report->optimized_dispatch == MR_SWITCH_OFF)
        return hop(2, json_true(), mr_json_string(pool), "dispatchAsync=true");

    const char *setting = report->dispatch_auto ? "the consumer's dispatchAsync=auto"
                                                : "the destination's optimizedDispatch: auto";
    enum mr_dispatch_cost cost = report->dispatch_cost;
    json_t *chosen = cost == MR_COST_LOW ? removed_hop(2, bringer, setting)
                                         : hop(2, json_true(), mr_json_string(pool), setting);
    return with_choice(chosen, costs[cost].reason, costs[cost].why, report->dispatch_moves);
}

static json_t *automatic_session_hop(const struct mr_consumer_report *report)
{
    const char *setting = "the connection's optimizedDispatch=auto";
    char why[80] = "its calls fit inlineBudget";
    if (report->listener_moves % 2 == 0) {
        if (report->running_call)
            snprintf(why, sizeof why,
                     "a call that has run for %lld us cannot move until it returns",
                     (long long)report->running_call);
        return with_choice(removed_hop(3, "the delivering thread", setting),
                           report->running_call ? "slow" : "quick", why, report->listener_moves);
    }
    snprintf(why, sizeof why, "a call took %lld us, more than inlineBudget",
             (long long)report->slow_call);
    return with_choice(hop(3, json_true(), json_string("session thread"), setting), "slow", why,
                       report->listener_moves);
}

static json_t *session_hop(const struct mr_consumer_report *report, bool embedded)
{
    if (!embedded)
        return hop(3, json_null(), json_string("in the client"), "the client's own choice");
    if (report->listener_auto)
        return automatic_session_hop(report);
    if (report->listener_inline)
        return removed_hop(3, "the delivering thread", "the connection's optimizedDispatch=true");
    return hop(3, json_true(), json_string("session thread"), "optimizedDispatch=false");
}

static void add_consumer(const struct mr_consumer_report *report, void *taking)
{
    bool embedded = strcmp(report->protocol, "vm") == 0;
    struct builder item = {json_object()};
    put_number(&item, "connection", report->connection);
    put_number(&item, "id", report->id);
    put_string(&item, "label", report->label);
    put_string(&item, "destination", report->destination);
    put_string(&item, "selector", report->selector);
    put_name(&item, "durableName", report->durable_name);
    put_string(&item, "protocol", report->protocol);
    put_string(&item, "address", report->address);
    put_string(&item, "user", report->user);
    put_name(&item, "clientId", report->client_id);
    put_number(&item, "connectedAt", report->connected_at);
    put_string(&item, "pool", report->pool);
    put_flag(&item, "exclusive", report->exclusive);
    put_flag(&item, "browser", report->browser);
    put_flag(&item, "autoAcknowledge", report->auto_settle);
    put_flag(&item, "stalled", report->stalled);
    put_number(&item, "prefetch", report->prefetch);
    put_number(&item, "inFlight", report->in_flight);
    put_number(&item, "pending", report->pending);
    put_number(&item, "delivered", report->delivered);
    put_number(&item, "oldestInFlightAge", report->oldest_in_flight_age);
    put_number(&item, "silence", report->silence);
    put(&item, "route",
        json_pack("[o, o, o]", transport_hop(report, embedded), dispatch_hop(report),
                  session_hop(report, embedded)));
    add_item(taking, item.value);
}

static void add_connection(const struct mr_connection_report *report, void *taking)
{
    struct builder item = {json_object()};
    put_number(&item, "id", report->id);
    put_string(&item, "protocol", report->protocol);
    put_string(&item, "address", report->address);
    put_string(&item, "user", report->user);
    put_name(&item, "clientId", report->client_id);
    put_number(&item, "connectedAt", report->connected_at);
    put_number(&item, "subscriptions", report->subscriptions);
    put_number(&item, "transactions", report->transactions);
    put_number(&item, "sent", report->sent);
    put_number(&item, "waitingSends", report->waiting_sends);
    add_item(taking, item.value);
}

static void put_figure(const char *name, int64_t value, void *item)
{
    put_number(item, name, value);
}

static void add_pool(mr_executor *pool, void *taking)
{
    struct builder item = {json_object()};
    put_string(&item, "name", mr_executor_name(pool));
    mr_executor_each_figure(pool, put_figure, &item);
    add_item(taking, item.value);
}

static void add_branch(const struct mr_branch_report *report, void *taking)
{
    int64_t age = report->prepared_at ? mr_wall_ms() - report->prepared_at : 0;
    struct builder item = {json_object()};
    put_string(&item, "xid", report->xid);
    put_string(&item, "state", report->state);
    put_string(&item, "user", report->user);
    put_number(&item, "preparedAt", report->prepared_at);
    put_number(&item, "age", age > 0 ? age : 0);
    put_number(&item, "sends", report->sends);
    put_number(&item, "acknowledgements", report->acknowledgements);
    add_item(taking, item.value);
}

#ifdef HAVE_MQTT
static void add_session(const struct mr_mqtt_session_report *report, void *taking)
{
    struct builder item = {json_object()};
    put_name(&item, "clientId", report->client_id);
    put_string(&item, "user", report->user);
    put_flag(&item, "connected", report->connected);
    put_number(&item, "absence", report->absence);
    put(&item, "expiresAt",
        report->expires_at == MR_NEVER ? json_null() : json_integer(report->expires_at));
    put_number(&item, "subscriptions", report->subscriptions);
    put_number(&item, "inflight", report->inflight);
    put_flag(&item, "hasWill", report->has_will);
    add_item(taking, item.value);
}
#endif

/* A time of 0 is null. */
static void put_time(struct builder *object, const char *key, int64_t time)
{
    put(object, key, time ? json_integer(time) : json_null());
}

static void add_bridge(const struct mr_bridge_report *report, void *taking)
{
    static const char *const states[] = {[MR_BRIDGE_CONNECTING] = "connecting",
                                         [MR_BRIDGE_RUNNING] = "running",
                                         [MR_BRIDGE_BLOCKED] = "blocked",
                                         [MR_BRIDGE_UNATTENDED] = "unattended"};
    struct builder item = {json_object()};
    put_string(&item, "name", report->name);
    put_string(&item, "remote", report->remote);
    put_string(&item, "state", states[report->state]);
    put_flag(&item, "connected",
             report->state == MR_BRIDGE_RUNNING || report->state == MR_BRIDGE_BLOCKED);
    put_flag(&item, "blocked", report->state == MR_BRIDGE_BLOCKED);
    put_flag(&item, "exactlyOnce", report->exactly_once);
    put_number(&item, "backlog", report->backlog);
    put_number(&item, "inFlight", report->in_flight);
    put_number(&item, "pushed", report->pushed);
    put_number(&item, "pulled", report->pulled);
    put_time(&item, "lastTransfer", report->last_transfer);
    put_string(&item, "lastError", report->last_error_at ? report->last_error : NULL);
    put_time(&item, "lastErrorAt", report->last_error_at);
    add_item(taking, item.value);
}

static void add_retained(const struct mr_payload *payload, void *taking)
{
    struct builder item = {json_object()};
    put_string(&item, "destination", mr_payload_field(payload, MR_FIELD_DESTINATION).data);
    put_number(&item, "size", mr_payload_field(payload, MR_FIELD_BODY).size);
    put_time(&item, "timestamp", payload->envelope.timestamp);
    put_time(&item, "expires", payload->envelope.expires);
    add_item(taking, item.value);
}

static void begin_rates(struct taking *taking, struct mr_rate_meter *meter)
{
    mr_rate_meter_begin(meter, mr_steady_ms());
    int64_t delay = mr_rate_meter_delay_locked(meter);
    taking->delay = delay > taking->delay ? delay : taking->delay;
    taking->meter = meter;
}

static void end_rates(struct taking *taking)
{
    if (taking->meter)
        mr_rate_meter_end(taking->meter);
    taking->meter = NULL;
}

static mr_status take_broker(struct taking *taking)
{
    json_t *item = describe_broker(taking->subject, taking->core);
    if (taking->rates)
        begin_rates(taking, &taking->rates->broker);
    add_item(taking, item);
    return MR_OK;
}

static mr_status take_destinations(struct taking *taking)
{
    mr_status status = mr_core_read_ages(taking->core);
    if (status != MR_OK)
        return status;
    if (taking->rates)
        begin_rates(taking, &taking->rates->destinations);
    return mr_core_each_destination(taking->core, add_destination, taking);
}

static mr_status take_consumers(struct taking *taking)
{
    return mr_core_each_consumer(taking->core, add_consumer, taking);
}

static mr_status take_connections(struct taking *taking)
{
    return mr_core_each_connection(taking->core, add_connection, taking);
}

static mr_status take_branches(struct taking *taking)
{
    return mr_core_each_branch(taking->core, add_branch, taking);
}

#ifdef HAVE_MQTT
static mr_status take_sessions(struct taking *taking)
{
    return mr_mqtt_each_session(taking->core, add_session, taking);
}
#endif

static mr_status take_bridges(struct taking *taking)
{
    return mr_bridges_each(taking->subject->bridges, add_bridge, taking);
}

static mr_status take_retained(struct taking *taking)
{
    return mr_core_each_retained(taking->core, "/topic/>", add_retained, taking);
}

static mr_status take_pools(struct taking *taking)
{
    return mr_pools_each(taking->subject->pools, add_pool, taking);
}

static const struct part {
    const char *name;
    mr_status (*take)(struct taking *taking);
    bool is_list, needs_core;
} all_parts[] = {
    {"broker", take_broker, .is_list = false},
    {"destinations", take_destinations, .is_list = true, .needs_core = true},
    {"consumers", take_consumers, .is_list = true, .needs_core = true},
    {"connections", take_connections, .is_list = true, .needs_core = true},
    {"branches", take_branches, .is_list = true, .needs_core = true},
#ifdef HAVE_MQTT
    {"sessions", take_sessions, .is_list = true, .needs_core = true},
#endif
    {"bridges", take_bridges, .is_list = true},
    {"retained", take_retained, .is_list = true, .needs_core = true},
    {"pools", take_pools, .is_list = true},
};

_Static_assert(sizeof all_parts / sizeof *all_parts <= MR_SNAPSHOT_MOST_PARTS,
               "a part has no place");

static mr_status take_once(struct taking *taking, const char *parts)
{
    mr_status status = MR_OK;
    taking->core = taking->subject->retain_core(taking->subject->context);
    for (size_t i = 0; i < sizeof all_parts / sizeof *all_parts && status == MR_OK; i++) {
        const struct part *part = &all_parts[i];
        if (!mr_text_lists(mr_text_of(parts), mr_text_of(part->name)))
            continue;
        mr_snapshot_begin(&taking->snapshot, part->name, part->is_list);
        if (taking->core || !part->needs_core)
            status = part->take(taking);
        end_rates(taking);
    }
    if (taking->core)
        mr_core_release(taking->core);
    return status == MR_OK ? mr_snapshot_seal(&taking->snapshot) : status;
}

mr_status mr_report_take(const struct mr_admin_subject *subject, const char *parts,
                         struct mr_rates *rates, struct mr_snapshot *out)
{
    struct taking taking = {subject, .rates = rates};
    mr_status status = take_once(&taking, parts);
    if (status == MR_OK && taking.delay > 0) {
        mr_snapshot_free(&taking.snapshot);
        struct timespec wait = mr_timespec_of(taking.delay);
        nanosleep(&wait, NULL); /* a signal only shortens the window */
        status = take_once(&taking, parts);
    }
    if (status == MR_OK)
        *out = taking.snapshot;
    else
        mr_snapshot_free(&taking.snapshot);
    return status;
}

mr_status mr_subject_core(const struct mr_admin_subject *subject, struct mr_core **out)
{
    *out = subject->retain_core(subject->context);
    return *out ? MR_OK
                : mr_fail(MR_ECLOSED,
                          "this broker is starting or standing by: wait, or ask the active one");
}
