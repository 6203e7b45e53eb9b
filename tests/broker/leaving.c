/* A connection that owns much gives it up in slices, so that its end holds up no network thread. */
#include <stdio.h>

#include "broker/rig.h"

enum {
    MANY = 3000, /* more than one slice */
    DURABLES = 20
};

static void subscribe_many_times(struct probe *probe)
{
    for (int i = 0; i < MANY; i++)
        subscribe(probe, 1, Q);
}

static struct probe *connect_with_many_temporaries(void)
{
    struct probe *probe = connect_probe();
    for (int i = 0; i < MANY; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "/temp-queue/%d", i);
        assert_ok(ask(probe, request_of(CREATE_TEMPORARY, .name = name)));
    }
    return probe;
}

START_TEST(messages_return_at_once_and_consumers_go_in_slices)
{
    start(_i);
    struct probe *leaver = connect_probe(), *other = connect_probe();
    struct inbox *holder = subscribe(leaver, 1, Q);
    put(other, Q, "held");
    expect(holder, "held");
    subscribe_many_times(leaver);

    hold_housekeeper(true);
    close_probe(leaver);
    ck_assert_uint_gt(report_of(Q).consumers, MANY / 2);
    put(other, Q, "later");
    expect(subscribe(other, 10, Q), "held later");
    hold_housekeeper(false);
    await(report_of(Q).consumers == 1 && core_report().connections == 1);
}
END_TEST

START_TEST(a_wildcard_counts_for_each_of_its_queues)
{
    start(_i);
    struct probe *leaver = connect_probe();
    for (int i = 0; i < 100; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, Q ".%d", i);
        subscribe(leaver, 1, name);
    }
    for (int i = 0; i < 100; i++)
        subscribe(leaver, 1, Q ".*");

    hold_housekeeper(true);
    close_probe(leaver);
    ck_assert_uint_gt(report_of(Q ".0").consumers, 50);
    hold_housekeeper(false);
    await(core_report().connections == 0);
    ck_assert_uint_eq(report_of(Q ".0").consumers, 0);
}
END_TEST

START_TEST(a_disconnection_is_confirmed_after_the_last_slice)
{
    start(_i);
    struct probe *leaver = connect_with_many_temporaries();
    for (uint64_t id = 1; id <= MANY; id++)
        assert_ok(
            ask(leaver, request_of(ADD_PRODUCER, .subscription = id,
                                   .producer = &(struct mr_producer){.destination = MR_TEXT(Q)})));
    uint64_t destinations = core_report().destinations;

    hold_housekeeper(true);
    uint64_t token = post(leaver, request_of(DISCONNECT));
    ck_assert(!is_answered(leaver, token));
    hold_housekeeper(false);
    assert_ok(answer(leaver, token));
    ck_assert_uint_eq(core_report().destinations, destinations - MANY);
}
END_TEST

START_TEST(the_client_id_and_durable_subscriptions_are_free_at_once)
{
    start_with_store(_i);
    struct probe *leaver = connect_probe(.client_id = "c");
    char names[DURABLES][16];
    for (int i = 0; i < DURABLES; i++) {
        (void)snprintf(names[i], sizeof names[i], "%d", i);
        subscribe(leaver, 1, T, .durable_name = names[i]);
    }
    subscribe_many_times(leaver);

    hold_housekeeper(true);
    close_probe(leaver);
    put(connect_probe(), T, "meanwhile", .persistent = true);
    struct probe *heir = connect_probe(.client_id = "c");
    expect(subscribe(heir, 1, T, .durable_name = names[0]), "meanwhile");
    for (int i = 1; i < DURABLES; i++)
        assert_ok(ask(heir, request_of(DELETE_DURABLE, .name = names[i])));
    hold_housekeeper(false);
}
END_TEST

START_TEST(very_many_messages_return_in_slices_before_the_client_id_is_free)
{
    enum {
        CONSUMERS = 200,
        EACH = 100
    };
    start(_i);
    struct probe *leaver = connect_probe(.client_id = "c"), *heir = open_probe();
    for (int i = 0; i < CONSUMERS; i++)
        subscribe(leaver, EACH, Q);
    put_numbers(connect_probe(), (struct letter){.to = Q}, 0, CONSUMERS * EACH);
    await(report_of(Q).in_flight == CONSUMERS * EACH);

    hold_housekeeper(true);
    close_probe(leaver);
    ck_assert_uint_gt(report_of(Q).in_flight, CONSUMERS * EACH / 2);
    uint64_t token = post(heir, request_of(CONNECT, .hello = &(struct mr_hello){.client_id = "c"}));
    ck_assert(!is_answered(heir, token));
    hold_housekeeper(false);
    assert_ok(answer(heir, token));
    consume_numbers(subscribe(heir, EACH, Q), 0, CONSUMERS * EACH, 1);
}
END_TEST

START_TEST(a_login_that_has_waited_takes_no_client_id_from_a_later_one)
{
    start(_i);
    const struct mr_hello hello = {.client_id = "c", .takes_over = true};
    struct probe *first = connect_with(hello), *second = open_probe();
    hold_housekeeper(true);
    uint64_t token = post(second, request_of(CONNECT, .hello = &hello));
    close_probe(first);
    struct probe *third = connect_with(hello);
    hold_housekeeper(false);
    assert_status(answer(second, token), MR_EBUSY);
    put(third, Q, "still here");
}
END_TEST

void add_leaving_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "leaving");
    add_in_both_modes(tests, messages_return_at_once_and_consumers_go_in_slices);
    add_in_both_modes(tests, a_wildcard_counts_for_each_of_its_queues);
    add_in_both_modes(tests, a_disconnection_is_confirmed_after_the_last_slice);
    add_in_both_modes(tests, the_client_id_and_durable_subscriptions_are_free_at_once);
    add_in_both_modes(tests, very_many_messages_return_in_slices_before_the_client_id_is_free);
    add_in_both_modes(tests, a_login_that_has_waited_takes_no_client_id_from_a_later_one);
}
