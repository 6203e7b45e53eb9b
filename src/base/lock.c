#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel watches the word's upper half, which has no seat in it and is 1 only when WANTED. */
static void *futex_of(struct mr_lock *lock)
{
    return (char *)&lock->state +
           (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? sizeof(uint32_t) : 0);
}

/* Whoever has waited takes it as WANTED, since it cannot know whether others still sleep. */
void mr_lock_await(struct mr_lock *lock)
{
    int error = errno; /* kept, as pthread's mutex keeps it */
    while (mr_biased_exchange(&lock->state, MR_LOCK_WANTED) != MR_LOCK_FREE)
        syscall(SYS_futex, futex_of(lock), FUTEX_WAIT_PRIVATE, 1, NULL);
    errno = error;
}

/* The lock may be freed by now. The kernel only uses its address, so that is harmless. */
void mr_lock_wake_one(struct mr_lock *lock)
{
    syscall(SYS_futex, futex_of(lock), FUTEX_WAKE_PRIVATE, 1);
}
