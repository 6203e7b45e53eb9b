#include "broker/totals.h"

#include <stdlib.h>

#include "broker/state.h"

enum {
    STORE_PATIENCE_MS = 500
};

/* A task that only tells when the store's thread has come to it. It may outlive its waiter. */
struct marker {
    struct mr_journal_task task;
    pthread_mutex_t lock;   /* innermost */
    pthread_cond_t reached; /* with lock: `holders` fell */
    int holders;            /* guarded by lock: the waiter, and the journal */
};

static void release_and_unlock(struct marker *marker)
{
    bool is_last = --marker->holders == 0;
    pthread_cond_signal(&marker->reached);
    pthread_mutex_unlock(&marker->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&marker->reached);
    pthread_mutex_destroy(&marker->lock);
    free(marker);
}

static void reach(struct mr_journal_task *task, struct mr_store *store)
{
    (void)store;
    struct marker *marker = mr_container_of(task, struct marker, task);
    pthread_mutex_lock(&marker->lock);
    release_and_unlock(marker);
}

/* The wait is bounded because a report is needed most when the store hangs. */
static void await_reads(struct mr_journal *journal)
{
    struct marker *marker = malloc(sizeof *marker);
    if (!marker)
        return;
    *marker = (struct marker){.task.run = reach, .lock = PTHREAD_MUTEX_INITIALIZER, .holders = 2};
    mr_steady_cond_init(&marker->reached);
    bool submitted = mr_journal_submit(journal, &marker->task) == MR_OK;
    int64_t deadline = mr_deadline_after(STORE_PATIENCE_MS);

    pthread_mutex_lock(&marker->lock);
    marker->holders -= !submitted;
    while (marker->holders > 1 && mr_cond_wait_until(&marker->reached, &marker->lock, deadline))
        continue;
    release_and_unlock(marker);
}

static mr_status each_queue(struct mr_core *core, void (*visit)(struct mr_destination *, void *),
                            void *context)
{
    struct mr_buffer all = {0};
    mr_registry_list_all(core->shared.registry, &all);
    for (size_t i = 0; i < mr_buffer_count(&all, struct mr_destination *); i++) {
        struct mr_destination *destination = mr_buffer_items(&all, struct mr_destination *)[i];
        visit(destination, context);
        mr_destination_release(destination);
    }
    mr_status status = all.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&all);
    return status;
}

static void read_oldest(struct mr_destination *destination, void *started)
{
    *(bool *)started |= mr_destination_read_oldest(destination);
}

mr_status mr_core_read_ages(struct mr_core *core)
{
    bool started = false;
    mr_status status = core->shared.has_store ? each_queue(core, read_oldest, &started) : MR_OK;
    if (started)
        await_reads(&core->shared.journal);
    return status;
}

static void add_destination(struct mr_destination *destination, void *totals)
{
    mr_destination_add_to_totals(destination, totals);
}

mr_status mr_core_totals(struct mr_core *core, struct mr_totals *out)
{
    struct mr_totals totals = {0};
    mr_status status = each_queue(core, add_destination, &totals);
    if (status == MR_OK)
        status = mr_conn_table_count_sent(core->connections, &totals.sent);
    if (status != MR_OK)
        return status;
    totals.sent += core->sent_by_operators;
    totals.consumed = core->shared.consumed;
    totals.retried = core->shared.retried;
    totals.dead_lettered = core->shared.dead_lettered;
    *out = totals;
    return MR_OK;
}
