/* What the broker reports: ages, waits and totals. */
#include "broker/rig.h"
#include "broker/totals.h"

static void keep_consumer(const struct mr_consumer_report *report, void *out)
{
    *(struct mr_consumer_report *)out = *report;
}

static struct mr_consumer_report only_consumer(void)
{
    struct mr_consumer_report report = {0};
    assert_ok(mr_core_each_consumer(core, keep_consumer, &report));
    return report;
}

static struct mr_totals totals(void)
{
    struct mr_totals all;
    assert_ok(mr_core_totals(core, &all));
    return all;
}

static int64_t oldest_age(void)
{
    assert_ok(mr_core_read_ages(core));
    return report_of(Q).oldest_age;
}

START_TEST(a_consumer_is_timed_from_its_delivery_and_its_last_acknowledgement)
{
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "a");
    put(probe, Q, "b");
    advance(3600000);
    struct inbox *inbox = subscribe(probe, 10, Q);
    struct mr_delivery first = expect(inbox, "a"), second = expect(inbox, "b");
    advance(40000);
    ck_assert_int_eq(only_consumer().oldest_in_flight_age, 40000);
    ck_assert_int_eq(only_consumer().silence, 40000);

    assert_ok(settle(inbox, first, MR_CONSUMED));
    advance(1000);
    ck_assert_int_eq(only_consumer().oldest_in_flight_age, 41000);
    ck_assert_int_eq(only_consumer().silence, 1000);

    assert_ok(settle(inbox, second, MR_CONSUMED));
    advance(1000);
    ck_assert_int_eq(only_consumer().silence, 0);
}
END_TEST

START_TEST(only_the_wait_for_a_first_delivery_is_counted)
{
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "old");
    advance(2000);
    struct inbox *inbox = subscribe(probe, 10, Q);
    struct mr_delivery old = expect(inbox, "old");
    put(probe, Q, "new");
    expect(inbox, "new");
    advance(60000);
    unsubscribe(inbox, old.tag + 1);
    expect(subscribe(probe, 10, Q), "old new");

    struct mr_waits waits = report_of(Q).counts.waits;
    ck_assert_uint_eq(waits.sum, 2000);
    ck_assert_uint_eq(waits.redeliveries, 2);
    for (int i = 0; i < MR_WAIT_BOUNDS; i++)
        ck_assert_uint_eq(waits.longer_than[i], mr_wait_bound(i) < 2000);
}
END_TEST

START_TEST(a_paged_message_has_an_age_that_is_read_once)
{
    start_with_store(0);
    put(connect_probe(), Q, "a", .persistent = true);
    advance(5000);
    restart();
    ck_assert_uint_eq(report_of(Q).paged, 1);
    await(oldest_age() == 5000);
    long rows = rows_read();
    advance(1000);
    ck_assert_int_eq(oldest_age(), 6000);
    ck_assert_int_eq(rows_read(), rows);

    uint64_t purged;
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_int_eq(oldest_age(), 0);
}
END_TEST

START_TEST(a_store_that_hangs_does_not_hang_a_report)
{
    start_with_store(0);
    put(connect_probe(), Q, "a", .persistent = true);
    advance(5000);
    restart();
    hold_store(true);
    struct probe *probe = connect_probe();
    uint64_t token = post(probe, sending("/queue/b", "b", .persistent = true));
    assert_ok(mr_core_read_ages(core));
    hold_store(false);
    assert_ok(answer(probe, token));
    await(oldest_age() == 5000);
}
END_TEST

START_TEST(totals_count_a_send_once_and_outlast_what_they_counted)
{
    start(_i);
    struct probe *probe = connect_probe(.client_id = "c"), *sender = connect_probe();
    subscribe(probe, 0, "/topic/t", .durable_name = "d");
    struct inbox *wildcard = subscribe(probe, 1, "/topic/>");
    put(sender, "/topic/t", "a");
    put(sender, "/topic/t", "b");
    assert_ok(settle(wildcard, expect(wildcard, "a"), MR_CONSUMED));
    struct mr_delivery last = expect(wildcard, "b");
    ck_assert_uint_eq(totals().sent, 2);
    ck_assert_uint_eq(totals().depth, 2);
    ck_assert_uint_eq(totals().in_flight, 1);

    assert_ok(settle(wildcard, last, MR_CONSUMED));
    put(sender, Q, "c");
    close_probe(sender);
    unsubscribe(wildcard, last.tag);
    ck_assert_uint_eq(totals().sent, 3);
    ck_assert_uint_eq(totals().consumed, 2);
}
END_TEST

void add_figure_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "figures");
    add_in_both_modes(tests, a_consumer_is_timed_from_its_delivery_and_its_last_acknowledgement);
    add_in_both_modes(tests, only_the_wait_for_a_first_delivery_is_counted);
    add_in_both_modes(tests, totals_count_a_send_once_and_outlast_what_they_counted);
    tcase_add_test(tests, a_paged_message_has_an_age_that_is_read_once);
    tcase_add_test(tests, a_store_that_hangs_does_not_hang_a_report);
}
