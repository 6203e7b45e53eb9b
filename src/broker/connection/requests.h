/* The requests that send, subscribe, or name temporary destinations. Hold the connection's lock. */
#ifndef MR_BROKER_CONNECTION_REQUESTS_H
#define MR_BROKER_CONNECTION_REQUESTS_H

#include "broker/connection/operation.h"

/*
 * Sends the first of *count payloads, with as many after it as can share its steps, and leaves in
 * *count how many that was. Those payloads pass on whatever the result. `transaction` is an id, or
 * 0.
 */
mr_status mr_send_locked(struct mr_operation *operation, uint64_t transaction,
                         struct mr_payload *const *payloads, size_t *count);

mr_status mr_record_locked(struct mr_operation *operation, uint64_t transaction,
                           const struct mr_record *record);

mr_status mr_recall_locked(struct mr_operation *operation, const char *name);

/* Makes a record, in the form of a payload, part of the update. */
mr_status mr_record_apply(struct mr_update *update, struct mr_payload *record);

struct mr_conn_consumer {
    uint64_t id;
    struct mr_subscription *subscription;
    struct mr_matcher *matcher; /* NULL for a browser, and for a durable one that has stopped */
    struct mr_watcher *watcher; /* NULL unless it names advisory topics */
    struct mr_party *party;
};

mr_status mr_subscribe_locked(struct mr_operation *operation, uint64_t id,
                              const struct mr_subscribe_options *options);

/* Returns the number of destinations that the consumer has left. */
size_t mr_unsubscribe_locked(struct mr_conn *conn, struct mr_update *update,
                             struct mr_conn_consumer *consumer, uint64_t last_seen);

/* Call before any of them returns its messages, which would otherwise be delivered to the next. */
void mr_subscriptions_stop_locked(struct mr_conn *conn);

/*
 * Returns the messages of some stopped consumers, and frees their durable subscriptions for others
 * to use or delete. Other consumers stay bound to their queues. True if there may be more.
 */
bool mr_subscriptions_return_some_locked(struct mr_conn *conn, struct mr_update *update);

bool mr_holds_a_delivery_locked(struct mr_conn *conn);

/* For a demand's `is_relayed`, which matters only past the broker's limit. */
static inline bool mr_is_relaying_locked(struct mr_conn *conn, size_t cost)
{
    const struct mr_memory *memory = &conn->sink.shared->memory;
    return conn->consumers.count > 0 && memory->used + cost > memory->limit &&
           mr_holds_a_delivery_locked(conn);
}

mr_status mr_producer_add_locked(struct mr_conn *conn, uint64_t id,
                                 const struct mr_producer *given);
void mr_producer_remove_locked(struct mr_conn *conn, uint64_t id);
void mr_producer_remove_any_locked(struct mr_conn *conn); /* there must be one */

/* A send to such a name asks for statistics. The message stays the caller's. */
bool mr_statistics_is_query(struct mr_text destination);
mr_status mr_statistics_ask_locked(struct mr_conn *conn, struct mr_payload *message);

/* Finds one of the connection's temporary destinations. An own name makes it on first use. */
mr_status mr_temporary_own_locked(struct mr_conn *conn, const struct mr_name *name,
                                  struct mr_destination **out);

mr_status mr_temporary_create_locked(struct mr_conn *conn, const char *name);
mr_status mr_temporary_delete_locked(struct mr_conn *conn, const char *name);
void mr_temporary_delete_any_locked(struct mr_conn *conn); /* there must be one */
void mr_temporary_watch_locked(struct mr_conn *conn, bool watching);

/* For an ended connection, once its temporary destinations are deleted. */
void mr_temporary_leave_locked(struct mr_conn *conn);

/* ---- jobs.c */

bool mr_jobs_are_managed_at(struct mr_text destination);

/*
 * Starts what a message to that destination asks for, and takes the operation's token. A removal in
 * a transaction, which may be NULL, only joins that transaction.
 */
mr_status mr_jobs_request_locked(struct mr_operation *operation, struct mr_transaction *transaction,
                                 const struct mr_payload *payload);

/* Starts the removals of a transaction that has committed, and takes the commit's token. */
void mr_jobs_start_removals_locked(struct mr_operation *commit, struct mr_transaction *transaction);
void mr_jobs_drop_removals_locked(struct mr_transaction *transaction);

#endif
