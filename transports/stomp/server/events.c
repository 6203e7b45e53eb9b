/* The broker's events, written as frames by whichever thread brings them. */
#include "base/error.h"
#include "stomp/codec/extension.h"
#include "stomp/outbox.h"
#include "stomp/server/peer.h"

static struct mr_stomp_writer start_frame(struct mr_stomp_peer *peer, enum mr_stomp_command command)
{
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    return mr_stomp_start(outbox, peer->dialect.version, command);
}

static void finish_frame(struct mr_stomp_peer *peer, struct mr_stomp_writer writer,
                         struct mr_text body)
{
    mr_stomp_finish(writer, body);
    mr_stream_unlock(peer->server.stream);
}

static void write_error(struct mr_stomp_peer *peer, mr_status status, const char *reason,
                        struct mr_note receipt, bool final)
{
    /* The reason may quote bytes that a client could not decode. */
    char printable[MR_ERROR_SIZE * MR_ESCAPED_BYTE_SIZE];
    char *end = mr_write_printable(printable, mr_text_cut(mr_text_of(reason), MR_ERROR_SIZE));
    struct mr_text sentence = {printable, (size_t)(end - printable)};

    struct mr_stomp_writer writer = start_frame(peer, MR_STOMP_ERROR);
    mr_stomp_add(writer, "message", sentence);
    mr_stomp_add(writer, "receipt-id", (struct mr_text){receipt.data, receipt.size});
    if (!peer->connected)
        mr_stomp_add(writer, "version", MR_TEXT(MR_STOMP_VERSIONS));
    mr_stomp_add_status(writer, status);
    mr_stomp_add_flag(writer, MR_STOMP_FINAL, final);
    mr_stomp_add(writer, "content-type", MR_TEXT("text/plain"));
    finish_frame(peer, writer, sentence);
}

void mr_stomp_last_error(struct mr_server *server, mr_status status, const char *reason,
                         struct mr_note receipt)
{
    write_error((struct mr_stomp_peer *)server, status, reason, receipt, true);
}

static void mark_refused(struct mr_stomp_peer *peer, uint64_t number)
{
    pthread_mutex_lock(&peer->server.lock);
    struct mr_stomp_subscription *subscription = mr_idmap_get(&peer->subscriptions, number);
    if (subscription)
        atomic_store(&subscription->refused, true);
    pthread_mutex_unlock(&peer->server.lock);
}

void mr_stomp_reply(struct mr_server *server, const struct mr_reply *reply)
{
    struct mr_stomp_peer *peer = (struct mr_stomp_peer *)server;
    if (reply->status == MR_OK) {
        struct mr_stomp_writer writer = start_frame(peer, MR_STOMP_RECEIPT);
        mr_stomp_add(writer, "receipt-id", (struct mr_text){reply->note.data, reply->note.size});
        finish_frame(peer, writer, (struct mr_text){0});
        return;
    }
    /* Only the loop brings this status, so the dialect needs no lock. */
    if (reply->status == MR_ESTALE && !reply->note.data && !peer->dialect.extended)
        return;
    if (reply->kind == MR_REQUEST_SUBSCRIBE)
        mark_refused(peer, reply->subscription);
    write_error(peer, reply->status, reply->reason, reply->note, false);
}

/* Deliveries whose locks passed are never acknowledged by some clients, so the oldest give way. */
static bool record(struct mr_stomp_peer *peer, struct mr_stomp_subscription *subscription,
                   const struct mr_delivery *deliveries, size_t count)
{
    struct mr_unsettled *unsettled = &subscription->base.unsettled;
    bool recorded = true;
    pthread_mutex_lock(&peer->server.lock);
    for (size_t i = 0; recorded && i < count; i++) {
        if (unsettled->open >= subscription->max_unsettled)
            mr_unsettled_settle(unsettled, 0, mr_unsettled_oldest(unsettled), 0);
        char scratch[MR_ID_SIZE];
        recorded = mr_unsettled_add(unsettled, mr_payload_id(deliveries[i].payload, scratch),
                                    deliveries[i].tag);
    }
    pthread_mutex_unlock(&peer->server.lock);
    return recorded;
}

/* This and the next two functions need the outbox's lock. False if memory ran out. */
__attribute__((cold)) static bool write_long_message_locked(struct mr_stream *stream,
                                                            struct mr_buffer *outbox,
                                                            struct mr_stomp_template *template,
                                                            const struct mr_delivery *delivery)
{
    struct mr_rendering rest = mr_stomp_start_message(outbox, template, delivery);
    mr_stream_attach_rendering(stream, delivery->payload, rest, mr_rendering_size(rest, outbox));
    if (outbox->failed)
        return false;
    mr_stomp_end_message(stream, outbox, outbox->data + outbox->size, delivery->payload);
    return true;
}

static inline bool write_message_locked(struct mr_stomp_peer *peer, struct mr_buffer *outbox,
                                        struct mr_stomp_subscription *subscription,
                                        const struct mr_delivery *delivery)
{
    struct mr_stomp_template *template = &subscription->template;
    if (mr_payload_has_long_headers(delivery->payload))
        return write_long_message_locked(peer->server.stream, outbox, template, delivery);
    char *to = mr_buffer_reserve(outbox, mr_stomp_message_bound(template, delivery));
    if (to)
        mr_stomp_end_message(peer->server.stream, outbox,
                             mr_stomp_write_message(to, template, delivery), delivery->payload);
    return to != NULL;
}

__attribute__((cold)) static bool
write_transformed_locked(struct mr_stomp_peer *peer, struct mr_buffer *outbox,
                         struct mr_stomp_subscription *subscription, struct mr_delivery delivery)
{
    struct mr_payload *shown = NULL;
    if ((subscription->form != MR_STOMP_AS_IT_IS || !peer->dialect.extended) &&
        mr_stomp_transform_message(delivery.payload, subscription->form, &shown) != MR_OK) {
        outbox->failed = true;
        return false;
    }
    if (shown)
        delivery.payload = shown;
    bool written = write_message_locked(peer, outbox, subscription, &delivery);
    mr_payload_release(shown);
    return written;
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    struct mr_stomp_peer *peer = context;
    struct mr_stomp_subscription *subscription = consumer;
    if (subscription->max_unsettled && !record(peer, subscription, deliveries, count)) {
        mr_server_on_state(peer, MR_LINK_LOST, MR_ENOMEM, "out of memory");
        return false;
    }

    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    for (const struct mr_delivery *delivery = deliveries; count--; delivery++) {
        bool may_differ =
            delivery->payload->envelope.format >= MR_FORMAT_MAP || subscription->has_advisories;
        if (!(may_differ ? write_transformed_locked(peer, outbox, subscription, *delivery)
                         : write_message_locked(peer, outbox, subscription, delivery)))
            break;
        mr_server_settle_when_sent(&peer->server, subscription->base.number, delivery);
    }
    return mr_stream_unlock_paced(peer->server.stream);
}

static void on_end(void *context, void *consumer)
{
    const struct mr_stomp_subscription *subscription = consumer;
    struct mr_stomp_writer writer = start_frame(context, MR_STOMP_MESSAGE);
    mr_stomp_add(writer, "subscription", subscription->id);
    mr_stomp_add(writer, "destination", subscription->destination);
    mr_stomp_add(writer, "message-id", MR_TEXT("0"));
    mr_stomp_add(writer, "browser", MR_TEXT("end"));
    finish_frame(context, writer, (struct mr_text){0});
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    struct mr_stomp_peer *peer = context;
    mr_server_on_pause(context, pause);
    if (!pause->destination)
        return;
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    if (peer->dialect.extended) {
        struct mr_stomp_writer writer =
            mr_stomp_start(outbox, peer->dialect.version, MR_STOMP_PAUSE);
        mr_stomp_add_pause(writer, pause);
        mr_stomp_finish(writer, (struct mr_text){0});
    }
    mr_stream_unlock(peer->server.stream);
}

static void on_credit(void *context, const struct mr_credit *credit)
{
    struct mr_stomp_writer writer = start_frame(context, MR_STOMP_CONTROL);
    mr_stomp_add_credit(writer, credit);
    finish_frame(context, writer, (struct mr_text){0});
}

/* The frame that would set the record also tells it. */
static void on_record(void *context, const struct mr_record *record)
{
    struct mr_stomp_writer writer = start_frame(context, MR_STOMP_CONTROL);
    mr_stomp_add_control(writer, &(struct mr_request){MR_REQUEST_RECORD, .record = record});
    finish_frame(context, writer, record->value);
}

const struct mr_link_events mr_stomp_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = mr_server_on_confirm,
    .fail = mr_server_on_fail,
    .pause = on_pause,
    .since_large_write = mr_server_since_large_write,
    .credit = on_credit,
    .state = mr_server_on_state,
    .record = on_record,
};
