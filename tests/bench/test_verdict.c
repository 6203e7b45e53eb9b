/* The rules by which `millrace-bench advise` chooses, on figures that are made up. */
#include "../../bench/verdict.h"
#include "support/runner.h"

/* A figure is its median, least and most. A candidate is its rate, p99 and exposure. */
static const struct example {
    const char *rule;
    struct candidate candidates[3];
    struct need need;
    struct verdict verdict;
} examples[] = {
    {"a clear gain is worth the exposure",
     {{{100, 90, 110}, {50, 50, 50}, 0},
      {{120, 115, 125}, {50, 50, 50}, 2},
      {{300, 280, 320}, {5, 5, 5}, 4}},
     {10, 0},
     {2, 2, true}},
    {"overlapping trials keep the safer mode",
     {{{100, 90, 110}, {50, 50, 50}, 0},
      {{250, 240, 290}, {50, 50, 50}, 2},
      {{300, 280, 320}, {5, 5, 5}, 4}},
     {10, 0},
     {2, 1, true}},
    {"steady trials within 5% keep the defaults",
     {{{100, 100, 100}, {50, 50, 50}, 0},
      {{103, 103, 103}, {50, 50, 50}, 0},
      {{104, 104, 104}, {5, 5, 5}, 4}},
     {10, 0},
     {2, 0, true}},
    {"a mode that ties with the defaults is never advised",
     {{{100, 100, 100}, {50, 50, 50}, 0},
      {{103, 103, 103}, {50, 50, 50}, 0},
      {{107, 107, 107}, {5, 5, 5}, 4}},
     {10, 0},
     {2, 0, true}},
    {"the fastest mode is out if it misses the bound",
     {{{100, 90, 110}, {50, 50, 50}, 0},
      {{150, 140, 160}, {60, 60, 60}, 2},
      {{300, 280, 320}, {900, 900, 900}, 4}},
     {10, 60},
     {1, 1, true}},
    {"a safer mode that ties is out if it misses the bound",
     {{{300, 280, 320}, {70, 70, 70}, 0},
      {{100, 90, 110}, {50, 50, 50}, 2},
      {{300, 280, 320}, {5, 5, 5}, 4}},
     {10, 60},
     {2, 2, true}},
    {"if none meets the bound, the safest of the nearest is named",
     {{{100, 90, 110}, {50, 45, 55}, 0},
      {{100, 90, 110}, {22, 19, 25}, 2},
      {{90, 80, 95}, {20, 18, 21}, 4}},
     {10, 1},
     {2, 1, false}},
    {"a mode that cannot carry the rate does not meet the need",
     {{{100, 90, 110}, {5, 5, 5}, 0},
      {{120, 115, 125}, {50, 50, 50}, 2},
      {{300, 280, 320}, {50, 50, 50}, 4}},
     {400, 0},
     {0, 0, false}},
};

START_TEST(the_verdict_follows_the_rule)
{
    const struct example *example = &examples[_i];
    struct verdict got = mr_bench_judge(example->candidates, 3, &example->need);
    ck_assert_msg(got.best == example->verdict.best && got.choice == example->verdict.choice &&
                      got.meets_need == example->verdict.meets_need,
                  "%s: best %zu, choice %zu, meets %d", example->rule, got.best, got.choice,
                  got.meets_need);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("verdict");
    tcase_add_loop_test(test_case(suite, "verdict"), the_verdict_follows_the_rule, 0,
                        COUNT_OF(examples));
    return suite;
}
