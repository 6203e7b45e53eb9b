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

/*
 * The second send is another try at a direct delivery, or is confirmed and so takes the long way.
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

#define TOPIC "/topic/a"

static mr_status publish_one(void *session)
{
    return send_number(session, TOPIC, 1);
}

static void expect_topic_settled(uint64_t published, uint64_t consumed)
{
    struct mr_destination_report report = report_on(TOPIC);
    ck_assert_uint_eq(report.counts.enqueued, published);
    ck_assert_uint_eq(report.counts.consumed, consumed);
    ck_assert_uint_eq(report.depth + report.in_flight + report.memory_used + memory_used(), 0);
}

START_TEST(a_topic_delivers_directly_to_each_subscriber_that_wants_the_message)
{
    struct recorder first = RECORDER(.block_from = 2), second = RECORDER(), choosy = RECORDER();
    listen_on(TOPIC, record, &first);
    listen_on(TOPIC, record, &second);
    assert_ok(mr_listen_where(session_in(STRAIGHT, MR_ACK_AUTO), TOPIC, "absent = 1", record,
                              &choosy, NULL));
    struct background sender;
    mr_session *producer = producer_for(TOPIC, &first);
    background_start(&sender, publish_one, producer);
    ck_assert(latch_wait_for(&first.entered, 2));
    ck_assert_uint_eq(memory_used(), 0);
    if (_i == 1) { /* a report flushes both, and the payload is charged once */
        struct mr_destination_report report = report_on(TOPIC);
        ck_assert_uint_eq(report.in_flight, 2);
        ck_assert_uint_eq(report.memory_used, 2 * memory_used());
    }
    send_numbers(producer, TOPIC, 2, 2); /* both subscribers are busy */

    latch_open(&first.release);
    assert_ok(background_join(&sender));
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(first.numbers[i], i);
        ck_assert_int_eq(second.numbers[i], i);
    }
    ck_assert_int_eq(first.calls + second.calls + choosy.calls, 8);
    expect_topic_settled(4, 8);
}
END_TEST

START_TEST(subscribers_that_share_a_session_each_get_all_in_order)
{
    struct recorder recorder = RECORDER();
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    mr_consumer *leaving;
    assert_ok(mr_listen(session, TOPIC, record, &recorder, &leaving));
    assert_ok(mr_listen(session, TOPIC, record, &recorder, NULL));
    send_numbers(session_in(STRAIGHT, MR_ACK_AUTO), TOPIC, 0, 10);
    ck_assert_int_eq(recorder.calls, 20);
    for (int i = 0; i < 20; i++)
        ck_assert_int_eq(recorder.numbers[i], i / 2);
    mr_consumer_close(leaving);
    expect_topic_settled(10, 20);
}
END_TEST

START_TEST(a_failed_direct_delivery_from_a_topic_is_retried_for_that_subscriber_alone)
{
    struct recorder failing = RECORDER(), healthy = RECORDER();
    advance_clock(0);
    listen_on(TOPIC, record, &failing);
    listen_on(TOPIC, record, &healthy);
    mr_session *producer = producer_for(TOPIC, &failing);
    failing.result = MR_EINVAL;
    assert_ok(publish_one(producer));
    failing.result = MR_OK;
    eventually(report_on(TOPIC).counts.retried == 1);
    advance_clock(60000);
    eventually(report_on(TOPIC).counts.consumed == 4);
    ck_assert_uint_eq(failing.counts[2], 2);
    ck_assert_int_eq(healthy.calls, 2);
}
END_TEST

static mr_status publish_many(void *session)
{
    mr_status status = MR_OK;
    for (int number = 0; status == MR_OK && number < RACED; number++)
        status = send_number(session, TOPIC, number);
    return status;
}

START_TEST(a_topic_adds_up_while_operators_and_publishers_race)
{
    atomic_int calls = 0;
    struct background senders[2] = {0};
    for (int i = 0; i < 3; i++)
        listen_on(TOPIC, count_call, &calls);
    for (int i = 0; i < 2; i++)
        background_start(&senders[i], publish_many, session_in(STRAIGHT, MR_ACK_AUTO));
    while (!senders[0].done)
        report_on(TOPIC);
    for (int i = 0; i < 2; i++)
        assert_ok(background_join(&senders[i]));
    uint64_t published = 2 * (uint64_t)RACED;
    eventually(report_on(TOPIC).counts.consumed == 3 * published && memory_used() == 0);
    ck_assert_uint_eq((uint64_t)calls, 3 * published);
    expect_topic_settled(published, 3 * published);
}
END_TEST

static mr_status note_memory(mr_message *message, void *used)
{
    (void)message;
    *(uint64_t *)used = memory_used();
    return MR_OK;
}

START_TEST(a_confirmed_expiring_message_with_a_reply_address_goes_directly)
{
    uint64_t used = 1;
    listen_on(QUEUE, note_memory, &used);
    mr_message *message = message_with(1);
    assert_ok(mr_message_set_time_to_live(message, PATIENCE));
    assert_ok(mr_message_set_header(message, MR_HEADER_REPLY_TO, "/temp-queue/replies"));
    assert_ok(mr_send_confirmed(session_in(STRAIGHT, MR_ACK_AUTO), QUEUE, message));
    mr_message_release(message);
    ck_assert_uint_eq(used, 0);
    expect_all_consumed(1);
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
    tcase_add_loop_test(tcase, a_topic_delivers_directly_to_each_subscriber_that_wants_the_message,
                        0, 2);
    tcase_add_test(tcase, subscribers_that_share_a_session_each_get_all_in_order);
    tcase_add_test(tcase,
                   a_failed_direct_delivery_from_a_topic_is_retried_for_that_subscriber_alone);
    tcase_add_test(tcase, a_topic_adds_up_while_operators_and_publishers_race);
    tcase_add_test(tcase, a_confirmed_expiring_message_with_a_reply_address_goes_directly);
}
