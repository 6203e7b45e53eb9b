#include "broker/queue/unacked_index.h"

#include "broker/queue/direct.h"

enum {
    RUN_LENGTH = 32, /* a longer run takes less memory, and each of its messages more time */
    STEPS = 512      /* runs that are read in one hold of the queue's lock */
};

struct holder {
    struct mr_binding *binding;
    int64_t number;    /* the binding's, which can be read after that has closed */
    uint64_t next_tag; /* the first that no survey has seen */
};

/* Neighbours in one subscription's unacked list. */
struct run {
    struct mr_key key; /* the lowest that is yet to be visited, though it may be settled by now */
    int64_t holder;    /* its number */
    uint64_t first_tag, last_tag;
};

/* The first node in the queue's list whose binding has a higher number, or else the head. */
static struct mr_list *bindings_after_locked(struct mr_destination *queue, int64_t number)
{
    struct mr_list *node = queue->bindings.previous;
    while (node != &queue->bindings &&
           mr_container_of(node, struct mr_binding, node)->number > number)
        node = node->previous;
    return node->next;
}

static size_t holder_count(const struct mr_unacked_index *index)
{
    return mr_buffer_count(&index->holders, struct holder);
}

static struct holder *holder_at(const struct mr_unacked_index *index, size_t place)
{
    return &mr_buffer_items(&index->holders, struct holder)[place];
}

/* The place of the first holder with that number or a higher one. */
static size_t holder_from(const struct mr_unacked_index *index, int64_t number)
{
    size_t low = 0, high = holder_count(index);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (holder_at(index, middle)->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_closed_holders_locked(struct mr_unacked_index *index)
{
    size_t kept = 0, place = 0, count = holder_count(index);
    mr_list_each (binding, &index->queue->bindings, struct mr_binding, node) {
        while (place < count && holder_at(index, place)->number < binding->number)
            place++;
        if (place < count && holder_at(index, place)->number == binding->number)
            *holder_at(index, kept++) = *holder_at(index, place++);
    }
    index->holders.size = kept * sizeof(struct holder);
}

static void update_holders_locked(struct mr_unacked_index *index)
{
    struct mr_destination *queue = index->queue;
    if (index->closed_bindings != queue->closed_bindings)
        drop_closed_holders_locked(index);
    index->closed_bindings = queue->closed_bindings;
    size_t count = holder_count(index);
    struct mr_list *node =
        bindings_after_locked(queue, count > 0 ? holder_at(index, count - 1)->number : 0);
    for (; node != &queue->bindings; node = node->next) {
        struct mr_binding *binding = mr_container_of(node, struct mr_binding, node);
        struct holder holder = {binding, binding->number, 0};
        mr_buffer_append(&index->holders, &holder, sizeof holder);
    }
}

static size_t run_count(const struct mr_unacked_index *index)
{
    return mr_buffer_count(&index->runs, struct run);
}

static void add_run(struct mr_unacked_index *index, struct run run)
{
    size_t place = run_count(index);
    if (!mr_buffer_append(&index->runs, &run, sizeof run))
        return;
    struct run *runs = mr_buffer_items(&index->runs, struct run);
    for (; place > 0 && mr_key_before(run.key, runs[(place - 1) / 2].key); place = (place - 1) / 2)
        runs[place] = runs[(place - 1) / 2];
    runs[place] = run;
}

/* Moves the first run to its place for a later key. MR_LAST_KEY removes it. */
static void advance_first_run(struct mr_unacked_index *index, struct mr_key key)
{
    struct run *runs = mr_buffer_items(&index->runs, struct run), run = runs[0];
    run.key = key;
    if (!mr_key_before(key, MR_LAST_KEY)) {
        index->runs.size -= sizeof run;
        run = runs[run_count(index)];
    }
    size_t place = 0, count = run_count(index);
    for (size_t child = 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && mr_key_before(runs[child + 1].key, runs[child].key);
        if (!mr_key_before(runs[child].key, run.key))
            break;
        runs[place] = runs[child];
        place = child;
    }
    runs[place] = run;
}

static bool is_indexed(const struct mr_unacked_index *index, const struct mr_unacked *unacked)
{
    return unacked->destination == index->queue && unacked->entry.row.key.serial < index->below;
}

/* Makes a run of the holder's next deliveries. True if it has no more. */
static bool survey_run_locked(struct mr_unacked_index *index, struct holder *holder)
{
    struct mr_subscription *subscription = holder->binding->subscription;
    struct run run = {MR_LAST_KEY, holder->number, holder->next_tag, 0};
    mr_binding_lock_subscription(holder->binding);
    struct mr_unacked *unacked = mr_unacked_from(&subscription->unacked, run.first_tag);
    for (int length = 0; unacked && length < RUN_LENGTH; length++) {
        struct mr_key key = unacked->entry.row.key;
        if (is_indexed(index, unacked) && !mr_key_before(key, index->from))
            run.key = mr_key_first(key, run.key);
        run.last_tag = unacked->tag;
        holder->next_tag = unacked->tag + 1;
        unacked = mr_unacked_next(&subscription->unacked, unacked);
    }
    pthread_mutex_unlock(&subscription->lock);
    if (mr_key_before(run.key, MR_LAST_KEY))
        add_run(index, run);
    return !unacked;
}

/* False if the survey would find nothing new. */
static bool begin_survey_locked(struct mr_unacked_index *index)
{
    const struct mr_destination_counts *counts = &index->queue->counts;
    uint64_t delivered = counts->delivered_inline + counts->delivered_pooled;
    if (index->most_runs > 0 && delivered == index->delivered)
        return false;
    index->delivered = delivered;
    /* A settled run stays until its key is reached, so a busy queue would pile them up. */
    if (run_count(index) > index->most_runs) {
        index->runs.size = index->most_runs = 0;
        for (size_t place = 0; place < holder_count(index); place++)
            holder_at(index, place)->next_tag = 0;
    }
    return true;
}

/* True once the survey is over. */
static bool survey_locked(struct mr_unacked_index *index)
{
    if (index->next_holder == 0 && !begin_survey_locked(index))
        return true;
    size_t place = holder_from(index, index->next_holder);
    for (int step = 0; step < STEPS && place < holder_count(index); step++)
        place += survey_run_locked(index, holder_at(index, place));
    if (place < holder_count(index)) {
        index->next_holder = holder_at(index, place)->number;
        return false;
    }
    if (index->most_runs == 0)
        index->most_runs = 2 * run_count(index) + holder_count(index) + RUN_LENGTH;
    return true;
}

/* Visits the delivery with the run's key, if it is still there. Returns the run's new key. */
static struct mr_key visit_run_locked(struct mr_unacked_index *index, const struct run *run,
                                      mr_unacked_visitor *visit, void *context)
{
    size_t place = holder_from(index, run->holder);
    if (place == holder_count(index) || holder_at(index, place)->number != run->holder)
        return MR_LAST_KEY;
    struct mr_binding *binding = holder_at(index, place)->binding;
    struct mr_unacked_list *list = &binding->subscription->unacked;
    struct mr_key next = MR_LAST_KEY;
    mr_binding_lock_subscription(binding);
    for (struct mr_unacked *unacked = mr_unacked_from(list, run->first_tag);
         unacked && unacked->tag <= run->last_tag; unacked = mr_unacked_next(list, unacked)) {
        struct mr_key key = unacked->entry.row.key;
        if (is_indexed(index, unacked) && !mr_key_before(key, run->key) &&
            (mr_key_before(run->key, key) || !visit(context, unacked)))
            next = mr_key_first(key, next);
    }
    pthread_mutex_unlock(&binding->subscription->lock);
    return next;
}

void mr_unacked_index_refresh(struct mr_unacked_index *index, struct mr_key from)
{
    index->from = from;
    index->is_surveying = true;
    index->next_holder = 0;
}

bool mr_unacked_index_visit_locked(struct mr_unacked_index *index, struct mr_key to,
                                   mr_unacked_visitor *visit, void *context)
{
    update_holders_locked(index);
    index->is_surveying = index->is_surveying && !survey_locked(index);
    if (index->is_surveying)
        return false;
    for (int step = 0; step < STEPS; step++) {
        const struct run *first = mr_buffer_items(&index->runs, struct run);
        if (run_count(index) == 0 || !mr_key_before(first->key, to))
            return true;
        struct mr_key key = visit_run_locked(index, first, visit, context);
        if (!mr_key_before(first->key, key))
            break;
        advance_first_run(index, key);
    }
    return false;
}

void mr_unacked_index_free(struct mr_unacked_index *index)
{
    mr_buffer_free(&index->holders);
    mr_buffer_free(&index->runs);
}
