#include "broker/destination.h"

#include <stdlib.h>

#include "broker/binding.h"
#include "broker/call.h"
#include "broker/dispatch.h"
#include "broker/peer.h"
#include "broker/schedule.h"
#include "broker/shelf.h"
#include "broker/slow.h"
#include "broker/watermark.h"
#include "broker/work.h"
#include "message/selector.h"

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    struct mr_destination *destination = mr_container_of(lane, struct mr_destination, lane);
    struct mr_work work = {.core = destination->core};
    struct mr_buffer due = {0};

    pthread_mutex_lock(&destination->lock);
    if (destination->wake_at != MR_NEVER)
        mr_schedule_take_due_locked(destination, &work, &due);
    enum mr_drained result = mr_dispatch_locked(destination, borrowed, &work);
    if (destination->lag.state != MR_KEEPS_UP)
        mr_slow_review_locked(destination);
    if (destination->watermark.review_at != MR_NEVER)
        mr_watermark_review_locked(destination);
    bool retires = destination->removed && destination->in_flight == 0 && !destination->retired;
    destination->retired |= retires;
    pthread_mutex_unlock(&destination->lock);

    if (due.data)
        mr_schedule_publish(destination, &due, &work);
    mr_work_finish(&work);
    if (retires)
        mr_lane_release(lane);
    return result;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_destination *destination = mr_container_of(lane, struct mr_destination, lane);
    struct mr_core *core = destination->core;
    for (size_t i = 0; i < mr_buffer_count(&destination->pools, mr_executor *); i++)
        mr_pools_give_back(core->pools, mr_buffer_items(&destination->pools, mr_executor *)[i]);
    mr_buffer_free(&destination->pools);
    mr_backlog_free(&destination->ready.resident);
    mr_backlog_free(&destination->delayed.resident);
    mr_backlog_free(&destination->expiries);
    mr_idmap_free(&destination->in_memory);
    mr_groups_free(&destination->groups);
    mr_selector_free(destination->filter.selector);
    free((char *)destination->shelf.client_id); /* the block that holds a durable one's texts */
    mr_label_release(destination->name);
    if (destination->owner)
        mr_lane_release(&destination->owner->lane);
    pthread_mutex_destroy(&destination->lock);
    free(destination);
    mr_core_release(core);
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

enum {
    ID_CAPACITY = 4096
};

void mr_destination_options_for(const struct mr_core *core, struct mr_text name,
                                struct mr_destination_options *out)
{
    char id[ID_CAPACITY];
    mr_settings_destination_options(core->settings, settings_id(name, id, sizeof id), out);
}

/* A pool that the lane has had stays until the end, since a wake may still be on its way to it. */
static mr_status choose_pool(struct mr_destination *destination)
{
    struct mr_core *core = destination->core;
    char id[ID_CAPACITY];
    mr_executor *pool;
    mr_status status = mr_pools_take(
        core->pools, settings_id(mr_destination_name(destination), id, sizeof id), &pool);
    if (status != MR_OK)
        return status;
    bool changes = pool != destination->lane.executor;
    if (changes && mr_buffer_append(&destination->pools, &pool, sizeof(mr_executor *))) {
        destination->lane.executor = pool;
        return MR_OK;
    }
    mr_pools_give_back(core->pools, pool);
    return changes ? mr_out_of_memory() : MR_OK;
}

mr_status mr_destination_configure(struct mr_destination *destination)
{
    struct mr_destination_options options;
    mr_destination_options_for(destination->core, mr_destination_name(destination), &options);

    pthread_mutex_lock(&destination->lock);
    destination->flow = options.flow;
    destination->limit =
        (size_t)(destination->kind == MR_KIND_SUBSCRIBER ? options.flow.pending_limit
                                                         : options.flow.memory_limit);
    destination->lag.store_limit = (size_t)options.flow.pending_store_limit;
    destination->optimized_dispatch = options.flow.optimized_dispatch;
    pthread_mutex_unlock(&destination->lock);
    return choose_pool(destination);
}

mr_status mr_destination_create(struct mr_core *core, enum mr_destination_kind kind,
                                struct mr_text name, struct mr_destination **out)
{
    struct mr_destination *destination = malloc(sizeof *destination);
    struct mr_label *label = destination ? mr_label_create(name) : NULL;
    if (!label) {
        free(destination);
        return mr_out_of_memory();
    }
    *destination = (struct mr_destination){
        .core = mr_core_retain(core),
        .kind = kind,
        .name = label,
        .shelf.destination = label->text,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ready.boundary = MR_LAST_KEY,
        .delayed.boundary = MR_LAST_KEY,
        .wake_at = MR_NEVER,
        .watermark.review_at = MR_NEVER,
    };
    mr_lane_init(&destination->lane, &lane_kind, NULL);
    mr_timer_init(&destination->timer, &destination->lane);
    mr_list_init(&destination->node);
    mr_list_init(&destination->owner_node);
    mr_list_init(&destination->routes);
    mr_list_init(&destination->bindings);
    mr_list_init(&destination->hungry);
    mr_groups_init(&destination->groups);

    mr_status status = mr_destination_configure(destination);
    if (status == MR_OK)
        *out = destination;
    else
        mr_lane_release(&destination->lane);
    return status;
}

/*
 * A rank is stored, and the next start reads it by the wall clock. The messages that wait together
 * must share one clock, so ranks catch up with a step of the wall clock only when none waits.
 */
int64_t mr_destination_due_rank_locked(struct mr_destination *destination, int64_t due)
{
    if (mr_line_length(&destination->delayed) == 0)
        destination->due_skew = mr_timers_skew(destination->core->timers);
    int64_t rank = mr_time_shift(due, destination->due_skew);
    return rank < MR_FIRST_DUE_RANK ? MR_FIRST_DUE_RANK : rank;
}

void mr_destination_wake_at_locked(struct mr_destination *destination, int64_t time)
{
    if (time >= destination->wake_at || destination->removed)
        return;
    destination->wake_at = time;
    mr_timer_set(destination->core->timers, &destination->timer, time);
}

void mr_destination_wake_locked(struct mr_destination *destination)
{
    if (mr_list_is_empty(&destination->hungry) || mr_line_length(&destination->ready) == 0)
        return;
    bool is_inline = mr_destination_delivers_inline(destination);
    mr_lane_wake(&destination->lane, is_inline ? MR_WAKE_INLINE : MR_WAKE_POOL);
}

static struct mr_key expiry_key(const struct mr_entry *entry)
{
    return (struct mr_key){entry->row.payload->envelope.expires, entry->row.key.serial};
}

static bool enter_line_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_key key = entry->row.key;
    struct mr_line *line = mr_destination_line(destination, key);
    if (!mr_backlog_insert(&line->resident, entry))
        return false;
    if (line == &destination->delayed) {
        mr_destination_wake_at_locked(destination,
                                      mr_destination_due_time_locked(destination, key.rank));
        return true;
    }
    if (mr_key_before(key, destination->furthest_cursor))
        mr_bindings_notice_locked(destination, entry);
    if (entry->row.payload->envelope.expires > 0) {
        /* If this fails, the message expires when a consumer comes to it. */
        struct mr_entry marker = {.row = {.key = expiry_key(entry), .arrived = key.rank}};
        mr_backlog_insert(&destination->expiries, &marker);
        mr_destination_wake_at_locked(
            destination, mr_timers_from_wall(destination->core->timers, marker.row.key.rank));
    }
    return true;
}

static void leave_line_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    const struct mr_entry *marker = destination->expiries.count
                                        ? mr_backlog_find(&destination->expiries, expiry_key(entry))
                                        : NULL;
    if (marker)
        mr_backlog_remove(&destination->expiries, marker);
    mr_backlog_remove(&mr_destination_line(destination, entry->row.key)->resident, entry);
}

static void let_go_locked(struct mr_destination *destination, struct mr_payload *payload)
{
    struct mr_memory *memory = &destination->core->memory;
    mr_destination_set_bytes_locked(destination,
                                    mr_destination_bytes(destination) - mr_memory_cost(payload));
    mr_memory_drop(memory, payload);
    if (destination->room_wanted) {
        destination->room_wanted = false;
        mr_memory_wake_waiters(memory);
    }
}

bool mr_destination_admit_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    uint64_t serial = (uint64_t)entry->row.key.serial;
    if (entry->stored && !mr_idmap_put(&destination->in_memory, serial, destination))
        return false;
    if (!enter_line_locked(destination, entry)) {
        mr_idmap_remove(&destination->in_memory, serial);
        return false;
    }
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) +
                                                     mr_memory_cost(entry->row.payload));
    return true;
}

void mr_destination_forget_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_payload *payload = entry->row.payload;
    if (entry->stored)
        mr_idmap_remove(&destination->in_memory, (uint64_t)entry->row.key.serial);
    leave_line_locked(destination, entry);
    let_go_locked(destination, payload);
}

void mr_destination_lend_locked(struct mr_destination *destination, const struct mr_entry *entry,
                                struct mr_entry *lent)
{
    *lent = *entry;
    leave_line_locked(destination, entry);
    destination->in_flight++;
    destination->in_flight_bytes += mr_memory_cost(lent->row.payload);
}

static void end_loan_locked(struct mr_destination *destination, const struct mr_entry *lent)
{
    if (destination->purged_in_flight > 0 && mr_destination_purged_locked(destination, lent))
        destination->purged_in_flight--;
    const struct mr_payload *payload = lent->row.payload;
    if (payload)
        destination->in_flight_bytes -= mr_memory_cost(payload);
    if (payload && lent->holds_group &&
        mr_groups_settle(&destination->groups, mr_payload_field(payload, MR_FIELD_GROUP_ID)))
        mr_bindings_rewind_locked(destination, lent->row.key);
    if (--destination->in_flight == 0 && destination->removed)
        mr_lane_wake(&destination->lane, MR_WAKE_POOL); /* to retire */
}

void mr_destination_drop_body_locked(struct mr_destination *destination, struct mr_entry *lent)
{
    destination->in_flight_bytes -= mr_memory_cost(lent->row.payload);
    let_go_locked(destination, lent->row.payload);
    lent->row.payload = NULL;
}

void mr_destination_write_off_locked(struct mr_destination *destination,
                                     const struct mr_entry *lent, struct mr_work *work)
{
    if (lent->stored && work)
        mr_work_remove_row(work, destination, lent);
    end_loan_locked(destination, lent);
    if (lent->row.payload)
        let_go_locked(destination, lent->row.payload);
    else
        mr_slow_settle_shed_locked(destination, lent);
}

bool mr_destination_take_back_locked(struct mr_destination *destination,
                                     const struct mr_entry *lent, struct mr_work *work)
{
    if (lent->row.key.serial < destination->purged_below) {
        mr_destination_write_off_locked(destination, lent, work);
        return false;
    }
    struct mr_entry entry = *lent;
    entry.holds_group = false;
    if (!enter_line_locked(destination, &entry)) {
        mr_log(MR_LOG_ERROR, "out of memory: a message of %s is %s", destination->name->text,
               lent->stored ? "set aside until a restart" : "lost");
        destination->counts.dropped++;
        mr_destination_write_off_locked(destination, lent, NULL);
        return false;
    }
    end_loan_locked(destination, lent);
    return true;
}

static uint64_t clear_line_locked(struct mr_destination *destination, struct mr_line *line)
{
    uint64_t count = mr_line_length(line);
    while (line->resident.count > 0)
        mr_destination_forget_locked(destination, mr_backlog_from(&line->resident, MR_FIRST_KEY));
    line->paged = 0;
    line->boundary = MR_LAST_KEY;
    return count;
}

static uint64_t clear_locked(struct mr_destination *destination, int64_t below)
{
    destination->purged_below = below;
    return clear_line_locked(destination, &destination->ready) +
           clear_line_locked(destination, &destination->delayed);
}

uint64_t mr_destination_purge_locked(struct mr_destination *destination)
{
    mr_call_conclude_all_locked(destination);
    uint64_t count = clear_locked(destination, mr_sequence_peek(&destination->core->sequence)) +
                     (destination->in_flight - destination->purged_in_flight);
    destination->purged_in_flight = destination->in_flight;
    mr_shelf_purge_locked(destination);
    return count;
}

void mr_destination_remove(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    destination->removed = true;
    clear_locked(destination, INT64_MAX);
    if (destination->core->stopping)
        destination->shelved = false;
    mr_shelf_drop_locked(destination);
    mr_timer_cancel(destination->core->timers, &destination->timer);
    mr_lane_wake(&destination->lane, MR_WAKE_POOL); /* to retire */
    pthread_mutex_unlock(&destination->lock);
}
