/*
 * A connection owns a link and its sessions, and is where the link's events arrive.
 *
 * Lock order: a session's transaction_lock, then whatever the link takes, then the connection's
 * lock, then a session's lock. So the link is never called under the last two.
 */
#ifndef MR_CLIENT_CONNECTION_H
#define MR_CLIENT_CONNECTION_H

#include <millrace/client.h>
#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/thread.h"
#include "client/credit.h"
#include "exec/timers.h"
#include "message/link.h"
#include "settings/settings.h"

/* How long a close waits for the broker's last answers. */
enum {
    MR_CLOSE_TIMEOUT = 30000,
    MR_CLOSE_TIMEOUT_IF_FULL = 500
};

struct mr_connection {
    struct mr_lane lane;     /* calls the handler, and counts references */
    struct mr_task teardown; /* finishes a close that was made inside a callback */

    /* Fixed after opening. The link and the timers last until every session has finished. */
    mr_executor *executor;
    struct mr_link *link;
    struct mr_timers *timers;
    bool owns_timers;
    enum mr_switch optimized_dispatch;
    int64_t inline_budget; /* microseconds */
    bool repeats_sends;    /* the link does, so a confirmed send needs an id */
    char id_prefix[sizeof "ID:mr-0123456789abcdef:1:1:"]; /* of the ids that it gives */
    int64_t request_timeout;                              /* 0: none */
    struct mr_consumer_options consumer_defaults;
    void (*on_gone)(void *context);
    void *gone_context;

    _Atomic uint64_t last_number; /* of tokens, subscriptions and transactions */
    struct mr_log_gate error_gate;
    struct mr_credit_account credit;

    pthread_mutex_t reply_lock;  /* outermost; held while subscribing to the reply queue */
    atomic_bool has_reply_queue; /* written under reply_lock */

    /* Written under lock, and read without it. */
    atomic_bool
        sends_need_check;    /* for a pause, a drain, a ration, an unreported error or a loss */
    atomic_bool is_rationed; /* see window.h */
    atomic_size_t drains;    /* under way; each keeps the link open */
    atomic_bool lost;
    struct mr_error loss; /* fixed once lost is set */

    pthread_mutex_t lock;   /* guards all that follows */
    pthread_cond_t changed; /* a pause began or ended, or something began or finished closing */
    struct mr_list sessions;
    size_t consumers;             /* how many may still run a listener */
    struct mr_list answers;       /* that calls wait for */
    struct mr_idmap operations;   /* unanswered, by token; see completion.h */
    struct mr_list unsubscribing; /* consumers whose UNSUBSCRIBE is unanswered */
    struct mr_map pauses;         /* by destination; "" is the whole link */
    struct mr_map windows;        /* by destination, while sends are rationed */
    uint64_t pause_changes, interruptions;
    uint64_t activity; /* counts, during a drain, whatever may bring a listener more work */
    struct mr_error unreported; /* for the next send, since there was no handler */
    mr_event_handler *handler;
    void *handler_context;
    struct mr_list queued_events; /* that wait for the handler */
    size_t queued_event_count;
    bool in_handler; /* the lane is in the handler */
    bool interrupted, closing, closed;
};

static inline uint64_t mr_connection_number(mr_connection *connection)
{
    return atomic_fetch_add_explicit(&connection->last_number, 1, memory_order_relaxed) + 1;
}

/* ---- events.c */

extern const struct mr_link_events mr_connection_events;

#endif
