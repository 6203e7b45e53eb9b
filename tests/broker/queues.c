/* Who gets which message of a queue, and what becomes of those that are not settled. */
#include "broker/messages.h"
#include "broker/queue/binding.h"
#include "broker/rig.h"

START_TEST(consumers_take_turns_within_their_prefetch)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *a = subscribe(probe, 2, Q), *b = subscribe(probe, 2, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 6);
    expect(a, "0 2");
    struct mr_delivery last = expect(b, "1 3");
    ck_assert_uint_eq(report_of(Q).depth, 2);
    assert_ok(ask(probe, settlement_of(b, 0, last.tag, MR_CONSUMED)));
    expect(b, "4 5");
    ck_assert_uint_eq(unread(a), 0);
    assert_status(settle(b, last, MR_CONSUMED), MR_ESTALE);
}
END_TEST

START_TEST(a_leaving_consumer_returns_messages_in_order_and_counts_only_those_it_saw)
{
    start(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q}, 0, 5);
    struct inbox *first = subscribe(probe, 4, Q);
    expect(first, "0");
    struct mr_delivery second = expect(first, "1"), seen = expect(first, "2");
    assert_ok(settle(first, second, MR_CONSUMED));
    expect(first, "3 4");
    unsubscribe(first, seen.tag);

    struct inbox *other = subscribe(probe, 10, Q);
    ck_assert_uint_eq(expect(other, "0").count, 2);
    ck_assert_uint_eq(expect(other, "2").count, 2);
    ck_assert_uint_eq(expect(other, "3").count, 1);
    assert_ok(ask(probe, settlement_of(other, 0, expect(other, "4").tag, MR_CONSUMED)));
    ck_assert_uint_eq(core_report().memory_used, 0);
}
END_TEST

START_TEST(receiving_frees_credit_and_consumes_nothing)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 2);
    assert_ok(settle(inbox, expect(inbox, "0"), MR_RECEIVED));
    expect(inbox, "1");
    close_probe(probe);
    expect(subscribe(connect_probe(), 10, Q), "0 1");
}
END_TEST

START_TEST(a_pull_brings_one_message_or_an_end)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 0, Q);
    assert_ok(ask(probe, request_of(PULL, .subscription = id_of(inbox), .amount = 5000)));
    advance(5000);
    await(ends(inbox) == 1);
    put_numbers(probe, (struct letter){.to = Q}, 0, 2);
    assert_ok(ask(probe, request_of(PULL, .subscription = id_of(inbox), .amount = 0)));
    expect(inbox, "0");
    ck_assert_uint_eq(report_of(Q).depth, 1);
    ck_assert_uint_eq(ends(inbox), 1);
}
END_TEST

START_TEST(an_exclusive_consumer_keeps_all_even_while_full_and_hands_over_in_order)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *plain = subscribe(probe, 10, Q),
                 *first = subscribe(probe, 1, Q, .exclusive = true);
    struct inbox *second = subscribe(probe, 10, Q, .exclusive = true);
    put_numbers(probe, (struct letter){.to = Q}, 0, 3);
    expect(first, "0");
    unsubscribe(first, MR_ALL_SEEN);
    expect(second, "0 1 2");
    ck_assert_uint_eq(unread(plain), 0);
}
END_TEST

START_TEST(a_higher_consumer_is_filled_first)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *low = subscribe(probe, 10, Q), *high = subscribe(probe, 3, Q, .priority = 1);
    put_numbers(probe, (struct letter){.to = Q}, 0, 5);
    expect(high, "0 1 2");
    expect(low, "3 4");
}
END_TEST

START_TEST(consumers_are_served_by_priority_and_then_in_the_order_of_their_credit)
{
    enum {
        PRIORITIES = 3,
        COUNT = 30
    };
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *consumers[COUNT];
    for (int i = 0; i < COUNT; i++)
        consumers[i] = subscribe(probe, 0, Q, .priority = i % PRIORITIES);
    const struct mr_source source = {.destination = Q};
    put_numbers(probe, (struct letter){.to = Q}, 0, 5 * COUNT);
    int number = 0;
    const int steps[] = {1, 7, 11, 29}; /* each visits all consumers, in another order */
    for (size_t round = 0; round < sizeof steps / sizeof *steps; round++) {
        int order[COUNT];
        assert_ok(mr_core_pause(core, &source, true));
        for (int i = 0; i < COUNT; i++) {
            order[i] = i * steps[round] % COUNT;
            assert_ok(ask(
                probe, request_of(PULL, .subscription = id_of(consumers[order[i]]), .amount = -1)));
        }
        assert_ok(mr_core_pause(core, &source, false));
        for (int priority = PRIORITIES - 1; priority >= 0; priority--)
            for (int i = 0; i < COUNT; i++) {
                if (order[i] % PRIORITIES != priority)
                    continue;
                consume_numbers(consumers[order[i]], number, number + 1, 1);
                number++;
            }
    }
}
END_TEST

START_TEST(a_full_owner_delays_only_its_groups_which_move_when_it_leaves)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *owner = subscribe(probe, 1, Q);
    put(probe, Q, "a1", .group = "a");
    ck_assert(expect(owner, "a1").flags & MR_DELIVERY_FIRST_OF_GROUP);
    struct inbox *other = subscribe(probe, 10, Q);
    put(probe, Q, "a2", .group = "a");
    put(probe, Q, "b1", .group = "b");
    expect(other, "b1");
    unsubscribe(owner, MR_ALL_SEEN);
    ck_assert(expect(other, "a1").flags & MR_DELIVERY_FIRST_OF_GROUP);
    ck_assert(!(expect(other, "a2").flags & MR_DELIVERY_FIRST_OF_GROUP));
}
END_TEST

START_TEST(new_groups_go_to_the_consumer_with_the_fewest_that_has_room)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *old = subscribe(probe, 100, Q);
    const char *groups[] = {"a", "b", "c", "d", "e", "f", "g"};
    for (int i = 0; i < 4; i++)
        put(probe, Q, groups[i], .group = groups[i]);
    expect(old, "a b c d");
    struct inbox *fresh = subscribe(probe, 2, Q);
    for (int i = 4; i < 7; i++)
        put(probe, Q, groups[i], .group = groups[i]);
    expect(fresh, "e f");
    expect(old, "g");
}
END_TEST

START_TEST(a_browser_lists_what_consumers_hold_in_its_place)
{
    start(_i);
    struct probe *probe = connect_probe();
    subscribe(probe, 1500, Q);
    subscribe(probe, 1500, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 4000);
    await(report_of(Q).in_flight == 3000);
    struct inbox *browser = subscribe(probe, 50, Q, .browse = true);
    struct mr_delivery first = expect(browser, "0");
    ck_assert_uint_eq(first.count, 1);
    consume_numbers(browser, 1, 4000, 1);
    await(ends(browser) == 1);
    ck_assert_uint_eq(unread(browser), 0);
    ck_assert_uint_eq(report_of(Q).in_flight, 3000);
}
END_TEST

enum {
    BROWSED = 6000 /* several of a browser's pages */
};

/* Returns a browser that has shown message 0, and waits with its first page. */
static struct inbox *start_browsing(void)
{
    struct inbox *browser = subscribe(connect_probe(), 50, Q, .browse = true);
    expect(browser, "0");
    return browser;
}

static void browse_to_end(struct inbox *browser, int first)
{
    consume_numbers(browser, first, BROWSED, 1);
    await(ends(browser) == 1);
    ck_assert_uint_eq(unread(browser), 0);
}

START_TEST(a_browser_sorts_what_consumers_hold_out_of_order)
{
    set_everywhere("prioritizedMessages", "true");
    start(_i);
    struct probe *probe = connect_probe();
    for (int i = 0; i < 7; i++)
        subscribe(probe, 700, Q);
    for (int i = 0; i < BROWSED / 3; i++)
        for (int third = 2; third >= 0; third--) {
            int number = third * BROWSED / 3 + i;
            put_numbers(probe, (struct letter){.to = Q, .priority = 7 - third}, number, number + 1);
        }
    await(report_of(Q).in_flight == 4900);
    browse_to_end(start_browsing(), 1);
}
END_TEST

START_TEST(a_browser_lists_once_what_is_dispatched_while_it_waits)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *early = subscribe(probe, 10, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, BROWSED);
    struct inbox *browser = start_browsing();
    consume_numbers(browser, 1, 1200, 1);

    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(early), .amount = 2000)));
    subscribe(probe, 3000, Q);
    await(report_of(Q).in_flight == 5000);
    browse_to_end(browser, 1200);
}
END_TEST

START_TEST(a_browser_outlasts_the_consumers_whose_messages_it_lists)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *holders[600];
    for (int i = 0; i < 600; i++)
        holders[i] = subscribe(probe, BROWSED / 600, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, BROWSED);
    await(report_of(Q).in_flight == BROWSED);
    struct inbox *browser = start_browsing();

    /* As many come as go, so that their count does not show the change. */
    for (int i = 0; i < 600; i += 2) {
        unsubscribe(holders[i], 0);
        subscribe(probe, BROWSED / 1200, Q);
    }
    await(report_of(Q).in_flight == BROWSED * 3 / 4);
    browse_to_end(browser, 1);
}
END_TEST

START_TEST(a_browser_lists_once_what_is_redelivered_between_its_pages)
{
    start(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q}, 0, BROWSED);
    struct inbox *browser = start_browsing();
    struct inbox *holder = NULL;
    for (int first = 1; first < BROWSED - 1000; first += 1000) {
        housekeeping_tasks_run();
        if (holder)
            unsubscribe(holder, 0);
        holder = subscribe(probe, BROWSED, Q);
        await(unread(holder) == BROWSED);
        consume_numbers(browser, first, first + 1000, 1);
    }
    browse_to_end(browser, BROWSED - 999);
}
END_TEST

START_TEST(an_ended_group_is_open_to_those_who_had_passed_it_over)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *owner = subscribe(probe, 1, Q);
    put(probe, Q, "1", .group = "g");
    struct mr_delivery first = expect(owner, "1");
    struct inbox *other = subscribe(probe, 10, Q);
    put(probe, Q, "2", .group = "g", .group_sequence = -1);
    put(probe, Q, "3", .group = "g");
    put(probe, Q, "free");
    expect(other, "free");
    assert_ok(settle(owner, first, MR_CONSUMED));
    struct mr_delivery last = expect(owner, "2");
    put(probe, Q, "free");
    expect(other, "free"); /* and not "3", while "2" is in flight */
    assert_ok(ask(probe, request_of(PREFETCH, .subscription = id_of(owner), .amount = 0)));
    assert_ok(settle(owner, last, MR_CONSUMED));
    expect(other, "3");
}
END_TEST

START_TEST(past_max_message_groups_the_least_recently_used_is_forgotten)
{
    set_broker("maxMessageGroups", "2");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 10, Q);
    static const struct {
        const char *group;
        bool is_new;
    } steps[] = {{"a", true}, {"b", true}, {"a", false}, {"c", true}, {"a", false}, {"b", true}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        put(probe, Q, "x", .group = steps[i].group);
        struct mr_delivery delivery = next(inbox);
        bool is_new = delivery.flags & MR_DELIVERY_FIRST_OF_GROUP;
        ck_assert_msg(is_new == steps[i].is_new, "step %zu", i);
        assert_ok(settle(inbox, delivery, MR_CONSUMED));
    }
}
END_TEST

START_TEST(a_group_with_a_message_in_flight_is_never_forgotten)
{
    set_broker("maxMessageGroups", "1");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *owner = subscribe(probe, 1, Q);
    put(probe, Q, "create", .group = "busy");
    struct mr_delivery create = expect(owner, "create");
    struct inbox *other = subscribe(probe, 10, Q);
    put(probe, Q, "cancel", .group = "busy");
    for (const char *const *group = (const char *const[]){"a", "b", "c", NULL}; *group; group++) {
        put(probe, Q, *group, .group = *group);
        assert_ok(settle(other, expect(other, *group), MR_CONSUMED));
    }
    assert_ok(settle(owner, create, MR_CONSUMED));
    expect(owner, "cancel");
}
END_TEST

START_TEST(a_selector_sees_a_message_that_returns_behind_it)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *any = subscribe(probe, 1, Q);
    put(probe, Q, "held", .properties = "n=1");
    expect(any, "held");
    struct inbox *choosy = subscribe(probe, 10, Q, .selector = "n = 1");
    put(probe, Q, "other", .properties = "n=2");
    put(probe, Q, "later", .properties = "n=1");
    expect(choosy, "later");
    unsubscribe(any, MR_ALL_SEEN);
    expect(choosy, "held");
}
END_TEST

START_TEST(priority_orders_only_a_queue_that_asks_for_it)
{
    set_destination("queue.ranked", "prioritizedMessages", "true");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q ",/queue/ranked", "low", .priority = 1);
    put(probe, Q ",/queue/ranked", "high", .priority = 9);
    put(probe, Q ",/queue/ranked", "also", .priority = 9);
    expect(subscribe(probe, 10, Q), "low high also");
    expect(subscribe(probe, 10, "/queue/ranked"), "high also low");
}
END_TEST

START_TEST(a_purge_also_covers_what_comes_back)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 4);
    expect(inbox, "0");
    uint64_t purged;
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_uint_eq(purged, 4);
    assert_status(mr_core_delete(core, Q), MR_EBUSY);
    unsubscribe(inbox, MR_ALL_SEEN);
    ck_assert_uint_eq(core_report().memory_used, 0);

    assert_ok(mr_core_delete(core, Q));
    put(probe, Q, "new");
    expect(subscribe(probe, 1, Q), "new");
}
END_TEST

START_TEST(a_purge_counts_each_message_in_flight_once_and_none_becomes_a_dead_letter)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 10, Q);
    put_numbers(probe, (struct letter){.to = Q}, 0, 3);
    struct mr_delivery first = next(inbox), second = next(inbox), third = next(inbox);
    uint64_t purged;
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_uint_eq(purged, 3);

    assert_ok(settle(inbox, first, MR_REJECTED));
    put(probe, Q, "later");
    expect(inbox, "later");
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_uint_eq(purged, 1);

    assert_ok(settle(inbox, second, MR_FAILED));
    struct mr_request rejection = settlement_of(inbox, third.tag, third.tag, MR_REJECTED);
    rejection.transaction = 1;
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    assert_ok(ask(probe, rejection));
    assert_ok(ask(probe, request_of(COMMIT, .transaction = 1)));
    assert_ok(mr_core_purge(core, Q, &purged));
    ck_assert_uint_eq(purged, 0);
    ck_assert_uint_eq(report_of(DLQ).depth, 0);
}
END_TEST

START_TEST(a_client_id_passes_on_only_when_its_holder_goes)
{
    start(_i);
    struct mr_hello hello = {.client_id = "c"};
    struct probe *holder = connect_with(hello), *rival = open_probe(), *heir = open_probe();
    uint64_t token = post(rival, request_of(CONNECT, .hello = &hello));
    advance(1000);
    assert_status(answer(rival, token), MR_EBUSY);

    token = post(heir, request_of(CONNECT, .hello = &hello));
    close_probe(holder);
    assert_ok(answer(heir, token));
}
END_TEST

START_TEST(a_resumed_connection_evicts_the_old_and_drops_its_repeats)
{
    start_with_store(_i);
    struct probe *old = connect_probe(.client_id = "c", .resume_id = "r");
    put(old, Q, "once", .id = "1", .persistent = true);
    break_store(true);
    assert_status(ask(old, sending(Q, "failed", .id = "2", .persistent = true)), MR_EFULL);
    break_store(false);

    struct probe *resumed = connect_probe(.client_id = "c", .resume_id = "r");
    ck_assert_int_eq(lost_status(old), MR_ECLOSED);
    put(resumed, Q, "twice", .id = "1", .persistent = true);
    put(resumed, Q, "second", .id = "2", .persistent = true);
    expect(subscribe(resumed, 10, Q), "once second");
}
END_TEST

START_TEST(a_resumed_connection_is_told_that_it_was_too_slow)
{
    set_everywhere("pendingLimit", "10KiB");
    set_everywhere("slowConsumer", "disconnect");
    set_everywhere("maxLag", "0");
    start(_i);
    struct probe *old = connect_probe(.resume_id = "r"), *producer = connect_probe();
    subscribe(old, 0, T);
    put(producer, T, "0", .padding = 20000);
    put(producer, T, "1", .padding = 20000);
    await(lost_status(old) == MR_EFULL);

    assert_status(answer(connect_probe(.resume_id = "r"), 0), MR_EFULL);
    struct probe *later = connect_probe(.resume_id = "r");
    put(later, Q, "after any failure");
    ck_assert(!is_answered(later, 0));
}
END_TEST

START_TEST(an_ended_group_gives_up_a_message_that_its_owner_did_not_want)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *owner = subscribe(probe, 10, Q, .selector = "n = 1");
    put(probe, Q, "first", .group = "g", .properties = "n=1");
    assert_ok(settle(owner, expect(owner, "first"), MR_CONSUMED));
    struct inbox *other = subscribe(probe, 10, Q);
    put(probe, Q, "unwanted", .group = "g", .properties = "n=2");
    put(probe, Q, "free");
    expect(other, "free");
    put(probe, Q, "last", .group = "g", .group_sequence = -1, .properties = "n=1");
    assert_ok(settle(owner, expect(owner, "last"), MR_CONSUMED));
    expect(other, "unwanted");
}
END_TEST

START_TEST(long_group_names_are_told_apart_but_not_kept)
{
    start(_i);
    static char names[2][4000];
    struct mr_binding owner = {0};
    struct mr_groups groups;
    mr_list_init(&owner.groups);
    mr_groups_init(&groups);
    for (int i = 0; i < 4; i++) {
        struct mr_text name = {memset(names[i % 2], 'g', sizeof *names), sizeof *names};
        names[i % 2][sizeof *names - 1] = (char)('a' + i % 2);
        bool is_first;
        ck_assert(mr_groups_deliver(&groups, name, &owner, MR_FIRST_KEY, false, &is_first));
        ck_assert(is_first == (i < 2));
        mr_groups_settle(&groups, mr_groups_find(&groups, name));
        ck_assert_uint_le(mr_groups_find(&groups, name)->size, 64);
    }
    mr_groups_disown(&groups, &owner);
    mr_groups_free(&groups);
}
END_TEST

void add_queue_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "queues");
    add_in_both_modes(tests, consumers_take_turns_within_their_prefetch);
    add_in_both_modes(tests,
                      a_leaving_consumer_returns_messages_in_order_and_counts_only_those_it_saw);
    add_in_both_modes(tests, receiving_frees_credit_and_consumes_nothing);
    add_in_both_modes(tests, a_pull_brings_one_message_or_an_end);
    add_in_both_modes(tests,
                      an_exclusive_consumer_keeps_all_even_while_full_and_hands_over_in_order);
    add_in_both_modes(tests, a_higher_consumer_is_filled_first);
    add_in_both_modes(tests,
                      consumers_are_served_by_priority_and_then_in_the_order_of_their_credit);
    add_in_both_modes(tests, a_full_owner_delays_only_its_groups_which_move_when_it_leaves);
    add_in_both_modes(tests, new_groups_go_to_the_consumer_with_the_fewest_that_has_room);
    add_in_both_modes(tests, a_browser_lists_what_consumers_hold_in_its_place);
    add_in_both_modes(tests, a_browser_sorts_what_consumers_hold_out_of_order);
    add_in_both_modes(tests, a_browser_lists_once_what_is_dispatched_while_it_waits);
    add_in_both_modes(tests, a_browser_outlasts_the_consumers_whose_messages_it_lists);
    add_in_both_modes(tests, a_browser_lists_once_what_is_redelivered_between_its_pages);
    add_in_both_modes(tests, an_ended_group_is_open_to_those_who_had_passed_it_over);
    add_in_both_modes(tests, past_max_message_groups_the_least_recently_used_is_forgotten);
    add_in_both_modes(tests, a_group_with_a_message_in_flight_is_never_forgotten);
    add_in_both_modes(tests, a_selector_sees_a_message_that_returns_behind_it);
    add_in_both_modes(tests, priority_orders_only_a_queue_that_asks_for_it);
    add_in_both_modes(tests, a_purge_also_covers_what_comes_back);
    add_in_both_modes(tests,
                      a_purge_counts_each_message_in_flight_once_and_none_becomes_a_dead_letter);
    add_in_both_modes(tests, a_client_id_passes_on_only_when_its_holder_goes);
    add_in_both_modes(tests, a_resumed_connection_evicts_the_old_and_drops_its_repeats);
    add_in_both_modes(tests, a_resumed_connection_is_told_that_it_was_too_slow);
    add_in_both_modes(tests, an_ended_group_gives_up_a_message_that_its_owner_did_not_want);
    add_in_both_modes(tests, long_group_names_are_told_apart_but_not_kept);
}
