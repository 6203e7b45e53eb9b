/*
 * Reads go into a buffer that the whole loop shares, and the protocol works on them there. A stream
 * keeps only what is left over, so an idle one has no buffer. A short leftover is put in front of
 * the next read; a long one is a large frame, and is read into where it lies. Either way memory
 * follows the bytes that have come, never a length that the peer claims.
 */
#include "base/error.h"
#include "exec/lane.h"
#include "net/stream_state.h"
#include "net/websocket.h"

bool mr_input_is_open(const struct mr_stream *stream)
{
    const struct mr_input *input = &stream->input;
    return !input->paused && !input->ended &&
           !atomic_load_explicit(&stream->outbox.backed_up, memory_order_relaxed);
}

bool mr_input_is_wanted(const struct mr_stream *stream)
{
    return mr_input_is_open(stream) && !stream->frame.starved && !stream->input.yielded;
}

void mr_input_free(struct mr_stream *stream)
{
    mr_buffer_free(&stream->input.held);
    mr_frame_end_claim(stream);
    mr_frame_charge(stream);
    mr_frame_await_claim(stream);
}

static size_t unwrap(struct mr_stream *stream, char *bytes, size_t size)
{
    size = mr_websocket_unwrap(stream->websocket, bytes, size, &stream->input.ended);
    if (mr_websocket_has_output(stream->websocket))
        mr_stream_post(stream);
    return size;
}

/* Returns the size of the request once it is whole. *size shrinks as what follows is unwrapped. */
static size_t upgrade(struct mr_stream *stream, char *bytes, size_t *size)
{
    size_t used = 0;
    const struct mr_acceptor_options *options = mr_acceptor_options(stream->acceptor);
    struct mr_upgrade_rules rules = {options->allowed_origins, options->loopback_only,
                                     options->subprotocols};
    mr_status status = mr_websocket_upgrade(
        stream->websocket, &rules, (struct mr_text){bytes, *size}, &used, &stream->protocol);
    if (status != MR_OK) {
        mr_stream_refuse(stream, status);
    } else if (used) {
        *size = used + unwrap(stream, bytes + used, *size - used);
        mr_stream_upgraded(stream);
    }
    return used;
}

/* `rest` may lie in `held`. The buffer is made afresh, so that it is never far larger than that. */
static bool keep(struct mr_buffer *held, struct mr_text rest)
{
    if (rest.data == held->data && rest.size)
        return true;
    struct mr_buffer kept = {0};
    if (rest.size && !mr_buffer_append(&kept, rest.data, rest.size))
        return false;
    mr_buffer_free(held);
    *held = kept;
    return true;
}

static void offer(struct mr_stream *stream, char *bytes, size_t size)
{
    struct mr_input *input = &stream->input;
    size_t used = stream->phase == MR_PHASE_UPGRADING ? upgrade(stream, bytes, &size) : 0;
    input->offer_due = input->yielded = false;
    mr_frame_end_claim(stream);
    if (mr_stream_is_open(stream) && !input->paused && used < size && size >= input->needed) {
        struct mr_intake intake =
            stream->protocol->read(stream->context, bytes + used, size - used);
        used += intake.consumed;
        input->needed = intake.needed;
    }
    if (stream->phase > MR_PHASE_OPEN)
        return;
    if (used == size)
        input->yielded = stream->frame.is_half_decoded = false;
    if (input->yielded) {
        input->offer_due = true;
        mr_stream_post(stream);
    }
    if (keep(&input->held, (struct mr_text){bytes + used, size - used}))
        mr_frame_charge(stream);
    else
        mr_stream_refuse(stream, mr_out_of_memory());
    mr_frame_await_claim(stream);
}

/* Joins new bytes to the held ones, by moving whichever are fewer, and offers them all. */
static void take_in(struct mr_stream *stream, char *fresh, size_t size, bool in_place)
{
    struct mr_buffer *held = &stream->input.held;
    if (in_place) {
        held->size += size;
    } else if (held->size <= size) {
        if (held->size)
            memcpy(fresh - held->size, held->data, held->size);
        offer(stream, fresh - held->size, held->size + size);
        return;
    } else if (!mr_buffer_append(held, fresh, size)) {
        mr_stream_refuse(stream, mr_out_of_memory());
        return;
    }
    offer(stream, held->data, held->size);
}

static void report_end(struct mr_stream *stream)
{
    struct mr_input *input = &stream->input;
    if (!input->ended || input->end_reported || input->paused || input->offer_due ||
        stream->frame.claimed || stream->phase > MR_PHASE_OPEN)
        return;
    input->end_reported = true;
    if (stream->phase == MR_PHASE_OPEN && stream->protocol->end && !stream->output.broken)
        mr_stream_notify(stream, stream->protocol->end);
    else if (!stream->outbox.closing)
        mr_stream_finish(stream, mr_fail(MR_ECLOSED, "the other side closed the connection"));
}

static void read_once(struct mr_stream *stream)
{
    struct mr_input *input = &stream->input;
    bool in_place = input->held.size > MR_READ_HEADROOM;
    char *to = in_place ? mr_buffer_reserve(&input->held, MR_READ_SIZE)
                        : stream->thread->input + MR_READ_HEADROOM;
    if (!to) {
        mr_stream_refuse(stream, mr_out_of_memory());
        return;
    }

    size_t size;
    enum mr_io result = mr_channel_read(&stream->channel, to, mr_frame_read_size(stream), &size);
    if (result == MR_IO_FAILED && size == 0) {
        mr_stream_fail(stream, MR_EIO);
        return;
    }
    stream->thread->loop.read_since_jobs += size;
    input->last_at = mr_stream_now();
    input->ended = result == MR_IO_END;
    input->wants_write = result == MR_IO_WANT_WRITE;
    input->read_due = result == MR_IO_AGAIN || result == MR_IO_FAILED; /* to fail after the offer */
    if (input->read_due)
        mr_stream_post(stream);

    if (stream->websocket && stream->phase == MR_PHASE_OPEN)
        size = unwrap(stream, to, size);
    if (size)
        take_in(stream, to, size, in_place);
    report_end(stream);
}

void mr_input_read(struct mr_stream *stream)
{
    if (stream->frame.charged && !stream->frame.claimed && !stream->input.yielded)
        mr_frame_ask_for_room(stream);
    if (mr_input_is_wanted(stream)) {
        mr_wakes_hold();
        read_once(stream);
        mr_wakes_release();
    } else if (stream->input.wants_write) {
        stream->input.wants_write = false;
        stream->input.read_due = true;
    }
    mr_stream_watch(stream);
}

void mr_input_catch_up(struct mr_stream *stream)
{
    struct mr_input *input = &stream->input;
    if (input->offer_due && !input->paused && stream->phase == MR_PHASE_OPEN) {
        mr_wakes_hold();
        input->offer_due = false;
        if (input->held.size)
            offer(stream, input->held.data, input->held.size);
        report_end(stream);
        mr_wakes_release();
        mr_stream_watch(stream);
    }
    if ((input->read_due || stream->frame.starved) && stream->phase <= MR_PHASE_OPEN)
        mr_input_read(stream);
}

void mr_stream_yield(struct mr_stream *stream)
{
    stream->input.yielded = true;
}

void mr_stream_yield_in_frame(struct mr_stream *stream)
{
    stream->input.yielded = stream->frame.is_half_decoded = true;
}

/* The event stays until it next fires, so a short pause costs no system call. */
void mr_stream_pause(struct mr_stream *stream)
{
    stream->input.paused = true;
}

void mr_stream_resume(struct mr_stream *stream)
{
    struct mr_input *input = &stream->input;
    if (!input->paused || stream->phase != MR_PHASE_OPEN)
        return;
    input->paused = false;
    input->offer_due = true;
    input->last_at = mr_stream_now();
    mr_stream_post(stream);
}
