/* Each job has a thread to itself, so a long one holds up neither requests nor other jobs. */
#include "broker/job_table.h"

#include <stdlib.h>

#include "base/thread.h"
#include "broker/search.h"
#include "broker/state.h"

enum {
    MOST_RUNNING = 16,
    MOST_ENDED = 32
};

struct job {
    struct mr_task task;
    struct mr_job_table *table;
    mr_job_visitor *on_end;
    void *context;
    struct mr_job_work work; /* its thread's own */

    /* Guarded by the table's lock. */
    struct mr_list node;
    struct mr_job_report published;
    bool cancelled;
    bool stopped; /* it has noticed that it is cancelled */
};

void mr_job_table_init(struct mr_job_table *table)
{
    *table = (struct mr_job_table){.lock = PTHREAD_MUTEX_INITIALIZER};
    mr_steady_cond_init(&table->changed);
    mr_steady_cond_init(&table->stepped);
    mr_list_init(&table->jobs);
}

mr_status mr_job_table_open(struct mr_job_table *table)
{
    static const struct mr_pool_options threads = {.core_pool_size = MOST_RUNNING,
                                                   .maximum_pool_size = MOST_RUNNING,
                                                   .queue_size = MOST_RUNNING};
    return mr_executor_open("mr-jobs", &threads, &table->threads);
}

void mr_job_table_destroy(struct mr_job_table *table)
{
    mr_list_each (job, &table->jobs, struct job, node)
        free(job);
    mr_executor_release(table->threads);
    pthread_cond_destroy(&table->changed);
    pthread_cond_destroy(&table->stepped);
    pthread_mutex_destroy(&table->lock);
}

bool mr_job_goes_on(struct mr_job_work *work, int64_t pause)
{
    struct job *job = mr_container_of(work, struct job, work);
    struct mr_job_table *table = job->table;
    pthread_mutex_lock(&table->lock);
    job->published = work->report;
    if (pause > 0 && !job->cancelled)
        mr_cond_wait_until(&table->changed, &table->lock, mr_deadline_after(pause));
    bool goes_on = !job->cancelled;
    job->stopped = job->cancelled;
    pthread_mutex_unlock(&table->lock);
    return goes_on;
}

void mr_job_begin_step(struct mr_job_work *work)
{
    struct mr_job_table *table = mr_container_of(work, struct job, work)->table;
    pthread_mutex_lock(&table->lock);
    for (uint64_t ticket = table->steps_asked++; ticket != table->steps_ended;)
        pthread_cond_wait(&table->stepped, &table->lock);
    pthread_mutex_unlock(&table->lock);
}

void mr_job_end_step(struct mr_job_work *work)
{
    struct mr_job_table *table = mr_container_of(work, struct job, work)->table;
    pthread_mutex_lock(&table->lock);
    table->steps_ended++;
    pthread_cond_broadcast(&table->stepped);
    pthread_mutex_unlock(&table->lock);
}

static void close_work(struct mr_job_work *work)
{
    mr_search_close(work->search);
    if (work->to)
        mr_destination_unpin(work->to);
    free(work->folder);
}

static void forget_oldest_locked(struct mr_job_table *table)
{
    struct job *oldest = NULL;
    mr_list_each (job, &table->jobs, struct job, node)
        oldest = job->published.state == MR_JOB_RUNNING ? oldest : job;
    if (!oldest)
        return;
    mr_list_remove(&oldest->node);
    free(oldest);
    table->ended--;
}

/* Once its end is published, the job may be forgotten, and so freed. */
static void end(struct job *job, mr_status status, struct mr_job_report *out)
{
    struct mr_job_table *table = job->table;
    mr_job_visitor *on_end = job->on_end;
    void *context = job->context;
    *out = job->work.report;
    mr_error_save(&out->error, status);
    out->ended_at = mr_wall_ms();
    out->waits_for[0] = '\0';
    close_work(&job->work);

    pthread_mutex_lock(&table->lock);
    if (status != MR_OK)
        out->state = MR_JOB_FAILED;
    else
        out->state = job->stopped ? MR_JOB_CANCELLED : MR_JOB_DONE;
    if (out->state == MR_JOB_CANCELLED && table->closed) {
        out->state = MR_JOB_FAILED;
        mr_error_set(&out->error, MR_ECLOSED, "the broker is stopping");
    }
    if (++table->ended > MOST_ENDED)
        forget_oldest_locked(table);
    job->published = *out;
    pthread_mutex_unlock(&table->lock);

    if (out->state != MR_JOB_DONE)
        mr_log(MR_LOG_WARNING, "job %llu has stopped with %llu done: %s",
               (unsigned long long)out->id, (unsigned long long)out->done,
               out->state == MR_JOB_FAILED ? out->error.reason : "it was cancelled");
    if (on_end)
        on_end(out, context);

    pthread_mutex_lock(&table->lock);
    table->running--;
    pthread_cond_broadcast(&table->changed);
    pthread_mutex_unlock(&table->lock);
}

static void run(struct job *job, struct mr_job_report *out)
{
    struct mr_job_work *work = &job->work;
    end(job, work->report.action == MR_JOB_BACKUP ? mr_backup_run(work) : mr_transfer_run(work),
        out);
}

static void run_task(struct mr_task *task)
{
    struct mr_job_report report;
    run(mr_container_of(task, struct job, task), &report);
}

static void describe(struct mr_job_report *report, const struct mr_job_request *request)
{
    const struct mr_query *query = &request->query;
    *report = (struct mr_job_report){.action = request->action, .started_at = mr_wall_ms()};
    if (query->source.destination)
        (void)snprintf(report->source, sizeof report->source, "%s", query->source.destination);
    else if (query->source.durable_name)
        (void)snprintf(report->source, sizeof report->source, "%s of %s",
                       query->source.durable_name, query->source.client_id);
    (void)snprintf(report->to, sizeof report->to, "%s", request->to ? request->to : "");
    (void)snprintf(report->user, sizeof report->user, "%s",
                   query->by.user ? mr_user_name(query->by.user) : "");
}

static mr_status open_work(struct mr_job_work *work, const struct mr_job_request *request)
{
    describe(&work->report, request);
    work->limit = request->limit;
    if (request->action != MR_JOB_BACKUP)
        return mr_transfer_open(work, request);
    if (!work->shared->has_store)
        return mr_fail(MR_ESTORE, "this broker has no store to back up");
    work->folder = strdup(request->to);
    return work->folder ? MR_OK : mr_out_of_memory();
}

static mr_status enlist(struct mr_job_table *table, struct job *job)
{
    mr_status status = MR_OK;
    pthread_mutex_lock(&table->lock);
    if (table->closed) {
        status = mr_fail(MR_ECLOSED, "the broker is stopping");
    } else if (table->running == MOST_RUNNING) {
        status =
            mr_fail(MR_EFULL, "%d jobs are running: wait for one, or cancel one", MOST_RUNNING);
    } else {
        table->running++;
        job->work.report.id = ++table->last_id;
        job->published = job->work.report;
        mr_list_insert_after(&table->jobs, &job->node);
    }
    pthread_mutex_unlock(&table->lock);
    return status;
}

static mr_status create(struct mr_core *core, const struct mr_job_request *request,
                        struct job **out)
{
    struct job *job = malloc(sizeof *job);
    if (!job)
        return mr_out_of_memory();
    *job = (struct job){.task.run = run_task,
                        .table = &core->jobs,
                        .on_end = request->on_end,
                        .context = request->context,
                        .work.shared = &core->shared};
    mr_status status = open_work(&job->work, request);
    if (status == MR_OK)
        status = enlist(&core->jobs, job);
    if (status != MR_OK) {
        close_work(&job->work);
        free(job);
        return status;
    }
    *out = job;
    return MR_OK;
}

mr_status mr_core_start_job(struct mr_core *core, const struct mr_job_request *request,
                            struct mr_job_report *out)
{
    struct job *job;
    mr_status status = create(core, request, &job);
    if (status != MR_OK)
        return status;
    *out = job->work.report;
    status = mr_executor_place(core->jobs.threads, &job->task, MR_OVERFLOW_REFUSE);
    if (status == MR_OK)
        return MR_OK;
    job->on_end = NULL;
    end(job, status, out);
    return mr_error_restore(&out->error);
}

mr_status mr_core_run_job(struct mr_core *core, const struct mr_job_request *request,
                          struct mr_job_report *out)
{
    struct job *job;
    *out = (struct mr_job_report){0};
    mr_status status = create(core, request, &job);
    if (status != MR_OK)
        return status;
    mr_wakes_hand_off();
    run(job, out);
    if (out->state == MR_JOB_CANCELLED)
        return mr_fail(MR_EFAILED, "an operator has cancelled the job");
    return out->state == MR_JOB_DONE ? MR_OK : mr_error_restore(&out->error);
}

void mr_core_each_job(struct mr_core *core, mr_job_visitor *visit, void *context)
{
    pthread_mutex_lock(&core->jobs.lock);
    mr_list_each (job, &core->jobs.jobs, struct job, node)
        visit(&job->published, context);
    pthread_mutex_unlock(&core->jobs.lock);
}

mr_status mr_core_cancel_job(struct mr_core *core, uint64_t id, struct mr_job_report *out)
{
    struct mr_job_table *table = &core->jobs;
    bool found = false;
    pthread_mutex_lock(&table->lock);
    mr_list_each (job, &table->jobs, struct job, node) {
        if (job->published.id != id)
            continue;
        job->cancelled = found = true;
        *out = job->published;
    }
    pthread_cond_broadcast(&table->changed);
    pthread_mutex_unlock(&table->lock);
    return found ? MR_OK : mr_fail(MR_ENOTFOUND, "there is no job %llu", (unsigned long long)id);
}

void mr_core_end_jobs(struct mr_core *core)
{
    struct mr_job_table *table = &core->jobs;
    pthread_mutex_lock(&table->lock);
    table->closed = true;
    mr_list_each (job, &table->jobs, struct job, node)
        job->cancelled = true;
    pthread_cond_broadcast(&table->changed);
    while (table->running > 0)
        pthread_cond_wait(&table->changed, &table->lock);
    pthread_mutex_unlock(&table->lock);
}
