/* Seeded random numbers for property tests, the same on every system. */
#ifndef TESTS_MESSAGE_RANDOM_H
#define TESTS_MESSAGE_RANDOM_H

#include <stdint.h>

/* From 0 to bound - 1. */
static inline unsigned random_below(uint64_t *state, unsigned bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(*state >> 33) % bound;
}

#endif
