/* Reports on connections and their consumers. Visitors run with no lock held. */
#include "broker/connection/requests.h"

struct visitor {
    union {
        void (*connection)(const struct mr_connection_report *, void *);
        void (*consumer)(const struct mr_consumer_report *, void *);
    };
    void *context;
    bool fell_short;
};

void mr_conn_table_count(struct mr_conn_table *table, uint64_t *open, uint64_t *refused_logins)
{
    pthread_mutex_lock(&table->lock);
    *open = table->count;
    pthread_mutex_unlock(&table->lock);
    *refused_logins = table->refused_logins;
}

static void total_sent(struct mr_conn *conn, void *unused)
{
    (void)unused;
    pthread_mutex_lock(&conn->lock);
    mr_conn_total_sent_locked(conn);
    pthread_mutex_unlock(&conn->lock);
}

mr_status mr_conn_table_count_sent(struct mr_conn_table *table, uint64_t *out)
{
    mr_status status = mr_conn_table_each(table, total_sent, NULL);
    *out = table->sent;
    return status;
}

static void visit_connection(struct mr_conn *conn, void *context)
{
    const struct visitor *visitor = context;
    pthread_mutex_lock(&conn->lock);
    bool connected = !conn->silent;
    struct mr_connection_report report = {
        .id = conn->serial,
        .protocol = conn->protocol,
        .address = conn->sink.address,
        .user = conn->sink.user_name,
        .client_id = conn->sink.client_id,
        .connected_at = conn->connected_at,
        .subscriptions = conn->consumers.count,
        .transactions = conn->transactions.count,
        .sent = conn->sent,
        .waiting_sends = conn->blocked.sends,
    };
    pthread_mutex_unlock(&conn->lock);
    if (connected)
        visitor->connection(&report, visitor->context);
}

mr_status mr_conn_table_each_connection(struct mr_conn_table *table,
                                        void (*visit)(const struct mr_connection_report *, void *),
                                        void *context)
{
    return mr_conn_table_each(table, visit_connection,
                              &(struct visitor){.connection = visit, .context = context});
}

static void visit_consumers(struct mr_conn *conn, void *context)
{
    struct visitor *visitor = context;
    struct mr_buffer copies = {0};
    size_t cursor = 0;
    pthread_mutex_lock(&conn->lock);
    const struct mr_consumer_report owner = {.connection = conn->serial,
                                             .protocol = conn->protocol,
                                             .address = conn->sink.address,
                                             .user = conn->sink.user_name,
                                             .client_id = conn->sink.client_id,
                                             .connected_at = conn->connected_at,
                                             .connection_id = mr_sink_id(&conn->sink),
                                             .transport_inline = conn->transport_inline};
    for (struct mr_conn_consumer *consumer; (consumer = mr_idmap_next(&conn->consumers, &cursor));)
        if (mr_buffer_append(&copies, consumer, sizeof *consumer))
            mr_subscription_retain(consumer->subscription);
    pthread_mutex_unlock(&conn->lock);

    const struct mr_conn_consumer *consumers = mr_buffer_items(&copies, struct mr_conn_consumer);
    for (size_t i = 0; i < mr_buffer_count(&copies, struct mr_conn_consumer); i++) {
        struct mr_consumer_report report = owner;
        report.id = consumers[i].id;
        mr_subscription_report(consumers[i].subscription, &report);
        visitor->consumer(&report, visitor->context);
        mr_subscription_release(consumers[i].subscription);
    }
    visitor->fell_short |= copies.failed;
    mr_buffer_free(&copies);
}

mr_status mr_conn_table_each_consumer(struct mr_conn_table *table,
                                      void (*visit)(const struct mr_consumer_report *, void *),
                                      void *context)
{
    struct visitor visitor = {.consumer = visit, .context = context};
    mr_status status = mr_conn_table_each(table, visit_consumers, &visitor);
    return visitor.fell_short ? mr_out_of_memory() : status;
}
