#include "broker/connection/budget.h"

enum {
    STEP_COST = 256 /* an update's record of one entry, and the store's copies of that change */
};

size_t mr_budget_overhead(struct mr_destination *destination)
{
    return mr_destination_fan_out(destination) * (MR_ENTRY_COST + STEP_COST);
}

bool mr_budget_may_overdraw(const struct mr_conn *conn)
{
    return conn->transaction_bytes <= mr_memory_reserve(&conn->sink.shared->memory) / 8;
}

bool mr_budget_refuses(const struct mr_conn *conn, size_t cost)
{
    const struct mr_conn_table *table = conn->table;
    size_t limit = conn->sink.shared->memory.limit, all = table->transaction_bytes;
    return !mr_budget_may_overdraw(conn) && all + cost > limit - limit / 8 &&
           conn->transaction_bytes >= all / table->transacting;
}

void mr_budget_take(struct mr_conn *conn, size_t cost)
{
    if (conn->transaction_bytes == 0)
        conn->table->transacting++;
    conn->transaction_bytes += cost;
    conn->table->transaction_bytes += cost;
}

void mr_budget_give_back(struct mr_conn *conn, size_t cost)
{
    if (cost == 0)
        return;
    conn->table->transaction_bytes -= cost;
    conn->transaction_bytes -= cost;
    if (conn->transaction_bytes == 0)
        conn->table->transacting--;
}
