/*
 * An atomic word that can be biased to one thread, which then changes it with plain loads and
 * stores. A straight-through send changes six words that no other thread is using, and their locked
 * instructions were half of its time.
 *
 * Any other thread revokes the bias before it so much as reads the word, so whoever uses the word
 * finds every operation on it sequentially consistent. To those who do not, none is a fence.
 * Revoking takes some microseconds, so a bias is granted seldom.
 */
#ifndef MR_BASE_BIASED_H
#define MR_BASE_BIASED_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/thread.h"

enum {
    MR_SEAT_BITS = 8
};

/* The value, which must fit in 56 bits. Zero is a word that holds 0 and has no bias. */
struct mr_biased {
    _Atomic uint64_t bits; /* below the value: the seat of the thread that has the bias, or 0 */
};

#define MR_BIASED(value) ((struct mr_biased){(uint64_t)(value) << MR_SEAT_BITS})

/* One thread's part. Visible only so that the functions below can be inline. */
struct mr_bias {
    _Atomic uint8_t key;    /* its seat; it matches no word before that, or during a revocation */
    atomic_bool is_writing; /* it may be between a plain load and its store */

    /* The thread's own. */
    uint8_t seat;
    bool is_exiting;
    unsigned grants, until_grant;
};

extern MR_THREAD_LOCAL struct mr_bias mr_bias;

/* Until this is called no bias is granted. The first call may wait some milliseconds. */
void mr_bias_allow(void);

/* Biases the next few words that this thread changes. */
__attribute__((cold)) void mr_bias_grant(void);

/* Call for each piece of work that a bias would have made faster. Now and then it grants one. */
static inline void mr_bias_earn(void)
{
    if (--mr_bias.until_grant == 0)
        mr_bias_grant();
}

/* The same operations where the key does not match. Each ends the write first. */
uint64_t mr_biased_load_shared(struct mr_biased *word);
uint64_t mr_biased_add_shared(struct mr_biased *word, int64_t change);
uint64_t mr_biased_exchange_shared(struct mr_biased *word, uint64_t value);
bool mr_biased_replace_shared(struct mr_biased *word, uint64_t expected, uint64_t value);

static inline uint8_t mr_seat_in(uint64_t bits)
{
    return (uint8_t)bits;
}

/* Returns the thread's key. A word that has it is the thread's alone until mr_bias_end_write. */
static inline uint8_t mr_bias_begin_write(void)
{
    atomic_store_explicit(&mr_bias.is_writing, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst); /* whoever revokes makes this a real fence */
    return atomic_load_explicit(&mr_bias.key, memory_order_acquire);
}

static inline void mr_bias_end_write(void)
{
    atomic_store_explicit(&mr_bias.is_writing, false, memory_order_release);
}

static inline uint64_t mr_biased_load(struct mr_biased *word)
{
    uint64_t bits = word->bits;
    bool is_current = mr_seat_in(bits) == mr_bias.seat || mr_seat_in(bits) == 0;
    return __builtin_expect(is_current, 1) ? bits >> MR_SEAT_BITS : mr_biased_load_shared(word);
}

/* Returns the value before. */
static inline uint64_t mr_biased_add(struct mr_biased *word, int64_t change)
{
    uint8_t key = mr_bias_begin_write();
    uint64_t bits = atomic_load_explicit(&word->bits, memory_order_relaxed);
    if (__builtin_expect(mr_seat_in(bits) != key, 0))
        return mr_biased_add_shared(word, change);
    atomic_store_explicit(&word->bits, bits + ((uint64_t)change << MR_SEAT_BITS),
                          memory_order_release);
    mr_bias_end_write();
    return bits >> MR_SEAT_BITS;
}

/* Returns the value before. */
static inline uint64_t mr_biased_exchange(struct mr_biased *word, uint64_t value)
{
    uint8_t key = mr_bias_begin_write();
    uint64_t bits = atomic_load_explicit(&word->bits, memory_order_relaxed);
    if (__builtin_expect(mr_seat_in(bits) != key, 0))
        return mr_biased_exchange_shared(word, value);
    atomic_store_explicit(&word->bits, (value << MR_SEAT_BITS) + key, memory_order_release);
    mr_bias_end_write();
    return bits >> MR_SEAT_BITS;
}

/* Sets the value only if it is the expected one. */
static inline bool mr_biased_replace(struct mr_biased *word, uint64_t expected, uint64_t value)
{
    uint8_t key = mr_bias_begin_write();
    uint64_t bits = atomic_load_explicit(&word->bits, memory_order_relaxed);
    if (__builtin_expect(bits != (expected << MR_SEAT_BITS) + key, 0))
        return mr_biased_replace_shared(word, expected, value);
    atomic_store_explicit(&word->bits, bits + ((value - expected) << MR_SEAT_BITS),
                          memory_order_release);
    mr_bias_end_write();
    return true;
}

#endif
