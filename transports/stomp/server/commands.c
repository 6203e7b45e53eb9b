/* A connected client's frames, as requests to the broker: sends, settlements and transactions. */
#include <stdlib.h>

#include "base/error.h"
#include "broker/sockets.h"
#include "stomp/codec/extension.h"
#include "stomp/server/peer.h"

struct transaction {
    uint64_t number;
    char name[];
};

static mr_status submit(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                        struct mr_request *request)
{
    return mr_server_submit(&peer->server, request, mr_stomp_receipt(frame));
}

/* Leaves the request's transaction 0 if the frame names none. */
static mr_status join_transaction(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                                  struct mr_request *request)
{
    struct mr_text name = mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION);
    if (!name.data)
        return MR_OK;
    const struct transaction *transaction = mr_map_get(&peer->transactions, name);
    if (!transaction)
        return mr_fail(MR_ENOTFOUND, "no transaction named '%.*s' is open", MR_TEXT_ARGS(name));
    request->transaction = transaction->number;
    return MR_OK;
}

/* Packed properties lie in the body, so the parser has not measured them. */
static mr_status check_headers(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    if (frame->excess_size)
        return mr_core_refuse_headers(peer->server.core, frame->excess_size);
    int64_t packed;
    if (frame->body.size <= MR_HUGE_SIZE ||
        !mr_text_to_int(mr_text_trim(mr_stomp_get(frame, MR_STOMP_HEADER_PACKED)), &packed) ||
        (uint64_t)packed > frame->body.size)
        return MR_OK;
    return mr_core_check_headers(peer->server.core, (size_t)packed);
}

/* A send from the C client means the same as over vm://, where no header converts it. */
mr_status mr_stomp_take_send(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                             struct mr_payload **out)
{
    mr_status status =
        mr_stomp_read_send(frame, peer->parser.limits.headers, peer->dialect.level_2, out);
    if (status == MR_OK && frame->properties.size && !peer->dialect.extended)
        return mr_stomp_transform_send(out);
    return status;
}

static mr_status send_message(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {.kind = MR_REQUEST_SEND};
    mr_status status = join_transaction(peer, frame, &request);
    if (status == MR_OK)
        status = check_headers(peer, frame);
    if (status == MR_OK)
        status = mr_stomp_take_send(peer, frame, &request.payload);
    if (status == MR_OK)
        status = submit(peer, frame, &request);
    if (status != MR_OK)
        mr_server_set_rollback_only(&peer->server, request.transaction);
    return status;
}

static mr_status begin(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_text name = mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION);
    if (!name.data)
        return mr_fail(MR_EINVAL, "the transaction header is missing");
    if (mr_map_get(&peer->transactions, name))
        return mr_fail(MR_EBUSY, "the transaction '%.*s' is open already", MR_TEXT_ARGS(name));
    struct transaction *transaction = calloc(1, sizeof *transaction + name.size + 1);
    if (!transaction)
        return mr_out_of_memory();
    transaction->number = ++peer->last_number;
    mr_stomp_copy(transaction->name, name);

    struct mr_request request = {
        .kind = MR_REQUEST_BEGIN, .transaction = transaction->number, .amount = (int64_t)name.size};
    struct mr_text key = {transaction->name, name.size};
    mr_status status = mr_map_put(&peer->transactions, key, transaction)
                           ? submit(peer, frame, &request)
                           : mr_out_of_memory();
    if (status != MR_OK) {
        mr_map_remove(&peer->transactions, name);
        free(transaction);
    }
    return status;
}

static mr_status commit_or_abort(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {.kind = frame->command == MR_STOMP_COMMIT ? MR_REQUEST_COMMIT
                                                                           : MR_REQUEST_ROLLBACK};
    mr_status status = join_transaction(peer, frame, &request);
    if (status != MR_OK)
        return status;
    if (!request.transaction)
        return mr_fail(MR_EINVAL, "the transaction header is missing");
    free(mr_map_remove(&peer->transactions, mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION)));
    return submit(peer, frame, &request);
}

void mr_stomp_free_transactions(struct mr_stomp_peer *peer)
{
    struct transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_map_next(&peer->transactions, &cursor));)
        free(transaction);
    mr_map_free(&peer->transactions);
}

/* A delivery, as an ACK or NACK names it. MR_ESTALE means that it may once have been held. */
struct target {
    struct mr_stomp_subscription *subscription;
    uint64_t tag;
    bool subscription_ended;
};

static mr_status find_by_token(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                               struct target *out)
{
    struct mr_text id = mr_stomp_find(frame, "id");
    if (!id.data) /* the client may have copied the MESSAGE's headers */
        id = mr_stomp_get(frame, MR_STOMP_HEADER_ACK);
    if (!id.data)
        return mr_fail(MR_EINVAL, "the id header is missing");
    uint64_t number;
    if (!mr_stomp_read_ack(id, &number, &out->tag) || number > peer->last_number)
        return mr_fail(MR_EINVAL, "the id '%.*s' is not the ack header of a message",
                       MR_TEXT_ARGS(id));
    out->subscription = mr_idmap_get(&peer->subscriptions, number);
    out->subscription_ended = !out->subscription;
    return out->subscription ? MR_OK : mr_fail(MR_ESTALE, "that message's subscription has ended");
}

static bool holds_locked(struct mr_stomp_subscription *subscription, struct mr_text id,
                         struct target *out)
{
    out->subscription = subscription;
    out->tag = subscription ? mr_unsettled_find(&subscription->base.unsettled, id) : 0;
    return out->tag != 0;
}

static bool anyone_holds_locked(struct mr_stomp_peer *peer, struct mr_text id, struct target *out)
{
    if (holds_locked(mr_idmap_get(&peer->subscriptions, peer->last_acknowledged), id, out))
        return true;
    struct mr_stomp_subscription *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&peer->subscriptions, &cursor));)
        if (holds_locked(each, id, out))
            return true;
    return false;
}

static mr_status find_by_message_id(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                                    struct target *out)
{
    struct mr_text id = mr_stomp_get(frame, MR_STOMP_HEADER_MESSAGE_ID);
    if (!id.data)
        return mr_fail(MR_EINVAL, "the message-id header is missing");
    struct mr_text name = mr_stomp_get(frame, MR_STOMP_HEADER_SUBSCRIPTION);
    struct mr_stomp_subscription *named = NULL;
    if (name.size && mr_stomp_find_subscription(peer, name, &named) != MR_OK) {
        out->subscription_ended = peer->has_unsubscribed;
        return peer->has_unsubscribed ? MR_ESTALE : MR_ENOTFOUND;
    }

    pthread_mutex_lock(&peer->server.lock);
    bool held = named ? holds_locked(named, id, out) : anyone_holds_locked(peer, id, out);
    pthread_mutex_unlock(&peer->server.lock);
    if (!held) {
        out->subscription_ended = !named && peer->has_unsubscribed &&
                                  !mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION).data;
        return mr_fail(mr_text_starts(id, MR_TEXT("ID:")) ? MR_ESTALE : MR_EINVAL,
                       "no message with the id '%.*s' awaits an acknowledgement", MR_TEXT_ARGS(id));
    }
    peer->last_acknowledged = out->subscription->base.number;
    return MR_OK;
}

/* A NACK covers one message in every mode. */
static mr_status read_nack(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                           struct mr_settlement *settlement)
{
    if (peer->dialect.version == MR_STOMP_1_0)
        return mr_fail(MR_EUNSUPPORTED, "NACK needs STOMP 1.1 or later");
    bool requeue = true;
    mr_status status = mr_stomp_flag("requeue", mr_stomp_find(frame, "requeue"), &requeue);
    settlement->outcome = requeue ? MR_FAILED : MR_REJECTED;
    settlement->cause =
        requeue ? "the consumer sent NACK" : "the consumer sent NACK with requeue:false";
    return status;
}

/*
 * Many clients close on any ERROR, so a stale acknowledgement just does nothing. A client that asks
 * for a receipt gets one where ActiveMQ gives one, and otherwise learns that nothing was settled.
 * Without a receipt, mr_stomp_reply holds the ERROR back.
 */
static mr_status excuse(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                        const struct target *target, uint64_t transaction)
{
    if (peer->dialect.extended || (!transaction && !target->subscription_ended))
        return MR_ESTALE;
    /* The message has returned to its queue, so the work that was done for it must not count. */
    if (target->subscription_ended)
        mr_server_set_rollback_only(&peer->server, transaction);
    return submit(peer, frame, &(struct mr_request){.kind = MR_REQUEST_FLUSH});
}

static mr_status acknowledge(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {.kind = MR_REQUEST_SETTLE, .settlement.outcome = MR_CONSUMED};
    struct mr_settlement *settlement = &request.settlement;
    bool by_token = peer->dialect.version == MR_STOMP_1_2, nack = frame->command == MR_STOMP_NACK;
    struct target target = {0};
    mr_status status = join_transaction(peer, frame, &request);
    if (status == MR_OK && nack)
        status = read_nack(peer, frame, settlement);
    if (status == MR_OK)
        status = (by_token ? find_by_token : find_by_message_id)(peer, frame, &target);
    if (status != MR_OK)
        return status == MR_ESTALE ? excuse(peer, frame, &target, request.transaction) : status;

    bool cumulative = !nack && target.subscription->ack == MR_STOMP_ACK_CUMULATIVE;
    request.subscription = target.subscription->base.number;
    settlement->first = cumulative ? 1 : target.tag;
    settlement->last = target.tag;
    status = submit(peer, frame, &request);

    /* A stale delivery leaves the record too, so that its id then finds the next delivery. */
    if (!by_token && (status == MR_OK || status == MR_ESTALE)) {
        pthread_mutex_lock(&peer->server.lock);
        mr_server_settle_locked(&peer->server, &target.subscription->base,
                                status == MR_OK ? settlement->first : target.tag, target.tag,
                                status == MR_OK ? request.transaction : 0);
        pthread_mutex_unlock(&peer->server.lock);
    }
    return status == MR_ESTALE ? excuse(peer, frame, &target, request.transaction) : status;
}

bool mr_stomp_batch_ack(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct target target;
    if (peer->dialect.version != MR_STOMP_1_2 || find_by_token(peer, frame, &target) != MR_OK)
        return false;
    bool cumulative = target.subscription->ack == MR_STOMP_ACK_CUMULATIVE;
    struct mr_request request = {
        MR_REQUEST_SETTLE, .subscription = target.subscription->base.number,
        .settlement = {cumulative ? 1 : target.tag, target.tag, MR_CONSUMED}};
    mr_server_batch_ack(&peer->server, &request);
    return true;
}

static mr_status control(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {0};
    struct mr_text id = mr_stomp_get(frame, MR_STOMP_HEADER_SUBSCRIPTION);
    struct mr_stomp_subscription *subscription = NULL;
    union mr_stomp_control_details details;
    mr_status status = mr_stomp_read_control(frame, &request, &details);
    if (status == MR_OK)
        status = join_transaction(peer, frame, &request);
    if (status == MR_OK && id.data)
        status = mr_stomp_find_subscription(peer, id, &subscription);
    if (status != MR_OK)
        return status;

    request.subscription = subscription ? subscription->base.number : 0;
    status = submit(peer, frame, &request);
    if (status == MR_OK && subscription && request.kind == MR_REQUEST_UNSUBSCRIBE)
        mr_stomp_remove_subscription(peer, subscription);
    return status;
}

mr_status mr_stomp_serve(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    /* A SEND that is refused must also fail its transaction. */
    if (frame->excess_size && frame->command != MR_STOMP_SEND)
        return check_headers(peer, frame);
    switch (frame->command) {
    case MR_STOMP_SEND:
        return send_message(peer, frame);
    case MR_STOMP_ACK:
    case MR_STOMP_NACK:
        return acknowledge(peer, frame);
    case MR_STOMP_SUBSCRIBE:
        return mr_stomp_subscribe(peer, frame);
    case MR_STOMP_UNSUBSCRIBE:
        return mr_stomp_unsubscribe(peer, frame);
    case MR_STOMP_BEGIN:
        return begin(peer, frame);
    case MR_STOMP_COMMIT:
    case MR_STOMP_ABORT:
        return commit_or_abort(peer, frame);
    case MR_STOMP_CONNECT:
    case MR_STOMP_STOMP:
        return mr_fail(MR_EINVAL, "the client is connected already");
    default:
        if (frame->command == MR_STOMP_CONTROL && peer->dialect.extended)
            return control(peer, frame);
        return mr_fail(MR_EPROTOCOL, "a client cannot send %s",
                       mr_stomp_command_name(frame->command));
    }
}
