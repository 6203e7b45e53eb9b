/* Copies between the store under test and a folder, so that each direction is covered. */
#include "store/copy.h"

#include <unistd.h>

#include "fixture.h"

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
    struct mr_shelf durable = {2, "/topic/news", "client", "daily", "a = 1", true, 0, 0, 0, false};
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
    ck_assert_int_eq(find_shelf(2).due_rows, 1);
    ck_assert_int_eq(find_shelf(2).delivered_below, 77);
    ck_assert_str_eq(find_shelf(2).selector, "a = 1");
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

void add_copy_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "copy");
    tcase_add_test(tests, data_survives_a_trip_there_and_back);
    tcase_add_test(tests, a_copy_needs_a_stopped_source_and_an_empty_target);
}
