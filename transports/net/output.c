/*
 * The loop swaps the outbox's chain for its own empty one and writes with no lock held. A busy
 * stream so reuses two sets of buffers and allocates nothing; a sweep takes them from an idle one.
 *
 * A chain with marks is finished only when the kernel has transmitted it. Until then the stream
 * counts as blocked, and its socket is set to become writable just then.
 */
#include "base/error.h"
#include "exec/lane.h"
#include "net/stream_state.h"
#include "net/websocket.h"

enum {
    LOW_WATER = MR_OUTBOX_HIGH_WATER / 2,
    MAX_KEPT_BUFFER = 4, /* times the high-water mark */
    SWEEP_INTERVAL = 500,
    SLICE = 32 << 10, /* of a rendering, for one write */
    LEAST_SLICE = 8 << 10,
    SLICES_PER_TURN = 8,
    USUAL_STEP = 4 * MR_RENDERING_SLICE
};

void mr_output_free_buffers(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    pthread_mutex_lock(&stream->outbox.lock);
    if (mr_chain_size(&stream->outbox.chain) == 0) {
        mr_chain_free(&stream->outbox.chain);
        mr_buffer_free(&stream->outbox.marks);
        stream->outbox.extra_room = 0;
        mr_outbox_charge_locked(stream, 0);
    }
    pthread_mutex_unlock(&stream->outbox.lock);
    mr_chain_free(&output->chain);
    mr_buffer_free(&output->pieces);
    mr_buffer_free(&output->slice);
    mr_buffer_free(&output->marks);
    mr_list_remove(&output->in_buffered);
}

void mr_output_sweep(struct mr_net_thread *thread)
{
    mr_list_each (stream, &thread->buffered, struct mr_stream, output.in_buffered) {
        /* A blocked stream comes back to the list with its next write. */
        if (stream->output.blocked) {
            mr_list_remove(&stream->output.in_buffered);
        } else if (!stream->output.used_since_sweep) {
            mr_output_free_buffers(stream);
            mr_holding_count(stream);
        }
        stream->output.used_since_sweep = false;
    }
    if (!mr_list_is_empty(&thread->buffered))
        mr_loop_set_timer(thread->loop.sweep, SWEEP_INTERVAL);
}

static void note_write(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    struct mr_net_thread *thread = stream->thread;
    output->last_at = mr_stream_now();
    output->used_since_sweep = true;
    if (!mr_list_is_empty(&output->in_buffered))
        return;
    if (mr_list_is_empty(&thread->buffered))
        mr_loop_set_timer(thread->loop.sweep, SWEEP_INTERVAL);
    mr_list_append(&thread->buffered, &output->in_buffered);
}

static uint64_t last_mark(const struct mr_buffer *marks, size_t first, uint64_t owner)
{
    for (size_t i = mr_buffer_count(marks, struct mr_mark); i > first; i--) {
        const struct mr_mark *mark = &mr_buffer_items(marks, struct mr_mark)[i - 1];
        if (!owner || mark->owner == owner)
            return mark->value;
    }
    return 0;
}

uint64_t mr_stream_last_mark(struct mr_stream *stream, uint64_t owner)
{
    pthread_mutex_lock(&stream->outbox.lock);
    uint64_t value = last_mark(&stream->outbox.marks, 0, owner);
    pthread_mutex_unlock(&stream->outbox.lock);
    return value ? value : last_mark(&stream->output.marks, stream->output.next_mark, owner);
}

/* Counts back from the chain's end, so what TLS and WebSocket add can only delay a report. */
static void report_marks(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    size_t count = mr_buffer_count(&output->marks, struct mr_mark);
    if (count == 0)
        return;
    const struct mr_mark *marks = mr_buffer_items(&output->marks, struct mr_mark);
    size_t left = output->unsent + mr_channel_untransmitted(&stream->channel);
    size_t sent = left < output->marked_size ? output->marked_size - left : 0;

    mr_wakes_hold();
    for (size_t i = output->next_mark; i < count && marks[i].end <= sent; i++) {
        while (i + 1 < count && marks[i + 1].end <= sent && marks[i + 1].owner == marks[i].owner)
            i++;
        output->next_mark = i + 1;
        stream->protocol->sent(stream->context, marks[i].owner, marks[i].value);
    }
    if (output->next_mark == count)
        output->marks.size = output->next_mark = 0;
    mr_wakes_release();
}

void mr_output_discard(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    report_marks(stream);
    pthread_mutex_lock(&outbox->lock);
    outbox->sealed = true;
    outbox->backed_up = false;
    mr_chain_clear(&outbox->chain);
    pthread_mutex_unlock(&outbox->lock);
    mr_attached_discard(stream);
    mr_output_free_buffers(stream);
    stream->output.unsent = 0;
    stream->output.blocked = false;
    stream->output.broken = true;
}

static void list_piece(struct mr_output *output, struct mr_text bytes)
{
    struct iovec vector = {(void *)bytes.data, bytes.size};
    mr_buffer_append(&output->pieces, &vector, sizeof vector);
}

/* Each of a crowd of readers holds a slice, so those shrink while memory is short. */
static void list_slice(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    const struct mr_net_account *account = mr_stream_account(stream);
    size_t room =
        !account || account->may_keep_buffers(mr_stream_service(stream)) ? SLICE : LEAST_SLICE;
    if (output->slice.capacity != room && !output->slice.failed)
        mr_buffer_free(&output->slice);
    mr_buffer_reserve(&output->slice, room);
    while (output->rendering.step && output->slice.size + USUAL_STEP <= room)
        output->rendering.step(&output->slice, &output->rendering);
    if (output->slice.size > 0)
        list_piece(output, mr_buffer_text(&output->slice));
}

/* Lists the rest of the chain, or as much as needs only one slice of a rendering. */
static bool list_pieces(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    output->pieces.size = output->next_piece = output->slice.size = 0;
    for (struct mr_chain_piece piece;;) {
        if (output->rendering.step && output->slice.size == 0)
            list_slice(stream);
        if (output->rendering.step || !mr_chain_next(&output->chain, &output->cursor, &piece))
            return !output->pieces.failed && !output->slice.failed;
        if (piece.step)
            output->rendering = mr_chain_rendering(&piece);
        else
            list_piece(output, piece.bytes);
    }
}

static size_t pieces_left(const struct mr_output *output)
{
    return mr_buffer_count(&output->pieces, struct iovec) - output->next_piece;
}

/* False for want of memory. */
static bool take_chain(struct mr_stream *stream)
{
    struct mr_outbox *outbox = &stream->outbox;
    struct mr_output *output = &stream->output;
    pthread_mutex_lock(&outbox->lock);
    outbox->unsent = mr_chain_size(&outbox->chain);
    if (outbox->unsent)
        mr_chain_swap(&outbox->chain, &output->chain);
    if (outbox->holds.size)
        mr_attached_take_locked(stream);
    if (outbox->marks.size) {
        struct mr_buffer empty = output->marks;
        output->marks = outbox->marks;
        outbox->marks = empty;
        output->marked_size = output->unsent = outbox->unsent;
    }
    pthread_mutex_unlock(&outbox->lock);

    bool last = stream->phase == MR_PHASE_FLUSHING;
    if (stream->websocket &&
        !mr_websocket_wrap(stream->websocket, &output->chain, stream->protocol->is_binary, last))
        return false;
    output->cursor = (struct mr_chain_cursor){0};
    output->rendering.step = NULL; /* the last one may have had only empty steps left */
    output->unsent = mr_chain_size(&output->chain);
    return list_pieces(stream);
}

static void advance(struct mr_output *output, size_t size)
{
    output->unsent -= size;
    if (output->unsent == 0) {
        mr_chain_clear(&output->chain);
        return;
    }
    struct iovec *pieces = mr_buffer_items(&output->pieces, struct iovec);
    while (pieces_left(output) > 0 && size >= pieces[output->next_piece].iov_len)
        size -= pieces[output->next_piece++].iov_len;
    if (size == 0)
        return;
    struct iovec *partial = &pieces[output->next_piece];
    *partial = (struct iovec){(char *)partial->iov_base + size, partial->iov_len - size};
}

/* A rendering goes on for a few slices, and keeps one only if the socket is too full to take it. */
static bool write_pieces(struct mr_stream *stream, size_t *written)
{
    struct mr_output *output = &stream->output;
    for (int slices = 1;; slices++) {
        struct iovec *rest = mr_buffer_items(&output->pieces, struct iovec) + output->next_piece;
        size_t count = output->unsent ? pieces_left(output) : 0, size;
        enum mr_io result = mr_channel_write(&stream->channel, rest, count, &size);
        if (result == MR_IO_FAILED || result == MR_IO_END)
            return false;
        advance(output, size);
        *written += size;
        if (!output->slice.data || (output->unsent > 0 && pieces_left(output) > 0))
            return true;
        if (output->unsent == 0 || slices == SLICES_PER_TURN) {
            mr_buffer_free(&output->slice);
            return true;
        }
        if (!list_pieces(stream)) {
            (void)mr_out_of_memory();
            return false;
        }
    }
}

static bool write_chain(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    size_t size = 0;
    if (!write_pieces(stream, &size))
        return false;
    report_marks(stream);
    output->blocked = output->unsent > 0 || output->marks.size > 0;
    mr_channel_await_transmission(&stream->channel, output->blocked && output->unsent == 0);
    note_write(stream);
    mr_attached_note_write(stream, size);
    return true;
}

/* What the peer sent before it went may still be in the socket, and must reach the protocol. */
static void give_up_writing(struct mr_stream *stream)
{
    if (stream->phase != MR_PHASE_OPEN || stream->input.end_reported) {
        mr_stream_fail(stream, MR_EIO);
        return;
    }
    mr_output_discard(stream);
    mr_stream_watch(stream);
    mr_stream_post(stream);
}

/* `resumed`: the chain is from an earlier flush, so whatever came since has been kept waiting. */
static void report_progress(struct mr_stream *stream, bool resumed)
{
    struct mr_outbox *outbox = &stream->outbox;
    bool drained = false, relieved = false;
    pthread_mutex_lock(&outbox->lock);
    outbox->unsent = stream->output.unsent;
    size_t left = outbox->unsent + mr_chain_size(&outbox->chain);
    size_t high_water = mr_outbox_high_water(outbox);
    if (left <= high_water / 2) {
        drained = outbox->wants_drained;
        outbox->wants_drained = false;
    }
    if (outbox->unsent == 0 && outbox->charged > outbox->extra_room)
        mr_outbox_charge_locked(stream, left);
    if (left <= LOW_WATER) {
        relieved = outbox->backed_up;
        outbox->queued_replies = 0;
        if (relieved)
            outbox->backed_up = false;
    }
    pthread_mutex_unlock(&outbox->lock);

    /* Only an outbox that was full has a mark that says how much memory there is. */
    size_t most_kept = MAX_KEPT_BUFFER * (drained ? high_water : MR_OUTBOX_HIGH_WATER);
    if (stream->output.unsent == 0 && stream->output.chain.bytes.capacity > most_kept)
        mr_chain_free(&stream->output.chain);
    if (relieved)
        stream->input.last_at = mr_stream_now();
    if (relieved || (resumed && !stream->output.blocked))
        mr_stream_post(stream);
    mr_stream_watch(stream);
    if (drained)
        mr_stream_notify(stream, stream->protocol->drained);
}

void mr_output_flush(struct mr_stream *stream)
{
    struct mr_output *output = &stream->output;
    if (output->blocked || output->broken)
        return;
    bool resumed = output->unsent > 0 || output->marks.size > 0;
    bool has_memory = !resumed
                          ? take_chain(stream)
                          : output->unsent == 0 || pieces_left(output) > 0 || list_pieces(stream);
    if (!has_memory) {
        mr_stream_fail(stream, mr_out_of_memory());
        return;
    }
    if (resumed || output->unsent) {
        if (!write_chain(stream)) {
            give_up_writing(stream);
            return;
        }
        report_progress(stream, resumed);
    }
    if (stream->phase == MR_PHASE_FLUSHING)
        mr_stream_report_closed(stream);
    if (stream->phase == MR_PHASE_FLUSHING && !resumed && !output->blocked)
        mr_stream_flushed(stream);
}
