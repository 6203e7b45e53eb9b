#include "exec/budget.h"

#include <sys/resource.h>

#define MS INT64_C(1000000)

#define SHORTEST_HOLD (50 * MS)
#define LONGEST_HOLD  (1600 * MS)
#define CALM          (2000 * MS) /* each such time inline undoes one doubling of the hold */

enum {
    EXACT_CALLS_PER_TICK = 256
};

/* What the system has counted for a thread. */
struct usage {
    int64_t at, processor_time;
    long sleeps, preemptions;
};

MR_THREAD_LOCAL struct mr_timing mr_timing;
static MR_THREAD_LOCAL struct usage usage_at_tick;

static struct usage read_usage(void)
{
    struct rusage counts = {0};
    getrusage(RUSAGE_THREAD, &counts);
    int64_t processor_time = mr_clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    return (struct usage){mr_clock_read_ns(CLOCK_MONOTONIC), processor_time, counts.ru_nvcsw,
                          counts.ru_nivcsw};
}

static int64_t read_clock(const struct mr_budget *budget)
{
    return mr_timers_are_injected(budget->timers) ? mr_timers_now(budget->timers) * MS
                                                  : mr_clock_read_ns(CLOCK_MONOTONIC);
}

void mr_budget_init(struct mr_budget *budget, int64_t limit_us, const struct mr_timers *timers)
{
    *budget =
        (struct mr_budget){.limit = limit_us * 1000, .timers = timers, .is_always_exact = true};
}

struct mr_stopwatch mr_budget_read_start(struct mr_budget *budget, int64_t stamp)
{
    int64_t tick = mr_clock_read_ns(CLOCK_MONOTONIC_COARSE);
    if (tick == mr_timing.tick && mr_timing.exact_calls_left == 0 && !budget->is_always_exact) {
        /* A sender may have set a timestamp of its own. */
        bool is_current = stamp != MR_NEVER && stamp == mr_clock_read_ms(CLOCK_REALTIME_COARSE);
        mr_timing.stamp = is_current ? stamp : 0;
        return (struct mr_stopwatch){tick, MR_NEVER};
    }
    mr_timing.stamp = 0;
    if (tick != mr_timing.tick && mr_timing.depth == 0) {
        mr_timing.tick = tick;
        mr_timing.exact_calls_left = EXACT_CALLS_PER_TICK;
        usage_at_tick = read_usage();
    }
    if (mr_timing.exact_calls_left > 0)
        mr_timing.exact_calls_left--;
    return (struct mr_stopwatch){tick, read_clock(budget)};
}

/* The least that a call can have taken, given the tick in which it began. */
static int64_t least_time_since(int64_t tick)
{
    struct timespec length = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &length);
    int64_t passed = mr_clock_read_ns(CLOCK_MONOTONIC_COARSE) - tick;
    return passed < length.tv_nsec * 3 / 2 ? 0 : passed - length.tv_nsec;
}

int64_t mr_budget_overrun(const struct mr_budget *budget)
{
    int64_t since = budget->running_since, took = since ? least_time_since(since) : 0;
    return took > budget->limit ? took : 0;
}

/* Whether a call overran only because the system ran other threads, which no move would cure. */
static bool was_only_preempted(const struct mr_budget *budget, int64_t took)
{
    if (mr_timers_are_injected(budget->timers))
        return false;
    struct usage before = usage_at_tick, now = read_usage();
    int64_t before_call = now.at - took - before.at;
    return now.preemptions > before.preemptions && now.sleeps == before.sleeps &&
           now.processor_time - before.processor_time - before_call <= budget->limit;
}

static int64_t next_hold(const struct mr_budget *budget, int64_t now)
{
    int64_t hold = 2 * budget->hold;
    for (int64_t calm = now - budget->returned_at; calm >= CALM && hold > 0; calm -= CALM)
        hold /= 2;
    if (hold < SHORTEST_HOLD)
        return SHORTEST_HOLD;
    return hold < LONGEST_HOLD ? hold : LONGEST_HOLD;
}

void mr_budget_judge(struct mr_budget *budget, struct mr_stopwatch watch)
{
    mr_timing.stamp = 0;
    int64_t now = read_clock(budget);
    int64_t took = watch.start == MR_NEVER ? least_time_since(watch.tick) : now - watch.start;
    bool has_moved = mr_budget_has_moved(budget);
    if (took > budget->limit && !was_only_preempted(budget, took)) {
        budget->slow_at = now;
        budget->slow_call = took;
        if (!has_moved) {
            budget->hold = next_hold(budget, now);
            budget->moves++;
        }
    } else if (has_moved && now - budget->slow_at >= budget->hold) {
        budget->returned_at = now;
        budget->moves++;
    }
    budget->is_always_exact = mr_budget_has_moved(budget) || mr_timers_are_injected(budget->timers);
}
