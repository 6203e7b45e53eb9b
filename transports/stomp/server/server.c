/*
 * Cuts the stream into frames. A frame that is well formed but refused gets an ERROR and the
 * connection goes on, as ActiveMQ's clients expect.
 */
#include "base/error.h"
#include "broker/sockets.h"
#include "stomp/server/peer.h"
#include "stomp/stomp.h"

static void free_peer(struct mr_server *server)
{
    struct mr_stomp_peer *peer = (struct mr_stomp_peer *)server;
    mr_stomp_free_subscriptions(peer);
    mr_stomp_free_transactions(peer);
    mr_buffer_free(&peer->echoed);
    mr_stomp_parser_free(&peer->parser);
}

static const struct mr_server_ops ops = {
    .protocol = "stomp",
    .title = "STOMP",
    .events = &mr_stomp_events,
    .reply = mr_stomp_reply,
    .last_error = mr_stomp_last_error,
    .logged_in = mr_stomp_on_logged_in,
    .free = free_peer,
};

static mr_status on_open(struct mr_stream *stream, void **context)
{
    struct mr_stomp_peer *peer = mr_server_create(sizeof *peer, &ops, stream, *context);
    if (!peer)
        return mr_out_of_memory();
    const struct mr_broker_options *options = peer->server.options;
    peer->parser.limits = (struct mr_stomp_limits){
        .frame_size = (size_t)options->max_login_frame_size,
        .frame_setting = "maxLoginFrameSize",
        .header_size = (size_t)options->max_header_size,
        .headers = (size_t)options->max_headers,
    };
    *context = peer;
    return MR_OK;
}

static void take_frame(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_server *server = &peer->server;
    struct mr_note receipt = mr_stomp_receipt(frame);
    mr_server_flush(server);
    if (peer->connected && frame->command == MR_STOMP_DISCONNECT) {
        mr_server_hang_up(server, receipt);
        return;
    }
    mr_status status = (peer->connected ? mr_stomp_serve : mr_stomp_connect)(peer, frame);
    if (status == MR_OK)
        return;
    if (status == MR_EPROTOCOL || !peer->connected)
        mr_server_give_up(server, status, receipt);
    else
        mr_stomp_reply(server, &(struct mr_reply){MR_REQUEST_SEND, .note = receipt,
                                                  .status = status, .reason = mr_last_error()});
}

/*
 * A frame that is refused here is refused again, in its turn, by take_frame. So a huge one, which
 * can be read only once, goes alone.
 */
static bool joins_batch(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    if (!peer->connected || frame->excess_size ||
        mr_stomp_get(frame, MR_STOMP_HEADER_RECEIPT).data ||
        mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION).data)
        return false;
    if (frame->command == MR_STOMP_ACK)
        return mr_stomp_batch_ack(peer, frame);
    struct mr_payload *payload;
    if (frame->command != MR_STOMP_SEND || frame->body.size > MR_HUGE_SIZE ||
        mr_stomp_take_send(peer, frame, &payload) != MR_OK)
        return false;
    mr_server_batch_send(&peer->server, payload);
    return true;
}

static struct mr_intake on_read(void *context, char *bytes, size_t size)
{
    struct mr_stomp_peer *peer = context;
    struct mr_server *server = &peer->server;
    struct mr_text input = {bytes, size};
    size_t needed = 0;
    peer->parser.limits.all_headers_size = peer->connected ? mr_core_header_limit(server->core) : 0;
    while (mr_server_may_read(server) && mr_server_may_send(server)) {
        const struct mr_stomp_frame *frame;
        mr_status status = mr_stomp_parse(&peer->parser, &input, &frame);
        if (status != MR_OK) {
            mr_server_give_up(server, status, mr_stomp_receipt(&peer->parser.frame));
        } else if (!frame) {
            needed = peer->parser.total;
            break;
        } else if (!joins_batch(peer, frame)) {
            take_frame(peer, frame);
        }
    }
    mr_stomp_parser_trim(&peer->parser);
    return mr_server_end_read(server, (struct mr_intake){size - input.size, needed}, size);
}

static struct mr_text destination_of(void *context, struct mr_text start, struct mr_buffer *scratch)
{
    const struct mr_stomp_peer *peer = context;
    struct mr_text given = mr_stomp_peek_destination(&peer->parser, start), name;
    return given.size && mr_stomp_destination(given, scratch, &name) == MR_OK ? name
                                                                              : (struct mr_text){0};
}

static void on_beat(void *context)
{
    struct mr_server *server = context;
    mr_stream_write(server->stream, MR_TEXT("\n"));
}

const struct mr_protocol mr_stomp_server = {
    .open = on_open,
    .read = on_read,
    .wake = mr_server_on_wake,
    .beat = on_beat,
    .destination_of = destination_of,
    MR_SERVER_STREAM_CALLS,
};
