/* Backlogs that nobody reads give their memory to a consumer of another queue. */
#include "broker/queue/queue.h"
#include "broker/rig.h"
#include "broker/state.h"

#define IN "/queue/in"

enum {
    UNREAD = 100,
    WANTED = 40,
    PADDING = 20 << 10 /* the unread ones do not all fit in the limit, and the wanted ones do */
};

/* Leaves IN with paged messages. */
static struct probe *begin(int optimized)
{
    set_broker("memoryLimit", "2MiB");
    set_everywhere("memoryLimit", "2MiB");
    start_with_store(optimized);
    put_numbers(connect_probe(), (struct letter){.to = IN, .padding = PADDING, .persistent = true},
                0, WANTED);
    restart();
    return connect_probe();
}

/* Takes all of IN, and acknowledges it in a transaction, which keeps it in memory. */
static void take_all(void)
{
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, IN);
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    for (int i = 0; i < WANTED; i++) {
        await(passing_time(unread(inbox) > 0));
        uint64_t tag = next(inbox).tag;
        struct mr_request settlement = settlement_of(inbox, tag, tag, MR_CONSUMED);
        settlement.transaction = 1;
        assert_ok(ask(probe, settlement));
    }
    assert_ok(ask(probe, request_of(COMMIT, .transaction = 1)));
}

START_TEST(a_queue_gives_way_and_loses_nothing)
{
    struct probe *probe = begin(_i % 2);
    put_numbers(probe, (struct letter){.to = Q, .padding = PADDING, .persistent = _i / 2}, 0,
                UNREAD);
    take_all();
    ck_assert_uint_eq(report_of(Q).depth, UNREAD);
    consume_numbers(subscribe(probe, 10, Q), 0, UNREAD, 1);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(so_does_an_absent_durable_subscriber)
{
    struct probe *probe = begin(_i), *absentee = connect_probe(.client_id = "c");
    subscribe(absentee, 1, T, .durable_name = "d");
    close_probe(absentee);
    put_numbers(probe, (struct letter){.to = T, .padding = PADDING}, 0, UNREAD);
    take_all();
    consume_numbers(subscribe(connect_probe(.client_id = "c"), 10, T, .durable_name = "d"), 0,
                    UNREAD, 1);
}
END_TEST

START_TEST(so_do_scheduled_messages)
{
    struct probe *probe = begin(_i);
    put_numbers(probe,
                (struct letter){
                    .to = Q, .padding = PADDING, .properties = "AMQ_SCHEDULED_DELAY=36000000000"},
                0, UNREAD);
    take_all();
    advance(36000000000);
    consume_numbers(subscribe(probe, 10, Q), 0, UNREAD, 1);
}
END_TEST

START_TEST(so_do_messages_that_transactions_have_sent)
{
    struct probe *probe = begin(_i);
    for (int i = 0; i < UNREAD; i++) {
        assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
        put_numbers(probe, (struct letter){.to = Q, .padding = PADDING, .transaction = 1}, i,
                    i + 1);
        assert_ok(ask(probe, request_of(COMMIT, .transaction = 1)));
    }
    take_all();
    consume_numbers(subscribe(probe, 10, Q), 0, UNREAD, 1);
}
END_TEST

/* Whoever waits for room asks again and again. */
static bool asking_for_room(bool is_over)
{
    if (!is_over)
        mr_reclaim_room_for(&core->shared, core->shared.memory.limit);
    return is_over;
}

START_TEST(a_huge_body_is_stored_in_parts)
{
    set_broker("memoryLimit", "32MiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "huge", .padding = 8 << 20);
    long before = parts_uploaded();
    await(asking_for_room(report_of(Q).paged == 1));
    ck_assert_int_ge(parts_uploaded() - before, 8);
    struct mr_delivery delivery = expect(subscribe(probe, 1, Q), "huge");
    ck_assert_uint_gt(mr_payload_field(delivery.payload, MR_FIELD_BODY).size, 8 << 20);
}
END_TEST

START_TEST(even_the_only_scheduled_message_leaves_memory_until_it_is_due)
{
    struct probe *probe = begin(_i);
    put(probe, Q, "only", .padding = 1 << 20, .properties = "AMQ_SCHEDULED_DELAY=60000");
    await(asking_for_room(report_of(Q).memory_used == 0));
    advance(60000);
    expect(subscribe(probe, 1, Q), "only");
}
END_TEST

START_TEST(what_is_consumed_while_the_store_fails_to_take_it_never_returns)
{
    struct probe *probe = begin(_i);
    put_numbers(probe, (struct letter){.to = Q, .padding = PADDING}, 0, WANTED);
    break_store(true);
    await(asking_for_room(core->shared.journal.kept_count > 0));
    ck_assert_uint_eq(report_of(Q).paged, 0);
    struct inbox *inbox = subscribe(probe, WANTED, Q);
    await(unread(inbox) == WANTED);
    assert_ok(tell(probe, settlement_of(inbox, 1, WANTED, MR_CONSUMED)));
    break_store(false);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

void add_reclaim_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "reclaiming");
    tcase_add_loop_test(tests, a_queue_gives_way_and_loses_nothing, 0, 4);
    add_in_both_modes(tests, so_does_an_absent_durable_subscriber);
    add_in_both_modes(tests, so_do_scheduled_messages);
    add_in_both_modes(tests, so_do_messages_that_transactions_have_sent);
    add_in_both_modes(tests, a_huge_body_is_stored_in_parts);
    add_in_both_modes(tests, even_the_only_scheduled_message_leaves_memory_until_it_is_due);
    add_in_both_modes(tests, what_is_consumed_while_the_store_fails_to_take_it_never_returns);
}
