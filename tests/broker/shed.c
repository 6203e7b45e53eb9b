/* Deliveries that a queue's consumer is slow to settle, while the broker is short of memory. */
#include <stdlib.h>

#include "broker/messages.h"
#include "broker/queue/queue.h"
#include "broker/rig.h"
#include "broker/state.h"

enum {
    COUNT = 12,
    PADDING = 100 << 10 /* so that the messages do not all fit */
};

static struct probe *holder;
static struct inbox *held;
static struct mr_delivery deliveries[COUNT];

/* Leaves a consumer with every message, of which at least the first few are shed. */
static void hoard(int optimized, struct letter letter)
{
    set_broker("memoryLimit", "1MiB");
    start_with_store(optimized);
    holder = connect_probe();
    held = subscribe(holder, COUNT, Q);
    letter.to = Q;
    letter.padding = PADDING;
    letter.expires += letter.expires ? mr_timers_wall(mr_core_timers(core)) : 0;
    put_numbers(connect_probe(), letter, 0, COUNT);
    await(passing_time(unread(held) == COUNT));
    for (int i = 0; i < COUNT; i++)
        deliveries[i] = next(held);
    ck_assert_uint_lt(report_of(Q).memory_used, (size_t)(COUNT - 2) * PADDING);
}

static struct mr_delivery await_next(struct inbox *inbox)
{
    await(passing_time(unread(inbox) > 0));
    return next(inbox);
}

static void assert_comes(struct inbox *inbox, int number, unsigned count)
{
    struct mr_delivery delivery = await_next(inbox);
    ck_assert_int_eq(strtol(body_of(delivery), NULL, 10), number);
    ck_assert_uint_gt(mr_payload_field(delivery.payload, MR_FIELD_BODY).size, PADDING);
    ck_assert_uint_eq(delivery.count, count);
    assert_ok(settle(inbox, delivery, MR_CONSUMED));
}

START_TEST(what_is_consumed_is_gone_from_the_store)
{
    hoard(_i, (struct letter){.persistent = true});
    assert_ok(ask(holder, settlement_of(held, 1, COUNT, MR_CONSUMED)));
    ck_assert_uint_eq(report_of(Q).memory_used, 0);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(what_a_consumer_leaves_returns_in_order_and_counted)
{
    hoard(_i % 2, (struct letter){.persistent = _i / 2});
    hold_store(true);
    close_probe(holder);
    struct inbox *successor = subscribe(connect_probe(), 1, Q);
    hold_store(false);
    for (int i = 0; i < COUNT; i++)
        assert_comes(successor, i, 2);
    ck_assert_uint_eq(report_of(Q).depth + report_of(Q).in_flight, 0);
}
END_TEST

START_TEST(a_group_keeps_its_consumer_and_then_its_order)
{
    hoard(_i % 2, (struct letter){.persistent = _i / 2, .group = "g"});
    struct probe *other = connect_probe();
    struct inbox *successor = subscribe(other, 1, Q);
    assert_ok(settle(held, deliveries[0], MR_CONSUMED));
    put(other, Q, "later", .group = "g");
    ck_assert_str_eq(body_of(await_next(held)), "later");
    close_probe(holder);
    for (int i = 1; i < COUNT; i++)
        assert_comes(successor, i, 2);
    ck_assert_str_eq(body_of(await_next(successor)), "later");
}
END_TEST

START_TEST(a_group_ends_with_its_last_shed_message)
{
    hoard(_i, (struct letter){.persistent = true, .group = "g"});
    struct probe *other = connect_probe();
    assert_ok(ask(holder, settlement_of(held, 2, COUNT, MR_CONSUMED)));
    put(other, Q, "ends", .group = "g", .group_sequence = -1);
    assert_ok(settle(held, await_next(held), MR_CONSUMED));
    struct inbox *preferred = subscribe(other, 1, Q, .priority = 1);
    assert_ok(settle(held, deliveries[0], MR_CONSUMED));
    put(other, Q, "anew", .group = "g");
    expect(preferred, "anew");
}
END_TEST

START_TEST(a_store_that_cannot_write_still_lets_them_return)
{
    hoard(_i, (struct letter){.persistent = true});
    break_store(true);
    close_probe(holder);
    ck_assert_str_eq(body_of(await_next(subscribe(connect_probe(), 1, Q))), "0");
    break_store(false);
}
END_TEST

START_TEST(a_failure_waits_for_its_delay)
{
    set_everywhere("redeliveryStrategy", "fixed");
    set_everywhere("redeliveryDelay", "1h");
    hoard(_i, (struct letter){.persistent = true});
    assert_ok(settle(held, deliveries[0], MR_FAILED));
    assert_ok(ask(holder, settlement_of(held, 2, COUNT, MR_CONSUMED)));
    ck_assert_uint_eq(report_of(Q).delayed, 1);
    ck_assert_uint_eq(unread(held), 0);
    advance(3600 * 1000);
    assert_comes(held, 0, 2);
}
END_TEST

START_TEST(rejected_messages_become_whole_dead_letters_with_their_own_causes)
{
    static const char *const causes[] = {"too red", NULL, "too blue"};
    hoard(_i, (struct letter){.persistent = true});
    assert_ok(ask(holder, settlement_of(held, 4, COUNT, MR_CONSUMED)));
    hold_store(true);
    for (uint64_t tag = 1; tag <= 3; tag++) {
        struct mr_request request = settlement_of(held, tag, tag, MR_REJECTED);
        request.settlement.cause = causes[tag - 1];
        assert_ok(tell(holder, request));
    }
    hold_store(false);
    struct inbox *letters = subscribe(connect_probe(), 3, DLQ);
    for (int i = 0; i < 3; i++) {
        struct mr_delivery letter = await_next(letters);
        ck_assert_int_eq(strtol(body_of(letter), NULL, 10), i);
        ck_assert_uint_gt(mr_payload_field(letter.payload, MR_FIELD_BODY).size, PADDING);
        ck_assert_str_eq(property_of(letter, "dlqDeliveryFailureCause"),
                         causes[i] ? causes[i] : "its consumer rejected it");
    }
    ck_assert_uint_eq(unread(held), 0);
    ck_assert_uint_eq(report_of(Q).counts.dead_lettered, 3);
}
END_TEST

START_TEST(maximum_deliveries_still_applies)
{
    set_everywhere("maximumDeliveries", "1");
    hoard(_i, (struct letter){.persistent = true});
    close_probe(holder);
    await(passing_time(report_of(Q).counts.dead_lettered == COUNT));
    ck_assert_uint_eq(report_of(DLQ).depth, COUNT);
}
END_TEST

START_TEST(a_message_that_has_returned_expires_without_a_consumer)
{
    enum {
        LIFE_MS = 1000 * 1000 * 1000
    };
    hoard(_i, (struct letter){.persistent = true, .expires = LIFE_MS});
    close_probe(holder);
    await(report_of(Q).depth == COUNT);
    advance(LIFE_MS);
    await(passing_time(report_of(Q).counts.expired == COUNT));
}
END_TEST

START_TEST(a_browser_still_lists_them)
{
    hoard(_i, (struct letter){.persistent = true});
    struct inbox *browser = subscribe(connect_probe(), 1, Q, .browse = true);
    for (int i = 0; i < COUNT; i++)
        assert_comes(browser, i, 1);
    await(ends(browser) == 1);
}
END_TEST

START_TEST(a_purge_takes_them_for_good)
{
    hoard(_i, (struct letter){.persistent = true});
    uint64_t purged;
    assert_ok(mr_core_purge_source(core, &(struct mr_source){.destination = Q}, &purged));
    ck_assert_uint_eq(purged, COUNT);
    close_probe(holder);
    await(report_of(Q).in_flight == 0);
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(purged_messages_that_a_consumer_still_holds_leave_memory)
{
    set_broker("memoryLimit", "1MiB");
    start_with_store(_i % 2);
    holder = connect_probe();
    held = subscribe(holder, COUNT, Q);
    struct letter letter = {Q, .padding = PADDING, .persistent = _i / 2};
    put_numbers(connect_probe(), letter, 0, 7);
    await(unread(held) == 7);
    assert_ok(mr_core_purge_source(core, &(struct mr_source){.destination = Q}, &(uint64_t){0}));

    letter.to = "/queue/other";
    struct inbox *other = subscribe(connect_probe(), COUNT, letter.to);
    put_numbers(connect_probe(), letter, 0, COUNT);
    await(passing_time(unread(other) == COUNT && report_of(Q).memory_used < 7 * PADDING));
    assert_ok(settle(held, next(held), MR_FAILED));
    assert_ok(settle(held, next(held), MR_REJECTED));
    close_probe(holder);
    await(report_of(Q).in_flight == 0);
    ck_assert_uint_eq(report_of(Q).depth + report_of(Q).memory_used, 0);
}
END_TEST

/* The number of messages, which one consumer has been given when it gets no more. */
static size_t feed_until_rationed(struct inbox *inbox)
{
    struct probe *producer = connect_probe();
    for (int sent = 0; unread(inbox) == (size_t)sent; sent += 1000) {
        put_numbers(producer, (struct letter){.to = Q}, sent, sent + 1000);
        tasks_run("queue.q");
    }
    return unread(inbox);
}

START_TEST(consumers_that_settle_nothing_are_rationed_and_others_are_still_served)
{
    set_broker("memoryLimit", "14MiB");
    start(_i);
    holder = connect_probe();
    held = subscribe(holder, INT32_MAX, Q);
    size_t given = feed_until_rationed(held);
    ck_assert_uint_lt(given, 20000);

    struct probe *probe = connect_probe();
    struct inbox *healthy = subscribe(probe, 1000, "/queue/healthy");
    struct inbox *lazy = subscribe(probe, 5000, "/queue/lazy");
    put_numbers(probe, (struct letter){.to = "/queue/healthy"}, 0, 1000);
    put_numbers(probe, (struct letter){.to = "/queue/lazy"}, 0, 5000);
    await(unread(healthy) == 1000); /* as one that acknowledges in batches needs */
    consume_numbers(healthy, 0, 1000, 1);
    ck_assert_uint_lt(unread(lazy), 5000);

    close_probe(holder);
    await(report_of(Q).in_flight == 0);
    await(passing_time(unread(lazy) == 5000));
}
END_TEST

/* The second round falls in the rest that follows a trim. */
START_TEST(the_heap_is_trimmed_whenever_much_has_been_freed)
{
    start(_i);
    struct mr_shared *shared = &core->shared;
    for (int round = 0; round < 2; round++) {
        mr_reclaim_note_freed(shared, shared->memory.limit / 8);
        await(shared->reclaimer.freed == 0);
    }
}
END_TEST

void add_shed_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "shedding");
    add_in_both_modes(tests, what_is_consumed_is_gone_from_the_store);
    tcase_add_loop_test(tests, what_a_consumer_leaves_returns_in_order_and_counted, 0, 4);
    tcase_add_loop_test(tests, a_group_keeps_its_consumer_and_then_its_order, 0, 4);
    add_in_both_modes(tests, a_group_ends_with_its_last_shed_message);
    add_in_both_modes(tests, a_store_that_cannot_write_still_lets_them_return);
    add_in_both_modes(tests, a_failure_waits_for_its_delay);
    add_in_both_modes(tests, rejected_messages_become_whole_dead_letters_with_their_own_causes);
    add_in_both_modes(tests, maximum_deliveries_still_applies);
    add_in_both_modes(tests, a_message_that_has_returned_expires_without_a_consumer);
    add_in_both_modes(tests, a_browser_still_lists_them);
    add_in_both_modes(tests, a_purge_takes_them_for_good);
    tcase_add_loop_test(tests, purged_messages_that_a_consumer_still_holds_leave_memory, 0, 4);
    add_in_both_modes(tests, the_heap_is_trimmed_whenever_much_has_been_freed);
    add_in_both_modes(tests,
                      consumers_that_settle_nothing_are_rationed_and_others_are_still_served);
}
