/* UTF-8 against Java's modified UTF-8. */
#include <stdlib.h>

#include "message/java_data.h"
#include "topics.h"

static struct mr_buffer written, converted;

static void free_buffers(void)
{
    mr_buffer_free(&written);
    mr_buffer_free(&converted);
}

static struct mr_text write_string(struct mr_text text)
{
    written.size = 0;
    mr_java_write_string(&written, text);
    return mr_text_after(mr_buffer_text(&written), 2);
}

static struct mr_text read_written(void)
{
    converted.size = 0;
    struct mr_java_reader reader = {.rest = mr_buffer_text(&written), .strings = &converted};
    struct mr_text text = mr_java_read_string(&reader);
    assert_ok(reader.status);
    ck_assert_uint_eq(reader.rest.size, 0);
    return text;
}

START_TEST(each_kind_of_character_goes_there_and_back)
{
    const struct mr_text pairs[][2] = {
        {MR_TEXT(""), MR_TEXT("")},
        {MR_TEXT("caf\xC3\xA9 \xE2\x82\xAC \xED\x95\x9C"),
         MR_TEXT("caf\xC3\xA9 \xE2\x82\xAC \xED\x95\x9C")},
        {MR_TEXT("eight by\0tes and more"), MR_TEXT("eight by\xC0\x80tes and more")},
        {MR_TEXT("x" GRIN "y"), MR_TEXT("x" MODIFIED_GRIN "y")},
        {MR_TEXT("\xF4\x8F\xBF\xBF"), MR_TEXT("\xED\xAF\xBF\xED\xBF\xBF")},
        {MR_TEXT("\xED\xA0\xBD"), MR_TEXT("\xED\xA0\xBD")},
        {MR_TEXT("\xED\xB8\x80\xED\xA0\xBD" GRIN),
         MR_TEXT("\xED\xB8\x80\xED\xA0\xBD" MODIFIED_GRIN)}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        assert_text(write_string(pairs[i][0]), pairs[i][1]);
        assert_text(read_written(), pairs[i][0]);
        ck_assert(mr_java_text_is_plain(pairs[i][0]) == mr_text_equal(pairs[i][0], pairs[i][1]));
    }
}
END_TEST

START_TEST(bytes_that_are_no_character_are_replaced)
{
    assert_text(write_string(MR_TEXT("x\xFFy")), MR_TEXT("x\xEF\xBF\xBDy"));
    assert_text(write_string(MR_TEXT("\xE2\x82")), MR_TEXT("\xEF\xBF\xBD\xEF\xBF\xBD"));
    assert_text(write_string(MR_TEXT("\xC1\xBF")), MR_TEXT("\xEF\xBF\xBD\xEF\xBF\xBD"));
}
END_TEST

START_TEST(string_too_long_for_its_count_is_cut_between_characters)
{
    for (int i = 0; i < 40000; i++)
        mr_buffer_append(&converted, "\xC3\xA9", 2);
    ck_assert_uint_eq(write_string(mr_buffer_text(&converted)).size, UINT16_MAX - 1);
    ck_assert(mr_text_is_utf8(read_written()));
}
END_TEST

/* As Java writes a string: each UTF-16 unit by itself. */
static void append_unit(struct mr_buffer *to, unsigned unit)
{
    if (unit > 0 && unit < 0x80)
        mr_java_write(to, unit, 1);
    else if (unit < 0x800)
        mr_java_write(to, 0xC080 | (unit >> 6) << 8 | (unit & 0x3F), 2);
    else
        mr_java_write(to, 0xE08080 | (unit >> 12) << 16 | (unit >> 6 & 0x3F) << 8 | (unit & 0x3F),
                      3);
}

START_TEST(any_java_string_comes_back_unchanged)
{
    static const unsigned ranges[][2] = {{0, 1}, {1, 0x7F}, {0x80, 0xFF00}, {0xD800, 0x800}};
    struct mr_buffer again = {0};
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        written.size = again.size = 0;
        mr_java_write(&written, 0, 2);
        for (int left = rand_r(&seed) % 24; left > 0; left--) {
            const unsigned *range = ranges[rand_r(&seed) % 4];
            append_unit(&written, range[0] + (unsigned)rand_r(&seed) % range[1]);
        }
        mr_java_store(written.data, written.size - 2, 2);
        mr_java_write_string(&again, read_written());
        assert_text(mr_buffer_text(&again), mr_buffer_text(&written));
    }
    mr_buffer_free(&again);
}
END_TEST

void add_string_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "strings");
    tcase_add_checked_fixture(tests, NULL, free_buffers);
    tcase_add_test(tests, each_kind_of_character_goes_there_and_back);
    tcase_add_test(tests, bytes_that_are_no_character_are_replaced);
    tcase_add_test(tests, string_too_long_for_its_count_is_cut_between_characters);
    tcase_add_test(tests, any_java_string_comes_back_unchanged);
}
