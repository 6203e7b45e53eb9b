/* The one encoder. Like the decoder in read_fields.h, it is unrolled over each type's table. */
#ifndef MR_OPENWIRE_CODEC_WRITE_FIELDS_H
#define MR_OPENWIRE_CODEC_WRITE_FIELDS_H

#include "openwire/codec/layout.h"

MR_JAVA_UNROLLED bool mr_ow_write_presence(struct mr_buffer *to, bool present)
{
    mr_java_write(to, present, 1);
    return present;
}

MR_JAVA_UNROLLED void mr_ow_write_optional_string(struct mr_buffer *to, struct mr_text text)
{
    if (mr_ow_write_presence(to, text.data))
        mr_java_write_string(to, text);
}

MR_JAVA_UNROLLED void mr_ow_write_optional_bytes(struct mr_ow_writer *writer,
                                                 const struct mr_text *bytes)
{
    if (!mr_ow_write_presence(writer->to, bytes->data))
        return;
    struct mr_ow_gap *gap = writer->gap && writer->gap->after == bytes ? writer->gap : NULL;
    mr_java_write(writer->to, bytes->size + (gap ? gap->size : 0), 4);
    mr_buffer_append(writer->to, bytes->data, bytes->size);
    if (gap) {
        gap->at = writer->to->size;
        writer->left_out += gap->size;
    }
}

MR_JAVA_UNROLLED void mr_ow_write_content(struct mr_ow_writer *writer,
                                          const struct mr_ow_content *content)
{
    if (!mr_ow_write_presence(writer->to, content->bytes.data))
        return;
    size_t size = content->bytes.size + content->growth;
    if (content->counted)
        mr_java_write(writer->to, size + 4, 4);
    mr_java_write(writer->to, size, 4);
    if (writer->body_at) {
        *writer->body_at = writer->to->size;
        writer->left_out += size;
    } else if (content->growth) {
        mr_java_write_text(writer->to, content->bytes);
    } else {
        mr_buffer_append(writer->to, content->bytes.data, content->bytes.size);
    }
}

static inline void mr_ow_write_error(struct mr_buffer *to, const struct mr_ow_error *error)
{
    if (mr_ow_write_presence(to, error->class_name.data)) {
        mr_ow_write_optional_string(to, error->class_name);
        mr_ow_write_optional_string(to, error->message);
    }
}

MR_JAVA_UNROLLED void mr_ow_write_field(struct mr_ow_writer *writer,
                                        const struct mr_ow_field *field, const void *member)
{
    struct mr_buffer *to = writer->to;
    switch (field->kind) {
    case MR_OW_FIELD_BOOL:
    case MR_OW_FIELD_U8:
        mr_java_write(to, *(const uint8_t *)member, 1);
        break;
    case MR_OW_FIELD_I32:
        mr_java_write(to, *(const uint32_t *)member, 4);
        break;
    case MR_OW_FIELD_I64:
        mr_java_write(to, *(const uint64_t *)member, 8);
        break;
    case MR_OW_FIELD_STRING:
        mr_ow_write_optional_string(to, *(const struct mr_text *)member);
        break;
    case MR_OW_FIELD_BYTES:
        mr_ow_write_optional_bytes(writer, member);
        break;
    case MR_OW_FIELD_CONTENT:
        mr_ow_write_content(writer, member);
        break;
    case MR_OW_FIELD_ERROR:
        mr_ow_write_error(to, member);
        break;
    case MR_OW_FIELD_OBJECT:
    case MR_OW_FIELD_ARRAY: /* no struct keeps one, so it is absent */
        if (mr_ow_write_presence(to, *(const uint8_t *)member))
            mr_ow_write_object(writer, member);
        break;
    case MR_OW_FIELD_STRUCTURE:
        if (mr_ow_write_presence(to, *(const struct mr_ow_head *const *)member))
            mr_ow_write_object(writer, *(const struct mr_ow_head *const *)member);
        break;
    case MR_OW_FIELD_MAGIC:
        mr_buffer_append(to, MR_OW_MAGIC.data, MR_OW_MAGIC.size);
        break;
    default:
        mr_buffer_append(to, member, field->width);
    }
}

MR_JAVA_UNROLLED void mr_ow_write_fields(struct mr_ow_writer *writer,
                                         const struct mr_ow_field *fields, size_t count,
                                         const void *object)
{
    static const union mr_ow_discarded zeros;
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++) {
        if (!fields[i].since || fields[i].since <= writer->version)
            mr_ow_write_field(writer, &fields[i],
                              fields[i].offset
                                  ? (const void *)((const char *)object + fields[i].offset)
                                  : &zeros);
    }
}

#endif
