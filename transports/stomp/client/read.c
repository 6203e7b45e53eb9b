/* A broker's frames, as events. Messages that follow one another to a consumer are one event. */
#include <stdlib.h>

#include "stomp/client/client.h"
#include "stomp/codec/extension.h"

enum {
    BATCH_SIZE = 128
};

/* Deliveries that are parsed and not yet handed over. Their tags are still the broker's. */
struct batch {
    uint64_t subscription;
    size_t count;
    struct mr_delivery deliveries[BATCH_SIZE];
};

/* Frames may still come for a subscription that has ended. */
static struct mr_stomp_client_subscription *find_locked(struct mr_stomp_client *client,
                                                        uint64_t number)
{
    return client->phase == MR_STOMP_CLIENT_OPEN ? mr_idmap_get(&client->subscriptions, number)
                                                 : NULL;
}

static bool deliver_locked(struct mr_stomp_client *client, struct batch *batch,
                           struct mr_text ack_id)
{
    struct mr_stomp_client_subscription *subscription = find_locked(client, batch->subscription);
    if (!subscription)
        return true;
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t *tag = &batch->deliveries[i].tag;
        *tag = ack_id.data ? subscription->last_tag + 1 : subscription->stale_through + *tag;
        subscription->last_tag = *tag;
    }
    if (ack_id.data && !mr_stomp_client_keep_ack_id(subscription, batch->deliveries, ack_id))
        return false;
    client->events->deliver(client->context, subscription->options->consumer, batch->deliveries,
                            batch->count);
    return true;
}

/* `ack_id` is present for a batch of one message from a broker without the extension. */
static mr_status deliver_batch(struct mr_stomp_client *client, struct batch *batch,
                               struct mr_text ack_id)
{
    if (batch->count == 0)
        return MR_OK;
    pthread_mutex_lock(&client->lock);
    bool delivered = deliver_locked(client, batch, ack_id);
    pthread_mutex_unlock(&client->lock);
    while (batch->count > 0)
        mr_delivery_release(&batch->deliveries[--batch->count]);
    return delivered ? MR_OK : mr_out_of_memory();
}

static void end_browse_or_pull(struct mr_stomp_client *client, uint64_t number)
{
    pthread_mutex_lock(&client->lock);
    const struct mr_stomp_client_subscription *subscription = find_locked(client, number);
    if (subscription)
        client->events->end(client->context, subscription->options->consumer);
    pthread_mutex_unlock(&client->lock);
}

static bool is_end(const struct mr_stomp_frame *frame)
{
    return !mr_stomp_get(frame, MR_STOMP_HEADER_DELIVERY_COUNT).data &&
           mr_text_equal(mr_stomp_find(frame, "browser"), MR_TEXT("end"));
}

/* The dialect changes only on this thread, so it is read without the lock. */
static mr_status take_message(struct mr_stomp_client *client, const struct mr_stomp_frame *frame,
                              struct batch *batch)
{
    int64_t number;
    if (!mr_text_to_int(mr_stomp_get(frame, MR_STOMP_HEADER_SUBSCRIPTION), &number))
        return MR_OK; /* ActiveMQ subscribes to a reply-to destination unasked */
    bool ends = is_end(frame), extended = client->dialect.extended;
    if (ends || batch->subscription != (uint64_t)number || batch->count == BATCH_SIZE)
        deliver_batch(client, batch, (struct mr_text){0});
    batch->subscription = (uint64_t)number;
    if (ends) {
        end_browse_or_pull(client, batch->subscription);
        return MR_OK;
    }

    struct mr_text ack = mr_stomp_get(frame, MR_STOMP_HEADER_ACK);
    uint64_t brokers_number, tag = 0;
    if (!ack.data || (extended && !mr_stomp_read_ack(ack, &brokers_number, &tag)))
        return mr_fail(MR_EPROTOCOL, "a MESSAGE frame has no valid ack header");
    mr_status status = mr_stomp_read_message(frame, &batch->deliveries[batch->count]);
    if (status != MR_OK)
        return status;
    batch->deliveries[batch->count++].tag = tag;
    return extended ? MR_OK : deliver_batch(client, batch, ack);
}

static struct mr_stomp_client_request *find_pending_locked(struct mr_stomp_client *client,
                                                           struct mr_text id)
{
    int64_t receipt;
    if (!mr_text_to_int(id, &receipt))
        return NULL;
    mr_list_each (pending, &client->awaited, struct mr_stomp_client_request, node)
        if (pending->receipt == (uint64_t)receipt)
            return pending;
    return NULL;
}

static void conclude_locked(struct mr_stomp_client *client, const struct mr_request *request,
                            mr_status status, const char *reason)
{
    struct mr_stomp_client_subscription *subscription =
        request->kind == MR_REQUEST_SUBSCRIBE ? find_locked(client, request->subscription) : NULL;
    if (subscription && status == MR_OK)
        subscription->confirmed = true;
    if (subscription && status != MR_OK && subscription->confirmed)
        mr_stomp_client_refuse_again_locked(client, subscription, status, reason);
    else
        mr_stomp_client_answer_locked(client, request->token, status, reason);
    if (subscription && !subscription->confirmed)
        mr_stomp_client_forget_locked(client, request->subscription);
    if (request->kind == MR_REQUEST_DISCONNECT)
        client->phase = MR_STOMP_CLIENT_ENDED;
}

static void take_answer(struct mr_stomp_client *client, const struct mr_stomp_frame *frame,
                        mr_status status, const char *reason)
{
    pthread_mutex_lock(&client->lock);
    if (client->phase == MR_STOMP_CLIENT_OPEN) {
        struct mr_stomp_client_request *pending =
            find_pending_locked(client, mr_stomp_find(frame, "receipt-id"));
        if (pending && pending->moves_dead_letter && status == MR_OK)
            mr_stomp_client_end_move_locked(client, pending);
        else
            conclude_locked(client, pending ? &pending->request : &(struct mr_request){0}, status,
                            reason);
        if (pending)
            mr_stomp_client_free_request(pending);
        mr_stomp_client_check_restored_locked(client);
    }
    pthread_mutex_unlock(&client->lock);
}

static mr_status take_error(struct mr_stomp_client *client, const struct mr_stomp_frame *frame)
{
    mr_status status = mr_stomp_read_status(frame);
    const char *reason = mr_stomp_find(frame, "message").data;
    if (!reason)
        reason = "the broker sent an ERROR frame without a message";
    if (!client->connected || mr_stomp_find(frame, MR_STOMP_FINAL).data)
        mr_stomp_client_note_failure(client, status, reason);
    else
        take_answer(client, frame, status, reason);
    return client->connected ? MR_OK : mr_fail(status, "%s", reason);
}

static mr_status take_pause(struct mr_stomp_client *client, const struct mr_stomp_frame *frame)
{
    struct mr_pause pause;
    mr_status status = mr_stomp_read_pause(frame, &pause);
    if (status == MR_OK)
        client->events->pause(client->context, &pause);
    return status;
}

static mr_status take_control(struct mr_stomp_client *client, const struct mr_stomp_frame *frame)
{
    const struct mr_link_events *events = client->events;
    struct mr_credit credit;
    struct mr_request request = {0};
    union mr_stomp_control_details details;
    if (events->credit && mr_stomp_read_credit(frame, &credit))
        events->credit(client->context, &credit);
    else if (events->record && mr_stomp_read_control(frame, &request, &details) == MR_OK &&
             request.kind == MR_REQUEST_RECORD)
        events->record(client->context, request.record);
    else
        return mr_fail(MR_EPROTOCOL, "the broker sent a CONTROL frame that was not asked for");
    return MR_OK;
}

static mr_status take_frame(struct mr_stomp_client *client, const struct mr_stomp_frame *frame,
                            struct batch *batch)
{
    enum mr_stomp_command command = frame->command;
    if (command == MR_STOMP_MESSAGE && client->connected)
        return take_message(client, frame, batch);
    deliver_batch(client, batch, (struct mr_text){0});
    if (command == MR_STOMP_ERROR)
        return take_error(client, frame);
    if (command == MR_STOMP_CONNECTED && !client->connected)
        return mr_stomp_client_on_connected(client, frame);
    if (command == MR_STOMP_PAUSE && client->connected)
        return take_pause(client, frame);
    if (command == MR_STOMP_CONTROL && client->connected)
        return take_control(client, frame);
    if (command != MR_STOMP_RECEIPT || !client->connected)
        return mr_fail(MR_EPROTOCOL, "the broker sent %s out of turn",
                       mr_stomp_command_name(command));
    take_answer(client, frame, MR_OK, NULL);
    return MR_OK;
}

struct mr_intake mr_stomp_client_read(void *context, char *bytes, size_t size)
{
    struct mr_stomp_client *client = context;
    struct mr_text input = {bytes, size};
    struct batch batch;
    batch.subscription = batch.count = 0;
    const struct mr_stomp_frame *frame;
    mr_status status;
    while ((status = mr_stomp_parse(&client->parser, &input, &frame)) == MR_OK && frame &&
           (status = take_frame(client, frame, &batch)) == MR_OK)
        continue;
    if (status != MR_OK)
        mr_stomp_client_note_failure(client, status, mr_last_error());
    deliver_batch(client, &batch, (struct mr_text){0});
    if (status == MR_OK)
        return (struct mr_intake){size - input.size, .needed = client->parser.total};

    pthread_mutex_lock(&client->lock);
    client->last_socket |=
        status == MR_ELIMIT && client->connected; /* that frame would come again */
    mr_stream_abort(client->stream);
    pthread_mutex_unlock(&client->lock);
    return (struct mr_intake){.consumed = size};
}
