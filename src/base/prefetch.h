/* Asks for memory ahead of its use, since a line that another processor has takes long to come. */
#ifndef MR_BASE_PREFETCH_H
#define MR_BASE_PREFETCH_H

enum {
    MR_CACHE_LINE = 64
};

/* Compilers make x86's instruction for this only with -march, though every x86-64 accepts it. */
static inline void mr_prefetch_to_write(const void *memory)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(memory));
#else
    __builtin_prefetch(memory, 1);
#endif
}

#endif
