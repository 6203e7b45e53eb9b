/*
 * The broker's events, written as frames by whichever thread brings them. A token is the address of
 * a note on what its answer should do; a frame that wants no receipt usually needs neither.
 */
#include <stdlib.h>

#include "base/error.h"
#include "stomp/extension.h"
#include "stomp/outbox.h"
#include "stomp/peer.h"

struct awaited {
    struct mr_list node;
    enum mr_request_kind kind;
    uint64_t subscription, transaction;
    struct mr_text receipt; /* in `text`, or absent */
    char text[];
};

static struct mr_stomp_writer start_frame(struct mr_peer *peer, enum mr_stomp_command command)
{
    struct mr_buffer *outbox = mr_stream_lock(peer->stream);
    return mr_stomp_start(outbox, peer->dialect.version, command);
}

static void finish_frame(struct mr_peer *peer, struct mr_stomp_writer writer, struct mr_text body)
{
    mr_stomp_finish(writer, body);
    mr_stream_unlock(peer->stream);
}

static void write_error(struct mr_peer *peer, mr_status status, const char *reason,
                        struct mr_text receipt, bool final)
{
    /* The reason may quote bytes that a client could not decode. */
    char printable[MR_ERROR_SIZE * MR_ESCAPED_BYTE_SIZE];
    char *end = mr_write_printable(printable, mr_stomp_cut(mr_text_of(reason), MR_ERROR_SIZE));
    struct mr_text sentence = {printable, (size_t)(end - printable)};

    struct mr_stomp_writer writer = start_frame(peer, MR_STOMP_ERROR);
    mr_stomp_add(writer, "message", sentence);
    mr_stomp_add(writer, "receipt-id", receipt);
    if (!atomic_load(&peer->admitted))
        mr_stomp_add(writer, "version", MR_TEXT(MR_STOMP_VERSIONS));
    mr_stomp_add_status(writer, status);
    mr_stomp_add_flag(writer, MR_STOMP_FINAL, final);
    mr_stomp_add(writer, "content-type", MR_TEXT("text/plain"));
    finish_frame(peer, writer, sentence);
}

void mr_peer_write_error(struct mr_peer *peer, mr_status status, const char *reason,
                         struct mr_text receipt)
{
    write_error(peer, status, reason, receipt, false);
}

void mr_peer_write_last_error(struct mr_peer *peer, mr_status status, const char *reason,
                              struct mr_text receipt)
{
    write_error(peer, status, reason, receipt, true);
}

static bool needs_answer(const struct mr_peer *peer, enum mr_request_kind kind)
{
    return kind == MR_REQUEST_CONNECT || kind == MR_REQUEST_SUBSCRIBE ||
           kind == MR_REQUEST_DISCONNECT ||
           (kind == MR_REQUEST_COMMIT && peer->dialect.version != MR_STOMP_1_2);
}

static void stop_awaiting(struct mr_peer *peer, struct awaited *awaited)
{
    pthread_mutex_lock(&peer->lock);
    mr_list_remove(&awaited->node);
    pthread_mutex_unlock(&peer->lock);
    free(awaited);
}

mr_status mr_peer_submit(struct mr_peer *peer, struct mr_request *request, struct mr_text receipt)
{
    if (!receipt.data && !needs_answer(peer, request->kind))
        return mr_link_submit(peer->link, request);

    struct awaited *awaited = malloc(sizeof *awaited + receipt.size);
    if (!awaited) {
        if (request->kind == MR_REQUEST_SEND)
            mr_payload_release(request->payload);
        return mr_out_of_memory();
    }
    *awaited = (struct awaited){.kind = request->kind,
                                .subscription = request->subscription,
                                .transaction = request->transaction,
                                .receipt = {receipt.data ? awaited->text : NULL, receipt.size}};
    mr_stomp_copy(awaited->text, receipt);
    pthread_mutex_lock(&peer->lock);
    mr_list_append(&peer->awaited, &awaited->node);
    pthread_mutex_unlock(&peer->lock);

    request->token = (uintptr_t)awaited;
    mr_status status = mr_link_submit(peer->link, request);
    if (status != MR_OK)
        stop_awaiting(peer, awaited);
    return status;
}

void mr_peer_free_awaited(struct mr_peer *peer)
{
    mr_list_each (awaited, &peer->awaited, struct awaited, node)
        free(awaited);
}

static struct awaited *awaited_by(uint64_t token)
{
    return (struct awaited *)(uintptr_t)token; /* NOLINT(performance-no-int-to-ptr) */
}

static void on_confirm(void *context, uint64_t token)
{
    struct mr_peer *peer = context;
    struct awaited *awaited = awaited_by(token);
    if (awaited->kind == MR_REQUEST_COMMIT)
        mr_peer_end_transaction(peer, awaited->transaction, true);
    if (awaited->receipt.data) {
        struct mr_stomp_writer writer = start_frame(peer, MR_STOMP_RECEIPT);
        mr_stomp_add(writer, "receipt-id", awaited->receipt);
        finish_frame(peer, writer, (struct mr_text){0});
    }
    if (awaited->kind == MR_REQUEST_CONNECT) {
        atomic_store(&peer->admitted, true);
        mr_stream_wake(peer->stream);
    } else if (awaited->kind == MR_REQUEST_DISCONNECT) {
        mr_stream_close(peer->stream);
    }
    stop_awaiting(peer, awaited);
}

static void mark_refused(struct mr_peer *peer, uint64_t number)
{
    pthread_mutex_lock(&peer->lock);
    struct mr_peer_subscription *subscription = mr_idmap_get(&peer->subscriptions, number);
    if (subscription)
        atomic_store(&subscription->refused, true);
    pthread_mutex_unlock(&peer->lock);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    struct mr_peer *peer = context;
    if (!token) {
        mr_peer_write_error(peer, status, reason, (struct mr_text){0});
        return;
    }
    struct awaited *awaited = awaited_by(token);
    if (awaited->kind == MR_REQUEST_COMMIT)
        mr_peer_end_transaction(peer, awaited->transaction, false);
    else if (awaited->kind == MR_REQUEST_SUBSCRIBE)
        mark_refused(peer, awaited->subscription);
    mr_peer_write_error(peer, status, reason, awaited->receipt);
    if (awaited->kind == MR_REQUEST_CONNECT || awaited->kind == MR_REQUEST_DISCONNECT)
        mr_stream_close(peer->stream);
    stop_awaiting(peer, awaited);
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    struct mr_peer *peer = context;
    if (state != MR_LINK_LOST)
        return;
    mr_peer_write_last_error(peer, status, reason, (struct mr_text){0});
    mr_stream_close(peer->stream);
}

/* Deliveries whose locks passed are never acknowledged by some clients, so the oldest give way. */
static bool record(struct mr_peer *peer, struct mr_peer_subscription *subscription,
                   const struct mr_delivery *deliveries, size_t count)
{
    struct mr_unsettled *unsettled = &subscription->unsettled;
    bool recorded = true;
    pthread_mutex_lock(&peer->lock);
    for (size_t i = 0; recorded && i < count; i++) {
        if (unsettled->open >= subscription->most_unsettled)
            mr_unsettled_settle(unsettled, 0, mr_unsettled_oldest(unsettled), 0);
        char scratch[MR_ID_SIZE];
        recorded = mr_unsettled_add(unsettled, mr_payload_id(deliveries[i].payload, scratch),
                                    deliveries[i].tag);
    }
    pthread_mutex_unlock(&peer->lock);
    return recorded;
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    struct mr_peer *peer = context;
    struct mr_peer_subscription *subscription = consumer;
    if (subscription->most_unsettled && !record(peer, subscription, deliveries, count)) {
        on_state(peer, MR_LINK_LOST, MR_ENOMEM, "out of memory");
        return false;
    }

    struct mr_stomp_stencil *stencil = &subscription->stencil;
    struct mr_buffer *outbox = mr_stream_lock(peer->stream);
    for (const struct mr_delivery *delivery = deliveries; count--; delivery++) {
        char *to = mr_buffer_reserve(outbox, mr_stomp_message_bound(stencil, delivery));
        if (!to)
            break;
        mr_stomp_end_message(peer->stream, outbox, mr_stomp_write_message(to, stencil, delivery),
                             delivery->payload);
        if (delivery->flags & MR_DELIVERY_SETTLE_WHEN_SENT)
            mr_stream_mark(peer->stream, subscription->number, delivery->tag);
    }
    return mr_stream_unlock_paced(peer->stream);
}

static void on_end(void *context, void *consumer)
{
    const struct mr_peer_subscription *subscription = consumer;
    struct mr_stomp_writer writer = start_frame(context, MR_STOMP_MESSAGE);
    mr_stomp_add(writer, "subscription", subscription->id);
    mr_stomp_add(writer, "destination", subscription->destination);
    mr_stomp_add(writer, "message-id", MR_TEXT("0"));
    mr_stomp_add(writer, "browser", MR_TEXT("end"));
    finish_frame(context, writer, (struct mr_text){0});
}

/* One full destination does not stop the reading: acknowledgements may lie behind its sends. */
static void on_pause(void *context, const struct mr_pause *pause)
{
    struct mr_peer *peer = context;
    if (!pause->destination) {
        atomic_store(&peer->congested, pause->paused);
        mr_stream_wake(peer->stream);
        return;
    }
    struct mr_buffer *outbox = mr_stream_lock(peer->stream);
    if (peer->dialect.extended) {
        struct mr_stomp_writer writer =
            mr_stomp_start(outbox, peer->dialect.version, MR_STOMP_PAUSE);
        mr_stomp_add_pause(writer, pause);
        mr_stomp_finish(writer, (struct mr_text){0});
    }
    mr_stream_unlock(peer->stream);
}

const struct mr_link_events mr_peer_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = on_confirm,
    .fail = on_fail,
    .pause = on_pause,
    .state = on_state,
};
