/* Starting the library's threads, and what each kind of thread may be borrowed for. */
#ifndef MR_BASE_THREAD_H
#define MR_BASE_THREAD_H

#include <millrace/status.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* For small variables on a message's path: reached without a call, even in the shared library. */
#ifdef __GLIBC__
#define MR_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else /* musl's dlopen refuses a library with that model */
#define MR_THREAD_LOCAL _Thread_local
#endif

enum {
    MR_THREAD_NAME_SIZE = 16
};

enum mr_thread_role {
    MR_THREAD_GENERAL, /* the application's, a pool's or a session's: may run anything */
    MR_THREAD_NETWORK, /* runs lanes that ask to be inline, but never a saturated pool's work */
    MR_THREAD_SERVICE  /* the store's or the timers': runs no lane at all */
};

/* Starts a named thread with every signal blocked. The name is cut to the system's 15 bytes. */
mr_status mr_thread_start(pthread_t *thread, const char *name, enum mr_thread_role role,
                          void (*run)(void *), void *argument);

extern MR_THREAD_LOCAL enum mr_thread_role mr_this_role; /* set when the thread starts */

static inline enum mr_thread_role mr_thread_role(void)
{
    return mr_this_role;
}

/* Makes a condition whose deadlines are on the steady clock. */
void mr_steady_cond_init(pthread_cond_t *condition);

/* Waits once. `deadline` is on the condition's clock, or MR_NEVER. False if it has passed. */
bool mr_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline);

#endif
