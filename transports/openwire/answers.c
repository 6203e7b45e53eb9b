/*
 * Responses, producer acks and errors. What is owed for a request waits in a reused slot, whose
 * number is the request's token, so that answering a send allocates nothing.
 */
#include "base/error.h"
#include "openwire/peer.h"

void mr_ow_send(struct mr_ow_peer *peer, const struct mr_ow_head *command)
{
    mr_ow_encode(command, peer->version, mr_stream_lock(peer->stream), NULL);
    mr_stream_unlock(peer->stream);
}

static const char *exception_class(const struct mr_ow_answer *answer, mr_status status)
{
    uint8_t type = answer->command.type;
    if (status == MR_EROLLEDBACK || (answer->sequel == MR_OW_END_COMMIT && status != MR_EUNKNOWN))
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

static void run_sequel(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status)
{
    pthread_mutex_lock(&peer->lock);
    if (answer->sequel == MR_OW_CHANGE_PHASE) {
        peer->phase_answered = true;
        peer->phase_status = status;
        mr_stream_wake(peer->stream);
    } else if (answer->sequel == MR_OW_END_COMMIT) {
        mr_ow_end_transaction_locked(peer, answer->subject, status == MR_OK);
    } else if (status != MR_OK) {
        mr_ow_cancel_subscribe_locked(peer, answer);
    }
    pthread_mutex_unlock(&peer->lock);
}

void mr_ow_give_answer(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                       const char *reason)
{
    /* An error would reach the application. Left unanswered, it asks the next broker instead. */
    if (peer->fault_tolerant && (status == MR_ECLOSED || status == MR_EUNKNOWN)) {
        mr_stream_close(peer->stream);
        return;
    }
    /* The client's next command may depend on these, whereas a new phase may close the stream. */
    bool sequel_last = answer->sequel == MR_OW_CHANGE_PHASE;
    if (answer->sequel && !sequel_last)
        run_sequel(peer, answer, status);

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
    if (sequel_last)
        run_sequel(peer, answer, status);
}

void mr_ow_hang_up(struct mr_ow_peer *peer, mr_status status, const char *reason)
{
    respond(peer, &(struct mr_ow_answer){0}, status, reason);
    mr_stream_close(peer->stream);
}

/* Returns the token, or 0 if memory ran out. */
static uint64_t keep_answer(struct mr_ow_peer *peer, const struct mr_ow_answer *answer)
{
    pthread_mutex_lock(&peer->lock);
    uint64_t token = peer->free_answer;
    if (token) {
        struct mr_ow_answer *slot =
            &mr_buffer_items(&peer->answers, struct mr_ow_answer)[token - 1];
        peer->free_answer = slot->subject;
        *slot = *answer;
    } else if (mr_buffer_append(&peer->answers, answer, sizeof *answer)) {
        token = mr_buffer_count(&peer->answers, struct mr_ow_answer);
    }
    pthread_mutex_unlock(&peer->lock);
    return token;
}

static struct mr_ow_answer take_answer(struct mr_ow_peer *peer, uint64_t token)
{
    if (!token)
        return (struct mr_ow_answer){0};
    pthread_mutex_lock(&peer->lock);
    struct mr_ow_answer *slot = &mr_buffer_items(&peer->answers, struct mr_ow_answer)[token - 1];
    struct mr_ow_answer answer = *slot;
    slot->subject = peer->free_answer;
    peer->free_answer = token;
    pthread_mutex_unlock(&peer->lock);
    return answer;
}

mr_status mr_ow_submit(struct mr_ow_peer *peer, struct mr_request request,
                       struct mr_ow_answer *answer)
{
    if (answer->command.response_required || answer->window || answer->sequel) {
        request.token = keep_answer(peer, answer);
        if (!request.token) {
            if (request.kind == MR_REQUEST_SEND)
                mr_payload_release(request.payload);
            return mr_out_of_memory();
        }
    }
    mr_status status = MR_OK;
    if (!mr_ow_gather(peer, &request)) {
        mr_ow_submit_gathered(peer);
        status = mr_link_submit(peer->link, &request);
    }
    answer->deferred = status == MR_OK;
    if (status != MR_OK)
        take_answer(peer, request.token);
    return status;
}

void mr_ow_on_confirm(void *context, uint64_t token)
{
    mr_ow_on_fail(context, token, MR_OK, NULL);
}

void mr_ow_on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    struct mr_ow_answer answer = take_answer(context, token);
    mr_ow_give_answer(context, &answer, status, reason);
}
