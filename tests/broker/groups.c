/* Message groups among many consumers. */
#include <stdio.h>

#include "broker/messages.h"
#include "broker/queue/destination.h"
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

static bool has_passed_over_any(void)
{
    struct mr_destination *queue;
    assert_ok(mr_registry_find(core->shared.registry, MR_TEXT(Q), &queue));
    pthread_mutex_lock(&queue->lock);
    bool has = queue->furthest_cursor.serial > 0;
    pthread_mutex_unlock(&queue->lock);
    mr_destination_unpin(queue);
    return has;
}

START_TEST(consumers_with_room_pass_over_no_message_of_each_other)
{
    enum {
        EACH = 20
    };
    const struct mr_source source = {.destination = Q};
    start_with_store(0);
    gather_crowd(2 * EACH);
    assert_ok(mr_core_pause(core, &source, true));
    for (int round = 0; round < EACH; round++)
        for (int i = 0; i < CROWD; i++) /* never in the order of the owners' turns */
            post_to_group(round % 2 ? CROWD - 1 - i : i, round, _i);
    put(probe, "/queue/other", "follows all of them", .persistent = true);
    assert_ok(mr_core_pause(core, &source, false));
    await(report_of(Q).in_flight == CROWD * EACH);
    ck_assert(!has_passed_over_any());
    for (int i = 0; i < CROWD; i++)
        consume_numbers(crowd[i], 0, EACH, 1);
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
    MEMBERS = 12,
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
    if (_i / 4)
        set_broker("maxMessageGroups", "10");
    start_with_store(_i % 2);
    probe = connect_probe();
    uint64_t seed = 1 + (uint64_t)_i;
    for (int member = 0; member < MEMBERS; member++)
        join(member, &seed);

    int left = 0;
    for (int step = 0; step < 2000; step++) {
        int group = (int)random_below(&seed, GROUPS);
        if (random_below(&seed, 2)) {
            post_to_group(group, sent[group]++, random_below(&seed, 8) == 0);
            left++;
        } else {
            left -= take_one((int)random_below(&seed, MEMBERS), &seed);
        }
    }
    for (; left > 0; left--)
        await(take_one((int)random_below(&seed, MEMBERS), &seed));
}
END_TEST

void add_group_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "groups");
    tcase_add_loop_test(tests, consumers_with_room_pass_over_no_message_of_each_other, 0, 2);
    add_in_both_modes(tests, a_newcomer_to_a_crowd_catches_up_on_groups);
    add_in_both_modes(tests, an_owner_that_cannot_take_its_message_holds_up_nobody);
    add_in_both_modes(tests, a_consumer_that_was_never_asked_gets_what_an_owner_leaves);
    tcase_add_loop_test(tests, each_group_keeps_its_order_while_consumers_come_and_go, 0, 8);
}
