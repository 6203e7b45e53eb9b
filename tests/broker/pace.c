/* Work that comes in a mass, such as messages that fall due together, shares the store's time. */
#include <stdio.h>

#include "broker/connection/conn.h"
#include "broker/rig.h"

enum {
    MANY = 6000,
    QUEUES = 60,
    DUE_MS = 5000,
    MOST_CHANGES = 3000 /* in one commit */
};

static void put_expiring(struct probe *probe, const char *to, int count)
{
    put_numbers(probe,
                (struct letter){.to = to, .persistent = true, .expires = clock_now() + DUE_MS}, 0,
                count);
}

static int64_t lanes_run(void)
{
    return tasks_run("default") + housekeeping_tasks_run();
}

/* Leaves the store held, with all the work that the lanes will give it meanwhile. */
static void fall_due(void)
{
    hold_store(true);
    largest_commit();
    int64_t tasks = lanes_run();
    advance(DUE_MS);
    await(lanes_run() > tasks);
    for (int64_t before = -1; tasks != before; tasks = lanes_run())
        before = tasks;
}

static void await_depth(const char *name, uint64_t depth)
{
    await(report_of(name).depth == depth);
    put(connect_probe(), "/queue/other", "follows all of it", .persistent = true);
    ck_assert_uint_le(largest_commit(), MOST_CHANGES);
}

START_TEST(expiry_takes_many_small_commits)
{
    start_with_store(_i);
    put_expiring(connect_probe(), Q, MANY);
    fall_due();
    hold_store(false);
    await_depth(DLQ, MANY);
    restart_when_idle();
    ck_assert_uint_eq(report_of(Q).depth, 0);
    consume_numbers(subscribe(connect_probe(), 100, DLQ), 0, 200, 1);
}
END_TEST

START_TEST(so_does_expiry_ahead_of_a_consumer)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_expiring(probe, Q, MANY);
    put(probe, Q, "live", .persistent = true);
    fall_due();
    struct inbox *inbox = subscribe(probe, 1, Q);
    tasks_run("default");
    hold_store(false);
    expect(inbox, "live");
    await_depth(DLQ, MANY);
}
END_TEST

START_TEST(queues_share_one_allowance)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    for (int i = 0; i < QUEUES; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, Q "%d", i);
        put_expiring(probe, name, MANY / QUEUES);
    }
    fall_due();
    hold_store(false);
    await_depth(DLQ, MANY);
}
END_TEST

START_TEST(schedules_take_many_small_commits)
{
    start_with_store(_i);
    struct letter later = {.to = Q, .persistent = true, .properties = "AMQ_SCHEDULED_DELAY=5000"};
    put_numbers(connect_probe(), later, 0, MANY);
    fall_due();
    hold_store(false);
    await_depth(Q, MANY);
}
END_TEST

START_TEST(retries_take_many_small_commits)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 0, MANY);
    struct inbox *inbox = subscribe(probe, MANY, Q);
    await(unread(inbox) == MANY);
    uint64_t first = next(inbox).tag;
    assert_ok(ask(probe, settlement_of(inbox, first, first + MANY - 1, MR_FAILED)));
    unsubscribe(inbox, 0);
    fall_due();
    hold_store(false);
    await_depth(Q, MANY);
}
END_TEST

START_TEST(lapsed_locks_take_many_small_commits)
{
    set_everywhere("maximumRedeliveries", "0");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 0, MANY);
    struct inbox *inbox = subscribe(probe, MANY, Q, .lock_duration = DUE_MS);
    await(unread(inbox) == MANY);
    fall_due();
    hold_store(false);
    await_depth(DLQ, MANY);
}
END_TEST

START_TEST(a_stop_in_the_middle_loses_and_repeats_nothing)
{
    start_with_store(_i);
    put_expiring(connect_probe(), Q, MANY);
    fall_due();
    hold_store(false);
    restart();
    await(report_of(Q).depth + report_of(Q).in_flight == 0);
    restart_when_idle();
    ck_assert_uint_eq(report_of(DLQ).depth, MANY);
}
END_TEST

START_TEST(new_queues_take_many_small_commits)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    uint64_t tokens[MOST_CHANGES];
    hold_store(true);
    for (int i = 0; i < MOST_CHANGES; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, Q "%d", i);
        tokens[i] = post(probe, sending(name, "x", .persistent = true));
    }
    hold_store(false);
    for (int i = 0; i < MOST_CHANGES; i++)
        assert_ok(answer(probe, tokens[i]));
    ck_assert_uint_le(largest_commit(), MOST_CHANGES / 4);
}
END_TEST

START_TEST(the_store_answers_ahead_of_the_next_request)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct mr_conn *conn = mr_container_of(link_of(probe), struct mr_conn, link);
    for (int i = 0; i < 20; i++) {
        hold_store(true);
        uint64_t token = post(probe, sending(Q, "x", .persistent = true));
        pthread_mutex_lock(&conn->lock); /* as a costly request does */
        hold_store(false);
        await(conn->store_waits);
        pthread_mutex_unlock(&conn->lock);
        assert_ok(tell(probe, request_of(RESUME)));
        ck_assert(is_answered(probe, token));
    }
}
END_TEST

START_TEST(consumers_that_leave_together_take_many_small_commits)
{
    enum {
        EACH = MANY / QUEUES
    };
    struct probe *consumers[QUEUES];
    start_with_store(_i);
    put_numbers(connect_probe(), (struct letter){.to = Q, .persistent = true}, 0, MANY);
    for (int i = 0; i < QUEUES; i++) {
        consumers[i] = connect_probe();
        struct inbox *inbox = subscribe(consumers[i], EACH, Q);
        await(unread(inbox) == EACH);
    }
    hold_store(true);
    largest_commit();
    for (int i = 0; i < QUEUES; i++)
        close_probe(consumers[i]);
    hold_store(false);
    assert_ok(ask(connect_probe(), sending(Q, "last", .persistent = true)));
    struct inbox *successor = subscribe(connect_probe(), 1, Q);
    assert_ok(settle(successor, expect(successor, "0"), MR_CONSUMED)); /* behind all of them */
    ck_assert_uint_le(largest_commit(), MOST_CHANGES);

    restart();
    successor = subscribe(connect_probe(), MANY, Q);
    for (int i = 1; i < MANY; i++)
        ck_assert_uint_ge(next(successor).count, 2);
}
END_TEST

void add_pace_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "pace");
    add_in_both_modes(tests, expiry_takes_many_small_commits);
    add_in_both_modes(tests, so_does_expiry_ahead_of_a_consumer);
    add_in_both_modes(tests, queues_share_one_allowance);
    add_in_both_modes(tests, schedules_take_many_small_commits);
    add_in_both_modes(tests, retries_take_many_small_commits);
    add_in_both_modes(tests, lapsed_locks_take_many_small_commits);
    add_in_both_modes(tests, a_stop_in_the_middle_loses_and_repeats_nothing);
    add_in_both_modes(tests, consumers_that_leave_together_take_many_small_commits);
    add_in_both_modes(tests, new_queues_take_many_small_commits);
    add_in_both_modes(tests, the_store_answers_ahead_of_the_next_request);
}
