/*
 * The loops. No other thread touches an event base, so libevent needs no locks: work arrives as
 * jobs in an inbox, and an eventfd rings only when the inbox goes from idle to busy. The loop's own
 * thread never rings, because it looks at the inbox before it sleeps.
 */
#include "net/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "net/stream_state.h"

enum {
    DESCRIPTORS_OF_A_BASE = 3 /* epoll, and a pipe for signals */
};

static MR_THREAD_LOCAL struct mr_loop *this_loop;

bool mr_loop_enqueue(struct mr_loop *loop, struct mr_job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&loop->lock);
    *(loop->first ? &loop->last->next : &loop->first) = job;
    loop->last = job;
    bool asleep = !loop->alerted;
    loop->alerted = true;
    pthread_mutex_unlock(&loop->lock);
    return asleep && loop != this_loop;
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

/* From a true on, a job needs a ring. */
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

static void on_sweep(evutil_socket_t none, short what, void *loop)
{
    (void)none, (void)what;
    mr_output_sweep(loop);
}

static void stop_streams(struct mr_job *job)
{
    struct mr_loop *loop = mr_container_of(job, struct mr_loop, stop);
    loop->stopping = true;
    mr_list_each (stream, &loop->streams, struct mr_stream, in_loop)
        mr_stream_stop(stream);
}

static void close_events(struct mr_loop *loop)
{
    if (loop->sweep)
        event_free(loop->sweep);
    if (loop->ring)
        event_free(loop->ring);
    if (loop->base)
        event_base_free(loop->base);
    free(loop->input);
}

static void keep_pace(struct mr_loop *loop)
{
    if (loop->pace.defers)
        mr_pace_note_time(&loop->pace, mr_stream_now());
    if (loop->defers != loop->pace.defers)
        mr_thread_set_deferring(loop->defers = loop->pace.defers);
}

static void run_loop(void *argument)
{
    struct mr_loop *loop = argument;
    this_loop = loop;
    for (;;) {
        bool idle = prepare_to_sleep(loop);
        if (idle && loop->stopping && mr_list_is_empty(&loop->streams))
            break;
        event_base_loop(loop->base, idle ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
        mr_loop_run_jobs(loop);
        keep_pace(loop);
    }
    close_events(loop);
    mr_net_release(loop->net);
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

static mr_status open_events(struct mr_loop *loop)
{
    loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->doorbell < 0 || !descriptors_are_free(loop->doorbell))
        return mr_fail(MR_EIO, "cannot make an event loop: %s", strerror(errno));
    loop->base = create_base();
    if (!loop->base)
        return mr_out_of_memory();
    loop->ring = event_new(loop->base, loop->doorbell, EV_READ | EV_ET | EV_PERSIST, on_ring, loop);
    loop->sweep = evtimer_new(loop->base, on_sweep, loop);
    loop->input = malloc(MR_READ_HEADROOM + MR_READ_SIZE);
    if (!loop->ring || !loop->sweep || !loop->input || event_add(loop->ring, NULL) != 0)
        return mr_out_of_memory();
    return MR_OK;
}

static void close_inbox(struct mr_loop *loop)
{
    if (loop->doorbell >= 0)
        close(loop->doorbell);
    pthread_mutex_destroy(&loop->lock);
}

static mr_status add_loop(struct mr_net *net, const char *name)
{
    struct mr_loop *loop = &net->loops[net->count];
    loop->net = net;
    loop->stop.run = stop_streams;
    pthread_mutex_init(&loop->lock, NULL);
    mr_list_init(&loop->streams);
    mr_list_init(&loop->hoarders);

    char thread_name[2 * MR_THREAD_NAME_SIZE];
    snprintf(thread_name, sizeof thread_name, "%s-%zu", name, net->count + 1);
    mr_status status = open_events(loop);
    if (status == MR_OK)
        status = mr_thread_start(&loop->thread, thread_name, MR_THREAD_NETWORK, run_loop, loop);
    if (status != MR_OK) {
        close_events(loop);
        close_inbox(loop);
        return status;
    }
    mr_net_retain(net); /* for the thread, which cannot end before mr_net_destroy */
    net->count++;
    return MR_OK;
}

mr_status mr_net_create(const char *name, size_t threads, struct mr_net **out)
{
    if (threads == 0)
        return mr_fail(MR_EINVAL, "transportThreads must be at least 1");
    struct mr_net *net = calloc(1, sizeof *net + threads * sizeof *net->loops);
    if (!net)
        return mr_out_of_memory();
    atomic_init(&net->references, 1);
    while (net->count < threads) {
        mr_status status = add_loop(net, name);
        if (status != MR_OK) {
            mr_net_destroy(net);
            return status;
        }
    }
    *out = net;
    return MR_OK;
}

void mr_net_destroy(struct mr_net *net)
{
    if (!net)
        return;
    atomic_store(&net->stopping, true);
    for (size_t i = 0; i < net->count; i++)
        mr_loop_post(&net->loops[i], &net->loops[i].stop);
    for (size_t i = 0; i < net->count; i++) {
        if (mr_net_owns_this_thread(net))
            pthread_detach(net->loops[i].thread);
        else
            pthread_join(net->loops[i].thread, NULL);
    }
    mr_net_release(net);
}

bool mr_net_owns_this_thread(const struct mr_net *net)
{
    return this_loop && this_loop->net == net;
}

struct mr_net *mr_net_retain(struct mr_net *net)
{
    atomic_fetch_add_explicit(&net->references, 1, memory_order_relaxed);
    return net;
}

void mr_net_release(struct mr_net *net)
{
    if (atomic_fetch_sub_explicit(&net->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; i < net->count; i++)
        close_inbox(&net->loops[i]);
    free(net);
}

struct mr_loop *mr_net_next_loop(struct mr_net *net)
{
    return &net->loops[atomic_fetch_add_explicit(&net->turn, 1, memory_order_relaxed) % net->count];
}
