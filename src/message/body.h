/* A counted body that several payloads and messages share, so that passing it on copies nothing. */
#ifndef MR_MESSAGE_BODY_H
#define MR_MESSAGE_BODY_H

#include <stdatomic.h>

#include "base/text.h"

enum {
    MR_SHARED_BODY_SIZE = 16 << 10, /* a smaller body is copied: it costs little either way */
    MR_LARGE_SIZE = 1 << 20, /* of a large message, which may take a healthy reader a while */
    MR_HUGE_SIZE = 4 << 20 /* of a huge message, which must not be in memory twice, even briefly */
};

struct mr_body {
    atomic_uint references;
    /* The first broker to hold it charges it once, for this many payloads. Any other, for each. */
    atomic_uint holders;
    _Atomic(const void *) account;
    struct mr_text bytes;                      /* a NUL follows them */
    void (*dispose)(void *bytes, void *owner); /* or NULL; runs on whichever thread releases last */
    void *owner;
    atomic_size_t java_size; /* mr_java_modified_size of the bytes, once known; until then 0 */
};

/* Each gives the one reference, or NULL without memory. */
struct mr_body *mr_body_copy(struct mr_text bytes);
struct mr_body *mr_body_adopt(struct mr_text bytes, void (*dispose)(void *, void *), void *owner);

/* Copies the bytes, and spoils them as it goes: see mr_spoil. */
struct mr_body *mr_body_move(struct mr_text bytes);

static inline struct mr_body *mr_body_retain(struct mr_body *body)
{
    atomic_fetch_add_explicit(&body->references, 1, memory_order_relaxed);
    return body;
}

/* Takes NULL too. */
void mr_body_release(struct mr_body *body);

#endif
