/* Selectors by example. */
#include "message/property.h"
#include "message/selector.h"
#include "message/topics.h"

static struct mr_payload *payload;

static void make_payload(void)
{
    const struct mr_property properties[] = {
        {MR_TEXT("n"), {MR_VALUE_UNTYPED, .text = MR_TEXT("10")}},
        {MR_TEXT("m"), {MR_VALUE_UNTYPED, .text = MR_TEXT("9")}},
        {MR_TEXT("f"), {MR_VALUE_UNTYPED, .text = MR_TEXT("2.5")}},
        {MR_TEXT("s"), {MR_VALUE_UNTYPED, .text = MR_TEXT("abc")}},
        {MR_TEXT("b"), {MR_VALUE_UNTYPED, .text = MR_TEXT("True")}},
        {MR_TEXT("my-h"), {MR_VALUE_UNTYPED, .text = MR_TEXT("it's 5%")}},
        {MR_TEXT("typed"), {MR_VALUE_STRING, .text = MR_TEXT("10")}},
        {MR_TEXT("flag"), {MR_VALUE_BOOL, .integer = 1}},
    };
    struct mr_buffer packed = {0};
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        mr_property_append(&packed, &properties[i]);
    struct mr_draft draft = {.envelope = {.timestamp = 100,
                                          .expires = 200,
                                          .group_sequence = 3,
                                          .priority = 7,
                                          .traits = MR_TRAIT_PERSISTENT}};
    draft.fields[MR_FIELD_DESTINATION] = MR_TEXT("/queue/q");
    draft.fields[MR_FIELD_ID] = MR_TEXT("ID:1");
    draft.fields[MR_FIELD_REPLY_TO] = MR_TEXT("/temp-topic/r");
    draft.fields[MR_FIELD_GROUP_ID] = MR_TEXT("g");
    draft.fields[MR_FIELD_TYPE] = MR_TEXT("order");
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);
    assert_ok(mr_payload_create(&draft, &payload));
    mr_buffer_free(&packed);
}

static void free_payload(void)
{
    mr_payload_release(payload);
}

/* `sources` is one selector a line. */
static void assert_each(const char *sources, bool wanted)
{
    struct mr_text rest = mr_text_of(sources), source;
    while (mr_text_split(&rest, '\n', &source)) {
        struct mr_selector *selector;
        assert_ok(mr_selector_compile(source, 10, &selector));
        ck_assert_msg(mr_selector_matches(selector, payload, 2) == wanted, "%.*s",
                      MR_TEXT_ARGS(source));
        mr_selector_free(selector);
    }
}

START_TEST(untyped_text_is_read_as_what_it_meets)
{
    assert_each("n > 9\nn = 10.0\nn = '10'\nf > 2\nn > m\nb = TRUE\ns = FALSE\nNOT (s > 5)\n"
                "s <> 5\nn + 1 = 11\nn = 0xA\nn = 012\nn = 10L\nn = 1e1\n-n % 3 = -1\n"
                "f * 2 = 5\nf % 2 = 0.5",
                true);
    assert_each("s > 5\ns <= 5\nn = '010'\nb\ntyped = 10\ntyped > 1", false);
}
END_TEST

START_TEST(missing_values_are_unknown_and_errors_do_not_match)
{
    assert_each("q IS NULL\nq = 1 OR flag\nNOT (q = 1 AND n = 0)\nq + 1 IS NULL", true);
    assert_each("q <> 'x'\nNOT (q = 'x')\nq NOT IN ('x')\nq NOT LIKE 'x'\nq NOT BETWEEN 1 AND 2\n"
                "s * 2 > 0\nNOT (s * 2 > 0)\nn / 0 > 0\nNOT s\ntyped + 1 = 11",
                false);
}
END_TEST

START_TEST(headers_quotes_and_keywords)
{
    assert_each("JMSType = 'order' and JMSPriority / 2 = 3.5\nJMSDeliveryMode = 'PERSISTENT'\n"
                "JMSRedelivered AND JMSXDeliveryCount = 2\nJMSDestination = 'queue://q'\n"
                "JMSMessageID = 'ID:1'\nJMSReplyTo = 'temp-topic://r'\nJMSXGroupID = 'g'\n"
                "JMSXGroupSeq = 3\nJMSTimestamp = 100\nJMSExpiration = 200\n"
                "JMSCorrelationID IS NULL AND type IS NULL\n\"my-h\" = 'it''s 5%'\n"
                "\"my-h\" like '%5!%' escape '!'\ns IN ('z', 'abc', '')\nNOT s = 'x'\n"
                "9223372036854775807 + 1 > 0\n-9223372036854775808 / -1 > 0",
                true);
}
END_TEST

START_TEST(comments_are_blanks)
{
    assert_each("/* a */ n /**/ = /* ' */ 10 /* * */\nn = 10 -- OR\r-- more\r AND flag\nn--1 = 11\n"
                "s <> '/*' AND s <> '*/'",
                true);
}
END_TEST

START_TEST(typed_strings_are_converted_on_request)
{
    assert_each("convert_string_expressions:typed = 10\nconvert_string_expressions:typed > 9.5\n"
                "convert_string_expressions:flag = 'true' AND JMSPriority = '7'",
                true);
    assert_each("flag = 'true'\nJMSPriority = '7'\nconvert_string_expressions:typed = '010'\n"
                "convert_string_expressions:typed < 9",
                false);
}
END_TEST

START_TEST(bad_selectors_name_their_fault)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"a != 1", "write <>"},
        {"s > 'a'", "only numbers"},
        {"n IN (10)", "string"},
        {"q = NULL", "IS NULL"},
        {"a = = (", "position 5"},
        {"a = 'x", "never closed"},
        {"a = 1 /* b", "a comment is never closed"},
        {"1 + 2", "condition"},
        {"size >", "at its end"},
        {"a = 09", "malformed"},
        {"XPATH '//a'", "XPATH"},
        {"REGEX('a', b)", "REGEX"},
        {"a LIKE 'b' ESCAPE 'cd'", "one character"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct mr_selector *selector;
        assert_status(mr_selector_compile(mr_text_of(cases[i][0]), 10, &selector), MR_ESELECTOR);
        ck_assert_msg(strstr(mr_last_error(), cases[i][1]), "%s", mr_last_error());
    }
}
END_TEST

static struct mr_buffer repeat(const char *start, const char *middle, int times, const char *end)
{
    struct mr_buffer text = {0};
    mr_buffer_printf(&text, "%s", start);
    while (times-- > 0)
        mr_buffer_printf(&text, "%s", middle);
    ck_assert(mr_buffer_printf(&text, "%s", end));
    return text;
}

START_TEST(nesting_is_limited_but_long_chains_are_not)
{
    static const char *const openers[] = {"(", "NOT ", "-"};
    for (size_t i = 0; i < sizeof openers / sizeof *openers; i++) {
        struct mr_selector *selector;
        struct mr_buffer deep = repeat("", openers[i], 100000, "a");
        assert_status(mr_selector_compile(mr_buffer_text(&deep), 10, &selector), MR_ELIMIT);
        mr_buffer_free(&deep);
    }
    struct mr_buffer chain = repeat("", "n = 1 OR ", 20000, "n = 10");
    assert_each(chain.data, true);
    mr_buffer_free(&chain);
}
END_TEST

START_TEST(like_does_not_backtrack)
{
    struct mr_buffer text = repeat("'", "a", 5000, "' LIKE '");
    struct mr_buffer whole = repeat(text.data, "%a_", 500, "%b'");
    assert_each(whole.data, false);
    mr_buffer_free(&whole);
    mr_buffer_free(&text);
}
END_TEST

void add_selector_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "selectors");
    tcase_add_checked_fixture(tests, make_payload, free_payload);
    tcase_add_test(tests, untyped_text_is_read_as_what_it_meets);
    tcase_add_test(tests, missing_values_are_unknown_and_errors_do_not_match);
    tcase_add_test(tests, headers_quotes_and_keywords);
    tcase_add_test(tests, comments_are_blanks);
    tcase_add_test(tests, typed_strings_are_converted_on_request);
    tcase_add_test(tests, bad_selectors_name_their_fault);
    tcase_add_test(tests, nesting_is_limited_but_long_chains_are_not);
    tcase_add_test(tests, like_does_not_backtrack);
}
