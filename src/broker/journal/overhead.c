#include "broker/journal/overhead.h"

enum {
    MANY_GROUPS = 1024,
    FEW_DELIVERIES = 4,
    USUAL_DELIVERIES = 1024, /* the prefetch of ActiveMQ's clients on a queue is within this */
    HOARD_BYTES = 512 << 10, /* more than the records for twice as many take */
    FIRST_HELD = 2 /* destinations or subscriptions: enough to send, and to hear a reply */
};

/* Only an overhead that is past its allowance, or was, takes the lock. */
static void change(struct mr_memory *memory, struct mr_overhead *overhead, size_t allowance,
                   size_t from, size_t to)
{
    size_t size = atomic_fetch_add(&overhead->size, to - from) + to - from;
    if (size <= allowance && overhead->counted == 0)
        return;
    pthread_mutex_lock(&memory->lock);
    size_t before = overhead->counted, after;
    do { /* a change that saw `counted` as 0 has left the rest to this one */
        size = overhead->size;
        after = size > allowance ? size - allowance : 0;
        overhead->counted = after;
    } while (overhead->size != size);
    if (after > before)
        memory->used += after - before;
    pthread_mutex_unlock(&memory->lock);
    if (after < before)
        mr_memory_refund(memory, before - after);
}

static size_t footprint_allowance(const struct mr_memory *memory)
{
    size_t share = memory->limit / 16;
    return share > MR_LEAST_RESERVE ? share : MR_LEAST_RESERVE;
}

void mr_memory_resize_footprint(struct mr_memory *memory, size_t from, size_t to)
{
    change(memory, &memory->footprint, footprint_allowance(memory), from, to);
}

/* Whoever has more stops sooner, so that there is still room for those who have few. */
static size_t footprint_sixteenths(size_t held, bool drains)
{
    if (held >= MR_SEVERAL_HELD)
        return held >= MR_MANY_HELD ? 8 : 10;
    return (held >= FIRST_HELD ? 12 : 14) + (drains ? 1 : 0);
}

bool mr_memory_has_room_for_footprint(const struct mr_memory *memory, size_t held, bool drains,
                                      size_t leaving)
{
    size_t footprint = memory->footprint.size, limit = memory->limit;
    if (footprint <= footprint_allowance(memory))
        return true;
    bool has_many = held >= MR_MANY_HELD;
    size_t share = limit / 16 * footprint_sixteenths(held, drains);
    /* The end of the reserve stays free for the small messages that consumers await. */
    size_t level =
        has_many ? limit : mr_memory_reserve_level(memory, drains ? 7 : 6, memory->largest);
    return footprint < share &&
           (has_many ? memory->used : mr_memory_at_rest(memory)) < level + leaving;
}

/*
 * Connections stop before destinations do, so that those that are open can work. But they are not
 * refused for what a few of them have opened, nor for sends that wait, which have bounds of their
 * own. Some are always let in, since it may take a consumer to make room.
 */
bool mr_memory_has_room_for_connection(const struct mr_memory *memory)
{
    size_t limit = memory->limit, reserve = mr_memory_reserve(memory);
    return memory->in_connections <= reserve / 4 ||
           memory->footprint.size <= footprint_allowance(memory) ||
           ((memory->footprint.size < limit / 16 * 11 || memory->in_connections < reserve) &&
            mr_memory_at_rest(memory) < mr_memory_reserve_level(memory, 4, memory->largest));
}

bool mr_memory_has_room_for_transaction(const struct mr_memory *memory, size_t held)
{
    return held < MR_SEVERAL_HELD || memory->in_transactions <= 2 * mr_memory_reserve(memory);
}

bool mr_memory_has_room_for_groups(const struct mr_memory *memory, size_t count)
{
    size_t reserves = count > MANY_GROUPS ? 2 : 3, taken = memory->in_groups;
    return taken <= mr_memory_reserve(memory) / 4 ||
           (taken <= reserves * mr_memory_reserve(memory) &&
            mr_memory_has_room_for_footprint(memory, 0, true, 0));
}

/* A very small limit leaves memory spare, since no process is kept below the least kept limit. */
static size_t spare(const struct mr_memory *memory)
{
    size_t least = mr_memory_budget_of_process(MR_LEAST_KEPT_LIMIT), limit = memory->limit;
    return limit < least ? least - limit : 0;
}

static size_t deliveries_allowance(const struct mr_memory *memory)
{
    return memory->limit / 32 + spare(memory) / 2;
}

void mr_memory_resize_deliveries(struct mr_memory *memory, size_t from, size_t to)
{
    memory->in_hoards += (to > HOARD_BYTES ? to : 0) - (from > HOARD_BYTES ? from : 0);
    change(memory, &memory->deliveries, deliveries_allowance(memory), from, to);
}

/*
 * Only their consumers can end deliveries, so these must never come near to filling the broker.
 * Hoards cannot take the last part, which consumers that acknowledge in batches need to go on.
 */
bool mr_memory_has_room_for_deliveries(const struct mr_memory *memory, size_t held)
{
    size_t size = memory->deliveries.size, hoards = memory->in_hoards;
    size_t most_hoarded = memory->limit / 32 * 3;
    if (held < USUAL_DELIVERIES && hoards > most_hoarded && hoards <= size)
        size -= hoards - most_hoarded;
    return held < FEW_DELIVERIES || size <= deliveries_allowance(memory) ||
           size <= memory->limit / 32 * (held < MR_MANY_HELD ? 5 : 4);
}

/* The largest send is allowed for, or it could take the very room that it waits for. */
static void change_transit(struct mr_memory *memory, size_t from, size_t to)
{
    size_t allowance = mr_memory_reserve(memory) + spare(memory) + memory->largest_blocked;
    change(memory, &memory->transit, allowance, from, to);
}

void mr_memory_add_blocked(struct mr_memory *memory, size_t cost)
{
    memory->in_blocked_sends += cost;
    if (cost > MR_SMALL_MESSAGE)
        mr_memory_raise(&memory->largest_blocked, cost);
    change_transit(memory, 0, cost);
}

void mr_memory_remove_blocked(struct mr_memory *memory, size_t cost)
{
    size_t left = atomic_fetch_sub(&memory->in_blocked_sends, cost) - cost;
    if (left < memory->largest_blocked)
        memory->largest_blocked = 0;
    change_transit(memory, cost, 0);
}

void mr_memory_resize_buffers(struct mr_memory *memory, size_t from, size_t to)
{
    change_transit(memory, from, to);
}

bool mr_memory_keep_buffer(struct mr_memory *memory, size_t from, size_t to)
{
    if (memory->transit.size + to - from > (mr_memory_reserve(memory) + spare(memory)) / 2)
        return false;
    change_transit(memory, from, to);
    return true;
}

static size_t most_of(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t uncounted(const struct mr_overhead *overhead)
{
    size_t counted = overhead->counted;
    return most_of(overhead->size, counted) - counted;
}

static size_t largest_with(const struct mr_memory *memory, size_t size)
{
    return most_of(size, most_of(memory->largest, memory->largest_blocked));
}

bool mr_memory_is_under_ceiling(const struct mr_memory *memory, size_t size, size_t more)
{
    size_t total = memory->used + uncounted(&memory->transit) + uncounted(&memory->footprint) +
                   uncounted(&memory->deliveries) + memory->in_reads;
    return total + more <= mr_memory_reserve_level(memory, 8, largest_with(memory, size));
}

bool mr_memory_fits_under_ceiling(const struct mr_memory *memory, size_t size, size_t more)
{
    return size <= MR_SMALL_MESSAGE ||
           largest_with(memory, size) <= most_of(mr_memory_reserve(memory), MR_HUGE_SIZE) ||
           mr_memory_is_under_ceiling(memory, size, more);
}

/* The largest message may pass any level, and so may the one frame that overdraws. */
static bool is_past_reserve_level(const struct mr_memory *memory, size_t eighths)
{
    size_t frames = memory->in_transports, usual = memory->in_small_frames + memory->limit / 4;
    size_t overdraft = frames > usual ? frames - usual : 0;
    return memory->used > mr_memory_reserve_level(memory, eighths, memory->largest) + overdraft;
}

bool mr_memory_is_overrun_by(const struct mr_memory *memory, size_t part)
{
    return memory->transit.counted > 0 && part > mr_memory_reserve(memory) &&
           (is_past_reserve_level(memory, 4) || part > memory->limit / 2 + spare(memory));
}

bool mr_memory_is_exhausted_by(const struct mr_memory *memory, size_t part)
{
    return part > mr_memory_reserve(memory) &&
           (memory->footprint.counted + memory->transit.counted > memory->limit ||
            (memory->transit.counted > 0 && is_past_reserve_level(memory, 14)));
}
