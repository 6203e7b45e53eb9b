#include "openwire/codec/convert.h"

#include "message/map_body.h"
#include "message/property.h"
#include "openwire/codec/names.h"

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
    mr_ow_buffer_trim(&scratch->extended, keep);
}

static bool has_failed(const struct mr_ow_scratch *scratch)
{
    bool failed = scratch->strings.failed || scratch->extended.failed;
    for (size_t i = 0; i < MR_FIELD_COUNT; i++)
        failed |= scratch->fields[i].failed;
    return failed;
}

static mr_status import_properties(struct mr_text map, size_t limit, struct mr_ow_scratch *scratch,
                                   struct mr_draft *draft, struct mr_ow_native *native)
{
    if (map.size == 0)
        return MR_OK;
    struct mr_buffer *packed = &scratch->fields[MR_FIELD_PROPERTIES];
    packed->size = 0;
    mr_status status = mr_java_read_map(map, limit, &scratch->strings, packed, &native->properties);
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
    if (message->target_consumer.type)
        return mr_fail(MR_EUNSUPPORTED, "targetConsumerId is not supported: use a selector");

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
    struct mr_ow_native native = {0};
    draft.fields[MR_FIELD_ID] =
        mr_ow_message_id_import(&message->id, &room[MR_FIELD_ID], &scratch->extended, &native.id);

    /* The body comes last, since it may stay in scratch->strings. */
    struct mr_body *shared = NULL;
    mr_status status =
        import_properties(message->properties, limits->max_properties, scratch, &draft, &native);
    if (status == MR_OK)
        status =
            mr_ow_content_import(message, limits->max_body_size, scratch, &draft, &native, &shared);
    if (status != MR_OK)
        return status;
    draft.fields[MR_FIELD_NATIVE] = mr_ow_native_pack(&native, &room[MR_FIELD_NATIVE]);
    if (!shared)
        return has_failed(scratch) ? mr_out_of_memory() : mr_payload_create_from_frame(&draft, out);
    status =
        has_failed(scratch) ? mr_out_of_memory() : mr_payload_create_sharing(&draft, shared, out);
    mr_body_release(shared);
    return status;
}

/* An export in progress. */
struct conversion {
    const struct mr_payload *payload;
    struct mr_buffer *added; /* packed properties, for headers that OpenWire cannot carry */
    mr_status status;
};

static void add_property(struct conversion *conversion, const char *name, struct mr_text text)
{
    enum mr_value_type type =
        mr_java_modified_size(text) == SIZE_MAX ? MR_VALUE_BYTES : MR_VALUE_STRING;
    mr_property_append(conversion->added,
                       &(struct mr_property){mr_text_of(name), {type, .text = text}});
}

static inline bool fits_header(struct mr_text text)
{
    return text.size == 0 || mr_java_modified_size(text) <= UINT16_MAX;
}

static void refuse(struct conversion *conversion, const char *what, struct mr_text text)
{
    if (mr_payload_is(conversion->payload, MR_TRAIT_DEAD_LETTER))
        return;
    conversion->status =
        mr_fail(MR_ELIMIT, "OpenWire cannot carry its %s, which is %s", what,
                mr_java_modified_size(text) == SIZE_MAX ? "not UTF-8" : "longer than 65,535 bytes");
}

static inline struct mr_text export_header(struct conversion *conversion, enum mr_field field,
                                           const char *what, const char *property)
{
    struct mr_text text = mr_payload_field(conversion->payload, field);
    if (fits_header(text))
        return text;
    refuse(conversion, what, text);
    add_property(conversion, property, text);
    return (struct mr_text){0};
}

/*
 * In every protocol a "?" ends a destination's name and starts its options, so a reply to the name
 * alone arrives. The whole text goes along for a consumer that reads more into it.
 */
static struct mr_ow_destination export_reply_to(struct conversion *conversion, struct mr_text text,
                                                struct mr_buffer *scratch)
{
    if (text.size == 0)
        return (struct mr_ow_destination){0};
    struct mr_ow_destination reply_to = mr_ow_destination_export(text, scratch);
    if (!fits_header(reply_to.name)) {
        refuse(conversion, "reply-to", reply_to.name);
        reply_to = (struct mr_ow_destination){0};
    }
    if (!reply_to.type || memchr(text.data, '?', text.size))
        add_property(conversion, "originalReplyTo", text);
    return reply_to;
}

static struct mr_text export_properties(struct conversion *conversion, bool modified,
                                        struct mr_buffer *scratch, struct mr_rendering *later)
{
    struct mr_text packed = mr_payload_field(conversion->payload, MR_FIELD_PROPERTIES);
    struct mr_text rest = packed;
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!fits_header(property.name))
            refuse(conversion, "property name", property.name);

    scratch->size = 0;
    if (later) {
        *later = mr_java_start_map(scratch, mr_buffer_text(conversion->added), conversion->payload,
                                   modified);
        return mr_buffer_text(scratch);
    }
    if (conversion->added->size > 0) {
        mr_buffer_append(conversion->added, packed.data, packed.size);
        packed = mr_buffer_text(conversion->added);
    }
    if (packed.size == 0)
        return (struct mr_text){0};
    mr_java_write_map(scratch, packed, modified);
    return mr_buffer_text(scratch);
}

static bool wants_modified_values(enum mr_ow_client client, enum mr_java_encoding sent)
{
    if (client == MR_OW_JAVA_CLIENT)
        return false;
    return sent == MR_JAVA_UNMARKED ? client != MR_OW_CPP_CLIENT : sent == MR_JAVA_MODIFIED;
}

mr_status mr_ow_message_export(const struct mr_delivery *delivery, enum mr_ow_client client,
                               struct mr_ow_scratch *scratch, struct mr_ow_message *out,
                               struct mr_rendering *later)
{
    const struct mr_payload *payload = delivery->payload;
    struct mr_ow_native native = mr_ow_native_of(payload);
    struct mr_buffer *room = scratch->fields;
    *out = (struct mr_ow_message){
        .head.type = type_of_format[payload->envelope.format],
        .destination = mr_ow_destination_export(mr_delivery_destination(delivery),
                                                &room[MR_FIELD_DESTINATION]),
        .original_destination = mr_ow_destination_export(mr_delivery_original_destination(delivery),
                                                         &room[MR_FIELD_ORIGINAL_DESTINATION]),
        .id =
            mr_ow_message_id_export(payload, native.id, &room[MR_FIELD_ID], &room[MR_FIELD_NATIVE]),
        .expiration = payload->envelope.expires,
        .timestamp = payload->envelope.timestamp,
        .group_sequence = payload->envelope.group_sequence,
        .redelivery_counter = (int32_t)(delivery->count - 1),
        .priority = payload->envelope.priority,
        .persistent = mr_payload_is(payload, MR_TRAIT_PERSISTENT),
        .first_of_group = delivery->flags & MR_DELIVERY_FIRST_OF_GROUP};
    out->producer = out->id.producer;
    struct mr_value user;
    if (mr_payload_is(payload, MR_TRAIT_USER_ID) &&
        mr_property_find(mr_payload_field(payload, MR_FIELD_PROPERTIES), MR_USER_ID_PROPERTY,
                         &user) &&
        user.type == MR_VALUE_STRING && fits_header(user.text))
        out->user_id = user.text;

    struct conversion conversion = {payload, &scratch->extended, MR_OK};
    conversion.added->size = 0;
    out->correlation_id = export_header(&conversion, MR_FIELD_CORRELATION_ID, "correlation id",
                                        "originalCorrelationId");
    out->jms_type = export_header(&conversion, MR_FIELD_TYPE, "type", "originalType");
    out->group_id = export_header(&conversion, MR_FIELD_GROUP_ID, "group id", "originalGroupId");
    out->reply_to =
        export_reply_to(&conversion, mr_delivery_reply_to(delivery), &room[MR_FIELD_REPLY_TO]);
    out->properties =
        export_properties(&conversion, wants_modified_values(client, native.properties),
                          &room[MR_FIELD_PROPERTIES], later);
    mr_ow_content_export(payload, &native, client, out);
    return has_failed(scratch) ? mr_out_of_memory() : conversion.status;
}
