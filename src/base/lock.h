/*
 * A mutex whose uncontended case is inline and can be biased, for the locks that every message
 * takes. With pthread's they were a quarter of a straight-through send. It sleeps and never spins.
 * Zero is a free lock, and none needs destroying.
 */
#ifndef MR_BASE_LOCK_H
#define MR_BASE_LOCK_H

#include "base/biased.h"

/* So that ThreadSanitizer checks the order of these locks too. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define MR_TELL_TSAN(what, ...) __tsan_mutex_##what(__VA_ARGS__)
#else
#define MR_TELL_TSAN(what, ...) (void)0
#endif

enum {
    MR_LOCK_FREE,
    MR_LOCK_HELD,
    MR_LOCK_WANTED = 1 << (32 - MR_SEAT_BITS) /* held, and someone may be asleep */
};

struct mr_lock {
    struct mr_biased state;
};

__attribute__((cold)) void mr_lock_await(struct mr_lock *lock);
__attribute__((cold)) void mr_lock_wake_one(struct mr_lock *lock);

static inline void mr_lock(struct mr_lock *lock)
{
    MR_TELL_TSAN(pre_lock, lock, 0);
    if (!mr_biased_replace(&lock->state, MR_LOCK_FREE, MR_LOCK_HELD))
        mr_lock_await(lock);
    MR_TELL_TSAN(post_lock, lock, 0, 0);
}

static inline void mr_unlock(struct mr_lock *lock)
{
    MR_TELL_TSAN(pre_unlock, lock, 0);
    if (mr_biased_exchange(&lock->state, MR_LOCK_FREE) == MR_LOCK_WANTED)
        mr_lock_wake_one(lock);
    MR_TELL_TSAN(post_unlock, lock, 0);
}

#endif
