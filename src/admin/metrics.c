/*
 * A table says which key becomes which metric. A metric's samples must stand together, so the text
 * has a section for each, which is one pass over a part of the snapshot.
 */
#include "admin/metrics.h"

#include <inttypes.h>

#include "admin/report.h"
#include "broker/shared/reports.h"

/* A name with _total is a counter, and any other a gauge. One with _seconds has a key in ms. */
struct metric {
    const char *name, *key, *help;
};

enum {
    MOST_LABELS = 3
};

struct label {
    const char *name, *key;
};

/* One metric of a family, for each item of the family's part. */
struct section {
    const struct family *family;
    const struct metric *metric;
};

struct family {
    const char *part, *prefix;
    const struct label *labels;   /* ends with a NULL name */
    const struct metric *metrics; /* likewise */
    void (*write)(struct mr_buffer *to, struct section section, const json_t *item);
    const char *other_key; /* one more that `write` reads, or NULL */
};

static const struct metric broker_metrics[] = {
    {"active", "active", "1 while the broker serves clients, 0 while it stands by."},
    {"memory_used_bytes", "memoryUsed", "Memory counted against memoryLimit."},
    {"memory_limit_bytes", "memoryLimit", "What the broker's memoryLimit leaves for messages."},
    {"memory_waiting_bytes", "memoryWaiting", "Memory of sends that wait for room."},
    {"connections", "connections", "Open client connections."},
    {"destinations", "destinations", "Queues, topics and durable subscriptions."},
    {"enqueued_total", "enqueued", "Messages that clients sent, each counted once."},
    {"consumed_total", "consumed", "Messages that were acknowledged, by any consumer."},
    {"dead_lettered_total", "deadLettered", "Messages moved to a dead-letter queue."},
    {"retained_messages", "retainedMessages", "Topics that have a retained message."},
    {"retained_bytes", "retainedSize", "Memory counted against maxRetainedSize."},
    {"records_bytes", "recordsSize", "Memory counted against maxRecordsSize."},
    {"store_size_bytes", "storeSize", "The size of the store."},
    {"store_limit_bytes", "storeLimit", "The broker's storeLimit."},
    {"store_failing", "storeFailing", "1 while the store fails to commit or read something."},
    {"store_unstored_changes", "unstoredChanges",
     "Acknowledgements, purges and the like that failed and are tried again."},
    {"store_commits_total", "commits", "Commits to the store."},
    {"store_failed_commits_total", "failedCommits", "Commits that failed."},
    {"store_damaged_messages_total", "damagedMessages",
     "Stored messages found damaged or missing."},
    {"takeovers_total", "takeovers",
     "Times that a thread took over from one that a listener held."},
    {"mqtt_sessions", "mqttSessions", "MQTT sessions that outlast their connections."},
    {"mqtt_absent_sessions", "mqttAbsentSessions", "MQTT sessions whose client is away."},
    {"mqtt_overflowed_sessions_total", "mqttOverflowedSessions",
     "MQTT sessions that were ended for their backlogs."},
    {"mqtt_expired_sessions_total", "mqttExpiredSessions", "MQTT sessions that expired."},
    {"mqtt_skipped_messages_total", "mqttSkippedMessages",
     "Messages that were larger than an MQTT client takes."},
    {"refused_logins_total", "refusedLogins", "Logins that were refused."},
    {"refused_by_limit_total", "refusedByLimit", "Requests refused for passing a limit."},
    {"slow_consumers_disconnected_total", "slowConsumersDisconnected",
     "Subscribers disconnected for falling behind."},
    {0},
};

static const struct metric destination_metrics[] = {
    {"depth", "depth", "Messages ready for delivery."},
    {"paged", "paged", "Ready messages that are in the store only."},
    {"delayed", "delayed", "Messages that wait for a retry or their scheduled time."},
    {"in_flight", "inFlight", "Messages delivered and not yet settled."},
    {"oldest_age_seconds", "oldestAge", "The age of the first ready message."},
    {"memory_used_bytes", "memoryUsed", "Memory counted against its memoryLimit."},
    {"memory_limit_bytes", "memoryLimit", "The destination's memoryLimit."},
    {"consumers", "consumers", "Consumers attached."},
    {"paused", "paused", "1 while an operator has paused its deliveries."},
    {"blocked_producers", "blockedProducers", "Connections that wait for room."},
    {"enqueued_total", "enqueued", "Messages that arrived."},
    {"consumed_total", "consumed", "Messages that were acknowledged."},
    {"delivered_inline_total", "deliveredInline", "Deliveries by a borrowed thread."},
    {"delivered_pooled_total", "deliveredPooled", "Deliveries by the pool."},
    {"retried_total", "retried", "Failures that led to a retry."},
    {"dead_lettered_total", "deadLettered", "Messages moved to a dead-letter queue."},
    {"expired_total", "expired", "Messages that expired."},
    {"dropped_total", "dropped", "Messages dropped for a slow subscriber."},
    {"send_timeouts_total", "sendTimeouts", "Sends refused after sendTimeout."},
    {0},
};

static const struct metric pool_metrics[] = {
    {"threads", "threads", "Threads that exist."},
    {"active_threads", "active", "Threads that are running a task."},
    {"core_threads", "corePoolSize", "The pool's corePoolSize."},
    {"maximum_threads", "maximumPoolSize", "The pool's maximumPoolSize; -1 is no bound."},
    {"queue_length", "queued", "Tasks that wait for a thread."},
    {"queue_size", "queueSize", "The pool's queueSize; -1 is no bound."},
    {"completed_total", "completed", "Tasks that its threads ran."},
    {"caller_runs_total", "callerRuns", "Tasks run by their caller, the pool being full."},
    {"deferred_total", "deferred", "Lanes queued past queueSize."},
    {"refused_total", "refused", "Tasks refused, the pool being full."},
    {0},
};

static const struct metric bridge_metrics[] = {
    {"connected", "connected", "1 while the bridge is logged in to the other broker."},
    {"blocked", "blocked", "1 while it is connected, but some messages do not cross."},
    {"backlog", "backlog", "Messages here that are still to be pushed."},
    {"in_flight", "inFlight", "Messages that the bridge holds."},
    {"pushed_total", "pushed", "Messages that the other broker has confirmed."},
    {"pulled_total", "pulled", "Messages taken from the other broker."},
    {"last_transfer_seconds", "lastTransfer", "When a message last crossed, since 1970."},
    {"last_error_seconds", "lastErrorAt", "When the bridge last had trouble, since 1970."},
    {0},
};

static const struct metric wait_metrics[] = {
    {"wait_seconds", "waitCounts", "How long messages waited for their first delivery."},
    {0},
};

static const struct metric choice_metrics[] = {
    {"inline", "route", "1 while auto has removed the hop, and 0 otherwise."},
    {"changes_total", "route", "Times that auto has changed its choice."},
    {0},
};

static const struct label bridge_labels[] = {{"bridge", "name"}, {0}};
static const struct label consumer_labels[] = {
    {"connection", "connection"}, {"consumer", "id"}, {"destination", "destination"}, {0}};
static const struct label no_labels[] = {{0}};
static const struct label pool_labels[] = {{"pool", "name"}, {0}};
static const struct label destination_labels[] = {
    {"destination", "name"}, {"client_id", "clientId"}, {"durable_name", "durableName"}, {0}};

static void write_escaped(struct mr_buffer *to, const char *value)
{
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            mr_buffer_append(to, "\\", 1);
        mr_buffer_append(to, *value == '\n' ? "n" : value, 1);
    }
}

/* Returns whether there were any, in which case the caller closes the brace. */
static bool write_labels(struct mr_buffer *to, const struct label *labels, const json_t *item)
{
    bool any = false;
    for (const struct label *label = labels; label->name; label++) {
        const char *value = json_string_value(json_object_get(item, label->key));
        if (!value)
            continue;
        mr_buffer_printf(to, "%s%s=\"", any ? "," : "{", label->name);
        write_escaped(to, value);
        mr_buffer_append(to, "\"", 1);
        any = true;
    }
    return any;
}

/* %f would take its point from the host's locale. */
static void write_seconds(struct mr_buffer *to, int64_t ms)
{
    mr_buffer_printf(to, "%s%jd.%03jd", ms < 0 ? "-" : "", imaxabs(ms / 1000), imaxabs(ms % 1000));
}

static void write_name(struct mr_buffer *to, struct section section, const char *suffix)
{
    mr_buffer_printf(to, "%s%s%s", section.family->prefix, section.metric->name, suffix);
}

static bool is_counter(const struct metric *metric)
{
    return strstr(metric->name, "_total") != NULL;
}

static void write_sample(struct mr_buffer *to, struct section section, const json_t *item)
{
    const struct metric *metric = section.metric;
    int64_t value;
    if (!mr_json_to_number(json_object_get(item, metric->key), &value))
        return;
    write_name(to, section, "");
    mr_buffer_printf(to, write_labels(to, section.family->labels, item) ? "} " : " ");
    if (strstr(metric->name, "_seconds"))
        write_seconds(to, value);
    else
        mr_buffer_printf(to, "%" PRId64, value);
    mr_buffer_append(to, "\n", 1);
}

static void write_waits(struct mr_buffer *to, struct section section, const json_t *destination)
{
    long long count = 0;
    for (int i = 0; i <= MR_WAIT_BOUNDS; i++) {
        count = json_integer_value(json_array_get(json_object_get(destination, "waitCounts"), i));
        write_name(to, section, "_bucket");
        write_labels(to, destination_labels, destination);
        mr_buffer_printf(to, ",le=\"");
        if (i < MR_WAIT_BOUNDS)
            write_seconds(to, mr_wait_bound(i));
        mr_buffer_printf(to, "%s\"} %lld\n", i < MR_WAIT_BOUNDS ? "" : "+Inf", count);
    }
    write_name(to, section, "_sum");
    write_labels(to, destination_labels, destination);
    mr_buffer_printf(to, "} ");
    write_seconds(to, json_integer_value(json_object_get(destination, "waitSum")));
    mr_buffer_append(to, "\n", 1);
    write_name(to, section, "_count");
    write_labels(to, destination_labels, destination);
    mr_buffer_printf(to, "} %lld\n", count);
}

static void write_choice(struct mr_buffer *to, struct section section, const json_t *consumer,
                         const json_t *hop)
{
    const char *reason = json_string_value(json_object_get(hop, "reason"));
    const char *destination = json_string_value(json_object_get(consumer, "destination"));
    if (!reason || !destination)
        return;
    write_name(to, section, "");
    mr_buffer_printf(to, "{connection=\"%lld\",consumer=\"%lld\",destination=\"",
                     (long long)json_integer_value(json_object_get(consumer, "connection")),
                     (long long)json_integer_value(json_object_get(consumer, "id")));
    write_escaped(to, destination);
    mr_buffer_printf(to, "\",hop=\"%s\"", json_string_value(json_object_get(hop, "name")));
    if (is_counter(section.metric))
        mr_buffer_printf(to, "} %lld\n",
                         (long long)json_integer_value(json_object_get(hop, "changes")));
    else
        mr_buffer_printf(to, ",reason=\"%s\"} %d\n", reason,
                         json_is_false(json_object_get(hop, "crossed")));
}

/* One sample for each hop of each consumer that is set to `auto`. */
static void write_choices(struct mr_buffer *to, struct section section, const json_t *consumer)
{
    const json_t *route = json_object_get(consumer, "route");
    for (size_t i = 0; i < json_array_size(route); i++)
        write_choice(to, section, consumer, json_array_get(route, i));
}

static const struct family families[] = {
    {"broker", "millrace_", no_labels, broker_metrics, write_sample, NULL},
    {"destinations", "millrace_destination_", destination_labels, destination_metrics, write_sample,
     NULL},
    {"bridges", "millrace_bridge_", bridge_labels, bridge_metrics, write_sample, NULL},
    {"pools", "millrace_pool_", pool_labels, pool_metrics, write_sample, NULL},
    {"destinations", "millrace_destination_", destination_labels, wait_metrics, write_waits,
     "waitSum"},
    {"consumers", "millrace_auto_", consumer_labels, choice_metrics, write_choices, NULL},
};

static bool find_section(size_t number, struct section *out)
{
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        for (const struct metric *metric = families[i].metrics; metric->name; metric++)
            if (number-- == 0) {
                *out = (struct section){&families[i], metric};
                return true;
            }
    return false;
}

static void write_heading(struct mr_buffer *to, struct section section)
{
    const char *prefix = section.family->prefix;
    const struct metric *metric = section.metric;
    const char *type = is_counter(metric) ? "counter" : "gauge";
    mr_buffer_printf(to, "# HELP %s%s %s\n", prefix, metric->name, metric->help);
    mr_buffer_printf(to, "# TYPE %s%s %s\n", prefix, metric->name,
                     metric == wait_metrics ? "histogram" : type);
}

/* Each item is read once for each metric, so only what that one needs is unpacked. */
static void write_item(struct mr_buffer *to, struct section section,
                       const struct mr_snapshot *snapshot, size_t packed)
{
    const char *keys[MOST_LABELS + 3] = {section.metric->key};
    size_t count = 1;
    for (const struct label *label = section.family->labels; label->name; label++)
        keys[count++] = label->key;
    keys[count] = section.family->other_key;
    json_t *item = mr_snapshot_unpack(snapshot, packed, keys);
    if (item)
        section.family->write(to, section, item);
    to->failed |= !item;
    json_decref(item);
}

static bool step(struct mr_writer *writer, struct mr_buffer *to)
{
    struct section section;
    if (!find_section(writer->section, &section))
        return false;
    const struct mr_snapshot_part *part = mr_snapshot_part(&writer->snapshot, section.family->part);
    if (writer->index == 0)
        write_heading(to, section);
    if (writer->index < mr_snapshot_count(part)) {
        write_item(to, section, &writer->snapshot, mr_snapshot_items(part)[writer->index++]);
    } else {
        writer->section++;
        writer->index = 0;
    }
    return true;
}

static bool has_choice(json_t *consumer, const void *unused)
{
    (void)unused;
    const json_t *route = json_object_get(consumer, "route");
    for (size_t i = 0; i < json_array_size(route); i++)
        if (json_object_get(json_array_get(route, i), "reason"))
            return true;
    return false;
}

/* Other consumers have no samples, and a long run of them would hold up the listener's thread. */
static mr_status keep_auto_consumers(struct mr_snapshot *snapshot)
{
    return mr_snapshot_keep(snapshot, mr_snapshot_part(snapshot, "consumers"), has_choice, NULL);
}

mr_status mr_metrics_take(const struct mr_admin_subject *subject, struct mr_writer *writer)
{
    mr_status status = mr_report_take(subject, "broker,destinations,consumers,bridges,pools", NULL,
                                      &writer->snapshot);
    writer->step = step;
    return status == MR_OK ? keep_auto_consumers(&writer->snapshot) : status;
}
