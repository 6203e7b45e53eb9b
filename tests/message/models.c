/* Random selectors and patterns, each checked against a model that is too plain to be wrong. */
#include <fnmatch.h>

#include "base/pattern.h"
#include "message/property.h"
#include "message/random.h"
#include "message/selector.h"
#include "message/topics.h"

enum {
    ROUNDS = 10000,
    ABSENT = 1000000,
    NO = 0, /* so AND is the least of two, OR the greatest, and NOT the mirror image */
    UNKNOWN = 1,
    YES = 2
};

static uint64_t seed = 20240607;

/* A selector being written. The functions that write one return what it should evaluate to. */
struct trial {
    struct mr_buffer source;
    int values[3]; /* of the properties a, b and c, or ABSENT */
};

static bool selects(const char *source, struct mr_text properties)
{
    struct mr_draft draft = {.fields[MR_FIELD_PROPERTIES] = properties};
    struct mr_payload *payload;
    struct mr_selector *selector;
    if (mr_payload_create(&draft, &payload) != MR_OK ||
        mr_selector_compile(mr_text_of(source), 50, &selector) != MR_OK)
        ck_abort_msg("%s: %s", source, mr_last_error());
    bool matches = mr_selector_matches(selector, payload, 1);
    mr_selector_free(selector);
    mr_payload_release(payload);
    return matches;
}

static int write_factor(struct trial *trial)
{
    unsigned choice = random_below(&seed, 7);
    mr_buffer_printf(&trial->source, "%c", "abc0123"[choice]);
    return choice < 3 ? trial->values[choice] : (int)choice - 3;
}

/* Without brackets, so that precedence is under test. */
static int write_number(struct trial *trial)
{
    int x = write_factor(trial);
    if (random_below(&seed, 2))
        return x;
    mr_buffer_printf(&trial->source, " - ");
    int y = write_factor(trial);
    bool product = random_below(&seed, 2);
    mr_buffer_printf(&trial->source, product ? " * " : " + ");
    int z = write_factor(trial);
    if (x == ABSENT || y == ABSENT || z == ABSENT)
        return ABSENT;
    return product ? x - y * z : x - y + z;
}

static int verdict(int x, int y, bool holds)
{
    return x == ABSENT || y == ABSENT ? UNKNOWN : holds * YES;
}

static int least(int a, int b)
{
    return a < b ? a : b;
}

static int write_comparison(struct trial *trial)
{
    static const char *const spellings[] = {"=", "<>", "<", "<=", ">", ">=", "BETWEEN", "IS NULL"};
    int x = write_number(trial);
    unsigned choice = random_below(&seed, 8);
    mr_buffer_printf(&trial->source, " %s ", spellings[choice]);
    if (choice == 7)
        return x == ABSENT ? YES : NO;
    int y = write_number(trial);
    const bool holds[] = {x == y, x != y, (x < y), x <= y, (x > y), x >= y};
    if (choice < 6)
        return verdict(x, y, holds[choice]);
    mr_buffer_printf(&trial->source, " AND ");
    int z = write_number(trial);
    return least(verdict(x, y, x >= y), verdict(x, z, x <= z));
}

static int write_condition(struct trial *trial, int depth);

static int write_clause(struct trial *trial, int depth)
{
    bool negated = random_below(&seed, 3) == 0, nested = depth > 0 && random_below(&seed, 3) == 0;
    mr_buffer_printf(&trial->source, "%s%s", negated ? "NOT " : "", nested ? "(" : "");
    int value = nested ? write_condition(trial, depth - 1) : write_comparison(trial);
    mr_buffer_printf(&trial->source, "%s", nested ? ")" : "");
    return negated ? YES - value : value;
}

static int write_condition(struct trial *trial, int depth)
{
    int any = NO, all = write_clause(trial, depth);
    for (unsigned more = random_below(&seed, 4); more > 0; more--) {
        bool alternative = random_below(&seed, 2);
        mr_buffer_printf(&trial->source, alternative ? " OR " : " AND ");
        if (alternative) {
            any = any > all ? any : all;
            all = YES;
        }
        all = least(all, write_clause(trial, depth));
    }
    return any > all ? any : all;
}

START_TEST(selectors_agree_with_three_valued_logic)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct trial trial = {0};
        struct mr_buffer packed = {0};
        for (int i = 0; i < 3; i++) {
            int value = (int)random_below(&seed, 5);
            struct mr_property property = {{&"abc"[i], 1}, {MR_VALUE_INT, .integer = value}};
            if (random_below(&seed, 2))
                property.value = (struct mr_value){MR_VALUE_UNTYPED, .text = {&"01234"[value], 1}};
            trial.values[i] = value == 4 ? ABSENT : value;
            if (value != 4)
                mr_property_append(&packed, &property);
        }
        int wanted = write_condition(&trial, 2);
        if (selects(trial.source.data, mr_buffer_text(&packed)) != (wanted == YES))
            ck_abort_msg("round %d: %s", round, trial.source.data);
        mr_buffer_free(&trial.source);
        mr_buffer_free(&packed);
    }
}
END_TEST

/* The model is fnmatch, to which the three-byte euro sign is shown as one letter. */
START_TEST(like_agrees_with_fnmatch)
{
    static const char *const spellings[] = {"a", "b", "€", "_", "%"};
    for (int round = 0; round < ROUNDS; round++) {
        char shown[2][8] = {""};
        struct mr_buffer source = {0};
        for (int side = 0; side < 2; side++) {
            mr_buffer_printf(&source, side ? "' LIKE '" : "'");
            for (unsigned i = 0, size = random_below(&seed, 7); i < size; i++) {
                unsigned choice = random_below(&seed, side ? 5 : 3);
                shown[side][i] = "abe?*"[choice];
                mr_buffer_printf(&source, "%s", spellings[choice]);
            }
        }
        mr_buffer_printf(&source, "'");
        if (selects(source.data, (struct mr_text){0}) != (fnmatch(shown[1], shown[0], 0) == 0))
            ck_abort_msg("%s", source.data);
        mr_buffer_free(&source);
    }
}
END_TEST

/* Over dotted one-letter segments, `*` is fnmatch's `?`, and `>` is its `*` or nothing. */
static bool model_matches(const char *pattern, const char *name)
{
    char glob[16] = "";
    for (size_t i = 0; pattern[i]; i++)
        glob[i] = (char)(pattern[i] == '*' ? '?' : pattern[i] == '>' ? '*' : pattern[i]);
    if (fnmatch(glob, name, 0) == 0)
        return true;
    char *tail = strstr(glob, ".*");
    if (tail)
        *tail = '\0';
    return fnmatch(glob, name, 0) == 0;
}

/* Tries every name of up to four segments, over one letter more than patterns use. */
static bool model_covers(const char *pattern, const char *other)
{
    for (size_t segments = 1, count = 3; segments <= 4; segments++, count *= 3) {
        for (size_t code = 0; code < count; code++) {
            char name[] = ".......";
            for (size_t i = 0, rest = code; i < segments; i++, rest /= 3)
                name[2 * i] = "abc"[rest % 3];
            name[2 * segments - 1] = '\0';
            if (model_matches(other, name) && !model_matches(pattern, name))
                return false;
        }
    }
    return true;
}

START_TEST(patterns_agree_with_trying_every_name)
{
    for (int round = 0; round < ROUNDS / 2; round++) {
        char patterns[2][6] = {".....", "....."};
        for (int side = 0; side < 2; side++) {
            size_t segments = 1 + random_below(&seed, 3);
            for (size_t i = 0; i < segments; i++)
                patterns[side][2 * i] = "ab*>"[random_below(&seed, i + 1 == segments ? 4 : 3)];
            patterns[side][2 * segments - 1] = '\0';
        }
        if (mr_pattern_covers(mr_text_of(patterns[0]), mr_text_of(patterns[1])) !=
            model_covers(patterns[0], patterns[1]))
            ck_abort_msg("%s over %s", patterns[0], patterns[1]);
    }
}
END_TEST

void add_model_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "models");
    tcase_add_test(tests, selectors_agree_with_three_valued_logic);
    tcase_add_test(tests, like_agrees_with_fnmatch);
    tcase_add_test(tests, patterns_agree_with_trying_every_name);
}
