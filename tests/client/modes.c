/* The three switches: which thread does what, and that the meaning stays the same. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "client/fixture.h"

static bool is_straight(int mode)
{
    return (mode & STRAIGHT) == STRAIGHT;
}

/* The start of the name of the thread that runs a listener, unless that is the sender's. */
static const char *listening_thread(int mode)
{
    if (!(mode & NO_HOP_3))
        return "mr-session";
    return mode & NO_HOP_1 ? "default" : "mr-vm";
}

START_TEST(the_mode_chooses_the_listeners_thread)
{
    static struct recorder recorder = RECORDER();
    assert_ok(mr_listen(session_in(_i, MR_ACK_AUTO), QUEUE, record, &recorder, NULL));
    send_numbers(session_in(_i, MR_ACK_AUTO), QUEUE, 0, 1);
    if (is_straight(_i))
        ck_assert_int_eq(latch_count(&recorder.entered), 1);
    ck_assert(latch_wait(&recorder.entered));

    ck_assert_int_eq(pthread_equal(recorder.thread, pthread_self()) != 0, is_straight(_i));
    const char *wanted = listening_thread(_i);
    ck_assert_msg(is_straight(_i) || strncmp(recorder.thread_name, wanted, strlen(wanted)) == 0,
                  "it ran on %s, not %s", recorder.thread_name, wanted);
    struct mr_destination_counts counts = report_on(QUEUE).counts;
    ck_assert_uint_eq(_i & NO_HOP_2 ? counts.delivered_inline : counts.delivered_pooled, 1);
}
END_TEST

START_TEST(consumers_in_different_modes_share_a_destination)
{
    static struct recorder direct = RECORDER(), pooled = RECORDER();
    mr_session *session = session_in(NO_HOP_1 | NO_HOP_3, MR_ACK_AUTO);
    assert_ok(mr_listen(session, "/topic/t?consumer.dispatchAsync=false", record, &direct, NULL));
    assert_ok(mr_listen(session_in(ISOLATED, MR_ACK_AUTO), "/topic/t", record, &pooled, NULL));
    send_numbers(session, "/topic/t", 0, 1);

    ck_assert_int_eq(latch_count(&direct.entered), 1);
    ck_assert(pthread_equal(direct.thread, pthread_self()));
    ck_assert(latch_wait(&pooled.entered));
    ck_assert(!pthread_equal(pooled.thread, pthread_self()));
}
END_TEST

static int count_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    int count = 0;
    while (readdir(tasks))
        count++;
    closedir(tasks);
    return count;
}

START_TEST(straight_through_starts_no_thread)
{
    static struct recorder recorder = RECORDER();
    advance_clock(0);
    int before = count_threads();
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    send_numbers(session, QUEUE, 0, 3000);
    ck_assert_int_eq(recorder.calls, 3000);
    ck_assert_int_eq(count_threads(), before);
}
END_TEST

enum {
    PRODUCERS = 3,
    QUEUES = 3,
    EACH = 500
};

static const char *const queues[QUEUES] = {"/queue/q0", "/queue/q1", "/queue/q2"};

/* Not atomic, so that ThreadSanitizer sees any overlap of one session's listeners. */
struct order {
    int next[PRODUCERS];
    int faults;
    struct latch *done;
};

static mr_status check_order(mr_message *message, void *context)
{
    struct order *order = context;
    int number = number_in(message);
    order->faults += order->next[number / EACH]++ != number % EACH;
    latch_open(order->done);
    return MR_OK;
}

struct producer {
    mr_session *session;
    int index;
    struct background background;
};

static mr_status produce(void *argument)
{
    struct producer *producer = argument;
    mr_status status = MR_OK;
    for (int i = 0; i < EACH * QUEUES && status == MR_OK; i++)
        status =
            send_number(producer->session, queues[i % QUEUES], producer->index * EACH + i / QUEUES);
    return status;
}

START_TEST(order_holds_with_several_producers_and_a_saturated_pool)
{
    static struct latch done = LATCH_INIT;
    static struct order orders[QUEUES];
    set_pools("corePoolSize", "1");
    set_pools("maximumPoolSize", "1");
    set_pools("queueSize", "0");
    mr_connection *connection = connect_in(_i);
    for (int i = 0; i < QUEUES; i++) {
        orders[i].done = &done;
        assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), queues[i], check_order, &orders[i],
                            NULL));
    }

    /* Two of the consumers share a session. */
    mr_session *shared = session_on(connection, MR_ACK_AUTO);
    struct producer producers[PRODUCERS];
    for (int i = 0; i < PRODUCERS; i++) {
        producers[i] = (struct producer){.session = i ? shared : session_in(_i, MR_ACK_AUTO), i};
        background_start(&producers[i].background, produce, &producers[i]);
    }
    for (int i = 0; i < PRODUCERS; i++)
        assert_ok(background_join(&producers[i].background));
    ck_assert(latch_wait_for(&done, (long)PRODUCERS * QUEUES * EACH));
    for (int i = 0; i < QUEUES; i++) {
        ck_assert_int_eq(orders[i].faults, 0);
        eventually(report_on(queues[i]).counts.consumed == (uint64_t)PRODUCERS * EACH);
    }
}
END_TEST

static mr_status send_zero(void *session)
{
    return send_number(session, QUEUE, 0);
}

START_TEST(a_blocked_listener_holds_only_the_thread_that_runs_it)
{
    static struct recorder blocked = RECORDER(.block_from = 1), sibling = RECORDER(),
                           neighbour = RECORDER(), stranger = RECORDER();
    mr_connection *connection = connect_in(_i);
    mr_session *session = session_on(connection, MR_ACK_AUTO);
    assert_ok(mr_listen(session, QUEUE, record, &blocked, NULL));
    assert_ok(mr_listen(session, OTHER_QUEUE, record, &sibling, NULL));
    assert_ok(mr_listen(session_on(connection, MR_ACK_AUTO), "/queue/c", record, &neighbour, NULL));
    assert_ok(mr_listen(session_in(_i, MR_ACK_AUTO), "/queue/d", record, &stranger, NULL));

    mr_session *producer = session_in(_i, MR_ACK_AUTO);
    struct background first;
    background_start(&first, send_zero, producer);
    ck_assert(latch_wait(&blocked.entered));
    if (!is_straight(_i))
        assert_ok(background_join(&first));

    /* Later sends return, and other connections go on. */
    send_numbers(producer, QUEUE, 1, 1);
    send_numbers(producer, OTHER_QUEUE, 0, 1);
    send_numbers(producer, "/queue/c", 0, 1);
    send_numbers(producer, "/queue/d", 0, 1);
    ck_assert(latch_wait(&stranger.entered));
    eventually(report_on("/queue/c").in_flight + report_on("/queue/c").counts.consumed == 1);
    if ((_i & NO_HOP_3) && !(_i & NO_HOP_1))
        ck_assert_int_eq(neighbour.calls, 0); /* it has the connection's vm thread */
    else
        ck_assert(latch_wait(&neighbour.entered));
    ck_assert_int_eq(sibling.calls, 0);
    ck_assert_int_eq(blocked.calls, 1);
    ck_assert_int_eq(first.done, !is_straight(_i));

    latch_open(&blocked.release);
    ck_assert(latch_wait_for(&blocked.entered, 2));
    ck_assert(latch_wait(&sibling.entered));
    ck_assert(latch_wait(&neighbour.entered));
    if (is_straight(_i))
        assert_ok(background_join(&first));
}
END_TEST

enum {
    ROUNDS = 1000,
    MOST_NESTING = 16
};

struct relay {
    mr_session *session;
    const char *next;
};

static struct latch relayed = LATCH_INIT;
static atomic_int relay_faults;

static mr_status relay(mr_message *message, void *context)
{
    static _Thread_local int nesting;
    const struct relay *self = context;
    int number = number_in(message);
    relay_faults += ++nesting > MOST_NESTING;
    if (number == ROUNDS)
        latch_open(&relayed);
    else
        relay_faults += send_number(self->session, self->next, number + 1) != MR_OK;
    nesting--;
    return MR_OK;
}

START_TEST(a_listener_sends_to_its_own_queue)
{
    static struct relay self = {.next = QUEUE};
    self.session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(self.session, QUEUE, relay, &self, NULL));
    send_numbers(self.session, QUEUE, 0, 1);
    ck_assert(latch_wait(&relayed));
    ck_assert_int_eq(relay_faults, 0);
}
END_TEST

START_TEST(a_long_chain_of_listeners_does_not_nest_without_bound)
{
    enum {
        LINKS = 40
    };
    static struct relay links[LINKS];
    static char names[LINKS][32];
    mr_connection *connection = connect_in(STRAIGHT);
    for (int i = 0; i < LINKS; i++) {
        (void)snprintf(names[i], sizeof names[i], "/queue/%d", i);
        links[i] = (struct relay){session_on(connection, MR_ACK_AUTO), names[(i + 1) % LINKS]};
        assert_ok(mr_listen(links[i].session, names[i], relay, &links[i], NULL));
    }
    send_numbers(links[0].session, names[0], 0, 1);
    ck_assert(latch_wait(&relayed));
    ck_assert_int_eq(relay_faults, 0);
}
END_TEST

static struct {
    mr_session *plain, *transacted;
    mr_consumer *empty;
    mr_message *persistent;
    struct recorder recorder;
    mr_status listened, sent, committed, received, acknowledged;
    struct latch done;
} busy = {.recorder = RECORDER(), .done = LATCH_INIT};

static mr_status use_the_api(mr_message *message, void *context)
{
    (void)context;
    mr_message *nothing;
    busy.listened = mr_listen(busy.plain, OTHER_QUEUE, record, &busy.recorder, NULL);
    busy.sent = mr_send(busy.plain, OTHER_QUEUE, busy.persistent);
    busy.committed = mr_send(busy.transacted, OTHER_QUEUE, busy.persistent);
    if (busy.committed == MR_OK)
        busy.committed = mr_commit(busy.transacted);
    busy.received = mr_receive(busy.empty, 20, &nothing);
    busy.acknowledged = mr_acknowledge(message);
    latch_open(&busy.done);
    return MR_OK;
}

START_TEST(a_listener_subscribes_sends_persistently_and_commits)
{
    use_store();
    mr_connection *connection = connect_in(_i);
    busy.plain = session_on(connection, MR_ACK_INDIVIDUAL);
    busy.transacted = session_on(connection, MR_ACK_TRANSACTED);
    busy.empty = consumer_on(busy.plain, "/queue/empty");
    busy.persistent = message_with(7);
    assert_ok(mr_message_set_persistent(busy.persistent, true));
    assert_ok(mr_listen(busy.plain, QUEUE, use_the_api, NULL, NULL));
    assert_ok(mr_send(busy.plain, QUEUE, busy.persistent));

    ck_assert(latch_wait(&busy.done));
    assert_ok(busy.listened);
    assert_ok(busy.sent);
    assert_ok(busy.committed);
    assert_ok(busy.acknowledged);
    assert_status(busy.received, (_i & NO_HOP_3) && !(_i & NO_HOP_1) ? MR_EDEADLOCK : MR_ETIMEDOUT);
    ck_assert(latch_wait_for(&busy.recorder.entered, 2));
    mr_message_release(busy.persistent);
}
END_TEST

START_TEST(a_blocked_listener_keeps_no_earlier_acknowledgement_back)
{
    static struct recorder recorder = RECORDER(.block_from = 6);
    mr_session *session = session_in(NO_HOP_1, MR_ACK_AUTO);
    send_numbers(session, QUEUE, 0, 10);
    assert_ok(mr_listen(session, QUEUE, record, &recorder, NULL));
    ck_assert(latch_wait_for(&recorder.entered, 6));
    eventually(report_on(QUEUE).counts.consumed == 5);
    latch_open(&recorder.release);
    eventually(report_on(QUEUE).counts.consumed == 10);
}
END_TEST

void add_mode_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "modes");
    tcase_add_loop_test(tcase, the_mode_chooses_the_listeners_thread, 0, ALL_MODES);
    tcase_add_test(tcase, consumers_in_different_modes_share_a_destination);
    tcase_add_test(tcase, straight_through_starts_no_thread);
    tcase_add_loop_test(tcase, order_holds_with_several_producers_and_a_saturated_pool, 0,
                        ALL_MODES);
    tcase_add_loop_test(tcase, a_blocked_listener_holds_only_the_thread_that_runs_it, 0, ALL_MODES);
    tcase_add_loop_test(tcase, a_listener_sends_to_its_own_queue, 0, ALL_MODES);
    tcase_add_test(tcase, a_long_chain_of_listeners_does_not_nest_without_bound);
    tcase_add_loop_test(tcase, a_listener_subscribes_sends_persistently_and_commits, 0, MODES);
    tcase_add_test(tcase, a_blocked_listener_keeps_no_earlier_acknowledgement_back);
}
