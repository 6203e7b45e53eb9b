/* A message that waits in a queue's intake is in the queue for every purpose. */
#include "client/fixture.h"

#define TOPIC "/topic/a"

enum {
    SENT = 10,
    DELIVERED_AT_ONCE = 2, /* the second shows that the consumer is busy */
    SENDERS = 3,
    EACH = 3000
};

/* Leaves all but the first messages in the intake, since their consumer has yet to receive. */
static mr_consumer *fill_intake(const char *destination, mr_session **producer)
{
    mr_consumer *consumer = consumer_on(session_in(STRAIGHT, MR_ACK_AUTO), destination);
    *producer = session_in(STRAIGHT, MR_ACK_AUTO);
    send_numbers(*producer, destination, 0, SENT);
    return consumer;
}

static void expect_ready(mr_consumer *consumer, int first, int end)
{
    mr_message *message;
    for (int number = first; number < end; number++) {
        assert_ok(mr_receive(consumer, 0, &message));
        ck_assert_int_eq(number_in(message), number);
        mr_message_release(message);
    }
    ck_assert_int_eq(mr_receive(consumer, 0, &message), MR_ETIMEDOUT);
}

START_TEST(a_receive_that_may_not_wait_finds_all_that_was_sent)
{
    mr_session *producer;
    expect_ready(fill_intake(_i ? TOPIC : QUEUE, &producer), 0, SENT);
}
END_TEST

START_TEST(a_batch_takes_all_that_was_sent)
{
    mr_session *producer;
    mr_message *messages[SENT + 1];
    size_t count;
    assert_ok(mr_receive_batch(fill_intake(QUEUE, &producer), 0, messages, SENT + 1, &count));
    ck_assert_uint_eq(count, SENT);
    for (int i = 0; i < SENT; i++) {
        ck_assert_int_eq(number_in(messages[i]), i);
        mr_message_release(messages[i]);
    }
}
END_TEST

START_TEST(a_report_counts_the_intake_and_loses_no_wake)
{
    const char *destination = _i ? TOPIC : QUEUE;
    mr_session *producer;
    mr_consumer *consumer = fill_intake(destination, &producer);
    struct mr_destination_report report = report_on(destination);
    ck_assert_uint_eq(report.counts.enqueued, SENT);
    ck_assert_uint_eq(report.in_flight, DELIVERED_AT_ONCE);
    ck_assert_uint_eq(report.depth, SENT - DELIVERED_AT_ONCE);
    expect_ready(consumer, 0, SENT);
}
END_TEST

START_TEST(a_browser_sees_the_intake)
{
    mr_session *producer;
    fill_intake(QUEUE, &producer);
    mr_consumer *browser = consumer_on(producer, QUEUE "?consumer.browser=true");
    for (int number = 0; number < SENT; number++)
        mr_message_release(expect_number(browser, number));
}
END_TEST

START_TEST(a_send_that_the_intake_does_not_take_keeps_its_place)
{
    const char *destination = _i ? TOPIC : QUEUE;
    mr_session *producer;
    mr_consumer *consumer = fill_intake(destination, &producer);
    mr_message *message = message_with(SENT);
    assert_ok(mr_message_set_time_to_live(message, PATIENCE));
    assert_ok(mr_send(producer, destination, message));
    mr_message_release(message);
    send_numbers(producer, destination, SENT + 1, SENT);
    expect_ready(consumer, 0, 2 * SENT + 1);
}
END_TEST

START_TEST(a_second_consumer_need_not_wait_for_a_busy_one)
{
    mr_session *producer;
    fill_intake(QUEUE, &producer);
    mr_consumer *second = consumer_on(producer, QUEUE);
    send_numbers(producer, QUEUE, SENT, 2);
    mr_message *message;
    int last = 0;
    while (mr_receive(second, 0, &message) == MR_OK) {
        last = number_in(message);
        mr_message_release(message);
    }
    ck_assert_int_ge(last, SENT);
}
END_TEST

START_TEST(the_intake_outlives_its_consumer)
{
    mr_session *producer;
    mr_consumer_close(fill_intake(QUEUE, &producer));
    expect_ready(consumer_on(producer, QUEUE), 0, SENT);
}
END_TEST

START_TEST(a_purge_empties_the_intake)
{
    mr_session *producer;
    mr_consumer *consumer = fill_intake(QUEUE, &producer);
    uint64_t purged;
    assert_ok(mr_core_purge(broker_core(), QUEUE, &purged));
    ck_assert_uint_eq(purged, SENT);
    expect_ready(consumer, 0, DELIVERED_AT_ONCE);
    ck_assert_uint_eq(report_on(QUEUE).memory_used, 0);
}
END_TEST

START_TEST(the_intake_does_not_stretch_the_memory_limit)
{
    set_queues("memoryLimit", "64KiB");
    set_queues("sendTimeout", "0");
    mr_session *producer;
    fill_intake(QUEUE, &producer);
    for (int number = SENT; send_number(producer, QUEUE, number) == MR_OK; number++)
        ck_assert_int_lt(number, 1000);
    ck_assert_uint_le(report_on(QUEUE).memory_used, 64 << 10);
}
END_TEST

struct sender {
    mr_session *session;
    const char *destination;
    int first;
};

static mr_status send_own_numbers(void *argument)
{
    const struct sender *sender = argument;
    mr_status status = MR_OK;
    for (int i = 0; status == MR_OK && i < EACH; i++)
        status = send_number(sender->session, sender->destination, sender->first + i);
    return status;
}

START_TEST(senders_that_race_keep_their_order_under_reports)
{
    const char *destination = _i & 1 ? TOPIC : QUEUE;
    int mode = _i & 2 ? STRAIGHT : NO_HOP_1, seen[SENDERS] = {0};
    mr_consumer *consumer = consumer_on(session_in(mode, MR_ACK_AUTO), destination);
    struct sender senders[SENDERS];
    struct background threads[SENDERS];
    for (int i = 0; i < SENDERS; i++) {
        senders[i] = (struct sender){session_in(mode, MR_ACK_AUTO), destination, i * EACH};
        background_start(&threads[i], send_own_numbers, &senders[i]);
    }
    int disordered = 0, received = 0;
    for (mr_message *message;
         received < SENDERS * EACH && mr_receive(consumer, PATIENCE, &message) == MR_OK;) {
        int number = number_in(message);
        disordered += number % EACH != seen[number / EACH]++;
        mr_message_release(message);
        if (++received % 500 == 0)
            report_on(destination);
    }
    for (int i = 0; i < SENDERS; i++)
        assert_ok(background_join(&threads[i]));
    ck_assert_int_eq(received, (intmax_t)SENDERS * EACH);
    ck_assert_int_eq(disordered, 0);
    eventually(report_on(destination).memory_used == 0);
}
END_TEST

void add_intake_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "intake");
    tcase_add_loop_test(tcase, a_receive_that_may_not_wait_finds_all_that_was_sent, 0, 2);
    tcase_add_test(tcase, a_batch_takes_all_that_was_sent);
    tcase_add_loop_test(tcase, a_report_counts_the_intake_and_loses_no_wake, 0, 2);
    tcase_add_test(tcase, a_browser_sees_the_intake);
    tcase_add_loop_test(tcase, a_send_that_the_intake_does_not_take_keeps_its_place, 0, 2);
    tcase_add_test(tcase, a_second_consumer_need_not_wait_for_a_busy_one);
    tcase_add_test(tcase, the_intake_outlives_its_consumer);
    tcase_add_test(tcase, a_purge_empties_the_intake);
    tcase_add_test(tcase, the_intake_does_not_stretch_the_memory_limit);
    tcase_add_loop_test(tcase, senders_that_race_keep_their_order_under_reports, 0, 4);
}
