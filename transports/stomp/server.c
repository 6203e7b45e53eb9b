/*
 * The stream's side of a peer: when to read, and when to close. A frame that is well formed but
 * refused gets an ERROR and the connection goes on, as ActiveMQ's clients expect. Every ending goes
 * through the broker, so that the receipts of earlier frames are written before the close.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "stomp/peer.h"
#include "stomp/stomp.h"

static mr_status on_open(struct mr_stream *stream, void **context)
{
    struct mr_core *core = *context;
    struct mr_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return mr_out_of_memory();
    const struct mr_broker_options *options = mr_core_options(core);
    peer->stream = stream;
    peer->core = core;
    peer->reading = true;
    peer->parser.limits = (struct mr_stomp_limits){
        .frame_size = (size_t)options->max_login_frame_size,
        .frame_setting = "maxLoginFrameSize",
        .header_size = (size_t)options->max_header_size,
        .headers = (size_t)options->max_headers,
    };
    pthread_mutex_init(&peer->lock, NULL);
    mr_list_init(&peer->awaited);

    struct mr_link_origin origin = {.protocol = "stomp", .address = mr_stream_address(stream)};
    mr_status status = mr_core_open_link(core, &origin, &mr_peer_events, peer, &peer->link);
    if (status != MR_OK) {
        pthread_mutex_destroy(&peer->lock);
        free(peer);
        return status;
    }
    *context = peer;
    return MR_OK;
}

static void on_closed(void *context, mr_status status, const char *reason)
{
    struct mr_peer *peer = context;
    if (status != MR_OK)
        mr_log(MR_LOG_DEBUG, "lost the STOMP client at %s: %s", mr_stream_address(peer->stream),
               reason);
    mr_link_close(peer->link);
    mr_peer_free_subscriptions(peer);
    mr_peer_free_transactions(peer);
    mr_peer_free_awaited(peer);
    mr_stomp_parser_free(&peer->parser);
    free(peer->last_receipt);
    pthread_mutex_destroy(&peer->lock);
    free(peer);
}

static void disconnect_when_sent(struct mr_peer *peer)
{
    if (!peer->leaving || mr_stream_last_mark(peer->stream, 0))
        return;
    peer->leaving = false;
    mr_stream_logged_in(peer->stream);
    struct mr_request request = {.kind = MR_REQUEST_DISCONNECT};
    if (mr_peer_submit(peer, &request, mr_text_of(peer->last_receipt)) != MR_OK)
        mr_stream_close(peer->stream);
}

static void hang_up(struct mr_peer *peer, struct mr_text receipt)
{
    bool connected = peer->phase == MR_PEER_OPEN;
    peer->phase = MR_PEER_ENDING;
    mr_stream_keep_alive(peer->stream, peer->server_beat, 0);
    if (!connected ||
        (receipt.data && !(peer->last_receipt = strndup(receipt.data, receipt.size)))) {
        mr_stream_close(peer->stream);
        return;
    }
    struct mr_peer_subscription *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&peer->subscriptions, &cursor));)
        mr_link_submit(peer->link, &(struct mr_request){.kind = MR_REQUEST_PREFETCH,
                                                        .subscription = each->number});
    peer->leaving = true;
    mr_stream_expect_close(peer->stream);
    disconnect_when_sent(peer);
}

static void on_sent(void *context, uint64_t subscription, uint64_t tag)
{
    struct mr_peer *peer = context;
    struct mr_request request = {.kind = MR_REQUEST_SETTLE,
                                 .subscription = subscription,
                                 .settlement = {1, tag, MR_CONSUMED}};
    if (mr_link_submit(peer->link, &request) == MR_ENOTFOUND &&
        !mr_stream_last_mark(peer->stream, subscription))
        mr_link_submit(peer->link, &(struct mr_request){.kind = MR_REQUEST_COMMIT,
                                                        .transaction = subscription});
    disconnect_when_sent(peer);
}

/* For this thread's last error, after which the stream cannot go on. */
static void give_up(struct mr_peer *peer, mr_status status)
{
    static struct mr_log_gate gate;
    mr_peer_write_last_error(peer, status, mr_last_error(),
                             mr_stomp_get(&peer->parser.frame, MR_HEADER_RECEIPT));
    mr_log(mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
           "closing the STOMP connection from %s: %s", mr_stream_address(peer->stream),
           mr_last_error());
    hang_up(peer, (struct mr_text){0});
}

static void take_frame(struct mr_peer *peer, const struct mr_stomp_frame *frame)
{
    if (peer->phase == MR_PEER_NEW) {
        mr_status status = mr_peer_connect(peer, frame);
        if (status != MR_OK)
            give_up(peer, status);
        return;
    }
    if (frame->command == MR_STOMP_DISCONNECT) {
        hang_up(peer, mr_stomp_get(frame, MR_HEADER_RECEIPT));
        return;
    }
    mr_status status = mr_peer_obey(peer, frame);
    if (status == MR_EPROTOCOL)
        give_up(peer, status);
    else if (status != MR_OK)
        mr_peer_write_error(peer, status, mr_last_error(), mr_stomp_get(frame, MR_HEADER_RECEIPT));
}

/* Catches up with what the broker's events have noted. Returns whether to parse on. */
static bool catch_up(struct mr_peer *peer)
{
    if (peer->phase == MR_PEER_CONNECTING && atomic_load(&peer->admitted))
        mr_peer_welcome(peer);
    bool wanted = peer->phase == MR_PEER_OPEN ? !atomic_load(&peer->congested)
                                              : peer->phase != MR_PEER_CONNECTING;
    if (wanted != peer->reading) {
        peer->reading = wanted;
        (wanted ? mr_stream_resume : mr_stream_pause)(peer->stream);
    }
    return wanted && peer->phase != MR_PEER_ENDING;
}

/* A frame that is refused here is refused again, in its turn, by take_frame. */
static bool joins_run(struct mr_peer *peer, const struct mr_stomp_frame *frame, struct mr_run *run)
{
    struct mr_payload *payload;
    if (frame->command != MR_STOMP_SEND || peer->phase != MR_PEER_OPEN ||
        mr_stomp_get(frame, MR_HEADER_RECEIPT).data ||
        mr_stomp_get(frame, MR_HEADER_TRANSACTION).data ||
        mr_stomp_read_send(frame, peer->parser.limits.headers, &payload) != MR_OK)
        return false;
    mr_core_add_to_run(peer->link, run, payload);
    return true;
}

static struct mr_intake on_read(void *context, char *bytes, size_t size)
{
    struct mr_peer *peer = context;
    struct mr_text input = {bytes, size};
    struct mr_run run = {0};
    size_t needed = 0, frames = 0;
    for (; catch_up(peer); frames++) {
        const struct mr_stomp_frame *frame;
        mr_status status = mr_stomp_parse(&peer->parser, &input, &frame);
        if (status == MR_OK && !frame) {
            needed = peer->parser.total;
            break;
        }
        if (status != MR_OK) {
            char reason[MR_ERROR_SIZE]; /* the run may leave an error of its own */
            (void)snprintf(reason, sizeof reason, "%s", mr_last_error());
            mr_core_send_run(peer->link, &run);
            give_up(peer, mr_fail(status, "%s", reason));
        } else if (!joins_run(peer, frame, &run)) {
            mr_core_send_run(peer->link, &run);
            take_frame(peer, frame);
        }
    }
    mr_core_send_run(peer->link, &run);
    return (struct mr_intake){peer->phase == MR_PEER_ENDING ? size : size - input.size, needed,
                              frames};
}

static void on_end(void *context)
{
    struct mr_peer *peer = context;
    if (peer->phase != MR_PEER_ENDING)
        hang_up(peer, (struct mr_text){0});
}

static void on_wake(void *context)
{
    catch_up(context);
}

static void on_room(void *context)
{
    struct mr_peer *peer = context;
    if (peer->phase == MR_PEER_OPEN)
        mr_link_submit(peer->link, &(struct mr_request){.kind = MR_REQUEST_RESUME});
}

static void on_beat(void *context)
{
    struct mr_peer *peer = context;
    mr_stream_write(peer->stream, MR_TEXT("\n"));
}

static void on_refuse(void *context, mr_status status, const char *reason)
{
    mr_peer_write_last_error(context, status, reason, (struct mr_text){0});
}

const struct mr_protocol mr_stomp_server = {
    .open = on_open,
    .read = on_read,
    .end = on_end,
    .wake = on_wake,
    .room = on_room,
    .sent = on_sent,
    .beat = on_beat,
    .refuse = on_refuse,
    .closed = on_closed,
};
