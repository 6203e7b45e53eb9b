/*
 * UTF-8 and Java's modified UTF-8 differ only in NUL and in characters above U+FFFF. Nearly all
 * text has neither, so each direction first scans for them, and mostly converts nothing.
 */
#include "message/java_data.h"

enum {
    HIGH_SURROGATES = 0xD800,
    LOW_SURROGATES = 0xDC00,
    SURROGATE_BITS = 10,
    FIRST_ASTRAL = 0x10000,
    REPLACEMENT_CHARACTER = 0xFFFD,
    UNIT_SIZE = 3, /* of a surrogate */
    PAIR_SIZE = 2 * UNIT_SIZE,
    ASTRAL_SIZE = 4
};

void mr_java_refuse_overrun(struct mr_java_reader *reader)
{
    mr_java_refuse(reader, MR_EPROTOCOL, "an OpenWire field runs past the end of its frame");
}

typedef int8_t block __attribute__((vector_size(16), aligned(1), may_alias));

/* Whether every byte is from 1 to 127. */
static inline bool is_ascii(struct mr_text text)
{
    if (text.size < sizeof(block)) {
        while (text.size > 0 && (int8_t)text.data[text.size - 1] > 0)
            text.size--;
        return text.size == 0;
    }
    const char *last = text.data + text.size - sizeof(block); /* may overlap the one before */
    block fine = *(const block *)last > 0;
    for (const char *at = text.data; at < last; at += sizeof(block))
        fine &= *(const block *)at > 0;
    uint64_t halves[2];
    memcpy(halves, &fine, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

static void encode(struct mr_buffer *to, uint32_t character, size_t size)
{
    uint32_t bytes = (0xFF00U >> size & 0xFF) | character >> (6 * (size - 1));
    for (size_t left = size - 1; left > 0; left--)
        bytes = bytes << 8 | 0x80 | (character >> (6 * (left - 1)) & 0x3F);
    mr_java_write(to, bytes, size);
}

static bool starts_with_pair(struct mr_text text, uint32_t *character)
{
    uint32_t high, low;
    if (text.size < PAIR_SIZE || mr_text_decode(text, &high) != UNIT_SIZE ||
        mr_text_decode(mr_text_after(text, UNIT_SIZE), &low) != UNIT_SIZE)
        return false;
    high -= HIGH_SURROGATES;
    low -= LOW_SURROGATES;
    *character = FIRST_ASTRAL + (high << SURROGATE_BITS | low);
    return (high | low) >> SURROGATE_BITS == 0;
}

static void append_as_utf8(struct mr_buffer *to, struct mr_text text)
{
    while (text.size > 0) {
        uint32_t character;
        size_t used = 1;
        if (mr_text_starts(text, MR_TEXT("\xC0\x80"))) {
            mr_java_write(to, 0, 1);
            used = 2;
        } else if (starts_with_pair(text, &character)) {
            encode(to, character, ASTRAL_SIZE);
            used = PAIR_SIZE;
        } else {
            mr_buffer_append(to, text.data, 1);
        }
        text = mr_text_after(text, used);
    }
}

/* Whether modified UTF-8 has a byte that could start a NUL or a surrogate. */
static bool may_differ(struct mr_text text)
{
    return memchr(text.data, 0xC0, text.size) || memchr(text.data, 0xED, text.size);
}

__attribute__((noinline)) struct mr_text mr_java_to_utf8(struct mr_java_reader *reader,
                                                         struct mr_text text)
{
    if (!may_differ(text))
        return text;

    /* Conversion only shrinks, so with room for all that is left, earlier strings never move. */
    const char *start = mr_buffer_reserve(reader->strings, text.size + reader->rest.size);
    if (!start) {
        mr_java_refuse(reader, MR_ENOMEM, "out of memory");
        return (struct mr_text){0};
    }
    size_t before = reader->strings->size;
    append_as_utf8(reader->strings, text);
    return (struct mr_text){start, reader->strings->size - before};
}

size_t mr_java_append_as_utf8(struct mr_buffer *to, struct mr_text text, size_t most)
{
    struct mr_text slice = mr_text_cut(text, most);
    const uint8_t *next = (const uint8_t *)text.data + slice.size;
    if (text.size - slice.size >= UNIT_SIZE && next[0] == 0xED && next[1] >= 0xB0)
        slice.size += UNIT_SIZE; /* the second half of a pair */
    append_as_utf8(to, slice);
    return slice.size;
}

struct mr_text mr_java_read_string(struct mr_java_reader *reader)
{
    struct mr_text text = mr_java_read_bytes(reader, mr_java_read(reader, 2));
    return !text.data || is_ascii(text) ? text : mr_java_to_utf8(reader, text);
}

/* How many bytes at the start are from 1 to 127. */
static size_t ascii_size(struct mr_text text)
{
    size_t size = 0;
    while (text.size - size >= sizeof(block) &&
           is_ascii((struct mr_text){text.data + size, sizeof(block)}))
        size += sizeof(block);
    while (size < text.size && (int8_t)text.data[size] > 0)
        size++;
    return size;
}

/* How many bytes at the start are the same in both encodings. */
static size_t plain_size(struct mr_text text)
{
    size_t size = ascii_size(text);
    while (size < text.size) {
        uint32_t character;
        size_t next = mr_text_decode(mr_text_after(text, size), &character);
        if (next == 0 || next == ASTRAL_SIZE)
            break;
        size += next;
        size += ascii_size(mr_text_after(text, size));
    }
    return size;
}

bool mr_java_text_is_plain(struct mr_text text)
{
    return is_ascii(text) || plain_size(text) == text.size;
}

enum mr_java_encoding mr_java_encoding_of(struct mr_text text)
{
    if (is_ascii(text))
        return MR_JAVA_UNMARKED;
    for (struct mr_text rest = mr_text_after(text, plain_size(text)); rest.size > 0;
         rest = mr_text_after(rest, plain_size(rest))) {
        if (!mr_text_starts(rest, MR_TEXT("\xC0\x80")))
            return MR_JAVA_VERBATIM;
        rest = mr_text_after(rest, 2);
    }
    return may_differ(text) ? MR_JAVA_MODIFIED : MR_JAVA_UNMARKED;
}

size_t mr_java_modified_size(struct mr_text text)
{
    size_t size = text.size;
    while (text.size > 0 && (text = mr_text_after(text, plain_size(text))).size > 0) {
        uint32_t character;
        bool astral = mr_text_decode(text, &character) == ASTRAL_SIZE;
        if (!astral && text.data[0] != '\0')
            return SIZE_MAX;
        size += astral ? PAIR_SIZE - ASTRAL_SIZE : 1;
        text = mr_text_after(text, astral ? ASTRAL_SIZE : 1);
    }
    return size;
}

/* Writes the character that opens `text`, which is not plain, and returns its size there. */
static size_t write_modified(struct mr_buffer *to, struct mr_text text)
{
    uint32_t character;
    if (mr_text_decode(text, &character) == ASTRAL_SIZE) {
        character -= FIRST_ASTRAL;
        encode(to, HIGH_SURROGATES + (character >> SURROGATE_BITS), UNIT_SIZE);
        encode(to, LOW_SURROGATES + character % (1 << SURROGATE_BITS), UNIT_SIZE);
        return ASTRAL_SIZE;
    }
    if (text.data[0] == '\0')
        encode(to, 0, 2);
    else
        encode(to, REPLACEMENT_CHARACTER, UNIT_SIZE);
    return 1;
}

void mr_java_write_text(struct mr_buffer *to, struct mr_text text)
{
    while (text.size > 0) {
        size_t used = plain_size(text);
        if (used > 0)
            mr_buffer_append(to, text.data, used);
        else
            used = write_modified(to, text);
        text = mr_text_after(text, used);
    }
}

void mr_java_write_string(struct mr_buffer *to, struct mr_text text)
{
    if (text.size <= UINT16_MAX && is_ascii(text)) {
        mr_java_write(to, text.size, 2);
        mr_buffer_append(to, text.data, text.size);
        return;
    }
    mr_java_write(to, 0, 2);
    size_t start = to->size;
    mr_java_write_text(to, text);
    if (to->failed)
        return;

    if (to->size - start > UINT16_MAX) {
        to->size = start + UINT16_MAX;
        while (mr_continues_character(to->data[to->size]))
            to->size--;
    }
    mr_java_store(to->data + start - 2, to->size - start, 2);
}
