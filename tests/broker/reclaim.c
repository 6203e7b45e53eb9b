/* Backlogs that nobody reads give their memory to a consumer of another queue. */
#include "broker/rig.h"

#define IN "/queue/in"

enum {
    UNREAD = 100,
    WANTED = 40,
    PADDING = 20 << 10, /* the unread ones do not all fit in the limit, and the wanted ones do */
    RETRY_MS = 50,
    HOUR_MS = 3600000
};

static bool passing_time(bool is_over)
{
    if (!is_over)
        advance(RETRY_MS);
    return is_over;
}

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
    put_numbers(
        probe,
        (struct letter){.to = Q, .padding = PADDING, .properties = "AMQ_SCHEDULED_DELAY=3600000"},
        0, UNREAD);
    take_all();
    advance(HOUR_MS);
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

void add_reclaim_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "reclaiming");
    tcase_add_loop_test(tests, a_queue_gives_way_and_loses_nothing, 0, 4);
    add_in_both_modes(tests, so_does_an_absent_durable_subscriber);
    add_in_both_modes(tests, so_do_scheduled_messages);
    add_in_both_modes(tests, so_do_messages_that_transactions_have_sent);
}
