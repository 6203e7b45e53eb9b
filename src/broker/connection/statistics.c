/*
 * The queries of ActiveMQ's statistics plug-in. A message to one of its names is no message, but a
 * request for maps at its reply-to. They are made on mr-advisory, since a query may cover every
 * destination, and show only what the asking user may know of.
 */
#include <stdlib.h>
#include <strings.h>

#include "broker/connection/requests.h"
#include "message/map_body.h"
#include "message/property.h"

#define PREFIX          "ActiveMQ.Statistics."
#define END_OF_LIST     PREFIX "Destination.List.End.With.Null"
#define FIRST_TIMESTAMP PREFIX "Destination.Include.First.Message.Timestamp"
#define RESET           PREFIX "Broker.Reset"

enum {
    MOST_QUERIES = 1000 /* of one connection, that wait for their answers */
};

enum subject {
    DESTINATIONS,
    BROKER,
    SUBSCRIPTIONS,
    NO_QUERY
};

struct query {
    struct mr_task task;
    struct mr_conn *conn;            /* retained */
    struct mr_payload *message;      /* held */
    struct mr_destination *reply_to; /* retained */
    struct mr_buffer entries;        /* of the reply in hand, packed */
    bool fell_short;
};

/* Leaves in name->path what follows the subject. */
static enum subject subject_of(struct mr_text destination, struct mr_name *name)
{
    static const char *const starts[] = {PREFIX "Destination", PREFIX "Broker",
                                         PREFIX "Subscription"};
    if (!mr_name_split(destination, name) || name->scope != MR_SCOPE_PUBLIC)
        return NO_QUERY;
    for (int subject = 0; subject < NO_QUERY; subject++) {
        size_t size = strlen(starts[subject]);
        if (name->path.size >= size && strncasecmp(name->path.data, starts[subject], size) == 0) {
            name->path = mr_text_after(name->path, size);
            return (enum subject)subject;
        }
    }
    return NO_QUERY;
}

bool mr_statistics_is_query(struct mr_text destination)
{
    return subject_of(destination, &(struct mr_name){0}) != NO_QUERY;
}

static bool has_property(const struct mr_payload *message, const char *name)
{
    return mr_property_find(mr_payload_field(message, MR_FIELD_PROPERTIES), mr_text_of(name),
                            &(struct mr_value){0});
}

static void put(struct query *query, const char *name, enum mr_value_type type, uint64_t number)
{
    mr_property_append(&query->entries,
                       &(struct mr_property){mr_text_of(name), {type, .integer = (int64_t)number}});
}

static void put_text(struct query *query, const char *name, struct mr_text text)
{
    struct mr_value value = {text.data ? MR_VALUE_STRING : MR_VALUE_NULL, .text = text};
    mr_property_append(&query->entries, &(struct mr_property){mr_text_of(name), value});
}

static void put_broker(struct query *query)
{
    put_text(query, "brokerName", mr_text_of(query->conn->sink.shared->name));
    put_text(query, "brokerId", mr_text_of(query->conn->sink.shared->name));
}

static uint64_t percent(uint64_t part, uint64_t whole)
{
    return whole ? part * 100 / whole : 0;
}

/* Sends the entries as one map. No reply follows one that is lost, so a list has no hidden gap. */
static void reply(struct query *query)
{
    struct mr_buffer body = {0};
    mr_java_write_map(&body, mr_buffer_text(&query->entries), false);
    struct mr_draft draft = {
        .envelope = {.priority = MR_DEFAULT_PRIORITY, .format = MR_FORMAT_MAP},
        .fields = {[MR_FIELD_DESTINATION] = mr_destination_name(query->reply_to),
                   [MR_FIELD_CORRELATION_ID] =
                       mr_payload_field(query->message, MR_FIELD_CORRELATION_ID),
                   [MR_FIELD_TYPE] = MR_TEXT(MR_ADVISORY_TYPE),
                   [MR_FIELD_BODY] = mr_buffer_text(&body)}};
    struct mr_payload *payload;
    mr_wakes_hold();
    query->fell_short = query->fell_short || query->entries.failed || body.failed ||
                        mr_payload_create(&draft, &payload) != MR_OK ||
                        !mr_route_if_room(query->reply_to, payload);
    mr_wakes_release();
    query->entries.size = 0;
    mr_buffer_free(&body);
}

/* The figures that a destination and the broker both have. */
struct figures {
    uint64_t size, enqueued, dequeued, dispatched, expired, in_flight, cached, consumers, producers;
};

static void add_figures(struct figures *sum, struct mr_shared *shared,
                        const struct mr_destination_report *report)
{
    const struct mr_destination_counts *counts = &report->counts;
    sum->size += report->depth + report->in_flight;
    sum->enqueued += counts->enqueued;
    sum->dequeued += counts->consumed + counts->dead_lettered;
    sum->dispatched += counts->delivered_inline + counts->delivered_pooled;
    sum->expired += counts->expired;
    sum->in_flight += report->in_flight;
    sum->cached += report->depth + report->delayed - report->paged;
    sum->consumers += report->consumers;
    sum->producers += (uint64_t)mr_parties_count_producers(shared, mr_text_of(report->name));
}

static void put_figures(struct query *query, const struct figures *figures, uint64_t memory,
                        uint64_t memory_limit)
{
    put_broker(query);
    put(query, "size", MR_VALUE_LONG, figures->size);
    put(query, "enqueueCount", MR_VALUE_LONG, figures->enqueued);
    put(query, "dequeueCount", MR_VALUE_LONG, figures->dequeued);
    put(query, "dispatchCount", MR_VALUE_LONG, figures->dispatched);
    put(query, "expiredCount", MR_VALUE_LONG, figures->expired);
    put(query, "inflightCount", MR_VALUE_LONG, figures->in_flight);
    put(query, "messagesCached", MR_VALUE_LONG, figures->cached);
    put(query, "consumerCount", MR_VALUE_LONG, figures->consumers);
    put(query, "producerCount", MR_VALUE_LONG, figures->producers);
    put(query, "memoryUsage", MR_VALUE_LONG, memory);
    put(query, "memoryLimit", MR_VALUE_LONG, memory_limit);
    put(query, "memoryPercentUsage", MR_VALUE_INT, percent(memory, memory_limit));
}

static void reply_for_destination(struct query *query, const struct mr_destination_report *report)
{
    struct mr_shared *shared = query->conn->sink.shared;
    struct figures figures = {0};
    struct mr_name name;
    struct mr_buffer uri = {0};
    mr_name_split(mr_text_of(report->name), &name);
    query->fell_short |=
        !mr_buffer_printf(&uri, "%s://%s", name.topic ? "topic" : "queue", name.path.data);
    put_text(query, "destinationName", mr_buffer_text(&uri));
    mr_buffer_free(&uri);
    add_figures(&figures, shared, report);
    put_figures(query, &figures, report->memory_used, report->memory_limit);
    if (report->depth > 0 && has_property(query->message, FIRST_TIMESTAMP))
        put(query, "firstMessageTimestamp", MR_VALUE_LONG,
            (uint64_t)(mr_timers_wall(shared->timers) - report->oldest_age));
    reply(query);
}

/* Adds the destinations that the names cover to `sum`, or without one replies for each. */
static void visit_destinations(struct query *query, struct mr_text names, struct figures *sum)
{
    struct mr_sink *sink = &query->conn->sink;
    struct mr_buffer found = {0};
    mr_registry_list(sink->shared->registry, names, &found);
    query->fell_short |= found.failed;
    for (size_t i = 0; i < mr_buffer_count(&found, struct mr_destination *); i++) {
        struct mr_destination *destination = mr_buffer_items(&found, struct mr_destination *)[i];
        struct mr_destination_report report;
        mr_destination_report(destination, &report);
        bool shown = !query->fell_short && !report.durable_name &&
                     mr_sink_may_know(sink, mr_text_of(report.name));
        if (shown && sum)
            add_figures(sum, sink->shared, &report);
        else if (shown)
            reply_for_destination(query, &report);
        mr_destination_release(destination);
    }
    mr_buffer_free(&found);
}

static void answer_for_destinations(struct query *query, struct mr_name name)
{
    struct mr_text path = name.path;
    if (mr_text_starts(path, MR_TEXT(".")))
        path = mr_text_after(path, 1);
    const char *mark = memmem(path.data, path.size, END_OF_LIST, strlen(END_OF_LIST));
    size_t before = mark ? (size_t)(mark - path.data) : path.size;
    struct mr_buffer names = {0};
    if (mr_buffer_printf(&names, "%s%.*s%s", name.topic ? "/topic/" : "/queue/", (int)before,
                         path.data, mark ? mark + strlen(END_OF_LIST) : ""))
        visit_destinations(query, mr_buffer_text(&names), NULL);
    query->fell_short |= names.failed;
    mr_buffer_free(&names);
    if (mark || has_property(query->message, END_OF_LIST))
        reply(query);
}

static void answer_for_broker(struct query *query)
{
    const struct mr_shared *shared = query->conn->sink.shared;
    struct figures sum = {0};
    visit_destinations(query, (struct mr_text){0}, &sum);
    put_figures(query, &sum, shared->memory.used, shared->memory.limit);
    uint64_t size = (uint64_t)shared->journal.size;
    uint64_t limit = shared->options.store_limit == MR_UNLIMITED
                         ? INT64_MAX
                         : (uint64_t)shared->options.store_limit;
    put(query, "storeUsage", MR_VALUE_LONG, size);
    put(query, "storeLimit", MR_VALUE_LONG, limit);
    put(query, "storePercentUsage", MR_VALUE_INT, percent(size, limit));
    reply(query);
}

static void reply_for_subscription(const struct mr_consumer_report *report, void *context)
{
    struct query *query = context;
    struct mr_text names = mr_text_of(report->destination);
    struct mr_name name;
    if (query->fell_short || !mr_sink_may_know(&query->conn->sink, names) ||
        !mr_name_split(names, &name))
        return;
    put_broker(query);
    put_text(query, "destinationName", name.path);
    put_text(query, "clientId", mr_text_of(report->client_id));
    put_text(query, "connectionId", mr_text_of(report->connection_id));
    put_text(query, "selector", mr_text_of(report->selector));
    put(query, "enqueueCounter", MR_VALUE_LONG, report->delivered + report->pending);
    put(query, "dequeueCounter", MR_VALUE_LONG, report->delivered - report->in_flight);
    put(query, "dispatchedCounter", MR_VALUE_LONG, report->delivered);
    put(query, "dispatchedQueueSize", MR_VALUE_LONG, report->in_flight);
    put(query, "prefetchSize", MR_VALUE_INT, (uint64_t)report->prefetch);
    put(query, "exclusive", MR_VALUE_BOOL, report->exclusive);
    put(query, "slowConsumer", MR_VALUE_BOOL, report->stalled);
    reply(query);
}

static void free_query(struct query *query)
{
    mr_memory_drop(&query->conn->sink.shared->memory, query->message);
    mr_destination_release(query->reply_to);
    query->conn->queries--;
    mr_lane_release(&query->conn->sink.lane);
    mr_buffer_free(&query->entries);
    free(query);
}

static void answer(struct mr_task *task)
{
    struct query *query = mr_container_of(task, struct query, task);
    struct mr_shared *shared = query->conn->sink.shared;
    struct mr_name name;
    enum subject subject =
        shared->stopping
            ? NO_QUERY
            : subject_of(mr_payload_field(query->message, MR_FIELD_DESTINATION), &name);
    if (subject == DESTINATIONS)
        answer_for_destinations(query, name);
    else if (subject == BROKER)
        answer_for_broker(query);
    else if (subject == SUBSCRIPTIONS &&
             mr_conn_table_each_consumer(query->conn->table, reply_for_subscription, query) !=
                 MR_OK)
        query->fell_short = true;
    if (query->fell_short)
        mr_shared_refuse(shared, mr_fail(MR_EFULL, "%s has no room for all the statistics",
                                         mr_destination_name(query->reply_to).data));
    mr_wakes_hold();
    free_query(query);
    mr_wakes_release();
}

static mr_status check(struct mr_conn *conn, const struct mr_payload *message,
                       struct mr_destination **reply_to)
{
    struct mr_text names = mr_payload_field(message, MR_FIELD_DESTINATION);
    struct mr_name name;
    mr_status status = mr_names_parse(&conn->sink, names, MR_RIGHT_WRITE, &name);
    if (status != MR_OK)
        return status;
    struct mr_text first;
    mr_text_split(&names, ',', &first);
    if (names.data || !mr_payload_field(message, MR_FIELD_REPLY_TO).size)
        return mr_fail(MR_EINVAL, "a query for statistics needs one destination, and a reply-to");
    if (has_property(message, RESET))
        return mr_fail(MR_EUNSUPPORTED, RESET " is not supported: subtract an earlier reply");
    if (conn->queries >= MOST_QUERIES || mr_memory_cost(message) > MR_SMALL_MESSAGE)
        return mr_shared_refuse(
            conn->sink.shared,
            mr_fail(MR_ELIMIT, "at most %d queries for statistics may wait, and each must be small",
                    MOST_QUERIES));
    return mr_targets_resolve(conn, mr_payload_field(message, MR_FIELD_REPLY_TO), reply_to);
}

mr_status mr_statistics_ask_locked(struct mr_conn *conn, struct mr_payload *message)
{
    struct mr_shared *shared = conn->sink.shared;
    struct mr_destination *reply_to;
    mr_status status = check(conn, message, &reply_to);
    struct query *query = status == MR_OK ? malloc(sizeof *query) : NULL;
    if (!query)
        return status == MR_OK ? mr_out_of_memory() : status;
    *query = (struct query){.task.run = answer,
                            .conn = conn,
                            .message = mr_payload_retain(message),
                            .reply_to = reply_to};
    mr_memory_adopt(&shared->memory, &message, 1);
    mr_destination_retain(reply_to);
    mr_lane_retain(&conn->sink.lane);
    conn->queries++;
    if (mr_executor_offer(shared->advisory_pool, &query->task, false))
        return MR_OK;
    free_query(query);
    return mr_fail(MR_ENOMEM, "no thread can be started to answer the query");
}
