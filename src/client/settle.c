/*
 * Telling the broker what became of a delivery. The library's own settlements wait for nothing; the
 * application's wait for the answer, so that it learns on the spot that it was too late.
 */
#include "client/settle.h"

#include "client/answer.h"
#include "client/consumer.h"
#include "client/message.h"

static struct mr_request request_for(const mr_consumer *consumer, struct mr_settlement settlement)
{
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
    mr_consumer_settle(pending->consumer, (struct mr_settlement){tag, tag, outcome, {cause}});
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

/* Fills in the settlement's tags. */
static mr_status settle(mr_message *message, struct mr_settlement settlement)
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
    status =
        mr_connection_ask_if_able(session->connection, session, request_for(consumer, settlement));
    if (status == MR_OK && settlement.outcome == MR_EXTENDED)
        message->ack_alone = true;
    else if (status == MR_OK || status == MR_ESTALE || status == MR_ECLOSED)
        message->settled = true;
    mr_consumer_end_use(consumer);
    return mr_wakes_release_with(status);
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
