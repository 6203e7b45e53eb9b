/*
 * The side of a stream that other threads see. They only append and leave flags, and the loop is
 * told once, when a chain gets its first bytes: all that joins the chain before the loop takes it
 * shares one wake-up and one write. It is also told when a chain grows, so that it counts that.
 */
#include "net/stream_state.h"

enum {
    /* A smaller body is cheaper to copy than to write as its own piece, or TLS record. */
    LEAST_ATTACHED = 4096,
    LEAST_ATTACHED_SECURE = 16384,
    MAX_QUEUED_REPLIES = 1024 * 1024,
    USUAL_FRAME = 256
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

static void ask_and_unlock(struct mr_stream *stream, enum mr_stream_flag flag)
{
    struct mr_outbox *outbox = &stream->outbox;
    if (outbox->closing) {
        pthread_mutex_unlock(&outbox->lock);
        return;
    }
    outbox->flags |= flag;
    if (flag != MR_STREAM_WAKE)
        outbox->closing = outbox->sealed = true;
    post_and_unlock(stream);
}

static void ask(struct mr_stream *stream, enum mr_stream_flag flag)
{
    pthread_mutex_lock(&stream->outbox.lock);
    ask_and_unlock(stream, flag);
}

void mr_stream_wake(struct mr_stream *stream)
{
    ask(stream, MR_STREAM_WAKE);
}

void mr_stream_close(struct mr_stream *stream)
{
    ask(stream, MR_STREAM_CLOSE);
}

void mr_stream_abort(struct mr_stream *stream)
{
    ask(stream, MR_STREAM_ABORT);
}

unsigned mr_stream_take_flags(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    unsigned left = stream->phase < MR_PHASE_OPEN ? MR_STREAM_WAKE : 0;
    pthread_mutex_lock(&outbox->lock);
    unsigned flags = outbox->flags & ~left;
    outbox->flags &= left;
    outbox->posted = false;
    pthread_mutex_unlock(&outbox->lock);
    return flags;
}

struct mr_buffer *mr_stream_lock(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    pthread_mutex_lock(&outbox->lock);
    outbox->size_at_lock = mr_chain_size(&outbox->chain);
    outbox->capacity_at_lock = outbox->chain.bytes.capacity;
    return &outbox->chain.bytes;
}

static void attach(struct mr_stream *stream, struct mr_chain_piece piece)
{
    mr_chain_attach(&stream->outbox.chain, piece);
    if (mr_payload_size(piece.payload) > MR_SHARED_BODY_SIZE && mr_stream_account(stream))
        mr_attached_add_locked(stream, piece.payload);
}

void mr_stream_attach(struct mr_stream *stream, struct mr_payload *payload, struct mr_text bytes)
{
    struct mr_outbox *outbox = &stream->outbox;
    if (outbox->sealed)
        return;
    if (bytes.size < (stream->secure ? LEAST_ATTACHED_SECURE : LEAST_ATTACHED))
        mr_buffer_append(&outbox->chain.bytes, bytes.data, bytes.size);
    else
        attach(stream,
               (struct mr_chain_piece){.payload = payload, .bytes = bytes, .size = bytes.size});
}

void mr_stream_attach_rendering(struct mr_stream *stream, struct mr_payload *payload,
                                struct mr_rendering rendering, size_t size)
{
    if (stream->outbox.sealed || size == 0)
        return;
    if (size > MR_SHARED_BODY_SIZE) {
        attach(stream, (struct mr_chain_piece){.payload = payload,
                                               .bytes = rendering.rest,
                                               .size = size,
                                               .step = rendering.step,
                                               .options = rendering.options});
        return;
    }
    while (rendering.step)
        rendering.step(&stream->outbox.chain.bytes, &rendering);
}

void mr_stream_end_frame(struct mr_stream *stream)
{
    mr_buffer_prefetch_room(&stream->outbox.chain.bytes, USUAL_FRAME);
    if (stream->framed && !stream->outbox.sealed)
        mr_chain_end_frame(&stream->outbox.chain);
}

void mr_stream_mark(struct mr_stream *stream, uint64_t owner, uint64_t value)
{
    struct mr_outbox *outbox = &stream->outbox;
    struct mr_mark *mark =
        outbox->sealed ? NULL : (struct mr_mark *)mr_buffer_reserve(&outbox->marks, sizeof *mark);
    if (!mark)
        return;
    /* Made in place: reading a copy back would wait for the frame's writes to reach the cache. */
    *mark = (struct mr_mark){mr_chain_size(&outbox->chain), owner, value};
    outbox->marks.size += sizeof *mark;
    mr_buffer_prefetch_room(&outbox->marks, sizeof *mark);
}

static void count_replies_locked(struct mr_outbox *outbox)
{
    if (outbox->unsent + outbox->size_at_lock < MR_OUTBOX_HIGH_WATER)
        return;
    outbox->queued_replies += mr_chain_size(&outbox->chain) - outbox->size_at_lock;
    if (outbox->queued_replies > MAX_QUEUED_REPLIES)
        outbox->backed_up = true;
}

/* False, with the outbox unlocked, if what was appended is dropped. */
static inline bool keep_appended(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    struct mr_chain *chain = &outbox->chain;
    if (outbox->sealed) {
        chain->bytes.size = outbox->size_at_lock - chain->attached;
        pthread_mutex_unlock(&outbox->lock);
        return false;
    }
    mr_stream_end_frame(stream);
    if (mr_chain_failed(chain) || outbox->marks.failed || outbox->holds.failed) {
        mr_chain_free(chain); /* a part of a frame must never be sent */
        mr_buffer_free(&outbox->marks);
        ask_and_unlock(stream, MR_STREAM_NO_MEMORY);
        return false;
    }
    return true;
}

void mr_stream_unlock_and_close(struct mr_stream *stream)
{
    if (keep_appended(stream))
        ask_and_unlock(stream, MR_STREAM_CLOSE);
}

static size_t within_water_marks(size_t size)
{
    return size < MR_OUTBOX_LEAST_WATER  ? MR_OUTBOX_LEAST_WATER
           : size < MR_OUTBOX_HIGH_WATER ? size
                                         : MR_OUTBOX_HIGH_WATER;
}

void mr_outbox_set_unseen_locked(struct mr_stream *stream, size_t unseen)
{
    const struct mr_net_account *account = mr_stream_account(stream);
    if (account)
        account->resize_unseen(mr_stream_service(stream), stream->outbox.unseen, unseen);
    stream->outbox.unseen = unseen;
}

void mr_outbox_charge_locked(struct mr_stream *stream, size_t size)
{
    struct mr_outbox *outbox = &stream->outbox;
    size_t charge = within_water_marks(size) - MR_OUTBOX_LEAST_WATER;
    if (charge < outbox->extra_room)
        charge = outbox->extra_room;
    if (charge == outbox->charged)
        return;
    const struct mr_net_account *account = mr_stream_account(stream);
    if (account)
        account->resize_outbox(mr_stream_service(stream), outbox->charged, charge);
    outbox->charged = charge;
}

/*
 * An outbox that has reached its high-water mark gets a new one, which is higher if the account
 * has room. Outboxes that still move count too, since any number of them may stall at once.
 */
__attribute__((noinline)) static bool move_high_water_locked(struct mr_stream *stream, size_t size)
{
    struct mr_outbox *outbox = &stream->outbox;
    const struct mr_net_account *account = mr_stream_account(stream);
    size_t room =
        account ? account->outbox_room(mr_stream_service(stream), outbox->charged) : SIZE_MAX;
    size_t mark = within_water_marks(room < 2 * size ? room : 2 * size);
    outbox->extra_room = mark - MR_OUTBOX_LEAST_WATER;
    mr_outbox_charge_locked(stream, size);
    return size < mark;
}

static bool unlock(struct mr_stream *stream, bool paced)
{
    struct mr_outbox *outbox = &stream->outbox;
    if (!keep_appended(stream))
        return false;
    size_t size = mr_chain_size(&outbox->chain);
    bool has_space = outbox->unsent + size < mr_outbox_high_water(outbox) ||
                     (paced && move_high_water_locked(stream, outbox->unsent + size));
    if (paced)
        outbox->wants_drained |= !has_space;
    else if (stream->acceptor) /* if a client stopped reading too, neither would ever start */
        count_replies_locked(outbox);

    size_t growth = outbox->chain.bytes.capacity - outbox->capacity_at_lock;
    if (growth > 0)
        mr_outbox_set_unseen_locked(stream, outbox->unseen + growth);
    if ((outbox->size_at_lock == 0 && size > 0) || growth > 0)
        post_and_unlock(stream);
    else
        pthread_mutex_unlock(&outbox->lock);
    return has_space;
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
