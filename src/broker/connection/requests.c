/* The broker's side of a link: each request is one operation, done under its connection's lock. */
#include "broker/connection/requests.h"
#include "broker/connection/branch.h"
#include "broker/connection/login.h"
#include "broker/connection/transaction.h"

static mr_status settle(struct mr_operation *operation, struct mr_subscription *subscription,
                        const struct mr_request *request)
{
    if (!request->transaction)
        return mr_settle(&operation->update, subscription, &request->settlement, NULL);
    struct mr_transaction *transaction;
    mr_status status = mr_transaction_find(operation->conn, request->transaction, &transaction);
    if (status != MR_OK)
        return status;
    return mr_transaction_settle(transaction, &operation->update, subscription,
                                 &request->settlement);
}

/* A message that has its sequence number counts, though it has yet to reach the queue. */
static void flush(const struct mr_conn_consumer *consumer)
{
    mr_registry_await_topics(consumer->matcher);
    mr_subscription_flush(consumer->subscription);
}

static mr_status on_subscription(struct mr_operation *operation, const struct mr_request *request)
{
    struct mr_conn_consumer *consumer =
        mr_idmap_get(&operation->conn->consumers, request->subscription);
    if (!consumer)
        return mr_fail(MR_ENOTFOUND, "that subscription does not exist, or no longer");
    if (request->kind == MR_REQUEST_SETTLE)
        return settle(operation, consumer->subscription, request);
    if (request->kind == MR_REQUEST_SKIP || request->kind == MR_REQUEST_UNSKIP)
        return mr_subscription_skip(consumer->subscription, request->name,
                                    request->kind == MR_REQUEST_SKIP);
    if (request->kind == MR_REQUEST_REPLAY)
        return mr_registry_replay(consumer->matcher, &operation->update);
    if (request->kind == MR_REQUEST_UNSUBSCRIBE)
        mr_unsubscribe_locked(operation->conn, &operation->update, consumer, request->last_seen);
    else if (request->kind == MR_REQUEST_PULL)
        mr_subscription_pull(consumer->subscription, request->amount);
    else if (request->kind == MR_REQUEST_PAUSE)
        mr_subscription_pause(consumer->subscription, request->amount != 0);
    else if (request->kind == MR_REQUEST_NO_LOCAL)
        mr_subscription_set_no_local(consumer->subscription, request->amount != 0);
    else if (request->kind == MR_REQUEST_FLUSH)
        flush(consumer);
    else if (request->kind == MR_REQUEST_RESUME)
        mr_subscription_resume(consumer->subscription);
    else
        mr_subscription_set_prefetch(consumer->subscription,
                                     request->amount > 0 ? (size_t)request->amount : 0);
    return MR_OK;
}

static mr_status on_transaction(struct mr_operation *operation, const struct mr_request *request)
{
    struct mr_transaction *transaction;
    mr_status status = mr_transaction_find(operation->conn, request->transaction, &transaction);
    if (status != MR_OK)
        return status;
    if (request->kind == MR_REQUEST_ROLLBACK) {
        mr_transaction_abort(transaction, &operation->update);
    } else if (request->kind == MR_REQUEST_ROLLBACK_ONLY) {
        mr_transaction_fail(transaction, request->name);
    } else {
        mr_transaction_commit(transaction, operation->token);
        operation->token = 0;
    }
    return MR_OK;
}

/* As in ActiveMQ, a destination that does not exist counts as deleted. */
static mr_status delete_destination(struct mr_operation *operation, const char *text)
{
    struct mr_name name;
    mr_status status =
        mr_names_parse(&operation->conn->sink, mr_text_of(text), MR_RIGHT_ADMIN, &name);
    if (status != MR_OK)
        return status;
    if (name.wildcard || strchr(text, ','))
        return mr_fail(MR_EINVAL, "%s is not the name of one destination", text);
    status = mr_registry_delete(operation->update.shared->registry, text,
                                &operation->update.barrier_queue);
    operation->update.barrier = status == MR_OK;
    if (status == MR_OK)
        mr_log(MR_LOG_INFO, "%s is deleted by the client at %s", text,
               operation->conn->sink.address);
    return status == MR_ENOTFOUND ? MR_OK : status;
}

static mr_status disconnect(struct mr_operation *operation)
{
    operation->conn->disconnect_token = operation->token;
    operation->token = 0;
    mr_conn_end_locked(operation->conn, &operation->update);
    return MR_OK;
}

static mr_status not_open(const struct mr_conn *conn)
{
    return conn->state == MR_CONN_ENDED
               ? mr_fail(MR_ECLOSED, "the connection has ended")
               : mr_fail(MR_EPROTOCOL, "the connection has not logged in yet");
}

static mr_status send_batch(struct mr_operation *operation, uint64_t transaction,
                            struct mr_payload *const *payloads, size_t *count)
{
    if (operation->conn->state == MR_CONN_OPEN)
        return mr_send_locked(operation, transaction, payloads, count);
    *count = 1;
    mr_payload_release(payloads[0]);
    return not_open(operation->conn);
}

static mr_status handle(struct mr_operation *operation, const struct mr_request *request)
{
    struct mr_conn *conn = operation->conn;
    bool needs_login =
        request->kind != MR_REQUEST_CONNECT && request->kind != MR_REQUEST_SEND &&
        (request->kind != MR_REQUEST_DISCONNECT || conn->silent || conn->disconnect_token);
    if (conn->state != MR_CONN_OPEN && needs_login)
        return not_open(conn);
    switch (request->kind) {
    case MR_REQUEST_SEND:
        return send_batch(operation, request->transaction, &request->payload, &(size_t){1});
    case MR_REQUEST_CREDIT:
        return mr_credit_request_locked(operation, request->credit);
    case MR_REQUEST_SETTLE:
    case MR_REQUEST_UNSUBSCRIBE:
    case MR_REQUEST_PREFETCH:
    case MR_REQUEST_PULL:
    case MR_REQUEST_PAUSE:
    case MR_REQUEST_REPLAY:
    case MR_REQUEST_NO_LOCAL:
    case MR_REQUEST_SKIP:
    case MR_REQUEST_UNSKIP:
        return on_subscription(operation, request);
    case MR_REQUEST_FLUSH:
        return request->subscription ? on_subscription(operation, request) : MR_OK;
    case MR_REQUEST_SUBSCRIBE:
        return mr_subscribe_locked(operation, request->subscription, request->options);
    case MR_REQUEST_RESUME:
        if (request->subscription)
            return on_subscription(operation, request);
        mr_sink_resume(&conn->sink);
        return MR_OK;
    case MR_REQUEST_BEGIN:
        return mr_transaction_begin(conn, request->transaction, (size_t)request->amount);
    case MR_REQUEST_COMMIT:
    case MR_REQUEST_ROLLBACK:
    case MR_REQUEST_ROLLBACK_ONLY:
        return on_transaction(operation, request);
    case MR_REQUEST_RECALL:
        return mr_recall_locked(operation, request->name);
    case MR_REQUEST_RECORD:
        return mr_record_locked(operation, request->transaction, request->record);
    case MR_REQUEST_BRANCH:
        return mr_branch_request(operation, request);
    case MR_REQUEST_DELETE_DURABLE:
        operation->update.barrier = true;
        return mr_registry_delete_durable(conn->sink.shared->registry, &conn->sink, request->name,
                                          &operation->update.barrier_queue);
    case MR_REQUEST_DELETE_DESTINATION:
        return delete_destination(operation, request->name);
    case MR_REQUEST_ADD_PRODUCER:
        return mr_producer_add_locked(conn, request->subscription, request->producer);
    case MR_REQUEST_REMOVE_PRODUCER:
        mr_producer_remove_locked(conn, request->subscription);
        return MR_OK;
    case MR_REQUEST_CREATE_TEMPORARY:
        return mr_temporary_create_locked(conn, request->name);
    case MR_REQUEST_DELETE_TEMPORARY:
        return mr_temporary_delete_locked(conn, request->name);
    case MR_REQUEST_WATCH_TEMPORARIES:
        mr_temporary_watch_locked(conn, request->amount != 0);
        return MR_OK;
    case MR_REQUEST_CONNECT:
        return mr_login_connect(operation, request->hello);
    case MR_REQUEST_DISCONNECT:
        return disconnect(operation);
    }
    return mr_fail(MR_EINVAL, "unknown request");
}

static mr_status end(struct mr_operation *operation, mr_status status)
{
    if (status == MR_OK)
        mr_operation_finish(operation);
    else
        mr_update_abandon(&operation->update);
    if (operation->conn->state == MR_CONN_ENDED)
        mr_conn_check_finished_locked(operation->conn);
    return status;
}

static bool may_overtake_commit(const struct mr_request *request)
{
    return !request->token &&
           (request->kind == MR_REQUEST_SETTLE || request->kind == MR_REQUEST_PREFETCH ||
            request->kind == MR_REQUEST_RESUME || request->kind == MR_REQUEST_CREDIT);
}

mr_status mr_requests_submit(struct mr_link *link, const struct mr_request *request)
{
    struct mr_conn *conn = mr_container_of(link, struct mr_conn, link);
    mr_wakes_hold();
    mr_conn_lock_for_request(conn);
    if (conn->blocked.placing && !may_overtake_commit(request))
        mr_transactions_complete_commit(conn);
    struct mr_operation operation = mr_operation_start(conn, request->token);
    mr_status status = end(&operation, handle(&operation, request));
    pthread_mutex_unlock(&conn->lock);
    return mr_wakes_release_with(status);
}

void mr_requests_send(struct mr_link *link, struct mr_payload *const *payloads, size_t count)
{
    struct mr_conn *conn = mr_container_of(link, struct mr_conn, link);
    mr_wakes_hold();
    mr_conn_lock_for_request(conn);
    if (conn->blocked.placing)
        mr_transactions_complete_commit(conn);
    for (size_t next = 0, sent; next < count; next += sent) {
        struct mr_operation operation = mr_operation_start(conn, 0);
        sent = count - next;
        mr_status status = end(&operation, send_batch(&operation, 0, payloads + next, &sent));
        mr_conn_answer_locked(conn, 0, status);
    }
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
}
