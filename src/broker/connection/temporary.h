/*
 * Temporary destinations belong to a connection, and go with it. Anyone may send to one, and only
 * its owner may read it. Hold the connection's lock.
 */
#ifndef MR_BROKER_CONNECTION_TEMPORARY_H
#define MR_BROKER_CONNECTION_TEMPORARY_H

#include "broker/connection/conn.h"

/* Finds one of the connection's temporary destinations. An own name makes it on first use. */
mr_status mr_temporary_own_locked(struct mr_conn *conn, const struct mr_name *name,
                                  struct mr_destination **out);

mr_status mr_temporary_create_locked(struct mr_conn *conn, const char *name);
mr_status mr_temporary_delete_locked(struct mr_conn *conn, const char *name);
void mr_temporary_watch_locked(struct mr_conn *conn, bool watching);

/* Deletes the connection's temporary destinations, and ends its watch. */
void mr_temporary_leave_locked(struct mr_conn *conn);

#endif
