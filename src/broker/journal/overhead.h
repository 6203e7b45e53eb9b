/*
 * The memory that is not in queues' messages. The footprint is what lasts: destinations,
 * subscriptions, message groups and connections. Memory in transit is what is on its way: sends
 * that wait for room, and sockets' buffers. Then there are the records of unsettled deliveries.
 * Each kind has an allowance, so that a usual amount takes no room from messages, and counts in
 * `used` beyond that.
 */
#ifndef MR_BROKER_JOURNAL_OVERHEAD_H
#define MR_BROKER_JOURNAL_OVERHEAD_H

#include "broker/journal/memory.h"

enum {
    MR_MANY_HELD = 100, /* subscriptions or destinations: their holder is stopped first */
    MR_SEVERAL_HELD = 8 /* theirs is stopped next, and still before logins are */
};

/* Counts one thing's part of the footprint, which starts and ends as 0. */
void mr_memory_resize_footprint(struct mr_memory *memory, size_t from, size_t to);

/*
 * Whether someone who has `held` things may add one. One that `drains` a backlog is refused last.
 * `leaving` bytes of the count are on their way to the store.
 */
bool mr_memory_has_room_for_footprint(const struct mr_memory *memory, size_t held, bool drains,
                                      size_t leaving);

bool mr_memory_has_room_for_connection(const struct mr_memory *memory);

/* Whether the open transactions of all connections leave room for one more beside `held`. */
bool mr_memory_has_room_for_transaction(const struct mr_memory *memory, size_t held);

/* Whether a queue that remembers `count` message groups may go on doing so. */
bool mr_memory_has_room_for_groups(const struct mr_memory *memory, size_t count);

/* Counts one subscription's records of deliveries, which start and end as 0. */
void mr_memory_resize_deliveries(struct mr_memory *memory, size_t from, size_t to);

/* Whether a subscription that has `held` unsettled deliveries may have records for more. */
bool mr_memory_has_room_for_deliveries(const struct mr_memory *memory, size_t held);

/* Counts a send from when it begins to wait until it ends. */
void mr_memory_add_blocked(struct mr_memory *memory, size_t cost);
void mr_memory_remove_blocked(struct mr_memory *memory, size_t cost);

/* Whether `more` bytes, for a message of `size`, would leave all that is held under the ceiling. */
bool mr_memory_is_under_ceiling(const struct mr_memory *memory, size_t size, size_t more);

/*
 * The same, for a message that comes in from a socket or the store. Each such way has a share of
 * its own, so this is false only if messages are too large for those shares.
 */
bool mr_memory_fits_under_ceiling(const struct mr_memory *memory, size_t size, size_t more);

/* What is used, without what is in transit or in partly read frames. */
static inline size_t mr_memory_at_rest(const struct mr_memory *memory)
{
    size_t used = memory->used, moving = memory->transit.counted + memory->in_frames;
    return used > moving ? used - moving : 0;
}

/* Whether so many connections have a send waiting that even their first ones weigh. */
static inline bool mr_memory_has_crowd(const struct mr_memory *memory)
{
    return memory->in_first_sends > mr_memory_reserve(memory) / 2;
}

/* Counts one owner's buffers, which start and end as 0. */
void mr_memory_resize_buffers(struct mr_memory *memory, size_t from, size_t to);

/* The same for a buffer that is only kept for reuse. False, with no change, if it should go. */
bool mr_memory_keep_buffer(struct mr_memory *memory, size_t from, size_t to);

/*
 * How much output may wait for one socket, which has `own` bytes counted already. It is a part of
 * what the others have left of the outboxes' share, so busy sockets tend to equal parts. Their
 * buffers grow to about twice that.
 */
static inline size_t mr_memory_outbox_room(const struct mr_memory *memory, size_t own)
{
    size_t share = mr_memory_reserve(memory) / 2, others = memory->in_outboxes - own;
    if (memory->transit.counted > 0 && memory->used > memory->limit)
        return 0;
    return others < share ? (share - others) / 4 : 0;
}

/* Whether dispatch has filled outboxes so much faster than they are written that it must wait. */
static inline bool mr_memory_is_flooded(const struct mr_memory *memory)
{
    size_t unseen = atomic_load_explicit(&memory->unseen, memory_order_relaxed);
    return unseen > 0 && unseen > mr_memory_reserve(memory) / 4;
}

/* Whether one `part` of the memory in transit is too much. A small part is never to blame. */
bool mr_memory_is_overrun_by(const struct mr_memory *memory, size_t part);

/*
 * The same, where the overhead would not fit even if every queue were empty, or is about to take
 * the process past its bound.
 */
bool mr_memory_is_exhausted_by(const struct mr_memory *memory, size_t part);

#endif
