/* The broker's rising numbers, for messages, connections and stored queues. */
#ifndef MR_BROKER_JOURNAL_SEQUENCE_H
#define MR_BROKER_JOURNAL_SEQUENCE_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct mr_sequence {
    int64_t first; /* fixed once the broker has started */
    _Atomic uint64_t taken;
};

/* Takes `count` numbers, and returns the first. */
static inline int64_t mr_sequence_take(struct mr_sequence *sequence, size_t count)
{
    return sequence->first + (int64_t)atomic_fetch_add(&sequence->taken, count);
}

/* The number that would be taken next. */
static inline int64_t mr_sequence_peek(struct mr_sequence *sequence)
{
    return sequence->first + (int64_t)sequence->taken;
}

#endif
