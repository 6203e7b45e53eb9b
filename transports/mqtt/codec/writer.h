/* The packets that a server writes, other than PUBLISH. Each function appends a whole packet. */
#ifndef MR_MQTT_CODEC_WRITER_H
#define MR_MQTT_CODEC_WRITER_H

#include "base/buffer.h"
#include "mqtt/codec/packet.h"

/* What a client has said that it can read. */
struct mr_mqtt_dialect {
    enum mr_mqtt_version version;
    uint32_t max_packet_size;
    bool hides_problems; /* only CONNACK and DISCONNECT may have a reason string */
};

/* A result. A failure's sentence, if it has one, is sent wherever the dialect allows. */
struct mr_mqtt_outcome {
    enum mr_mqtt_code code;
    const char *reason;
};

/* What a CONNACK that accepts a client tells it. */
struct mr_mqtt_welcome {
    bool session_present;
    struct mr_text assigned_client_id; /* or absent */
    int64_t session_expiry;            /* seconds; -1: as the client asked */
    uint32_t max_packet_size;
    uint16_t topic_alias_maximum;
};

void mr_mqtt_write_welcome(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                           const struct mr_mqtt_welcome *welcome);

/*
 * The last packet: a CONNACK that refuses, or a DISCONNECT once the client is `connected`. Appends
 * nothing where the version has no way to say it.
 */
void mr_mqtt_write_farewell(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                            bool connected, struct mr_mqtt_outcome outcome);

/* PUBACK, PUBREC, PUBREL or PUBCOMP. Only version 5 carries the outcome. */
void mr_mqtt_write_ack(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                       enum mr_mqtt_type type, uint16_t id, struct mr_mqtt_outcome outcome);

/* SUBACK or UNSUBACK, with a code for each filter. `reason` may be NULL. */
void mr_mqtt_write_codes(struct mr_buffer *to, const struct mr_mqtt_dialect *dialect,
                         enum mr_mqtt_type type, uint16_t id, struct mr_text codes,
                         const char *reason);

#define MR_MQTT_PINGRESP_PACKET MR_TEXT("\xD0\0")

/* The parts of packets. Those that take a pointer return the end of what they wrote. */

static inline size_t mr_mqtt_varint_size(size_t value)
{
    return 1U + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21);
}

static inline char *mr_mqtt_put_varint(char *to, size_t value)
{
    for (; value >= 0x80; value >>= 7)
        *to++ = (char)(value | 0x80);
    *to++ = (char)value;
    return to;
}

static inline char *mr_mqtt_put_integer(char *to, size_t value, unsigned width)
{
    while (width-- > 0)
        *to++ = (char)(value >> 8 * width);
    return to;
}

void mr_mqtt_append_varint(struct mr_buffer *to, size_t value);
void mr_mqtt_append_integer(struct mr_buffer *to, size_t value, unsigned width);
void mr_mqtt_append_string(struct mr_buffer *to, struct mr_text text);
void mr_mqtt_append_number_property(struct mr_buffer *to, enum mr_mqtt_property_id id,
                                    uint32_t value, unsigned width);
void mr_mqtt_append_text_property(struct mr_buffer *to, enum mr_mqtt_property_id id,
                                  struct mr_text text);

#endif
