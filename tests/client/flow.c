/* What a producer meets when there is no room, and how it hears of a send that failed later. */
#include <stdlib.h>
#include <string.h>

#include "client/connection.h"
#include "client/fixture.h"

enum {
    LARGE = 8192,
    FLOOD = 200 /* large messages: far more than a small queue and the vm mailbox hold */
};

static mr_status send_large(mr_session *session, const char *destination, int number)
{
    char body[LARGE] = {0};
    memcpy(body, &number, sizeof number);
    return mr_send_bytes(session, destination, body, sizeof body);
}

static mr_status flood(void *session)
{
    mr_status status = MR_OK;
    for (int i = 0; i < FLOOD && status == MR_OK; i++)
        status = send_large(session, QUEUE, i);
    return status;
}

START_TEST(a_full_queue_refuses_in_the_end_and_keeps_all_that_it_accepted)
{
    set_queues("memoryLimit", "64KiB");
    set_queues("sendTimeout", "20ms");
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    int accepted = 0;
    while (accepted < FLOOD && send_large(session, QUEUE, accepted) == MR_OK)
        accepted++;
    ck_assert_int_lt(accepted, FLOOD);
    assert_status(send_large(session, QUEUE, -1), MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "memoryLimit"));

    assert_ok(send_large(session, OTHER_QUEUE, 1));
    expect_delivery(consumer_on(session, OTHER_QUEUE), 1, 1);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    for (int i = 0; i < accepted; i++)
        expect_delivery(consumer, i, 1);
}
END_TEST

START_TEST(one_session_fills_and_drains_a_queue_without_deadlock)
{
    set_queues("memoryLimit", "64KiB");
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    struct background flooding;
    background_start(&flooding, flood, session);
    eventually(report_on(QUEUE).blocked_producers > 0);
    ck_assert(!flooding.done);

    static struct recorder recorder = RECORDER();
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    assert_ok(background_join(&flooding));
    ck_assert(latch_wait_for(&recorder.entered, FLOOD));
    for (int i = 0; i < MOST_RECORDS; i++)
        ck_assert_int_eq(recorder.numbers[i], i);
}
END_TEST

START_TEST(close_wakes_a_send_that_waits_for_room)
{
    set_queues("memoryLimit", "64KiB");
    mr_connection *connection = disown(connect_in(_i));
    struct background flooding;
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    background_start(&flooding, flood, session);
    eventually(report_on(QUEUE).blocked_producers > 0);

    /* The producer may be between two sends, so its session's memory must outlast it. */
    send_numbers(session_in(_i, MR_ACK_AUTO), OTHER_QUEUE, 0, 1);
    mr_message *anchor = expect_number(consumer_on(session, OTHER_QUEUE), 0);
    mr_connection_close(connection);
    assert_status(background_join(&flooding), MR_ECLOSED);
    mr_message_release(anchor);

    /* The messages that the broker had accepted are still there. */
    uint64_t accepted = report_on(QUEUE).depth + 1;
    mr_consumer *consumer = consumer_on(session_in(_i, MR_ACK_AUTO), QUEUE);
    for (int i = 0; (uint64_t)i < accepted; i++)
        expect_delivery(consumer, i, 1);
}
END_TEST

START_TEST(a_send_that_returned_ok_outlasts_its_connection_and_send_timeout)
{
    set_queues("memoryLimit", "64KiB");
    set_queues("sendTimeout", "0");
    mr_connection *connection = disown(connect_in(_i));
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    int accepted = 0;
    while (accepted < FLOOD && send_large(session, QUEUE, accepted) == MR_OK)
        accepted++;
    mr_connection_close(connection);
    advance_clock(3600000);

    mr_consumer *consumer = consumer_on(session_in(_i, MR_ACK_AUTO), QUEUE);
    for (int i = 0; i < accepted; i++)
        expect_delivery(consumer, i, 1);
    ck_assert_uint_eq(report_on(QUEUE).counts.send_timeouts, 0);
}
END_TEST

/* Fills the queue, and leaves one more send waiting that takes all of closed connections' share. */
static void leave_a_huge_send_waiting(int mode)
{
    enum {
        SHARE = 32 << 20 /* of the default memoryLimit */
    };
    char *body = calloc(1, SHARE);
    ck_assert_ptr_nonnull(body);
    mr_connection *connection = disown(connect_in(mode));
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    assert_ok(send_large(session, QUEUE, -1));
    assert_ok(mr_send_bytes(session, QUEUE, body, SHARE));
    mr_connection_close(connection);
    free(body);
}

START_TEST(a_program_that_connects_for_each_send_is_refused_and_loses_nothing)
{
    set_queues("memoryLimit", "8KiB");
    set_queues("sendTimeout", "0");
    leave_a_huge_send_waiting(_i);
    for (int i = 0; i < 3; i++) {
        mr_connection *brief = disown(connect_in(_i));
        ck_assert_int_eq(send_large(session_on(brief, MR_ACK_AUTO), QUEUE, i), MR_EFULL);
        ck_assert_ptr_nonnull(strstr(mr_last_error(), "memoryLimit"));
        mr_connection_close(brief);
    }
    ck_assert_uint_eq(report_on(QUEUE).blocked_producers, 1);

    /* What a healthy destination has taken buys nothing at the full one. */
    mr_connection *connection = connect_in(_i);
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    for (int i = 0; i < FLOOD; i++)
        assert_ok(send_large(session, "/topic/healthy", i));
    ck_assert_uint_lt(connection->last_number, FLOOD / 2); /* most of them needed no token */
    ck_assert_int_eq(send_large(session, QUEUE, 0), MR_EFULL);

    mr_consumer *consumer = consumer_on(session, QUEUE);
    for (int i = 0; i < 2; i++) {
        mr_message *message;
        assert_ok(mr_receive(consumer, PATIENCE, &message));
        mr_message_release(message);
    }
    eventually(!connection->is_rationed);
    ck_assert_uint_eq(report_on(QUEUE).counts.enqueued, 2);
}
END_TEST

START_TEST(close_wakes_a_rationed_send)
{
    set_queues("memoryLimit", "8KiB");
    leave_a_huge_send_waiting(_i);
    mr_connection *connection = disown(connect_in(_i));
    struct background sender;
    background_start(&sender, flood, session_on(connection, MR_ACK_AUTO));
    eventually(report_on(QUEUE).blocked_producers == 2);
    mr_connection_close(connection);
    ck_assert_int_eq(background_join(&sender), MR_ECLOSED);
    ck_assert_uint_eq(report_on(QUEUE).blocked_producers, 1);
}
END_TEST

static struct latch flooded = LATCH_INIT;

static mr_status flood_from_listener(mr_message *message, void *session)
{
    (void)message;
    if (flood(session) == MR_OK)
        latch_open(&flooded);
    return MR_OK;
}

START_TEST(a_listener_sends_more_than_any_mailbox_holds)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(session, OTHER_QUEUE, flood_from_listener, session, NULL));
    send_numbers(session, OTHER_QUEUE, 0, 1);
    assert_ok(flood(session));
    ck_assert(latch_wait(&flooded));
    eventually(report_on(QUEUE).depth == 2ULL * FLOOD);
}
END_TEST

static struct {
    mr_event event;
    mr_status status;
    struct latch heard;
} news = {.heard = LATCH_INIT};

static void hear(mr_event event, mr_status status, const char *reason, void *context)
{
    (void)reason, (void)context;
    news.event = event;
    news.status = status;
    latch_open(&news.heard);
}

#define BAD_NAME "/queue/line\nbreak"

START_TEST(a_later_refusal_reaches_the_handler_before_close_returns)
{
    mr_connection *connection = disown(connect_in(ISOLATED));
    mr_connection_set_handler(connection, hear, NULL);
    assert_ok(send_number(session_on(connection, MR_ACK_AUTO), BAD_NAME, 0));
    mr_connection_close(connection);
    ck_assert_int_eq(latch_count(&news.heard), 1);
    ck_assert_int_eq(news.event, MR_EVENT_ERROR);
    assert_status(news.status, MR_EINVAL);
}
END_TEST

START_TEST(without_a_handler_the_next_send_reports_it)
{
    mr_session *session = session_in(ISOLATED, MR_ACK_AUTO);
    assert_ok(send_number(session, BAD_NAME, 0));
    mr_consumer *consumer = consumer_on(session, QUEUE); /* answered after the refusal */
    assert_status(send_number(session, QUEUE, 1), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "earlier"));
    assert_ok(send_number(session, QUEUE, 2));
    expect_delivery(consumer, 2, 1);
}
END_TEST

START_TEST(a_confirmed_send_is_refused_on_the_spot)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    mr_message *message = message_with(0);
    assert_status(mr_send_confirmed(session, BAD_NAME, message), MR_EINVAL);
    assert_ok(mr_send_confirmed(session, QUEUE, message));
    ck_assert_uint_eq(report_on(QUEUE).depth, 1);
    assert_ok(mr_message_set_persistent(message, true));
    assert_status(mr_send(session, QUEUE, message), MR_ESTORE);
    mr_message_release(message);
}
END_TEST

START_TEST(a_large_message_of_a_topic_is_kept_although_more_came_during_its_call)
{
    static char large[33 << 20]; /* past the default pendingLimit */
    struct recorder recorder = RECORDER(.block_from = 1, .result = MR_EINVAL);
    assert_ok(mr_listen(session_in(ISOLATED, MR_ACK_AUTO),
                        "/topic/a?consumer.maximumRedeliveries=0", record, &recorder, NULL));
    mr_session *producer = session_in(ISOLATED, MR_ACK_AUTO);
    assert_ok(mr_send_bytes(producer, "/topic/a", large, sizeof large));
    ck_assert(latch_wait(&recorder.entered));
    mr_message *message = message_with(1);
    assert_ok(mr_send_confirmed(producer, "/topic/a", message));
    mr_message_release(message);
    latch_open(&recorder.release);
    eventually(report_on("/topic/a").counts.dead_lettered + report_on("/topic/a").counts.dropped ==
               2);
    ck_assert_uint_eq(report_on("/topic/a").counts.dropped, 0);
}
END_TEST

void add_flow_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "flow");
    tcase_add_loop_test(tcase, a_full_queue_refuses_in_the_end_and_keeps_all_that_it_accepted, 0,
                        2);
    tcase_add_loop_test(tcase, one_session_fills_and_drains_a_queue_without_deadlock, 0, MODES);
    tcase_add_loop_test(tcase, close_wakes_a_send_that_waits_for_room, 0, 2);
    tcase_add_loop_test(tcase, a_send_that_returned_ok_outlasts_its_connection_and_send_timeout, 0,
                        2);
    tcase_add_loop_test(tcase, a_program_that_connects_for_each_send_is_refused_and_loses_nothing,
                        0, 2);
    tcase_add_loop_test(tcase, close_wakes_a_rationed_send, 0, 2);
    tcase_add_loop_test(tcase, a_listener_sends_more_than_any_mailbox_holds, 0, MODES);
    tcase_add_test(tcase, a_later_refusal_reaches_the_handler_before_close_returns);
    tcase_add_test(tcase, a_large_message_of_a_topic_is_kept_although_more_came_during_its_call);
    tcase_add_test(tcase, without_a_handler_the_next_send_reports_it);
    tcase_add_loop_test(tcase, a_confirmed_send_is_refused_on_the_spot, 0, 2);
}
