/* The backlog and the list, against plain arrays, under seeded random operations. */
#include <stdlib.h>

#include "broker/queue/unacked.h"
#include "broker/rig.h"

enum {
    KEYS = 2000,
    STEPS = 60000
};

static struct mr_key key_at(int index)
{
    return (struct mr_key){index / 100, index % 100};
}

static int first_from(const bool *present, int index)
{
    while (index < KEYS && !present[index])
        index++;
    return index;
}

START_TEST(backlog_keeps_key_order_through_any_changes)
{
    unsigned seed = (unsigned)_i;
    bool present[KEYS] = {0};
    struct mr_entries backlog = {0};
    size_t count = 0;
    for (int step = 0; step < STEPS; step++) {
        /* It fills and empties in waves, by turns in order and at random, to split and merge. */
        bool fills = step / 5000 % 2 == 0;
        int index = step / 10000 % 2 ? rand_r(&seed) % KEYS : step % KEYS;
        int wanted = first_from(present, index);
        const struct mr_entry *found = mr_entries_from(&backlog, key_at(index));
        if ((found ? (int)found->row.arrived : KEYS) != wanted || backlog.count != count)
            ck_abort_msg("seed %d, step %d: wrong entry from %d", _i, step, index);

        if ((rand_r(&seed) % 8 != 0) != fills && found) {
            mr_entries_remove(&backlog, found);
            present[wanted] = false;
            count--;
        } else if (!present[index]) {
            present[index] = mr_entries_insert(
                &backlog, &(struct mr_entry){.row = {.key = key_at(index), .arrived = index}});
            count++;
        }
    }
    mr_entries_free(&backlog);
}
END_TEST

START_TEST(ledger_finds_each_unsettled_tag_and_stays_small)
{
    unsigned seed = (unsigned)_i;
    bool present[KEYS] = {0};
    struct mr_unacked_list list = {0};
    for (int tag = 0; tag < KEYS; tag++) {
        ck_assert(mr_unacked_reserve(&list, 1));
        *mr_unacked_append(&list) = (struct mr_unacked){.tag = (uint64_t)tag};
        present[tag] = true;
        while (tag > 0 && list.count > 20) { /* tag 0 is never settled */
            int index = 1 + rand_r(&seed) % tag;
            struct mr_unacked *unacked = mr_unacked_from(&list, (uint64_t)index);
            int wanted = first_from(present, index);
            ck_assert_int_eq(unacked ? (int)unacked->tag : KEYS, wanted);
            if (!unacked)
                continue;
            struct mr_unacked copy = *unacked;
            mr_unacked_remove(&list, unacked);
            present[wanted] = rand_r(&seed) % 4 == 0 && mr_unacked_restore(&list, &copy, 1);
        }
    }
    ck_assert_uint_lt(list.capacity, 100);
    ck_assert_uint_eq(mr_unacked_from(&list, 0)->tag, 0);
    mr_unacked_free(&list, NULL);
}
END_TEST

START_TEST(an_array_that_outlasts_its_deliveries_is_counted_or_shrinks)
{
    enum {
        COUNT = 10000
    };
    struct mr_memory memory;
    mr_memory_init(&memory, 32 << 20);
    size_t others = _i ? 4 << 20 : 0; /* which leave it no room */
    mr_memory_resize_buffers(&memory, 0, others);
    struct mr_unacked_list list = {0};
    for (uint64_t tag = 1; tag <= COUNT; tag++) {
        ck_assert(mr_unacked_reserve(&list, 1));
        *mr_unacked_append(&list) = (struct mr_unacked){.tag = tag};
    }
    for (uint64_t tag = 1; tag <= COUNT; tag++) {
        struct mr_unacked taken;
        ck_assert_uint_eq(mr_unacked_take(&list, 0, COUNT, &taken, 1), 1);
        ck_assert_uint_eq(taken.tag, tag);
        if (mr_unacked_needs_trim(&list))
            mr_unacked_trim(&list, &memory);
    }
    if (others)
        ck_assert_uint_lt(list.capacity, 10);
    else
        ck_assert_uint_ge(memory.transit.size, COUNT * sizeof *list.items);
    mr_unacked_free(&list, &memory);
    ck_assert_uint_eq(memory.transit.size, others);
    mr_memory_destroy(&memory);
}
END_TEST

void add_container_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "containers");
    tcase_add_loop_test(tests, backlog_keeps_key_order_through_any_changes, 1, 4);
    tcase_add_loop_test(tests, ledger_finds_each_unsettled_tag_and_stays_small, 1, 4);
    tcase_add_loop_test(tests, an_array_that_outlasts_its_deliveries_is_counted_or_shrinks, 0, 2);
}
