/* Moves messages into and out of a destination's backlogs, and keeps its accounts. */
#ifndef MR_BROKER_QUEUE_BACKLOG_H
#define MR_BROKER_QUEUE_BACKLOG_H

#include "broker/queue/paging.h"

static inline struct mr_backlog *mr_destination_backlog(struct mr_destination *destination,
                                                        struct mr_key key)
{
    return key.rank < MR_FIRST_DUE_RANK ? &destination->ready : &destination->delayed;
}

static inline int64_t mr_destination_rank_locked(const struct mr_destination *destination,
                                                 const struct mr_payload *payload)
{
    return destination->flow.prioritized_messages ? MR_MAX_PRIORITY - payload->envelope.priority
                                                  : 0;
}

/* The entry that a new message would have here. It is made in place, as copying it would stall. */
static inline void mr_destination_entry_locked(const struct mr_destination *destination,
                                               struct mr_payload *payload, int64_t now,
                                               struct mr_entry *out)
{
    int64_t rank = mr_destination_rank_locked(destination, payload);
    size_t cost = mr_memory_cost(payload);
    bool stored =
        destination->definition.stored.id &&
        (mr_destination_stores(destination, payload, mr_destination_is_full(destination, cost)) ||
         mr_paging_takes_only_message_locked(destination, cost));
    *out = (struct mr_entry){
        .row = {.key = {rank, (int64_t)payload->sequence}, .payload = payload, .arrived = now},
        .stored = stored};
}

/* Counts a row that only the store holds from now on. */
static inline void mr_backlog_note_paged(struct mr_backlog *backlog, struct mr_key key)
{
    backlog->paged++;
    backlog->boundary = mr_key_first(key, backlog->boundary);
}

/* The rank of a message that is due at that time of the steady clock. */
int64_t mr_destination_due_rank_locked(struct mr_destination *destination, int64_t due);

/* The reverse: when a message of that rank is due. */
static inline int64_t mr_destination_due_time_locked(const struct mr_destination *destination,
                                                     int64_t rank)
{
    return mr_time_shift(rank, -destination->due_skew);
}

/* Makes an entry resident; the caller's hold on its payload passes to it unless this fails. */
bool mr_backlog_add_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Takes a resident entry out of memory, and does nothing about its row. */
void mr_backlog_forget_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Puts a resident entry in flight, and copies it to *in_flight. */
void mr_in_flight_take_locked(struct mr_destination *destination, const struct mr_entry *entry,
                              struct mr_entry *in_flight);

/* Puts an entry in flight that was never resident, and has no row. Takes the caller's hold. */
static inline void mr_in_flight_add_locked(struct mr_destination *destination,
                                           const struct mr_entry *entry, struct mr_entry *in_flight)
{
    *in_flight = *entry;
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) +
                                                     mr_memory_cost(entry->row.payload));
    mr_destination_count_entry_locked(destination);
    destination->in_flight++;
    destination->in_flight_bytes += mr_memory_cost(entry->row.payload);
}

/*
 * Moves the cost of an entry in flight from `bytes` to `lag.excused_bytes`, until its flight ends.
 */
void mr_in_flight_excuse_locked(struct mr_destination *destination, struct mr_entry *in_flight);

/* Releases the payload of an entry in flight, and leaves NULL in its place. */
void mr_in_flight_drop_body_locked(struct mr_destination *destination, struct mr_entry *in_flight);

/* Puts an entry back, under the key that it has now. False if it is gone instead. */
bool mr_in_flight_requeue_locked(struct mr_destination *destination,
                                 const struct mr_entry *in_flight, struct mr_update *update);

/* Removes an entry in flight for good. Its row goes too, unless `update` is NULL. */
void mr_in_flight_remove_locked(struct mr_destination *destination,
                                const struct mr_entry *in_flight, struct mr_update *update);

/* Does the same for a range of consumed deliveries, and adjusts each account once. */
void mr_in_flight_consume_locked(struct mr_destination *destination, const struct mr_unacked *items,
                                 size_t count, struct mr_update *update);

/* Whether a purge has dropped a message that was in flight at the time. */
static inline bool mr_destination_purged_locked(const struct mr_destination *destination,
                                                const struct mr_entry *in_flight)
{
    return in_flight->row.key.serial < destination->purged_below && !destination->closed;
}

/* Empties both backlogs, and has lower serials dropped wherever they turn up. Returns the count. */
uint64_t mr_backlog_clear_locked(struct mr_destination *destination, int64_t below);

/* The steps of an update that change a backlog. They are in update.c. */

/*
 * Adds a new entry, with a row if it needs one. `due` is 0 for a message that is ready now. Takes
 * over a hold on the payload, unless it returns false for want of memory. Changes `entry`.
 */
bool mr_update_place_locked(struct mr_update *update, struct mr_destination *destination,
                            struct mr_entry *entry, int64_t due);

/* Makes an entry in flight resident again with a new rank, and has its row follow. */
void mr_update_requeue_locked(struct mr_update *update, struct mr_destination *destination,
                              const struct mr_entry *in_flight, int64_t rank);

/* False if memory ran out. */
bool mr_update_add_undecided(struct mr_update *update, const struct mr_undecided *undecided);

/* ---- due.c */

/* Handles one batch of the messages that are due or have expired. */
void mr_due_take_locked(struct mr_destination *destination, struct mr_update *update);

/* Takes a resident entry out, as an undecided message that has expired or was rejected. False if it
 * must wait its turn: see pace.h. */
bool mr_due_end_locked(struct mr_update *update, struct mr_destination *destination,
                       const struct mr_entry *entry, enum mr_outcome outcome);

/* 0 if a due message has room to be published, or else the ms until the next try. In capacity.c. */
int64_t mr_capacity_delay_of_due_locked(struct mr_destination *destination,
                                        const struct mr_payload *payload);

/* Does nothing the second time. False if memory ran out. */
bool mr_stored_define_locked(struct mr_destination *destination);

/*
 * Submits changes to the destination's rows, and takes the buffer. `done`, unless it is NULL, runs
 * under the destination's lock after the first try. False if the changes could not be submitted.
 */
bool mr_stored_post_locked(struct mr_destination *destination, struct mr_buffer *changes,
                           void (*done)(struct mr_destination *, const struct mr_change *));

/* Removes the rows below `purged_below`. */
void mr_stored_purge_locked(struct mr_destination *destination);

void mr_stored_drop_locked(struct mr_destination *destination);

#endif
