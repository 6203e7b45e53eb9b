/*
 * The messages that an accepted stream writes by reference. The broker may let a topic's message go
 * as soon as it is in an outbox, so the stream holds each in the account until it is written. That
 * slows producers down instead. Nothing else can free a message that only outboxes hold, so the
 * last resort is to close the streams that have stopped taking theirs.
 */
#include "exec/lane.h"
#include "net/stream_state.h"

enum {
    STALL_MS = 10000,
    REVIEW_MS = 1000,
    LARGE_MESSAGE_MS = 20000 /* below the default sendTimeout, since producers may be waiting */
};

static size_t count_of(const struct mr_buffer *holds)
{
    return mr_buffer_count(holds, struct mr_payload *);
}

static struct mr_payload *payload_at(const struct mr_buffer *holds, size_t index)
{
    return mr_buffer_items(holds, struct mr_payload *)[index];
}

void mr_attached_add_locked(struct mr_stream *stream, struct mr_payload *payload)
{
    if (mr_buffer_append(&stream->outbox.holds, (const void *)&payload,
                         sizeof(struct mr_payload *)))
        mr_stream_account(stream)->hold(mr_stream_service(stream), payload);
}

void mr_attached_take_locked(struct mr_stream *stream)
{
    struct mr_attached *attached = &stream->attached;
    attached->holds = stream->outbox.holds;
    stream->outbox.holds = (struct mr_buffer){0};
    for (size_t i = 0; i < count_of(&attached->holds); i++)
        if (mr_payload_size(payload_at(&attached->holds, i)) > MR_LARGE_SIZE)
            attached->large_until = mr_stream_now() + LARGE_MESSAGE_MS;
}

static void set_stalled(struct mr_stream *stream, size_t size)
{
    struct mr_attached *attached = &stream->attached;
    if (size != attached->stalled)
        mr_stream_account(stream)->resize_stalled(mr_stream_service(stream), attached->stalled,
                                                  size);
    attached->stalled = size;
}

static void let_go(struct mr_stream *stream, struct mr_buffer *holds)
{
    mr_wakes_hold();
    for (size_t i = 0; i < count_of(holds); i++)
        mr_stream_account(stream)->let_go(mr_stream_service(stream), payload_at(holds, i));
    mr_buffer_free(holds);
    mr_wakes_release();
}

static void finish(struct mr_stream *stream)
{
    stream->attached.large_until = 0;
    let_go(stream, &stream->attached.holds);
}

/* Any blocked stream is watched, since its outbox may get holds later. */
void mr_attached_note_write(struct mr_stream *stream, size_t size)
{
    struct mr_attached *attached = &stream->attached;
    int64_t now = stream->output.last_at;
    if (size > 0 && now < attached->large_until)
        attached->large_moved_at = now;
    if (stream->output.unsent == 0 && attached->holds.size > 0)
        finish(stream);
    if (size > 0 || !attached->review_at) {
        attached->stalls_at = now + STALL_MS;
        set_stalled(stream, 0);
    }
    if (stream->output.blocked && !attached->review_at && mr_stream_account(stream)) {
        attached->review_at = attached->stalls_at;
        mr_timing_review(stream);
    }
}

void mr_attached_discard(struct mr_stream *stream)
{
    pthread_mutex_lock(&stream->outbox.lock);
    struct mr_buffer holds = stream->outbox.holds;
    stream->outbox.holds = (struct mr_buffer){0};
    pthread_mutex_unlock(&stream->outbox.lock);
    set_stalled(stream, 0);
    let_go(stream, &holds);
    finish(stream);
}

static size_t own_part(const struct mr_stream *stream, const struct mr_buffer *holds)
{
    size_t size = 0;
    for (size_t i = 0; i < count_of(holds); i++)
        size += mr_stream_account(stream)->own_part(payload_at(holds, i));
    return size;
}

void mr_attached_review(struct mr_stream *stream)
{
    struct mr_attached *attached = &stream->attached;
    int64_t now = mr_stream_now();
    if (!stream->output.blocked || now < attached->stalls_at) {
        set_stalled(stream, 0);
        attached->review_at = stream->output.blocked ? attached->stalls_at : 0;
        return;
    }
    pthread_mutex_lock(&stream->outbox.lock);
    size_t size = own_part(stream, &stream->outbox.holds);
    pthread_mutex_unlock(&stream->outbox.lock);
    size += own_part(stream, &attached->holds);
    set_stalled(stream, size);
    attached->review_at = now + (size > 0 ? REVIEW_MS : STALL_MS);

    mr_status status =
        size > 0 ? mr_stream_account(stream)->check_stalled(mr_stream_service(stream)) : MR_OK;
    if (status == MR_OK)
        return;
    mr_stream_refuse(stream, status);
    mr_stream_fail(stream, status);
}

int64_t mr_stream_since_large_write(const struct mr_stream *stream)
{
    int64_t moved_at = stream->attached.large_moved_at;
    return moved_at ? mr_stream_now() - moved_at : MR_NEVER;
}
