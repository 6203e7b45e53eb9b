/* The subcommands that read a running broker: `stat` and `explain`. */
#include "base/pattern.h"
#include "cmd/cli/api.h"
#include "cmd/cli/print.h"
#include "message/name.h"

static const struct mr_column destination_columns[] = {
    {"DESTINATION", "name", MR_CELL_TEXT},
    {"DEPTH", "depth", MR_CELL_NUMBER},
    {"IN FLIGHT", "inFlight", MR_CELL_NUMBER},
    {"DELAYED", "delayed", MR_CELL_NUMBER},
    {"OLDEST", "oldestAge", MR_CELL_AGE},
    {"CONSUMERS", "consumers", MR_CELL_NUMBER},
    {"IN", "enqueued", MR_CELL_NUMBER},
    {"OUT", "consumed", MR_CELL_NUMBER},
    {"DEAD", "deadLettered", MR_CELL_NUMBER},
    {"BLOCKED", "blockedProducers", MR_CELL_NUMBER},
    {"MEMORY", "memoryUsed", MR_CELL_SIZE},
    {"PAUSED", "paused", MR_CELL_TEXT},
    {"DURABLE", "durableName", MR_CELL_TEXT},
    {"CLIENT ID", "clientId", MR_CELL_TEXT},
    {0},
};

static const struct mr_column consumer_columns[] = {
    {"DESTINATION", "destination", MR_CELL_TEXT},
    {"CONNECTION", "connection", MR_CELL_NUMBER},
    {"PROTOCOL", "protocol", MR_CELL_TEXT},
    {"DELIVERED", "delivered", MR_CELL_NUMBER},
    {"IN FLIGHT", "inFlight", MR_CELL_NUMBER},
    {"PREFETCH", "prefetch", MR_CELL_NUMBER},
    {"OLDEST", "oldestInFlightAge", MR_CELL_AGE},
    {"PENDING", "pending", MR_CELL_NUMBER},
    {"STALLED", "stalled", MR_CELL_TEXT},
    {"ADDRESS", "address", MR_CELL_TEXT},
    {"USER", "user", MR_CELL_TEXT},
    {"CLIENT ID", "clientId", MR_CELL_TEXT},
    {"SELECTOR", "selector", MR_CELL_TEXT},
    {0},
};

static const struct mr_column connection_columns[] = {
    {"ID", "id", MR_CELL_NUMBER},
    {"PROTOCOL", "protocol", MR_CELL_TEXT},
    {"ADDRESS", "address", MR_CELL_TEXT},
    {"USER", "user", MR_CELL_TEXT},
    {"SUBSCRIPTIONS", "subscriptions", MR_CELL_NUMBER},
    {"TRANSACTIONS", "transactions", MR_CELL_NUMBER},
    {"SENT", "sent", MR_CELL_NUMBER},
    {"WAITING", "waitingSends", MR_CELL_NUMBER},
    {"CLIENT ID", "clientId", MR_CELL_TEXT},
    {0},
};

static const struct mr_column branch_columns[] = {
    {"XID", "xid", MR_CELL_TEXT},
    {"STATE", "state", MR_CELL_TEXT},
    {"AGE", "age", MR_CELL_AGE},
    {"SENDS", "sends", MR_CELL_NUMBER},
    {"ACKNOWLEDGEMENTS", "acknowledgements", MR_CELL_NUMBER},
    {"USER", "user", MR_CELL_TEXT},
    {0},
};

static const struct mr_column session_columns[] = {
    {"CLIENT ID", "clientId", MR_CELL_TEXT},
    {"USER", "user", MR_CELL_TEXT},
    {"CONNECTED", "connected", MR_CELL_TEXT},
    {"AWAY", "absence", MR_CELL_AGE},
    {"FILTERS", "subscriptions", MR_CELL_NUMBER},
    {"IN FLIGHT", "inflight", MR_CELL_NUMBER},
    {"WILL", "hasWill", MR_CELL_TEXT},
    {0},
};

static const struct mr_column bridge_columns[] = {
    {"BRIDGE", "name", MR_CELL_TEXT},
    {"STATE", "state", MR_CELL_TEXT},
    {"BACKLOG", "backlog", MR_CELL_NUMBER},
    {"IN FLIGHT", "inFlight", MR_CELL_NUMBER},
    {"PUSHED", "pushed", MR_CELL_NUMBER},
    {"PULLED", "pulled", MR_CELL_NUMBER},
    {"LAST TRANSFER", "lastTransfer", MR_CELL_TIME},
    {"REMOTE", "remote", MR_CELL_TEXT},
    {"ERROR AT", "lastErrorAt", MR_CELL_TIME},
    {"LAST ERROR", "lastError", MR_CELL_TEXT},
    {0},
};

static const struct mr_column retained_columns[] = {
    {"TOPIC", "destination", MR_CELL_TEXT},
    {"SIZE", "size", MR_CELL_SIZE},
    {"SENT", "timestamp", MR_CELL_TIME},
    {"EXPIRES", "expires", MR_CELL_TIME},
    {0},
};

static const struct mr_column pool_columns[] = {
    {"POOL", "name", MR_CELL_TEXT},
    {"THREADS", "threads", MR_CELL_NUMBER},
    {"ACTIVE", "active", MR_CELL_NUMBER},
    {"CORE", "corePoolSize", MR_CELL_NUMBER},
    {"MAXIMUM", "maximumPoolSize", MR_CELL_NUMBER},
    {"QUEUED", "queued", MR_CELL_NUMBER},
    {"QUEUE SIZE", "queueSize", MR_CELL_NUMBER},
    {"COMPLETED", "completed", MR_CELL_NUMBER},
    {"CALLER RUNS", "callerRuns", MR_CELL_NUMBER},
    {"DEFERRED", "deferred", MR_CELL_NUMBER},
    {0},
};

static const struct mr_column broker_columns[] = {
    {"Name", "name", MR_CELL_TEXT},
    {"Version", "version", MR_CELL_TEXT},
    {"State", "state", MR_CELL_TEXT},
    {"Connections", "connections", MR_CELL_NUMBER},
    {"Destinations", "destinations", MR_CELL_NUMBER},
    {"Memory used", "memoryUsed", MR_CELL_SIZE},
    {"Memory limit", "memoryLimit", MR_CELL_SIZE},
    {"Has a store", "hasStore", MR_CELL_TEXT},
    {"Store is failing", "storeFailing", MR_CELL_TEXT},
    {"Store size", "storeSize", MR_CELL_SIZE},
    {"Commits", "commits", MR_CELL_NUMBER},
    {"Failed commits", "failedCommits", MR_CELL_NUMBER},
    {"Damaged messages", "damagedMessages", MR_CELL_NUMBER},
    {"Refused logins", "refusedLogins", MR_CELL_NUMBER},
    {"Refused by a limit", "refusedByLimit", MR_CELL_NUMBER},
    {"Slow consumers dropped", "slowConsumersDisconnected", MR_CELL_NUMBER},
    {0},
};

/* An item's name is its first column. */
static const struct view {
    const char *what;
    const struct mr_column *columns;
} views[] = {
    {"destinations", destination_columns},
    {"consumers", consumer_columns},
    {"connections", connection_columns},
    {"branches", branch_columns},
    {"sessions", session_columns},
    {"bridges", bridge_columns},
    {"retained", retained_columns},
    {"pools", pool_columns},
    {"broker", broker_columns},
};

typedef bool name_test(const json_t *value, const char *name);

static bool is_named(const json_t *value, const char *name)
{
    int64_t number;
    if (json_is_integer(value))
        return mr_text_to_int(mr_text_of(name), &number) && number == json_integer_value(value);
    return json_is_string(value) && strcmp(json_string_value(value), name) == 0;
}

/* A subscription can list several destinations, each perhaps with wildcards. */
static bool reads_from(const json_t *value, const char *name)
{
    struct mr_name wanted, listed;
    if (!mr_name_split(mr_text_of(name), &wanted))
        return false;
    for (struct mr_text rest = mr_text_of(json_string_value(value)), part;
         mr_text_split(&rest, ',', &part);) {
        if (mr_name_split(part, &listed) && listed.topic == wanted.topic &&
            listed.scope == wanted.scope && mr_pattern_covers(listed.path, wanted.path))
            return true;
    }
    return false;
}

/* Returns how many items are left. From the back, so that removing moves only those kept. */
static size_t keep_only(json_t *items, const char *key, name_test *test, const char *name)
{
    for (size_t i = json_array_size(items); i-- > 0;) {
        if (!test(json_object_get(json_array_get(items, i), key), name))
            json_array_remove(items, i);
    }
    return json_array_size(items);
}

/* A broker that is not active lists nothing, which would pass for queues that are empty. */
static void warn_if_standby(const struct mr_invocation *call)
{
    json_t *answer = NULL;
    if (mr_cli_call(call, "broker", NULL, &answer) == MR_OK &&
        json_is_false(json_object_get(json_object_get(answer, "broker"), "active")))
        fputs("millrace: warning: this broker is starting or standing by, so it lists nothing\n",
              stderr);
    json_decref(answer);
}

static mr_status print_view(const struct mr_invocation *call, const struct view *view,
                            const char *name, json_t *answer)
{
    json_t *items = json_object_get(answer, view->what);
    if (json_is_array(items) && json_array_size(items) == 0)
        warn_if_standby(call);
    if (name && keep_only(items, view->columns[0].key, is_named, name) == 0)
        return mr_fail(MR_ENOTFOUND, "`millrace stat %s` lists no %s", view->what, name);
    if (call->json)
        return mr_cli_print_json(answer);
    return json_is_array(items) ? mr_cli_print_table(view->columns, items)
                                : mr_cli_print_record(view->columns, items);
}

mr_status mr_cli_show(const struct mr_invocation *call, const char *what, const char *name)
{
    for (size_t i = 0; i < sizeof views / sizeof views[0]; i++) {
        if (strcmp(views[i].what, what) != 0)
            continue;
        json_t *answer = NULL;
        mr_status status = mr_cli_call(call, what, NULL, &answer);
        if (status == MR_OK)
            status = print_view(call, &views[i], name, answer);
        json_decref(answer);
        return status;
    }
    return mr_fail(MR_EINVAL, "stat shows destinations, consumers, connections, branches, bridges, "
                              "retained, sessions, pools or broker");
}

mr_status mr_cli_stat(const struct mr_invocation *call)
{
    const char *what = call->operands[0];
    if (!what || *what == '/')
        return mr_cli_show(call, "destinations", what);
    return mr_cli_show(call, what, call->operands[1]);
}

static void print_choice(const json_t *hop)
{
    const char *why = json_string_value(json_object_get(hop, "why"));
    if (!why)
        return;
    printf("auto has %s hop %" JSON_INTEGER_FORMAT ", since ",
           json_is_true(json_object_get(hop, "crossed")) ? "kept" : "removed",
           json_integer_value(json_object_get(hop, "hop")));
    mr_cli_print_text(stdout, mr_text_of(why));
    printf(". Changes so far: %" JSON_INTEGER_FORMAT ".\n",
           json_integer_value(json_object_get(hop, "changes")));
}

static mr_status print_route(const json_t *consumer)
{
    static const struct mr_column columns[] = {
        {"HOP", "hop", MR_CELL_NUMBER},       {"NAME", "name", MR_CELL_TEXT},
        {"CROSSED", "crossed", MR_CELL_TEXT}, {"THREAD", "thread", MR_CELL_TEXT},
        {"BECAUSE", "setting", MR_CELL_TEXT}, {0}};

    fputs("Consumer of ", stdout);
    mr_cli_print_text(stdout,
                      mr_text_of(json_string_value(json_object_get(consumer, "destination"))));
    printf(" on connection %" JSON_INTEGER_FORMAT ", by ",
           json_integer_value(json_object_get(consumer, "connection")));
    mr_cli_print_text(stdout, mr_text_of(json_string_value(json_object_get(consumer, "protocol"))));
    puts(json_is_true(json_object_get(consumer, "stalled")) ? ", which is not reading" : "");
    const json_t *route = json_object_get(consumer, "route");
    mr_status status = mr_cli_print_table(columns, route);
    for (size_t i = 0; i < json_array_size(route); i++)
        print_choice(json_array_get(route, i));
    return status;
}

static mr_status explain(const struct mr_invocation *call, json_t *report)
{
    const char *name = call->operands[0];
    json_t *consumers = json_object_get(report, "consumers");
    size_t count = keep_only(consumers, "destination", reads_from, name);
    if (count + keep_only(json_object_get(report, "destinations"), "name", is_named, name) == 0)
        return mr_fail(MR_ENOTFOUND, "there is no %s; `millrace stat` lists the destinations",
                       name);

    mr_status status = MR_OK;
    if (call->json) {
        json_t *answer = json_pack("{sO}", "consumers", consumers);
        status = mr_cli_print_json(answer);
        json_decref(answer);
        return status;
    }
    if (count == 0)
        puts("It has no consumer.");
    for (size_t i = 0; i < count && status == MR_OK; i++) {
        fputs(i > 0 ? "\n" : "", stdout);
        status = print_route(json_array_get(consumers, i));
    }
    return status;
}

mr_status mr_cli_explain(const struct mr_invocation *call)
{
    json_t *report = NULL;
    mr_status status = mr_cli_call(call, "status", NULL, &report);
    if (status == MR_OK)
        status = explain(call, report);
    json_decref(report);
    return status;
}
