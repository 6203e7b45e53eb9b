/*
 * Timers in one heap, served by one thread that sleeps until the first is due. A timer does one
 * thing: it wakes a lane, on that lane's executor, and the drain looks at the clock to see what is
 * due. Times are milliseconds since 1970, because due times outlive a restart. Thread-safe; the
 * lock inside is innermost.
 */
#ifndef MR_EXEC_TIMERS_H
#define MR_EXEC_TIMERS_H

#include <stdint.h>

#include "base/clock.h"
#include "exec/lane.h"

struct mr_timers;

/* A node of a pairing heap, so that setting a timer cannot fail. Guarded by the timers' lock. */
struct mr_timer {
    struct mr_lane *lane;
    int64_t due; /* MR_NEVER while it is not set */
    struct mr_timer *child, *sibling, *previous;
};

mr_status mr_timers_create(const char *thread_name, struct mr_timers **out);

/*
 * Joins the thread, so it is not for a lane's `destroy`, which may run there. Timers may still be
 * set and cancelled, but none fires.
 */
void mr_timers_stop(struct mr_timers *timers);

/* Stops first if need be, and lets go of the lanes whose timers are still set. */
void mr_timers_destroy(struct mr_timers *timers);

int64_t mr_timers_now(const struct mr_timers *timers);

/* Several times cheaper, and up to a scheduler tick behind: for stamping messages. */
int64_t mr_timers_now_coarse(const struct mr_timers *timers);

/* Injects the clock: from here on it stands at `now` until the next call. What is due fires. */
void mr_timers_set_clock(struct mr_timers *timers, int64_t now);

void mr_timer_init(struct mr_timer *timer, struct mr_lane *lane);

/* Makes the timer fire no later than `due`. Until it fires, it holds a reference to its lane. */
void mr_timer_set(struct mr_timers *timers, struct mr_timer *timer, int64_t due);

/* The caller holds a reference of its own to the lane. */
void mr_timer_cancel(struct mr_timers *timers, struct mr_timer *timer);

#endif
