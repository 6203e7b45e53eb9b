/* The operators' jobs of one broker: those that run, and the latest that have ended. */
#ifndef MR_BROKER_JOB_TABLE_H
#define MR_BROKER_JOB_TABLE_H

#include "broker/messages.h"

struct mr_job_table {
    mr_executor *threads; /* fixed */

    pthread_mutex_t lock;   /* innermost; guards the rest */
    pthread_cond_t changed; /* with lock: a job was cancelled, or has ended */
    pthread_cond_t stepped; /* with lock: `steps_ended` has risen */
    struct mr_list jobs;    /* newest first */
    size_t running, ended;
    uint64_t last_id;
    uint64_t steps_asked, steps_ended;
    bool closed;
};

/* The first makes a table that can be destroyed, and the second one that can run jobs. */
void mr_job_table_init(struct mr_job_table *table);
mr_status mr_job_table_open(struct mr_job_table *table);
void mr_job_table_destroy(struct mr_job_table *table);

/* A job as its own thread sees it. */
struct mr_job_work {
    struct mr_shared *shared;
    struct mr_job_report report; /* others see it as it was when it was last published */
    uint64_t limit;
    char *folder;              /* of a backup */
    struct mr_search *search;  /* this and the next: see transfer.c */
    struct mr_destination *to; /* pinned */
};

/* Publishes the report, then waits up to `pause` ms. False once the job is cancelled. */
bool mr_job_goes_on(struct mr_job_work *work, int64_t pause);

/* Jobs take their steps one at a time, in turn, since a step may hold a huge message twice. */
void mr_job_begin_step(struct mr_job_work *work);
void mr_job_end_step(struct mr_job_work *work);

/* ---- transfer.c: every job but a backup. What the first opens, the job's end closes. */

mr_status mr_transfer_open(struct mr_job_work *work, const struct mr_job_request *request);
mr_status mr_transfer_run(struct mr_job_work *work);

/* ---- manage.c */

mr_status mr_backup_run(struct mr_job_work *work);

#endif
