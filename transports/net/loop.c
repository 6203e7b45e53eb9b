/*
 * With one thread to a base, libevent needs no locks. The eventfd rings only when the inbox goes
 * from idle to busy, and never for the loop's own thread, which looks at the inbox before it
 * sleeps.
 */
#include "net/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"

enum {
    DESCRIPTORS_OF_A_BASE = 3 /* epoll, and a pipe for signals */
};

static MR_THREAD_LOCAL struct mr_loop *this_loop;

struct mr_loop *mr_loop_current(void)
{
    return this_loop;
}

bool mr_loop_enqueue(struct mr_loop *loop, struct mr_job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&loop->lock);
    *(loop->first ? &loop->last->next : &loop->first) = job;
    loop->last = job;
    bool asleep = !loop->alerted;
    loop->alerted = true;
    pthread_mutex_unlock(&loop->lock);
    return asleep && (loop != this_loop || mr_takeover_covers_this_thread());
}

void mr_loop_ring(struct mr_loop *loop)
{
    eventfd_write(loop->doorbell, 1);
}

void mr_loop_post(struct mr_loop *loop, struct mr_job *job)
{
    if (mr_loop_enqueue(loop, job))
        mr_loop_ring(loop);
}

void mr_loop_run_jobs(struct mr_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    struct mr_job *job = loop->first;
    loop->first = NULL;
    loop->alerted = true;
    pthread_mutex_unlock(&loop->lock);

    loop->read_since_jobs = 0;
    while (job) {
        struct mr_job *next = job->next;
        job->run(job);
        job = next;
    }
}

bool mr_loop_set_timer(struct event *timer, int64_t delay)
{
    struct timeval wait = {.tv_sec = delay / 1000, .tv_usec = delay % 1000 * 1000};
    return event_add(timer, &wait) == 0;
}

/* After this returns true, a new job rings the doorbell. */
static bool prepare_to_sleep(struct mr_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool idle = !loop->first;
    loop->alerted = !idle;
    pthread_mutex_unlock(&loop->lock);
    return idle;
}

/* The event is edge-triggered, which saves reading the counter. */
static void on_ring(evutil_socket_t doorbell, short what, void *loop)
{
    (void)doorbell, (void)what, (void)loop;
}

static void on_sweep(evutil_socket_t none, short what, void *argument)
{
    (void)none, (void)what;
    struct mr_loop *loop = argument;
    loop->kind->sweep(loop);
}

static void stop(struct mr_job *job)
{
    struct mr_loop *loop = mr_container_of(job, struct mr_loop, stop);
    loop->stopping = true;
    loop->kind->stop(loop);
}

static void free_base(struct mr_loop *loop)
{
    if (loop->sweep)
        event_free(loop->sweep);
    if (loop->ring)
        event_free(loop->ring);
    if (loop->base)
        event_base_free(loop->base);
    loop->base = NULL;
}

static void run_pass(struct mr_loop *loop, bool idle)
{
    event_base_loop(loop->base, idle ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
    mr_loop_run_jobs(loop);
}

/* A substitute cannot be replaced in turn, so automatic lanes go to their executors meanwhile. */
static void run_as_substitute(void *argument)
{
    struct mr_loop *loop = argument;
    this_loop = loop;
    for (loop->recalled = false; !loop->recalled;)
        run_pass(loop, prepare_to_sleep(loop));
}

static void recall(struct mr_job *job)
{
    mr_container_of(job, struct mr_loop, recall)->recalled = true;
}

static bool start_substitute(struct mr_takeover *takeover)
{
    struct mr_loop *loop = mr_container_of(takeover, struct mr_loop, takeover);
    return mr_thread_start(&loop->substitute, loop->name, loop->kind->role, run_as_substitute,
                           loop) == MR_OK;
}

static void end_substitute(struct mr_takeover *takeover)
{
    struct mr_loop *loop = mr_container_of(takeover, struct mr_loop, takeover);
    mr_loop_enqueue(loop, &loop->recall);
    mr_loop_ring(loop);
    pthread_join(loop->substitute, NULL);
}

static void run_loop(void *argument)
{
    static const struct mr_takeover_kind takeover_kind = {start_substitute, end_substitute};
    struct mr_loop *loop = argument;
    this_loop = loop;
    mr_takeover_attach(&loop->takeover, &takeover_kind);
    for (;;) {
        bool idle = !loop->takeover.has_deferred && prepare_to_sleep(loop);
        if (idle && loop->stopping && mr_list_is_empty(&loop->members))
            break;
        run_pass(loop, idle);
        /* Only between passes can another thread enter the base. */
        if (loop->takeover.has_deferred) {
            mr_takeover_serve(&loop->takeover);
            mr_loop_run_jobs(loop);
        }
    }
    mr_takeover_detach(&loop->takeover);
    free_base(loop);
    if (loop->kind->ended)
        loop->kind->ended(loop);
}

/* libevent exits the process if it finds no descriptors for a base, so look for them first. */
static bool descriptors_are_free(int any)
{
    int copies[DESCRIPTORS_OF_A_BASE];
    int count = 0;
    while (count < DESCRIPTORS_OF_A_BASE && (copies[count] = fcntl(any, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    for (int i = 0; i < count; i++)
        close(copies[i]);
    return count == DESCRIPTORS_OF_A_BASE;
}

static struct event_base *create_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

mr_status mr_loop_open(struct mr_loop *loop, const struct mr_loop_kind *kind)
{
    loop->kind = kind;
    loop->stop.run = stop;
    loop->recall.run = recall;
    pthread_mutex_init(&loop->lock, NULL);
    mr_list_init(&loop->members);
    loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->doorbell < 0 || !descriptors_are_free(loop->doorbell))
        return mr_fail(MR_EIO, "cannot make an event loop: %s", strerror(errno));
    loop->base = create_base();
    if (!loop->base)
        return mr_out_of_memory();
    loop->ring = event_new(loop->base, loop->doorbell, EV_READ | EV_ET | EV_PERSIST, on_ring, loop);
    loop->sweep = evtimer_new(loop->base, on_sweep, loop);
    if (!loop->ring || !loop->sweep || event_add(loop->ring, NULL) != 0)
        return mr_out_of_memory();
    return MR_OK;
}

mr_status mr_loop_start(struct mr_loop *loop, const char *thread_name)
{
    (void)snprintf(loop->name, sizeof loop->name, "%s", thread_name);
    return mr_thread_start(&loop->thread, loop->name, loop->kind->role, run_loop, loop);
}

void mr_loop_close(struct mr_loop *loop)
{
    if (loop->base)
        free_base(loop);
    if (loop->doorbell >= 0)
        close(loop->doorbell);
    pthread_mutex_destroy(&loop->lock);
}
