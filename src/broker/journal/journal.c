#include "broker/journal/journal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "broker/journal/commits.h"
#include "broker/journal/overhead.h"

enum {
    LINGER_NS = 1000000, /* the longest that removals wait for a commit to share */
    TASKS_MS = 10        /* of tasks between two batches */
};

static void end_download(struct mr_journal *journal)
{
    if (journal->downloader && journal->downloader != journal->running)
        return;
    mr_body_download_clear(&journal->download);
    journal->downloader = NULL;
    journal->memory->in_reads = 0;
}

/* Leaves the rest for the next turn once writes may have waited long enough, unless `all`. */
static void run_tasks(struct mr_journal *journal, bool all)
{
    int64_t deadline = mr_steady_ms() + TASKS_MS;
    mr_list_each (task, &journal->due_tasks, struct mr_journal_task, node) {
        if (task->follows_purges && journal->slicer.purge_waits)
            continue;
        mr_list_remove(&task->node);
        journal->running = task;
        journal->has_deferred = false;
        mr_wakes_hold();
        task->run(task, journal->lost ? NULL : journal->store);
        if (journal->downloader && !journal->has_deferred)
            end_download(journal); /* the task has given its read up */
        mr_wakes_release();
        if (!all && mr_steady_ms() >= deadline)
            break;
    }
}

static bool is_idle_locked(const struct mr_journal *journal)
{
    return mr_list_is_empty(&journal->writes) && mr_list_is_empty(&journal->tasks) &&
           !journal->stopping;
}

static void wait_for_work_locked(struct mr_journal *journal)
{
    int64_t until = journal->lost ? MR_NEVER : journal->maintain_at;
    if (journal->failing && !journal->lost) {
        int64_t review_at = mr_list_is_empty(&journal->kept) ? mr_steady_ms() + MR_COMMITS_RETRY_MS
                                                             : journal->retry_at;
        until = review_at < until ? review_at : until;
    }
    while (is_idle_locked(journal) && mr_cond_wait_until(&journal->wake, &journal->lock, until))
        continue;
}

/*
 * An acknowledgement that nobody waits for usually comes just ahead of the next send, which would
 * then wait for two syncs. So such writes linger, until anything else is submitted.
 */
static void linger_locked(struct mr_journal *journal)
{
    if (journal->urgent || is_idle_locked(journal) || journal->memory->wanted)
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long nanoseconds = deadline.tv_nsec + LINGER_NS;
    deadline =
        (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    for (int error = 0; error == 0 && !journal->urgent && !journal->stopping;)
        error = pthread_cond_timedwait(&journal->wake, &journal->lock, &deadline);
}

static void run(void *argument)
{
    struct mr_journal *journal = argument;
    for (bool last = false; !last;) {
        struct mr_list writes;
        mr_list_init(&writes);
        bool busy = mr_slicer_is_busy(&journal->slicer) || !mr_list_is_empty(&journal->due_tasks);

        pthread_mutex_lock(&journal->lock);
        if (!busy) {
            wait_for_work_locked(journal);
            linger_locked(journal);
        }
        journal->urgent = false;
        bool idle = !busy && is_idle_locked(journal);
        last = journal->stopping;
        mr_list_take_all(&writes, &journal->writes);
        mr_list_take_all(&journal->due_tasks, &journal->tasks);
        pthread_mutex_unlock(&journal->lock);

        mr_list_each (write, &writes, struct mr_write, node)
            write->number = ++journal->last_number;
        mr_commits_maintain_if_due(journal, idle);
        mr_slicer_admit(&journal->slicer, &writes);
        mr_commits_write_batch(journal, &writes, last);
        for (bool more = true; more && mr_slicer_is_busy(&journal->slicer); more = last)
            mr_commits_write_slice(journal, last);
        run_tasks(journal, last);
        if (journal->lost)
            mr_commits_abandon_kept(journal);
    }
    if (!mr_list_is_empty(&journal->kept))
        mr_log(MR_LOG_WARNING,
               "some acknowledgements or purges were never stored, so their messages will return");
    mr_commits_abandon_kept(journal);
}

mr_status mr_journal_start(struct mr_journal *journal)
{
    journal->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    mr_steady_cond_init(&journal->wake);
    mr_list_init(&journal->writes);
    mr_list_init(&journal->tasks);
    mr_list_init(&journal->kept);
    mr_list_init(&journal->due_tasks);
    mr_slicer_init(&journal->slicer, journal->sequence);
    mr_commits_note_result(journal, MR_OK);
    mr_status status =
        mr_thread_start(&journal->thread, "mr-store", MR_THREAD_SERVICE, run, journal);
    if (status != MR_OK)
        journal->stopping = true;
    return status;
}

void mr_journal_stop(struct mr_journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    bool running = !journal->stopping;
    journal->stopping = true;
    pthread_cond_signal(&journal->wake);
    pthread_mutex_unlock(&journal->lock);
    if (running)
        pthread_join(journal->thread, NULL);
}

void mr_journal_destroy(struct mr_journal *journal)
{
    mr_dedup_free(&journal->dedup);
    mr_buffer_free(&journal->batch);
    pthread_cond_destroy(&journal->wake);
    pthread_mutex_destroy(&journal->lock);
}

static mr_status submit(struct mr_journal *journal, struct mr_list *list, struct mr_list *node,
                        size_t bytes, bool urgent)
{
    pthread_mutex_lock(&journal->lock);
    bool open = !journal->stopping;
    if (open) {
        if (is_idle_locked(journal) || (urgent && !journal->urgent))
            pthread_cond_signal(&journal->wake);
        journal->urgent |= urgent;
        journal->queued_bytes += bytes;
        mr_list_append(list, node);
    }
    pthread_mutex_unlock(&journal->lock);
    return open ? MR_OK : mr_fail(MR_ECLOSED, "the broker has stopped");
}

mr_status mr_journal_write(struct mr_journal *journal, struct mr_write *write)
{
    if (write->defines)
        journal->queued_definitions++; /* after a refusal the journal stops, and nobody reads it */
    return submit(journal, &journal->writes, &write->node, mr_write_weight(write),
                  !write->may_linger);
}

mr_status mr_journal_submit(struct mr_journal *journal, struct mr_journal_task *task)
{
    return submit(journal, &journal->tasks, &task->node, 0, true);
}

struct reading {
    struct mr_journal *journal;
    const struct mr_journal_task *task; /* if it can be deferred */
    size_t refused;                     /* the size of the payload that did not fit, or 0 */
    bool is_deferred;
};

static bool admit_row(void *context, size_t size)
{
    struct reading *reading = context;
    struct mr_journal *journal = reading->journal;
    if (reading->task && journal->downloader) {
        reading->is_deferred = journal->downloader != reading->task;
        if (reading->is_deferred || size == journal->download.size)
            return !reading->is_deferred;
        journal->memory->in_reads -= journal->download.size; /* its row has gone */
        mr_body_download_clear(&journal->download);
    }
    bool fits = mr_memory_fits_under_ceiling(journal->memory, size, size);
    if (fits)
        journal->memory->in_reads += size;
    else
        reading->refused = size;
    return fits;
}

static mr_status read_page(struct reading *reading, struct mr_store *store,
                           const struct mr_page_request *request, struct mr_row *rows,
                           size_t *count, bool *more)
{
    struct mr_journal *journal = reading->journal;
    if (!store)
        return mr_fail(MR_EUNKNOWN, "%s", journal->failure.reason);
    struct mr_page_request rest = *request;
    rest.admits = admit_row;
    rest.context = reading;
    if (reading->task && (!journal->downloader || journal->downloader == reading->task)) {
        rest.download = &journal->download;
        rest.download->paused = false;
    }
    for (;;) {
        mr_status status =
            mr_commits_note_read(journal, store->ops->read(store, &rest, rows, count, more));
        journal->memory->in_reads = journal->download.size;
        if (rest.download && rest.download->paused) {
            journal->downloader = reading->task;
            reading->is_deferred = true;
        }
        if (status == MR_OK && *count == 0 && reading->refused)
            return mr_fail(MR_EFULL,
                           "the broker's memoryLimit (%zu bytes) has no room now to read a stored "
                           "message of %zu bytes",
                           (size_t)journal->memory->limit, reading->refused);
        if (status != MR_OK || *count == 0)
            return status;
        rest.from = mr_stored_key_after(rows[*count - 1].key);
        *count = mr_slicer_filter(&journal->slicer, rest.queue, rows, *count);
        if (*count > 0 || !*more)
            return MR_OK;
        /* A repeated call would begin with the void rows again. */
        rest.download = NULL;
        *reading = (struct reading){journal, .refused = reading->refused};
    }
}

mr_status mr_journal_read(struct mr_journal *journal, struct mr_store *store,
                          const struct mr_page_request *request, struct mr_row *rows, size_t *count,
                          bool *more)
{
    struct reading reading = {.journal = journal, .task = journal->running};
    mr_status status = read_page(&reading, store, request, rows, count, more);
    bool is_unfinished = status == MR_OK && *count == 0 && reading.is_deferred;
    journal->has_deferred = is_unfinished && mr_journal_submit(journal, journal->running) == MR_OK;
    if (journal->has_deferred)
        return MR_EBUSY;
    end_download(journal);
    if (is_unfinished) /* the journal is stopping, so nobody else waits */
        return read_page(&(struct reading){.journal = journal}, store, request, rows, count, more);
    return status;
}

mr_status mr_journal_find_expired(struct mr_journal *journal, struct mr_store *store,
                                  struct mr_expiry_search *search)
{
    return store ? mr_commits_note_read(journal, store->ops->find_expired(store, search))
                 : mr_fail(MR_EUNKNOWN, "%s", journal->failure.reason);
}

struct call {
    struct mr_journal_task task;
    struct mr_journal *journal;
    mr_status (*function)(struct mr_store *, const void *);
    const void *argument;
    pthread_cond_t finished; /* with the journal's lock: `done` was set */
    bool done;               /* guarded by the journal's lock; it publishes the result */
    struct mr_error result;
};

static void run_call(struct mr_journal_task *task, struct mr_store *store)
{
    struct call *call = mr_container_of(task, struct call, task);
    struct mr_journal *journal = call->journal;
    mr_status status =
        store ? call->function(store, call->argument) : mr_error_restore(&journal->failure);
    if (journal->has_deferred)
        return;
    mr_error_save(&call->result, status);

    pthread_mutex_lock(&journal->lock);
    call->done = true;
    pthread_cond_signal(&call->finished);
    pthread_mutex_unlock(&journal->lock);
}

mr_status mr_journal_call(struct mr_journal *journal,
                          mr_status (*function)(struct mr_store *, const void *),
                          const void *argument)
{
    struct call call = {.task = {.run = run_call, .follows_purges = true},
                        .journal = journal,
                        .function = function,
                        .argument = argument,
                        .finished = PTHREAD_COND_INITIALIZER};
    mr_status status = mr_journal_submit(journal, &call.task);
    if (status != MR_OK)
        return status;

    mr_wakes_hand_off();
    pthread_mutex_lock(&journal->lock);
    while (!call.done)
        pthread_cond_wait(&call.finished, &journal->lock);
    pthread_mutex_unlock(&journal->lock);
    pthread_cond_destroy(&call.finished);
    return call.result.status == MR_OK ? MR_OK : mr_error_restore(&call.result);
}

struct queue_check {
    const struct mr_journal *journal;
    int64_t queue;
};

static mr_status check_queue(struct mr_store *store, const void *argument)
{
    (void)store;
    const struct queue_check *check = argument;
    const struct mr_journal *journal = check->journal;
    return mr_conflicts_change_queue(&journal->conflicts, check->queue)
               ? mr_error_restore(&journal->failure)
               : MR_OK;
}

mr_status mr_journal_await_queue(struct mr_journal *journal, int64_t queue)
{
    return mr_journal_call(journal, check_queue, &(struct queue_check){journal, queue});
}
