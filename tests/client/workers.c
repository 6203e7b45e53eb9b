/* Sessions whose listeners run on a pool: how much they hold, how they back off, how they close. */
#include "client/fixture.h"

enum {
    CAPACITY = 4
};

START_TEST(a_worker_runs_and_holds_as_many_as_it_has_threads)
{
    static struct recorder first = RECORDER(.block_from = 1), second = RECORDER();
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    send_numbers(session, QUEUE, 0, 20);
    assert_ok(mr_session_set_threads(session, CAPACITY));
    assert_ok(mr_listen(session, QUEUE, record, &first, NULL));
    ck_assert(latch_wait_for(&first.entered, CAPACITY));
    ck_assert_uint_eq(report_on(QUEUE).in_flight, CAPACITY);

    assert_ok(mr_listen(session_in(_i, MR_ACK_AUTO), QUEUE, record, &second, NULL));
    eventually(report_on(QUEUE).counts.consumed == 20 - CAPACITY);
    ck_assert_int_eq(first.calls, CAPACITY);
    latch_open(&first.release);
    eventually(report_on(QUEUE).counts.consumed == 20);
}
END_TEST

START_TEST(sessions_share_an_executor_which_outlives_them)
{
    static struct recorder recorder = RECORDER();
    mr_executor *executor;
    assert_ok(
        mr_executor_create("shared", "corePoolSize=2&maximumPoolSize=2&queueSize=0", &executor));
    mr_connection *connection = disown(connect_in(_i));
    const char *const queues[] = {QUEUE, OTHER_QUEUE};
    for (int i = 0; i < 2; i++) {
        mr_session *session = session_on(connection, MR_ACK_AUTO);
        assert_ok(mr_session_set_executor(session, executor));
        assert_ok(mr_session_set_backoff(session, 1, 2, 4));
        assert_ok(mr_listen(session, queues[i], record, &recorder, NULL));
        assert_status(mr_session_set_threads(session, 1), MR_EINVAL);
        send_numbers(session, queues[i], 0, 50);
    }
    ck_assert(latch_wait_for(&recorder.entered, 100));
    mr_connection_close(connection);
    ck_assert_int_eq(recorder.calls, 100);

    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_session_set_executor(session, executor));
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    send_numbers(session, QUEUE, 0, 1);
    ck_assert(latch_wait_for(&recorder.entered, 101));
    mr_session_close(session);
    mr_executor_close(executor);
}
END_TEST

/* A pool that takes as many tasks as it is allowed, and leaves running them to the test. */
static struct {
    atomic_int allowed;
    int taken;
    mr_task_fn *tasks[MOST_RECORDS];
    void *arguments[MOST_RECORDS];
    struct latch accepted, refused;
    unsigned streaks[MOST_RECORDS];
    struct latch paused;
} manual = {.accepted = LATCH_INIT, .refused = LATCH_INIT, .paused = LATCH_INIT};

static mr_status manual_submit(void *context, mr_task_fn *task, void *argument)
{
    (void)context;
    if (manual.taken >= manual.allowed) {
        latch_open(&manual.refused);
        return MR_EFULL;
    }
    manual.tasks[manual.taken] = task;
    manual.arguments[manual.taken++] = argument;
    latch_open(&manual.accepted);
    return MR_OK;
}

static atomic_size_t manual_room = CAPACITY;

static size_t manual_capacity(void *context)
{
    (void)context;
    return manual_room;
}

static void run_task(int index)
{
    ck_assert(latch_wait_for(&manual.accepted, index + 1));
    manual.tasks[index](manual.arguments[index]);
}

static int64_t pause_an_hour(unsigned refusals, void *context)
{
    (void)context;
    manual.streaks[latch_count(&manual.paused)] = refusals;
    latch_open(&manual.paused);
    return 3600000;
}

static struct recorder handled = RECORDER();

/* On a stopped clock, with that many messages waiting. */
static mr_session *manual_worker(int mode, int allowed, int messages)
{
    advance_clock(0);
    manual.allowed = allowed;
    mr_session *session = session_in(mode, MR_ACK_AUTO);
    assert_ok(mr_session_set_runner(session, manual_submit, manual_capacity, NULL));
    assert_ok(mr_session_set_backoff_strategy(session, pause_an_hour, NULL));
    send_numbers(session, QUEUE, 0, messages);
    assert_ok(mr_listen(session, QUEUE, record, &handled, NULL));
    return session;
}

START_TEST(a_finished_handler_ends_the_pause_at_once)
{
    manual_worker(_i, 1, 2);
    ck_assert(latch_wait(&manual.paused));
    manual.allowed = 2;
    run_task(0);
    run_task(1);
    eventually(report_on(QUEUE).counts.consumed == 2);
    ck_assert_int_eq(latch_count(&manual.paused), 1);
}
END_TEST

START_TEST(a_worker_that_is_refused_again_gives_back_and_resumes_later)
{
    manual_worker(_i, 0, 3);
    ck_assert(latch_wait(&manual.paused));
    eventually(report_on(QUEUE).in_flight == 3);
    ck_assert_int_eq(latch_count(&manual.refused), 1);

    advance_clock(3600000);
    eventually(report_on(QUEUE).depth == 3);
    ck_assert_int_eq(latch_count(&manual.paused), 2);
    ck_assert(manual.streaks[0] == 1 && manual.streaks[1] == 2);

    manual.allowed = 3;
    advance_clock(3600000);
    for (int i = 0; i < 3; i++) {
        run_task(i);
        ck_assert_int_eq(handled.numbers[i], i);
        ck_assert_uint_eq(handled.counts[i], 1);
    }
}
END_TEST

START_TEST(an_idle_worker_never_backs_off)
{
    mr_session *session = manual_worker(_i, 2, 1);
    run_task(0);
    advance_clock(86400000);
    send_numbers(session, QUEUE, 1, 1);
    run_task(1);
    ck_assert_int_eq(latch_count(&manual.paused), 0);
}
END_TEST

START_TEST(close_returns_jobs_that_have_not_started)
{
    mr_session *session = manual_worker(_i, 3, 3);
    ck_assert(latch_wait_for(&manual.accepted, 3));
    run_task(0);
    mr_session_close(session);
    run_task(1);
    run_task(2);
    ck_assert_int_eq(handled.calls, 1);

    mr_consumer *successor = consumer_on(session_in(_i, MR_ACK_AUTO), QUEUE);
    expect_delivery(successor, 1, 1);
    expect_delivery(successor, 2, 1);
}
END_TEST

START_TEST(a_capacity_of_0_takes_nothing_until_it_grows)
{
    manual_room = 0;
    manual_worker(_i, 2, 2);
    mr_consumer *other = consumer_on(session_in(_i, MR_ACK_AUTO), QUEUE "?prefetchSize=0");
    eventually(report_on(QUEUE).depth == 2);
    expect_delivery(other, 0, 1);
    ck_assert_int_eq(latch_count(&manual.accepted), 0);
    manual_room = 1;
    eventually((advance_clock(1000), latch_count(&manual.accepted) == 1));
    run_task(0);
    ck_assert_int_eq(handled.numbers[0], 1);
}
END_TEST

/* The clock is stopped, so no timer can be what notices. */
START_TEST(a_busy_worker_follows_a_resize)
{
    static struct recorder recorder = RECORDER(.block_from = 1);
    advance_clock(0);
    mr_executor *executor;
    assert_ok(mr_executor_create("jobs", "corePoolSize=2", &executor));
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_session_set_executor(session, executor));
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    send_numbers(session, QUEUE, 0, 20);
    ck_assert(latch_wait_for(&recorder.entered, 2));
    assert_ok(mr_executor_configure(executor, "corePoolSize=8"));
    ck_assert(latch_wait_for(&recorder.entered, 8));
    latch_open(&recorder.release);
    mr_session_close(session);
    mr_executor_close(executor);
}
END_TEST

enum {
    GROUP_SIZE = 50
};

static struct {
    struct latch started, finished;
    atomic_int inside[CAPACITY], next[CAPACITY], faults;
} groups = {.started = LATCH_INIT, .finished = LATCH_INIT};

/* Each group's first message waits for every other group's, so they must run side by side. */
static mr_status run_in_group(mr_message *message, void *context)
{
    (void)context;
    int group = number_in(message) / GROUP_SIZE, place = number_in(message) % GROUP_SIZE;
    groups.faults += groups.inside[group]++ != 0 || groups.next[group]++ != place;
    if (place == 0) {
        latch_open(&groups.started);
        groups.faults += !latch_wait_for(&groups.started, CAPACITY);
    }
    groups.inside[group]--;
    latch_open(&groups.finished);
    return MR_OK;
}

START_TEST(a_group_runs_in_order_beside_other_groups)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_session_set_threads(session, CAPACITY));
    assert_ok(mr_listen(session, QUEUE, run_in_group, NULL, NULL));
    for (int i = 0; i < CAPACITY * GROUP_SIZE; i++) {
        int group = i / GROUP_SIZE; /* one group after another, so the first fills the prefetch */
        mr_message *message = message_with(i);
        assert_ok(
            mr_message_set_header(message, MR_HEADER_GROUP_ID, (char[]){(char)('a' + group), 0}));
        assert_ok(mr_send(session, QUEUE, message));
        mr_message_release(message);
    }
    ck_assert(latch_wait_for(&groups.finished, (long)CAPACITY * GROUP_SIZE));
    ck_assert_int_eq(groups.faults, 0);
}
END_TEST

static mr_status close_session(void *session)
{
    mr_session_close(session);
    return MR_OK;
}

START_TEST(close_waits_for_running_handlers)
{
    static struct recorder recorder = RECORDER(.block_from = 1);
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_session_set_threads(session, CAPACITY));
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    send_numbers(session, QUEUE, 0, 10);
    ck_assert(latch_wait_for(&recorder.entered, CAPACITY));

    struct background closing;
    background_start(&closing, close_session, session);
    eventually(send_number(session, "/topic/probe", 0) == MR_ECLOSED);
    ck_assert(!closing.done);
    latch_open(&recorder.release);
    background_join(&closing);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, CAPACITY);
    ck_assert_uint_eq(report_on(QUEUE).depth, 10 - CAPACITY);
}
END_TEST

static struct latch too_late = LATCH_INIT;

static void hear_stale(mr_event event, mr_status status, const char *reason, void *context)
{
    (void)reason, (void)context;
    if (event == MR_EVENT_ERROR && status == MR_ESTALE)
        latch_open(&too_late);
}

START_TEST(a_stuck_handlers_job_goes_to_another_worker)
{
    static struct recorder stuck = RECORDER(.block_from = 1);
    set_queues("lockDuration", "30s");
    advance_clock(0);
    mr_connection *connection = connect_in(_i);
    mr_connection_set_handler(connection, hear_stale, NULL);
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    assert_ok(mr_session_set_threads(session, 1));
    assert_ok(mr_listen(session, QUEUE, record, &stuck, NULL));
    send_numbers(session, QUEUE, 0, 1);
    ck_assert(latch_wait(&stuck.entered));

    mr_consumer *other = consumer_on(session_in(_i, MR_ACK_INDIVIDUAL), QUEUE);
    advance_clock(30000);
    eventually(report_on(QUEUE).delayed == 1);
    advance_clock(5000);
    mr_message *message = expect_number(other, 0);
    latch_open(&stuck.release);
    ck_assert(latch_wait(&too_late));
    assert_ok(mr_acknowledge(message));
    mr_message_release(message);
}
END_TEST

static bool send_alert(const mr_retry *retry, void *session, int64_t *delay)
{
    *delay = 0;
    mr_message *alert = message_with((int)mr_retry_attempt(retry));
    bool sent = mr_send_confirmed(session, OTHER_QUEUE, alert) == MR_OK;
    mr_message_release(alert);
    return sent && mr_retry_attempt(retry) < 2;
}

START_TEST(a_strategy_may_send_on_the_connection_whose_listener_failed)
{
    set_queues("redeliveryStrategy", "alerting");
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_redelivery_register("alerting", send_alert, session));
    static struct recorder failing = RECORDER(.result = MR_EFAILED);
    assert_ok(mr_listen(session, QUEUE, record, &failing, NULL));
    send_numbers(session, QUEUE, 0, 1);

    mr_session *watching = session_in(ISOLATED, MR_ACK_AUTO);
    mr_consumer *alerts = consumer_on(watching, OTHER_QUEUE);
    expect_delivery(alerts, 1, 1);
    expect_delivery(alerts, 2, 1);
    expect_delivery(consumer_on(watching, DEAD_LETTERS), 0, 1);
}
END_TEST

void add_worker_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "workers");
    tcase_add_loop_test(tcase, a_worker_runs_and_holds_as_many_as_it_has_threads, 0, MODES);
    tcase_add_loop_test(tcase, sessions_share_an_executor_which_outlives_them, 0, 2);
    tcase_add_loop_test(tcase, a_finished_handler_ends_the_pause_at_once, 0, 2);
    tcase_add_loop_test(tcase, a_worker_that_is_refused_again_gives_back_and_resumes_later, 0, 2);
    tcase_add_loop_test(tcase, an_idle_worker_never_backs_off, 0, 2);
    tcase_add_loop_test(tcase, close_returns_jobs_that_have_not_started, 0, 2);
    tcase_add_loop_test(tcase, a_capacity_of_0_takes_nothing_until_it_grows, 0, 2);
    tcase_add_loop_test(tcase, a_busy_worker_follows_a_resize, 0, 2);
    tcase_add_loop_test(tcase, a_group_runs_in_order_beside_other_groups, 0, MODES);
    tcase_add_loop_test(tcase, close_waits_for_running_handlers, 0, 2);
    tcase_add_loop_test(tcase, a_stuck_handlers_job_goes_to_another_worker, 0, 2);
    tcase_add_loop_test(tcase, a_strategy_may_send_on_the_connection_whose_listener_failed, 0,
                        MODES);
}
