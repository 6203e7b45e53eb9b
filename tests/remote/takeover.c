/* optimizedDispatch=auto on network threads: the broker's, and the client's own. */
#include "exec/takeover.h"

#include <string.h>

#include "remote/fixture.h"

struct probe {
    struct latch entered, release;
    char thread[MR_THREAD_NAME_SIZE];
    mr_session *session;
    mr_status status;
};

static mr_status block(mr_message *message, void *context)
{
    (void)message;
    struct probe *probe = context;
    pthread_getname_np(pthread_self(), probe->thread, sizeof probe->thread);
    latch_open(&probe->entered);
    latch_wait(&probe->release);
    return MR_OK;
}

START_TEST(a_blocked_network_loop_is_taken_over)
{
    static struct probe probe = {.entered = LATCH_INIT, .release = LATCH_INIT};
    assert_ok(mr_settings_set(settings, "transportThreads", "1"));
    start_broker();
    assert_ok(connect_with("", "?dispatchAsync=auto&optimizedDispatch=auto"));
    mr_connection *embedded;
    assert_ok(
        mr_connect("vm://remote?async=false&dispatchAsync=auto&optimizedDispatch=auto", &embedded));
    mr_session *listening, *session = open_session(MR_ACK_AUTO);
    assert_ok(mr_session_open(_i ? connection : embedded, MR_ACK_AUTO, &listening));
    assert_ok(mr_listen(listening, "/queue/stuck", block, &probe, NULL));
    mr_consumer *other = open_consumer(session, "/queue/other");

    send_numbers(session, "/queue/stuck", 0, 1);
    ck_assert(latch_wait(&probe.entered));
    ck_assert_ptr_nonnull(strstr(probe.thread, _i ? "mr-client" : "transport"));
    assert_ok(send_text(session, "/queue/other", "during"));
    expect_text(other, "during");
    ck_assert_uint_gt(mr_takeover_count(), 0);

    latch_open(&probe.release);
    mr_session_close(listening);
    assert_ok(send_text(session, "/queue/other", "after"));
    expect_text(other, "after");
    mr_connection_close(embedded);
}
END_TEST

static mr_status send_and_receive(mr_message *message, void *context)
{
    (void)message;
    struct probe *probe = context;
    mr_consumer *consumer;
    mr_message *echo = NULL;
    probe->status = mr_consumer_open(probe->session, "/queue/echo", NULL, &consumer);
    if (probe->status == MR_OK)
        probe->status = send_text(probe->session, "/queue/echo", "confirmed");
    if (probe->status == MR_OK)
        probe->status = mr_receive(consumer, 60000, &echo);
    mr_message_release(echo);
    latch_open(&probe->entered);
    return MR_OK;
}

/* With optimizedDispatch=true these calls return MR_EDEADLOCK. */
START_TEST(a_listener_may_wait_for_its_own_connection)
{
    static struct probe probe = {.entered = LATCH_INIT, .release = LATCH_INIT};
    start_broker();
    assert_ok(_i ? connect_with("", "?optimizedDispatch=auto")
                 : mr_connect("vm://remote?optimizedDispatch=auto", &connection));
    probe.session = open_session(MR_ACK_AUTO);
    assert_ok(mr_listen(open_session(MR_ACK_AUTO), "/queue/a", send_and_receive, &probe, NULL));
    send_numbers(open_session(MR_ACK_AUTO), "/queue/a", 0, 1);
    ck_assert(latch_wait(&probe.entered));
    ck_assert_int_eq(probe.status, MR_OK);
}
END_TEST

void add_takeover_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "takeover");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_blocked_network_loop_is_taken_over, 0, 2);
    tcase_add_loop_test(tests, a_listener_may_wait_for_its_own_connection, 0, 2);
}
