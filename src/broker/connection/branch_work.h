/*
 * What an XA branch holds until it is decided: messages to send, and deliveries to consume. Unlike
 * a transaction it belongs to no connection, and it outlasts a commit that the store fails. Zero is
 * empty. Whoever owns the work guards it.
 */
#ifndef MR_BROKER_CONNECTION_BRANCH_WORK_H
#define MR_BROKER_CONNECTION_BRANCH_WORK_H

#include "broker/registry/registry.h"

struct mr_work_send {
    struct mr_destination *destination; /* pinned; NULL after a restart, until the commit */
    struct mr_payload *payload;         /* retained */
};

struct mr_work {
    struct mr_buffer sends;     /* of struct mr_work_send */
    struct mr_buffer unacked;   /* of struct mr_unacked */
    struct mr_buffer stretches; /* says whose those are */
    size_t bytes;               /* what the sends count for against memoryLimit */
    size_t lent;     /* the part of that which a commit in progress has charged to its queues */
    size_t placed;   /* sends, by that commit */
    bool was_placed; /* by a commit that failed, so the payloads are stamped */
};

enum mr_work_end {
    MR_WORK_COMMITTED,
    MR_WORK_RETURNED, /* rolled back: deliveries are their consumers' again */
    MR_WORK_RELEASED  /* rolled back unknown to those consumers: deliveries go to their queues */
};

static inline size_t mr_work_send_count(const struct mr_work *work)
{
    return mr_buffer_count(&work->sends, struct mr_work_send);
}

static inline size_t mr_work_ack_count(const struct mr_work *work)
{
    return mr_buffer_count(&work->unacked, struct mr_unacked);
}

/* Makes room for the next two functions. False if memory ran out. */
bool mr_work_reserve(struct mr_work *work, size_t sends, size_t deliveries);

/* Takes references of its own. The destination may be NULL. */
void mr_work_add_send(struct mr_work *work, struct mr_memory *memory,
                      struct mr_destination *destination, struct mr_payload *payload);

/*
 * Takes over deliveries that the link's `transaction` held, with its reference to the subscription
 * and its place in mr_subscription_count_transaction. After a restart there is no subscription.
 */
void mr_work_add_deliveries(struct mr_work *work, struct mr_subscription *subscription,
                            uint64_t transaction, const struct mr_unacked *items, size_t count);

/* Fails with MR_EDENIED if the connection's user may no longer make one of the sends. */
mr_status mr_work_check_rights(const struct mr_work *work, const struct mr_sink *sink);

/*
 * Adds up to `most` more sends to a commit's update, and after the last of them the rest of the
 * work. The work stays whole, so that mr_work_unplace can undo this if the update fails.
 */
mr_status mr_work_place(struct mr_work *work, struct mr_update *update, size_t most);
void mr_work_unplace(struct mr_work *work, struct mr_memory *memory);

/* Leaves the work empty. Hold wakes, and no lock but a connection's. */
void mr_work_end(struct mr_work *work, struct mr_shared *shared, enum mr_work_end how);

#endif
