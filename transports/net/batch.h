/*
 * Output in the making: small things copied end to end, and notes of what goes between them. So a
 * run of small frames is one piece for the kernel, and a large body is never copied. Zero is empty.
 */
#ifndef MR_NET_BATCH_H
#define MR_NET_BATCH_H

#include "base/buffer.h"
#include "message/payload.h"

struct mr_insert {
    size_t offset;              /* in the copied bytes */
    struct mr_payload *payload; /* holds `bytes`; NULL marks the end of a frame instead */
    struct mr_text bytes;
};

struct mr_batch {
    struct mr_buffer bytes;
    struct mr_buffer inserts; /* struct mr_insert, in order */
    size_t attached;          /* the size of all that they refer to */
};

static inline size_t mr_batch_size(const struct mr_batch *batch)
{
    return batch->bytes.size + batch->attached;
}

/* Whether any addition was lost for want of memory. */
static inline bool mr_batch_failed(const struct mr_batch *batch)
{
    return batch->bytes.failed || batch->inserts.failed;
}

static inline void mr_batch_swap(struct mr_batch *a, struct mr_batch *b)
{
    struct mr_batch was_a = *a;
    *a = *b;
    *b = was_a;
}

/* Retains the payload. */
void mr_batch_attach(struct mr_batch *batch, struct mr_payload *payload, struct mr_text bytes);

/* Does nothing if the frame would be empty. */
void mr_batch_end_frame(struct mr_batch *batch);

/* Both release the payloads. Clearing keeps the buffers. */
void mr_batch_clear(struct mr_batch *batch);
void mr_batch_free(struct mr_batch *batch);

/* Zero is the start. */
struct mr_batch_cursor {
    size_t offset, insert;
};

/* Gives the next piece and moves past it. An empty piece is the end of a frame. */
bool mr_batch_next(const struct mr_batch *batch, struct mr_batch_cursor *cursor,
                   struct mr_insert *piece);

#endif
