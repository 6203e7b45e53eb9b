/*
 * Reads STOMP frames from bytes, with no socket in sight. Headers that a message carries in fields
 * of its own are noted by position, and all others are packed as properties in the same pass, so a
 * SEND becomes a payload with one copy. Only long headers are read twice: they are not copied until
 * their frame is whole and known to be within the limits.
 */
#ifndef MR_STOMP_CODEC_FRAME_H
#define MR_STOMP_CODEC_FRAME_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/text.h"

enum mr_stomp_version {
    MR_STOMP_1_0,
    MR_STOMP_1_1,
    MR_STOMP_1_2
};

#define MR_STOMP_VERSIONS "1.0,1.1,1.2"

/* The most frequent commands come first. CONTROL and PAUSE are Millrace's own: see extension.h. */
enum mr_stomp_command {
    MR_STOMP_SEND,
    MR_STOMP_MESSAGE,
    MR_STOMP_ACK,
    MR_STOMP_RECEIPT,
    MR_STOMP_NACK,
    MR_STOMP_BEGIN,
    MR_STOMP_COMMIT,
    MR_STOMP_ABORT,
    MR_STOMP_SUBSCRIBE,
    MR_STOMP_UNSUBSCRIBE,
    MR_STOMP_CONNECT,
    MR_STOMP_STOMP,
    MR_STOMP_CONNECTED,
    MR_STOMP_DISCONNECT,
    MR_STOMP_ERROR,
    MR_STOMP_CONTROL,
    MR_STOMP_PAUSE,
    MR_STOMP_COMMAND_COUNT
};

/* The reserved headers: none of them is ever a property, in either direction. */
enum mr_stomp_header {
    MR_STOMP_HEADER_DESTINATION,
    MR_STOMP_HEADER_CONTENT_LENGTH,
    MR_STOMP_HEADER_RECEIPT,
    MR_STOMP_HEADER_TRANSACTION,
    MR_STOMP_HEADER_PERSISTENT,
    MR_STOMP_HEADER_JMS_MODE,
    MR_STOMP_HEADER_PRIORITY,
    MR_STOMP_HEADER_EXPIRES,
    MR_STOMP_HEADER_TIMESTAMP,
    MR_STOMP_HEADER_CORRELATION_ID,
    MR_STOMP_HEADER_REPLY_TO,
    MR_STOMP_HEADER_TYPE,
    MR_STOMP_HEADER_GROUP_ID,
    MR_STOMP_HEADER_GROUP_SEQUENCE,
    MR_STOMP_HEADER_USER_ID,
    MR_STOMP_HEADER_BODY_TYPE,
    MR_STOMP_HEADER_MESSAGE_ID,
    MR_STOMP_HEADER_SUBSCRIPTION,
    MR_STOMP_HEADER_ACK,
    MR_STOMP_HEADER_REDELIVERED,
    MR_STOMP_HEADER_DELIVERY_COUNT,
    MR_STOMP_HEADER_ORIGINAL_DESTINATION,
    MR_STOMP_HEADER_PACKED,
    MR_STOMP_HEADER_COMPRESSED,
    MR_STOMP_HEADER_NEEDS_CONSUMER,
    MR_STOMP_HEADER_FIRST_OF_GROUP,
    MR_STOMP_HEADER_COUNT
};

extern const struct mr_text mr_stomp_header_names[MR_STOMP_HEADER_COUNT];

/* Knows the JMS spellings too. MR_STOMP_HEADER_COUNT if the name is not reserved. */
enum mr_stomp_header mr_stomp_header_named(struct mr_text name);

const char *mr_stomp_command_name(enum mr_stomp_command command);

/* A frame borrows from the input and from its parser, until the next call to the parser. */
struct mr_stomp_frame {
    enum mr_stomp_command command;
    struct mr_text properties; /* the other headers, packed as MR_VALUE_UNTYPED; no name repeats */
    struct mr_text body;
    size_t
        excess_size; /* of headers that pass `all_headers_size`, so that some are missing; or 0 */

    /* Positions, since the input may move while a frame is incomplete. */
    const char *bytes;
    struct mr_buffer unescaped;
    uint32_t present, escaped; /* a bit for each header; the escaped ones lie in `unescaped` */
    struct {
        uint32_t start, size;
    } spans[MR_STOMP_HEADER_COUNT];
};

/* A reserved header, which may be absent. It does not end in a NUL. */
static inline struct mr_text mr_stomp_get(const struct mr_stomp_frame *frame,
                                          enum mr_stomp_header header)
{
    if (!(frame->present >> header & 1))
        return (struct mr_text){0};
    const char *base = frame->escaped >> header & 1 ? frame->unescaped.data : frame->bytes;
    return (struct mr_text){base + frame->spans[header].start, frame->spans[header].size};
}

/* Any other header, which may be absent. It ends in a NUL. */
struct mr_text mr_stomp_find(const struct mr_stomp_frame *frame, const char *name);

/* Each reads a header's value, and names the header if it fails. If absent, *out is left alone. */
mr_status mr_stomp_number(const char *name, struct mr_text value, int64_t least, int64_t most,
                          int64_t *out);
mr_status mr_stomp_flag(const char *name, struct mr_text value, bool *out);

/* Reads "SEND,RECEIVE" from a heart-beat header. Both are 0 if there is none. */
mr_status mr_stomp_heart_beat(const struct mr_stomp_frame *frame, int64_t *sends, int64_t *wants);

/* Whether the text is that word, but for case and surrounding blanks. */
bool mr_stomp_spells(struct mr_text text, const char *word);

struct mr_stomp_limits {
    size_t frame_size, header_size, headers;
    const char *frame_setting; /* the setting behind frame_size, for the error */
    size_t all_headers_size;   /* 0: any. The stream can go on after a frame that has more */
};

/* Zero, with `limits` filled in, is ready for use. Both inputs may change between frames. */
struct mr_stomp_parser {
    enum mr_stomp_version version;
    struct mr_stomp_limits limits;

    struct mr_stomp_frame frame; /* after a failure, it has the reserved headers read so far */
    struct mr_buffer packed;
    enum {
        MR_STOMP_AT_COMMAND,
        MR_STOMP_AT_HEADERS,
        MR_STOMP_AT_BODY
    } stage;
    size_t start;        /* of the line or body being read, counted from the frame's first byte */
    size_t scanned;      /* up to here, its end is known not to lie */
    bool has_escape;     /* the line has one, so far */
    bool uses_crlf;      /* the command's line ended so */
    size_t total;        /* the frame's size once content-length has told it; otherwise 0 */
    size_t first_header; /* where it starts, counted likewise */
    bool has_put_off;    /* some headers were passed over, until the frame is whole */
    bool is_whole;       /* so this is the second pass */
    size_t header_count, property_count;
    uint64_t name_hashes[4]; /* a bit for each property's name */
    bool may_repeat;         /* two names have had the same bit */
};

/*
 * Takes the next frame off *input. If it is incomplete, *out is NULL and its bytes stay in *input:
 * offer them again with more behind them. Fails with MR_EPROTOCOL, MR_ELIMIT or MR_ENOMEM, after
 * which the stream cannot go on.
 */
mr_status mr_stomp_parse(struct mr_stomp_parser *parser, struct mr_text *input,
                         const struct mr_stomp_frame **out);

/* Between frames, frees what a large one has left. That frame may no longer be used. */
void mr_stomp_parser_trim(struct mr_stomp_parser *parser);

/* Of a SEND that lacks only its body, and begins with `start`; otherwise absent. */
struct mr_text mr_stomp_peek_destination(const struct mr_stomp_parser *parser,
                                         struct mr_text start);

void mr_stomp_parser_free(struct mr_stomp_parser *parser);

#endif
