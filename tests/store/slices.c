/* A large write goes through the journal in slices, and is atomic wherever they stop. */
#include "base/clock.h"
#include "broker/journal/journal.h"
#include "broker/journal/sliced.h"
#include "fixture.h"
#include "store/copy.h"
#include "support/latch.h"

/* The write moves ROWS messages from the queue FROM to the queue TO. */
enum {
    FROM = 1,
    TO = 2,
    OTHER = 3,
    ROWS = 3000,
    SIZE = 20,
    DECIDING_COMMIT = 3,
    COMMITS = 5,
    NEVER = -1
};

/* Or it puts one huge message in the queue TO, and removes one from the queue FROM. */
enum {
    HUGE_SIZE = 9 << 19,
    PARTS = 5,
    HUGE_COMMITS = PARTS + 2
};

struct job {
    struct mr_write write;
    struct latch answered;
    mr_status status;
    int commits; /* that the store had been asked for by the answer */
};

/* The journal's thread alone changes these while it runs. */
static struct mr_store tap;
static struct mr_journal journal;
static int commits, uploads, fail_from;
static size_t largest_commit;
static _Atomic mr_status failure;
static void (*after_first_commit)(void);
static struct job large, bystander, follower, purge;

static mr_status count_commit(void)
{
    mr_status status = failure;
    if (commits++ >= fail_from && status != MR_OK)
        return mr_fail(status, "the test says so");
    if (commits == 1 && after_first_commit)
        after_first_commit();
    return MR_OK;
}

static mr_status tap_commit(struct mr_store *unused, const struct mr_change *changes, size_t count,
                            int64_t high_water)
{
    (void)unused;
    largest_commit = count > largest_commit ? count : largest_commit;
    mr_status status = count_commit();
    return status == MR_OK ? store->ops->commit(store, changes, count, high_water) : status;
}

static mr_status tap_upload(struct mr_store *unused, struct mr_payload *payload, bool *was_done)
{
    (void)unused;
    mr_status status = uploads++ < PARTS ? count_commit() : MR_OK;
    return status == MR_OK ? store->ops->upload(store, payload, was_done) : status;
}

static void tap_cancel_upload(struct mr_store *unused, const struct mr_payload *payload)
{
    (void)unused;
    store->ops->cancel_upload(store, payload);
}

static int64_t tap_size(struct mr_store *unused)
{
    (void)unused;
    return 0;
}

static mr_status tap_maintain(struct mr_store *unused, bool idle, int64_t *again_in)
{
    (void)unused;
    return store->ops->maintain(store, idle, again_in);
}

static void note_answer(struct mr_write *write, mr_status status)
{
    struct job *job = mr_container_of(write, struct job, write);
    job->status = status;
    job->commits = commits;
    latch_open(&job->answered);
}

static void free_changes(struct mr_write *write, bool committed)
{
    (void)committed;
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++)
        if (changes[i].kind == MR_CHANGE_ADD)
            mr_payload_release(changes[i].row.payload);
    mr_buffer_free(&write->changes);
}

static void add_change(struct job *job, struct mr_change change)
{
    mr_buffer_append(&job->write.changes, &change, sizeof change);
    job->write.bytes += change.kind == MR_CHANGE_ADD ? mr_payload_size(change.row.payload) : 0;
}

static struct mr_change adding_number(int64_t queue, int64_t serial)
{
    return adding(queue, (struct mr_key){0, serial}, make_payload(serial, SIZE));
}

/* The commits from `first_to_fail` on, counted from 0, fail with that status. */
static void start_journal(int first_to_fail, mr_status status)
{
    static const struct mr_store_ops ops = {.commit = tap_commit,
                                            .upload = tap_upload,
                                            .cancel_upload = tap_cancel_upload,
                                            .size = tap_size,
                                            .maintain = tap_maintain};
    static struct mr_sequence sequence = {.first = 1000000};
    static struct mr_memory memory;
    for (int64_t queue = FROM; queue <= OTHER; queue++)
        define_queue(queue);
    assert_ok(add_range(FROM, 1, ROWS, SIZE));

    large = bystander = follower = purge =
        (struct job){.write = {.answer = note_answer, .finish = free_changes, .may_slice = true},
                     .answered = LATCH_INIT};
    large.write.owner = follower.write.owner = &large;
    for (int64_t serial = 1; serial <= ROWS; serial++) {
        add_change(&large, adding_number(TO, serial));
        add_change(&large, removing(FROM, (struct mr_key){0, serial}));
    }
    commits = uploads = 0;
    fail_from = first_to_fail;
    failure = status;
    tap = (struct mr_store){.ops = &ops, .held_until = MR_NEVER};
    mr_memory_init(&memory, SIZE_MAX);
    journal = (struct mr_journal){.store = &tap, .memory = &memory, .sequence = &sequence};
    assert_ok(mr_journal_start(&journal));
}

static mr_status write_large(void)
{
    assert_ok(mr_journal_write(&journal, &large.write));
    ck_assert(latch_wait(&large.answered));
    return large.status;
}

static void stop_journal(void)
{
    mr_journal_stop(&journal);
    mr_journal_destroy(&journal);
    mr_memory_destroy(journal.memory);
}

static mr_status count_queue(const struct mr_stored_queue *queue, void *count)
{
    (void)queue;
    ++*(int *)count;
    return MR_OK;
}

static void assert_moved(bool moved)
{
    assert_range(FROM, 1, moved ? 0 : ROWS, SIZE);
    assert_range(TO, 1, moved ? ROWS : 0, SIZE);
    int queues = 0;
    assert_ok(store->ops->list(store, count_queue, &queues, &listed_high_water));
    ck_assert_int_eq(queues, OTHER);
}

/* To the store, a journal that has lost it is a broker that was killed. */
START_TEST(a_kill_at_any_slice_leaves_all_or_nothing_in_the_store_and_in_a_copy)
{
    int survivors = _i / 2;
    start_journal(survivors, MR_EUNKNOWN);
    large.write.must_commit = _i % 2;
    assert_status(write_large(), survivors == COMMITS ? MR_OK : MR_EUNKNOWN);
    stop_journal();
    ck_assert_uint_lt(largest_commit, ROWS);

    close_store();
    assert_ok(mr_store_copy(location, scratch_path("copy"), broker_name, NULL, NULL));
    reopen_store();
    assert_moved(survivors >= DECIDING_COMMIT);
    location = scratch_path("copy");
    reopen_store();
    assert_moved(survivors >= DECIDING_COMMIT);
}
END_TEST

static mr_status read_none_from_target(struct mr_store *unused, const void *argument)
{
    (void)unused;
    (void)argument;
    struct mr_page_request request = {TO, {0, 0}, INT64_MAX, 100, .max_bytes = SIZE_MAX};
    struct mr_row rows[100];
    size_t count;
    bool more;
    mr_status status = mr_journal_read(&journal, store, &request, rows, &count, &more);
    return status == MR_OK && (count > 0 || more) ? MR_EINVAL : status;
}

START_TEST(a_full_disk_at_any_slice_leaves_all_or_nothing_without_a_restart)
{
    bool decided = _i / 2 >= DECIDING_COMMIT, must_commit = _i % 2;
    start_journal(_i / 2, MR_EFULL);
    large.write.must_commit = must_commit;
    assert_status(write_large(), decided && !must_commit ? MR_OK : MR_EFULL);
    if (!decided && !must_commit)
        assert_ok(mr_journal_call(&journal, read_none_from_target, NULL));
    failure = MR_OK;
    stop_journal();
    assert_moved(decided || must_commit);
}
END_TEST

static void submit_others(void)
{
    add_change(&follower, adding_number(OTHER, 2));
    add_change(&purge, (struct mr_change){MR_CHANGE_PURGE, TO, .old_key.serial = ROWS});
    add_change(&bystander, adding_number(OTHER, 1));
    mr_journal_write(&journal, &follower.write);
    mr_journal_write(&journal, &purge.write);
    mr_journal_write(&journal, &bystander.write);
}

START_TEST(only_its_owner_and_a_purge_of_its_queue_wait_for_a_large_write)
{
    after_first_commit = submit_others;
    start_journal(NEVER, MR_OK);
    assert_ok(write_large());
    stop_journal();
    after_first_commit = NULL;
    ck_assert_int_eq(bystander.commits, 2);
    ck_assert_int_gt(follower.commits, large.commits);
    assert_range(OTHER, 1, 2, SIZE);
    assert_range(TO, ROWS, 1, SIZE);
}
END_TEST

enum {
    WATERMARKS = 3 * MR_SLICE_ROWS
};

static struct job watermarks[WATERMARKS];

static void submit_watermarks_and_a_bystander(void)
{
    for (int i = 0; i < WATERMARKS; i++) {
        watermarks[i] = (struct job){.write = follower.write, .answered = LATCH_INIT};
        watermarks[i].write.owner = NULL;
        add_change(&watermarks[i],
                   (struct mr_change){MR_CHANGE_DELIVERED, FROM, .old_key.serial = i + 1});
        mr_journal_write(&journal, &watermarks[i].write);
    }
    add_change(&bystander, adding_number(OTHER, 1));
    mr_journal_write(&journal, &bystander.write);
}

START_TEST(a_bystander_overtakes_the_writes_of_many_consumers_that_start_together)
{
    after_first_commit = submit_watermarks_and_a_bystander;
    start_journal(NEVER, MR_OK);
    add_change(&purge, adding_number(TO, 1));
    mr_journal_write(&journal, &purge.write);
    ck_assert(latch_wait(&purge.answered));
    ck_assert(latch_wait(&watermarks[WATERMARKS - 1].answered));
    stop_journal();
    after_first_commit = NULL;
    free_changes(&large.write, false);
    ck_assert_int_eq(bystander.commits, 2);
    ck_assert_uint_le(largest_commit, MR_SLICE_ROWS + 1);
    for (int i = 1; i < WATERMARKS; i++)
        ck_assert_int_ge(watermarks[i].commits, watermarks[i - 1].commits);
}
END_TEST

static mr_status write_huge(void)
{
    free_changes(&large.write, false);
    large.write.bytes = 0;
    add_change(&large, adding(TO, (struct mr_key){0, ROWS}, make_payload(ROWS, HUGE_SIZE)));
    add_change(&large, removing(FROM, (struct mr_key){0, ROWS}));
    return write_large();
}

static void assert_huge_is_stored(bool is_stored)
{
    finish_upkeep();
    assert_range(FROM, 1, ROWS - is_stored, SIZE);
    assert_range(TO, ROWS, is_stored, HUGE_SIZE);
    ck_assert_int_lt(store->ops->size(store), (is_stored ? HUGE_SIZE : 0) + (1 << 20));
}

START_TEST(a_kill_at_any_part_leaves_the_whole_message_or_nothing)
{
    start_journal(_i, MR_EUNKNOWN);
    assert_status(write_huge(), _i == HUGE_COMMITS ? MR_OK : MR_EUNKNOWN);
    stop_journal();

    close_store();
    assert_ok(mr_store_copy(location, scratch_path("copy"), broker_name, NULL, NULL));
    reopen_store();
    assert_huge_is_stored(_i > PARTS);
    location = scratch_path("copy");
    reopen_store();
    assert_huge_is_stored(_i > PARTS);
}
END_TEST

START_TEST(a_full_disk_at_any_part_leaves_the_whole_message_or_nothing_without_a_restart)
{
    bool decided = _i / 2 > PARTS, must_commit = _i % 2;
    start_journal(_i / 2, MR_EFULL);
    large.write.must_commit = must_commit;
    assert_status(write_huge(), decided && !must_commit ? MR_OK : MR_EFULL);
    failure = MR_OK;
    stop_journal();
    assert_huge_is_stored(decided || must_commit);
}
END_TEST

static size_t lag_for_small, lag_for_huge;

static void note_lags_and_submit_others(void)
{
    lag_for_small = mr_journal_lag_for(&journal, SIZE);
    lag_for_huge = mr_journal_lag_for(&journal, HUGE_SIZE);
    submit_others();
}

START_TEST(a_bystanders_commit_goes_between_the_parts_of_a_huge_body)
{
    after_first_commit = note_lags_and_submit_others;
    start_journal(NEVER, MR_OK);
    assert_ok(write_huge());
    stop_journal();
    after_first_commit = NULL;
    ck_assert_int_eq(bystander.commits, 2);
    ck_assert_int_eq(large.commits, HUGE_COMMITS + 1);
    ck_assert_int_gt(follower.commits, large.commits);
    ck_assert(lag_for_small < 4096 && lag_for_huge > HUGE_SIZE);
    assert_range(OTHER, 1, 2, SIZE);
    assert_huge_is_stored(true);
}
END_TEST

struct reader {
    struct mr_journal_task task;
    int64_t queue;
    struct latch done;
    mr_status status;
    size_t count;
    struct mr_row row;
    bool was_overtaken; /* by the bystander's commit */
};

static void read_in_steps(struct mr_journal_task *task, struct mr_store *unused)
{
    (void)unused;
    struct reader *reader = mr_container_of(task, struct reader, task);
    struct mr_page_request request = {reader->queue, {0, 0}, INT64_MAX, 1, .max_bytes = SIZE_MAX};
    bool more;
    reader->status =
        mr_journal_read(&journal, store, &request, &reader->row, &reader->count, &more);
    if (!journal.has_deferred) {
        reader->was_overtaken = bystander.commits > 0;
        latch_open(&reader->done);
    } else if (bystander.write.bytes == 0) {
        add_change(&bystander, adding_number(FROM, ROWS + 1));
        mr_journal_write(&journal, &bystander.write);
    }
}

static mr_status submit_readers(struct mr_store *unused, const void *readers)
{
    (void)unused;
    mr_status status = mr_journal_submit(&journal, &((struct reader *)readers)[0].task);
    return status == MR_OK ? mr_journal_submit(&journal, &((struct reader *)readers)[1].task)
                           : status;
}

/* Loops over whether the journal is stopped at once. */
START_TEST(huge_bodies_are_read_in_turn_and_a_bystanders_commit_goes_between_their_parts)
{
    static struct reader readers[2];
    for (int i = 0; i < 2; i++) {
        readers[i] =
            (struct reader){.task.run = read_in_steps, .queue = TO + i, .done = LATCH_INIT};
        define_queue(TO + i);
        assert_ok(add_range(TO + i, 1 + i, 1, HUGE_SIZE));
    }
    start_journal(NEVER, MR_OK);
    free_changes(&large.write, false);
    assert_ok(mr_journal_call(&journal, submit_readers, readers));
    for (int i = 0; i < 2 && _i == 0; i++)
        ck_assert(latch_wait(&readers[i].done) && readers[i].was_overtaken);
    stop_journal();
    if (bystander.commits == 0)
        free_changes(&bystander.write, false);
    ck_assert_uint_eq(journal.memory->in_reads, 0);
    for (int i = 0; i < 2; i++) {
        assert_ok(readers[i].status);
        ck_assert_uint_eq(readers[i].count, 1);
        assert_payload(readers[i].row.payload, 1 + i, HUGE_SIZE);
        mr_payload_release(readers[i].row.payload);
    }
}
END_TEST

/* Given `gives_up`, it does not repeat a deferred read. */
static mr_status read_in_a_call(struct mr_store *unused, const void *gives_up)
{
    (void)unused;
    if (bystander.write.bytes == 0) {
        add_change(&bystander, adding_number(FROM, ROWS + 1));
        mr_journal_write(&journal, &bystander.write);
    } else if (gives_up) {
        return MR_OK;
    }
    struct mr_page_request request = {TO, {0, 0}, INT64_MAX, 1, .max_bytes = SIZE_MAX};
    struct mr_row row;
    size_t count;
    bool more;
    mr_status status = mr_journal_read(&journal, store, &request, &row, &count, &more);
    if (status != MR_OK || count == 0)
        return MR_EFAILED;
    mr_payload_release(row.payload);
    return bystander.commits > 0 ? MR_OK : mr_fail(MR_EFAILED, "the bystander had to wait");
}

/* Loops over whether the call gives its read up half way. */
START_TEST(a_call_reads_a_huge_body_in_parts_and_leaves_none_counted)
{
    define_queue(TO);
    assert_ok(add_range(TO, 1, 1, HUGE_SIZE));
    start_journal(NEVER, MR_OK);
    free_changes(&large.write, false);
    assert_ok(mr_journal_call(&journal, read_in_a_call, _i ? &journal : NULL));
    stop_journal();
    ck_assert_uint_eq(journal.memory->in_reads, 0);
}
END_TEST

void add_slice_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "slices");
    tcase_add_loop_test(tests, a_kill_at_any_slice_leaves_all_or_nothing_in_the_store_and_in_a_copy,
                        0, 2 * (COMMITS + 1));
    tcase_add_loop_test(tests, a_full_disk_at_any_slice_leaves_all_or_nothing_without_a_restart, 0,
                        2 * COMMITS);
    tcase_add_test(tests, only_its_owner_and_a_purge_of_its_queue_wait_for_a_large_write);
    tcase_add_test(tests, a_bystander_overtakes_the_writes_of_many_consumers_that_start_together);
    tcase_add_loop_test(tests, a_kill_at_any_part_leaves_the_whole_message_or_nothing, 0,
                        HUGE_COMMITS + 1);
    tcase_add_loop_test(
        tests, a_full_disk_at_any_part_leaves_the_whole_message_or_nothing_without_a_restart, 0,
        2 * HUGE_COMMITS);
    tcase_add_test(tests, a_bystanders_commit_goes_between_the_parts_of_a_huge_body);
    tcase_add_loop_test(
        tests, huge_bodies_are_read_in_turn_and_a_bystanders_commit_goes_between_their_parts, 0, 2);
    tcase_add_loop_test(tests, a_call_reads_a_huge_body_in_parts_and_leaves_none_counted, 0, 2);
}
