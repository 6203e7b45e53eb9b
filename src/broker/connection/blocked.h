/*
 * A connection's sends that wait for room. Each destination has a line, and a send stands in the
 * line of every destination that it names. So sends reach a destination in order, and a full queue
 * holds up neither another queue nor the acknowledgements that would empty it. No thread waits with
 * them: the connection's lane tries again. Everything here is guarded by the connection's lock.
 */
#ifndef MR_BROKER_CONNECTION_BLOCKED_H
#define MR_BROKER_CONNECTION_BLOCKED_H

#include "broker/queue/queue.h"

struct mr_conn;
struct mr_operation;
struct mr_transaction;

enum {
    MR_SLICE_SENDS = 4096
};

/* A commit that places its sends in slices: see mr_transactions_continue_commit. */
struct mr_placing {
    void (*advance)(struct mr_placing *placing, size_t most);
};

struct mr_blocked_sends {
    struct mr_placing *placing; /* has sends left to place; or NULL */
    struct mr_list all;         /* in the order of arrival */
    struct mr_map lines;        /* by the destination's name */
    struct mr_list due, tried;  /* the lines, by whether this round has come to them */
    struct mr_map pauses;       /* by the destination as the sends spelt it */
    size_t sends, bytes;
    size_t orphan_cost;     /* its part of the memory's `in_orphans` */
    int64_t first_deadline; /* no send times out earlier */
    bool link_paused;
    bool is_rationed; /* see mr_crowding_begin_ration */
};

void mr_blocked_init(struct mr_blocked_sends *blocked);
void mr_blocked_free(struct mr_blocked_sends *blocked);

/* What holds up the connection's earlier sends to any of these destinations, or NULL. */
const struct mr_limit *mr_blocked_ahead(const struct mr_blocked_sends *blocked,
                                        struct mr_destination *const *destinations, size_t count);

/*
 * Another try of a blocked send that is first in line. If it *waits, the limit is filled in and the
 * payload is still the caller's; otherwise the payload passes on whatever the result.
 */
typedef mr_status mr_send_retry(struct mr_operation *operation, struct mr_payload *payload,
                                struct mr_transaction *transaction,
                                struct mr_capacity_waiter *waiter, bool *waits,
                                struct mr_limit *limit);

/* Takes the payload whatever the result, and on success the operation's token too. */
mr_status mr_blocked_add_send(struct mr_operation *operation, struct mr_payload *payload,
                              struct mr_transaction *transaction,
                              struct mr_destination *const *destinations, size_t count,
                              const struct mr_limit *limit, mr_send_retry *retry);

/*
 * Commits a transaction once its waiting sends have joined it. Until then later sends wait too, if
 * they name a destination of those sends or one in `destinations`, which this takes.
 */
mr_status mr_blocked_add_commit(struct mr_transaction *transaction, struct mr_buffer *destinations);

/* Sends what has room now, and fails what has waited for sendTimeout. */
void mr_blocked_retry(struct mr_conn *conn);

/* Fails the sends of a transaction that is rolled back. */
void mr_blocked_cancel(struct mr_conn *conn, struct mr_transaction *transaction);

/*
 * Call when a connection can no longer be answered. Its client knows that a send which awaits an
 * answer may be lost, so those are dropped. The others wait on, unless the broker stops.
 */
void mr_blocked_orphan(struct mr_conn *conn);

#endif
