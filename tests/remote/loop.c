/* An application that runs its own loop, in every mode: polling, batches and waking. */
#include "remote/fixture.h"

static mr_session *polled;
static int descriptor, handled;
static pthread_t loop_thread;

static void open_polled(int mode, mr_ack_mode ack_mode)
{
    connect_in(mode);
    polled = open_session(ack_mode);
    assert_ok(mr_session_descriptor(polled, &descriptor));
    loop_thread = pthread_self();
}

static void turn_loop(void)
{
    ck_assert(is_readable(descriptor, -1));
    assert_ok(mr_session_dispatch(polled));
}

/* It runs on the test's own thread, which is what it asserts first. */
static mr_status forward_and_commit(mr_message *message, void *context)
{
    (void)context;
    ck_assert(pthread_equal(pthread_self(), loop_thread));
    ck_assert_int_eq(number_in(message), handled++);
    assert_status(mr_session_dispatch(polled), MR_EBUSY);
    assert_ok(mr_send(polled, "/queue/b", message));
    return mr_commit(polled);
}

START_TEST(listeners_run_only_in_dispatch_and_may_commit)
{
    open_polled(_i, MR_ACK_TRANSACTED);
    assert_status(mr_session_set_threads(polled, 2), MR_EINVAL);
    mr_consumer *consumer;
    assert_ok(mr_listen(polled, "/queue/a", forward_and_commit, NULL, &consumer));
    ck_assert(!is_readable(descriptor, 0));
    mr_session *other = open_session(MR_ACK_AUTO);
    assert_status(mr_session_dispatch(other), MR_EINVAL);
    send_numbers(other, "/queue/a", 0, 300);
    ck_assert(is_readable(descriptor, -1));
    ck_assert_int_eq(handled, 0);
    while (handled < 300)
        turn_loop();

    send_numbers(other, "/queue/a", 300, 1);
    assert_ok(send_text(other, "/queue/c", "that has arrived"));
    mr_consumer_close(consumer); /* which needs no dispatch */
    mr_message *left;
    assert_ok(mr_receive(open_consumer(other, "/queue/a"), MR_FOREVER, &left));
    ck_assert(number_in(left) == 300 && mr_message_delivery_count(left) == 1);
    mr_message_release(left);
    assert_status(mr_session_descriptor(other, &descriptor), MR_EINVAL);
}
END_TEST

START_TEST(completions_run_in_dispatch_or_in_close)
{
    open_polled(_i, MR_ACK_AUTO);
    mr_message *message = message_with(0);
    int sent = 0;
    while (mr_send_async(polled, "/queue/a", message, note_completion, &numbers[sent]) == MR_OK)
        sent++;
    ck_assert_int_eq(sent, 4000);
    ck_assert_int_eq(latch_count(&completions.came), 0);
    while (latch_count(&completions.came) == 0)
        turn_loop();
    assert_ok(mr_send_async(polled, "/queue/a", message, note_completion, &numbers[sent++]));
    mr_message_release(message);
    mr_connection_close(connection);
    connection = NULL;
    expect_completions(sent, MR_OK);
    ck_assert(pthread_equal(completions.thread, loop_thread));
}
END_TEST

static mr_status send_and_close(mr_message *message, void *context)
{
    (void)context;
    assert_ok(mr_send_async(polled, "/queue/b", message, note_completion, &numbers[0]));
    mr_session_close(polled);
    handled++;
    return MR_OK;
}

START_TEST(a_listener_may_close_its_session)
{
    open_polled(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(polled, "/queue/a", send_and_close, NULL, NULL));
    send_numbers(polled, "/queue/a", 0, 2);
    while (handled == 0)
        turn_loop();
    ck_assert(latch_wait(&completions.came));
    expect_completions(1, MR_OK);
    ck_assert_int_eq(handled, 1);
}
END_TEST

START_TEST(the_loop_hears_of_a_lost_broker)
{
    open_polled(_i, MR_ACK_AUTO);
    stop_broker();
    ck_assert(is_readable(descriptor, -1));
    assert_status(mr_session_dispatch(polled), MR_ECLOSED);
    ck_assert(!is_readable(descriptor, 0));
}
END_TEST

START_TEST(a_batch_takes_what_has_arrived_and_acknowledges_it)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    send_numbers(session, "/queue/a", 0, 100);
    mr_consumer *consumer = open_consumer(session, "/queue/a");
    mr_message *batch[8];
    size_t count, largest = 0;
    for (int next = 0; next < 100;) {
        assert_ok(mr_receive_batch(consumer, MR_FOREVER, batch, 8, &count));
        largest = count > largest ? count : largest;
        for (size_t i = 0; i < count; i++) {
            ck_assert_int_eq(number_in(batch[i]), next++);
            mr_message_release(batch[i]);
        }
    }
    ck_assert_uint_eq(largest, 8);
    assert_status(mr_receive_batch(consumer, 0, batch, 8, &count), MR_ETIMEDOUT);
    ck_assert_uint_eq(count, 0);
    mr_consumer_close(consumer);
    assert_ok(send_text(session, "/queue/a", "next"));
    expect_text(open_consumer(session, "/queue/a"), "next");
}
END_TEST

static void *receive_until_woken(void *consumer)
{
    mr_message *none;
    return mr_receive(consumer, MR_FOREVER, &none) == MR_EWOKEN ? consumer : NULL;
}

START_TEST(a_wake_ends_one_receive_and_is_never_missed)
{
    connect_in(_i);
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_consumer *consumer = open_consumer(session, _i & 1 ? "/queue/a" : "/queue/a?prefetchSize=0");
    mr_consumer_wake(consumer);
    ck_assert_ptr_nonnull(receive_until_woken(consumer));

    pthread_t thread;
    void *woken;
    ck_assert_int_eq(pthread_create(&thread, NULL, receive_until_woken, consumer), 0);
    assert_ok(send_text(session, "/queue/b", "meanwhile"));
    mr_consumer_wake(consumer);
    pthread_join(thread, &woken);
    ck_assert_ptr_nonnull(woken);
    assert_ok(send_text(session, "/queue/a", "still open"));
    expect_text(consumer, "still open");
}
END_TEST

void add_loop_tests(Suite *suite)
{
    TCase *tests = mode_case(suite, "loop");
    add_in_every_mode(tests, listeners_run_only_in_dispatch_and_may_commit);
    add_in_every_mode(tests, completions_run_in_dispatch_or_in_close);
    add_in_every_mode(tests, a_listener_may_close_its_session);
    tcase_add_loop_test(tests, the_loop_hears_of_a_lost_broker, 0, CONNECTION_MODES - 1);
    add_in_every_mode(tests, a_batch_takes_what_has_arrived_and_acknowledges_it);
    add_in_every_mode(tests, a_wake_ends_one_receive_and_is_never_missed);
}
