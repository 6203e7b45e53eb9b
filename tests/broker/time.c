/* Retries, dead letters, locks, expiry and scheduling, on the injected clock. */
#include "broker/rig.h"

/* The delivery comes when the delay has passed, and not a millisecond sooner. */
static struct mr_delivery expect_after(struct inbox *inbox, int64_t delay, const char *body)
{
    advance(delay - 1);
    ck_assert_uint_eq(report_of(Q).delayed, 1);
    ck_assert_uint_eq(unread(inbox), 0);
    advance(1);
    return expect(inbox, body);
}

START_TEST(a_failure_is_retried_by_the_strategy_and_then_dead_lettered)
{
    set_everywhere("maximumRedeliveries", "3");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q), *dead = subscribe(probe, 1, DLQ);
    put(probe, Q, "bad", .persistent = true, .id = "mine");
    put(probe, Q, "good");
    assert_ok(settle(inbox, expect(inbox, "bad"), MR_FAILED));
    assert_ok(settle(inbox, expect(inbox, "good"), MR_CONSUMED));
    assert_ok(settle(inbox, expect_after(inbox, 5000, "bad"), MR_FAILED));
    assert_ok(settle(inbox, expect_after(inbox, 25000, "bad"), MR_FAILED));
    struct mr_delivery last = expect_after(inbox, 125000, "bad");
    ck_assert_uint_eq(last.count, 4);

    struct mr_request failure = settlement_of(inbox, last.tag, last.tag, MR_FAILED);
    failure.settlement.cause = "no such order";
    assert_ok(ask(probe, failure));
    struct mr_delivery letter = expect(dead, "bad");
    ck_assert_str_eq(property_of(letter, "dlqDeliveryFailureCause"),
                     "no such order; maximumRedeliveries was reached");
    ck_assert_str_eq(mr_delivery_original_destination(&letter).data, Q);
    ck_assert_str_eq(mr_payload_field(letter.payload, MR_FIELD_ID).data, "mine");
    restart();
    ck_assert_uint_eq(report_of(Q).depth + report_of(Q).delayed, 0);
    ck_assert_uint_eq(report_of(DLQ).depth, 1);
}
END_TEST

START_TEST(a_dead_letter_queue_never_feeds_itself_and_can_be_replayed)
{
    set_destination("queue.q", "deadLetterQueue", "/queue/dead");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q), *dead = subscribe(probe, 1, "/queue/dead");
    put(probe, Q, "x");
    assert_ok(settle(inbox, next(inbox), MR_REJECTED));
    assert_ok(settle(dead, next(dead), MR_REJECTED));
    ck_assert_uint_eq(report_of("/queue/dead").delayed, 1);
    ck_assert_ptr_null(report_of(DLQ).name);
    unsubscribe(dead, 0);
    advance(60000);
    await(report_of("/queue/dead").depth == 1);

    uint64_t moved;
    assert_ok(mr_core_retry_dead_letters(core, "/queue/dead", 10, &moved));
    ck_assert_uint_eq(moved, 1);
    ck_assert_str_eq(property_of(expect(inbox, "x"), "dlqDeliveryFailureCause"), "(none)");
}
END_TEST

START_TEST(a_replay_takes_nothing_but_the_dead_letters_that_it_moves)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q), *subscriber = subscribe(probe, 1, T);
    put_numbers(probe, (struct letter){.to = DLQ, .persistent = true}, 0, 600);
    put(probe, T, "stays", .persistent = true);
    assert_ok(settle(subscriber, next(subscriber), MR_REJECTED));
    unsubscribe(subscriber, 0);
    put(probe, Q, "moves", .persistent = true);
    assert_ok(settle(inbox, next(inbox), MR_REJECTED));
    put(probe, DLQ, "forged", .properties = "dlqDeliveryFailureCause=none");

    uint64_t moved;
    assert_ok(mr_core_retry_dead_letters(core, DLQ, 10, &moved));
    ck_assert_uint_eq(moved, 1);
    expect(inbox, "moves");
    struct mr_destination_counts counts = report_of(DLQ).counts;
    ck_assert_uint_eq(counts.delivered_inline + counts.delivered_pooled, 0);
    struct inbox *rest = subscribe(probe, 10, DLQ);
    consume_numbers(rest, 0, 600, 1);
    expect(rest, "stays forged");
}
END_TEST

START_TEST(maximum_deliveries_stops_a_message_that_kills_its_consumers)
{
    set_everywhere("maximumDeliveries", "2");
    start(_i);
    put(connect_probe(), Q, "poison");
    for (int i = 0; i < 2; i++) {
        struct probe *victim = connect_probe();
        expect(subscribe(victim, 1, Q), "poison");
        close_probe(victim);
    }
    ck_assert_ptr_nonnull(
        strstr(property_of(next(subscribe(connect_probe(), 1, DLQ)), "dlqDeliveryFailureCause"),
               "maximumDeliveries"));
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_lapsed_lock_passes_the_message_to_another_consumer)
{
    set_everywhere("lockDuration", "10s");
    set_everywhere("redeliveryStrategy", "fixed");
    set_everywhere("redeliveryDelay", "0");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *slow = subscribe(probe, 10, Q, .priority = 1), *other = subscribe(probe, 10, Q);
    put(probe, Q, "extended");
    put(probe, Q, "lapses");
    struct mr_delivery extended = next(slow), lapses = next(slow);
    advance(9000);
    assert_ok(settle(slow, extended, MR_EXTENDED));
    advance(1000);

    struct mr_delivery again = expect(other, "lapses");
    assert_status(settle(slow, lapses, MR_CONSUMED), MR_ESTALE);
    assert_ok(settle(other, again, MR_CONSUMED));
    advance(9000);
    expect(other, "extended");
    unsubscribe(other, 0);
    expect(slow, "extended"); /* there is nobody else now */
}
END_TEST

START_TEST(a_consumer_that_acknowledges_nothing_cannot_ask_for_a_lock)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox;
    struct mr_subscribe_options options = {
        .destination = Q, .lock_duration = 1000, .auto_settle = true};
    assert_status(try_subscribe(probe, options, &inbox), MR_EINVAL);
    options =
        (struct mr_subscribe_options){.destination = Q, .lock_duration = 1000, .browse = true};
    assert_status(try_subscribe(probe, options, &inbox), MR_EINVAL);
}
END_TEST

START_TEST(messages_expire_with_no_consumer_and_only_persistent_ones_are_kept)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "later", .expires = clock_now() + 9000);
    put(probe, Q, "dropped", .expires = clock_now() + 1000);
    put(probe, Q, "buried", .expires = clock_now() + 2000, .persistent = true);
    advance(2000);
    ck_assert_int_eq(expect(subscribe(probe, 5, DLQ), "buried").payload->envelope.expires, 0);
    ck_assert_uint_eq(report_of(Q).counts.expired, 2);
    expect(subscribe(probe, 5, Q), "later");
}
END_TEST

START_TEST(paged_messages_expire_with_no_consumer)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct letter lasting = {.to = Q, .persistent = true}, soon = {.to = Q}, later = lasting;
    soon.expires = clock_now() + 10000;
    later.expires = clock_now() + 60000;
    put_numbers(probe, lasting, 0, 2500);
    put_numbers(probe, later, 0, 600);
    put_numbers(probe, soon, 0, 1000);
    put_numbers(probe, lasting, 2500, 2600);
    long read = rows_read();
    advance(10000);
    await(report_of(Q).counts.expired == 1000);
    ck_assert_uint_eq(report_of(Q).depth, 3200);
    ck_assert_int_le(rows_read() - read, 1000); /* the last may have stayed in memory */

    restart_when_idle();
    advance(50000);
    await(report_of(Q).counts.expired == 600);
    probe = connect_probe();
    consume_numbers(subscribe(probe, 100, DLQ), 0, 600, 1);
    consume_numbers(subscribe(probe, 100, Q), 0, 2600, 1);
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_schedule_repeats_across_a_restart)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 5, Q);
    put(probe, Q, "tick", .persistent = true,
        .properties =
            "AMQ_SCHEDULED_DELAY=3600000 AMQ_SCHEDULED_PERIOD=60000 AMQ_SCHEDULED_REPEAT=1");
    struct mr_delivery first = expect_after(inbox, 3600000, "tick");
    ck_assert_str_eq(property_of(first, "AMQ_SCHEDULED_DELAY"), "(none)");
    assert_ok(settle(inbox, first, MR_CONSUMED));

    restart();
    expect_after(subscribe(connect_probe(), 5, Q), 60000, "tick");
    ck_assert_uint_eq(report_of(Q).delayed, 0);
    assert_status(ask(connect_probe(), sending(Q, "x", .properties = "AMQ_SCHEDULED_CRON=*")),
                  MR_EINVAL);
    assert_status(ask(connect_probe(), sending(Q, "x", .properties = "AMQ_SCHEDULED_DELAY=soon")),
                  MR_EINVAL);
}
END_TEST

START_TEST(repeats_wait_for_room_while_a_consumer_holds_the_earlier_ones)
{
    set_everywhere("memoryLimit", "20KiB");
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 100, Q);
    put(probe, Q, "tick", .padding = 8000,
        .properties = "AMQ_SCHEDULED_DELAY=1000 AMQ_SCHEDULED_PERIOD=1000 AMQ_SCHEDULED_REPEAT=50");
    struct mr_delivery first = expect_after(inbox, 1000, "tick");
    for (int i = 0; i < 5; i++) {
        advance(1000);
        tasks_run("default");
    }
    ck_assert_uint_eq(unread(inbox), 0);
    assert_ok(settle(inbox, first, MR_CONSUMED));
    advance(1000);
    expect(inbox, "tick");
}
END_TEST

START_TEST(a_scheduled_topic_message_goes_to_those_who_subscribe_by_then)
{
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, T, "x", .properties = "AMQ_SCHEDULED_DELAY=1000");
    struct inbox *inbox = subscribe(probe, 5, T);
    advance(1000);
    expect(inbox, "x");
}
END_TEST

START_TEST(delayed_messages_page_and_come_back_in_due_order)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .properties = "AMQ_SCHEDULED_DELAY=2000"}, 1000,
                2000);
    put_numbers(probe, (struct letter){.to = Q, .properties = "AMQ_SCHEDULED_DELAY=1000"}, 0, 1000);
    await(report_of(Q).memory_used <= 20 << 10);
    struct inbox *inbox = subscribe(probe, 100, Q);
    advance(1000);
    consume_numbers(inbox, 0, 1000, 1);
    ck_assert_uint_eq(report_of(Q).delayed, 1000);
    advance(1000);
    consume_numbers(inbox, 1000, 2000, 1);
}
END_TEST

static const int64_t HOUR = 3600000;

static void step_wall_clock(int64_t by)
{
    mr_timers_set_skew(mr_core_timers(core), by);
    advance(0);
}

START_TEST(a_step_of_the_wall_clock_moves_no_lock_and_no_delay)
{
    set_everywhere("lockDuration", "10s");
    start(0);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 10, Q);
    put(probe, Q, "retried");
    put(probe, Q, "locked");
    put(probe, Q, "scheduled", .properties = "AMQ_SCHEDULED_DELAY=7000");
    assert_ok(settle(inbox, expect(inbox, "retried"), MR_FAILED));
    struct mr_delivery locked = expect(inbox, "locked");

    step_wall_clock(_i ? HOUR : -HOUR);
    put(probe, Q, "soon", .properties = "AMQ_SCHEDULED_DELAY=1000");
    advance(1000);
    expect(inbox, "soon");
    ck_assert_uint_eq(report_of(Q).delayed, 2);
    advance(4000);
    expect(inbox, "retried");
    expect_after(inbox, 2000, "scheduled");
    assert_ok(settle(inbox, locked, MR_CONSUMED));
}
END_TEST

START_TEST(timestamps_expiry_and_stored_due_times_follow_the_wall_clock)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "expires", .expires = clock_now() + HOUR / 2);
    step_wall_clock(HOUR);
    put(probe, Q, "stamped");
    ck_assert_int_eq(expect(subscribe(probe, 10, Q), "stamped").payload->envelope.timestamp,
                     clock_now() + HOUR);
    put(probe, Q, "stored", .persistent = true, .properties = "AMQ_SCHEDULED_DELAY=5000");

    restart();
    advance(HOUR); /* to where the wall clock stood */
    expect_after(subscribe(connect_probe(), 10, Q), 5000, "stored");
}
END_TEST

void add_time_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "time");
    add_in_both_modes(tests, a_failure_is_retried_by_the_strategy_and_then_dead_lettered);
    add_in_both_modes(tests, a_dead_letter_queue_never_feeds_itself_and_can_be_replayed);
    add_in_both_modes(tests, a_replay_takes_nothing_but_the_dead_letters_that_it_moves);
    add_in_both_modes(tests, maximum_deliveries_stops_a_message_that_kills_its_consumers);
    add_in_both_modes(tests, a_lapsed_lock_passes_the_message_to_another_consumer);
    add_in_both_modes(tests, a_consumer_that_acknowledges_nothing_cannot_ask_for_a_lock);
    add_in_both_modes(tests, messages_expire_with_no_consumer_and_only_persistent_ones_are_kept);
    add_in_both_modes(tests, paged_messages_expire_with_no_consumer);
    add_in_both_modes(tests, a_schedule_repeats_across_a_restart);
    add_in_both_modes(tests, repeats_wait_for_room_while_a_consumer_holds_the_earlier_ones);
    add_in_both_modes(tests, a_scheduled_topic_message_goes_to_those_who_subscribe_by_then);
    add_in_both_modes(tests, delayed_messages_page_and_come_back_in_due_order);
    tcase_add_loop_test(tests, a_step_of_the_wall_clock_moves_no_lock_and_no_delay, 0, 2);
    add_in_both_modes(tests, timestamps_expiry_and_stored_due_times_follow_the_wall_clock);
}
