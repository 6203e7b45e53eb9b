/*
 * A transaction only collects: messages to send, and deliveries to settle. Its commit is one update
 * that does them all. Everything here is guarded by the connection's lock.
 */
#ifndef MR_BROKER_CONNECTION_TRANSACTION_H
#define MR_BROKER_CONNECTION_TRANSACTION_H

#include "broker/connection/operation.h"

struct mr_scheduler_request;
struct mr_work;

struct mr_held_send {
    struct mr_destination *destination; /* pinned */
    struct mr_payload *payload;         /* held, or NULL once it is routed or dropped */
    int64_t delay;
};

/* The next `count` of the transaction's deliveries. */
struct mr_held_settlement {
    struct mr_subscription *subscription; /* retained */
    size_t count;
    enum mr_outcome outcome;
    bool is_recorded; /* the commit itself ends these deliveries in the store */
};

struct mr_transaction {
    struct mr_list node;
    struct mr_conn *conn;
    uint64_t id;
    size_t footprint;
    struct mr_branch *branch;     /* or NULL; if it is part of one, its commit is a hand-over */
    struct mr_buffer sends;       /* of struct mr_held_send */
    struct mr_buffer records;     /* of struct mr_payload *, each held */
    struct mr_buffer unacked;     /* of struct mr_unacked */
    struct mr_buffer settlements; /* of struct mr_held_settlement: stretches of `unacked` */
    struct mr_scheduler_request *removals; /* of scheduled jobs, which follow its commit; or NULL */
    size_t bytes;                          /* of its sends */
    size_t overhead; /* charged to the broker for what the commit of those sends will need */
    size_t budgeted; /* both, until the commit begins */
    char *cause;     /* of the failures that it settles; may be NULL */
    bool rollback_only;
    char *rollback_cause; /* why, or NULL */
    size_t waiting_sends;
    bool committing; /* it commits, and answers `token`, once no send waits */
    uint64_t token;
    struct mr_operation commit; /* once it has begun */
    struct mr_placing placing;
    size_t routed; /* sends that the commit has placed */
};

static inline struct mr_held_settlement *
mr_transaction_settlements(const struct mr_transaction *transaction, size_t *count)
{
    *count = mr_buffer_count(&transaction->settlements, struct mr_held_settlement);
    return mr_buffer_items(&transaction->settlements, struct mr_held_settlement);
}

/* ---- transaction.c */

/* The transport keeps a name of `name_size` bytes for it. */
mr_status mr_transaction_begin(struct mr_conn *conn, uint64_t id, size_t name_size);

/* Finds an open transaction. */
mr_status mr_transaction_find(struct mr_conn *conn, uint64_t id, struct mr_transaction **out);

/* Whether a send need not wait for memory. It may still be refused. */
bool mr_transaction_has_room(const struct mr_transaction *transaction,
                             struct mr_destination *destination, const struct mr_demand *demand,
                             struct mr_limit *limit);

/* Takes the caller's hold on the payload whatever the result. */
mr_status mr_transaction_add_send(struct mr_transaction *transaction,
                                  struct mr_destination *destination, struct mr_payload *payload,
                                  int64_t delay);

/* Retains the record, which is in the form of a payload. */
mr_status mr_transaction_add_record(struct mr_transaction *transaction, struct mr_payload *record);

mr_status mr_transaction_settle(struct mr_transaction *transaction, struct mr_update *update,
                                struct mr_subscription *subscription,
                                const struct mr_settlement *settlement);

/* Makes the transaction rollback-only. Its commit fails with the first such reason. */
void mr_transaction_fail(struct mr_transaction *transaction, const char *reason);

/* Gives an XA branch its deliveries, and its sends too if they are wanted; or else nothing. */
bool mr_transaction_hand_over(struct mr_transaction *transaction, struct mr_work *work,
                              bool with_sends);

void mr_transaction_abort(struct mr_transaction *transaction, struct mr_update *update);

/* Keeps each transaction from committing that holds a send which its user may no longer make. */
void mr_transactions_check_rights(struct mr_conn *conn);

/* Rolls back the open transactions, and if `all`, those whose commit is waiting too. */
void mr_transactions_abort(struct mr_conn *conn, struct mr_update *update, bool all);

/* Its sends no longer count against the connection's share of memory. */
void mr_transaction_give_budget_back(struct mr_transaction *transaction);

/* What it settled is its consumers' again. */
void mr_transaction_restore_settlements(struct mr_transaction *transaction,
                                        struct mr_update *update);

/* Frees a transaction that its connection no longer lists. */
void mr_transaction_discard(struct mr_transaction *transaction);

/* ---- commit.c */

/* Takes the token, and answers it in time. */
void mr_transaction_commit(struct mr_transaction *transaction, uint64_t token);

/* For a transaction that is `committing`, once none of its sends waits for room. */
void mr_transaction_commit_now(struct mr_transaction *transaction);

/*
 * A commit of many sends places them in slices, on the connection's lane, so that the thread which
 * brought it can serve others. This takes the next slice, if there is such a commit.
 */
void mr_transactions_continue_commit(struct mr_conn *conn);

/* Takes all its slices at once, before a request that must come after it. */
void mr_transactions_complete_commit(struct mr_conn *conn);

#endif
