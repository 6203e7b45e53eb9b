/*
 * OpenWire's commands as structs, and their loose, uncached encoding. A struct has only the fields
 * that a broker uses; the others are skipped when read, and written as absent or zero. Strings are
 * UTF-8, and borrowed. Every nested object starts with its type, which is 0 if it is absent.
 */
#ifndef MR_OPENWIRE_CODEC_CODEC_H
#define MR_OPENWIRE_CODEC_CODEC_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/text.h"

enum {
    MR_OW_OLDEST_VERSION = 9,
    MR_OW_NEWEST_VERSION = 12,
    MR_OW_PREFIX_SIZE = 4 /* the count of bytes that precedes a frame */
};

enum mr_ow_type {
    MR_OW_NONE = 0,
    MR_OW_WIRE_FORMAT_INFO = 1,
    MR_OW_BROKER_INFO = 2,
    MR_OW_CONNECTION_INFO = 3,
    MR_OW_SESSION_INFO = 4,
    MR_OW_CONSUMER_INFO = 5,
    MR_OW_PRODUCER_INFO = 6,
    MR_OW_TRANSACTION_INFO = 7,
    MR_OW_DESTINATION_INFO = 8,
    MR_OW_REMOVE_SUBSCRIPTION_INFO = 9,
    MR_OW_KEEP_ALIVE_INFO = 10,
    MR_OW_SHUTDOWN_INFO = 11,
    MR_OW_REMOVE_INFO = 12,
    MR_OW_CONNECTION_ERROR = 16,
    MR_OW_CONSUMER_CONTROL = 17,
    MR_OW_CONNECTION_CONTROL = 18,
    MR_OW_PRODUCER_ACK = 19,
    MR_OW_MESSAGE_PULL = 20,
    MR_OW_MESSAGE_DISPATCH = 21,
    MR_OW_MESSAGE_ACK = 22,
    MR_OW_MESSAGE = 23,
    MR_OW_BYTES_MESSAGE = 24,
    MR_OW_MAP_MESSAGE = 25,
    MR_OW_OBJECT_MESSAGE = 26,
    MR_OW_STREAM_MESSAGE = 27,
    MR_OW_TEXT_MESSAGE = 28,
    MR_OW_BLOB_MESSAGE = 29,
    MR_OW_RESPONSE = 30,
    MR_OW_EXCEPTION_RESPONSE = 31,
    MR_OW_DATA_ARRAY_RESPONSE = 33,
    MR_OW_INTEGER_RESPONSE = 34,
    MR_OW_NETWORK_BRIDGE_FILTER = 91,
    MR_OW_QUEUE = 100,
    MR_OW_TOPIC = 101,
    MR_OW_TEMP_QUEUE = 102,
    MR_OW_TEMP_TOPIC = 103,
    MR_OW_MESSAGE_ID = 110,
    MR_OW_LOCAL_TRANSACTION_ID = 111,
    MR_OW_XA_TRANSACTION_ID = 112,
    MR_OW_CONNECTION_ID = 120,
    MR_OW_SESSION_ID = 121,
    MR_OW_CONSUMER_ID = 122,
    MR_OW_PRODUCER_ID = 123,
    MR_OW_BROKER_ID = 124
};

enum mr_ow_ack_type {
    MR_OW_ACK_DELIVERED,
    MR_OW_ACK_POISON,
    MR_OW_ACK_STANDARD,
    MR_OW_ACK_REDELIVERED,
    MR_OW_ACK_INDIVIDUAL,
    MR_OW_ACK_UNMATCHED,
    MR_OW_ACK_EXPIRED
};

enum mr_ow_transaction_operation {
    MR_OW_BEGIN,
    MR_OW_PREPARE,
    MR_OW_COMMIT, /* in one phase */
    MR_OW_COMMIT_TWO_PHASE,
    MR_OW_ROLLBACK,
    MR_OW_RECOVER,
    MR_OW_FORGET,
    MR_OW_END
};

enum mr_ow_destination_operation {
    MR_OW_ADD,
    MR_OW_REMOVE
};

struct mr_ow_destination {
    uint8_t type;
    struct mr_text name;
};

/* Of a connection, session, consumer, producer or broker. */
struct mr_ow_id {
    uint8_t type;
    struct mr_text name; /* of the connection or the broker */
    int64_t session, value;
};

struct mr_ow_transaction_id {
    uint8_t type;
    int32_t format; /* this and the next two: of an XA transaction */
    struct mr_text global, qualifier;
    int64_t value; /* of a local one */
};

struct mr_ow_message_id {
    uint8_t type;
    struct mr_text text;
    struct mr_ow_id producer;
    int64_t sequence, broker_sequence;
};

/* A Java exception, present if it has a class name. The name is only ever text here. */
struct mr_ow_error {
    struct mr_text class_name, message;
};

struct mr_ow_head {
    uint8_t type;
    bool response_required;
    int32_t id;
};

struct mr_ow_wire_format_info {
    struct mr_ow_head head; /* only its type is on the wire */
    int32_t version;
    struct mr_text options; /* a primitive map */
};

struct mr_ow_broker_info {
    struct mr_ow_head head;
    struct mr_ow_id broker;
    struct mr_text name;
};

struct mr_ow_connection_info {
    struct mr_ow_head head;
    struct mr_ow_id connection;
    struct mr_text client_id, password, user, address;
    bool fault_tolerant, reconnects;
};

struct mr_ow_consumer_info {
    struct mr_ow_head head;
    struct mr_ow_id consumer;
    struct mr_ow_destination destination;
    struct mr_text selector, client_id, subscription_name;
    int32_t prefetch, max_pending;
    uint8_t priority;
    bool browser, dispatch_async, no_local, exclusive, retroactive, network;
};

struct mr_ow_producer_info {
    struct mr_ow_head head;
    struct mr_ow_id producer;
    struct mr_ow_destination destination;
    int32_t window_size;
};

struct mr_ow_transaction_info {
    struct mr_ow_head head;
    struct mr_ow_transaction_id transaction;
    uint8_t operation;
};

struct mr_ow_destination_info {
    struct mr_ow_head head;
    struct mr_ow_destination destination;
    uint8_t operation;
};

struct mr_ow_remove_subscription_info {
    struct mr_ow_head head;
    struct mr_text name, client_id;
};

enum {
    MR_OW_LAST_DELIVERED_UNKNOWN = -2
};

struct mr_ow_remove_info {
    struct mr_ow_head head;
    struct mr_ow_id object;
    int64_t last_delivered;
};

struct mr_ow_consumer_control {
    struct mr_ow_head head;
    struct mr_ow_id consumer;
    int32_t prefetch;
};

struct mr_ow_producer_ack {
    struct mr_ow_head head;
    struct mr_ow_id producer;
    int32_t size;
};

struct mr_ow_message_pull {
    struct mr_ow_head head;
    struct mr_ow_id consumer;
    int64_t timeout;
};

struct mr_ow_message_ack {
    struct mr_ow_head head;
    struct mr_ow_transaction_id transaction;
    struct mr_ow_id consumer;
    struct mr_ow_message_id first, last;
    struct mr_ow_error poison_cause;
    int32_t count;
    uint8_t ack_type;
};

struct mr_ow_content {
    struct mr_text bytes;
    bool counted;  /* when writing: put the count that opens a text message's content before them */
    size_t growth; /* when writing: if not 0, make them modified UTF-8, which is this much longer */
};

struct mr_ow_message {
    struct mr_ow_head head;
    struct mr_ow_id producer, target_consumer;
    struct mr_ow_transaction_id transaction;
    struct mr_ow_destination destination, original_destination, reply_to;
    struct mr_ow_message_id id;
    struct mr_text group_id, correlation_id, jms_type, user_id;
    struct mr_ow_content content;
    struct mr_text properties;          /* a primitive map */
    const struct mr_ow_head *structure; /* an advisory's, or NULL; skipped when it is read */
    int64_t expiration, timestamp, broker_in_time, broker_out_time;
    int32_t group_sequence, redelivery_counter;
    uint8_t priority;
    bool persistent, compressed, first_of_group;
};

struct mr_ow_message_dispatch {
    struct mr_ow_head head;
    struct mr_ow_id consumer;
    struct mr_ow_destination destination;
    struct mr_ow_message message;
    int32_t redelivery_counter;
};

/* A Response, an IntegerResponse, an ExceptionResponse or a ConnectionError. */
struct mr_ow_response {
    struct mr_ow_head head;
    int32_t correlation_id, result;
    struct mr_ow_error error;
};

union mr_ow_command {
    struct mr_ow_head head;
    struct mr_ow_wire_format_info wire_format_info;
    struct mr_ow_broker_info broker_info;
    struct mr_ow_connection_info connection_info;
    struct mr_ow_consumer_info consumer_info;
    struct mr_ow_producer_info producer_info;
    struct mr_ow_transaction_info transaction_info;
    struct mr_ow_destination_info destination_info;
    struct mr_ow_remove_subscription_info remove_subscription_info;
    struct mr_ow_remove_info remove_info;
    struct mr_ow_consumer_control consumer_control;
    struct mr_ow_producer_ack producer_ack;
    struct mr_ow_message_pull message_pull;
    struct mr_ow_message_ack message_ack;
    struct mr_ow_message message;
    struct mr_ow_message_dispatch message_dispatch;
    struct mr_ow_response response;
};

/*
 * Reads a frame, less its prefix. The result borrows from it and from `strings`, which is emptied.
 * MR_EUNSUPPORTED names a feature that Millrace lacks, and leaves what came before it in *out, the
 * head at least, so that the command can be answered.
 */
mr_status mr_ow_decode(struct mr_text frame, int version, struct mr_buffer *strings,
                       union mr_ow_command *out);

/*
 * Appends the command that starts with `head`, as a frame with its prefix. If `body_at` is not NULL
 * the bytes of the message's content are counted but left out, and *body_at is their place in `to`.
 */
void mr_ow_encode(const struct mr_ow_head *head, int version, struct mr_buffer *to,
                  size_t *body_at);

/* More bytes for the end of a message's properties, which are counted but left out likewise. */
struct mr_ow_gap {
    const struct mr_text *after; /* the member that has the start of them */
    size_t size;
    size_t at; /* set by the encoder */
};

void mr_ow_encode_around(const struct mr_ow_head *head, int version, struct mr_buffer *to,
                         size_t *body_at, struct mr_ow_gap *gap);

/* Appends, likewise, a DataArrayResponse with up to INT16_MAX of the ids. */
void mr_ow_encode_xids(int32_t correlation_id, const struct mr_ow_transaction_id *ids, size_t count,
                       struct mr_buffer *to);

/* A message id alone, in the newest version. Reading borrows as mr_ow_decode does. */
void mr_ow_encode_message_id(const struct mr_ow_message_id *id, struct mr_buffer *to);
mr_status mr_ow_decode_message_id(struct mr_text bytes, struct mr_buffer *strings,
                                  struct mr_ow_message_id *out);

#endif
