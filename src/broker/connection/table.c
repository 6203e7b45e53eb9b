/* What is done to all connections at once. */
#include <stdlib.h>

#include "broker/connection/branch.h"
#include "broker/connection/login.h"

#define STOPPING "the broker is stopping"

struct mr_conn_table *mr_conn_table_create(struct mr_shared *shared)
{
    struct mr_conn_table *table = malloc(sizeof *table);
    if (!table)
        return NULL;
    *table = (struct mr_conn_table){shared, mr_branches_create(shared),
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!table->branches) {
        free(table);
        return NULL;
    }
    mr_list_init(&table->all);
    mr_list_init(&table->watchers);
    mr_list_init(&table->owners);
    mr_fair_queue_init(&table->password_checks);
    mr_list_init(&table->resumables_left);
    mr_credit_pool_init(&table->credit);
    return table;
}

void mr_conn_table_destroy(struct mr_conn_table *table)
{
    if (!table)
        return;
    mr_branches_destroy(table->branches);
    mr_login_forget_all(table);
    mr_map_free(&table->client_ids);
    mr_map_free(&table->resumables);
    mr_access_release(table->access);
    mr_credit_pool_destroy(&table->credit);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

struct mr_branches *mr_conn_table_branches(const struct mr_conn_table *table)
{
    return table->branches;
}

void mr_conn_table_set_access(struct mr_conn_table *table, struct mr_access *access)
{
    pthread_mutex_lock(&table->lock);
    mr_access_inherit(access, table->access);
    mr_access_release(table->access);
    table->access = access;
    pthread_mutex_unlock(&table->lock);
}

mr_status mr_conn_table_each(struct mr_conn_table *table, void (*visit)(struct mr_conn *, void *),
                             void *context)
{
    struct mr_buffer conns = {0};
    pthread_mutex_lock(&table->lock);
    mr_list_each (conn, &table->all, struct mr_conn, node)
        if (mr_buffer_append(&conns, &conn, sizeof(struct mr_conn *)))
            mr_lane_retain(&conn->sink.lane);
    pthread_mutex_unlock(&table->lock);

    for (size_t i = 0; i < mr_buffer_count(&conns, struct mr_conn *); i++) {
        struct mr_conn *conn = mr_buffer_items(&conns, struct mr_conn *)[i];
        visit(conn, context);
        mr_lane_release(&conn->sink.lane);
    }
    mr_status status = conns.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&conns);
    return status;
}

struct closing {
    uint64_t id;
    bool found;
};

static void close_if_named(struct mr_conn *conn, void *context)
{
    struct closing *closing = context;
    if (conn->serial != closing->id)
        return;
    closing->found = true;
    mr_log(MR_LOG_INFO, "the connection from %s is closed by an operator", conn->sink.address);
    mr_conn_lose(conn, MR_ECLOSED, "an operator has closed this connection");
}

mr_status mr_conn_table_close(struct mr_conn_table *table, uint64_t id)
{
    struct closing closing = {id, false};
    mr_status status = mr_conn_table_each(table, close_if_named, &closing);
    if (status == MR_OK && !closing.found)
        return mr_fail(MR_ENOTFOUND, "there is no connection with the id %llu",
                       (unsigned long long)id);
    return status;
}

static void announce_stop(struct mr_conn *conn, void *unused)
{
    (void)unused;
    if (conn->trusted) {
        mr_conn_lose(conn, MR_ECLOSED, STOPPING);
        return;
    }
    mr_wakes_hold();
    pthread_mutex_lock(&conn->lock);
    if (!conn->silent)
        conn->sink.events->state(conn->sink.context, MR_LINK_LOST, MR_ECLOSED, STOPPING);
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
}

void mr_conn_table_announce_stop(struct mr_conn_table *table)
{
    mr_conn_table_each(table, announce_stop, NULL);
}

/* A connection leaves the table only when its writes are done, so each is set aside in turn. */
void mr_conn_table_lose_all(struct mr_conn_table *table)
{
    struct mr_list lost;
    mr_list_init(&lost);
    pthread_mutex_lock(&table->lock);
    for (struct mr_conn *conn; (conn = mr_list_first(&table->all, struct mr_conn, node));) {
        mr_list_remove(&conn->node);
        mr_list_append(&lost, &conn->node);
        mr_lane_retain(&conn->sink.lane);
        pthread_mutex_unlock(&table->lock);
        mr_conn_lose(conn, MR_ECLOSED, STOPPING);
        mr_lane_release(&conn->sink.lane);
        pthread_mutex_lock(&table->lock);
    }
    mr_list_take_all(&table->all, &lost);
    pthread_mutex_unlock(&table->lock);
}

static void forget_targets(struct mr_conn *conn, void *unused)
{
    (void)unused;
    pthread_mutex_lock(&conn->lock);
    mr_targets_forget(&conn->targets);
    pthread_mutex_unlock(&conn->lock);
}

void mr_conn_table_forget_targets(struct mr_conn_table *table)
{
    /* Without memory, the pins stay until the next sweep. */
    mr_conn_table_each(table, forget_targets, NULL);
}
