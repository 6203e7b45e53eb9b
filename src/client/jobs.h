/*
 * A worker's deliveries, from their arrival until their listeners return. Of one consumer's group,
 * only the oldest job is ready or running, and the others wait behind it.
 *
 * Every function needs the session's lock.
 */
#ifndef MR_CLIENT_JOBS_H
#define MR_CLIENT_JOBS_H

#include "client/consumer.h"

struct mr_job_group;

struct mr_listener_job {
    struct mr_pending_delivery pending; /* retained with its consumer */
    struct mr_list node;                /* in `all` */
    struct mr_list line_node;           /* in another list or its group, until the pool has it */
    struct mr_job_group *group;         /* or NULL */
};

struct mr_jobs {
    struct mr_list all; /* in the order of arrival */
    struct mr_list ready;
    struct mr_list held;    /* were ready while their consumers were paused */
    struct mr_list markers; /* jobs without a payload: see inbox.h */
    size_t behind;          /* how many wait in groups */
};

void mr_jobs_init(struct mr_jobs *jobs);

/* Takes over the delivery's reference. NULL, with nothing taken, if memory ran out. */
struct mr_listener_job *mr_jobs_add(struct mr_jobs *jobs,
                                    const struct mr_pending_delivery *pending);

bool mr_job_is_behind(const struct mr_listener_job *job);

static inline bool mr_job_is_in_pool(const struct mr_listener_job *job)
{
    return mr_list_is_empty(&job->line_node);
}

/* The first ready job whose consumer is not paused, or NULL. */
struct mr_listener_job *mr_jobs_next(struct mr_jobs *jobs);

/* Has mr_jobs_next look at the held jobs again. */
void mr_jobs_review_pauses(struct mr_jobs *jobs);

/*
 * A marker that no job of its consumer is ahead of, apart from those that a pause holds; or NULL.
 */
struct mr_listener_job *mr_jobs_passed_marker(struct mr_jobs *jobs);

/* Takes a job out, finished or not. True if that made the next of its group ready. */
bool mr_jobs_remove(struct mr_jobs *jobs, struct mr_listener_job *job);

/* For a job that has been removed. Call with no lock held. */
void mr_job_free(struct mr_listener_job *job);

#endif
