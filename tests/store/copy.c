/* Copies between the store under test and a folder, so that each direction is covered. */
#include "store/copy.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"
#include "store/rows.h"

struct progress {
    int64_t calls, copied, total;
};

static void note_progress(int64_t copied, int64_t total, void *context)
{
    struct progress *progress = context;
    *progress = (struct progress){progress->calls + 1, copied, total};
}

START_TEST(data_survives_a_trip_there_and_back)
{
    struct mr_stored_queue durable = {2, "/topic/news", "client", "daily", "a = 1", true, 0, 0,
                                      0, false,         0};
    struct mr_change due = adding(2, (struct mr_key){1700000000000, 1}, make_payload(1, 10));
    must_commit({MR_CHANGE_DEFINE, 2, .definition = &durable}, due);
    mr_payload_release(due.row.payload);
    must_commit({MR_CHANGE_DELIVERED, 2, .old_key.serial = 77});
    define_queue(1);
    assert_ok(add_range(1, 1, 5000, 100));
    close_store();

    struct progress progress = {0};
    const char *folder = scratch_path("copy");
    assert_ok(mr_store_copy(location, folder, broker_name, note_progress, &progress));
    ck_assert(progress.calls > 2 && progress.copied == 5001 && progress.total == 5001);

    if (!mr_store_is_shared(location))
        location = scratch_path("back");
    broker_name[0] = 'x';
    assert_ok(mr_store_copy(folder, location, broker_name, NULL, NULL));
    reopen_store();
    assert_range(1, 1, 5000, 100);
    ck_assert_int_eq(listed_high_water, 5001);
    ck_assert_int_eq(find_queue(2).due_rows, 1);
    ck_assert_int_eq(find_queue(2).delivered_below, 77);
    ck_assert_str_eq(find_queue(2).selector, "a = 1");
}
END_TEST

START_TEST(a_copy_needs_a_stopped_source_and_an_empty_target)
{
    const char *folder = scratch_path("copy"), *absent = scratch_path("absent");
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 10));
    assert_status(mr_store_copy(location, folder, broker_name, NULL, NULL), MR_EBUSY);
    close_store();
    assert_status(mr_store_copy(absent, folder, broker_name, NULL, NULL), MR_ENOTFOUND);
    ck_assert(access(absent, F_OK) != 0 && access(folder, F_OK) != 0);

    assert_ok(mr_store_copy(location, folder, broker_name, NULL, NULL));
    assert_status(mr_store_copy(folder, location, broker_name, NULL, NULL), MR_EINVAL);
    assert_error_has("not empty");
    reopen_store();
    assert_range(1, 1, 3, 10);
}
END_TEST

static void die_at(int64_t copied, int64_t total, void *context)
{
    (void)total;
    if (copied >= *(const int64_t *)context)
        (void)raise(SIGKILL);
}

static void count_finding(const char *finding, int64_t messages, void *context)
{
    (void)messages;
    *(int64_t *)context += strstr(finding, "did not finish") != NULL;
}

/* A copy is killed before its first message or after its last, and a salvage in between. */
START_TEST(an_interrupted_copy_is_refused_until_it_is_run_again)
{
    const char *source = scratch_path("source");
    define_queue(1);
    assert_ok(add_range(1, 1, 5000, 100));
    close_store();
    assert_ok(mr_store_copy(location, source, broker_name, NULL, NULL));
    if (!mr_store_is_shared(location))
        location = scratch_path("target");
    broker_name[0] = 'x';

    pid_t child = fork();
    if (child == 0) {
        int64_t last = (int64_t)_i * 2500;
        if (_i == 1)
            mr_store_salvage(source, location, broker_name, die_at,
                             &(struct mr_inspector){count_finding, &last});
        else
            mr_store_copy(source, location, broker_name, die_at, &last);
        _exit(0);
    }
    int ending;
    ck_assert(waitpid(child, &ending, 0) == child && WIFSIGNALED(ending));

    mr_status status;
    while ((status = mr_store_open(location, broker_name, &store)) == MR_EBUSY)
        poll(NULL, 0, 50); /* until PostgreSQL's lease has run out */
    assert_status(status, MR_ESTORE);
    assert_error_has("did not finish");
    assert_status(mr_store_copy(location, scratch_path("onward"), broker_name, NULL, NULL),
                  MR_ESTORE);
    int64_t findings = 0;
    assert_ok(mr_store_salvage(location, NULL, broker_name, NULL,
                               &(struct mr_inspector){count_finding, &findings}));
    ck_assert_int_eq(findings, 1);

    assert_ok(mr_store_copy(source, location, broker_name, NULL, NULL));
    reopen_store();
    assert_range(1, 1, 5000, 100);
}
END_TEST

static struct {
    int64_t rows, renewals;
    mr_status upkeep;
} reading;

static mr_status read_through(struct mr_store *leased, const struct mr_page_request *request,
                              struct mr_row *rows, size_t *count, bool *more)
{
    (void)leased;
    return store->ops->read(store, request, rows, count, more);
}

static mr_status count_renewal(struct mr_store *leased, bool idle, int64_t *again_in)
{
    (void)leased, (void)idle;
    *again_in = 0;
    reading.renewals++;
    return reading.upkeep;
}

static mr_status check_row(const struct mr_row *row, void *context)
{
    (void)context;
    return row->key.serial == ++reading.rows ? MR_OK : MR_EFAILED;
}

START_TEST(a_long_read_keeps_the_lease_and_ends_only_if_that_is_lost)
{
    static const struct mr_store_ops ops = {.read = read_through, .maintain = count_renewal};
    struct mr_store leased = {.ops = &ops};
    define_queue(1);
    assert_ok(add_range(1, 1, 1000, 10));
    reading.upkeep = MR_EFULL;
    assert_ok(mr_store_each_row(&leased, 1, 0, check_row, NULL));
    ck_assert(reading.rows == 1000 && reading.renewals >= 3);

    reading.rows = 0;
    reading.upkeep = MR_EUNKNOWN;
    assert_status(mr_store_each_row(&leased, 1, 0, check_row, NULL), MR_EUNKNOWN);
    ck_assert_int_lt(reading.rows, 1000);
}
END_TEST

void add_copy_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "copy");
    tcase_add_test(tests, data_survives_a_trip_there_and_back);
    tcase_add_test(tests, a_copy_needs_a_stopped_source_and_an_empty_target);
    tcase_add_test(tests, a_long_read_keeps_the_lease_and_ends_only_if_that_is_lost);
    tcase_add_loop_test(tests, an_interrupted_copy_is_refused_until_it_is_run_again, 0, 3);
}
