/*
 * A stream's life on its loop. The protocol never changes a phase itself: it leaves a flag, so
 * nothing is freed beneath a call, whatever a listener does in it. The last reference goes with a
 * job for the same reason.
 */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "exec/lane.h"
#include "net/stream_state.h"
#include "net/websocket.h"

enum {
    LINGER = 10000,
    LINGER_AT_STOP = 2000
};

/* ---- Closing */

static void tell_closed(struct mr_stream *stream, mr_status status, const char *reason)
{
    pthread_mutex_lock(&stream->outbox.lock);
    stream->outbox.closing = stream->outbox.sealed = true;
    pthread_mutex_unlock(&stream->outbox.lock);
    if (stream->counted)
        atomic_fetch_sub(&stream->thread->net->connections, 1);
    stream->counted = false;

    mr_wakes_hold();
    mr_input_free(stream);
    mr_holding_count(stream);
    if (stream->owes_closed && !mr_stream_last_mark(stream, 0)) {
        stream->owes_closed = false;
        stream->protocol->closed(stream->context, status, reason);
    }
    mr_wakes_release();
}

void mr_stream_report_closed(struct mr_stream *stream)
{
    if (stream->owes_closed)
        tell_closed(stream, MR_ECLOSED, "the connection was closed");
}

void mr_stream_close_socket(struct mr_stream *stream)
{
    if (stream->readable)
        event_free(stream->readable);
    if (stream->writable)
        event_free(stream->writable);
    stream->readable = stream->writable = NULL;
    stream->watching_reads = stream->watching_writes = false;
    mr_channel_close(&stream->channel);
}

void mr_stream_dispose(struct mr_stream *stream)
{
    stream->phase = MR_PHASE_GONE;
    mr_output_discard(stream);
    mr_holding_count(stream);
    mr_stream_close_socket(stream);
    if (stream->timer)
        event_free(stream->timer);
    stream->timer = NULL;
    mr_websocket_free(stream->websocket);
    mr_dial_free(stream->dial);
    mr_list_remove(&stream->in_loop);
    mr_stream_post(stream);
    atomic_fetch_sub(&stream->references, 1); /* the loop's; never the last, given the job's */
}

void mr_stream_fail(struct mr_stream *stream, mr_status status)
{
    if (stream->phase == MR_PHASE_GONE)
        return;
    struct mr_error error;
    mr_error_save(&error, status);
    mr_stream_dispose(stream);
    tell_closed(stream, status, error.reason);
}

void mr_stream_finish(struct mr_stream *stream, mr_status status)
{
    if (stream->phase > MR_PHASE_OPEN)
        return;
    if (stream->phase < MR_PHASE_SECURING || stream->output.broken) {
        mr_stream_fail(stream, status);
        return;
    }
    struct mr_error error;
    mr_error_save(&error, status);
    bool can_write = stream->phase > MR_PHASE_SECURING;
    stream->phase = MR_PHASE_FLUSHING;
    tell_closed(stream, status, error.reason);
    mr_stream_set_deadline(stream, mr_stream_now() +
                                       (stream->thread->loop.stopping ? LINGER_AT_STOP : LINGER));
    mr_stream_watch(stream);
    if (can_write)
        mr_output_flush(stream);
    else if (stream->phase == MR_PHASE_FLUSHING)
        mr_stream_flushed(stream);
}

void mr_stream_refuse(struct mr_stream *stream, mr_status status)
{
    /* An outage times a whole fleet out at once, which must not hide the other reasons. */
    static struct mr_log_gate time_outs, others;
    struct mr_log_gate *gate = status == MR_ETIMEDOUT ? &time_outs : &others;
    struct mr_error error;
    mr_error_save(&error, status);
    if (stream->counted) /* the acceptor logs those past maxConnections */
        mr_log(mr_log_gate_pass(gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
               "closing the connection from %s: %s", stream->address, error.reason);
    mr_wakes_hold();
    if (mr_stream_is_open(stream) && stream->protocol->refuse)
        stream->protocol->refuse(stream->context, status, error.reason);
    mr_stream_finish(stream, mr_error_restore(&error));
    mr_wakes_release();
}

/*
 * Closing a socket that has unread input, or gets some later, resets it, and a reset may destroy
 * the last frames at either end. So it stays open, and is read, until the peer closes too.
 */
void mr_stream_flushed(struct mr_stream *stream)
{
    stream->phase = MR_PHASE_DRAINING;
    mr_channel_finish(&stream->channel);
    mr_output_discard(stream);
    stream->input.ended = false;
    mr_stream_watch(stream);
    if (stream->thread->loop.stopping)
        mr_stream_set_deadline(stream, stream->deadline);
}

static void discard_input(struct mr_stream *stream)
{
    struct mr_channel beneath_tls = {.socket = stream->channel.socket};
    size_t size;
    enum mr_io result = mr_channel_read(&beneath_tls, stream->thread->input, MR_READ_SIZE, &size);
    stream->input.ended = result == MR_IO_END;
    if (result == MR_IO_FAILED || (result == MR_IO_END && stream->phase == MR_PHASE_DRAINING))
        mr_stream_fail(stream, MR_EIO);
    else
        mr_stream_watch(stream);
}

static mr_status stopping(void)
{
    return mr_fail(MR_ECLOSED, "the network threads are stopping");
}

void mr_stream_stop(struct mr_stream *stream)
{
    if (stream->phase > MR_PHASE_OPEN)
        mr_stream_set_deadline(stream,
                               mr_time_earlier(stream->deadline, mr_stream_now() + LINGER_AT_STOP));
    else if (stream->outbox.closing)
        mr_stream_post(stream); /* its flag says how */
    else
        mr_stream_finish(stream, stopping());
}

void mr_stream_expect_close(struct mr_stream *stream)
{
    stream->expects_close = true;
    stream->max_silence = 0; /* the peer owes no more heart-beats */
    mr_stream_set_deadline(stream, mr_time_earlier(stream->deadline, mr_stream_now() + LINGER));
}

/* ---- Opening */

void mr_stream_notify(struct mr_stream *stream, void (*call)(void *context))
{
    if (!call || !mr_stream_is_open(stream))
        return;
    mr_wakes_hold();
    call(stream->context);
    mr_wakes_release();
}

void mr_stream_upgraded(struct mr_stream *stream)
{
    stream->phase = MR_PHASE_OPEN;
    mr_stream_post(stream); /* for what was written early, and what TLS has read ahead */
    if (!stream->acceptor)
        mr_stream_set_deadline(stream, MR_NEVER);
    if (stream->outbox.closing)
        return;

    mr_wakes_hold();
    mr_status status = stream->acceptor ? mr_acceptor_open_stream(stream->acceptor, stream)
                                        : stream->protocol->open(stream, &stream->context);
    stream->owes_closed |= status == MR_OK;
    if (status != MR_OK)
        mr_stream_finish(stream, status);
    else if (stream->acceptor && !stream->counted)
        mr_acceptor_refuse(stream->acceptor, stream);
    mr_wakes_release();
}

void mr_stream_logged_in(struct mr_stream *stream)
{
    stream->holding.has_logged_in = true;
    mr_stream_clear_deadline(stream);
}

static void secured(struct mr_stream *stream)
{
    if (!stream->framed) {
        mr_stream_upgraded(stream);
    } else if (mr_websocket_create(&stream->websocket) == MR_OK) {
        stream->phase = MR_PHASE_UPGRADING;
        mr_stream_post(stream);
    } else {
        mr_stream_fail(stream, MR_ENOMEM);
    }
}

static void shake_hands(struct mr_stream *stream)
{
    enum mr_io result = mr_channel_handshake(&stream->channel);
    stream->input.wants_write = result == MR_IO_WANT_WRITE;
    if (result == MR_IO_DONE) {
        stream->certified_name = mr_channel_certified_name(&stream->channel);
        stream->input.read_due = true;
        secured(stream);
    } else if (result == MR_IO_FAILED) {
        mr_stream_refuse(stream, MR_EIO);
    } else if (result == MR_IO_END) {
        mr_stream_fail(stream, MR_EIO);
    }
}

void mr_stream_connected(struct mr_stream *stream)
{
    stream->phase = MR_PHASE_SECURING;
    if (stream->secure)
        shake_hands(stream);
    else
        secured(stream);
    mr_stream_watch(stream);
}

/* ---- Events */

static void on_readable(evutil_socket_t socket, short what, void *argument)
{
    (void)socket, (void)what;
    struct mr_stream *stream = argument;
    struct mr_loop *loop = &stream->thread->loop;
    if (stream->phase == MR_PHASE_SECURING) {
        shake_hands(stream);
        mr_stream_watch(stream);
    } else if (stream->phase <= MR_PHASE_OPEN) {
        mr_input_read(stream);
    } else {
        discard_input(stream);
    }
    mr_holding_review(stream, stream->phase <= MR_PHASE_OPEN && !stream->output.blocked);
    /*
     * Small reads from sockets that were ready together share their writes, at the end of the
     * loop's pass. Past this much there is little more to share, and it is still in the cache.
     */
    if (loop->read_since_jobs >= MR_READ_SIZE / 2)
        mr_loop_run_jobs(loop);
}

static void on_writable(evutil_socket_t socket, short what, void *argument)
{
    struct mr_stream *stream = argument;
    if (stream->phase == MR_PHASE_DIALING) {
        mr_dial_on_writable(stream);
        return;
    }
    if (stream->output.blocked) {
        stream->output.blocked = false;
        mr_output_flush(stream);
        mr_holding_review(stream, true);
    }
    if (stream->input.wants_write && stream->phase <= MR_PHASE_OPEN)
        on_readable(socket, what, stream);
}

static bool watch(struct event *event, bool *watching, bool wanted)
{
    if (*watching == wanted)
        return true;
    *watching = wanted;
    return (wanted ? event_add(event, NULL) : event_del(event)) == 0;
}

void mr_stream_watch(struct mr_stream *stream)
{
    if (stream->phase == MR_PHASE_GONE)
        return;
    bool dialing = stream->phase == MR_PHASE_DIALING, lingering = stream->phase > MR_PHASE_OPEN;
    bool reads = lingering ? !stream->input.ended : !dialing && mr_input_is_wanted(stream);
    bool writes = dialing || stream->output.blocked || (!lingering && stream->input.wants_write);
    if (!watch(stream->readable, &stream->watching_reads, reads) ||
        !watch(stream->writable, &stream->watching_writes, writes))
        mr_stream_fail(stream, mr_out_of_memory());
}

bool mr_stream_make_events(struct mr_stream *stream)
{
    struct event_base *base = stream->thread->loop.base;
    int socket = stream->channel.socket;
    stream->readable = event_new(base, socket, EV_READ | EV_PERSIST, on_readable, stream);
    stream->writable = event_new(base, socket, EV_WRITE | EV_PERSIST, on_writable, stream);
    return stream->readable && stream->writable;
}

static void adopt(struct mr_stream *stream)
{
    struct mr_loop *loop = &stream->thread->loop;
    mr_list_append(&loop->members, &stream->in_loop);
    stream->timer = evtimer_new(loop->base, mr_timing_on_timer, stream);
    if (!stream->timer || (stream->acceptor && !mr_stream_make_events(stream))) {
        mr_stream_fail(stream, mr_out_of_memory());
    } else if (loop->stopping) {
        mr_stream_fail(stream, stopping());
    } else if (stream->acceptor) {
        mr_timing_review(stream);
        mr_stream_connected(stream);
    } else {
        mr_dial_begin(stream);
    }
}

static mr_status as_asked(void)
{
    return mr_fail(MR_OK, "the connection was closed");
}

static void run_job(struct mr_job *job)
{
    struct mr_stream *stream = mr_container_of(job, struct mr_stream, job);
    unsigned flags = mr_stream_take_flags(stream);
    if (stream->phase == MR_PHASE_NEW)
        adopt(stream);

    if (flags & MR_STREAM_NO_MEMORY)
        mr_stream_fail(stream, mr_out_of_memory());
    else if (flags & MR_STREAM_ABORT)
        mr_stream_fail(stream, as_asked());
    else if (flags & MR_STREAM_CLOSE)
        mr_stream_finish(stream, as_asked());
    else if (flags & MR_STREAM_WAKE)
        mr_stream_notify(stream, stream->protocol->wake);

    if (stream->phase == MR_PHASE_UPGRADING || stream->phase == MR_PHASE_OPEN)
        mr_input_catch_up(stream);
    if (stream->phase == MR_PHASE_OPEN || stream->phase == MR_PHASE_FLUSHING)
        mr_output_flush(stream);
    mr_holding_review(stream, false);
    mr_stream_release(stream);
}

/* ---- The object */

struct mr_stream *mr_stream_create(struct mr_net *net, const struct mr_protocol *protocol)
{
    struct mr_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    atomic_init(&stream->references, 1);
    stream->job.run = run_job;
    pthread_mutex_init(&stream->outbox.lock, NULL);
    size_t turn = atomic_fetch_add_explicit(&net->turn, 1, memory_order_relaxed);
    stream->thread = &mr_net_retain(net)->threads[turn % net->count];
    stream->protocol = protocol;
    stream->channel.socket = -1;
    stream->deadline = MR_NEVER;
    mr_list_init(&stream->in_loop);
    mr_list_init(&stream->frame.in_starved);
    mr_list_init(&stream->frame.in_decoding);
    mr_list_init(&stream->holding.in_line);
    mr_list_init(&stream->output.in_buffered);
    return stream;
}

struct mr_stream *mr_stream_retain(struct mr_stream *stream)
{
    atomic_fetch_add_explicit(&stream->references, 1, memory_order_relaxed);
    return stream;
}

void mr_stream_release(struct mr_stream *stream)
{
    if (atomic_fetch_sub_explicit(&stream->references, 1, memory_order_acq_rel) != 1)
        return;
    mr_chain_free(&stream->outbox.chain);
    mr_buffer_free(&stream->outbox.marks);
    pthread_mutex_destroy(&stream->outbox.lock);
    if (stream->acceptor)
        mr_acceptor_release(stream->acceptor);
    mr_net_release(stream->thread->net);
    free(stream->certified_name);
    free(stream);
}

void mr_stream_set_address(struct mr_stream *stream, const struct sockaddr *address, socklen_t size)
{
    char host[MR_ADDRESS_SIZE - sizeof "[]:65535"] = "?", port[sizeof "65535"] = "?";
    getnameinfo(address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(stream->address, sizeof stream->address,
             address->sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

const char *mr_stream_address(const struct mr_stream *stream)
{
    return stream->address;
}

const char *mr_stream_certified_name(const struct mr_stream *stream)
{
    return stream->certified_name;
}
