/*
 * MQTT's packets, versions 3.1, 3.1.1 and 5, as a server reads them. The parser checks all that a
 * packet alone can show, so its callers walk properties and filters without further checks.
 */
#ifndef MR_MQTT_CODEC_PACKET_H
#define MR_MQTT_CODEC_PACKET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

enum mr_mqtt_version {
    MR_MQTT_UNKNOWN = 0, /* before CONNECT */
    MR_MQTT_3_1 = 3,
    MR_MQTT_3_1_1,
    MR_MQTT_5
};

enum mr_mqtt_type {
    MR_MQTT_INCOMPLETE,
    MR_MQTT_CONNECT,
    MR_MQTT_CONNACK,
    MR_MQTT_PUBLISH,
    MR_MQTT_PUBACK,
    MR_MQTT_PUBREC,
    MR_MQTT_PUBREL,
    MR_MQTT_PUBCOMP,
    MR_MQTT_SUBSCRIBE,
    MR_MQTT_SUBACK,
    MR_MQTT_UNSUBSCRIBE,
    MR_MQTT_UNSUBACK,
    MR_MQTT_PINGREQ,
    MR_MQTT_PINGRESP,
    MR_MQTT_DISCONNECT,
    MR_MQTT_AUTH
};

/* Version 5's reason codes. The writer translates them for the older versions. */
enum mr_mqtt_code {
    MR_MQTT_SUCCESS = 0,
    MR_MQTT_NO_SUBSCRIPTION = 0x11,
    MR_MQTT_FAILURE = 0x80, /* this and all that follow are failures */
    MR_MQTT_MALFORMED = 0x81,
    MR_MQTT_PROTOCOL_ERROR = 0x82,
    MR_MQTT_BAD_VERSION = 0x84,
    MR_MQTT_BAD_CLIENT_ID = 0x85,
    MR_MQTT_BAD_LOGIN = 0x86,
    MR_MQTT_NOT_AUTHORIZED = 0x87,
    MR_MQTT_UNAVAILABLE = 0x88,
    MR_MQTT_SHUTTING_DOWN = 0x8B,
    MR_MQTT_BAD_AUTHENTICATION_METHOD = 0x8C,
    MR_MQTT_KEEP_ALIVE_TIMEOUT = 0x8D,
    MR_MQTT_TAKEN_OVER = 0x8E,
    MR_MQTT_BAD_FILTER = 0x8F,
    MR_MQTT_BAD_TOPIC = 0x90,
    MR_MQTT_UNKNOWN_ID = 0x92,
    MR_MQTT_RECEIVE_MAXIMUM_EXCEEDED = 0x93,
    MR_MQTT_BAD_ALIAS = 0x94,
    MR_MQTT_TOO_LARGE = 0x95,
    MR_MQTT_QUOTA_EXCEEDED = 0x97,
    MR_MQTT_ADMINISTRATIVE_ACTION = 0x98,
    MR_MQTT_BAD_PAYLOAD_FORMAT = 0x99
};

/* As mr_fail, for functions that return a reason code. */
#define mr_mqtt_fail(code, ...) (mr_set_error(__VA_ARGS__), (enum mr_mqtt_code)(code))

enum mr_mqtt_property_id {
    MR_MQTT_PAYLOAD_FORMAT = 0x01,
    MR_MQTT_MESSAGE_EXPIRY = 0x02,
    MR_MQTT_CONTENT_TYPE = 0x03,
    MR_MQTT_RESPONSE_TOPIC = 0x08,
    MR_MQTT_CORRELATION_DATA = 0x09,
    MR_MQTT_SUBSCRIPTION_ID = 0x0B,
    MR_MQTT_SESSION_EXPIRY = 0x11,
    MR_MQTT_ASSIGNED_CLIENT_ID = 0x12,
    MR_MQTT_AUTHENTICATION_METHOD = 0x15,
    MR_MQTT_AUTHENTICATION_DATA = 0x16,
    MR_MQTT_REQUEST_PROBLEM_INFORMATION = 0x17,
    MR_MQTT_WILL_DELAY = 0x18,
    MR_MQTT_REQUEST_RESPONSE_INFORMATION = 0x19,
    MR_MQTT_SERVER_REFERENCE = 0x1C,
    MR_MQTT_REASON_STRING = 0x1F,
    MR_MQTT_RECEIVE_MAXIMUM = 0x21,
    MR_MQTT_TOPIC_ALIAS_MAXIMUM = 0x22,
    MR_MQTT_TOPIC_ALIAS = 0x23,
    MR_MQTT_USER_PROPERTY = 0x26,
    MR_MQTT_MAXIMUM_PACKET_SIZE = 0x27,
    MR_MQTT_PROPERTY_LIMIT
};

/* The bits of a filter's options in SUBSCRIBE. */
enum {
    MR_MQTT_QOS_BITS = 0x03,
    MR_MQTT_NO_LOCAL = 0x04,
    MR_MQTT_RETAIN_AS_PUBLISHED = 0x08,
    MR_MQTT_RETAINED_IF_NEW = 0x10,
    MR_MQTT_RETAINED_NEVER = 0x20
};

enum {
    MR_MQTT_MAX_REMAINING = (1 << 28) - 1,
    MR_MQTT_MAX_FIXED_HEADER = 5,
    MR_MQTT_MAX_PACKET = MR_MQTT_MAX_REMAINING + MR_MQTT_MAX_FIXED_HEADER
};

struct mr_mqtt_property {
    enum mr_mqtt_property_id id;
    uint32_t number;
    struct mr_text name; /* of a user property */
    struct mr_text text;
};

/* What a PUBLISH or a will carries. */
struct mr_mqtt_message {
    struct mr_text topic; /* empty if an alias stands for it */
    struct mr_text properties, body;
    uint8_t qos;
    bool retain;
};

/* The texts point into the input. The parser sets only the fields that a packet's type has. */
struct mr_mqtt_packet {
    enum mr_mqtt_type type;
    size_t size; /* if it is incomplete, the size that it will have, or 0 if that is not known */
    uint16_t id;
    uint8_t code;
    struct mr_text properties;      /* of any packet but PUBLISH */
    struct mr_text filters;         /* SUBSCRIBE and UNSUBSCRIBE: see mr_mqtt_next_filter */
    struct mr_mqtt_message message; /* PUBLISH; or CONNECT's will, if `topic` is present */
    struct {
        enum mr_mqtt_version version; /* set as soon as it is read, even if the packet is refused */
        bool clean_start;
        uint16_t keep_alive; /* seconds */
        struct mr_text client_id, user, password;
    } connect;
};

/*
 * Takes the first packet off *input, if it is whole. One of more than `max_size` bytes is refused
 * as soon as its length is read. A failure has mr_last_error set, and the connection must close.
 */
enum mr_mqtt_code mr_mqtt_parse(struct mr_text *input, enum mr_mqtt_version version,
                                size_t max_size, struct mr_mqtt_packet *out);

/* The topic of a PUBLISH that begins with `start`, unchecked; absent if there is none so far. */
struct mr_text mr_mqtt_peek_topic(struct mr_text start);

/* These walk what the parser has checked. `type` is SUBSCRIBE or UNSUBSCRIBE. */
bool mr_mqtt_next_property(struct mr_text *properties, struct mr_mqtt_property *out);
bool mr_mqtt_next_filter(struct mr_text *filters, enum mr_mqtt_type type, struct mr_text *filter,
                         uint8_t *options);

/* The value of a numeric property, or `fallback` if it is absent. */
uint32_t mr_mqtt_number(struct mr_text properties, enum mr_mqtt_property_id id, uint32_t fallback);
bool mr_mqtt_has_property(struct mr_text properties, enum mr_mqtt_property_id id);

/* Whether MQTT can carry the text as a string: short enough, UTF-8, and without a NUL. */
bool mr_mqtt_is_string(struct mr_text text);

#endif
