/* A queue with so many selectors that it parks their consumers delivers as any other queue does. */
#include "broker/messages.h"
#include "broker/queue/destination.h"
#include "broker/registry/registry.h"
#include "broker/rig.h"
#include "broker/state.h"
#include "message/random.h"

enum {
    CROWD = 24,
    TEXT_SIZE = 48
};

static struct probe *probe;
static struct inbox *crowd[CROWD];

static struct inbox *subscribe_to_worker(int worker, unsigned prefetch)
{
    char selector[TEXT_SIZE];
    snprintf(selector, sizeof selector, "w = '%d' AND skip IS NULL", worker);
    return subscribe(probe, prefetch, Q, .selector = selector);
}

/* Whoever is before the last in turn has been parked by the time that the last gets a message. */
static void gather_crowd(void)
{
    probe = connect_probe();
    for (int worker = 0; worker < CROWD; worker++)
        crowd[worker] = subscribe_to_worker(worker, 1000);
    put(probe, Q, "first", .properties = "w=23");
    assert_ok(settle(crowd[23], expect(crowd[23], "first"), MR_CONSUMED));
}

START_TEST(a_parked_consumer_keeps_its_turn_beside_a_plain_one)
{
    start(_i);
    gather_crowd();
    struct inbox *plain = subscribe(probe, 10, Q);
    put(probe, Q, "unselected");
    expect(plain, "unselected");
    put_numbers(probe, (struct letter){Q, .properties = "w=3"}, 0, 8);
    expect(crowd[3], "0 2 4 6");
    expect(plain, "1 3 5 7");
}
END_TEST

START_TEST(priority_holds_whoever_is_parked)
{
    start(_i);
    gather_crowd();
    struct inbox *low = subscribe(probe, 10, Q, .priority = -1);
    struct inbox *high = subscribe(probe, 2, Q, .selector = "w = '3'", .priority = 1);
    put(probe, Q, "unselected");
    expect(low, "unselected");
    put_numbers(probe, (struct letter){Q, .properties = "w=3"}, 0, 4);
    put(probe, Q, "skipped", .properties = "w=3 skip=1");
    expect(high, "0 1");
    expect(crowd[3], "2 3");
    expect(low, "skipped");
}
END_TEST

START_TEST(a_parked_consumer_sees_a_message_that_returns_behind_the_frontier)
{
    start(_i);
    gather_crowd();
    struct inbox *holder = subscribe(probe, 1, Q, .selector = "w = '3'", .priority = 1);
    put(probe, Q, "held", .properties = "w=3");
    expect(holder, "held");
    put(probe, Q, "later", .properties = "w=3");
    expect(crowd[3], "later");
    unsubscribe(holder, MR_ALL_SEEN);
    expect(crowd[3], "held");
}
END_TEST

START_TEST(a_parked_consumer_gets_a_group_whose_owner_has_left)
{
    start(_i);
    gather_crowd();
    put(probe, Q, "owned", .properties = "w=1", .group = "g");
    assert_ok(settle(crowd[1], expect(crowd[1], "owned"), MR_CONSUMED));
    put(probe, Q, "waits", .properties = "w=2", .group = "g");
    put(probe, Q, "free", .properties = "w=2");
    expect(crowd[2], "free");
    unsubscribe(crowd[1], MR_ALL_SEEN);
    expect(crowd[2], "waits");
}
END_TEST

START_TEST(a_parked_consumer_is_found_by_a_header)
{
    start(_i);
    struct inbox *grouped = subscribe(connect_probe(), 10, Q, .selector = "JMSXGroupID = 'g'");
    gather_crowd();
    put(probe, Q, "impostor", .properties = "JMSXGroupID=g");
    put(probe, Q, "other", .group = "h");
    put(probe, Q, "wanted", .group = "g");
    expect(grouped, "wanted");
}
END_TEST

START_TEST(a_parked_consumer_gets_a_message_once_it_is_committed)
{
    start_with_store(_i);
    gather_crowd();
    hold_store(true);
    uint64_t token = post(probe, sending(Q, "stored", .properties = "w=1", .persistent = true));
    put(connect_probe(), "/queue/other", "");
    ck_assert_uint_eq(unread(crowd[1]), 0);
    hold_store(false);
    assert_ok(answer(probe, token));
    expect(crowd[1], "stored");
}
END_TEST

START_TEST(a_parked_consumer_finds_a_paged_message)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    gather_crowd();
    put_numbers(probe, (struct letter){Q, .properties = "w=nobody"}, 0, 500);
    await(report_of(Q).paged > 0);
    put(probe, Q, "deep", .properties = "w=5");
    expect(crowd[5], "deep");
}
END_TEST

/* Sends `each` numbered messages for every worker, in turns, and only then has them delivered. */
static void fill_for_crowd(int each)
{
    const struct mr_source source = {.destination = Q};
    probe = connect_probe();
    for (int worker = 0; worker < CROWD; worker++)
        crowd[worker] = subscribe_to_worker(worker, 2);
    assert_ok(mr_core_pause(core, &source, true));
    for (int i = 0; i < each * CROWD; i++) {
        char body[TEXT_SIZE], properties[TEXT_SIZE];
        snprintf(body, sizeof body, "%d", i / CROWD);
        snprintf(properties, sizeof properties, "w=%d", i % CROWD);
        uint64_t token = post(probe, sending(Q, body, .properties = properties));
        if (i == each * CROWD - 1)
            assert_ok(answer(probe, token));
    }
    assert_ok(mr_core_pause(core, &source, false));
}

static void take_rounds(int first, int end)
{
    for (int number = first; number < end; number++)
        for (int worker = 0; worker < CROWD; worker++)
            consume_numbers(crowd[worker], number, number + 1, 1);
}

START_TEST(selectors_share_the_pages_of_a_backlog)
{
    enum {
        EACH = 200
    };
    set_everywhere("memoryLimit", "256KiB");
    start_with_store(_i);
    fill_for_crowd(EACH);
    await(report_of(Q).paged > EACH * CROWD / 2);
    take_rounds(0, EACH);
    ck_assert_int_lt(rows_read(), EACH * CROWD * CROWD / 4);
}
END_TEST

struct view {
    bool has_value_index;
    int parked;
};

static struct view view_queue(void)
{
    struct mr_destination *queue;
    assert_ok(mr_registry_find(core->shared.registry, MR_TEXT(Q), &queue));
    pthread_mutex_lock(&queue->lock);
    struct view view = {queue->value_indexes != NULL, 0};
    for (struct mr_list *node = queue->parked_bindings.next; node != &queue->parked_bindings;
         node = node->next)
        view.parked++;
    pthread_mutex_unlock(&queue->lock);
    mr_destination_unpin(queue);
    return view;
}

START_TEST(a_consumer_parks_beside_paged_messages_that_it_does_not_want)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    probe = connect_probe();
    put_numbers(probe, (struct letter){Q, .properties = "w=nobody"}, 0, 500);
    await(report_of(Q).paged > 0);
    for (int worker = 0; worker < CROWD; worker++)
        crowd[worker] = subscribe_to_worker(worker, 10);
    await(view_queue().parked > 0);
    put(probe, Q, "deep", .properties = "w=5");
    expect(crowd[5], "deep");
}
END_TEST

START_TEST(a_selector_is_indexed_by_its_least_shared_term)
{
    start(_i);
    probe = connect_probe();
    for (int worker = 0; worker < CROWD; worker++) {
        char selector[TEXT_SIZE];
        snprintf(selector, sizeof selector, "app = 'a' AND w = '%d'", worker);
        crowd[worker] = subscribe(probe, 10, Q, .selector = selector);
    }
    put(probe, Q, "unselected", .properties = "app=a");
    await(view_queue().parked == CROWD);
    put(probe, Q, "first", .properties = "app=a w=0");
    put(probe, Q, "last", .properties = "app=a w=23");
    expect(crowd[0], "first");
    expect(crowd[23], "last");
}
END_TEST

START_TEST(a_backlog_is_indexed_by_value_for_as_long_as_it_lasts)
{
    start(_i);
    fill_for_crowd(10);
    take_rounds(0, 5);
    ck_assert(view_queue().has_value_index);

    /* What returns lies among the indexed messages, and a newcomer starts before all of them. */
    unsubscribe(crowd[CROWD - 1], MR_ALL_SEEN);
    crowd[CROWD - 1] = subscribe_to_worker(CROWD - 1, 2);
    take_rounds(5, 10);
    ck_assert(!view_queue().has_value_index);
}
END_TEST

START_TEST(a_backlog_is_searched_by_more_names_than_are_indexed)
{
    static const char *const selectors[] = {"JMSXGroupID = 'x'", "a = 'x'", "b = 'x'",
                                            "c = 'x'",           "d = 'x'", "e = 'x'"};
    static const char *const properties[] = {"JMSXGroupID=x", "a=x", "b=x", "c=x", "d=x", "e=x"};
    start(_i);
    gather_crowd();
    put_numbers(probe, (struct letter){Q, .properties = "w=nobody"}, 0, 20);
    put(probe, Q, "header", .group = "x");
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        put(probe, Q, properties[i], .properties = properties[i]);
    for (size_t i = 0; i < sizeof selectors / sizeof *selectors; i++)
        expect(subscribe(probe, 10, Q, .selector = selectors[i]), i ? properties[i] : "header");
}
END_TEST

struct tally {
    int sent, last;
};

static void take_one(int worker, struct tally *tally, uint64_t *seed)
{
    struct mr_delivery delivery = next(crowd[worker]);
    int64_t owner, number;
    ck_assert(mr_text_to_int(mr_text_of(property_of(delivery, "w")), &owner));
    ck_assert(mr_text_to_int(mr_text_of(body_of(delivery)), &number));
    ck_assert_int_eq(owner, worker);
    ck_assert_int_eq(number, tally->last + 1);
    if (random_below(seed, 10) == 0) {
        unsubscribe(crowd[worker], MR_ALL_SEEN);
        crowd[worker] = subscribe_to_worker(worker, 1 + random_below(seed, 4));
    } else {
        assert_ok(settle(crowd[worker], delivery, MR_CONSUMED));
        tally->last++;
    }
}

START_TEST(consumers_that_come_and_go_each_get_their_messages_in_order)
{
    set_everywhere("maximumRedeliveries", "1000");
    if (_i >= 2)
        set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i % 2);
    gather_crowd();
    uint64_t seed = 1 + (uint64_t)_i;
    struct tally tallies[CROWD] = {0};
    for (int step = 0; step < 1500; step++) {
        int worker = (int)random_below(&seed, CROWD);
        struct tally *tally = &tallies[worker];
        if (tally->last < tally->sent && random_below(&seed, 2) == 0) {
            take_one(worker, tally, &seed);
            continue;
        }
        char body[TEXT_SIZE], properties[TEXT_SIZE];
        bool skips = random_below(&seed, 8) == 0;
        snprintf(body, sizeof body, "%d", skips ? 0 : ++tally->sent);
        snprintf(properties, sizeof properties, "w=%d%s", worker, skips ? " skip=1" : "");
        post(probe,
             sending(Q, body, .properties = properties, .persistent = random_below(&seed, 8) == 0));
    }
    for (int worker = 0; worker < CROWD; worker++)
        while (tallies[worker].last < tallies[worker].sent)
            take_one(worker, &tallies[worker], &seed);
}
END_TEST

void add_parking_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "parking");
    add_in_both_modes(tests, a_parked_consumer_keeps_its_turn_beside_a_plain_one);
    add_in_both_modes(tests, priority_holds_whoever_is_parked);
    add_in_both_modes(tests, a_parked_consumer_sees_a_message_that_returns_behind_the_frontier);
    add_in_both_modes(tests, a_parked_consumer_gets_a_group_whose_owner_has_left);
    add_in_both_modes(tests, a_parked_consumer_is_found_by_a_header);
    add_in_both_modes(tests, a_parked_consumer_gets_a_message_once_it_is_committed);
    add_in_both_modes(tests, a_parked_consumer_finds_a_paged_message);
    add_in_both_modes(tests, selectors_share_the_pages_of_a_backlog);
    add_in_both_modes(tests, a_consumer_parks_beside_paged_messages_that_it_does_not_want);
    add_in_both_modes(tests, a_selector_is_indexed_by_its_least_shared_term);
    add_in_both_modes(tests, a_backlog_is_indexed_by_value_for_as_long_as_it_lasts);
    add_in_both_modes(tests, a_backlog_is_searched_by_more_names_than_are_indexed);
    tcase_add_loop_test(tests, consumers_that_come_and_go_each_get_their_messages_in_order, 0, 4);
}
