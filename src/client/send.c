/*
 * Sending. A send makes one allocation, the payload, and takes no lock of the client's unless it is
 * confirmed, transacted, paused, rationed or short of credit.
 */
#include "client/send.h"

#include <stdlib.h>

#include "client/answer.h"
#include "client/completion.h"
#include "client/flow.h"
#include "client/transaction.h"
#include "client/window.h"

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

static inline mr_status admit(mr_session *session, struct mr_text destination, int64_t deadline)
{
    if (!atomic_load_explicit(&session->connection->sends_need_check, memory_order_relaxed))
        return MR_OK;
    return mr_flow_admit(session, destination, deadline);
}

__attribute__((cold)) static mr_status pass_on_rationed(mr_session *session,
                                                        struct mr_request *request)
{
    mr_connection *connection = session->connection;
    struct mr_payload *payload = request->payload;
    struct mr_text name = mr_payload_field(payload, MR_FIELD_DESTINATION);
    size_t size = mr_payload_size(payload);
    if (mr_window_take(connection, name, size))
        return mr_link_submit(connection->link, request);

    struct mr_answer answer = {.connection = connection, .session = session};
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): every send has a name */
    char *destination = strndup(name.data, name.size); /* the link takes the payload */
    mr_status status = destination ? mr_answer_expect(&answer) : mr_out_of_memory();
    request->token = answer.token;
    if (status == MR_OK)
        status = mr_answer_await(&answer, mr_link_submit(connection->link, request), MR_NEVER);
    else
        mr_payload_release(payload);
    if (status == MR_OK)
        mr_window_widen(connection, mr_text_of(destination), size);
    free(destination);
    return status;
}

static inline mr_status pass_on(mr_session *session, struct mr_request *request)
{
    mr_connection *connection = session->connection;
    if (session->mode == MR_ACK_TRANSACTED)
        return mr_transaction_send(session, request);
    if (atomic_load_explicit(&connection->is_rationed, memory_order_relaxed) && !request->token)
        return pass_on_rationed(session, request);
    return mr_link_submit(connection->link, request);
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
    return status == MR_OK ? mr_send_on_credit(session, &request, MR_NEVER, pass_on) : status;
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

mr_status mr_send_enter(mr_session *session, const char *destination, const mr_message *message,
                        struct mr_draft *draft)
{
    if (!message)
        return mr_fail(MR_EINVAL, "the message is NULL");
    struct mr_text name = mr_text_of(destination);
    mr_status status = check_address(name);
    if (status == MR_OK)
        status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    mr_message_to_draft(message, draft);
    draft->fields[MR_FIELD_DESTINATION] = name;
    if (message->composition && message->composition->time_to_live > 0) {
        int64_t now = mr_timers_wall(session->connection->timers);
        if (!draft->envelope.timestamp)
            draft->envelope.timestamp = now;
        draft->envelope.expires = mr_time_after(now, message->composition->time_to_live);
    }
    return MR_OK;
}

static mr_status submit(mr_session *session, const mr_message *message,
                        const struct mr_draft *draft, uint64_t token)
{
    struct mr_request request = {.kind = MR_REQUEST_SEND, .token = token};
    mr_status status = mr_message_to_payload(message, draft, &request.payload);
    return status == MR_OK ? mr_send_on_credit(session, &request, MR_NEVER, pass_on) : status;
}

struct message_id {
    char text[sizeof((mr_connection *)NULL)->id_prefix + MR_DECIMAL_SIZE];
};

static struct mr_text spell_id(const mr_connection *connection, uint64_t token,
                               struct message_id *id)
{
    char *end = mr_write_decimal(stpcpy(id->text, connection->id_prefix), token);
    return (struct mr_text){id->text, (size_t)(end - id->text)};
}

static mr_status submit_confirmed(mr_session *session, const mr_message *message,
                                  struct mr_draft draft)
{
    struct mr_answer answer = {.connection = session->connection, .session = session};
    mr_status status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;
    struct message_id id;
    if (session->connection->repeats_sends)
        draft.fields[MR_FIELD_ID] = spell_id(session->connection, answer.token, &id);
    return mr_answer_await(&answer, submit(session, message, &draft, answer.token), MR_NEVER);
}

static mr_status send_draft(mr_session *session, const mr_message *message,
                            const struct mr_draft *draft, bool confirmed)
{
    mr_status status = admit(session, draft->fields[MR_FIELD_DESTINATION], MR_NEVER);
    if (status != MR_OK)
        return status;
    if (confirmed || (session->mode != MR_ACK_TRANSACTED &&
                      (draft->envelope.traits & (MR_TRAIT_PERSISTENT | MR_TRAIT_NEEDS_CONSUMER))))
        return submit_confirmed(session, message, *draft);
    return submit(session, message, draft, 0);
}

static mr_status send_message(mr_session *session, const char *destination,
                              const mr_message *message, bool confirmed)
{
    struct mr_draft draft;
    mr_status status = mr_send_enter(session, destination, message, &draft);
    if (status != MR_OK)
        return status;
    return mr_session_leave(session, send_draft(session, message, &draft, confirmed));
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
    mr_status status = mr_send_enter(session, destination, reply, &draft);
    if (status != MR_OK)
        return status;
    /* JMS requesters that set no correlation id expect their message's id. */
    const char *correlation = mr_message_header(request, MR_HEADER_CORRELATION_ID);
    draft.fields[MR_FIELD_CORRELATION_ID] =
        mr_text_of(correlation ? correlation : mr_message_header(request, MR_HEADER_ID));
    return mr_session_leave(session, send_draft(session, reply, &draft, false));
}

static mr_status send_async(mr_session *session, const mr_message *message, struct mr_draft draft,
                            struct mr_operation_spec spec)
{
    mr_connection *connection = session->connection;
    mr_status status = admit(session, draft.fields[MR_FIELD_DESTINATION], MR_NEVER);
    if (status != MR_OK)
        return status;
    uint64_t token = mr_connection_number(connection);
    struct message_id id;
    if (!mr_link_is_foreign(connection->link))
        spec.message_id = draft.fields[MR_FIELD_ID] = spell_id(connection, token, &id);
    status = mr_operation_begin(session, &spec, token);
    if (status != MR_OK)
        return status;
    return mr_operation_submitted(connection, token, submit(session, message, &draft, token));
}

mr_status mr_send_async(mr_session *session, const char *destination, const mr_message *message,
                        mr_completion *completion, void *context)
{
    struct mr_draft draft;
    mr_status status = mr_send_enter(session, destination, message, &draft);
    if (status != MR_OK)
        return status;
    struct mr_operation_spec spec = {.on_done = completion, .context = context};
    return mr_session_leave(session, send_async(session, message, draft, spec));
}
