/*
 * wslay reads the frames, checks them, and answers pings and closes. It is told not to gather
 * messages, so payloads flow on as one stream of bytes under the protocol's own limits. Outgoing
 * data does not pass through it, because it would copy every body for every subscriber.
 */
#include "net/websocket.h"

#include <stdlib.h>
#include <wslay/wslay.h>

#include "base/error.h"

enum {
    MAX_UNSENT_PONGS = 32 * 1024, /* bytes; more than an answer to the upgrade */
    FINAL_FRAGMENT = 0x80,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127
};

struct mr_websocket {
    wslay_event_context_ptr context;
    struct mr_buffer own_output; /* the answer to the upgrade, and control frames */
    bool upgraded;
    bool in_data_frame;
    /* During an unwrap. The payloads never overtake the input that they came from. */
    struct mr_text input;
    char *payload_end;
};

static ssize_t give_input(wslay_event_context_ptr context, uint8_t *to, size_t capacity, int flags,
                          void *argument)
{
    (void)flags;
    struct mr_websocket *websocket = argument;
    size_t size = websocket->input.size < capacity ? websocket->input.size : capacity;
    if (size == 0) {
        wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(to, websocket->input.data, size);
    websocket->input = mr_text_after(websocket->input, size);
    return (ssize_t)size;
}

static ssize_t take_output(wslay_event_context_ptr context, const uint8_t *bytes, size_t size,
                           int flags, void *argument)
{
    (void)context, (void)flags;
    struct mr_websocket *websocket = argument;
    mr_buffer_append(&websocket->own_output, bytes, size);
    return (ssize_t)size;
}

static void start_frame(wslay_event_context_ptr context,
                        const struct wslay_event_on_frame_recv_start_arg *frame, void *argument)
{
    (void)context;
    struct mr_websocket *websocket = argument;
    websocket->in_data_frame = !wslay_is_ctrl_frame(frame->opcode);
}

static void take_payload(wslay_event_context_ptr context,
                         const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *argument)
{
    (void)context;
    struct mr_websocket *websocket = argument;
    if (websocket->in_data_frame && chunk->data_length)
        websocket->payload_end = mempcpy(websocket->payload_end, chunk->data, chunk->data_length);
}

mr_status mr_websocket_check_support(void)
{
    return MR_OK;
}

mr_status mr_websocket_create(struct mr_websocket **out)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = give_input,
        .send_callback = take_output,
        .on_frame_recv_start_callback = start_frame,
        .on_frame_recv_chunk_callback = take_payload,
    };
    struct mr_websocket *websocket = calloc(1, sizeof *websocket);
    if (!websocket || wslay_event_context_server_init(&websocket->context, &callbacks, websocket)) {
        free(websocket);
        return mr_out_of_memory();
    }
    wslay_event_config_set_no_buffering(websocket->context, 1);
    wslay_event_config_set_max_recv_msg_length(websocket->context, INT64_MAX);
    *out = websocket;
    return MR_OK;
}

void mr_websocket_free(struct mr_websocket *websocket)
{
    if (!websocket)
        return;
    wslay_event_context_free(websocket->context);
    mr_buffer_free(&websocket->own_output);
    free(websocket);
}

mr_status mr_websocket_upgrade(struct mr_websocket *websocket, const struct mr_upgrade_rules *rules,
                               struct mr_text input, size_t *used,
                               const struct mr_protocol **protocol)
{
    mr_status status = mr_upgrade_answer(input, rules, &websocket->own_output, used, protocol);
    websocket->upgraded = status == MR_OK && *used > 0;
    return status;
}

size_t mr_websocket_unwrap(struct mr_websocket *websocket, char *bytes, size_t size, bool *ended)
{
    wslay_event_context_ptr context = websocket->context;
    websocket->input = (struct mr_text){bytes, size};
    websocket->payload_end = bytes;
    if (wslay_event_recv(context) != 0 || !wslay_event_get_read_enabled(context)) {
        *ended = true; /* the answering close stays with wslay until the last wrap */
    } else if (wslay_event_want_write(context)) {
        /* Of a peer that pings and never reads, only the latest pings need an answer. */
        if (websocket->own_output.size > MAX_UNSENT_PONGS)
            websocket->own_output.size = 0;
        wslay_event_send(context);
    }
    return (size_t)(websocket->payload_end - bytes);
}

void mr_websocket_ping(struct mr_websocket *websocket)
{
    static const uint8_t ping[] = {FINAL_FRAGMENT | WSLAY_PING, 0};
    if (websocket->own_output.size < MAX_UNSENT_PONGS)
        mr_buffer_append(&websocket->own_output, ping, sizeof ping);
}

bool mr_websocket_has_output(const struct mr_websocket *websocket)
{
    return websocket->own_output.size > 0;
}

static bool move_own_output(struct mr_websocket *websocket, struct mr_chain *to)
{
    struct mr_buffer *own = &websocket->own_output;
    bool whole = !own->failed;
    if (own->size)
        mr_buffer_append(&to->bytes, own->data, own->size);
    mr_buffer_free(own);
    return whole;
}

static void append_header(struct mr_buffer *to, bool text, size_t size)
{
    uint8_t header[2 + sizeof(uint64_t)];
    size_t length_bytes = size < LENGTH_IN_2_BYTES ? 0 : size <= UINT16_MAX ? 2 : 8;
    header[0] = FINAL_FRAGMENT | (text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME);
    header[1] = length_bytes == 0   ? size
                : length_bytes == 2 ? LENGTH_IN_2_BYTES
                                    : LENGTH_IN_8_BYTES;
    for (size_t i = 0; i < length_bytes; i++)
        header[2 + i] = (uint8_t)((uint64_t)size >> 8 * (length_bytes - 1 - i));
    mr_buffer_append(to, header, 2 + length_bytes);
}

/* A rendering is tried out in the room past the buffer's end. */
static bool is_utf8(const struct mr_chain_piece *piece, struct mr_buffer *room)
{
    if (!piece->step)
        return mr_text_is_utf8(piece->bytes);
    bool is = true;
    struct mr_rendering rendering = mr_chain_rendering(piece);
    for (size_t start = room->size; is && rendering.step; room->size = start) {
        rendering.step(room, &rendering);
        is = room->size == start || mr_text_is_utf8(mr_text_after(mr_buffer_text(room), start));
    }
    return is;
}

/* False if no frame is left. A browser drops a connection whose text is not UTF-8. */
static bool wrap_frame(const struct mr_chain *from, struct mr_chain_cursor *cursor, bool binary,
                       struct mr_chain *to)
{
    struct mr_chain_piece piece;
    size_t size = 0;
    bool text = !binary;
    for (struct mr_chain_cursor ahead = *cursor;
         mr_chain_next(from, &ahead, &piece) && piece.size;) {
        size += piece.size;
        text = text && is_utf8(&piece, &to->bytes);
    }
    if (size == 0)
        return false;

    append_header(&to->bytes, text, size);
    while (mr_chain_next(from, cursor, &piece) && piece.size) {
        if (piece.payload)
            mr_chain_attach(to, piece);
        else
            mr_buffer_append(&to->bytes, piece.bytes.data, piece.bytes.size);
    }
    return true;
}

bool mr_websocket_wrap(struct mr_websocket *websocket, struct mr_chain *chain, bool binary,
                       bool last)
{
    struct mr_chain wrapped = {0};
    bool whole = move_own_output(websocket, &wrapped);
    for (struct mr_chain_cursor cursor = {0}; wrap_frame(chain, &cursor, binary, &wrapped);)
        continue;
    if (last && websocket->upgraded) {
        /* Both do nothing the second time. */
        wslay_event_queue_close(websocket->context, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0);
        wslay_event_send(websocket->context);
        whole = move_own_output(websocket, &wrapped) && whole;
    }
    mr_chain_free(chain);
    *chain = wrapped;
    return whole && !mr_chain_failed(chain);
}
