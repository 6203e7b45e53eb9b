/*
 * A load through the library's public client: the calling thread produces, and listeners consume.
 * The two sides share a cache line only once for each eighth of the window, when the listener
 * hands back credit, so what is measured is the library and not this file.
 */
#include <errno.h>
#include <millrace.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "load.h"
#include "stamp.h"

enum {
    CACHE_LINE = 64,
    CREDITS = 8,
    CHUNK_WITHOUT_WINDOW = 64
};

/* Between trials it is the producer's; during one, its listener's. */
struct receiver {
    _Alignas(CACHE_LINE) mr_connection *connection;
    const struct plan *plan;
    enum work work;
    int64_t work_until;
    bool timed, shared, concurrent;
    pthread_mutex_t lock; /* guards the rest, if listeners run concurrently */
    struct tally arrived;
    uint64_t next;
    int64_t chunk, chunk_left;
    sem_t credit;              /* one for each chunk that the producer may send */
    _Atomic int64_t published; /* arrived.count, stored last */
    atomic_bool failed;
    struct histogram latency;
};

struct client {
    struct load load;
    const struct plan *plan;
    struct client_setup setup;
    mr_connection *connection;
    mr_session *session;
    struct stamp *body; /* and zeros after it, up to the size */
    struct tally owed;
    int64_t chunk, chunk_left;
    struct receiver healthy, rival;
};

static struct timespec to_timespec(int64_t time)
{
    return (struct timespec){time / SECOND, time % SECOND};
}

static void sleep_until(int64_t time)
{
    struct timespec until = to_timespec(time);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

/* It counts the thread's own CPU time, so that threads which share a processor do no less. */
static void compute_for(int64_t cost)
{
    int64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) - start < cost)
        continue;
}

static void do_work(const struct receiver *receiver)
{
    int64_t time = now();
    if (time >= receiver->work_until)
        return;
    if (receiver->work == WORK_STUCK)
        sleep_until(receiver->work_until);
    else if (receiver->plan->handler_computes)
        compute_for(receiver->plan->handler_cost);
    else
        sleep_until(time + receiver->plan->handler_cost);
}

static bool check_message(struct receiver *receiver, const mr_message *message)
{
    size_t size;
    const void *body = mr_message_body(message, &size);
    if (size != (size_t)receiver->plan->size)
        return mr_bench_fail("a message came with %zu bytes", size);

    struct stamp stamp;
    memcpy(&stamp, body, sizeof stamp);
    if (receiver->timed)
        histogram_add(&receiver->latency, now() - stamp.due);
    tally_add(&receiver->arrived, &stamp, 1);
    return receiver->concurrent || stamp_check_order(&stamp, &receiver->next, receiver->shared);
}

static mr_status on_message(mr_message *message, void *context)
{
    struct receiver *receiver = context;
    if (receiver->work != WORK_NONE)
        do_work(receiver);

    if (receiver->concurrent)
        pthread_mutex_lock(&receiver->lock);
    if (!atomic_load_explicit(&receiver->failed, memory_order_relaxed) &&
        !check_message(receiver, message))
        receiver->failed = true;
    if (--receiver->chunk_left == 0) {
        receiver->chunk_left = receiver->chunk;
        sem_post(&receiver->credit);
    }
    atomic_store_explicit(&receiver->published, receiver->arrived.count, memory_order_release);
    if (receiver->concurrent)
        pthread_mutex_unlock(&receiver->lock);
    return MR_OK;
}

static bool succeeded(mr_status status, const char *action)
{
    return status == MR_OK || mr_bench_fail("cannot %s: %s", action, mr_last_error());
}

static bool order_held(const struct client *client)
{
    return !client->healthy.failed && !client->rival.failed;
}

static bool start_chunk(struct client *client)
{
    client->chunk_left = client->chunk;
    if (client->setup.window == 0)
        return order_held(client);

    /* The sanitizers know sem_timedwait but not sem_clockwait, hence the wall clock. */
    struct timespec limit = to_timespec(read_clock(CLOCK_REALTIME) + client->plan->patience);
    while (sem_timedwait(&client->healthy.credit, &limit) != 0) {
        if (errno != EINTR)
            return mr_bench_fail("messages were lost: the listener has stopped getting them");
    }
    return order_held(client);
}

static inline bool send_one(struct client *client, int64_t due)
{
    if (client->chunk_left == 0 && !start_chunk(client))
        return false;
    client->chunk_left--;

    *client->body = (struct stamp){.sequence = (uint64_t)client->owed.count, .due = due};
    tally_add(&client->owed, client->body, 1);
    return succeeded(mr_send_bytes(client->session, client->setup.queue, client->body,
                                   (size_t)client->plan->size),
                     "send");
}

static bool send_flat_out(struct client *client, int64_t end)
{
    do {
        if (!send_one(client, 0))
            return false;
    } while (client->chunk_left > 0 || now() < end);
    return true;
}

static bool send_at_rate(struct client *client, struct trial *trial, int64_t start)
{
    for (int64_t i = 0, due = start; due < start + trial->duration;
         due = trial_due(trial, start, ++i)) {
        if (due - now() > SLEEP_MARGIN)
            sleep_until(due - SLEEP_MARGIN);
        int64_t time;
        while ((time = now()) < due)
            sched_yield();
        if (time - due > client->plan->patience)
            return mr_bench_fail("the broker cannot keep up with this --rate");
        if (!send_one(client, due))
            return false;
        trial->longest_send = larger(trial->longest_send, now() - time);
    }
    return true;
}

static bool await_all(const struct client *client)
{
    /* Looking far more often than a handler can finish would only add to the measured cost. */
    int64_t job = client->setup.work == WORK_HANDLER_COST ? client->plan->handler_cost : 0;
    int64_t pause = larger(50 * MICROSECOND, job / 8), seen = -1, last_change = 0;
    while (order_held(client)) {
        int64_t count = client->healthy.published + client->rival.published, time = now();
        if (count >= client->owed.count) {
            struct tally all = {count,
                                client->healthy.arrived.checksum + client->rival.arrived.checksum};
            return order_held(client) && tally_check(&client->owed, &all);
        }
        if (count != seen) {
            seen = count;
            last_change = time;
        }
        if (time - last_change > client->plan->patience)
            return tally_check(&client->owed, &(struct tally){.count = count});
        sleep_until(time + pause);
    }
    return false;
}

static bool run_trial(struct load *load, struct trial *trial)
{
    struct client *client = (struct client *)load;
    struct receiver *healthy = &client->healthy;
    int64_t before = healthy->published;
    memset(&healthy->latency, 0, sizeof healthy->latency);
    healthy->timed = trial->rate > 0;

    int64_t start = now();
    client->rival.work_until = start + trial->duration;
    if (!(trial->rate > 0 ? send_at_rate(client, trial, start)
                          : send_flat_out(client, start + trial->duration)))
        return false;

    /* Without a window the backlog can be long, and it drains after the rival has recovered. */
    bool counts_backlog = client->setup.window > 0;
    if (counts_backlog && !await_all(client))
        return false;
    trial->elapsed = larger(now() - start, trial->duration);
    trial->delivered = healthy->published - before;
    if (!counts_backlog && !await_all(client))
        return false;
    trial->latency = healthy->latency;
    return true;
}

static void init_receiver(struct client *client, struct receiver *receiver, enum work work)
{
    receiver->plan = client->plan;
    receiver->work = work;
    receiver->work_until = INT64_MAX;
    receiver->shared = client->setup.rival_uri != NULL;
    receiver->concurrent = client->setup.handler_threads > 0;
    receiver->chunk = receiver->chunk_left = client->chunk;
    pthread_mutex_init(&receiver->lock, NULL);
    sem_init(&receiver->credit, 0, (unsigned)(client->setup.window / client->chunk));
}

static bool start_receiver(struct client *client, struct receiver *receiver, const char *uri,
                           const char *options)
{
    char queue[256];
    snprintf(queue, sizeof queue, "%s%s", client->setup.queue, options ? options : "");
    unsigned threads = (unsigned)client->setup.handler_threads;
    mr_session *session;
    return succeeded(mr_connect(uri, &receiver->connection), "connect") &&
           succeeded(mr_session_open(receiver->connection, MR_ACK_AUTO, &session),
                     "open a session") &&
           (threads == 0 || succeeded(mr_session_set_threads(session, threads), "make a pool")) &&
           succeeded(mr_listen(session, queue, on_message, receiver, NULL), "listen");
}

static void close_receiver(struct receiver *receiver)
{
    mr_connection_close(receiver->connection);
    sem_destroy(&receiver->credit);
    pthread_mutex_destroy(&receiver->lock);
}

static bool close_client(struct load *load)
{
    struct client *client = (struct client *)load;
    mr_connection_close(client->connection);
    close_receiver(&client->rival);
    close_receiver(&client->healthy);
    bool ok = order_held(client);
    free(client->body);
    free(client);
    return ok;
}

static bool connect_all(struct client *client)
{
    const struct client_setup *setup = &client->setup;
    return start_receiver(client, &client->healthy, setup->uri, NULL) &&
           (!setup->rival_uri ||
            start_receiver(client, &client->rival, setup->rival_uri, setup->rival_options)) &&
           succeeded(mr_connect(setup->uri, &client->connection), "connect") &&
           succeeded(mr_session_open(client->connection, MR_ACK_AUTO, &client->session),
                     "open a session");
}

struct load *mr_bench_client_load(const struct plan *plan, const struct client_setup *setup)
{
    struct client *client = aligned_alloc(CACHE_LINE, sizeof *client);
    struct stamp *body = calloc(1, (size_t)plan->size);
    if (!client || !body) {
        free(client);
        free(body);
        mr_bench_fail("out of memory");
        return NULL;
    }
    *client = (struct client){.load = {run_trial, close_client},
                              .plan = plan,
                              .setup = *setup,
                              .body = body,
                              .chunk = setup->window > 0 ? larger(1, setup->window / CREDITS)
                                                         : CHUNK_WITHOUT_WINDOW};
    init_receiver(client, &client->healthy, setup->work);
    init_receiver(client, &client->rival, setup->rival_work);

    if (!connect_all(client)) {
        close_client(&client->load);
        return NULL;
    }
    return &client->load;
}
