/* One consumer's turn in a round of dispatching: finding its next message, and delivering it. */
#ifndef MR_BROKER_QUEUE_PASS_H
#define MR_BROKER_QUEUE_PASS_H

#include "broker/queue/dispatch.h"
#include "broker/queue/sweep.h"

enum {
    MR_PASS_BATCH = 64,    /* handed over at once, if nobody else is due a turn */
    MR_PASS_RETRY_MS = 100 /* when memory or the hold on the store is lacking */
};

/* One round of dispatching for one queue, on one thread. It holds the queue's lock. */
struct mr_pass {
    struct mr_destination *destination;
    struct mr_update *update;
    bool borrowed; /* the thread is not the pool's */
    int budget, search_budget;
    size_t fewest_groups; /* that any of those who share turns had, when all were last asked */
    bool cut_short;       /* a turn has ended for lack of search budget */
    bool awaits_store;    /* the last search has come to a commit or a read that is under way */
    bool obeys_frontier;  /* see sweep.h */
    bool serves_owners;   /* who may take their groups' messages from beyond the frontier */
    bool may_sweep_on;    /* once nothing is left between `swept_from` and the frontier */
    struct mr_key swept_from;
    struct mr_binding *reader; /* who is due the next page, of those that need one */
    bool reader_may_overdraw;
    struct mr_arrival *arrival; /* the source of the messages; NULL for the backlog */
    size_t next;                /* the first new message that is not delivered */
    int64_t now;                /* by the coarse clock, when the round began */
};

enum mr_find {
    MR_FIND_READY,
    MR_FIND_NOTHING,
    MR_FIND_NOT_YET, /* the next message awaits its commit, or the budget is used up */
    MR_FIND_PAGED
};

enum mr_pass_turn {
    MR_TURN_SERVED,
    MR_TURN_PASSED,
    MR_TURN_NO_CREDIT,
    MR_TURN_NEEDS_POOL,
    MR_TURN_FLOODED /* the network threads must catch up first */
};

static inline bool mr_pass_is_past_frontier(const struct mr_pass *pass,
                                            const struct mr_entry *entry)
{
    const struct mr_destination *destination = pass->destination;
    return mr_sweep_is_in_use_locked(destination) && pass->obeys_frontier &&
           !mr_key_before(entry->row.key, destination->frontier);
}

static inline bool mr_binding_shares_turns(const struct mr_binding *binding,
                                           const struct mr_binding *next)
{
    return next &&
           next->subscription->options->priority == binding->subscription->options->priority;
}

static inline void mr_destination_retry_after_locked(struct mr_destination *destination,
                                                     int64_t delay)
{
    mr_destination_wake_at_locked(destination, mr_timers_now(destination->shared->timers) + delay);
}

enum mr_find mr_pass_find_next(struct mr_pass *pass, struct mr_binding *binding,
                               struct mr_entry **out);

/* Delivers up to `most` messages. A binding without credit leaves the ready ones. */
enum mr_pass_turn mr_pass_take_turn(struct mr_pass *pass, struct mr_binding *binding, size_t most);

/* Whether a page may be read for the binding now. Hold its subscription's lock too. */
bool mr_binding_may_load_locked(struct mr_binding *binding);

/* Asks for the page that is due, if any turn has needed one. */
void mr_pass_load_page(const struct mr_pass *pass);

#endif
