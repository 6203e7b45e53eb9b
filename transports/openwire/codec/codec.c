/* Frames, and the objects within them. What each type consists of is in layout.c. */
#include "openwire/codec/codec.h"

#include "openwire/codec/layout.h"

/* The types from here on are values, which have no head and occur only inside a command. */
enum {
    FIRST_VALUE_TYPE = MR_OW_QUEUE
};

static inline void read_as(struct mr_java_reader *reader, uint8_t type, void *object)
{
    const struct mr_ow_layout *layout = &mr_ow_layouts[type];
    *(uint8_t *)object = type;
    layout->read(reader, object);
    if (layout->refusal)
        mr_java_refuse(reader, MR_EUNSUPPORTED, "%s", layout->refusal);
}

/* This recurses, but only as deep as the tables nest, whatever the input. */
void mr_ow_read_object(struct mr_java_reader *reader, const struct mr_ow_field *field, void *object)
{
    uint8_t type = (uint8_t)mr_java_read(reader, 1);
    if (type >= field->first_type && type <= field->last_type)
        read_as(reader, type, object);
    else
        mr_java_refuse(reader, MR_EPROTOCOL, "expected an OpenWire object of type %d, not %d",
                       field->first_type, type);
}

void mr_ow_read_array(struct mr_java_reader *reader, const struct mr_ow_field *field, void *object)
{
    for (uint64_t left = mr_java_read(reader, 2); left > 0 && reader->status == MR_OK; left--)
        if (mr_java_read(reader, 1))
            mr_ow_read_object(reader, field, object);
}

/*
 * A client may send on an advisory that it got. A message in it may not hold a further structure.
 */
void mr_ow_skip_structure(struct mr_java_reader *reader)
{
    uint8_t type = (uint8_t)mr_java_read(reader, 1);
    bool is_info = type >= MR_OW_BROKER_INFO && type <= MR_OW_REMOVE_INFO;
    if (reader->is_nested || (!is_info && (type < MR_OW_MESSAGE || type > MR_OW_TEXT_MESSAGE))) {
        mr_java_refuse(reader, MR_EPROTOCOL, "a message cannot hold an object of type %d here",
                       type);
        return;
    }
    union mr_ow_command discarded;
    reader->is_nested = true;
    read_as(reader, type, &discarded);
    reader->is_nested = false;
}

mr_status mr_ow_decode(struct mr_text frame, int version, struct mr_buffer *strings,
                       union mr_ow_command *out)
{
    struct mr_java_reader reader = {.rest = frame, .strings = strings, .version = version};
    strings->size = 0;
    memset(out, 0, sizeof *out);

    uint8_t type = (uint8_t)mr_java_read(&reader, 1);
    if (type >= FIRST_VALUE_TYPE || !mr_ow_layouts[type].read)
        return mr_fail(MR_EPROTOCOL, "OpenWire type %d is not a command that Millrace knows", type);
    read_as(&reader, type, out);
    if (reader.rest.size > 0)
        return mr_fail(MR_EPROTOCOL, "an OpenWire frame of type %d has %zu bytes too many", type,
                       reader.rest.size);
    return reader.status;
}

mr_status mr_ow_decode_message_id(struct mr_text bytes, struct mr_buffer *strings,
                                  struct mr_ow_message_id *out)
{
    struct mr_java_reader reader = {
        .rest = bytes, .strings = strings, .version = MR_OW_NEWEST_VERSION};
    strings->size = 0;
    *out = (struct mr_ow_message_id){0};
    read_as(&reader, MR_OW_MESSAGE_ID, out);
    return reader.status;
}

void mr_ow_write_object(struct mr_ow_writer *writer, const void *object)
{
    uint8_t type = *(const uint8_t *)object;
    mr_java_write(writer->to, type, 1);
    mr_ow_layouts[type].write(writer, object);
}

void mr_ow_encode(const struct mr_ow_head *head, int version, struct mr_buffer *to, size_t *body_at)
{
    mr_ow_encode_around(head, version, to, body_at, NULL);
}

void mr_ow_encode_around(const struct mr_ow_head *head, int version, struct mr_buffer *to,
                         size_t *body_at, struct mr_ow_gap *gap)
{
    struct mr_ow_writer writer = {.to = to, .version = version, .gap = gap};
    writer.body_at = body_at;
    mr_java_write(to, 0, MR_OW_PREFIX_SIZE);
    size_t start = to->size;
    mr_ow_write_object(&writer, head);
    if (!to->failed)
        mr_java_store(to->data + start - MR_OW_PREFIX_SIZE, to->size - start + writer.left_out,
                      MR_OW_PREFIX_SIZE);
}

void mr_ow_encode_xids(int32_t correlation_id, const struct mr_ow_transaction_id *ids, size_t count,
                       struct mr_buffer *to)
{
    struct mr_ow_writer writer = {.to = to, .version = MR_OW_NEWEST_VERSION};
    struct mr_ow_response response = {.correlation_id = correlation_id};
    count = count < INT16_MAX ? count : INT16_MAX;
    mr_java_write(to, 0, MR_OW_PREFIX_SIZE);
    size_t start = to->size;
    mr_java_write(to, MR_OW_DATA_ARRAY_RESPONSE, 1);
    mr_ow_layouts[MR_OW_RESPONSE].write(&writer, &response);
    mr_java_write(to, true, 1);
    mr_java_write(to, count, 2);
    for (size_t i = 0; i < count; i++) {
        mr_java_write(to, true, 1);
        mr_ow_write_object(&writer, &ids[i]);
    }
    if (!to->failed)
        mr_java_store(to->data + start - MR_OW_PREFIX_SIZE, to->size - start, MR_OW_PREFIX_SIZE);
}

void mr_ow_encode_message_id(const struct mr_ow_message_id *id, struct mr_buffer *to)
{
    struct mr_ow_writer writer = {.to = to, .version = MR_OW_NEWEST_VERSION};
    mr_ow_layouts[MR_OW_MESSAGE_ID].write(&writer, id);
}
