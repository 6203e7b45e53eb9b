/*
 * Seeded batches, applied to the store and, one change at a time, to a table in memory. There are
 * few keys, so that a batch often names one row twice, or one that is not there.
 */
#include <stdlib.h>

#include "fixture.h"

enum {
    QUEUES = 4,
    SERIALS = 64,
    BATCHES = 60,
    MAX_BATCH = 120
};

struct model_row {
    bool present;
    int64_t rank, sequence;
    uint32_t deliveries;
};

static struct model_queue {
    bool defined;
    struct model_row rows[SERIALS];
} model[QUEUES + 1];

static const int64_t ranks[] = {0, 0, 0, 9, MR_FIRST_DUE_RANK, 1700000000000};
static unsigned seed;
static int64_t last_sequence;

static int pick(int count)
{
    return rand_r(&seed) % count;
}

static int64_t pick_rank(void)
{
    return ranks[pick(sizeof ranks / sizeof *ranks)];
}

static size_t size_of(int64_t sequence)
{
    return sequence % 50 == 0 ? 70000 : (size_t)(sequence * 37 % 3000);
}

static struct mr_change make_add(int64_t queue, int serial, const struct mr_change *previous)
{
    bool share = previous && previous->kind == MR_CHANGE_ADD && pick(2);
    last_sequence += !share;
    struct mr_payload *payload = share ? mr_payload_retain(previous->row.payload)
                                       : make_payload(last_sequence, size_of(last_sequence));
    struct mr_key key = {pick_rank(), serial};
    model[queue].rows[serial] =
        (struct model_row){model[queue].defined, key.rank, last_sequence, 0};
    return adding(queue, key, payload);
}

static struct mr_change make_update(int64_t queue, struct mr_key from)
{
    struct model_row *rows = model[queue].rows, moved = rows[from.serial];
    struct mr_key to = {pick_rank(), pick(SERIALS)};
    if (rows[to.serial].present || pick(2))
        to.serial = from.serial;
    uint32_t deliveries = (uint32_t)pick(1000);
    if (moved.present && moved.rank == from.rank) {
        rows[from.serial].present = false;
        rows[to.serial] = (struct model_row){true, to.rank, moved.sequence, deliveries};
    }
    return (struct mr_change){MR_CHANGE_UPDATE, queue, from, .row = {to, .deliveries = deliveries}};
}

static struct mr_change make_queue_change(int64_t queue, int serial)
{
    static struct mr_stored_queue definitions[QUEUES + 1];
    switch (pick(8)) {
    case 0:
        model[queue] = (struct model_queue){0};
        return (struct mr_change){.kind = MR_CHANGE_DROP, .queue = queue};
    case 1:
        for (int older = 0; older < serial; older++)
            model[queue].rows[older].present = false;
        return (struct mr_change){MR_CHANGE_PURGE, queue, .old_key.serial = serial};
    default:
        model[queue].defined = true;
        definitions[queue] = (struct mr_stored_queue){.id = queue, .destination = "/queue/model"};
        return (struct mr_change){MR_CHANGE_DEFINE, queue, .definition = &definitions[queue]};
    }
}

static struct mr_change make_change(const struct mr_change *previous)
{
    int64_t queue = 1 + pick(QUEUES);
    int serial = pick(SERIALS), dice = pick(100);
    struct model_row *row = &model[queue].rows[serial];
    struct mr_key named = {pick(8) ? row->rank : pick_rank(), serial};
    if (dice < 2)
        return make_queue_change(queue, serial);
    if (!row->present && dice < 85)
        return make_add(queue, serial, previous);
    if (dice % 3 == 0)
        return make_update(queue, named);
    row->present &= row->rank != named.rank;
    return removing(queue, named);
}

static void compare_queue(int64_t queue)
{
    int64_t ready = 0, due = 0;
    for (const struct model_row *row = model[queue].rows; row < model[queue].rows + SERIALS; row++)
        *(row->rank < MR_FIRST_DUE_RANK ? &ready : &due) += row->present;
    struct mr_stored_queue listed = find_queue(queue);
    ck_assert_int_eq(listed.id != 0, model[queue].defined);
    ck_assert_int_eq(listed.ready_rows, ready);
    ck_assert_int_eq(listed.due_rows, due);

    struct mr_page_request request = {queue, {0, 0}, INT64_MAX, SERIALS, .max_bytes = SIZE_MAX};
    struct mr_row rows[SERIALS];
    size_t count;
    bool more;
    assert_ok(store->ops->read(store, &request, rows, &count, &more));
    ck_assert_int_eq((int64_t)count, ready + due);
    for (size_t i = 0; i < count; i++) {
        struct mr_key key = rows[i].key, before = i ? rows[i - 1].key : (struct mr_key){-1, 0};
        const struct model_row *wanted = &model[queue].rows[key.serial];
        ck_assert(wanted->present && wanted->rank == key.rank &&
                  wanted->deliveries == rows[i].deliveries &&
                  (before.rank == key.rank ? before.serial < key.serial : before.rank < key.rank));
        assert_payload(rows[i].payload, wanted->sequence, size_of(wanted->sequence));
        mr_payload_release(rows[i].payload);
    }
}

static void run_batch(void)
{
    struct mr_change changes[MAX_BATCH];
    size_t count = (size_t)pick(MAX_BATCH);
    for (size_t i = 0; i < count; i++)
        changes[i] = make_change(i ? &changes[i - 1] : NULL);
    assert_ok(store->ops->commit(store, changes, count, last_sequence));
    for (size_t i = 0; i < count; i++)
        if (changes[i].kind == MR_CHANGE_ADD)
            mr_payload_release(changes[i].row.payload);
}

START_TEST(batches_act_as_their_changes_would_one_by_one)
{
    int64_t empty = store->ops->size(store);
    seed = (unsigned)_i;
    for (int batch = 0; batch < BATCHES; batch++) {
        run_batch();
        if (pick(15) == 0)
            reopen_store();
        for (int64_t queue = 1; queue <= QUEUES; queue++)
            compare_queue(queue);
        ck_assert_int_eq(listed_high_water, last_sequence);
    }
    for (int64_t queue = 1; queue <= QUEUES; queue++)
        must_commit({.kind = MR_CHANGE_DROP, .queue = queue});
    ck_assert_int_eq(store->ops->size(store), empty);
}
END_TEST

void add_model_tests(Suite *suite)
{
    tcase_add_loop_test(store_case(suite, "model"), batches_act_as_their_changes_would_one_by_one,
                        1, 4);
}
