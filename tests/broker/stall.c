/* Subscriptions stop while their transport is full, and go on when it reports room. */
#include <stdio.h>

#include "broker/rig.h"

enum {
    MANY = 700 /* more than two slices */
};

static struct probe *producer, *consumer;

static void connect_both(void)
{
    producer = connect_probe();
    consumer = connect_probe();
    set_full(consumer, true);
}

/* Its second message waits. */
static struct inbox *stall_on(int number)
{
    char name[32];
    (void)snprintf(name, sizeof name, Q "%d", number);
    struct inbox *inbox = subscribe(consumer, 10, name);
    put(producer, name, "fills");
    expect(inbox, "fills");
    put(producer, name, "waits");
    await(report_of(name).depth == 1);
    return inbox;
}

START_TEST(many_resume_in_slices_and_in_order)
{
    static struct inbox *inboxes[MANY];
    start(_i);
    connect_both();
    for (int i = 0; i < MANY; i++)
        inboxes[i] = stall_on(i);

    hold_housekeeper(true);
    assert_ok(tell(consumer, request_of(RESUME)));
    expect(inboxes[0], "waits");
    ck_assert_uint_eq(unread(inboxes[MANY - 1]), 0);
    unsubscribe(inboxes[MANY - 2], MR_ALL_SEEN);
    hold_housekeeper(false);
    for (int i = 1; i < MANY; i++)
        if (i != MANY - 2)
            expect(inboxes[i], "waits");
}
END_TEST

START_TEST(one_resumes_alone)
{
    start(_i);
    connect_both();
    struct inbox *first = stall_on(1), *second = stall_on(2);
    assert_ok(tell(consumer, request_of(RESUME, .subscription = id_of(second))));
    expect(second, "waits");
    ck_assert_uint_eq(unread(first), 0);
    assert_ok(tell(consumer, request_of(RESUME)));
    expect(first, "waits");
}
END_TEST

START_TEST(room_that_comes_before_a_delivery_returns_is_not_missed)
{
    start(false);
    connect_both();
    struct inbox *inbox = subscribe(consumer, 10, Q);
    hold_deliveries(consumer, true);
    post(producer, sending(Q, "fills"));
    expect(inbox, "fills");
    assert_ok(tell(consumer, request_of(RESUME)));
    hold_deliveries(consumer, false);
    put(producer, Q, "follows");
    expect(inbox, "follows");
}
END_TEST

void add_stall_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "stall");
    add_in_both_modes(tests, many_resume_in_slices_and_in_order);
    add_in_both_modes(tests, one_resumes_alone);
    tcase_add_test(tests, room_that_comes_before_a_delivery_returns_is_not_missed);
}
