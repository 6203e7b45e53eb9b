/* What libFuzzer calls, and how a target reports a broken rule. scripts/fuzz runs them. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "message/rendering.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

/* A copy of exactly that size and a NUL, to be freed, so that reading past it is noticed. */
static inline char *fuzz_copy(struct mr_text text)
{
    char *copy = malloc(text.size + 1);
    require(copy);
    if (text.size)
        memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return copy;
}

/* A rendering must add to its start what gives the same bytes as writing them at once. Frees it. */
static inline void fuzz_require_same(struct mr_buffer *start, struct mr_rendering rest,
                                     struct mr_text whole)
{
    require(start->size + mr_rendering_size(rest, start) == whole.size);
    while (rest.step)
        rest.step(start, &rest);
    require(mr_text_equal(mr_buffer_text(start), whole));
    mr_buffer_free(start);
}

#endif
