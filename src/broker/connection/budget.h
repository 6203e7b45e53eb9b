/*
 * The memory of open transactions. Their sends stay in memory until the commit, so together they
 * may fill seven eighths of memoryLimit. Past that, a connection that holds the average or more is
 * refused, and any other waits for memory. Hold the connection's lock.
 */
#ifndef MR_BROKER_CONNECTION_BUDGET_H
#define MR_BROKER_CONNECTION_BUDGET_H

#include "broker/connection/conn.h"

/* What the commit will need for a send to that destination, beside the payload. */
size_t mr_budget_overhead(struct mr_destination *destination);

/* Whether `cost` more is past the connection's share, so that waiting would not help. */
bool mr_budget_refuses(const struct mr_conn *conn, size_t cost);

/* Whether the connection's transactions hold so little that they may use the broker's reserve. */
bool mr_budget_may_overdraw(const struct mr_conn *conn);

void mr_budget_take(struct mr_conn *conn, size_t cost);
void mr_budget_give_back(struct mr_conn *conn, size_t cost);

#endif
