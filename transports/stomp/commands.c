/* A connected client's frames, as requests to the broker: sends, settlements and transactions. */
#include <stdlib.h>

#include "base/error.h"
#include "stomp/extension.h"
#include "stomp/peer.h"

struct transaction {
    uint64_t number;
    bool spoiled; /* a SEND in it was refused here, so the broker does not know to roll it back */
    char name[];
};

static mr_status submit(struct mr_peer *peer, const struct mr_stomp_frame *frame,
                        struct mr_request *request)
{
    return mr_peer_submit(peer, request, mr_stomp_get(frame, MR_HEADER_RECEIPT));
}

/* *out is NULL if the frame names none. */
static inline mr_status find_transaction(struct mr_peer *peer, const struct mr_stomp_frame *frame,
                                         struct transaction **out)
{
    struct mr_text name = mr_stomp_get(frame, MR_HEADER_TRANSACTION);
    *out = name.data ? mr_map_get(&peer->transactions, name) : NULL;
    if (name.data && !*out)
        return mr_fail(MR_ENOTFOUND, "no transaction named '%.*s' is open", MR_TEXT_ARGS(name));
    return MR_OK;
}

static mr_status join_transaction(struct mr_peer *peer, const struct mr_stomp_frame *frame,
                                  struct mr_request *request)
{
    struct transaction *transaction;
    mr_status status = find_transaction(peer, frame, &transaction);
    request->transaction = transaction ? transaction->number : 0;
    return status;
}

static mr_status send_message(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    struct transaction *transaction;
    mr_status status = find_transaction(peer, frame, &transaction);
    if (status != MR_OK)
        return status;
    struct mr_request request = {.kind = MR_REQUEST_SEND,
                                 .transaction = transaction ? transaction->number : 0};
    status = mr_stomp_read_send(frame, peer->parser.limits.headers, &request.payload);
    if (status == MR_OK)
        status = submit(peer, frame, &request);
    if (status != MR_OK && transaction)
        transaction->spoiled = true;
    return status;
}

static mr_status begin(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_text name = mr_stomp_get(frame, MR_HEADER_TRANSACTION);
    if (!name.data)
        return mr_fail(MR_EINVAL, "the transaction header is missing");
    if (mr_map_get(&peer->transactions, name))
        return mr_fail(MR_EBUSY, "the transaction '%.*s' is open already", MR_TEXT_ARGS(name));
    struct transaction *transaction = calloc(1, sizeof *transaction + name.size + 1);
    if (!transaction)
        return mr_out_of_memory();
    transaction->number = ++peer->last_number;
    mr_stomp_copy(transaction->name, name);

    struct mr_request request = {.kind = MR_REQUEST_BEGIN, .transaction = transaction->number};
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

void mr_peer_end_transaction(struct mr_peer *peer, uint64_t transaction, bool committed)
{
    if (peer->agreed == MR_STOMP_1_2)
        return;
    pthread_mutex_lock(&peer->lock);
    struct mr_peer_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&peer->subscriptions, &cursor));)
        mr_unsettled_end_transaction(&subscription->unsettled, transaction, committed);
    pthread_mutex_unlock(&peer->lock);
}

static mr_status commit_or_abort(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    struct transaction *transaction;
    mr_status status = find_transaction(peer, frame, &transaction);
    if (status != MR_OK)
        return status;
    if (!transaction)
        return mr_fail(MR_EINVAL, "the transaction header is missing");
    mr_map_remove(&peer->transactions, mr_stomp_get(frame, MR_HEADER_TRANSACTION));
    bool wanted = frame->command == MR_STOMP_COMMIT, commit = wanted && !transaction->spoiled;
    struct mr_request request = {.kind = commit ? MR_REQUEST_COMMIT : MR_REQUEST_ROLLBACK,
                                 .transaction = transaction->number};
    free(transaction);

    if (commit == wanted) {
        status = submit(peer, frame, &request);
    } else {
        mr_link_submit(peer->link, &request);
        status = mr_fail(MR_EROLLEDBACK, "the transaction was rolled back: a send in it failed");
    }
    if (!commit || status != MR_OK)
        mr_peer_end_transaction(peer, request.transaction, false);
    return status;
}

void mr_peer_free_transactions(struct mr_peer *peer)
{
    struct transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_map_next(&peer->transactions, &cursor));)
        free(transaction);
    mr_map_free(&peer->transactions);
}

/* A delivery, as an ACK or NACK names it. */
struct target {
    struct mr_peer_subscription *subscription;
    uint64_t tag;
};

static mr_status find_by_token(struct mr_peer *peer, const struct mr_stomp_frame *frame,
                               struct target *out)
{
    struct mr_text id = mr_stomp_find(frame, "id");
    if (!id.data)
        return mr_fail(MR_EINVAL, "the id header is missing");
    uint64_t number;
    if (!mr_stomp_read_ack(id, &number, &out->tag) ||
        !(out->subscription = mr_idmap_get(&peer->subscriptions, number)))
        return mr_fail(MR_ESTALE, "the id '%.*s' is not the ack header of a message that is held",
                       MR_TEXT_ARGS(id));
    return MR_OK;
}

static bool holds_locked(struct mr_peer_subscription *subscription, struct mr_text id,
                         struct target *out)
{
    out->subscription = subscription;
    out->tag = subscription ? mr_unsettled_find(&subscription->unsettled, id) : 0;
    return out->tag != 0;
}

static bool anyone_holds_locked(struct mr_peer *peer, struct mr_text id, struct target *out)
{
    if (holds_locked(mr_idmap_get(&peer->subscriptions, peer->last_acknowledged), id, out))
        return true;
    struct mr_peer_subscription *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&peer->subscriptions, &cursor));)
        if (holds_locked(each, id, out))
            return true;
    return false;
}

static mr_status find_by_message_id(struct mr_peer *peer, const struct mr_stomp_frame *frame,
                                    struct target *out)
{
    struct mr_text id = mr_stomp_get(frame, MR_HEADER_MESSAGE_ID);
    if (!id.data)
        return mr_fail(MR_EINVAL, "the message-id header is missing");
    struct mr_text name = mr_stomp_get(frame, MR_HEADER_SUBSCRIPTION);
    struct mr_peer_subscription *named = NULL;
    if (name.size && mr_peer_find_subscription(peer, name, &named) != MR_OK)
        return MR_ENOTFOUND;

    pthread_mutex_lock(&peer->lock);
    bool held = named ? holds_locked(named, id, out) : anyone_holds_locked(peer, id, out);
    pthread_mutex_unlock(&peer->lock);
    if (!held)
        return mr_fail(MR_ESTALE, "no message with the id '%.*s' awaits an acknowledgement",
                       MR_TEXT_ARGS(id));
    peer->last_acknowledged = out->subscription->number;
    return MR_OK;
}

/* A NACK covers one message in every mode. */
static mr_status read_nack(struct mr_peer *peer, const struct mr_stomp_frame *frame,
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

static mr_status acknowledge(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {.kind = MR_REQUEST_SETTLE, .settlement.outcome = MR_CONSUMED};
    struct mr_settlement *settlement = &request.settlement;
    bool by_token = peer->dialect.version == MR_STOMP_1_2, nack = frame->command == MR_STOMP_NACK;
    struct target target;
    mr_status status = join_transaction(peer, frame, &request);
    if (status == MR_OK && nack)
        status = read_nack(peer, frame, settlement);
    if (status == MR_OK)
        status = (by_token ? find_by_token : find_by_message_id)(peer, frame, &target);
    if (status != MR_OK)
        return status;

    bool cumulative = !nack && target.subscription->ack == MR_PEER_ACK_CUMULATIVE;
    request.subscription = target.subscription->number;
    settlement->first = cumulative ? 1 : target.tag;
    settlement->last = target.tag;
    status = submit(peer, frame, &request);

    /* A stale one leaves the record too, so that its id then finds the next delivery. */
    if (!by_token && (status == MR_OK || status == MR_ESTALE)) {
        pthread_mutex_lock(&peer->lock);
        mr_unsettled_settle(&target.subscription->unsettled,
                            status == MR_OK ? settlement->first : target.tag, target.tag,
                            status == MR_OK ? request.transaction : 0);
        pthread_mutex_unlock(&peer->lock);
    }
    return status;
}

static mr_status control(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_request request = {0};
    struct mr_text id = mr_stomp_get(frame, MR_HEADER_SUBSCRIPTION);
    struct mr_peer_subscription *subscription = NULL;
    mr_status status = mr_stomp_read_control(frame, &request);
    if (status == MR_OK)
        status = join_transaction(peer, frame, &request);
    if (status == MR_OK && id.data)
        status = mr_peer_find_subscription(peer, id, &subscription);
    if (status != MR_OK)
        return status;

    request.subscription = subscription ? subscription->number : 0;
    if (subscription && request.kind == MR_REQUEST_UNSUBSCRIBE)
        mr_peer_hold_unsent(peer, subscription->number);
    status = submit(peer, frame, &request);
    if (status == MR_OK && subscription && request.kind == MR_REQUEST_UNSUBSCRIBE)
        mr_peer_forget(peer, subscription);
    return status;
}

mr_status mr_peer_obey(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    switch (frame->command) {
    case MR_STOMP_SEND:
        return send_message(peer, frame);
    case MR_STOMP_ACK:
    case MR_STOMP_NACK:
        return acknowledge(peer, frame);
    case MR_STOMP_SUBSCRIBE:
        return mr_peer_subscribe(peer, frame);
    case MR_STOMP_UNSUBSCRIBE:
        return mr_peer_unsubscribe(peer, frame);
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
