#include "mqtt/codec/topic.h"

#include "message/name.h"

#define REPLY_PREFIX "$reply"

static const char hex_digits[] = "0123456789ABCDEF";

/* What each byte is XORed with, to become the other of its pair. */
static const uint8_t swaps[256] = {['/'] = '/' ^ '.', ['.'] = '/' ^ '.', ['+'] = '+' ^ '*',
                                   ['*'] = '+' ^ '*', ['#'] = '#' ^ '>', ['>'] = '#' ^ '>'};

static inline char swap(char byte)
{
    return (char)(byte ^ swaps[(uint8_t)byte]);
}

bool mr_mqtt_is_topic(struct mr_text text)
{
    enum {
        FORBIDDEN = 1,
        NOT_ASCII = 0x80
    };
    static const uint8_t forbidden[256] = {[0] = FORBIDDEN, ['+'] = FORBIDDEN, ['#'] = FORBIDDEN};
    unsigned found = 0;
    for (size_t i = 0; i < text.size; i++)
        found |= forbidden[(uint8_t)text.data[i]] | ((uint8_t)text.data[i] & NOT_ASCII);
    return text.size > 0 && text.size <= UINT16_MAX &&
           (found == 0 || (found == NOT_ASCII && mr_text_is_utf8(text)));
}

static bool has_wildcard(struct mr_text text)
{
    return memchr(text.data, '+', text.size) || memchr(text.data, '#', text.size);
}

/* Leaves what follows $share/GROUP/ in *filter, which is absent if nothing does. */
static struct mr_text take_group(struct mr_text *filter)
{
    struct mr_text group = {0};
    mr_text_split(filter, '/', &group);
    mr_text_split(filter, '/', &group);
    return group;
}

struct mr_text mr_mqtt_unshared(struct mr_text filter)
{
    if (mr_mqtt_is_shared(filter))
        take_group(&filter);
    return filter;
}

bool mr_mqtt_is_filter(struct mr_text text)
{
    if (mr_mqtt_is_shared(text)) {
        struct mr_text group = take_group(&text);
        if (group.size == 0 || has_wildcard(group))
            return false;
    }
    if (text.size == 0)
        return false;
    for (struct mr_text level; mr_text_split(&text, '/', &level);)
        if (has_wildcard(level) && (level.size > 1 || (level.data[0] == '#' && text.data)))
            return false;
    return true;
}

static inline bool is_always_escaped(uint8_t byte)
{
    return byte < ' ' || byte == 0x7F || byte == ',' || byte == '?';
}

/* The byte that the %XX at the start of the text stands for, or 0 if that is no escape of ours. */
static uint8_t escape_at(struct mr_text text)
{
    const char *high = text.size >= 3 && text.data[1] ? strchr(hex_digits, text.data[1]) : NULL;
    const char *low = high && text.data[2] ? strchr(hex_digits, text.data[2]) : NULL;
    uint8_t byte = low ? (uint8_t)((high - hex_digits) << 4 | (low - hex_digits)) : 0;
    return is_always_escaped(byte) || byte == ' ' || byte == '%' ? byte : 0;
}

static char *write_escape(char *to, uint8_t byte)
{
    *to++ = '%';
    *to++ = hex_digits[byte >> 4];
    *to++ = hex_digits[byte & 15];
    return to;
}

static bool append_name(struct mr_buffer *buffer, struct mr_text prefix, struct mr_text topic)
{
    char *to = mr_buffer_reserve(buffer, prefix.size + 3 * topic.size + 1);
    if (!to)
        return false;
    to = mempcpy(to, prefix.data, prefix.size);
    for (size_t i = 0; i < topic.size; i++) {
        uint8_t byte = (uint8_t)topic.data[i];
        if (is_always_escaped(byte) || (byte == ' ' && (i == 0 || i + 1 == topic.size)) ||
            (byte == '%' && escape_at(mr_text_after(topic, i))))
            to = write_escape(to, byte);
        else
            *to++ = swap((char)byte);
    }
    *to = '\0';
    buffer->size = (size_t)(to - buffer->data);
    return true;
}

static inline bool is_public_topic(const struct mr_name *name)
{
    return name->topic && name->scope == MR_SCOPE_PUBLIC;
}

bool mr_mqtt_append_destination(struct mr_buffer *to, struct mr_text topic)
{
    struct mr_name name;
    if (mr_text_starts(topic, MR_TEXT(REPLY_PREFIX)) &&
        mr_name_split(mr_text_after(topic, strlen(REPLY_PREFIX)), &name) && !is_public_topic(&name))
        return append_name(to, mr_name_prefix(name.scope, name.topic), name.path);
    return append_name(to, MR_TEXT("/topic/"), topic);
}

bool mr_mqtt_append_pattern(struct mr_buffer *to, struct mr_text filter)
{
    return append_name(to, MR_TEXT("/topic/"), mr_mqtt_unshared(filter));
}

char *mr_mqtt_write_topic(char *to, struct mr_text destination)
{
    struct mr_name name = {.path = destination, .topic = true};
    mr_name_split(destination, &name);
    if (!is_public_topic(&name))
        to = mempcpy(stpcpy(to, REPLY_PREFIX), destination.data, destination.size - name.path.size);
    for (size_t i = 0; i < name.path.size; i++) {
        char byte = name.path.data[i];
        uint8_t escaped = byte == '%' ? escape_at(mr_text_after(name.path, i)) : 0;
        if (escaped) {
            *to++ = (char)escaped;
            i += 2;
        } else if (byte == '*' || byte == '>') { /* inside a segment, from another protocol */
            to = write_escape(to, (uint8_t)byte);
        } else {
            *to++ = swap(byte);
        }
    }
    return to;
}
