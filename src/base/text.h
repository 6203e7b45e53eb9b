/* A borrowed slice of bytes. NULL data means absent, which differs from empty. */
#ifndef MR_BASE_TEXT_H
#define MR_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct mr_text {
    const char *data;
    size_t size;
};

#define MR_TEXT(literal) ((struct mr_text){"" literal, sizeof(literal) - 1})
/* The arguments for "%.*s", cut short so that a client's text cannot crowd out the sentence. */
#define MR_TEXT_ARGS(text)                                                                         \
    (int)((text).size < 200 ? (text).size : 200), (text).data ? (text).data : ""

static inline struct mr_text mr_text_of(const char *string)
{
    return (struct mr_text){string, string ? strlen(string) : 0};
}

static inline struct mr_text mr_text_after(struct mr_text text, size_t count)
{
    return (struct mr_text){text.data + count, text.size - count};
}

static inline bool mr_text_starts(struct mr_text text, struct mr_text prefix)
{
    return text.size >= prefix.size &&
           (prefix.size == 0 || memcmp(text.data, prefix.data, prefix.size) == 0);
}

static inline bool mr_text_equal(struct mr_text a, struct mr_text b)
{
    return a.size == b.size && mr_text_starts(a, b);
}

/* Whether a byte of UTF-8 is not the first of its character. */
static inline bool mr_continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

bool mr_text_equal_any_case(struct mr_text a, struct mr_text b);

static inline bool mr_is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

/* Without spaces, tabs and carriage returns at either end. */
struct mr_text mr_text_trim(struct mr_text text);

/* Without any white space at either end, line feeds included. */
struct mr_text mr_text_trim_lines(struct mr_text text);

/* The start of the text, of at most `size` bytes. No UTF-8 character is cut in two. */
struct mr_text mr_text_cut(struct mr_text text, size_t size);

/* Whether a list with commas has the item, in any letter case and with any spaces around it. */
bool mr_text_lists(struct mr_text list, struct mr_text wanted);

/* Moves what precedes the next separator from *rest to *part. False once *rest is used up. */
bool mr_text_split(struct mr_text *rest, char separator, struct mr_text *part);

/* Reads a whole decimal number with an optional sign. False if it is none, or overflows. */
bool mr_text_to_int(struct mr_text text, int64_t *out);

enum {
    MR_DECIMAL_SIZE = 20
};

/* Writes digits and no NUL, and returns their end. It may overwrite all MR_DECIMAL_SIZE bytes. */
char *mr_write_decimal(char *to, uint64_t value);

bool mr_text_is_utf8(struct mr_text text);

/* Reads a character of several bytes, or half a surrogate pair. Returns its size, or 0. */
size_t mr_text_decode(struct mr_text text, uint32_t *character);

/* The size of the UTF-8 character that starts the text; 0 if it is empty or starts with none. */
size_t mr_text_character_size(struct mr_text text);

enum {
    MR_ESCAPED_BYTE_SIZE = 4
};

/*
 * Copies text that is bound for a log or a terminal, with control characters and malformed UTF-8
 * spelt \xNN. Writes at most MR_ESCAPED_BYTE_SIZE bytes for each, and no NUL. Returns their end.
 */
char *mr_write_printable(char *to, struct mr_text text);

/* Floating-point numbers as text, with a decimal point whatever locale the application has set. */
enum {
    MR_REAL_SIZE = 32
};

/* Reads a finite decimal number such as "-1.5e3". False if it is none. */
bool mr_text_to_real(struct mr_text text, double *out);

/*
 * Writes few enough digits to read well, and enough to read back as the same double, or float if
 * `single`. Returns the NUL that ends them.
 */
char *mr_write_real(char to[MR_REAL_SIZE], double value, bool single);

#endif
