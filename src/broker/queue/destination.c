/* A destination's life: its creation, its settings, its lane and its end. */
#include "broker/queue/destination.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/history.h"
#include "broker/queue/load.h"
#include "broker/queue/paging.h"
#include "broker/queue/shed.h"
#include "broker/queue/slow.h"
#include "broker/queue/watermark.h"

enum {
    ID_CAPACITY = 4096,
    SEARCH_MS = 5,
    REST_NS = 50000 /* enough for a thread that waits for the lock to wake */
};

/* A thread can take a mutex again before a waiter has woken, so a long search would keep it. */
static bool is_due_to_rest_locked(struct mr_destination *destination)
{
    if (!destination->search_began || mr_steady_ms() < destination->search_began + SEARCH_MS)
        return false;
    destination->search_began = 0;
    return true;
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    struct mr_destination *destination = mr_container_of(lane, struct mr_destination, lane);
    struct mr_update update = {.shared = destination->shared};

    pthread_mutex_lock(&destination->lock);
    bool has_waited = mr_pace_resume_locked(&destination->pacer);
    if (has_waited)
        destination->wake_at = 0; /* to look again at what is due */
    if (destination->wake_at != MR_NEVER)
        mr_due_take_locked(destination, &update);
    mr_load_note_backlog_locked(destination);
    enum mr_drained result = MR_DRAINED;
    if (mr_intake_collect_locked(destination, true))
        result = mr_dispatch_locked(destination, borrowed, &update);
    if (result == MR_DRAINED && !mr_intake_rest_locked(destination))
        result = MR_DRAIN_AGAIN;
    mr_load_note_backlog_locked(destination);
    if (destination->definition.kind == MR_KIND_HISTORY)
        mr_history_trim_locked(destination);
    if (destination->lag.state != MR_KEEPS_UP)
        mr_slow_review_locked(destination);
    if (destination->watermark.review_at != MR_NEVER)
        mr_watermark_review_locked(destination);
    if (has_waited)
        mr_pace_pass_on_locked(&destination->pacer, destination->shared);
    bool retires = destination->closed && destination->in_flight == 0 && !destination->retired;
    destination->retired |= retires;
    bool rests = !borrowed && is_due_to_rest_locked(destination);
    pthread_mutex_unlock(&destination->lock);

    mr_update_finish(&update);
    if (destination->publishing)
        destination->publishing = false;
    if (rests)
        nanosleep(&(struct timespec){.tv_nsec = REST_NS}, NULL);
    if (retires)
        mr_lane_release(lane);
    return result;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_destination *destination = mr_container_of(lane, struct mr_destination, lane);
    mr_destination_total_counts_locked(destination); /* nobody else can take its lock now */
    struct mr_shared *shared = destination->shared;
    struct mr_buffer *old_pools = &destination->old_pools;
    for (size_t i = 0; i < mr_buffer_count(old_pools, mr_executor *); i++)
        mr_pools_give_back(shared->pools, mr_buffer_items(old_pools, mr_executor *)[i]);
    mr_buffer_free(old_pools);
    if (lane->executor)
        mr_pools_give_back(shared->pools, lane->executor);
    mr_entries_free(&destination->ready.resident);
    mr_entries_free(&destination->delayed.resident);
    mr_entries_free(&destination->expiries);
    mr_entries_free(&destination->owner_index.markers);
    mr_idmap_free(&destination->in_memory);
    mr_shed_forget_causes_locked(destination);
    mr_groups_free(&destination->groups);
    mr_memory_remove_selector(&shared->memory, mr_selector_size(destination->filter.selector));
    mr_selector_free(destination->filter.selector);
    free((char *)destination->definition.stored.client_id); /* see copy_durable_texts */
    mr_label_release(destination->name);
    if (destination->definition.subscriber)
        mr_lane_release(&destination->definition.subscriber->lane);
    pthread_mutex_destroy(&destination->intake.lock);
    pthread_mutex_destroy(&destination->lock);
    free(destination);
    mr_shared_release(shared);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};

/* "queue.NAME" or "topic.NAME", which may be cut short: settings entries are far shorter. */
static struct mr_text settings_id(struct mr_text names, char *id, size_t capacity)
{
    struct mr_text first = names;
    struct mr_name name = {0};
    mr_text_split(&names, ',', &first);
    mr_name_split(first, &name);

    struct mr_text kind = name.topic ? MR_TEXT("topic.") : MR_TEXT("queue.");
    size_t size = name.path.size < capacity - kind.size ? name.path.size : capacity - kind.size;
    memcpy(id, kind.data, kind.size);
    if (size)
        memcpy(id + kind.size, name.path.data, size);
    return (struct mr_text){id, kind.size + size};
}

void mr_destination_options(const mr_settings *settings, struct mr_text name,
                            struct mr_destination_options *out)
{
    char id[ID_CAPACITY];
    mr_settings_destination_options(settings, settings_id(name, id, sizeof id), out);
}

/* A pool that the lane has had stays until the end, since a wake may still be on its way to it. */
static mr_status choose_pool(struct mr_destination *destination)
{
    struct mr_shared *shared = destination->shared;
    char id[ID_CAPACITY];
    mr_executor *pool;
    mr_status status = mr_pools_take(
        shared->pools, settings_id(mr_destination_name(destination), id, sizeof id), &pool);
    if (status != MR_OK)
        return status;
    mr_executor *old = destination->lane.executor;
    bool changes = pool != old;
    if (changes &&
        (!old || mr_buffer_append(&destination->old_pools, &old, sizeof(mr_executor *)))) {
        destination->lane.executor = pool;
        return MR_OK;
    }
    mr_pools_give_back(shared->pools, pool);
    return changes ? mr_out_of_memory() : MR_OK;
}

static void fit_to_kind(struct mr_flow_options *flow, const struct mr_definition *definition)
{
    int64_t *limit = &flow->pending_message_limit, own = definition->pending_message_limit;
    if (own > 0 && (*limit == MR_UNLIMITED || own < *limit))
        *limit = own;
    if (definition->kind != MR_KIND_SUBSCRIBER)
        *limit = MR_UNLIMITED;
    /* Only messages in memory can be dropped, so such a subscriber does not page. */
    if (*limit != MR_UNLIMITED && flow->slow_consumer == MR_SLOW_PAGE)
        flow->slow_consumer = MR_SLOW_DROP_OLDEST;
    if (definition->kind == MR_KIND_HISTORY)
        flow->prioritized_messages = false;
}

mr_status mr_destination_configure(struct mr_destination *destination, const mr_settings *settings)
{
    struct mr_destination_options options;
    mr_destination_options(settings, mr_destination_name(destination), &options);
    fit_to_kind(&options.flow, &destination->definition);

    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    destination->flow = options.flow;
    destination->limit =
        (size_t)(destination->definition.kind == MR_KIND_SUBSCRIBER ? options.flow.pending_limit
                                                                    : options.flow.memory_limit);
    destination->lag.store_limit = (size_t)options.flow.pending_store_limit;
    mr_direct_flush_all_locked(destination);
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        mr_binding_choose_mode_locked(binding);
    pthread_mutex_unlock(&destination->lock);
    mr_waiters_wake(&destination->shared->memory, &destination->waiters);
    mr_waiters_wake(&destination->shared->memory, &destination->level_waiters.list);
    mr_status status = choose_pool(destination);
    return status == MR_OK && destination->definition.kind == MR_KIND_TOPIC
               ? mr_history_configure(destination, settings)
               : status;
}

/* A durable subscription's texts go in one block, which starts with its client id and its name. */
static bool copy_durable_texts(struct mr_stored_queue *to, const struct mr_stored_queue *from)
{
    char *block = malloc(strlen(from->client_id) + strlen(from->durable_name) +
                         mr_text_of(from->selector).size + 3);
    if (!block)
        return false;
    char *name = stpcpy(block, from->client_id) + 1,
         *selector = stpcpy(name, from->durable_name) + 1;
    stpcpy(selector, from->selector ? from->selector : "");
    to->client_id = block;
    to->durable_name = name;
    to->selector = from->selector ? selector : NULL;
    to->no_local = from->no_local;
    return true;
}

static mr_status define(struct mr_destination *destination, const struct mr_definition *definition)
{
    const struct mr_stored_queue *given = &definition->stored;
    struct mr_stored_queue *stored = &destination->definition.stored;
    destination->definition = *definition;
    *stored = (struct mr_stored_queue){.id = given->id,
                                       .destination = destination->name->text,
                                       .transient = definition->subscriber != NULL};
    if (definition->subscriber) {
        mr_lane_retain(&definition->subscriber->lane);
        destination->filter.not_from_sender = given->no_local ? definition->subscriber->number : 0;
    }
    if (given->client_id && !copy_durable_texts(stored, given))
        return mr_out_of_memory();
    if (!given->selector)
        return MR_OK;
    /* A stored selector has passed the limits, and must open even if they are lower now. */
    mr_status status =
        mr_selector_compile(mr_text_of(given->selector), UINT_MAX, &destination->filter.selector);
    mr_memory_add_selector(&destination->shared->memory,
                           mr_selector_size(destination->filter.selector));
    return status;
}

mr_status mr_destination_create(struct mr_shared *shared, const struct mr_definition *definition,
                                const mr_settings *settings, struct mr_destination **out)
{
    struct mr_destination *destination = malloc(sizeof *destination);
    struct mr_label *label =
        destination ? mr_label_create(mr_text_of(definition->stored.destination)) : NULL;
    if (!label) {
        free(destination);
        return mr_out_of_memory();
    }
    *destination = (struct mr_destination){
        .shared = mr_shared_retain(shared),
        .name = label,
        .number = (uint64_t)mr_shared_next_number(shared),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .intake.lock = PTHREAD_MUTEX_INITIALIZER,
        .ready.boundary = MR_LAST_KEY,
        .delayed.boundary = MR_LAST_KEY,
        .wake_at = MR_NEVER,
        .paged_expiry.earliest = MR_NEVER,
        .watermark.review_at = MR_NEVER,
    };
    mr_lane_init(&destination->lane, &lane_kind, NULL);
    mr_timer_init(&destination->timer, &destination->lane);
    mr_list_init(&destination->waiters);
    mr_list_init(&destination->level_waiters.list);
    mr_list_init(&destination->reclaim_node);
    mr_waiter_init(&destination->pacer.waiter, &destination->lane);
    mr_list_init(&destination->routes);
    mr_selector_index_init(&destination->by_selector);
    mr_list_init(&destination->bindings);
    destination->rewind_to = MR_LAST_KEY;
    mr_list_init(&destination->ready_bindings);
    mr_list_init(&destination->parked_bindings);
    mr_groups_init(&destination->groups);
    mr_list_init(&destination->owner_index.candidates);
    mr_list_init(&destination->owner_index.held_up);

    mr_status status = define(destination, definition);
    if (status == MR_OK)
        status = mr_destination_configure(destination, settings);
    if (status == MR_OK)
        *out = destination;
    else
        mr_lane_release(&destination->lane);
    return status;
}

/*
 * The messages that the next start will not find. A subscriber's queue ends with its stored ones.
 */
static uint64_t count_unkept_locked(const struct mr_destination *destination,
                                    const struct mr_backlog *backlog)
{
    if (destination->definition.kind == MR_KIND_SUBSCRIBER)
        return mr_backlog_length(backlog);
    uint64_t count = 0;
    for (const struct mr_entry *entry = mr_entries_from(&backlog->resident, MR_FIRST_KEY); entry;
         entry = mr_entries_from(&backlog->resident, mr_key_next(entry->row.key)))
        count += !entry->stored;
    return count;
}

void mr_destination_close(struct mr_destination *destination)
{
    if (!destination->shared->stopping &&
        mr_destination_remove_retained(destination, &(uint64_t){0}) != MR_OK)
        mr_log(MR_LOG_ERROR, "%s keeps its retained message: %s", destination->name->text,
               mr_last_error());
    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    destination->closed = true;
    mr_reclaim_forget_locked(destination);
    if (destination->shared->stopping && destination->definition.kind != MR_KIND_HISTORY)
        destination->shared->discarded_at_stop +=
            count_unkept_locked(destination, &destination->ready) +
            count_unkept_locked(destination, &destination->delayed);
    mr_backlog_clear_locked(destination, INT64_MAX);
    mr_destination_total_counts_locked(destination);
    if (destination->shared->stopping)
        destination->defined = false;
    mr_stored_drop_locked(destination);
    mr_timer_cancel(destination->shared->timers, &destination->timer);
    mr_waiters_wake(&destination->shared->memory, &destination->waiters);
    mr_waiters_wake(&destination->shared->memory, &destination->level_waiters.list);
    mr_lane_wake(&destination->lane, MR_WAKE_POOL); /* to retire */
    struct mr_destination *history = destination->history;
    destination->history = NULL;
    pthread_mutex_unlock(&destination->lock);
    if (history)
        mr_destination_close(history);
}

void mr_destination_retain(struct mr_destination *destination)
{
    mr_lane_retain(&destination->lane);
}

void mr_destination_release(struct mr_destination *destination)
{
    mr_lane_release(&destination->lane);
}

void mr_destination_pin(struct mr_destination *destination)
{
    mr_lane_retain(&destination->lane);
    destination->pins++;
}

void mr_destination_unpin(struct mr_destination *destination)
{
    destination->pins--;
    mr_lane_release(&destination->lane);
}

const struct mr_definition *mr_destination_definition(const struct mr_destination *destination)
{
    return &destination->definition;
}

struct mr_text mr_destination_name(const struct mr_destination *destination)
{
    return (struct mr_text){destination->name->text, destination->name->size};
}

bool mr_destination_is_closed(const struct mr_destination *destination)
{
    return destination->closed;
}

uint64_t mr_destination_number(const struct mr_destination *destination)
{
    return destination->number;
}

void mr_destination_pause(struct mr_destination *destination, bool paused)
{
    pthread_mutex_lock(&destination->lock);
    destination->paused = paused;
    mr_lane_wake(&destination->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&destination->lock);
}

static void set_paged(struct mr_backlog *backlog, int64_t rows, int64_t first_rank)
{
    backlog->paged = (uint64_t)rows;
    if (rows > 0)
        backlog->boundary = (struct mr_key){first_rank, 0};
}

void mr_destination_restore(struct mr_destination *destination,
                            const struct mr_stored_queue *stored)
{
    pthread_mutex_lock(&destination->lock);
    destination->definition.stored.id = stored->id;
    destination->defined = true;
    mr_watermark_inherit_locked(destination, stored->delivered_below);
    set_paged(&destination->ready, stored->ready_rows, 0);
    destination->inherited_rows = (uint64_t)stored->ready_rows;
    set_paged(&destination->delayed, stored->due_rows, MR_FIRST_DUE_RANK);
    if (stored->ready_rows > 0)
        mr_expiry_note_locked(destination, stored->next_expiry);
    if (stored->due_rows > 0)
        mr_destination_wake_at_locked(destination, 0);
    pthread_mutex_unlock(&destination->lock);
}

bool mr_destination_store(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    bool defined = mr_stored_define_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    return defined;
}

uint64_t mr_destination_purge(struct mr_destination *destination)
{
    mr_destination_lock_totals(destination);
    int64_t below =
        destination->closed ? INT64_MAX : mr_sequence_peek(&destination->shared->sequence);
    uint64_t count = mr_backlog_clear_locked(destination, below) +
                     (destination->in_flight - destination->purged_in_flight);
    destination->purged_in_flight = destination->in_flight;
    destination->has_overflowed = false;
    if (destination->history)
        count += mr_history_clear_locked(destination);
    mr_stored_purge_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    return count;
}

bool mr_destination_has_purged(struct mr_destination *destination, const struct mr_entry *entry)
{
    pthread_mutex_lock(&destination->lock);
    bool purged = mr_destination_purged_locked(destination, entry);
    pthread_mutex_unlock(&destination->lock);
    return purged;
}
