/* A transaction's sends and settlements happen together or not at all. */
#include "broker/rig.h"

static void begin(struct probe *probe, uint64_t transaction)
{
    assert_ok(ask(probe, request_of(BEGIN, .transaction = transaction)));
}

static mr_status commit(struct probe *probe, uint64_t transaction)
{
    return ask(probe, request_of(COMMIT, .transaction = transaction));
}

static void settle_in(struct probe *probe, uint64_t transaction, struct inbox *inbox,
                      struct mr_delivery delivery, enum mr_outcome outcome)
{
    struct mr_request request = settlement_of(inbox, delivery.tag, delivery.tag, outcome);
    request.transaction = transaction;
    assert_ok(ask(probe, request));
}

START_TEST(sends_appear_in_commit_order_and_transactions_stay_apart)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 10, Q);
    for (uint64_t i = 1; i <= 3; i++)
        begin(probe, i);
    put(probe, Q, "last", .transaction = 1);
    put(probe, Q, "first", .transaction = 2);
    put(probe, Q, "never", .transaction = 3);
    assert_ok(commit(probe, 2));
    assert_ok(ask(probe, request_of(ROLLBACK, .transaction = 3)));
    assert_ok(commit(probe, 1));
    assert_ok(ask(probe, settlement_of(inbox, 0, expect(inbox, "first last").tag, MR_CONSUMED)));
    assert_status(commit(probe, 1), MR_ENOTFOUND);
    ck_assert_uint_eq(core_report().memory_used, 0);
}
END_TEST

START_TEST(a_commit_that_the_store_fails_leaves_everything_as_it_was)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put(probe, Q, "in", .persistent = true);
    struct mr_delivery in = next(inbox);
    for (int broken = 1; broken >= 0; broken--) {
        begin(probe, 1);
        settle_in(probe, 1, inbox, in, MR_CONSUMED);
        put(probe, "/queue/out", "transient", .transaction = 1);
        put(probe, "/queue/out", "lasting", .transaction = 1, .persistent = true);
        break_store(broken);
        assert_status(commit(probe, 1), broken ? MR_EFULL : MR_OK);
        ck_assert_uint_eq(report_of("/queue/out").depth, broken ? 0 : 2);
    }
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
    ck_assert_uint_eq(report_of("/queue/out").depth, 1);
}
END_TEST

START_TEST(settlements_outlive_their_consumer_until_the_transaction_ends)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 4);
    begin(probe, 1);
    begin(probe, 2);
    settle_in(probe, 1, inbox, expect(inbox, "0"), MR_CONSUMED);
    settle_in(probe, 1, inbox, expect(inbox, "1"), MR_REJECTED);
    settle_in(probe, 1, inbox, expect(inbox, "2"), MR_FAILED);
    settle_in(probe, 2, inbox, expect(inbox, "3"), MR_CONSUMED);
    unsubscribe(inbox, MR_ALL_SEEN);
    assert_ok(commit(probe, 1));
    close_probe(probe);

    probe = connect_probe();
    expect(subscribe(probe, 10, DLQ), "1");
    inbox = subscribe(probe, 10, Q);
    expect(inbox, "3");
    await(report_of(Q).delayed == 1);
    advance(5000);
    expect(inbox, "2");
}
END_TEST

START_TEST(a_commit_waits_for_its_sends_and_fails_with_them)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 20000);
    begin(probe, 1);
    put(probe, "/queue/other", "part", .transaction = 1);
    post(probe, sending(Q, "lost", .transaction = 1));
    uint64_t token = post(probe, request_of(COMMIT, .transaction = 1));
    advance(30000);
    assert_status(answer(probe, token), MR_EROLLEDBACK);
    ck_assert_uint_eq(report_of("/queue/other").depth, 0);

    begin(probe, 1);
    post(probe, sending(Q, "1", .transaction = 1));
    token = post(probe, request_of(COMMIT, .transaction = 1));
    consume_numbers(subscribe(probe, 1, Q), 0, 2, 1);
    assert_ok(answer(probe, token));
}
END_TEST

START_TEST(a_rollback_ends_the_wait_of_its_own_sends_alone)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 20000);
    begin(probe, 1);
    uint64_t withdrawn = post(probe, sending(Q, "never", .transaction = 1)),
             behind = post(probe, sending(Q, "1"));
    assert_ok(ask(probe, request_of(ROLLBACK, .transaction = 1)));
    assert_status(answer(probe, withdrawn), MR_EROLLEDBACK);
    ck_assert(!is_answered(probe, behind));

    consume_numbers(subscribe(probe, 1, Q), 0, 2, 1);
    assert_ok(answer(probe, behind));
    await(!is_paused(probe, false) && core_report().memory_used == 0);
}
END_TEST

START_TEST(a_rollback_only_transaction_fails_its_commit_with_the_first_cause)
{
    start(_i);
    struct probe *probe = connect_probe();
    begin(probe, 1);
    put(probe, Q, "before", .transaction = 1);
    post(probe, request_of(ROLLBACK_ONLY, .transaction = 1, .name = "a bad frame"));
    post(probe, request_of(ROLLBACK_ONLY, .transaction = 1, .name = "another"));
    put(probe, Q, "after", .transaction = 1);
    assert_status(commit(probe, 1), MR_EROLLEDBACK);
    ck_assert_str_eq(mr_last_error(), "the transaction was rolled back: a bad frame");
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_transaction_is_bounded)
{
    set_broker("maxTransactionSize", "10KiB");
    set_broker("maxTransactions", "1");
    start(_i);
    struct probe *probe = connect_probe();
    begin(probe, 1);
    assert_status(ask(probe, request_of(BEGIN, .transaction = 2)), MR_ELIMIT);
    put(probe, Q, "fits", .transaction = 1, .padding = 6000);
    assert_status(ask(probe, sending(Q, "x", .transaction = 1, .padding = 6000)), MR_ELIMIT);
    assert_status(commit(probe, 1), MR_EROLLEDBACK);
    await(core_report().memory_used == 0);
}
END_TEST

static bool adds_message_7000(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD &&
           mr_text_starts(mr_payload_field(change->row.payload, MR_FIELD_BODY), MR_TEXT("7000"));
}

START_TEST(a_large_commit_is_refused_or_delivered_whole)
{
    enum {
        SENDS = 9000
    };
    set_everywhere("memoryLimit", "50KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .persistent = true);
    for (int broken = 1; broken >= 0; broken--) {
        begin(probe, 1);
        put_numbers(probe, (struct letter){.to = Q, .persistent = true, .transaction = 1}, 1,
                    SENDS);
        fail_changes(broken ? adds_message_7000 : NULL);
        assert_status(commit(probe, 1), broken ? MR_ESTORE : MR_OK);
        ck_assert_uint_eq(report_of(Q).depth, broken ? 1 : SENDS);
    }
    begin(probe, 1);
    put_numbers(probe, (struct letter){.to = Q, .transaction = 1}, SENDS, 2 * SENDS);
    uint64_t token = post(probe, request_of(COMMIT, .transaction = 1));
    put_numbers(probe, (struct letter){.to = Q}, 2 * SENDS, 2 * SENDS + 1); /* stays behind it */
    assert_ok(answer(probe, token));
    consume_numbers(subscribe(probe, 100, Q), 0, 2 * SENDS + 1, 1);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

void add_transaction_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "transactions");
    add_in_both_modes(tests, sends_appear_in_commit_order_and_transactions_stay_apart);
    add_in_both_modes(tests, a_commit_that_the_store_fails_leaves_everything_as_it_was);
    add_in_both_modes(tests, settlements_outlive_their_consumer_until_the_transaction_ends);
    add_in_both_modes(tests, a_commit_waits_for_its_sends_and_fails_with_them);
    add_in_both_modes(tests, a_rollback_ends_the_wait_of_its_own_sends_alone);
    add_in_both_modes(tests, a_rollback_only_transaction_fails_its_commit_with_the_first_cause);
    add_in_both_modes(tests, a_transaction_is_bounded);
    add_in_both_modes(tests, a_large_commit_is_refused_or_delivered_whole);
}
