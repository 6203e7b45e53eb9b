/*
 * The threads of an executor, and the four rules.
 *
 * Idle workers form a stack, and each sleeps on a semaphore of its own. A task goes straight to
 * the top one, whose cache is warmest; the bottom ones stay idle and so reach their
 * keep-alive.
 *
 * Lanes come in bursts and most are short, so for lanes one worker is woken at a time. Further
 * lanes are queued meanwhile, and once awake that worker wakes the next if any is still queued.
 * Hence nothing is queued beside an idle worker unless another is waking.
 */
#include "exec/executor.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "exec/lane.h"
#include "exec/takeover.h"

struct worker {
    mr_executor *executor;
    struct mr_list idle_node; /* guarded by the executor's lock */
    struct mr_task *task; /* set by whoever takes it off the idle stack; NULL: check the queue */
    sem_t wakeup;         /* posted once by that same thread */
    struct mr_takeover takeover;
};

struct mr_executor {
    atomic_size_t references;
    enum mr_thread_role role; /* fixed before the first task */
    pthread_mutex_t lock;     /* innermost; guards every field below but the name */
    pthread_cond_t changed;   /* on the steady clock: nothing is running, or a thread has ended */
    struct mr_executor_report now;
    struct mr_task_queue queue;
    struct mr_list idle; /* of workers, the most recent first */
    struct mr_list watchers;
    unsigned waking;   /* workers that were handed a task, and have not woken yet */
    unsigned replaced; /* workers that a listener blocks; the rules do not count them */
    unsigned threads_ever;
    pthread_t last_ended; /* if `unjoined`; each thread that ends joins the one before it */
    bool unjoined;
    bool stopping;
    bool unreferenced; /* no reference is left, so the last thread frees the executor */
    struct mr_log_gate saturation_gate;
    char name[];
};

static MR_THREAD_LOCAL const mr_executor *this_threads_executor;

static bool below(int64_t count, int64_t bound)
{
    return bound == MR_UNLIMITED || count < bound;
}

static int64_t size_locked(const mr_executor *executor)
{
    return executor->now.threads - executor->replaced;
}

static bool below_core_locked(const mr_executor *executor)
{
    const struct mr_pool_options *options = &executor->now.options;
    int64_t size = size_locked(executor);
    return size == 0 || (size < options->core_pool_size && below(size, options->maximum_pool_size));
}

static void push_locked(mr_executor *executor, struct mr_task *task)
{
    mr_task_push(&executor->queue, task);
    executor->now.queued++;
}

static struct mr_task *pop_locked(mr_executor *executor)
{
    executor->now.queued--;
    return mr_task_pop(&executor->queue);
}

static struct worker *take_idle_locked(mr_executor *executor, struct mr_task *task)
{
    struct worker *worker = mr_list_first(&executor->idle, struct worker, idle_node);
    if (worker) {
        mr_list_remove(&worker->idle_node);
        worker->task = task;
    }
    return worker;
}

/* Gives the task to an idle worker, which must exist. The caller posts its semaphore, after
 * unlocking. */
static struct worker *hand_over_locked(mr_executor *executor, struct mr_task *task)
{
    executor->now.active++;
    executor->waking++;
    return take_idle_locked(executor, task);
}

static void wake_next_worker(mr_executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    bool needed =
        --executor->waking == 0 && executor->now.queued > 0 && !mr_list_is_empty(&executor->idle);
    struct worker *next = needed ? hand_over_locked(executor, pop_locked(executor)) : NULL;
    pthread_mutex_unlock(&executor->lock);
    if (next)
        sem_post(&next->wakeup);
}

static void wake_all_locked(mr_executor *executor)
{
    for (struct worker *worker; (worker = take_idle_locked(executor, NULL));)
        sem_post(&worker->wakeup);
}

static void executor_free(mr_executor *executor)
{
    if (executor->unjoined)
        pthread_detach(executor->last_ended);
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->lock);
    free(executor);
}

/*
 * False if the timeout, which may be MR_NEVER, ran out first. ThreadSanitizer does not know
 * sem_clockwait and musl lacks it; a step of the wall clock only moves the end of an idle thread.
 */
static bool sleep_until_woken(struct worker *worker, int64_t timeout)
{
    int result;
    if (timeout == MR_NEVER) {
        while ((result = sem_wait(&worker->wakeup)) != 0 && errno == EINTR)
            continue;
    } else {
        struct timespec deadline =
            mr_timespec_of(mr_time_after(mr_clock_read_ms(CLOCK_REALTIME), timeout));
        while ((result = sem_timedwait(&worker->wakeup, &deadline)) != 0 && errno == EINTR)
            continue;
    }
    return result == 0;
}

/* Enters with the lock held and leaves without it. False if the keep-alive passed. */
static bool idle(struct worker *worker)
{
    mr_executor *executor = worker->executor;
    const struct mr_executor_report *now = &executor->now;
    bool above_core = size_locked(executor) > now->options.core_pool_size;
    int64_t timeout = above_core ? now->options.keep_alive_time : MR_NEVER;
    worker->task = NULL;
    mr_list_insert_after(&executor->idle, &worker->idle_node);
    pthread_mutex_unlock(&executor->lock);
    if (sleep_until_woken(worker, timeout))
        return true;

    pthread_mutex_lock(&executor->lock);
    bool taken = mr_list_is_empty(&worker->idle_node);
    mr_list_remove(&worker->idle_node);
    pthread_mutex_unlock(&executor->lock);
    return taken && sleep_until_woken(worker, MR_NEVER);
}

/* Enters with the lock held. Leaves with a task and no lock, or with NULL and the lock: retire. */
static struct mr_task *next_task(struct worker *worker)
{
    mr_executor *executor = worker->executor;
    struct mr_executor_report *now = &executor->now;
    for (bool wanted = true; below(size_locked(executor) - 1, now->options.maximum_pool_size);) {
        if (now->queued > 0) {
            struct mr_task *task = pop_locked(executor);
            now->active++;
            pthread_mutex_unlock(&executor->lock);
            return task;
        }
        if (executor->stopping || (!wanted && size_locked(executor) > now->options.core_pool_size))
            break;
        wanted = idle(worker);
        if (wanted && worker->task) {
            wake_next_worker(executor);
            return worker->task;
        }
        pthread_mutex_lock(&executor->lock);
    }
    return NULL;
}

/* Enters with the lock held and leaves without it. */
static void retire(struct worker *worker)
{
    mr_executor *executor = worker->executor;
    bool must_join = executor->unjoined;
    pthread_t previous = executor->last_ended;
    executor->last_ended = pthread_self();
    executor->unjoined = true;
    bool last = --executor->now.threads == 0 && executor->unreferenced;
    pthread_cond_broadcast(&executor->changed);
    pthread_mutex_unlock(&executor->lock);

    mr_takeover_detach(&worker->takeover);
    sem_destroy(&worker->wakeup);
    free(worker);
    if (must_join)
        pthread_join(previous, NULL);
    if (last)
        executor_free(executor);
}

static bool start_worker_locked(mr_executor *executor, struct mr_task *first);
static void grow_locked(mr_executor *executor);

static bool replace_worker(struct mr_takeover *takeover)
{
    mr_executor *executor = mr_container_of(takeover, struct worker, takeover)->executor;
    pthread_mutex_lock(&executor->lock);
    executor->replaced++;
    grow_locked(executor);
    bool replaced = size_locked(executor) > 0 || start_worker_locked(executor, NULL);
    executor->replaced -= !replaced;
    pthread_mutex_unlock(&executor->lock);
    return replaced;
}

/* Whichever worker next finds the pool too large ends. */
static void restore_worker(struct mr_takeover *takeover)
{
    mr_executor *executor = mr_container_of(takeover, struct worker, takeover)->executor;
    pthread_mutex_lock(&executor->lock);
    executor->replaced--;
    pthread_mutex_unlock(&executor->lock);
}

/* Enters without the lock, and leaves with it. */
static void run_task(struct worker *worker, struct mr_task *task)
{
    mr_executor *executor = worker->executor;
    if (task)
        task->run(task);
    if (worker->takeover.has_deferred)
        mr_takeover_serve(&worker->takeover);
    pthread_mutex_lock(&executor->lock);
    executor->now.completed += task != NULL;
    if (--executor->now.active == 0 && executor->now.queued == 0)
        pthread_cond_broadcast(&executor->changed);
}

static void work(void *argument)
{
    static const struct mr_takeover_kind takeover_kind = {replace_worker, restore_worker};
    struct worker *worker = argument;
    this_threads_executor = worker->executor;
    mr_takeover_attach(&worker->takeover, &takeover_kind);
    struct mr_task *task = worker->task; /* NULL for one that replaces another */
    do
        run_task(worker, task);
    while ((task = next_task(worker)));
    retire(worker);
}

/* "orders-3", cutting the name and not the number. An executor's only thread has no number. */
static void name_thread_locked(const mr_executor *executor, char name[MR_THREAD_NAME_SIZE])
{
    char number[MR_THREAD_NAME_SIZE] = "";
    if (executor->now.options.maximum_pool_size != 1)
        snprintf(number, sizeof number, "-%u", executor->threads_ever + 1);
    size_t room = MR_THREAD_NAME_SIZE - 1 - strlen(number);
    stpcpy(mempcpy(name, executor->name, strnlen(executor->name, room)), number);
}

static bool start_worker_locked(mr_executor *executor, struct mr_task *first)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return false;
    *worker = (struct worker){.executor = executor, .task = first};
    sem_init(&worker->wakeup, 0, 0);

    char name[MR_THREAD_NAME_SIZE];
    name_thread_locked(executor, name);
    pthread_t thread;
    if (mr_thread_start(&thread, name, executor->role, work, worker) != MR_OK) {
        sem_destroy(&worker->wakeup);
        free(worker);
        return false;
    }
    struct mr_executor_report *now = &executor->now;
    executor->threads_ever++;
    now->active++;
    if (++now->threads > now->largest_threads)
        now->largest_threads = now->threads;
    return true;
}

static mr_status overflow_locked(mr_executor *executor, struct mr_task *task,
                                 enum mr_overflow overflow)
{
    if (overflow == MR_OVERFLOW_REFUSE) {
        executor->now.refused++;
        return MR_EFULL;
    }
    if (mr_log_gate_pass(&executor->saturation_gate))
        mr_log(MR_LOG_WARNING, "pool %s has reached its maximumPoolSize and queueSize",
               executor->name);
    if (overflow == MR_OVERFLOW_CALLER_RUNS) {
        executor->now.caller_runs++;
        return MR_EFULL;
    }
    executor->now.deferred++;
    push_locked(executor, task);
    return MR_OK;
}

/* A thread that cannot be started counts as one that the rules do not allow. */
static mr_status place_locked(mr_executor *executor, struct mr_task *task,
                              enum mr_overflow overflow, bool is_lane, struct worker **to_wake)
{
    struct mr_executor_report *now = &executor->now;
    if (executor->stopping)
        return MR_ECLOSED;
    if (below_core_locked(executor) && start_worker_locked(executor, task))
        return MR_OK;
    if (size_locked(executor) == 0)
        return MR_ENOMEM;
    bool can_queue = below(now->queued, now->options.queue_size);
    if (!mr_list_is_empty(&executor->idle) && !(is_lane && can_queue && executor->waking > 0)) {
        *to_wake = hand_over_locked(executor, task);
        return MR_OK;
    }
    if (can_queue) {
        push_locked(executor, task);
        return MR_OK;
    }
    if (below(size_locked(executor), now->options.maximum_pool_size) &&
        start_worker_locked(executor, task))
        return MR_OK;
    return overflow_locked(executor, task, overflow);
}

static mr_status place(mr_executor *executor, struct mr_task *task, enum mr_overflow overflow,
                       bool is_lane)
{
    struct worker *to_wake = NULL;
    pthread_mutex_lock(&executor->lock);
    mr_status status = place_locked(executor, task, overflow, is_lane, &to_wake);
    pthread_mutex_unlock(&executor->lock);
    if (to_wake)
        sem_post(&to_wake->wakeup);
    return status;
}

mr_status mr_executor_place(mr_executor *executor, struct mr_task *task, enum mr_overflow overflow)
{
    return place(executor, task, overflow, false);
}

bool mr_executor_offer(mr_executor *executor, struct mr_task *task, bool caller_may_run)
{
    enum mr_overflow overflow = caller_may_run ? MR_OVERFLOW_CALLER_RUNS : MR_OVERFLOW_DEFER;
    return place(executor, task, overflow, true) == MR_OK;
}

bool mr_executor_yield(mr_executor *executor, struct mr_task *task)
{
    const struct mr_executor_report *now = &executor->now;
    pthread_mutex_lock(&executor->lock);
    bool others_wait = now->queued > 0;
    if (others_wait)
        push_locked(executor, task);
    pthread_mutex_unlock(&executor->lock);
    return others_wait;
}

static void warn_of_unreachable_sizes(const char *name, const struct mr_pool_options *options)
{
    int64_t core = options->core_pool_size > 0 ? options->core_pool_size : 1;
    if (!below(core - 1, options->maximum_pool_size))
        mr_log(MR_LOG_WARNING, "pool %s will not reach corePoolSize: maximumPoolSize is lower",
               name);
    else if (options->queue_size == MR_UNLIMITED && below(core, options->maximum_pool_size))
        mr_log(MR_LOG_WARNING,
               "pool %s will not reach maximumPoolSize: it grows past corePoolSize only when its "
               "queue is full, and queueSize is -1",
               name);
}

mr_status mr_executor_open(const char *name, const struct mr_pool_options *options,
                           mr_executor **out)
{
    size_t name_size = strlen(name) + 1;
    mr_executor *executor = calloc(1, sizeof *executor + name_size);
    if (!executor)
        return mr_out_of_memory();
    memcpy(executor->name, name, name_size);
    atomic_init(&executor->references, 1);
    pthread_mutex_init(&executor->lock, NULL);
    mr_steady_cond_init(&executor->changed);
    mr_list_init(&executor->idle);
    mr_list_init(&executor->watchers);
    executor->role = MR_THREAD_GENERAL;
    executor->now.options = *options;
    warn_of_unreachable_sizes(name, options);
    *out = executor;
    return MR_OK;
}

mr_status mr_executor_open_single(const char *name, mr_executor **out)
{
    static const struct mr_pool_options single = {
        .core_pool_size = 1, .maximum_pool_size = 1, .queue_size = MR_UNLIMITED};
    return mr_executor_open(name, &single, out);
}

mr_status mr_executor_open_service(const char *name, mr_executor **out)
{
    mr_status status = mr_executor_open_single(name, out);
    if (status == MR_OK)
        (*out)->role = MR_THREAD_SERVICE;
    return status;
}

/* Gives queued tasks the threads that they would have had under the present options. */
static void grow_locked(mr_executor *executor)
{
    struct mr_executor_report *now = &executor->now;
    while (now->queued > 0 && (below_core_locked(executor) ||
                               (!below(now->queued - 1, now->options.queue_size) &&
                                below(size_locked(executor), now->options.maximum_pool_size)))) {
        struct mr_task_queue rest = executor->queue; /* a started task is no longer ours to read */
        if (!start_worker_locked(executor, mr_task_pop(&rest)))
            return;
        executor->queue = rest;
        now->queued--;
    }
}

static bool same_sizes(const struct mr_pool_options *a, const struct mr_pool_options *b)
{
    return a->core_pool_size == b->core_pool_size && a->maximum_pool_size == b->maximum_pool_size &&
           a->queue_size == b->queue_size && a->keep_alive_time == b->keep_alive_time;
}

mr_status mr_executor_edit(mr_executor *executor,
                           mr_status (*edit)(struct mr_pool_options *options, const void *context),
                           const void *context)
{
    mr_wakes_hold();
    pthread_mutex_lock(&executor->lock);
    struct mr_pool_options options = executor->now.options;
    mr_status status = edit(&options, context);
    if (status == MR_OK) {
        bool resized = !same_sizes(&options, &executor->now.options);
        executor->now.options = options;
        if (resized) {
            warn_of_unreachable_sizes(executor->name, &options);
            wake_all_locked(executor);
            grow_locked(executor);
            mr_list_each (watcher, &executor->watchers, struct mr_size_watcher, node)
                mr_lane_wake(watcher->lane, MR_WAKE_POOL);
        }
    }
    pthread_mutex_unlock(&executor->lock);
    return mr_wakes_release_with(status);
}

void mr_executor_watch(mr_executor *executor, struct mr_size_watcher *watcher)
{
    pthread_mutex_lock(&mr_executor_retain(executor)->lock);
    mr_list_append(&executor->watchers, &watcher->node);
    pthread_mutex_unlock(&executor->lock);
}

void mr_executor_unwatch(mr_executor *executor, struct mr_size_watcher *watcher)
{
    pthread_mutex_lock(&executor->lock);
    mr_list_remove(&watcher->node);
    pthread_mutex_unlock(&executor->lock);
    mr_executor_release(executor);
}

void mr_executor_report(mr_executor *executor, struct mr_executor_report *out)
{
    pthread_mutex_lock(&executor->lock);
    *out = executor->now;
    pthread_mutex_unlock(&executor->lock);
}

mr_status mr_executor_await(mr_executor *executor, int64_t timeout_ms)
{
    if (mr_executor_owns_this_thread(executor))
        return mr_fail(MR_EDEADLOCK, "a task of %s cannot wait for its own end", executor->name);
    int64_t deadline = mr_deadline_after(timeout_ms);
    const struct mr_executor_report *now = &executor->now;

    pthread_mutex_lock(&executor->lock);
    while (now->active + now->queued > 0 &&
           mr_cond_wait_until(&executor->changed, &executor->lock, deadline))
        continue;
    bool busy = now->active + now->queued > 0;
    pthread_mutex_unlock(&executor->lock);
    return busy ? mr_fail(MR_ETIMEDOUT, "%s still has tasks to finish", executor->name) : MR_OK;
}

void mr_executor_shutdown(mr_executor *executor)
{
    bool must_join = false;
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    wake_all_locked(executor);
    if (!mr_executor_owns_this_thread(executor)) {
        while (executor->now.threads > 0)
            pthread_cond_wait(&executor->changed, &executor->lock);
        must_join = executor->unjoined;
        executor->unjoined = false;
    }
    pthread_t last = executor->last_ended;
    pthread_mutex_unlock(&executor->lock);
    if (must_join)
        pthread_join(last, NULL);
}

mr_executor *mr_executor_retain(mr_executor *executor)
{
    atomic_fetch_add_explicit(&executor->references, 1, memory_order_relaxed);
    return executor;
}

void mr_executor_release(mr_executor *executor)
{
    if (!executor || atomic_fetch_sub(&executor->references, 1) != 1)
        return;
    pthread_mutex_lock(&executor->lock);
    executor->stopping = executor->unreferenced = true;
    wake_all_locked(executor);
    bool no_threads = executor->now.threads == 0;
    pthread_mutex_unlock(&executor->lock);
    if (no_threads)
        executor_free(executor);
}

bool mr_executor_owns_this_thread(const mr_executor *executor)
{
    return executor && this_threads_executor == executor;
}

const char *mr_executor_name(const mr_executor *executor)
{
    return executor->name;
}
