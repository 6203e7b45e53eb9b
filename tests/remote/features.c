/* Over a socket, the client's calls mean what they mean in one process. */
#include <stdlib.h>

#include "broker/auth/password.h"
#include "remote/fixture.h"

static mr_session *connected(mr_ack_mode mode)
{
    start_broker();
    assert_ok(connect_with("", "?clientId=me"));
    return open_session(mode);
}

START_TEST(typed_properties_and_a_large_binary_body_arrive_whole)
{
    enum {
        SIZE = 3 << 20
    };
    mr_session *session = connected(MR_ACK_AUTO);
    char *body = calloc(1, SIZE);
    ck_assert_ptr_nonnull(body);
    body[SIZE - 1] = 'z';
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_body(message, body, SIZE));
    assert_ok(mr_message_set_bool(message, "urgent", true));
    assert_ok(mr_message_set_string(message, "browser", "end"));
    assert_ok(mr_message_set_string(message, "receipt", "a:b\nc"));
    assert_ok(mr_send(session, "/queue/a", message));
    mr_message_release(message);

    mr_consumer *consumer;
    const char *text;
    size_t size;
    assert_ok(mr_consumer_open(session, "/queue/a", "urgent = TRUE", &consumer));
    assert_ok(mr_receive(consumer, MR_FOREVER, &message));
    ck_assert_mem_eq(mr_message_body(message, &size), body, SIZE);
    ck_assert_uint_eq(size, SIZE);
    assert_ok(mr_message_get_string(message, "receipt", &text));
    ck_assert_str_eq(text, "a:b\nc");
    mr_message_release(message);
    free(body);
}
END_TEST

START_TEST(failed_message_is_retried_and_a_rejected_one_is_a_dead_letter)
{
    mr_session *session = connected(MR_ACK_INDIVIDUAL);
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    assert_ok(send_text(session, "/queue/a", "job"));
    mr_message *message = take_text(consumer, "job");
    assert_ok(mr_message_extend_lock(message, 60000));
    assert_ok(mr_message_fail(message, "later"));
    mr_message_release(message);
    message = take_text(consumer, "job");
    ck_assert_uint_eq(mr_message_delivery_count(message), 2);
    assert_ok(mr_message_reject(message, "never"));
    mr_message_release(message);
    expect_text(open_consumer(session, "/queue/ActiveMQ.DLQ"), "job");
}
END_TEST

START_TEST(consumer_sets_its_own_redelivery_limit)
{
    mr_session *session = connected(MR_ACK_INDIVIDUAL);
    mr_consumer *consumer =
        open_consumer(session, "/queue/a?maximumRedeliveries=1&redeliveryDelay=1ms");
    assert_ok(send_text(session, "/queue/a", "job"));
    for (int i = 0; i < 2; i++) {
        mr_message *message = take_text(consumer, "job");
        assert_ok(mr_message_fail(message, "later"));
        mr_message_release(message);
    }
    expect_text(open_consumer(session, "/queue/ActiveMQ.DLQ"), "job");
}
END_TEST

START_TEST(message_that_was_only_fetched_does_not_count_as_delivered)
{
    mr_session *session = connected(MR_ACK_CLIENT);
    assert_ok(send_text(session, "/queue/a", "seen"));
    assert_ok(send_text(session, "/queue/a", "fetched"));
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    expect_text(consumer, "seen");
    mr_consumer_close(consumer);

    consumer = open_consumer(session, "/queue/a");
    mr_message *seen = take_text(consumer, "seen"), *fetched = take_text(consumer, "fetched");
    ck_assert_uint_eq(mr_message_delivery_count(seen), 2);
    ck_assert_uint_eq(mr_message_delivery_count(fetched), 1);
    mr_message_release(seen);
    mr_message_release(fetched);
}
END_TEST

START_TEST(transaction_is_whole_or_absent)
{
    mr_session *session = connected(MR_ACK_TRANSACTED);
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    assert_ok(send_text(session, "/queue/a", "dropped"));
    assert_ok(mr_rollback(session));
    assert_ok(send_text(session, "/queue/a", "kept"));
    assert_ok(mr_commit(session));
    expect_text(consumer, "kept");
    assert_ok(mr_rollback(session));
    expect_text(consumer, "kept");
    assert_ok(mr_commit(session));
}
END_TEST

START_TEST(browser_and_pull_come_to_an_end)
{
    mr_session *session = connected(MR_ACK_AUTO);
    mr_message *none;
    assert_ok(send_text(session, "/queue/a", "one"));
    mr_consumer *browser = open_consumer(session, "/queue/a?consumer.browser=true");
    expect_text(browser, "one");
    assert_status(mr_receive(browser, MR_FOREVER, &none), MR_ENOTFOUND);
    mr_consumer *puller = open_consumer(session, "/queue/a?consumer.prefetchSize=0");
    expect_text(puller, "one");
    assert_status(mr_receive(puller, 0, &none), MR_ETIMEDOUT);
}
END_TEST

START_TEST(durable_subscription_collects_until_it_is_deleted)
{
    mr_session *session = connected(MR_ACK_AUTO);
    mr_consumer_close(open_consumer(session, "/topic/a?consumer.durableName=d"));
    assert_ok(send_text(session, "/topic/a", "missed"));
    mr_consumer *consumer = open_consumer(session, "/topic/a?consumer.durableName=d");
    expect_text(consumer, "missed");
    assert_status(mr_delete_durable(session, "d"), MR_EBUSY);
    mr_consumer_close(consumer);
    assert_ok(mr_delete_durable(session, "d"));
    assert_status(mr_delete_durable(session, "d"), MR_ENOTFOUND);
}
END_TEST

START_TEST(refusal_keeps_its_status_and_the_connection)
{
    mr_session *session = connected(MR_ACK_AUTO);
    mr_consumer *consumer;
    assert_status(mr_consumer_open(session, "/queue/a", "a = = 1", &consumer), MR_ESELECTOR);
    assert_ok(mr_send_bytes(session, "/queue/a.*", "x", 1));
    ck_assert(latch_wait(&events[MR_EVENT_ERROR]));
    assert_ok(send_text(session, "/queue/a", "fine"));
}
END_TEST

START_TEST(send_to_a_full_queue_names_the_limit)
{
    assert_ok(mr_settings_set(settings, "data", "none"));
    assert_ok(mr_settings_set_destination(settings, "queue.a", "memoryLimit", "64KiB"));
    assert_ok(mr_settings_set_destination(settings, "queue.a", "sendTimeout", "10ms"));
    mr_session *session = connected(MR_ACK_AUTO);
    static const char body[4096];
    mr_status status;
    while ((status = mr_send_bytes(session, "/queue/a", body, sizeof body)) == MR_OK)
        continue;
    ck_assert_int_eq(status, MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "memoryLimit"));
}
END_TEST

START_TEST(wrong_password_ends_even_a_failover)
{
    char hash[MR_PASSWORD_TEXT_SIZE];
    assert_ok(mr_password_hash("right", 10, hash));
    assert_ok(mr_settings_set_user(settings, "al", "password", hash));
    start_broker();
    assert_status(connect_with("failover:(", ")?user=al&password=wrong"), MR_EDENIED);
    assert_ok(connect_with("failover:(", "?user=al&password=right)"));
}
END_TEST

START_TEST(bad_uri_is_refused_by_name)
{
    assert_status(mr_connect("stomp://", &connection), MR_EINVAL);
    assert_status(mr_connect("failover:(stomp://127.0.0.1:0,vm://a)", &connection),
                  MR_EUNSUPPORTED);
    assert_status(mr_connect("stomp+ssl://127.0.0.1:0?tlsCa=/no/such", &connection), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "/no/such"));
}
END_TEST

void add_feature_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "features");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, typed_properties_and_a_large_binary_body_arrive_whole);
    tcase_add_test(tests, failed_message_is_retried_and_a_rejected_one_is_a_dead_letter);
    tcase_add_test(tests, consumer_sets_its_own_redelivery_limit);
    tcase_add_test(tests, message_that_was_only_fetched_does_not_count_as_delivered);
    tcase_add_test(tests, transaction_is_whole_or_absent);
    tcase_add_test(tests, browser_and_pull_come_to_an_end);
    tcase_add_test(tests, durable_subscription_collects_until_it_is_deleted);
    tcase_add_test(tests, refusal_keeps_its_status_and_the_connection);
    tcase_add_test(tests, send_to_a_full_queue_names_the_limit);
    tcase_add_test(tests, wrong_password_ends_even_a_failover);
    tcase_add_test(tests, bad_uri_is_refused_by_name);
}
