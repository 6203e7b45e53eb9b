/*
 * One atomic change of the broker's state: a send, a commit, a move to the dead-letter queue. An
 * update starts on the stack, and gathers steps while destinations are locked one at a time. What
 * it places is pending: in order, but not deliverable. If the store is involved, the update is one
 * write and ends after its commit. Otherwise it ends at once, and a plain send allocates nothing.
 */
#ifndef MR_BROKER_QUEUE_UPDATE_H
#define MR_BROKER_QUEUE_UPDATE_H

#include "broker/queue/entries.h"
#include "broker/shared/shared.h"
#include "message/link.h"

struct mr_destination;

/*
 * A message that a queue has taken out under its lock, and whose future the registry decides
 * outside it: one that failed or expired, or a scheduled one whose time has come.
 */
struct mr_undecided {
    struct mr_entry entry;
    struct mr_destination *destination; /* kept alive by the message, which is in flight */
    enum mr_outcome outcome;            /* MR_RELEASED: it has reached maximumDeliveries */
    bool is_due;                        /* in place of an outcome */
    int64_t due;                        /* by the steady clock */
    struct mr_retry_override retry;     /* of the consumer that failed it */
};

struct mr_update {
    struct mr_shared *shared;
    /* Runs on the store's thread, if the update went there, after its commit. May be NULL. */
    void (*done)(void *context, mr_status status);
    void *context;
    bool atomic;      /* even what needs no store stays pending until the end */
    bool refusable;   /* if the store fails, what it placed is withdrawn and not tried again */
    bool promised;    /* its sends were accepted earlier, so no limit may refuse them now */
    bool awaited;     /* a client waits for the result */
    bool keeps_order; /* it ends after earlier updates even if it has nothing for the store */
    bool barrier;     /* this and the next two: see struct mr_write */
    int64_t barrier_queue;
    uint64_t id_hash;
    const void *owner; /* see struct mr_write */

    size_t pace_weight; /* see pace.h */
    bool fell_short; /* for lack of memory something is left undone, so the result is a failure */
    struct journaled_update *journaled; /* made with its first step for the store */
    struct mr_buffer steps;
    struct mr_record_change *records;
    struct mr_buffer undecided; /* of struct mr_undecided */
    char *cause;                /* of the failures in `undecided`; may be NULL */
};

static inline bool mr_update_is_empty(const struct mr_update *update)
{
    return !update->steps.data && !update->undecided.data && !update->records &&
           !update->fell_short && !update->pace_weight;
}

/* Has the row of a stored entry removed. */
void mr_update_remove_row(struct mr_update *update, struct mr_destination *destination,
                          const struct mr_entry *entry);

/* Adds a change to rows that are no destination's. What it points to must last until the result. */
void mr_update_add_change(struct mr_update *update, const struct mr_change *change);

/* As mr_records_change, within the update. A refusal is counted. */
mr_status mr_update_change_record(struct mr_update *update, struct mr_records *records,
                                  struct mr_text key, struct mr_payload *payload, bool is_stored);

/* For the functions below, hold no lock but a connection's, and hold wakes. */

/* Withdraws what the update has placed. */
void mr_update_abandon(struct mr_update *update);

/* Has the undecided messages decided, and says whether the update will go to the store. */
bool mr_update_prepare(struct mr_update *update);

/* Ends a prepared update. True if it has gone to the store; otherwise *status is its result. */
bool mr_update_submit(struct mr_update *update, mr_status *status);

/* Prepares and submits an update whose result nobody needs. */
void mr_update_finish(struct mr_update *update);

/* The same, but it waits for the result. Hold no lock. The held wakes go to their executors. */
mr_status mr_update_await(struct mr_update *update);

#endif
