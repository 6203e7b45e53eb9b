/*
 * The field is part of the store's format:
 *
 *   flags:1 text:1 properties:1 id_size:4 id content
 *
 * In format 1 it is an encoded MessageId alone. That starts with a boolean, so it lacks HAS_HEAD.
 */
#include "openwire/codec/convert.h"

enum {
    HAS_CONTENT = 1,
    IS_COMPRESSED = 2,
    HAS_HEAD = 0x80
};

struct mr_text mr_ow_native_pack(const struct mr_ow_native *native, struct mr_buffer *scratch)
{
    if (!native->id.data && !native->content.data && !native->text && !native->properties)
        return (struct mr_text){0};
    unsigned flags = HAS_HEAD | (native->content.data ? HAS_CONTENT : 0) |
                     (native->compressed ? IS_COMPRESSED : 0);
    scratch->size = 0;
    mr_java_write(scratch, flags, 1);
    mr_java_write(scratch, native->text, 1);
    mr_java_write(scratch, native->properties, 1);
    mr_java_write(scratch, native->id.size, 4);
    if (native->id.data)
        mr_buffer_append(scratch, native->id.data, native->id.size);
    if (native->content.data)
        mr_buffer_append(scratch, native->content.data, native->content.size);
    return mr_buffer_text(scratch);
}

struct mr_ow_native mr_ow_native_of(const struct mr_payload *payload)
{
    struct mr_java_reader reader = {.rest = mr_payload_field(payload, MR_FIELD_NATIVE)};
    if (reader.rest.size == 0 || !(reader.rest.data[0] & HAS_HEAD))
        return (struct mr_ow_native){.id = reader.rest};

    uint64_t flags = mr_java_read(&reader, 1);
    struct mr_ow_native native = {.compressed = flags & IS_COMPRESSED};
    native.text = (enum mr_java_encoding)mr_java_read(&reader, 1);
    native.properties = (enum mr_java_encoding)mr_java_read(&reader, 1);
    native.id = mr_java_read_bytes(&reader, mr_java_read(&reader, 4));
    if (flags & HAS_CONTENT)
        native.content = reader.rest;
    return native;
}
