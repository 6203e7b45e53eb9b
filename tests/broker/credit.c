/* Send credit, from a pool of 2 MiB. */
#include "broker/rig.h"

enum {
    MIB = 1 << 20,
    POOL = 2 * MIB,
    LARGE = 3 * MIB
};

static void start_small(int mode)
{
    set_broker("memoryLimit", "16MiB");
    set_destination("queue.q", "memoryLimit", "10KiB");
    start(mode);
}

static uint64_t ask_for(struct probe *probe, const char *to, size_t needed)
{
    struct mr_credit_request credit = {{0, POOL, needed}, mr_text_of(to), false};
    return post(probe, request_of(CREDIT, .credit = &credit));
}

static uint64_t granted(struct probe *probe, const char *to, size_t needed)
{
    assert_ok(answer(probe, ask_for(probe, to, needed)));
    return credit_of(probe).limit;
}

/* Leaves Q full, and the whole pool's worth of another client's sends waiting for it. */
static struct probe *crowd_the_broker(void)
{
    struct probe *probe = connect_probe();
    put(probe, Q, "0", .padding = 20000);
    post(probe, sending(Q, "1", .padding = POOL));
    return probe;
}

START_TEST(all_loans_together_stay_within_the_pool)
{
    start_small(_i);
    uint64_t total = 0;
    for (int i = 0; i < 50; i++)
        total += granted(connect_probe(), NULL, 0);
    ck_assert_uint_gt(total, POOL - 100);
    ck_assert_uint_le(total, POOL);
}
END_TEST

START_TEST(a_loan_ends_with_the_next_request_with_its_connection_or_in_time)
{
    start_small(_i);
    struct probe *first = connect_probe(), *second = connect_probe(), *third = connect_probe();
    ck_assert_uint_eq(granted(first, NULL, 0), POOL / 4);
    ck_assert_uint_eq(granted(first, NULL, 0), POOL / 4);
    ck_assert_uint_eq(granted(second, NULL, 0), (POOL - POOL / 4) / 4);
    close_probe(first);
    ck_assert_uint_eq(granted(second, NULL, 0), POOL / 4);
    advance((int64_t)2 * MR_CREDIT_LEASE);
    ck_assert_uint_eq(granted(third, NULL, 0), POOL / 4);
    ck_assert_uint_eq(credit_of(third).standing, POOL / 8 / 2);
}
END_TEST

START_TEST(a_request_for_a_full_queue_waits_as_its_send_would)
{
    start_small(_i);
    struct probe *other = crowd_the_broker(), *probe = connect_probe();
    uint64_t token = ask_for(probe, Q, 1000);
    ck_assert(is_paused(probe, false) && !is_answered(probe, token));
    consume_numbers(subscribe(other, 1, Q), 0, 2, 1);
    assert_ok(answer(probe, token));
    ck_assert_uint_eq(credit_of(probe).limit, 1000);
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_request_that_waits_ends_at_send_timeout_or_with_its_connection)
{
    start_small(_i);
    crowd_the_broker();
    struct probe *patient = connect_probe(), *leaving = connect_probe();
    uint64_t token = ask_for(patient, Q, 1000);
    ask_for(leaving, Q, 1000);
    assert_ok(ask(leaving, request_of(DISCONNECT, .token = 0)));
    advance(30000);
    assert_status(answer(patient, token), MR_EFULL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "/queue/q has no room"));
}
END_TEST

START_TEST(sends_that_wait_for_one_queue_take_no_credit_from_another)
{
    start_small(_i);
    crowd_the_broker();
    struct probe *probe = connect_probe();
    ck_assert_uint_eq(granted(probe, NULL, 0), 0);
    ck_assert_uint_eq(granted(probe, "/queue/healthy", 1000), POOL / 4);
    ck_assert_uint_ge(granted(probe, "/queue/no.*.wildcard", 1000), 1000);
}
END_TEST

START_TEST(sends_that_the_pool_cannot_cover_take_turns)
{
    start_small(_i);
    struct probe *first = connect_probe(), *second = connect_probe(), *third = connect_probe();
    ck_assert_uint_eq(granted(first, "/queue/a", LARGE), LARGE);
    uint64_t token = ask_for(second, "/queue/a", LARGE);
    housekeeping_tasks_run();
    ck_assert(!is_answered(second, token));
    ck_assert_uint_eq(granted(third, "/queue/a", 1000), 1000); /* a tiny one needs no turn */
    put(first, "/topic/unheard", "x", .padding = LARGE);
    assert_ok(answer(second, token));

    token = ask_for(third, "/queue/a", LARGE);
    housekeeping_tasks_run();
    ck_assert(!is_answered(third, token));
    advance(MR_CREDIT_LEASE); /* the second never sends */
    assert_ok(answer(third, token));
}
END_TEST

START_TEST(the_threads_of_one_connection_take_turns_too)
{
    start_small(_i);
    struct probe *probe = connect_probe();
    ck_assert_uint_eq(granted(probe, "/queue/a", LARGE), LARGE);
    uint64_t token = ask_for(probe, "/queue/b", LARGE);
    housekeeping_tasks_run();
    ck_assert(!is_answered(probe, token));
    put(probe, "/queue/a", "x", .padding = LARGE);
    assert_ok(answer(probe, token));
}
END_TEST

START_TEST(credit_for_a_send_that_never_comes_is_not_renewed)
{
    start_small(_i);
    struct probe *probe = connect_probe();
    ck_assert_uint_eq(granted(probe, "/queue/a", LARGE), LARGE);
    ck_assert_uint_eq(granted(probe, NULL, 0), 0);
    advance(MR_CREDIT_LEASE);
    ck_assert_uint_eq(granted(probe, NULL, 0), POOL / 4);
}
END_TEST

void add_credit_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "credit");
    add_in_both_modes(tests, all_loans_together_stay_within_the_pool);
    add_in_both_modes(tests, a_loan_ends_with_the_next_request_with_its_connection_or_in_time);
    add_in_both_modes(tests, a_request_for_a_full_queue_waits_as_its_send_would);
    add_in_both_modes(tests, a_request_that_waits_ends_at_send_timeout_or_with_its_connection);
    add_in_both_modes(tests, sends_that_wait_for_one_queue_take_no_credit_from_another);
    add_in_both_modes(tests, sends_that_the_pool_cannot_cover_take_turns);
    add_in_both_modes(tests, the_threads_of_one_connection_take_turns_too);
    add_in_both_modes(tests, credit_for_a_send_that_never_comes_is_not_renewed);
}
