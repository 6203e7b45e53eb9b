/* The auto mode. The clock is injected, so a call is slow only if its listener moves the clock. */
#include <string.h>

#include "broker/queue/load.h"
#include "client/fixture.h"
#include "client/session.h"
#include "exec/takeover.h"

enum {
    AUTOMATIC = NO_HOP_1 | AUTO_HOP_2 | AUTO_HOP_3,
    SLOW = INLINE_BUDGET_MS + 1
};

#define TOPIC "/topic/t"

/* A message's number is the time that its call takes. */
static struct {
    struct latch done;
    long sent;
    pthread_t sender;
    mr_session *session;
    bool was_inline[MOST_RECORDS]; /* a ring, written before `done` opens */
} calls = {.done = LATCH_INIT};

static mr_status take_time(mr_message *message, void *context)
{
    (void)context;
    advance_clock(number_in(message));
    calls.was_inline[latch_count(&calls.done) % MOST_RECORDS] =
        pthread_equal(pthread_self(), calls.sender);
    latch_open(&calls.done);
    return MR_OK;
}

static mr_session *start_timed_listener(void)
{
    advance_clock(0);
    mr_session *listening = session_in(AUTOMATIC, MR_ACK_AUTO);
    calls.sender = pthread_self();
    calls.session = session_in(AUTOMATIC, MR_ACK_AUTO);
    assert_ok(mr_listen(listening, QUEUE, take_time, NULL, NULL));
    return listening;
}

static bool runs_inline(mr_session *listening, int duration)
{
    assert_ok(send_number(calls.session, QUEUE, duration));
    ck_assert(latch_wait_for(&calls.done, ++calls.sent));
    eventually(!(listening->lane.state & MR_LANE_CLAIMED));
    return calls.was_inline[(calls.sent - 1) % MOST_RECORDS];
}

static void copy_if_automatic(const struct mr_consumer_report *report, void *context)
{
    struct mr_consumer_report *wanted = context;
    if (report->dispatch_auto || report->optimized_dispatch == MR_SWITCH_AUTO)
        *wanted = *report;
}

/* Of the test's one automatic consumer. Its strings are not valid. */
static struct mr_consumer_report choices(void)
{
    struct mr_consumer_report report = {0};
    assert_ok(mr_core_each_consumer(broker_core(), copy_if_automatic, &report));
    return report;
}

START_TEST(one_slow_call_moves_a_session_and_quick_ones_bring_it_back)
{
    mr_session *listening = start_timed_listener();
    ck_assert(runs_inline(listening, 0));
    ck_assert(runs_inline(listening, INLINE_BUDGET_MS));
    ck_assert_uint_eq(choices().listener_moves, 0);

    ck_assert(runs_inline(listening, SLOW));
    ck_assert_uint_eq(choices().listener_moves, 1);
    ck_assert_int_eq(choices().slow_call, SLOW * 1000L);
    ck_assert(!runs_inline(listening, 0));
    advance_clock(60000);
    ck_assert(!runs_inline(listening, SLOW)); /* time alone brings nothing back */
    ck_assert(!runs_inline(listening, 0));

    advance_clock(2000);
    ck_assert(!runs_inline(listening, 0));
    ck_assert(runs_inline(listening, 0));
    ck_assert_uint_eq(choices().listener_moves, 2);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, calls.sent);
}
END_TEST

static mr_status wait_to_be_reported(mr_message *message, void *seen)
{
    (void)message;
    eventually((*(int64_t *)seen = choices().running_call) > 0);
    return MR_OK;
}

START_TEST(a_call_that_overruns_is_reported_before_it_returns)
{
    int64_t seen = 0;
    mr_session *listening = session_in(AUTOMATIC, MR_ACK_AUTO);
    assert_ok(mr_listen(listening, QUEUE, wait_to_be_reported, &seen, NULL));
    ck_assert_int_eq(choices().running_call, 0);
    assert_ok(send_number(session_in(AUTOMATIC, MR_ACK_AUTO), QUEUE, 0));
    eventually(report_on(QUEUE).counts.consumed == 1);
    ck_assert_int_gt(seen, 0);
    ck_assert_int_eq(choices().running_call, 0);
}
END_TEST

static int time_to_return(mr_session *listening)
{
    ck_assert(runs_inline(listening, SLOW));
    int waited = 0;
    for (; choices().listener_moves % 2; waited += 50) {
        ck_assert_int_lt(waited, 2000);
        advance_clock(50);
        ck_assert(!runs_inline(listening, 0));
    }
    return waited;
}

START_TEST(a_session_that_keeps_moving_stays_away_longer)
{
    static const int expected[] = {50, 100, 200, 400, 800, 1600, 1600};
    mr_session *listening = start_timed_listener();
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        ck_assert_int_eq(time_to_return(listening), expected[i]);
    advance_clock(60000);
    ck_assert_int_eq(time_to_return(listening), 50);
}
END_TEST

START_TEST(a_slow_call_ends_its_batch_on_the_borrowed_thread)
{
    advance_clock(0);
    calls.sender = pthread_self();
    mr_session *sending = session_in(AUTOMATIC, MR_ACK_TRANSACTED);
    assert_ok(mr_listen(session_in(AUTOMATIC, MR_ACK_AUTO), QUEUE, take_time, NULL, NULL));
    for (int i = 0; i < 4; i++)
        assert_ok(send_number(sending, QUEUE, i == 1 ? SLOW : 0));
    assert_ok(mr_commit(sending));
    ck_assert(latch_wait_for(&calls.done, 4));
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(calls.was_inline[i], i <= 1);
    eventually(report_on(QUEUE).counts.consumed == 4);
}
END_TEST

/* The blocked listener is on the connection's mr-vm thread, or on the pool's only thread. */
START_TEST(another_thread_takes_over_from_a_blocked_one)
{
    static struct recorder stuck = RECORDER(.block_from = 1), other = RECORDER();
    set_pools("corePoolSize", "1");
    set_pools("maximumPoolSize", "1");
    advance_clock(0);
    mr_connection *connection = connect_in(AUTO_HOP_3 | (_i ? NO_HOP_1 : NO_HOP_2));
    mr_session *sending = session_on(connection, MR_ACK_AUTO);
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), QUEUE, record, &stuck, NULL));
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), OTHER_QUEUE, record, &other, NULL));

    send_numbers(sending, QUEUE, 0, 3);
    ck_assert(latch_wait(&stuck.entered));
    ck_assert_ptr_nonnull(strstr(stuck.thread_name, _i ? "default" : "mr-vm"));
    send_numbers(sending, OTHER_QUEUE, 0, 5);
    ck_assert(latch_wait_for(&other.entered, 5));
    ck_assert_uint_gt(mr_takeover_count(), 0);
    ck_assert_int_eq(stuck.calls, 1);

    latch_open(&stuck.release);
    ck_assert(latch_wait_for(&stuck.entered, 3));
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(stuck.numbers[i], i);
    eventually(report_on(QUEUE).counts.consumed == 3);
}
END_TEST

START_TEST(sessions_that_wait_behind_a_blocked_listener_are_taken_over_too)
{
    static struct recorder first = RECORDER(.block_from = 1), second = RECORDER(.block_from = 1);
    mr_connection *connection = connect_in(AUTO_HOP_2 | AUTO_HOP_3);
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), TOPIC, record, &first, NULL));
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), TOPIC, record, &second, NULL));
    send_numbers(session_on(connection, MR_ACK_AUTO), TOPIC, 0, 1);
    ck_assert(latch_wait(&first.entered));
    ck_assert(latch_wait(&second.entered));
    latch_open(&first.release);
    latch_open(&second.release);
}
END_TEST

/* Sends one message to an idle automatic consumer, and says who dispatched it. */
static bool is_dispatched_inline(mr_session *session, const char *destination,
                                 mr_consumer *consumer)
{
    send_numbers(session, destination, 7, 1);
    mr_message_release(expect_number(consumer, 7));
    return report_on(destination).counts.delivered_pooled == 0;
}

START_TEST(a_wide_topic_is_left_to_the_pool)
{
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    mr_consumer *automatic = consumer_on(session, TOPIC "?consumer.dispatchAsync=auto");
    mr_consumer *others[MR_WIDE_FAN_OUT];
    for (int i = 0; i < MR_WIDE_FAN_OUT; i++) {
        ck_assert_int_eq(choices().dispatch_cost, MR_COST_LOW);
        others[i] = consumer_on(session, TOPIC "?consumer.selector=never%3D1");
    }
    ck_assert_int_eq(choices().dispatch_cost, MR_COST_FAN_OUT);
    ck_assert(!is_dispatched_inline(session, TOPIC, automatic));

    for (int i = 0; i <= MR_WIDE_FAN_OUT / 2; i++) {
        ck_assert_uint_eq(choices().dispatch_moves, 1);
        mr_consumer_close(others[i]);
    }
    eventually(choices().dispatch_cost == MR_COST_LOW);
    ck_assert_uint_eq(choices().dispatch_moves, 2);
}
END_TEST

START_TEST(costly_selectors_are_left_to_the_pool)
{
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    mr_consumer *automatic = consumer_on(session, QUEUE "?consumer.dispatchAsync=auto");
    ck_assert(is_dispatched_inline(session, QUEUE, automatic));
    mr_consumer *choosy = consumer_on(
        session, QUEUE "?consumer.selector=a LIKE 'w' OR a LIKE 'x' OR a LIKE 'y' OR a LIKE 'z'");
    ck_assert_int_eq(choices().dispatch_cost, MR_COST_SELECTORS);
    ck_assert(!is_dispatched_inline(session, QUEUE, automatic));
    mr_consumer_close(choosy);
    ck_assert_int_eq(choices().dispatch_cost, MR_COST_LOW);
    ck_assert_uint_eq(choices().dispatch_moves, 2);
}
END_TEST

START_TEST(a_backlog_is_left_to_the_pool_until_it_is_gone)
{
    enum {
        COUNT = 2 * MR_LONG_BACKLOG
    };
    set_queues("optimizedDispatch", "auto");
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    send_numbers(session, QUEUE, 0, COUNT);
    mr_consumer *consumer = consumer_on(session, QUEUE "?consumer.prefetchSize=10");
    for (int i = 0; i < COUNT; i++) {
        mr_message_release(expect_number(consumer, i));
        if (i == COUNT - 20)
            ck_assert_int_eq(choices().dispatch_cost, MR_COST_BACKLOG);
    }
    ck_assert_uint_eq(report_on(QUEUE).counts.delivered_pooled, COUNT);
    ck_assert_int_eq(choices().dispatch_cost, MR_COST_LOW);
    ck_assert_uint_eq(choices().dispatch_moves, 2);
}
END_TEST

void add_automatic_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "auto");
    tcase_add_test(tcase, one_slow_call_moves_a_session_and_quick_ones_bring_it_back);
    tcase_add_test(tcase, a_call_that_overruns_is_reported_before_it_returns);
    tcase_add_test(tcase, a_session_that_keeps_moving_stays_away_longer);
    tcase_add_test(tcase, a_slow_call_ends_its_batch_on_the_borrowed_thread);
    tcase_add_loop_test(tcase, another_thread_takes_over_from_a_blocked_one, 0, 2);
    tcase_add_test(tcase, sessions_that_wait_behind_a_blocked_listener_are_taken_over_too);
    tcase_add_test(tcase, a_wide_topic_is_left_to_the_pool);
    tcase_add_test(tcase, costly_selectors_are_left_to_the_pool);
    tcase_add_test(tcase, a_backlog_is_left_to_the_pool_until_it_is_gone);
}
