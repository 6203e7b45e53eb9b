#include "openwire/convert.h"

#define ZLIB_CONST
#include <zlib.h>

#include "openwire/names.h"
#include "openwire/primitives.h"
#include "openwire/wire.h"

enum {
    INFLATE_STEP = 16 * 1024
};

static const uint8_t type_of_format[] = {
    [MR_FORMAT_BYTES] = MR_OW_BYTES_MESSAGE,   [MR_FORMAT_TEXT] = MR_OW_TEXT_MESSAGE,
    [MR_FORMAT_NONE] = MR_OW_MESSAGE,          [MR_FORMAT_MAP] = MR_OW_MAP_MESSAGE,
    [MR_FORMAT_STREAM] = MR_OW_STREAM_MESSAGE, [MR_FORMAT_OBJECT] = MR_OW_OBJECT_MESSAGE};

static uint8_t format_of_type(uint8_t type)
{
    const uint8_t *found = memchr(type_of_format, type, sizeof type_of_format);
    return (uint8_t)(found - type_of_format);
}

void mr_ow_buffer_trim(struct mr_buffer *buffer, size_t keep)
{
    if (buffer->capacity > keep || buffer->failed)
        mr_buffer_free(buffer);
}

void mr_ow_scratch_trim(struct mr_ow_scratch *scratch, size_t keep)
{
    for (size_t i = 0; i < MR_FIELD_COUNT; i++)
        mr_ow_buffer_trim(&scratch->fields[i], keep);
    mr_ow_buffer_trim(&scratch->strings, keep);
}

static bool has_failed(const struct mr_ow_scratch *scratch)
{
    bool failed = scratch->strings.failed;
    for (size_t i = 0; i < MR_FIELD_COUNT; i++)
        failed |= scratch->fields[i].failed;
    return failed;
}

/* Grows `to` only as far as the stream really goes: the size that was stated is not trusted. */
static mr_status inflate_body(struct mr_text compressed, size_t limit, struct mr_buffer *to)
{
    z_stream stream = {.next_in = (const Bytef *)compressed.data,
                       .avail_in = (uInt)compressed.size};
    int result = inflateInit(&stream);
    for (to->size = 0; result == Z_OK && to->size <= limit; to->size = stream.total_out) {
        stream.next_out = (Bytef *)mr_buffer_reserve(to, INFLATE_STEP);
        stream.avail_out = INFLATE_STEP;
        result = stream.next_out ? inflate(&stream, Z_NO_FLUSH) : Z_MEM_ERROR;
    }
    inflateEnd(&stream);

    if (to->size > limit)
        return mr_fail(MR_ELIMIT, "the body inflates to more than maxFrameSize (%zu bytes)", limit);
    if (result == Z_MEM_ERROR)
        return mr_out_of_memory();
    return result == Z_STREAM_END ? MR_OK : mr_fail(MR_EINVAL, "the compressed body is damaged");
}

static mr_status import_body(const struct mr_ow_message *message, size_t limit,
                             struct mr_ow_scratch *scratch, struct mr_draft *draft)
{
    struct mr_ow_reader reader = {.rest = message->content.bytes, .strings = &scratch->strings};
    uint8_t format = draft->envelope.format;
    if (!reader.rest.data || format == MR_FORMAT_NONE)
        return MR_OK;

    if (message->compressed && format != MR_FORMAT_TEXT && format != MR_FORMAT_BYTES) {
        draft->envelope.traits |= MR_TRAIT_COMPRESSED;
    } else if (message->compressed) {
        struct mr_buffer *inflated = &scratch->fields[MR_FIELD_BODY];
        if (format == MR_FORMAT_BYTES)
            mr_ow_read(&reader, 4); /* the original size */
        mr_status status = inflate_body(reader.rest, limit, inflated);
        if (status != MR_OK)
            return status;
        reader.rest = mr_buffer_text(inflated);
    }

    /* A text whose count is -1 is absent. */
    if (format != MR_FORMAT_TEXT) {
        draft->fields[MR_FIELD_BODY] = reader.rest;
    } else if (!mr_text_equal(reader.rest, MR_TEXT("\xFF\xFF\xFF\xFF"))) {
        scratch->strings.size = 0;
        draft->fields[MR_FIELD_BODY] = mr_ow_read_string(&reader, 4);
    }
    return reader.status;
}

static mr_status import_properties(struct mr_text map, size_t limit, struct mr_ow_scratch *scratch,
                                   struct mr_draft *draft)
{
    if (map.size == 0)
        return MR_OK;
    struct mr_buffer *packed = &scratch->fields[MR_FIELD_PROPERTIES];
    packed->size = 0;
    mr_status status = mr_ow_read_map(map, limit, &scratch->strings, packed);
    if (packed->size > 0)
        draft->fields[MR_FIELD_PROPERTIES] = mr_buffer_text(packed);
    return status;
}

mr_status mr_ow_message_import(const struct mr_ow_message *message,
                               const struct mr_ow_limits *limits, struct mr_ow_scratch *scratch,
                               struct mr_payload **out)
{
    if (!message->destination.name.data)
        return mr_fail(MR_EINVAL, "the message has no destination");

    struct mr_buffer *room = scratch->fields;
    struct mr_draft draft = {
        .envelope = {.timestamp = message->timestamp,
                     .expires = message->expiration,
                     .group_sequence = message->group_sequence,
                     .priority =
                         message->priority < MR_MAX_PRIORITY ? message->priority : MR_MAX_PRIORITY,
                     .format = format_of_type(message->head.type),
                     .traits = message->persistent ? MR_TRAIT_PERSISTENT : 0},
        .fields = {[MR_FIELD_DESTINATION] =
                       mr_ow_destination_import(&message->destination, &room[MR_FIELD_DESTINATION]),
                   [MR_FIELD_REPLY_TO] =
                       mr_ow_destination_import(&message->reply_to, &room[MR_FIELD_REPLY_TO]),
                   [MR_FIELD_CORRELATION_ID] = message->correlation_id,
                   [MR_FIELD_TYPE] = message->jms_type,
                   [MR_FIELD_GROUP_ID] = message->group_id}};
    mr_ow_message_id_import(&message->id, &room[MR_FIELD_ID], &room[MR_FIELD_NATIVE_ID], &draft);

    /* The body comes last, since it may stay in scratch->strings. */
    mr_status status =
        import_properties(message->properties, limits->max_properties, scratch, &draft);
    if (status == MR_OK)
        status = import_body(message, limits->max_body_size, scratch, &draft);
    if (status != MR_OK)
        return status;
    return has_failed(scratch) ? mr_out_of_memory() : mr_payload_create(&draft, out);
}

static struct mr_ow_content export_body(const struct mr_payload *payload, struct mr_buffer *scratch)
{
    struct mr_ow_content content = {.bytes = mr_payload_field(payload, MR_FIELD_BODY),
                                    .counted = payload->envelope.format == MR_FORMAT_TEXT};
    if (content.counted && content.bytes.data && !mr_ow_text_is_plain(content.bytes)) {
        scratch->size = 0;
        mr_ow_write_text(scratch, content.bytes);
        content.bytes = mr_buffer_text(scratch);
    }
    return content;
}

static struct mr_text export_properties(const struct mr_payload *payload, struct mr_buffer *scratch)
{
    struct mr_text packed = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    if (packed.size == 0)
        return (struct mr_text){0};
    scratch->size = 0;
    mr_ow_write_map(scratch, packed);
    return mr_buffer_text(scratch);
}

bool mr_ow_message_export(const struct mr_delivery *delivery, struct mr_ow_scratch *scratch,
                          struct mr_ow_message *out)
{
    const struct mr_payload *payload = delivery->payload;
    struct mr_buffer *room = scratch->fields;
    *out = (struct mr_ow_message){
        .head.type = type_of_format[payload->envelope.format],
        .destination = mr_ow_destination_export(mr_delivery_destination(delivery),
                                                &room[MR_FIELD_DESTINATION]),
        .original_destination = mr_ow_destination_export(mr_delivery_original_destination(delivery),
                                                         &room[MR_FIELD_ORIGINAL_DESTINATION]),
        .reply_to =
            mr_ow_destination_export(mr_delivery_reply_to(delivery), &room[MR_FIELD_REPLY_TO]),
        .id = mr_ow_message_id_export(payload, &room[MR_FIELD_NATIVE_ID]),
        .group_id = mr_payload_field(payload, MR_FIELD_GROUP_ID),
        .correlation_id = mr_payload_field(payload, MR_FIELD_CORRELATION_ID),
        .jms_type = mr_payload_field(payload, MR_FIELD_TYPE),
        .content = export_body(payload, &room[MR_FIELD_BODY]),
        .properties = export_properties(payload, &room[MR_FIELD_PROPERTIES]),
        .expiration = payload->envelope.expires,
        .timestamp = payload->envelope.timestamp,
        .group_sequence = payload->envelope.group_sequence,
        .redelivery_counter = (int32_t)(delivery->count - 1),
        .priority = payload->envelope.priority,
        .persistent = mr_payload_is(payload, MR_TRAIT_PERSISTENT),
        .compressed = mr_payload_is(payload, MR_TRAIT_COMPRESSED),
        .first_of_group = delivery->flags & MR_DELIVERY_FIRST_OF_GROUP};
    out->producer = out->id.producer;
    return !has_failed(scratch);
}
