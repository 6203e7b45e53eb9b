/* One event loop and its thread, as the rest of this folder sees it. */
#ifndef MR_NET_LOOP_H
#define MR_NET_LOOP_H

#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "net/net.h"
#include "net/pace.h"

enum {
    MR_READ_SIZE = 128 * 1024,   /* the most that one read takes */
    MR_READ_HEADROOM = 64 * 1024 /* before it, for the start of a frame that an earlier read cut */
};

/* Work for a loop's thread. It lives in its owner, so posting cannot fail. */
struct mr_job {
    struct mr_job *next;
    void (*run)(struct mr_job *job);
};

struct mr_loop {
    /* Fixed after creation. */
    struct mr_net *net;
    pthread_t thread;
    int doorbell; /* an eventfd */

    pthread_mutex_t lock;        /* innermost, even to an outbox's */
    struct mr_job *first, *last; /* guarded by lock */
    bool alerted;                /* guarded by lock: it will look at its jobs without a ring */

    /* The loop's thread alone uses the rest. */
    struct event_base *base;
    struct event *ring, *sweep;
    struct mr_job stop;
    bool stopping;
    size_t read_since_jobs; /* bytes */
    struct mr_pace pace;
    bool defers; /* what the thread was last told */
    struct mr_list streams;
    struct mr_list hoarders; /* streams that keep output buffers for reuse */
    char *input;             /* MR_READ_HEADROOM + MR_READ_SIZE bytes, shared by all streams */
};

struct mr_net {
    atomic_size_t references; /* the creator, each thread, each stream and each acceptor */
    atomic_size_t turn;
    atomic_bool stopping;
    _Atomic int64_t connections; /* accepted, and within maxConnections */
    size_t count;                /* fixed after creation */
    struct mr_loop loops[];
};

struct mr_net *mr_net_retain(struct mr_net *net);
void mr_net_release(struct mr_net *net);

/* The loops take turns. */
struct mr_loop *mr_net_next_loop(struct mr_net *net);

/* From any thread. After true, call mr_loop_ring, best with no lock held. */
bool mr_loop_enqueue(struct mr_loop *loop, struct mr_job *job);
void mr_loop_ring(struct mr_loop *loop);

/* Both of those. */
void mr_loop_post(struct mr_loop *loop, struct mr_job *job);

/* Runs the jobs that are there now. Only at the end of an event's callback, as they free things. */
void mr_loop_run_jobs(struct mr_loop *loop);

/* Sets or moves a timer. False if there is no memory for it. */
bool mr_loop_set_timer(struct event *timer, int64_t delay);

#endif
