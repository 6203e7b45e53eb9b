/*
 * Sending, and requests that wait for a reply. A send makes one allocation, the payload, and takes
 * no lock of the client's unless it is confirmed, transacted or paused.
 *
 * Replies come to one temporary queue for each connection, through a session of their own, so a
 * listener can make a request. The correlation id is the token that the caller waits on.
 */
#include "client/answer.h"
#include "client/flow.h"
#include "client/message.h"
#include "client/transaction.h"

#define REPLY_QUEUE "/temp-queue/mr.replies"

/* Catches the usual slip on the spot, in every mode. The broker checks the rest of the name. */
static inline mr_status check_address(struct mr_text destination)
{
    if (!destination.data)
        return mr_fail(MR_EINVAL, "the destination is NULL");
    struct mr_name name;
    if (mr_name_split(destination, &name) && name.path.size > 0)
        return MR_OK;
    return mr_name_parse(destination, SIZE_MAX, &name);
}

static mr_status address(struct mr_draft *draft, const char *destination)
{
    draft->fields[MR_FIELD_DESTINATION] = mr_text_of(destination);
    return check_address(draft->fields[MR_FIELD_DESTINATION]);
}

static inline mr_status admit(mr_session *session, struct mr_text destination, int64_t deadline)
{
    if (!atomic_load_explicit(&session->connection->sends_need_check, memory_order_relaxed))
        return MR_OK;
    return mr_flow_admit(session, destination, deadline);
}

static inline mr_status pass_on(mr_session *session, struct mr_request *request, bool transacted)
{
    return transacted ? mr_transaction_send(session, request)
                      : mr_link_submit(session->connection->link, request);
}

static mr_status submit(mr_session *session, const struct mr_draft *draft, uint64_t token,
                        bool transacted)
{
    struct mr_request request = {.kind = MR_REQUEST_SEND, .token = token};
    mr_status status = mr_payload_create(draft, &request.payload);
    return status == MR_OK ? pass_on(session, &request, transacted) : status;
}

static mr_status submit_confirmed(mr_session *session, const struct mr_draft *draft,
                                  bool transacted)
{
    struct mr_answer answer = {.connection = session->connection, .session = session};
    mr_status status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;
    return mr_answer_await(&answer, submit(session, draft, answer.token, transacted), MR_NEVER);
}

static mr_status send_draft(mr_session *session, const char *destination, struct mr_draft *draft,
                            bool confirmed)
{
    mr_status status = address(draft, destination);
    if (status == MR_OK)
        status = admit(session, draft->fields[MR_FIELD_DESTINATION], MR_NEVER);
    if (status != MR_OK)
        return status;
    bool transacted = session->mode == MR_ACK_TRANSACTED;
    if (confirmed || (!transacted && (draft->envelope.traits & MR_TRAIT_PERSISTENT)))
        return submit_confirmed(session, draft, transacted);
    return submit(session, draft, 0, transacted);
}

static inline mr_status send_bytes(mr_session *session, struct mr_text destination,
                                   struct mr_text body)
{
    struct mr_request request = {.kind = MR_REQUEST_SEND};
    mr_status status = check_address(destination);
    if (status == MR_OK)
        status = admit(session, destination, MR_NEVER);
    if (status == MR_OK)
        status = mr_payload_create_bytes(destination, body, &request.payload);
    return status == MR_OK ? pass_on(session, &request, session->mode == MR_ACK_TRANSACTED)
                           : status;
}

mr_status mr_send_bytes(mr_session *session, const char *destination, const void *body, size_t size)
{
    if (!body && size > 0)
        return mr_fail(MR_EINVAL, "the body is NULL, but its size is not 0");
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    struct mr_text bytes = {body ? body : "", size};
    return mr_session_leave(session, send_bytes(session, mr_text_of(destination), bytes));
}

/* Enters the session, and fills in the draft. */
static mr_status enter_with(mr_session *session, const mr_message *message, struct mr_draft *draft)
{
    if (!message)
        return mr_fail(MR_EINVAL, "the message is NULL");
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    mr_message_to_draft(message, draft);
    if (message->composition && message->composition->time_to_live > 0) {
        int64_t now = mr_timers_wall(session->connection->timers);
        if (!draft->envelope.timestamp)
            draft->envelope.timestamp = now;
        draft->envelope.expires = mr_time_after(now, message->composition->time_to_live);
    }
    return MR_OK;
}

static mr_status send_message(mr_session *session, const char *destination,
                              const mr_message *message, bool confirmed)
{
    struct mr_draft draft;
    mr_status status = enter_with(session, message, &draft);
    if (status != MR_OK)
        return status;
    return mr_session_leave(session, send_draft(session, destination, &draft, confirmed));
}

mr_status mr_send(mr_session *session, const char *destination, const mr_message *message)
{
    return send_message(session, destination, message, false);
}

mr_status mr_send_confirmed(mr_session *session, const char *destination, const mr_message *message)
{
    return send_message(session, destination, message, true);
}

mr_status mr_send_reply(mr_session *session, const mr_message *request, const mr_message *reply)
{
    const char *destination = request ? mr_message_field(request, MR_FIELD_REPLY_TO).data : NULL;
    if (!destination)
        return mr_fail(MR_EINVAL, "the request has no reply address");
    struct mr_draft draft;
    mr_status status = enter_with(session, reply, &draft);
    if (status != MR_OK)
        return status;
    /* JMS requesters that set no correlation id expect their message's id. */
    const char *correlation = mr_message_header(request, MR_HEADER_CORRELATION_ID);
    draft.fields[MR_FIELD_CORRELATION_ID] =
        mr_text_of(correlation ? correlation : mr_message_header(request, MR_HEADER_ID));
    return mr_session_leave(session, send_draft(session, destination, &draft, false));
}

static mr_status take_reply(mr_message *message, void *context)
{
    mr_message *reply;
    mr_status status = mr_message_from_pending(&message->pending, &reply);
    if (status != MR_OK)
        return status;
    reply->settled = true;
    int64_t token;
    if (!mr_text_to_int(mr_message_field(message, MR_FIELD_CORRELATION_ID), &token) ||
        !mr_answer_give_reply(context, (uint64_t)token, reply)) {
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

static mr_status ensure_reply_queue(mr_connection *connection)
{
    if (mr_connection_catch_up(connection))
        return mr_would_deadlock();
    mr_wakes_hand_off();
    pthread_mutex_lock(&connection->reply_lock);
    mr_status status = connection->has_reply_queue ? MR_OK : listen_for_replies(connection);
    connection->has_reply_queue = status == MR_OK;
    pthread_mutex_unlock(&connection->reply_lock);
    return status;
}

static mr_status request_reply(mr_session *session, struct mr_draft draft, int64_t deadline,
                               mr_message **reply)
{
    struct mr_answer answer = {
        .connection = session->connection, .session = session, .wants_reply = true};
    mr_status status = ensure_reply_queue(session->connection);
    if (status == MR_OK)
        status = admit(session, draft.fields[MR_FIELD_DESTINATION], deadline);
    if (status == MR_OK)
        status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;

    char digits[MR_DECIMAL_SIZE];
    size_t size = (size_t)(mr_write_decimal(digits, answer.token) - digits);
    draft.fields[MR_FIELD_CORRELATION_ID] = (struct mr_text){digits, size};
    draft.fields[MR_FIELD_REPLY_TO] = MR_TEXT(REPLY_QUEUE);
    status = mr_answer_await(&answer, submit(session, &draft, answer.token, false), deadline);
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
    mr_status status = enter_with(session, request, &draft);
    if (status != MR_OK)
        return status;
    status = address(&draft, destination);
    if (status == MR_OK)
        status = request_reply(session, draft, mr_deadline_after(timeout_ms), reply);
    return mr_session_leave(session, status);
}
