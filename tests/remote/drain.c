/* Draining a connection or a broker, and pausing a consumer, in every mode. */
#include <stdatomic.h>
#include <stdio.h>

#include "remote/fixture.h"

enum {
    PATIENCE = 60000,
    MESSAGES = 1500 /* more than a prefetch */
};

struct stage {
    mr_session *session;
    mr_consumer *consumer;
    const char *next; /* or NULL */
    atomic_int handled, out_of_order;
};

static mr_status pass_on(mr_message *message, void *context)
{
    struct stage *stage = context;
    stage->out_of_order += number_in(message) != stage->handled++;
    return stage->next ? mr_send(stage->session, stage->next, message) : MR_OK;
}

enum runner {
    OWN_THREAD,
    POOL,
    OWN_LOOP
};

static void start_stage(struct stage *stage, mr_connection *on, const char *from, const char *to,
                        enum runner runner)
{
    int descriptor;
    stage->next = to;
    assert_ok(mr_session_open(on, MR_ACK_AUTO, &stage->session));
    if (runner == POOL)
        assert_ok(mr_session_set_threads(stage->session, 4));
    if (runner == OWN_LOOP)
        assert_ok(mr_session_descriptor(stage->session, &descriptor));
    assert_ok(mr_listen(stage->session, from, pass_on, stage, &stage->consumer));
}

START_TEST(a_drain_follows_messages_through_every_stage)
{
    static struct stage stages[4];
    connect_in(_i);
    start_stage(&stages[3], connection, "/queue/d", NULL, OWN_THREAD);
    start_stage(&stages[2], connection, "/topic/c", "/queue/d", OWN_LOOP);
    start_stage(&stages[1], connection, "/queue/b", "/topic/c", POOL);
    start_stage(&stages[0], connection, "/queue/a", "/queue/b", OWN_THREAD);
    for (int round = 1; round <= 2; round++) {
        send_numbers(stages[0].session, "/queue/a", 0, MESSAGES);
        assert_ok(mr_connection_drain(connection, PATIENCE));
        ck_assert_int_eq(stages[3].handled, (long)round * MESSAGES);
    }
}
END_TEST

static struct latch entered = LATCH_INIT, released = LATCH_INIT;
static atomic_int drain_inside;

static mr_status block(mr_message *message, void *context)
{
    (void)message, (void)context;
    drain_inside = mr_connection_drain(connection, PATIENCE);
    latch_open(&entered);
    latch_wait(&released);
    return MR_OK;
}

START_TEST(a_drain_that_runs_out_of_time_says_what_is_left)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    assert_ok(mr_session_set_threads(session, 1));
    assert_ok(mr_listen(session, "/queue/slow?prefetchSize=1", block, NULL, NULL));
    send_numbers(session, "/queue/slow", 0, 3);
    ck_assert(latch_wait(&entered));
    ck_assert_int_eq(drain_inside, MR_EDEADLOCK);
    assert_status(mr_connection_drain(connection, 20), MR_ETIMEDOUT);
    ck_assert_msg(strstr(mr_last_error(), "that of /queue/slow,"), "%s", mr_last_error());
    ck_assert_msg(strstr(mr_last_error(), "still at the broker: 1"), "%s", mr_last_error());
    assert_status(mr_broker_drain(broker, 20), MR_ETIMEDOUT);
    ck_assert_msg(strstr(mr_last_error(), "/queue/slow"), "%s", mr_last_error());
    latch_open(&released);
    assert_ok(mr_connection_drain(connection, PATIENCE));
    ck_assert_int_eq(latch_count(&entered), 3);
}
END_TEST

static void *drain_for_ever(void *draining)
{
    return mr_connection_drain(draining, MR_FOREVER) == MR_ECLOSED ? draining : NULL;
}

START_TEST(a_drain_waits_for_blocked_sends_and_ends_with_the_broker)
{
    assert_ok(mr_settings_set(settings, "data", "none"));
    assert_ok(mr_settings_set_destination(settings, "queue.full", "memoryLimit", "1KiB"));
    connect_in(_i);
    static const char body[2048];
    mr_session *session = open_session(MR_ACK_AUTO);
    for (int i = 0; i < 2; i++)
        assert_ok(mr_send_bytes(session, "/queue/full", body, sizeof body));
    do
        assert_status(mr_connection_drain(connection, 20), MR_ETIMEDOUT);
    while (!strstr(mr_last_error(), "wait for room: 1"));

    pthread_t thread;
    void *ended;
    ck_assert_int_eq(pthread_create(&thread, NULL, drain_for_ever, connection), 0);
    stop_broker();
    pthread_join(thread, &ended);
    ck_assert_ptr_nonnull(ended);
}
END_TEST

START_TEST(a_drain_reports_a_send_that_failed_unheard)
{
    connect_in(_i);
    mr_connection_set_handler(connection, NULL, NULL);
    mr_status status = mr_send_bytes(open_session(MR_ACK_AUTO), "/remote-temp-queue/none", "", 0);
    if (status == MR_OK)
        status = mr_connection_drain(connection, PATIENCE);
    ck_assert_msg(status != MR_OK && strstr(mr_last_error(), "none"), "%s", mr_last_error());
    assert_ok(mr_connection_drain(connection, PATIENCE));
}
END_TEST

/*
 * Each message that is handled brings another from a second connection, so the queue never empties.
 */
START_TEST(a_drain_does_not_wait_for_what_others_send_later)
{
    static struct stage stage;
    connect_in(_i);
    mr_connection *other = connect_again(0);
    assert_ok(mr_session_open(other, MR_ACK_AUTO, &stage.session));
    stage.next = "/queue/a";
    send_numbers(stage.session, "/queue/a", 0, 50);
    assert_ok(mr_connection_drain(other, PATIENCE));
    assert_ok(
        mr_listen(open_session(MR_ACK_AUTO), "/queue/a?prefetchSize=1", pass_on, &stage, NULL));
    assert_ok(mr_connection_drain(connection, PATIENCE));
    ck_assert_int_ge(stage.handled, 50);
    mr_connection_close(connection);
    connection = NULL;
    mr_connection_close(other);
}
END_TEST

static char warning[256];

static void keep_warning(mr_log_level level, const char *line, void *context)
{
    (void)level, (void)context;
    if (strstr(line, "discarded"))
        (void)snprintf(warning, sizeof warning, "%s", line);
}

START_TEST(a_brokers_drain_spans_connections_and_its_stop_counts_what_is_lost)
{
    static struct stage stages[3];
    connect_in(0);
    mr_connection *other = connect_again(_i);
    start_stage(&stages[0], connection, "/queue/a", "/queue/b", POOL);
    start_stage(&stages[1], other, "/queue/b", "/queue/c", OWN_THREAD);
    start_stage(&stages[2], connection, "/queue/c", "/queue/unread", OWN_THREAD);
    assert_ok(send_text(stages[0].session, "/queue/unread", "this one is kept"));
    send_numbers(stages[0].session, "/queue/a", 0, MESSAGES);
    assert_ok(mr_broker_drain(broker, PATIENCE));
    ck_assert_int_eq(stages[2].handled, MESSAGES);
    mr_connection_close(other);
    mr_log_set_handler(MR_LOG_WARNING, keep_warning, NULL);
    stop_broker();
    ck_assert_msg(strstr(warning, "discarded 1500 messages"), "%s", warning);
}
END_TEST

static mr_status pause_at_the_third(mr_message *message, void *context)
{
    struct stage *stage = context;
    mr_status status = pass_on(message, stage);
    return stage->handled == 3 ? mr_consumer_pause(stage->consumer) : status;
}

START_TEST(a_paused_listener_keeps_its_order_and_holds_up_no_other)
{
    static struct stage stage, neighbour;
    connect_in(_i % CONNECTION_MODES);
    mr_session *session = open_session(MR_ACK_AUTO);
    if (_i >= CONNECTION_MODES)
        assert_ok(mr_session_set_threads(session, 1));
    send_numbers(session, "/queue/a", 0, 10);
    assert_ok(mr_listen(session, "/queue/a", pause_at_the_third, &stage, &stage.consumer));
    assert_ok(mr_listen(session, "/queue/b", pass_on, &neighbour, NULL));
    assert_ok(mr_connection_drain(connection, PATIENCE));
    send_numbers(session, "/queue/a", 10, 10);
    send_numbers(session, "/queue/b", 0, 10);
    assert_ok(mr_broker_drain(broker, PATIENCE));
    assert_ok(mr_connection_drain(connection, PATIENCE));
    ck_assert(stage.handled == 3 && neighbour.handled == 10);

    assert_ok(mr_consumer_resume(stage.consumer));
    send_numbers(session, "/queue/a", 20, 1);
    assert_ok(mr_connection_drain(connection, PATIENCE));
    ck_assert(stage.handled == 21 && stage.out_of_order == 0);
}
END_TEST

START_TEST(a_paused_consumer_receives_nothing_and_others_get_the_new_messages)
{
    static struct stage other;
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    assert_ok(mr_consumer_pause(consumer));
    assert_ok(mr_consumer_pause(consumer));
    if (_i == CONNECTION_MODES - 1) { /* the next broker is told too */
        stop_broker();
        start_broker();
        ck_assert(latch_wait(&events[MR_EVENT_RESTORED]));
    }
    start_stage(&other, connection, "/queue/a", NULL, OWN_THREAD);
    send_numbers(session, "/queue/a", 0, 10);
    assert_ok(mr_connection_drain(connection, PATIENCE));
    ck_assert_int_eq(other.handled, 10);
    mr_consumer_close(other.consumer);

    assert_ok(send_text(session, "/queue/a", "waited"));
    mr_message *none;
    assert_status(mr_receive(consumer, 0, &none), MR_ETIMEDOUT);
    assert_ok(mr_consumer_resume(consumer));
    expect_text(consumer, "waited");
}
END_TEST

START_TEST(a_message_that_needs_a_consumer_fails_at_once_without_one)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_message *message = message_with(1), *reply;
    assert_ok(mr_message_set_needs_consumer(message, true));
    assert_status(mr_send_request(session, "/queue/a", message, MR_FOREVER, &reply),
                  MR_ENOCONSUMER);
    assert_status(mr_send(session, "/topic/a", message), MR_ENOCONSUMER);

    mr_consumer *subscriber = open_consumer(session, "/topic/>");
    assert_ok(mr_send(session, "/queue/b,/topic/a", message));
    mr_message_release(message);
    assert_ok(mr_receive(subscriber, PATIENCE, &message));
    assert_ok(mr_send_confirmed(session, "/queue/c", message)); /* the need is not passed on */
    mr_message_release(message);
    assert_ok(send_text(session, "/queue/a", "first"));
    expect_text(open_consumer(session, "/queue/a"), "first");
}
END_TEST

void add_drain_tests(Suite *suite)
{
    TCase *tests = mode_case(suite, "drain");
    add_in_every_mode(tests, a_drain_follows_messages_through_every_stage);
    add_in_every_mode(tests, a_drain_that_runs_out_of_time_says_what_is_left);
    tcase_add_loop_test(tests, a_drain_waits_for_blocked_sends_and_ends_with_the_broker, 0,
                        CONNECTION_MODES - 1);
    add_in_every_mode(tests, a_drain_reports_a_send_that_failed_unheard);
    add_in_every_mode(tests, a_drain_does_not_wait_for_what_others_send_later);
    add_in_every_mode(tests, a_brokers_drain_spans_connections_and_its_stop_counts_what_is_lost);
    tcase_add_loop_test(tests, a_paused_listener_keeps_its_order_and_holds_up_no_other, 0,
                        2 * CONNECTION_MODES);
    add_in_every_mode(tests, a_paused_consumer_receives_nothing_and_others_get_the_new_messages);
    add_in_every_mode(tests, a_message_that_needs_a_consumer_fails_at_once_without_one);
}
