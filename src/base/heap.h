/* Gives the allocator's free pages back to the system. */
#ifndef MR_BASE_HEAP_H
#define MR_BASE_HEAP_H

#include <malloc.h>

/* Locks the allocator meanwhile. Only glibc's keeps free pages in the middle of its heap. */
static inline void mr_heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#endif
