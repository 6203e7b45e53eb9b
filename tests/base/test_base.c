/* Text, buffers, maps, errors, the log and threads. */
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/fair_queue.h"
#include "base/log.h"
#include "base/map.h"
#include "base/name_tree.h"
#include "base/pattern.h"
#include "base/processors.h"
#include "base/thread.h"
#include "support/folder.h"
#include "support/runner.h"

START_TEST(splitting_keeps_empty_parts)
{
    struct mr_buffer seen = {0};
    struct mr_text rest = MR_TEXT(",a,,bc,"), part;
    while (mr_text_split(&rest, ',', &part))
        mr_buffer_printf(&seen, "[%.*s]", MR_TEXT_ARGS(part));
    ck_assert_str_eq(seen.data, "[][a][][bc][]");
    mr_buffer_free(&seen);
}
END_TEST

START_TEST(numbers_are_read_to_the_ends_of_their_range)
{
    int64_t value = 0;
    ck_assert(mr_text_to_int(MR_TEXT("-9223372036854775808"), &value) && value == INT64_MIN);
    ck_assert(mr_text_to_int(MR_TEXT("+9223372036854775807"), &value) && value == INT64_MAX);
    static const char *const bad[] = {NULL, "", "-", "+-1", "1 ", "0x1", "9223372036854775808"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ck_assert(!mr_text_to_int(mr_text_of(bad[i]), &value));
}
END_TEST

static void assert_written_as_by_printf(uint64_t value)
{
    char written[MR_DECIMAL_SIZE + 1], expected[MR_DECIMAL_SIZE + 1];
    *mr_write_decimal(written, value) = '\0';
    snprintf(expected, sizeof expected, "%ju", (uintmax_t)value);
    if (strcmp(written, expected) != 0)
        ck_abort_msg("%s was written as %s", expected, written);
}

START_TEST(numbers_are_written_as_printf_would)
{
    assert_written_as_by_printf(UINT64_MAX);
    uint64_t scale = 1;
    for (int zeros = 0; zeros < MR_DECIMAL_SIZE; zeros++, scale *= 10) {
        for (uint64_t digits = 0; digits <= 10000; digits++) {
            assert_written_as_by_printf(digits * scale);
            assert_written_as_by_printf(digits * scale - 1);
        }
    }
}
END_TEST

START_TEST(utf8_must_be_shortest_whole_and_in_range)
{
    ck_assert(mr_text_is_utf8(MR_TEXT("a long run of ASCII, \0 é € \xf4\x8f\xbf\xbf")));
    static const char *const bad[] = {"\x80",         "\xc0\xaf",         "\xe0\x9f\xbf",
                                      "\xed\xa0\x80", "\xf4\x90\x80\x80", "1234567\xe2\x82",
                                      "\xe2(\xac",    "\xf8\x88\x80\x80"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ck_assert(!mr_text_is_utf8(mr_text_of(bad[i])));
}
END_TEST

START_TEST(a_buffer_keeps_its_bytes_and_remembers_a_failure)
{
    struct mr_buffer buffer = {0};
    for (int i = 0; i < 1000; i++)
        mr_buffer_printf(&buffer, "%03d", i);
    ck_assert(!buffer.failed);
    ck_assert_ptr_null(mr_buffer_reserve(&buffer, SIZE_MAX));
    ck_assert(buffer.failed);
    ck_assert_uint_eq(buffer.size, 3000);
    ck_assert_str_eq(buffer.data + 2994, "998999");
    mr_buffer_free(&buffer);
}
END_TEST

START_TEST(maps_agree_with_an_array_while_they_grow_and_shrink)
{
    enum {
        KEYS = 600,
        STEPS = 40000
    };
    static char keys[KEYS][24];
    static void *model[KEYS];
    struct mr_map map = {0};
    struct mr_idmap ids = {0};
    unsigned seed = 1;
    int mistakes = 0;
    for (int step = 0; step < STEPS; step++) {
        unsigned i = (unsigned)rand_r(&seed) % KEYS;
        snprintf(keys[i], sizeof keys[i], "%*u", (int)(i % 20), i);
        struct mr_text key = mr_text_of(keys[i]);
        mistakes += mr_map_get(&map, key) != model[i] || mr_idmap_get(&ids, i) != model[i];
        if (rand_r(&seed) % 100 < (step / 5000 % 2 ? 2 : 90)) {
            model[i] = keys[i] + step % 8;
            mistakes += !mr_map_put(&map, key, model[i]) || !mr_idmap_put(&ids, i, model[i]);
        } else {
            mistakes += mr_map_remove(&map, key) != model[i];
            mistakes += mr_idmap_remove(&ids, i) != model[i];
            model[i] = NULL;
        }
    }
    ck_assert_int_eq(mistakes, 0);

    size_t present = 0, walked = 0;
    for (size_t i = 0; i < KEYS; i++)
        present += model[i] != NULL;
    for (size_t cursor = 0; mr_idmap_next(&ids, &cursor);)
        walked++;
    ck_assert(present > 0 && walked == present && map.count == present);

    size_t cursor = 0;
    for (const char *value; (value = mr_idmap_any(&ids, &cursor)); present--)
        ck_assert_ptr_eq(mr_idmap_remove(&ids, (size_t)(value - keys[0]) / sizeof keys[0]), value);
    ck_assert_uint_eq(present, 0);
    mr_map_free(&map);
    mr_idmap_free(&ids);
}
END_TEST

START_TEST(an_error_may_wrap_the_last_one)
{
    mr_set_error("inner");
    ck_assert_int_eq(mr_fail(MR_EIO, "outer: %s", mr_last_error()), MR_EIO);
    ck_assert_str_eq(mr_last_error(), "outer: inner");
    ck_assert_str_eq(mr_status_name(MR_EUNKNOWN), "MR_EUNKNOWN");
    ck_assert_str_eq(mr_status_name((mr_status)-1), "unknown status");
}
END_TEST

static void record(mr_log_level level, const char *line, void *lines)
{
    mr_buffer_printf(lines, "%d %s|", level, line);
}

START_TEST(the_log_filters_by_level_and_escapes_controls)
{
    struct mr_buffer lines = {0};
    mr_log_set_handler(MR_LOG_WARNING, record, &lines);
    mr_log(MR_LOG_INFO, "too detailed");
    mr_log(MR_LOG_WARNING, "%s", "é\n\x1b[2J\xc2\x9b\xff");
    mr_log_set_handler(MR_LOG_DEBUG, NULL, NULL);
    mr_log(MR_LOG_ERROR, "nobody listens");
    ck_assert_str_eq(lines.data, "1 é\\x0a\\x1b[2J\\xc2\\x9b\\xff|");
    mr_buffer_free(&lines);

    struct mr_log_gate gate = {0};
    ck_assert(mr_log_gate_pass(&gate));
    ck_assert(!mr_log_gate_pass(&gate));
}
END_TEST

static bool blocks_sigterm(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGTERM);
}

static void describe_thread(void *description)
{
    char name[MR_THREAD_NAME_SIZE];
    pthread_getname_np(pthread_self(), name, sizeof name);
    mr_buffer_printf(description, "%s %d %d", name, mr_thread_role() == MR_THREAD_NETWORK,
                     blocks_sigterm());
}

START_TEST(a_thread_has_a_name_and_a_role_and_takes_no_signals)
{
    struct mr_buffer description = {0};
    pthread_t thread;
    assert_ok(mr_thread_start(&thread, "a-name-that-is-too-long", MR_THREAD_NETWORK,
                              describe_thread, &description));
    pthread_join(thread, NULL);
    ck_assert_str_eq(description.data, "a-name-that-is- 1 1");
    ck_assert(!blocks_sigterm());
    mr_buffer_free(&description);
}
END_TEST

struct indexed {
    struct mr_name_item item;
    struct mr_buffer name;
};

/* A quarter are longer than the tree is deep. */
static void make_name(struct mr_buffer *name, unsigned *seed, bool *is_long)
{
    static const char *const segments[] = {"a", "a", "b", "c", "", "*", "*", ">"};
    *is_long = rand_r(seed) % 4 == 0;
    name->size = 0;
    mr_buffer_printf(name, "%s", *is_long ? "x.x.x.x.x.x.x.x.x.x.x.x.x.x." : "");
    for (int left = rand_r(seed) % 4; left >= 0; left--)
        mr_buffer_printf(name, "%s%s", segments[rand_r(seed) % 8], left ? "." : "");
}

static int times_found(const struct mr_buffer *found, const struct indexed *wanted)
{
    int times = 0;
    for (size_t i = 0; i < mr_buffer_count(found, void *); i++)
        times += mr_buffer_items(found, void *)[i] == wanted;
    return times;
}

START_TEST(a_name_tree_finds_what_patterns_cover_and_little_else)
{
    enum {
        COUNT = 60
    };
    struct indexed all[COUNT] = {0};
    struct mr_name_tree tree = {0};
    struct mr_buffer query = {0}, names = {0}, patterns = {0};
    unsigned seed = 1;
    for (int round = 0; round < 1000; round++) {
        bool is_long;
        struct indexed *changed = &all[round % COUNT];
        mr_name_tree_remove(&tree, &changed->item);
        make_name(&changed->name, &seed, &is_long);
        ck_assert(mr_name_tree_add(&tree, mr_buffer_text(&changed->name), &changed->item, changed));

        make_name(&query, &seed, &is_long);
        struct mr_text text = mr_buffer_text(&query);
        names.size = patterns.size = 0;
        mr_name_tree_find_names(&tree, text, &names);
        mr_name_tree_find_patterns(&tree, text, &patterns);
        for (const struct indexed *each = all; each < all + COUNT && each->item.place; each++) {
            struct mr_text name = mr_buffer_text(&each->name);
            if (strcmp(name.data, ">") == 0 || strcmp(text.data, ">") == 0)
                continue; /* no destination has that name */
            bool exact = !is_long && !strchr(name.data, '>') && !strchr(text.data, '>');
            bool is_name = mr_pattern_covers(text, name);
            bool is_pattern = mr_pattern_covers(name, text);
            if (((is_name || exact) && times_found(&names, each) != is_name) ||
                ((is_pattern || exact) && times_found(&patterns, each) != is_pattern))
                ck_abort_msg("searching for %s is wrong about %s", text.data, name.data);
        }
    }
    for (int i = 0; i < COUNT; i++) {
        mr_name_tree_remove(&tree, &all[i].item);
        mr_buffer_free(&all[i].name);
    }
    ck_assert_ptr_null(tree.root);
    mr_buffer_free(&query);
    mr_buffer_free(&names);
    mr_buffer_free(&patterns);
}
END_TEST

START_TEST(a_crowd_in_a_fair_queue_holds_up_no_other_key_and_no_latecomer)
{
    static const struct mr_text crowd[] = {{"a", 1}, {"x", 1}}, other_user[] = {{"a", 1}, {"y", 1}},
                                other_host[] = {{"b", 1}, {"x", 1}};
    struct mr_fair_node queue, items[100];
    mr_fair_queue_init(&queue);
    for (int i = 0; i < 100; i++) {
        const struct mr_text *keys = i == 40 ? other_user : crowd;
        ck_assert(mr_fair_queue_add(&queue, i == 60 ? other_host : keys, 2, &items[i]));
    }
    static const int first[] = {0, 60, 40, 99, 1, 98};
    for (int i = 0; i < 100; i++) {
        const struct mr_fair_node *item = mr_fair_queue_take(&queue);
        ck_assert_ptr_nonnull(item);
        if (i < 6)
            ck_assert_int_eq(item - items, first[i]);
    }
    ck_assert_ptr_null(mr_fair_queue_take(&queue));
}
END_TEST

START_TEST(processors_follow_the_affinity_mask)
{
    cpu_set_t before, one;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    int64_t count = mr_processors();
    ck_assert_int_eq(sched_setaffinity(0, sizeof before, &before), 0);
    ck_assert_int_eq(count, 1);
}
END_TEST

/* Makes a file with that text, or a folder if the text is NULL. */
static void make_in(const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = text ? fopen(path, "w") : NULL;
    ck_assert(text ? file && fputs(text, file) >= 0 && fclose(file) == 0 : mkdir(path, 0700) == 0);
}

START_TEST(the_tightest_cgroup_quota_counts_rounded_up)
{
    static const struct {
        const char *membership;
        int64_t processors;
    } cases[] = {
        {"0::/\n", INT64_MAX},
        {"0::/a\n", 3},
        {"0::/a/b\n", 3},
        {"0::/a/not/mounted\n", 3},
        {"5:cpuset:/\nno colons\n", INT64_MAX},
        {"5:memory:/a\n4:cpuacct,cpu:/c\n0::/\n", 2},
    };
    char *top = folder_create(), membership[PATH_MAX];
    make_in(top, "a", NULL);
    make_in(top, "a/b", NULL);
    make_in(top, "cpu", NULL);
    make_in(top, "cpu/c", NULL);
    make_in(top, "cpu.max", "max 100000\n");
    make_in(top, "a/cpu.max", "250000 100000\n");
    make_in(top, "a/b/cpu.max", "800000 100000\n");
    make_in(top, "cpu/cpu.cfs_quota_us", "100000\n");
    make_in(top, "cpu/cpu.cfs_period_us", "50000\n");
    make_in(top, "cpu/c/cpu.cfs_quota_us", "-1\n");
    make_in(top, "cpu/c/cpu.cfs_period_us", "50000\n");
    (void)snprintf(membership, sizeof membership, "%s/membership", top);
    ck_assert_int_eq(mr_cgroup_processors(membership, top), INT64_MAX);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        make_in(top, "membership", cases[i].membership);
        ck_assert_int_eq(mr_cgroup_processors(membership, top), cases[i].processors);
    }
    folder_remove(top);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("base");
    TCase *tests = test_case(suite, "base");
    tcase_add_test(tests, splitting_keeps_empty_parts);
    tcase_add_test(tests, numbers_are_read_to_the_ends_of_their_range);
    tcase_add_test(tests, numbers_are_written_as_printf_would);
    tcase_add_test(tests, utf8_must_be_shortest_whole_and_in_range);
    tcase_add_test(tests, a_buffer_keeps_its_bytes_and_remembers_a_failure);
    tcase_add_test(tests, maps_agree_with_an_array_while_they_grow_and_shrink);
    tcase_add_test(tests, a_name_tree_finds_what_patterns_cover_and_little_else);
    tcase_add_test(tests, a_crowd_in_a_fair_queue_holds_up_no_other_key_and_no_latecomer);
    tcase_add_test(tests, an_error_may_wrap_the_last_one);
    tcase_add_test(tests, the_log_filters_by_level_and_escapes_controls);
    tcase_add_test(tests, a_thread_has_a_name_and_a_role_and_takes_no_signals);
    tcase_add_test(tests, processors_follow_the_affinity_mask);
    tcase_add_test(tests, the_tightest_cgroup_quota_counts_rounded_up);
    return suite;
}
