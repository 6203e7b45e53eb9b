/* Closing is clean: from outside, from inside a callback, and when the broker goes first. */
#include <string.h>

#include "client/consumer.h"
#include "client/fixture.h"

static struct closer {
    mr_connection *connection; /* whichever of these three is set */
    mr_session *session;
    mr_consumer *consumer;
    atomic_int calls;
    struct latch closed;
} closer = {.closed = LATCH_INIT};

static mr_status close_now(void *context)
{
    struct closer *self = context;
    mr_connection_close(self->connection);
    mr_session_close(self->session);
    mr_consumer_close(self->consumer);
    latch_open(&self->closed);
    return MR_OK;
}

static mr_status close_from_listener(mr_message *message, void *context)
{
    (void)message;
    struct closer *self = context;
    self->calls++;
    return close_now(self);
}

/* Message 0 was handled, and the next two come back as if they had never left. */
static void expect_the_rest_untouched(void)
{
    eventually(report_on(QUEUE).consumers == 0 && report_on(QUEUE).depth == 2);
    mr_consumer *successor = consumer_on(session_in(ISOLATED, MR_ACK_AUTO), QUEUE);
    expect_delivery(successor, 1, 1);
    expect_delivery(successor, 2, 1);
}

static void fill_queue(int mode)
{
    send_numbers(session_in(mode, MR_ACK_AUTO), QUEUE, 0, 3);
    eventually(report_on(QUEUE).depth == 3);
}

START_TEST(a_listener_closes_its_own_connection)
{
    fill_queue(_i);
    closer.connection = disown(connect_in(_i));
    mr_session *session = session_on(closer.connection, MR_ACK_AUTO);
    assert_ok(mr_listen(session, QUEUE, close_from_listener, &closer, NULL));
    ck_assert(latch_wait(&closer.closed));
    expect_the_rest_untouched();
    ck_assert_int_eq(closer.calls, 1);
}
END_TEST

START_TEST(a_listener_closes_its_own_session)
{
    fill_queue(_i);
    closer.session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(closer.session, QUEUE, close_from_listener, &closer, NULL));
    ck_assert(latch_wait(&closer.closed));
    expect_the_rest_untouched();
    ck_assert_int_eq(closer.calls, 1);
}
END_TEST

START_TEST(a_listener_closes_its_own_consumer)
{
    fill_queue(_i);
    assert_ok(mr_listen(session_in(_i, MR_ACK_AUTO), QUEUE, close_from_listener, &closer,
                        &closer.consumer));
    ck_assert(latch_wait(&closer.closed));
    expect_the_rest_untouched();
    ck_assert_int_eq(closer.calls, 1);
}
END_TEST

START_TEST(a_listener_closes_the_connection_that_is_sending_to_it)
{
    closer.connection = disown(connect_in(_i));
    mr_session *producer = session_on(closer.connection, MR_ACK_AUTO);
    assert_ok(mr_listen(session_in(_i, MR_ACK_AUTO), QUEUE, close_from_listener, &closer, NULL));
    send_numbers(producer, QUEUE, 0, 1);
    ck_assert(latch_wait(&closer.closed));
    eventually(report_on(QUEUE).counts.consumed == 1);
}
END_TEST

static struct recorder held = RECORDER(.block_from = 1);

static mr_status listen_and_hold(void *session)
{
    return mr_listen(session, QUEUE, record, &held, NULL);
}

START_TEST(a_listener_closes_a_connection_whose_listener_is_blocked)
{
    fill_queue(_i);
    closer.connection = disown(connect_in(_i));
    struct background listening;
    background_start(&listening, listen_and_hold, session_on(closer.connection, MR_ACK_AUTO));
    ck_assert(latch_wait(&held.entered));

    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(session, OTHER_QUEUE, close_from_listener, &closer, NULL));
    send_numbers(session, OTHER_QUEUE, 0, 1);
    ck_assert(latch_wait(&closer.closed));
    latch_open(&held.release);
    assert_ok(background_join(&listening));
    expect_the_rest_untouched();
    ck_assert_int_eq(held.calls, 1);
}
END_TEST

static struct {
    mr_session *other;
    mr_status sent;
} last_words;

static mr_status hold_then_send(mr_message *message, void *context)
{
    (void)context;
    record(message, &held);
    last_words.sent = mr_send_confirmed(last_words.other, OTHER_QUEUE, message);
    return MR_OK;
}

static mr_status listen_with_last_words(void *session)
{
    return mr_listen(session, QUEUE, hold_then_send, NULL, NULL);
}

START_TEST(close_waits_for_a_running_listener_and_its_work)
{
    fill_queue(_i);
    closer.connection = disown(connect_in(_i));
    last_words.other = session_on(closer.connection, MR_ACK_AUTO);
    mr_session *session = session_on(closer.connection, MR_ACK_AUTO);
    struct background listening, closing;
    background_start(&listening, listen_with_last_words, session);
    ck_assert(latch_wait(&held.entered));

    background_start(&closing, close_now, &closer);
    eventually(send_number(session, "/topic/probe", 0) == MR_ECLOSED);
    ck_assert(!closing.done);
    latch_open(&held.release);
    assert_ok(background_join(&closing));
    background_join(&listening);

    assert_ok(last_words.sent);
    ck_assert_uint_eq(report_on(OTHER_QUEUE).depth, 1);
    ck_assert_uint_eq(report_on(QUEUE).counts.consumed, 1);
    ck_assert_int_eq(held.calls, 1);
    expect_the_rest_untouched();
}
END_TEST

static mr_status receive_for_ever(void *consumer)
{
    mr_message *message;
    return mr_receive(consumer, MR_FOREVER, &message);
}

static mr_status request_for_ever(void *session)
{
    mr_message *request, *reply;
    mr_status status = mr_message_create(&request);
    if (status != MR_OK)
        return status;
    status = mr_send_request(session, OTHER_QUEUE, request, MR_FOREVER, &reply);
    mr_message_release(request);
    return status;
}

/* The public API cannot tell that a call has begun. */
static bool is_in_use(mr_consumer *consumer)
{
    pthread_mutex_lock(&consumer->session->lock);
    bool used = consumer->use_count > 0;
    pthread_mutex_unlock(&consumer->session->lock);
    return used;
}

START_TEST(close_wakes_blocked_calls)
{
    mr_connection *connection = disown(connect_in(_i));
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    struct background receiving, requesting;
    background_start(&receiving, receive_for_ever, consumer);
    background_start(&requesting, request_for_ever, session);
    eventually(is_in_use(consumer) && report_on(OTHER_QUEUE).depth == 1);
    mr_connection_close(connection);
    assert_status(background_join(&receiving), MR_ECLOSED);
    assert_status(background_join(&requesting), MR_ECLOSED);
}
END_TEST

START_TEST(close_delivers_what_was_sent_before_it)
{
    mr_connection *connection = disown(connect_in(_i));
    send_numbers(session_on(connection, MR_ACK_AUTO), QUEUE, 0, 2000);
    mr_connection_close(connection);
    ck_assert_uint_eq(report_on(QUEUE).depth, 2000);
}
END_TEST

START_TEST(a_message_outlives_its_connection)
{
    mr_connection *connection = disown(connect_in(_i));
    mr_session *session = session_on(connection, MR_ACK_INDIVIDUAL);
    send_numbers(session, QUEUE, 5, 1);
    mr_message *message = expect_number(consumer_on(session, QUEUE), 5);
    mr_connection_close(connection);

    ck_assert_int_eq(number_in(message), 5);
    ck_assert_ptr_nonnull(mr_message_header(message, MR_HEADER_ID));
    assert_status(mr_acknowledge(message), MR_ECLOSED);
    mr_message_release(message);
    expect_delivery(consumer_on(session_in(_i, MR_ACK_AUTO), QUEUE), 5, 2);
}
END_TEST

static void close_on_loss(mr_event event, mr_status status, const char *reason, void *context)
{
    if (event == MR_EVENT_LOST && status != MR_OK && strlen(reason) > 0)
        close_now(context);
}

START_TEST(the_broker_stops_under_its_clients)
{
    closer.connection = disown(connect_in(_i));
    mr_connection_set_handler(closer.connection, close_on_loss, &closer);
    assert_ok(mr_listen(session_on(closer.connection, MR_ACK_AUTO), QUEUE, record, &held, NULL));
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    struct background receiving;
    background_start(&receiving, receive_for_ever, consumer_on(session, OTHER_QUEUE));

    stop_broker();
    ck_assert(latch_wait(&closer.closed));
    assert_status(background_join(&receiving), MR_ECLOSED);
    assert_status(send_number(session, QUEUE, 0), MR_ECLOSED);
}
END_TEST

static void note_thread(mr_event event, mr_status status, const char *reason, void *name)
{
    (void)event, (void)status, (void)reason;
    pthread_getname_np(pthread_self(), name, MR_THREAD_NAME_SIZE);
}

START_TEST(close_waits_for_an_event_that_another_thread_has_yet_to_pass_on)
{
    char handled_on[MR_THREAD_NAME_SIZE] = "";
    closer.connection = disown(connect_in(_i));
    mr_connection_set_handler(closer.connection, note_thread, handled_on);
    mr_wakes_hold();
    mr_connection_report(closer.connection, MR_EFULL, "a send was refused");

    struct background closing;
    background_start(&closing, close_now, &closer);
    eventually(count_connections() == 0);
    ck_assert(!closing.done);
    mr_wakes_release();
    assert_ok(background_join(&closing));
    ck_assert_str_eq(handled_on, "mr-connection");
}
END_TEST

static mr_status flood(void *session)
{
    mr_status status = MR_OK;
    for (int i = 0; i < 3000 && status == MR_OK; i++)
        status = send_number(session, QUEUE, i);
    return status;
}

START_TEST(consumers_come_and_go_under_load_and_each_message_is_handled_once)
{
    static struct recorder recorder = RECORDER();
    mr_connection *connection = connect_in(_i);
    struct background flooding;
    background_start(&flooding, flood, session_in(_i, MR_ACK_AUTO));
    for (int round = 0; !flooding.done || round < 10; round++) {
        mr_session *session = session_on(connection, MR_ACK_AUTO);
        if (round % 3 == 0)
            assert_ok(mr_session_set_threads(session, 2));
        mr_consumer *consumer;
        assert_ok(mr_listen(session, QUEUE, record, &recorder, &consumer));
        if (round % 2 == 0)
            mr_consumer_close(consumer);
        mr_session_close(session);
    }
    assert_ok(background_join(&flooding));
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), QUEUE, record, &recorder, NULL));
    eventually(report_on(QUEUE).counts.consumed == 3000);
    ck_assert_int_eq(recorder.calls, 3000);
}
END_TEST

void add_close_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "close");
    tcase_add_loop_test(tcase, a_listener_closes_its_own_connection, 0, ALL_MODES);
    tcase_add_loop_test(tcase, a_listener_closes_its_own_session, 0, MODES);
    tcase_add_loop_test(tcase, a_listener_closes_its_own_consumer, 0, MODES);
    tcase_add_loop_test(tcase, a_listener_closes_the_connection_that_is_sending_to_it, 0, MODES);
    tcase_add_loop_test(tcase, a_listener_closes_a_connection_whose_listener_is_blocked, 0,
                        ALL_MODES);
    tcase_add_loop_test(tcase, close_waits_for_a_running_listener_and_its_work, 0, MODES);
    tcase_add_loop_test(tcase, close_wakes_blocked_calls, 0, 2);
    tcase_add_loop_test(tcase, close_delivers_what_was_sent_before_it, 0, 2);
    tcase_add_loop_test(tcase, a_message_outlives_its_connection, 0, 2);
    tcase_add_loop_test(tcase, the_broker_stops_under_its_clients, 0, 2);
    tcase_add_loop_test(tcase, close_waits_for_an_event_that_another_thread_has_yet_to_pass_on, 0,
                        2);
    tcase_add_loop_test(tcase, consumers_come_and_go_under_load_and_each_message_is_handled_once, 0,
                        MODES);
}
