/* Requests, as frames. A request is fully checked before a byte of it is written. */
#include <stdlib.h>

#include "stomp/client/client.h"
#include "stomp/codec/extension.h"
#include "stomp/outbox.h"

/* A request, with what it names. */
struct outgoing {
    struct mr_request request;
    struct mr_stomp_client_subscription *subscription;
    struct mr_stomp_client_transaction *transaction;
    uint64_t receipt; /* or 0 */
};

void mr_stomp_client_write_login_locked(struct mr_stomp_client *client)
{
    const struct mr_stomp_client_member *member = &client->members[client->member];
    const struct mr_connection_options *own = &member->options,
                                       *first = &client->members[0].options;
    const struct mr_connection_options *login = own->user ? own : first;

    struct mr_buffer *outbox = mr_stream_lock(client->stream);
    struct mr_stomp_writer writer = mr_stomp_start(outbox, MR_STOMP_1_0, MR_STOMP_CONNECT);
    mr_stomp_add(writer, "accept-version", MR_TEXT("1.2"));
    mr_stomp_add(writer, "host", mr_text_of(member->uri->host));
    mr_stomp_add(writer, "login", mr_text_of(login->user));
    mr_stomp_add(writer, "passcode", mr_text_of(login->password));
    mr_stomp_add(writer, "client-id", mr_text_of(first->client_id));
    mr_buffer_printf(outbox, "heart-beat:%lld,%lld\n", (long long)own->heart_beat,
                     (long long)own->heart_beat);
    mr_stomp_add(writer, MR_STOMP_EXTENSION, MR_STOMP_EXTENSION_VERSION);
    mr_stomp_add_number(writer, MR_STOMP_LEVEL, MR_STOMP_OWN_LEVEL);
    if (client->resume_id)
        mr_stomp_add(writer, MR_STOMP_RESUME_ID, mr_text_of(client->resume_id));
    mr_stomp_add_flag(writer, MR_STOMP_OBEYS_PAUSES, client->obeys_pauses);
    mr_stomp_finish(writer, (struct mr_text){0});
    mr_stream_unlock(client->stream);
}

inline void mr_stomp_client_write_send_locked(struct mr_stomp_client *client,
                                              struct mr_payload *payload, uint64_t receipt,
                                              uint64_t transaction)
{
    struct mr_buffer *outbox = mr_stream_lock(client->stream);
    char *to = mr_buffer_reserve(outbox, mr_stomp_send_bound(payload));
    if (to) {
        to = mr_stomp_write_send(to, payload, client->dialect, receipt, transaction);
        mr_stomp_end_message(client->stream, outbox, to, payload);
    }
    if (!mr_stream_unlock_paced(client->stream) && !client->congested) {
        client->congested = true;
        mr_stomp_client_pause_sends_locked(client, "the broker took no more within requestTimeout");
    }
}

static void add_subscription(struct mr_stomp_writer writer,
                             const struct mr_stomp_client_subscription *subscription, bool extended)
{
    const struct mr_subscribe_options *options = subscription->options;
    mr_stomp_add_number(writer, "id", (int64_t)subscription->number);
    mr_stomp_add(writer, "destination", mr_text_of(options->destination));
    mr_stomp_add(writer, "ack", MR_TEXT("client-individual"));
    mr_stomp_add(writer, "selector", mr_text_of(options->selector));
    mr_stomp_add(writer, "activemq.subscriptionName", mr_text_of(options->durable_name));
    const char *dispatch_async = options->dispatch_inline ? "false" : "true";
    mr_stomp_add(writer, "activemq.dispatchAsync",
                 mr_text_of(options->dispatch_auto ? "auto" : dispatch_async));
    mr_stomp_add_flag(writer, "activemq.exclusive", options->exclusive);
    mr_stomp_add_flag(writer, "activemq.noLocal", options->no_local);
    mr_stomp_add_flag(writer, "browser", options->browse);
    if (options->prefetch != MR_DEFAULT_PREFETCH)
        mr_stomp_add_number(writer, "activemq.prefetchSize", options->prefetch);
    mr_stomp_add_flag(writer, "activemq.retroactive", options->retroactive);
    if (options->pending_message_limit > 0)
        mr_stomp_add_number(writer, "activemq.maximumPendingMessageLimit",
                            options->pending_message_limit);
    if (options->priority)
        mr_stomp_add_number(writer, "activemq.priority", options->priority);
    if (options->lock_duration)
        mr_stomp_add_number(writer, "lockDuration", options->lock_duration);
    if (options->retry.has_limit)
        mr_stomp_add_number(writer, "activemq.maximumRedeliveries", options->retry.limit);
    if (options->retry.has_delay)
        mr_stomp_add_number(writer, "activemq.redeliveryDelay", options->retry.delay);
    if (extended) {
        mr_stomp_add(writer, "millrace-label", mr_text_of(options->label));
        mr_stomp_add_flag(writer, "millrace-listener-inline", options->listener_inline);
    }
}

static enum mr_stomp_command command_for(enum mr_request_kind kind, bool extended)
{
    switch (kind) {
    case MR_REQUEST_SUBSCRIBE:
        return MR_STOMP_SUBSCRIBE;
    case MR_REQUEST_BEGIN:
        return MR_STOMP_BEGIN;
    case MR_REQUEST_COMMIT:
        return MR_STOMP_COMMIT;
    case MR_REQUEST_ROLLBACK:
        return MR_STOMP_ABORT;
    case MR_REQUEST_DISCONNECT:
        return MR_STOMP_DISCONNECT;
    default:
        return extended ? MR_STOMP_CONTROL : MR_STOMP_UNSUBSCRIBE;
    }
}

static void add_frame(struct mr_buffer *to, const struct outgoing *outgoing, bool extended)
{
    const struct mr_request *request = &outgoing->request;
    enum mr_stomp_command command = command_for(request->kind, extended);
    struct mr_stomp_writer writer = mr_stomp_start(to, MR_STOMP_1_2, command);
    if (command == MR_STOMP_SUBSCRIBE && outgoing->subscription) {
        add_subscription(writer, outgoing->subscription, extended);
    } else if (request->subscription) {
        mr_stomp_add_number(writer, extended ? "subscription" : "id",
                            (int64_t)request->subscription);
    } else if (command == MR_STOMP_UNSUBSCRIBE) {
        mr_stomp_add(writer, "id", MR_TEXT("0"));
        mr_stomp_add(writer, "activemq.subscriptionName", mr_text_of(request->name));
    }
    if (command == MR_STOMP_CONTROL)
        mr_stomp_add_control(writer, request);
    if (request->transaction)
        mr_stomp_add_number(writer, "transaction", (int64_t)request->transaction);
    if (outgoing->receipt)
        mr_stomp_add_number(writer, "receipt", (int64_t)outgoing->receipt);
    mr_stomp_finish(writer, request->kind == MR_REQUEST_RECORD ? request->record->value
                                                               : (struct mr_text){0});
}

/* An empty transaction is a request that every broker answers, and that changes nothing. */
static void add_round_trip(struct mr_buffer *to, uint64_t receipt)
{
    struct mr_stomp_writer writer = mr_stomp_start(to, MR_STOMP_1_2, MR_STOMP_BEGIN);
    mr_stomp_add(writer, "transaction", MR_TEXT("round-trip"));
    mr_stomp_finish(writer, (struct mr_text){0});
    writer = mr_stomp_start(to, MR_STOMP_1_2, MR_STOMP_ABORT);
    mr_stomp_add(writer, "transaction", MR_TEXT("round-trip"));
    mr_stomp_add_number(writer, "receipt", (int64_t)receipt);
    mr_stomp_finish(writer, (struct mr_text){0});
}

static void write_other_locked(struct mr_stomp_client *client, const struct outgoing *outgoing)
{
    bool extended = client->dialect.extended;
    struct mr_buffer *outbox = mr_stream_lock(client->stream);
    if (outgoing->request.kind == MR_REQUEST_SETTLE && !extended)
        mr_stomp_client_add_acks(outbox, outgoing->subscription, &outgoing->request.settlement,
                                 outgoing->transaction, outgoing->receipt);
    else if (outgoing->request.kind == MR_REQUEST_FLUSH && !client->dialect.level_2)
        add_round_trip(outbox, outgoing->receipt);
    else
        add_frame(outbox, outgoing, extended);
    mr_stream_unlock(client->stream);
}

static mr_status refuse_stale(void)
{
    return mr_fail(MR_ESTALE, "the message is settled already, or will come again because the "
                              "connection was interrupted");
}

static mr_status refuse_extension(const char *what)
{
    return mr_fail(MR_EUNSUPPORTED, "%s needs a Millrace broker", what);
}

static mr_status check_plain(const struct outgoing *outgoing)
{
    const struct mr_request *request = &outgoing->request;
    const struct mr_stomp_client_subscription *subscription = outgoing->subscription;
    if (!subscription)
        return request->kind == MR_REQUEST_DELETE_DURABLE || request->kind == MR_REQUEST_FLUSH ||
                       !mr_stomp_is_control(request->kind)
                   ? MR_OK
                   : refuse_extension("the request");
    if (subscription->options->prefetch == 0 || request->kind == MR_REQUEST_PREFETCH)
        return refuse_extension("a prefetchSize that is 0 or changes");
    if (subscription->options->retry.has_limit || subscription->options->retry.has_delay)
        return refuse_extension("a consumer's own maximumRedeliveries or redeliveryDelay");
    if (request->kind != MR_REQUEST_SETTLE)
        return subscription->options->lock_duration ? refuse_extension("lockDuration") : MR_OK;
    enum mr_outcome outcome = request->settlement.outcome;
    if (outcome == MR_EXTENDED || outcome == MR_RELEASED || outcome == MR_RECEIVED)
        return refuse_extension("extending a lock or returning a message");
    return mr_idmap_get(&subscription->ack_ids, request->settlement.last) ? MR_OK : refuse_stale();
}

/* Translates the link's tags to this socket's. */
static mr_status translate_tags(struct mr_request *request, uint64_t stale_through)
{
    struct mr_settlement *settlement = &request->settlement;
    if (request->kind == MR_REQUEST_UNSUBSCRIBE && request->last_seen != MR_ALL_SEEN)
        request->last_seen -=
            request->last_seen < stale_through ? request->last_seen : stale_through;
    if (request->kind != MR_REQUEST_SETTLE)
        return MR_OK;
    if (settlement->last <= stale_through)
        return refuse_stale();
    settlement->first = settlement->first > stale_through ? settlement->first - stale_through : 1;
    settlement->last -= stale_through;
    return MR_OK;
}

void mr_stomp_client_free_transaction(struct mr_stomp_client_transaction *transaction)
{
    if (transaction)
        mr_buffer_free(&transaction->settled);
    free(transaction);
}

static mr_status find_transaction_locked(struct mr_stomp_client *client, struct outgoing *outgoing)
{
    uint64_t number = outgoing->request.transaction;
    outgoing->transaction = mr_idmap_get(&client->transactions, number);
    if (outgoing->transaction)
        return MR_OK;
    if (outgoing->request.kind != MR_REQUEST_BEGIN)
        return mr_fail(MR_EROLLEDBACK, "the transaction has ended");
    struct mr_stomp_client_transaction *transaction = calloc(1, sizeof *transaction);
    if (!transaction || !mr_idmap_put(&client->transactions, number, transaction)) {
        free(transaction);
        return mr_out_of_memory();
    }
    transaction->number = number;
    outgoing->transaction = transaction;
    return MR_OK;
}

static mr_status prepare_locked(struct mr_stomp_client *client, struct outgoing *outgoing)
{
    struct mr_request *request = &outgoing->request;
    if (request->subscription &&
        !(outgoing->subscription = mr_idmap_get(&client->subscriptions, request->subscription)))
        return mr_fail(MR_ENOTFOUND, "the subscription has ended");
    if (outgoing->subscription && outgoing->subscription->refused &&
        request->kind != MR_REQUEST_SETTLE)
        return mr_fail(MR_ENOTFOUND, "the broker refused the subscription after a reconnect");
    mr_status status = request->transaction ? find_transaction_locked(client, outgoing) : MR_OK;
    if (status != MR_OK)
        return status;
    if (!client->dialect.level_2 && request->kind == MR_REQUEST_SEND &&
        mr_payload_is(request->payload, MR_TRAIT_NEEDS_CONSUMER))
        return mr_fail(MR_EUNSUPPORTED, "this broker cannot refuse a message that has no consumer");
    if (!client->dialect.extended)
        return check_plain(outgoing);
    return outgoing->subscription ? translate_tags(request, outgoing->subscription->stale_through)
                                  : MR_OK;
}

struct mr_stomp_client_request *mr_stomp_client_await_locked(struct mr_stomp_client *client,
                                                             const struct mr_request *request,
                                                             const char *name)
{
    struct mr_stomp_client_request *pending = malloc(sizeof *pending + mr_text_of(name).size + 1);
    if (!pending)
        return NULL;
    *pending = (struct mr_stomp_client_request){
        .receipt = ++client->last_receipt,
        .request = {request->kind, request->token, .subscription = request->subscription}};
    if (name)
        memcpy(pending->name, name, strlen(name) + 1);
    mr_list_append(&client->awaited, &pending->node);
    return pending;
}

/* Whether the broker would know the send again, if its receipt were lost with the socket. */
static bool may_be_repeated_locked(const struct mr_stomp_client *client,
                                   const struct mr_request *request)
{
    return request->kind == MR_REQUEST_SEND && client->resume_id && client->dialect.level_2 &&
           !request->transaction && mr_payload_field(request->payload, MR_FIELD_ID).data;
}

static mr_status await_receipt_locked(struct mr_stomp_client *client, struct outgoing *outgoing)
{
    const struct mr_request *request = &outgoing->request;
    struct mr_stomp_client_request *pending = mr_stomp_client_await_locked(client, request, NULL);
    if (!pending)
        return mr_out_of_memory();
    outgoing->receipt = pending->receipt;
    pending->request.payload =
        may_be_repeated_locked(client, request) ? mr_payload_retain(request->payload) : NULL;
    return MR_OK;
}

/* Records what the link must set up again on its next socket. */
static void note_locked(struct mr_stomp_client *client, const struct outgoing *outgoing)
{
    enum mr_request_kind kind = outgoing->request.kind;
    if (kind == MR_REQUEST_PREFETCH && outgoing->subscription)
        outgoing->subscription->options->prefetch = outgoing->request.amount;
    if (kind == MR_REQUEST_COMMIT && outgoing->transaction)
        mr_stomp_client_commit_acks_locked(client, outgoing->transaction);
    if (kind == MR_REQUEST_COMMIT || kind == MR_REQUEST_ROLLBACK)
        mr_stomp_client_free_transaction(
            mr_idmap_remove(&client->transactions, outgoing->request.transaction));
}

mr_status mr_stomp_client_write_locked(struct mr_stomp_client *client,
                                       const struct mr_request *request)
{
    struct outgoing outgoing = {.request = *request};
    mr_status status = prepare_locked(client, &outgoing);
    if (status != MR_OK)
        return status;
    if (request->kind == MR_REQUEST_SETTLE && !client->dialect.extended && outgoing.subscription &&
        (request->settlement.outcome == MR_FAILED || request->settlement.outcome == MR_REJECTED))
        return mr_stomp_client_fail_locked(client, outgoing.subscription, request);
    if (request->kind == MR_REQUEST_COMMIT && outgoing.transaction &&
        outgoing.transaction->interrupted) {
        outgoing.request.kind = MR_REQUEST_ROLLBACK;
        status = mr_fail(MR_EROLLEDBACK,
                         "the transaction was rolled back, since the connection was interrupted");
    } else if ((request->token || request->kind == MR_REQUEST_SUBSCRIBE) &&
               await_receipt_locked(client, &outgoing) != MR_OK) {
        return MR_ENOMEM;
    }

    if (request->kind == MR_REQUEST_SEND)
        mr_stomp_client_write_send_locked(client, request->payload, outgoing.receipt,
                                          request->transaction);
    else
        write_other_locked(client, &outgoing);
    note_locked(client, &outgoing);
    return status;
}
