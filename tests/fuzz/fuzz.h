/* What libFuzzer calls, and how a target reports a broken rule. scripts/fuzz runs them. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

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

#endif
