/* What becomes of a topic's subscriber that is behind, or only seems to be. */
#include "broker/rig.h"

enum {
    BIG = 6000,
    STUCK_MS = 100,
    MAX_LAG_MS = 2000
};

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
    housekeeping_tasks_run(); /* a late first try would find what the test does next */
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

/* Sends the numbers up to `end`, of which the second has to wait until the subscriber is stuck. */
static void overfill(struct probe *producer, int end)
{
    put(producer, T, "0", .padding = BIG);
    uint64_t token = post(producer, sending(T, "1", .padding = BIG));
    ck_assert(!is_answered(producer, token));
    advance(STUCK_MS);
    assert_ok(answer(producer, token));
    if (end > 2)
        put_numbers(producer, (struct letter){.to = T, .padding = BIG}, 2, end);
}

static void give_credit(struct probe *probe, struct inbox *inbox)
{
    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(inbox), .amount = 1)));
}

START_TEST(a_stuck_subscriber_holds_a_producer_briefly_and_then_pages_in_order)
{
    set_everywhere("pendingLimit", "10KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 0, T);
    overfill(connect_probe(), 200);
    advance(10 * MAX_LAG_MS);
    await(report_of(T).paged >= 198);
    give_credit(probe, inbox);
    consume_numbers(inbox, 0, 200, 1);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);

    restart();
    ck_assert_uint_eq(core_report().destinations, 0);
}
END_TEST

START_TEST(a_delivery_is_not_shed_before_its_batch_is_handed_over)
{
    enum {
        COUNT = 400 /* several pages */
    };
    set_everywhere("pendingLimit", "10KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe(), *producer = connect_probe();
    struct inbox *inbox = subscribe(probe, 0, T);
    overfill(producer, 2);
    put_numbers(producer, (struct letter){.to = T, .padding = BIG}, 2, COUNT);
    await(report_of(T).paged >= COUNT - 2);
    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(inbox), .amount = COUNT)));
    await(passing_time(unread(inbox) == COUNT));
    consume_numbers(inbox, 0, COUNT, 1);
}
END_TEST

START_TEST(a_subscriber_is_closed_at_pending_store_limit)
{
    set_everywhere("pendingLimit", "10KiB");
    set_everywhere("pendingStoreLimit", "100KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe(), *producer = connect_probe();
    subscribe(probe, 0, T);
    overfill(producer, 10);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
    for (int i = 0; i < 20; i++)
        put(producer, T, "more", .padding = BIG);
    await(lost_status(probe) == MR_EFULL);
}
END_TEST

START_TEST(without_a_store_a_subscriber_may_pause_for_less_than_max_lag)
{
    set_everywhere("pendingLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 0, T);
    overfill(connect_probe(), 20);
    give_credit(probe, inbox);
    consume_numbers(inbox, 0, 20, 1);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

START_TEST(without_a_store_a_subscriber_is_closed_after_max_lag_with_no_further_send)
{
    set_everywhere("pendingLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    subscribe(probe, 0, T);
    overfill(connect_probe(), 2);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
    advance(MAX_LAG_MS);
    await(lost_status(probe) == MR_EFULL);
}
END_TEST

/* Has the subscriber take 100 messages, and acknowledge none. Returns the first. */
static struct mr_delivery take_lazily(struct inbox *inbox)
{
    struct probe *producer = connect_probe();
    struct mr_delivery first = {0};
    for (int i = 0; i < 100; i++) {
        uint64_t token = post(producer, sending(T, i ? "later" : "first", .padding = BIG));
        advance(STUCK_MS);
        assert_ok(answer(producer, token));
        struct mr_delivery delivery = next(inbox);
        first = i ? first : delivery;
    }
    ck_assert_uint_eq(report_of(T).in_flight, 100);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
    return first;
}

START_TEST(a_lazy_subscriber_is_not_slow_and_can_still_fail_an_old_message)
{
    set_everywhere("pendingLimit", "40KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1000, T);
    struct mr_delivery first = take_lazily(inbox);
    ck_assert_uint_le(report_of(T).memory_used, 40 << 10);
    assert_ok(settle(inbox, first, MR_FAILED));
    ck_assert_uint_eq(report_of(T).delayed, 1);
    advance(60 * 1000);
    struct mr_delivery again = expect(inbox, "first");
    ck_assert_uint_eq(again.count, 2);
    assert_ok(ask(probe, settlement_of(inbox, 1, again.tag, MR_CONSUMED)));
    ck_assert_uint_eq(report_of(T).counts.consumed, 100);
    ck_assert_uint_eq(report_of(T).memory_used, 0);
}
END_TEST

START_TEST(a_cumulative_acknowledgement_is_counted_until_the_store_has_it)
{
    enum {
        COUNT = 2000
    };
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 0, COUNT);
    struct inbox *inbox = subscribe(probe, COUNT, Q);
    await(unread(inbox) == COUNT);
    hold_store(true);
    uint64_t token = post(probe, settlement_of(inbox, 1, COUNT, MR_CONSUMED));
    ck_assert_uint_eq(report_of(Q).memory_used, 0);
    ck_assert_uint_gt(core_report().memory_used, COUNT * sizeof(struct mr_change));
    hold_store(false);
    assert_ok(answer(probe, token));
    await(core_report().memory_used < COUNT * sizeof(struct mr_change));
}
END_TEST

START_TEST(a_lazy_subscriber_can_still_reject_an_old_message)
{
    set_everywhere("pendingLimit", "40KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1000, T);
    assert_ok(settle(inbox, take_lazily(inbox), MR_REJECTED));
    expect(subscribe(probe, 1, DLQ), "first");
    ck_assert_uint_eq(unread(inbox), 0);
}
END_TEST

START_TEST(without_a_store_a_lazy_subscriber_is_not_slow_and_can_still_fail_an_old_message)
{
    set_everywhere("pendingLimit", "40KiB");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1000, T);
    assert_ok(settle(inbox, take_lazily(inbox), MR_FAILED));
    ck_assert_uint_eq(report_of(T).counts.dropped, 0);
    ck_assert_uint_ge(report_of(T).memory_used, 100 * BIG);
    advance(60 * 1000);
    struct mr_delivery again = expect(inbox, "first");
    assert_ok(ask(probe, settlement_of(inbox, 1, again.tag, MR_CONSUMED)));
    ck_assert_uint_eq(report_of(T).counts.consumed, 100);
    ck_assert_uint_eq(report_of(T).memory_used, 0);
}
END_TEST

START_TEST(past_pending_store_limit_a_lazy_subscriber_can_still_reject_an_old_message)
{
    set_everywhere("pendingLimit", "40KiB");
    set_everywhere("pendingStoreLimit", "1KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1000, T);
    assert_ok(settle(inbox, take_lazily(inbox), MR_REJECTED));
    ck_assert_uint_eq(report_of(T).counts.dropped, 0);
    expect(subscribe(probe, 1, DLQ), "first");
}
END_TEST

enum {
    SMALL_LIMIT = 1 << 20
};

static struct inbox *subscribe_in_small_broker(int optimized, const char *policy,
                                               struct probe **probe)
{
    set_broker("memoryLimit", "1MiB");
    set_everywhere("pendingLimit", "40KiB");
    set_everywhere("slowConsumer", policy);
    start(optimized);
    *probe = connect_probe();
    return subscribe(*probe, 1000, T);
}

/* Has the subscriber take more than the broker can hold. Returns the first message. */
static struct mr_delivery take_too_much(struct inbox *inbox)
{
    struct mr_delivery first = take_lazily(inbox);
    struct probe *producer = connect_probe();
    for (int i = 0; i < 100; i++) {
        put(producer, T, "more", .padding = BIG);
        next(inbox);
        ck_assert_uint_le(core_report().memory_used, SMALL_LIMIT - SMALL_LIMIT / 8);
    }
    return first;
}

START_TEST(a_subscriber_is_closed_if_it_needs_a_body_that_a_full_broker_has_freed)
{
    static const char *const policies[] = {"page", "disconnect", "block"};
    static const enum mr_outcome outcomes[] = {MR_FAILED, MR_RELEASED, MR_REJECTED};
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i % 2, policies[_i], &probe);
    post(probe, settlement_of(inbox, 1, take_too_much(inbox).tag, outcomes[_i]));
    await(lost_status(probe) == MR_EFULL);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 1);
}
END_TEST

START_TEST(a_full_broker_frees_only_the_oldest_bodies_and_drop_oldest_does_without_them)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "dropOldest", &probe);
    assert_ok(settle(inbox, take_too_much(inbox), MR_RELEASED));
    assert_ok(ask(probe, settlement_of(inbox, 101, 101, MR_RELEASED)));
    ck_assert_uint_eq(report_of(T).counts.dropped, 1);
    expect(inbox, "more");
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

static void acknowledge_in_transaction(struct probe *probe, struct inbox *inbox, uint64_t last)
{
    struct mr_request settlement = settlement_of(inbox, 1, last, MR_CONSUMED);
    settlement.transaction = 1;
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    assert_ok(ask(probe, settlement));
}

START_TEST(a_subscriber_that_leaves_is_not_closed_for_its_freed_bodies)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "page", &probe);
    take_too_much(inbox);
    acknowledge_in_transaction(probe, inbox, 10);
    unsubscribe(inbox, UINT64_MAX);
    assert_ok(ask(probe, request_of(ROLLBACK, .transaction = 1)));
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
    ck_assert_uint_eq(report_of(T).memory_used, 0);
}
END_TEST

/* Gives the broker time to make room for a send. */
static void pass_rounds(struct probe *producer, uint64_t token)
{
    for (int round = 0; round < 8 && !is_answered(producer, token); round++)
        advance_and_run(STUCK_MS / 2);
}

static void put_in_time(struct probe *producer, const char *to, size_t padding)
{
    uint64_t token = post(producer, sending(to, "x", .padding = padding));
    pass_rounds(producer, token);
    assert_ok(answer(producer, token));
}

START_TEST(bodies_that_return_from_a_transaction_give_way_to_other_producers)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "page", &probe);
    take_lazily(inbox);
    acknowledge_in_transaction(probe, inbox, 100);
    struct probe *producer = connect_probe();
    for (int i = 0; i < 50; i++) {
        put_in_time(producer, T, BIG);
        next(inbox);
    }
    assert_ok(ask(probe, request_of(ROLLBACK, .transaction = 1)));
    for (int i = 0; i < 7; i++)
        put_in_time(producer, Q, 100 << 10);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

/* Acknowledges the next message in the open transaction. */
static void take_in_transaction(struct probe *probe, struct inbox *inbox)
{
    uint64_t tag = next(inbox).tag;
    struct mr_request settlement = settlement_of(inbox, tag, tag, MR_CONSUMED);
    settlement.transaction = 1;
    assert_ok(ask(probe, settlement));
}

START_TEST(a_transacted_subscriber_holds_up_no_producer_until_it_crowds_the_broker)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "page", &probe);
    struct probe *producer = connect_probe();
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    for (int i = 0; i < 100; i++) {
        put(producer, T, "x", .padding = BIG); /* while the clock stands still */
        take_in_transaction(probe, inbox);
    }
    for (;;) {
        put_in_time(producer, T, BIG);
        ck_assert_uint_le(core_report().memory_used, SMALL_LIMIT - SMALL_LIMIT / 8);
        if (core_report().slow_consumers_disconnected > 0)
            break;
        take_in_transaction(probe, inbox);
    }
    await(lost_status(probe) == MR_EFULL);
}
END_TEST

START_TEST(a_lazy_subscriber_gives_way_to_a_queue_that_a_full_store_cannot_page)
{
    set_broker("memoryLimit", "1MiB");
    set_broker("storeLimit", "1KiB");
    set_everywhere("pendingLimit", "40KiB");
    start_with_store(_i);
    take_lazily(subscribe(connect_probe(), 1000, T));
    struct probe *producer = connect_probe();
    for (int i = 0; i < 7; i++)
        put_in_time(producer, Q, 100 << 10);
}
END_TEST

/* Leaves the broker at 7/8 of its limit, where only those that hold little are given more. */
static void fill_with_a_queue(void)
{
    put(connect_probe(), "/queue/unread", "x", .padding = SMALL_LIMIT - SMALL_LIMIT / 8);
}

START_TEST(a_lazy_subscriber_does_not_stop_its_topic_in_a_broker_that_others_have_filled)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "page", &probe);
    fill_with_a_queue();
    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(inbox), .amount = 0)));
    struct probe *producer = connect_probe();
    put(producer, T, "0", .padding = SMALL_LIMIT / 64);
    uint64_t token = post(producer, sending(T, "1"));
    pass_rounds(producer, token);
    ck_assert(!is_answered(producer, token));

    give_credit(probe, inbox);
    expect(inbox, "0");
    pass_rounds(producer, token);
    assert_ok(answer(producer, token));
}
END_TEST

/* Each holds too little to be shed, so any number of them could otherwise pass the limit. */
START_TEST(a_small_lazy_subscriber_is_given_no_more_past_the_brokers_limit)
{
    struct probe *probe;
    struct inbox *inbox = subscribe_in_small_broker(_i, "page", &probe);
    struct probe *producer = connect_probe();
    put(producer, T, "0");
    struct mr_delivery first = expect(inbox, "0");
    put(producer, "/queue/unread", "x", .padding = SMALL_LIMIT);
    uint64_t token = post(producer, sending(T, "1"));
    pass_rounds(producer, token);
    ck_assert(!is_answered(producer, token));
    assert_ok(settle(inbox, first, MR_CONSUMED));
    expect(inbox, "1");
}
END_TEST

START_TEST(drop_oldest_does_not_stop_its_topic_in_a_broker_that_others_have_filled)
{
    struct probe *probe;
    unsubscribe(subscribe_in_small_broker(_i, "dropOldest", &probe), 0);
    subscribe(probe, 0, T);
    fill_with_a_queue();
    struct probe *producer = connect_probe();
    put(producer, T, "0", .padding = SMALL_LIMIT / 64);
    uint64_t token = post(producer, sending(T, "1"));
    advance_and_run(MAX_LAG_MS);
    assert_ok(answer(producer, token));
    ck_assert_uint_gt(report_of(T).counts.dropped, 0);
}
END_TEST

START_TEST(a_lazy_subscriber_gives_way_to_one_that_pauses)
{
    struct probe *probe;
    take_lazily(subscribe_in_small_broker(_i, "page", &probe));
    struct probe *producer = connect_probe();
    subscribe(connect_probe(), 0, "/topic/other");
    for (int i = 0; i < 7; i++)
        put_in_time(producer, "/topic/other", 100 << 10);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
    ck_assert_uint_eq(report_of("/topic/other").depth, 7);
}
END_TEST

/* Whether the broker is at 7/8 with no body left to shed. Lets time pass once all is delivered. */
static bool is_filled_by_entries(size_t subscribers)
{
    struct mr_destination_report topic = report_of(T);
    if (topic.depth > 0)
        return false;
    if (topic.memory_used <= subscribers * SMALL_LIMIT / 64 &&
        core_report().memory_used > SMALL_LIMIT - SMALL_LIMIT / 8)
        return true;
    advance(STUCK_MS);
    return false;
}

/* Feeds subscribers that take everything and settle nothing, until a send waits or they close. */
static struct probe *feed_hoarders(size_t subscribers)
{
    struct probe *producer = connect_probe(), *last = NULL;
    for (size_t i = 0; i < subscribers; i++)
        subscribe(last = connect_probe(), 1000000, T);
    while (lost_status(last) == MR_OK) {
        uint64_t token = post(producer, sending(T, "x"));
        await(is_answered(producer, token) || is_filled_by_entries(subscribers));
        ck_assert_uint_le(core_report().memory_used, SMALL_LIMIT);
        if (!is_answered(producer, token))
            break;
        await(report_of(T).depth == 0);
    }
    return last;
}

START_TEST(other_queues_do_not_make_a_subscriber_slow)
{
    set_broker("memoryLimit", "1MiB");
    set_everywhere("slowConsumer", "disconnect");
    start(_i);
    struct probe *probe = connect_probe(), *producer = connect_probe();
    struct inbox *inbox = subscribe(probe, 0, T);
    put(producer, "/queue/unread", "x", .padding = 2 << 20);
    put(producer, T, "0");
    uint64_t token = post(producer, sending(T, "1"));
    advance(2 * MAX_LAG_MS);
    post(connect_probe(), sending(T, "1"));
    give_credit(probe, inbox);
    for (int i = 0; i < 3; i++)
        assert_ok(settle(inbox, next(inbox), MR_CONSUMED));
    assert_ok(answer(producer, token));
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

START_TEST(a_subscriber_that_never_acknowledges_is_closed_within_the_limit)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *subscriber = feed_hoarders(1);
    await(lost_status(subscriber) == MR_EFULL);
    await(core_report().memory_used < 64 << 10);
}
END_TEST

START_TEST(subscribers_that_never_acknowledge_leave_others_the_last_eighth)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    feed_hoarders(16); /* so that none holds an eighth */
    ck_assert_uint_lt(core_report().memory_used, SMALL_LIMIT - (64 << 10));
    put_numbers(connect_probe(), (struct letter){.to = Q}, 0, 20);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

START_TEST(a_subscriber_whose_topic_is_idle_gives_way_to_other_producers)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *producer = connect_probe();
    struct inbox *inbox = subscribe(connect_probe(), 1000, T);
    for (int i = 0; i < 8; i++) {
        put(producer, T, "x", .padding = 100 << 10);
        next(inbox);
    }
    uint64_t token = 0;
    for (int i = 0; i < 4; i++)
        token = post(producer, sending(Q, "x", .padding = 100 << 10));
    for (int round = 0; round < 100 && !is_answered(producer, token); round++) {
        advance(STUCK_MS);
        housekeeping_tasks_run();
    }
    assert_ok(answer(producer, token));
    ck_assert_uint_eq(report_of(Q).depth, 4);
    ck_assert_uint_eq(report_of(T).in_flight, 8);
    ck_assert_uint_eq(core_report().slow_consumers_disconnected, 0);
}
END_TEST

void add_slow_subscriber_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "slow subscribers");
    add_in_both_modes(tests, a_slow_subscriber_is_disconnected_after_max_lag);
    add_in_both_modes(tests, a_stuck_subscriber_loses_its_oldest_and_is_not_waited_for_again);
    add_in_both_modes(tests, block_waits_for_a_slow_subscriber_past_max_lag);
    add_in_both_modes(tests, a_stuck_subscriber_holds_a_producer_briefly_and_then_pages_in_order);
    add_in_both_modes(tests, a_delivery_is_not_shed_before_its_batch_is_handed_over);
    add_in_both_modes(tests, a_subscriber_is_closed_at_pending_store_limit);
    add_in_both_modes(tests, without_a_store_a_subscriber_may_pause_for_less_than_max_lag);
    add_in_both_modes(tests,
                      without_a_store_a_subscriber_is_closed_after_max_lag_with_no_further_send);
    add_in_both_modes(tests, a_lazy_subscriber_is_not_slow_and_can_still_fail_an_old_message);
    add_in_both_modes(tests, a_cumulative_acknowledgement_is_counted_until_the_store_has_it);
    add_in_both_modes(tests, a_lazy_subscriber_can_still_reject_an_old_message);
    add_in_both_modes(
        tests, without_a_store_a_lazy_subscriber_is_not_slow_and_can_still_fail_an_old_message);
    add_in_both_modes(tests,
                      past_pending_store_limit_a_lazy_subscriber_can_still_reject_an_old_message);
    tcase_add_loop_test(
        tests, a_subscriber_is_closed_if_it_needs_a_body_that_a_full_broker_has_freed, 0, 3);
    add_in_both_modes(tests,
                      a_full_broker_frees_only_the_oldest_bodies_and_drop_oldest_does_without_them);
    add_in_both_modes(tests, a_subscriber_that_leaves_is_not_closed_for_its_freed_bodies);
    add_in_both_modes(tests, bodies_that_return_from_a_transaction_give_way_to_other_producers);
    add_in_both_modes(tests,
                      a_transacted_subscriber_holds_up_no_producer_until_it_crowds_the_broker);
    add_in_both_modes(tests, a_lazy_subscriber_gives_way_to_a_queue_that_a_full_store_cannot_page);
    add_in_both_modes(
        tests, a_lazy_subscriber_does_not_stop_its_topic_in_a_broker_that_others_have_filled);
    add_in_both_modes(tests,
                      drop_oldest_does_not_stop_its_topic_in_a_broker_that_others_have_filled);
    add_in_both_modes(tests, a_small_lazy_subscriber_is_given_no_more_past_the_brokers_limit);
    add_in_both_modes(tests, a_lazy_subscriber_gives_way_to_one_that_pauses);
    add_in_both_modes(tests, a_subscriber_whose_topic_is_idle_gives_way_to_other_producers);
    add_in_both_modes(tests, other_queues_do_not_make_a_subscriber_slow);
    add_in_both_modes(tests, a_subscriber_that_never_acknowledges_is_closed_within_the_limit);
    add_in_both_modes(tests, subscribers_that_never_acknowledge_leave_others_the_last_eighth);
}
