#include "exec/fixture.h"

#include <string.h>
#include <unistd.h>

static atomic_int warnings;

Suite *test_suite(void)
{
    Suite *suite = suite_create("exec");
    add_executor_tests(suite);
    add_lane_tests(suite);
    add_pools_tests(suite);
    add_redelivery_tests(suite);
    add_timers_tests(suite);
    return suite;
}

mr_executor *executor_with(const char *options)
{
    mr_executor *executor = NULL;
    assert_ok(mr_executor_create("test", options, &executor));
    return executor;
}

int64_t figure(mr_executor *executor, const char *name)
{
    int64_t value = 0;
    assert_ok(mr_executor_statistic(executor, name, &value));
    return value;
}

void await_figure(mr_executor *executor, const char *name, int64_t value)
{
    while (figure(executor, name) != value)
        usleep(1000);
}

void wait_at_gate(void *argument)
{
    struct gate *gate = argument;
    latch_open(&gate->entered);
    latch_wait(&gate->released);
}

void occupy(mr_executor *executor, struct gate *gate, long count)
{
    long before = latch_count(&gate->entered);
    for (long i = 0; i < count; i++)
        assert_ok(mr_executor_try_submit(executor, wait_at_gate, gate));
    ck_assert(latch_wait_for(&gate->entered, before + count));
}

static void count_warning(mr_log_level level, const char *line, void *text)
{
    warnings += level == MR_LOG_WARNING && strstr(line, text);
}

void watch_log_for(const char *text)
{
    warnings = 0;
    mr_log_set_handler(MR_LOG_WARNING, count_warning, (void *)text);
}

int warnings_seen(void)
{
    return warnings;
}
