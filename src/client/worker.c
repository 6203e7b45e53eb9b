/*
 * A session whose listeners run on a pool. The lane turns deliveries into jobs, as many at a time
 * as the pool can run. That number is each consumer's prefetch too, so the broker's credit is what
 * keeps a worker from hoarding. A job that waits for another of its group gives its credit back, so
 * that other groups can reach the pool.
 *
 * When the pool refuses a job, the lane pauses. If it is refused again, the worker also stops
 * fetching and gives back what it holds, so that other workers can have it.
 */
#include "client/worker.h"

#include "client/consumer.h"
#include "client/dispatch.h"
#include "client/drain.h"
#include "exec/delay.h"

enum {
    BATCH = 256,
    MOST_QUEUED = 1000, /* jobs behind others of their groups, that do not count as fetched */
    REFUSALS_TO_GIVE_BACK = 2,
    RECHECK_DELAY = 50 /* ms; for what cannot wake the lane: a foreign pool's capacity, or memory */
};

static int64_t capacity_of(struct mr_worker *worker)
{
    mr_callback_depth++;
    size_t capacity = worker->runner.capacity(worker->runner.context);
    mr_callback_depth--;
    return capacity < MR_MOST_CAPACITY ? (int64_t)capacity : MR_MOST_CAPACITY;
}

static int64_t prefetch_within(int64_t window, int64_t wanted)
{
    return wanted == MR_DEFAULT_PREFETCH || wanted > window ? window : wanted;
}

int64_t mr_worker_prefetch(struct mr_worker *worker, int64_t wanted)
{
    return prefetch_within(capacity_of(worker), wanted);
}

void mr_worker_admit_consumer_locked(mr_session *session)
{
    session->worker->window = -1;
    mr_lane_wake(&session->lane, MR_WAKE_POOL);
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

/* Comes before the acknowledgement, so that the delivery which that earns finds room. */
static void leave_pool(mr_session *session)
{
    struct mr_worker *worker = session->worker;
    pthread_mutex_lock(&session->lock);
    worker->running--;
    worker->jobs_ended++;
    worker->resumes_at = 0;
    worker->refusals = 0;
    if (worker->awaits_job)
        mr_lane_wake(&session->lane, MR_WAKE_POOL);
    worker->awaits_job = false;
    pthread_mutex_unlock(&session->lock);
}

static void remove_job(mr_session *session, struct mr_listener_job *job)
{
    pthread_mutex_lock(&session->lock);
    struct mr_jobs *jobs = &session->worker->jobs;
    if (mr_jobs_remove(jobs, job) || !mr_list_is_empty(&jobs->markers))
        mr_lane_wake(&session->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&session->lock);
}

/* A job retains its consumer but uses it only once started, so closing waits for no queued job. */
static void run_job(void *argument)
{
    struct mr_listener_job *job = argument;
    const struct mr_pending_delivery *pending = &job->pending;
    mr_consumer *consumer = pending->consumer;
    bool started = start_job(pending);
    bool handled = started && mr_pending_dispatch(pending);

    mr_wakes_hold();
    leave_pool(consumer->session);
    if (handled)
        mr_pending_settle(pending, MR_CONSUMED, NULL);
    remove_job(consumer->session, job);
    if (started)
        mr_consumer_end_use(consumer);
    mr_job_free(job);
    mr_wakes_release();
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
    pthread_mutex_lock(&session->lock);
    bool changed = session->worker->window != window;
    session->worker->window = window;
    mr_list_each (consumer, &session->consumers, mr_consumer, node) {
        if (!changed)
            break;
        if (!consumer->listener || !consumer->subscribed)
            continue;
        pthread_mutex_unlock(&session->lock);
        set_prefetch(consumer, prefetch_within(window, consumer->wanted_prefetch));
        pthread_mutex_lock(&session->lock);
    }
    pthread_mutex_unlock(&session->lock);
}

/*
 * Takes out the waiting jobs that `unwanted` picks, and returns to the broker any that it awaits.
 */
static void drop_jobs(mr_session *session, bool (*unwanted)(const struct mr_listener_job *job))
{
    struct mr_jobs *jobs = &session->worker->jobs;
    struct mr_list dropped;
    mr_list_init(&dropped);
    pthread_mutex_lock(&session->lock);
    mr_list_each (job, &jobs->all, struct mr_listener_job, node) {
        if (!mr_job_is_in_pool(job) && unwanted(job)) {
            mr_jobs_remove(jobs, job);
            mr_list_append(&dropped, &job->node);
        }
    }
    pthread_mutex_unlock(&session->lock);
    mr_list_each (job, &dropped, struct mr_listener_job, node) {
        if (!mr_pending_is_stale(&job->pending))
            mr_pending_settle(&job->pending, MR_RELEASED, NULL);
        mr_job_free(job);
    }
}

static bool is_of_closing_consumer(const struct mr_listener_job *job)
{
    return job->pending.consumer->closing;
}

/* A group would come back to this consumer anyway, and a later message could overtake meanwhile. */
static bool may_go_to_another_worker(const struct mr_listener_job *job)
{
    return job->pending.consumer->prefetch == 0 && !job->group && job->pending.delivery.payload;
}

void mr_worker_attend(mr_session *session)
{
    drop_jobs(session, is_of_closing_consumer);
    pthread_mutex_lock(&session->lock);
    mr_jobs_review_pauses(&session->worker->jobs);
    pthread_mutex_unlock(&session->lock);
}

static void give_back(mr_session *session)
{
    set_window(session, 0);
    drop_jobs(session, may_go_to_another_worker);
}

static void look_again_soon(mr_session *session)
{
    struct mr_timers *timers = session->connection->timers;
    mr_timer_set(timers, &session->worker->timer, mr_timers_now(timers) + RECHECK_DELAY);
}

/* Turns the batch, and then the mailbox, into jobs. */
static void take_batch(mr_session *session)
{
    struct mr_jobs *jobs = &session->worker->jobs;
    for (bool refilled = false; !refilled || mr_inbox_first(&session->batch);) {
        const struct mr_pending_delivery *next = mr_inbox_first(&session->batch);
        if (!next) {
            refilled = mr_session_refill(session);
            continue;
        }
        pthread_mutex_lock(&session->lock);
        const struct mr_listener_job *job = mr_jobs_add(jobs, next);
        bool frees_credit = job && mr_job_is_behind(job) && jobs->behind <= MOST_QUEUED &&
                            next->consumer->wanted_prefetch == MR_DEFAULT_PREFETCH;
        pthread_mutex_unlock(&session->lock);
        if (!job) {
            look_again_soon(session);
            return;
        }
        mr_inbox_take(&session->batch);
        if (frees_credit && !mr_pending_is_stale(&job->pending))
            mr_pending_settle(&job->pending, MR_QUEUED, NULL);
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
static void back_off(mr_session *session, struct mr_listener_job *refused, uint64_t jobs_ended)
{
    struct mr_worker *worker = session->worker;
    struct mr_timers *timers = session->connection->timers;
    pthread_mutex_lock(&session->lock);
    worker->running--;
    mr_list_insert_after(&worker->jobs.ready, &refused->line_node);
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

/* Gives the pool the first ready job, or backs off. False if there is none, or no room for it. */
static bool start_next(mr_session *session, int64_t capacity)
{
    struct mr_worker *worker = session->worker;
    pthread_mutex_lock(&session->lock);
    struct mr_listener_job *job = mr_jobs_next(&worker->jobs);
    bool full = worker->running >= capacity;
    worker->awaits_job = job && full;
    uint64_t jobs_ended = worker->jobs_ended;
    if (job && !full) {
        mr_list_remove(&job->line_node);
        worker->running++;
    }
    pthread_mutex_unlock(&session->lock);
    if (full && !worker->executor)
        look_again_soon(session);
    if (!job || full)
        return false;

    mr_callback_depth++;
    mr_status status = worker->runner.submit(worker->runner.context, run_job, job);
    mr_callback_depth--;
    if (status != MR_OK) {
        back_off(session, job, jobs_ended);
        return true;
    }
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
    if (gives_back)
        give_back(session);
    return true;
}

static bool start_jobs(mr_session *session)
{
    for (unsigned count = 0; count < BATCH && !session->needs_attention; count++) {
        if (must_wait(session))
            return false;
        int64_t capacity = capacity_of(session->worker);
        if (capacity > 0)
            set_window(session, capacity);
        else
            give_back(session);
        if (!start_next(session, capacity))
            return false;
    }
    return true;
}

static void pass_markers(mr_session *session)
{
    struct mr_jobs *jobs = &session->worker->jobs;
    for (;;) {
        pthread_mutex_lock(&session->lock);
        struct mr_listener_job *marker = mr_jobs_passed_marker(jobs);
        if (marker)
            mr_jobs_remove(jobs, marker);
        pthread_mutex_unlock(&session->lock);
        if (!marker)
            return;
        mr_drain_pass_marker(marker->pending.consumer);
        mr_job_free(marker);
    }
}

bool mr_worker_drain(mr_session *session)
{
    take_batch(session);
    bool more = start_jobs(session);
    pass_markers(session);
    return more;
}
