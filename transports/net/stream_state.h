/*
 * A stream from the inside. Its work is spread over:
 *
 *   net.c                the threads
 *   acceptor.c, dial.c   getting a socket
 *   stream.c             phases, timing, and closing
 *   input.c              from the socket to the protocol
 *   frames.c             memory for large frames
 *   attached.c           memory for the messages that it is writing
 *   holding.c            the rest of its memory
 *   outbox.c             what other threads may do
 *   output.c             from the outbox to the socket
 */
#ifndef MR_NET_STREAM_STATE_H
#define MR_NET_STREAM_STATE_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "message/link.h"
#include "net/chain.h"
#include "net/channel.h"
#include "net/loop.h"
#include "net/net.h"

enum {
    MR_OUTBOX_HIGH_WATER = 512 * 1024, /* while memory is plentiful */
    MR_OUTBOX_LEAST_WATER = 4 * 1024,  /* what an outbox may always hold, uncounted */
    MR_ADDRESS_SIZE = 80,
    MR_LEAST_READ = 4 * 1024,    /* in a crowd */
    MR_READ_SIZE = 128 * 1024,   /* the most that one read takes */
    MR_READ_HEADROOM = 64 * 1024 /* before it, for the start of a frame that an earlier read cut */
};

/* Streams that hold memory and cannot go on, oldest first: see holding.c. */
struct mr_stuck_line {
    struct mr_list streams;
    size_t size; /* of all that they hold */
};

struct mr_net_thread {
    struct mr_loop loop; /* its members are streams */
    struct mr_net *net;
    /* The thread's own. */
    struct mr_list buffered;                 /* streams that keep output buffers for reuse */
    struct mr_list decoding;                 /* streams with a huge frame to decode, oldest first */
    struct mr_stuck_line stalled, held_back; /* by their peers, and by the account */
    char *input; /* MR_READ_HEADROOM + MR_READ_SIZE bytes, shared by all streams */
};

struct mr_net {
    atomic_size_t references; /* the creator, each thread, each stream and each acceptor */
    atomic_size_t turn;
    atomic_bool stopping;
    _Atomic int64_t connections; /* accepted, and within maxConnections */
    size_t count;                /* fixed after creation */

    pthread_mutex_t lock;   /* before an outbox's */
    struct mr_list starved; /* guarded by lock: streams whose frames wait for room, oldest first */
    bool overdrawn;         /* guarded by lock: a stream has the turn to overdraw */

    struct mr_net_thread threads[];
};

/* A stream only moves down this list, and may skip steps. */
enum mr_stream_phase {
    MR_PHASE_NEW,       /* its loop has not seen it yet */
    MR_PHASE_DIALING,   /* outgoing: the delay, then each address */
    MR_PHASE_SECURING,  /* the TLS handshake */
    MR_PHASE_UPGRADING, /* the WebSocket handshake */
    MR_PHASE_OPEN,
    MR_PHASE_FLUSHING, /* the protocol has gone, and the outbox is emptying */
    MR_PHASE_DRAINING, /* all is written, and the peer has yet to close */
    MR_PHASE_GONE
};

/* What any thread may ask of the loop, beside a flush. */
enum mr_stream_flag {
    MR_STREAM_WAKE = 1,
    MR_STREAM_CLOSE = 2,
    MR_STREAM_ABORT = 4,
    MR_STREAM_NO_MEMORY = 8
};

struct mr_mark {
    size_t end; /* the size of the chain when it was made */
    uint64_t owner, value;
};

/* An outbox is guarded by its lock. The atomics are written under it, and may be read without. */
struct mr_outbox {
    pthread_mutex_t lock;
    struct mr_chain chain;
    struct mr_buffer marks;  /* struct mr_mark, in the chain */
    struct mr_buffer holds;  /* struct mr_payload *, of pieces in the chain: see attached.c */
    size_t size_at_lock;     /* of the chain */
    size_t capacity_at_lock; /* of its bytes */
    size_t unseen;           /* by which that has grown since the loop counted it */
    size_t unsent;           /* of what the loop has taken */
    size_t extra_room;       /* by which its high-water mark is above the least */
    size_t charged;          /* to the acceptor's service */
    size_t queued_replies;   /* bytes of them added above the high-water mark */
    unsigned flags;          /* mr_stream_flag bits */
    bool posted;             /* the stream's job is in the loop's inbox, with a reference */
    bool wants_drained;
    bool sealed;           /* appends are dropped */
    atomic_bool closing;   /* sealed, and flags are ignored too */
    atomic_bool backed_up; /* too many replies have piled up to read on */
};

struct mr_input {
    struct mr_buffer held; /* offered but not consumed */
    size_t needed;         /* how much `held` must have before the next offer */
    int64_t last_at;
    int64_t pinged_after; /* `last_at` as it was at the latest ping */
    bool paused;
    bool offer_due;   /* resumed: `held` is to be offered again */
    bool yielded;     /* the protocol has more to do with `held`, so no read comes first */
    bool read_due;    /* TLS may hold input that the socket does not show */
    bool wants_write; /* TLS must write before it can read */
    bool ended, end_reported;
};

/* A large frame that is partly read: see frames.c. */
struct mr_frame {
    size_t charged;            /* to the acceptor's service */
    struct mr_list in_starved; /* guarded by the net's lock */
    size_t claimed;            /* by a whole frame that has to wait to be decoded, or 0 */
    struct mr_list in_decoding;
    bool is_half_decoded; /* so what is charged stays so */
    bool starved, overdraws;
    int64_t gives_up_at;  /* while it does not fit at all; otherwise 0 */
    int64_t review_at;    /* while either holds; otherwise 0 */
    size_t reviewed_size; /* `charged` when that time was set */
};

/* What the acceptor's service counts for a stream: see holding.c. */
struct mr_holding {
    size_t connection, buffers;
    struct mr_stuck_line *line; /* or NULL */
    size_t stuck_size;          /* its part of the line's */
    struct mr_list in_line;
    bool has_logged_in;
};

/* The payloads of the chain that is being written: see attached.c. */
struct mr_attached {
    struct mr_buffer holds;         /* struct mr_payload * */
    size_t stalled;                 /* charged to the acceptor's service */
    int64_t stalls_at;              /* unless the socket takes more */
    int64_t review_at;              /* set once the socket is full; or 0 */
    int64_t large_until;            /* the end of the time allowed for a large message, or 0 */
    _Atomic int64_t large_moved_at; /* for any thread: the last write within that time, or 0 */
};

struct mr_output {
    struct mr_chain chain;   /* taken from the outbox */
    struct mr_buffer pieces; /* struct iovec: the chain up to `cursor`, as the kernel takes it */
    size_t next_piece, unsent;
    struct mr_chain_cursor cursor;
    struct mr_rendering rendering; /* of the piece before the cursor, if it has a step left */
    struct mr_buffer slice;        /* the latest output of a rendering, among the pieces */
    struct mr_buffer marks;        /* of the chain; no other is taken until all are reported */
    size_t next_mark;
    size_t marked_size; /* of the chain as it was marked, without WebSocket's additions */
    int64_t last_at;
    struct mr_list in_buffered;
    bool used_since_sweep;
    bool blocked; /* until the socket is writable */
    bool broken;  /* a write failed */
};

struct mr_stream {
    atomic_size_t references;
    struct mr_job job;
    struct mr_outbox outbox;

    /* Fixed from `open` on. */
    struct mr_net_thread *thread;
    const struct mr_protocol *protocol;
    struct mr_acceptor *acceptor; /* NULL if it was dialled */
    bool framed;                  /* it is a WebSocket */
    bool secure;
    char address[MR_ADDRESS_SIZE];
    char *certified_name;

    /* The loop's thread alone uses the rest. */
    enum mr_stream_phase phase;
    void *context;
    bool owes_closed;   /* the protocol's `closed` is still to be called */
    bool expects_close; /* the deadline is mr_stream_expect_close's */
    bool counted; /* among the group's connections; an accepted stream that is not is refused */
    struct mr_list in_loop;
    struct mr_channel channel;
    struct mr_dial *dial;
    struct mr_websocket *websocket;
    struct event *readable, *writable, *timer;
    bool watching_reads, watching_writes;
    int64_t deadline; /* of the phase, or of the login; or MR_NEVER */
    int64_t beat_interval, max_silence;
    struct mr_input input;
    struct mr_frame frame;
    struct mr_holding holding;
    struct mr_output output;
    struct mr_attached attached;
};

/* Cheap enough for every read and write, and the same clock as libevent's timers. */
static inline int64_t mr_stream_now(void)
{
    return mr_clock_read_ms(CLOCK_MONOTONIC_COARSE);
}

/* Messages stop at this many unsent bytes. Hold the outbox's lock. */
static inline size_t mr_outbox_high_water(const struct mr_outbox *outbox)
{
    return MR_OUTBOX_LEAST_WATER + outbox->extra_room;
}

/* Whether the protocol may be called. */
static inline bool mr_stream_is_open(const struct mr_stream *stream)
{
    return stream->phase == MR_PHASE_OPEN &&
           !atomic_load_explicit(&stream->outbox.closing, memory_order_relaxed);
}

/* ---- net.c */

struct mr_net *mr_net_retain(struct mr_net *net);
void mr_net_release(struct mr_net *net);

/* ---- stream.c */

/* The one reference passes to the loop with the first mr_stream_post. NULL without memory. */
struct mr_stream *mr_stream_create(struct mr_net *net, const struct mr_protocol *protocol);
void mr_stream_set_address(struct mr_stream *stream, const struct sockaddr *address,
                           socklen_t size);

/* Makes the events for the channel's socket, or frees them and closes it. */
bool mr_stream_make_events(struct mr_stream *stream);
void mr_stream_close_socket(struct mr_stream *stream);

/* Each goes on to the next handshake that the stream needs, or opens it. */
void mr_stream_connected(struct mr_stream *stream);
void mr_stream_upgraded(struct mr_stream *stream);

/* Brings the socket's events in line with the state. It costs nothing if they are. */
void mr_stream_watch(struct mr_stream *stream);

/* Calls one of the protocol's optional calls, if the stream is open. */
void mr_stream_notify(struct mr_stream *stream, void (*call)(void *context));

/* Three ways to end, with mr_last_error as the reason: after a last error, a flush, or at once. */
void mr_stream_refuse(struct mr_stream *stream, mr_status status);
void mr_stream_finish(struct mr_stream *stream, mr_status status);
void mr_stream_fail(struct mr_stream *stream, mr_status status);

void mr_stream_report_closed(struct mr_stream *stream); /* if it only waited for the marks */
void mr_stream_flushed(struct mr_stream *stream);
void mr_stream_stop(struct mr_stream *stream);    /* because its loop does */
void mr_stream_dispose(struct mr_stream *stream); /* once nothing is left to send or to report */

/* ---- timing.c */

void mr_stream_set_deadline(struct mr_stream *stream, int64_t deadline);
void mr_timing_review(struct mr_stream *stream); /* sets the timer for whatever is due first */
void mr_timing_on_timer(evutil_socket_t none, short what, void *argument);

/* ---- outbox.c */

/* Has the loop look at the stream, even a closing one. */
void mr_stream_post(struct mr_stream *stream);
unsigned mr_stream_take_flags(struct mr_stream *stream); /* a wake is left until it is open */

void mr_outbox_set_unseen_locked(struct mr_stream *stream, size_t unseen);

/* Counts the outbox as holding `size` bytes, or its high-water mark if that is more. */
void mr_outbox_charge_locked(struct mr_stream *stream, size_t size);

/* ---- input.c */

bool mr_input_is_open(const struct mr_stream *stream); /* wanted, if memory allows */
bool mr_input_is_wanted(const struct mr_stream *stream);
void mr_input_read(struct mr_stream *stream);
void mr_input_catch_up(struct mr_stream *stream); /* does what is due without the socket's say */
void mr_input_free(struct mr_stream *stream);

/* ---- frames.c */

void mr_frame_charge(struct mr_stream *stream);       /* after the held input has changed */
void mr_frame_ask_for_room(struct mr_stream *stream); /* before a read, if anything is charged */
void mr_frame_end_claim(struct mr_stream *stream);    /* before an offer, and at the end */
void mr_frame_await_claim(struct mr_stream *stream);  /* after an offer, and at the end */
void mr_frame_review(struct mr_stream *stream);       /* at `review_at` */
size_t
mr_frame_read_size(const struct mr_stream *stream); /* the most that the next read may take */

/* ---- attached.c */

void mr_attached_add_locked(struct mr_stream *stream, struct mr_payload *payload);
void mr_attached_take_locked(struct mr_stream *stream); /* along with the outbox's chain */
void mr_attached_note_write(struct mr_stream *stream, size_t size);
void mr_attached_discard(struct mr_stream *stream); /* once the outbox is sealed */
void mr_attached_review(struct mr_stream *stream);  /* at `review_at` */

/* ---- holding.c */

/* Counts what the stream holds now. */
void mr_holding_count(struct mr_stream *stream);

/* Counts it at the end of an event, and may then close any of the thread's streams. */
void mr_holding_review(struct mr_stream *stream, bool has_moved);

/* ---- output.c */

void mr_output_free_buffers(struct mr_stream *stream); /* once its chain is written or dropped */
void mr_output_flush(struct mr_stream *stream);
/* Reports the marks that have left, and drops the rest and all that is appended later. */
void mr_output_discard(struct mr_stream *stream);
void mr_output_sweep(struct mr_net_thread *thread);

/* ---- acceptor.c */

const struct mr_acceptor_options *mr_acceptor_options(const struct mr_acceptor *acceptor);
const struct mr_net_account *mr_stream_account(const struct mr_stream *stream); /* or NULL */
void *mr_stream_service(const struct mr_stream *stream); /* of one that was accepted */
void mr_acceptor_release(struct mr_acceptor *acceptor);

/* Calls the protocol's `open`, unless the acceptor has closed. */
mr_status mr_acceptor_open_stream(struct mr_acceptor *acceptor, struct mr_stream *stream);

/* Refuses a stream that is past maxConnections. */
void mr_acceptor_refuse(struct mr_acceptor *acceptor, struct mr_stream *stream);

/* ---- dial.c */

void mr_dial_begin(struct mr_stream *stream);
void mr_dial_on_deadline(struct mr_stream *stream);
void mr_dial_on_writable(struct mr_stream *stream);
void mr_dial_free(struct mr_dial *dial); /* takes NULL too */

#endif
