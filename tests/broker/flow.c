/* What a producer meets when a queue, a subscriber or the broker is full. */
#include "broker/rig.h"

enum {
    BIG = 6000
};

START_TEST(a_send_waits_for_room_while_its_connection_goes_on)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 50000); /* an empty queue takes anything */
    uint64_t first = post(probe, sending(Q, "1", .padding = BIG)),
             second = post(probe, sending(Q, "2"));
    put(probe, "/queue/healthy", "x");
    ck_assert(is_paused(probe, false) && !is_paused(probe, true));
    ck_assert(!is_answered(probe, first) && !is_answered(probe, second));
    ck_assert_uint_eq(report_of(Q).blocked_producers, 1);

    consume_numbers(subscribe(probe, 1, Q), 0, 3, 1);
    assert_ok(answer(probe, first));
    assert_ok(answer(probe, second));
    await(!is_paused(probe, false));
}
END_TEST

START_TEST(a_wait_ends_after_send_timeout_with_the_name_of_the_limit)
{
    set_everywhere("memoryLimit", "10KiB");
    set_broker("maxWaitingSize", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = BIG);
    uint64_t first = post(probe, sending(Q, "1", .padding = BIG));
    post(probe, sending(Q, "2", .padding = BIG));
    ck_assert(is_paused(probe, true));
    uint64_t goodbye = post(probe, request_of(DISCONNECT, .token = 0));
    ck_assert(!is_answered(probe, goodbye));

    advance(30000);
    assert_status(answer(probe, first), MR_EFULL);
    ck_assert_str_eq(mr_last_error(), "/queue/q has no room: it has reached its memoryLimit (10240 "
                                      "bytes), and sendTimeout has passed");
    assert_ok(answer(probe, goodbye));
    ck_assert(!is_paused(probe, true));
    ck_assert_uint_eq(report_of(Q).counts.send_timeouts, 2);
}
END_TEST

START_TEST(a_client_that_breaks_its_word_to_obey_pauses_is_stopped)
{
    enum {
        MIB = 1 << 20
    };
    set_everywhere("memoryLimit", "10KiB");
    set_broker("maxFrameSize", "2MiB");
    start(_i);
    struct probe *probe = connect_probe(.obeys_pauses = true);
    int sent = 0;
    for (; sent < 100 && !is_paused(probe, true); sent++)
        post(probe, sending(Q, "x", .padding = MIB));
    ck_assert_int_eq(sent, 1 + 4 + 2 * 2 + 64); /* one is in the queue */
}
END_TEST

START_TEST(unread_queues_leave_a_healthy_one_room)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *hog = connect_probe(), *probe = connect_probe();
    while (!is_paused(hog, false))
        post(hog, sending("/queue/unread", "x", .padding = BIG));
    put_numbers(probe, (struct letter){.to = Q}, 0, 50);
    consume_numbers(subscribe(probe, 10, Q), 0, 50, 1);
    ck_assert_uint_le(core_report().memory_used, 1 << 20);

    uint64_t purged;
    assert_ok(mr_core_purge(core, "/queue/unread", &purged));
    await(!is_paused(hog, false));
}
END_TEST

/* Leaves a second send waiting for a subscriber that takes nothing, and returns its token. */
static uint64_t fall_behind(int optimized, const char *policy, struct probe **probes,
                            struct inbox **inboxes)
{
    set_everywhere("pendingLimit", "10KiB");
    set_everywhere("slowConsumer", policy);
    start(optimized);
    probes[0] = connect_probe();
    probes[1] = connect_probe();
    inboxes[0] = subscribe(probes[0], 1, T, .auto_settle = true);
    inboxes[1] = subscribe(probes[1], 0, T);
    put(probes[0], T, "0", .padding = BIG);
    expect(inboxes[0], "0");
    uint64_t token = post(probes[0], sending(T, "1", .padding = BIG));
    ck_assert(!is_answered(probes[0], token));
    advance(2000);
    return token;
}

START_TEST(a_slow_subscriber_is_disconnected_after_max_lag)
{
    struct probe *probes[2];
    struct inbox *inboxes[2];
    uint64_t token = fall_behind(_i, "disconnect", probes, inboxes);
    assert_ok(answer(probes[0], token));
    expect(inboxes[0], "1");
    await(lost_status(probes[1]) == MR_EFULL);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 1);
}
END_TEST

START_TEST(a_stuck_subscriber_loses_its_oldest_and_is_not_waited_for_again)
{
    struct probe *probes[2];
    struct inbox *inboxes[2];
    uint64_t token = fall_behind(_i, "dropOldest", probes, inboxes);
    assert_ok(answer(probes[0], token));
    expect(inboxes[0], "1");
    put(probes[0], T, "2", .padding = BIG);
    ck_assert_uint_eq(report_of(T).counts.dropped, 2);
    assert_ok(ask(probes[1], request_of(PREFETCH, .subscription = id_of(inboxes[1]), .amount = 5)));
    expect(inboxes[1], "2");
}
END_TEST

START_TEST(block_waits_for_a_slow_subscriber_past_max_lag)
{
    struct probe *probes[2];
    struct inbox *inboxes[2];
    uint64_t token = fall_behind(_i, "block", probes, inboxes);
    assert_ok(ask(probes[1], request_of(PREFETCH, .subscription = id_of(inboxes[1]), .amount = 5)));
    struct mr_delivery first = expect(inboxes[1], "0");
    ck_assert(!is_answered(probes[0], token));
    assert_ok(settle(inboxes[1], first, MR_CONSUMED));
    assert_ok(answer(probes[0], token));
    expect(inboxes[1], "1");
}
END_TEST

START_TEST(a_broker_without_a_store_refuses_persistent_sends)
{
    start(_i);
    assert_status(ask(connect_probe(), sending(T, "x", .persistent = true)), MR_ESTORE);
}
END_TEST

void add_flow_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "flow");
    add_in_both_modes(tests, a_send_waits_for_room_while_its_connection_goes_on);
    add_in_both_modes(tests, a_wait_ends_after_send_timeout_with_the_name_of_the_limit);
    add_in_both_modes(tests, a_client_that_breaks_its_word_to_obey_pauses_is_stopped);
    add_in_both_modes(tests, unread_queues_leave_a_healthy_one_room);
    add_in_both_modes(tests, a_slow_subscriber_is_disconnected_after_max_lag);
    add_in_both_modes(tests, a_stuck_subscriber_loses_its_oldest_and_is_not_waited_for_again);
    add_in_both_modes(tests, block_waits_for_a_slow_subscriber_past_max_lag);
    add_in_both_modes(tests, a_broker_without_a_store_refuses_persistent_sends);
}
