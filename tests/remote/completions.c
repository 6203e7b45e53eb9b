/* Sends, acknowledgements and requests that do not wait, in every mode. */
#include <stdatomic.h>

#include "remote/fixture.h"

static void send_async(mr_session *session, const char *destination, int number, bool persistent)
{
    mr_message *message = message_with(number);
    mr_message_set_persistent(message, persistent);
    assert_ok(mr_send_async(session, destination, message, note_completion, &numbers[number]));
    mr_message_release(message);
}

/* The broker confirms the sends that need no commit first. */
START_TEST(completions_come_once_each_and_in_order_before_close_returns)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    for (int i = 0; i < 2500; i++)
        send_async(session, "/queue/a", i, i % 3 == 0);
    mr_session_close(session);
    expect_completions(2500, MR_OK);

    mr_message *first;
    assert_ok(mr_receive(open_consumer(open_session(MR_ACK_AUTO), "/queue/a"), MR_FOREVER, &first));
    ck_assert_str_eq(mr_message_header(first, MR_HEADER_ID), completions.first_id);
    mr_message_release(first);
}
END_TEST

START_TEST(a_refusal_goes_to_the_completion_or_else_the_handler)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    send_async(session, "/remote-temp-queue/none", 0, false);
    ck_assert(latch_wait(&completions.came));
    ck_assert_int_ne(completions.statuses[0], MR_OK);
    ck_assert_ptr_nonnull(strstr(completions.last_error, "none"));

    mr_message *message = message_with(1);
    assert_status(mr_send_async(session, "no name", message, note_completion, NULL), MR_EINVAL);
    assert_ok(mr_send_async(session, "/remote-temp-queue/none", message, NULL, NULL));
    mr_message_release(message);
    ck_assert(latch_wait(&events[MR_EVENT_ERROR]));
    ck_assert_int_eq(latch_count(&completions.came), 1);
}
END_TEST

static struct latch held = LATCH_INIT, released = LATCH_INIT, accepted = LATCH_INIT;
static atomic_long accepted_while_held;

static void hold(mr_status status, const char *message_id, void *context)
{
    (void)status, (void)message_id, (void)context;
    latch_open(&held);
    latch_wait(&released);
    accepted_while_held = latch_count(&accepted);
}

static void *send_many(void *session)
{
    for (int i = 0; i < 1500; i++) {
        send_async(session, "/queue/a", i, false);
        latch_open(&accepted);
    }
    return NULL;
}

START_TEST(a_sender_waits_while_the_window_is_full)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_message *message = message_with(0);
    assert_ok(mr_send_async(session, "/queue/a", message, hold, NULL));
    ck_assert(latch_wait(&held));
    pthread_t sender;
    ck_assert_int_eq(pthread_create(&sender, NULL, send_many, session), 0);
    ck_assert(latch_wait_for(&accepted, 1000));
    assert_ok(mr_send_confirmed(session, "/queue/a", message));
    latch_open(&released);
    pthread_join(sender, NULL);
    mr_session_close(session);
    ck_assert_int_eq(accepted_while_held, 1000);
    expect_completions(1500, MR_OK);
    mr_message_release(message);
}
END_TEST

static mr_status send_from_listener(mr_message *message, void *session)
{
    mr_status status = MR_OK;
    for (int i = 0; i < 2500 && status == MR_OK; i++)
        status = mr_send_async(session, "/queue/b", message, note_completion, &numbers[i]);
    return status;
}

START_TEST(a_listener_may_send_more_than_the_window)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    assert_ok(mr_listen(session, "/queue/a", send_from_listener, session, NULL));
    send_numbers(session, "/queue/a", 0, 1);
    ck_assert(latch_wait_for(&completions.came, 2500));
    expect_completions(2500, MR_OK);
}
END_TEST

static void send_again(mr_status status, const char *message_id, void *session)
{
    (void)status, (void)message_id;
    mr_message *message;
    if (mr_message_create(&message) != MR_OK)
        return;
    latch_open(mr_send_async(session, "/topic/a", message, send_again, session) == MR_OK
                   ? &accepted
                   : &released);
    mr_message_release(message);
}

START_TEST(close_ends_a_chain_of_completions)
{
    connect_in(_i);
    send_again(MR_OK, NULL, open_session(MR_ACK_AUTO));
    ck_assert(latch_wait_for(&accepted, 10));
    mr_connection_close(connection);
    connection = NULL;
    ck_assert_int_eq(latch_count(&released), 1);
}
END_TEST

START_TEST(acknowledgements_complete_in_order)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_INDIVIDUAL);
    for (int i = 0; i < 3; i++)
        assert_ok(send_text(session, "/queue/a", i < 2 ? "done" : "left"));
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    for (int i = 0; i < 2; i++) {
        mr_message *message = take_text(consumer, "done");
        assert_ok(mr_acknowledge_async(message, note_completion, &numbers[i]));
        assert_status(mr_acknowledge_async(message, note_completion, NULL), MR_ESTALE);
        ck_assert(latch_wait(&completions.came));
        ck_assert((strcmp(mr_message_header(message, MR_HEADER_ID), completions.first_id) == 0) ==
                  (i == 0));
        mr_message_release(message);
    }
    mr_session_close(session);
    expect_completions(2, MR_OK);
    expect_text(open_consumer(open_session(MR_ACK_AUTO), "/queue/a"), "left");
}
END_TEST

static mr_status echo(mr_message *request, void *session)
{
    return mr_send_reply(session, request, request);
}

static void note_reply(mr_status status, mr_message *reply, void *context)
{
    bool matches = status == MR_OK ? number_in(reply) == *(int *)context : !reply;
    note_completion(matches ? status : MR_EFAILED, NULL, context);
}

static void request_async(mr_session *session, const char *destination, int number, int64_t timeout)
{
    mr_message *request = message_with(number);
    assert_ok(mr_send_request_async(session, destination, request, timeout, note_reply,
                                    &numbers[number]));
    mr_message_release(request);
}

START_TEST(an_unanswered_request_delays_no_reply_and_ends_with_its_session)
{
    connect_in(_i);
    mr_session *serving = open_session(MR_ACK_AUTO), *session = open_session(MR_ACK_AUTO);
    assert_ok(mr_listen(serving, "/queue/echo", echo, serving, NULL));
    request_async(session, "/queue/nobody", 1500, MR_FOREVER);
    for (int i = 0; i < 1500; i++)
        request_async(session, "/queue/echo", i, MR_FOREVER);
    ck_assert(latch_wait_for(&completions.came, 1500));
    expect_completions(1500, MR_OK);
    mr_session_close(session);
    ck_assert_int_eq(completions.statuses[1500], MR_ECLOSED);
}
END_TEST

START_TEST(a_request_that_timed_out_is_not_delivered)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    request_async(session, "/queue/a", 0, 5);
    ck_assert(latch_wait(&completions.came));
    expect_completions(1, MR_ETIMEDOUT);
    mr_message *request = message_with(1), *reply;
    assert_status(mr_send_request(session, "/queue/a", request, 5, &reply), MR_ETIMEDOUT);
    mr_message_release(request);
    assert_ok(send_text(session, "/queue/a", "later"));
    expect_text(open_consumer(session, "/queue/a"), "later");
}
END_TEST

START_TEST(a_lost_broker_ends_a_request)
{
    connect_in(_i);
    request_async(open_session(MR_ACK_AUTO), "/queue/a", 0, MR_FOREVER);
    assert_ok(send_text(open_session(MR_ACK_AUTO), "/queue/b", "the request has arrived"));
    stop_broker();
    ck_assert(latch_wait(&completions.came));
    expect_completions(1, MR_EUNKNOWN);
}
END_TEST

void add_completion_tests(Suite *suite)
{
    TCase *tests = mode_case(suite, "completions");
    add_in_every_mode(tests, completions_come_once_each_and_in_order_before_close_returns);
    add_in_every_mode(tests, a_refusal_goes_to_the_completion_or_else_the_handler);
    add_in_every_mode(tests, a_sender_waits_while_the_window_is_full);
    add_in_every_mode(tests, a_listener_may_send_more_than_the_window);
    add_in_every_mode(tests, close_ends_a_chain_of_completions);
    add_in_every_mode(tests, acknowledgements_complete_in_order);
    add_in_every_mode(tests, an_unanswered_request_delays_no_reply_and_ends_with_its_session);
    add_in_every_mode(tests, a_request_that_timed_out_is_not_delivered);
    add_in_every_mode(tests, a_lost_broker_ends_a_request);
}
