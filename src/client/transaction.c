/*
 * A transacted session's transaction. It begins with its first send or delivery. A delivery is
 * acknowledged within it as it is handed over, which frees its credit, and is remembered so that a
 * rollback can fail it.
 */
#include "client/transaction.h"

#include "client/answer.h"
#include "client/consumer.h"

struct range {
    mr_consumer *consumer; /* retained */
    uint64_t first, last;
};

static mr_status begin_locked(mr_session *session)
{
    if (session->transaction != 0)
        return MR_OK;
    mr_connection *connection = session->connection;
    struct mr_request request = {.kind = MR_REQUEST_BEGIN,
                                 .transaction = mr_connection_number(connection)};
    mr_status status = mr_link_submit(connection->link, &request);
    if (status == MR_OK)
        session->transaction = request.transaction;
    return status;
}

mr_status mr_transaction_send(mr_session *session, struct mr_request *request)
{
    pthread_mutex_lock(&session->transaction_lock);
    mr_status status = begin_locked(session);
    request->transaction = session->transaction;
    if (status == MR_OK)
        status = mr_link_submit(session->connection->link, request);
    else
        mr_payload_release(request->payload);
    pthread_mutex_unlock(&session->transaction_lock);
    return status;
}

/* The caller has reserved space for one more range. */
static void remember_locked(struct mr_buffer *received, mr_consumer *consumer, uint64_t tag)
{
    struct range *end =
        mr_buffer_items(received, struct range) + mr_buffer_count(received, struct range);
    if (received->size > 0 && end[-1].consumer == consumer && end[-1].last + 1 == tag) {
        end[-1].last = tag;
        return;
    }
    *end = (struct range){mr_consumer_retain(consumer), tag, tag};
    received->size += sizeof *end;
}

mr_status mr_transaction_receive(const struct mr_pending_delivery *pending)
{
    mr_session *session = pending->consumer->session;
    uint64_t tag = pending->delivery.tag;
    pthread_mutex_lock(&session->transaction_lock);
    mr_status status = mr_buffer_reserve(&session->received, sizeof(struct range))
                           ? begin_locked(session)
                           : mr_out_of_memory();
    struct mr_request request = {
        .kind = MR_REQUEST_SETTLE,
        .transaction = session->transaction,
        .subscription = pending->consumer->id,
        .settlement = {.first = tag, .last = tag, .outcome = MR_CONSUMED},
    };
    if (status == MR_OK)
        status = mr_link_submit(session->connection->link, &request);
    if (status == MR_OK)
        remember_locked(&session->received, pending->consumer, tag);
    pthread_mutex_unlock(&session->transaction_lock);
    return status;
}

/* Submits the request that ends the transaction, if there is one, and takes what it received. */
static bool end(mr_session *session, struct mr_request request, struct mr_buffer *received,
                mr_status *submitted)
{
    pthread_mutex_lock(&session->transaction_lock);
    request.transaction = session->transaction;
    session->transaction = 0;
    *received = session->received;
    session->received = (struct mr_buffer){0};
    if (request.transaction != 0)
        *submitted = mr_link_submit(session->connection->link, &request);
    pthread_mutex_unlock(&session->transaction_lock);
    if (request.transaction != 0)
        mr_connection_note_activity(session->connection);
    if (*submitted == MR_ENOMEM) /* only closing the link can end the transaction now */
        mr_connection_lose(session->connection, MR_ENOMEM, mr_last_error());
    return request.transaction != 0;
}

/* Frees the ranges, and with a cause fails their deliveries. A closed consumer's are requeued. */
static void forget(struct mr_buffer *received, const char *cause)
{
    const struct range *ranges = mr_buffer_items(received, struct range);
    for (size_t i = 0; i < mr_buffer_count(received, struct range); i++) {
        const struct range *range = &ranges[i];
        if (cause && mr_consumer_begin_use(range->consumer)) {
            mr_consumer_settle(range->consumer, (struct mr_settlement){range->first, range->last,
                                                                       MR_FAILED, .cause = cause});
            mr_consumer_end_use(range->consumer);
        }
        mr_consumer_release(range->consumer);
    }
    mr_buffer_free(received);
}

void mr_transaction_roll_back(mr_session *session, const char *cause)
{
    struct mr_buffer received;
    mr_status submitted = MR_OK;
    end(session, (struct mr_request){.kind = MR_REQUEST_ROLLBACK}, &received, &submitted);
    forget(&received, cause);
}

/* The failed commit stands for the send that caused it, so the next send need not report that. */
static void withdraw_report(mr_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    connection->unreported.status = MR_OK;
    mr_connection_update_send_check_locked(connection);
    pthread_mutex_unlock(&connection->lock);
}

static mr_status commit(mr_session *session)
{
    struct mr_answer answer = {.connection = session->connection, .session = session};
    mr_status status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;
    struct mr_buffer received;
    struct mr_request request = {.kind = MR_REQUEST_COMMIT, .token = answer.token};
    if (!end(session, request, &received, &status))
        mr_answer_give(session->connection, answer.token, MR_OK, NULL);
    status = mr_answer_await(&answer, status, MR_NEVER);

    if (status == MR_OK || status == MR_EUNKNOWN || status == MR_ECLOSED) {
        forget(&received, NULL);
        return status;
    }
    struct mr_error failure;
    mr_error_save(&failure, status);
    forget(&received, failure.reason);
    if (status == MR_EROLLEDBACK)
        withdraw_report(session->connection);
    return mr_error_restore(&failure);
}

static mr_status enter_transacted(mr_session *session)
{
    if (session && session->mode != MR_ACK_TRANSACTED)
        return mr_fail(MR_EINVAL, "the session was not opened with MR_ACK_TRANSACTED");
    return mr_session_enter(session);
}

mr_status mr_commit(mr_session *session)
{
    mr_status status = enter_transacted(session);
    return status == MR_OK ? mr_session_leave(session, commit(session)) : status;
}

mr_status mr_rollback(mr_session *session)
{
    mr_status status = enter_transacted(session);
    if (status != MR_OK)
        return status;
    mr_transaction_roll_back(session, "the transaction was rolled back");
    return mr_session_leave(session, MR_OK);
}
