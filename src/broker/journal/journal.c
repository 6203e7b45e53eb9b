#include "broker/journal/journal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "broker/journal/sliced.h"

enum {
    RETRY_MS = 250,         /* after a failure */
    AFTER_COMMIT_MS = 1000, /* the longest that upkeep waits after a commit */
    LINGER_NS = 1000000,    /* the longest that removals wait for a commit to share */
    REST_FACTOR = 10,       /* a write that is slow to fail gets a tenth of the thread's time */
    TASKS_MS = 10,          /* of tasks between two batches */
    LONGEST_REST_MS = 60000,
    SHOWN_MS = 10000, /* for how long a failure that is not tried again counts as present */
    /* After this many writes of one kind have failed alone in a pass, the rest are not tried. */
    MISSES_ON_A_QUEUE = 4,
    MISSES_ANYWHERE = 16,
    MISSES_OF_ALL_KINDS = 4 * MISSES_ANYWHERE
};

/* One walk through a list of writes. */
struct pass {
    struct miss {
        enum mr_change_kind kind;
        int64_t queue;
    } misses[MISSES_OF_ALL_KINDS]; /* the first change of each write that failed alone */
    size_t miss_count;
    bool gave_up;     /* on a write that it did not try */
    bool takes_turns; /* after its first try, it leaves out the writes that have had their turn */
    bool has_failed;
};

static void note_result(struct mr_journal *journal, mr_status status)
{
    if (!journal->lost) {
        journal->size = journal->store->ops->size(journal->store);
        journal->held_until = journal->store->held_until;
        journal->damaged = journal->store->damaged;
    }
    if (status == MR_OK)
        return;
    mr_error_save(&journal->failure, status);
    if (status != MR_EUNKNOWN || journal->lost)
        return;
    journal->lost = true;
    journal->held_until = 0;
    mr_log(MR_LOG_ERROR, "the store is lost: %s", journal->failure.reason);
    if (journal->on_lost)
        journal->on_lost(journal->context, journal->failure.reason);
}

static void show_failing(struct mr_journal *journal, const char *verb)
{
    if (atomic_exchange(&journal->failing, true) || journal->lost)
        return;
    journal->failing_to = verb;
    mr_log(MR_LOG_ERROR, "the store cannot %s: %s", verb, journal->failure.reason);
}

static void review_failing(struct mr_journal *journal)
{
    if (!journal->failing || journal->lost || !mr_list_is_empty(&journal->kept))
        return;
    int64_t now = mr_steady_ms();
    if (now < journal->refused_until || now < journal->unreadable_until)
        return;
    journal->failing = false;
    mr_log(MR_LOG_INFO, "the store %ss again", journal->failing_to);
}

/* Above every number in use, and rounded so that the store seldom has to rewrite it. */
static int64_t high_water(const struct mr_journal *journal)
{
    enum {
        BLOCK = 1 << 24
    };
    return (mr_sequence_peek(journal->sequence) / BLOCK + 1) * BLOCK;
}

static bool has_changes(const struct mr_write *write)
{
    return write->changes.size > 0;
}

/* Commits the writes before `end`, apart from those left out, as one. */
static bool commit(struct mr_journal *journal, struct mr_list *writes, const struct mr_list *end)
{
    struct mr_buffer *batch = &journal->batch;
    batch->size = 0;
    batch->failed = false;
    for (struct mr_list *node = writes->next; node != end; node = node->next) {
        const struct mr_write *write = mr_container_of(node, struct mr_write, node);
        if (write->left_out || !has_changes(write))
            continue;
        mr_buffer_append(batch, write->changes.data, write->changes.size);
        if (write->id_hash)
            mr_dedup_note(&journal->dedup, write->id_hash);
    }
    mr_dedup_extend(&journal->dedup, batch);

    struct mr_store *store = journal->store;
    mr_status status =
        batch->failed
            ? mr_out_of_memory()
            : store->ops->commit(store, mr_buffer_items(batch, struct mr_change),
                                 mr_buffer_count(batch, struct mr_change), high_water(journal));
    mr_dedup_conclude(&journal->dedup, status == MR_OK);
    note_result(journal, status);
    ++*(status == MR_OK ? &journal->commits : &journal->failed_commits);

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
    mr_status status = committed ? MR_OK : mr_error_restore(&journal->failure);
    if (write->answer)
        write->answer(write, status);
}

/* Keeps the figures that others read ahead of the write's answer. */
static void note_fate(struct mr_journal *journal, const struct mr_write *write, bool is_kept)
{
    bool was_kept = write->answered;
    if (is_kept && !was_kept && journal->kept_count++ == 0)
        journal->retry_at = mr_steady_ms() + RETRY_MS;
    if (was_kept && !is_kept)
        journal->kept_count--;

    if (write->left_out)
        show_failing(journal, "commit");
    if (write->must_commit || write->bytes == 0)
        return;
    if (write->left_out) {
        journal->failed_until = mr_steady_ms() + RETRY_MS;
        journal->refused_until = mr_steady_ms() + SHOWN_MS;
    } else if (journal->refused_until) {
        journal->failed_until = journal->refused_until = 0;
    }
}

/* Answers the writes before `end` in order. Those that were not left out are committed. */
static void conclude(struct mr_journal *journal, struct mr_list *writes, const struct mr_list *end)
{
    mr_wakes_hold();
    while (writes->next != end) {
        struct mr_write *write = mr_container_of(writes->next, struct mr_write, node);
        bool committed = !write->left_out;
        bool is_kept = !committed && write->must_commit && has_changes(write) && !journal->lost;
        mr_list_remove(&write->node);
        note_fate(journal, write, is_kept);
        answer(journal, write, committed);
        if (is_kept)
            mr_list_append(&journal->kept, &write->node);
        else
            write->finish(write, committed);
    }
    mr_wakes_release();
}

static void leave_out(struct mr_journal *journal, struct mr_write *write)
{
    write->left_out = true;
    if (write->must_commit && !journal->lost)
        mr_conflicts_add(&journal->conflicts, write);
}

/* While a disk is full, each of a million writes must not cost a try of its own. */
static bool is_hopeless(const struct pass *pass, const struct mr_write *write)
{
    const struct mr_change *change = mr_buffer_items(&write->changes, struct mr_change);
    int anywhere = 0, on_its_queue = 0;
    for (size_t i = 0; i < pass->miss_count; i++) {
        bool alike = pass->misses[i].kind == change->kind;
        anywhere += alike;
        on_its_queue += alike && pass->misses[i].queue == change->queue;
    }
    return on_its_queue >= MISSES_ON_A_QUEUE || anywhere >= MISSES_ANYWHERE ||
           pass->miss_count == MISSES_OF_ALL_KINDS;
}

static bool may_try(struct mr_journal *journal, struct pass *pass, const struct mr_write *write)
{
    if (journal->lost || mr_conflicts_block(&journal->conflicts, write))
        return false;
    if (!pass->has_failed || !has_changes(write))
        return true;
    if (pass->takes_turns && write->had_turn)
        return false;
    bool hopeless = is_hopeless(pass, write);
    pass->gave_up |= hopeless;
    return !hopeless;
}

static void blame(struct mr_journal *journal, struct pass *pass, struct mr_write *write,
                  int64_t took)
{
    const struct mr_change *change = mr_buffer_items(&write->changes, struct mr_change);
    pass->misses[pass->miss_count++] = (struct miss){change->kind, change->queue};
    write->had_turn = true;
    int64_t rest = took < LONGEST_REST_MS / REST_FACTOR ? took * REST_FACTOR : LONGEST_REST_MS;
    write->rests_until = took > RETRY_MS ? mr_steady_ms() + rest : 0;
    leave_out(journal, write);
}

static void maintain_if_due(struct mr_journal *journal, bool idle)
{
    if (journal->lost || mr_steady_ms() < journal->maintain_at)
        return;
    int64_t again_in = MR_NEVER;
    mr_status status = journal->store->ops->maintain(journal->store, idle, &again_in);
    note_result(journal, status);
    if (status != MR_OK)
        mr_log(MR_LOG_DEBUG, "the store's upkeep failed: %s", journal->failure.reason);
    journal->maintain_at = journal->lost ? MR_NEVER : mr_time_after(mr_steady_ms(), again_in);
    mr_memory_wake_if_wanted(journal->memory);
}

/*
 * Commits the writes as one. If that fails it goes on from the front with one write, and twice as
 * many after each success, so that a write is blamed only for failing alone.
 */
static void work_through(struct mr_journal *journal, struct pass *pass, struct mr_list *writes)
{
    for (size_t most = SIZE_MAX; !mr_list_is_empty(writes);) {
        struct mr_write *last = NULL;
        struct mr_list *end = writes->next;
        size_t count = 0;
        for (; end != writes && count < most; end = end->next) {
            struct mr_write *write = mr_container_of(end, struct mr_write, node);
            if (!write->left_out && !may_try(journal, pass, write))
                leave_out(journal, write);
            if (!write->left_out && has_changes(write)) {
                last = write;
                count++;
            }
        }

        int64_t began = mr_steady_ms();
        unsigned failed_trims = journal->dedup.failed_trims;
        if (!last || commit(journal, writes, end)) {
            conclude(journal, writes, end);
            most = 2 * count; /* with none, the list is empty */
            continue;
        }
        if (count == 1 && failed_trims == journal->dedup.failed_trims)
            blame(journal, pass, last, mr_steady_ms() - began);
        pass->has_failed = true;
        most = 1;
        maintain_if_due(journal, false); /* a commit that fails renews no lease */
    }
}

/* The kept writes take turns, so that those which always fail do not use up every pass. */
static void retry_kept(struct mr_journal *journal, bool last)
{
    struct mr_list writes;
    mr_list_init(&writes);
    mr_list_take_all(&writes, &journal->kept);
    mr_conflicts_clear(&journal->conflicts);
    int64_t now = mr_steady_ms();
    mr_list_each (write, &writes, struct mr_write, node) {
        write->left_out = false;
        write->had_turn &= journal->turns_remain;
        if (!last && now < write->rests_until)
            leave_out(journal, write);
    }
    struct pass pass = {.takes_turns = !last};
    work_through(journal, &pass, &writes);
    journal->turns_remain = pass.gave_up;
    journal->retry_at = mr_steady_ms() + RETRY_MS;
}

/* A client is not refused for an earlier failure that may have passed. */
static bool holds_up_a_client(const struct mr_journal *journal, struct mr_list *writes)
{
    mr_list_each (write, writes, struct mr_write, node)
        if (!write->unhurried && mr_conflicts_block(&journal->conflicts, write))
            return true;
    return false;
}

static void write_batch(struct mr_journal *journal, struct mr_list *writes, bool last)
{
    if (!mr_list_is_empty(&journal->kept) &&
        (last || mr_steady_ms() >= journal->retry_at || holds_up_a_client(journal, writes)))
        retry_kept(journal, last);

    struct pass pass = {0};
    work_through(journal, &pass, writes);
    review_failing(journal);

    mr_wakes_hold();
    mr_memory_wake_if_wanted(journal->memory);
    mr_wakes_release();
}

static bool commit_slice(struct mr_journal *journal, struct mr_sliced *sliced)
{
    if (journal->lost)
        return sliced->phase == MR_SLICED_SETTLING;
    if (!mr_sliced_cut(sliced)) {
        note_result(journal, mr_out_of_memory());
        return false;
    }
    struct mr_list writes;
    mr_list_init(&writes);
    mr_list_append(&writes, &sliced->slice.node);
    return !has_changes(&sliced->slice) || commit(journal, &writes, &writes);
}

/* Answers a sliced write that has run to its end, or that is refused. */
static void conclude_sliced(struct mr_journal *journal, struct mr_write *write, bool committed)
{
    struct mr_list writes;
    mr_list_init(&writes);
    write->left_out = !committed;
    mr_list_append(&writes, &write->node);
    conclude(journal, &writes, &writes);
}

/* True if the write has stopped running. What is left of it for a batch goes to `writes`. */
static bool take_slice(struct mr_journal *journal, struct mr_sliced *sliced, struct mr_list *writes)
{
    struct mr_write *write = sliced->write;
    if (write && !sliced->begun && mr_conflicts_block(&journal->conflicts, write)) {
        mr_sliced_free(sliced);
        mr_list_append(writes, &write->node);
        return true;
    }
    sliced->begun = true;
    if (commit_slice(journal, sliced)) {
        mr_wakes_hold();
        bool done = mr_sliced_advance(sliced);
        mr_wakes_release();
        if (done)
            mr_sliced_free(sliced);
        if (done && write)
            conclude_sliced(journal, write, true);
        return done;
    }
    if (write && mr_sliced_can_refuse(sliced)) {
        if (!mr_sliced_refuse(sliced))
            mr_sliced_free(sliced);
        conclude_sliced(journal, write, false);
        return true;
    }
    struct mr_write *rest = mr_sliced_unslice(sliced);
    if (rest) {
        mr_list_remove(&sliced->node);
        mr_list_append(&journal->slicer.unsliced, &sliced->node);
        mr_list_append(writes, &rest->node);
    }
    return rest;
}

static void write_slice(struct mr_journal *journal, bool last)
{
    struct mr_list writes;
    mr_list_init(&writes);
    if (!take_slice(journal, mr_slicer_next(&journal->slicer), &writes))
        return;
    mr_slicer_release(&journal->slicer, &writes);
    write_batch(journal, &writes, last);
}

static void abandon_kept(struct mr_journal *journal)
{
    mr_conflicts_clear(&journal->conflicts);
    mr_wakes_hold();
    mr_list_each (write, &journal->kept, struct mr_write, node) {
        mr_list_remove(&write->node);
        write->finish(write, false);
    }
    mr_wakes_release();
    journal->kept_count = 0;
}

/* Leaves the rest for the next turn once writes may have waited long enough, unless `all`. */
static void run_tasks(struct mr_journal *journal, bool all)
{
    int64_t deadline = mr_steady_ms() + TASKS_MS;
    mr_list_each (task, &journal->due_tasks, struct mr_journal_task, node) {
        if (task->follows_purges && journal->slicer.purge_waits)
            continue;
        mr_list_remove(&task->node);
        mr_wakes_hold();
        task->run(task, journal->lost ? NULL : journal->store);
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
        int64_t review_at =
            mr_list_is_empty(&journal->kept) ? mr_steady_ms() + RETRY_MS : journal->retry_at;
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
        maintain_if_due(journal, idle);
        mr_slicer_admit(&journal->slicer, &writes);
        write_batch(journal, &writes, last);
        for (bool more = true; more && mr_slicer_is_busy(&journal->slicer); more = last)
            write_slice(journal, last);
        run_tasks(journal, last);
        if (journal->lost)
            abandon_kept(journal);
    }
    if (!mr_list_is_empty(&journal->kept))
        mr_log(MR_LOG_WARNING,
               "some acknowledgements or purges were never stored, so their messages will return");
    abandon_kept(journal);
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
    return submit(journal, &journal->writes, &write->node, write->bytes, !write->may_linger);
}

mr_status mr_journal_submit(struct mr_journal *journal, struct mr_journal_task *task)
{
    return submit(journal, &journal->tasks, &task->node, 0, true);
}

static mr_status note_read(struct mr_journal *journal, mr_status status)
{
    note_result(journal, status);
    if (status != MR_OK) {
        journal->unreadable_until = mr_steady_ms() + SHOWN_MS;
        show_failing(journal, "read");
    }
    return status;
}

mr_status mr_journal_read(struct mr_journal *journal, struct mr_store *store,
                          const struct mr_page_request *request, struct mr_row *rows, size_t *count,
                          bool *more)
{
    if (!store)
        return mr_fail(MR_EUNKNOWN, "%s", journal->failure.reason);
    for (struct mr_page_request rest = *request;;) {
        mr_status status = note_read(journal, store->ops->read(store, &rest, rows, count, more));
        if (status != MR_OK || *count == 0)
            return status;
        rest.from = mr_stored_key_after(rows[*count - 1].key);
        *count = mr_slicer_filter(&journal->slicer, rest.queue, rows, *count);
        if (*count > 0 || !*more)
            return MR_OK;
    }
}

mr_status mr_journal_find_expired(struct mr_journal *journal, struct mr_store *store,
                                  struct mr_expiry_search *search)
{
    return store ? note_read(journal, store->ops->find_expired(store, search))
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
