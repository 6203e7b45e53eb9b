#include "broker/inspect.h"

#include "broker/interest.h"
#include "broker/subscription.h"

bool mr_core_store_is_failing(const struct mr_core *core)
{
    return core->journal.failing;
}

void mr_core_report(struct mr_core *core, struct mr_core_report *out)
{
    *out = (struct mr_core_report){
        .memory_used = core->memory.used,
        .memory_limit = core->memory.limit,
        .has_store = core->has_store,
        .store_failing = core->journal.failing,
        .store_size = core->journal.size,
        .store_limit = core->options.store_limit,
        .commits = core->journal.commits,
        .kept_writes = core->journal.kept_count,
        .failed_commits = core->journal.failed_commits,
        .damaged_messages = core->journal.damaged,
        .refused_logins = core->refused_logins,
        .refused_by_limit = core->refused_by_limit,
        .slow_consumers_disconnected = core->slow_consumers_disconnected,
    };
    pthread_mutex_lock(&core->lock);
    out->connections = core->peer_count;
    out->destinations = core->named.count + core->durables.count;
    pthread_mutex_unlock(&core->lock);
}

static int64_t age_of(const struct mr_core *core, const struct mr_entry *entry)
{
    int64_t age = entry ? mr_timers_now(core->timers) - entry->row.arrived : 0;
    return age > 0 ? age : 0;
}

static void add_contents_locked(struct mr_destination_report *report,
                                struct mr_destination *destination)
{
    report->depth += mr_line_length(&destination->ready);
    report->delayed += mr_line_length(&destination->delayed);
    report->paged += destination->ready.paged + destination->delayed.paged;
    report->in_flight += destination->in_flight;
    report->memory_used += mr_destination_bytes(destination);
    int64_t age =
        age_of(destination->core, mr_backlog_from(&destination->ready.resident, MR_FIRST_KEY));
    report->oldest_age = age > report->oldest_age ? age : report->oldest_age;
}

static void add_subscribers_locked(struct mr_destination_report *report,
                                   struct mr_destination *topic)
{
    mr_list_each (route, &topic->routes, struct mr_attachment, route_node) {
        struct mr_destination *collector = route->collector;
        pthread_mutex_lock(&collector->lock);
        report->consumers +=
            collector->kind != MR_KIND_QUEUE && !mr_list_is_empty(&collector->bindings);
        if (mr_route_counts_for_topic(route)) {
            add_contents_locked(report, collector);
            mr_counts_add_subscriber(&report->counts, &collector->counts);
        }
        pthread_mutex_unlock(&collector->lock);
    }
}

static struct mr_destination_report report_on(struct mr_destination *destination)
{
    struct mr_destination_report report = {
        .name = destination->name->text,
        .client_id = destination->shelf.client_id,
        .durable_name = destination->shelf.durable_name,
        .pool = mr_executor_name(destination->lane.executor),
        .topic = destination->kind != MR_KIND_QUEUE,
        .optimized_dispatch = destination->optimized_dispatch,
        .memory_limit = destination->limit,
        .blocked_producers = destination->blocked_producers,
    };
    pthread_mutex_lock(&destination->lock);
    mr_call_conclude_all_locked(destination);
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        report.consumers++;
    report.counts = destination->counts;
    add_contents_locked(&report, destination);
    add_subscribers_locked(&report, destination);
    pthread_mutex_unlock(&destination->lock);
    return report;
}

/* Calls `visit` for each lane in the buffer, and gives up the references that the buffer holds. */
static mr_status visit_lanes(struct mr_buffer *lanes, void (*visit)(struct mr_lane *, void *),
                             void *context)
{
    for (size_t i = 0; i < mr_buffer_count(lanes, struct mr_lane *); i++) {
        struct mr_lane *lane = mr_buffer_items(lanes, struct mr_lane *)[i];
        visit(lane, context);
        mr_lane_release(lane);
    }
    mr_status status = lanes->failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(lanes);
    return status;
}

static void collect_lane(struct mr_buffer *lanes, struct mr_lane *lane)
{
    if (mr_buffer_append(lanes, &lane, sizeof(struct mr_lane *)))
        mr_lane_retain(lane);
}

struct visitor {
    union {
        void (*destination)(const struct mr_destination_report *, void *);
        void (*consumer)(const struct mr_consumer_report *, void *);
        void (*connection)(const struct mr_connection_report *, void *);
    };
    void *context;
};

static void visit_destination(struct mr_lane *lane, void *context)
{
    const struct visitor *visitor = context;
    struct mr_destination_report report =
        report_on(mr_container_of(lane, struct mr_destination, lane));
    visitor->destination(&report, visitor->context);
}

mr_status mr_core_each_destination(struct mr_core *core,
                                   void (*visit)(const struct mr_destination_report *, void *),
                                   void *context)
{
    struct mr_buffer lanes = {0};
    pthread_mutex_lock(&core->lock);
    mr_list_each (destination, &core->destinations, struct mr_destination, node)
        if (destination->kind != MR_KIND_SUBSCRIBER)
            collect_lane(&lanes, &destination->lane);
    pthread_mutex_unlock(&core->lock);
    return visit_lanes(&lanes, visit_destination,
                       &(struct visitor){.destination = visit, .context = context});
}

/* The destination that stands for all that it reads from, retained; NULL if there is none now. */
static struct mr_destination *main_source_of(struct mr_subscription *subscription)
{
    struct mr_core *core = subscription->peer->core;
    pthread_mutex_lock(&core->lock);
    struct mr_destination *source = subscription->collector;
    const struct mr_attachment *first =
        subscription->interest
            ? mr_list_first(&subscription->interest->attachments, struct mr_attachment, node)
            : NULL;
    if (!source && first)
        source = first->destination;
    if (source)
        mr_lane_retain(&source->lane);
    pthread_mutex_unlock(&core->lock);
    return source;
}

static void visit_consumer(struct mr_lane *lane, void *context)
{
    const struct visitor *visitor = context;
    struct mr_subscription *subscription = mr_container_of(lane, struct mr_subscription, lane);
    const struct mr_peer *peer = subscription->peer;
    struct mr_consumer_report report = {
        .connection = peer->serial,
        .id = subscription->id,
        .label = subscription->label,
        .destination = subscription->names,
        .selector = subscription->selector,
        .durable_name = subscription->durable_name,
        .protocol = peer->protocol,
        .pool = "",
        .transport_inline = peer->transport_inline,
        .dispatch_inline = subscription->dispatch_inline,
        .listener_inline = subscription->listener_inline,
        .exclusive = subscription->exclusive,
        .browser = subscription->browser != NULL,
        .auto_settle = subscription->auto_settle,
    };
    struct mr_destination *source = main_source_of(subscription);
    if (source) {
        report.pool = mr_executor_name(source->lane.executor);
        report.optimized_dispatch = source->optimized_dispatch;
        report.pending = source->kind == MR_KIND_QUEUE ? 0 : report_on(source).depth;
    }
    mr_call_lock_ledger(subscription);
    const struct mr_loan *oldest = mr_ledger_from(&subscription->ledger, 0);
    report.oldest_in_flight_age = age_of(peer->core, oldest ? &oldest->entry : NULL);
    report.stalled = subscription->stalled;
    report.prefetch = (int64_t)subscription->prefetch;
    report.in_flight = subscription->ledger.count;
    report.delivered = subscription->last_tag;
    pthread_mutex_unlock(&subscription->lock);

    visitor->consumer(&report, visitor->context);
    if (source)
        mr_lane_release(&source->lane);
}

static void collect_subscriptions(struct mr_peer *peer, void *lanes)
{
    size_t cursor = 0;
    pthread_mutex_lock(&peer->lock);
    for (struct mr_subscription *subscription;
         (subscription = mr_idmap_next(&peer->subscriptions, &cursor));)
        collect_lane(lanes, &subscription->lane);
    pthread_mutex_unlock(&peer->lock);
}

mr_status mr_core_each_consumer(struct mr_core *core,
                                void (*visit)(const struct mr_consumer_report *, void *),
                                void *context)
{
    struct mr_buffer lanes = {0};
    lanes.failed |= mr_peers_each(core, collect_subscriptions, &lanes) != MR_OK;
    return visit_lanes(&lanes, visit_consumer,
                       &(struct visitor){.consumer = visit, .context = context});
}

static void visit_connection(struct mr_peer *peer, void *context)
{
    const struct visitor *visitor = context;
    pthread_mutex_lock(&peer->lock);
    bool connected = !peer->silent;
    struct mr_connection_report report = {
        .id = peer->serial,
        .protocol = peer->protocol,
        .address = peer->address,
        .user = peer->user_name,
        .client_id = peer->client_id,
        .connected_at = peer->connected_at,
        .subscriptions = peer->subscriptions.count,
        .transactions = peer->transactions.count,
        .sent = peer->sent,
        .waiting_sends = peer->stalls.sends,
    };
    pthread_mutex_unlock(&peer->lock);
    if (connected)
        visitor->connection(&report, visitor->context);
}

mr_status mr_core_each_connection(struct mr_core *core,
                                  void (*visit)(const struct mr_connection_report *, void *),
                                  void *context)
{
    return mr_peers_each(core, visit_connection,
                         &(struct visitor){.connection = visit, .context = context});
}
