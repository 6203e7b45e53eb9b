/* What the library needs of an executor beyond the public API. */
#ifndef MR_EXEC_EXECUTOR_H
#define MR_EXEC_EXECUTOR_H

#include <millrace/executor.h>
#include <stdbool.h>

#include "base/list.h"
#include "settings/settings.h"

/* A task that brings its own queue node, so that submitting it cannot fail for memory. */
struct mr_task {
    struct mr_task *next; /* the executor's while it is queued */
    void (*run)(struct mr_task *task);
};

/* First in, first out. Zero is an empty queue. */
struct mr_task_queue {
    struct mr_task *first, *last;
};

static inline void mr_task_push(struct mr_task_queue *queue, struct mr_task *task)
{
    task->next = NULL;
    if (queue->first)
        queue->last->next = task;
    else
        queue->first = task;
    queue->last = task;
}

static inline struct mr_task *mr_task_pop(struct mr_task_queue *queue)
{
    struct mr_task *task = queue->first;
    if (task)
        queue->first = task->next;
    return task;
}

/* Starts no thread until there is work. The caller holds the one reference. */
mr_status mr_executor_open(const char *name, const struct mr_pool_options *options,
                           mr_executor **out);

/* The same, with one thread and an unbounded queue: a session's or a vm connection's thread. */
mr_status mr_executor_open_single(const char *name, mr_executor **out);

/* The same, on an MR_THREAD_SERVICE thread: the lanes that its tasks wake never run inline. */
mr_status mr_executor_open_service(const char *name, mr_executor **out);

mr_executor *mr_executor_retain(mr_executor *executor);

/* Never waits, so any thread may call it. After the last, the threads finish the queue and end. */
void mr_executor_release(mr_executor *executor);

/*
 * Applies rules 1 to 3. At rule 4 it counts `callerRuns` and returns false if `caller_may_run`;
 * otherwise it queues the task past queueSize and counts `deferred`. It also returns false once the
 * executor has shut down, or if it has no thread and cannot start one. On false the caller runs it.
 */
bool mr_executor_offer(mr_executor *executor, struct mr_task *task, bool caller_may_run);

/* What becomes of a task that reaches rule 4. */
enum mr_overflow {
    MR_OVERFLOW_CALLER_RUNS,
    MR_OVERFLOW_REFUSE,
    MR_OVERFLOW_DEFER
};

/* As mr_executor_offer, but says why not: MR_EFULL, MR_ECLOSED or MR_ENOMEM. */
mr_status mr_executor_place(mr_executor *executor, struct mr_task *task, enum mr_overflow overflow);

/*
 * For a running task with more to do, on one of the executor's threads: queues it behind the others
 * and wakes nobody. False if no other task waits, in which case the task goes on.
 */
bool mr_executor_yield(mr_executor *executor, struct mr_task *task);

bool mr_executor_owns_this_thread(const mr_executor *executor);

/* The two functions of mr_session_set_runner, for an executor. */
mr_runner_submit mr_executor_run_job;
mr_runner_capacity mr_executor_capacity;

/* Everything that mr_executor_statistic can name, taken at one moment. */
struct mr_executor_report {
    struct mr_pool_options options;
    int64_t threads, largest_threads, active, queued;
    int64_t completed, caller_runs, refused, deferred;
};

void mr_executor_report(mr_executor *executor, struct mr_executor_report *out);

/* The same figures, by their public names. */
void mr_executor_each_figure(mr_executor *executor,
                             void (*visit)(const char *name, int64_t value, void *context),
                             void *context);

/* A lane that is woken whenever the executor's sizes change. */
struct mr_size_watcher {
    struct mr_list node; /* guarded by the executor's lock */
    struct mr_lane *lane;
};

/* Retains the executor until mr_executor_unwatch. The caller keeps the lane alive that long. */
void mr_executor_watch(mr_executor *executor, struct mr_size_watcher *watcher);
void mr_executor_unwatch(mr_executor *executor, struct mr_size_watcher *watcher);

/* Lets `edit` change a copy of the options, under the executor's lock, and applies it on MR_OK. */
mr_status mr_executor_edit(mr_executor *executor,
                           mr_status (*edit)(struct mr_pool_options *options, const void *context),
                           const void *context);

#endif
