/*
 * Which consumers are bound to a queue, whose turn it is, and which messages each may have. A
 * cursor remembers how far a consumer with a selector or groups has looked, so that it is offered
 * no message twice.
 */
#ifndef MR_BROKER_QUEUE_BINDING_H
#define MR_BROKER_QUEUE_BINDING_H

#include "broker/queue/destination.h"

enum {
    MR_MANY_CONSUMERS = 16
};

/* See parking.h. */
enum mr_parking {
    MR_PARKING_NEVER,
    MR_PARKING_UNTRIED,
    MR_PARKING_INDEXED,
    MR_PARKING_PARKED
};

/*
 * One subscription's place at one queue; a wildcard subscription has many. A binding is in one of
 * four lists: the queue's ready ones or parked ones, its subscription's without credit, or, on its
 * way from there to the first, the queue's credited ones.
 */
struct mr_binding {
    struct mr_destination *destination;   /* fixed */
    struct mr_subscription *subscription; /* fixed */
    struct mr_credit_lines *lines;        /* fixed; where it waits for credit */
    struct mr_list subscription_node;     /* guarded by the subscription's bindings_lock */
    struct mr_list credit_node;           /* guarded by the subscription's lock */
    struct mr_binding *next_credited;     /* belongs to the queue's `credited` stack */
    bool has_offer;            /* likewise: its subscription's other queues wait for this one */
    _Atomic enum mr_mode mode; /* written by mr_binding_choose_mode_locked alone */

    /* Guarded by the queue's lock. */
    struct mr_list node, ready_node;
    struct mr_list candidate_node; /* see owner_index.h */
    int64_t number;                /* above 0, and unlike any other of the queue's bindings' */
    uint64_t turn;                 /* the queue's count when the binding last went to the back */
    struct mr_selector_item item;
    enum mr_parking parking;
    bool is_automatic;               /* its mode follows the queue's load */
    uint64_t moves;                  /* to the pool and back, for that reason */
    struct mr_key cursor;            /* the binding accepts no resident message before this */
    struct mr_key searched_to;       /* and no paged one before this */
    struct mr_binding *next_offered; /* see mr_bindings_admit_credited_locked */
    struct mr_list groups;           /* that it owns */
    size_t group_count;
    size_t indexed;    /* messages of its own in the owner index */
    size_t settled;    /* messages of its groups, since one of those last became common */
    size_t read_ahead; /* bytes that others' pages have brought it, and it has not taken */
    bool skips_queue;  /* this and the next: see skip.c */
    struct mr_map skipped_topics;
    bool has_skipped_group; /* it has passed over a message of another's group */
    uint64_t shed_tag;      /* shedding goes on after this delivery: see shed.h */
    uint64_t last_page;     /* the queue's count of pages when it was last the reader */
};

/* What dispatch tests, or NULL. A topic's subscriber is filtered before its queue. */
const struct mr_selector *mr_binding_selector(const struct mr_binding *binding);

/* Decides which thread dispatches to the binding, from its consumer's options and its queue's. */
void mr_binding_choose_mode_locked(struct mr_binding *binding);

/* Tells the queue that a binding has credit again. Needs only the subscription's lock. */
void mr_binding_credit(struct mr_binding *binding, bool is_offer);

/* Makes those bindings ready. Returns the chain of those with offers, to end before unlocking. */
struct mr_binding *mr_bindings_admit_credited_locked(struct mr_destination *destination);
void mr_bindings_end_offers_locked(struct mr_binding *offered);

static inline bool mr_binding_is_ready_locked(const struct mr_binding *binding)
{
    return binding->parking != MR_PARKING_PARKED && !mr_list_is_empty(&binding->ready_node);
}

/* Puts the binding behind the other ready ones of its priority. */
void mr_binding_await_turn_locked(struct mr_binding *binding);

/* Puts it behind the other candidates of its priority, if it is ready and the queue has them. */
void mr_binding_nominate_locked(struct mr_binding *binding);

static inline unsigned mr_bindings_count_locked(const struct mr_destination *destination)
{
    unsigned count = 0;
    for (int mode = 0; mode < MR_MODES; mode++)
        count += destination->bindings_in[mode];
    return count;
}

/* Whether asking them one by one would take longer than looking a message up in an index. */
static inline bool mr_bindings_are_many_locked(const struct mr_destination *destination)
{
    return mr_bindings_count_locked(destination) >= MR_MANY_CONSUMERS;
}

static inline void mr_bindings_note_cursor_locked(struct mr_destination *destination,
                                                  struct mr_key cursor)
{
    destination->furthest_cursor = mr_key_last(cursor, destination->furthest_cursor);
}

bool mr_binding_accepts_locked(struct mr_binding *binding, const struct mr_entry *entry);

void mr_binding_forget_skips(struct mr_binding *binding);

/* Below this key, everything that the binding might accept is in memory. */
static inline struct mr_key mr_binding_horizon_locked(const struct mr_binding *binding)
{
    return mr_key_last(binding->destination->ready.boundary, binding->searched_to);
}

static inline bool mr_binding_needs_pages_locked(const struct mr_binding *binding)
{
    return binding->destination->ready.paged > 0 &&
           mr_key_before(mr_binding_horizon_locked(binding), MR_LAST_KEY);
}

/* Whether any of the bindings is found by its selector, rather than asked about every message. */
static inline bool mr_bindings_have_indexed_locked(const struct mr_destination *destination)
{
    return destination->by_selector.properties.count > 0;
}

/* Moves back each cursor that is past a new ready entry which its binding accepts. */
void mr_bindings_notice_locked(struct mr_destination *destination, const struct mr_entry *entry);

/*
 * Has every cursor moved back to the key, since what was passed over may be acceptable now. That
 * is left to the next search, so that many rewinds in a row cost one walk of the bindings.
 */
void mr_bindings_rewind_locked(struct mr_destination *destination, struct mr_key to);
void mr_bindings_apply_rewind_locked(struct mr_destination *destination);

/* Call before a search from any cursor. */
static inline void mr_bindings_catch_up_locked(struct mr_destination *destination)
{
    if (mr_key_before(destination->rewind_to, MR_LAST_KEY))
        mr_bindings_apply_rewind_locked(destination);
}

/* The entry's group if only its owner may have the entry, or else NULL. */
struct mr_group *mr_bindings_owned_group_locked(const struct mr_destination *destination,
                                                const struct mr_entry *entry);

static inline struct mr_binding *mr_bindings_owner_locked(const struct mr_destination *destination,
                                                          const struct mr_entry *entry)
{
    const struct mr_group *group = mr_bindings_owned_group_locked(destination, entry);
    return group ? group->owner : NULL;
}

/* Others pass the entry over. If it `is_unseen`, all must look again should the group end. */
void mr_bindings_leave_to_owner_locked(struct mr_group *group, const struct mr_entry *entry,
                                       bool is_unseen);

/* Those who skipped a group that has ended look again from the key, unless it is MR_LAST_KEY. */
void mr_bindings_note_ended_groups_locked(struct mr_destination *destination, struct mr_key from);

/* Does the same after any change to the groups, and keeps them within their limits. */
void mr_bindings_review_groups_locked(struct mr_destination *destination, struct mr_key from);

#endif
