/* From a parsed SEND or MESSAGE to a payload, which is the only allocation. */
#include "base/error.h"
#include "message/property.h"
#include "stomp/codec/message.h"

const char *const mr_stomp_body_types[MR_FORMAT_OBJECT + 1] = {
    [MR_FORMAT_BYTES] = "bytes", [MR_FORMAT_TEXT] = "text",     [MR_FORMAT_NONE] = "none",
    [MR_FORMAT_MAP] = "map",     [MR_FORMAT_STREAM] = "stream", [MR_FORMAT_OBJECT] = "object",
};

/* As in ActiveMQ, a bare name is a queue, or a topic if the composite starts with one. */
static void append_name(struct mr_buffer *to, struct mr_text text, bool *topics)
{
    struct mr_name name;
    bool topic_uri = mr_text_starts(text, MR_TEXT("topic://"));
    if (topic_uri || mr_text_starts(text, MR_TEXT("queue://")))
        name =
            (struct mr_name){.path = mr_text_after(text, strlen("topic://")), .topic = topic_uri};
    else if (!mr_name_split(text, &name))
        name = (struct mr_name){.path = text, .topic = *topics};

    if (to->size)
        mr_buffer_append(to, ",", 1);
    else
        *topics = name.topic;
    struct mr_text prefix = mr_name_prefix(name.scope, name.topic);
    mr_buffer_append(to, prefix.data, prefix.size);
    mr_buffer_append(to, name.path.data, name.path.size);
}

static bool is_plain(struct mr_text text)
{
    struct mr_name name;
    return mr_name_split(text, &name) && name.path.size && text.data[text.size - 1] != ' ' &&
           !memchr(text.data, ',', text.size) && !memchr(text.data, '?', text.size);
}

mr_status mr_stomp_destination(struct mr_text given, struct mr_buffer *scratch, struct mr_text *out)
{
    if (!given.size)
        return mr_fail(MR_EINVAL, "the destination header is missing");
    *out = given;
    if (is_plain(given))
        return MR_OK;

    struct mr_text names, part;
    mr_text_split(&given, '?', &names);
    struct mr_name whole;
    if (!mr_text_trim(mr_name_split(names, &whole) ? whole.path : names).size)
        return mr_fail(MR_EINVAL, "the destination header, '%.*s', has no name",
                       MR_TEXT_ARGS(names));
    bool topics = false;
    while (mr_text_split(&names, ',', &part))
        append_name(scratch, mr_text_trim(part), &topics);
    if (scratch->failed)
        return mr_out_of_memory();
    *out = mr_buffer_text(scratch);
    return MR_OK;
}

static inline bool read_number(const struct mr_stomp_frame *frame, enum mr_stomp_header header,
                               int64_t least, int64_t most, int64_t *out)
{
    struct mr_text value = mr_stomp_get(frame, header);
    return !value.data ||
           mr_stomp_number(mr_stomp_header_names[header].data, value, least, most, out) == MR_OK;
}

static inline bool read_flag(const struct mr_stomp_frame *frame, enum mr_stomp_header header,
                             bool *out)
{
    struct mr_text value = mr_stomp_get(frame, header);
    return !value.data || mr_stomp_flag(mr_stomp_header_names[header].data, value, out) == MR_OK;
}

static bool read_persistence(const struct mr_stomp_frame *frame, bool *out)
{
    struct mr_text mode = mr_stomp_get(frame, MR_STOMP_HEADER_JMS_MODE);
    if (!mode.data)
        return read_flag(frame, MR_STOMP_HEADER_PERSISTENT, out);
    *out = mr_stomp_spells(mode, "PERSISTENT") || mr_stomp_spells(mode, "2");
    if (*out || mr_stomp_spells(mode, "NON_PERSISTENT") || mr_stomp_spells(mode, "1"))
        return true;
    mr_set_error("the JMSDeliveryMode header must be PERSISTENT or NON_PERSISTENT, not '%.*s'",
                 MR_TEXT_ARGS(mode));
    return false;
}

static mr_status read_format(const struct mr_stomp_frame *frame, uint8_t *out)
{
    struct mr_text type = mr_stomp_get(frame, MR_STOMP_HEADER_BODY_TYPE);
    if (!type.data) {
        bool counted = mr_stomp_get(frame, MR_STOMP_HEADER_CONTENT_LENGTH).data != NULL;
        *out = counted ? MR_FORMAT_BYTES : MR_FORMAT_TEXT;
        return MR_OK;
    }
    for (int format = 0; format <= MR_FORMAT_OBJECT; format++) {
        if (mr_stomp_spells(type, mr_stomp_body_types[format])) {
            *out = (uint8_t)format;
            return MR_OK;
        }
    }
    return mr_fail(MR_EINVAL, "the amq-msg-type header must be text or bytes, not '%.*s'",
                   MR_TEXT_ARGS(type));
}

static mr_status read_envelope(const struct mr_stomp_frame *frame, struct mr_envelope *out)
{
    int64_t priority = MR_DEFAULT_PRIORITY, sequence = 0, expires = 0, timestamp = 0;
    bool persistent = false, compressed = false;
    if (!read_number(frame, MR_STOMP_HEADER_PRIORITY, INT64_MIN, INT64_MAX, &priority) ||
        !read_number(frame, MR_STOMP_HEADER_EXPIRES, INT64_MIN, INT64_MAX, &expires) ||
        !read_number(frame, MR_STOMP_HEADER_TIMESTAMP, INT64_MIN, INT64_MAX, &timestamp) ||
        !read_number(frame, MR_STOMP_HEADER_GROUP_SEQUENCE, INT32_MIN, INT32_MAX, &sequence) ||
        !read_persistence(frame, &persistent) ||
        !read_flag(frame, MR_STOMP_HEADER_COMPRESSED, &compressed))
        return MR_EINVAL;

    if (priority < 0 || priority > MR_MAX_PRIORITY)
        priority = priority < 0 ? 0 : MR_MAX_PRIORITY;
    *out = (struct mr_envelope){.timestamp = timestamp < 0 ? 0 : timestamp,
                                .expires = expires < 0 ? 0 : expires,
                                .group_sequence = (int32_t)sequence,
                                .priority = (uint8_t)priority,
                                .traits = persistent ? MR_TRAIT_PERSISTENT : 0};
    mr_status status = read_format(frame, &out->format);
    if (compressed && out->format >= MR_FORMAT_MAP)
        out->traits |= MR_TRAIT_COMPRESSED;
    return status;
}

/* Typed properties travel packed, at the start of the body, in place of headers. */
static mr_status unpack(const struct mr_stomp_frame *frame, size_t max_properties,
                        struct mr_draft *draft)
{
    int64_t size = 0;
    if (!read_number(frame, MR_STOMP_HEADER_PACKED, 1, (int64_t)frame->body.size, &size))
        return MR_EINVAL;
    if (!size)
        return MR_OK;
    struct mr_text packed = {frame->body.data, (size_t)size}, rest = packed;
    size_t count = 0;
    for (struct mr_property property; rest.size && mr_property_next(&rest, &property);)
        count++;
    if (rest.size)
        return mr_fail(MR_EINVAL, "the properties that millrace-packed announces are damaged");
    if (count > max_properties)
        return mr_fail(MR_ELIMIT, "the message has more properties than maxHeaders (%zu)",
                       max_properties);
    draft->fields[MR_FIELD_PROPERTIES] = packed;
    draft->fields[MR_FIELD_BODY] = mr_text_after(frame->body, packed.size);
    return MR_OK;
}

static mr_status read_draft(const struct mr_stomp_frame *frame, size_t max_properties,
                            struct mr_draft *draft)
{
    struct mr_text *fields = draft->fields;
    fields[MR_FIELD_DESTINATION] = mr_stomp_get(frame, MR_STOMP_HEADER_DESTINATION);
    fields[MR_FIELD_ID] = fields[MR_FIELD_NATIVE] = (struct mr_text){0};
    fields[MR_FIELD_CORRELATION_ID] = mr_stomp_get(frame, MR_STOMP_HEADER_CORRELATION_ID);
    fields[MR_FIELD_REPLY_TO] = mr_stomp_get(frame, MR_STOMP_HEADER_REPLY_TO);
    fields[MR_FIELD_TYPE] = mr_stomp_get(frame, MR_STOMP_HEADER_TYPE);
    fields[MR_FIELD_GROUP_ID] = mr_stomp_get(frame, MR_STOMP_HEADER_GROUP_ID);
    fields[MR_FIELD_ORIGINAL_DESTINATION] = (struct mr_text){0};
    fields[MR_FIELD_PROPERTIES] = frame->properties;
    fields[MR_FIELD_BODY] = frame->body;
    mr_status status = read_envelope(frame, &draft->envelope);
    return status == MR_OK ? unpack(frame, max_properties, draft) : status;
}

mr_status mr_stomp_read_send(const struct mr_stomp_frame *frame, size_t max_properties,
                             bool level_2, struct mr_payload **out)
{
    struct mr_draft draft;
    struct mr_buffer scratch = {0};
    struct mr_text *destination = &draft.fields[MR_FIELD_DESTINATION];
    mr_status status = read_draft(frame, max_properties, &draft);
    bool needs_consumer = false;
    if (status == MR_OK && !read_flag(frame, MR_STOMP_HEADER_NEEDS_CONSUMER, &needs_consumer))
        status = MR_EINVAL;
    if (needs_consumer)
        draft.envelope.traits |= MR_TRAIT_NEEDS_CONSUMER;
    if (level_2) {
        draft.fields[MR_FIELD_ID] = mr_stomp_get(frame, MR_STOMP_HEADER_MESSAGE_ID);
        /* The broker acts on this only for a dead letter, which no sender can make. */
        draft.fields[MR_FIELD_ORIGINAL_DESTINATION] =
            mr_stomp_get(frame, MR_STOMP_HEADER_ORIGINAL_DESTINATION);
    }
    if (status == MR_OK)
        status = mr_stomp_destination(*destination, &scratch, destination);
    if (status == MR_OK)
        status = mr_payload_create_from_frame(&draft, out);
    if (scratch.data)
        mr_buffer_free(&scratch);
    return status;
}

mr_status mr_stomp_read_message(const struct mr_stomp_frame *frame, struct mr_delivery *out)
{
    struct mr_draft draft;
    bool redelivered = false, first_of_group = false;
    mr_status status = read_draft(frame, SIZE_MAX, &draft);
    if (status != MR_OK)
        return status;
    if (!read_flag(frame, MR_STOMP_HEADER_REDELIVERED, &redelivered) ||
        !read_flag(frame, MR_STOMP_HEADER_FIRST_OF_GROUP, &first_of_group))
        return MR_EINVAL;
    int64_t count = redelivered ? 2 : 1; /* ActiveMQ shows no count */
    if (!read_number(frame, MR_STOMP_HEADER_DELIVERY_COUNT, 1, UINT32_MAX, &count))
        return MR_EINVAL;

    draft.fields[MR_FIELD_ID] = mr_stomp_get(frame, MR_STOMP_HEADER_MESSAGE_ID);
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] =
        mr_stomp_get(frame, MR_STOMP_HEADER_ORIGINAL_DESTINATION);
    struct mr_value user;
    if (mr_stomp_get(frame, MR_STOMP_HEADER_PACKED).data &&
        mr_property_find(draft.fields[MR_FIELD_PROPERTIES], MR_USER_ID_PROPERTY, &user))
        draft.envelope.traits |= MR_TRAIT_USER_ID;
    *out = (struct mr_delivery){.count = (uint32_t)count,
                                .flags = first_of_group ? MR_DELIVERY_FIRST_OF_GROUP : 0};
    return mr_payload_create_from_frame(&draft, &out->payload);
}

bool mr_stomp_read_ack(struct mr_text ack, uint64_t *subscription, uint64_t *tag)
{
    const char *dash = ack.size ? memchr(ack.data, '-', ack.size) : NULL;
    if (!dash)
        return false;
    struct mr_text before = {ack.data, (size_t)(dash - ack.data)};
    int64_t first, second;
    if (!mr_text_to_int(before, &first) ||
        !mr_text_to_int(mr_text_after(ack, before.size + 1), &second) || first < 1 || second < 1)
        return false;
    *subscription = (uint64_t)first;
    *tag = (uint64_t)second;
    return true;
}
