/*
 * Executors (thread pools), the tree that finds one by a dotted id, and the interface by which a
 * session runs its listeners on any pool at all.
 *
 * Options are written as in a URI, "corePoolSize=4&queueSize=0":
 *
 *   corePoolSize     8    threads that are kept while idle
 *   maximumPoolSize  32   or -1 for no bound
 *   queueSize        256  or -1 for no bound; 0 hands a task straight to an idle thread
 *   keepAliveTime    60s  how long a thread above the core may idle
 *
 * If only one of the first two is named, the other gives way so that the core fits the maximum.
 *
 * A new task meets these rules in order:
 *
 *   1. Fewer threads than corePoolSize, or none at all: start one.
 *   2. A thread is idle, or fewer tasks are queued than queueSize: hand it over or queue it.
 *   3. Fewer threads than maximumPoolSize: start one.
 *   4. Otherwise the calling thread runs it.
 */
#ifndef MILLRACE_EXECUTOR_H
#define MILLRACE_EXECUTOR_H

#include <millrace/settings.h>
#include <millrace/status.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mr_executor mr_executor;
typedef struct mr_pools mr_pools;

typedef void mr_task_fn(void *argument);

/**
 * Makes an executor whose threads are named after `name`. It starts none until there is work.
 * `options` may be NULL.
 *
 * Threads:   call from any thread.
 * Ownership: the caller ends *out with mr_executor_close.
 * Returns:   MR_OK, MR_EINVAL for a bad option, or MR_ENOMEM.
 */
MR_API mr_status mr_executor_create(const char *name, const char *options, mr_executor **out);

/**
 * Changes the options that are named, all at once, while tasks run. Shrinking drops no task.
 *
 * Threads:   call from any thread, a task included.
 * Returns:   MR_OK, or MR_EINVAL with nothing changed.
 */
MR_API mr_status mr_executor_configure(mr_executor *executor, const char *options);

/**
 * Has task(argument) run exactly once, by the four rules.
 *
 * Threads:   call from any thread, a task included. The task runs with no lock held.
 * Ownership: on MR_OK argument passes to the task; on any error it stays with the caller.
 * Returns:   MR_OK, MR_ENOMEM, or MR_ECLOSED once the executor is shutting down.
 */
MR_API mr_status mr_executor_submit(mr_executor *executor, mr_task_fn *task, void *argument);

/**
 * Like mr_executor_submit, but refuses the task at rule 4.
 *
 * Returns:   also MR_EFULL.
 */
MR_API mr_status mr_executor_try_submit(mr_executor *executor, mr_task_fn *task, void *argument);

/**
 * Waits until no task is queued or running, for `timeout_ms` at most, or without limit if that is
 * negative. On MR_OK the threads count as idle already, so a lone caller's next task finds them so.
 *
 * Threads:   call from any thread but the executor's own.
 * Returns:   MR_OK, MR_ETIMEDOUT, or MR_EDEADLOCK from one of its tasks.
 */
MR_API mr_status mr_executor_await(mr_executor *executor, int64_t timeout_ms);

/**
 * Reads one figure by name: any of the four options (keepAliveTime in milliseconds), or
 *
 *   threads         that exist now           largestThreads  the most there have been
 *   active          threads running a task   queued          tasks that wait for a thread
 *   completed       tasks that threads ran   callerRuns      tasks left to their caller by rule 4
 *   refused         by try_submit            deferred        the broker's, queued past queueSize
 *
 * Threads:   call from any thread, a task included.
 * Returns:   MR_OK, or MR_EINVAL for an unknown name.
 */
MR_API mr_status mr_executor_statistic(mr_executor *executor, const char *name, int64_t *out);

/**
 * Returns the executor's name. That of a pool in a tree is the id of its settings entry, or the
 * id that was asked for if the entry is `dedicated`.
 *
 * Threads:   call from any thread.
 * Ownership: the executor's.
 */
MR_API const char *mr_executor_name(const mr_executor *executor);

/**
 * Refuses new tasks, lets the queued ones finish, and waits for the threads to end. From one of
 * its own tasks it returns without waiting, and the rest follows.
 *
 * Threads:   call from any thread, any number of times.
 */
MR_API void mr_executor_shutdown(mr_executor *executor);

/**
 * Shuts down an executor from mr_executor_create, and frees it. NULL is ignored.
 *
 * Threads:   call from any thread, once. Only its own tasks may still be using it.
 */
MR_API void mr_executor_close(mr_executor *executor);

/*
 * A runner is any thread pool, as a session sees it: these two functions, for
 * mr_session_set_runner. Both are called from any thread, with no lock held.
 */

/** Has task(argument) run once and returns MR_OK, or refuses it with any other status. */
typedef mr_status mr_runner_submit(void *context, mr_task_fn *task, void *argument);

/** How many tasks the pool can run at once: the most messages that a session will hold for it. */
typedef size_t mr_runner_capacity(void *context);

/**
 * Makes a pool tree from the `pools` entries of `settings`, or from the defaults if that is NULL.
 * The options for "a.b.c" come from the entry of that id, else "a.b", else "a", else "default",
 * key by key.
 *
 * Threads:   call from any thread.
 * Ownership: settings is copied. The caller ends *out with mr_pools_close.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_pools_create(const mr_settings *settings, mr_pools **out);

/**
 * Finds the pool for a dotted id, such as "component.billing". Ids that resolve to one entry share
 * its pool, unless the entry is `dedicated`.
 *
 * Threads:   call from any thread.
 * Ownership: *out is the tree's, and valid until the tree closes.
 * Returns:   MR_OK, MR_EINVAL for an empty id, MR_ENOMEM, or MR_ECLOSED.
 */
MR_API mr_status mr_pools_get(mr_pools *pools, const char *id, mr_executor **out);

/**
 * Takes on new `pools` entries. Running pools are resized, and later look-ups use the new entries.
 *
 * Threads:   call from any thread.
 * Ownership: settings is copied.
 * Returns:   MR_OK, or MR_ENOMEM with nothing changed.
 */
MR_API mr_status mr_pools_reconfigure(mr_pools *pools, const mr_settings *settings);

/**
 * Calls `visit` for each pool that is in use, in order of name.
 *
 * Threads:   call from any thread. visit runs on that thread, with no lock held.
 * Ownership: visit borrows the pool.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_pools_each(mr_pools *pools, void (*visit)(mr_executor *pool, void *context),
                               void *context);

/**
 * Shuts down each pool of a tree from mr_pools_create, and frees it. NULL is ignored.
 *
 * Threads:   call from any thread, once. Only its pools' tasks may still be using it.
 */
MR_API void mr_pools_close(mr_pools *pools);

#ifdef __cplusplus
}
#endif

#endif
