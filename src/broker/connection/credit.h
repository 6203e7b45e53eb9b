/*
 * Send credit, which lets a network client's sends wait in the client. The broker then need never
 * stop reading that client, and so always sees the acknowledgements behind its sends. All credit
 * comes from one pool, an eighth of memoryLimit, less what already waits in the broker.
 */
#ifndef MR_BROKER_CONNECTION_CREDIT_H
#define MR_BROKER_CONNECTION_CREDIT_H

#include "broker/journal/memory.h"
#include "message/link.h"

struct mr_conn;
struct mr_operation;

/* Credit is lent, and is forgotten after one to two periods of MR_CREDIT_LEASE, with no timer. */
struct mr_credit_pool {
    struct mr_list waiters; /* for their turn to overdraw; guarded by the memory's lock */

    pthread_mutex_t lock; /* innermost; guards the rest */
    int64_t period;
    size_t lent[2];                  /* in this period, and in the one before */
    const struct mr_conn *overdrawn; /* may send one message that the pool cannot cover; or NULL */
    int64_t overdraft_ends;
};

/* A connection's part of the pool. Guarded by the connection's lock. */
struct mr_loan {
    struct mr_waiter waiter;
    int64_t period;
    size_t size;
    size_t promised;      /* the part of that for sends that waited for it, and have yet to come */
    int64_t promise_ends; /* a sender may have given up waiting */
    bool has_asked;
};

void mr_credit_pool_init(struct mr_credit_pool *pool);
void mr_credit_pool_destroy(struct mr_credit_pool *pool);

/* A request that cannot be granted yet waits in its destinations' lines, as its send would. */
mr_status mr_credit_request_locked(struct mr_operation *operation,
                                   const struct mr_credit_request *request);

/* Call for a send that comes while the connection's loan has something `promised`. */
void mr_credit_note_send_locked(struct mr_conn *conn, const struct mr_payload *payload);

/* Call when a connection ends. */
void mr_credit_leave_locked(struct mr_conn *conn);

#endif
