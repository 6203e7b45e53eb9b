#include "broker/sockets.h"

#include "broker/state.h"

mr_status mr_core_check_connection(struct mr_core *core)
{
    struct mr_memory *memory = &core->shared.memory;
    mr_reclaim_for_overhead(&core->shared, &memory->footprint);
    if (mr_memory_has_room_for_connection(memory))
        return MR_OK;
    return mr_shared_refuse(
        &core->shared, mr_fail(MR_ELIMIT,
                               "the broker's memoryLimit (%zu bytes) has no room for another "
                               "connection: it counts %zu bytes. Open connections take %zu, or %zu "
                               "with destinations, subscriptions and transactions",
                               (size_t)memory->limit, (size_t)memory->used,
                               (size_t)memory->in_connections, (size_t)memory->footprint.size));
}

void mr_core_resize_connection(struct mr_core *core, size_t from, size_t to)
{
    struct mr_memory *memory = &core->shared.memory;
    memory->in_connections += to - from;
    mr_memory_resize_footprint(memory, from, to);
}

void mr_core_resize_buffers(struct mr_core *core, size_t from, size_t to)
{
    struct mr_memory *memory = &core->shared.memory;
    mr_memory_resize_buffers(memory, from, to);
    if (to > from)
        mr_reclaim_for_overhead(&core->shared, &memory->transit);
}

bool mr_core_may_keep_buffers(const struct mr_core *core)
{
    return core->shared.memory.transit.counted == 0;
}

void mr_core_resize_unseen(struct mr_core *core, size_t from, size_t to)
{
    core->shared.memory.unseen += to - from;
}

mr_status mr_core_check_sockets(struct mr_core *core, size_t stuck, bool by_peers)
{
    struct mr_memory *memory = &core->shared.memory;
    size_t transit = memory->transit.size, sends = memory->in_blocked_sends;
    size_t buffers = transit > sends ? transit - sends : 0;
    if (stuck > buffers)
        stuck = buffers;
    if (!(by_peers ? mr_memory_is_overrun_by : mr_memory_is_exhausted_by)(memory, stuck))
        return MR_OK;
    const char *verb = by_peers ? "stalled" : "waited for room";
    return mr_shared_refuse(&core->shared,
                            mr_fail(MR_EFULL,
                                    "connections that have %s fill their part of the broker's "
                                    "memoryLimit (%zu bytes), and this one has %s the longest",
                                    verb, (size_t)memory->limit, verb));
}

/* A frame that does not say its size may get this far on the room that it was given as small. */
static size_t if_small(size_t size)
{
    return size < 2 * (size_t)MR_SMALL_MESSAGE ? size : 0;
}

static size_t beyond_buffer(size_t size)
{
    return size > MR_SMALL_INPUT ? size - MR_SMALL_INPUT : 0;
}

mr_status mr_core_resize_frame(struct mr_core *core, size_t from, size_t to)
{
    struct mr_memory *memory = &core->shared.memory;
    if (to > from && to > memory->limit && to > MR_LEAST_RESERVE)
        return mr_shared_refuse(
            &core->shared,
            mr_fail(MR_EFULL, "this frame is larger than the broker's memoryLimit (%zu bytes)",
                    (size_t)memory->limit));
    memory->in_transports += to - from;
    memory->in_small_frames += if_small(to) - if_small(from);
    memory->in_frames += beyond_buffer(to) - beyond_buffer(from);
    if (to > from)
        memory->used += beyond_buffer(to) - beyond_buffer(from);
    else
        mr_memory_refund(memory, beyond_buffer(from) - beyond_buffer(to));
    return MR_OK;
}

size_t mr_core_header_limit(const struct mr_core *core)
{
    return mr_conn_header_limit(&core->shared);
}

mr_status mr_core_refuse_headers(struct mr_core *core, size_t size)
{
    return mr_conn_refuse_headers(&core->shared, size);
}

bool mr_core_is_relaying(struct mr_link *link)
{
    return mr_conn_holds_a_delivery(link);
}

static size_t store_lag(const struct mr_core *core)
{
    return core->shared.has_store ? mr_journal_lag(&core->shared.journal) : 0;
}

/* A message on its way to the store may have left the count already, as a shed one has. */
bool mr_core_frame_fits(struct mr_core *core, size_t size, size_t held)
{
    size_t more = (size > held ? size - held : 0) + store_lag(core);
    bool fits = mr_memory_fits_under_ceiling(&core->shared.memory, size, more);
    if (!fits)
        mr_reclaim_request(&core->shared);
    return fits;
}

static bool has_room_for_any_frame(const struct mr_memory *memory)
{
    size_t limit = memory->limit;
    return memory->in_transports <= limit / 4 && memory->used + memory->in_blocked_sends <= limit;
}

/* A crowd is best left in its sockets while the store catches up, or while it has no memory. */
static bool holds_back_crowd(const struct mr_core *core)
{
    const struct mr_memory *memory = &core->shared.memory;
    return mr_memory_has_crowd(memory) && (mr_capacity_store_lags(&core->shared) ||
                                           mr_memory_is_overrun_by(memory, memory->in_first_sends));
}

/* Frames have a share even of a full broker: they may be for queues that page or are empty. */
bool mr_core_has_room_for_frame(const struct mr_core *core, size_t size)
{
    const struct mr_memory *memory = &core->shared.memory;
    if (holds_back_crowd(core) || (memory->in_blocked_sends > mr_memory_reserve(memory) &&
                                   mr_memory_is_overrun_by(memory, memory->in_small_frames)))
        return false;
    if (size <= MR_SMALL_INPUT || has_room_for_any_frame(memory))
        return true;
    /* Large frames that stall must not stop smaller ones. */
    size_t limit = memory->limit;
    if (size <= mr_memory_little(limit) && memory->in_transports <= limit / 4 + limit / 8 &&
        memory->used + memory->in_blocked_sends <= limit - limit / 8)
        return true;
    if (size <= MR_SMALL_MESSAGE)
        return memory->in_small_frames <= mr_memory_reserve(memory) / 2;
    return memory->in_transports <= mr_memory_reserve(memory) / 4 &&
           mr_core_lets_a_frame_overdraw(core, false);
}

/*
 * A frame that ends as a blocked send frees nothing, so those must go on or fail first, and so must
 * a very large message on its way to the store. But those sends may be waiting for a relay.
 */
bool mr_core_lets_a_frame_overdraw(const struct mr_core *core, bool is_relayed)
{
    const struct mr_memory *memory = &core->shared.memory;
    size_t reserve = mr_memory_reserve(memory);
    size_t reserves = mr_capacity_store_lags(&core->shared) ? 1 : 2;
    size_t blocked =
        is_relayed && mr_memory_is_under_ceiling(memory, 0, reserve) ? 0 : memory->in_blocked_sends;
    return blocked + store_lag(core) <= reserves * reserve && !holds_back_crowd(core);
}

/* Should this send wait too, the next one for its destination does not pass. */
bool mr_core_lets_a_frame_pass(struct mr_core *core, struct mr_text destination)
{
    const struct mr_memory *memory = &core->shared.memory;
    size_t reserve = mr_memory_reserve(memory), blocked = memory->in_blocked_sends;
    if (blocked <= reserve / 2 || mr_capacity_store_lags(&core->shared) ||
        (blocked > 3 * reserve && !mr_memory_is_under_ceiling(memory, 0, reserve)))
        return false;
    struct mr_destination *found;
    if (mr_registry_find(core->shared.registry, destination, &found) != MR_OK)
        return true;
    bool is_clear = !mr_destination_has_blocked(found);
    mr_destination_unpin(found);
    return is_clear;
}

void mr_core_hold_output(struct mr_core *core, struct mr_payload *payload)
{
    mr_memory_hold(&core->shared.memory, mr_payload_retain(payload));
}

void mr_core_let_output_go(struct mr_core *core, struct mr_payload *payload)
{
    mr_memory_drop(&core->shared.memory, payload);
}

/* All holds share one reference, and only an outbox has another for each of its holds. */
size_t mr_core_part_of_output(const struct mr_payload *payload)
{
    unsigned holders = payload->holders;
    return holders < payload->references ? mr_memory_cost(payload) / holders : 0;
}

void mr_core_resize_stalled_output(struct mr_core *core, size_t from, size_t to)
{
    core->shared.memory.in_stalled += to - from;
}

mr_status mr_core_check_stalled_output(struct mr_core *core)
{
    const struct mr_memory *memory = &core->shared.memory;
    size_t limit = memory->limit;
    if (memory->in_stalled <= limit / 2 || memory->used <= limit - limit / 8)
        return MR_OK;
    return mr_shared_refuse(&core->shared,
                            mr_fail(MR_EFULL,
                                    "connections that do not read hold half of the broker's "
                                    "memoryLimit (%zu bytes) in messages, and this is one of them",
                                    limit));
}

void mr_core_resize_outbox(struct mr_core *core, size_t from, size_t to)
{
    core->shared.memory.in_outboxes += to - from;
}

size_t mr_core_outbox_room(const struct mr_core *core, size_t counted)
{
    return mr_memory_outbox_room(&core->shared.memory, counted);
}

bool mr_core_is_crowded_by_input(const struct mr_core *core)
{
    const struct mr_memory *memory = &core->shared.memory;
    size_t waiting = memory->in_blocked_sends, reserve = mr_memory_reserve(memory);
    return waiting > reserve || mr_memory_is_overrun_by(memory, memory->transit.size) ||
           mr_memory_has_crowd(memory) ||
           (memory->in_transports > reserve / 4 &&
            (waiting > 0 || !has_room_for_any_frame(memory)));
}
