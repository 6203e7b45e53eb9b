/* Sends that a transport hands over together mean what they would mean one by one. */
#include "broker/rig.h"

#define batch_of(probe, ...)                                                                       \
    post_batch(probe, (struct letter[]){__VA_ARGS__},                                              \
               sizeof((struct letter[]){__VA_ARGS__}) / sizeof(struct letter))

START_TEST(a_batch_stops_at_the_consumers_credit_and_keeps_its_order)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 3, Q);
    batch_of(probe, {Q, .body = "0"}, {Q, .body = "1"}, {Q, .body = "2"}, {Q, .body = "3"},
             {Q, .body = "4"}, {Q, .body = "5"});
    await(unread(inbox) == 3);
    ck_assert_uint_eq(report_of(Q).depth, 3);
    consume_numbers(inbox, 0, 6, 1);
    ck_assert_uint_eq(report_of(Q).counts.enqueued, 6);
    await(core_report().memory_used == 0);
}
END_TEST

START_TEST(consumers_take_turns_within_a_batch)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *even = subscribe(probe, 10, Q), *odd = subscribe(probe, 10, Q);
    batch_of(probe, {Q, .body = "0"}, {Q, .body = "1"}, {Q, .body = "2"}, {Q, .body = "3"},
             {Q, .body = "4"}, {Q, .body = "5"});
    consume_numbers(even, 0, 6, 2);
    consume_numbers(odd, 1, 6, 2);
}
END_TEST

START_TEST(each_send_of_a_mixed_batch_meets_its_own_fate)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 20, Q);
    hold_store(true);
    batch_of(probe, {Q, .body = "0"}, {Q, .body = "1"}, {"/queue/other", .body = "elsewhere"},
             {Q, .body = "2"}, {Q, "late", .properties = "AMQ_SCHEDULED_DELAY=60000"},
             {Q, "stale", .expires = 1}, {Q, "refused", .properties = "AMQ_SCHEDULED_CRON=*"},
             {Q, .body = "3"}, {Q, "4", .persistent = true}, {Q, .body = "5"});
    assert_status(answer(probe, 0), MR_EINVAL);
    expect(inbox, "0 1 2 3");
    ck_assert_uint_eq(unread(inbox), 0);
    hold_store(false);
    expect(inbox, "4 5");
    advance(61000);
    expect(inbox, "late");
    expect(subscribe(probe, 1, "/queue/other"), "elsewhere");
}
END_TEST

START_TEST(each_subscriber_selects_from_a_batch)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *all = subscribe(probe, 10, T), *some = subscribe(probe, 2, T, .selector = "n=1");
    batch_of(probe, {T, "0", .properties = "n=1"}, {T, "1", .properties = "n=0"},
             {T, "2", .properties = "n=1"}, {T, "3", .properties = "n=0"},
             {T, "4", .properties = "n=1"}, {T, "5", .properties = "n=0"},
             {T, "6", .properties = "n=1"});
    consume_numbers(all, 0, 7, 1);
    consume_numbers(some, 0, 7, 2);
    ck_assert_uint_eq(unread(some), 0);
    await(core_report().memory_used == 0);
}
END_TEST

START_TEST(a_batch_that_does_not_fit_waits_like_single_sends)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    batch_of(probe, {Q, .body = "0"}, {Q, "1", .padding = 6000}, {Q, "2", .padding = 6000},
             {Q, .body = "3"});
    ck_assert_uint_eq(report_of(Q).depth, 2);
    ck_assert(is_paused(probe, false));
    batch_of(probe, {Q, .body = "4"}, {Q, .body = "5"});
    consume_numbers(subscribe(probe, 1, Q), 0, 6, 1);
}
END_TEST

void add_batch_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "batches");
    add_in_both_modes(tests, a_batch_stops_at_the_consumers_credit_and_keeps_its_order);
    add_in_both_modes(tests, consumers_take_turns_within_a_batch);
    add_in_both_modes(tests, each_send_of_a_mixed_batch_meets_its_own_fate);
    add_in_both_modes(tests, each_subscriber_selects_from_a_batch);
    add_in_both_modes(tests, a_batch_that_does_not_fit_waits_like_single_sends);
}
