/*
 * Timers in one heap, served by one thread that sleeps until the first is due. A timer does one
 * thing: it wakes a lane, on that lane's executor, and the drain looks at the clock to see what is
 * due. Thread-safe; the lock inside is innermost.
 *
 * Timers follow a steady clock, which starts at the wall clock's reading and then never steps, so
 * setting the system's time neither cuts a wait short nor stretches it. The wall clock is only for
 * times that others read or that outlive the process: timestamps, expiry and stored due times.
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
 * Joins the thread, so a lane's `destroy`, which may run there, must not call it. Timers may still
 * be set and cancelled, but none fires.
 */
void mr_timers_stop(struct mr_timers *timers);

/* Stops first if need be, and releases the lanes whose timers are still set. */
void mr_timers_destroy(struct mr_timers *timers);

/* The steady clock and the wall clock, in milliseconds. */
int64_t mr_timers_now(const struct mr_timers *timers);
int64_t mr_timers_wall(const struct mr_timers *timers);

/* Several times cheaper, and up to a scheduler tick behind: for stamping messages. */
int64_t mr_timers_now_coarse(const struct mr_timers *timers);
int64_t mr_timers_wall_coarse(const struct mr_timers *timers);

/* How far the wall clock is ahead of the steady one: the sum of its steps since the start. */
int64_t mr_timers_skew(const struct mr_timers *timers);

/* The steady clock's reading at a time of the wall clock, unless that steps meanwhile. */
int64_t mr_timers_from_wall(const struct mr_timers *timers, int64_t time);

/* Injects both clocks: from here on they stand at `now` until the next call. What is due fires. */
void mr_timers_set_clock(struct mr_timers *timers, int64_t now);
bool mr_timers_are_injected(const struct mr_timers *timers);

/* Puts the injected wall clock that far ahead of the injected steady clock. */
void mr_timers_set_skew(struct mr_timers *timers, int64_t skew);

void mr_timer_init(struct mr_timer *timer, struct mr_lane *lane);

/* Makes the timer fire by `due`, on the steady clock. Until then it retains its lane. */
void mr_timer_set(struct mr_timers *timers, struct mr_timer *timer, int64_t due);

/* The caller holds a reference of its own to the lane. */
void mr_timer_cancel(struct mr_timers *timers, struct mr_timer *timer);

#endif
