/* Acknowledgement modes, transactions, consumer options and requests, with and without hop 1. */
#include <string.h>

#include "client/fixture.h"

static void retry_at_once(void)
{
    set_queues("redeliveryStrategy", "fixed");
    set_queues("redeliveryDelay", "0ms");
}

/* Receives 0, 1 and 2, acknowledges 1, and leaves. Returns a consumer for what comes back. */
static mr_consumer *acknowledge_the_second(int mode, mr_ack_mode ack_mode)
{
    mr_session *session = session_in(mode, ack_mode);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    send_numbers(session, QUEUE, 0, 3);
    expect_delivery(consumer, 0, 1);
    mr_message *second = expect_number(consumer, 1);
    expect_delivery(consumer, 2, 1);
    assert_ok(mr_acknowledge(second));
    assert_status(mr_acknowledge(second), MR_ESTALE);
    mr_message_release(second);
    mr_consumer_close(consumer);
    return consumer_on(session, QUEUE);
}

START_TEST(a_client_acknowledgement_covers_earlier_messages)
{
    expect_delivery(acknowledge_the_second(_i, MR_ACK_CLIENT), 2, 2);
}
END_TEST

START_TEST(an_individual_acknowledgement_covers_one)
{
    mr_consumer *successor = acknowledge_the_second(_i, MR_ACK_INDIVIDUAL);
    expect_delivery(successor, 0, 2);
    expect_delivery(successor, 2, 2);
}
END_TEST

static struct latch kept_one = LATCH_INIT;

static mr_status keep(mr_message *message, void *out)
{
    mr_status status = mr_message_retain(message, out);
    latch_open(&kept_one);
    return status;
}

START_TEST(a_retained_message_is_settled_later_on_another_thread)
{
    static mr_message *kept;
    mr_session *session = session_in(_i, MR_ACK_INDIVIDUAL);
    assert_ok(mr_listen(session, QUEUE, keep, (void *)&kept, NULL));
    send_numbers(session, QUEUE, 9, 1);
    ck_assert(latch_wait(&kept_one));
    ck_assert_int_eq(number_in(kept), 9);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 0);
    assert_ok(mr_acknowledge(kept));
    eventually(report_on(QUEUE).counts.consumed == 1);
    mr_message_release(kept);
}
END_TEST

static mr_status fail_odd_numbers(mr_message *message, void *recorder)
{
    record(message, recorder);
    return number_in(message) % 2 ? MR_EIO : MR_OK;
}

START_TEST(a_failure_inside_a_batch_is_not_acknowledged_with_it)
{
    static struct recorder recorder = RECORDER();
    retry_at_once();
    set_queues("maximumRedeliveries", "2");
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    send_numbers(session, QUEUE, 0, 3);
    assert_ok(mr_listen(session, QUEUE, fail_odd_numbers, &recorder, NULL));

    mr_message *dead = expect_number(consumer_on(session, DEAD_LETTERS), 1);
    ck_assert_str_eq(mr_message_header(dead, MR_HEADER_ORIGINAL_DESTINATION), QUEUE);
    mr_message_release(dead);
    eventually(report_on(QUEUE).in_flight == 0);
    ck_assert_int_eq(recorder.calls, 2 + 3);
}
END_TEST

START_TEST(fail_retries_on_schedule_and_reject_does_not)
{
    advance_clock(0);
    mr_session *session = session_in(_i, MR_ACK_INDIVIDUAL);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    send_numbers(session, QUEUE, 0, 1);
    mr_message *message = expect_number(consumer, 0);
    assert_ok(mr_message_fail(message, NULL));
    mr_message_release(message);
    eventually(report_on(QUEUE).delayed == 1);
    assert_status(mr_receive(consumer, 0, &message), MR_ETIMEDOUT);

    advance_clock(5000);
    message = expect_number(consumer, 0);
    ck_assert_uint_eq(mr_message_delivery_count(message), 2);
    assert_ok(mr_message_reject(message, "no such customer"));
    mr_message_release(message);

    message = expect_number(consumer_on(session, DEAD_LETTERS), 0);
    const char *cause;
    assert_ok(mr_message_get_string(message, "dlqDeliveryFailureCause", &cause));
    ck_assert_ptr_nonnull(strstr(cause, "no such customer"));
    mr_message_release(message);
}
END_TEST

START_TEST(a_lock_is_extended_and_then_passes)
{
    retry_at_once();
    advance_clock(0);
    mr_session *session = session_in(_i, MR_ACK_INDIVIDUAL);
    mr_consumer *consumer = consumer_on(session, QUEUE "?consumer.lockDuration=10s");
    send_numbers(session, QUEUE, 0, 1);
    mr_message *late = expect_number(consumer, 0);
    advance_clock(9000);
    assert_ok(mr_message_extend_lock(late, 60000));
    advance_clock(59000);
    assert_ok(mr_message_extend_lock(late, 0));

    advance_clock(60000);
    mr_message *again = expect_number(consumer, 0);
    assert_status(mr_acknowledge(late), MR_ESTALE);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 0);
    assert_ok(mr_acknowledge(again));
    mr_message_release(late);
    mr_message_release(again);
}
END_TEST

START_TEST(a_transaction_takes_effect_whole_or_not_at_all)
{
    retry_at_once();
    send_numbers(session_in(_i, MR_ACK_AUTO), QUEUE, 0, 1);
    mr_session *session = session_in(_i, MR_ACK_TRANSACTED);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    assert_ok(mr_commit(session));

    expect_delivery(consumer, 0, 1);
    send_numbers(session, OTHER_QUEUE, 10, 1);
    assert_ok(mr_rollback(session));

    expect_delivery(consumer, 0, 2);
    send_numbers(session, OTHER_QUEUE, 11, 1);
    ck_assert_uint_eq(report_on(OTHER_QUEUE).depth, 0);
    mr_consumer_close(consumer);
    assert_ok(mr_commit(session));
    eventually(report_on(QUEUE).counts.consumed == 1);
    eventually(report_on(OTHER_QUEUE).depth == 1);

    expect_delivery(consumer_on(session, OTHER_QUEUE), 11, 1);
    mr_session_close(session);
    eventually(report_on(OTHER_QUEUE).depth == 1);
}
END_TEST

START_TEST(a_transaction_may_be_larger_than_the_prefetch)
{
    send_numbers(session_in(_i, MR_ACK_AUTO), QUEUE, 0, 10);
    mr_session *session = session_in(_i, MR_ACK_TRANSACTED);
    mr_consumer *consumer = consumer_on(session, QUEUE "?consumer.prefetchSize=2");
    for (int i = 0; i < 10; i++)
        expect_delivery(consumer, i, 1);
    assert_ok(mr_commit(session));
    eventually(report_on(QUEUE).counts.consumed == 10);
}
END_TEST

START_TEST(a_failed_send_fails_its_transaction)
{
    mr_session *session = session_in(ISOLATED, MR_ACK_TRANSACTED);
    mr_message *message = message_with(1);
    assert_ok(mr_message_set_persistent(message, true));
    send_numbers(session, QUEUE, 0, 1);
    assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    assert_status(mr_commit(session), MR_EROLLEDBACK);

    send_numbers(session, QUEUE, 2, 1);
    assert_ok(mr_commit(session));
    expect_delivery(consumer_on(session, QUEUE), 2, 1);
}
END_TEST

static mr_status forward_at_the_second_try(mr_message *message, void *session)
{
    mr_status status = mr_send(session, OTHER_QUEUE, message);
    if (status != MR_OK || mr_message_delivery_count(message) == 1)
        return MR_EFAILED;
    return mr_commit(session);
}

START_TEST(a_listener_commits_and_its_failure_rolls_back)
{
    retry_at_once();
    mr_session *session = session_in(_i, MR_ACK_TRANSACTED);
    assert_ok(mr_listen(session, QUEUE, forward_at_the_second_try, session, NULL));
    send_numbers(session_in(_i, MR_ACK_AUTO), QUEUE, 0, 5);
    eventually(report_on(QUEUE).counts.consumed == 5 && report_on(OTHER_QUEUE).depth >= 5);
    ck_assert_uint_eq(report_on(OTHER_QUEUE).depth, 5);
}
END_TEST

START_TEST(a_durable_subscription_collects_until_it_is_deleted)
{
    const char *durable = "/topic/t?consumer.durableName=d";
    use_store();
    mr_session *session = session_on(connect_as(_i, "me"), MR_ACK_AUTO);
    mr_consumer_close(consumer_on(session, durable));
    send_numbers(session, "/topic/t", 1, 1);
    mr_consumer *consumer = consumer_on(session, durable);
    expect_delivery(consumer, 1, 1);
    assert_status(mr_delete_durable(session, "d"), MR_EBUSY);

    mr_consumer_close(consumer);
    send_numbers(session, "/topic/t", 2, 1);
    assert_ok(mr_delete_durable(session, "d"));
    assert_status(mr_delete_durable(session, "d"), MR_ENOTFOUND);
    consumer = consumer_on(session, durable);
    send_numbers(session, "/topic/t", 3, 1);
    expect_delivery(consumer, 3, 1);
}
END_TEST

START_TEST(a_selector_is_an_argument_or_an_escaped_option)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    mr_consumer *plain, *escaped = consumer_on(session, QUEUE "?consumer.selector=n%20%3D%202");
    assert_ok(mr_consumer_open(session, QUEUE, "n = 1 AND 'a&b' LIKE 'a%'", &plain));
    for (int n = 0; n < 3; n++) {
        mr_message *message = message_with(n);
        assert_ok(mr_message_set_int(message, "n", n));
        assert_ok(mr_send(session, QUEUE, message));
        mr_message_release(message);
    }
    expect_delivery(plain, 1, 1);
    expect_delivery(escaped, 2, 1);
}
END_TEST

START_TEST(a_consumer_can_outrank_an_earlier_one)
{
    static const char *const options[] = {QUEUE "?consumer.priority=5",
                                          QUEUE "?consumer.exclusive=true"};
    mr_session *session = session_in(ISOLATED, MR_ACK_AUTO);
    consumer_on(session, QUEUE);
    mr_consumer *favourite = consumer_on(session, options[_i]);
    send_numbers(session, QUEUE, 0, 4);
    for (int i = 0; i < 4; i++)
        expect_delivery(favourite, i, 1);
}
END_TEST

START_TEST(no_local_skips_its_own_connection)
{
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, "/topic/t?consumer.noLocal=true");
    send_numbers(session, "/topic/t", 1, 1);
    send_numbers(session_in(NO_HOP_1, MR_ACK_AUTO), "/topic/t", 2, 1);
    expect_delivery(consumer, 2, 1);
}
END_TEST

START_TEST(a_browser_ends_and_consumes_nothing)
{
    mr_session *session = session_in(_i, MR_ACK_CLIENT);
    send_numbers(session, QUEUE, 0, 5);
    mr_consumer *browser =
        consumer_on(session, QUEUE "?consumer.browser=true&consumer.prefetchSize=2");
    for (int i = 0; i < 5; i++)
        mr_message_release(expect_number(browser, i));
    mr_message *message;
    assert_status(mr_receive(browser, PATIENCE, &message), MR_ENOTFOUND);
    ck_assert_uint_eq(report_on(QUEUE).depth, 5);
}
END_TEST

START_TEST(a_prefetch_of_zero_fetches_on_demand)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE "?consumer.prefetchSize=0");
    mr_message *message;
    assert_status(mr_receive(consumer, 0, &message), MR_ETIMEDOUT);
    send_numbers(session, QUEUE, 0, 3);
    assert_ok(mr_receive(consumer, 0, &message));
    mr_message_release(message);
    expect_delivery(consumer, 1, 1);
    ck_assert_uint_eq(report_on(QUEUE).depth, 1);
    expect_delivery(consumer, 2, 1);
    assert_status(mr_receive(consumer, 10, &message), MR_ETIMEDOUT);
}
END_TEST

static mr_status echo(mr_message *request, void *session)
{
    return mr_send_reply(session, request, request);
}

static mr_status ask_many(void *session)
{
    static atomic_int next;
    mr_message *request = NULL, *reply;
    mr_status status = mr_message_create(&request);
    for (int i = 0; i < 50 && status == MR_OK; i++) {
        int number = next++;
        status = mr_message_set_body(request, &number, sizeof number);
        if (status == MR_OK)
            status = mr_send_request(session, QUEUE, request, PATIENCE, &reply);
        if (status == MR_OK) {
            status = number_in(reply) == number ? MR_OK : MR_EFAILED;
            mr_message_release(reply);
        }
    }
    mr_message_release(request);
    return status;
}

START_TEST(each_of_several_requesters_gets_its_own_reply)
{
    mr_session *server = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(server, QUEUE, echo, server, NULL));
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    struct background askers[3];
    for (int i = 0; i < 3; i++)
        background_start(&askers[i], ask_many, session);
    for (int i = 0; i < 3; i++)
        assert_ok(background_join(&askers[i]));
}
END_TEST

START_TEST(a_late_reply_is_not_taken_for_the_next)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    mr_message *request = message_with(-5), *reply;
    assert_status(mr_send_request(session, QUEUE, request, 10, &reply), MR_ETIMEDOUT);
    assert_status(mr_send_reply(session, request, request), MR_EINVAL);
    mr_message_release(request);
    assert_ok(mr_listen(session, QUEUE, echo, session, NULL));
    assert_ok(ask_many(session));
}
END_TEST

struct responder {
    mr_session *session;
    pthread_t thread;
};

static mr_status echo_and_note_thread(mr_message *request, void *context)
{
    struct responder *responder = context;
    responder->thread = pthread_self();
    return echo(request, responder->session);
}

START_TEST(straight_through_a_request_is_answered_on_its_own_thread)
{
    struct responder responder = {.session = session_in(STRAIGHT, MR_ACK_AUTO)};
    assert_ok(mr_listen(responder.session, QUEUE, echo_and_note_thread, &responder, NULL));
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    for (int number = 0; number < 3; number++) {
        mr_message *request = message_with(number), *reply;
        assert_ok(mr_send_request(session, QUEUE, request, PATIENCE, &reply));
        ck_assert(pthread_equal(responder.thread, pthread_self()));
        ck_assert_int_eq(number_in(reply), number);
        mr_message_release(reply);
        mr_message_release(request);
    }
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 3);
}
END_TEST

enum {
    BACKLOG = 700
};

/* Receives the first `count` of a backlog that is all in the inbox, with the clock stopped. */
static mr_consumer *receive_from_backlog(mr_session *session, int count)
{
    send_numbers(session, QUEUE, 0, BACKLOG);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    eventually(report_on(QUEUE).in_flight == BACKLOG);
    for (int number = 0; number < count; number++)
        expect_delivery(consumer, number, 1);
    return consumer;
}

START_TEST(receives_are_acknowledged_together_and_all_by_the_last)
{
    advance_clock(0);
    mr_consumer *consumer = receive_from_backlog(session_in(STRAIGHT, MR_ACK_AUTO), 5);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 0);
    for (int number = 5; number < BACKLOG; number++)
        expect_delivery(consumer, number, 1);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, BACKLOG);
}
END_TEST

START_TEST(receives_are_acknowledged_if_the_application_stops_receiving)
{
    advance_clock(0);
    mr_consumer *consumer =
        receive_from_backlog(session_in(_i ? STRAIGHT : ISOLATED, MR_ACK_AUTO), 5);
    advance_clock(10);
    eventually(report_on(QUEUE).counts.consumed == 5);
    expect_delivery(consumer, 5, 1);
    advance_clock(10);
    eventually(report_on(QUEUE).counts.consumed == 6);
}
END_TEST

START_TEST(a_close_acknowledges_what_was_received_and_no_more)
{
    advance_clock(0);
    mr_connection *connection = connect_in(_i & 1 ? STRAIGHT : ISOLATED);
    mr_consumer *consumer = receive_from_backlog(session_on(connection, MR_ACK_AUTO), 5);
    if (_i & 2)
        mr_connection_close(disown(connection));
    else
        mr_consumer_close(consumer);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 5);
    expect_delivery(consumer_on(session_in(ISOLATED, MR_ACK_AUTO), QUEUE), 5, 1);
}
END_TEST

void add_session_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "sessions");
    tcase_add_loop_test(tcase, a_client_acknowledgement_covers_earlier_messages, 0, 2);
    tcase_add_loop_test(tcase, an_individual_acknowledgement_covers_one, 0, 2);
    tcase_add_loop_test(tcase, a_retained_message_is_settled_later_on_another_thread, 0, 2);
    tcase_add_loop_test(tcase, a_failure_inside_a_batch_is_not_acknowledged_with_it, 0, MODES);
    tcase_add_loop_test(tcase, fail_retries_on_schedule_and_reject_does_not, 0, 2);
    tcase_add_loop_test(tcase, a_lock_is_extended_and_then_passes, 0, 2);
    tcase_add_loop_test(tcase, a_transaction_takes_effect_whole_or_not_at_all, 0, 2);
    tcase_add_loop_test(tcase, a_transaction_may_be_larger_than_the_prefetch, 0, 2);
    tcase_add_test(tcase, a_failed_send_fails_its_transaction);
    tcase_add_loop_test(tcase, a_listener_commits_and_its_failure_rolls_back, 0, MODES);
    tcase_add_loop_test(tcase, a_durable_subscription_collects_until_it_is_deleted, 0, 2);
    tcase_add_loop_test(tcase, a_selector_is_an_argument_or_an_escaped_option, 0, 2);
    tcase_add_loop_test(tcase, a_consumer_can_outrank_an_earlier_one, 0, 2);
    tcase_add_test(tcase, no_local_skips_its_own_connection);
    tcase_add_loop_test(tcase, a_browser_ends_and_consumes_nothing, 0, 2);
    tcase_add_loop_test(tcase, a_prefetch_of_zero_fetches_on_demand, 0, 2);
    tcase_add_loop_test(tcase, each_of_several_requesters_gets_its_own_reply, 0, MODES);
    tcase_add_loop_test(tcase, a_late_reply_is_not_taken_for_the_next, 0, 2);
    tcase_add_test(tcase, straight_through_a_request_is_answered_on_its_own_thread);
    tcase_add_test(tcase, receives_are_acknowledged_together_and_all_by_the_last);
    tcase_add_loop_test(tcase, receives_are_acknowledged_if_the_application_stops_receiving, 0, 2);
    tcase_add_loop_test(tcase, a_close_acknowledges_what_was_received_and_no_more, 0, 4);
}
