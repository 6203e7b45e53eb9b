/*
 * One atomic step: a send, a commit, a move to the dead-letter queue. It starts on the stack and
 * gathers changes while destinations are locked one at a time. What it places is pending: in order,
 * but not deliverable. If the store is involved it moves to the heap and is concluded after its
 * commit; otherwise it is concluded at once, and a plain send never allocates for it at all.
 */
#ifndef MR_BROKER_WORK_H
#define MR_BROKER_WORK_H

#include "broker/destination.h"

struct mr_work {
    struct mr_core *core;
    struct mr_peer *peer; /* who is answered; may be NULL */
    uint64_t token;
    /* Runs once with the result, after the answer and under the peer's lock. May be NULL. */
    void (*then)(struct mr_work *work, mr_status status);
    union {
        void *subject;
        uint64_t number;
    };
    uint64_t mark;  /* see struct mr_write */
    bool atomic;    /* even what needs no store stays pending until the end */
    bool refusable; /* if the store fails, what it placed is withdrawn, and it is not tried again */
    bool barrier;   /* this and the next: see struct mr_write */
    int64_t barrier_shelf;
    /* For lack of memory it has left something undone, so its answer is a failure. */
    bool fell_short;
    struct journaled_work *journaled; /* made with its first step for the store */
    struct mr_buffer steps;           /* of struct step */
    struct mr_buffer failures;        /* still to be judged: see failure.h */
    char *cause;                      /* of those failures; may be NULL */
};

/*
 * Puts a new entry in line, with a row if it needs one. `due` is 0 for a message that is ready now.
 * It takes over a hold on the payload, unless it returns false for want of memory.
 */
bool mr_work_place_locked(struct mr_work *work, struct mr_destination *destination,
                          struct mr_entry entry, int64_t due);

/* Makes a lent entry resident again with a new rank, and has its row follow. */
void mr_work_return_locked(struct mr_work *work, struct mr_destination *destination,
                           const struct mr_entry *lent, int64_t rank);

/* Has a stored entry's row removed. */
void mr_work_remove_row(struct mr_work *work, struct mr_destination *destination,
                        const struct mr_entry *entry);

/* Withdraws what it has placed, and answers nobody. Hold no destination's lock. */
void mr_work_abandon(struct mr_work *work);

/* Decides its failures, and commits it. Hold its peer's lock if it has a peer, and no later one. */
void mr_work_finish(struct mr_work *work);

#endif
