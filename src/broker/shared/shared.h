/* What the broker's layers share. docs/architecture.md gives the layers and the lock order. */
#ifndef MR_BROKER_SHARED_SHARED_H
#define MR_BROKER_SHARED_SHARED_H

#include "base/log.h"
#include "broker/journal/arrivals.h"
#include "broker/journal/journal.h"
#include "broker/journal/overhead.h"
#include "broker/journal/records.h"
#include "exec/pools.h"
#include "exec/timers.h"

struct mr_advisories;
struct mr_registry;
struct mr_update;

/* See queue/reclaim.c. */
struct mr_reclaimer {
    pthread_mutex_t lock;        /* innermost */
    struct mr_list destinations; /* guarded by lock; oldest first */
    atomic_bool requested;       /* whoever sets it submits the task */
    atomic_size_t needed;        /* the largest cost that waits for that task, or 0 */
    struct mr_journal_task task;

    /* See registry/relief.c. */
    struct mr_lane relief;
    struct mr_timer relief_timer;
    atomic_bool relief_is_due;    /* whoever sets it sets the timer */
    _Atomic int64_t relief_pause; /* ms before the next round, beyond the least */
    atomic_size_t freed;          /* in bulk, since the heap was last trimmed */
    int64_t trim_after;           /* the lane's own; by mr_steady_ms */
};

/* See queue/pace.h. */
struct mr_pace {
    atomic_size_t weight;   /* of the updates that have no result yet */
    struct mr_list waiters; /* guarded by the memory's lock */
};

struct mr_shared {
    atomic_size_t references; /* each destination and connection holds one */

    /* Fixed after the start. */
    void (*destroy)(struct mr_shared *shared);
    const char *name;
    struct mr_broker_options options;
    mr_pools *pools;
    struct mr_timers *timers;
    mr_executor *housekeeper;    /* drains the lanes of connections, subscriptions and the sweep */
    mr_executor *login_pool;     /* checks passwords */
    mr_executor *retry_pool;     /* runs users' redelivery strategies */
    mr_executor *scheduler_pool; /* lists and removes scheduled jobs */
    mr_executor *advisory_pool;  /* makes advisories, and answers queries for statistics */
    bool has_store;
    /* The one call from a queue to the registry: see struct mr_undecided. */
    void (*decide)(struct mr_update *update);
    struct mr_registry *registry;
    struct mr_advisories *advisories;

    atomic_bool stopping;
    atomic_uint watched_advice; /* a bit for each mr_advice_kind that has a watcher */
    struct mr_journal journal;
    struct mr_reclaimer reclaimer;
    struct mr_pace pace;
    struct mr_records retained, records; /* topics' retained messages, and adapters' state */
    struct mr_arrivals arrivals;
    _Atomic uint64_t refused_by_limit, slow_consumers_disconnected, discarded_at_stop;
    atomic_size_t history_bytes;                       /* of all topics' histories */
    _Atomic uint64_t consumed, retried, dead_lettered; /* see mr_destination_add_to_totals */
    struct mr_log_gate limit_gate;

    /* Every message writes these, so they are last, away from what every message reads. */
    struct mr_sequence sequence;
    struct mr_memory memory;
};

static inline struct mr_shared *mr_shared_retain(struct mr_shared *shared)
{
    shared->references++;
    return shared;
}

static inline void mr_shared_release(struct mr_shared *shared)
{
    if (--shared->references == 0)
        shared->destroy(shared);
}

static inline int64_t mr_shared_next_number(struct mr_shared *shared)
{
    return mr_sequence_take(&shared->sequence, 1);
}

/* An id for a new destination in the store, or 0 if there is no store. */
static inline int64_t mr_shared_next_stored_id(struct mr_shared *shared)
{
    return shared->has_store ? mr_shared_next_number(shared) : 0;
}

/* False if another broker may have taken over the store, and with it these messages. */
static inline bool mr_shared_holds_store(const struct mr_shared *shared)
{
    int64_t until = atomic_load_explicit(&shared->journal.held_until, memory_order_relaxed);
    return until == MR_NEVER || mr_steady_ms() < until;
}

/* Counts and logs the refusal that mr_last_error describes, and returns `status`. */
static inline mr_status mr_shared_refuse(struct mr_shared *shared, mr_status status)
{
    shared->refused_by_limit++;
    if (mr_log_gate_pass(&shared->limit_gate))
        mr_log(MR_LOG_WARNING, "a request is refused: %s", mr_last_error());
    return status;
}

#endif
