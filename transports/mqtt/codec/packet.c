#include "mqtt/codec/packet.h"

#include "mqtt/codec/topic.h"

/* Reading past the end gives zeros and empty texts, so a packet is checked once, at its end. */
struct reader {
    struct mr_text rest;
    enum mr_mqtt_code code; /* the first fault */
    const char *fault;
};

enum form {
    UNUSED,
    FLAG,
    TWO_BYTES,
    FOUR_BYTES,
    VARINT,
    STRING,
    BINARY,
    PAIR
};

#define IN(type)   (1U << MR_MQTT_##type)
#define IN_WILL    IN(INCOMPLETE)
#define IN_MESSAGE (IN(PUBLISH) | IN_WILL)
#define IN_ACKS    (IN(PUBACK) | IN(PUBREC) | IN(PUBREL) | IN(PUBCOMP))

/* The properties that a client may send, and where. */
static const struct {
    enum form form;
    unsigned places;
    bool never_zero;
} property_rules[MR_MQTT_PROPERTY_LIMIT] = {
    [MR_MQTT_PAYLOAD_FORMAT] = {FLAG, IN_MESSAGE, false},
    [MR_MQTT_MESSAGE_EXPIRY] = {FOUR_BYTES, IN_MESSAGE, false},
    [MR_MQTT_CONTENT_TYPE] = {STRING, IN_MESSAGE, false},
    [MR_MQTT_RESPONSE_TOPIC] = {STRING, IN_MESSAGE, false},
    [MR_MQTT_CORRELATION_DATA] = {BINARY, IN_MESSAGE, false},
    [MR_MQTT_SUBSCRIPTION_ID] = {VARINT, IN(SUBSCRIBE), true},
    [MR_MQTT_SESSION_EXPIRY] = {FOUR_BYTES, IN(CONNECT) | IN(DISCONNECT), false},
    [MR_MQTT_AUTHENTICATION_METHOD] = {STRING, IN(CONNECT), false},
    [MR_MQTT_AUTHENTICATION_DATA] = {BINARY, IN(CONNECT), false},
    [MR_MQTT_REQUEST_PROBLEM_INFORMATION] = {FLAG, IN(CONNECT), false},
    [MR_MQTT_WILL_DELAY] = {FOUR_BYTES, IN_WILL, false},
    [MR_MQTT_REQUEST_RESPONSE_INFORMATION] = {FLAG, IN(CONNECT), false},
    [MR_MQTT_SERVER_REFERENCE] = {STRING, IN(DISCONNECT), false},
    [MR_MQTT_REASON_STRING] = {STRING, IN_ACKS | IN(DISCONNECT), false},
    [MR_MQTT_RECEIVE_MAXIMUM] = {TWO_BYTES, IN(CONNECT), true},
    [MR_MQTT_TOPIC_ALIAS_MAXIMUM] = {TWO_BYTES, IN(CONNECT), false},
    [MR_MQTT_TOPIC_ALIAS] = {TWO_BYTES, IN(PUBLISH), false},
    [MR_MQTT_USER_PROPERTY] = {PAIR, ~0U, false},
    [MR_MQTT_MAXIMUM_PACKET_SIZE] = {FOUR_BYTES, IN(CONNECT), true},
};

static const char *const type_names[] = {"packet of type 0", "CONNECT",  "CONNACK",     "PUBLISH",
                                         "PUBACK",           "PUBREC",   "PUBREL",      "PUBCOMP",
                                         "SUBSCRIBE",        "SUBACK",   "UNSUBSCRIBE", "UNSUBACK",
                                         "PINGREQ",          "PINGRESP", "DISCONNECT",  "AUTH"};

static inline void require(struct reader *reader, bool holds, enum mr_mqtt_code code,
                           const char *fault)
{
    if (!holds && !reader->fault) {
        reader->code = code;
        reader->fault = fault;
    }
}

static inline struct mr_text take(struct reader *reader, size_t size)
{
    require(reader, size <= reader->rest.size, MR_MQTT_MALFORMED, "a field runs past its end");
    struct mr_text taken = {reader->rest.data, size <= reader->rest.size ? size : 0};
    reader->rest = mr_text_after(reader->rest, taken.size);
    return taken;
}

static inline uint32_t take_integer(struct reader *reader, size_t width)
{
    struct mr_text bytes = take(reader, width);
    uint32_t value = 0;
    for (size_t i = 0; i < bytes.size; i++)
        value = value << 8 | (uint8_t)bytes.data[i];
    return value;
}

static uint32_t take_varint(struct reader *reader)
{
    uint32_t value = 0, byte = 0x80;
    for (unsigned shift = 0; shift < 28 && byte & 0x80; shift += 7) {
        byte = take_integer(reader, 1);
        value |= (byte & 0x7F) << shift;
    }
    require(reader, byte < 0x80, MR_MQTT_MALFORMED, "a number has more than four bytes");
    return value;
}

static inline struct mr_text take_binary(struct reader *reader)
{
    return take(reader, take_integer(reader, 2));
}

bool mr_mqtt_is_string(struct mr_text text)
{
    return text.size == 0 || (text.size <= UINT16_MAX && !memchr(text.data, '\0', text.size) &&
                              mr_text_is_utf8(text));
}

static void check_string(struct reader *reader, struct mr_text text)
{
    require(reader, mr_mqtt_is_string(text), MR_MQTT_MALFORMED,
            "a string is not UTF-8, or holds a NUL");
}

static struct mr_text take_string(struct reader *reader)
{
    struct mr_text text = take_binary(reader);
    check_string(reader, text);
    return text;
}

static inline void check_topic(struct reader *reader, struct mr_text topic)
{
    if (mr_mqtt_is_topic(topic))
        return;
    check_string(reader, topic);
    require(reader, false, MR_MQTT_BAD_TOPIC, "a topic is empty, or has a wildcard");
}

static uint16_t take_id(struct reader *reader)
{
    uint16_t id = (uint16_t)take_integer(reader, 2);
    require(reader, id != 0, MR_MQTT_PROTOCOL_ERROR, "its packet identifier is 0");
    return id;
}

static void take_property(struct reader *reader, struct mr_mqtt_property *out)
{
    uint32_t id = take_integer(reader, 1);
    *out = (struct mr_mqtt_property){.id = id < MR_MQTT_PROPERTY_LIMIT ? id : 0};
    enum form form = property_rules[out->id].form;
    require(reader, form != UNUSED, MR_MQTT_MALFORMED, "it has a property that no client sends");
    if (form == PAIR)
        out->name = take_binary(reader);
    if (form >= STRING)
        out->text = take_binary(reader);
    else if (form == VARINT)
        out->number = take_varint(reader);
    else
        out->number = take_integer(reader, form == FOUR_BYTES ? 4 : (size_t)form);
}

static void check_property(struct reader *reader, const struct mr_mqtt_property *property,
                           unsigned place)
{
    enum form form = property_rules[property->id].form;
    require(reader, property_rules[property->id].places & place, MR_MQTT_PROTOCOL_ERROR,
            "it has a property that belongs to another packet");
    require(reader, property->number || !property_rules[property->id].never_zero,
            MR_MQTT_PROTOCOL_ERROR, "a property that must be positive is 0");
    require(reader, form != FLAG || property->number <= 1, MR_MQTT_PROTOCOL_ERROR,
            "a property that must be 0 or 1 is neither");
    if (form == STRING || form == PAIR) {
        check_string(reader, property->name);
        check_string(reader, property->text);
    }
    if (property->id == MR_MQTT_RESPONSE_TOPIC)
        require(reader, mr_mqtt_is_topic(property->text), MR_MQTT_PROTOCOL_ERROR,
                "its response topic is empty, or has a wildcard");
}

static struct mr_text take_properties(struct reader *reader, unsigned place)
{
    struct mr_text properties = take(reader, take_varint(reader)), after = reader->rest;
    uint64_t seen = 0;
    for (reader->rest = properties; reader->rest.size && !reader->fault;) {
        struct mr_mqtt_property property;
        take_property(reader, &property);
        check_property(reader, &property, place);
        require(reader, !(seen >> property.id & 1) || property.id == MR_MQTT_USER_PROPERTY,
                MR_MQTT_PROTOCOL_ERROR, "it has a property twice");
        seen |= (uint64_t)1 << property.id;
    }
    reader->rest = after;
    return properties;
}

static inline struct mr_text properties_in(struct reader *reader, enum mr_mqtt_version version,
                                           unsigned place)
{
    return version == MR_MQTT_5 ? take_properties(reader, place) : (struct mr_text){0};
}

static enum mr_mqtt_version take_version(struct reader *reader)
{
    struct mr_text name = take_binary(reader);
    uint32_t level = take_integer(reader, 1);
    bool is_old = mr_text_equal(name, MR_TEXT("MQIsdp"));
    require(reader, is_old || mr_text_equal(name, MR_TEXT("MQTT")), MR_MQTT_MALFORMED,
            "its protocol is not MQTT");
    require(reader, is_old ? level == MR_MQTT_3_1 : level == MR_MQTT_3_1_1 || level == MR_MQTT_5,
            MR_MQTT_BAD_VERSION, "its version is none of 3.1, 3.1.1 and 5");
    return reader->fault ? MR_MQTT_UNKNOWN : level;
}

static void read_connect(struct reader *reader, struct mr_mqtt_packet *out)
{
    enum {
        RESERVED = 1,
        CLEAN_START = 2,
        WILL = 4,
        WILL_QOS = 0x18,
        WILL_RETAIN = 0x20,
        PASSWORD = 0x40,
        USER = 0x80
    };
    enum mr_mqtt_version version = out->connect.version = take_version(reader);
    uint32_t flags = take_integer(reader, 1);
    require(reader, !(flags & RESERVED), MR_MQTT_MALFORMED, "its reserved flag is set");
    require(reader, (flags & WILL_QOS) != WILL_QOS, MR_MQTT_MALFORMED, "its will has QoS 3");
    require(reader, flags & WILL || !(flags & (WILL_QOS | WILL_RETAIN)), MR_MQTT_MALFORMED,
            "it has a will's flags but no will");
    require(reader, version == MR_MQTT_5 || flags & USER || !(flags & PASSWORD), MR_MQTT_MALFORMED,
            "it has a password but no user name");
    out->connect.clean_start = flags & CLEAN_START;
    out->connect.keep_alive = (uint16_t)take_integer(reader, 2);
    out->properties = properties_in(reader, version, IN(CONNECT));
    out->connect.client_id = take_string(reader);

    struct mr_mqtt_message *will = &out->message;
    *will = (struct mr_mqtt_message){.qos = (flags & WILL_QOS) >> 3, .retain = flags & WILL_RETAIN};
    if (flags & WILL) {
        will->properties = properties_in(reader, version, IN_WILL);
        will->topic = take_binary(reader);
        check_topic(reader, will->topic);
        will->body = take_binary(reader);
    }
    out->connect.user = flags & USER ? take_string(reader) : (struct mr_text){0};
    out->connect.password = flags & PASSWORD ? take_binary(reader) : (struct mr_text){0};
}

static inline void read_publish(struct reader *reader, enum mr_mqtt_version version, unsigned flags,
                                struct mr_mqtt_packet *out)
{
    struct mr_mqtt_message *message = &out->message;
    message->qos = flags >> 1 & 3;
    message->retain = flags & 1;
    require(reader, message->qos < 3, MR_MQTT_MALFORMED, "it has QoS 3");
    require(reader, message->qos || !(flags & 8), MR_MQTT_MALFORMED, "it has DUP at QoS 0");
    message->topic = take_binary(reader);
    out->id = message->qos ? take_id(reader) : 0;
    message->properties = properties_in(reader, version, IN(PUBLISH));
    message->body = take(reader, reader->rest.size);
    if (message->topic.size)
        check_topic(reader, message->topic);
    else if (!reader->fault)
        require(reader, mr_mqtt_has_property(message->properties, MR_MQTT_TOPIC_ALIAS),
                MR_MQTT_PROTOCOL_ERROR, "it has neither a topic nor an alias");
}

/* The reason code and the properties that version 5 may leave off the end of a packet. */
static void read_outcome(struct reader *reader, enum mr_mqtt_version version,
                         struct mr_mqtt_packet *out)
{
    out->code = version == MR_MQTT_5 && reader->rest.size ? (uint8_t)take_integer(reader, 1) : 0;
    out->properties =
        reader->rest.size ? properties_in(reader, version, 1U << out->type) : (struct mr_text){0};
}

static void check_options(struct reader *reader, enum mr_mqtt_version version,
                          struct mr_text filter, uint32_t options)
{
    enum {
        HANDLING = MR_MQTT_RETAINED_IF_NEW | MR_MQTT_RETAINED_NEVER
    };
    require(reader, options < (version == MR_MQTT_5 ? 0x40U : 4U), MR_MQTT_MALFORMED,
            "a filter has reserved options");
    require(reader, (options & MR_MQTT_QOS_BITS) < 3 && (options & HANDLING) != HANDLING,
            MR_MQTT_PROTOCOL_ERROR, "a filter's QoS or retain handling is 3");
    require(reader, !(options & MR_MQTT_NO_LOCAL) || !mr_mqtt_is_shared(filter),
            MR_MQTT_PROTOCOL_ERROR, "a shared subscription has No Local");
}

static void read_filters(struct reader *reader, enum mr_mqtt_version version,
                         struct mr_mqtt_packet *out)
{
    out->id = take_id(reader);
    out->properties = properties_in(reader, version, 1U << out->type);
    out->filters = reader->rest;
    require(reader, reader->rest.size > 0, MR_MQTT_PROTOCOL_ERROR, "it has no filter");
    while (reader->rest.size && !reader->fault) {
        struct mr_text filter = take_string(reader);
        require(reader, mr_mqtt_is_filter(filter), MR_MQTT_BAD_FILTER,
                "a filter is empty, or has a misplaced wildcard");
        if (out->type == MR_MQTT_SUBSCRIBE)
            check_options(reader, version, filter, take_integer(reader, 1));
    }
}

static void read_control(struct reader *reader, enum mr_mqtt_version version, unsigned flags,
                         struct mr_mqtt_packet *out)
{
    unsigned bit = 1U << out->type;
    bool is_flagged = bit & (IN(PUBREL) | IN(SUBSCRIBE) | IN(UNSUBSCRIBE));
    if (is_flagged && version == MR_MQTT_3_1)
        flags &= ~8U; /* that version repeats these packets with DUP */
    require(reader, flags == (is_flagged ? 2U : 0U), MR_MQTT_MALFORMED, "its flags are wrong");
    if (bit & IN_ACKS)
        out->id = take_id(reader);
    if (bit & (IN_ACKS | IN(DISCONNECT)))
        read_outcome(reader, version, out);
    else if (bit & (IN(SUBSCRIBE) | IN(UNSUBSCRIBE)))
        read_filters(reader, version, out);
    else if (out->type == MR_MQTT_CONNECT)
        read_connect(reader, out);
    else
        require(reader, out->type == MR_MQTT_PINGREQ, MR_MQTT_PROTOCOL_ERROR,
                "this server expects no such packet");
    require(reader, reader->rest.size == 0, MR_MQTT_MALFORMED, "it has bytes to spare");
}

enum mr_mqtt_code mr_mqtt_parse(struct mr_text *input, enum mr_mqtt_version version,
                                size_t max_size, struct mr_mqtt_packet *out)
{
    const uint8_t *bytes = (const uint8_t *)input->data;
    out->type = MR_MQTT_INCOMPLETE;
    out->size = 0;
    out->connect.version = version;
    if (input->size == 0)
        return MR_MQTT_SUCCESS;
    enum mr_mqtt_type type = bytes[0] >> 4;
    if ((type == MR_MQTT_CONNECT) != (version == MR_MQTT_UNKNOWN))
        return mr_mqtt_fail(MR_MQTT_PROTOCOL_ERROR,
                            "CONNECT must be the first packet, and must come only once");

    size_t head = 1, remaining = 0;
    do {
        if (head == MR_MQTT_MAX_FIXED_HEADER)
            return mr_mqtt_fail(MR_MQTT_MALFORMED, "a packet's length has more than four bytes");
        if (head == input->size)
            return MR_MQTT_SUCCESS;
        remaining |= (size_t)(bytes[head] & 0x7F) << 7 * (head - 1);
    } while (bytes[head++] & 0x80);
    out->size = head + remaining;
    if (out->size > max_size)
        return mr_mqtt_fail(MR_MQTT_TOO_LARGE, "a packet of %zu bytes is past %s (%zu)", out->size,
                            version ? "maxFrameSize" : "maxLoginFrameSize", max_size);
    if (out->size > input->size)
        return MR_MQTT_SUCCESS;

    struct reader reader = {.rest = {input->data + head, remaining}};
    out->type = type;
    if (type == MR_MQTT_PUBLISH)
        read_publish(&reader, version, bytes[0] & 0x0F, out);
    else
        read_control(&reader, version, bytes[0] & 0x0F, out);
    if (reader.fault)
        return mr_mqtt_fail(reader.code, "a %s is refused: %s", type_names[type], reader.fault);
    *input = mr_text_after(*input, out->size);
    return MR_MQTT_SUCCESS;
}

struct mr_text mr_mqtt_peek_topic(struct mr_text start)
{
    const uint8_t *bytes = (const uint8_t *)start.data;
    if (start.size < MR_MQTT_MAX_FIXED_HEADER + 2 || bytes[0] >> 4 != MR_MQTT_PUBLISH)
        return (struct mr_text){0};
    size_t at = 2;
    while (at < MR_MQTT_MAX_FIXED_HEADER && bytes[at - 1] & 0x80)
        at++;
    struct mr_text topic = {start.data + at + 2, (size_t)bytes[at] << 8 | bytes[at + 1]};
    return at + 2 + topic.size <= start.size ? topic : (struct mr_text){0};
}

bool mr_mqtt_next_property(struct mr_text *properties, struct mr_mqtt_property *out)
{
    if (properties->size == 0)
        return false;
    struct reader reader = {.rest = *properties};
    take_property(&reader, out);
    *properties = reader.rest;
    return true;
}

bool mr_mqtt_next_filter(struct mr_text *filters, enum mr_mqtt_type type, struct mr_text *filter,
                         uint8_t *options)
{
    if (filters->size == 0)
        return false;
    struct reader reader = {.rest = *filters};
    *filter = take_binary(&reader);
    *options = type == MR_MQTT_SUBSCRIBE ? (uint8_t)take_integer(&reader, 1) : 0;
    *filters = reader.rest;
    return true;
}

static bool find(struct mr_text properties, enum mr_mqtt_property_id id,
                 struct mr_mqtt_property *out)
{
    while (mr_mqtt_next_property(&properties, out))
        if (out->id == id)
            return true;
    return false;
}

uint32_t mr_mqtt_number(struct mr_text properties, enum mr_mqtt_property_id id, uint32_t fallback)
{
    struct mr_mqtt_property property;
    return find(properties, id, &property) ? property.number : fallback;
}

bool mr_mqtt_has_property(struct mr_text properties, enum mr_mqtt_property_id id)
{
    struct mr_mqtt_property property;
    return find(properties, id, &property);
}
