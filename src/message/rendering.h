/*
 * A part of a payload in a protocol's form, which is made a little at a time as a socket takes it.
 * So a consumer costs no copy of long headers, or of a body that needs converting. The same steps
 * always give the same bytes, which is how their size can be known beforehand.
 */
#ifndef MR_MESSAGE_RENDERING_H
#define MR_MESSAGE_RENDERING_H

#include "message/payload.h"

enum {
    MR_RENDERING_SLICE = 1 << 10 /* the most text that one step takes */
};

struct mr_rendering;

/* Appends up to a few slices, cut between characters, and moves on even if memory ran out. */
typedef void mr_rendering_step(struct mr_buffer *to, struct mr_rendering *rendering);

/* A caller sets up to the first four members. All texts lie in the payload. */
struct mr_rendering {
    mr_rendering_step *step; /* the next one, or NULL at the end */
    const struct mr_payload *payload;
    struct mr_text rest; /* what is yet to be begun */
    unsigned options;    /* this and `stage` are for the steps to define */
    unsigned stage;
    struct mr_text text; /* what is left of the name or value that is being written */
};

/* Shorter headers are faster to copy for each consumer, and cost little. */
static inline bool mr_payload_has_long_headers(const struct mr_payload *payload)
{
    size_t native = payload->starts[MR_FIELD_NATIVE + 1] - payload->starts[MR_FIELD_NATIVE];
    return __builtin_expect(payload->starts[MR_FIELD_BODY] - native > MR_SHARED_BODY_SIZE, 0);
}

/* Takes the next slice off the text. */
static inline struct mr_text mr_rendering_take(struct mr_text *text)
{
    struct mr_text slice = mr_text_cut(*text, MR_RENDERING_SLICE);
    if (slice.size)
        *text = mr_text_after(*text, slice.size);
    return slice;
}

/* Appends the next slice of `text` as it is. At its end, `next` becomes the step. */
static inline void mr_rendering_copy(struct mr_buffer *to, struct mr_rendering *rendering,
                                     mr_rendering_step *next)
{
    struct mr_text slice = mr_rendering_take(&rendering->text);
    mr_buffer_append(to, slice.data, slice.size);
    if (rendering->text.size == 0)
        rendering->step = next;
}

/* The size of all that it gives. It works in the room past the buffer's end, which may fail. */
static inline size_t mr_rendering_size(struct mr_rendering rendering, struct mr_buffer *room)
{
    size_t size = 0;
    for (size_t start = room->size; rendering.step; room->size = start) {
        rendering.step(room, &rendering);
        size += room->size - start;
    }
    return size;
}

#endif
