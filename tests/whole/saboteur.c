#include "whole/saboteur.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

enum {
    FRAMES = 7, /* that tell two paths to a call apart, the saboteur's own included */
    PATHS = 1 << 22
};

/* Relaxed where all calls pass, so that the saboteur hides no race from ThreadSanitizer. */
static _Atomic(enum victim) armed;
static atomic_long countdown;
static _Atomic(const char *) struck;
static atomic_bool tried[PATHS]; /* by the hash of a path */
static struct plan plan;         /* fixed while it is armed */

static size_t path_here(void)
{
    void *frames[FRAMES];
    uint64_t hash = 0;
    for (int i = backtrace(frames, FRAMES); i-- > 0;)
        hash = (hash ^ (uintptr_t)frames[i]) * UINT64_C(0x9E3779B97F4A7C15);
    return (size_t)(hash >> 32) % PATHS;
}

static bool strikes(enum victim victim, const char *name, int error)
{
    if (atomic_load_explicit(&armed, memory_order_relaxed) != victim)
        return false;
    size_t path = plan.by_path ? path_here() : 0;
    if (plan.by_path && (path % SHARES != (size_t)plan.share ||
                         atomic_load_explicit(&tried[path], memory_order_relaxed)))
        return false;
    if (atomic_fetch_sub_explicit(&countdown, 1, memory_order_relaxed) != 0)
        return false;
    tried[path] = true;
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

/* SQLite goes on after a short write, so the disk can fill up at any block of a large one. */
static ssize_t write_at(int descriptor, const void *bytes, size_t size, off64_t offset)
{
    enum {
        BLOCK = 4096
    };
    size = size < BLOCK ? size : BLOCK;
    return strikes(DISK, "pwrite", ENOSPC) ? -1 : pwrite64(descriptor, bytes, size, offset);
}

void saboteur_arm(const struct plan *wanted, long run)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pwrite64", (sqlite3_syscall_ptr)write_at);
    struck = NULL;
    plan = *wanted;
    countdown = plan.by_path ? 0 : run * SHARES + plan.share;
    armed = plan.victim;
}

void saboteur_disarm(void)
{
    armed = NOBODY;
}

const char *saboteur_struck(void)
{
    return struck;
}
