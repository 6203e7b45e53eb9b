#include "exec/takeover.h"

#include <stdlib.h>

#include "base/clock.h"
#include "exec/lane.h"

enum {
    LOOK_INTERVAL = 2 /* a thread is taken over at the second look that finds it lent */
};

/* One run of the monitor's thread. A new run may begin while the last is being joined. */
struct run {
    pthread_t thread;
    pthread_cond_t changed; /* with the monitor's lock: a thread was lent, or the run is over */
};

static struct {
    pthread_mutex_t lock;
    struct mr_list watched; /* guarded by lock; valid while there is a run */
    struct run *run;        /* guarded by lock */
    atomic_bool looking;    /* written under lock: it will look again without being woken */
    _Atomic uint64_t takeovers;
} monitor = {.lock = PTHREAD_MUTEX_INITIALIZER};

MR_THREAD_LOCAL struct mr_takeover *mr_this_takeover;

/* A lane whose executor has no thread to give stays with the owner. */
static void pass_on_deferred_locked(struct mr_takeover *takeover)
{
    struct mr_task_queue lanes = takeover->deferred;
    takeover->deferred.first = NULL;
    for (struct mr_task *lane; (lane = mr_task_pop(&lanes));)
        if (!mr_lane_pass_to_executor(lane))
            mr_task_push(&takeover->deferred, lane);
}

static void take_over_locked(struct mr_takeover *takeover)
{
    if (!takeover->taken && takeover->kind->begin(takeover)) {
        takeover->taken = true;
        monitor.takeovers++;
    }
    pass_on_deferred_locked(takeover);
}

/* True if the thread needs another look. */
static bool look_at_locked(struct mr_takeover *takeover)
{
    uint64_t spell = takeover->spell;
    if (spell != takeover->seen) {
        takeover->seen = spell;
        return true;
    }
    if (spell % 2 == 0)
        return false;
    pthread_mutex_lock(&takeover->lock);
    if (takeover->open && takeover->spell == spell)
        take_over_locked(takeover);
    bool settled = takeover->taken && !takeover->deferred.first;
    pthread_mutex_unlock(&takeover->lock);
    return !settled;
}

static bool look_locked(void)
{
    bool again = false;
    mr_list_each (takeover, &monitor.watched, struct mr_takeover, node)
        again |= look_at_locked(takeover);
    return again;
}

static void watch_threads(void *argument)
{
    struct run *run = argument;
    pthread_mutex_lock(&monitor.lock);
    while (monitor.run == run) {
        if (!look_locked()) {
            /* A thread that was lent just before this store has not woken the monitor. */
            monitor.looking = false;
            monitor.looking = look_locked();
        }
        if (!monitor.looking) {
            pthread_cond_wait(&run->changed, &monitor.lock);
            continue;
        }
        int64_t next = mr_deadline_after(LOOK_INTERVAL);
        while (monitor.run == run && mr_cond_wait_until(&run->changed, &monitor.lock, next))
            continue;
    }
    pthread_mutex_unlock(&monitor.lock);
}

static void free_run(struct run *run)
{
    pthread_cond_destroy(&run->changed);
    free(run);
}

static bool start_monitor_locked(void)
{
    struct run *run = malloc(sizeof *run);
    if (!run)
        return false;
    mr_steady_cond_init(&run->changed);
    if (mr_thread_start(&run->thread, "mr-monitor", MR_THREAD_SERVICE, watch_threads, run) !=
        MR_OK) {
        free_run(run);
        return false;
    }
    mr_list_init(&monitor.watched);
    monitor.run = run;
    monitor.looking = true;
    return true;
}

static bool watch(struct mr_takeover *takeover)
{
    pthread_mutex_lock(&monitor.lock);
    takeover->watched = monitor.run || start_monitor_locked();
    if (takeover->watched)
        mr_list_append(&monitor.watched, &takeover->node);
    pthread_mutex_unlock(&monitor.lock);
    return takeover->watched;
}

static void unwatch(struct mr_takeover *takeover)
{
    pthread_mutex_lock(&monitor.lock);
    mr_list_remove(&takeover->node);
    struct run *ended = mr_list_is_empty(&monitor.watched) ? monitor.run : NULL;
    if (ended) {
        monitor.run = NULL;
        pthread_cond_signal(&ended->changed);
    }
    pthread_mutex_unlock(&monitor.lock);
    if (ended) {
        pthread_join(ended->thread, NULL);
        free_run(ended);
    }
}

static void wake_monitor(void)
{
    pthread_mutex_lock(&monitor.lock);
    monitor.looking = true;
    pthread_cond_signal(&monitor.run->changed);
    pthread_mutex_unlock(&monitor.lock);
}

void mr_takeover_attach(struct mr_takeover *takeover, const struct mr_takeover_kind *kind)
{
    *takeover = (struct mr_takeover){.kind = kind};
    pthread_mutex_init(&takeover->lock, NULL);
    mr_this_takeover = takeover;
}

void mr_takeover_detach(struct mr_takeover *takeover)
{
    mr_this_takeover = NULL;
    if (takeover->watched)
        unwatch(takeover);
    pthread_mutex_destroy(&takeover->lock);
}

bool mr_takeover_defer(struct mr_takeover *takeover, struct mr_task *lane)
{
    if (!takeover->watched && !watch(takeover))
        return false;
    pthread_mutex_lock(&takeover->lock);
    bool kept = !takeover->taken;
    if (kept)
        mr_task_push(&takeover->deferred, lane);
    pthread_mutex_unlock(&takeover->lock);
    takeover->has_deferred |= kept;
    return kept;
}

void mr_takeover_serve(struct mr_takeover *takeover)
{
    takeover->lent = true;
    takeover->spell++;
    if (!monitor.looking)
        wake_monitor();

    pthread_mutex_lock(&takeover->lock);
    takeover->open = true;
    for (struct mr_task *lane; (lane = mr_task_pop(&takeover->deferred));) {
        pthread_mutex_unlock(&takeover->lock);
        mr_lane_drain_deferred(lane);
        pthread_mutex_lock(&takeover->lock);
    }
    bool taken = takeover->taken;
    takeover->open = takeover->taken = false;
    takeover->spell++;
    pthread_mutex_unlock(&takeover->lock);

    takeover->lent = takeover->has_deferred = false;
    if (taken)
        takeover->kind->end(takeover);
}

void mr_takeover_hand_off(struct mr_takeover *takeover)
{
    if (!takeover->has_deferred)
        return;
    pthread_mutex_lock(&takeover->lock);
    if (takeover->lent)
        take_over_locked(takeover);
    else
        pass_on_deferred_locked(takeover);
    pthread_mutex_unlock(&takeover->lock);
}

uint64_t mr_takeover_count(void)
{
    return monitor.takeovers;
}
