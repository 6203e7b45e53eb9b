/*
 * A pairing heap: setting a timer, or bringing one forward, is constant time, and firing or
 * cancelling one is logarithmic on average. A node's `previous` is its elder sibling, or its parent
 * if it is the first child.
 */
#include "exec/timers.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/thread.h"

#define REAL_CLOCK INT64_MIN

struct mr_timers {
    _Atomic int64_t injected_now; /* or REAL_CLOCK */
    _Atomic int64_t injected_skew;
    int64_t origin; /* the steady clock less CLOCK_MONOTONIC; fixed after creation */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed; /* with lock: the thread should look again */
    struct mr_timer *root;  /* guarded by lock */
    int64_t sleeps_until;   /* guarded by lock */
    bool stopping;          /* guarded by lock */
};

/* Joins two roots, either of which may be NULL. */
static struct mr_timer *meld(struct mr_timer *a, struct mr_timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct mr_timer *parent = b->due < a->due ? b : a;
    struct mr_timer *child = parent == a ? b : a;
    child->previous = parent;
    child->sibling = parent->child;
    if (child->sibling)
        child->sibling->previous = child;
    parent->child = child;
    return parent;
}

/* Makes a root of the first of a row of siblings. */
static struct mr_timer *take_first(struct mr_timer **row)
{
    struct mr_timer *first = *row;
    if (first) {
        *row = first->sibling;
        first->sibling = first->previous = NULL;
    }
    return first;
}

/* In pairs from the left, then all from the right: the two passes that keep the heap shallow. */
static struct mr_timer *meld_row(struct mr_timer *row)
{
    struct mr_timer *pairs = NULL;
    while (row) {
        struct mr_timer *first = take_first(&row);
        struct mr_timer *pair = meld(first, take_first(&row));
        pair->sibling = pairs;
        pairs = pair;
    }
    struct mr_timer *root = NULL;
    while (pairs)
        root = meld(root, take_first(&pairs));
    return root;
}

/* Takes a timer out of the heap together with its descendants. */
static void cut_locked(struct mr_timers *timers, struct mr_timer *timer)
{
    if (timer == timers->root) {
        timers->root = NULL;
        return;
    }
    if (timer->previous->child == timer)
        timer->previous->child = timer->sibling;
    else
        timer->previous->sibling = timer->sibling;
    if (timer->sibling)
        timer->sibling->previous = timer->previous;
    timer->sibling = timer->previous = NULL;
}

/* Takes the timer out of the heap. Its reference to the lane passes to the caller. */
static struct mr_lane *unset_locked(struct mr_timers *timers, struct mr_timer *timer)
{
    cut_locked(timers, timer);
    timers->root = meld(timers->root, meld_row(timer->child));
    timer->child = NULL;
    timer->due = MR_NEVER;
    return timer->lane;
}

static void serve(void *argument)
{
    struct mr_timers *timers = argument;
    pthread_mutex_lock(&timers->lock);
    while (!timers->stopping) {
        int64_t due = timers->root ? timers->root->due : MR_NEVER;
        if (timers->root && due <= mr_timers_now(timers)) {
            struct mr_lane *lane = unset_locked(timers, timers->root);
            pthread_mutex_unlock(&timers->lock);
            mr_lane_wake(lane, MR_WAKE_POOL);
            mr_lane_release(lane);
            pthread_mutex_lock(&timers->lock);
        } else {
            timers->sleeps_until = due;
            bool has_deadline = timers->injected_now == REAL_CLOCK && due != MR_NEVER;
            mr_cond_wait_until(&timers->changed, &timers->lock,
                               has_deadline ? mr_time_shift(due, -timers->origin) : MR_NEVER);
        }
    }
    pthread_mutex_unlock(&timers->lock);
}

static void timers_free(struct mr_timers *timers)
{
    pthread_cond_destroy(&timers->changed);
    pthread_mutex_destroy(&timers->lock);
    free(timers);
}

mr_status mr_timers_create(const char *thread_name, struct mr_timers **out)
{
    struct mr_timers *timers = calloc(1, sizeof *timers);
    if (!timers)
        return mr_out_of_memory();
    atomic_init(&timers->injected_now, REAL_CLOCK);
    timers->origin = mr_wall_ms() - mr_steady_ms();
    pthread_mutex_init(&timers->lock, NULL);
    mr_steady_cond_init(&timers->changed);

    mr_status status =
        mr_thread_start(&timers->thread, thread_name, MR_THREAD_SERVICE, serve, timers);
    if (status != MR_OK) {
        timers_free(timers);
        return status;
    }
    *out = timers;
    return MR_OK;
}

void mr_timers_stop(struct mr_timers *timers)
{
    pthread_mutex_lock(&timers->lock);
    bool running = !timers->stopping;
    timers->stopping = true;
    pthread_cond_signal(&timers->changed);
    pthread_mutex_unlock(&timers->lock);
    if (running)
        pthread_join(timers->thread, NULL);
}

static struct mr_lane *unset_first(struct mr_timers *timers)
{
    pthread_mutex_lock(&timers->lock);
    struct mr_lane *lane = timers->root ? unset_locked(timers, timers->root) : NULL;
    pthread_mutex_unlock(&timers->lock);
    return lane;
}

void mr_timers_destroy(struct mr_timers *timers)
{
    if (!timers)
        return;
    mr_timers_stop(timers);
    for (struct mr_lane *lane; (lane = unset_first(timers));)
        mr_lane_release(lane);
    timers_free(timers);
}

static int64_t read_steady(const struct mr_timers *timers, clockid_t clock)
{
    int64_t injected = atomic_load(&timers->injected_now);
    return injected == REAL_CLOCK ? timers->origin + mr_clock_read_ms(clock) : injected;
}

static int64_t read_wall(const struct mr_timers *timers, clockid_t clock)
{
    int64_t injected = atomic_load(&timers->injected_now);
    return injected == REAL_CLOCK ? mr_clock_read_ms(clock) : injected + timers->injected_skew;
}

int64_t mr_timers_now(const struct mr_timers *timers)
{
    return read_steady(timers, CLOCK_MONOTONIC);
}

int64_t mr_timers_wall(const struct mr_timers *timers)
{
    return read_wall(timers, CLOCK_REALTIME);
}

int64_t mr_timers_now_coarse(const struct mr_timers *timers)
{
    return read_steady(timers, CLOCK_MONOTONIC_COARSE);
}

int64_t mr_timers_wall_coarse(const struct mr_timers *timers)
{
    return read_wall(timers, CLOCK_REALTIME_COARSE);
}

int64_t mr_timers_skew(const struct mr_timers *timers)
{
    if (timers->injected_now != REAL_CLOCK)
        return timers->injected_skew;
    return mr_wall_ms() - mr_timers_now(timers);
}

int64_t mr_timers_from_wall(const struct mr_timers *timers, int64_t time)
{
    return mr_time_shift(time, -mr_timers_skew(timers));
}

void mr_timers_set_skew(struct mr_timers *timers, int64_t skew)
{
    timers->injected_skew = skew;
}

void mr_timers_set_clock(struct mr_timers *timers, int64_t now)
{
    pthread_mutex_lock(&timers->lock);
    timers->injected_now = now;
    pthread_cond_signal(&timers->changed);
    pthread_mutex_unlock(&timers->lock);
}

bool mr_timers_are_injected(const struct mr_timers *timers)
{
    return timers->injected_now != REAL_CLOCK;
}

void mr_timer_init(struct mr_timer *timer, struct mr_lane *lane)
{
    *timer = (struct mr_timer){.lane = lane, .due = MR_NEVER};
}

void mr_timer_set(struct mr_timers *timers, struct mr_timer *timer, int64_t due)
{
    pthread_mutex_lock(&timers->lock);
    if (due < timer->due) {
        if (timer->due == MR_NEVER)
            mr_lane_retain(timer->lane);
        else
            cut_locked(timers, timer);
        timer->due = due;
        timers->root = meld(timers->root, timer);
        if (due < timers->sleeps_until)
            pthread_cond_signal(&timers->changed);
    }
    pthread_mutex_unlock(&timers->lock);
}

void mr_timer_cancel(struct mr_timers *timers, struct mr_timer *timer)
{
    pthread_mutex_lock(&timers->lock);
    struct mr_lane *lane = timer->due == MR_NEVER ? NULL : unset_locked(timers, timer);
    pthread_mutex_unlock(&timers->lock);
    if (lane)
        mr_lane_release(lane);
}
