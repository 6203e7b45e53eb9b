/*
 * A lane is a serial drain with at most one task queued or running. Whoever wakes an idle lane
 * claims it and has it drained; other wakes only set a flag. A thread mode only chooses who
 * drains: the waker, or the lane's executor.
 *
 * Work is appended under locks but must run outside them, so a thread can hold its wakes: they
 * collect in a list of its own and take effect at the matching release.
 *
 * A lane also counts the references to its owner. Being woken counts as one.
 */
#ifndef MR_EXEC_LANE_H
#define MR_EXEC_LANE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/thread.h"
#include "exec/executor.h"

enum mr_drained {
    MR_DRAINED,      /* nothing is left */
    MR_DRAIN_AGAIN,  /* the batch is used up, and more remains */
    MR_DRAIN_IN_POOL /* what remains is not for a borrowed thread */
};

enum mr_wake {
    MR_WAKE_POOL,
    MR_WAKE_INLINE,
    MR_WAKE_AUTO /* inline, but a loop or a worker first makes itself replaceable: takeover.h */
};

struct mr_lane;

struct mr_lane_kind {
    /* Does one bounded batch, with no lock held on entry. `borrowed`: the waker runs it. */
    enum mr_drained (*drain)(struct mr_lane *lane, bool borrowed);
    /* Frees the owner, on the thread that released it last; that thread may hold locks. */
    void (*destroy)(struct mr_lane *lane);
    /* Wakes made by a drain wait until the lane is free again, so a listener cannot hold it up. */
    bool holds_wakes;
};

enum {
    MR_LANE_CLAIMED = 1,  /* a thread is responsible for draining the lane */
    MR_LANE_WOKEN = 2,    /* work arrived after the claim */
    MR_LANE_REFERENCE = 4 /* the unit of the count, which is the rest of the value */
};

struct mr_lane {
    _Atomic uint64_t state; /* flags and the count of references; the owner goes when it is 0 */
    const struct mr_lane_kind *kind;
    _Atomic(mr_executor *) executor; /* the owner keeps it alive while the lane may use it */
    struct mr_task task;             /* this and the rest belong to whoever claimed the lane */
    unsigned char route;
    unsigned char generation;
};

/* The caller holds the one reference. */
void mr_lane_init(struct mr_lane *lane, const struct mr_lane_kind *kind, mr_executor *executor);

static inline void mr_lane_retain(struct mr_lane *lane)
{
    atomic_fetch_add(&lane->state, MR_LANE_REFERENCE);
}

static inline void mr_lane_release(struct mr_lane *lane)
{
    if (atomic_fetch_sub(&lane->state, MR_LANE_REFERENCE) == MR_LANE_REFERENCE)
        lane->kind->destroy(lane);
}

/*
 * Has the lane drained at least once more. Publish the work first, under a mutex or by a
 * sequentially consistent store. A caller that holds any lock must hold its wakes too.
 *
 * An inline wake falls back to the executor on a service thread, past a small nesting depth, and
 * after a few batches, so that no thread is borrowed without bound.
 */
void mr_lane_wake(struct mr_lane *lane, enum mr_wake how);

/* Wakes only an idle lane. Hold wakes; until they act, the caller may use the drain's fields. */
bool mr_lane_wake_if_idle(struct mr_lane *lane, enum mr_wake how);

/* For takeover.c: the two ends of a deferred lane. After false the lane is still the caller's. */
void mr_lane_drain_deferred(struct mr_task *task);
bool mr_lane_pass_to_executor(struct mr_task *task);

/* One thread's wakes. Visible only so that the two functions below can be inline. */
struct mr_wakes {
    unsigned holds;
    struct mr_task_queue held;   /* lanes that this thread has claimed and not yet acted on */
    struct mr_wake_frame *frame; /* the innermost */
};

extern MR_THREAD_LOCAL struct mr_wakes mr_wakes;

void mr_wakes_act(void);

/* Holds nest. The outermost release, made with no lock held, acts on the wakes. */
static inline void mr_wakes_hold(void)
{
    mr_wakes.holds++;
}

static inline void mr_wakes_release(void)
{
    if (--mr_wakes.holds == 0 && mr_wakes.held.first)
        mr_wakes_act();
}

__attribute__((cold)) void mr_wakes_release_keeping_error(void);

/* Releases, and returns `status` with mr_last_error as it was before any listener ran. */
static inline mr_status mr_wakes_release_with(mr_status status)
{
    if (status == MR_OK)
        mr_wakes_release();
    else
        mr_wakes_release_keeping_error();
    return status;
}

/* Call with no lock held before blocking: lanes that wait for this thread go to their executors. */
void mr_wakes_hand_off(void);

#endif
