#include "broker/journal.h"

#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    RETRY_MS = 250,        /* after a failure */
    AFTER_COMMIT_MS = 1000 /* the longest that upkeep waits after a commit */
};

static void note_result(struct mr_journal *journal, mr_status status)
{
    if (!journal->lost) {
        journal->size = journal->store->ops->size(journal->store);
        journal->held_until = journal->store->held_until;
    }
    if (status == MR_OK)
        return;
    journal->failure_status = status;
    (void)snprintf(journal->failure, sizeof journal->failure, "%s", mr_last_error());
    if (status != MR_EUNKNOWN || journal->lost)
        return;
    journal->lost = true;
    journal->held_until = 0;
    mr_log(MR_LOG_ERROR, "the store is lost: %s", journal->failure);
    if (journal->on_lost)
        journal->on_lost(journal->context, journal->failure);
}

static void set_failing(struct mr_journal *journal, bool failing)
{
    journal->failed_until = failing ? mr_steady_ms() + RETRY_MS : 0;
    if (atomic_exchange(&journal->failing, failing) == failing || journal->lost)
        return;
    if (failing)
        mr_log(MR_LOG_ERROR, "the store cannot commit, so persistent sends fail: %s",
               journal->failure);
    else
        mr_log(MR_LOG_INFO, "the store commits again");
}

static void gather(struct mr_buffer *batch, struct mr_list *writes)
{
    mr_list_each (write, writes, struct mr_write, node)
        mr_buffer_append(batch, write->changes.data, write->changes.size);
}

/* Above every number in use, and rounded so that the store seldom has to rewrite it. */
static int64_t high_water(const struct mr_journal *journal)
{
    enum {
        BLOCK = 1 << 24
    };
    return (mr_sequence_peek(journal->sequence) / BLOCK + 1) * BLOCK;
}

/* Commits the kept writes and then these, as one. */
static bool commit(struct mr_journal *journal, struct mr_list *writes)
{
    if (journal->lost)
        return false;
    struct mr_buffer *batch = &journal->batch;
    batch->size = 0;
    batch->failed = false;
    gather(batch, &journal->kept);
    gather(batch, writes);
    if (batch->size == 0 && !batch->failed)
        return true;

    mr_list_each (write, writes, struct mr_write, node)
        if (write->mark && write->changes.size > 0)
            mr_audit_note(&journal->audit, write->mark);
    mr_audit_extend(&journal->audit, batch);

    struct mr_store *store = journal->store;
    mr_status status =
        batch->failed
            ? mr_out_of_memory()
            : store->ops->commit(store, mr_buffer_items(batch, struct mr_change),
                                 mr_buffer_count(batch, struct mr_change), high_water(journal));
    mr_audit_conclude(&journal->audit, status == MR_OK);
    note_result(journal, status);
    ++*(status == MR_OK ? &journal->commits : &journal->failed_commits);
    set_failing(journal, status != MR_OK);

    int64_t soon = mr_steady_ms() + AFTER_COMMIT_MS;
    if (journal->maintain_at > soon)
        journal->maintain_at = soon;
    return status == MR_OK;
}

static void answer(struct mr_journal *journal, struct mr_write *write, bool committed)
{
    if (write->answered)
        return;
    write->answered = true;
    journal->queued_bytes -= write->bytes;
    bool only_in_order = write->changes.size == 0 && !write->barrier && !journal->lost;
    mr_status status = committed || only_in_order
                           ? MR_OK
                           : mr_fail(journal->failure_status, "%s", journal->failure);
    if (write->answer)
        write->answer(write, status);
}

static void finish_all(struct mr_journal *journal, struct mr_list *writes, bool committed)
{
    mr_list_each (write, writes, struct mr_write, node) {
        mr_list_remove(&write->node);
        answer(journal, write, committed);
        write->finish(write, committed);
    }
}

static bool has_new_messages(struct mr_list *writes)
{
    mr_list_each (write, writes, struct mr_write, node)
        if (write->barrier || (!write->stubborn && write->changes.size > 0))
            return true;
    return false;
}

/* Gives up on all but the stubborn writes, which may well succeed alone: they free space. */
static void recover(struct mr_journal *journal, struct mr_list *writes, bool try_alone)
{
    struct mr_list stubborn;
    mr_list_init(&stubborn);
    mr_list_each (write, writes, struct mr_write, node) {
        if (!write->stubborn || write->changes.size == 0)
            continue;
        mr_list_remove(&write->node);
        mr_list_append(&stubborn, &write->node);
    }
    bool committed = try_alone && commit(journal, &stubborn);
    mr_list_each (write, &stubborn, struct mr_write, node)
        answer(journal, write, committed);
    mr_list_take_all(&journal->kept, &stubborn);
    if (committed || journal->lost)
        finish_all(journal, &journal->kept, committed);
    finish_all(journal, writes, false);
}

static void write_batch(struct mr_journal *journal, struct mr_list *writes, bool last)
{
    /* While the disk fails, each acknowledgement must not cost a try of all those before it. */
    bool new_messages = has_new_messages(writes);
    bool worth_trying = new_messages || last || mr_steady_ms() >= journal->failed_until;
    bool committed = worth_trying && commit(journal, writes);

    mr_wakes_hold();
    if (committed) {
        finish_all(journal, &journal->kept, true);
        finish_all(journal, writes, true);
    } else {
        recover(journal, writes, new_messages);
    }
    mr_memory_wake_if_wanted(journal->memory);
    mr_wakes_release();
}

static void run_errands(struct mr_journal *journal, struct mr_list *errands)
{
    mr_list_each (errand, errands, struct mr_errand, node) {
        mr_wakes_hold();
        errand->run(errand, journal->lost ? NULL : journal->store);
        mr_wakes_release();
    }
}

static void maintain_if_due(struct mr_journal *journal, bool idle)
{
    if (journal->lost || mr_steady_ms() < journal->maintain_at)
        return;
    int64_t again_in = MR_NEVER;
    mr_status status = journal->store->ops->maintain(journal->store, idle, &again_in);
    note_result(journal, status);
    if (status != MR_OK)
        mr_log(MR_LOG_DEBUG, "the store's upkeep failed: %s", journal->failure);
    journal->maintain_at = journal->lost ? MR_NEVER : mr_time_after(mr_steady_ms(), again_in);
    mr_memory_wake_if_wanted(journal->memory);
}

static bool is_idle_locked(const struct mr_journal *journal)
{
    return mr_list_is_empty(&journal->writes) && mr_list_is_empty(&journal->errands) &&
           !journal->stopping;
}

static void wait_for_work_locked(struct mr_journal *journal)
{
    int64_t until = journal->lost ? MR_NEVER : journal->maintain_at;
    if (!mr_list_is_empty(&journal->kept) && journal->failed_until < until)
        until = journal->failed_until;
    struct timespec deadline = {until / 1000, until % 1000 * 1000000};
    for (int error = 0; error == 0 && is_idle_locked(journal);)
        error = until == MR_NEVER ? pthread_cond_wait(&journal->wake, &journal->lock)
                                  : pthread_cond_clockwait(&journal->wake, &journal->lock,
                                                           CLOCK_MONOTONIC, &deadline);
}

/*
 * This thread often wakes by displacing the one that woke it, in the middle of what that has read.
 * A lone acknowledgement would then get a sync of its own, with the next send waiting behind it.
 */
static void let_waker_finish_locked(struct mr_journal *journal)
{
    const struct mr_write *first = mr_list_first(&journal->writes, struct mr_write, node);
    if (!first || !first->unhurried || first->node.next != &journal->writes)
        return;
    pthread_mutex_unlock(&journal->lock);
    sched_yield();
    pthread_mutex_lock(&journal->lock);
}

static void run(void *argument)
{
    struct mr_journal *journal = argument;
    for (bool last = false; !last;) {
        struct mr_list writes, errands;
        mr_list_init(&writes);
        mr_list_init(&errands);

        pthread_mutex_lock(&journal->lock);
        wait_for_work_locked(journal);
        let_waker_finish_locked(journal);
        bool idle = is_idle_locked(journal);
        last = journal->stopping;
        mr_list_take_all(&writes, &journal->writes);
        mr_list_take_all(&errands, &journal->errands);
        pthread_mutex_unlock(&journal->lock);

        maintain_if_due(journal, idle);
        write_batch(journal, &writes, last);
        run_errands(journal, &errands);
    }
    if (!mr_list_is_empty(&journal->kept))
        mr_log(MR_LOG_WARNING,
               "some acknowledgements were never stored, so their messages will return");
    mr_wakes_hold();
    finish_all(journal, &journal->kept, false);
    mr_wakes_release();
}

mr_status mr_journal_start(struct mr_journal *journal)
{
    journal->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    journal->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    mr_list_init(&journal->writes);
    mr_list_init(&journal->errands);
    mr_list_init(&journal->kept);
    note_result(journal, MR_OK);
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
    mr_audit_free(&journal->audit);
    mr_buffer_free(&journal->batch);
    pthread_cond_destroy(&journal->wake);
    pthread_mutex_destroy(&journal->lock);
}

static mr_status submit(struct mr_journal *journal, struct mr_list *list, struct mr_list *node,
                        size_t bytes)
{
    pthread_mutex_lock(&journal->lock);
    bool open = !journal->stopping;
    if (open) {
        if (is_idle_locked(journal))
            pthread_cond_signal(&journal->wake);
        journal->queued_bytes += bytes;
        mr_list_append(list, node);
    }
    pthread_mutex_unlock(&journal->lock);
    return open ? MR_OK : mr_fail(MR_ECLOSED, "the broker has stopped");
}

mr_status mr_journal_write(struct mr_journal *journal, struct mr_write *write)
{
    return submit(journal, &journal->writes, &write->node, write->bytes);
}

mr_status mr_journal_send_errand(struct mr_journal *journal, struct mr_errand *errand)
{
    return submit(journal, &journal->errands, &errand->node, 0);
}

mr_status mr_journal_read(struct mr_journal *journal, struct mr_store *store,
                          const struct mr_page_request *request, struct mr_row *rows, size_t *count,
                          bool *more)
{
    if (!store)
        return mr_fail(MR_EUNKNOWN, "%s", journal->failure);
    mr_status status = store->ops->read(store, request, rows, count, more);
    note_result(journal, status);
    return status;
}

struct call {
    struct mr_errand errand;
    struct mr_journal *journal;
    mr_status (*task)(struct mr_store *, const void *);
    const void *argument;
    pthread_cond_t finished; /* with the journal's lock: `done` was set */
    bool done;               /* guarded by the journal's lock; it publishes the result */
    mr_status status;
    char error[MR_ERROR_SIZE];
};

static void run_call(struct mr_errand *errand, struct mr_store *store)
{
    struct call *call = mr_container_of(errand, struct call, errand);
    struct mr_journal *journal = call->journal;
    if (!store || !mr_list_is_empty(&journal->kept))
        call->status = mr_fail(journal->failure_status, "%s", journal->failure);
    else
        call->status = call->task ? call->task(store, call->argument) : MR_OK;
    (void)snprintf(call->error, sizeof call->error, "%s", mr_last_error());

    pthread_mutex_lock(&journal->lock);
    call->done = true;
    pthread_cond_signal(&call->finished);
    pthread_mutex_unlock(&journal->lock);
}

mr_status mr_journal_call(struct mr_journal *journal,
                          mr_status (*task)(struct mr_store *, const void *), const void *argument)
{
    struct call call = {.errand.run = run_call,
                        .journal = journal,
                        .task = task,
                        .argument = argument,
                        .finished = PTHREAD_COND_INITIALIZER};
    mr_status status = mr_journal_send_errand(journal, &call.errand);
    if (status != MR_OK)
        return status;

    mr_wakes_hand_off();
    pthread_mutex_lock(&journal->lock);
    while (!call.done)
        pthread_cond_wait(&call.finished, &journal->lock);
    pthread_mutex_unlock(&journal->lock);
    pthread_cond_destroy(&call.finished);
    return call.status == MR_OK ? MR_OK : mr_fail(call.status, "%s", call.error);
}
