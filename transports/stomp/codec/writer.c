/* Escaping, and the frames that carry no message. */
#include "stomp/codec/writer.h"

#include "stomp/codec/scan.h"

/*
 * 1.0 has no escapes, but a byte that would break the frame is written as one all the same. No
 * version can carry a NUL.
 */
static struct mr_text spelling(const char *c, enum mr_stomp_version version, bool in_name)
{
    switch (*c) {
    case '\n':
        return MR_TEXT("\\n");
    case '\r':
        return version == MR_STOMP_1_1 ? MR_TEXT("\r") : MR_TEXT("\\r");
    case ':':
        return version == MR_STOMP_1_0 && !in_name ? MR_TEXT(":") : MR_TEXT("\\c");
    case '\\':
        return version == MR_STOMP_1_0 ? MR_TEXT("\\") : MR_TEXT("\\\\");
    case '\0':
        return MR_TEXT("\xEF\xBF\xBD");
    default:
        return (struct mr_text){c, 1};
    }
}

static char *escape(char *to, struct mr_text text, enum mr_stomp_version version, bool in_name)
{
    for (;;) {
        size_t plain = mr_stomp_next_special(text, 0, ':');
        to = mr_stomp_copy(to, (struct mr_text){text.data, plain});
        if (plain == text.size)
            return to;
        to = mr_stomp_copy(to, spelling(text.data + plain, version, in_name));
        text = mr_text_after(text, plain + 1);
    }
}

/* Copies from `width` to twice that many bytes as two words that may overlap, and checks them. */
static inline bool copy_short(char *to, struct mr_text text, size_t width)
{
    const uint64_t filler = 0x2020202020202020;
    uint64_t first = filler, last = filler;
    memcpy(&first, text.data, width);
    memcpy(&last, text.data + text.size - width, width);
    memcpy(to, &first, width);
    memcpy(to + text.size - width, &last, width);
    typedef uint64_t words __attribute__((vector_size(sizeof(mr_stomp_block))));
    return !mr_stomp_specials((mr_stomp_block)(words){first, last}, ':');
}

/* Copies the text as it is, and says whether that was right. It nearly always is. */
__attribute__((always_inline)) static inline bool copy_plain(char *to, struct mr_text text)
{
    if (text.size <= sizeof(mr_stomp_block))
        return text.size >= 8   ? copy_short(to, text, 8)
               : text.size >= 4 ? copy_short(to, text, 4)
               : text.size >= 2 ? copy_short(to, text, 2)
                                : text.size == 0 || copy_short(to, text, 1);
    size_t last = text.size - sizeof(mr_stomp_block);
    for (size_t at = 0;; at += sizeof(mr_stomp_block)) {
        at = at < last ? at : last;
        mr_stomp_block block = mr_stomp_block_at(text.data + at);
        memcpy(to + at, &block, sizeof block);
        if (mr_stomp_specials(block, ':'))
            return false;
        if (at == last)
            return true;
    }
}

char *mr_stomp_write_value(char *to, struct mr_text value, enum mr_stomp_version version)
{
    to = copy_plain(to, value) ? to + value.size : escape(to, value, version, false);
    *to = '\n';
    return to + 1;
}

char *mr_stomp_write_name(char *to, struct mr_text name, enum mr_stomp_version version)
{
    to = copy_plain(to, name) ? to + name.size : escape(to, name, version, true);
    *to = ':';
    return to + 1;
}

struct mr_stomp_writer mr_stomp_start(struct mr_buffer *to, enum mr_stomp_version version,
                                      enum mr_stomp_command command)
{
    const char *name = mr_stomp_command_name(command);
    mr_buffer_append(to, name, strlen(name));
    mr_buffer_append(to, "\n", 1);
    return (struct mr_stomp_writer){to, version};
}

void mr_stomp_add(struct mr_stomp_writer writer, const char *name, struct mr_text value)
{
    if (!value.data)
        return;
    struct mr_text plain = mr_text_of(name);
    char *to = mr_buffer_reserve(writer.to, plain.size + MR_STOMP_GROWTH * value.size + 2);
    if (!to)
        return;
    to = mr_stomp_copy(to, plain);
    *to = ':';
    writer.to->size =
        (size_t)(mr_stomp_write_value(to + 1, value, writer.version) - writer.to->data);
}

void mr_stomp_add_flag(struct mr_stomp_writer writer, const char *name, bool value)
{
    if (value)
        mr_stomp_add(writer, name, MR_TEXT("true"));
}

void mr_stomp_add_number(struct mr_stomp_writer writer, const char *name, int64_t value)
{
    char digits[MR_DECIMAL_SIZE + 1];
    size_t size = (size_t)(mr_stomp_write_signed(digits, value) - digits);
    mr_stomp_add(writer, name, (struct mr_text){digits, size});
}

void mr_stomp_finish(struct mr_stomp_writer writer, struct mr_text body)
{
    mr_buffer_append(writer.to, "\n", 1);
    mr_buffer_append(writer.to, body.data, body.size);
    mr_buffer_append(writer.to, MR_STOMP_FRAME_END.data, MR_STOMP_FRAME_END.size);
}
