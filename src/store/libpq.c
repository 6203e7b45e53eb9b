#include "store/libpq.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "base/error.h"

#define ENTRY(name) {#name, &mr_libpq.name},

struct mr_libpq mr_libpq;

static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_loaded; /* guarded by load_lock */

/* The library stays for good, as one that was linked would. */
static bool load_locked(void)
{
    static const struct {
        const char *name;
        void *pointer;
    } functions[] = {MR_LIBPQ_FUNCTIONS(ENTRY)};

    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    bool found = library;
    for (size_t i = 0; found && i < sizeof functions / sizeof *functions; i++) {
        void *function = dlsym(library, functions[i].name);
        memcpy(functions[i].pointer, &function, sizeof function);
        found = function;
    }
    return found;
}

mr_status mr_libpq_load(void)
{
    pthread_mutex_lock(&load_lock);
    bool loaded = is_loaded = is_loaded || load_locked();
    pthread_mutex_unlock(&load_lock);
    return loaded ? MR_OK
                  : mr_fail(MR_EUNSUPPORTED, "the PostgreSQL store needs libpq 14 or later: %s",
                            dlerror());
}
