/* Starting and ending a connection's subscriptions. Hold the connection's lock. */
#ifndef MR_BROKER_CONNECTION_SUBSCRIBE_H
#define MR_BROKER_CONNECTION_SUBSCRIBE_H

#include "broker/connection/operation.h"

struct mr_conn_consumer {
    uint64_t id;
    struct mr_subscription *subscription;
    struct mr_matcher *matcher; /* NULL for a browser */
};

mr_status mr_subscribe_locked(struct mr_operation *operation, uint64_t id,
                              const struct mr_subscribe_options *options);

void mr_unsubscribe_locked(struct mr_conn *conn, struct mr_update *update,
                           struct mr_conn_consumer *consumer, uint64_t last_seen);
void mr_unsubscribe_all_locked(struct mr_conn *conn, struct mr_update *update);

#endif
