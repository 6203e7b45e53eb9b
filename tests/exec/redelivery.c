/* What each strategy answers, and what becomes of a strange answer or a missing strategy. */
#include "exec/redelivery.h"

#include <limits.h>
#include <stdio.h>

#include "exec/fixture.h"

enum {
    GAVE_UP = -1,
    DAY = 86400000
};

static struct mr_retry_options options = {.delay = 100, .maximum_delay = DAY, .factor = 3};
static mr_executor *pool;

static void set_up(void)
{
    pool = executor_with("corePoolSize=2");
}

static void tear_down(void)
{
    mr_executor_close(pool);
}

static int64_t delay_of(const char *strategy, unsigned attempt, uint64_t outstanding)
{
    int64_t delay;
    snprintf(options.strategy, sizeof options.strategy, "%s", strategy);
    return mr_redelivery_delay(&options, attempt, outstanding, pool, &delay) ? delay : GAVE_UP;
}

START_TEST(the_built_in_strategies_follow_their_formulas_up_to_the_cap)
{
    ck_assert_int_eq(delay_of("default", 1, 0), 5000);
    ck_assert_int_eq(delay_of("default", 4, 0), 625000);
    ck_assert_int_eq(delay_of("default", UINT_MAX, 0), DAY);
    ck_assert_int_eq(delay_of("fixed", 9, 0), 100);
    ck_assert_int_eq(delay_of("exponential", 1, 0), 100);
    ck_assert_int_eq(delay_of("exponential", 3, 0), 900);
    ck_assert_int_eq(delay_of("exponential", UINT_MAX, 0), DAY);
    options.delay = 0;
    ck_assert_int_eq(delay_of("exponential", UINT_MAX, 0), 0);
}
END_TEST

START_TEST(jitter_spreads_both_ways_within_its_share)
{
    options.jitter = 0.5;
    int shorter = 0, longer = 0;
    for (int i = 0; i < 200; i++) {
        int64_t delay = delay_of("exponential", 1, 0);
        ck_assert(delay >= 50 && delay <= 150);
        shorter += delay < 100;
        longer += delay > 100;
    }
    ck_assert(shorter > 0 && longer > 0);
}
END_TEST

START_TEST(load_aware_grows_with_backlog_and_load)
{
    static struct gate gate = GATE_INIT;
    ck_assert_int_eq(delay_of("loadAware", 1, 0), 100);
    ck_assert_int_eq(delay_of("loadAware", 1, 2000), 300);
    occupy(pool, &gate, 2);
    ck_assert_int_eq(delay_of("loadAware", 1, 2000), 600);
    ck_assert_int_eq(delay_of("loadAware", 1, UINT64_MAX), DAY);
    latch_open(&gate.released);
}
END_TEST

static bool answer(const mr_retry *retry, void *context, int64_t *delay)
{
    int64_t core = 0;
    mr_retry_pool_statistic(retry, "corePoolSize", &core);
    *delay = *(int64_t *)context;
    return mr_retry_attempt(retry) <= core;
}

START_TEST(a_registered_strategy_may_give_up_and_its_answer_is_clamped)
{
    static int64_t reply = INT64_MAX;
    ck_assert_int_eq(delay_of("mine", 1, 0), 5000);
    assert_ok(mr_redelivery_register("mine", answer, &reply));
    assert_status(mr_redelivery_register("mine", answer, NULL), MR_EBUSY);
    assert_status(mr_redelivery_register("fixed", answer, NULL), MR_EBUSY);
    ck_assert_int_eq(delay_of("mine", 1, 0), DAY);
    options.maximum_delay = INT64_MAX;
    ck_assert_int_eq(delay_of("mine", 1, 0), MR_MAXIMUM_DELAY);
    reply = INT64_MIN;
    ck_assert_int_eq(delay_of("mine", 2, 0), 0);
    ck_assert_int_eq(delay_of("mine", 3, 0), GAVE_UP);
}
END_TEST

START_TEST(a_missing_strategy_warns_once_and_falls_back)
{
    const char *name = _i ? "./no/such/plugin.so" : "noSuchStrategy";
    watch_log_for(name);
    ck_assert_int_eq(delay_of(name, 1, 0), 5000);
    ck_assert_int_eq(delay_of(name, 2, 0), 25000);
    ck_assert_int_eq(warnings_seen(), 1);
}
END_TEST

START_TEST(the_example_plug_in_loads_and_runs)
{
    static const char path[] = "examples/retry_plugin.so"; /* tests run in the build folder */
    ck_assert_int_eq(delay_of(path, 4, 0), 400);
    ck_assert_int_eq(delay_of(path, 4, 200000), GAVE_UP);
}
END_TEST

void add_redelivery_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "redelivery");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_built_in_strategies_follow_their_formulas_up_to_the_cap);
    tcase_add_test(tests, jitter_spreads_both_ways_within_its_share);
    tcase_add_test(tests, load_aware_grows_with_backlog_and_load);
    tcase_add_test(tests, a_registered_strategy_may_give_up_and_its_answer_is_clamped);
    tcase_add_loop_test(tests, a_missing_strategy_warns_once_and_falls_back, 0, 2);
    tcase_add_test(tests, the_example_plug_in_loads_and_runs);
}
