/*
 * One request on its way: the update that it makes, and the answer that its client is owed. Answers
 * keep the order in which the requests took effect. Hold the connection's lock, and hold wakes.
 */
#ifndef MR_BROKER_CONNECTION_OPERATION_H
#define MR_BROKER_CONNECTION_OPERATION_H

#include "broker/connection/conn.h"

struct mr_operation {
    struct mr_update update;
    struct mr_conn *conn;
    uint64_t token; /* whoever takes it over leaves 0 here */
    /* Runs once with the result, after the answer and under the connection's lock. May be NULL. */
    void (*then)(struct mr_operation *operation, mr_status status);
    bool then_first; /* before the answer, since the client may act on that from elsewhere */
    void *subject;   /* these two are for `then` */
    uint64_t number;
};

static inline struct mr_operation mr_operation_start(struct mr_conn *conn, uint64_t token)
{
    return (struct mr_operation){
        .update = {.shared = conn->sink.shared}, .conn = conn, .token = token};
}

/* Ends the update, and answers now or after its commit. */
void mr_operation_finish(struct mr_operation *operation);

#endif
