/* Cron schedules, and listing and removing scheduled jobs by message. */
#include <stdio.h>
#include <stdlib.h>

#include "broker/registry/cron.h"
#include "broker/rig.h"

#define MANAGEMENT "/topic/ActiveMQ.Scheduler.Management"
#define REPLIES    "/temp-queue/jobs"
#define ACTION     "AMQ_SCHEDULER_ACTION="

enum {
    MINUTE = 60000
};

static int64_t utc(const char *text)
{
    struct tm time = {0};
    ck_assert_ptr_nonnull(strptime(text, "%Y-%m-%d %H:%M", &time));
    return (int64_t)timegm(&time) * 1000;
}

START_TEST(a_cron_entry_gives_its_next_minute_in_the_local_time_zone)
{
    /* The entry, and then two times in UTC. The zone is an hour ahead, or two from 30 March. */
    static const char *const cases[][3] = {
        {"* * * * *", "2025-01-01 10:00", "2025-01-01 10:01"},
        {"*/20 9-17 * * 1-5", "2025-01-03 16:40", "2025-01-06 08:00"},
        {" 5,10-30/15\t0 ? * * ", "2025-01-01 23:05", "2025-01-01 23:15"},
        {"0 0 13 * 7", "2025-01-06 00:00", "2025-01-11 23:00"},
        {"0 0 13 * 0", "2025-01-11 23:00", "2025-01-12 23:00"},
        {"0 0 29 2 *", "2025-01-01 00:00", "2028-02-28 23:00"},
        {"0 0 31 3 *", "2025-03-29 00:00", "2025-03-30 22:00"},
        {"30 2 * * *", "2025-03-29 12:00", "2025-03-31 00:30"},
    };
    static const char *const refused[] = {"",           "* * * *",     "* * * * * *", "60 * * * *",
                                          "* * 0 * *",  "5-1 * * * *", "*/0 * * * *", "1, * * * *",
                                          "0 0 31 4 *", "* * * * MON"};
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1); /* NOLINT(concurrency-mt-unsafe) */
    tzset();
    struct mr_cron cron;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_ok(mr_cron_parse(mr_text_of(cases[i][0]), &cron));
        ck_assert_msg(mr_cron_next(&cron, utc(cases[i][1])) == utc(cases[i][2]), "%s", cases[i][0]);
    }
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        assert_status(mr_cron_parse(mr_text_of(refused[i]), &cron), MR_EINVAL);
}
END_TEST

/* The message comes at that time and no sooner, and its job waits again. */
static void expect_at(struct inbox *inbox, int64_t time)
{
    advance(time - 1 - clock_now());
    tasks_run("queue.q");
    ck_assert_uint_eq(unread(inbox), 0);
    advance(1);
    assert_ok(settle(inbox, expect(inbox, "tick"), MR_CONSUMED));
    await(report_of(Q).delayed == 1 && report_of(Q).in_flight == 0);
}

START_TEST(each_time_of_a_cron_entry_starts_a_series_even_after_a_restart)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct inbox *inbox = subscribe(probe, 5, Q);
    int64_t minute = (clock_now() / MINUTE + 1) * MINUTE;
    put(probe, Q, "tick", .persistent = true,
        .properties = "AMQ_SCHEDULED_CRON=*\t*\t*\t*\t* AMQ_SCHEDULED_DELAY=500 "
                      "AMQ_SCHEDULED_PERIOD=100 AMQ_SCHEDULED_REPEAT=1");
    expect_at(inbox, minute + 500);
    expect_at(inbox, minute + 600);
    restart();
    inbox = subscribe(connect_probe(), 5, Q);
    expect_at(inbox, minute + MINUTE + 500);
    expect_at(inbox, minute + MINUTE + 600);
}
END_TEST

START_TEST(paged_jobs_are_listed_and_removed_by_id_or_by_time)
{
    set_everywhere("memoryLimit", "20KiB");
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct letter job = {.to = Q, .properties = "AMQ_SCHEDULED_DELAY=1000", .persistent = true};
    put_numbers(probe, job, 0, 600);
    put(probe, T, "600", .properties = "AMQ_SCHEDULED_DELAY=5000", .persistent = true);
    put(probe, Q, "ready", .persistent = true);
    struct inbox *replies = subscribe(probe, 1000, REPLIES, .auto_settle = true);
    uint64_t token =
        post(probe, sending(MANAGEMENT, "", .properties = ACTION "BROWSE", .reply_to = REPLIES));
    struct mr_delivery first = expect(replies, "0");
    assert_ok(settle(replies, first, MR_CONSUMED));
    consume_numbers(replies, 1, 601, 1);
    assert_ok(answer(probe, token));
    ck_assert_str_eq(mr_delivery_original_destination(&first).data, Q);

    char request[200];
    snprintf(request, sizeof request, ACTION "REMOVE scheduledJobId=%s",
             property_of(first, "scheduledJobId"));
    put(probe, MANAGEMENT, "", .properties = request);
    ck_assert_uint_eq(report_of(Q).delayed, 599);
    snprintf(request, sizeof request, ACTION "REMOVEALL ACTION_START_TIME=0 ACTION_END_TIME=%lld",
             (long long)clock_now() + 1000);
    put(probe, MANAGEMENT, "", .properties = request);
    restart();
    ck_assert_uint_eq(report_of(Q).delayed, 0);
    ck_assert_uint_eq(report_of(Q).depth, 1);
    ck_assert_uint_eq(report_of(T).delayed, 1);
}
END_TEST

START_TEST(a_job_is_removed_while_its_next_repeat_awaits_its_commit)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "tick", .id = "job", .persistent = true,
        .properties = "AMQ_SCHEDULED_DELAY=10 AMQ_SCHEDULED_PERIOD=10 AMQ_SCHEDULED_REPEAT=99");
    hold_store(true);
    advance(10);
    await(report_of(Q).depth == 1);
    uint64_t token =
        post(probe, sending(MANAGEMENT, "", .properties = ACTION "REMOVE scheduledJobId=job"));
    hold_store(false);
    assert_ok(answer(probe, token));
    ck_assert_uint_eq(report_of(Q).delayed, 0);
}
END_TEST

static mr_status transact(struct probe *probe, enum mr_request_kind kind)
{
    return ask(probe, (struct mr_request){kind, .transaction = 1});
}

START_TEST(a_removal_in_a_transaction_follows_its_commit_and_no_rollback)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    const char *later = "AMQ_SCHEDULED_DELAY=1000";
    put(probe, Q, "a", .id = "a", .persistent = true, .properties = later);
    put(probe, Q, "b", .id = "b", .persistent = true, .properties = later);
    struct inbox *replies = subscribe(probe, 10, REPLIES);

    assert_ok(transact(probe, MR_REQUEST_BEGIN));
    put(probe, MANAGEMENT, "", .properties = ACTION "REMOVEALL", .transaction = 1);
    assert_ok(transact(probe, MR_REQUEST_ROLLBACK));
    assert_ok(transact(probe, MR_REQUEST_BEGIN));
    put(probe, MANAGEMENT, "", .properties = ACTION "REMOVEALL", .transaction = 1);
    assert_status(ask(probe, sending(MANAGEMENT, "", .transaction = 1)), MR_EINVAL);
    assert_status(transact(probe, MR_REQUEST_COMMIT), MR_EROLLEDBACK);

    assert_ok(transact(probe, MR_REQUEST_BEGIN));
    put(probe, MANAGEMENT, "", .properties = ACTION "REMOVE scheduledJobId=a", .transaction = 1);
    put(probe, MANAGEMENT, "", .properties = ACTION "REMOVE scheduledJobId=b", .transaction = 1);
    put(probe, Q, "new", .id = "a", .persistent = true, .properties = later, .transaction = 1);
    put(probe, MANAGEMENT, "", .properties = ACTION "BROWSE", .reply_to = REPLIES,
        .transaction = 1);
    expect(replies, "a b");
    assert_ok(transact(probe, MR_REQUEST_COMMIT));
    ck_assert_uint_eq(report_of(Q).delayed, 1);
    restart();
    struct inbox *inbox = subscribe(connect_probe(), 10, Q);
    advance(1000);
    expect(inbox, "new");
}
END_TEST

START_TEST(an_xa_branch_cannot_remove_jobs)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct mr_branch_request step = {MR_BRANCH_START, .xid = "1:61:62"};
    assert_ok(
        ask(probe, (struct mr_request){MR_REQUEST_BRANCH, .transaction = 1, .branch = &step}));
    assert_status(
        ask(probe, sending(MANAGEMENT, "", .properties = ACTION "REMOVEALL", .transaction = 1)),
        MR_EUNSUPPORTED);
}
END_TEST

START_TEST(a_request_for_the_scheduler_must_say_what_it_wants)
{
    start(_i);
    struct probe *probe = connect_probe();
    const char *requests[] = {"x=1", ACTION "LIST", ACTION "BROWSE", ACTION "REMOVE",
                              ACTION "REMOVEALL ACTION_END_TIME=noon"};
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        assert_status(ask(probe, sending(MANAGEMENT, "", .properties = requests[i])), MR_EINVAL);
    assert_status(ask(probe, sending(Q "," MANAGEMENT, "")), MR_EINVAL);
}
END_TEST

START_TEST(waiting_requests_for_the_scheduler_are_bounded_and_counted)
{
    enum {
        ID_SIZE = 50000
    };
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, Q, "tick", .id = "job", .persistent = true, .properties = "AMQ_SCHEDULED_DELAY=10");
    hold_store(true);
    post(probe, sending(MANAGEMENT, "", .properties = ACTION "REMOVEALL"));
    static char request[ID_SIZE + 100];
    snprintf(request, sizeof request, ACTION "REMOVE scheduledJobId=%0*d", ID_SIZE, 1);
    uint64_t token = 0;
    for (int i = 0; i < 21; i++)
        token = post(probe, sending(MANAGEMENT, "", .properties = request));
    ck_assert_uint_gt(core_report().memory_used, 1 << 20);
    assert_status(ask(probe, sending(MANAGEMENT, "", .properties = request)), MR_ELIMIT);
    hold_store(false);
    assert_ok(answer(probe, token));
    await(core_report().memory_used < ID_SIZE);
}
END_TEST

START_TEST(a_user_reaches_only_the_jobs_that_its_rights_cover)
{
    set_user("owner", "write", ">");
    set_user("ann", "read", "queue.q");
    set_user("ann", "write", "topic.>");
    start(_i);
    struct probe *owner = connect_probe(.certified_user = "owner");
    struct probe *ann = connect_probe(.certified_user = "ann");
    put(owner, T, "unread", .properties = "AMQ_SCHEDULED_DELAY=1000");
    put(owner, Q, "listed", .properties = "AMQ_SCHEDULED_DELAY=1000");
    struct inbox *replies = subscribe(ann, 10, REPLIES);
    put(ann, MANAGEMENT, "", .properties = ACTION "BROWSE", .reply_to = REPLIES);
    put(ann, REPLIES, "end");
    expect(replies, "listed end");
    put(ann, MANAGEMENT, "", .properties = ACTION "REMOVEALL");
    ck_assert_uint_eq(report_of(Q).delayed, 1);
    ck_assert_uint_eq(report_of(T).delayed, 0);
}
END_TEST

void add_job_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "jobs");
    tcase_add_test(test_case(suite, "cron"),
                   a_cron_entry_gives_its_next_minute_in_the_local_time_zone);
    add_in_both_modes(tests, each_time_of_a_cron_entry_starts_a_series_even_after_a_restart);
    add_in_both_modes(tests, paged_jobs_are_listed_and_removed_by_id_or_by_time);
    add_in_both_modes(tests, a_job_is_removed_while_its_next_repeat_awaits_its_commit);
    add_in_both_modes(tests, a_removal_in_a_transaction_follows_its_commit_and_no_rollback);
    add_in_both_modes(tests, an_xa_branch_cannot_remove_jobs);
    add_in_both_modes(tests, a_request_for_the_scheduler_must_say_what_it_wants);
    add_in_both_modes(tests, waiting_requests_for_the_scheduler_are_bounded_and_counted);
    add_in_both_modes(tests, a_user_reaches_only_the_jobs_that_its_rights_cover);
}
