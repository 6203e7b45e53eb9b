/* Where a message goes by its name, and how long a name lives. */
#include "broker/connection/conn.h"
#include "broker/queue/destination.h"
#include "broker/rig.h"
#include "broker/state.h"

START_TEST(overlapping_patterns_deliver_once_from_old_and_new_destinations)
{
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, "/queue/a.old", "old");
    struct inbox *inbox = subscribe(probe, 1, "/queue/a.*,/topic/a.>,/topic/a.b,/topic/*.b");
    assert_ok(settle(inbox, expect(inbox, "old"), MR_CONSUMED));
    put(probe, "/topic/a.b", "topic");
    put(probe, "/queue/a.too.deep", "deep");
    struct mr_delivery topic = expect(inbox, "topic");
    put(probe, "/queue/a.new", "new");
    assert_ok(settle(inbox, topic, MR_CONSUMED));
    ck_assert_str_eq(mr_delivery_destination(&topic).data, "/topic/a.b");
    assert_ok(settle(inbox, expect(inbox, "new"), MR_CONSUMED));
    put(probe, "/topic/a", "last");
    expect(inbox, "last");
    assert_status(ask(probe, sending("/queue/a.*", "x")), MR_EINVAL);
}
END_TEST

START_TEST(a_new_queue_goes_to_the_oldest_exclusive_wildcard_consumer)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *oldest = subscribe(probe, 5, "/queue/a.*.c", .exclusive = true);
    struct inbox *newest = subscribe(probe, 5, "/queue/>", .exclusive = true);
    put(probe, "/queue/a.b.c", "both");
    put(probe, "/queue/a.b.d", "one");
    expect(oldest, "both");
    expect(newest, "one");
}
END_TEST

START_TEST(subscribers_share_one_payload_that_is_charged_once)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *a = subscribe(probe, 10, T), *b = subscribe(probe, 10, T);
    put(probe, T, "x", .padding = 100000);
    ck_assert_ptr_eq(next(a).payload, next(b).payload);
    ck_assert_uint_lt(core_report().memory_used, 101000);
    close_probe(probe);
    await(core_report().memory_used == 0);
    ck_assert_uint_eq(report_of(T).counts.delivered_inline + report_of(T).counts.delivered_pooled,
                      2);
}
END_TEST

START_TEST(a_virtual_topics_queue_collects_across_a_restart)
{
    start_with_store(_i);
    unsubscribe(subscribe(connect_probe(), 1, "/queue/Consumer.A.VirtualTopic.x"), 0);
    unsubscribe(subscribe(connect_probe(), 1, "/queue/Consumer.B.VirtualTopic.>"), 0);
    restart();
    struct probe *probe = connect_probe();
    put(probe, "/topic/VirtualTopic.x", "x");
    put(probe, "/topic/VirtualTopic.y", "y");
    struct mr_delivery copy = expect(subscribe(probe, 5, "/queue/Consumer.A.VirtualTopic.x"), "x");
    ck_assert_str_eq(mr_delivery_destination(&copy).data, "/queue/Consumer.A.VirtualTopic.x");
    ck_assert_str_eq(mr_delivery_original_destination(&copy).data, "/topic/VirtualTopic.x");
    expect(subscribe(probe, 5, "/queue/Consumer.B.VirtualTopic.>"), "x y");
}
END_TEST

START_TEST(a_temporary_queue_is_read_only_by_its_owner_and_goes_with_it)
{
    start(_i);
    struct probe *client = connect_probe(), *server = connect_probe();
    struct inbox *replies = subscribe(client, 1, "/temp-queue/r"), *stolen;
    put(client, Q, "ping", .reply_to = "/temp-queue/r");
    struct mr_delivery request = expect(subscribe(server, 1, Q), "ping");
    const char *remote = mr_delivery_reply_to(&request).data;

    assert_status(
        try_subscribe(server, (struct mr_subscribe_options){.destination = remote}, &stolen),
        MR_EDENIED);
    put(server, remote, "pong", .reply_to = remote);
    struct mr_delivery reply = expect(replies, "pong");
    ck_assert_str_eq(mr_delivery_destination(&reply).data, "/temp-queue/r");
    ck_assert_str_eq(mr_delivery_reply_to(&reply).data, "/temp-queue/r");
    close_probe(client);
    assert_status(ask(server, sending(remote, "late")), MR_ENOTFOUND);
}
END_TEST

START_TEST(only_idle_empty_undeclared_destinations_are_swept)
{
    set_destination("queue.declared", "sendTimeout", "1s");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *all = subscribe(probe, 1, "/topic/>", .auto_settle = true);
    subscribe(probe, 1, "/queue/read");
    put(probe, "/queue/full", "kept");
    put(probe, "/topic/invented", "1");
    await((advance(60000), !report_of("/topic/invented").name));

    ck_assert(report_of("/queue/declared").name && report_of("/queue/read").name);
    ck_assert_uint_eq(report_of("/queue/full").depth, 1);
    put(probe, "/topic/invented", "2");
    expect(all, "1 2");
}
END_TEST

START_TEST(a_durable_subscription_keeps_send_order_until_its_selector_changes)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    struct inbox *inbox = subscribe(probe, 10, T, .durable_name = "d", .selector = "n > 0");
    assert_status(ask(probe, request_of(DELETE_DURABLE, .name = "d")), MR_EBUSY);
    unsubscribe(inbox, 0);
    put(probe, T, "1", .properties = "n=1", .persistent = true);
    put(probe, T, "2", .properties = "n=2");
    put(probe, T, "no", .properties = "n=0", .persistent = true);
    put(probe, T, "3", .properties = "n=3", .persistent = true);
    expect(subscribe(probe, 10, T, .durable_name = "d", .selector = "n > 0"), "1 2 3");

    restart();
    probe = connect_probe(.client_id = "c");
    inbox = subscribe(probe, 10, T, .durable_name = "d", .selector = "n > 0");
    ck_assert_uint_eq(expect(inbox, "1 3").count, 2);
    unsubscribe(inbox, 0);
    unsubscribe(subscribe(probe, 10, T, .durable_name = "d"), 0);
    ck_assert_uint_eq(report_of("d").depth, 0);
    assert_ok(ask(probe, request_of(DELETE_DURABLE, .name = "d")));
    restart();
    ck_assert_ptr_null(report_of("d").name);
}
END_TEST

static void fill_tenants(struct probe *probe, int queues, int each)
{
    for (int i = 0; i < queues; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "/queue/tenant.%d", i);
        put_numbers(probe, (struct letter){.to = name}, 0, each);
    }
}

START_TEST(an_acknowledgement_wakes_few_of_a_wildcards_queues)
{
    enum {
        QUEUES = 100,
        MESSAGES = 2 * QUEUES
    };
    start(_i);
    struct probe *probe = connect_probe();
    fill_tenants(probe, QUEUES, MESSAGES / QUEUES);
    int64_t before = tasks_run("queue.tenant.0");
    struct inbox *inbox = subscribe(probe, 1, "/queue/tenant.>");
    for (int i = 0; i < MESSAGES; i++)
        assert_ok(settle(inbox, next(inbox), MR_CONSUMED));
    ck_assert_int_le(tasks_run("queue.tenant.0") - before, (int64_t)4 * MESSAGES);
}
END_TEST

START_TEST(credit_passes_over_queues_that_have_nothing_for_the_consumer)
{
    start(_i);
    struct probe *probe = connect_probe();
    fill_tenants(probe, 20, 1);
    put(probe, "/queue/tenant.7", "wanted", .properties = "n=1");
    put(probe, "/queue/tenant.13", "wanted", .properties = "n=1");
    struct inbox *inbox = subscribe(probe, 1, "/queue/tenant.>", .selector = "n = 1");
    for (int i = 0; i < 2; i++)
        assert_ok(settle(inbox, expect(inbox, "wanted"), MR_CONSUMED));
}
END_TEST

/* The clock stands still, so no offer ends by its timer. */
START_TEST(a_queue_on_a_blocked_pool_keeps_no_credit_from_those_that_do_not_need_it)
{
    set_pool("queue.tenant.slow", "corePoolSize", "1");
    set_pool("queue.tenant.slow", "maximumPoolSize", "1");
    set_destination("queue.tenant.slow.>", "optimizedDispatch", "false");
    set_destination("queue.tenant.slow.inline", "optimizedDispatch", "true");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, "/queue/tenant.slow.a", "slow");
    hold_pool("queue.tenant.slow", true);
    put(probe, "/queue/tenant.slow.b", "slow");
    put(probe, "/queue/tenant.slow.inline", "quick");
    put(probe, "/queue/tenant.slow.z", "slow");
    fill_tenants(probe, 3, 2);
    struct inbox *inbox = subscribe(probe, 1, "/queue/tenant.>");
    for (int i = 0; i < 7; i++)
        assert_ok(settle(inbox, next(inbox), MR_CONSUMED));
    hold_pool("queue.tenant.slow", false);
    for (int i = 0; i < 3; i++)
        assert_ok(settle(inbox, expect(inbox, "slow"), MR_CONSUMED));
}
END_TEST

START_TEST(indexed_selectors_and_others_each_get_what_they_match_in_order)
{
    static const struct {
        const char *selector, *bodies;
    } rows[] = {
        {"a = 'x'", "0 2 4"},
        {"a = 'x'", "0 2 4"},
        {"a = 'y'", "1"},
        {"'y' = a", "1"},
        {"b = '1'", "0 1"},
        {"b = 1", "0 1 3"},
        {"a = 'x' AND b = '2'", "2"},
        {"b > 1 AND (b < 3 AND a = 'x')", "2"},
        {"a = 'y' OR b = '2'", "1 2"},
        {"a = 'x' AND b = '2' OR a = 'y'", "1 2"},
        {"(a = 'y' OR b = '2') AND b > 0", "1 2"},
        {"NOT a = 'x'", "1"},
        {"NOT (a = 'x' AND b = '1')", "1 2 3"},
        {"a = 'x' = FALSE", "1"},
        {"a = 'x' IS NULL", "3"},
        {"a <> 'x'", "1"},
        {NULL, "0 1 2 3 4"},
    };
    static const struct letter letters[] = {
        {T, "0", .properties = "a=x b=1"},     {T, "1", .properties = "a=y b=1"},
        {T, "2", .properties = "b=2 a=x"},     {T, "3", .properties = "b=01"},
        {T, "4", .properties = "a=x a=x a=y"},
    };
    enum {
        ROWS = sizeof rows / sizeof *rows,
        LETTERS = sizeof letters / sizeof *letters
    };
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inboxes[ROWS], *leaver = subscribe(probe, 100, T, .selector = "a = 'x'");
    unsubscribe(subscribe(probe, 100, T, .selector = "b = '1'"), 0);
    for (size_t i = 0; i < ROWS; i++)
        inboxes[i] = subscribe(probe, 100, T, .selector = rows[i].selector);
    unsubscribe(leaver, 0);

    post_batch(probe, letters, LETTERS);
    for (size_t i = 0; i < LETTERS; i++)
        assert_ok(ask(probe, send_of(letters[i])));
    post_batch(probe, letters, LETTERS);
    for (size_t i = 0; i < ROWS; i++)
        for (int round = 0; round < 3; round++)
            expect(inboxes[i], rows[i].bodies);
}
END_TEST

START_TEST(a_full_subscriber_holds_up_only_what_its_selector_matches)
{
    set_everywhere("pendingLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *full = subscribe(probe, 1, T, .selector = "a = 'x'");
    put(probe, T, "0", .properties = "a=x", .padding = 6000);
    put(probe, T, "other", .properties = "a=y", .padding = 6000);
    ck_assert(!is_paused(probe, false));
    const struct letter letters[] = {{T, "other", .properties = "a=y"},
                                     {T, "1", .properties = "a=x", .padding = 6000}};
    post_batch(probe, letters, 2);
    ck_assert(is_paused(probe, false));
    consume_numbers(full, 0, 2, 1);
}
END_TEST

static struct probe *flusher;

static void *ask_for_flush(void *inbox)
{
    struct mr_request request = request_of(FLUSH, .subscription = id_of(inbox));
    assert_ok(tell(flusher, request));
    return NULL;
}

static bool is_locked(pthread_mutex_t *lock)
{
    if (pthread_mutex_trylock(lock) != 0)
        return true;
    pthread_mutex_unlock(lock);
    return false;
}

START_TEST(a_flush_waits_for_what_its_topic_is_passing_on)
{
    start(_i);
    flusher = connect_probe();
    struct inbox *inbox = subscribe(flusher, 10, T);
    struct mr_conn *conn = mr_container_of(link_of(flusher), struct mr_conn, link);
    struct mr_destination *topic;
    assert_ok(mr_registry_find(core->shared.registry, MR_TEXT(T), &topic));
    housekeeping_tasks_run();

    pthread_mutex_lock(&topic->lock); /* as a sender does, from numbering to placing */
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, ask_for_flush, inbox), 0);
    await(is_locked(&conn->lock));
    housekeeping_tasks_run();
    ck_assert(is_locked(&conn->lock) && ends(inbox) == 0);
    pthread_mutex_unlock(&topic->lock);
    pthread_join(thread, NULL);
    await(ends(inbox) == 1);
    mr_destination_unpin(topic);
}
END_TEST

void add_routing_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "routing");
    add_in_both_modes(tests, overlapping_patterns_deliver_once_from_old_and_new_destinations);
    add_in_both_modes(tests, a_new_queue_goes_to_the_oldest_exclusive_wildcard_consumer);
    add_in_both_modes(tests, subscribers_share_one_payload_that_is_charged_once);
    add_in_both_modes(tests, a_virtual_topics_queue_collects_across_a_restart);
    add_in_both_modes(tests, a_temporary_queue_is_read_only_by_its_owner_and_goes_with_it);
    add_in_both_modes(tests, only_idle_empty_undeclared_destinations_are_swept);
    add_in_both_modes(tests, a_durable_subscription_keeps_send_order_until_its_selector_changes);
    add_in_both_modes(tests, an_acknowledgement_wakes_few_of_a_wildcards_queues);
    add_in_both_modes(tests, credit_passes_over_queues_that_have_nothing_for_the_consumer);
    add_in_both_modes(tests,
                      a_queue_on_a_blocked_pool_keeps_no_credit_from_those_that_do_not_need_it);
    add_in_both_modes(tests, indexed_selectors_and_others_each_get_what_they_match_in_order);
    add_in_both_modes(tests, a_full_subscriber_holds_up_only_what_its_selector_matches);
    add_in_both_modes(tests, a_flush_waits_for_what_its_topic_is_passing_on);
}
