/* Gives back the memory of input as it is used up, so that a huge copy never has both in memory. */
#ifndef MR_BASE_SPOIL_H
#define MR_BASE_SPOIL_H

#include <stdint.h>
#include <sys/mman.h>

enum {
    MR_SPOIL_STEP = 256 << 10 /* a multiple of any page size */
};

/*
 * Frees the aligned steps that lie wholly between *from and `to`, and moves *from past them. They
 * stay mapped, but their bytes are lost.
 */
static inline void mr_spoil(const char **from, const char *to)
{
    size_t size = (size_t)(to - *from), skipped = -(uintptr_t)*from % MR_SPOIL_STEP;
    if (size < skipped + MR_SPOIL_STEP)
        return;
    size = (size - skipped) / MR_SPOIL_STEP * MR_SPOIL_STEP;
    (void)madvise((void *)(*from + skipped), size, MADV_DONTNEED);
    *from += skipped + size;
}

#endif
