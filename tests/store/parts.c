/* A huge body is stored in parts, which belong to a whole message or else go away. */
#include "store/parts.h"

#include "fixture.h"

enum {
    SIZE = 5 << 20,
    PARTS = 6, /* the last has only the body's NUL */
    SLACK = 64 << 10
};

static void upload(struct mr_payload *payload, int parts)
{
    for (bool was_done; parts > 0; parts--) {
        assert_ok(store->ops->upload(store, payload, &was_done));
        ck_assert(!was_done);
    }
}

static void assert_stores(int64_t bytes)
{
    finish_upkeep();
    ck_assert_int_ge(store->ops->size(store), bytes);
    ck_assert_int_lt(store->ops->size(store), bytes + bytes / 100 + SLACK);
}

/* Loops over how many parts are written ahead. */
START_TEST(a_commit_takes_the_parts_that_were_uploaded_and_writes_the_rest)
{
    struct mr_payload *first = make_payload(1, SIZE), *second = make_payload(2, SIZE);
    define_queue(1);
    define_queue(2);
    for (int i = 0; i < _i; i++) {
        upload(first, 1);
        upload(second, 1);
        assert_ok(add_range(2, i, 1, 10));
    }
    finish_upkeep();
    assert_range(1, 1, 0, SIZE);
    must_commit(adding(1, (struct mr_key){0, 1}, first), adding(1, (struct mr_key){0, 2}, second));
    store->ops->cancel_upload(store, first);
    mr_payload_release(first);
    mr_payload_release(second);
    assert_stores((int64_t)2 * SIZE);
    reopen_store();
    assert_stores((int64_t)2 * SIZE);
    assert_range(1, 1, 2, SIZE);
    assert_range(2, 0, _i, 10);
}
END_TEST

START_TEST(a_commit_that_fails_leaves_the_upload_for_the_next)
{
    struct mr_payload *payload = make_payload(2, SIZE), *small = make_payload(1, 10);
    define_queue(1);
    define_queue(2);
    assert_ok(add_range(2, 1, 1, 10));
    upload(payload, PARTS);
    struct mr_change add = adding(1, (struct mr_key){0, 2}, payload);
    ck_assert_int_ne(try_commit(add, adding(2, (struct mr_key){0, 1}, small)), MR_OK);
    assert_stores(SIZE);
    must_commit(add);
    assert_stores(SIZE);
    assert_range(1, 2, 1, SIZE);
    mr_payload_release(payload);
    mr_payload_release(small);
}
END_TEST

/* Loops over a cancelled upload, a restart, and a commit to a queue that has gone. */
START_TEST(parts_that_no_message_takes_are_deleted_and_spare_later_messages)
{
    struct mr_payload *payload = make_payload(9, SIZE);
    define_queue(1);
    upload(payload, 2);
    if (_i == 2)
        must_commit(adding(99, (struct mr_key){0, 9}, payload));
    if (_i == 1)
        reopen_store();
    else
        store->ops->cancel_upload(store, payload);
    mr_payload_release(payload);
    assert_ok(add_range(1, 1, 2, SIZE));
    assert_stores((int64_t)2 * SIZE);
    assert_range(1, 1, 2, SIZE);
}
END_TEST

/* Loops over a removal, a purge and a drop, each with and without a restart. */
START_TEST(upkeep_deletes_the_parts_of_a_message_that_has_gone)
{
    const struct mr_change changes[] = {removing(1, (struct mr_key){0, 1}),
                                        {MR_CHANGE_PURGE, 1, .old_key.serial = 2},
                                        {.kind = MR_CHANGE_DROP, .queue = 1}};
    define_queue(1);
    define_queue(2);
    assert_ok(add_range(1, 1, 1, (size_t)4 * SIZE));
    assert_ok(add_range(2, 1, 1, SIZE));
    must_commit(changes[_i / 2]);
    ck_assert_int_gt(store->ops->size(store), (int64_t)3 * SIZE);
    if (_i % 2)
        reopen_store();
    assert_stores(SIZE);
    ck_assert_int_eq(find_queue(1).ready_rows, 0);
    assert_range(2, 1, 1, SIZE);
}
END_TEST

static size_t read_with(struct mr_body_download *download, struct mr_row *row)
{
    struct mr_page_request request = {1, {0, 0}, INT64_MAX, 1, SIZE_MAX, .download = download};
    size_t count;
    bool more;
    download->paused = false;
    assert_ok(store->ops->read(store, &request, row, &count, &more));
    ck_assert(download->paused == (count == 0 && more));
    return count;
}

/* Loops over whether the message is removed while it is being read. */
START_TEST(a_download_pauses_for_commits_and_gives_the_row_that_is_first_at_its_end)
{
    struct mr_body_download download = {0};
    struct mr_row row;
    define_queue(1);
    assert_ok(add_range(1, 1, 2, SIZE));
    ck_assert_uint_eq(read_with(&download, &row), 0);
    assert_ok(_i ? remove_range(1, 1, 1) : add_range(1, 3, 1, 10));
    if (_i)
        ck_assert_uint_eq(read_with(&download, &row), 0);
    ck_assert_uint_eq(read_with(&download, &row), 1);
    assert_payload(row.payload, 1 + _i, SIZE);
    mr_payload_release(row.payload);
    mr_body_download_clear(&download);
    ck_assert_uint_eq(store->damaged, 0);
}
END_TEST

/* Loops over a small body and a huge one. */
START_TEST(huge_headers_come_back_whole)
{
    struct mr_payload *source = make_payload(1, SIZE), *payload;
    struct mr_text bytes = mr_payload_field(source, MR_FIELD_BODY);
    struct mr_draft draft = {
        .fields = {[MR_FIELD_NATIVE] = bytes, [MR_FIELD_BODY] = _i ? bytes : MR_TEXT("small")}};
    assert_ok(mr_payload_create(&draft, &payload));
    define_queue(1);
    must_commit(adding(1, (struct mr_key){0, 1}, payload));
    mr_payload_release(payload);

    struct mr_page_request request = {1, {0, 0}, INT64_MAX, 1, .max_bytes = SIZE_MAX};
    struct mr_row row;
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, &row, &count, &more));
    ck_assert_uint_eq(count, 1);
    for (int field = 0; field < MR_FIELD_COUNT; field++)
        if (draft.fields[field].data)
            ck_assert(mr_text_equal(mr_payload_field(row.payload, field), draft.fields[field]));
    mr_payload_release(row.payload);
    mr_payload_release(source);
    must_commit(removing(1, row.key));
    assert_stores(0);
}
END_TEST

void add_part_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "parts");
    tcase_add_loop_test(tests, a_commit_takes_the_parts_that_were_uploaded_and_writes_the_rest, 0,
                        PARTS + 1);
    tcase_add_test(tests, a_commit_that_fails_leaves_the_upload_for_the_next);
    tcase_add_loop_test(tests, parts_that_no_message_takes_are_deleted_and_spare_later_messages, 0,
                        3);
    tcase_add_loop_test(tests, upkeep_deletes_the_parts_of_a_message_that_has_gone, 0, 6);
    tcase_add_loop_test(
        tests, a_download_pauses_for_commits_and_gives_the_row_that_is_first_at_its_end, 0, 2);
    tcase_add_loop_test(tests, huge_headers_come_back_whole, 0, 2);
}
