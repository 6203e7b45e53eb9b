/*
 * A transaction only collects: messages to send, and loans to end. Its commit is one work that does
 * them all. Everything here is guarded by the peer's lock.
 */
#ifndef MR_BROKER_TRANSACTION_H
#define MR_BROKER_TRANSACTION_H

#include "broker/subscription.h"

struct mr_transaction {
    struct mr_list node;
    struct mr_peer *peer;
    uint64_t id;
    struct mr_buffer sends;       /* of struct held_send */
    struct mr_buffer loans;       /* of struct mr_loan */
    struct mr_buffer settlements; /* of struct held_settlement: runs of those loans */
    size_t bytes;
    char *cause;          /* of its failures; may be NULL */
    bool spoilt;          /* a part of it failed, so it cannot commit */
    char *rollback_cause; /* why it cannot, or NULL */
    size_t waiting_sends;
    bool committing; /* and will, with this token, when no send waits any more */
    uint64_t token;
};

mr_status mr_transaction_begin(struct mr_peer *peer, uint64_t id);

/* Finds one that is open. */
mr_status mr_transaction_find(struct mr_peer *peer, uint64_t id, struct mr_transaction **out);

/* Takes the caller's hold on the payload whatever the result. */
mr_status mr_transaction_add_send(struct mr_transaction *transaction,
                                  struct mr_destination *destination, struct mr_payload *payload,
                                  int64_t delay);

void mr_transaction_hold(struct mr_transaction *transaction, struct mr_work *work,
                         struct mr_subscription *subscription, const struct mr_loan *loans,
                         size_t count, enum mr_outcome outcome);

/* Takes the token, and answers it in time. */
void mr_transaction_commit(struct mr_transaction *transaction, uint64_t token);

/* For a transaction that is `committing`, once none of its sends waits for room. */
void mr_transaction_commit_now(struct mr_transaction *transaction);

void mr_transaction_abort(struct mr_transaction *transaction, struct mr_work *work);

/* Keeps each transaction from committing that holds a send which its user may no longer make. */
void mr_transactions_check_rights(struct mr_peer *peer);

/* Rolls back those that are open, and if `all`, those whose commit is waiting too. */
void mr_transactions_abort(struct mr_work *work, bool all);

#endif
