/* What a producer meets when a queue or the broker is full. */
#include <limits.h>
#include <stdio.h>

#include "broker/rig.h"

enum {
    BIG = 6000
};

START_TEST(a_send_waits_for_room_while_its_connection_goes_on)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 50000); /* an empty queue takes anything */
    uint64_t first = post(probe, sending(Q, "1", .padding = BIG)),
             second = post(probe, sending(Q, "2"));
    put(probe, "/queue/healthy", "x");
    ck_assert(is_paused(probe, false) && !is_paused(probe, true));
    ck_assert(!is_answered(probe, first) && !is_answered(probe, second));
    ck_assert_uint_eq(report_of(Q).blocked_producers, 1);

    consume_numbers(subscribe(probe, 1, Q), 0, 3, 1);
    assert_ok(answer(probe, first));
    assert_ok(answer(probe, second));
    await(!is_paused(probe, false));
}
END_TEST

START_TEST(a_wait_ends_after_send_timeout_with_the_name_of_the_limit)
{
    set_everywhere("memoryLimit", "10KiB");
    set_broker("maxWaitingSize", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = BIG);
    uint64_t first = post(probe, sending(Q, "1", .padding = BIG));
    post(probe, sending(Q, "2", .padding = BIG));
    ck_assert(is_paused(probe, true));
    uint64_t goodbye = post(probe, request_of(DISCONNECT, .token = 0));
    ck_assert(!is_answered(probe, goodbye));

    advance(30000);
    assert_status(answer(probe, first), MR_EFULL);
    ck_assert_str_eq(mr_last_error(), "/queue/q has no room: it has reached its memoryLimit (10240 "
                                      "bytes), and sendTimeout has passed");
    assert_ok(answer(probe, goodbye));
    ck_assert(!is_paused(probe, true));
    ck_assert_uint_eq(report_of(Q).counts.send_timeouts, 2);
}
END_TEST

static int mebibytes_sent_before_the_link_pauses(int mode, const char *limit, bool asks)
{
    enum {
        MIB = 1 << 20
    };
    set_everywhere("memoryLimit", "10KiB");
    set_broker("memoryLimit", limit);
    set_broker("maxFrameSize", "2MiB");
    start(mode);
    struct probe *probe = connect_probe(.obeys_pauses = true);
    subscribe(probe, 1, "/queue/other");
    if (asks)
        assert_ok(ask(
            probe, request_of(CREDIT, .credit = &(struct mr_credit_request){.persistent = false})));
    int sent = 0;
    for (; sent < 100 && !is_paused(probe, true); sent++)
        post(probe, sending(Q, "x", .padding = MIB));
    return sent;
}

START_TEST(a_client_that_breaks_its_word_to_obey_pauses_is_stopped)
{
    int sent = mebibytes_sent_before_the_link_pauses(_i, "1GiB", false);
    ck_assert_int_eq(sent, 1 + 4 + 2 * 2 + 64); /* one is in the queue */
}
END_TEST

START_TEST(a_client_without_credit_is_stopped_at_a_quarter_of_the_limit)
{
    int sent = mebibytes_sent_before_the_link_pauses(_i, "256MiB", false);
    ck_assert_int_eq(sent, 1 + 256 / 4);
}
END_TEST

START_TEST(a_client_that_ignores_its_credit_is_stopped_at_three_eighths_of_the_limit)
{
    int sent = mebibytes_sent_before_the_link_pauses(_i, "128MiB", true);
    ck_assert_int_eq(sent, 1 + 128 / 8 * 3);
}
END_TEST

START_TEST(unread_queues_leave_a_healthy_one_room)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *hog = connect_probe(), *probe = connect_probe();
    while (!is_paused(hog, false))
        post(hog, sending("/queue/unread", "x", .padding = BIG));
    put_numbers(probe, (struct letter){.to = Q}, 0, 50);
    consume_numbers(subscribe(probe, 10, Q), 0, 50, 1);
    ck_assert_uint_le(core_report().memory_used, 1 << 20);

    uint64_t purged;
    assert_ok(mr_core_purge(core, "/queue/unread", &purged));
    await(!is_paused(hog, false));
}
END_TEST

START_TEST(a_relay_has_room_when_producers_have_taken_the_reserve)
{
    enum {
        LARGE = 500000
    };
    set_broker("memoryLimit", "4MiB");
    start(_i);
    struct probe *producer = connect_probe(), *relay = connect_probe();
    char name[32];
    for (int i = 0; !is_paused(producer, false); i++) {
        snprintf(name, sizeof name, "/queue/in.%d", i);
        post(producer, sending(name, "x", .padding = LARGE));
    }
    struct inbox *sink = subscribe(connect_probe(), 1, Q);
    next(subscribe(relay, 1, "/queue/in.0"));
    subscribe(producer, 1, "/queue/idle");
    uint64_t token = post(producer, sending(Q, "not relayed", .padding = LARGE));
    put(relay, Q, "relayed", .padding = LARGE);
    expect(sink, "relayed");
    ck_assert(!is_answered(producer, token));
}
END_TEST

START_TEST(a_message_behind_paged_ones_does_not_keep_the_room_that_they_need)
{
    set_broker("memoryLimit", "2MiB");
    start_with_store(_i);
    put(connect_probe(), Q, "0", .persistent = true);
    restart();
    fail_reads_from(0);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q);
    put(probe, Q, "1", .padding = 3 << 20);
    await(core_report().memory_used < 1 << 20);
    fail_reads_from(LONG_MAX);
    advance(5000);
    consume_numbers(inbox, 0, 2, 1);
}
END_TEST

START_TEST(a_send_that_has_no_memory_to_wait_in_is_refused)
{
    set_broker("memoryLimit", "16MiB");
    set_destination("queue.q", "memoryLimit", "10KiB");
    start(_i);
    struct probe *bystander = connect_probe(), *probe;
    put(bystander, Q, "0", .padding = BIG);
    uint64_t token;
    int count = 0;
    do {
        ck_assert_int_lt(++count, 2000);
        probe = connect_probe();
        token = post(probe, sending(Q, "x", .padding = 15000));
    } while (!is_answered(probe, token));
    assert_status(answer(probe, token), MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "no room for another send to wait"));
    ck_assert_int_gt(count, 1000);
    put(bystander, "/queue/healthy", "x");
}
END_TEST

START_TEST(sends_keep_their_order_however_they_name_a_queue)
{
    set_destination("queue.q", "memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = BIG);
    post(probe, sending("/queue/audit," Q, "1", .padding = BIG));
    post(probe, sending(Q, "2"));
    post(probe, sending("/queue/audit,/queue/third", "3"));
    uint64_t last = post(probe, sending("/queue/third", "4"));
    put(probe, "/queue/unrelated", "overtakes");
    ck_assert(!is_answered(probe, last));

    consume_numbers(subscribe(probe, 1, Q), 0, 3, 1);
    expect(subscribe(probe, 10, "/queue/audit"), "1 3");
    expect(subscribe(probe, 10, "/queue/third"), "3 4");
    await(!is_paused(probe, false));
}
END_TEST

START_TEST(no_send_overtakes_a_commit_that_waits_for_room)
{
    set_destination("queue.q", "memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = BIG);
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    put(probe, "/queue/other", "first", .transaction = 1);
    post(probe, sending(Q, "1", .padding = BIG, .transaction = 1));
    uint64_t commit = post(probe, request_of(COMMIT, .transaction = 1));
    post(probe, sending("/queue/other", "second"));

    consume_numbers(subscribe(probe, 1, Q), 0, 2, 1);
    assert_ok(answer(probe, commit));
    expect(subscribe(probe, 10, "/queue/other"), "first second");
}
END_TEST

START_TEST(a_broker_without_a_store_refuses_persistent_sends)
{
    start(_i);
    assert_status(ask(connect_probe(), sending(T, "x", .persistent = true)), MR_ESTORE);
}
END_TEST

enum {
    PRODUCERS = 40
};

static void block_producers(struct probe **producers, uint64_t *tokens, const char *to)
{
    for (int i = 0; i < PRODUCERS; i++) {
        producers[i] = connect_probe();
        tokens[i] = post(producers[i], sending(to, "x", .padding = BIG));
        ck_assert(is_paused(producers[i], false));
    }
}

/* Returns how many times a connection's lane ran meanwhile. */
static int64_t drain_blocked_producers(struct probe *probe, int messages)
{
    struct probe *producers[PRODUCERS];
    uint64_t tokens[PRODUCERS];
    block_producers(producers, tokens, Q);
    int64_t before = housekeeping_tasks_run();
    struct inbox *inbox = subscribe(probe, 1, Q);
    for (int i = 0; i < messages + PRODUCERS; i++) {
        assert_ok(settle(inbox, next(inbox), MR_CONSUMED));
        housekeeping_tasks_run(); /* lets each wake take effect, so that none merge */
    }
    for (int i = 0; i < PRODUCERS; i++)
        assert_ok(answer(producers[i], tokens[i]));
    return housekeeping_tasks_run() - before;
}

START_TEST(room_in_a_queue_wakes_only_who_can_use_it)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "x", .padding = BIG);
    ck_assert_int_le(drain_blocked_producers(probe, 1), (int64_t)4 * PRODUCERS);
}
END_TEST

START_TEST(room_in_the_broker_wakes_only_who_can_use_it)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "x", .padding = 100000);
    put(probe, "/queue/hog", "x", .padding = 900000);
    struct probe *producers[PRODUCERS];
    uint64_t tokens[PRODUCERS], purged;
    block_producers(producers, tokens, Q);

    int64_t before = housekeeping_tasks_run();
    struct inbox *inbox = subscribe(probe, 1, "/queue/healthy");
    for (int i = 0; i < 10; i++) {
        put(probe, "/queue/healthy", "x");
        assert_ok(settle(inbox, next(inbox), MR_CONSUMED));
    }
    ck_assert_int_lt(housekeeping_tasks_run() - before, PRODUCERS);

    assert_ok(mr_core_purge(core, "/queue/hog", &purged));
    for (int i = 0; i < PRODUCERS; i++)
        assert_ok(answer(producers[i], tokens[i]));
}
END_TEST

START_TEST(a_queue_that_comes_to_hold_little_takes_the_brokers_last_eighth)
{
    set_broker("memoryLimit", "1MiB");
    start(_i);
    struct probe *probe = connect_probe(), *producer = connect_probe();
    put(probe, Q, "large", .padding = 20000);
    put(probe, Q, "small");
    put(probe, "/queue/hog", "x", .padding = 950000);
    uint64_t token = post(producer, sending(Q, "x", .padding = BIG));
    ck_assert(is_paused(producer, false));
    housekeeping_tasks_run();
    struct inbox *inbox = subscribe(probe, 1, Q);
    assert_ok(settle(inbox, expect(inbox, "large"), MR_CONSUMED));
    assert_ok(answer(producer, token));
}
END_TEST

START_TEST(room_passes_over_producers_that_cannot_use_it)
{
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe(), *large = connect_probe(), *stuck = connect_probe(),
                 *small = connect_probe();
    put(probe, Q, "0", .padding = BIG);
    put(probe, Q, "1", .padding = 2000);
    put(probe, "/queue/full", "x", .padding = BIG);
    post(large, sending(Q, "large", .padding = 9000));
    housekeeping_tasks_run();
    post(stuck, sending(Q ",/queue/full", "stuck", .padding = BIG));
    housekeeping_tasks_run();
    uint64_t token = post(small, sending(Q, "small", .padding = BIG));
    housekeeping_tasks_run();

    struct inbox *inbox = subscribe(probe, 1, Q);
    assert_ok(settle(inbox, expect(inbox, "0"), MR_CONSUMED));
    assert_ok(answer(small, token));
    ck_assert(is_paused(large, false) && is_paused(stuck, false));
}
END_TEST

START_TEST(closed_connections_leave_a_bounded_amount_waiting)
{
    enum {
        KEPT = 4, /* the fourth passes the reserve of 1 MiB */
        SIZE = 300000
    };
    set_broker("memoryLimit", "4MiB");
    set_everywhere("memoryLimit", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    for (uint64_t round = 1; round <= 2; round++) { /* the second needs the first's room back */
        put(probe, Q, "0", .padding = SIZE);
        for (int i = 1; i <= KEPT + 3; i++) {
            char body[] = {(char)('0' + i), '\0'};
            struct probe *brief = connect_probe(.obeys_pauses = true);
            ck_assert_int_eq(tell(brief, sending(Q, body, .padding = SIZE)),
                             i <= KEPT ? MR_OK : MR_EFULL);
            put(brief, T, "healthy");
            close_probe(brief);
            housekeeping_tasks_run(); /* a send takes its place in line on one of those threads */
        }
        ck_assert_uint_eq(core_report().memory_waiting / SIZE, KEPT);
        ck_assert_uint_eq(core_report().refused_by_limit, 3 * round);

        struct inbox *inbox = subscribe(probe, 1, Q);
        consume_numbers(inbox, 0, KEPT + 1, 1);
        await(core_report().memory_waiting == 0 && report_of(Q).blocked_producers == 0);
        ck_assert_uint_eq(unread(inbox), 0);
        unsubscribe(inbox, 0);
    }
}
END_TEST

START_TEST(large_selectors_are_counted_and_have_a_share_of_memory)
{
    set_broker("memoryLimit", "8MiB");
    start(_i);
    struct mr_buffer text = {0};
    for (int i = 0; i < 1000; i++)
        mr_buffer_printf(&text, "%sa = %d", i ? " OR " : "", i);
    struct mr_subscribe_options options = {.destination = T, .prefetch = 1, .selector = text.data};
    struct probe *probe = connect_probe();
    struct inbox *inbox;
    mr_status status = MR_OK;
    for (int i = 0; i < 100 && status == MR_OK; i++)
        status = try_subscribe(probe, options, &inbox);
    mr_buffer_free(&text);
    assert_status(status, MR_ELIMIT);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "memoryLimit"));
    ck_assert_uint_gt(core_report().memory_used, 1 << 20);
    ck_assert_uint_lt(core_report().memory_used, 3 << 20);

    subscribe(connect_probe(), 1, T, .selector = "a = 1 AND b LIKE 'x%'");
    close_probe(probe);
    await(core_report().memory_used == 0);
}
END_TEST

START_TEST(a_flood_of_the_store_does_not_hold_back_a_lone_persistent_send)
{
    set_broker("memoryLimit", "16MiB");
    start_with_store(_i);
    struct probe *flooder = connect_probe(), *bystander = connect_probe();
    hold_store(true);
    while (!is_paused(flooder, false))
        post(flooder, sending("/queue/flood", "x", .padding = BIG, .persistent = true));
    uint64_t first = post(bystander, sending(Q, "0", .persistent = true));
    bool first_waits = is_paused(bystander, false);
    uint64_t second = post(bystander, sending(Q, "1", .persistent = true));
    bool second_waits = is_paused(bystander, false);
    hold_store(false);
    ck_assert(!first_waits && second_waits);
    assert_ok(answer(bystander, first));
    assert_ok(answer(bystander, second));
}
END_TEST

START_TEST(a_whole_window_of_repeated_sends_is_recognised)
{
    start(_i);
    for (int attempt = 0; attempt < 2; attempt++) {
        struct probe *probe = connect_probe(.resume_id = "resumed");
        for (int i = 0; i < 4000; i++) {
            char id[32];
            (void)snprintf(id, sizeof id, "ID:%d", i);
            put(probe, Q, "x", .id = id);
        }
        close_probe(probe);
    }
    ck_assert_uint_eq(report_of(Q).depth, 4000);
}
END_TEST

void add_flow_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "flow");
    add_in_both_modes(tests, a_send_waits_for_room_while_its_connection_goes_on);
    add_in_both_modes(tests, a_wait_ends_after_send_timeout_with_the_name_of_the_limit);
    add_in_both_modes(tests, a_client_that_breaks_its_word_to_obey_pauses_is_stopped);
    add_in_both_modes(tests, a_client_without_credit_is_stopped_at_a_quarter_of_the_limit);
    add_in_both_modes(tests,
                      a_client_that_ignores_its_credit_is_stopped_at_three_eighths_of_the_limit);
    add_in_both_modes(tests, unread_queues_leave_a_healthy_one_room);
    add_in_both_modes(tests, a_relay_has_room_when_producers_have_taken_the_reserve);
    add_in_both_modes(tests, a_message_behind_paged_ones_does_not_keep_the_room_that_they_need);
    add_in_both_modes(tests, a_send_that_has_no_memory_to_wait_in_is_refused);
    add_in_both_modes(tests, sends_keep_their_order_however_they_name_a_queue);
    add_in_both_modes(tests, no_send_overtakes_a_commit_that_waits_for_room);
    add_in_both_modes(tests, a_broker_without_a_store_refuses_persistent_sends);
    add_in_both_modes(tests, room_in_a_queue_wakes_only_who_can_use_it);
    add_in_both_modes(tests, room_in_the_broker_wakes_only_who_can_use_it);
    add_in_both_modes(tests, a_queue_that_comes_to_hold_little_takes_the_brokers_last_eighth);
    add_in_both_modes(tests, room_passes_over_producers_that_cannot_use_it);
    add_in_both_modes(tests, closed_connections_leave_a_bounded_amount_waiting);
    add_in_both_modes(tests, large_selectors_are_counted_and_have_a_share_of_memory);
    add_in_both_modes(tests, a_flood_of_the_store_does_not_hold_back_a_lone_persistent_send);
    add_in_both_modes(tests, a_whole_window_of_repeated_sends_is_recognised);
}
