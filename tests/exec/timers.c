/* Timers fire in order, never early, and give their references back. */
#include "exec/timers.h"

#include <stdlib.h>

#include "exec/fixture.h"

enum {
    ALARMS = 5000,
    SPAN = 100000
};

struct alarm {
    struct mr_lane lane;
    struct mr_timer timer;
    int64_t due; /* what the timer should hold */
};

static struct alarm alarms[ALARMS];
static struct mr_timers *timers;
static mr_executor *executor;
static struct latch fired = LATCH_INIT;
static int64_t latest; /* this and the next: the executor's one thread's */
static int wrongly_fired;
static atomic_int destroyed;

static enum mr_drained ring(struct mr_lane *lane, bool borrowed)
{
    const struct alarm *alarm = mr_container_of(lane, struct alarm, lane);
    wrongly_fired += borrowed || alarm->due < latest || alarm->due > mr_timers_now(timers);
    latest = alarm->due;
    latch_open(&fired);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    (void)lane;
    destroyed++;
}

static void set_up(void)
{
    static const struct mr_lane_kind kind = {ring, destroy, false};
    assert_ok(mr_timers_create("timers", &timers));
    assert_ok(mr_executor_open_single("alarms", &executor));
    for (size_t i = 0; i < ALARMS; i++) {
        mr_lane_init(&alarms[i].lane, &kind, executor);
        mr_timer_init(&alarms[i].timer, &alarms[i].lane);
        alarms[i].due = MR_NEVER;
    }
}

static void tear_down(void)
{
    mr_timers_stop(timers);
    mr_executor_close(executor);
    for (size_t i = 0; i < ALARMS; i++)
        mr_lane_release(&alarms[i].lane);
    mr_timers_destroy(timers);
    ck_assert_int_eq(wrongly_fired, 0);
    ck_assert_int_eq(destroyed, ALARMS);
}

static void set(struct alarm *alarm, int64_t due)
{
    if (due < alarm->due)
        alarm->due = due;
    mr_timer_set(timers, &alarm->timer, due);
}

START_TEST(an_earlier_timer_ends_the_sleep_on_the_real_clock)
{
    set(&alarms[0], MR_NEVER - 1);
    set(&alarms[1], mr_timers_now(timers) + 5);
    ck_assert(latch_wait(&fired));
}
END_TEST

START_TEST(random_sets_and_cancels_fire_in_order)
{
    unsigned seed = 1;
    mr_timers_set_clock(timers, 0);
    for (int i = 0; i < 4 * ALARMS; i++) {
        struct alarm *alarm = &alarms[rand_r(&seed) % ALARMS];
        if (rand_r(&seed) % 4) {
            set(alarm, 1 + rand_r(&seed) % SPAN);
        } else {
            mr_timer_cancel(timers, &alarm->timer);
            alarm->due = MR_NEVER;
        }
    }
    for (int64_t now = 0; now < SPAN; now += SPAN / 10) {
        long due = 0;
        for (size_t i = 0; i < ALARMS; i++)
            due += alarms[i].due <= now;
        mr_timers_set_clock(timers, now);
        ck_assert(latch_wait_for(&fired, due));
        ck_assert_int_eq(latch_count(&fired), due);
    }
}
END_TEST

void add_timers_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "timers");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_earlier_timer_ends_the_sleep_on_the_real_clock);
    tcase_add_test(tests, random_sets_and_cancels_fire_in_order);
}
