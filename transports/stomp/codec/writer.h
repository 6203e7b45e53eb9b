/* Writes STOMP frames straight into a buffer, which is usually an outbox. */
#ifndef MR_STOMP_CODEC_WRITER_H
#define MR_STOMP_CODEC_WRITER_H

#include "stomp/codec/frame.h"

/* The line feed after the NUL is what ActiveMQ sends, and some clients count on it. */
#define MR_STOMP_FRAME_END MR_TEXT("\0\n")

enum {
    MR_STOMP_GROWTH = 3 /* the most bytes that one byte of a header becomes */
};

static inline char *mr_stomp_copy(char *to, struct mr_text text)
{
    if (text.size)
        memcpy(to, text.data, text.size);
    return to + text.size;
}

/* Writes a header's value and its line end. No text can end the line or the frame early. */
char *mr_stomp_write_value(char *to, struct mr_text value, enum mr_stomp_version version);

/* Writes a header's name and its colon. */
char *mr_stomp_write_name(char *to, struct mr_text name, enum mr_stomp_version version);

static inline char *mr_stomp_write_signed(char *to, int64_t value)
{
    if (value >= 0)
        return mr_write_decimal(to, (uint64_t)value);
    *to = '-';
    return mr_write_decimal(to + 1, 0 - (uint64_t)value);
}

/* Appends a frame other than a message. If memory runs out, the buffer records it. */
struct mr_stomp_writer {
    struct mr_buffer *to;
    enum mr_stomp_version version;
};

struct mr_stomp_writer mr_stomp_start(struct mr_buffer *to, enum mr_stomp_version version,
                                      enum mr_stomp_command command);

/* An absent value, or a false one, adds nothing. */
void mr_stomp_add(struct mr_stomp_writer writer, const char *name, struct mr_text value);
void mr_stomp_add_flag(struct mr_stomp_writer writer, const char *name, bool value);
void mr_stomp_add_number(struct mr_stomp_writer writer, const char *name, int64_t value);

/* The body holds no NUL. */
void mr_stomp_finish(struct mr_stomp_writer writer, struct mr_text body);

#endif
