/* What is particular to a store in a folder: its files, and a disk that lets it down. */
#include <fcntl.h>
#include <poll.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "files.h"
#include "message/property.h"

static void switch_on(const char *fault)
{
    ck_assert_int_eq(close(creat(fault, 0600)), 0);
}

static int64_t size_of(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : 0;
}

static void scribble(off_t offset)
{
    char junk[64];
    memset(junk, 0xa5, sizeof junk);
    int file = open(DATABASE, O_WRONLY);
    ck_assert_int_eq(pwrite(file, junk, sizeof junk, offset), sizeof junk);
    close(file);
}

/* Adds rows in a process that ends without closing the store. */
static void add_and_crash(int64_t first, int64_t count)
{
    close_store();
    pid_t child = fork();
    if (child == 0) {
        reopen_store();
        _exit((int)add_range(1, first, count, 1000));
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
}

START_TEST(a_new_store_is_private)
{
    struct stat facts;
    location = scratch_path("a/b/data/");
    reopen_store();
    ck_assert_int_eq(stat(location, &facts), 0);
    ck_assert_uint_eq(facts.st_mode & 0777, 0700);
    ck_assert_int_eq(stat(scratch_path("a/b/data/millrace.db-wal"), &facts), 0);
    ck_assert_uint_eq(facts.st_mode & 0777, 0600);
}
END_TEST

START_TEST(a_store_of_version_1_opens)
{
    close_store();
    ck_assert_int_eq(unlink(DATABASE), 0);
    const char *source = getenv("MILLRACE_SOURCE");
    ck_assert_msg(source && chdir(source) == 0, "MILLRACE_SOURCE must name the source tree");
    struct mr_buffer sql = read_file("tests/store/version-1.sql");
    ck_assert_ptr_nonnull(sql.data);
    run_sql(sql.data);
    mr_buffer_free(&sql);
    reopen_store();

    ck_assert_str_eq(find_queue(2).durable_name, "daily");
    ck_assert_int_eq(find_queue(1).due_rows, 1);
    ck_assert_int_eq(listed_high_water, 1000);
    struct mr_page_request request = {1, {0, 0}, INT64_MAX, 3, .max_bytes = SIZE_MAX};
    struct mr_row rows[3];
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, rows, &count, &more));
    ck_assert_uint_eq(count, 2);
    ck_assert(rows[1].key.rank == 1700000060000 && rows[1].deliveries == 2);
    ck_assert_str_eq(mr_payload_field(rows[1].payload, MR_FIELD_BODY).data, "later");

    const struct mr_payload *first = rows[0].payload;
    ck_assert(first->sequence == 11 && first->envelope.timestamp == 1700000000000 &&
              first->envelope.priority == 7 && mr_payload_is(first, MR_TRAIT_PERSISTENT));
    ck_assert_str_eq(mr_payload_field(first, MR_FIELD_CORRELATION_ID).data, "order-7");
    ck_assert_str_eq(mr_payload_field(first, MR_FIELD_BODY).data, "hello");
    struct mr_value count_property;
    ck_assert(mr_property_find(mr_payload_field(first, MR_FIELD_PROPERTIES), MR_TEXT("count"),
                               &count_property));
    ck_assert(count_property.type == MR_VALUE_INT && count_property.integer == -3);
    mr_payload_release(rows[0].payload);
    mr_payload_release(rows[1].payload);
}
END_TEST

/* Returns words that the refusal must have. */
static const char *spoil_store(int how)
{
    switch (how) {
    case 0:
        run_sql("PRAGMA user_version = 3");
        return "format version 3";
    case 1:
        run_sql("PRAGMA application_id = 7");
        return "not a Millrace store";
    case 2:
        run_sql("DROP TABLE packs");
        break;
    case 3:
        scribble(0);
        break;
    case 4:
        scribble((off_t)4 * 4096);
        break;
    case 5:
        ck_assert_int_eq(truncate(DATABASE, 40000), 0);
        break;
    case 6:
        ck_assert_int_eq(truncate(DATABASE, 0), 0);
        break;
    case 7:
        add_and_crash(501, 1);
        ck_assert_int_eq(unlink(DATABASE), 0);
        break;
    case 8:
        run_sql("UPDATE shelves SET destination = '/queue/tesu'");
        break;
    case 9:
        run_sql("UPDATE shelves SET ready_rows = 244");
        break;
    case 10:
        run_sql("UPDATE broker SET high_water = 1");
        break;
    case 11:
        ck_assert_int_eq(unlink(DATABASE), 0);
        break;
    case 12:
        add_and_crash(501, 1);
        ck_assert_int_eq(unlink(LOG), 0);
        return "commits 3 to 3 were confirmed";
    default:
        add_and_crash(501, 1);
        ck_assert_int_eq(truncate(LOG, size_of(LOG) - 1), 0);
        return "commits 3 to 3 were confirmed";
    }
    return "damaged";
}

START_TEST(a_damaged_or_newer_store_is_refused_and_left_untouched)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 500, 1000));
    close_store();
    const char *words = spoil_store(_i);

    const char *paths[] = {DATABASE, LOG, scratch_path("data/holder")};
    struct mr_buffer before[3];
    for (size_t i = 0; i < 3; i++)
        before[i] = read_file(paths[i]);
    assert_status(mr_store_open(location, "another", &store), MR_ESTORE);
    assert_error_has(words);
    assert_error_has(location);
    for (size_t i = 0; i < 3; i++) {
        struct mr_buffer after = read_file(paths[i]);
        bool same = after.data && before[i].data
                        ? mr_text_equal(mr_buffer_text(&after), mr_buffer_text(&before[i]))
                        : after.data == before[i].data;
        ck_assert_msg(same, "%s has changed", paths[i]);
        mr_buffer_free(&after);
        mr_buffer_free(&before[i]);
    }
}
END_TEST

START_TEST(a_commit_survives_a_power_cut)
{
    switch_on(scratch_path("volatile"));
    define_queue(1);
    for (int64_t cuts = 0; cuts < 3; cuts++)
        add_and_crash(cuts * 100, 100);
    reopen_store();
    assert_range(1, 0, 300, 1000);
}
END_TEST

START_TEST(the_store_recovers_with_its_disk)
{
    const char *fault = scratch_path(_i ? "failing" : "full");
    mr_status failure = _i ? MR_ESTORE : MR_EFULL;
    define_queue(1);
    assert_ok(add_range(1, 1, 100, 1000));

    switch_on(fault);
    assert_status(add_range(1, 101, 100, 1000), failure);
    assert_error_has(_i ? "I/O error" : "is full");
    assert_status(add_range(1, 101, 100, 100000), failure); /* more than the cache holds */
    assert_status(remove_range(1, 1, 50), failure);
    assert_range(1, 1, 100, 1000);

    ck_assert_int_eq(unlink(fault), 0);
    assert_ok(add_range(1, 101, 100, 1000));
    assert_ok(remove_range(1, 1, 50));
    reopen_store();
    assert_range(1, 51, 150, 1000);
}
END_TEST

START_TEST(the_last_of_the_disk_is_kept_for_removals)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 300, 1000));
    switch_on(scratch_path("cramped"));
    assert_status(add_range(1, 301, 100, 1000), MR_EFULL);
    assert_ok(remove_range(1, 1, 200));
    assert_ok(add_range(1, 301, 100, 1000)); /* into the pages that were freed */
    assert_range(1, 201, 200, 1000);
}
END_TEST

/* Loops over a disk with room for only some parts, one that is full, and one whose syncs fail. */
START_TEST(an_upload_that_the_disk_refuses_takes_no_room_and_can_go_on_later)
{
    enum {
        SIZE = 8 << 20
    };
    const char *fault = scratch_path((const char *[]){"cramped", "full", "failing"}[_i]);
    struct mr_payload *payload = make_payload(1, SIZE);
    bool was_done;
    define_queue(1);
    assert_ok(add_range(1, 1, 1, 3 << 20));
    assert_ok(remove_range(1, 1, 1));
    assert_ok(store->ops->upload(store, payload, &was_done));
    int64_t size = store->ops->size(store);

    switch_on(fault);
    assert_status(store->ops->upload(store, payload, &was_done), _i == 2 ? MR_ESTORE : MR_EFULL);
    ck_assert_int_eq(store->ops->size(store), size);
    ck_assert_int_eq(unlink(fault), 0);
    must_commit(adding(1, (struct mr_key){0, 1}, payload));
    mr_payload_release(payload);
    reopen_store();
    assert_range(1, 1, 1, SIZE);
}
END_TEST

/* Other commits wait for a checkpoint, which takes as long as the log is. */
START_TEST(an_upload_keeps_the_log_short)
{
    struct mr_payload *payload = make_payload(1, 24 << 20);
    for (bool was_done = false; !was_done;)
        assert_ok(store->ops->upload(store, payload, &was_done));
    mr_payload_release(payload);
    ck_assert_int_lt(size_of(LOG), 6 << 20);
}
END_TEST

START_TEST(a_lack_of_memory_fails_a_commit_whole)
{
    define_queue(1);
    assert_ok(add_range(1, 0, 100, 1000));
    int failures = 0;
    for (int64_t done = 0, room = 1; done < 2; room += 1000) {
        sqlite3_hard_heap_limit64(sqlite3_memory_used() + room);
        mr_status status = done ? remove_range(1, 0, 55) : add_range(1, 100, 100, 1000);
        sqlite3_hard_heap_limit64(0);
        if (status == MR_OK) {
            done++;
            room = 1;
        } else {
            assert_status(status, MR_ENOMEM);
            failures++;
        }
    }
    ck_assert_int_gt(failures, 0);
    assert_range(1, 55, 145, 1000);
}
END_TEST

static void maintain_until_quiet(void)
{
    for (int64_t again_in = 0; again_in != MR_NEVER;) {
        poll(NULL, 0, (int)again_in);
        assert_ok(store->ops->maintain(store, true, &again_in));
    }
}

START_TEST(disk_space_returns_once_rows_have_gone)
{
    const char *database = DATABASE, *log = LOG;
    define_queue(1);
    assert_ok(add_range(1, 0, 2000, 8000));
    assert_ok(remove_range(1, 0, 1990));
    ck_assert_int_gt(size_of(database) + size_of(log), 16000000);

    maintain_until_quiet();
    ck_assert_int_lt(size_of(database) + size_of(log), 200000);
    assert_range(1, 1990, 10, 8000);
}
END_TEST

START_TEST(a_pause_keeps_the_log_for_reuse)
{
    define_queue(1);
    assert_ok(add_range(1, 0, 100, 1000));
    assert_ok(remove_range(1, 0, 100));
    int64_t length = size_of(LOG);
    ck_assert_int_gt(length, 100000);

    maintain_until_quiet();
    assert_ok(add_range(1, 100, 1, 1000));
    ck_assert_int_eq(size_of(LOG), length);
}
END_TEST

START_TEST(a_pause_cuts_an_outsize_log)
{
    define_queue(1);
    assert_ok(add_range(1, 0, 34, 1 << 20));
    ck_assert_int_gt(size_of(LOG), 34 << 20);
    maintain_until_quiet();
    ck_assert_int_eq(size_of(LOG), 0);
}
END_TEST

static int64_t disk_taken_by(const char *path)
{
    struct stat facts;
    ck_assert_int_eq(stat(path, &facts), 0);
    return facts.st_blocks * 512;
}

START_TEST(disk_space_returns_from_a_store_that_is_neither_quiet_nor_small)
{
    define_queue(1);
    define_queue(2);
    for (int64_t i = 0; i < 10; i++) {
        assert_ok(add_range(1, i, 1, 1 << 20));
        assert_ok(add_range(2, i * 500, 500, 10000));
    }
    assert_ok(remove_range(2, 0, 5000));
    ck_assert_int_gt(disk_taken_by(DATABASE), 50 << 20);
    int64_t ticks = 0;
    for (int64_t again_in = 0; disk_taken_by(DATABASE) > 24 << 20; ticks++) {
        poll(NULL, 0, (int)again_in);
        assert_ok(add_range(2, ticks, 1, 10000));
        assert_ok(store->ops->maintain(store, false, &again_in));
    }

    reopen_store();
    switch_on(scratch_path("cramped"));
    assert_status(add_range(2, ticks, 3000, 10000), MR_EFULL); /* a hole takes room again */
    ck_assert_int_eq(unlink(scratch_path("cramped")), 0);
    assert_ok(add_range(2, ticks, 3000, 10000));
    reopen_store();
    assert_range(1, 0, 10, 1 << 20);
    assert_range(2, 0, ticks + 3000, 10000);
}
END_TEST

static mr_status back_up(const char *folder)
{
    struct mr_backup backup = {.folder = folder, .file = -1};
    mr_status status = MR_OK;
    while (status == MR_OK && !backup.done)
        status = store->ops->backup(store, &backup);
    if (backup.file >= 0)
        close(backup.file);
    return status;
}

START_TEST(commits_between_the_steps_of_a_backup_are_in_it)
{
    struct mr_backup backup = {.folder = scratch_path("backup"), .file = -1};
    define_queue(1);
    assert_ok(add_range(1, 0, 1000, 10000));
    int64_t steps = 0;
    for (; !backup.done; steps++) {
        assert_ok(add_range(1, 1000 + 300 * steps, 300, 10000)); /* more than a step copies */
        assert_ok(remove_range(1, 10 * steps, 10));
        assert_ok(store->ops->backup(store, &backup));
    }
    close(backup.file);
    ck_assert_int_gt(steps, 3);
    location = backup.folder;
    reopen_store();
    assert_range(1, 10 * steps, 1000 + 290 * steps, 10000);
}
END_TEST

START_TEST(closing_the_store_leaves_a_backup_unfinished)
{
    struct mr_backup backup = {.folder = scratch_path("backup"), .file = -1};
    define_queue(1);
    assert_ok(add_range(1, 0, 500, 10000));
    assert_ok(store->ops->backup(store, &backup));
    close_store();
    close(backup.file);
    assert_status(mr_store_open(backup.folder, broker_name, &store), MR_ESTORE);
    assert_error_has("a backup into it did not finish");
}
END_TEST

START_TEST(a_backup_is_a_data_folder)
{
    const char *backup = scratch_path("backup"), *full = scratch_path("full");
    define_queue(1);
    assert_ok(add_range(1, 1, 100, 1000));
    switch_on(full);
    assert_status(back_up(backup), MR_EFULL);
    ck_assert_int_eq(unlink(full), 0);
    struct mr_store *unfinished;
    assert_status(mr_store_open(backup, broker_name, &unfinished), MR_ESTORE);
    assert_error_has("a backup into it did not finish");
    assert_ok(back_up(backup));

    assert_ok(remove_range(1, 1, 100));
    assert_status(back_up(backup), MR_EINVAL);
    assert_status(back_up(location), MR_EBUSY);
    location = backup;
    reopen_store();
    assert_range(1, 1, 100, 1000);
}
END_TEST

void add_sqlite_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "sqlite");
    tcase_add_test(tests, a_new_store_is_private);
    tcase_add_test(tests, a_store_of_version_1_opens);
    tcase_add_loop_test(tests, a_damaged_or_newer_store_is_refused_and_left_untouched, 0, 14);
    tcase_add_test(tests, a_commit_survives_a_power_cut);
    tcase_add_loop_test(tests, the_store_recovers_with_its_disk, 0, 2);
    tcase_add_test(tests, the_last_of_the_disk_is_kept_for_removals);
    tcase_add_loop_test(tests, an_upload_that_the_disk_refuses_takes_no_room_and_can_go_on_later, 0,
                        3);
    tcase_add_test(tests, an_upload_keeps_the_log_short);
    tcase_add_test(tests, a_lack_of_memory_fails_a_commit_whole);
    tcase_add_test(tests, disk_space_returns_once_rows_have_gone);
    tcase_add_test(tests, a_pause_keeps_the_log_for_reuse);
    tcase_add_test(tests, a_pause_cuts_an_outsize_log);
    tcase_add_test(tests, disk_space_returns_from_a_store_that_is_neither_quiet_nor_small);
    tcase_add_test(tests, commits_between_the_steps_of_a_backup_are_in_it);
    tcase_add_test(tests, closing_the_store_leaves_a_backup_unfinished);
    tcase_add_test(tests, a_backup_is_a_data_folder);
}
