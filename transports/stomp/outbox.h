/* What the server and the client both put on a stream. */
#ifndef MR_STOMP_OUTBOX_H
#define MR_STOMP_OUTBOX_H

#include "net/stream.h"
#include "stomp/codec/writer.h"

enum {
    MR_STOMP_BEAT_GRACE = 1000 /* ms, that the client allows a broker */
};

/* With the outbox locked: counts the headers that end at `end`, and adds the body. */
static inline void mr_stomp_end_message(struct mr_stream *stream, struct mr_buffer *outbox,
                                        const char *end, struct mr_payload *payload)
{
    outbox->size = (size_t)(end - outbox->data);
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    if (body.size)
        mr_stream_attach(stream, payload, body);
    mr_buffer_append(outbox, MR_STOMP_FRAME_END.data, MR_STOMP_FRAME_END.size);
    mr_stream_end_frame(stream);
}

/* Beats a little early, and lets the other end be late by a whole interval and the grace. */
static inline void mr_stomp_keep_alive(struct mr_stream *stream, int64_t ours, int64_t theirs,
                                       int64_t grace)
{
    mr_stream_keep_alive(stream, ours - ours / 16, theirs ? 2 * theirs + grace : 0);
}

#endif
