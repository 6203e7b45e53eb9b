#include "admin/download.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http_struct.h>
#include <openssl/evp.h>

#include "admin/api.h"
#include "base/clock.h"
#include "broker/guest.h"
#include "broker/sockets.h"

enum {
    PIECE_SIZE = 48 << 10 /* a multiple of 3, so that only the last piece of base64 is padded */
};

void mr_attachment_init(struct mr_attachment *attachment, struct mr_core *core,
                        struct mr_payload *payload, enum mr_body_encoding encoding)
{
    mr_core_hold_output(core, payload);
    *attachment = (struct mr_attachment){mr_core_retain(core), payload, .encoding = encoding};
}

void mr_attachment_free(struct mr_attachment *attachment)
{
    if (!attachment->payload)
        return;
    mr_core_let_output_go(attachment->core, attachment->payload);
    mr_core_release(attachment->core);
    *attachment = (struct mr_attachment){0};
}

static bool add_base64(struct evbuffer *to, struct mr_text bytes)
{
    struct evbuffer_iovec room;
    if (evbuffer_reserve_space(to, PIECE_SIZE / 3 * 4 + 1, &room, 1) != 1)
        return false;
    room.iov_len =
        (size_t)EVP_EncodeBlock(room.iov_base, (const unsigned char *)bytes.data, (int)bytes.size);
    return evbuffer_commit_space(to, &room, 1) == 0;
}

static bool add_escaped(struct evbuffer *to, struct mr_text text)
{
    struct mr_buffer quoted = {0};
    json_t *string = json_stringn_nocheck(text.data, text.size);
    bool added = string && mr_json_dump(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII, &quoted) &&
                 evbuffer_add(to, quoted.data + 1, quoted.size - 2) == 0;
    json_decref(string);
    mr_buffer_free(&quoted);
    return added;
}

static bool add_piece(struct evbuffer *to, struct mr_text *unsent, enum mr_body_encoding encoding)
{
    struct mr_text piece = {unsent->data, unsent->size < PIECE_SIZE ? unsent->size : PIECE_SIZE};
    if (encoding == MR_ENCODING_JSON)
        piece = mr_text_cut(*unsent, PIECE_SIZE);
    *unsent = mr_text_after(*unsent, piece.size);
    if (encoding == MR_ENCODING_RAW)
        return evbuffer_add(to, piece.data, piece.size) == 0;
    return (encoding == MR_ENCODING_JSON ? add_escaped : add_base64)(to, piece);
}

/* A download may outlast its core, which then must not be asked to make room. */
static void set_counted(struct mr_download *download, size_t size)
{
    struct mr_core *core = download->core;
    if (!core || size == download->counted ||
        (size > download->counted && mr_core_is_stopping(core)))
        return;
    mr_core_resize_buffers(core, download->counted, size);
    download->counted = size;
}

static bool add_reply(struct mr_download *download, struct evbuffer *chunk, size_t end)
{
    size_t from = download->sent, size = end - from < PIECE_SIZE ? end - from : PIECE_SIZE;
    download->sent += size;
    return evbuffer_add(chunk, download->reply.data + from, size) == 0;
}

/* The writer stays a piece ahead, so that no chunk is empty and the last is known as such. */
static bool fill_chunk(struct mr_download *download, struct evbuffer *chunk)
{
    struct mr_buffer *reply = &download->reply;
    size_t end = download->unsent.size > 0 ? download->attachment.offset : reply->size;
    bool filled = download->sent < end
                      ? add_reply(download, chunk, end)
                      : add_piece(chunk, &download->unsent, download->attachment.encoding);
    if (filled && download->writer.step && download->sent == reply->size) {
        download->sent = reply->size = 0;
        filled = mr_writer_fill(&download->writer, reply);
    }
    download->advanced_at = mr_steady_ms();
    set_counted(download,
                PIECE_SIZE + reply->capacity + mr_snapshot_size(&download->writer.snapshot));
    return filled;
}

static struct evhttp_request *make_idle(struct mr_download *download)
{
    struct evhttp_request *request = download->request;
    mr_attachment_free(&download->attachment);
    mr_writer_free(&download->writer);
    mr_buffer_free(&download->reply);
    set_counted(download, 0);
    if (download->core)
        mr_core_release(download->core);
    *download = (struct mr_download){0};
    return request;
}

static void send_chunk(struct evhttp_connection *connection, void *argument)
{
    struct mr_download *download = argument;
    struct evbuffer *chunk = evbuffer_new();
    bool filled = chunk && fill_chunk(download, chunk);
    if (filled)
        evhttp_send_reply_chunk_with_cb(download->request, chunk, send_chunk, download);
    if (chunk)
        evbuffer_free(chunk);

    struct bufferevent *stream = evhttp_connection_get_bufferevent(connection);
    if (!filled)
        evhttp_connection_free(connection); /* so the client sees that the reply is cut short */
    else if (download->unsent.size == 0 && download->sent == download->reply.size)
        evhttp_send_reply_end(make_idle(download));
    else /* a client that only reads would reach the timeout for sending nothing */
        bufferevent_disable(stream, EV_READ);
}

bool mr_download_is_needed(const struct mr_admin_call *call)
{
    return call->attachment.payload || call->writer.step ||
           (call->code == HTTP_OK && call->reply.size > PIECE_SIZE);
}

static void say_length(const struct mr_download *download)
{
    struct evhttp_request *request = download->request;
    if (!download->writer.step && download->attachment.encoding == MR_ENCODING_RAW) {
        char length[MR_DECIMAL_SIZE + 1];
        *mr_write_decimal(length, download->reply.size + download->unsent.size) = '\0';
        evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Length", length);
    } else if (request->minor == 0) {
        /* HTTP/1.0 has no chunks, and libevent would keep it alive with a length of 0. */
        evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    }
}

void mr_download_start(struct mr_download *download, struct evhttp_request *request,
                       struct mr_admin_call *call)
{
    *download = (struct mr_download){.request = request,
                                     .core = call->subject->retain_core(call->subject->context),
                                     .reply = call->reply,
                                     .writer = call->writer,
                                     .attachment = call->attachment,
                                     .started_at = mr_steady_ms()};
    call->reply = (struct mr_buffer){0};
    call->writer = (struct mr_writer){0};
    call->attachment = (struct mr_attachment){0};
    if (download->attachment.payload)
        download->unsent = mr_payload_field(download->attachment.payload, MR_FIELD_BODY);
    mr_buffer_shrink(&download->reply);
    say_length(download);
    evhttp_send_reply_start(request, HTTP_OK, NULL);
    send_chunk(evhttp_request_get_connection(request), download);
}

void mr_download_abandon(struct mr_download *download)
{
    struct evhttp_request *request = make_idle(download);
    /* After a socket's error libevent detaches the request, and leaves it to us. */
    if (request && !evhttp_request_get_connection(request))
        evhttp_request_free(request);
}
