#include "mqtt/codec/writer.h"

enum {
    PROPERTY_HEAD = 3,    /* of a string: its identifier and its length */
    MOST_BESIDE_TEXT = 16 /* in a packet, beside its reason string and its codes */
};

void mr_mqtt_append_varint(struct mr_buffer *to, size_t value)
{
    char bytes[10];
    mr_buffer_append(to, bytes, (size_t)(mr_mqtt_put_varint(bytes, value) - bytes));
}

void mr_mqtt_append_integer(struct mr_buffer *to, size_t value, unsigned width)
{
    char bytes[4];
    mr_buffer_append(to, bytes, (size_t)(mr_mqtt_put_integer(bytes, value, width) - bytes));
}

void mr_mqtt_append_string(struct mr_buffer *to, struct mr_text text)
{
    mr_mqtt_append_integer(to, text.size, 2);
    mr_buffer_append(to, text.data, text.size);
}

void mr_mqtt_append_number_property(struct mr_buffer *to, enum mr_mqtt_property_id id,
                                    uint32_t value, unsigned width)
{
    mr_mqtt_append_integer(to, id, 1);
    mr_mqtt_append_integer(to, value, width);
}

void mr_mqtt_append_text_property(struct mr_buffer *to, enum mr_mqtt_property_id id,
                                  struct mr_text text)
{
    mr_mqtt_append_integer(to, id, 1);
    mr_mqtt_append_string(to, text);
}

static void start_packet(struct mr_buffer *to, enum mr_mqtt_type type, size_t remaining)
{
    mr_mqtt_append_integer(to, (size_t)type << 4 | (type == MR_MQTT_PUBREL ? 2 : 0), 1);
    mr_mqtt_append_varint(to, remaining);
}

/* A packet of a head, version 5's properties with at most a reason string, and a tail. */
static void write_packet(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                         enum mr_mqtt_type type, struct mr_text head, const char *reason,
                         struct mr_text tail)
{
    /* The reason may quote bytes that a client could not decode. */
    char printable[MR_ERROR_SIZE * MR_ESCAPED_BYTE_SIZE];
    struct mr_text sentence = {printable, 0};
    bool is_last = type == MR_MQTT_CONNACK || type == MR_MQTT_DISCONNECT;
    if (reason && (is_last || !dialect->hides_problems)) {
        char *end = mr_write_printable(printable, mr_text_cut(mr_text_of(reason), MR_ERROR_SIZE));
        sentence.size = (size_t)(end - printable);
    }
    bool fits = MOST_BESIDE_TEXT + sentence.size + tail.size <= dialect->max_packet_size;
    size_t properties = sentence.size && fits ? PROPERTY_HEAD + sentence.size : 0;

    start_packet(to, type, head.size + mr_mqtt_varint_size(properties) + properties + tail.size);
    mr_buffer_append(to, head.data, head.size);
    mr_mqtt_append_varint(to, properties);
    if (properties)
        mr_mqtt_append_text_property(to, MR_MQTT_REASON_STRING, sentence);
    mr_buffer_append(to, tail.data, tail.size);
}

void mr_mqtt_write_welcome(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                           const struct mr_mqtt_welcome *welcome)
{
    bool present = welcome->session_present && dialect->version != MR_MQTT_3_1;
    if (dialect->version != MR_MQTT_5) {
        start_packet(to, MR_MQTT_CONNACK, 2);
        mr_buffer_append(to, (char[]){(char)present, 0}, 2);
        return;
    }
    struct mr_buffer properties = {0};
    if (welcome->assigned_client_id.data)
        mr_mqtt_append_text_property(&properties, MR_MQTT_ASSIGNED_CLIENT_ID,
                                     welcome->assigned_client_id);
    if (welcome->session_expiry >= 0)
        mr_mqtt_append_number_property(&properties, MR_MQTT_SESSION_EXPIRY,
                                       (uint32_t)welcome->session_expiry, 4);
    mr_mqtt_append_number_property(&properties, MR_MQTT_MAXIMUM_PACKET_SIZE,
                                   welcome->max_packet_size, 4);
    mr_mqtt_append_number_property(&properties, MR_MQTT_TOPIC_ALIAS_MAXIMUM,
                                   welcome->topic_alias_maximum, 2);
    start_packet(to, MR_MQTT_CONNACK, 2 + mr_mqtt_varint_size(properties.size) + properties.size);
    mr_buffer_append(to, (char[]){(char)present, 0}, 2);
    mr_mqtt_append_varint(to, properties.size);
    mr_buffer_append(to, properties.data, properties.size);
    to->failed |= properties.failed;
    mr_buffer_free(&properties);
}

/* The older versions' return code for a CONNACK, or 0 where they must just close. */
static char return_code_of(enum mr_mqtt_code code)
{
    switch (code) {
    case MR_MQTT_MALFORMED:
    case MR_MQTT_PROTOCOL_ERROR:
    case MR_MQTT_BAD_TOPIC:
        return 0;
    case MR_MQTT_BAD_CLIENT_ID:
        return 2;
    case MR_MQTT_BAD_LOGIN:
        return 4;
    case MR_MQTT_NOT_AUTHORIZED:
        return 5;
    default:
        return 3;
    }
}

void mr_mqtt_write_farewell(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                            bool connected, struct mr_mqtt_outcome outcome)
{
    char head[] = {0, (char)outcome.code};
    if (dialect->version == MR_MQTT_5) {
        write_packet(to, dialect, connected ? MR_MQTT_DISCONNECT : MR_MQTT_CONNACK,
                     mr_text_after((struct mr_text){head, 2}, connected), outcome.reason,
                     (struct mr_text){0});
        return;
    }
    if (outcome.code == MR_MQTT_BAD_VERSION)
        head[1] = 1;
    else if (connected || !dialect->version || !(head[1] = return_code_of(outcome.code)))
        return;
    start_packet(to, MR_MQTT_CONNACK, 2);
    mr_buffer_append(to, head, 2);
}

void mr_mqtt_write_ack(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                       enum mr_mqtt_type type, uint16_t id, struct mr_mqtt_outcome outcome)
{
    char bytes[] = {(char)(type << 4 | (type == MR_MQTT_PUBREL ? 2 : 0)), 2, (char)(id >> 8),
                    (char)id, (char)outcome.code};
    if (dialect->version != MR_MQTT_5 || outcome.code == MR_MQTT_SUCCESS)
        mr_buffer_append(to, bytes, 4);
    else
        write_packet(to, dialect, type, (struct mr_text){bytes + 2, 3}, outcome.reason,
                     (struct mr_text){0});
}

void mr_mqtt_write_codes(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                         enum mr_mqtt_type type, uint16_t id, struct mr_text codes,
                         const char *reason)
{
    char head[] = {(char)(id >> 8), (char)id};
    if (dialect->version == MR_MQTT_5) {
        write_packet(to, dialect, type, (struct mr_text){head, 2}, reason, codes);
        return;
    }
    size_t count = type == MR_MQTT_SUBACK ? codes.size : 0;
    start_packet(to, type, 2 + count);
    mr_buffer_append(to, head, 2);
    for (size_t i = 0; i < count; i++) {
        uint8_t code = (uint8_t)codes.data[i];
        mr_mqtt_append_integer(to, code < MR_MQTT_FAILURE ? code : MR_MQTT_FAILURE, 1);
    }
}
