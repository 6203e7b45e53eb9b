/* What a client sees when its broker goes, and when it comes back. */
#include "remote/fixture.h"

static mr_session *connected(mr_ack_mode mode, const char *after)
{
    start_broker();
    assert_ok(connect_with("failover:(", after));
    return open_session(mode);
}

static void interrupt(void)
{
    stop_broker();
    ck_assert(latch_wait(&events[MR_EVENT_INTERRUPTED]));
}

static void restore(void)
{
    start_broker();
    ck_assert(latch_wait(&events[MR_EVENT_RESTORED]));
}

START_TEST(plain_connection_is_lost_with_its_broker)
{
    start_broker();
    assert_ok(connect_with("", ""));
    mr_session *session = open_session(MR_ACK_AUTO);
    stop_broker();
    ck_assert(latch_wait(&events[MR_EVENT_LOST]));
    assert_status(send_text(session, "/queue/a", "late"), MR_ECLOSED);
    mr_connection_close(connection);
    connection = NULL;
    assert_status(connect_with("", ""), MR_EIO);
    assert_status(connect_with("failover:(", ")?startupMaxReconnectAttempts=2"), MR_EIO);
}
END_TEST

START_TEST(dead_member_is_passed_over)
{
    start_broker();
    assert_ok(connect_with("failover:(stomp://127.0.0.1:0,", ")?randomize=false"));
    assert_ok(send_text(open_session(MR_ACK_AUTO), "/queue/a", "here"));
}
END_TEST

START_TEST(unsettled_message_comes_again_and_its_old_delivery_is_stale)
{
    mr_session *session = connected(MR_ACK_CLIENT, ")");
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    assert_ok(send_text(session, "/queue/a", "one"));
    assert_ok(send_text(session, "/queue/a", "two"));
    mr_message *old = take_text(consumer, "one");
    interrupt();
    restore();
    mr_message *again = take_text(consumer, "one");
    assert_status(mr_acknowledge(old), MR_ESTALE);
    assert_ok(mr_acknowledge(again));
    mr_message_release(old);
    mr_message_release(again);
    mr_consumer_close(consumer);
    expect_text(open_consumer(session, "/queue/a"), "two");
    ck_assert_int_eq(latch_count(&events[MR_EVENT_ERROR]), 0);
}
END_TEST

START_TEST(interrupted_transaction_is_rolled_back_whole)
{
    mr_session *session = connected(MR_ACK_TRANSACTED, ")");
    assert_ok(send_text(session, "/queue/a", "before"));
    interrupt();
    restore();
    assert_ok(send_text(session, "/queue/a", "after"));
    assert_status(mr_commit(session), MR_EROLLEDBACK);
    assert_ok(send_text(session, "/queue/a", "next"));
    assert_ok(mr_commit(session));
    expect_text(open_consumer(session, "/queue/a"), "next");
}
END_TEST

static struct latch received = LATCH_INIT;

static mr_status count(mr_message *message, void *context)
{
    (void)message, (void)context;
    latch_open(&received);
    return MR_OK;
}

static void *subscribe_and_send(void *session)
{
    bool done = mr_listen(session, "/topic/a", count, NULL, NULL) == MR_OK &&
                send_text(session, "/topic/a", "waited") == MR_OK;
    return done ? session : NULL;
}

START_TEST(calls_wait_for_the_next_broker)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    interrupt();
    pthread_t thread;
    void *done;
    ck_assert_int_eq(pthread_create(&thread, NULL, subscribe_and_send, session), 0);
    restore();
    pthread_join(thread, &done);
    ck_assert_ptr_nonnull(done);
    ck_assert(latch_wait(&received));
}
END_TEST

static struct latch subscribed = LATCH_INIT;

static mr_status subscribe_when_interrupted(mr_message *message, void *session)
{
    (void)message;
    latch_open(&received);
    if (latch_wait(&events[MR_EVENT_INTERRUPTED]) &&
        mr_listen(session, "/queue/b", count, NULL, NULL) == MR_ECLOSED)
        latch_open(&subscribed);
    return MR_OK;
}

START_TEST(close_does_not_wait_for_a_broker)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    assert_ok(mr_listen(session, "/queue/a", subscribe_when_interrupted, session, NULL));
    assert_ok(send_text(session, "/queue/a", "one"));
    ck_assert(latch_wait(&received));
    interrupt();
    mr_connection_close(connection);
    connection = NULL;
    ck_assert_int_eq(latch_count(&subscribed), 1);
}
END_TEST

static void *request_for_ever(void *session)
{
    mr_message *request, *reply;
    mr_message_create(&request);
    mr_status status = mr_send_request(session, "/queue/a", request, MR_FOREVER, &reply);
    mr_message_release(request);
    return status == MR_EUNKNOWN ? session : NULL;
}

START_TEST(request_gives_up_on_a_reply_that_cannot_come)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    assert_ok(mr_listen(session, "/queue/a", count, NULL, NULL));
    pthread_t thread;
    void *gave_up;
    ck_assert_int_eq(pthread_create(&thread, NULL, request_for_ever, session), 0);
    ck_assert(latch_wait(&received));
    interrupt();
    pthread_join(thread, &gave_up);
    ck_assert_ptr_nonnull(gave_up);
}
END_TEST

/* Each restart catches sends at every stage: unread, uncommitted, and committed but unconfirmed. */
START_TEST(a_repeated_send_is_delivered_once)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    for (int i = 0; i < 3000; i++) {
        mr_message *message = message_with(i);
        mr_message_set_persistent(message, true);
        assert_ok(mr_send_async(session, "/queue/a", message, note_completion, &numbers[i]));
        mr_message_release(message);
        if (i % 700 == 699) {
            stop_broker();
            start_broker();
        }
    }
    ck_assert(latch_wait_for(&completions.came, 3000));
    expect_completions(3000, MR_OK);
    send_numbers(session, "/queue/a", 3000, 1);
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    for (int i = 0; i <= 3000; i++) {
        mr_message *message;
        assert_ok(mr_receive(consumer, MR_FOREVER, &message));
        ck_assert_int_eq(number_in(message), i);
        mr_message_release(message);
    }
}
END_TEST

START_TEST(browser_starts_again)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    assert_ok(send_text(session, "/queue/a", "one"));
    assert_ok(send_text(session, "/queue/a", "two"));
    mr_consumer *browser = open_consumer(session, "/queue/a?browser=true");
    expect_text(browser, "one");
    interrupt();
    restore();
    expect_text(browser, "one");
    expect_text(browser, "two");
}
END_TEST

START_TEST(message_that_is_too_large_is_not_fetched_for_ever)
{
    static const char body[2048];
    mr_session *session = connected(MR_ACK_AUTO, ")?maxFrameSize=1KiB");
    assert_ok(mr_listen(session, "/queue/a", count, NULL, NULL));
    assert_ok(mr_send_bytes(session, "/queue/a", body, sizeof body));
    ck_assert(latch_wait(&events[MR_EVENT_LOST]));
}
END_TEST

START_TEST(request_timeout_bounds_the_wait)
{
    mr_session *session = connected(MR_ACK_AUTO, ")?requestTimeout=20ms");
    interrupt();
    assert_status(send_text(session, "/queue/a", "one"), MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "requestTimeout"));
    assert_status(mr_delete_durable(session, "d"), MR_EUNKNOWN);
}
END_TEST

START_TEST(pull_that_may_not_wait_does_not_wait_for_a_broker)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    mr_consumer *consumer = open_consumer(session, "/queue/a?prefetchSize=0");
    interrupt();
    mr_message *none;
    assert_status(mr_receive(consumer, 0, &none), MR_ETIMEDOUT);
    restore();
    assert_ok(send_text(session, "/queue/a", "one"));
    expect_text(consumer, "one");
}
END_TEST

START_TEST(refused_consumer_says_so_and_is_tried_at_the_next_broker)
{
    mr_session *session = connected(MR_ACK_AUTO, ")");
    mr_consumer *consumer;
    assert_ok(mr_consumer_open(session, "/queue/a?prefetchSize=0", "(((((1 = 1)))))", &consumer));
    interrupt();
    assert_ok(mr_settings_set(settings, "maxSelectorDepth", "2"));
    restore();
    ck_assert_int_eq(latch_count(&events[MR_EVENT_ERROR]), 1);
    mr_message *none;
    assert_status(mr_receive(consumer, 0, &none), MR_ENOTFOUND);

    stop_broker();
    assert_ok(mr_settings_set(settings, "maxSelectorDepth", "100"));
    start_broker();
    ck_assert(latch_wait_for(&events[MR_EVENT_RESTORED], 2));
    assert_ok(send_text(session, "/queue/a", "one"));
    expect_text(consumer, "one");
}
END_TEST

START_TEST(connection_is_lost_after_its_last_attempt)
{
    connected(MR_ACK_AUTO, ")?maxReconnectAttempts=2");
    interrupt();
    ck_assert(latch_wait(&events[MR_EVENT_LOST]));
}
END_TEST

void add_failover_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "failover");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, plain_connection_is_lost_with_its_broker);
    tcase_add_test(tests, dead_member_is_passed_over);
    tcase_add_test(tests, unsettled_message_comes_again_and_its_old_delivery_is_stale);
    tcase_add_test(tests, interrupted_transaction_is_rolled_back_whole);
    tcase_add_test(tests, calls_wait_for_the_next_broker);
    tcase_add_test(tests, close_does_not_wait_for_a_broker);
    tcase_add_test(tests, request_gives_up_on_a_reply_that_cannot_come);
    tcase_add_test(tests, a_repeated_send_is_delivered_once);
    tcase_add_test(tests, browser_starts_again);
    tcase_add_test(tests, message_that_is_too_large_is_not_fetched_for_ever);
    tcase_add_test(tests, request_timeout_bounds_the_wait);
    tcase_add_test(tests, pull_that_may_not_wait_does_not_wait_for_a_broker);
    tcase_add_test(tests, refused_consumer_says_so_and_is_tried_at_the_next_broker);
    tcase_add_test(tests, connection_is_lost_after_its_last_attempt);
}
