/* What store.h promises, for either kind of store. */
#include "base/clock.h"
#include "fixture.h"

#define KEY(rank, serial) ((struct mr_key){rank, serial})

START_TEST(a_queue_keeps_its_definition)
{
    struct mr_stored_queue durable = {
        7, "/topic/caf\xc3\xa9", "c'; --\xff", "", "a = '\\'", true, 5, 5, 5, false, 5};
    struct mr_change define = {MR_CHANGE_DEFINE, 7, .definition = &durable};
    define_queue(3);
    assert_ok(store->ops->commit(store, &define, 1, INT64_MAX));
    reopen_store();

    struct mr_stored_queue found = find_queue(7);
    ck_assert_int_eq(listed_high_water, INT64_MAX);
    ck_assert_str_eq(found.destination, durable.destination);
    ck_assert_str_eq(found.client_id, durable.client_id);
    ck_assert_str_eq(found.durable_name, "");
    ck_assert_str_eq(found.selector, durable.selector);
    ck_assert(found.no_local && found.ready_rows == 0 && found.due_rows == 0);
    found = find_queue(3);
    ck_assert(found.id == 3 && !found.client_id && !found.durable_name && !found.selector);
}
END_TEST

START_TEST(a_queue_keeps_how_far_it_was_delivered)
{
    define_queue(1);
    ck_assert_int_eq(find_queue(1).delivered_below, 0);
    must_commit({MR_CHANGE_DELIVERED, 1, .old_key.serial = INT64_MAX},
                {MR_CHANGE_DELIVERED, 2, .old_key.serial = 5});
    define_queue(1);
    reopen_store();
    ck_assert_int_eq(find_queue(1).delivered_below, INT64_MAX);
    must_commit({MR_CHANGE_DELIVERED, 1, .old_key.serial = 7});
    ck_assert_int_eq(find_queue(1).delivered_below, 7);
}
END_TEST

START_TEST(a_transient_queue_goes_at_the_next_opening_and_its_rows_in_slices)
{
    struct mr_stored_queue old = {.id = 2, .destination = "/topic/t", .transient = true}, new = old;
    new.id = 3;
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 10));
    int64_t before = store->ops->size(store), again_in;
    must_commit({MR_CHANGE_DEFINE, 2, .definition = &old});
    assert_ok(add_range(2, 1, 3000, 1000));
    assert_range(2, 1, 3000, 1000);
    ck_assert(find_queue(2).transient);

    reopen_store();
    ck_assert_int_eq(find_queue(2).id, 0);
    must_commit({MR_CHANGE_DEFINE, 3, .definition = &new});
    assert_ok(store->ops->maintain(store, false, &again_in));
    ck_assert_int_gt(store->ops->size(store), before + 1000000);
    for (int slice = 0; slice < 4; slice++)
        assert_ok(store->ops->maintain(store, false, &again_in));
    ck_assert_int_eq(store->ops->size(store), before);
    ck_assert_int_eq(find_queue(3).id, 3);
    assert_range(1, 1, 3, 10);
}
END_TEST

START_TEST(a_row_keeps_its_counts_and_times)
{
    struct mr_change add = adding(1, KEY(INT64_MAX - 1, INT64_MAX), make_payload(9, 0));
    add.row.arrived = 1700000000123;
    add.row.deliveries = UINT32_MAX;
    add.row.failures = 3;
    define_queue(1);
    must_commit(add);
    mr_payload_release(add.row.payload);
    reopen_store();

    struct mr_page_request request = {1, {0, 0}, INT64_MAX, 1, .max_bytes = SIZE_MAX};
    struct mr_row row;
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, &row, &count, &more));
    ck_assert(count == 1 && !more);
    ck_assert(row.key.rank == INT64_MAX - 1 && row.key.serial == INT64_MAX);
    ck_assert(row.arrived == 1700000000123 && row.deliveries == UINT32_MAX && row.failures == 3);
    assert_payload(row.payload, 9, 0);
    mr_payload_release(row.payload);
    ck_assert_int_eq(find_queue(1).due_rows, 1);
}
END_TEST

static const struct {
    struct mr_page_request request;
    int64_t first;
    size_t count;
    bool more;
} pages[] = {
    {{1, {0, 0}, 1, 4, .max_bytes = SIZE_MAX}, 1, 4, true},
    {{1, {0, 7}, 1, 4, .max_bytes = SIZE_MAX}, 7, 4, false},
    {{1, {0, 0}, 1, 10, .max_bytes = 2500}, 1, 3, true},
    {{1, {0, 0}, 1, 10, .max_bytes = 0}, 1, 1, true},
    {{1, {0, 9}, 2, 10, .max_bytes = SIZE_MAX}, 9, 3, false},
    {{1, {0, 0}, 0, 10, .max_bytes = SIZE_MAX}, 0, 0, false},
    {{1, {1, 0}, 2, 10, .max_bytes = SIZE_MAX}, 11, 1, false},
    {{2, {0, 0}, 2, 10, .max_bytes = SIZE_MAX}, 0, 0, false},
};

START_TEST(a_page_stops_at_each_of_its_limits)
{
    struct mr_payload *last = make_payload(11, 1000);
    define_queue(1);
    assert_ok(add_range(1, 1, 10, 1000));
    must_commit(adding(1, KEY(1, 0), last));
    mr_payload_release(last);

    struct mr_row rows[10];
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &pages[_i].request, rows, &count, &more));
    ck_assert_uint_eq(count, pages[_i].count);
    ck_assert_int_eq(more, pages[_i].more);
    for (size_t i = 0; i < count; i++) {
        assert_payload(rows[i].payload, pages[_i].first + (int64_t)i, 1000);
        mr_payload_release(rows[i].payload);
    }
}
END_TEST

START_TEST(a_batch_that_fails_changes_nothing)
{
    struct mr_stored_queue other = {.id = 2, .destination = "/queue/other"};
    struct mr_payload *payload = make_payload(4, 100);
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 100));
    int64_t size = store->ops->size(store);

    assert_status(try_commit(removing(1, KEY(0, 1)), adding(1, KEY(0, 4), payload),
                             {MR_CHANGE_DEFINE, 2, .definition = &other},
                             adding(1, KEY(0, 2), payload)),
                  MR_ESTORE);
    assert_range(1, 1, 3, 100);
    ck_assert_int_eq(listed_high_water, 4);
    ck_assert_int_eq(find_queue(2).id, 0);
    ck_assert_int_eq(store->ops->size(store), size);

    must_commit(adding(1, KEY(0, 4), payload));
    assert_range(1, 1, 4, 100);
    mr_payload_release(payload);
}
END_TEST

/* Loops over a large body and a huge one. */
START_TEST(a_shared_body_is_stored_once_and_goes_with_its_last_row)
{
    enum {
        QUEUES = 8
    };
    int size = _i == 0 ? 1 << 20 : MR_HUGE_SIZE;
    struct mr_payload *payload = make_payload(1, (size_t)size);
    struct mr_change adds[QUEUES + 1] = {adding(99, KEY(0, 1), payload)}; /* no such queue */
    for (int queue = 1; queue <= QUEUES; queue++) {
        define_queue(queue);
        adds[queue] = adding(queue, KEY(0, 1), payload);
    }
    int64_t empty = store->ops->size(store);
    assert_ok(store->ops->commit(store, adds, QUEUES + 1, 0));
    mr_payload_release(payload);
    reopen_store();

    for (int queue = 1; queue <= QUEUES; queue++) {
        ck_assert_int_gt(store->ops->size(store), empty + size - 4096);
        ck_assert_int_lt(store->ops->size(store), empty + size + size / 10);
        assert_range(queue, 1, 1, (size_t)size);
        must_commit(queue % 2 ? removing(queue, KEY(0, 1))
                              : (struct mr_change){.kind = MR_CHANGE_DROP, .queue = queue});
    }
    finish_upkeep();
    ck_assert_int_eq(store->ops->size(store), empty);
}
END_TEST

START_TEST(stragglers_hold_little_space)
{
    define_queue(1);
    assert_ok(add_range(1, 0, 2000, 1024));
    int64_t full = store->ops->size(store);
    for (int64_t first = 0; first < 2000; first += 40)
        assert_ok(remove_range(1, first + 1, 39));
    ck_assert_int_eq(find_queue(1).ready_rows, 50);
    ck_assert_int_lt(store->ops->size(store), full / 5);
}
END_TEST

START_TEST(a_batch_may_be_larger_than_a_round)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 9 << 20));
    assert_range(1, 1, 3, 9 << 20);
}
END_TEST

START_TEST(huge_and_small_payloads_may_share_a_batch)
{
    const size_t sizes[] = {100, 5 << 20, 100, (4 << 20) - 100, 4 << 20, 100};
    enum {
        COUNT = sizeof sizes / sizeof *sizes
    };
    define_queue(1);
    struct mr_change adds[COUNT];
    for (int i = 0; i < COUNT; i++)
        adds[i] = adding(1, KEY(0, i + 1), make_payload(i + 1, sizes[i]));
    assert_ok(store->ops->commit(store, adds, COUNT, 0));
    reopen_store();

    struct mr_page_request request = {1, {0, 0}, INT64_MAX, COUNT, .max_bytes = SIZE_MAX};
    struct mr_row rows[COUNT];
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, rows, &count, &more));
    ck_assert_uint_eq(count, COUNT);
    for (int i = 0; i < COUNT; i++) {
        assert_payload(rows[i].payload, i + 1, sizes[i]);
        mr_payload_release(rows[i].payload);
        mr_payload_release(adds[i].row.payload);
    }
}
END_TEST

static bool admit_some(void *left, size_t size)
{
    ck_assert_uint_gt(size, MR_HUGE_SIZE);
    return (*(int *)left)-- > 0;
}

/* Loops over how many payloads are admitted. */
START_TEST(a_page_ends_at_a_huge_payload_that_is_not_admitted)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 2, MR_HUGE_SIZE));
    int left = _i;
    struct mr_page_request request = {1,        {0, 0},     INT64_MAX,       2,
                                      SIZE_MAX, admit_some, .context = &left};
    struct mr_row rows[2];
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, rows, &count, &more));
    ck_assert(count == (size_t)_i && more);
    while (count > 0)
        mr_payload_release(rows[--count].payload);
    assert_range(1, 1, 2, MR_HUGE_SIZE);
}
END_TEST

static void sweep_once(void)
{
    int64_t again_in;
    assert_ok(store->ops->maintain(store, false, &again_in));
}

/* Loops over many small rows and few large ones, with and without a restart after each slice. */
START_TEST(a_purge_holds_at_once_and_deletes_in_slices)
{
    int64_t rows = _i % 2 ? 40 : 5000;
    size_t size = _i % 2 ? 1 << 20 : 200;
    struct mr_payload *old = make_payload(0, size);
    define_queue(1);
    assert_ok(add_range(1, 3, rows, size));
    must_commit(adding(1, KEY(5, 1), old), adding(1, KEY(1700000000000, 2), old));
    mr_payload_release(old);
    int64_t full = store->ops->size(store);

    must_commit({.kind = MR_CHANGE_PURGE, .queue = 1, .old_key.serial = rows + 2});
    ck_assert_int_gt(store->ops->size(store), full / 2);
    sweep_once();
    must_commit({MR_CHANGE_UPDATE, 1, KEY(5, 1), .row.key = KEY(0, 1)});
    while (store->sweeping) {
        assert_range(1, rows + 2, 1, size);
        ck_assert_int_eq(find_queue(1).due_rows, 0);
        sweep_once();
        if (_i / 2)
            reopen_store();
    }
    assert_range(1, rows + 2, 1, size);
    ck_assert_int_lt(store->ops->size(store), 100000 + (int64_t)size);
}
END_TEST

START_TEST(a_drop_holds_at_once_and_deletes_in_slices)
{
    int64_t empty = store->ops->size(store);
    define_queue(1);
    assert_ok(add_range(1, 10, 5000, 200));
    must_commit({.kind = MR_CHANGE_DROP, .queue = 1});
    ck_assert_int_gt(store->ops->size(store), empty + 500000);
    while (store->sweeping) {
        ck_assert_int_eq(find_queue(1).id, 0);
        sweep_once();
        assert_ok(add_range(1, 1, 1, 200));
        if (_i)
            reopen_store();
    }
    ck_assert_int_eq(store->ops->size(store), empty);
}
END_TEST

static void add_expiring(struct mr_key key, int64_t expires)
{
    struct mr_payload *payload = make_payload(key.serial, 10);
    payload->envelope.expires = expires;
    must_commit(adding(1, key, payload));
    mr_payload_release(payload);
}

START_TEST(expired_rows_are_found_in_short_steps)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 3000, 10));
    ck_assert_int_eq(find_queue(1).next_expiry, MR_NEVER);
    const int64_t expiries[] = {900, 500, 0, 400, 800};
    for (int i = 0; i < 5; i++)
        add_expiring(KEY(0, 4000 + i), expiries[i]);
    add_expiring(KEY(1700000000000, 5000), 450);
    reopen_store();
    ck_assert_int_eq(find_queue(1).next_expiry, 400);

    struct mr_expiry_search search = {1, .now = 500, .max_span = 10, .earliest = MR_NEVER};
    assert_ok(store->ops->find_expired(store, &search));
    ck_assert(search.more && search.span == 0 && search.passed < 3000);
    assert_ok(store->ops->find_expired(store, &search));
    ck_assert(search.more && search.from.serial == 4001 && search.span == 3);
    ck_assert(search.earliest == 900 && search.passed == 3001);
    search.from.serial = 4004;
    assert_ok(store->ops->find_expired(store, &search));
    ck_assert(!search.more && search.span == 0 && search.earliest == 800);
}
END_TEST

START_TEST(a_second_broker_is_refused_by_name)
{
    struct mr_store *second;
    assert_status(mr_store_open(location, broker_name, &second), MR_EBUSY);
    assert_error_has(broker_name);
    define_queue(1);
    reopen_store();
    ck_assert_int_eq(find_queue(1).id, 1);
}
END_TEST

START_TEST(a_location_with_another_scheme_is_refused_unquoted)
{
    struct mr_store *other;
    assert_status(mr_store_open("postgersql://user:secret@127.0.0.1/db", "b", &other), MR_EINVAL);
    ck_assert_ptr_null(strstr(mr_last_error(), "secret"));
    assert_status(mr_store_open("", "b", &other), MR_EINVAL);
}
END_TEST

void add_contract_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "contract");
    tcase_add_test(tests, a_queue_keeps_its_definition);
    tcase_add_test(tests, a_queue_keeps_how_far_it_was_delivered);
    tcase_add_test(tests, a_transient_queue_goes_at_the_next_opening_and_its_rows_in_slices);
    tcase_add_test(tests, a_row_keeps_its_counts_and_times);
    tcase_add_loop_test(tests, a_page_stops_at_each_of_its_limits, 0, sizeof pages / sizeof *pages);
    tcase_add_test(tests, a_batch_that_fails_changes_nothing);
    tcase_add_loop_test(tests, a_shared_body_is_stored_once_and_goes_with_its_last_row, 0, 2);
    tcase_add_test(tests, stragglers_hold_little_space);
    tcase_add_test(tests, a_batch_may_be_larger_than_a_round);
    tcase_add_loop_test(tests, a_page_ends_at_a_huge_payload_that_is_not_admitted, 0, 2);
    tcase_add_test(tests, huge_and_small_payloads_may_share_a_batch);
    tcase_add_loop_test(tests, a_purge_holds_at_once_and_deletes_in_slices, 0, 4);
    tcase_add_loop_test(tests, a_drop_holds_at_once_and_deletes_in_slices, 0, 2);
    tcase_add_test(tests, expired_rows_are_found_in_short_steps);
    tcase_add_test(tests, a_second_broker_is_refused_by_name);
    tcase_add_test(tests, a_location_with_another_scheme_is_refused_unquoted);
}
