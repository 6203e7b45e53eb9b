/* Finds the bytes that end a header or need an escape, sixteen at a time. */
#ifndef MR_STOMP_CODEC_SCAN_H
#define MR_STOMP_CODEC_SCAN_H

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/text.h"

/* A backslash, a control character up to a return, or `also`. Takes one byte or a block. */
#define MR_STOMP_IS_SPECIAL(bytes, also)                                                           \
    (((bytes) <= '\r') | ((bytes) == '\\') | ((bytes) == (also)))

typedef unsigned char mr_stomp_block __attribute__((vector_size(16)));

static inline mr_stomp_block mr_stomp_block_at(const void *bytes)
{
    mr_stomp_block block;
    memcpy(&block, bytes, sizeof block);
    return block;
}

/* A bit for each special byte, the first lowest. */
static inline unsigned mr_stomp_specials(mr_stomp_block block, unsigned char also)
{
    block = (mr_stomp_block)MR_STOMP_IS_SPECIAL(block, also);
#ifdef __SSE2__
    return (unsigned)_mm_movemask_epi8((__m128i)block);
#else
    /* Each byte keeps a different bit, and the multiplication adds them up in the top byte. */
    const uint64_t bits = 0x8040201008040201, sum = 0x0101010101010101;
    uint64_t halves[2];
    memcpy(halves, &block, sizeof halves);
    return (unsigned)((le64toh(halves[0]) & bits) * sum >> 56 |
                      (le64toh(halves[1]) & bits) * sum >> 56 << 8);
#endif
}

/* The index of the first special byte from `at` on, or the text's size. */
static inline size_t mr_stomp_next_special(struct mr_text text, size_t at, unsigned char also)
{
    for (; text.size - at >= sizeof(mr_stomp_block); at += sizeof(mr_stomp_block)) {
        unsigned specials = mr_stomp_specials(mr_stomp_block_at(text.data + at), also);
        if (specials)
            return at + (unsigned)__builtin_ctz(specials);
    }
    while (at < text.size && !MR_STOMP_IS_SPECIAL((unsigned char)text.data[at], also))
        at++;
    return at;
}

#endif
