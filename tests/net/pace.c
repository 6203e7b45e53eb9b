/* The pace is a function of reads and times, so these feed it both. */
#include "net/pace.h"

#include "net/fixture.h"

static struct mr_pace pace;
static int64_t now = 1000000;

/* Returns for how many of the milliseconds it deferred. */
static int feed(int milliseconds, int reads_a_millisecond, size_t frames_a_read)
{
    int deferred = 0;
    for (int64_t end = now + milliseconds; now < end; now++) {
        for (int i = 0; i < reads_a_millisecond; i++)
            mr_pace_note_read(&pace, frames_a_read, now);
        deferred += pace.defers;
    }
    return deferred;
}

START_TEST(clients_that_wait_or_write_in_bulk_are_never_deferred_to)
{
    ck_assert_int_eq(feed(1000, 50, 1), 0);
    ck_assert_int_eq(feed(1000, 2, 500), 0);
}
END_TEST

START_TEST(it_defers_to_a_stream_until_that_ends)
{
    feed(200, 20, 4);
    ck_assert_int_eq(feed(1000, 2, 40), 1000);
    now += 1000;
    mr_pace_note_time(&pace, now);
    ck_assert(!pace.defers);

    feed(201, 20, 4); /* and it needs no rest before the next */
    ck_assert(pace.defers);
    feed(200, 100, 1); /* as many frames, but from clients that wait */
    ck_assert(!pace.defers);
}
END_TEST

/* As for a client that sends a few and waits, on a machine whose processors are all busy. */
START_TEST(tries_that_do_harm_grow_rare)
{
    int deferred = 0;
    for (int second = 0; second < 180; second++) {
        if (second == 120)
            deferred = 0;
        for (int i = 0; i < 1000; i++)
            deferred += feed(1, pace.defers ? 1 : 10, 4);
    }
    ck_assert_int_gt(deferred, 0);
    ck_assert_int_le(deferred, 200);
}
END_TEST

void add_pace_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "pace");
    tcase_add_test(tests, clients_that_wait_or_write_in_bulk_are_never_deferred_to);
    tcase_add_test(tests, it_defers_to_a_stream_until_that_ends);
    tcase_add_test(tests, tries_that_do_harm_grow_rare);
}
