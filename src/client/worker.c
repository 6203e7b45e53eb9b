/*
 * A session whose listeners run on a pool. The lane turns deliveries into jobs, as many at a time
 * as the pool can run. That number is each consumer's prefetch too, so the broker's credit is what
 * keeps a worker from hoarding.
 *
 * When the pool refuses a job, the lane pauses. If it is refused again, the worker also stops
 * fetching and gives back what it holds, so that other workers can have it.
 */
#include "client/worker.h"

#include <math.h>
#include <stdlib.h>

#include "client/dispatch.h"
#include "client/settle.h"
#include "exec/delay.h"

enum {
    BATCH = 256,
    MOST_CAPACITY = 32767,
    REFUSALS_TO_GIVE_BACK = 2
};

struct runner {
    mr_runner_submit *submit;
    mr_runner_capacity *capacity;
    void *context;
};

struct mr_worker {
    struct runner runner;
    mr_executor *own_pool; /* or NULL */
    struct mr_timer timer; /* ends a pause */
    int64_t window;        /* the lane's own: the prefetch that it last asked for, or -1 */

    /* Guarded by the session's lock. */
    int64_t jobs; /* given to the pool, started or not */
    uint64_t jobs_ended;
    unsigned refusals;  /* in a row */
    int64_t resumes_at; /* 0: not paused */
    bool awaits_job;    /* the end of a job must wake the lane */
};

static int64_t capacity_of(struct mr_worker *worker)
{
    mr_callback_depth++;
    size_t capacity = worker->runner.capacity(worker->runner.context);
    mr_callback_depth--;
    if (capacity == 0)
        return 1;
    return capacity < MOST_CAPACITY ? (int64_t)capacity : MOST_CAPACITY;
}

static int64_t prefetch_within(int64_t window, int64_t wanted)
{
    return wanted == MR_DEFAULT_PREFETCH || wanted > window ? window : wanted;
}

int64_t mr_worker_prefetch(struct mr_worker *worker, int64_t wanted)
{
    return prefetch_within(capacity_of(worker), wanted);
}

static bool start_job(const struct mr_pending_delivery *pending)
{
    mr_consumer *consumer = pending->consumer;
    pthread_mutex_lock(&consumer->session->lock);
    bool started = !mr_pending_is_stale(pending);
    if (started) {
        consumer->use_count++;
        if (consumer->last_seen < pending->delivery.tag)
            atomic_store_explicit(&consumer->last_seen, pending->delivery.tag,
                                  memory_order_relaxed);
    }
    pthread_mutex_unlock(&consumer->session->lock);
    return started;
}

static void end_job(mr_session *session)
{
    struct mr_worker *worker = session->worker;
    pthread_mutex_lock(&session->lock);
    worker->jobs--;
    worker->jobs_ended++;
    worker->resumes_at = 0;
    worker->refusals = 0;
    if (worker->awaits_job)
        mr_lane_wake(&session->lane, MR_WAKE_POOL);
    worker->awaits_job = false;
    pthread_mutex_unlock(&session->lock);
}

static void run_job(void *argument)
{
    struct mr_pending_delivery *pending = argument;
    mr_consumer *consumer = pending->consumer;
    bool started = start_job(pending);
    bool handled = started && mr_pending_dispatch(pending);

    mr_wakes_hold();
    end_job(consumer->session);
    if (handled)
        mr_pending_settle(pending, MR_CONSUMED, NULL);
    if (started)
        mr_consumer_end_use(consumer);
    mr_delivery_release(&pending->delivery);
    mr_consumer_release(consumer);
    free(pending);
    mr_wakes_release();
}

/* A job retains its consumer but uses it only once started, so closing waits for no queued job. */
static bool offer(struct mr_worker *worker, const struct mr_pending_delivery *pending)
{
    struct mr_pending_delivery *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = *pending;
    mr_consumer_retain(pending->consumer);
    mr_callback_depth++;
    mr_status status = worker->runner.submit(worker->runner.context, run_job, job);
    mr_callback_depth--;
    if (status != MR_OK) {
        mr_consumer_release(pending->consumer);
        free(job);
    }
    return status == MR_OK;
}

/* A link that cannot change a prefetch refuses, and the consumer keeps the one it has. */
static void set_prefetch(mr_consumer *consumer, int64_t prefetch)
{
    struct mr_request request = {
        .kind = MR_REQUEST_PREFETCH, .subscription = consumer->id, .amount = prefetch};
    if (prefetch != consumer->prefetch &&
        mr_link_submit(consumer->session->connection->link, &request) == MR_OK)
        consumer->prefetch = prefetch;
}

/* Only the lane removes a consumer, so the walk can let go of the lock. */
static void set_window(mr_session *session, int64_t window)
{
    if (session->worker->window == window)
        return;
    session->worker->window = window;
    pthread_mutex_lock(&session->lock);
    mr_list_each (consumer, &session->consumers, mr_consumer, node) {
        if (!consumer->listener || !consumer->subscribed)
            continue;
        pthread_mutex_unlock(&session->lock);
        set_prefetch(consumer, prefetch_within(window, consumer->wanted_prefetch));
        pthread_mutex_lock(&session->lock);
    }
    pthread_mutex_unlock(&session->lock);
}

static void give_back(mr_session *session)
{
    for (;;) {
        mr_session_refill(session);
        const struct mr_pending_delivery *next = mr_inbox_first(&session->batch);
        if (!next || next->consumer->prefetch != 0)
            return;
        struct mr_pending_delivery pending = mr_inbox_take(&session->batch);
        if (!mr_pending_is_stale(&pending))
            mr_pending_settle(&pending, MR_RELEASED, NULL);
        mr_delivery_release(&pending.delivery);
    }
}

static int64_t pause_for(const struct mr_backoff *backoff, unsigned refusals)
{
    if (!backoff->strategy)
        return mr_delay_exponential(backoff->initial, backoff->factor, backoff->maximum, refusals);
    mr_callback_depth++;
    int64_t delay = backoff->strategy(refusals, backoff->context);
    mr_callback_depth--;
    return mr_delay_clamp((double)delay, MR_MAXIMUM_DELAY);
}

/* Pauses, unless a job has ended since `jobs_ended` was read, before the refusal. */
static void back_off(mr_session *session, uint64_t jobs_ended)
{
    struct mr_worker *worker = session->worker;
    struct mr_timers *timers = session->connection->timers;
    pthread_mutex_lock(&session->lock);
    worker->jobs--;
    unsigned refusals = worker->refusals + 1;
    struct mr_backoff backoff = session->backoff;
    pthread_mutex_unlock(&session->lock);

    int64_t now = mr_timers_now(timers);
    int64_t delay = pause_for(&backoff, refusals);
    pthread_mutex_lock(&session->lock);
    if (worker->jobs_ended == jobs_ended) {
        worker->refusals = refusals;
        worker->resumes_at = now + (delay > 0 ? delay : 1); /* 0 would be a busy loop */
    }
    pthread_mutex_unlock(&session->lock);
}

/* Starts the first delivery of the batch, or backs off. False if the pool has all that it can run.
 */
static bool start_next(mr_session *session, int64_t capacity)
{
    struct mr_worker *worker = session->worker;
    pthread_mutex_lock(&session->lock);
    bool has_room = worker->jobs < capacity;
    worker->jobs += has_room;
    worker->awaits_job = !has_room;
    uint64_t jobs_ended = worker->jobs_ended;
    pthread_mutex_unlock(&session->lock);
    if (!has_room)
        return false;

    if (!offer(worker, mr_inbox_first(&session->batch))) {
        back_off(session, jobs_ended);
        return true;
    }
    mr_inbox_take(&session->batch);
    pthread_mutex_lock(&session->lock);
    worker->refusals = 0;
    pthread_mutex_unlock(&session->lock);
    return true;
}

/* True while the worker is paused, or has no consumer: its runner may be gone by then. */
static bool must_wait(mr_session *session)
{
    struct mr_worker *worker = session->worker;
    struct mr_timers *timers = session->connection->timers;
    pthread_mutex_lock(&session->lock);
    bool no_consumer = mr_list_is_empty(&session->consumers);
    int64_t resumes_at = worker->resumes_at;
    bool paused = !no_consumer && resumes_at != 0 && mr_timers_now(timers) < resumes_at;
    worker->awaits_job = paused;
    bool gives_back = worker->refusals >= REFUSALS_TO_GIVE_BACK;
    pthread_mutex_unlock(&session->lock);
    if (!paused)
        return no_consumer;

    mr_timer_set(timers, &worker->timer, resumes_at);
    if (gives_back) {
        set_window(session, 0);
        give_back(session);
    }
    return true;
}

bool mr_worker_drain(mr_session *session)
{
    for (unsigned count = 0; count < BATCH && !session->has_closing_consumers; count++) {
        if (must_wait(session))
            return false;
        int64_t capacity = capacity_of(session->worker);
        set_window(session, capacity);
        if (!mr_inbox_first(&session->batch))
            break;
        if (!start_next(session, capacity))
            return false;
    }
    return true;
}

void mr_worker_stop(mr_session *session)
{
    if (session->worker)
        mr_timer_cancel(session->connection->timers, &session->worker->timer);
}

void mr_worker_join(struct mr_worker *worker)
{
    if (worker && worker->own_pool)
        mr_executor_shutdown(worker->own_pool);
}

void mr_worker_free(struct mr_worker *worker)
{
    if (worker)
        mr_executor_release(worker->own_pool);
    free(worker);
}

static mr_status attach_worker(mr_session *session, struct mr_worker *worker)
{
    if (session->mode != MR_ACK_AUTO && session->mode != MR_ACK_INDIVIDUAL)
        return mr_fail(MR_EINVAL, "listeners that overlap need MR_ACK_AUTO or MR_ACK_INDIVIDUAL");
    mr_timer_init(&worker->timer, &session->lane);
    pthread_mutex_lock(&session->lock);
    bool fresh = !session->had_consumer && !session->worker;
    if (fresh) {
        session->worker = worker;
        /* A job that offered the next one itself would find its own thread busy. */
        session->wake = MR_WAKE_POOL;
    }
    pthread_mutex_unlock(&session->lock);
    return fresh ? MR_OK
                 : mr_fail(MR_EINVAL, "a session takes one executor, before its first consumer");
}

/* own_pool passes to the session, or is released. */
static mr_status set_runner(mr_session *session, struct runner runner, mr_executor *own_pool)
{
    struct mr_worker *worker = malloc(sizeof *worker);
    if (!worker) {
        mr_executor_release(own_pool);
        return mr_out_of_memory();
    }
    *worker = (struct mr_worker){.runner = runner, .own_pool = own_pool, .window = -1};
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

static struct runner runner_of(mr_executor *executor)
{
    return (struct runner){mr_executor_run_job, mr_executor_capacity, executor};
}

mr_status mr_session_set_runner(mr_session *session, mr_runner_submit *submit,
                                mr_runner_capacity *capacity, void *context)
{
    if (!submit || !capacity)
        return mr_fail(MR_EINVAL, "a runner needs both its submit and its capacity function");
    return set_runner(session, (struct runner){submit, capacity, context}, NULL);
}

mr_status mr_session_set_executor(mr_session *session, mr_executor *executor)
{
    if (!executor)
        return mr_fail(MR_EINVAL, "the executor is NULL");
    return set_runner(session, runner_of(executor), NULL);
}

mr_status mr_session_set_threads(mr_session *session, unsigned threads)
{
    if (threads == 0 || threads > MOST_CAPACITY)
        return mr_fail(MR_EINVAL, "a session has 1 to %d threads, not %u", MOST_CAPACITY, threads);
    struct mr_pool_options options;
    mr_pool_options_init(&options);
    options.core_pool_size = options.maximum_pool_size = threads;
    options.queue_size = MR_UNLIMITED;
    mr_executor *pool;
    mr_status status = mr_executor_open("mr-worker", &options, &pool);
    return status == MR_OK ? set_runner(session, runner_of(pool), pool) : status;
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
