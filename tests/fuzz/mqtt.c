/*
 * MQTT packets. The input's first byte chooses the version. A packet that is cut short must be
 * incomplete, a topic must come back from its destination, and what is written for a message must
 * parse as that same message.
 */
#include "fuzz/fuzz.h"
#include "mqtt/codec/message.h"
#include "mqtt/codec/topic.h"

#include "message/name.h"

enum {
    MAX_SIZE = 2048,
    MAX_PROPERTIES = 20
};

static enum mr_mqtt_code parse_copy(struct mr_text bytes, enum mr_mqtt_version version,
                                    struct mr_mqtt_packet *out)
{
    char *copy = malloc(bytes.size + !bytes.size);
    require(copy);
    struct mr_text input = {memcpy(copy, bytes.data, bytes.size), bytes.size};
    enum mr_mqtt_code code = mr_mqtt_parse(&input, version, MAX_SIZE, out);
    free(copy);
    return code;
}

static void require_one_name(struct mr_text destination, bool may_have_wildcards)
{
    struct mr_name name;
    require(destination.data);
    require(!memchr(destination.data, ',', destination.size));
    require(!memchr(destination.data, '?', destination.size));
    if (mr_name_parse(destination, SIZE_MAX, &name) == MR_OK)
        require(may_have_wildcards || !name.wildcard);
    else
        require(mr_name_split(destination, &name) && name.path.size == 0); /* as $reply/queue/ */
}

static struct mr_text text_of(struct mr_text properties, enum mr_mqtt_property_id id)
{
    for (struct mr_mqtt_property property; mr_mqtt_next_property(&properties, &property);)
        if (property.id == id)
            return property.text;
    return (struct mr_text){0};
}

static void write_back(const struct mr_mqtt_message *message, const struct mr_payload *payload,
                       enum mr_mqtt_version version)
{
    struct mr_buffer bytes = {0};
    struct mr_mqtt_dialect dialect = {version, MR_MQTT_MAX_PACKET, false};
    struct mr_mqtt_sending sending = {.id = 1, .qos = mr_mqtt_origin_of(payload).qos};
    require(mr_mqtt_write_publish(&bytes, &dialect, payload, &sending, NULL));
    if (version == MR_MQTT_5) { /* the properties that can be rendered end the head */
        struct mr_buffer start = {0};
        struct mr_rendering rest = mr_mqtt_render_properties(payload);
        size_t size = mr_rendering_size(rest, &start);
        require(size < bytes.size);
        mr_buffer_append(&start, bytes.data, bytes.size - size);
        fuzz_require_same(&start, rest, mr_buffer_text(&bytes));
    }
    struct mr_mqtt_head head = {payload, 0, bytes.size};
    if (mr_mqtt_repeat_head(&bytes, &dialect, &head, payload))
        require(bytes.size == 2 * head.end && !memcmp(bytes.data, bytes.data + head.end, head.end));
    bytes.size = head.end;
    require(mr_buffer_append(&bytes, message->body.data, message->body.size));

    struct mr_mqtt_packet again;
    struct mr_text input = mr_buffer_text(&bytes);
    require(mr_mqtt_parse(&input, version, SIZE_MAX, &again) == MR_MQTT_SUCCESS);
    require(again.type == MR_MQTT_PUBLISH && input.size == 0);
    require(again.message.qos == message->qos);
    require(mr_text_equal(again.message.topic, message->topic));
    require(mr_text_equal(again.message.body, message->body));
    static const enum mr_mqtt_property_id kept[] = {MR_MQTT_CONTENT_TYPE, MR_MQTT_RESPONSE_TOPIC,
                                                    MR_MQTT_CORRELATION_DATA};
    for (size_t i = 0; version == MR_MQTT_5 && i < sizeof kept / sizeof *kept; i++)
        require(mr_text_equal(text_of(again.message.properties, kept[i]),
                              text_of(message->properties, kept[i])));
    mr_buffer_free(&bytes);
}

static void pass_on(struct mr_mqtt_converter *converter, const struct mr_mqtt_message *message)
{
    struct mr_payload *payload;
    if (!message->topic.size || mr_mqtt_to_payload(converter, message, 1, &payload))
        return;
    require_one_name(mr_payload_field(payload, MR_FIELD_DESTINATION), false);
    write_back(message, payload, MR_MQTT_3_1_1);
    write_back(message, payload, MR_MQTT_5);
    mr_payload_release(payload);
}

static void walk_filters(const struct mr_mqtt_packet *packet)
{
    struct mr_text rest = packet->filters, filter;
    for (uint8_t options; mr_mqtt_next_filter(&rest, packet->type, &filter, &options);) {
        struct mr_buffer pattern = {0};
        require(mr_mqtt_append_pattern(&pattern, filter));
        require_one_name(mr_buffer_text(&pattern), true);
        mr_buffer_free(&pattern);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum mr_mqtt_version versions[] = {MR_MQTT_UNKNOWN, MR_MQTT_3_1, MR_MQTT_3_1_1,
                                                    MR_MQTT_5};
    if (size == 0)
        return 0;
    enum mr_mqtt_version version = versions[data[0] % 4];
    struct mr_mqtt_converter converter = {.max_properties = MAX_PROPERTIES, .may_persist = true};
    struct mr_text input = {(const char *)data + 1, size - 1};
    for (struct mr_mqtt_packet packet, part;;) {
        const char *start = input.data;
        if (mr_mqtt_parse(&input, version, MAX_SIZE, &packet) || packet.type == MR_MQTT_INCOMPLETE)
            break;
        require(parse_copy((struct mr_text){start, packet.size}, version, &part) == 0);
        require(parse_copy((struct mr_text){start, packet.size - 1}, version, &part) == 0);
        require(part.type == MR_MQTT_INCOMPLETE && (part.size == 0 || part.size == packet.size));
        if (packet.type == MR_MQTT_CONNECT || packet.type == MR_MQTT_PUBLISH)
            pass_on(&converter, &packet.message);
        if (packet.type == MR_MQTT_SUBSCRIBE || packet.type == MR_MQTT_UNSUBSCRIBE)
            walk_filters(&packet);
        version = packet.connect.version;
    }
    mr_mqtt_converter_free(&converter);
    return 0;
}
