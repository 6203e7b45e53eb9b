/*
 * The side of a stream that other threads see. They only append and leave errands, and the loop is
 * told once, when a batch gets its first bytes: all that joins the batch before the loop takes it
 * shares one wake-up and one write.
 */
#include "net/stream_state.h"

enum {
    /* Below these, a copy is cheaper than a piece of its own, which under TLS is a record. */
    LEAST_ATTACHED = 4096,
    LEAST_ATTACHED_SECURE = 16384,
    MAX_PILED_REPLIES = 1024 * 1024
};

/* The job is queued under the lock, so that it cannot reach a loop that has let the stream go. */
static void post_and_unlock(struct mr_stream *stream)
{
    struct mr_loop *loop = &stream->thread->loop;
    bool ring = false;
    if (!stream->outbox.posted) {
        stream->outbox.posted = true;
        ring = mr_loop_enqueue(loop, &mr_stream_retain(stream)->job);
    }
    pthread_mutex_unlock(&stream->outbox.lock);
    if (ring)
        mr_loop_ring(loop);
}

void mr_stream_post(struct mr_stream *stream)
{
    pthread_mutex_lock(&stream->outbox.lock);
    post_and_unlock(stream);
}

static void ask_and_unlock(struct mr_stream *stream, enum mr_errand errand)
{
    struct mr_outbox *outbox = &stream->outbox;
    if (outbox->closing) {
        pthread_mutex_unlock(&outbox->lock);
        return;
    }
    outbox->errands |= errand;
    if (errand != MR_ERRAND_WAKE)
        outbox->closing = outbox->sealed = true;
    post_and_unlock(stream);
}

static void ask(struct mr_stream *stream, enum mr_errand errand)
{
    pthread_mutex_lock(&stream->outbox.lock);
    ask_and_unlock(stream, errand);
}

void mr_stream_wake(struct mr_stream *stream)
{
    ask(stream, MR_ERRAND_WAKE);
}

void mr_stream_close(struct mr_stream *stream)
{
    ask(stream, MR_ERRAND_CLOSE);
}

void mr_stream_abort(struct mr_stream *stream)
{
    ask(stream, MR_ERRAND_ABORT);
}

unsigned mr_stream_take_errands(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    unsigned left = stream->phase < MR_PHASE_OPEN ? MR_ERRAND_WAKE : 0;
    pthread_mutex_lock(&outbox->lock);
    unsigned errands = outbox->errands & ~left;
    outbox->errands &= left;
    outbox->posted = false;
    pthread_mutex_unlock(&outbox->lock);
    return errands;
}

struct mr_buffer *mr_stream_lock(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    pthread_mutex_lock(&outbox->lock);
    outbox->size_at_lock = mr_batch_size(&outbox->batch);
    return &outbox->batch.bytes;
}

void mr_stream_attach(struct mr_stream *stream, struct mr_payload *payload, struct mr_text bytes)
{
    struct mr_outbox *outbox = &stream->outbox;
    if (outbox->sealed)
        return;
    if (bytes.size < (stream->secure ? LEAST_ATTACHED_SECURE : LEAST_ATTACHED))
        mr_buffer_append(&outbox->batch.bytes, bytes.data, bytes.size);
    else
        mr_batch_attach(&outbox->batch, payload, bytes);
}

void mr_stream_end_frame(struct mr_stream *stream)
{
    if (stream->framed && !stream->outbox.sealed)
        mr_batch_end_frame(&stream->outbox.batch);
}

void mr_stream_mark(struct mr_stream *stream, uint64_t owner, uint64_t value)
{
    struct mr_outbox *outbox = &stream->outbox;
    struct mr_mark mark = {mr_batch_size(&outbox->batch), owner, value};
    if (!outbox->sealed)
        mr_buffer_append(&outbox->marks, &mark, sizeof mark);
}

static void count_replies_locked(struct mr_outbox *outbox)
{
    if (outbox->unsent + outbox->size_at_lock < MR_OUTBOX_HIGH_WATER)
        return;
    outbox->piled_replies += mr_batch_size(&outbox->batch) - outbox->size_at_lock;
    if (outbox->piled_replies > MAX_PILED_REPLIES)
        outbox->choked = true;
}

static bool unlock(struct mr_stream *stream, bool paced)
{
    struct mr_outbox *outbox = &stream->outbox;
    struct mr_batch *batch = &outbox->batch;
    if (outbox->sealed) {
        batch->bytes.size = outbox->size_at_lock - batch->attached;
        pthread_mutex_unlock(&outbox->lock);
        return false;
    }
    mr_stream_end_frame(stream);
    if (mr_batch_failed(batch) || outbox->marks.failed) {
        mr_batch_free(batch); /* a part of a frame must never be sent */
        mr_buffer_free(&outbox->marks);
        ask_and_unlock(stream, MR_ERRAND_NO_MEMORY);
        return false;
    }

    size_t size = mr_batch_size(batch);
    bool has_room = outbox->unsent + size < MR_OUTBOX_HIGH_WATER;
    if (paced)
        outbox->wants_room |= !has_room;
    else if (stream->acceptor) /* if a client stopped reading too, neither would ever start */
        count_replies_locked(outbox);

    if (outbox->size_at_lock == 0 && size > 0)
        post_and_unlock(stream);
    else
        pthread_mutex_unlock(&outbox->lock);
    return has_room;
}

void mr_stream_unlock(struct mr_stream *stream)
{
    unlock(stream, false);
}

bool mr_stream_unlock_paced(struct mr_stream *stream)
{
    return unlock(stream, true);
}

void mr_stream_write(struct mr_stream *stream, struct mr_text frame)
{
    mr_buffer_append(mr_stream_lock(stream), frame.data, frame.size);
    mr_stream_unlock(stream);
}
