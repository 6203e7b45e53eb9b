/* A topic's history, and the retroactive subscribers that start with it. */
#include "broker/rig.h"

static struct inbox *look_back(struct probe *probe, const char *topic)
{
    return subscribe(probe, 100, topic, .retroactive = true);
}

START_TEST(histories_come_in_send_order_before_live_messages_and_outlast_the_sweep)
{
    set_everywhere("historySize", "2");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, "/topic/x.a", "gone");
    put(probe, "/topic/x.a", "1");
    put(probe, "/topic/x.b", "expires", .expires = clock_now() + 10);
    put(probe, "/topic/x.b", "2", .properties = "ActiveMQ.Retain=true");
    put(probe, "/topic/x.a", "3");
    for (int sweep = 0; sweep < 3; sweep++) {
        advance(60000);
        housekeeping_tasks_run();
    }
    struct inbox *inbox = look_back(probe, "/topic/x.>"),
                 *plain = subscribe(probe, 9, "/topic/x.a");
    put(probe, "/topic/x.a", "4");
    expect(inbox, "1 2 3 4");
    expect(plain, "4");
}
END_TEST

START_TEST(a_timed_history_frees_its_messages_by_itself)
{
    set_everywhere("historyTime", "10s");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, T, "old", .padding = 100000);
    advance(9999);
    put(probe, T, "new");
    ck_assert_uint_gt(core_report().memory_used, 100000);
    advance(1);
    await(core_report().memory_used < 100000);
    expect(look_back(probe, T), "new");
}
END_TEST

START_TEST(a_durable_subscription_gets_the_history_once_and_keeps_it)
{
    set_everywhere("historySize", "5");
    set_everywhere("alwaysRetroactive", "true");
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    put(probe, T, "1", .persistent = true);
    unsubscribe(subscribe(probe, 10, T, .durable_name = "d"), 0);
    put(probe, T, "2", .persistent = true);
    unsubscribe(subscribe(probe, 10, T, .durable_name = "d"), 0);
    restart();
    ck_assert_uint_eq(report_of("d").depth, 2);
    expect(subscribe(connect_probe(.client_id = "c"), 10, T, .durable_name = "d"), "1 2");
}
END_TEST

START_TEST(a_send_that_the_store_fails_or_that_is_purged_leaves_no_history)
{
    set_everywhere("historySize", "5");
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    subscribe(probe, 10, T, .durable_name = "d");
    put(probe, T, "purged");
    uint64_t purged;
    assert_ok(mr_core_purge(core, T, &purged));
    ck_assert_uint_eq(purged, 1);
    break_store(true);
    ck_assert_int_ne(ask(probe, sending(T, "refused", .persistent = true)), MR_OK);
    break_store(false);
    put(probe, T, "kept");
    expect(look_back(probe, T), "kept");
}
END_TEST

START_TEST(histories_give_way_before_they_hold_a_producer_up)
{
    set_broker("memoryLimit", "1MiB");
    set_everywhere("historySize", "unlimited");
    set_destination("topic.t", "memoryLimit", "25KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = T, .padding = 10000}, 0, 50);
    put_numbers(probe, (struct letter){.to = "/topic/wide", .padding = 10000}, 0, 500);
    ck_assert_uint_lt(core_report().memory_used, 280 << 10);
    expect(look_back(probe, T), "48 49");
}
END_TEST

void add_history_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "history");
    add_in_both_modes(tests,
                      histories_come_in_send_order_before_live_messages_and_outlast_the_sweep);
    add_in_both_modes(tests, a_timed_history_frees_its_messages_by_itself);
    add_in_both_modes(tests, a_durable_subscription_gets_the_history_once_and_keeps_it);
    add_in_both_modes(tests, a_send_that_the_store_fails_or_that_is_purged_leaves_no_history);
    add_in_both_modes(tests, histories_give_way_before_they_hold_a_producer_up);
}
