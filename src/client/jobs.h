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
    struct mr_list line_node;           /* in `ready` or its group, until the pool has it */
    struct mr_job_group *group;         /* or NULL */
};

struct mr_jobs {
    struct mr_list all; /* in the order of arrival */
    struct mr_list ready;
    size_t behind; /* how many wait in groups */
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

/* Takes a job out, finished or not. True if that made the next of its group ready. */
bool mr_jobs_remove(struct mr_jobs *jobs, struct mr_listener_job *job);

/* For a job that has been removed. Call with no lock held. */
void mr_job_free(struct mr_listener_job *job);

#endif
