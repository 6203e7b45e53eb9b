/*
 * Pending output: small bytes copied end to end, with references to large ones between. So a
 * series of small frames is one piece for the kernel, and a large body is never copied. Zero is
 * empty.
 */
#ifndef MR_NET_CHAIN_H
#define MR_NET_CHAIN_H

#include "base/buffer.h"
#include "message/rendering.h"

struct mr_chain_piece {
    size_t offset;              /* in the copied bytes */
    struct mr_payload *payload; /* holds `bytes`; NULL marks the end of a frame instead */
    struct mr_text bytes;
    size_t size; /* on the wire */
    mr_rendering_step
        *step; /* or NULL; with `options`, starts a rendering whose `rest` is `bytes` */
    unsigned options;
};

static inline struct mr_rendering mr_chain_rendering(const struct mr_chain_piece *piece)
{
    return (struct mr_rendering){piece->step, piece->payload, piece->bytes,
                                 .options = piece->options};
}

struct mr_chain {
    struct mr_buffer bytes;
    struct mr_buffer inserts; /* struct mr_chain_piece, in order */
    size_t attached;          /* the size of all that they refer to */
};

static inline size_t mr_chain_size(const struct mr_chain *chain)
{
    return chain->bytes.size + chain->attached;
}

/* Whether any addition was lost for want of memory. */
static inline bool mr_chain_failed(const struct mr_chain *chain)
{
    return chain->bytes.failed || chain->inserts.failed;
}

static inline void mr_chain_swap(struct mr_chain *a, struct mr_chain *b)
{
    struct mr_chain was_a = *a;
    *a = *b;
    *b = was_a;
}

/* Adds a piece, whatever its offset, at the end. Retains its payload. */
void mr_chain_attach(struct mr_chain *chain, struct mr_chain_piece piece);

/* Does nothing if the frame would be empty. */
void mr_chain_end_frame(struct mr_chain *chain);

/* Clearing and freeing release the payloads. Clearing keeps the buffers. */
void mr_chain_clear(struct mr_chain *chain);
void mr_chain_free(struct mr_chain *chain);

/* A position in a chain. Zero is the start. */
struct mr_chain_cursor {
    size_t offset, insert;
};

/* Gives the next piece and moves past it. A piece of size 0 is the end of a frame. */
bool mr_chain_next(const struct mr_chain *chain, struct mr_chain_cursor *cursor,
                   struct mr_chain_piece *piece);

#endif
