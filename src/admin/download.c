#include "admin/download.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <openssl/evp.h>

#include "admin/json.h"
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

static bool add_reply(struct evbuffer *to, const struct mr_buffer *reply, size_t from, size_t end)
{
    return from == end || evbuffer_add(to, reply->data + from, end - from) == 0;
}

static bool fill_chunk(struct mr_download *download, struct evbuffer *chunk)
{
    const struct mr_attachment *attachment = &download->attachment;
    const struct mr_buffer *reply = &download->reply;
    bool is_first =
        download->unsent.data == mr_payload_field(attachment->payload, MR_FIELD_BODY).data;
    return (!is_first || add_reply(chunk, reply, 0, attachment->offset)) &&
           add_piece(chunk, &download->unsent, attachment->encoding) &&
           (download->unsent.size > 0 || add_reply(chunk, reply, attachment->offset, reply->size));
}

static struct evhttp_request *make_idle(struct mr_download *download)
{
    struct evhttp_request *request = download->request;
    mr_attachment_free(&download->attachment);
    mr_buffer_free(&download->reply);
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
    else if (download->unsent.size == 0)
        evhttp_send_reply_end(make_idle(download));
    else /* a client that only reads would reach the timeout for sending nothing */
        bufferevent_disable(stream, EV_READ);
}

void mr_download_start(struct mr_download *download, struct evhttp_request *request,
                       struct mr_attachment *attachment, struct mr_buffer *reply)
{
    *download = (struct mr_download){request, *attachment, *reply,
                                     mr_payload_field(attachment->payload, MR_FIELD_BODY)};
    *attachment = (struct mr_attachment){0};
    *reply = (struct mr_buffer){0};
    if (download->attachment.encoding == MR_ENCODING_RAW) {
        char length[MR_DECIMAL_SIZE + 1];
        *mr_write_decimal(length, download->reply.size + download->unsent.size) = '\0';
        evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Length", length);
    }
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
