/* From a PUBLISH or a will to a payload, which is the only allocation. */
#include <ctype.h>

#include "message/property.h"
#include "mqtt/codec/headers.h"
#include "mqtt/codec/message.h"
#include "mqtt/codec/topic.h"

/* ActiveMQ.MQTT.QoS as it is packed, which is all that most messages have. */
#define PACKED_QOS(digit) "\5\21\0\10\0\0\0" MR_MQTT_QOS_PROPERTY "\0" digit "\0\0\0\0\0\0\0"
_Static_assert(MR_VALUE_INT == 5 && sizeof MR_MQTT_QOS_PROPERTY - 1 == 021, "see property.h");
static const char packed_qos[][sizeof PACKED_QOS("\0")] = {PACKED_QOS("\0"), PACKED_QOS("\1"),
                                                           PACKED_QOS("\2")};

void mr_mqtt_converter_free(struct mr_mqtt_converter *converter)
{
    mr_buffer_free(&converter->topic);
    mr_buffer_free(&converter->destination);
    mr_buffer_free(&converter->properties);
    mr_buffer_free(&converter->reply_to);
    mr_buffer_free(&converter->correlation_id);
}

static bool find_destination(struct mr_mqtt_converter *converter, struct mr_text topic)
{
    if (mr_text_equal(topic, mr_buffer_text(&converter->topic)))
        return true;
    converter->topic.size = converter->destination.size = 0;
    return mr_mqtt_append_destination(&converter->destination, topic) &&
           mr_buffer_append(&converter->topic, topic.data, topic.size);
}

/* Other protocols take a correlation id for text, so any other bytes are spelt in hexadecimal. */
static struct mr_text correlation_id_of(struct mr_text data, struct mr_buffer *scratch)
{
    if (mr_mqtt_is_string(data) && !mr_text_starts(data, MR_TEXT(MR_MQTT_HEX_PREFIX)))
        return data;
    scratch->size = 0;
    mr_buffer_append(scratch, MR_MQTT_HEX_PREFIX, strlen(MR_MQTT_HEX_PREFIX));
    for (size_t i = 0; i < data.size; i++) {
        uint8_t byte = (uint8_t)data.data[i];
        char digits[] = {MR_MQTT_HEX_DIGITS[byte >> 4], MR_MQTT_HEX_DIGITS[byte & 15]};
        mr_buffer_append(scratch, digits, sizeof digits);
    }
    return mr_buffer_text(scratch);
}

static void add_text(struct mr_buffer *packed, struct mr_text name, enum mr_value_type type,
                     struct mr_text text)
{
    mr_property_append(packed, &(struct mr_property){name, {type, .text = text}});
}

/*
 * MQTT has no priority. Any value but a digit is taken for the application's own, such as "high".
 */
static bool is_priority(const struct mr_mqtt_property *property)
{
    return property->text.size == 1 && isdigit((unsigned char)property->text.data[0]) &&
           (mr_text_equal(property->name, MR_TEXT("priority")) ||
            mr_text_equal(property->name, MR_TEXT("JMSPriority")));
}

static void take_property(struct mr_mqtt_converter *converter,
                          const struct mr_mqtt_property *property, int64_t now,
                          struct mr_draft *draft)
{
    switch (property->id) {
    case MR_MQTT_PAYLOAD_FORMAT:
        draft->envelope.format = property->number ? MR_FORMAT_TEXT : MR_FORMAT_BYTES;
        break;
    case MR_MQTT_MESSAGE_EXPIRY:
        draft->envelope.expires = now + (int64_t)property->number * 1000;
        break;
    case MR_MQTT_CONTENT_TYPE:
        add_text(&converter->properties, MR_TEXT(MR_MQTT_CONTENT_TYPE_PROPERTY), MR_VALUE_STRING,
                 property->text);
        break;
    case MR_MQTT_RESPONSE_TOPIC:
        converter->reply_to.size = 0;
        mr_mqtt_append_destination(&converter->reply_to, property->text);
        draft->fields[MR_FIELD_REPLY_TO] = mr_buffer_text(&converter->reply_to);
        break;
    case MR_MQTT_CORRELATION_DATA:
        draft->fields[MR_FIELD_CORRELATION_ID] =
            correlation_id_of(property->text, &converter->correlation_id);
        break;
    case MR_MQTT_USER_PROPERTY:
        if (is_priority(property))
            draft->envelope.priority = (uint8_t)(property->text.data[0] - '0');
        add_text(&converter->properties, property->name, MR_VALUE_UNTYPED, property->text);
        break;
    default: /* an alias or a will's delay, which are the connection's business */
        break;
    }
}

static enum mr_mqtt_code take_properties(struct mr_mqtt_converter *converter,
                                         const struct mr_mqtt_message *message, int64_t now,
                                         struct mr_draft *draft)
{
    struct mr_buffer *packed = &converter->properties;
    packed->size = 0;
    mr_buffer_append(packed, packed_qos[message->qos], sizeof *packed_qos);
    if (message->retain)
        mr_property_append(
            packed, &(struct mr_property){MR_RETAIN_PROPERTY, {MR_VALUE_BOOL, .integer = 1}});
    struct mr_text rest = message->properties;
    size_t count = 0;
    for (struct mr_mqtt_property property; mr_mqtt_next_property(&rest, &property);) {
        if (property.id == MR_MQTT_USER_PROPERTY && ++count > converter->max_properties)
            return mr_mqtt_fail(MR_MQTT_QUOTA_EXCEEDED,
                                "a message has more user properties than maxHeaders (%zu)",
                                converter->max_properties);
        take_property(converter, &property, now, draft);
    }
    if (packed->failed || converter->reply_to.failed || converter->correlation_id.failed)
        return mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory");
    if (draft->envelope.format == MR_FORMAT_TEXT && !mr_text_is_utf8(message->body))
        return mr_mqtt_fail(MR_MQTT_BAD_PAYLOAD_FORMAT,
                            "a message says that its payload is UTF-8, and it is not");
    draft->fields[MR_FIELD_PROPERTIES] = mr_buffer_text(packed);
    return MR_MQTT_SUCCESS;
}

enum mr_mqtt_code mr_mqtt_to_payload(struct mr_mqtt_converter *converter,
                                     const struct mr_mqtt_message *message, int64_t now,
                                     struct mr_payload **out)
{
    if (!find_destination(converter, message->topic))
        return mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory");
    struct mr_draft draft = {
        .envelope = {.priority = MR_DEFAULT_PRIORITY,
                     .format = MR_FORMAT_BYTES,
                     .traits = message->qos && converter->may_persist ? MR_TRAIT_PERSISTENT : 0},
        .fields = {[MR_FIELD_DESTINATION] = mr_buffer_text(&converter->destination),
                   [MR_FIELD_PROPERTIES] = {packed_qos[message->qos], sizeof *packed_qos},
                   [MR_FIELD_BODY] = message->body}};
    enum mr_mqtt_code code = message->retain || message->properties.size
                                 ? take_properties(converter, message, now, &draft)
                                 : MR_MQTT_SUCCESS;
    if (code != MR_MQTT_SUCCESS)
        return code;
    return mr_payload_create_from_frame(&draft, out) == MR_OK ? MR_MQTT_SUCCESS : MR_MQTT_FAILURE;
}
