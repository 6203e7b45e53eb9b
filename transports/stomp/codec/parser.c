/*
 * The parser moves through a frame in three stages, and keeps its place when the input runs out.
 * Each stage checks its limit against the bytes that are there, or the length that was announced,
 * before it keeps anything.
 */
#include "base/error.h"
#include "base/map.h"
#include "message/property.h"
#include "stomp/codec/frame.h"
#include "stomp/codec/scan.h"

enum {
    FEW_PROPERTIES = 16,       /* up to here, comparing names beats hashing them */
    KEPT_CAPACITY = 4096,      /* what one large frame leaves to a connection that then idles */
    COPIED_AT_ONCE = 16 << 10, /* of headers, before their frame is known to be whole */
    TLS_HANDSHAKE = 0x16,
    SHOWN_COMMAND_SIZE = 32,
    MAX_COMMAND_LINE = 64 /* with the blanks after the command */
};

static const char command_names[MR_STOMP_COMMAND_COUNT][sizeof "UNSUBSCRIBE"] = {
    [MR_STOMP_SEND] = "SEND",
    [MR_STOMP_MESSAGE] = "MESSAGE",
    [MR_STOMP_ACK] = "ACK",
    [MR_STOMP_RECEIPT] = "RECEIPT",
    [MR_STOMP_NACK] = "NACK",
    [MR_STOMP_BEGIN] = "BEGIN",
    [MR_STOMP_COMMIT] = "COMMIT",
    [MR_STOMP_ABORT] = "ABORT",
    [MR_STOMP_SUBSCRIBE] = "SUBSCRIBE",
    [MR_STOMP_UNSUBSCRIBE] = "UNSUBSCRIBE",
    [MR_STOMP_CONNECT] = "CONNECT",
    [MR_STOMP_STOMP] = "STOMP",
    [MR_STOMP_CONNECTED] = "CONNECTED",
    [MR_STOMP_DISCONNECT] = "DISCONNECT",
    [MR_STOMP_ERROR] = "ERROR",
    [MR_STOMP_CONTROL] = "CONTROL",
    [MR_STOMP_PAUSE] = "PAUSE",
};

const char *mr_stomp_command_name(enum mr_stomp_command command)
{
    return command_names[command];
}

static struct mr_text without_cr(struct mr_text line)
{
    if (line.size && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

/* Spans count in 32 bits, as payloads do. */
static size_t frame_limit(const struct mr_stomp_parser *parser)
{
    return parser->limits.frame_size < UINT32_MAX ? parser->limits.frame_size : UINT32_MAX;
}

static mr_status too_large(const struct mr_stomp_parser *parser)
{
    return mr_fail(MR_ELIMIT, "the frame is larger than %s (%zu bytes)",
                   parser->limits.frame_setting, frame_limit(parser));
}

static mr_status refuse_command(struct mr_text input)
{
    if (input.data[0] == TLS_HANDSHAKE)
        return mr_fail(MR_EPROTOCOL, "this is a plain STOMP port, but a TLS handshake arrived");
    const char *end = memchr(input.data, '\n', input.size);
    struct mr_text line = {input.data, end ? (size_t)(end - input.data) : input.size};
    if (memmem(line.data, line.size, "HTTP/", strlen("HTTP/")))
        return mr_fail(MR_EPROTOCOL, "HTTP arrived where STOMP was expected");

    int size = 0;
    while ((size_t)size < line.size && size < SHOWN_COMMAND_SIZE && line.data[size] >= ' ' &&
           line.data[size] <= '~')
        size++;
    if (!size)
        return mr_fail(MR_EPROTOCOL, "a frame cannot start with the byte 0x%02x",
                       (unsigned char)line.data[0]);
    return mr_fail(MR_EPROTOCOL, "'%.*s' is not a STOMP command", size, line.data);
}

static inline bool take_command(struct mr_stomp_parser *parser, struct mr_text input,
                                enum mr_stomp_command command, struct mr_text line)
{
    if (!mr_text_starts(input, line))
        return false;
    parser->frame.command = command;
    parser->uses_crlf = false;
    parser->first_header = parser->start = parser->scanned = line.size;
    parser->stage = MR_STOMP_AT_HEADERS;
    return true;
}

/* Refuses as soon as the bytes can no longer become a command. */
static mr_status read_command(struct mr_stomp_parser *parser, struct mr_text input)
{
    if (take_command(parser, input, MR_STOMP_SEND, MR_TEXT("SEND\n")) ||
        take_command(parser, input, MR_STOMP_MESSAGE, MR_TEXT("MESSAGE\n")) ||
        take_command(parser, input, MR_STOMP_ACK, MR_TEXT("ACK\n")))
        return MR_OK;
    bool possible = false;
    for (int command = 0; command < MR_STOMP_COMMAND_COUNT; command++) {
        const char *name = command_names[command];
        size_t at = 0;
        while (at < input.size && name[at] && input.data[at] == name[at])
            at++;
        if (at < input.size && !name[at]) {
            while (at < input.size && at < MAX_COMMAND_LINE && mr_is_blank(input.data[at]))
                at++;
            if (at < input.size && input.data[at] == '\n') {
                parser->frame.command = (enum mr_stomp_command)command;
                parser->uses_crlf = input.data[at - 1] == '\r';
                parser->first_header = parser->start = parser->scanned = at + 1;
                parser->stage = MR_STOMP_AT_HEADERS;
                return MR_OK;
            }
        }
        possible |= at == input.size;
    }
    return possible ? MR_OK : refuse_command(input);
}

/* The STOMP command came with 1.1, so its clients escape it though no version is agreed yet. */
static enum mr_stomp_version rules_of(const struct mr_stomp_parser *parser)
{
    return parser->frame.command == MR_STOMP_STOMP ? MR_STOMP_1_2 : parser->version;
}

static char escaped_by(char letter, enum mr_stomp_version rules)
{
    switch (letter) {
    case 'n':
        return '\n';
    case 'c':
        return ':';
    case '\\':
        return '\\';
    case 'r':
        return rules == MR_STOMP_1_2 ? '\r' : '\0';
    default:
        return '\0';
    }
}

/* Decodes *text to `to`, and points it there. Old clients' bare backslashes stay as they are. */
static void unescape(enum mr_stomp_version rules, struct mr_text *text, char *to)
{
    const struct mr_text from = *text; /* a copy, which the stores below cannot change */
    size_t size = 0;
    for (size_t i = 0; i < from.size; i++) {
        char c = from.data[i];
        if (c == '\\' && i + 1 < from.size && escaped_by(from.data[i + 1], rules))
            c = escaped_by(from.data[++i], rules);
        to[size++] = c;
    }
    *text = (struct mr_text){to, size};
}

/* The result lies past the end of `unescaped`, until keep_header counts it. */
static mr_status unescape_header(struct mr_stomp_parser *parser, struct mr_text *name,
                                 struct mr_text *value)
{
    struct mr_buffer *unescaped = &parser->frame.unescaped;
    char *room = mr_buffer_reserve(unescaped, name->size + value->size);
    if (!room)
        return mr_out_of_memory();
    unescape(rules_of(parser), name, room);
    unescape(rules_of(parser), value, room + name->size);
    return MR_OK;
}

/* The first pass keeps what it takes to find the frame's end, and to refuse the frame. */
__attribute__((cold)) static bool puts_off_long(struct mr_stomp_parser *parser, struct mr_text name)
{
    enum mr_stomp_header header = mr_stomp_header_named(name);
    if (parser->is_whole || header == MR_STOMP_HEADER_CONTENT_LENGTH ||
        header == MR_STOMP_HEADER_RECEIPT || header == MR_STOMP_HEADER_TRANSACTION)
        return false;
    parser->has_put_off = true;
    return true;
}

static inline bool puts_off(struct mr_stomp_parser *parser, struct mr_text name,
                            struct mr_text value)
{
    return parser->packed.size + name.size + value.size > COPIED_AT_ONCE &&
           puts_off_long(parser, name);
}

/* A rough hash is enough, since names that share one are only compared in full. */
static void note_name(struct mr_stomp_parser *parser, struct mr_text name)
{
    const unsigned char *bytes = (const unsigned char *)name.data;
    uint8_t hash = (uint8_t)(name.size * 97 + (size_t)bytes[0] * 59 +
                             (size_t)bytes[(name.size - 1) / 2] * 23 + bytes[name.size - 1]);
    uint64_t *word = &parser->name_hashes[hash / 64], bit = UINT64_C(1) << hash % 64;
    parser->may_repeat |= (*word & bit) != 0;
    *word |= bit;
}

__attribute__((always_inline)) static inline mr_status
keep_header(struct mr_stomp_parser *parser, struct mr_text name, struct mr_text value, bool escaped)
{
    struct mr_stomp_frame *frame = &parser->frame;
    enum mr_stomp_header header = mr_stomp_header_named(name);
    if (header == MR_STOMP_HEADER_COUNT) {
        if (name.size > UINT16_MAX)
            return mr_fail(MR_ELIMIT, "a header's name is longer than %d bytes", UINT16_MAX);
        parser->property_count++;
        note_name(parser, name);
        struct mr_property property = {name, {.type = MR_VALUE_UNTYPED, .text = value}};
        return mr_property_append(&parser->packed, &property) ? MR_OK : mr_out_of_memory();
    }
    if (!(frame->present >> header & 1)) {
        frame->present |= 1U << header;
        frame->escaped |= (uint32_t)escaped << header;
        const char *base = escaped ? frame->unescaped.data : frame->bytes;
        frame->spans[header].start = (uint32_t)(value.data - base);
        frame->spans[header].size = (uint32_t)value.size;
        if (escaped)
            frame->unescaped.size = (size_t)(value.data - base) + value.size;
    }
    return MR_OK;
}

static mr_status read_header(struct mr_stomp_parser *parser, struct mr_text line)
{
    if (++parser->header_count > parser->limits.headers)
        return mr_fail(MR_ELIMIT, "the frame has more headers than maxHeaders (%zu)",
                       parser->limits.headers);
    enum mr_stomp_version rules = rules_of(parser);
    /* 1.1 has no escape for a CR, so one ends a value unless the client ends its lines so. */
    if (rules == MR_STOMP_1_2 || parser->uses_crlf)
        line = without_cr(line);
    const char *colon = memchr(line.data, ':', line.size);
    if (!colon || colon == line.data)
        return mr_fail(MR_EPROTOCOL, "header %zu needs a name and a colon", parser->header_count);

    struct mr_text name = {line.data, (size_t)(colon - line.data)};
    struct mr_text value = mr_text_after(line, name.size + 1);
    bool escaped = parser->has_escape && rules != MR_STOMP_1_0;
    if (rules == MR_STOMP_1_0)
        value = mr_text_trim(value);
    if (puts_off(parser, name, value))
        return MR_OK;
    mr_status status = escaped ? unescape_header(parser, &name, &value) : MR_OK;
    return status == MR_OK ? keep_header(parser, name, value, escaped) : status;
}

/* Of repeated names the first counts, so the others go before any consumer can prefer them. */
static mr_status drop_repeats(struct mr_stomp_parser *parser)
{
    bool few = parser->property_count <= FEW_PROPERTIES;
    struct mr_text names[FEW_PROPERTIES];
    struct mr_map seen = {0};
    size_t kept = 0;
    char *to = parser->packed.data;
    const char *from = to;
    struct mr_text rest = mr_buffer_text(&parser->packed);
    bool enough_memory = true;

    for (struct mr_property property; enough_memory && mr_property_next(&rest, &property);
         from = rest.data) {
        bool repeated = !few && mr_map_get(&seen, property.name);
        for (size_t i = 0; few && i < kept; i++)
            repeated |= mr_text_equal(names[i], property.name);
        if (repeated)
            continue;
        size_t size = (size_t)(rest.data - from);
        if (to != from)
            memmove(to, from, size);
        struct mr_text name = {to + (property.name.data - from), property.name.size};
        if (few)
            names[kept++] = name;
        else
            enough_memory = mr_map_put(&seen, name, to);
        to += size;
    }
    if (!few)
        mr_map_free(&seen);
    parser->packed.size = (size_t)(to - parser->packed.data);
    return enough_memory ? MR_OK : mr_out_of_memory();
}

/* On any other frame, content-length is a copy from a MESSAGE, which some clients put on an ACK. */
static bool may_have_body(enum mr_stomp_command command)
{
    return command == MR_STOMP_SEND || command == MR_STOMP_MESSAGE || command == MR_STOMP_ERROR ||
           command == MR_STOMP_CONTROL;
}

static mr_status end_headers(struct mr_stomp_parser *parser)
{
    parser->stage = MR_STOMP_AT_BODY;
    int64_t length = -1;
    if (may_have_body(parser->frame.command) &&
        mr_stomp_number("content-length",
                        mr_stomp_get(&parser->frame, MR_STOMP_HEADER_CONTENT_LENGTH), 0, INT64_MAX,
                        &length) != MR_OK)
        return MR_EPROTOCOL;
    if (length >= 0) {
        if ((uint64_t)length >= frame_limit(parser) - parser->start)
            return too_large(parser);
        parser->total = parser->start + (size_t)length + 1;
    }
    return parser->may_repeat ? drop_repeats(parser) : MR_OK;
}

/* Moves on to the next line feed or NUL, or else to the end of the input. */
static void scan_line(struct mr_stomp_parser *parser, struct mr_text input)
{
    size_t at = parser->scanned;
    if (at < input.size && input.data[at] == '\n')
        return;
    while ((at = mr_stomp_next_special(input, at, '\n')) < input.size) {
        char c = input.data[at];
        if (c == '\n' || c == '\0')
            break;
        parser->has_escape |= c == '\\';
        at++;
    }
    parser->scanned = at;
}

/*
 * Takes headers for as long as they are whole and within the limits, and have a plain name and no
 * control character. Nearly all do, and then one pass finds both the colon and the line's end.
 */
static mr_status read_plain_headers(struct mr_stomp_parser *parser, struct mr_text input)
{
    size_t start = parser->start;
    bool is_1_0 = rules_of(parser) == MR_STOMP_1_0;
    mr_status status = MR_OK;
    while (status == MR_OK && start < input.size && input.data[start] != '\n' &&
           parser->header_count < parser->limits.headers) {
        size_t colon = mr_stomp_next_special(input, start, ':');
        if (colon == start || colon == input.size || input.data[colon] != ':')
            break;
        size_t end = mr_stomp_next_special(input, colon + 1, '\n');
        bool escaped = false;
        while (end < input.size && input.data[end] == '\\') {
            escaped = !is_1_0;
            end = mr_stomp_next_special(input, end + 1, '\n');
        }
        if (end == input.size || input.data[end] != '\n' ||
            end - start > parser->limits.header_size)
            break;
        struct mr_text name = {input.data + start, colon - start};
        struct mr_text value = {input.data + colon + 1, end - colon - 1};
        parser->header_count++;
        start = end + 1;
        if (puts_off(parser, name, value))
            continue;
        if (escaped)
            status = unescape_header(parser, &(struct mr_text){0}, &value);
        if (status == MR_OK)
            status = keep_header(parser, name, is_1_0 ? mr_text_trim(value) : value, escaped);
    }
    parser->start = parser->scanned = start;
    return status;
}

static mr_status read_headers(struct mr_stomp_parser *parser, struct mr_text input)
{
    for (;;) {
        mr_status status =
            parser->scanned == parser->start ? read_plain_headers(parser, input) : MR_OK;
        if (status != MR_OK)
            return status;
        scan_line(parser, input);
        struct mr_text line = {input.data + parser->start, parser->scanned - parser->start};
        size_t size = without_cr(line).size;
        if (size > parser->limits.header_size)
            return mr_fail(MR_ELIMIT, "a header is longer than maxHeaderSize (%zu bytes)",
                           parser->limits.header_size);
        if (parser->scanned == input.size)
            return MR_OK;
        if (input.data[parser->scanned] == '\0')
            return mr_fail(MR_EPROTOCOL, "the frame ends before the blank line after its headers");

        parser->start = ++parser->scanned;
        if (size == 0 || (size == 1 && mr_is_blank(line.data[0])))
            return end_headers(parser);
        status = read_header(parser, line);
        if (status != MR_OK)
            return status;
        parser->has_escape = false;
    }
}

/* Sets *size once the frame is whole. */
static mr_status read_body(struct mr_stomp_parser *parser, struct mr_text input, size_t *size)
{
    if (parser->total) {
        if (input.size < parser->total)
            return MR_OK;
        if (input.data[parser->total - 1] != '\0')
            return mr_fail(MR_EPROTOCOL, "the body does not end where content-length says");
        *size = parser->total;
        return MR_OK;
    }
    const char *end = memchr(input.data + parser->scanned, '\0', input.size - parser->scanned);
    parser->scanned = input.size;
    if (end)
        *size = (size_t)(end - input.data) + 1;
    return MR_OK;
}

static void empty(struct mr_buffer *buffer)
{
    if (buffer->capacity > KEPT_CAPACITY)
        mr_buffer_free(buffer);
    buffer->size = 0;
}

void mr_stomp_parser_trim(struct mr_stomp_parser *parser)
{
    if (parser->stage != MR_STOMP_AT_COMMAND)
        return;
    empty(&parser->packed);
    empty(&parser->frame.unescaped);
}

static inline void forget_headers(struct mr_stomp_parser *parser)
{
    parser->frame.present = parser->frame.escaped = 0;
    parser->header_count = parser->property_count = 0;
    memset(parser->name_hashes, 0, sizeof parser->name_hashes);
    parser->may_repeat = parser->has_put_off = parser->is_whole = false;
    empty(&parser->packed);
    empty(&parser->frame.unescaped);
}

/* Skips heart-beats, blanks and spare NULs, and resets the parser for the frame behind them. */
static void begin_frame(struct mr_stomp_parser *parser, struct mr_text *input)
{
    while (input->size &&
           (input->data[0] == '\n' || input->data[0] == '\0' || mr_is_blank(input->data[0])))
        *input = mr_text_after(*input, 1);
    parser->frame.excess_size = 0;
    forget_headers(parser);
}

__attribute__((cold)) static mr_status read_headers_again(struct mr_stomp_parser *parser,
                                                          struct mr_text input)
{
    size_t size = parser->start - parser->first_header, most = parser->limits.all_headers_size;
    if (most && size > most) {
        parser->frame.excess_size = size;
        return MR_OK;
    }
    forget_headers(parser);
    parser->is_whole = true;
    parser->start = parser->scanned = parser->first_header;
    return read_headers(parser, input);
}

mr_status mr_stomp_parse(struct mr_stomp_parser *parser, struct mr_text *input,
                         const struct mr_stomp_frame **out)
{
    *out = NULL;
    if (parser->stage == MR_STOMP_AT_COMMAND)
        begin_frame(parser, input);
    if (!input->size)
        return MR_OK;

    /* No stage looks past the limit, so the result is the same however the bytes were cut. */
    size_t limit = frame_limit(parser), size = 0;
    struct mr_text visible = {input->data, input->size < limit ? input->size : limit};
    struct mr_stomp_frame *frame = &parser->frame;
    frame->bytes = visible.data;
    mr_status status = MR_OK;
    if (parser->stage == MR_STOMP_AT_COMMAND)
        status = read_command(parser, visible);
    if (status == MR_OK && parser->stage == MR_STOMP_AT_HEADERS)
        status = read_headers(parser, visible);
    if (status == MR_OK && parser->stage == MR_STOMP_AT_BODY)
        status = read_body(parser, visible, &size);
    if (size && parser->has_put_off)
        status = read_headers_again(parser, visible);
    if (status != MR_OK)
        return status;
    if (!size)
        return visible.size == limit ? too_large(parser) : MR_OK;

    frame->properties =
        parser->property_count ? mr_buffer_text(&parser->packed) : (struct mr_text){0};
    frame->body = (struct mr_text){visible.data + parser->start, size - 1 - parser->start};
    *input = mr_text_after(*input, size);
    parser->stage = MR_STOMP_AT_COMMAND;
    parser->total = 0;
    *out = frame;
    return MR_OK;
}

struct mr_text mr_stomp_peek_destination(const struct mr_stomp_parser *parser, struct mr_text start)
{
    if (parser->stage != MR_STOMP_AT_BODY || parser->frame.command != MR_STOMP_SEND ||
        parser->start > start.size)
        return (struct mr_text){0};
    struct mr_stomp_frame frame = parser->frame;
    frame.bytes = start.data;
    return mr_stomp_get(&frame, MR_STOMP_HEADER_DESTINATION);
}

void mr_stomp_parser_free(struct mr_stomp_parser *parser)
{
    mr_buffer_free(&parser->packed);
    mr_buffer_free(&parser->frame.unescaped);
}
