/* Starting and ending a connection's subscriptions. Hold the connection's lock. */
#include "broker/connection/requests.h"

#include <stdlib.h>

/* ActiveMQ's defaults. */
enum {
    QUEUE_PREFETCH = 1000,
    TOPIC_PREFETCH = 32767,
    DURABLE_PREFETCH = 100,
    BROWSER_PREFETCH = 500
};

enum {
    RETURNING_SLICE = 8192, /* consumers and their messages */
    DURABLE_WEIGHT = 4
};

static mr_status add_source(struct mr_conn *conn, struct mr_text text, struct mr_buffer *names,
                            struct mr_sources *sources)
{
    struct mr_name name;
    mr_status status = mr_names_parse(&conn->sink, text, MR_RIGHT_READ, &name);
    if (status != MR_OK)
        return status;
    *(name.topic ? &sources->topics : &sources->queues) = true;
    sources->advisories |= mr_is_advisory_topic(text);
    sources->many |= names->size > 0 || name.wildcard;
    if (names->size)
        mr_buffer_append(names, ",", 1);
    if (name.scope == MR_SCOPE_PUBLIC)
        return mr_buffer_append(names, text.data, text.size) ? MR_OK : mr_out_of_memory();

    sources->temporary = true;
    struct mr_destination *temporary;
    status = mr_temporary_own_locked(conn, &name, &temporary);
    if (status == MR_OK)
        mr_buffer_printf(names, "%s", mr_destination_name(temporary).data);
    return status;
}

/* Gives the names as a composite that ends in a NUL, with own names made remote. */
static mr_status read_sources(struct mr_conn *conn, const char *destination,
                              struct mr_buffer *names, struct mr_sources *sources)
{
    struct mr_text rest = mr_text_of(destination ? destination : ""), part;
    mr_status status = MR_OK;
    for (size_t count = 1; status == MR_OK && mr_text_split(&rest, ',', &part); count++)
        status = count > MR_MAX_COMPOSITE ? mr_composite_too_long()
                                          : add_source(conn, part, names, sources);
    if (status == MR_OK && (!mr_buffer_append(names, "", 1) || names->failed))
        status = mr_out_of_memory();
    return status;
}

static mr_status check_options(const struct mr_subscribe_options *options,
                               const struct mr_sources *sources)
{
    if (!sources->queues && !sources->topics)
        return mr_fail(MR_EINVAL, "a subscription needs a destination");
    if (options->prefetch < MR_DEFAULT_PREFETCH || options->lock_duration < 0)
        return mr_fail(MR_EINVAL, "a subscription's prefetch and lockDuration cannot be negative");
    if (options->lock_duration && (options->auto_settle || options->browse))
        return mr_fail(MR_EINVAL,
                       "lockDuration needs a consumer that acknowledges, which %s does not",
                       options->browse ? "a browser" : "one with ack:auto");
    if (options->browse && sources->topics)
        return mr_fail(MR_EINVAL, "only a queue can be browsed, and %s is a topic",
                       options->destination);
    if (options->durable_name && sources->advisories)
        return mr_fail(MR_EINVAL, "a subscription to advisory topics cannot be durable");
    if (options->durable_name && (sources->queues || sources->temporary))
        return mr_fail(MR_EINVAL,
                       "a durable subscription needs a topic that is not temporary, unlike %s",
                       options->destination);
    return MR_OK;
}

static int64_t prefetch_of(const struct mr_subscribe_options *options,
                           const struct mr_sources *sources)
{
    if (options->prefetch != MR_DEFAULT_PREFETCH)
        return options->prefetch;
    if (options->browse)
        return BROWSER_PREFETCH;
    if (options->durable_name)
        return DURABLE_PREFETCH;
    return sources->queues ? QUEUE_PREFETCH : TOPIC_PREFETCH;
}

static void fill_in_defaults(struct mr_conn *conn, struct mr_subscribe_options *options,
                             const struct mr_sources *sources)
{
    options->prefetch = prefetch_of(options, sources);
    if (options->lock_duration == 0 && !options->auto_settle && !options->browse) {
        struct mr_destination_options settings;
        mr_registry_options(conn->sink.shared->registry, mr_text_of(options->destination),
                            &settings);
        options->lock_duration = settings.flow.lock_duration;
    }
    /* Only a link that has no thread of its own brings a settlement without delay. */
    options->settles_at_once &= conn->sink.events->deliver_direct && !sources->many;
    /* Direct delivery needs a consumer of one destination, with no lock to run. */
    options->takes_direct &= conn->sink.events->deliver_direct && !sources->many &&
                             !options->lock_duration && !options->browse;
}

static mr_status create(struct mr_conn *conn, uint64_t id, struct mr_subscribe_options options,
                        struct mr_sources *sources, struct mr_subscription **out)
{
    struct mr_buffer names = {0};
    bool is_costly = mr_footprint_of_subscription(&options) > MR_SMALL_INPUT;
    mr_status status = read_sources(conn, options.destination, &names, sources);
    if (status == MR_OK)
        status = check_options(&options, sources);
    if (status == MR_OK)
        status = mr_footprint_check(conn->sink.shared, options.browse ? "browser" : "subscription",
                                    is_costly ? MR_MANY_HELD : conn->consumers.count,
                                    !sources->topics || options.durable_name);
    if (status == MR_OK) {
        options.destination = names.data;
        if (!options.id.value)
            options.id = (struct mr_part_id){-1, (int64_t)id};
        fill_in_defaults(conn, &options, sources);
        status = mr_subscription_create(&conn->sink, &options, !sources->queues, out);
    }
    mr_buffer_free(&names);
    return status;
}

static mr_status tie(struct mr_operation *operation, struct mr_conn_consumer *consumer,
                     const struct mr_sources *sources)
{
    struct mr_registry *registry = operation->update.shared->registry;
    const struct mr_subscribe_options *options = mr_subscription_options(consumer->subscription);
    if (!options->browse)
        return mr_registry_subscribe(registry, consumer->subscription, sources, &operation->update,
                                     &consumer->matcher);
    struct mr_buffer queues = {0};
    mr_registry_list(registry, mr_text_of(options->destination), &queues);
    return mr_subscription_browse(consumer->subscription, &queues);
}

/* Deliveries start only now, so that none overtakes the confirmation. */
static void start(struct mr_operation *operation, mr_status status)
{
    struct mr_conn *conn = operation->conn;
    struct mr_subscription *subscription = operation->subject;
    struct mr_conn_consumer *consumer = mr_idmap_get(&conn->consumers, operation->number);
    if (status == MR_OK)
        mr_subscription_start(subscription);
    else if (consumer && consumer->subscription == subscription)
        mr_unsubscribe_locked(conn, &(struct mr_update){.shared = conn->sink.shared}, consumer, 0);
    mr_subscription_release(subscription);
}

static void announce(struct mr_conn *conn, struct mr_conn_consumer *consumer)
{
    const struct mr_subscribe_options *options = mr_subscription_options(consumer->subscription);
    struct mr_advice advice = {MR_ADVICE_CONSUMER, .destination = mr_text_of(options->destination),
                               .sink = &conn->sink, .subscription = consumer->subscription,
                               .id = options->id};
    consumer->party = mr_party_join(conn->sink.shared, advice);
}

static size_t footprint_of(const struct mr_conn_consumer *consumer)
{
    return mr_footprint_of_subscription(mr_subscription_options(consumer->subscription));
}

static mr_status check_id(struct mr_conn *conn, uint64_t id)
{
    int64_t most = conn->sink.shared->options.max_subscriptions;
    if (id == 0 || mr_idmap_get(&conn->consumers, id))
        return mr_fail(MR_EINVAL, "that subscription id is in use on this connection");
    if ((int64_t)conn->consumers.count >= most)
        return mr_shared_refuse(conn->sink.shared,
                                mr_fail(MR_ELIMIT,
                                        "this connection has reached maxSubscriptions (%lld)",
                                        (long long)most));
    return MR_OK;
}

mr_status mr_subscribe_locked(struct mr_operation *operation, uint64_t id,
                              const struct mr_subscribe_options *options)
{
    struct mr_conn *conn = operation->conn;
    struct mr_sources sources = {0};
    struct mr_subscription *subscription;
    mr_status status = check_id(conn, id);
    if (status == MR_OK)
        status = create(conn, id, *options, &sources, &subscription);
    if (status != MR_OK)
        return status;
    struct mr_conn_consumer *consumer = malloc(sizeof *consumer);
    if (!consumer || !mr_idmap_put(&conn->consumers, id, consumer)) {
        free(consumer);
        mr_subscription_release(subscription);
        return mr_out_of_memory();
    }
    *consumer = (struct mr_conn_consumer){.id = id, .subscription = subscription};
    mr_memory_resize_footprint(&conn->sink.shared->memory, 0, footprint_of(consumer));
    status = tie(operation, consumer, &sources);
    if (status == MR_OK && sources.advisories)
        status = mr_registry_watch(consumer->matcher, &consumer->watcher);
    if (status != MR_OK) {
        mr_unsubscribe_locked(conn, &operation->update, consumer, 0);
        return status;
    }
    announce(conn, consumer);
    mr_subscription_retain(subscription);
    operation->then = start;
    operation->subject = subscription;
    operation->number = id;
    return MR_OK;
}

/* A consumer's messages return before its groups or exclusive place pass on, to keep order. */
size_t mr_unsubscribe_locked(struct mr_conn *conn, struct mr_update *update,
                             struct mr_conn_consumer *consumer, uint64_t last_seen)
{
    mr_idmap_remove(&conn->consumers, consumer->id);
    mr_watcher_close(consumer->watcher);
    mr_party_leave(update->shared, consumer->party);
    mr_subscription_return_all(consumer->subscription, update, last_seen);
    size_t destinations = mr_registry_unsubscribe(consumer->matcher);
    mr_memory_resize_footprint(&update->shared->memory, footprint_of(consumer), 0);
    mr_subscription_release(consumer->subscription);
    free(consumer);
    return destinations;
}

void mr_subscriptions_stop_locked(struct mr_conn *conn)
{
    struct mr_conn_consumer *consumer;
    for (size_t cursor = 0; (consumer = mr_idmap_next(&conn->consumers, &cursor));) {
        mr_subscription_stop(consumer->subscription);
        mr_watcher_close(consumer->watcher);
        consumer->watcher = NULL;
    }
}

bool mr_subscriptions_return_some_locked(struct mr_conn *conn, struct mr_update *update)
{
    for (size_t done = 0; done < RETURNING_SLICE || update->shared->stopping; done++) {
        struct mr_conn_consumer *consumer = mr_idmap_next(&conn->consumers, &conn->leaving_cursor);
        if (!consumer)
            return false;
        done += mr_subscription_return_all(consumer->subscription, update, MR_ALL_SEEN);
        if (mr_subscription_options(consumer->subscription)->durable_name) {
            mr_registry_unsubscribe(consumer->matcher);
            consumer->matcher = NULL;
            done += DURABLE_WEIGHT;
        }
    }
    return true;
}

/* A connection with many subscriptions is taken to hold one, so that asking stays cheap. */
bool mr_holds_a_delivery_locked(struct mr_conn *conn)
{
    bool holds = conn->consumers.count >= MR_MANY_HELD;
    size_t cursor = 0;
    for (const struct mr_conn_consumer *consumer;
         !holds && (consumer = mr_idmap_next(&conn->consumers, &cursor));)
        holds = mr_subscription_holds_any(consumer->subscription);
    return holds;
}

bool mr_conn_holds_a_delivery(struct mr_link *link)
{
    struct mr_conn *conn = mr_container_of(link, struct mr_conn, link);
    pthread_mutex_lock(&conn->lock);
    bool holds = mr_holds_a_delivery_locked(conn);
    pthread_mutex_unlock(&conn->lock);
    return holds;
}
