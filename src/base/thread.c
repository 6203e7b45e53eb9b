/*
 * A thread inherits its creator's signal mask, so signals are blocked around the creation: there is
 * then no moment at which one of the application's handlers could run on a thread of ours.
 */
#include "base/thread.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    LEAST_STACK = 2 << 20 /* musl's default of 128 KiB is too little for nested listeners */
};

struct launch {
    char name[MR_THREAD_NAME_SIZE];
    enum mr_thread_role role;
    void (*run)(void *);
    void *argument;
};

MR_THREAD_LOCAL enum mr_thread_role mr_this_role = MR_THREAD_GENERAL;

static void *thread_main(void *argument)
{
    struct launch launch = *(struct launch *)argument;
    free(argument);
    pthread_setname_np(pthread_self(), launch.name);
    mr_this_role = launch.role;
    launch.run(launch.argument);
    return NULL;
}

mr_status mr_thread_start(pthread_t *thread, const char *name, enum mr_thread_role role,
                          void (*run)(void *), void *argument)
{
    struct launch *launch = malloc(sizeof *launch);
    if (!launch)
        return mr_out_of_memory();
    *launch = (struct launch){.role = role, .run = run, .argument = argument};
    memcpy(launch->name, name, strnlen(name, sizeof launch->name - 1));

    pthread_attr_t attributes;
    size_t stack = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    if (stack < LEAST_STACK)
        pthread_attr_setstacksize(&attributes, LEAST_STACK);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, thread_main, launch);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error) {
        free(launch);
        return mr_fail(MR_ENOMEM, "cannot start the thread %s: %s", name, strerror(error));
    }
    return MR_OK;
}

void mr_steady_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool mr_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline)
{
    if (deadline == MR_NEVER)
        return pthread_cond_wait(condition, lock) == 0;
    struct timespec time = mr_timespec_of(deadline);
    return pthread_cond_timedwait(condition, lock, &time) == 0;
}
