/* Requests to the link, and what a client hears of them: responses, producer acks and errors. */
#include "openwire/server/peer.h"

void mr_ow_send(struct mr_ow_peer *peer, const struct mr_ow_head *command)
{
    mr_ow_encode(command, peer->version, mr_stream_lock(peer->server.stream), NULL);
    mr_stream_unlock(peer->server.stream);
}

static const char *exception_class(const struct mr_ow_answer *answer, mr_status status)
{
    uint8_t type = answer->command.type;
    if (status == MR_EROLLEDBACK || (answer->is_commit && status != MR_EUNKNOWN))
        return "javax.jms.TransactionRolledBackException";
    if (status == MR_EDENIED)
        return "java.lang.SecurityException";
    if (status == MR_ESELECTOR)
        return "javax.jms.InvalidSelectorException";
    if (status == MR_EFULL || status == MR_ETIMEDOUT || status == MR_ENOMEM)
        return "javax.jms.ResourceAllocationException";
    if (status == MR_EBUSY && type == MR_OW_CONNECTION_INFO)
        return "javax.jms.InvalidClientIDException";
    if ((status == MR_ENOTFOUND && type != MR_OW_TRANSACTION_INFO) ||
        (status == MR_EINVAL && type == MR_OW_CONSUMER_INFO) || answer->bad_destination)
        return "javax.jms.InvalidDestinationException";
    return "javax.jms.JMSException";
}

static void respond(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                    const char *reason)
{
    if (answer->is_xa && answer->command.response_required) {
        mr_ow_xa_respond(peer, answer, status, reason);
        return;
    }
    struct mr_ow_response response = {.head.type = MR_OW_RESPONSE,
                                      .correlation_id = answer->command.id};
    if (status != MR_OK) {
        response.head.type =
            answer->command.response_required ? MR_OW_EXCEPTION_RESPONSE : MR_OW_CONNECTION_ERROR;
        response.error =
            (struct mr_ow_error){mr_text_of(exception_class(answer, status)), mr_text_of(reason)};
    }
    mr_ow_send(peer, &response.head);
}

void mr_ow_give_answer(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                       const char *reason)
{
    /* An error would reach the application. Left unanswered, it asks the next broker instead. */
    if (peer->fault_tolerant && (status == MR_ECLOSED || status == MR_EUNKNOWN)) {
        mr_stream_close(peer->server.stream);
        return;
    }
    /* A late acknowledgement is no fault of the connection: the message just comes again. */
    if (answer->command.response_required || (status != MR_OK && status != MR_ESTALE))
        respond(peer, answer, status, reason);
    if (answer->window) {
        struct mr_ow_producer_ack ack = {.head.type = MR_OW_PRODUCER_ACK,
                                         .producer =
                                             mr_ow_id_of(peer, MR_OW_PRODUCER_ID, answer->part),
                                         .size = answer->window};
        mr_ow_send(peer, &ack.head);
    }
}

void mr_ow_reply(struct mr_server *server, const struct mr_reply *reply)
{
    static const struct mr_ow_answer none;
    struct mr_ow_peer *peer = (struct mr_ow_peer *)server;
    const struct mr_ow_answer *answer = reply->note.data ? reply->note.data : &none;
    if (reply->kind == MR_REQUEST_SUBSCRIBE && reply->status != MR_OK)
        mr_ow_cancel_subscribe(peer, answer->part, reply->subscription);
    mr_ow_give_answer(peer, answer, reply->status, reply->reason);
}

void mr_ow_last_error(struct mr_server *server, mr_status status, const char *reason,
                      struct mr_note unused)
{
    (void)unused;
    respond((struct mr_ow_peer *)server, &(struct mr_ow_answer){0}, status, reason);
}

/* The first send to a name goes alone, so that a refusal of the name gets its own exception. */
static bool repeats_destination(struct mr_ow_peer *peer, const struct mr_payload *payload)
{
    struct mr_text name = mr_payload_field(payload, MR_FIELD_DESTINATION);
    if (mr_text_equal(name, mr_buffer_text(&peer->last_destination)))
        return true;
    peer->last_destination.size = 0;
    mr_buffer_append(&peer->last_destination, name.data, name.size);
    return false;
}

/* The Java client sends and acknowledges one message a frame, so a read's worth is batched. */
mr_status mr_ow_submit(struct mr_ow_peer *peer, struct mr_request request,
                       struct mr_ow_answer *answer)
{
    bool owed = answer->command.response_required || answer->window || answer->is_commit ||
                request.kind == MR_REQUEST_SUBSCRIBE;
    bool bare = !owed && !request.transaction;
    mr_status status = MR_OK;
    if (bare && request.kind == MR_REQUEST_SEND && repeats_destination(peer, request.payload))
        mr_server_batch_send(&peer->server, request.payload);
    else if (bare && request.kind == MR_REQUEST_SETTLE && request.settlement.outcome == MR_CONSUMED)
        mr_server_batch_ack(&peer->server, &request);
    else
        status = mr_server_submit(&peer->server, &request,
                                  owed ? mr_ow_note(answer) : (struct mr_note){0});
    answer->deferred = status == MR_OK;
    return status;
}
