/* The backlog and the ledger, against plain arrays, under seeded random operations. */
#include <stdlib.h>

#include "broker/ledger.h"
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
    struct mr_backlog backlog = {0};
    size_t count = 0;
    for (int step = 0; step < STEPS; step++) {
        /* It fills and empties in waves, by turns in order and at random, to split and merge. */
        bool fills = step / 5000 % 2 == 0;
        int index = step / 10000 % 2 ? rand_r(&seed) % KEYS : step % KEYS;
        int wanted = first_from(present, index);
        const struct mr_entry *found = mr_backlog_from(&backlog, key_at(index));
        if ((found ? (int)found->row.arrived : KEYS) != wanted || backlog.count != count)
            ck_abort_msg("seed %d, step %d: wrong entry from %d", _i, step, index);

        if ((rand_r(&seed) % 8 != 0) != fills && found) {
            mr_backlog_remove(&backlog, found);
            present[wanted] = false;
            count--;
        } else if (!present[index]) {
            present[index] = mr_backlog_insert(
                &backlog, &(struct mr_entry){.row = {.key = key_at(index), .arrived = index}});
            count++;
        }
    }
    mr_backlog_free(&backlog);
}
END_TEST

START_TEST(ledger_finds_each_unsettled_tag_and_stays_small)
{
    unsigned seed = (unsigned)_i;
    bool present[KEYS] = {0};
    struct mr_ledger ledger = {0};
    for (int tag = 0; tag < KEYS; tag++) {
        ck_assert(mr_ledger_reserve(&ledger, 1));
        *mr_ledger_append(&ledger) = (struct mr_loan){.tag = (uint64_t)tag};
        present[tag] = true;
        while (tag > 0 && ledger.count > 20) { /* tag 0 is never settled */
            int index = 1 + rand_r(&seed) % tag;
            struct mr_loan *loan = mr_ledger_from(&ledger, (uint64_t)index);
            int wanted = first_from(present, index);
            ck_assert_int_eq(loan ? (int)loan->tag : KEYS, wanted);
            if (!loan)
                continue;
            struct mr_loan copy = *loan;
            mr_ledger_remove(&ledger, loan);
            present[wanted] = rand_r(&seed) % 4 == 0 && mr_ledger_restore(&ledger, &copy, 1);
        }
    }
    ck_assert_uint_lt(ledger.capacity, 100);
    ck_assert_uint_eq(mr_ledger_from(&ledger, 0)->tag, 0);
    mr_ledger_free(&ledger);
}
END_TEST

void add_container_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "containers");
    tcase_add_loop_test(tests, backlog_keeps_key_order_through_any_changes, 1, 4);
    tcase_add_loop_test(tests, ledger_finds_each_unsettled_tag_and_stays_small, 1, 4);
}
