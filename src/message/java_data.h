/*
 * Numbers and strings as Java writes them, in JMS bodies and on OpenWire's wire. A reader's first
 * error sticks and makes every later read give zero, as a buffer's `failed` does for writes, so a
 * series of fields needs one check.
 */
#ifndef MR_MESSAGE_JAVA_DATA_H
#define MR_MESSAGE_JAVA_DATA_H

#include <endian.h>
#include <millrace/status.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

/* How a sender wrote its strings. These numbers are part of the store's format. */
enum mr_java_encoding {
    MR_JAVA_UNMARKED, /* the same in both encodings, or from another protocol */
    MR_JAVA_MODIFIED, /* modified UTF-8, which the payload holds as UTF-8 */
    MR_JAVA_VERBATIM  /* anything else, which the payload holds as it came */
};

struct mr_java_reader {
    struct mr_text rest;
    struct mr_buffer *strings; /* starts empty; holds the strings that had to be converted */
    mr_status status;
    int version; /* this and the next: only for reading objects */
    bool is_nested;
};

/* For a function that shrinks to a few instructions once its arguments are constants. */
#define MR_JAVA_UNROLLED __attribute__((always_inline)) static inline

#define mr_java_refuse(reader, why, ...)                                                           \
    do {                                                                                           \
        if ((reader)->status == MR_OK)                                                             \
            (reader)->status = mr_fail(why, __VA_ARGS__);                                          \
        (reader)->rest.size = 0;                                                                   \
    } while (0)

__attribute__((cold)) void mr_java_refuse_overrun(struct mr_java_reader *reader);

/* Absent if fewer remain. A negative count from the wire is a huge one here. */
MR_JAVA_UNROLLED struct mr_text mr_java_read_bytes(struct mr_java_reader *reader, uint64_t count)
{
    if (count > reader->rest.size) {
        mr_java_refuse_overrun(reader);
        return (struct mr_text){0};
    }
    struct mr_text bytes = {reader->rest.data, count};
    reader->rest = mr_text_after(reader->rest, count);
    return bytes;
}

/* Reads an unsigned number of 1 to 8 bytes. */
MR_JAVA_UNROLLED uint64_t mr_java_read(struct mr_java_reader *reader, size_t width)
{
    if (width > reader->rest.size) {
        mr_java_refuse_overrun(reader);
        return 0;
    }
    uint64_t number = 0;
    memcpy(&number, mr_java_read_bytes(reader, width).data, width);
    return be64toh(number) >> (64 - 8 * width);
}

static inline void mr_java_store(char *to, uint64_t number, size_t width)
{
    number = htobe64(number << (64 - 8 * width));
    memcpy(to, &number, width);
}

MR_JAVA_UNROLLED void mr_java_write(struct mr_buffer *to, uint64_t number, size_t width)
{
    char *room = mr_buffer_reserve(to, width);
    if (room) {
        mr_java_store(room, number, width);
        to->size += width;
    }
}

/*
 * Reads modified UTF-8 after its 16-bit count, and returns it as UTF-8. Half a surrogate pair keeps
 * its three bytes, so that whatever Java can say comes back to it unchanged.
 */
struct mr_text mr_java_read_string(struct mr_java_reader *reader);

/* The same for text that has just been read from this reader. */
struct mr_text mr_java_to_utf8(struct mr_java_reader *reader, struct mr_text text);

/* Appends about `most` bytes of modified UTF-8 as UTF-8, and returns how many it took. */
size_t mr_java_append_as_utf8(struct mr_buffer *to, struct mr_text text, size_t most);

/* Whether the text is the same in UTF-8 and in modified UTF-8. */
bool mr_java_text_is_plain(struct mr_text text);

/* How a string from the wire is encoded. */
enum mr_java_encoding mr_java_encoding_of(struct mr_text text);

/* The size of UTF-8 text once it is modified UTF-8, or SIZE_MAX if it is not UTF-8. */
size_t mr_java_modified_size(struct mr_text text);

/* Appends UTF-8 as modified UTF-8. Java throws on bytes that are neither, so they become U+FFFD. */
void mr_java_write_text(struct mr_buffer *to, struct mr_text text);

/* The same after a 16-bit count. What the count cannot cover is cut off between two characters. */
void mr_java_write_string(struct mr_buffer *to, struct mr_text text);

#endif
