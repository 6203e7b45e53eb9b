/*
 * A walk over one destination's messages, a page at a time: those in flight, then the ready ones in
 * delivery order, then the delayed ones by due time. A page is merged from memory and the store,
 * so a walk neither holds dispatch up nor pulls a backlog into memory. It holds no lock between
 * pages, so it may miss a message that changes its state meanwhile, or see it twice.
 */
#ifndef MR_BROKER_QUEUE_WALK_H
#define MR_BROKER_QUEUE_WALK_H

#include "broker/queue/unacked_index.h"
#include "broker/queue/update.h"

enum {
    MR_WALK_ROWS = 512
};

enum mr_message_state {
    MR_STATE_IN_FLIGHT = 1,
    MR_STATE_READY = 2,
    MR_STATE_DELAYED = 4,
    MR_STATES_WAITING = MR_STATE_READY | MR_STATE_DELAYED,
    MR_STATES_ALL = MR_STATE_IN_FLIGHT | MR_STATES_WAITING
};

/* Where a walk goes on. It stays valid however the destination changes. */
struct mr_position {
    bool in_flight;    /* then the key holds a binding's number and a tag */
    struct mr_key key; /* MR_LAST_KEY: the walk has ended */
    int64_t below;     /* messages from this serial on came after the start, and are left out */
};

struct mr_walked {
    struct mr_row row; /* the page retains its payload */
    enum mr_message_state state;
    int64_t due;                 /* of a delayed message, by the steady clock */
    struct mr_position position; /* of a walk that starts with this message */
};

struct mr_walk {
    struct mr_destination *destination; /* the caller keeps it alive */
    unsigned states;                    /* the mr_message_state bits that are wanted */
    struct mr_position next;            /* the caller may move it between pages */
    struct mr_unacked_index *index;     /* if the caller sets it, those in flight come by key */
    struct mr_key to;                   /* and end before this one; the caller may move it */
    struct mr_key shed;         /* of the next message in flight, if only the store has it */
    struct mr_binding *binding; /* the last that was visited, or NULL */
    uint64_t closed_bindings;   /* the destination's count at that time */
    struct mr_walked page[MR_WALK_ROWS];
    size_t count;
    size_t bytes; /* charged in full, since a page keeps payloads that their queue lets go */
};

void mr_walk_start(struct mr_walk *walk, struct mr_destination *destination, unsigned states);

static inline bool mr_walk_has_ended(const struct mr_walk *walk)
{
    return !walk->next.in_flight && !mr_key_before(walk->next.key, MR_LAST_KEY);
}

/* Whether a delayed message waits for its first delivery, rather than for a retry. */
static inline bool mr_walked_is_scheduled(const struct mr_walked *message)
{
    return message->state == MR_STATE_DELAYED && message->row.failures == 0;
}

/* Releases the page. Call it once the walk is no longer wanted. */
void mr_walk_clear(struct mr_walk *walk);

/*
 * Each of these replaces the page with the next, which may be empty before the end. The first
 * returns false if it takes the store to do that, and then the second must run as a task of the
 * journal, which may defer it. The third does both, and so may wait.
 */
bool mr_walk_turn_in_memory(struct mr_walk *walk);
mr_status mr_walk_turn_in_store(struct mr_walk *walk, struct mr_store *store);
mr_status mr_walk_turn(struct mr_walk *walk);

/* A message that is to be taken out of its backlog. */
struct mr_claim {
    struct mr_key key;
    bool taken;            /* false if it no longer waited there */
    struct mr_entry entry; /* in flight, if it is taken */
};

/*
 * Puts waiting messages in flight, so that nobody else gets them. The claims are in key order. This
 * may wait for the store. Whatever its result, mr_claims_end must follow.
 */
mr_status mr_claims_take(struct mr_destination *destination, struct mr_claim *claims, size_t count);

/* Ends the messages, whose rows a commit has removed; or else puts them back in their places. */
void mr_claims_end(struct mr_destination *destination, const struct mr_claim *claims, size_t count,
                   bool removed);

#endif
