/* Giving a session its pool and its back-off, and taking them away again. */
#include <math.h>
#include <stdlib.h>

#include "client/worker.h"

void mr_worker_stop(mr_session *session)
{
    struct mr_worker *worker = session->worker;
    if (worker)
        mr_timer_cancel(session->connection->timers, &worker->timer);
    if (worker && worker->executor)
        mr_executor_unwatch(worker->executor, &worker->watcher);
}

void mr_worker_join(struct mr_worker *worker)
{
    if (worker && worker->owns_executor)
        mr_executor_shutdown(worker->executor);
}

void mr_worker_free(struct mr_worker *worker)
{
    if (worker && worker->owns_executor)
        mr_executor_release(worker->executor);
    free(worker);
}

static mr_status attach_worker(mr_session *session, struct mr_worker *worker)
{
    if (session->mode != MR_ACK_AUTO && session->mode != MR_ACK_INDIVIDUAL)
        return mr_fail(MR_EINVAL, "listeners that overlap need MR_ACK_AUTO or MR_ACK_INDIVIDUAL");
    mr_timer_init(&worker->timer, &session->lane);
    pthread_mutex_lock(&session->lock);
    bool fresh = !session->had_consumer && !session->worker && !session->poller;
    if (fresh) {
        session->worker = worker;
        /* A job that offered the next one itself would find its own thread busy. */
        session->wake = MR_WAKE_POOL;
    }
    pthread_mutex_unlock(&session->lock);
    if (!fresh)
        return mr_fail(MR_EINVAL, "a session takes one executor, before its first consumer, and "
                                  "only if it has not given its descriptor");
    worker->watcher.lane = &session->lane;
    if (worker->executor)
        mr_executor_watch(worker->executor, &worker->watcher);
    return MR_OK;
}

/* An owned executor passes to the session, or is released. */
static mr_status set_runner(mr_session *session, struct mr_runner runner, mr_executor *executor,
                            bool owned)
{
    struct mr_worker *worker = malloc(sizeof *worker);
    if (!worker) {
        mr_executor_release(owned ? executor : NULL);
        return mr_out_of_memory();
    }
    *worker = (struct mr_worker){
        .runner = runner, .executor = executor, .owns_executor = owned, .window = -1};
    mr_jobs_init(&worker->jobs);
    mr_status status = mr_session_enter(session);
    if (status != MR_OK) {
        mr_worker_free(worker);
        return status;
    }
    status = attach_worker(session, worker);
    if (status != MR_OK)
        mr_worker_free(worker);
    return mr_session_leave(session, status);
}

static struct mr_runner runner_of(mr_executor *executor)
{
    return (struct mr_runner){mr_executor_run_job, mr_executor_capacity, executor};
}

mr_status mr_session_set_runner(mr_session *session, mr_runner_submit *submit,
                                mr_runner_capacity *capacity, void *context)
{
    if (!submit || !capacity)
        return mr_fail(MR_EINVAL, "a runner needs both its submit and its capacity function");
    return set_runner(session, (struct mr_runner){submit, capacity, context}, NULL, false);
}

mr_status mr_session_set_executor(mr_session *session, mr_executor *executor)
{
    if (!executor)
        return mr_fail(MR_EINVAL, "the executor is NULL");
    return set_runner(session, runner_of(executor), executor, false);
}

mr_status mr_session_set_threads(mr_session *session, unsigned threads)
{
    if (threads == 0 || threads > MR_MOST_CAPACITY)
        return mr_fail(MR_EINVAL, "a session has 1 to %d threads, not %u", MR_MOST_CAPACITY,
                       threads);
    struct mr_pool_options options;
    mr_pool_options_init(&options);
    options.core_pool_size = options.maximum_pool_size = threads;
    options.queue_size = MR_UNLIMITED;
    mr_executor *pool;
    mr_status status = mr_executor_open("mr-worker", &options, &pool);
    return status == MR_OK ? set_runner(session, runner_of(pool), pool, true) : status;
}

static mr_status set_backoff(mr_session *session, struct mr_backoff backoff)
{
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&session->lock);
    session->backoff = backoff;
    pthread_mutex_unlock(&session->lock);
    return mr_session_leave(session, MR_OK);
}

mr_status mr_session_set_backoff(mr_session *session, int64_t initial_ms, double factor,
                                 int64_t maximum_ms)
{
    if (initial_ms < 1 || maximum_ms < initial_ms || !isfinite(factor) || factor < 1)
        return mr_fail(MR_EINVAL,
                       "a back-off needs an initial delay of 1 ms or more, a factor of 1 "
                       "or more, and a maximum no less than the initial delay");
    return set_backoff(
        session,
        (struct mr_backoff){.initial = initial_ms, .factor = factor, .maximum = maximum_ms});
}

mr_status mr_session_set_backoff_strategy(mr_session *session, mr_backoff_strategy *strategy,
                                          void *context)
{
    if (!strategy)
        return mr_fail(MR_EINVAL, "the back-off strategy is NULL");
    return set_backoff(session, (struct mr_backoff){.strategy = strategy, .context = context});
}
