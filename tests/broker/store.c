/* The core with a store: when it confirms, how it pages, and what a failing disk does to it. */
#include <stdio.h>

#include "broker/rig.h"

START_TEST(a_persistent_message_has_its_place_at_once_and_the_rest_after_its_commit)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(), *other = connect_probe();
    struct inbox *inbox = subscribe(other, 10, Q), *elsewhere = subscribe(other, 10, T);
    hold_store(true);
    uint64_t token = post(probe, sending(Q, "first", .persistent = true));
    put(other, Q, "second");
    put(other, T, "unaffected");
    expect(elsewhere, "unaffected");
    ck_assert(!is_answered(probe, token));
    ck_assert_uint_eq(unread(inbox), 0);
    hold_store(false);
    assert_ok(answer(probe, token));

    struct mr_delivery first = expect(inbox, "first");
    hold_store(true);
    token = post(other, settlement_of(inbox, first.tag, first.tag, MR_CONSUMED));
    ck_assert(!is_answered(other, token));
    hold_store(false);
    assert_ok(answer(other, token));
    expect(inbox, "second");
}
END_TEST

START_TEST(a_backlog_pages_in_order_and_a_restart_reads_none_of_it)
{
    set_everywhere("memoryLimit", "50KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q}, 0, 1000);
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 1000, 3000);
    await(report_of(Q).memory_used <= 50 << 10);
    consume_numbers(subscribe(probe, 10, Q), 0, 1500, 1);

    restart();
    long read = rows_read();
    ck_assert_uint_eq(report_of(Q).paged, 1500);
    probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q}, 3000, 3100);
    ck_assert_int_eq(rows_read(), read);
    consume_numbers(subscribe(probe, 300, Q), 1500, 3100, 1);
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

static void put_with_id(struct probe *probe, int number, bool waits)
{
    char id[20];
    snprintf(id, sizeof id, "%d", number);
    uint64_t token = post(probe, sending(Q, id, .id = id, .persistent = true));
    if (waits)
        assert_ok(answer(probe, token));
}

START_TEST(a_send_repeated_after_a_restart_is_dropped_if_it_was_committed)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.resume_id = "a");
    put_with_id(probe, 0, true);
    consume_numbers(subscribe(probe, 10, Q), 0, 1, 1);
    break_store(true);
    ck_assert_int_eq(ask(probe, sending(Q, "1", .id = "1", .persistent = true)), MR_EFULL);
    break_store(false);

    for (int round = 0; round < 2; round++) {
        restart();
        probe = connect_probe(.resume_id = "a");
        put_with_id(probe, 0, true);
        put_with_id(probe, 1, true);
        ck_assert_uint_eq(report_of(Q).depth, 1);
    }
    put_with_id(connect_probe(.resume_id = "b"), 0, true);
    expect(subscribe(probe, 10, Q), "1 0");
}
END_TEST

START_TEST(dedup_keeps_only_the_latest_sends)
{
    enum {
        SENT = 11000,
        KEPT = 8192
    };
    start_with_store(0);
    struct probe *probe = connect_probe(.resume_id = "a");
    for (int number = 0; number < SENT; number++)
        put_with_id(probe, number, number % 500 == 499);

    restart();
    probe = connect_probe(.resume_id = "a");
    put_with_id(probe, SENT - KEPT, true);
    ck_assert_uint_eq(report_of(Q).depth, SENT);
    put_with_id(probe, 0, true);
    ck_assert_uint_eq(report_of(Q).depth, SENT + 1);
}
END_TEST

START_TEST(a_selector_searches_a_paged_queue_once)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct letter hay = {.to = Q, .properties = "needle=0"};
    put_numbers(probe, hay, 0, 2000);
    put(probe, Q, "deep", .properties = "needle=1");
    struct inbox *inbox = subscribe(probe, 10, Q, .selector = "needle = 1");
    assert_ok(settle(inbox, expect(inbox, "deep"), MR_CONSUMED));

    long read = rows_read();
    for (int i = 0; i < 10; i++) {
        put_numbers(probe, hay, 2000 + 10 * i, 2010 + 10 * i);
        put(probe, Q, "new", .properties = "needle=1");
        assert_ok(settle(inbox, expect(inbox, "new"), MR_CONSUMED));
    }
    ck_assert_int_le(rows_read() - read, 110);
    await(report_of(Q).memory_used <= 20 << 10);
    consume_numbers(subscribe(probe, 100, Q), 0, 2100, 1);
}
END_TEST

START_TEST(priority_holds_through_paging)
{
    set_everywhere("memoryLimit", "20KiB");
    set_everywhere("prioritizedMessages", "true");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .priority = 2}, 1400, 2100);
    put_numbers(probe, (struct letter){.to = Q, .priority = 9}, 0, 700);
    put_numbers(probe, (struct letter){.to = Q, .priority = 5}, 700, 1400);
    consume_numbers(subscribe(probe, 50, Q), 0, 2100, 1);
}
END_TEST

START_TEST(a_browser_sees_all_of_a_paged_queue_and_takes_none)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q}, 0, 1000);
    struct inbox *browser = subscribe(probe, 7, Q, .browse = true);
    put(probe, Q, "later");
    consume_numbers(browser, 0, 1000, 1);
    await(ends(browser) == 1);
    ck_assert_uint_eq(unread(browser), 0);
    ck_assert_uint_eq(report_of(Q).depth, 1001);
    await(report_of(Q).memory_used <= 20 << 10);

    uint64_t purged;
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_uint_eq(purged, 1001);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_browser_keeps_a_page_that_fits_when_a_second_would_not)
{
    set_broker("memoryLimit", "3MiB");
    set_everywhere("memoryLimit", "900KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    subscribe(probe, 100, Q);
    put_numbers(probe, (struct letter){.to = Q, .padding = 8 << 10}, 0, 100);
    await(report_of(Q).in_flight == 100);
    put_numbers(probe, (struct letter){.to = Q, .padding = 8 << 10, .persistent = true}, 100, 300);
    long before = rows_read();
    struct inbox *browser = subscribe(probe, 7, Q, .browse = true);
    consume_numbers(browser, 0, 300, 1);
    await(ends(browser) == 1);
    ck_assert_int_lt(rows_read() - before, 600);
}
END_TEST

START_TEST(a_failing_store_confirms_nothing_and_catches_up_when_it_recovers)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 10, Q);
    put(probe, Q, "acknowledged", .persistent = true);
    put(probe, Q, "rejected", .persistent = true);

    break_store(true);
    assert_status(ask(probe, sending(Q, "refused", .persistent = true)), MR_EFULL);
    ck_assert_str_eq(mr_last_error(), "the disk is full");
    assert_status(settle(inbox, expect(inbox, "acknowledged"), MR_CONSUMED), MR_EFULL);
    assert_status(settle(inbox, expect(inbox, "rejected"), MR_REJECTED), MR_EFULL);
    put(probe, Q, "flows");
    expect(inbox, "flows");
    ck_assert(core_report().store_failing);

    break_store(false);
    put(probe, Q, "kept", .persistent = true);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 1);
    expect(subscribe(connect_probe(), 10, Q), "kept");
    expect(subscribe(connect_probe(), 10, DLQ), "rejected");
}
END_TEST

START_TEST(store_limit_holds_producers_until_consumers_make_room)
{
    set_broker("storeLimit", "1MiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .persistent = true, .padding = 600000);
    uint64_t token = post(probe, sending(Q, "late", .persistent = true, .padding = 600000));
    advance(30000);
    assert_status(answer(probe, token), MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "storeLimit"));

    token = post(probe, sending(Q, "1", .persistent = true, .padding = 600000));
    consume_numbers(subscribe(probe, 1, Q), 0, 2, 1);
    assert_ok(answer(probe, token));
}
END_TEST

START_TEST(a_retry_keeps_its_count_and_due_time_across_a_restart)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put(probe, Q, "x", .persistent = true);
    assert_ok(settle(inbox, next(inbox), MR_FAILED));
    advance(5000);
    assert_ok(settle(inbox, next(inbox), MR_FAILED));

    restart();
    inbox = subscribe(connect_probe(), 1, Q);
    ck_assert_uint_eq(report_of(Q).delayed, 1);
    advance(25000);
    struct mr_delivery again = next(inbox);
    ck_assert_uint_eq(again.count, 3);
    assert_ok(settle(inbox, again, MR_CONSUMED));
    restart();
    ck_assert_uint_eq(report_of(Q).depth + report_of(Q).delayed, 0);
}
END_TEST

START_TEST(selectors_that_match_nothing_take_turns_at_the_store_with_a_plain_consumer)
{
    enum {
        DEPTH = 3000,
        SELECTORS = 20
    };
    start_with_store(_i);
    put_numbers(connect_probe(), (struct letter){.to = Q, .persistent = true}, 0, DEPTH);
    restart();
    fail_reads_from(0);
    for (int i = 0; i < SELECTORS; i++)
        subscribe(connect_probe(), 1, Q, .selector = "worker = 1");
    struct inbox *plain = subscribe(connect_probe(), 1, Q);
    fail_reads_from(rows_read() + DEPTH); /* too few for even one search to end */
    await((advance(1000), unread(plain) > 0));
    expect(plain, "0");
}
END_TEST

START_TEST(the_end_of_a_group_restarts_no_search_that_did_not_skip_it)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "only", .group = "g", .group_sequence = -1);
    struct inbox *owner = subscribe(probe, 1, Q, .selector = "JMSXGroupID = 'g'");
    struct mr_delivery only = expect(owner, "only");
    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(owner), .amount = 0)));
    put_numbers(probe, (struct letter){.to = Q}, 0, 2000);
    put(probe, Q, "deep", .properties = "needle=1");
    struct inbox *searcher = subscribe(probe, 10, Q, .selector = "needle = 1");
    expect(searcher, "deep");

    long read = rows_read();
    assert_ok(settle(owner, only, MR_CONSUMED));
    put(probe, Q, "new", .properties = "needle=1");
    expect(searcher, "new");
    ck_assert_int_le(rows_read() - read, 10);
}
END_TEST

static bool clears_the_deliveries(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_UPDATE && change->row.deliveries == 0;
}

/* Such a write could reach the store after that of the next consumer, who has seen the message. */
START_TEST(a_message_that_returns_unseen_writes_no_count)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "a", .persistent = true);
    fail_changes(clears_the_deliveries);
    for (int has_seen = 0; has_seen <= 1; has_seen++) {
        struct inbox *inbox = subscribe(probe, 1, Q);
        ck_assert_uint_eq(expect(inbox, "a").count, 1);
        unsubscribe(inbox, has_seen ? MR_ALL_SEEN : 0);
    }
    put(probe, Q, "b", .persistent = true);
    ck_assert_uint_eq(core_report().failed_commits, 0);
    restart();
    ck_assert_uint_eq(expect(subscribe(connect_probe(), 1, Q), "a").count, 2);
}
END_TEST

void add_store_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "store");
    add_in_both_modes(tests,
                      a_persistent_message_has_its_place_at_once_and_the_rest_after_its_commit);
    add_in_both_modes(tests, a_backlog_pages_in_order_and_a_restart_reads_none_of_it);
    add_in_both_modes(tests, a_send_repeated_after_a_restart_is_dropped_if_it_was_committed);
    tcase_add_test(tests, dedup_keeps_only_the_latest_sends);
    add_in_both_modes(tests, a_selector_searches_a_paged_queue_once);
    add_in_both_modes(tests, priority_holds_through_paging);
    add_in_both_modes(tests, a_message_that_returns_unseen_writes_no_count);
    add_in_both_modes(tests, a_browser_sees_all_of_a_paged_queue_and_takes_none);
    add_in_both_modes(tests, a_browser_keeps_a_page_that_fits_when_a_second_would_not);
    add_in_both_modes(tests, a_failing_store_confirms_nothing_and_catches_up_when_it_recovers);
    add_in_both_modes(tests, store_limit_holds_producers_until_consumers_make_room);
    add_in_both_modes(tests, a_retry_keeps_its_count_and_due_time_across_a_restart);
    add_in_both_modes(tests,
                      selectors_that_match_nothing_take_turns_at_the_store_with_a_plain_consumer);
    add_in_both_modes(tests, the_end_of_a_group_restarts_no_search_that_did_not_skip_it);
}
