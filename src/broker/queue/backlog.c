#include "broker/queue/backlog.h"

#include "broker/queue/owner_index.h"
#include "broker/queue/paging.h"
#include "broker/queue/shed.h"
#include "broker/queue/value_index.h"
#include "broker/queue/watermark.h"

/*
 * A rank is stored, and the next start reads it by the wall clock. The messages that wait together
 * must share one clock, so ranks catch up with a step of the wall clock only when none waits.
 */
int64_t mr_destination_due_rank_locked(struct mr_destination *destination, int64_t due)
{
    if (mr_backlog_length(&destination->delayed) == 0)
        destination->due_skew = mr_timers_skew(destination->shared->timers);
    int64_t rank = mr_time_shift(due, destination->due_skew);
    return rank < MR_FIRST_DUE_RANK ? MR_FIRST_DUE_RANK : rank;
}

static struct mr_key expiry_key(const struct mr_entry *entry)
{
    return (struct mr_key){entry->row.payload->envelope.expires, entry->row.key.serial};
}

static void discount_entry_locked(struct mr_destination *destination)
{
    if (--destination->uncharged_entries > -MR_ENTRY_BATCH)
        return;
    destination->uncharged_entries += MR_ENTRY_BATCH;
    mr_memory_refund(&destination->shared->memory, (size_t)MR_ENTRY_BATCH * MR_ENTRY_COST);
}

static bool enter_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_key key = entry->row.key;
    struct mr_backlog *backlog = mr_destination_backlog(destination, key);
    if (!mr_entries_insert(&backlog->resident, entry))
        return false;
    if (!destination->is_reclaimable && mr_reclaim_needs_row(destination, entry))
        mr_reclaim_note_locked(destination);
    if (backlog == &destination->delayed) {
        mr_destination_wake_at_locked(destination,
                                      mr_destination_due_time_locked(destination, key.rank));
        return true;
    }
    if (mr_key_before(key, destination->furthest_cursor))
        mr_bindings_notice_locked(destination, entry);
    if (mr_owner_index_covers_locked(destination, key))
        mr_owner_index_add_locked(destination, entry);
    if (destination->value_indexes)
        mr_value_index_add_locked(destination, entry);
    if (entry->row.payload->envelope.expires > 0) {
        /* If this fails, the message expires when a consumer comes to it. */
        struct mr_entry marker = {.row = {.key = expiry_key(entry), .arrived = key.rank}};
        mr_entries_insert(&destination->expiries, &marker);
        mr_destination_wake_at_locked(
            destination, mr_timers_from_wall(destination->shared->timers, marker.row.key.rank));
    }
    return true;
}

static void leave_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    const struct mr_entry *marker = destination->expiries.count
                                        ? mr_entries_find(&destination->expiries, expiry_key(entry))
                                        : NULL;
    if (marker)
        mr_entries_remove(&destination->expiries, marker);
    if (mr_owner_index_covers_locked(destination, entry->row.key))
        mr_owner_index_remove_locked(destination, entry);
    if (destination->value_indexes)
        mr_value_index_remove_locked(destination, entry);
    mr_entries_remove(&mr_destination_backlog(destination, entry->row.key)->resident, entry);
}

/* The destination holds `cost` bytes fewer, and nobody else held `freed` of them. */
static void refund_locked(struct mr_destination *destination, size_t cost, size_t freed)
{
    struct mr_memory *memory = &destination->shared->memory;
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) - cost);
    mr_memory_refund(memory, freed);
    mr_waiters_offer(memory, &destination->level_waiters, mr_destination_bytes(destination));
    if (destination->has_waiters) {
        destination->has_waiters = false;
        mr_waiters_wake(memory, &destination->waiters);
    }
}

static void drop_payload_locked(struct mr_destination *destination, struct mr_payload *payload)
{
    size_t cost = mr_memory_cost(payload);
    refund_locked(destination, cost, mr_memory_let_go(&destination->shared->memory, payload, 1));
}

bool mr_backlog_add_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    uint64_t serial = (uint64_t)entry->row.key.serial;
    if (entry->stored && !mr_idmap_put(&destination->in_memory, serial, destination))
        return false;
    if (!enter_locked(destination, entry)) {
        mr_idmap_remove(&destination->in_memory, serial);
        return false;
    }
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) +
                                                     mr_memory_cost(entry->row.payload));
    mr_destination_count_entry_locked(destination);
    return true;
}

void mr_backlog_forget_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_payload *payload = entry->row.payload;
    if (entry->stored)
        mr_idmap_remove(&destination->in_memory, (uint64_t)entry->row.key.serial);
    leave_locked(destination, entry);
    discount_entry_locked(destination);
    drop_payload_locked(destination, payload);
}

void mr_in_flight_take_locked(struct mr_destination *destination, const struct mr_entry *entry,
                              struct mr_entry *in_flight)
{
    *in_flight = *entry;
    leave_locked(destination, entry);
    destination->in_flight++;
    destination->in_flight_bytes += mr_memory_cost(in_flight->row.payload);
}

void mr_in_flight_excuse_locked(struct mr_destination *destination, struct mr_entry *in_flight)
{
    size_t cost = mr_memory_cost(in_flight->row.payload);
    in_flight->excused = true;
    destination->lag.excused_bytes += cost;
    destination->in_flight_bytes -= cost;
    refund_locked(destination, cost, 0);
}

/* Counts an excused entry like any other in flight, so that what follows needs no special case. */
static void end_excuse_locked(struct mr_destination *destination, const struct mr_entry *in_flight)
{
    size_t cost = mr_memory_cost(in_flight->row.payload);
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) + cost);
    destination->in_flight_bytes += cost;
    destination->lag.excused_bytes -= cost;
}

/* Ends the entry's excuse, and tells a purge and a message group that it is no longer in flight. */
static inline void leave_flight_locked(struct mr_destination *destination,
                                       const struct mr_entry *in_flight)
{
    if (destination->purged_in_flight > 0 && mr_destination_purged_locked(destination, in_flight))
        destination->purged_in_flight--;
    if (!in_flight->holds_group && !in_flight->excused)
        return;
    if (in_flight->excused) { /* only a queue has groups, and only a subscriber is excused */
        end_excuse_locked(destination, in_flight);
        return;
    }
    const struct mr_payload *payload = in_flight->row.payload;
    struct mr_group *group = payload ? mr_groups_find_for(&destination->groups, payload)
                                     : mr_shed_take_group_locked(destination, in_flight);
    if (destination->owner_index.is_in_use)
        mr_owner_index_settle_locked(group);
    mr_bindings_review_groups_locked(destination, mr_groups_settle(&destination->groups, group));
}

static void reduce_flight_locked(struct mr_destination *destination, size_t count, size_t cost)
{
    destination->in_flight_bytes -= cost;
    destination->in_flight -= count;
    if (destination->in_flight > 0)
        return;
    if (destination->closed)
        mr_lane_wake(&destination->lane, MR_WAKE_POOL); /* to retire */
    else if (destination->watermark.delivered)
        mr_watermark_note_idle_locked(destination);
}

static void end_flight_locked(struct mr_destination *destination, const struct mr_entry *in_flight)
{
    leave_flight_locked(destination, in_flight);
    reduce_flight_locked(destination, 1,
                         in_flight->row.payload ? mr_memory_cost(in_flight->row.payload) : 0);
}

void mr_in_flight_drop_body_locked(struct mr_destination *destination, struct mr_entry *in_flight)
{
    if (in_flight->excused)
        end_excuse_locked(destination, in_flight);
    in_flight->excused = false;
    destination->in_flight_bytes -= mr_memory_cost(in_flight->row.payload);
    drop_payload_locked(destination, in_flight->row.payload);
    in_flight->row.payload = NULL;
}

void mr_in_flight_remove_locked(struct mr_destination *destination,
                                const struct mr_entry *in_flight, struct mr_update *update)
{
    if (in_flight->stored && update)
        mr_update_remove_row(update, destination, in_flight);
    end_flight_locked(destination, in_flight);
    discount_entry_locked(destination);
    if (in_flight->row.payload)
        drop_payload_locked(destination, in_flight->row.payload);
    else
        mr_shed_settle_locked(destination, in_flight);
}

void mr_in_flight_consume_locked(struct mr_destination *destination, const struct mr_unacked *items,
                                 size_t count, struct mr_update *update)
{
    size_t cost = 0, freed = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + MR_READ_AHEAD < count)
            mr_payload_prefetch(items[i + MR_READ_AHEAD].entry.row.payload);
        const struct mr_entry *in_flight = &items[i].entry;
        if (in_flight->stored && update)
            mr_update_remove_row(update, destination, in_flight);
        leave_flight_locked(destination, in_flight);
        discount_entry_locked(destination);
        if (in_flight->row.payload) {
            cost += mr_memory_cost(in_flight->row.payload);
            freed += mr_memory_let_go(&destination->shared->memory, in_flight->row.payload, 1);
        } else {
            mr_shed_settle_locked(destination, in_flight);
        }
    }
    destination->counts.consumed += count;
    reduce_flight_locked(destination, count, cost);
    refund_locked(destination, cost, freed);
}

bool mr_in_flight_requeue_locked(struct mr_destination *destination,
                                 const struct mr_entry *in_flight, struct mr_update *update)
{
    if (in_flight->row.key.serial < destination->purged_below) {
        mr_in_flight_remove_locked(destination, in_flight, update);
        return false;
    }
    if (!in_flight->row.payload) {
        mr_shed_begin_return_locked(destination, in_flight);
        return true;
    }
    struct mr_entry entry = *in_flight;
    entry.holds_group = entry.excused = false;
    if (!enter_locked(destination, &entry)) {
        mr_log(MR_LOG_ERROR, "out of memory: a message of %s is %s", destination->name->text,
               in_flight->stored ? "set aside until a restart" : "lost");
        destination->counts.dropped++;
        mr_in_flight_remove_locked(destination, in_flight, NULL);
        return false;
    }
    end_flight_locked(destination, in_flight);
    return true;
}

static uint64_t clear_backlog_locked(struct mr_destination *destination, struct mr_backlog *backlog)
{
    uint64_t count = mr_backlog_length(backlog);
    while (backlog->resident.count > 0)
        mr_backlog_forget_locked(destination, mr_entries_from(&backlog->resident, MR_FIRST_KEY));
    backlog->paged = backlog->refused_cost = 0;
    backlog->boundary = MR_LAST_KEY;
    return count;
}

uint64_t mr_backlog_clear_locked(struct mr_destination *destination, int64_t below)
{
    destination->purged_below = below;
    mr_shed_forget_causes_locked(destination);
    return clear_backlog_locked(destination, &destination->ready) +
           clear_backlog_locked(destination, &destination->delayed);
}
