/* What the broker reports of its parts. Strings are valid for as long as the part is. */
#ifndef MR_BROKER_SHARED_REPORTS_H
#define MR_BROKER_SHARED_REPORTS_H

#include <stdbool.h>
#include <stdint.h>

#include "settings/settings.h"

enum {
    MR_WAIT_BOUNDS = 9
};

/* In ms. Arrivals are stamped by the coarse clock, so a lower bound would mean nothing. */
static inline int64_t mr_wait_bound(int index)
{
    static const int64_t bounds[MR_WAIT_BOUNDS] = {10,    50,     250,    1000,   5000,
                                                   30000, 120000, 600000, 3600000};
    return bounds[index];
}

/* How long messages waited for their first delivery: see queue/waits.h. */
struct mr_waits {
    uint64_t sum;          /* ms */
    uint64_t redeliveries; /* which the histogram leaves out */
    uint64_t longer_than[MR_WAIT_BOUNDS];
};

/* Of the whole broker. The counts are since its start, and include what has been deleted. */
struct mr_totals {
    uint64_t sent; /* by clients; a message counts once, however many copies are made of it */
    uint64_t consumed, retried, dead_lettered;
    uint64_t depth, delayed, in_flight;
};

/* Counts since the destination was made. A topic's include those of its subscribers. */
struct mr_destination_counts {
    uint64_t enqueued, consumed, delivered_inline, delivered_pooled;
    uint64_t retried, dead_lettered, expired, dropped, send_timeouts;
    struct mr_waits waits;
};

/* What has collected in a durable subscription that has no consumer. */
struct mr_backlog_weight {
    uint64_t bytes; /* in memory and paged */
    bool is_full;   /* it cannot page, and its own memoryLimit has held a producer */
};

/* Why `auto` leaves a queue's dispatch to the pool, unless the cost is low. */
enum mr_dispatch_cost {
    MR_COST_LOW,
    MR_COST_FAN_OUT,
    MR_COST_SELECTORS,
    MR_COST_BACKLOG
};

struct mr_destination_report {
    const char *name;      /* with its prefix */
    const char *client_id; /* this and the next: not NULL for a durable subscription */
    const char *durable_name;
    const char *pool;
    bool topic;
    bool paused;
    enum mr_switch optimized_dispatch;
    uint64_t depth; /* ready for delivery, in memory or paged */
    uint64_t paged, delayed, in_flight, memory_used, memory_limit;
    uint64_t consumers, blocked_producers;
    int64_t oldest_age; /* ms, of the first ready message; 0 if there is none */
    struct mr_destination_counts counts;
};

struct mr_consumer_report {
    uint64_t connection, id;
    const char *connection_id;                                 /* as advisories show it */
    const char *label, *destination, *selector, *durable_name; /* all but destination may be NULL */
    const char *protocol, *address, *user, *client_id; /* these and the next: its connection's */
    int64_t connected_at;
    char pool[MR_SETTING_TEXT_SIZE];
    bool transport_inline;             /* hop 1 is removed */
    bool dispatch_inline;              /* hop 2 is removed by the consumer */
    bool dispatch_auto;                /* the consumer leaves hop 2 to the broker */
    enum mr_switch optimized_dispatch; /* the destination's */
    bool listener_inline;              /* hop 3 is removed; known for vm consumers only */
    /* What `auto` has done. For many queues: the cost of any that is pooled, and all moves. */
    enum mr_dispatch_cost dispatch_cost;
    uint64_t dispatch_moves;
    bool listener_auto;
    uint64_t listener_moves; /* odd while it is on the session's thread */
    int64_t slow_call;       /* microseconds, of the last call that passed the budget */
    int64_t running_call;    /* microseconds, of a call that has passed it and not returned; or 0 */
    bool exclusive, browser, auto_settle;
    bool stalled; /* its transport has no room */
    bool paused;
    bool has_ready; /* a message that it would take waits in a queue */
    int64_t prefetch;
    uint64_t in_flight, pending, delivered; /* pending: what waits for a topic's subscriber */
    int64_t oldest_in_flight_age; /* ms since that message was delivered; 0 if there is none */
    int64_t silence;              /* ms for which it has held messages and settled none */
};

struct mr_connection_report {
    uint64_t id;
    const char *protocol, *address, *user, *client_id; /* the last two may be NULL */
    int64_t connected_at;
    uint64_t subscriptions, transactions, sent, waiting_sends;
};

struct mr_branch_report {
    const char *xid, *state, *user; /* the last may be NULL */
    int64_t prepared_at;
    uint64_t sends, acknowledgements;
};

#endif
