#include "whole/heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Atomic int64_t now, peak;

int64_t heap_now(void)
{
    return now;
}

int64_t heap_peak(void)
{
    return peak;
}

static int64_t size_of(void *block)
{
    return block ? (int64_t)(malloc_usable_size(block) + sizeof(size_t)) : 0;
}

static void *count(void *block)
{
    int64_t size = size_of(block), total = atomic_fetch_add(&now, size) + size, highest = peak;
    while (total > highest && !atomic_compare_exchange_weak(&peak, &highest, total))
        continue;
    return block;
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker chooses these names */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return count(__real_malloc(size));
}

WRAP(void *, calloc, size_t items, size_t size)
{
    return count(__real_calloc(items, size));
}

WRAP(void *, realloc, void *block, size_t size)
{
    now -= size_of(block);
    return count(__real_realloc(block, size));
}

WRAP(void *, reallocarray, void *block, size_t items, size_t size)
{
    return __wrap_realloc(block, items * size);
}

WRAP(char *, strdup, const char *text)
{
    return count(__real_strdup(text));
}

WRAP(char *, strndup, const char *text, size_t size)
{
    return count(__real_strndup(text, size));
}

WRAP(void, free, void *block)
{
    now -= size_of(block);
    __real_free(block);
}

/* Payloads that are kept for reuse have a fixed bound of their own, which would blur the count. */
WRAP(void *, mr_recycle_take, size_t size)
{
    return __wrap_malloc((size + 63) / 64 * 64);
}

WRAP(void, mr_recycle_give, void *block, size_t size)
{
    (void)size;
    __wrap_free(block);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */
