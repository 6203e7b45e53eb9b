/* Message groups among many consumers. */
#include <stdio.h>

#include "broker/messages.h"
#include "broker/queue/dispatch.h"
#include "broker/queue/paging.h"
#include "broker/registry/registry.h"
#include "broker/rig.h"
#include "broker/state.h"
#include "message/random.h"

enum {
    CROWD = 300,
    TEXT_SIZE = 16
};

static struct probe *probe;
static struct inbox *crowd[CROWD];

static void gather_crowd(unsigned prefetch)
{
    probe = connect_probe();
    for (int i = 0; i < CROWD; i++)
        crowd[i] = subscribe(probe, prefetch, Q);
}

static void start_paging_queue(const char *memory_limit, int consumers)
{
    set_everywhere("memoryLimit", memory_limit);
    start_with_store(0);
    probe = connect_probe();
    for (int i = 0; i < consumers; i++)
        crowd[i] = subscribe(probe, 1, Q);
}

/* The body is the number, and the property `g` repeats the group. */
static void post_to_group(int group, int number, bool persistent)
{
    char name[TEXT_SIZE], body[TEXT_SIZE], properties[TEXT_SIZE];
    snprintf(name, sizeof name, "%d", group);
    snprintf(body, sizeof body, "%d", number);
    snprintf(properties, sizeof properties, "g=%d", group);
    post(probe,
         sending(Q, body, .group = name, .properties = properties, .persistent = persistent));
}

static int number_in(const char *text)
{
    int64_t number;
    ck_assert(mr_text_to_int(mr_text_of(text), &number));
    return (int)number;
}

/* The work that consumers have done to find their messages. */
struct effort {
    bool has_passed_over_any;
    uint64_t pages;
    int64_t swept_to;
};

static struct effort effort_so_far(void)
{
    struct mr_destination *queue;
    assert_ok(mr_registry_find(core->shared.registry, MR_TEXT(Q), &queue));
    pthread_mutex_lock(&queue->lock);
    struct effort effort = {queue->furthest_cursor.serial > 0, queue->pages,
                            queue->frontier.serial};
    pthread_mutex_unlock(&queue->lock);
    mr_destination_unpin(queue);
    return effort;
}

/* The first `count` of the crowd each hold message 0 of the group that has their number. */
static void make_owners(int count)
{
    for (int i = 0; i < count; i++)
        post_to_group(i, 0, false);
    await(report_of(Q).in_flight == (size_t)count);
}

/* Messages 1 to `last` for each owner, never in the order of the owners' turns. */
static void post_rounds(int owners, int last, bool persistent)
{
    for (int round = 1; round <= last; round++)
        for (int i = 0; i < owners; i++)
            post_to_group(round % 2 ? owners - 1 - i : i, round, persistent);
    put(probe, "/queue/other", "follows all of them", .persistent = persistent);
}

static void consume_rounds(int owners, int last)
{
    for (int round = 0; round <= last; round++)
        for (int i = 0; i < owners; i++)
            consume_numbers(crowd[i], round, round + 1, 1);
}

START_TEST(a_crowd_passes_over_no_message_of_each_other)
{
    enum {
        OWNERS = CROWD / 2,
        LAST = 20
    };
    const struct mr_source source = {.destination = Q};
    bool owners_have_room = _i / 2;
    start_with_store(0);
    gather_crowd(owners_have_room ? 2 * LAST : 1);
    make_owners(OWNERS);
    assert_ok(mr_core_pause(core, &source, true));
    post_rounds(OWNERS, LAST, _i % 2);
    put(probe, Q, "anyone's");
    assert_ok(mr_core_pause(core, &source, false));
    expect(crowd[OWNERS], "anyone's");
    consume_rounds(OWNERS, LAST);
    ck_assert(!effort_so_far().has_passed_over_any);
}
END_TEST

START_TEST(owners_with_room_are_served_without_the_index)
{
    enum {
        LAST = 20
    };
    start_with_store(0);
    gather_crowd(2 * LAST);
    make_owners(CROWD);
    post_rounds(CROWD, 1, false);
    await(report_of(Q).in_flight == 2 * CROWD);
    int64_t swept_to = effort_so_far().swept_to;
    post_rounds(CROWD, LAST, false);
    await(report_of(Q).in_flight == (2 + LAST) * CROWD);
    ck_assert_int_eq(effort_so_far().swept_to, swept_to);
}
END_TEST

START_TEST(owners_share_the_pages_of_a_backlog)
{
    enum {
        ROWS = 10000
    };
    int owners = (int[]){10, 40, CROWD}[_i];
    start_paging_queue(owners < CROWD ? "1MiB" : "64KiB", owners);
    make_owners(owners);
    post_rounds(owners, ROWS / owners, true);
    ck_assert_uint_gt(report_of(Q).paged, ROWS / 3);
    consume_rounds(owners, ROWS / owners);
    /* A page also reads the rows that are in memory, and commits decide which those are. */
    ck_assert_int_lt(rows_read(), 2 * ROWS);
}
END_TEST

START_TEST(newcomers_to_a_crowd_do_not_search_its_paged_messages_again)
{
    enum {
        OWNERS = 20
    };
    start_paging_queue("64KiB", OWNERS);
    make_owners(OWNERS);
    post_rounds(OWNERS, 500, true);
    long rows = 0;
    for (int i = 0; i < 5; i++) {
        rows = i == 1 ? rows_read() : rows; /* the first may have to search */
        struct inbox *newcomer = subscribe(probe, 1, Q);
        post_to_group(OWNERS + i, 7, true);
        expect(newcomer, "7");
    }
    ck_assert_int_lt(rows_read() - rows, 4 * MR_PAGE_ROWS);

    struct inbox *heir = subscribe(probe, 1000, Q);
    unsubscribe(crowd[0], MR_ALL_SEEN);
    consume_numbers(heir, 0, 501, 1);
}
END_TEST

START_TEST(nobody_searches_what_is_paged_for_a_full_owner)
{
    enum {
        ROWS = 10000
    };
    start_paging_queue("64KiB", _i ? CROWD : 2);
    make_owners(1);
    post_rounds(1, ROWS, true);
    put(probe, Q, "anyone's", .persistent = true);
    await(report_of(Q).in_flight == 2);
    ck_assert_int_lt(rows_read(), MR_PAGE_ROWS);
    consume_numbers(crowd[0], 0, MR_PAGE_ROWS, 1); /* more than were in memory */
}
END_TEST

START_TEST(a_search_makes_up_for_what_has_been_paged_out)
{
    enum {
        ROWS = 10000
    };
    start_paging_queue("64KiB", 0);
    post_rounds(1, ROWS, true);
    post_to_group(1, 7, true);
    expect(subscribe(probe, 1, Q, .selector = "g = '1'"), "7");
    ck_assert_int_gt(rows_read(), ROWS * 9 / 10);
    ck_assert_uint_lt(effort_so_far().pages, ROWS / MR_PAGE_ROWS / 2); /* turns of the store */
}
END_TEST

START_TEST(what_waited_behind_the_end_of_a_group_goes_to_another_of_the_crowd)
{
    const struct mr_source source = {.destination = Q};
    start(_i);
    gather_crowd(1);
    put(probe, Q, "last", .group = "a", .group_sequence = -1);
    put(probe, Q, "anew", .group = "a");
    put(probe, Q, "passes");
    expect(crowd[1], "passes");
    assert_ok(mr_core_pause(core, &source, true)); /* or the credit might come before the end */
    assert_ok(settle(crowd[0], next(crowd[0]), MR_CONSUMED));
    assert_ok(mr_core_pause(core, &source, false));
    expect(crowd[2], "anew");
}
END_TEST

START_TEST(an_owner_with_hundreds_waiting_starts_its_ended_group_again)
{
    const struct mr_source source = {.destination = Q};
    start(_i);
    gather_crowd(1);
    put(probe, Q, "last", .group = "a", .group_sequence = -1);
    put_numbers(probe, (struct letter){.to = Q, .group = "a"}, 0, 1000);
    put(probe, Q, "passes");
    expect(crowd[1], "passes");
    assert_ok(mr_core_pause(core, &source, true));
    assert_ok(settle(crowd[0], next(crowd[0]), MR_CONSUMED));
    assert_ok(mr_core_pause(core, &source, false));
    struct mr_delivery first = next(crowd[0]);
    ck_assert_str_eq(body_of(first), "0");
    ck_assert(first.flags & MR_DELIVERY_FIRST_OF_GROUP);
}
END_TEST

START_TEST(an_exclusive_newcomer_gets_what_waited_for_the_owners_in_a_crowd)
{
    start(_i);
    gather_crowd(1);
    make_owners(2);
    post_rounds(2, 2, false);
    put(probe, Q, "passes");
    expect(crowd[2], "passes");
    expect(subscribe(probe, 10, Q, .exclusive = true), "1 1 2 2");
}
END_TEST

START_TEST(what_a_whole_crowd_refuses_waits_for_a_newcomer)
{
    start(_i);
    probe = connect_probe();
    for (int i = 0; i < CROWD; i++)
        crowd[i] = subscribe(probe, 1, Q, .selector = "skip IS NULL");
    make_owners(CROWD / 2);
    put(probe, Q, "unowned", .properties = "skip=1");
    put(probe, Q, "owned", .group = "0", .properties = "skip=1");
    post_rounds(CROWD / 2, 3, false);
    consume_rounds(CROWD / 2, 3);
    struct inbox *newcomer = subscribe(probe, 10, Q);
    expect(newcomer, "unowned");
    unsubscribe(crowd[0], MR_ALL_SEEN);
    expect(newcomer, "owned");
}
END_TEST

START_TEST(what_an_owner_refused_is_free_once_its_group_ends)
{
    start(_i);
    probe = connect_probe();
    for (int i = 0; i < CROWD; i++)
        crowd[i] = subscribe(probe, 1, Q, .selector = "skip IS NULL");
    make_owners(1);
    struct inbox *plain = subscribe(probe, 1000, Q);
    put_numbers(probe, (struct letter){Q, .group = "0", .properties = "skip=1"}, 0, 500);
    put(probe, Q, "1", .group = "0", .group_sequence = -1);
    consume_numbers(crowd[0], 0, 2, 1);
    consume_numbers(plain, 0, 500, 1);
}
END_TEST

START_TEST(a_crowd_that_waits_for_the_store_leaves_its_queue_at_rest)
{
    start_with_store(0);
    probe = connect_probe();
    const struct mr_source source = {.destination = Q};
    struct inbox *first = subscribe(probe, 1, Q);
    for (int i = 0; i < 2000; i++)
        subscribe(probe, 1, Q, .selector = _i ? "g IS NULL" : NULL);
    assert_ok(mr_core_pause(core, &source, true));
    put(probe, Q, "waits", .persistent = true);

    struct mr_destination *queue;
    struct mr_update update = {.shared = &core->shared};
    assert_ok(mr_registry_find(core->shared.registry, MR_TEXT(Q), &queue));
    mr_wakes_hold();
    pthread_mutex_lock(&queue->lock); /* which the answer to its first delivery mark needs */
    queue->paused = false;
    enum mr_drained drained = mr_dispatch_locked(queue, false, &update);
    size_t in_flight = queue->in_flight;
    pthread_mutex_unlock(&queue->lock);
    mr_update_finish(&update);
    mr_wakes_release();
    mr_destination_unpin(queue);
    ck_assert_uint_eq(in_flight, 0);
    ck_assert_int_eq(drained, MR_DRAINED);
    expect(first, "waits");
}
END_TEST

START_TEST(a_newcomer_to_a_crowd_catches_up_on_groups)
{
    enum {
        EACH = 5
    };
    start(_i);
    gather_crowd(100);
    for (int group = 0; group < CROWD * EACH; group++)
        post_to_group(group, 0, false);
    await(report_of(Q).in_flight == CROWD * EACH);
    for (int i = 0; i < CROWD; i++)
        ck_assert_uint_eq(unread(crowd[i]), EACH);

    struct inbox *newcomer = subscribe(probe, 100, Q);
    for (int i = 0; i < EACH; i++)
        post_to_group(CROWD * EACH + i, i, false);
    consume_numbers(newcomer, 0, EACH, 1);
}
END_TEST

START_TEST(an_owner_that_cannot_take_its_message_holds_up_nobody)
{
    start(_i);
    probe = connect_probe();
    struct inbox *full = subscribe(probe, 1, Q);
    struct inbox *choosy = subscribe(probe, 10, Q, .selector = "skip IS NULL");
    struct inbox *other = subscribe(probe, 10, Q);
    const char *groups[] = {"a", "b", "c"};
    for (int i = 0; i < 3; i++)
        put(probe, Q, groups[i], .group = groups[i]);
    expect(full, "a");
    expect(choosy, "b");
    put(probe, Q, "waits", .group = "a");
    put(probe, Q, "unwanted", .group = "b", .properties = "skip=1");
    put(probe, Q, "passes", .group = "c");
    expect(other, "c passes");
    unsubscribe(choosy, MR_ALL_SEEN);
    expect(other, "b unwanted");
}
END_TEST

START_TEST(a_consumer_that_was_never_asked_gets_what_an_owner_leaves)
{
    start(_i);
    probe = connect_probe();
    struct inbox *owner = subscribe(probe, 1, Q, .selector = "skip IS NULL");
    put(probe, Q, "held", .group = "a");
    expect(owner, "held");
    struct inbox *heir = subscribe(probe, 10, Q, .selector = "skip IS NULL");
    put(probe, Q, "unwanted", .properties = "skip=1");
    put(probe, Q, "later");
    expect(heir, "later");
    unsubscribe(owner, MR_ALL_SEEN);
    expect(heir, "held");
}
END_TEST

enum {
    GROUPS = 40
};

static int sent[GROUPS], consumed[GROUPS];

static void join(int member, uint64_t *seed)
{
    crowd[member] =
        subscribe(probe, 1 + random_below(seed, 6), Q, .priority = random_below(seed, 5) == 0,
                  .selector = random_below(seed, 4) ? NULL : "g >= 0");
}

/* False if the member has nothing yet. */
static bool take_one(int member, uint64_t *seed)
{
    if (unread(crowd[member]) == 0)
        return false;
    struct mr_delivery delivery = next(crowd[member]);
    int group = number_in(property_of(delivery, "g"));
    ck_assert_int_eq(number_in(body_of(delivery)), consumed[group]);
    if (random_below(seed, 12) == 0) {
        unsubscribe(crowd[member], MR_ALL_SEEN);
        join(member, seed);
        return false;
    }
    assert_ok(settle(crowd[member], delivery, MR_CONSUMED));
    consumed[group]++;
    return true;
}

START_TEST(each_group_keeps_its_order_while_consumers_come_and_go)
{
    set_everywhere("maximumRedeliveries", "1000");
    if (_i / 2 % 2)
        set_everywhere("memoryLimit", "20KiB");
    if (_i / 4 % 2)
        set_broker("maxMessageGroups", "10");
    start_with_store(_i % 2);
    probe = connect_probe();
    uint64_t seed = 1 + (uint64_t)_i;
    unsigned members = _i / 8 ? MR_MANY_CONSUMERS + 8 : MR_MANY_CONSUMERS - 4;
    for (int member = 0; member < (int)members; member++)
        join(member, &seed);

    int left = 0;
    for (int step = 0; step < 2000; step++) {
        int group = (int)random_below(&seed, GROUPS);
        if (random_below(&seed, 2)) {
            post_to_group(group, sent[group]++, random_below(&seed, 8) == 0);
            left++;
        } else {
            left -= take_one((int)random_below(&seed, members), &seed);
        }
    }
    for (; left > 0; left--)
        await(take_one((int)random_below(&seed, members), &seed));
}
END_TEST

void add_group_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "groups");
    tcase_add_loop_test(tests, a_crowd_passes_over_no_message_of_each_other, 0, 4);
    tcase_add_loop_test(tests, nobody_searches_what_is_paged_for_a_full_owner, 0, 2);
    tcase_add_test(tests, a_search_makes_up_for_what_has_been_paged_out);
    tcase_add_test(tests, owners_with_room_are_served_without_the_index);
    tcase_add_loop_test(tests, owners_share_the_pages_of_a_backlog, 0, 3);
    tcase_add_test(tests, newcomers_to_a_crowd_do_not_search_its_paged_messages_again);
    add_in_both_modes(tests, what_waited_behind_the_end_of_a_group_goes_to_another_of_the_crowd);
    add_in_both_modes(tests, an_owner_with_hundreds_waiting_starts_its_ended_group_again);
    add_in_both_modes(tests, an_exclusive_newcomer_gets_what_waited_for_the_owners_in_a_crowd);
    add_in_both_modes(tests, what_an_owner_refused_is_free_once_its_group_ends);
    add_in_both_modes(tests, what_a_whole_crowd_refuses_waits_for_a_newcomer);
    tcase_add_loop_test(tests, a_crowd_that_waits_for_the_store_leaves_its_queue_at_rest, 0, 2);
    add_in_both_modes(tests, a_newcomer_to_a_crowd_catches_up_on_groups);
    add_in_both_modes(tests, an_owner_that_cannot_take_its_message_holds_up_nobody);
    add_in_both_modes(tests, a_consumer_that_was_never_asked_gets_what_an_owner_leaves);
    tcase_add_loop_test(tests, each_group_keeps_its_order_while_consumers_come_and_go, 0, 16);
}
