/* Fields are in wire order. A quoted name stands for a field that is skipped. */
#include "openwire/codec/layout.h"

#include <stddef.h>

#include "openwire/codec/read_fields.h"
#include "openwire/codec/write_fields.h"

/* clang-format off */
/* OWNER is the struct that the tables below its definition describe. */
#define KEEP(what, member) {.kind = MR_OW_FIELD_##what, .offset = offsetof(OWNER, member)}
#define KEEP_SINCE(version, what, member) \
    {.kind = MR_OW_FIELD_##what, .since = (version), .offset = offsetof(OWNER, member)}
#define SKIP(what, name) {.kind = MR_OW_FIELD_##what}
#define SKIP_BYTES(count, names) {.kind = MR_OW_FIELD_UNUSED, .width = (count)}

#define OBJECT(types, member) {.kind = MR_OW_FIELD_OBJECT, types, .offset = offsetof(OWNER, member)}
#define SKIP_OBJECT(types, name) {.kind = MR_OW_FIELD_OBJECT, types}
#define SKIP_IDS(name) {.kind = MR_OW_FIELD_ARRAY, ANY_ID}

#define TYPES(first, last) .first_type = MR_OW_##first, .last_type = MR_OW_##last
#define ONLY(type)      TYPES(type, type)
#define ANY_ID          TYPES(CONNECTION_ID, BROKER_ID)
#define ANY_DESTINATION TYPES(QUEUE, TEMP_TOPIC)
#define ANY_TRANSACTION TYPES(LOCAL_TRANSACTION_ID, XA_TRANSACTION_ID)

#define HEAD {.kind = MR_OW_FIELD_I32, .offset = offsetof(struct mr_ow_head, id)}, \
             {.kind = MR_OW_FIELD_BOOL, .offset = offsetof(struct mr_ow_head, response_required)}

/* A table, and the decoder and the encoder as the compiler unrolls them over it. */
#define FIELDS(name, ...) \
    static const struct mr_ow_field name[] = {__VA_ARGS__}; \
    static void read_##name(struct mr_java_reader *restrict reader, void *object) \
    { mr_ow_read_fields(reader, name, sizeof(name) / sizeof *(name), object); } \
    static void write_##name(struct mr_ow_writer *restrict writer, const void *object) \
    { mr_ow_write_fields(writer, name, sizeof(name) / sizeof *(name), object); }
#define AS(name) .read = read_##name, .write = write_##name

FIELDS(nothing, SKIP_BYTES(0, ""))

#define OWNER struct mr_ow_destination
FIELDS(destination, KEEP(STRING, name))
#undef OWNER

#define OWNER struct mr_ow_id
FIELDS(named_id, KEEP(STRING, name))
FIELDS(session_id, KEEP(STRING, name), KEEP(I64, session))
FIELDS(consumer_id, KEEP(STRING, name), KEEP(I64, session), KEEP(I64, value))
FIELDS(producer_id, KEEP(STRING, name), KEEP(I64, value), KEEP(I64, session))
#undef OWNER

#define OWNER struct mr_ow_transaction_id
FIELDS(transaction_id, KEEP(I64, value), SKIP_OBJECT(ONLY(CONNECTION_ID), "connectionId"))
FIELDS(xid, KEEP(I32, format), KEEP(BYTES, global), KEEP(BYTES, qualifier))
#undef OWNER

#define OWNER struct mr_ow_message_id
FIELDS(message_id, KEEP_SINCE(10, STRING, text), OBJECT(ONLY(PRODUCER_ID), producer),
       KEEP(I64, sequence), KEEP(I64, broker_sequence))
#undef OWNER

FIELDS(head_only, HEAD)
FIELDS(session_info, HEAD, SKIP_OBJECT(ONLY(SESSION_ID), "sessionId"))
FIELDS(connection_control, HEAD, SKIP_BYTES(5, "close exit faultTolerant resume suspend"),
       SKIP(STRING, "connectedBrokers"), SKIP(STRING, "reconnectTo"), SKIP(BOOL, "rebalance"),
       SKIP(BYTES, "token"))

#define OWNER struct mr_ow_wire_format_info
FIELDS(wire_format_info, SKIP(MAGIC, "magic"), KEEP(I32, version), KEEP(BYTES, options))
#undef OWNER

#define OWNER struct mr_ow_broker_info
FIELDS(broker_info, HEAD, OBJECT(ONLY(BROKER_ID), broker), SKIP(STRING, "brokerUrl"),
       SKIP_IDS("peers"), KEEP(STRING, name),
       SKIP_BYTES(5, "slave master faultTolerant duplex network"), SKIP(I64, "connectionId"),
       SKIP(STRING, "uploadUrl"), SKIP(STRING, "networkProperties"))
#undef OWNER

#define OWNER struct mr_ow_connection_info
FIELDS(connection_info, HEAD, OBJECT(ONLY(CONNECTION_ID), connection), KEEP(STRING, client_id),
       KEEP(STRING, password), KEEP(STRING, user), SKIP_IDS("brokerPath"),
       SKIP_BYTES(3, "masterConnector manageable clientMaster"), KEEP(BOOL, fault_tolerant),
       KEEP(BOOL, reconnects), KEEP(STRING, address))
#undef OWNER

#define OWNER struct mr_ow_consumer_info
FIELDS(consumer_info, HEAD, OBJECT(ONLY(CONSUMER_ID), consumer), KEEP(BOOL, browser),
       OBJECT(ANY_DESTINATION, destination), KEEP(I32, prefetch), KEEP(I32, max_pending),
       KEEP(BOOL, dispatch_async), KEEP(STRING, selector),
       KEEP_SINCE(10, STRING, client_id),
       KEEP(STRING, subscription_name), KEEP(BOOL, no_local), KEEP(BOOL, exclusive),
       KEEP(BOOL, retroactive), KEEP(U8, priority), SKIP_IDS("brokerPath"),
       SKIP_OBJECT(ONLY(NETWORK_BRIDGE_FILTER), "predicate"),
       KEEP(BOOL, network), SKIP_BYTES(2, "optimizedAck noRangeAcks"), SKIP_IDS("networkPath"))
#undef OWNER

#define OWNER struct mr_ow_producer_info
FIELDS(producer_info, HEAD, OBJECT(ONLY(PRODUCER_ID), producer),
       OBJECT(ANY_DESTINATION, destination), SKIP_IDS("brokerPath"), SKIP(BOOL, "dispatchAsync"),
       KEEP(I32, window_size))
#undef OWNER

#define OWNER struct mr_ow_transaction_info
FIELDS(transaction_info, HEAD, SKIP_OBJECT(ONLY(CONNECTION_ID), "connectionId"),
       OBJECT(ANY_TRANSACTION, transaction), KEEP(U8, operation))
#undef OWNER

#define OWNER struct mr_ow_destination_info
FIELDS(destination_info, HEAD, SKIP_OBJECT(ONLY(CONNECTION_ID), "connectionId"),
       OBJECT(ANY_DESTINATION, destination), KEEP(U8, operation), SKIP(I64, "timeout"),
       SKIP_IDS("brokerPath"))
#undef OWNER

#define OWNER struct mr_ow_remove_subscription_info
FIELDS(remove_subscription_info, HEAD, SKIP_OBJECT(ONLY(CONNECTION_ID), "connectionId"),
       KEEP(STRING, name), KEEP(STRING, client_id))
#undef OWNER

#define OWNER struct mr_ow_remove_info
FIELDS(remove_info, HEAD, OBJECT(ANY_ID, object), KEEP(I64, last_delivered))
#undef OWNER

#define OWNER struct mr_ow_consumer_control
FIELDS(consumer_control, HEAD, SKIP_OBJECT(ANY_DESTINATION, "destination"), SKIP(BOOL, "close"),
       OBJECT(ONLY(CONSUMER_ID), consumer), KEEP(I32, prefetch), SKIP_BYTES(3, "flush start stop"))
#undef OWNER

#define OWNER struct mr_ow_producer_ack
FIELDS(producer_ack, HEAD, OBJECT(ONLY(PRODUCER_ID), producer), KEEP(I32, size))
#undef OWNER

#define OWNER struct mr_ow_message_pull
FIELDS(message_pull, HEAD, OBJECT(ONLY(CONSUMER_ID), consumer),
       SKIP_OBJECT(ANY_DESTINATION, "destination"), KEEP(I64, timeout),
       SKIP(STRING, "correlationId"), SKIP_OBJECT(ONLY(MESSAGE_ID), "messageId"))
#undef OWNER

#define OWNER struct mr_ow_message_dispatch
FIELDS(message_dispatch, HEAD, OBJECT(ONLY(CONSUMER_ID), consumer),
       OBJECT(ANY_DESTINATION, destination), OBJECT(TYPES(MESSAGE, TEXT_MESSAGE), message),
       KEEP(I32, redelivery_counter))
#undef OWNER

#define OWNER struct mr_ow_message_ack
FIELDS(message_ack, HEAD, SKIP_OBJECT(ANY_DESTINATION, "destination"),
       OBJECT(ANY_TRANSACTION, transaction), OBJECT(ONLY(CONSUMER_ID), consumer),
       KEEP(U8, ack_type), OBJECT(ONLY(MESSAGE_ID), first), OBJECT(ONLY(MESSAGE_ID), last),
       KEEP(I32, count), KEEP(ERROR, poison_cause))
#undef OWNER

#define OWNER struct mr_ow_message
FIELDS(message, HEAD, OBJECT(ONLY(PRODUCER_ID), producer), OBJECT(ANY_DESTINATION, destination),
       OBJECT(ANY_TRANSACTION, transaction), OBJECT(ANY_DESTINATION, original_destination),
       OBJECT(ONLY(MESSAGE_ID), id), SKIP_OBJECT(ANY_TRANSACTION, "originalTransactionId"),
       KEEP(STRING, group_id), KEEP(I32, group_sequence), KEEP(STRING, correlation_id),
       KEEP(BOOL, persistent), KEEP(I64, expiration), KEEP(U8, priority),
       OBJECT(ANY_DESTINATION, reply_to), KEEP(I64, timestamp), KEEP(STRING, jms_type),
       KEEP(CONTENT, content), KEEP(BYTES, properties), KEEP(STRUCTURE, structure),
       OBJECT(ONLY(CONSUMER_ID), target_consumer), KEEP(BOOL, compressed),
       KEEP(I32, redelivery_counter), SKIP_IDS("brokerPath"), SKIP(I64, "arrival"),
       KEEP(STRING, user_id), SKIP_BYTES(2, "receivedByBridge droppable"), SKIP_IDS("cluster"),
       KEEP(I64, broker_in_time), KEEP(I64, broker_out_time), KEEP_SINCE(10, BOOL, first_of_group))
#undef OWNER

#define OWNER struct mr_ow_response
FIELDS(response, HEAD, KEEP(I32, correlation_id))
FIELDS(integer_response, HEAD, KEEP(I32, correlation_id), KEEP(I32, result))
FIELDS(exception_response, HEAD, KEEP(I32, correlation_id), KEEP(ERROR, error))
FIELDS(connection_error, HEAD, KEEP(ERROR, error),
       SKIP_OBJECT(ONLY(CONNECTION_ID), "connectionId"))
#undef OWNER
/* clang-format on */

const struct mr_ow_layout mr_ow_layouts[UINT8_MAX + 1] = {
    [MR_OW_NONE] = {AS(nothing)},
    [MR_OW_WIRE_FORMAT_INFO] = {AS(wire_format_info)},
    [MR_OW_BROKER_INFO] = {AS(broker_info)},
    [MR_OW_CONNECTION_INFO] = {AS(connection_info)},
    [MR_OW_SESSION_INFO] = {AS(session_info)},
    [MR_OW_CONSUMER_INFO] = {AS(consumer_info)},
    [MR_OW_PRODUCER_INFO] = {AS(producer_info)},
    [MR_OW_TRANSACTION_INFO] = {AS(transaction_info)},
    [MR_OW_DESTINATION_INFO] = {AS(destination_info)},
    [MR_OW_REMOVE_SUBSCRIPTION_INFO] = {AS(remove_subscription_info)},
    [MR_OW_KEEP_ALIVE_INFO] = {AS(head_only)},
    [MR_OW_SHUTDOWN_INFO] = {AS(head_only)},
    [MR_OW_REMOVE_INFO] = {AS(remove_info)},
    [MR_OW_CONNECTION_ERROR] = {AS(connection_error)},
    [MR_OW_CONSUMER_CONTROL] = {AS(consumer_control)},
    [MR_OW_CONNECTION_CONTROL] = {AS(connection_control)},
    [MR_OW_PRODUCER_ACK] = {AS(producer_ack)},
    [MR_OW_MESSAGE_PULL] = {AS(message_pull)},
    [MR_OW_MESSAGE_DISPATCH] = {AS(message_dispatch)},
    [MR_OW_MESSAGE_ACK] = {AS(message_ack)},
    [MR_OW_MESSAGE] = {AS(message)},
    [MR_OW_BYTES_MESSAGE] = {AS(message)},
    [MR_OW_MAP_MESSAGE] = {AS(message)},
    [MR_OW_OBJECT_MESSAGE] = {AS(message)},
    [MR_OW_STREAM_MESSAGE] = {AS(message)},
    [MR_OW_TEXT_MESSAGE] = {AS(message)},
    [MR_OW_BLOB_MESSAGE] = {AS(message), .refusal = "blob messages are not supported"},
    [MR_OW_RESPONSE] = {AS(response)},
    [MR_OW_INTEGER_RESPONSE] = {AS(integer_response)},
    [MR_OW_EXCEPTION_RESPONSE] = {AS(exception_response)},
    [MR_OW_NETWORK_BRIDGE_FILTER] = {AS(nothing), .refusal = MR_OW_NO_NETWORKS},
    [MR_OW_QUEUE] = {AS(destination)},
    [MR_OW_TOPIC] = {AS(destination)},
    [MR_OW_TEMP_QUEUE] = {AS(destination)},
    [MR_OW_TEMP_TOPIC] = {AS(destination)},
    [MR_OW_MESSAGE_ID] = {AS(message_id)},
    [MR_OW_LOCAL_TRANSACTION_ID] = {AS(transaction_id)},
    [MR_OW_XA_TRANSACTION_ID] = {AS(xid)},
    [MR_OW_CONNECTION_ID] = {AS(named_id)},
    [MR_OW_SESSION_ID] = {AS(session_id)},
    [MR_OW_CONSUMER_ID] = {AS(consumer_id)},
    [MR_OW_PRODUCER_ID] = {AS(producer_id)},
    [MR_OW_BROKER_ID] = {AS(named_id)},
};
