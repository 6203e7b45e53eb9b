/* Each item is turned into JSON after the core has copied it, so nothing here delays dispatch. */
#include "admin/report.h"

#include <stdio.h>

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

static void add_destination(const struct mr_destination_report *report, void *list)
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
    append(list, item.value);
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

static void add_consumer(const struct mr_consumer_report *report, void *list)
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
    append(list, item.value);
}

static void add_connection(const struct mr_connection_report *report, void *list)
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
    append(list, item.value);
}

static void put_figure(const char *name, int64_t value, void *item)
{
    put_number(item, name, value);
}

static void add_pool(mr_executor *pool, void *list)
{
    struct builder item = {json_object()};
    put_string(&item, "name", mr_executor_name(pool));
    mr_executor_each_figure(pool, put_figure, &item);
    append(list, item.value);
}

static json_t *finish_list(struct builder *list, mr_status status)
{
    if (status != MR_OK)
        mark_failed(list);
    return list->value;
}

static json_t *list_destinations(struct mr_core *core)
{
    struct builder list = {json_array()};
    mr_status status = core ? mr_core_read_ages(core) : MR_OK;
    if (core && status == MR_OK)
        status = mr_core_each_destination(core, add_destination, &list);
    return finish_list(&list, status);
}

static json_t *list_consumers(struct mr_core *core)
{
    struct builder list = {json_array()};
    return finish_list(&list, core ? mr_core_each_consumer(core, add_consumer, &list) : MR_OK);
}

static json_t *list_connections(struct mr_core *core)
{
    struct builder list = {json_array()};
    return finish_list(&list, core ? mr_core_each_connection(core, add_connection, &list) : MR_OK);
}

static void add_branch(const struct mr_branch_report *report, void *list)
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
    append(list, item.value);
}

static json_t *list_branches(struct mr_core *core)
{
    struct builder list = {json_array()};
    return finish_list(&list, core ? mr_core_each_branch(core, add_branch, &list) : MR_OK);
}

#ifdef HAVE_MQTT
static void add_session(const struct mr_mqtt_session_report *report, void *list)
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
    append(list, item.value);
}

static json_t *list_sessions(struct mr_core *core)
{
    struct builder list = {json_array()};
    return finish_list(&list, core ? mr_mqtt_each_session(core, add_session, &list) : MR_OK);
}
#endif

static json_t *list_pools(mr_pools *pools)
{
    struct builder list = {json_array()};
    return finish_list(&list, mr_pools_each(pools, add_pool, &list));
}

/* A time of 0 is null. */
static void put_time(struct builder *object, const char *key, int64_t time)
{
    put(object, key, time ? json_integer(time) : json_null());
}

static void add_bridge(const struct mr_bridge_report *report, void *list)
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
    append(list, item.value);
}

static json_t *list_bridges(struct mr_bridges *bridges)
{
    struct builder list = {json_array()};
    return finish_list(&list, mr_bridges_each(bridges, add_bridge, &list));
}

static void add_retained(const struct mr_payload *payload, void *list)
{
    struct builder item = {json_object()};
    put_string(&item, "destination", mr_payload_field(payload, MR_FIELD_DESTINATION).data);
    put_number(&item, "size", mr_payload_field(payload, MR_FIELD_BODY).size);
    put_time(&item, "timestamp", payload->envelope.timestamp);
    put_time(&item, "expires", payload->envelope.expires);
    append(list, item.value);
}

static json_t *list_retained(struct mr_core *core)
{
    struct builder list = {json_array()};
    return finish_list(&list,
                       core ? mr_core_each_retained(core, "/topic/>", add_retained, &list) : MR_OK);
}

static bool wanted(const char *part, const char *name)
{
    return !part || strcmp(part, name) == 0;
}

mr_status mr_report_take(const struct mr_admin_subject *subject, const char *part, json_t **out)
{
    struct mr_core *core = subject->retain_core(subject->context);
    struct builder report = {json_object()};
    if (wanted(part, "broker"))
        put(&report, "broker", describe_broker(subject, core));
    if (wanted(part, "destinations"))
        put(&report, "destinations", list_destinations(core));
    if (wanted(part, "consumers"))
        put(&report, "consumers", list_consumers(core));
    if (wanted(part, "connections"))
        put(&report, "connections", list_connections(core));
    if (wanted(part, "branches"))
        put(&report, "branches", list_branches(core));
#ifdef HAVE_MQTT
    if (part && wanted(part, "sessions")) /* one for each device, and no metric reads them */
        put(&report, "sessions", list_sessions(core));
#endif
    if (wanted(part, "bridges"))
        put(&report, "bridges", list_bridges(subject->bridges));
    if (part && wanted(part, "retained")) /* too many for the whole report */
        put(&report, "retained", list_retained(core));
    if (wanted(part, "pools"))
        put(&report, "pools", list_pools(subject->pools));
    if (core)
        mr_core_release(core);

    if (!report.value)
        return mr_out_of_memory();
    if (json_object_size(report.value) == 0) {
        json_decref(report.value);
        return mr_fail(MR_EINVAL, "a report has no part named %s", part);
    }
    *out = report.value;
    return MR_OK;
}

mr_status mr_subject_core(const struct mr_admin_subject *subject, struct mr_core **out)
{
    *out = subject->retain_core(subject->context);
    return *out ? MR_OK
                : mr_fail(MR_ECLOSED,
                          "this broker is starting or standing by: wait, or ask the active one");
}
