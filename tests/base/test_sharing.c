/* Biased words, and the lock that is made of one. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/lock.h"
#include "support/latch.h"
#include "support/runner.h"

static pthread_t start(void (*run)(void *), void *argument)
{
    pthread_t thread;
    assert_ok(mr_thread_start(&thread, "rival", MR_THREAD_GENERAL, run, argument));
    return thread;
}

static bool has_bias(const struct mr_biased *word)
{
    return mr_seat_in(word->bits) != 0;
}

static void add_one(void *word)
{
    mr_biased_add(word, 1);
}

static void add_one_with_grant(void *word)
{
    mr_bias_grant();
    add_one(word);
}

/* The word is left at 1. */
static void take_bias(struct mr_biased *word)
{
    mr_bias_allow();
    add_one_with_grant(word);
    ck_assert(has_bias(word));
}

static void forbid_membarrier(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

START_TEST(a_word_holds_the_same_values_with_a_bias_as_without)
{
    const uint64_t largest = UINT64_MAX >> MR_SEAT_BITS;
    struct mr_biased word = {0};
    if (_i)
        take_bias(&word);
    else
        add_one(&word);
    ck_assert_uint_eq(mr_biased_add(&word, -1), 1);
    ck_assert_uint_eq(mr_biased_exchange(&word, largest), 0);
    ck_assert(!mr_biased_replace(&word, 0, 7));
    ck_assert_uint_eq(mr_biased_load(&word), largest);
    ck_assert(mr_biased_replace(&word, largest, 7));
    ck_assert_uint_eq(mr_biased_load(&word), 7);
    ck_assert_int_eq(has_bias(&word), _i);
}
END_TEST

START_TEST(a_bias_is_earned_slowly_and_covers_few_words)
{
    struct mr_biased words[100] = {0};
    mr_bias_allow();
    for (; !has_bias(words); add_one(words))
        mr_bias_earn();
    ck_assert_uint_gt(mr_biased_load(words), 10000);

    int biased = 0;
    for (int i = 0; i < 100; i++) {
        add_one(&words[i]);
        biased += has_bias(&words[i]);
    }
    ck_assert_int_eq(biased, 8);
}
END_TEST

START_TEST(there_is_no_bias_unless_the_library_and_the_kernel_allow_it)
{
    if (_i) {
        forbid_membarrier();
        mr_bias_allow();
    }
    struct mr_biased word = {0};
    add_one_with_grant(&word);
    ck_assert(!has_bias(&word));
}
END_TEST

static void expect_one(void *word)
{
    ck_assert_uint_eq(mr_biased_load(word), 1);
}

START_TEST(a_read_by_another_thread_ends_only_that_words_bias)
{
    struct mr_biased read = {0}, unread = {0};
    take_bias(&read);
    take_bias(&unread);
    pthread_join(start(expect_one, &read), NULL);
    ck_assert(!has_bias(&read));
    ck_assert_uint_eq(mr_seat_in(unread.bits), mr_bias.key);
}
END_TEST

/* The second time, the process forbids the kernel's fence while it has a bias. */
START_TEST(an_owner_in_the_middle_of_a_write_is_waited_for)
{
    struct mr_biased word = {0};
    take_bias(&word);
    if (_i)
        forbid_membarrier();
    uint8_t key = mr_bias_begin_write();
    uint64_t bits = word.bits;
    ck_assert_uint_eq(mr_seat_in(bits), key);
    pthread_t rival = start(add_one, &word);
    while (mr_bias.key == key)
        sched_yield();
    for (int turn = 0; turn < 100; turn++)
        sched_yield();
    ck_assert_uint_eq(word.bits, bits);
    word.bits = bits + (10 << MR_SEAT_BITS);
    mr_bias_end_write();
    pthread_join(rival, NULL);
    ck_assert_uint_eq(mr_biased_load(&word), 12);

    mr_bias.grants = 0;
    add_one_with_grant(&word);
    ck_assert_int_eq(has_bias(&word), !_i);
}
END_TEST

enum {
    CROWD = 300 /* more than there are seats */
};

START_TEST(a_thread_that_ends_frees_its_seat_and_its_words_stay_good)
{
    struct mr_biased words[CROWD] = {0};
    mr_bias_allow();
    for (int i = 0; i < CROWD; i++) {
        pthread_join(start(add_one_with_grant, &words[i]), NULL);
        ck_assert(has_bias(&words[i]));
    }
    for (int i = 0; i < CROWD; i++)
        expect_one(&words[i]);
}
END_TEST

static struct latch seated = LATCH_INIT, dismissed = LATCH_INIT;

static void add_one_and_stay(void *word)
{
    add_one_with_grant(word);
    latch_open(&seated);
    latch_wait(&dismissed);
}

START_TEST(threads_that_find_no_seat_go_without_a_bias)
{
    struct mr_biased words[CROWD] = {0};
    pthread_t threads[CROWD];
    mr_bias_allow();
    for (int i = 0; i < CROWD; i++)
        threads[i] = start(add_one_and_stay, &words[i]);
    ck_assert(latch_wait_for(&seated, CROWD));
    int biased = 0;
    for (int i = 0; i < CROWD; i++) {
        biased += has_bias(&words[i]);
        expect_one(&words[i]);
    }
    ck_assert_int_eq(biased, 254);
    latch_open(&dismissed);
    for (int i = 0; i < CROWD; i++)
        pthread_join(threads[i], NULL);
}
END_TEST

enum {
    CONTENDERS = 6,
    TURNS = 2000,
    ADDS = 100 /* to a turn */
};

static void add_and_grab(void *word)
{
    for (int turn = 0; turn < TURNS; turn++) {
        mr_bias_grant();
        for (int i = 0; i < ADDS; i++)
            add_one(word);
    }
}

START_TEST(no_change_is_lost_while_threads_take_the_bias_from_one_another)
{
    struct mr_biased word = {0};
    pthread_t threads[CONTENDERS];
    mr_bias_allow();
    for (int i = 0; i < CONTENDERS; i++)
        threads[i] = start(add_and_grab, &word);
    for (int i = 0; i < CONTENDERS; i++)
        pthread_join(threads[i], NULL);
    ck_assert(mr_biased_load(&word) == (uint64_t)CONTENDERS * TURNS * ADDS);
}
END_TEST

struct guarded_count {
    struct mr_lock lock;
    int count;
};

/* Yielding with the lock held sends the others to sleep on it. */
static void count_turns(void *argument)
{
    struct guarded_count *shared = argument;
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn % 50 == 0)
            mr_bias_grant();
        mr_lock(&shared->lock);
        int before = shared->count;
        if (turn % 64 == 0)
            sched_yield();
        shared->count = before + 1;
        mr_unlock(&shared->lock);
    }
}

START_TEST(a_lock_excludes_and_wakes_every_sleeper)
{
    struct guarded_count shared = {0};
    pthread_t threads[CONTENDERS];
    if (_i)
        mr_bias_allow();
    mr_bias_grant();
    mr_lock(&shared.lock);
    ck_assert_int_eq(has_bias(&shared.lock.state), _i);
    for (int i = 0; i < CONTENDERS; i++)
        threads[i] = start(count_turns, &shared);
    while (mr_biased_load(&shared.lock.state) != MR_LOCK_WANTED)
        sched_yield();
    ck_assert_int_eq(shared.count, 0);
    mr_unlock(&shared.lock);
    for (int i = 0; i < CONTENDERS; i++)
        pthread_join(threads[i], NULL);
    ck_assert(shared.count == CONTENDERS * TURNS);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sharing");
    TCase *tests = test_case(suite, "sharing");
    tcase_add_loop_test(tests, a_word_holds_the_same_values_with_a_bias_as_without, 0, 2);
    tcase_add_test(tests, a_bias_is_earned_slowly_and_covers_few_words);
    tcase_add_loop_test(tests, there_is_no_bias_unless_the_library_and_the_kernel_allow_it, 0, 2);
    tcase_add_test(tests, a_read_by_another_thread_ends_only_that_words_bias);
    tcase_add_loop_test(tests, an_owner_in_the_middle_of_a_write_is_waited_for, 0, 2);
    tcase_add_test(tests, a_thread_that_ends_frees_its_seat_and_its_words_stay_good);
    tcase_add_test(tests, threads_that_find_no_seat_go_without_a_bias);
    tcase_add_test(tests, no_change_is_lost_while_threads_take_the_bias_from_one_another);
    tcase_add_loop_test(tests, a_lock_excludes_and_wakes_every_sleeper, 0, 2);
    return suite;
}
