/* The four rules, and the life of an executor's threads. */

#include "exec/fixture.h"

static struct gate gate = GATE_INIT;
static atomic_long runs;

static void count_run(void *unused)
{
    (void)unused;
    runs++;
}

static void note_thread(void *thread)
{
    *(pthread_t *)thread = pthread_self();
}

static void submit_many(mr_executor *executor, int count)
{
    for (int i = 0; i < count; i++)
        assert_ok(mr_executor_try_submit(executor, count_run, NULL));
}

static void release_and_close(mr_executor *executor)
{
    latch_open(&gate.released);
    mr_executor_close(executor);
}

START_TEST(a_task_meets_the_four_rules_in_order)
{
    mr_executor *executor = executor_with("corePoolSize=2&maximumPoolSize=3&queueSize=2");
    ck_assert_int_eq(figure(executor, "threads"), 0);
    occupy(executor, &gate, 2);
    submit_many(executor, 2);
    ck_assert_int_eq(figure(executor, "threads"), 2);
    ck_assert_int_eq(figure(executor, "queued"), 2);
    occupy(executor, &gate, 1);
    ck_assert_int_eq(figure(executor, "active"), 3);

    pthread_t thread = 0;
    assert_ok(mr_executor_submit(executor, note_thread, &thread));
    ck_assert(pthread_equal(thread, pthread_self()));
    ck_assert_int_eq(figure(executor, "callerRuns"), 1);
    assert_status(mr_executor_try_submit(executor, count_run, NULL), MR_EFULL);
    ck_assert_int_eq(figure(executor, "refused"), 1);
    assert_status(mr_executor_await(executor, 1), MR_ETIMEDOUT);

    latch_open(&gate.released);
    assert_ok(mr_executor_await(executor, -1));
    ck_assert_int_eq(figure(executor, "completed"), 5);
    ck_assert_int_eq(runs, 2);
    mr_executor_close(executor);
}
END_TEST

START_TEST(minus_one_lifts_the_bound_on_threads)
{
    mr_executor *executor = executor_with("corePoolSize=0&maximumPoolSize=-1&queueSize=0");
    occupy(executor, &gate, 40);
    ck_assert_int_eq(figure(executor, "largestThreads"), 40);
    release_and_close(executor);
}
END_TEST

START_TEST(an_unbounded_queue_never_grows_the_pool_and_warns)
{
    watch_log_for("will not reach maximumPoolSize");
    mr_executor_close(executor_with("corePoolSize=4&maximumPoolSize=4&queueSize=-1"));
    ck_assert_int_eq(warnings_seen(), 0);
    mr_executor *executor = executor_with("corePoolSize=0&maximumPoolSize=4&queueSize=-1");
    ck_assert_int_eq(warnings_seen(), 1);

    occupy(executor, &gate, 1);
    submit_many(executor, 1000);
    ck_assert_int_eq(figure(executor, "threads"), 1);
    release_and_close(executor);
    ck_assert_int_eq(runs, 1000);
}
END_TEST

START_TEST(a_lone_caller_never_finds_the_idle_worker_busy)
{
    mr_executor *executor = executor_with("corePoolSize=1&maximumPoolSize=1&queueSize=0");
    for (int i = 0; i < 100000; i++) {
        mr_executor_submit(executor, count_run, NULL);
        mr_executor_await(executor, -1);
    }
    ck_assert_int_eq(figure(executor, "callerRuns"), 0);
    ck_assert_int_eq(figure(executor, "completed"), 100000);
    mr_executor_close(executor);
}
END_TEST

START_TEST(threads_above_the_core_end_after_their_keep_alive)
{
    mr_executor *executor = executor_with("corePoolSize=2&queueSize=0&keepAliveTime=5ms");
    occupy(executor, &gate, 6);
    latch_open(&gate.released);
    await_figure(executor, "threads", 2);

    assert_ok(mr_executor_configure(executor, "corePoolSize=0"));
    await_figure(executor, "threads", 0);
    submit_many(executor, 1);
    mr_executor_close(executor);
    ck_assert_int_eq(runs, 1);
}
END_TEST

START_TEST(the_most_recently_idle_worker_is_woken)
{
    mr_executor *executor = executor_with("corePoolSize=3");
    occupy(executor, &gate, 3);
    latch_open(&gate.released);
    pthread_t threads[20];
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        assert_ok(mr_executor_await(executor, -1));
        assert_ok(mr_executor_submit(executor, note_thread, &threads[i]));
    }
    mr_executor_close(executor);
    for (size_t i = 1; i < sizeof threads / sizeof *threads; i++)
        ck_assert(pthread_equal(threads[i], threads[0]));
}
END_TEST

static void note_name(void *name)
{
    pthread_getname_np(pthread_self(), name, MR_THREAD_NAME_SIZE);
}

START_TEST(a_long_name_is_cut_and_keeps_its_number)
{
    mr_executor *executor;
    char name[MR_THREAD_NAME_SIZE];
    assert_ok(mr_executor_create("component.billing", NULL, &executor));
    assert_ok(mr_executor_submit(executor, note_name, name));
    mr_executor_close(executor);
    ck_assert_str_eq(name, "component.bil-1");
}
END_TEST

START_TEST(growing_gives_queued_tasks_threads_and_shrinking_drops_none)
{
    mr_executor *executor = executor_with("corePoolSize=1&maximumPoolSize=1");
    for (int i = 0; i < 4; i++)
        assert_ok(mr_executor_submit(executor, wait_at_gate, &gate));
    assert_ok(mr_executor_configure(executor, "corePoolSize=4"));
    ck_assert(latch_wait_for(&gate.entered, 4));

    submit_many(executor, 100);
    assert_ok(mr_executor_configure(executor, "maximumPoolSize=1&queueSize=1"));
    ck_assert_int_eq(figure(executor, "corePoolSize"), 1);
    latch_open(&gate.released);
    assert_ok(mr_executor_await(executor, -1));
    ck_assert_int_eq(runs, 100);
    await_figure(executor, "threads", 1);
    mr_executor_close(executor);
}
END_TEST

START_TEST(a_bad_option_changes_nothing)
{
    static const char *const bad[] = {"queueSize=1&corePoolSiz=2", "queueSize=1&corePoolSize=-2",
                                      "queueSize", "corePoolSize=3&maximumPoolSize=2"};
    mr_executor *executor = executor_with(NULL);
    assert_status(mr_executor_configure(executor, bad[_i]), MR_EINVAL);
    ck_assert_int_eq(figure(executor, "corePoolSize"), 8);
    ck_assert_int_eq(figure(executor, "maximumPoolSize"), 32);
    ck_assert_int_eq(figure(executor, "queueSize"), 256);
    ck_assert_int_eq(figure(executor, "keepAliveTime"), 60000);
    mr_executor_close(executor);
}
END_TEST

START_TEST(a_shut_down_executor_refuses)
{
    mr_executor *executor = executor_with(NULL);
    submit_many(executor, 50);
    mr_executor_shutdown(executor);
    ck_assert_int_eq(runs, 50);
    ck_assert_int_eq(figure(executor, "threads"), 0);
    assert_status(mr_executor_submit(executor, count_run, NULL), MR_ECLOSED);
    mr_executor_close(executor);
}
END_TEST

static mr_status own_await;

static void close_own_executor(void *executor)
{
    wait_at_gate(&gate);
    own_await = mr_executor_await(executor, -1);
    mr_executor_close(executor);
}

static void open_latch(void *latch)
{
    latch_open(latch);
}

START_TEST(a_task_may_close_its_own_executor)
{
    static struct latch finished = LATCH_INIT;
    mr_executor *executor = executor_with("maximumPoolSize=1");
    assert_ok(mr_executor_submit(executor, close_own_executor, executor));
    assert_ok(mr_executor_submit(executor, open_latch, &finished));
    latch_open(&gate.released);
    ck_assert(latch_wait(&finished));
    ck_assert_int_eq(own_await, MR_EDEADLOCK);
}
END_TEST

START_TEST(a_runner_reports_how_many_tasks_start_at_once)
{
    mr_executor *executor = executor_with("corePoolSize=1&maximumPoolSize=2");
    ck_assert_uint_eq(mr_executor_capacity(executor), 1);
    assert_ok(mr_executor_configure(executor, "queueSize=0"));
    ck_assert_uint_eq(mr_executor_capacity(executor), 2);
    occupy(executor, &gate, 2);
    assert_status(mr_executor_run_job(executor, count_run, NULL), MR_EFULL);
    release_and_close(executor);
}
END_TEST

void add_executor_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "executor");
    tcase_add_test(tests, a_task_meets_the_four_rules_in_order);
    tcase_add_test(tests, minus_one_lifts_the_bound_on_threads);
    tcase_add_test(tests, an_unbounded_queue_never_grows_the_pool_and_warns);
    tcase_add_test(tests, a_lone_caller_never_finds_the_idle_worker_busy);
    tcase_add_test(tests, threads_above_the_core_end_after_their_keep_alive);
    tcase_add_test(tests, the_most_recently_idle_worker_is_woken);
    tcase_add_test(tests, a_long_name_is_cut_and_keeps_its_number);
    tcase_add_test(tests, growing_gives_queued_tasks_threads_and_shrinking_drops_none);
    tcase_add_loop_test(tests, a_bad_option_changes_nothing, 0, 4);
    tcase_add_test(tests, a_shut_down_executor_refuses);
    tcase_add_test(tests, a_task_may_close_its_own_executor);
    tcase_add_test(tests, a_runner_reports_how_many_tasks_start_at_once);
}
