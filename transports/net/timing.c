/*
 * A stream's deadlines and heart-beats. One timer serves them all: reads and writes only note the
 * time, and the timer works out what is due when it fires.
 */
#include "base/error.h"
#include "net/stream_state.h"
#include "net/websocket.h"

enum {
    DELIVERY_CHECK_AT_STOP = 5 /* the system has no event for a peer's acknowledgement */
};

static int64_t due_after(int64_t time, int64_t interval)
{
    return interval ? mr_time_after(time, interval) : MR_NEVER;
}

/*
 * A browser slows the timers of a tab in the background, and so its heart-beats, but it answers a
 * ping at once. So a WebSocket gets one when its peer has used up half the silence allowed.
 */
static int64_t ping_due(const struct mr_stream *stream)
{
    bool wanted = stream->websocket && stream->input.pinged_after != stream->input.last_at;
    return wanted ? due_after(stream->input.last_at, stream->max_silence / 2) : MR_NEVER;
}

void mr_timing_review(struct mr_stream *stream)
{
    if (stream->phase == MR_PHASE_GONE)
        return;
    int64_t now = mr_stream_now(), due = stream->deadline;
    if (stream->frame.review_at)
        due = mr_time_earlier(due, stream->frame.review_at);
    if (stream->attached.review_at)
        due = mr_time_earlier(due, stream->attached.review_at);
    if (stream->phase == MR_PHASE_OPEN) {
        due = mr_time_earlier(due, due_after(stream->output.last_at, stream->beat_interval));
        due = mr_time_earlier(due, due_after(stream->input.last_at, stream->max_silence));
        due = mr_time_earlier(due, ping_due(stream));
    } else if (stream->phase == MR_PHASE_DRAINING && stream->thread->loop.stopping) {
        due = mr_channel_is_delivered(&stream->channel) ? now : now + DELIVERY_CHECK_AT_STOP;
    }
    if (due == MR_NEVER)
        event_del(stream->timer);
    else if (!mr_loop_set_timer(stream->timer,
                                due > now ? mr_time_earlier(due - now, INT32_MAX) : 0))
        mr_stream_close(stream);
}

void mr_stream_set_deadline(struct mr_stream *stream, int64_t deadline)
{
    stream->deadline = deadline;
    mr_timing_review(stream);
}

void mr_stream_clear_deadline(struct mr_stream *stream)
{
    if (stream->phase == MR_PHASE_OPEN)
        mr_stream_set_deadline(stream, MR_NEVER);
}

void mr_stream_keep_alive(struct mr_stream *stream, int64_t interval, int64_t max_silence)
{
    stream->beat_interval = interval;
    stream->max_silence = max_silence;
    stream->input.last_at = stream->output.last_at = mr_stream_now();
    mr_timing_review(stream);
}

static void pass_deadline(struct mr_stream *stream)
{
    if (stream->phase > MR_PHASE_OPEN || stream->expects_close)
        mr_stream_fail(stream, mr_fail(MR_ETIMEDOUT, "the other side does not read"));
    else if (!stream->acceptor)
        mr_dial_on_deadline(stream);
    else
        mr_stream_refuse(stream,
                         mr_fail(MR_ETIMEDOUT, "no login came within loginTimeout (%lld ms)",
                                 (long long)mr_acceptor_options(stream->acceptor)->login_timeout));
}

static void check_heart_beats(struct mr_stream *stream, int64_t now)
{
    if (now >= due_after(stream->input.last_at, stream->max_silence)) {
        /* Input may be waiting unread, if a listener has held this thread. */
        if (mr_input_is_wanted(stream) && !mr_channel_has_input(&stream->channel)) {
            mr_stream_refuse(stream,
                             mr_fail(MR_ETIMEDOUT, "no heart-beat or other input came for %lld ms",
                                     (long long)stream->max_silence));
            /* Waiting for a dead peer would keep its messages from other consumers. */
            if (stream->owes_closed)
                mr_stream_fail(stream, MR_ETIMEDOUT);
            return;
        }
        stream->input.last_at = now;
    }
    if (now >= ping_due(stream)) {
        stream->input.pinged_after = stream->input.last_at;
        mr_websocket_ping(stream->websocket);
        mr_stream_post(stream);
    }
    if (now >= due_after(stream->output.last_at, stream->beat_interval)) {
        stream->output.last_at = now;
        if (!stream->output.blocked)
            mr_stream_notify(stream, stream->protocol->beat);
    }
}

void mr_timing_on_timer(evutil_socket_t none, short what, void *argument)
{
    (void)none, (void)what;
    struct mr_stream *stream = argument;
    int64_t now = mr_stream_now();
    if (now >= stream->deadline)
        pass_deadline(stream);
    else if (stream->frame.review_at && now >= stream->frame.review_at)
        mr_frame_review(stream);
    else if (stream->attached.review_at && now >= stream->attached.review_at)
        mr_attached_review(stream);
    else if (stream->phase == MR_PHASE_OPEN)
        check_heart_beats(stream, now);
    else if (stream->phase == MR_PHASE_DRAINING && stream->thread->loop.stopping &&
             mr_channel_is_delivered(&stream->channel) && !mr_channel_has_input(&stream->channel))
        mr_stream_dispose(stream);
    mr_holding_review(stream, false);
    mr_timing_review(stream);
}
