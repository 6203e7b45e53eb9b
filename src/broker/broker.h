/*
 * What the whole broker shares.
 *
 * The lock order is: a peer, the registry, a topic, any other destination, a subscription, and then
 * one innermost lock (a mailbox, the journal, the timers, the memory's waiters, a pool). A thread
 * holds its wakes for as long as it holds any of them.
 */
#ifndef MR_BROKER_BROKER_H
#define MR_BROKER_BROKER_H

#include <pthread.h>

#include "base/log.h"
#include "base/map.h"
#include "broker/access.h"
#include "broker/core.h"
#include "broker/journal.h"
#include "broker/memory.h"

struct mr_core {
    atomic_size_t references;

    /* Fixed after the start. */
    char *name;
    struct mr_broker_options options;
    mr_pools *pools;
    struct mr_timers *timers;
    mr_executor *attendant; /* drains the lanes of peers, subscriptions and the sweep */
    mr_executor *porter;    /* checks passwords */
    mr_executor *retrier;   /* runs users' redelivery strategies */
    bool has_store;

    atomic_bool stopping;
    struct mr_journal journal;
    struct mr_lane sweep; /* its one reference is the core's, and it holds none to the core */
    struct mr_timer sweep_timer;

    /* The registry. */
    pthread_mutex_t lock;
    mr_settings *settings;          /* guarded by lock */
    struct mr_access *access;       /* guarded by lock */
    struct mr_map named;            /* guarded by lock: queues and topics, by name */
    struct mr_map durables;         /* guarded by lock: by client id and name */
    struct mr_list destinations;    /* guarded by lock: of every kind */
    struct mr_list wildcards;       /* guarded by lock: interests that a new destination may meet */
    struct mr_list peers;           /* guarded by lock */
    struct mr_list watchers;        /* guarded by lock: peers that follow temporary destinations */
    struct mr_map client_ids;       /* guarded by lock: to the peer that holds each */
    struct mr_map resumables;       /* guarded by lock */
    struct mr_list resumables_left; /* guarded by lock: those without a peer, oldest first */
    size_t resumables_left_count;   /* guarded by lock */
    bool sweep_due;                 /* guarded by lock */
    size_t peer_count;              /* guarded by lock */
    uint32_t subscription_count;    /* guarded by lock: ever made */

    _Atomic uint64_t refused_logins, refused_by_limit, slow_consumers_disconnected;
    atomic_size_t waiting_bytes;     /* of sends that wait for room */
    atomic_size_t transaction_bytes; /* of sends in open transactions */
    struct mr_log_gate limit_gate, login_gate;

    /* Every message writes these, so they are last, away from what every message reads. */
    struct mr_sequence sequence;
    _Atomic uint64_t peers_ever;
    struct mr_memory memory;
};

static inline int64_t mr_core_next_number(struct mr_core *core)
{
    return mr_sequence_take(&core->sequence, 1);
}

/* False if another broker may have taken over the store, and with it these messages. */
static inline bool mr_core_holds_store(const struct mr_core *core)
{
    int64_t until = atomic_load_explicit(&core->journal.held_until, memory_order_relaxed);
    return until == MR_NEVER || mr_steady_ms() < until;
}

/* Counts and logs the refusal that mr_last_error describes, and returns `status`. */
mr_status mr_core_refuse(struct mr_core *core, mr_status status);

#endif
