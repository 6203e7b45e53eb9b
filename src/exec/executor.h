/* What the library needs of an executor beyond the public API. */
#ifndef MR_EXEC_EXECUTOR_H
#define MR_EXEC_EXECUTOR_H

#include <millrace/executor.h>
#include <stdbool.h>

#include "base/list.h"
#include "base/settings.h"

/* A task that brings its own queue node, so that submitting it cannot fail for memory. */
struct mr_task {
    struct mr_task *next; /* the executor's while it is queued */
    void (*run)(struct mr_task *task);
};

/* Starts no thread until there is work. The caller holds the one reference. */
mr_status mr_executor_open(const char *name, const struct mr_pool_options *options,
                           mr_executor **out);

/* The same, with one thread and an unbounded queue: a session's or a vm connection's thread. */
mr_status mr_executor_open_single(const char *name, mr_executor **out);

mr_executor *mr_executor_retain(mr_executor *executor);

/* Never waits, so any thread may call it. After the last, the threads finish the queue and end. */
void mr_executor_release(mr_executor *executor);

/*
 * Applies rules 1 to 3. At rule 4 it counts `callerRuns` and returns false if `caller_may_run`;
 * otherwise it queues the task past queueSize and counts `deferred`. It also returns false once the
 * executor has shut down, or if it has no thread and cannot start one. On false the caller runs it.
 */
bool mr_executor_offer(mr_executor *executor, struct mr_task *task, bool caller_may_run);

bool mr_executor_owns_this_thread(const mr_executor *executor);

#endif
