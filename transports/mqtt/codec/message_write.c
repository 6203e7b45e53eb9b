/* From a payload to a PUBLISH. A length gets one byte at first, and more once it is known. */
#include "base/clock.h"
#include "message/property.h"
#include "mqtt/codec/headers.h"
#include "mqtt/codec/message.h"
#include "mqtt/codec/topic.h"

struct mr_mqtt_origin mr_mqtt_origin_of(const struct mr_payload *payload)
{
    struct mr_mqtt_origin origin = {.qos = mr_payload_is(payload, MR_TRAIT_PERSISTENT)};
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    bool has_qos = false;
    for (struct mr_property property; mr_property_next(&rest, &property);) {
        if (!has_qos && mr_text_equal(property.name, MR_TEXT(MR_MQTT_QOS_PROPERTY))) {
            int64_t qos = property.value.integer;
            has_qos = property.value.type == MR_VALUE_INT || mr_value_to_int(&property.value, &qos);
            origin.qos = has_qos && qos >= 0 && qos <= 2 ? (uint8_t)qos : origin.qos;
        } else if (property.value.type == MR_VALUE_BOOL &&
                   mr_text_equal(property.name, MR_RETAINED_PROPERTY)) {
            origin.is_replay = property.value.integer;
        }
    }
    return origin;
}

/* Puts a length in place of the byte at `at`. */
static inline void fill_in_length(struct mr_buffer *to, size_t at, size_t length)
{
    size_t extra = mr_mqtt_varint_size(length) - 1;
    if (to->failed || (extra && !mr_buffer_reserve(to, extra)))
        return;
    if (extra)
        memmove(to->data + at + 1 + extra, to->data + at + 1, to->size - at - 1);
    to->size += extra;
    mr_mqtt_put_varint(to->data + at, length);
}

/* Appends a destination's topic as a string. False if it is too long for one. */
static inline bool append_topic(struct mr_buffer *to, struct mr_text destination)
{
    char *start = mr_buffer_reserve(to, 2 + mr_mqtt_topic_bound(destination));
    if (!start)
        return false;
    size_t size = (size_t)(mr_mqtt_write_topic(start + 2, destination) - start) - 2;
    mr_mqtt_put_integer(start, size, 2);
    to->size += 2 + size;
    return size <= UINT16_MAX;
}

static void append_response_topic(struct mr_buffer *to, struct mr_text reply_to)
{
    size_t start = to->size;
    mr_mqtt_append_integer(to, MR_MQTT_RESPONSE_TOPIC, 1);
    if (!append_topic(to, reply_to) || to->failed ||
        !mr_mqtt_is_topic(mr_text_after(mr_buffer_text(to), start + 3)))
        to->size = start;
}

static void append_correlation_data(struct mr_buffer *to, struct mr_text id)
{
    bool is_hex = mr_text_starts(id, MR_TEXT(MR_MQTT_HEX_PREFIX));
    struct mr_text digits = is_hex ? mr_text_after(id, strlen(MR_MQTT_HEX_PREFIX)) : id;
    is_hex = is_hex && digits.size % 2 == 0 && digits.size / 2 <= UINT16_MAX &&
             strspn(digits.data, MR_MQTT_HEX_DIGITS) == digits.size; /* a NUL ends a field */
    if (!is_hex) {
        if (id.size <= UINT16_MAX)
            mr_mqtt_append_text_property(to, MR_MQTT_CORRELATION_DATA, id);
        return;
    }
    mr_mqtt_append_number_property(to, MR_MQTT_CORRELATION_DATA, (uint32_t)digits.size / 2, 2);
    for (size_t i = 0, byte = 0; i < digits.size; i++) {
        char digit = digits.data[i];
        byte = byte << 4 | (size_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
        if (i % 2)
            mr_mqtt_append_integer(to, byte, 1);
    }
}

/* What the properties so far have shown. */
enum {
    FROM_MQTT = 1,
    HAS_CONTENT_TYPE = 2
};

/* What a property with that text becomes, or 0. A value that is no MQTT string is left out. */
static inline int identifier_of(const struct mr_property *property, struct mr_text text,
                                unsigned *seen)
{
    enum mr_value_type type = property->value.type;
    if (!(*seen & FROM_MQTT) && mr_text_equal(property->name, MR_TEXT(MR_MQTT_QOS_PROPERTY))) {
        *seen |= type == MR_VALUE_INT ? FROM_MQTT : 0;
        return 0;
    }
    if (!text.data || !mr_mqtt_is_string(text) || !mr_mqtt_is_string(property->name) ||
        mr_text_equal(property->name, MR_RETAIN_PROPERTY) ||
        mr_text_equal(property->name, MR_RETAINED_PROPERTY))
        return 0;
    if (*seen & HAS_CONTENT_TYPE || (*seen & FROM_MQTT && type != MR_VALUE_STRING) ||
        !mr_text_equal(property->name, MR_TEXT(MR_MQTT_CONTENT_TYPE_PROPERTY)))
        return MR_MQTT_USER_PROPERTY;
    *seen |= HAS_CONTENT_TYPE;
    return MR_MQTT_CONTENT_TYPE;
}

static void append_user_properties(struct mr_buffer *to, struct mr_text packed)
{
    unsigned seen = 0;
    for (struct mr_property property; mr_property_next(&packed, &property);) {
        char scratch[MR_VALUE_TEXT_SIZE];
        struct mr_text text = mr_value_text(&property.value, scratch);
        int id = identifier_of(&property, text, &seen);
        if (id == MR_MQTT_CONTENT_TYPE) {
            mr_mqtt_append_text_property(to, MR_MQTT_CONTENT_TYPE, text);
        } else if (id) {
            mr_mqtt_append_text_property(to, MR_MQTT_USER_PROPERTY, property.name);
            mr_mqtt_append_string(to, text);
        }
    }
}

/* The next three functions write the same as a rendering, whose `stage` is what has been seen. */
static mr_rendering_step render_property;

static void render_value(struct mr_buffer *to, struct mr_rendering *rendering)
{
    mr_rendering_copy(to, rendering, render_property);
}

static void render_name(struct mr_buffer *to, struct mr_rendering *rendering)
{
    struct mr_property property;
    mr_rendering_copy(to, rendering, render_value);
    if (rendering->text.size > 0 || !mr_property_next(&rendering->rest, &property))
        return;
    char scratch[MR_VALUE_TEXT_SIZE];
    rendering->text = mr_value_text(&property.value, scratch);
    mr_mqtt_append_integer(to, rendering->text.size, 2);
    if (rendering->text.size <= MR_VALUE_TEXT_SIZE) /* so it may lie in the scratch space */
        render_value(to, rendering);
}

static void render_property(struct mr_buffer *to, struct mr_rendering *rendering)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    struct mr_property property;
    for (struct mr_text ahead = rendering->rest; mr_property_next(&ahead, &property);
         rendering->rest = ahead) {
        int id =
            identifier_of(&property, mr_value_text(&property.value, scratch), &rendering->stage);
        if (!id)
            continue;
        mr_mqtt_append_integer(to, (size_t)id, 1);
        if (id == MR_MQTT_USER_PROPERTY) {
            mr_mqtt_append_integer(to, property.name.size, 2);
            rendering->text = property.name;
        }
        rendering->step = render_name;
        return;
    }
    rendering->step = NULL;
}

struct mr_rendering mr_mqtt_render_properties(const struct mr_payload *payload)
{
    return (struct mr_rendering){render_property, payload,
                                 .rest = mr_payload_field(payload, MR_FIELD_PROPERTIES)};
}

static uint32_t seconds_left(int64_t expires)
{
    int64_t left = expires - mr_wall_ms();
    if (left <= 0)
        return 0;
    return left / 1000 >= UINT32_MAX ? UINT32_MAX : (uint32_t)((left + 999) / 1000);
}

/* Returns the size of what it has left out. */
static size_t append_properties(struct mr_buffer *to, const struct mr_payload *payload,
                                const struct mr_mqtt_sending *sending, bool may_leave_out)
{
    size_t start = to->size;
    mr_buffer_append(to, "", 1);
    if (payload->envelope.format == MR_FORMAT_TEXT &&
        mr_text_is_utf8(mr_payload_field(payload, MR_FIELD_BODY)))
        mr_mqtt_append_number_property(to, MR_MQTT_PAYLOAD_FORMAT, 1, 1);
    if (payload->envelope.expires > 0)
        mr_mqtt_append_number_property(to, MR_MQTT_MESSAGE_EXPIRY,
                                       seconds_left(payload->envelope.expires), 4);
    if (sending->alias)
        mr_mqtt_append_number_property(to, MR_MQTT_TOPIC_ALIAS, sending->alias, 2);
    if (sending->subscription_id) {
        mr_mqtt_append_integer(to, MR_MQTT_SUBSCRIPTION_ID, 1);
        mr_mqtt_append_varint(to, sending->subscription_id);
    }
    struct mr_text reply_to = mr_payload_field(payload, MR_FIELD_REPLY_TO);
    struct mr_text correlation_id = mr_payload_field(payload, MR_FIELD_CORRELATION_ID);
    if (reply_to.size)
        append_response_topic(to, reply_to);
    if (correlation_id.data)
        append_correlation_data(to, correlation_id);
    size_t left_out = 0;
    if (may_leave_out && mr_payload_has_long_headers(payload))
        left_out = mr_rendering_size(mr_mqtt_render_properties(payload), to);
    else
        append_user_properties(to, mr_payload_field(payload, MR_FIELD_PROPERTIES));
    fill_in_length(to, start, to->size - start - 1 + left_out);
    return left_out;
}

static inline bool is_small_enough(const struct mr_mqtt_dialect *dialect, size_t remaining)
{
    return remaining <= MR_MQTT_MAX_REMAINING &&
           1 + mr_mqtt_varint_size(remaining) + remaining <= dialect->max_packet_size;
}

bool mr_mqtt_write_publish(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                           const struct mr_payload *payload, const struct mr_mqtt_sending *sending,
                           size_t *left_out)
{
    size_t start = to->size;
    char head[] = {
        (char)(MR_MQTT_PUBLISH << 4 | sending->dup << 3 | sending->qos << 1 | sending->retain), 0};
    mr_buffer_append(to, head, sizeof head);
    bool fits = append_topic(
        to, sending->omits_topic ? MR_TEXT("") : mr_payload_field(payload, MR_FIELD_DESTINATION));
    if (sending->qos)
        mr_buffer_append(to, (char[]){(char)(sending->id >> 8), (char)sending->id}, 2);
    size_t later = dialect->version == MR_MQTT_5
                       ? append_properties(to, payload, sending, left_out != NULL)
                       : 0;
    if (left_out)
        *left_out = later;

    size_t remaining =
        to->size - start - sizeof head + later + mr_payload_field(payload, MR_FIELD_BODY).size;
    fits = fits && is_small_enough(dialect, remaining);
    if (fits)
        fill_in_length(to, start + 1, remaining);
    if (!fits || to->failed)
        to->size = start;
    return fits && !to->failed;
}

/* In version 5 a head also says when its message expires, and whether its body is UTF-8. */
static inline bool have_same_head(const struct mr_payload *a, const struct mr_payload *b,
                                  enum mr_mqtt_version version)
{
    if (version == MR_MQTT_5 &&
        (a->envelope.expires != b->envelope.expires || a->envelope.format == MR_FORMAT_TEXT ||
         b->envelope.format == MR_FORMAT_TEXT))
        return false;
    return memcmp(a->starts, b->starts, sizeof *a->starts * (MR_FIELD_BODY + 1)) == 0 &&
           memcmp(a->data, b->data, a->starts[MR_FIELD_BODY]) == 0;
}

bool mr_mqtt_repeat_head(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                         const struct mr_mqtt_head *head, const struct mr_payload *payload)
{
    if (!head->payload || !have_same_head(head->payload, payload, dialect->version))
        return false;
    size_t variable = head->start + 1;
    while (to->data[variable++] & 0x80)
        continue;
    size_t size = head->end - variable;
    size_t remaining = size + mr_payload_field(payload, MR_FIELD_BODY).size;
    char *at = mr_buffer_reserve(to, MR_MQTT_MAX_FIXED_HEADER + size);
    if (!at || !is_small_enough(dialect, remaining))
        return false;
    *at = to->data[head->start];
    at = mempcpy(mr_mqtt_put_varint(at + 1, remaining), to->data + variable, size);
    to->size = (size_t)(at - to->data);
    return true;
}
