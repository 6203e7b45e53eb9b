/* What the settings make of a destination: forwards, virtual topics, dead letters and limits. */
#include "broker/rig.h"

#define A "/queue/a"
#define B "/queue/b"

static const char *destination_of(struct mr_delivery delivery)
{
    return mr_delivery_destination(&delivery).data;
}

START_TEST(forwards_follow_their_selectors_and_later_steps_and_survive_a_restart)
{
    set_destination("queue.q", "forwardTo", "queue.a, topic.t WHERE c IN ('x', 'y,z'), /queue/b");
    set_destination("topic.t", "forwardTo", "queue.a, queue.c");
    set_destination("topic.t", "forwardOnly", "false");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *topic = subscribe(probe, 10, T);
    put(probe, Q, "1", .properties = "c=y,z", .persistent = true, .padding = 100000);
    put(probe, Q, "2", .properties = "c=y", .persistent = true);
    struct mr_delivery copy = expect(topic, "1");
    ck_assert_str_eq(destination_of(copy), T);
    ck_assert_str_eq(mr_delivery_original_destination(&copy).data, Q);
    ck_assert_uint_lt(core_report().memory_used, 150000); /* four copies share one body */
    ck_assert_uint_eq(report_of(Q).depth, 0);
    assert_status(mr_core_delete(core, B), MR_EBUSY);

    char id[MR_ID_SIZE];
    snprintf(id, sizeof id, "%s", mr_payload_field(copy.payload, MR_FIELD_ID).data);
    restart();
    probe = connect_probe();
    put(probe, Q, "3");
    struct mr_delivery first = expect(subscribe(probe, 10, "/queue/c"), "1");
    ck_assert_str_eq(mr_payload_field(first.payload, MR_FIELD_ID).data, id);
    expect(subscribe(probe, 10, A), "1 2 3");
    expect(subscribe(probe, 10, B), "1 2 3");
}
END_TEST

START_TEST(a_forwarded_send_waits_for_a_full_target_and_is_all_or_nothing)
{
    set_destination("queue.q", "forwardTo", "queue.a, queue.b");
    set_destination("queue.b", "memoryLimit", "8KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 6000);
    uint64_t token = post(probe, sending(Q, "1", .padding = 6000));
    ck_assert(!is_answered(probe, token));
    ck_assert_uint_eq(report_of(A).depth, 1);
    consume_numbers(subscribe(connect_probe(), 1, B), 0, 2, 1);
    assert_ok(answer(probe, token));
    ck_assert_uint_eq(report_of(A).depth, 2);
}
END_TEST

START_TEST(a_scheduled_message_is_forwarded_once)
{
    set_destination("queue.>", "forwardTo", "queue.a");
    set_destination("queue.>", "forwardOnly", "false");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "later", .properties = "AMQ_SCHEDULED_DELAY=1000");
    advance(1000);
    expect(subscribe(probe, 10, Q), "later");
    await(report_of(A).delayed + report_of(A).in_flight == 0 && report_of(A).depth > 0);
    ck_assert_uint_eq(report_of(A).depth, 1);
}
END_TEST

START_TEST(a_reload_turns_a_forward_around_and_shortens_a_history)
{
    set_destination("queue.a", "forwardTo", "queue.b");
    set_destination("topic.t", "historySize", "3");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, A, "1");
    put_numbers(probe, (struct letter){.to = T}, 0, 3);
    set_destination("queue.a", "forwardTo", "");
    set_destination("queue.b", "forwardTo", "queue.a");
    set_destination("topic.t", "historySize", "1");
    reload();
    put(probe, A, "2");
    put(probe, B, "3");
    expect(subscribe(probe, 10, A), "2 3");
    ck_assert_uint_eq(report_of(B).depth, 1);
    expect(subscribe(probe, 10, T, .retroactive = true), "2");
    assert_ok(mr_core_delete(core, B));
}
END_TEST

START_TEST(bad_routing_settings_are_refused_with_their_fault)
{
    static const char *const lists[][2] = {
        {"queue.b", "circle"},
        {"topic.ActiveMQ.Advisory.Queue", "only the broker"},
        {"queue.c where n >", "queue.c: bad selector"},
    };
    mr_settings *settings;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set_destination(settings, "queue.b", "forwardTo", "queue.a"));
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        assert_ok(mr_settings_set_destination(settings, "queue.a", "forwardTo", lists[i][0]));
        assert_status(mr_core_check_settings(settings), MR_EINVAL);
        ck_assert_msg(strstr(mr_last_error(), lists[i][1]), "%s", mr_last_error());
    }
    assert_status(mr_settings_set_destination(settings, ">", "forwardTo", "queue.x.>"), MR_EINVAL);
    assert_status(mr_settings_set_destination(settings, ">", "deadLetterQueue", "*.*"), MR_EINVAL);
    assert_status(mr_settings_set(settings, "virtualTopics", "Consumer.*.x"), MR_EINVAL);
    assert_status(mr_settings_set(settings, "virtualTopics", "C.>.(x)"), MR_EINVAL);
    mr_settings_destroy(settings);
}
END_TEST

START_TEST(virtual_topics_take_the_names_that_the_settings_give)
{
    set_broker("virtualTopics", "team.*.feed.(orders.>), all.(>)");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *team = subscribe(probe, 10, "/queue/team.a.feed.orders.*");
    struct inbox *all = subscribe(probe, 10, "/queue/all.t");
    subscribe(probe, 10, "/queue/Consumer.a.VirtualTopic.x");
    put(probe, "/topic/orders.eu", "order");
    put(probe, T, "other");
    put(probe, "/topic/VirtualTopic.x", "nobody's");
    expect(team, "order");
    expect(all, "other");
    ck_assert_uint_eq(report_of("/queue/Consumer.a.VirtualTopic.x").counts.enqueued, 0);
}
END_TEST

START_TEST(each_destination_can_have_its_own_dead_letter_queue_or_none)
{
    set_everywhere("deadLetterQueue", "DLQ.*");
    set_destination("queue.a", "discardDeadLetters", "all");
    set_destination("queue.b", "discardDeadLetters", "expired");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, B, "stale", .persistent = true, .expires = clock_now() + 10);
    advance(10);
    await(report_of(B).counts.expired == 1);
    const char *names[] = {Q, T, A, B};
    for (size_t i = 0; i < 4; i++) {
        struct inbox *inbox = subscribe(probe, 1, names[i]);
        put(probe, names[i], names[i], .persistent = true);
        assert_ok(settle(inbox, next(inbox), MR_REJECTED));
    }
    restart();
    probe = connect_probe();
    expect(subscribe(probe, 5, "/queue/DLQ.q"), Q);
    expect(subscribe(probe, 5, "/queue/DLQ.t"), T);
    expect(subscribe(probe, 5, "/queue/DLQ.b"), B);
    ck_assert_ptr_null(report_of("/queue/DLQ.a").name);
    ck_assert_uint_eq(report_of(A).depth, 0);
}
END_TEST

START_TEST(a_subscriber_keeps_its_prefetch_and_its_newest_pending_messages)
{
    set_everywhere("pendingMessageLimit", "5");
    start(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    struct inbox *plain = subscribe(probe, 2, T),
                 *durable = subscribe(probe, 2, T, .durable_name = "d");
    struct inbox *modest = subscribe(probe, 2, T, .pending_message_limit = 1);
    put_numbers(probe, (struct letter){.to = T}, 0, 2);
    await(unread(plain) == 2 && unread(modest) == 2);
    put_numbers(probe, (struct letter){.to = T}, 2, 20);
    consume_numbers(plain, 0, 2, 1);
    consume_numbers(plain, 15, 20, 1);
    expect(modest, "0 1");
    assert_ok(ask(probe, settlement_of(modest, 1, 2, MR_CONSUMED)));
    expect(modest, "19");
    consume_numbers(durable, 0, 20, 1);
    ck_assert_uint_eq(report_of(T).counts.dropped, 13 + 17);
}
END_TEST

START_TEST(durable_no_local_skips_only_the_connection_that_last_had_the_subscription)
{
    start(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    unsubscribe(subscribe(probe, 10, T, .durable_name = "d", .no_local = true), 0);
    put(probe, T, "own");
    close_probe(probe);
    probe = connect_probe(.client_id = "c");
    put(probe, T, "before");
    struct inbox *inbox = subscribe(probe, 10, T, .durable_name = "d", .no_local = true);
    put(probe, T, "own again");
    put(connect_probe(), T, "other");
    expect(inbox, "before other");
}
END_TEST

void add_policy_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "policies");
    add_in_both_modes(tests, forwards_follow_their_selectors_and_later_steps_and_survive_a_restart);
    add_in_both_modes(tests, a_forwarded_send_waits_for_a_full_target_and_is_all_or_nothing);
    add_in_both_modes(tests, a_scheduled_message_is_forwarded_once);
    add_in_both_modes(tests, a_reload_turns_a_forward_around_and_shortens_a_history);
    tcase_add_test(test_case(suite, "routing settings"),
                   bad_routing_settings_are_refused_with_their_fault);
    add_in_both_modes(tests, virtual_topics_take_the_names_that_the_settings_give);
    add_in_both_modes(tests, each_destination_can_have_its_own_dead_letter_queue_or_none);
    add_in_both_modes(tests, a_subscriber_keeps_its_prefetch_and_its_newest_pending_messages);
    add_in_both_modes(tests,
                      durable_no_local_skips_only_the_connection_that_last_had_the_subscription);
}
