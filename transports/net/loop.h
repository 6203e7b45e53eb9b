/*
 * One event loop and its thread. No other thread touches its event base: work reaches it as jobs in
 * an inbox. The loop knows nothing of what it serves, and calls its owner's hooks for that.
 *
 * While an automatic listener blocks the thread, a substitute is the loop's thread in its place.
 */
#ifndef MR_NET_LOOP_H
#define MR_NET_LOOP_H

#include <event2/event.h>

#include "base/list.h"
#include "base/thread.h"
#include "exec/takeover.h"

/* A job lives in its owner, so posting one cannot fail. */
struct mr_job {
    struct mr_job *next;
    void (*run)(struct mr_job *job);
};

struct mr_loop;

/* The hooks run on the loop's thread. */
struct mr_loop_kind {
    enum mr_thread_role role;
    void (*stop)(struct mr_loop *loop);  /* the thread ends once `members` is empty too */
    void (*sweep)(struct mr_loop *loop); /* the `sweep` timer has fired; may be NULL */
    void (*ended)(struct mr_loop *loop); /* the thread's last act; may be NULL */
};

struct mr_loop {
    /* Fixed once it has started. */
    const struct mr_loop_kind *kind;
    pthread_t thread;
    int doorbell; /* an eventfd */
    char name[MR_THREAD_NAME_SIZE];

    struct mr_takeover takeover;
    pthread_t substitute; /* set under the takeover's lock */

    pthread_mutex_t lock;        /* innermost, even to an outbox's */
    struct mr_job *first, *last; /* guarded by lock */
    bool alerted;                /* guarded by lock: the thread will look at its jobs unrung */

    /* From the start on, the loop's thread alone uses the rest. */
    struct event_base *base;
    struct event *ring, *sweep;
    struct mr_job stop, recall;
    bool stopping;
    bool recalled;          /* the substitute is to end */
    size_t read_since_jobs; /* bytes */
    struct mr_list members;
};

/* Makes the base of a zeroed loop, for the caller to add events to. Close it even if this fails. */
mr_status mr_loop_open(struct mr_loop *loop, const struct mr_loop_kind *kind);
mr_status mr_loop_start(struct mr_loop *loop, const char *thread_name);

/* The thread must have ended, after the job `stop` was posted, or never have started. */
void mr_loop_close(struct mr_loop *loop);

/* The loop whose thread this is, even if a substitute has its place; or NULL. */
struct mr_loop *mr_loop_current(void);

/* From any thread. After true, call mr_loop_ring, best with no lock held. */
bool mr_loop_enqueue(struct mr_loop *loop, struct mr_job *job);
void mr_loop_ring(struct mr_loop *loop);

/* Enqueues, and rings if need be. */
void mr_loop_post(struct mr_loop *loop, struct mr_job *job);

/* Runs the jobs that are there now. Only at the end of an event's callback, as they free things. */
void mr_loop_run_jobs(struct mr_loop *loop);

/* Sets or moves a timer. False if there is no memory for it. */
bool mr_loop_set_timer(struct event *timer, int64_t delay);

#endif
