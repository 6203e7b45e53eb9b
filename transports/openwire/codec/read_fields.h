/*
 * The one decoder, which walks a type's table. It is inlined where the table is a constant, so the
 * compiler unrolls the walk into straight code, at a third of the cost.
 */
#ifndef MR_OPENWIRE_CODEC_READ_FIELDS_H
#define MR_OPENWIRE_CODEC_READ_FIELDS_H

#include "openwire/codec/layout.h"

MR_JAVA_UNROLLED struct mr_text mr_ow_read_optional_string(struct mr_java_reader *reader)
{
    return mr_java_read(reader, 1) ? mr_java_read_string(reader) : (struct mr_text){0};
}

static inline void mr_ow_read_error(struct mr_java_reader *reader, struct mr_ow_error *error)
{
    if (mr_java_read(reader, 1)) {
        error->class_name = mr_ow_read_optional_string(reader);
        error->message = mr_ow_read_optional_string(reader);
    }
}

MR_JAVA_UNROLLED void mr_ow_read_field(struct mr_java_reader *reader,
                                       const struct mr_ow_field *field, void *member)
{
    switch (field->kind) {
    case MR_OW_FIELD_BOOL:
        *(bool *)member = mr_java_read(reader, 1);
        break;
    case MR_OW_FIELD_U8:
        *(uint8_t *)member = (uint8_t)mr_java_read(reader, 1);
        break;
    case MR_OW_FIELD_I32:
        *(int32_t *)member = (int32_t)mr_java_read(reader, 4);
        break;
    case MR_OW_FIELD_I64:
        *(int64_t *)member = (int64_t)mr_java_read(reader, 8);
        break;
    case MR_OW_FIELD_STRING:
        *(struct mr_text *)member = mr_ow_read_optional_string(reader);
        break;
    case MR_OW_FIELD_BYTES:
    case MR_OW_FIELD_CONTENT:
        if (mr_java_read(reader, 1))
            *(struct mr_text *)member = mr_java_read_bytes(reader, mr_java_read(reader, 4));
        break;
    case MR_OW_FIELD_ERROR:
        mr_ow_read_error(reader, member);
        break;
    case MR_OW_FIELD_OBJECT:
        if (mr_java_read(reader, 1))
            mr_ow_read_object(reader, field, member);
        break;
    case MR_OW_FIELD_ARRAY:
        if (mr_java_read(reader, 1))
            mr_ow_read_array(reader, field, member);
        break;
    case MR_OW_FIELD_STRUCTURE:
        if (mr_java_read(reader, 1))
            mr_ow_skip_structure(reader);
        break;
    case MR_OW_FIELD_MAGIC:
        if (!mr_text_equal(mr_java_read_bytes(reader, MR_OW_MAGIC.size), MR_OW_MAGIC))
            mr_java_refuse(reader, MR_EPROTOCOL, "the handshake is not OpenWire's");
        break;
    default:
        mr_java_read_bytes(reader, field->width);
    }
}

MR_JAVA_UNROLLED void mr_ow_read_fields(struct mr_java_reader *reader,
                                        const struct mr_ow_field *fields, size_t count,
                                        void *object)
{
    union mr_ow_discarded discarded;
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++) {
        if (!fields[i].since || fields[i].since <= reader->version)
            mr_ow_read_field(reader, &fields[i],
                             fields[i].offset ? (void *)((char *)object + fields[i].offset)
                                              : &discarded);
    }
}

#endif
