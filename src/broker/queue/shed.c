#include "broker/queue/shed.h"

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/paging.h"
#include "broker/queue/slow.h"

enum {
    PATIENCE_MS = 100, /* most consumers settle sooner, and so never meet shedding */
    BUDGET = 16384,    /* deliveries of one consumer that a round looks at */
    CAUSE_COST = 64,   /* beyond its text */
    GROUP_SLOT_COST = 64
};

uint64_t mr_shed_last_taken_locked(const struct mr_subscription *subscription)
{
    const struct mr_sink *sink = subscription->sink;
    if (!subscription->open)
        return 0;
    return sink->events->taken ? sink->events->taken(sink->context, subscription->options->consumer)
                               : subscription->last_tag - subscription->batched;
}

bool mr_shed_has_store_room(const struct mr_destination *queue, size_t cost)
{
    return queue->definition.stored.id &&
           (queue->definition.kind != MR_KIND_SUBSCRIBER ||
            queue->lag.stored_bytes + cost <= queue->lag.store_limit) &&
           mr_capacity_in_store(queue->shared, cost);
}

/* A body stays in memory until the store has committed it, even if it has left the account. */
bool mr_shed_must_wait(const struct mr_destination *queue)
{
    const struct mr_shared *shared = queue->shared;
    return queue->definition.stored.id && !shared->journal.failing &&
           mr_journal_lag(&shared->journal) > mr_memory_buffer_size(&shared->memory, MR_SHED_BYTES);
}

bool mr_shed_list_row_locked(struct mr_destination *queue, struct mr_shed_rows *rows,
                             const struct mr_entry *entry)
{
    struct mr_change change = {MR_CHANGE_ADD, queue->definition.stored.id, .row = entry->row};
    rows->bytes += mr_memory_cost(entry->row.payload);
    return !mr_destination_purged_locked(queue, entry) &&
           mr_shed_has_store_room(queue, rows->bytes) && mr_stored_define_locked(queue) &&
           mr_idmap_put(&queue->in_memory, (uint64_t)entry->row.key.serial, queue) &&
           mr_buffer_append(&rows->changes, &change, sizeof change);
}

static void on_stored(struct mr_destination *queue, const struct mr_change *first)
{
    (void)first;
    queue->lag.writes--;
    mr_reclaim_note_locked(queue);
    if (!queue->shared->stopping)
        mr_reclaim_request(queue->shared);
}

bool mr_shed_post_rows_locked(struct mr_destination *queue, struct mr_shed_rows *rows)
{
    bool posted = rows->changes.size > 0 && mr_stored_post_locked(queue, &rows->changes, on_stored);
    queue->lag.writes += posted;
    return posted;
}

static bool may_shed(const struct mr_destination *queue, const struct mr_unacked *unacked)
{
    return unacked->destination == queue && unacked->entry.row.payload;
}

/* A purged message needs none, since it will not be delivered again. */
static bool needs_row(const struct mr_destination *queue, const struct mr_unacked *unacked)
{
    return may_shed(queue, unacked) && !unacked->entry.stored &&
           !mr_destination_purged_locked(queue, &unacked->entry);
}

void mr_shed_store_locked(struct mr_destination *queue, struct mr_unacked_list *list,
                          struct mr_unacked *first, uint64_t last)
{
    struct mr_shed_rows rows = {0};
    struct mr_unacked *end = first;
    for (; end && end->tag <= last; end = mr_unacked_next(list, end))
        if (needs_row(queue, end) && !mr_shed_list_row_locked(queue, &rows, &end->entry))
            break;
    if (!mr_shed_post_rows_locked(queue, &rows))
        return;
    for (struct mr_unacked *unacked = first; unacked != end;
         unacked = mr_unacked_next(list, unacked))
        if (needs_row(queue, unacked))
            unacked->entry.stored = unacked->entry.row_lags = true;
}

void mr_shed_body_locked(struct mr_destination *queue, struct mr_entry *in_flight)
{
    struct mr_lag *lag = &queue->lag;
    const struct mr_payload *payload = in_flight->row.payload;
    size_t stored = in_flight->stored ? mr_memory_cost(payload) : 0;
    if (lag->shed++ == 0 && queue->ready.returning + queue->delayed.returning == 0)
        lag->shed_expires = MR_NEVER;
    if (payload->envelope.expires > 0)
        lag->shed_expires = mr_time_earlier(lag->shed_expires, payload->envelope.expires);
    lag->shed_rows += in_flight->stored;
    mr_reclaim_note_freed(queue->shared, mr_memory_cost(payload));
    lag->shed_bytes += stored;
    lag->stored_bytes += stored;
    mr_in_flight_drop_body_locked(queue, in_flight);
}

/* Nothing remembers the size of a shed message, so each counts for the average. */
void mr_shed_settle_locked(struct mr_destination *queue, const struct mr_entry *shed)
{
    struct mr_lag *lag = &queue->lag;
    lag->shed--;
    if (!shed->stored)
        return;
    size_t cost = lag->shed_bytes / lag->shed_rows--;
    lag->shed_bytes -= cost;
    lag->stored_bytes -= cost < lag->stored_bytes ? cost : lag->stored_bytes;
}

void mr_shed_begin_return_locked(struct mr_destination *queue, const struct mr_entry *shed)
{
    struct mr_key key = shed->row.key;
    struct mr_backlog *backlog = mr_destination_backlog(queue, key);
    size_t stored_bytes = queue->lag.stored_bytes;
    mr_in_flight_remove_locked(queue, shed, NULL);
    queue->lag.stored_bytes = stored_bytes;
    backlog->returning++;
    mr_backlog_note_paged(backlog, key);
    if (backlog == &queue->ready)
        mr_bindings_rewind_locked(queue, key);
}

void mr_shed_end_return_locked(struct mr_destination *queue, struct mr_key key)
{
    mr_idmap_remove(&queue->in_memory, (uint64_t)key.serial);
    if (--mr_destination_backlog(queue, key)->returning > 0)
        return;
    mr_expiry_note_locked(queue, queue->lag.shed_expires);
    mr_destination_wake_at_locked(queue, 0);
    mr_destination_wake_locked(queue);
}

/* Without memory the message is retried once more, and past the limit it has a general cause. */
void mr_shed_note_cause_locked(struct mr_destination *queue, int64_t serial, const char *cause)
{
    struct mr_memory *memory = &queue->shared->memory;
    mr_shed_forget_cause_locked(queue, serial);
    char *copy =
        strdup(cause && memory->used <= mr_memory_reserve_level(memory, 4, 0) ? cause : "");
    if (copy && mr_idmap_put(&queue->lag.causes, (uint64_t)serial, copy))
        memory->used += CAUSE_COST + strlen(copy);
    else
        free(copy);
}

const char *mr_shed_cause_locked(const struct mr_destination *queue, int64_t serial)
{
    return mr_idmap_get(&queue->lag.causes, (uint64_t)serial);
}

static void free_cause(struct mr_destination *queue, char *cause)
{
    mr_memory_refund(&queue->shared->memory, cause ? CAUSE_COST + strlen(cause) : 0);
    free(cause);
}

void mr_shed_forget_cause_locked(struct mr_destination *queue, int64_t serial)
{
    free_cause(queue, mr_idmap_remove(&queue->lag.causes, (uint64_t)serial));
}

void mr_shed_forget_causes_locked(struct mr_destination *queue)
{
    char *cause;
    for (size_t cursor = 0; (cause = mr_idmap_next(&queue->lag.causes, &cursor));)
        free_cause(queue, cause);
    mr_idmap_free(&queue->lag.causes);
}

/* A delivery's end needs its group, whose name is in the payload. False if memory ran out. */
static bool note_group_locked(struct mr_destination *queue, const struct mr_entry *in_flight)
{
    if (!in_flight->holds_group)
        return true;
    if (!mr_idmap_put(&queue->lag.groups, (uint64_t)in_flight->row.key.serial,
                      mr_groups_find_for(&queue->groups, in_flight->row.payload)))
        return false;
    queue->shared->memory.used += GROUP_SLOT_COST;
    return true;
}

struct mr_group *mr_shed_take_group_locked(struct mr_destination *queue,
                                           const struct mr_entry *shed)
{
    struct mr_group *group = mr_idmap_remove(&queue->lag.groups, (uint64_t)shed->row.key.serial);
    if (queue->lag.groups.count == 0)
        mr_idmap_free(&queue->lag.groups);
    mr_memory_refund(&queue->shared->memory, GROUP_SLOT_COST);
    return group;
}

/* Has the store take some bodies from `first` on, which a later round can shed. */
static void store_from_locked(struct mr_destination *queue, struct mr_unacked_list *list,
                              struct mr_unacked *first, uint64_t taken)
{
    size_t most = mr_memory_buffer_size(&queue->shared->memory, MR_SHED_BYTES), bytes = 0;
    uint64_t last = first->tag;
    for (struct mr_unacked *unacked = first; unacked && unacked->tag <= taken && bytes < most;
         unacked = mr_unacked_next(list, unacked)) {
        bytes += may_shed(queue, unacked) ? mr_memory_cost(unacked->entry.row.payload) : 0;
        last = unacked->tag;
    }
    mr_shed_store_locked(queue, list, first, last);
}

/* True if a later round may shed more. Hold the subscription's lock as well. */
static bool shed_deliveries_locked(struct mr_binding *binding, int64_t now)
{
    struct mr_destination *queue = binding->destination;
    struct mr_unacked_list *list = &binding->subscription->unacked;
    uint64_t taken = mr_shed_last_taken_locked(binding->subscription);
    int budget = BUDGET;
    for (struct mr_unacked *unacked = mr_unacked_from(list, binding->shed_tag + 1);
         unacked && unacked->tag <= taken; unacked = mr_unacked_next(list, unacked)) {
        if (budget-- == 0 || now < unacked->delivered_at + PATIENCE_MS)
            return true;
        if (needs_row(queue, unacked)) {
            if (!mr_shed_must_wait(queue))
                store_from_locked(queue, list, unacked, taken);
            return unacked->entry.stored || mr_shed_must_wait(queue);
        }
        if (may_shed(queue, unacked) && note_group_locked(queue, &unacked->entry))
            mr_shed_body_locked(queue, &unacked->entry);
        binding->shed_tag = unacked->tag;
    }
    return false;
}

bool mr_destination_shed(struct mr_destination *queue)
{
    struct mr_shared *shared = queue->shared;
    if (!queue->definition.stored.id || mr_destination_bytes(queue) == 0 ||
        !mr_reclaim_is_needed(shared))
        return false;

    int64_t now = mr_timers_now(shared->timers);
    pthread_mutex_lock(&queue->lock);
    /* While a write is kept, a row that looks committed may not be in the store. */
    bool is_unfinished = queue->lag.writes > 0;
    bool has_rows = !is_unfinished && shared->journal.kept_count == 0;
    mr_list_each (binding, &queue->bindings, struct mr_binding, node) {
        if (!has_rows || queue->closed || queue->in_flight_bytes == 0)
            break;
        /* What a listener is handling stays in memory anyway. */
        if (binding->subscription->options->settles_promptly)
            continue;
        mr_binding_lock_subscription(binding);
        is_unfinished |= shed_deliveries_locked(binding, now);
        pthread_mutex_unlock(&binding->subscription->lock);
    }
    pthread_mutex_unlock(&queue->lock);
    return is_unfinished;
}
