/* The system's clocks. Times and durations are milliseconds unless their name says otherwise. */
#ifndef MR_BASE_CLOCK_H
#define MR_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MR_NEVER INT64_MAX

static inline int64_t mr_clock_read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline int64_t mr_clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Since 1970. */
static inline int64_t mr_wall_ms(void)
{
    return mr_clock_read_ms(CLOCK_REALTIME);
}

/* Never steps, so it suits time-outs. */
static inline int64_t mr_steady_ms(void)
{
    return mr_clock_read_ms(CLOCK_MONOTONIC);
}

/* Adds a non-negative delay, stopping at MR_NEVER. */
static inline int64_t mr_time_after(int64_t time, int64_t delay)
{
    return delay > MR_NEVER - time ? MR_NEVER : time + delay;
}

/* The end of a time-out that starts now, on mr_steady_ms's clock. A negative one never ends. */
static inline int64_t mr_deadline_after(int64_t timeout)
{
    return timeout < 0 ? MR_NEVER : mr_time_after(mr_steady_ms(), timeout);
}

/* Moves a non-negative time to a clock that is `offset` ahead. MR_NEVER stays what it is. */
static inline int64_t mr_time_shift(int64_t time, int64_t offset)
{
    return time == MR_NEVER || offset > MR_NEVER - time ? MR_NEVER : time + offset;
}

static inline struct timespec mr_timespec_of(int64_t time)
{
    return (struct timespec){.tv_sec = time / 1000, .tv_nsec = time % 1000 * 1000000};
}

static inline int64_t mr_time_earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

#endif
