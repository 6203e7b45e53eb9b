/* Between a PUBLISH and a payload. docs/mqtt.md has the table of what becomes what. */
#ifndef MR_MQTT_CODEC_MESSAGE_H
#define MR_MQTT_CODEC_MESSAGE_H

#include "message/rendering.h"
#include "mqtt/codec/writer.h"

/* Makes payloads, and keeps its buffers from one message to the next. Start with zeros. */
struct mr_mqtt_converter {
    size_t max_properties;
    bool may_persist; /* QoS 1 and 2 are persistent */

    struct mr_buffer topic, destination; /* the latest, which the next message often repeats */
    struct mr_buffer properties, reply_to, correlation_id;
};

void mr_mqtt_converter_free(struct mr_mqtt_converter *converter);

/* The message has its topic. Its expiry counts from `now`, which is needed only with properties. */
enum mr_mqtt_code mr_mqtt_to_payload(struct mr_mqtt_converter *converter,
                                     const struct mr_mqtt_message *message, int64_t now,
                                     struct mr_payload **out);

/* How a payload was published. */
struct mr_mqtt_origin {
    uint8_t qos;
    bool is_replay; /* of a retained message */
};

struct mr_mqtt_origin mr_mqtt_origin_of(const struct mr_payload *payload);

/* All that is not the same in every PUBLISH of one payload. */
struct mr_mqtt_sending {
    uint32_t subscription_id; /* or 0 */
    uint16_t id;
    uint16_t alias; /* or 0 */
    bool omits_topic;
    uint8_t qos;
    bool retain, dup;
};

/*
 * Appends a PUBLISH up to its body, which the caller adds. False, with nothing appended, if the
 * packet would be too large for the client or memory ran out. If the payload has long headers and
 * `left_out` is not NULL, the caller first adds *left_out bytes, from mr_mqtt_render_properties.
 */
bool mr_mqtt_write_publish(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                           const struct mr_payload *payload, const struct mr_mqtt_sending *sending,
                           size_t *left_out);

struct mr_rendering mr_mqtt_render_properties(const struct mr_payload *payload);

/* A head that mr_mqtt_write_publish has appended, at QoS 0 and with no alias. */
struct mr_mqtt_head {
    const struct mr_payload *payload; /* NULL: there is none */
    size_t start, end;                /* in the buffer */
};

/*
 * Appends a copy of the head for a payload that differs only in its body, as a burst on one topic
 * does. False, with nothing appended, if it differs in more or the packet would be too large.
 */
bool mr_mqtt_repeat_head(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                         const struct mr_mqtt_head *head, const struct mr_payload *payload);

#endif
