/* Blocks that one thread takes and another gives back. */
#include "message/recycle.h"

#include <pthread.h>
#include <string.h>

#include "message/topics.h"

enum {
    BLOCKS = 30000, /* more than the depot keeps */
    LARGEST = 1600  /* past the sizes that are reused */
};

static unsigned char *blocks[BLOCKS];
static size_t damaged; /* written by one thread at a time, between joins */

static size_t size_of(size_t block)
{
    return 1 + block % LARGEST;
}

static void *take_all(void *unused)
{
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = mr_recycle_take(size_of(i));
        memset(blocks[i], (unsigned char)i, size_of(i));
    }
    return unused;
}

static void *give_all(void *unused)
{
    for (size_t i = 0; i < BLOCKS; i++) {
        for (size_t at = 0; at < size_of(i); at++)
            damaged += blocks[i][at] != (unsigned char)i;
        mr_recycle_give(blocks[i], size_of(i));
    }
    return unused;
}

static void run_on_a_new_thread(void *(*step)(void *))
{
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, step, NULL), 0);
    pthread_join(thread, NULL);
}

START_TEST(no_block_is_short_or_taken_twice)
{
    take_all(NULL);
    run_on_a_new_thread(give_all);
    run_on_a_new_thread(take_all);
    give_all(NULL);
    take_all(NULL);
    give_all(NULL);
    ck_assert_uint_eq(damaged, 0);
}
END_TEST

void add_recycle_tests(Suite *suite)
{
    tcase_add_test(test_case(suite, "recycle"), no_block_is_short_or_taken_twice);
}
