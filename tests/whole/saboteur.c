#include "whole/saboteur.h"

#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <unistd.h>

static _Atomic(enum victim) armed;
static atomic_long countdown;
static _Atomic(const char *) struck;

/* Relaxed, so that counting hides no race from ThreadSanitizer. */
static bool strikes(enum victim victim, const char *name, int error)
{
    if (atomic_load_explicit(&armed, memory_order_relaxed) != victim ||
        atomic_fetch_sub_explicit(&countdown, 1, memory_order_relaxed) != 0)
        return false;
    struck = name;
    errno = error;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)                                           \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type wrap_##name parameters __asm__("__wrap_" #name);                                          \
    type wrap_##name parameters                                                                    \
    {                                                                                              \
        return strikes(RESOURCES, #name, ENOMEM) ? (failure) : real_##name arguments;              \
    }

typedef int comparison(const void *, const void *);

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t size), (text, size))
WRAP(void *, tsearch, NULL, (const void *key, void **root, comparison *compare),
     (key, root, compare))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))

/* These two take the place of the C library's. No power fails here, so they can save the time. */
__attribute__((visibility("default"))) int fsync(int fd)
{
    (void)fd;
    return strikes(DISK, "fsync", EIO) ? -1 : 0;
}

__attribute__((visibility("default"))) int fdatasync(int fildes)
{
    return fsync(fildes);
}

static ssize_t write_at(int descriptor, const void *bytes, size_t size, off64_t offset)
{
    return strikes(DISK, "pwrite", ENOSPC) ? -1 : pwrite64(descriptor, bytes, size, offset);
}

void saboteur_arm(enum victim victim, long spared)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pwrite64", (sqlite3_syscall_ptr)write_at);
    struck = NULL;
    countdown = spared;
    armed = victim;
}

void saboteur_disarm(void)
{
    armed = NOBODY;
}

const char *saboteur_struck(void)
{
    return struck;
}
