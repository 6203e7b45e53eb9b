/*
 * A destination is a place where messages wait in order, with a lane that hands them out. There is
 * one kind of dispatch because a topic does none: it routes each message to other destinations,
 * one for each subscriber, and they work as queues do.
 *
 * A message in a destination is resident (an entry in one of its lines), on loan (to a consumer or
 * a transaction), or paged (only in the store).
 */
#ifndef MR_BROKER_DESTINATION_H
#define MR_BROKER_DESTINATION_H

#include "broker/backlog.h"
#include "broker/broker.h"
#include "broker/groups.h"
#include "broker/inspect.h"
#include "broker/ledger.h"
#include "message/selector.h"

struct mr_work;

enum mr_destination_kind {
    MR_KIND_QUEUE,
    MR_KIND_TOPIC,      /* holds only scheduled messages, until they are due */
    MR_KIND_SUBSCRIBER, /* collects from topics for one subscription, and ends with it */
    MR_KIND_DURABLE     /* the same, for a durable subscription */
};

/* Messages in key order, of which some may be paged. */
struct mr_line {
    struct mr_backlog resident;
    uint64_t paged;
    struct mr_key boundary; /* no paged message has a lower key; MR_LAST_KEY if there is none */
    bool loading;           /* a page has been asked for */
};

static inline uint64_t mr_line_length(const struct mr_line *line)
{
    return line->resident.count + line->paged;
}

/* What a consumer or a topic's subscriber lets through. Zero lets everything through. */
struct mr_filter {
    struct mr_selector *selector;
    uint64_t not_from_peer;
    const char *not_from_client; /* noLocal for a durable subscription, which outlives its peer */
};

static inline bool mr_filter_passes(const struct mr_filter *filter,
                                    const struct mr_payload *payload, unsigned delivery_count)
{
    if (filter->not_from_peer && payload->sender == filter->not_from_peer)
        return false;
    return !filter->selector || mr_selector_matches(filter->selector, payload, delivery_count);
}

/* See watermark.h. All but `review_at` are serials. */
struct mr_watermark {
    int64_t inherited; /* what the store had at the start */
    int64_t posted;    /* what the journal was last given */
    int64_t committed; /* messages below this may be delivered */
    int64_t delivered; /* no message from this on has been delivered since the start */
    int64_t review_at;
};

enum mr_lag_state {
    MR_KEEPS_UP,
    MR_PAGES,    /* what does not fit in memory goes to the store */
    MR_OVERDRAWN /* it may pass pendingLimit until maxLag is over */
};

/* How far a topic's subscriber is behind: see slow.h. The atomic fields are read without a lock. */
struct mr_lag {
    _Atomic enum mr_lag_state state;
    atomic_size_t stored_bytes, store_limit; /* of paged and shed messages; pendingStoreLimit */
    uint64_t progress;   /* 1 + its deliveries and acknowledgements, when last found full */
    int64_t progress_at; /* when that figure was first seen */
    uint64_t shed_tag;   /* the last delivery that was shed */
    size_t shed;         /* how many of those are unacknowledged */
    size_t shed_rows, shed_bytes; /* the ones among them that the store has */
};

struct mr_destination {
    struct mr_lane lane; /* dispatches; counts the references */
    struct mr_timer timer;

    /* Fixed once it is registered. */
    struct mr_core *core;
    enum mr_destination_kind kind;
    struct mr_label *name;   /* for a subscriber's, what was subscribed to */
    struct mr_shelf shelf;   /* its id is 0 if its messages never go to the store */
    struct mr_filter filter; /* for what topics route here */
    struct mr_peer *owner;   /* of a temporary destination or a subscriber's; retained */
    bool temporary;

    /* Guarded by the registry's lock. */
    struct mr_list node;          /* among all destinations */
    struct mr_list owner_node;    /* among its owner's temporary destinations */
    struct mr_interest *interest; /* in the topics that it collects from, or NULL */
    struct mr_buffer pools;       /* of mr_executor *: each that the lane has had */
    size_t namers;                /* interests that name it without a wildcard */
    bool permanent;               /* never removed for being idle */
    bool attached;                /* durable: it has a consumer */
    uint64_t idle_mark;           /* what the last sweep saw: 1 + counts.enqueued, or 0 if busy */
    atomic_size_t pins; /* senders that have looked it up; raised from 0 under that lock */

    pthread_mutex_t lock;
    /* Changed under lock, but read without it. */
    atomic_size_t bytes; /* of resident and lent messages */
    atomic_size_t limit; /* memoryLimit, or pendingLimit for a subscriber's */
    atomic_size_t inline_bindings;
    atomic_size_t call_takers; /* bindings whose subscription takes calls */
    atomic_bool optimized_dispatch;
    atomic_bool removed; /* changed under the registry's lock too */
    /* A stack of bindings that have credit again, pushed under their subscription's lock. */
    _Atomic(struct mr_binding *) revived;
    atomic_bool abandoned; /* subscriber: it is too slow, and its peer is being evicted */
    atomic_size_t blocked_producers;
    struct mr_log_gate full_gate, failure_gate;

    /* Guarded by lock. */
    struct mr_flow_options flow;
    struct mr_line ready, delayed;
    struct mr_backlog
        expiries; /* of ready entries: keyed by expiry and serial, `arrived` is the rank */
    struct mr_idmap in_memory; /* the serials of rows that a page must skip */
    size_t in_flight, in_flight_bytes;
    size_t purged_in_flight; /* messages in flight that a purge has counted */
    int64_t purged_below;    /* lower serials are gone, wherever they turn up */
    int64_t wake_at;         /* what the timer is set to */
    int64_t due_skew;        /* a rank in `delayed`, less its due time by the steady clock */
    int64_t read_after;      /* no page is asked for earlier, after a failed read */
    bool shelved;            /* the store has been told of its shelf */
    bool room_wanted;        /* a producer waits for `bytes` to fall */
    bool retired;            /* removed, and the registry's reference is released */
    struct mr_list routes;   /* topic: changed under the registry's lock too */
    struct mr_list bindings; /* oldest first; changed under the registry's lock too */
    struct mr_list hungry;   /* bindings with credit, by priority and then by turn */
    struct mr_binding *exclusive;
    struct mr_binding *reader; /* for whom the ready line is loading, unless it has left */
    struct mr_key furthest_cursor;
    bool has_avoided; /* a cursor has passed an entry because of its `avoid` */
    struct mr_groups groups;
    struct mr_watermark watermark;
    struct mr_lag lag;
    struct mr_destination_counts counts;
};

/* Whether any of its consumers has no hop 2. */
static inline bool mr_destination_delivers_inline(const struct mr_destination *destination)
{
    return destination->inline_bindings > 0 || destination->optimized_dispatch;
}

static inline struct mr_text mr_destination_name(const struct mr_destination *destination)
{
    return (struct mr_text){destination->name->text, destination->name->size};
}

static inline size_t mr_destination_bytes(const struct mr_destination *destination)
{
    return atomic_load_explicit(&destination->bytes, memory_order_relaxed);
}

static inline void mr_destination_set_bytes_locked(struct mr_destination *destination, size_t bytes)
{
    atomic_store_explicit(&destination->bytes, bytes, memory_order_relaxed);
}

/* Whether `extra` more bytes would pass the broker's memoryLimit, as it applies to this one. */
static inline bool mr_destination_crowds_broker(const struct mr_destination *destination,
                                                size_t extra)
{
    const struct mr_memory *memory = &destination->core->memory;
    size_t limit = memory->limit;
    /* The last eighth is kept for those that hold little, so that unread queues starve nobody. */
    if (mr_destination_bytes(destination) > limit / 64)
        limit -= limit / 8;
    return memory->used + extra > limit;
}

/* Whether it has no memory for `extra` more bytes. An empty one always has. */
static inline bool mr_destination_is_full(const struct mr_destination *destination, size_t extra)
{
    size_t bytes = mr_destination_bytes(destination);
    return bytes > 0 &&
           (bytes + extra > destination->limit || mr_destination_crowds_broker(destination, extra));
}

static inline struct mr_line *mr_destination_line(struct mr_destination *destination,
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

/* Whether a new message gets a row in the store, if the destination is `full` or if it is not. */
static inline bool mr_destination_stores(const struct mr_destination *destination,
                                         const struct mr_payload *payload, bool full)
{
    if (destination->kind == MR_KIND_SUBSCRIBER)
        return full && destination->lag.state == MR_PAGES;
    return destination->shelf.id && (full || mr_payload_is(payload, MR_TRAIT_PERSISTENT));
}

/* The entry that a new message would have here. */
static inline struct mr_entry mr_destination_entry_locked(const struct mr_destination *destination,
                                                          struct mr_payload *payload, int64_t now)
{
    return (struct mr_entry){
        .row = {.key = {mr_destination_rank_locked(destination, payload),
                        (int64_t)payload->sequence},
                .payload = payload,
                .arrived = now},
        .stored =
            destination->shelf.id &&
            mr_destination_stores(destination, payload,
                                  mr_destination_is_full(destination, mr_memory_cost(payload))),
    };
}

/* The caller holds the one reference, and fills in what else is fixed. */
mr_status mr_destination_create(struct mr_core *core, enum mr_destination_kind kind,
                                struct mr_text name, struct mr_destination **out);

/* The settings for a name, or for a composite's first part. Hold the registry's lock. */
void mr_destination_options_for(const struct mr_core *core, struct mr_text name,
                                struct mr_destination_options *out);

/* Takes on the core's present settings and pool. Hold the registry's lock. */
mr_status mr_destination_configure(struct mr_destination *destination);

/* The rank of a message that is due at that time of the steady clock. */
int64_t mr_destination_due_rank_locked(struct mr_destination *destination, int64_t due);

/* The reverse: when a message of that rank is due. */
static inline int64_t mr_destination_due_time_locked(const struct mr_destination *destination,
                                                     int64_t rank)
{
    return mr_time_shift(rank, -destination->due_skew);
}

/* Has the lane run by `time`, on the steady clock. */
void mr_destination_wake_at_locked(struct mr_destination *destination, int64_t time);

/* Wakes the lane, inline if a consumer would have that, unless no consumer has credit. */
void mr_destination_wake_locked(struct mr_destination *destination);

/* Makes an entry resident; the caller's hold on its payload passes to it unless this fails. */
bool mr_destination_admit_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Takes a resident entry out of memory, and does nothing about its row. */
void mr_destination_forget_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Puts a resident entry on loan. */
void mr_destination_lend_locked(struct mr_destination *destination, const struct mr_entry *entry,
                                struct mr_entry *lent);

/* Puts an entry on loan that was never resident, and has no row. It takes the caller's hold. */
static inline void mr_destination_lend_new_locked(struct mr_destination *destination,
                                                  const struct mr_entry *entry,
                                                  struct mr_entry *lent)
{
    *lent = *entry;
    mr_destination_set_bytes_locked(destination, mr_destination_bytes(destination) +
                                                     mr_memory_cost(entry->row.payload));
    destination->in_flight++;
    destination->in_flight_bytes += mr_memory_cost(entry->row.payload);
}

/* Lets go of a lent entry's payload, and leaves NULL in its place. */
void mr_destination_drop_body_locked(struct mr_destination *destination, struct mr_entry *lent);

/* Makes a lent entry resident again, under the key that it has now. False if it is gone instead. */
bool mr_destination_take_back_locked(struct mr_destination *destination,
                                     const struct mr_entry *lent, struct mr_work *work);

/* Ends a loan for good. The work removes its row, unless it is NULL because that is seen to. */
void mr_destination_write_off_locked(struct mr_destination *destination,
                                     const struct mr_entry *lent, struct mr_work *work);

/* Whether a purge has dropped a message that was in flight at the time. */
static inline bool mr_destination_purged_locked(const struct mr_destination *destination,
                                                const struct mr_entry *lent)
{
    return lent->row.key.serial < destination->purged_below && !destination->removed;
}

/* Drops every message that it has now, stored or in flight, and returns how many. */
uint64_t mr_destination_purge_locked(struct mr_destination *destination);

/*
 * Empties it for good, and takes over the registry's reference, which it releases when its last
 * loan has ended. The shelf stays in the store only if the broker is stopping.
 */
void mr_destination_remove(struct mr_destination *destination);

#endif
