/* A direct delivery enters the unacked list only on demand. Nobody may be able to tell. */
#include "client/consumer.h"
#include "client/fixture.h"

/* A producer that knows the queue already, so that its next send can be direct. */
static mr_session *producer_for(const char *queue, struct recorder *recorder)
{
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    long before = latch_count(&recorder->entered);
    assert_ok(send_number(session, queue, 0));
    ck_assert(latch_wait_for(&recorder->entered, before + 1));
    return session;
}

static void listen_on(const char *destination, mr_listener *listener, void *context)
{
    assert_ok(mr_listen(session_in(STRAIGHT, MR_ACK_AUTO), destination, listener, context, NULL));
}

static uint64_t memory_used(void)
{
    struct mr_core_report report;
    mr_core_report(broker_core(), &report);
    return report.memory_used;
}

static mr_status send_one(void *session)
{
    return send_number(session, QUEUE, 1);
}

/* Returns while the listener is blocked in an unflushed direct delivery of the number 1. */
static void start_direct(const char *destination, struct recorder *recorder,
                         struct background *sender)
{
    recorder->block_from = 2;
    listen_on(destination, record, recorder);
    background_start(sender, send_one, producer_for(QUEUE, recorder));
    ck_assert(latch_wait_for(&recorder->entered, 2));
    ck_assert_uint_eq(memory_used(), 0);
}

static void end_direct(struct recorder *recorder, struct background *sender)
{
    latch_open(&recorder->release);
    assert_ok(background_join(sender));
}

static void expect_all_consumed(uint64_t count)
{
    struct mr_destination_report report = report_on(QUEUE);
    ck_assert_uint_eq(report.counts.enqueued, count);
    ck_assert_uint_eq(report.counts.consumed, count);
    ck_assert_uint_eq(report.depth + report.in_flight + report.memory_used + memory_used(), 0);
}

static void copy_report(const struct mr_consumer_report *report, void *to)
{
    *(struct mr_consumer_report *)to = *report;
}

static struct mr_consumer_report report_on_consumer(void)
{
    struct mr_consumer_report report = {0};
    assert_ok(mr_core_each_consumer(broker_core(), copy_report, &report));
    return report;
}

START_TEST(direct_deliveries_that_nobody_saw_are_counted)
{
    struct recorder recorder = RECORDER();
    listen_on(QUEUE, record, &recorder);
    send_numbers(session_in(STRAIGHT, MR_ACK_AUTO), QUEUE, 0, 10);
    ck_assert_uint_eq(report_on_consumer().delivered, 10);
    ck_assert_uint_eq(report_on(QUEUE).counts.delivered_inline, 10);
    expect_all_consumed(10);
}
END_TEST

START_TEST(an_operator_sees_a_running_direct_delivery_in_flight)
{
    struct recorder recorder = RECORDER();
    struct background sender;
    advance_clock(0);
    start_direct(QUEUE, &recorder, &sender);
    advance_clock(700);
    if (_i == 0) {
        ck_assert_uint_eq(report_on_consumer().in_flight, 1);
        ck_assert_int_eq(report_on_consumer().oldest_in_flight_age, 700);
    }
    struct mr_destination_report report = report_on(QUEUE);
    ck_assert_uint_eq(report.in_flight, 1);
    ck_assert_uint_eq(report.counts.consumed, 1);
    ck_assert_uint_gt(report.memory_used, 0);
    ck_assert_uint_eq(memory_used(), report.memory_used);

    end_direct(&recorder, &sender);
    expect_all_consumed(2);
}
END_TEST

/* The second send is another try at a direct delivery, or is confirmed and so takes the long way.
 */
START_TEST(a_running_direct_delivery_counts_against_the_prefetch)
{
    struct recorder recorder = RECORDER();
    struct background sender;
    start_direct(QUEUE "?consumer.prefetchSize=1", &recorder, &sender);
    mr_message *message = message_with(2);
    assert_ok((_i ? mr_send : mr_send_confirmed)(sender.argument, QUEUE, message));
    mr_message_release(message);
    ck_assert_uint_eq(report_on(QUEUE).depth, 1);

    end_direct(&recorder, &sender);
    ck_assert_int_eq(recorder.calls, 3);
    ck_assert_int_eq(recorder.numbers[2], 2);
    expect_all_consumed(3);
}
END_TEST

START_TEST(a_direct_delivery_that_fails_is_retried)
{
    set_queues("redeliveryStrategy", "fixed");
    set_queues("redeliveryDelay", "0");
    struct recorder recorder = RECORDER();
    listen_on(QUEUE, record, &recorder);
    mr_session *producer = producer_for(QUEUE, &recorder);
    recorder.result = MR_EINVAL;
    assert_ok(send_one(producer));

    expect_delivery(consumer_on(session_in(ISOLATED, MR_ACK_AUTO), DEAD_LETTERS), 1, 1);
    ck_assert_int_eq(recorder.calls, 8);
    ck_assert_uint_eq(recorder.counts[1], 1);
    ck_assert_uint_eq(recorder.counts[2], 2);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 1);
}
END_TEST

START_TEST(a_direct_delivery_returns_to_the_queue_if_an_operator_closes_its_connection)
{
    struct recorder recorder = RECORDER();
    struct background sender;
    start_direct(QUEUE, &recorder, &sender);
    assert_ok(mr_core_close_connection(broker_core(), 1));
    end_direct(&recorder, &sender);
    expect_delivery(consumer_on(session_in(ISOLATED, MR_ACK_AUTO), QUEUE), 1, 2);
}
END_TEST

START_TEST(a_direct_delivery_outlives_its_broker)
{
    struct recorder recorder = RECORDER();
    struct background sender;
    start_direct(QUEUE, &recorder, &sender);
    stop_broker();
    end_direct(&recorder, &sender);
    ck_assert_uint_eq(memory_used(), 0);
}
END_TEST

/* Held wakes open the gap between the delivery's start and its listener's. */
START_TEST(a_direct_delivery_whose_consumer_closes_first_is_not_counted_as_a_delivery)
{
    struct recorder recorder = RECORDER();
    mr_consumer *consumer;
    assert_ok(mr_listen(session_in(STRAIGHT, MR_ACK_AUTO), QUEUE, record, &recorder, &consumer));
    mr_session *producer = producer_for(QUEUE, &recorder);

    mr_wakes_hold();
    assert_ok(send_one(producer));
    ck_assert_uint_eq(memory_used(), 0);
    mr_callback_depth++; /* so that the close does not wait */
    mr_consumer_close(consumer);
    mr_callback_depth--;
    mr_wakes_release();

    ck_assert_int_eq(recorder.calls, 1);
    expect_delivery(consumer_on(session_in(ISOLATED, MR_ACK_AUTO), QUEUE), 1, 1);
}
END_TEST

START_TEST(what_arrives_before_the_listener_starts_follows_the_direct_delivery)
{
    struct recorder recorder = RECORDER();
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    assert_ok(mr_listen(session, OTHER_QUEUE, record, &recorder, NULL));
    mr_session *producer = producer_for(QUEUE, &recorder);

    mr_wakes_hold();
    assert_ok(send_one(producer));
    assert_ok(send_number(producer, _i ? OTHER_QUEUE : QUEUE, 2));
    mr_wakes_release();
    ck_assert_int_eq(recorder.calls, 3);
    ck_assert_int_eq(recorder.numbers[1], 1);
    ck_assert_int_eq(recorder.numbers[2], 2);
}
END_TEST

static mr_status acknowledge_and_record(mr_message *message, void *recorder)
{
    mr_status status = mr_acknowledge(message);
    return status == MR_OK ? record(message, recorder) : status;
}

START_TEST(a_listener_may_settle_a_direct_delivery_itself)
{
    struct recorder recorder = RECORDER();
    listen_on(QUEUE, acknowledge_and_record, &recorder);
    send_numbers(producer_for(QUEUE, &recorder), QUEUE, 1, 3);
    ck_assert_int_eq(recorder.calls, 4);
    expect_all_consumed(4);
}
END_TEST

START_TEST(direct_deliveries_take_turns_and_obey_selectors)
{
    struct recorder first = RECORDER(), second = RECORDER(), choosy = RECORDER();
    listen_on(QUEUE, record, &first);
    listen_on(QUEUE, record, &second);
    mr_session *producer = session_in(STRAIGHT, MR_ACK_AUTO);
    send_numbers(producer, QUEUE, 0, 10);
    ck_assert_int_eq(first.calls, 5);
    ck_assert_int_eq(second.calls, 5);

    assert_ok(mr_listen_where(session_in(STRAIGHT, MR_ACK_AUTO), OTHER_QUEUE, "absent = 1", record,
                              &choosy, NULL));
    send_numbers(producer, OTHER_QUEUE, 0, 3);
    ck_assert_int_eq(choosy.calls, 0);
    ck_assert_uint_eq(report_on(OTHER_QUEUE).depth, 3);
}
END_TEST

enum {
    RACED = 20000
};

static mr_status send_many(void *session)
{
    mr_status status = MR_OK;
    for (int number = 0; status == MR_OK && number < RACED; number++)
        status = send_number(session, QUEUE, number);
    return status;
}

static mr_status count_call(mr_message *message, void *calls)
{
    (void)message;
    ++*(atomic_int *)calls;
    return MR_OK;
}

START_TEST(the_counts_add_up_while_operators_and_senders_race)
{
    atomic_int calls = 0;
    listen_on(QUEUE, count_call, &calls);
    struct background senders[2] = {0};
    for (int i = 0; i <= _i; i++)
        background_start(&senders[i], send_many, session_in(STRAIGHT, MR_ACK_AUTO));
    while (!senders[0].done) {
        struct mr_destination_report report = report_on(QUEUE);
        if (report.counts.enqueued != report.counts.consumed + report.in_flight + report.depth)
            ck_abort_msg("a message is counted twice, or not at all");
        report_on_consumer();
    }
    for (int i = 0; i <= _i; i++)
        assert_ok(background_join(&senders[i]));
    int sent = RACED * (_i + 1);
    eventually(report_on(QUEUE).counts.consumed == (uint64_t)sent);
    ck_assert_int_eq(calls, sent);
    expect_all_consumed((uint64_t)sent);
}
END_TEST

void add_direct_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "direct");
    tcase_add_test(tcase, direct_deliveries_that_nobody_saw_are_counted);
    tcase_add_loop_test(tcase, an_operator_sees_a_running_direct_delivery_in_flight, 0, 2);
    tcase_add_loop_test(tcase, a_running_direct_delivery_counts_against_the_prefetch, 0, 2);
    tcase_add_test(tcase, a_direct_delivery_that_fails_is_retried);
    tcase_add_test(tcase,
                   a_direct_delivery_returns_to_the_queue_if_an_operator_closes_its_connection);
    tcase_add_test(tcase, a_direct_delivery_outlives_its_broker);
    tcase_add_test(tcase,
                   a_direct_delivery_whose_consumer_closes_first_is_not_counted_as_a_delivery);
    tcase_add_loop_test(tcase, what_arrives_before_the_listener_starts_follows_the_direct_delivery,
                        0, 2);
    tcase_add_test(tcase, a_listener_may_settle_a_direct_delivery_itself);
    tcase_add_test(tcase, direct_deliveries_take_turns_and_obey_selectors);
    tcase_add_loop_test(tcase, the_counts_add_up_while_operators_and_senders_race, 0, 2);
}
