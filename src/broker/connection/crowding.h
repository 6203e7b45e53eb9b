/* How much of a connection's sends may wait, given all that wait in the broker. Hold its lock. */
#ifndef MR_BROKER_CONNECTION_CROWDING_H
#define MR_BROKER_CONNECTION_CROWDING_H

#include "broker/connection/conn.h"

/* Whether so much waits that the whole link must pause. */
bool mr_crowding_stops_reading(const struct mr_conn *conn);

/* Refuses a send that `limit` would make wait, if there is no memory for it to wait in. */
mr_status mr_crowding_check_room(struct mr_conn *conn, size_t cost, const struct mr_limit *limit);

/*
 * Call at a login. A pause holds back only an open connection, so it would never slow a program
 * that connects for each send. While closed connections have an eighth of memoryLimit waiting, a
 * new one is therefore rationed: see `ration` in link.h.
 */
void mr_crowding_begin_ration(struct mr_conn *conn);

/* Refuses an unconfirmed send that a rationed connection may not leave waiting. */
mr_status mr_crowding_check_ration(struct mr_conn *conn, struct mr_destination *const *destinations,
                                   size_t count, const struct mr_limit *limit);

/* Ends the ration if it can. The connection's lane is woken for that when closed ones have less. */
void mr_crowding_review_ration(struct mr_conn *conn);
void mr_crowding_wake_rationed(struct mr_memory *memory);

#endif
