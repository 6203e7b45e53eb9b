/*
 * Memory for large frames that are partly read. A stream whose frame finds no room is not read, so
 * TCP slows its peer. If all waited, no frame would ever be complete, so one stream at a time may
 * overdraw until its frame ends. Streams get that turn in the order in which they ran out. A frame
 * that is too large even for that waits outside the line, so that smaller ones pass it. A relay's
 * frame goes to the front, since the others may be waiting for the queue that it empties. So does
 * one for a destination at which nobody waits, while a crowd waits at others.
 */
#include "base/error.h"
#include "net/stream_state.h"

enum {
    RETRY_MS = 50,
    GIVE_UP_MS = 30000,
    STALL_MS = 10000,          /* while others wait, an overdrawing frame must in this time */
    LEAST_PROGRESS = 16 * 1024 /* grow by this much */
};

static struct mr_stream *first_starved_locked(struct mr_net *net)
{
    return mr_list_first(&net->starved, struct mr_stream, frame.in_starved);
}

/* Takes the stream out of the line and ends its overdraft. Whoever is next then looks again. */
static void step_aside(struct mr_stream *stream)
{
    struct mr_frame *frame = &stream->frame;
    struct mr_net *net = stream->thread->net;
    if (!frame->starved && !frame->overdraws)
        return;
    pthread_mutex_lock(&net->lock);
    mr_list_remove(&frame->in_starved);
    net->overdrawn &= !frame->overdraws;
    struct mr_stream *next = net->overdrawn ? NULL : first_starved_locked(net);
    if (next)
        mr_stream_post(next);
    pthread_mutex_unlock(&net->lock);
    frame->starved = frame->overdraws = false;
    frame->review_at = frame->gives_up_at = 0;
}

static bool is_crowded(const struct mr_stream *stream)
{
    const struct mr_net_account *account = mr_stream_account(stream);
    return account && account->is_crowded(mr_stream_service(stream));
}

/* As far as it is known. */
static size_t frame_size(const struct mr_input *input)
{
    return input->needed > input->held.size ? input->needed : input->held.size;
}

/* In a crowd, any frame is large that one least read does not hold. */
static bool is_large(const struct mr_stream *stream)
{
    size_t size = frame_size(&stream->input);
    return size > MR_SMALL_INPUT || (size >= MR_LEAST_READ && is_crowded(stream));
}

static mr_status set_charge(struct mr_stream *stream, size_t size)
{
    struct mr_frame *frame = &stream->frame;
    mr_status status =
        mr_stream_account(stream)->resize_frame(mr_stream_service(stream), frame->charged, size);
    if (status != MR_OK)
        return status;
    if (size < frame->charged)
        step_aside(stream);
    frame->charged = size;
    return MR_OK;
}

void mr_frame_charge(struct mr_stream *stream)
{
    size_t size = is_large(stream) ? stream->input.held.size : 0;
    if (size == stream->frame.charged || !mr_stream_account(stream) ||
        (stream->frame.is_half_decoded && size < stream->frame.charged))
        return;
    mr_status status = set_charge(stream, size);
    if (status != MR_OK)
        mr_stream_refuse(stream, status);
}

/*
 * A stream may be paused after any frame, and then keeps the rest of its read. So in a crowd, reads
 * are small, and reach little further than the frame.
 */
size_t mr_frame_read_size(const struct mr_stream *stream)
{
    if (!is_crowded(stream))
        return MR_READ_SIZE;
    const struct mr_input *input = &stream->input;
    size_t held = input->held.size;
    if (!stream->frame.charged)
        return MR_LEAST_READ;
    /* A frame that has got room goes as far as it may at once, or all would be half read. */
    size_t end = held < MR_SMALL_INPUT ? MR_SMALL_INPUT + 1 : held + MR_READ_HEADROOM;
    if (input->needed > held)
        end = input->needed;
    return end - held < MR_READ_HEADROOM ? end - held : MR_READ_HEADROOM;
}

static void review_in(struct mr_stream *stream, int64_t delay)
{
    stream->frame.review_at = mr_stream_now() + delay;
    stream->frame.reviewed_size = stream->frame.charged;
    mr_stream_set_deadline(stream, stream->deadline);
}

static bool is_relayed(const struct mr_stream *stream)
{
    return mr_stream_is_open(stream) && stream->protocol->is_relaying &&
           stream->protocol->is_relaying(stream->context);
}

static bool passes_crowd(const struct mr_stream *stream)
{
    if (!mr_stream_is_open(stream) || !stream->protocol->destination_of || !is_crowded(stream))
        return false;
    struct mr_buffer scratch = {0};
    struct mr_text destination = stream->protocol->destination_of(
        stream->context, mr_buffer_text(&stream->input.held), &scratch);
    bool passes = destination.size > 0 &&
                  mr_stream_account(stream)->may_pass(mr_stream_service(stream), destination);
    mr_buffer_free(&scratch);
    return passes;
}

static void wait_or_overdraw(struct mr_stream *stream)
{
    struct mr_frame *frame = &stream->frame;
    struct mr_net *net = stream->thread->net;
    bool passes = passes_crowd(stream), goes_first = passes || is_relayed(stream);
    bool may_overdraw =
        passes || mr_stream_account(stream)->may_overdraw(mr_stream_service(stream), goes_first);
    pthread_mutex_lock(&net->lock);
    if (goes_first)
        mr_list_remove(&frame->in_starved);
    if (mr_list_is_empty(&frame->in_starved))
        mr_list_insert_after(goes_first ? &net->starved : net->starved.previous,
                             &frame->in_starved);
    frame->overdraws = may_overdraw && !net->overdrawn && first_starved_locked(net) == stream;
    frame->starved = !frame->overdraws;
    if (frame->overdraws) {
        mr_list_remove(&frame->in_starved);
        net->overdrawn = true;
    }
    pthread_mutex_unlock(&net->lock);
    if (frame->starved && stream->input.held.size <= MR_READ_HEADROOM)
        mr_buffer_shrink(&stream->input.held);
    review_in(stream, frame->overdraws ? STALL_MS : RETRY_MS);
}

static void wait_outside_line(struct mr_stream *stream)
{
    int64_t gives_up_at = stream->frame.gives_up_at;
    step_aside(stream);
    stream->frame.starved = true;
    stream->frame.gives_up_at = gives_up_at;
    review_in(stream, RETRY_MS);
}

/* Also starts or stops the time that the frame may go on not fitting. */
static bool fits(struct mr_stream *stream, size_t size)
{
    struct mr_frame *frame = &stream->frame;
    bool does = mr_stream_account(stream)->fits(mr_stream_service(stream), size, frame->charged);
    if (does || !frame->gives_up_at)
        frame->gives_up_at = does ? 0 : mr_stream_now() + GIVE_UP_MS;
    return does;
}

void mr_frame_ask_for_room(struct mr_stream *stream)
{
    struct mr_frame *frame = &stream->frame;
    const struct mr_net_account *account = mr_stream_account(stream);
    size_t size = frame_size(&stream->input);
    bool is_open = mr_input_is_open(stream);
    if (is_open && !fits(stream, size)) {
        wait_outside_line(stream);
        return;
    }
    if (frame->overdraws)
        return;
    if (!is_open || account->has_room(mr_stream_service(stream), size))
        step_aside(stream);
    else
        wait_or_overdraw(stream);
}

static void offer_again(struct mr_stream *stream)
{
    stream->frame.review_at = 0;
    stream->input.offer_due = true;
    mr_stream_post(stream);
}

static struct mr_stream *first_to_decode(struct mr_net_thread *thread)
{
    return mr_list_first(&thread->decoding, struct mr_stream, frame.in_decoding);
}

static void leave_decoding(struct mr_stream *stream)
{
    if (mr_list_is_empty(&stream->frame.in_decoding))
        return;
    mr_list_remove(&stream->frame.in_decoding);
    struct mr_stream *next = first_to_decode(stream->thread);
    if (next && next->frame.claimed)
        offer_again(next);
}

/*
 * Decoding never waits for a peer, so it needs no turn among those that overdraw to read. But a
 * huge frame takes many calls, so on each loop only the first in line may overdraw for one. A
 * stream that has that other turn keeps it and goes on, or whole frames would pile up behind it.
 */
static bool may_decode(struct mr_stream *stream, size_t size)
{
    const struct mr_net_account *account = mr_stream_account(stream);
    void *service = mr_stream_service(stream);
    bool has_room = account->has_room(service, size);
    if (!fits(stream, size) || (!has_room && !account->may_overdraw(service, is_relayed(stream)))) {
        leave_decoding(stream);
        return false;
    }
    if (size <= MR_HUGE_SIZE)
        return true;
    if (mr_list_is_empty(&stream->frame.in_decoding))
        mr_list_append(&stream->thread->decoding, &stream->frame.in_decoding);
    return has_room || stream->frame.overdraws || first_to_decode(stream->thread) == stream;
}

mr_status mr_stream_claim_room(struct mr_stream *stream, size_t size)
{
    if (!mr_stream_account(stream))
        return MR_OK;
    if (may_decode(stream, size))
        return size > stream->frame.charged ? set_charge(stream, size) : MR_OK;
    stream->frame.claimed = size;
    return MR_EBUSY;
}

void mr_frame_await_claim(struct mr_stream *stream)
{
    if (stream->frame.claimed)
        wait_outside_line(stream);
    else if (!stream->frame.is_half_decoded)
        leave_decoding(stream);
}

void mr_frame_end_claim(struct mr_stream *stream)
{
    if (stream->frame.claimed)
        step_aside(stream);
    stream->frame.claimed = 0;
    stream->frame.is_half_decoded = false;
}

static void review_claim(struct mr_stream *stream)
{
    if (may_decode(stream, stream->frame.claimed))
        offer_again(stream);
    else
        review_in(stream, RETRY_MS);
}

void mr_frame_review(struct mr_stream *stream)
{
    struct mr_frame *frame = &stream->frame;
    if (frame->gives_up_at && mr_stream_now() >= frame->gives_up_at) {
        mr_stream_refuse(stream,
                         mr_fail(MR_EFULL,
                                 "a frame of %zu bytes has waited %d s for room within the "
                                 "broker's memoryLimit",
                                 frame->claimed ? frame->claimed : frame_size(&stream->input),
                                 GIVE_UP_MS / 1000));
        return;
    }
    if (frame->claimed) {
        review_claim(stream);
        return;
    }
    if (frame->starved) {
        mr_input_read(stream);
        return;
    }
    struct mr_net *net = stream->thread->net;
    pthread_mutex_lock(&net->lock);
    bool others_wait = !mr_list_is_empty(&net->starved);
    pthread_mutex_unlock(&net->lock);

    if (others_wait && !stream->input.paused && !stream->input.yielded &&
        frame->charged < frame->reviewed_size + LEAST_PROGRESS &&
        (!mr_input_is_open(stream) || !mr_channel_has_input(&stream->channel)))
        mr_stream_refuse(stream, mr_fail(MR_ETIMEDOUT,
                                         "a frame has stalled at %zu bytes, while others wait for "
                                         "its share of the broker's memoryLimit",
                                         frame->charged));
    else
        review_in(stream, STALL_MS);
}
