/*
 * Times a session's listener calls against inlineBudget, and so decides whether they run inline. A
 * slow call moves the session to its own thread. It moves back once its calls have been quick for a
 * while, and that while grows if it keeps moving.
 *
 * Two readings of the exact clock cost half as much as a delivery. So a thread times only its first
 * calls in each tick of the coarse clock exactly, and the rest by the coarse clock. Slow calls soon
 * reach the next tick, and one that spans two ticks is known to be slow.
 */
#ifndef MR_EXEC_BUDGET_H
#define MR_EXEC_BUDGET_H

#include "exec/timers.h"

struct mr_budget {
    /* Fixed. Times here are nanoseconds. */
    int64_t limit;
    const struct mr_timers *timers;

    /* Written by whoever runs the calls, and read by anyone. */
    _Atomic uint64_t moves;        /* odd while the calls belong on the session's own thread */
    _Atomic int64_t slow_call;     /* how long the last slow call took */
    _Atomic int64_t running_since; /* the tick in which the present call began, or 0 */

    /* These belong to whoever runs the calls. */
    bool is_always_exact; /* it has moved, or the clock is injected */
    int64_t slow_at, returned_at;
    int64_t hold; /* how long after `slow_at` it may return */
};

/* One call's beginning. */
struct mr_stopwatch {
    int64_t tick;
    int64_t start; /* MR_NEVER if the call is not timed exactly */
};

/* One thread's state. Visible only so that the functions below can be inline. */
struct mr_timing {
    int64_t tick;
    unsigned exact_calls_left; /* in that tick */
    int64_t stamp;  /* of a message from that tick, once the exact calls are used up; or 0 */
    unsigned depth; /* of calls within calls */
};

extern MR_THREAD_LOCAL struct mr_timing mr_timing;

void mr_budget_init(struct mr_budget *budget, int64_t limit_us, const struct mr_timers *timers);

static inline bool mr_budget_has_moved(const struct mr_budget *budget)
{
    return atomic_load_explicit(&budget->moves, memory_order_relaxed) % 2;
}

/* How long the present call has run at least, if that is past the limit; or else 0. */
int64_t mr_budget_overrun(const struct mr_budget *budget);

struct mr_stopwatch mr_budget_read_start(struct mr_budget *budget, int64_t stamp);
void mr_budget_judge(struct mr_budget *budget, struct mr_stopwatch watch);

/*
 * `stamp` is the message's timestamp if that was taken from a coarse clock just now, and otherwise
 * MR_NEVER. While it repeats, the tick has not changed, which saves a reading.
 */
static inline struct mr_stopwatch mr_budget_start(struct mr_budget *budget, int64_t stamp)
{
    struct mr_stopwatch watch = {mr_timing.tick, MR_NEVER};
    if (stamp != mr_timing.stamp || budget->is_always_exact)
        watch = mr_budget_read_start(budget, stamp);
    mr_timing.depth++;
    atomic_store_explicit(&budget->running_since, watch.tick, memory_order_relaxed);
    return watch;
}

static inline void mr_budget_stop(struct mr_budget *budget, struct mr_stopwatch watch)
{
    mr_timing.depth--;
    atomic_store_explicit(&budget->running_since, 0, memory_order_relaxed);
    if (watch.start != MR_NEVER || mr_clock_read_ns(CLOCK_MONOTONIC_COARSE) != watch.tick)
        mr_budget_judge(budget, watch);
}

#endif
