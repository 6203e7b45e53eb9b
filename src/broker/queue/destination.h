/*
 * A destination's own state. Each of its messages is resident (an entry in one of its backlogs), in
 * flight (with a consumer or a transaction), or paged (only in the store).
 */
#ifndef MR_BROKER_QUEUE_DESTINATION_H
#define MR_BROKER_QUEUE_DESTINATION_H

#include "broker/queue/groups.h"
#include "broker/queue/pace.h"
#include "broker/queue/queue.h"
#include "message/selector_index.h"

/* Which thread dispatches to a consumer. */
enum mr_mode {
    MR_POOLED, /* the destination's pool: hop 2 */
    MR_INLINE, /* whichever thread brings a message or credit */
    MR_DIRECT, /* likewise, and by direct delivery where that is possible */
    MR_MODES
};

/* Messages in key order, of which some may be paged. */
struct mr_backlog {
    struct mr_entries resident;
    uint64_t paged;
    struct mr_key boundary; /* no paged message has a lower key; MR_LAST_KEY if there is none */
    bool loading;           /* a page has been asked for */
    size_t returning;       /* paged messages whose rows are not up to date yet: see shed.h */
    size_t refused_cost;    /* of the message that the last page had no room for, or 0 */
};

static inline uint64_t mr_backlog_length(const struct mr_backlog *backlog)
{
    return backlog->resident.count + backlog->paged;
}

/* What a consumer or a topic's subscriber lets through. Zero lets everything through. */
struct mr_filter {
    struct mr_selector *selector;
    _Atomic uint64_t not_from_sender; /* noLocal; a durable subscription's follows its consumer */
};

static inline bool mr_filter_excludes(const struct mr_filter *filter, uint64_t sender)
{
    uint64_t excluded = atomic_load_explicit(&filter->not_from_sender, memory_order_relaxed);
    return excluded && sender == excluded;
}

static inline bool mr_filter_passes(const struct mr_filter *filter,
                                    const struct mr_payload *payload, unsigned delivery_count)
{
    if (mr_filter_excludes(filter, payload->sender))
        return false;
    return !filter->selector || mr_selector_matches(filter->selector, payload, delivery_count);
}

/* See watermark.h. The first four are serials. */
struct mr_watermark {
    int64_t inherited;  /* what the store had at the start */
    int64_t posted;     /* what the journal was last given */
    int64_t committed;  /* messages below this may be delivered */
    int64_t delivered;  /* from this on, each row has its true delivery count */
    int64_t idle_since; /* when the last message in flight ended */
    int64_t review_at;
};

enum mr_lag_state {
    MR_KEEPS_UP,
    MR_PAGES,    /* what does not fit in memory goes to the store */
    MR_OVERDRAWN /* the queue may pass pendingLimit until maxLag is over */
};

/* How far consumers are behind: see slow.h and shed.h. Atomic fields are read without a lock. */
struct mr_lag {
    _Atomic enum mr_lag_state state;
    atomic_size_t stored_bytes, store_limit; /* of paged and shed messages; pendingStoreLimit */
    uint64_t progress;            /* 1 + messages taken and acknowledged, when last found full */
    int64_t progress_at;          /* when that figure was first seen */
    atomic_size_t shed;           /* shed deliveries that are unacknowledged */
    size_t shed_rows, shed_bytes; /* the ones among them that the store has */
    atomic_size_t excused_bytes;  /* of deliveries that are in memory, but not in `bytes` */
    uint64_t excused_tag;         /* no later delivery is among those */
    int64_t shed_expires;         /* none of them expires earlier, by the wall clock */
    unsigned writes;              /* of bodies to shed, that the journal has not answered */
    struct mr_idmap causes;       /* by serial: see mr_shed_note_cause_locked */
    struct mr_idmap groups;       /* by serial: of the shed deliveries that have one */
};

/* What makes dispatch from a queue costly: see load.h. */
struct mr_load {
    size_t routes; /* this and the next are a topic's */
    bool is_wide;
    bool has_backlog;
    unsigned wide_topics; /* among those that fill it */
    size_t selector_cost;
    enum mr_dispatch_cost cost; /* what the last three amount to */
    unsigned automatic_bindings;
};

/* See expiry.h. */
struct mr_paged_expiry {
    int64_t earliest;    /* by the wall clock; during a search, of the rows behind `from` */
    int64_t rests_until; /* by the steady clock */
    struct mr_key from;  /* how far the search has got */
    size_t passed;       /* rows that it has left in the store */
    bool searching;
    bool stepping; /* the journal has a task for it */
};

/* See oldest.c. */
struct mr_first_paged {
    struct mr_key boundary; /* this and the next: the ready backlog's, when last looked at */
    uint64_t paged;
    struct mr_key searched_to;
    int64_t arrived;
    bool is_known;
    bool is_searching; /* the journal has a task for it */
    bool is_wanted;    /* what that task finds still holds */
};

/* See owner_index.h. */
struct mr_owner_index {
    bool is_in_use;
    bool calls_all;               /* each ready consumer needs a turn, whatever is indexed */
    struct mr_entries markers;    /* see markers.h */
    struct mr_key unoffered_from; /* all but the candidates have refused earlier common messages */
    struct mr_key owned_to;       /* each paged message before this has an owner */
    struct mr_list candidates;    /* by priority */
    struct mr_list held_up;       /* candidates that wait for a page or a commit */
};

/* See intake.h. */
struct mr_intake {
    pthread_mutex_t lock;   /* innermost; guards the next two while `room` is above 0 */
    atomic_size_t room;     /* in bytes; 0 while it is closed */
    struct mr_buffer added; /* by senders */
    /* Guarded by the destination's lock. */
    struct mr_buffer taken; /* on their way to the backlog */
    bool is_in_use;         /* it is open, or may hold messages */
    bool awaits_settlement; /* which is certain to come, and will wake the lane */
};

struct mr_destination {
    struct mr_lane lane; /* dispatches; counts the references */
    struct mr_timer timer;

    /* Fixed once the broker has started. */
    struct mr_shared *shared;
    struct mr_definition definition; /* retains its subscriber */
    struct mr_label *name;           /* for a subscriber's queue, what was subscribed to */
    struct mr_filter filter;         /* for what topics route here */
    uint64_t number;

    /* Changed under lock, but read without it. Senders read these, so they are far from `lock`. */
    atomic_size_t limit;       /* memoryLimit, or pendingLimit for a subscriber's queue */
    _Atomic enum mr_mode mode; /* the highest of its bindings' */
    _Atomic(struct mr_forwards *) forwards; /* see forward.h; or NULL */
    atomic_bool closed;
    atomic_bool abandoned; /* its subscriber is too slow, and is being evicted */

    struct mr_buffer old_pools; /* the lane's earlier executors; changed by configuring */
    atomic_size_t pins, blocked_producers, orphans;
    struct mr_log_gate full_gate, failure_gate;
    struct mr_list waiters;                /* for `bytes` to fall; guarded by the memory's lock */
    struct mr_level_waiters level_waiters; /* for `bytes` to fall far enough */
    struct mr_list reclaim_node;           /* see reclaim.c; guarded by the reclaimer's lock */
    struct mr_pacer pacer;
    /* A stack of bindings that have credit again, pushed under their subscription's lock. */
    _Atomic(struct mr_binding *) credited;

    pthread_mutex_t lock;
    atomic_size_t bytes;    /* of resident messages and those in flight; changed under lock */
    atomic_bool publishing; /* the lane has taken scheduled messages, and clears this unlocked */

    /* Guarded by lock. */
    struct mr_flow_options flow;
    struct mr_backlog ready, delayed;
    struct mr_entries expiries; /* of ready entries, by expiry and serial; `arrived` is the rank */
    struct mr_idmap in_memory;  /* the serials of rows that a page must skip */
    size_t in_flight, in_flight_bytes; /* these and `counts` lack direct deliveries: see direct.h */
    struct mr_destination_counts counts;
    size_t purged_in_flight; /* messages in flight that a purge has counted */
    int uncharged_entries;   /* see mr_destination_count_entry_locked */
    int64_t purged_below;    /* lower serials are gone, wherever they turn up */
    int64_t wake_at;         /* what the timer is set to */
    int64_t due_skew;        /* a rank in `delayed`, less its due time by the steady clock */
    uint64_t inherited_rows; /* paged since the start, and not in lag.stored_bytes */
    int64_t read_after;      /* no page is asked for earlier, after a failed read */
    bool defined;            /* the store has been told of the destination */
    bool has_waiters;
    bool paused;
    bool has_overflowed; /* its own limit has held a producer since it last had a consumer */
    bool is_sampling;    /* the journal has a task that weighs the inherited rows */
    bool due_is_suspended;
    unsigned purges_posted; /* that the journal has not answered yet */
    bool is_reclaimable;    /* it is on the reclaimer's list, or about to be visited */
    bool retired;           /* closed, and its creator's reference is released */
    struct mr_list routes;  /* a topic's */
    size_t route_count;
    struct mr_destination *history;       /* a topic's, or NULL: see history.c */
    size_t accounted_history;             /* a history's part of the broker's history_bytes */
    struct mr_selector_index by_selector; /* a topic's routes, or a queue's bindings */
    struct mr_list bindings;              /* oldest first, and so by number */
    uint64_t closed_bindings;      /* while this stays the same, pointers to bindings stay good */
    struct mr_list ready_bindings; /* those with credit, by priority and then by turn */
    struct mr_binding *latest_preferred; /* the last to be put ahead of a lower priority, or NULL */
    struct mr_list parked_bindings;      /* see parking.h */
    struct mr_key frontier;              /* see sweep.h; it means nothing unless that is in use */
    uint64_t turns;
    unsigned bindings_in[MR_MODES];
    struct mr_binding *exclusive;
    struct mr_binding *reader; /* the binding that the ready backlog is loading for, or NULL */
    uint64_t pages;            /* how many have been asked for readers */
    unsigned search_debt;      /* rows that searches must read to keep up with those paged out */
    bool reader_searched;      /* the last reader had a selector, or had skipped rows */
    struct mr_key furthest_cursor,
        furthest_search;     /* no binding's cursor, or searched_to, is later */
    struct mr_key rewind_to; /* see mr_bindings_rewind_locked; or MR_LAST_KEY */
    int64_t search_began;    /* by mr_steady_ms, while each round runs out of search budget; or 0 */
    bool rewinds_all;        /* not only those who have skipped a group */
    bool has_avoided;        /* a cursor has passed an entry because of its `avoid` */
    struct mr_groups groups;
    struct mr_owner_index owner_index;
    struct mr_value_index *value_indexes; /* see value_index.h; or NULL */
    struct mr_watermark watermark;
    struct mr_paged_expiry paged_expiry;
    struct mr_lag lag;
    struct mr_load load;
    struct mr_first_paged first_paged;
    struct mr_intake intake;
    struct {
        uint64_t consumed, retried, dead_lettered;
    } totalled; /* how much of `counts` the broker's totals have */
};

static inline bool mr_destination_forwards(const struct mr_destination *destination)
{
    return __builtin_expect(
        atomic_load_explicit(&destination->forwards, memory_order_relaxed) != NULL, 0);
}

static inline size_t mr_destination_bytes(const struct mr_destination *destination)
{
    return atomic_load_explicit(&destination->bytes, memory_order_relaxed);
}

static inline void mr_destination_set_bytes_locked(struct mr_destination *destination, size_t bytes)
{
    atomic_store_explicit(&destination->bytes, bytes, memory_order_relaxed);
}

enum {
    MR_ENTRY_BATCH = 16,
    MR_UNCHARGED_ENTRIES = 2 /* which a destination has room for in its footprint */
};

/* The broker is charged for entries a batch at a time, which spares most messages an atomic. */
static inline void mr_destination_count_entry_locked(struct mr_destination *destination)
{
    if (++destination->uncharged_entries <= MR_UNCHARGED_ENTRIES)
        return;
    destination->uncharged_entries -= MR_ENTRY_BATCH;
    destination->shared->memory.used += (size_t)MR_ENTRY_BATCH * MR_ENTRY_COST;
}

/* What shed deliveries still take. `bytes` has only payloads, and so lacks this. */
static inline size_t mr_destination_shed_cost(const struct mr_destination *destination)
{
    return atomic_load_explicit(&destination->lag.shed, memory_order_relaxed) * MR_ENTRY_COST;
}

/* The last eighth is kept for queues that hold little, so that unread ones block nobody. */
static inline size_t mr_destination_share_of(const struct mr_destination *destination, size_t limit)
{
    size_t held = mr_destination_bytes(destination) + mr_destination_shed_cost(destination) +
                  atomic_load_explicit(&destination->lag.excused_bytes, memory_order_relaxed);
    return held > mr_memory_little(limit) ? limit - limit / 8 : limit;
}

/* Whether `extra` more bytes would pass the broker's memoryLimit, as it applies to this queue. */
static inline bool mr_destination_crowds_broker(const struct mr_destination *destination,
                                                size_t extra)
{
    const struct mr_memory *memory = &destination->shared->memory;
    size_t wanted = memory->used + extra, limit = memory->limit;
    return wanted > limit - limit / 8 && wanted > mr_destination_share_of(destination, limit);
}

/* Whether the destination has no memory for `extra` more bytes. An empty one always has. */
static inline bool mr_destination_is_full(const struct mr_destination *destination, size_t extra)
{
    size_t bytes = mr_destination_bytes(destination);
    return bytes > 0 &&
           (bytes + extra > destination->limit || mr_destination_crowds_broker(destination, extra));
}

/* Whether a new message gets a row in the store, if the destination is `full` or if it is not. */
static inline bool mr_destination_stores(const struct mr_destination *destination,
                                         const struct mr_payload *payload, bool full)
{
    if (destination->definition.kind == MR_KIND_SUBSCRIBER)
        return full && destination->lag.state == MR_PAGES;
    return destination->definition.stored.id &&
           (full || mr_payload_is(payload, MR_TRAIT_PERSISTENT));
}

static inline void mr_destination_wake(struct mr_destination *destination, enum mr_mode mode)
{
    mr_lane_wake(&destination->lane, mode == MR_POOLED ? MR_WAKE_POOL : MR_WAKE_INLINE);
}

static inline bool mr_destination_has_parked_locked(const struct mr_destination *destination)
{
    return !mr_list_is_empty(&destination->parked_bindings);
}

static inline bool mr_destination_has_credit_locked(const struct mr_destination *destination)
{
    return !mr_list_is_empty(&destination->ready_bindings) ||
           mr_destination_has_parked_locked(destination);
}

/* Wakes the lane if a message is ready and a consumer has credit, and says whether it did. */
static inline bool mr_destination_wake_locked(struct mr_destination *destination)
{
    bool has_work =
        mr_destination_has_credit_locked(destination) && mr_backlog_length(&destination->ready) > 0;
    if (has_work)
        mr_destination_wake(destination, destination->mode);
    return has_work;
}

/* Has the lane run by `time`, on the steady clock. */
static inline void mr_destination_wake_at_locked(struct mr_destination *destination, int64_t time)
{
    if (time >= destination->wake_at || destination->closed)
        return;
    destination->wake_at = time;
    mr_timer_set(destination->shared->timers, &destination->timer, time);
}

#endif
