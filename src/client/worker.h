/* A worker is a session whose listeners run on a pool, several at once. */
#ifndef MR_CLIENT_WORKER_H
#define MR_CLIENT_WORKER_H

#include "client/jobs.h"

enum {
    MR_MOST_CAPACITY = 32767
};

struct mr_runner {
    mr_runner_submit *submit;
    mr_runner_capacity *capacity;
    void *context;
};

struct mr_worker {
    /* Fixed once the session has it. */
    struct mr_runner runner;
    mr_executor *executor; /* behind the runner, or NULL; watched until the session finishes */
    bool owns_executor;
    struct mr_size_watcher watcher;
    struct mr_timer timer; /* ends a back-off, or has the capacity read again */

    /* Guarded by the session's lock. */
    struct mr_jobs jobs;
    int64_t window;  /* the prefetch that the lane last asked for, or -1 */
    int64_t running; /* jobs given to the pool, started or not */
    uint64_t jobs_ended;
    unsigned refusals;  /* in a row */
    int64_t resumes_at; /* 0: not backing off */
    bool awaits_job;    /* the end of a job must wake the lane */
};

/* On the lane: starts jobs from the batch. False if no more can start until the next wake. */
bool mr_worker_drain(mr_session *session);

/* On the lane: drops the waiting jobs of closing consumers, and frees those of resumed ones. */
void mr_worker_attend(mr_session *session);

/*
 * Has the lane fit a new consumer's prefetch to the capacity. Hold wakes, and the session's lock.
 */
void mr_worker_admit_consumer_locked(mr_session *session);

/* The prefetch for one of the session's listeners that asks for `wanted`. */
int64_t mr_worker_prefetch(struct mr_worker *worker, int64_t wanted);

/* For a finished session, with or without a worker, in this order. Joining is optional. */
void mr_worker_stop(mr_session *session);
void mr_worker_join(struct mr_worker *worker);
void mr_worker_free(struct mr_worker *worker);

#endif
