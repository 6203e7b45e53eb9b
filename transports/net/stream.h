/*
 * A stream is one connection as a protocol sees it: bytes in, and an outbox. TLS and WebSocket lie
 * beneath it. It belongs to one loop, and only that loop's thread calls the protocol.
 */
#ifndef MR_NET_STREAM_H
#define MR_NET_STREAM_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "message/payload.h"
#include "net/chain.h"

struct mr_stream;

struct mr_intake {
    size_t consumed;
    size_t needed; /* bytes past those, without which another call is useless; 0: any more */
};

/*
 * Calls come one at a time and never from inside a call to the stream. No lock is held. Wakes are,
 * so inline lanes run after the return. Only `open`, `read` and `closed` are required.
 */
struct mr_protocol {
    /*
     * The handshakes are done. *context starts as the listener's `service` or the dial's `context`,
     * and what it is set to goes to the other calls. Failing closes the stream; `closed` then
     * follows only if it was dialled.
     */
    mr_status (*open)(struct mr_stream *stream, void **context);
    /*
     * The bytes may be changed in place. What is not consumed comes again, as it was left but at
     * another address, with more behind it. Refuse an oversized frame here: the stream holds
     * whatever is left over.
     */
    struct mr_intake (*read)(void *context, char *bytes, size_t size);
    /*
     * The peer will send no more, and all that it sent has been offered while reads were not
     * paused. Close the stream, now or after the last answers. NULL closes it now.
     */
    void (*end)(void *context);
    void (*wake)(void *context);    /* follows mr_stream_wake */
    void (*drained)(void *context); /* follows a false from mr_stream_unlock_paced */
    /*
     * The bytes before a mark have left. Of an owner's consecutive marks, only the last is given.
     */
    void (*sent)(void *context, uint64_t owner, uint64_t value);
    /* Whether the peer holds a message that it may settle only once its own frame is taken. */
    bool (*is_relaying)(void *context);
    /* Where the send goes that `start` begins, as the link names it; absent if that is unknown. */
    struct mr_text (*destination_of)(void *context, struct mr_text start,
                                     struct mr_buffer *scratch);
    void (*beat)(void *context); /* nothing was written for mr_stream_keep_alive's interval */
    /*
     * The stream is about to close, on a limit that the reason names: maxConnections (straight
     * after `open`), loginTimeout, memoryLimit, or silence. Write a last error. It is logged
     * already.
     */
    void (*refuse)(void *context, mr_status status, const char *reason);
    /*
     * The last call; what is in the outbox may still be on its way. MR_OK: mr_stream_close or
     * mr_stream_abort asked for it. Unless it is retained, the stream is gone on return.
     */
    void (*closed)(void *context, mr_status status, const char *reason);
    bool is_binary; /* over WebSocket, a frame is a binary message even if it could pass for text */
};

/* ---- From any thread, under any lock but the outbox's. All are harmless once it has closed. */

struct mr_stream *mr_stream_retain(struct mr_stream *stream);
void mr_stream_release(struct mr_stream *stream);

/*
 * Locks the outbox, which is an innermost lock, and returns the buffer to append whole frames to.
 * Never change what was there. If an append fails, carry on: the unlock closes the stream.
 */
struct mr_buffer *mr_stream_lock(struct mr_stream *stream);

/* With the lock: appends bytes that lie in the payload, by reference if they are many. */
void mr_stream_attach(struct mr_stream *stream, struct mr_payload *payload, struct mr_text bytes);

/* The same for a rendering of the payload that is yet to begin, and gives `size` bytes. */
void mr_stream_attach_rendering(struct mr_stream *stream, struct mr_payload *payload,
                                struct mr_rendering rendering, size_t size);

/* With the lock: a frame ends here, and so does a WebSocket message. An unlock implies it. */
void mr_stream_end_frame(struct mr_stream *stream);

/*
 * With the lock: asks for `sent` once the kernel has transmitted all that was appended so far.
 * Neither number may be 0, and bytes must have been appended since the lock was taken.
 * Having written it is not enough, since a reset discards what the kernel still holds.
 */
void mr_stream_mark(struct mr_stream *stream, uint64_t owner, uint64_t value);

/* Unlocks after replies. If they pile up unread, an accepted stream stops reading too. */
void mr_stream_unlock(struct mr_stream *stream);

/* Unlocks after messages. All were taken, but false means: write no more until `drained`. */
bool mr_stream_unlock_paced(struct mr_stream *stream);

/* Unlocks after the last frame, and closes as mr_stream_close does. No other frame can follow. */
void mr_stream_unlock_and_close(struct mr_stream *stream);

/* Locks, appends one reply and unlocks. */
void mr_stream_write(struct mr_stream *stream, struct mr_text frame);

/* Asks for a call of `wake` soon. Several requests may share one. */
void mr_stream_wake(struct mr_stream *stream);

/*
 * Only `sent` and `closed` follow, and later appends are dropped. What is in the outbox is still
 * sent, for a bounded time, and input is discarded meanwhile so that no reset overtakes it.
 * `closed` waits for the marks, so a mark that was not reported by then never will be.
 */
void mr_stream_close(struct mr_stream *stream);

/* Closes as mr_stream_close does, but drops the outbox. */
void mr_stream_abort(struct mr_stream *stream);

/* How many ms ago the peer last took part of a large message in good time; or MR_NEVER. */
int64_t mr_stream_since_large_write(const struct mr_stream *stream);

/* The peer's "HOST:PORT" and its verified certificate's common name, fixed from `open` on. */
const char *mr_stream_address(const struct mr_stream *stream);
const char *mr_stream_certified_name(const struct mr_stream *stream); /* or NULL */

/* ---- Only on the stream's loop. */

/* The listener's `protocol_options`. Only in `open`, since they may go with the listener. */
const void *mr_stream_protocol_options(const struct mr_stream *stream);

/*
 * Only in `read`, for a frame that takes `size` bytes once it is decoded: counts it so until `read`
 * returns. On MR_EBUSY leave the frame unconsumed, and it is offered again when there is room.
 */
mr_status mr_stream_claim_room(struct mr_stream *stream, size_t size);

/*
 * Only in `read`, to cut long work short: what is left unconsumed is offered again once the loop's
 * other streams have had a turn, and nothing is read meanwhile. Within a frame, the room that was
 * claimed for it stays counted until then.
 */
void mr_stream_yield(struct mr_stream *stream);
void mr_stream_yield_in_frame(struct mr_stream *stream);

/* No `read` or `end` comes during a pause. Pauses do not nest. Resuming offers the rest again. */
void mr_stream_pause(struct mr_stream *stream);
void mr_stream_resume(struct mr_stream *stream);

/* Stops the listener's loginTimeout, and counts the stream as a connection that lasts. */
void mr_stream_logged_in(struct mr_stream *stream);

/* Stops the wait that mr_stream_expect_close began. */
void mr_stream_clear_deadline(struct mr_stream *stream);

/* The value of the owner's last mark that is yet to be reported, or 0. Owner 0 means any owner. */
uint64_t mr_stream_last_mark(struct mr_stream *stream, uint64_t owner);

/* For a protocol that waits for its marks before it closes: fails the stream if they take long. */
void mr_stream_expect_close(struct mr_stream *stream);

/*
 * Asks for `beat` after `interval` without a write, and for `refuse` with MR_ETIMEDOUT after
 * `max_silence` without input, not counting time while reads are paused. 0 turns either off.
 */
void mr_stream_keep_alive(struct mr_stream *stream, int64_t interval, int64_t max_silence);

#endif
