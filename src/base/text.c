/* Reading and writing text by hand, since the C library's ways need a NUL and consult a locale. */
#include "base/text.h"

#include <ctype.h>
#include <endian.h>
#include <strings.h>

bool mr_text_equal_any_case(struct mr_text a, struct mr_text b)
{
    return a.size == b.size && (a.size == 0 || strncasecmp(a.data, b.data, a.size) == 0);
}

struct mr_text mr_text_trim(struct mr_text text)
{
    while (text.size && mr_is_blank(text.data[text.size - 1]))
        text.size--;
    while (text.size && mr_is_blank(text.data[0]))
        text = mr_text_after(text, 1);
    return text;
}

struct mr_text mr_text_trim_lines(struct mr_text text)
{
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    while (text.size && isspace((unsigned char)text.data[0]))
        text = mr_text_after(text, 1);
    return text;
}

struct mr_text mr_text_cut(struct mr_text text, size_t size)
{
    if (text.size <= size)
        return text;
    for (int i = 0; i < 3 && size > 0 && mr_continues_character(text.data[size]); i++)
        size--;
    return (struct mr_text){text.data, size};
}

bool mr_text_lists(struct mr_text list, struct mr_text wanted)
{
    for (struct mr_text item; mr_text_split(&list, ',', &item);)
        if (mr_text_equal_any_case(mr_text_trim(item), wanted))
            return true;
    return false;
}

bool mr_text_split(struct mr_text *rest, char separator, struct mr_text *part)
{
    if (!rest->data)
        return false;
    const char *found = memchr(rest->data, separator, rest->size);
    *part = (struct mr_text){rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = found ? mr_text_after(*rest, part->size + 1) : (struct mr_text){0};
    return true;
}

bool mr_text_to_int(struct mr_text text, int64_t *out)
{
    bool negative = mr_text_starts(text, MR_TEXT("-"));
    if (negative || mr_text_starts(text, MR_TEXT("+")))
        text = mr_text_after(text, 1);
    if (text.size == 0)
        return false;

    enum {
        SAFE_DIGITS = 18 /* so many cannot overflow */
    };
    int64_t value = 0;
    size_t i = 0;
    for (size_t safe = text.size < SAFE_DIGITS ? text.size : SAFE_DIGITS; i < safe; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        if (digit > 9)
            return false;
        value = value * 10 + digit;
    }
    for (value = negative ? -value : value; i < text.size; i++) {
        int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, negative ? -digit : digit, &value))
            return false;
    }
    *out = value;
    return true;
}

/* Splits a number below 10^8 in halves three times, to a digit in each byte, the first lowest. */
static inline uint64_t eight_digits(uint64_t value)
{
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - 10 * tens) << 8;
}

static inline char *put_digits(char *to, uint64_t digits, unsigned skipped)
{
    uint64_t text = htole64((digits | 0x3030303030303030) >> 8 * skipped);
    memcpy(to, &text, sizeof text);
    return to + sizeof text - skipped;
}

/* Counted by comparing, so that what is written next need not wait for the multiplications. */
static inline char *put_leading_digits(char *to, uint64_t value)
{
    unsigned count = value < 10000     ? (value < 100 ? 1 + (value >= 10) : 3 + (value >= 1000))
                     : value < 1000000 ? 5 + (value >= 100000)
                                       : 7 + (value >= 10000000);
    return put_digits(to, eight_digits(value), 8 - count);
}

char *mr_write_decimal(char *to, uint64_t value)
{
    const uint64_t group = 100000000;
    if (value < group)
        return put_leading_digits(to, value);
    uint64_t upper = value / group;
    to = upper < group
             ? put_leading_digits(to, upper)
             : put_digits(put_leading_digits(to, upper / group), eight_digits(upper % group), 0);
    return put_digits(to, eight_digits(value % group), 0);
}

size_t mr_text_decode(struct mr_text text, uint32_t *character)
{
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t first = (uint8_t)text.data[0];
    size_t size = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
    if (first < 0xC0 || first > 0xF4 || size > text.size)
        return 0;

    *character = first & (0x7FU >> size);
    for (size_t i = 1; i < size; i++) {
        if (!mr_continues_character(text.data[i]))
            return 0;
        *character = *character << 6 | (text.data[i] & 0x3F);
    }
    return *character >= lowest[size] && *character <= 0x10FFFF ? size : 0;
}

size_t mr_text_character_size(struct mr_text text)
{
    if (text.size == 0 || (uint8_t)text.data[0] < 0x80)
        return text.size > 0;
    uint32_t character;
    size_t size = mr_text_decode(text, &character);
    return size > 0 && (character < 0xD800 || character > 0xDFFF) ? size : 0;
}

static bool starts_with_ascii_word(struct mr_text text)
{
    uint64_t word;
    if (text.size < sizeof word)
        return false;
    memcpy(&word, text.data, sizeof word);
    return (word & UINT64_C(0x8080808080808080)) == 0;
}

bool mr_text_is_utf8(struct mr_text text)
{
    while (text.size > 0) {
        size_t size = starts_with_ascii_word(text) ? sizeof(uint64_t) : 1;
        if ((unsigned char)text.data[0] >= 0x80)
            size = mr_text_character_size(text);
        if (size == 0)
            return false;
        text = mr_text_after(text, size);
    }
    return true;
}

/* Terminals also obey the second set of controls, U+0080 to U+009F. */
static bool is_control(const unsigned char *character)
{
    return character[0] < 0x20 || character[0] == 0x7f ||
           (character[0] == 0xc2 && character[1] < 0xa0);
}

char *mr_write_printable(char *to, struct mr_text text)
{
    static const char hex[] = "0123456789abcdef";
    while (text.size > 0) {
        const unsigned char *character = (const unsigned char *)text.data;
        size_t size = mr_text_character_size(text);
        if (size > 0 && !is_control(character)) {
            to = mempcpy(to, character, size);
        } else {
            char escape[MR_ESCAPED_BYTE_SIZE] = {'\\', 'x', hex[*character >> 4],
                                                 hex[*character & 0xf]};
            to = mempcpy(to, escape, sizeof escape);
            size = 1;
        }
        text = mr_text_after(text, size);
    }
    return to;
}
