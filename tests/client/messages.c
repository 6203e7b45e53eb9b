/* Composing messages, and what arrives of them. */
#include <string.h>

#include "client/fixture.h"

static mr_message *full_message(void)
{
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_text(message, "gr\xc3\xbc\xc3\x9f"));
    assert_ok(mr_message_set_header(message, MR_HEADER_CORRELATION_ID, "c-1"));
    assert_ok(mr_message_set_header(message, MR_HEADER_REPLY_TO, OTHER_QUEUE));
    assert_ok(mr_message_set_header(message, MR_HEADER_TYPE, "order"));
    assert_ok(mr_message_set_priority(message, 7));
    assert_ok(mr_message_set_string(message, "region", "us"));
    assert_ok(mr_message_set_int(message, "total", INT64_MIN));
    assert_ok(mr_message_set_double(message, "weight", 2.5));
    assert_ok(mr_message_set_bool(message, "urgent", true));
    assert_ok(mr_message_set_string(message, "region", "eu"));
    return message;
}

static void check_properties(const mr_message *message)
{
    const char *region;
    int64_t total;
    double weight;
    bool urgent;
    assert_ok(mr_message_get_string(message, "region", &region));
    assert_ok(mr_message_get_int(message, "total", &total));
    assert_ok(mr_message_get_double(message, "weight", &weight));
    assert_ok(mr_message_get_bool(message, "urgent", &urgent));
    ck_assert_str_eq(region, "eu");
    ck_assert(total == INT64_MIN && weight == 2.5 && urgent);
    assert_status(mr_message_get_int(message, "region", &total), MR_EINVAL);
    assert_status(mr_message_get_int(message, "absent", &total), MR_ENOTFOUND);

    size_t cursor = 0, count = 0;
    while (mr_message_next_property(message, &cursor))
        count++;
    ck_assert_uint_eq(count, 4);
}

static void check_full(const mr_message *message)
{
    ck_assert(mr_message_is_text(message));
    ck_assert_str_eq(mr_message_body(message, NULL), "gr\xc3\xbc\xc3\x9f");
    ck_assert_str_eq(mr_message_header(message, MR_HEADER_CORRELATION_ID), "c-1");
    ck_assert_str_eq(mr_message_header(message, MR_HEADER_REPLY_TO), OTHER_QUEUE);
    ck_assert_str_eq(mr_message_header(message, MR_HEADER_TYPE), "order");
    ck_assert_ptr_null(mr_message_header(message, MR_HEADER_GROUP_ID));
    ck_assert_int_eq(mr_message_priority(message), 7);
    check_properties(message);
}

START_TEST(everything_survives_a_send_a_forward_and_a_copy)
{
    mr_session *session = session_in(ISOLATED, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    mr_message *sent = full_message(), *first, *second, *copy;
    check_full(sent);
    assert_ok(mr_send(session, QUEUE, sent));
    assert_ok(mr_receive(consumer, PATIENCE, &first));
    assert_ok(mr_send(session, QUEUE, first));
    assert_ok(mr_receive(consumer, PATIENCE, &second));
    assert_ok(mr_message_copy(second, &copy));

    check_full(second);
    check_full(copy);
    ck_assert_str_eq(mr_message_header(first, MR_HEADER_DESTINATION), QUEUE);
    ck_assert_str_ne(mr_message_header(first, MR_HEADER_ID),
                     mr_message_header(second, MR_HEADER_ID));
    ck_assert_int_gt(mr_message_timestamp(first), 0);
    assert_status(mr_message_set_int(second, "n", 1), MR_EINVAL);
    assert_ok(mr_message_set_int(copy, "n", 1));
    mr_message_release(sent);
    mr_message_release(first);
    mr_message_release(second);
    mr_message_release(copy);
}
END_TEST

START_TEST(text_reads_as_what_it_spells)
{
    mr_message *message = message_with(0);
    assert_ok(mr_message_set_string(message, "n", "-42"));
    assert_ok(mr_message_set_string(message, "x", "1.5e1"));
    assert_ok(mr_message_set_string(message, "b", "False"));
    int64_t whole;
    double real;
    bool truth = true;
    assert_ok(mr_message_get_int(message, "n", &whole));
    assert_ok(mr_message_get_double(message, "x", &real));
    assert_ok(mr_message_get_bool(message, "b", &truth));
    ck_assert(whole == -42 && real == 15 && !truth);

    /* A value may come from the message itself. */
    const char *text;
    assert_ok(mr_message_get_string(message, "n", &text));
    assert_ok(mr_message_set_string(message, "n", text));
    assert_ok(mr_message_get_string(message, "n", &text));
    ck_assert_str_eq(text, "-42");
    mr_message_release(message);
}
END_TEST

START_TEST(bad_values_are_refused)
{
    mr_message *message = message_with(3), *kept;
    assert_status(mr_message_set_text(message, "\xff"), MR_EINVAL);
    assert_status(mr_message_set_body(message, NULL, 1), MR_EINVAL);
    assert_status(mr_message_set_string(message, "", "v"), MR_EINVAL);
    assert_status(mr_message_set_priority(message, 10), MR_EINVAL);
    assert_status(mr_message_set_header(message, MR_HEADER_ID, "mine"), MR_EINVAL);
    assert_status(mr_message_set_header(message, MR_HEADER_REPLY_TO, "nowhere"), MR_EINVAL);
    assert_status(mr_message_set_time_to_live(message, -1), MR_EINVAL);
    assert_status(mr_message_retain(message, &kept), MR_EINVAL);
    assert_status(mr_acknowledge(message), MR_EINVAL);
    ck_assert_int_eq(number_in(message), 3);

    mr_session *session = session_in(ISOLATED, MR_ACK_AUTO);
    assert_status(mr_send(session, "orders", message), MR_EINVAL);
    assert_status(mr_send(session, "/queue/", message), MR_EINVAL);
    assert_status(mr_commit(session), MR_EINVAL);
    mr_consumer *consumer = NULL;
    assert_status(mr_consumer_open(session, QUEUE "?consumer.prefetchSise=1", NULL, &consumer),
                  MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "prefetchSize"));
    assert_status(mr_consumer_open(session, QUEUE, "a >", &consumer), MR_ESELECTOR);
    ck_assert_ptr_null(consumer);
    mr_message_release(message);
}
END_TEST

START_TEST(a_delay_holds_a_message_back)
{
    advance_clock(0);
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    mr_message *message = message_with(1);
    assert_ok(mr_message_set_delay(message, 3600000));
    assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    send_numbers(session, QUEUE, 2, 1);
    expect_delivery(consumer, 2, 1);
    advance_clock(3600000);
    expect_delivery(consumer, 1, 1);
}
END_TEST

START_TEST(a_repeated_message_comes_once_a_period_and_then_no_more)
{
    advance_clock(0);
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    mr_message *message = message_with(1);
    assert_status(mr_message_set_repeat(message, 1000, -1), MR_EINVAL);
    assert_ok(mr_message_set_repeat(message, 1000, 2));
    assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    for (int period = 0; period < 4; period++) {
        if (period <= 2)
            expect_delivery(consumer, 1, 1);
        send_numbers(session, QUEUE, 2, 1);
        expect_delivery(consumer, 2, 1);
        advance_clock(1000);
    }
    eventually(report_on(QUEUE).counts.consumed == 7 && report_on(QUEUE).depth == 0);
}
END_TEST

START_TEST(a_receive_that_may_not_wait_finds_what_is_behind_expired_messages)
{
    advance_clock(0);
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE "?consumer.prefetchSize=2");
    mr_message *message = message_with(0);
    assert_ok(mr_message_set_time_to_live(message, 60000));
    for (int i = 0; i < 2; i++)
        assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    send_numbers(session, QUEUE, 1, 1);

    advance_clock(60000);
    assert_ok(mr_receive(consumer, 0, &message));
    ck_assert_int_eq(number_in(message), 1);
    mr_message_release(message);
    ck_assert_int_eq(mr_receive(consumer, 0, &message), MR_ETIMEDOUT);
    ck_assert_uint_eq(report_on(QUEUE).counts.expired, 2);
}
END_TEST

START_TEST(a_message_that_expires_while_prefetched_is_not_handed_over)
{
    advance_clock(0);
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    mr_message *message = message_with(1);
    assert_ok(mr_message_set_time_to_live(message, 60000));
    assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    send_numbers(session, QUEUE, 2, 1);
    eventually(report_on(QUEUE).in_flight == 2);
    advance_clock(60000);
    expect_delivery(consumer, 2, 1);
    eventually(report_on(QUEUE).counts.expired == 1);
}
END_TEST

/* The sizes cross from the room inside a message to the heap, and the values lie in what moves. */
START_TEST(a_message_grows_and_shrinks_by_its_own_values)
{
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_string(message, "first", "a value of some length"));
    const char *value;
    for (int i = 0; i < 100; i++) {
        char name[] = {(char)('a' + i % 26), (char)('a' + i / 26), '\0'};
        assert_ok(mr_message_get_string(message, "first", &value));
        assert_ok(mr_message_set_string(message, name, value));
        assert_ok(mr_message_get_string(message, name, &value));
        assert_ok(mr_message_set_string(message, "first", value));
    }
    int count = 0;
    size_t cursor = 0;
    for (const char *name; (name = mr_message_next_property(message, &cursor)); count++) {
        assert_ok(mr_message_get_string(message, name, &value));
        ck_assert_str_eq(value, "a value of some length");
    }
    ck_assert_int_eq(count, 101);

    char body[301] = "";
    for (size_t i = 0; i < sizeof body - 1; i++)
        body[i] = (char)('a' + i % 26);
    assert_ok(mr_message_set_text(message, body));
    for (size_t i = 1; i < sizeof body; i++) {
        assert_ok(mr_message_set_text(message, (const char *)mr_message_body(message, NULL) + 1));
        ck_assert_str_eq(mr_message_body(message, NULL), body + i);
    }
    mr_message_release(message);
}
END_TEST

void add_message_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "messages");
    tcase_add_test(tcase, everything_survives_a_send_a_forward_and_a_copy);
    tcase_add_test(tcase, text_reads_as_what_it_spells);
    tcase_add_test(tcase, a_message_grows_and_shrinks_by_its_own_values);
    tcase_add_test(tcase, bad_values_are_refused);
    tcase_add_test(tcase, a_delay_holds_a_message_back);
    tcase_add_test(tcase, a_repeated_message_comes_once_a_period_and_then_no_more);
    tcase_add_test(tcase, a_receive_that_may_not_wait_finds_what_is_behind_expired_messages);
    tcase_add_test(tcase, a_message_that_expires_while_prefetched_is_not_handed_over);
}
