/*
 * Requests and their replies. Replies come to one temporary queue for each connection, through a
 * session of their own, so a listener can make a request. The correlation id is the request's
 * token.
 */
#include "client/answer.h"
#include "client/completion.h"
#include "client/flow.h"
#include "client/send.h"

#define REPLY_QUEUE "/temp-queue/mr.replies"

static mr_status take_reply(mr_message *message, void *context)
{
    mr_message *reply;
    mr_status status = mr_message_from_pending(&message->pending, &reply);
    if (status != MR_OK)
        return status;
    reply->settled = true;
    int64_t token;
    mr_wakes_hold();
    bool taken = mr_text_to_int(mr_message_field(message, MR_FIELD_CORRELATION_ID), &token) &&
                 (mr_answer_give_reply(context, (uint64_t)token, reply) ||
                  mr_operation_give_reply(context, (uint64_t)token, reply));
    mr_wakes_release();
    if (!taken) {
        mr_log(MR_LOG_INFO, "client: dropped a reply that no request waits for");
        mr_message_release(reply);
    }
    return MR_OK;
}

static mr_status listen_for_replies(mr_connection *connection)
{
    mr_session *session;
    mr_status status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&session->lock);
    session->wake = MR_WAKE_INLINE; /* its listener never blocks */
    pthread_mutex_unlock(&session->lock);
    status =
        mr_listen(session, REPLY_QUEUE "?consumer.dispatchAsync=false&consumer.prefetchSize=1000",
                  take_reply, connection, NULL);
    if (status != MR_OK)
        mr_session_end_handle(session);
    return status;
}

/* Another thread that is subscribing may be waiting for the link's, and the queue will keep
 * replies. */
static mr_status ensure_reply_queue(mr_connection *connection, bool on_links_thread)
{
    if (connection->has_reply_queue)
        return MR_OK;
    if (!on_links_thread) {
        mr_wakes_hand_off();
        pthread_mutex_lock(&connection->reply_lock);
    } else if (pthread_mutex_trylock(&connection->reply_lock) != 0) {
        return MR_OK;
    }
    mr_status status = connection->has_reply_queue ? MR_OK : listen_for_replies(connection);
    connection->has_reply_queue = status == MR_OK;
    pthread_mutex_unlock(&connection->reply_lock);
    return status;
}

/* A request expires when its caller stops waiting, so that it does not run after that. */
static mr_status prepare(mr_session *session, struct mr_draft *draft, int64_t timeout,
                         int64_t deadline, bool on_links_thread)
{
    mr_connection *connection = session->connection;
    struct mr_envelope *envelope = &draft->envelope;
    if (timeout >= 0) {
        int64_t now = mr_timers_wall(connection->timers), expires = mr_time_after(now, timeout);
        if (envelope->timestamp == 0)
            envelope->timestamp = now;
        if (envelope->expires == 0 || expires < envelope->expires)
            envelope->expires = expires;
    }
    mr_status status = ensure_reply_queue(connection, on_links_thread);
    if (status != MR_OK || !connection->sends_need_check)
        return status;
    return mr_flow_admit(session, draft->fields[MR_FIELD_DESTINATION], deadline);
}

/* A request joins no transaction, since its reply could not come before the commit. */
static mr_status pass_on(mr_session *session, struct mr_request *request)
{
    return mr_link_submit(session->connection->link, request);
}

static mr_status submit(mr_session *session, const mr_message *message, struct mr_draft draft,
                        uint64_t token, int64_t deadline)
{
    char digits[MR_DECIMAL_SIZE];
    size_t size = (size_t)(mr_write_decimal(digits, token) - digits);
    draft.fields[MR_FIELD_CORRELATION_ID] = (struct mr_text){digits, size};
    draft.fields[MR_FIELD_REPLY_TO] = MR_TEXT(REPLY_QUEUE);
    struct mr_request request = {.kind = MR_REQUEST_SEND, .token = token};
    mr_status status = mr_message_to_payload(message, &draft, &request.payload);
    return status == MR_OK ? mr_send_on_credit(session, &request, deadline, pass_on) : status;
}

static mr_status request_and_wait(mr_session *session, const mr_message *request,
                                  struct mr_draft *draft, int64_t timeout, mr_message **reply)
{
    if (mr_connection_catch_up(session->connection))
        return mr_would_deadlock();
    int64_t deadline = mr_deadline_after(timeout);
    struct mr_answer answer = {
        .connection = session->connection, .session = session, .wants_reply = true};
    mr_status status = prepare(session, draft, timeout, deadline, false);
    if (status == MR_OK)
        status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;

    /* An inline responder runs here, as after any send. The wait would hand it to a thread. */
    status = mr_wakes_release_with(submit(session, request, *draft, answer.token, deadline));
    mr_wakes_hold();
    status = mr_answer_await(&answer, status, deadline);
    if (status == MR_OK)
        *reply = answer.reply;
    else
        mr_message_release(answer.reply);
    return status;
}

mr_status mr_send_request(mr_session *session, const char *destination, const mr_message *request,
                          int64_t timeout_ms, mr_message **reply)
{
    if (!reply)
        return mr_fail(MR_EINVAL, "there is no place for the reply");
    struct mr_draft draft;
    mr_status status = mr_send_enter(session, destination, request, &draft);
    if (status != MR_OK)
        return status;
    return mr_session_leave(session, request_and_wait(session, request, &draft, timeout_ms, reply));
}

mr_status mr_send_request_async(mr_session *session, const char *destination,
                                const mr_message *request, int64_t timeout_ms,
                                mr_reply_handler *handler, void *context)
{
    if (!handler)
        return mr_fail(MR_EINVAL, "the reply handler is NULL");
    struct mr_draft draft;
    mr_status status = mr_send_enter(session, destination, request, &draft);
    if (status != MR_OK)
        return status;
    mr_connection *connection = session->connection;
    uint64_t token = mr_connection_number(connection);
    struct mr_operation_spec spec = {
        .on_reply = handler, .context = context, .timeout = timeout_ms};
    int64_t deadline = mr_deadline_after(timeout_ms);
    status = prepare(session, &draft, timeout_ms, deadline, mr_connection_catch_up(connection));
    if (status == MR_OK)
        status = mr_operation_begin(session, &spec, token);
    if (status == MR_OK)
        status = mr_operation_submitted(connection, token,
                                        submit(session, request, draft, token, deadline));
    return mr_session_leave(session, status);
}
