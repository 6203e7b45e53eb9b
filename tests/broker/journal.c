/* A write that the store keeps failing: what goes on without it, and what must wait for it. */
#include <millrace.h>

#include "broker/messages.h"
#include "broker/rig.h"

#define OTHER "/queue/other"

static bool is_purge(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_PURGE;
}

static bool is_drop(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_DROP;
}

static bool defines_q(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_DEFINE && strcmp(change->definition->destination, Q) == 0;
}

static bool adds_dead_letter(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD &&
           mr_payload_is(change->row.payload, MR_TRAIT_DEAD_LETTER);
}

static bool adds_poison(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD &&
           mr_text_starts(mr_payload_field(change->row.payload, MR_FIELD_BODY), MR_TEXT("poison"));
}

static _Atomic int64_t damaged_below;

static bool removes_damaged_row(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_REMOVE && change->old_key.serial < damaged_below;
}

static void mend(void)
{
    fail_changes(NULL);
    await(core_report().kept_writes == 0);
}

START_TEST(a_purge_that_fails_stops_nothing_else)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    put(probe, Q, "purged", .persistent = true);
    put(probe, OTHER, "purged", .persistent = true);
    fail_changes(is_purge);
    uint64_t purged;
    assert_status(mr_core_purge(core, Q, &purged), MR_ESTORE);

    put(probe, Q, "later", .persistent = true);
    assert_ok(mr_core_delete(core, OTHER));
    put(probe, OTHER, "sound", .persistent = true);
    subscribe(probe, 1, T, .durable_name = "d");
    ck_assert(core_report().store_failing);
    ck_assert_uint_eq(core_report().kept_writes, 1);

    mend();
    await(!core_report().store_failing);
    restart();
    expect(subscribe(connect_probe(), 10, Q), "later");
    expect(subscribe(connect_probe(), 10, OTHER), "sound");
}
END_TEST

START_TEST(a_send_that_fails_spares_the_rest_of_its_batch)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    fail_changes(adds_poison);
    hold_store(true);
    uint64_t tokens[50];
    for (int i = 0; i < 50; i++)
        tokens[i] = post(probe, sending(Q, i % 20 == 7 ? "poison" : "sound", .persistent = true));
    hold_store(false);
    for (int i = 0; i < 50; i++)
        assert_status(answer(probe, tokens[i]), i % 20 == 7 ? MR_ESTORE : MR_OK);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 47);
}
END_TEST

START_TEST(a_queue_that_fails_every_send_costs_few_tries_and_spares_others)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    fail_changes(adds_poison);
    hold_store(true);
    uint64_t last = 0;
    for (int i = 0; i < 200; i++) {
        post(probe, sending(Q, "poison", .persistent = true));
        last = post(probe, sending(OTHER, "sound", .persistent = true));
    }
    hold_store(false);
    assert_ok(answer(probe, last));
    ck_assert_uint_le(core_report().failed_commits, 30);
    restart();
    ck_assert_uint_eq(report_of(OTHER).depth, 200);
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(no_send_is_confirmed_to_a_queue_that_the_store_does_not_know)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    fail_changes(defines_q);
    assert_status(ask(probe, sending(Q, "refused", .persistent = true)), MR_ESTORE);
    assert_status(ask(probe, sending(Q, "refused", .persistent = true)), MR_ESTORE);
    put(probe, OTHER, "sound", .persistent = true);

    fail_changes(NULL);
    put(probe, Q, "kept", .persistent = true);
    restart();
    expect(subscribe(connect_probe(), 10, Q), "kept");
}
END_TEST

START_TEST(a_queue_is_not_stored_again_until_its_deletion_is)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    put(probe, Q, "deleted", .persistent = true);
    fail_changes(is_drop);
    assert_status(mr_core_delete(core, Q), MR_ESTORE);
    put(probe, OTHER, "sound", .persistent = true);
    subscribe(probe, 1, T, .durable_name = "d");
    assert_status(ask(probe, sending(Q, "refused", .persistent = true)), MR_ESTORE);

    fail_changes(NULL);
    put(probe, Q, "new", .persistent = true);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 1);
    expect(subscribe(connect_probe(), 10, Q), "new");
}
END_TEST

START_TEST(a_durable_subscription_that_cannot_be_deleted_holds_up_no_other)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    unsubscribe(subscribe(probe, 1, T, .durable_name = "stuck"), 0);
    fail_changes(is_drop);
    assert_status(ask(probe, request_of(DELETE_DURABLE, .name = "stuck")), MR_ESTORE);
    struct mr_subscribe_options again = {.destination = T, .durable_name = "stuck"};
    struct inbox *inbox;
    assert_status(try_subscribe(probe, again, &inbox), MR_ESTORE);
    subscribe(probe, 1, T, .durable_name = "other");
    mend();
}
END_TEST

START_TEST(a_removal_does_not_overtake_the_addition_of_its_row)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 1, Q), *dead = subscribe(probe, 1, DLQ);
    put(probe, Q, "rejected", .persistent = true);
    fail_changes(adds_dead_letter);
    assert_status(settle(inbox, next(inbox), MR_REJECTED), MR_ESTORE);
    assert_status(settle(dead, next(dead), MR_CONSUMED), MR_ESTORE);
    put(probe, Q, "sound", .persistent = true);
    assert_ok(settle(inbox, expect(inbox, "sound"), MR_CONSUMED));

    mend();
    restart();
    ck_assert_uint_eq(report_of(Q).depth + report_of(DLQ).depth, 0);
}
END_TEST

START_TEST(kept_writes_that_always_fail_do_not_starve_those_behind_them)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 0, 12);
    struct inbox *inbox = subscribe(probe, 12, Q);
    break_store(true);
    for (int i = 0; i < 12; i++) {
        struct mr_delivery delivery = next(inbox);
        if (i == 6)
            damaged_below = (int64_t)delivery.payload->sequence;
        assert_status(settle(inbox, delivery, MR_CONSUMED), MR_EFULL);
    }
    fail_changes(removes_damaged_row);
    break_store(false);
    await(core_report().kept_writes == 6);
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 6);
}
END_TEST

START_TEST(an_acknowledgement_that_nobody_awaits_is_committed_without_company)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "consumed", .persistent = true);
    struct inbox *inbox = subscribe(probe, 1, Q);
    uint64_t tag = expect(inbox, "consumed").tag;
    damaged_below = INT64_MAX;
    fail_changes(removes_damaged_row);
    assert_ok(tell(probe, settlement_of(inbox, tag, tag, MR_CONSUMED)));
    await(core_report().kept_writes == 1);
    mend();
    restart();
    ck_assert_uint_eq(report_of(Q).depth, 0);
}
END_TEST

START_TEST(a_move_that_the_store_fails_leaves_the_rest_in_their_places)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put_numbers(probe, (struct letter){.to = Q, .persistent = true}, 0, 700);
    put(probe, Q, "poison", .persistent = true);
    fail_changes(adds_poison);
    struct mr_job_request move = {MR_JOB_MOVE, .query.source.destination = Q, .to = OTHER,
                                  .limit = UINT64_MAX};
    struct mr_job_report job;
    assert_status(mr_core_run_job(core, &move, &job), MR_ESTORE);
    ck_assert_uint_gt(job.done, 0);
    ck_assert_uint_eq(report_of(OTHER).depth, job.done);
    ck_assert_uint_eq(report_of(Q).depth, 701 - job.done);
    ck_assert_uint_eq(report_of(Q).in_flight, 0);

    mend();
    consume_numbers(subscribe(probe, 10, OTHER), 0, (int)job.done, 1);
    struct inbox *rest = subscribe(probe, 10, Q);
    consume_numbers(rest, (int)job.done, 700, 1);
    expect(rest, "poison");
}
END_TEST

START_TEST(a_huge_send_keeps_its_place_in_its_queue_or_is_refused_whole)
{
    enum {
        PADDING = 5 << 20
    };
    start_with_store(_i);
    struct probe *probe = connect_probe(), *other = connect_probe();
    put(probe, Q, "first", .persistent = true);
    fail_changes(adds_poison);
    assert_status(ask(probe, sending(Q, "poison", .padding = PADDING, .persistent = true)),
                  MR_ESTORE);
    hold_store(true);
    uint64_t huge = post(probe, sending(Q, "huge", .padding = PADDING, .persistent = true));
    uint64_t small = post(other, sending(Q, "last", .persistent = true));
    hold_store(false);
    expect(subscribe(other, 10, Q), "first huge last");
    assert_ok(answer(probe, huge));
    assert_ok(answer(other, small));
    restart();
    expect(subscribe(connect_probe(), 10, Q), "first huge last");
}
END_TEST

void add_journal_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "journal");
    add_in_both_modes(tests, a_huge_send_keeps_its_place_in_its_queue_or_is_refused_whole);
    add_in_both_modes(tests, a_move_that_the_store_fails_leaves_the_rest_in_their_places);
    add_in_both_modes(tests, a_purge_that_fails_stops_nothing_else);
    add_in_both_modes(tests, a_send_that_fails_spares_the_rest_of_its_batch);
    add_in_both_modes(tests, a_queue_that_fails_every_send_costs_few_tries_and_spares_others);
    add_in_both_modes(tests, no_send_is_confirmed_to_a_queue_that_the_store_does_not_know);
    add_in_both_modes(tests, a_queue_is_not_stored_again_until_its_deletion_is);
    add_in_both_modes(tests, a_durable_subscription_that_cannot_be_deleted_holds_up_no_other);
    add_in_both_modes(tests, a_removal_does_not_overtake_the_addition_of_its_row);
    add_in_both_modes(tests, an_acknowledgement_that_nobody_awaits_is_committed_without_company);
    tcase_add_test(tests, kept_writes_that_always_fail_do_not_starve_those_behind_them);
}
