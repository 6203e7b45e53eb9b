/*
 * Telling the broker what became of a delivery. The library's own settlements wait for nothing; the
 * application's wait for the answer, so that it learns on the spot that it was too late.
 */

#include "client/answer.h"
#include "client/completion.h"
#include "client/consumer.h"
#include "client/message.h"

static struct mr_request request_for(const mr_consumer *consumer, struct mr_settlement settlement)
{
    if (settlement.outcome != MR_CONSUMED && settlement.outcome != MR_EXTENDED &&
        settlement.outcome != MR_QUEUED)
        mr_connection_note_activity(consumer->session->connection); /* it may come back */
    return (struct mr_request){
        .kind = MR_REQUEST_SETTLE, .subscription = consumer->id, .settlement = settlement};
}

void mr_consumer_settle(mr_consumer *consumer, struct mr_settlement settlement)
{
    if (settlement.last <= consumer->stale_through)
        return;
    struct mr_request request = request_for(consumer, settlement);
    mr_connection_post(consumer->session->connection, &request);
}

void mr_pending_settle(const struct mr_pending_delivery *pending, enum mr_outcome outcome,
                       const char *cause)
{
    uint64_t tag = pending->delivery.tag;
    mr_consumer_settle(pending->consumer,
                       (struct mr_settlement){tag, tag, outcome, .cause = cause});
}

static mr_status check(const mr_message *message)
{
    if (!message || message->composition)
        return mr_fail(MR_EINVAL, "only a delivered message can be settled");
    if (message->pending.consumer->browses)
        return mr_fail(MR_EINVAL, "a browser's message cannot be settled");
    if (message->pending.consumer->mode == MR_ACK_TRANSACTED)
        return mr_fail(MR_EINVAL, "a transacted session settles by mr_commit and mr_rollback");
    if (message->settled)
        return mr_fail(MR_ESTALE, "the message is settled already");
    return MR_OK;
}

static mr_status submit_async(mr_session *session, struct mr_request request,
                              const struct mr_operation_spec *spec)
{
    mr_connection *connection = session->connection;
    request.token = mr_connection_number(connection);
    mr_status status = mr_operation_begin(session, spec, request.token);
    if (status != MR_OK)
        return status;
    return mr_operation_submitted(connection, request.token,
                                  mr_link_submit(connection->link, &request));
}

/* Fills in the settlement's tags. Without `async` it waits for the answer. */
static mr_status submit(mr_message *message, struct mr_settlement settlement,
                        const struct mr_operation_spec *async)
{
    mr_status status = check(message);
    if (status != MR_OK)
        return status;
    mr_consumer *consumer = message->pending.consumer;
    if (!mr_consumer_begin_use(consumer))
        return mr_fail(MR_ECLOSED, "the consumer is closed, and the broker has the message back");

    bool cumulative = consumer->mode == MR_ACK_CLIENT && settlement.outcome == MR_CONSUMED;
    settlement.last = message->pending.delivery.tag;
    settlement.first = cumulative ? 1 : settlement.last;
    mr_session *session = consumer->session;
    mr_wakes_hold();
    struct mr_request request = request_for(consumer, settlement);
    char scratch[MR_ID_SIZE];
    if (async) {
        struct mr_operation_spec spec = *async;
        spec.message_id = mr_payload_id(message->pending.delivery.payload, scratch);
        status = submit_async(session, request, &spec);
    } else {
        status = mr_connection_ask_if_able(session->connection, session, request);
    }
    if (status == MR_OK && settlement.outcome == MR_EXTENDED)
        message->ack_alone = true;
    else if (status == MR_OK || (!async && (status == MR_ESTALE || status == MR_ECLOSED)))
        message->settled = true;
    mr_consumer_end_use(consumer);
    return mr_wakes_release_with(status);
}

static mr_status settle(mr_message *message, struct mr_settlement settlement)
{
    return submit(message, settlement, NULL);
}

mr_status mr_acknowledge_async(mr_message *message, mr_completion *completion, void *context)
{
    return submit(message, (struct mr_settlement){.outcome = MR_CONSUMED},
                  &(struct mr_operation_spec){.on_done = completion, .context = context});
}

mr_status mr_acknowledge(mr_message *message)
{
    return settle(message, (struct mr_settlement){.outcome = MR_CONSUMED});
}

mr_status mr_message_fail(mr_message *message, const char *cause)
{
    return settle(message, (struct mr_settlement){.outcome = MR_FAILED, .cause = cause});
}

mr_status mr_message_reject(mr_message *message, const char *cause)
{
    return settle(message, (struct mr_settlement){.outcome = MR_REJECTED, .cause = cause});
}

mr_status mr_message_extend_lock(mr_message *message, int64_t duration_ms)
{
    if (duration_ms < 0)
        return mr_fail(MR_EINVAL, "a lock's duration cannot be negative");
    return settle(message, (struct mr_settlement){.outcome = MR_EXTENDED, .duration = duration_ms});
}
