/* OpenWire. A branch's xid has the actor's number as its format, and its own as its global part. */
#include "openwire/codec/layout.h"
#include "openwire/codec/names.h"
#include "whole/raw.h"

enum {
    SPOKEN_VERSION = MR_OW_NEWEST_VERSION,
    XA_RDONLY = 3,
    LAST_DELIVERED_UNKNOWN = -2
};

/* The texts that a command borrows. */
struct names {
    char connection[32], client[16], branch[16];
};

static struct mr_ow_id id_of(const struct names *names, uint8_t type)
{
    return (struct mr_ow_id){type, mr_text_of(names->connection), .session = 1, .value = 1};
}

static struct mr_ow_transaction_id transaction_of(const struct raw *raw, const struct names *names)
{
    if (!raw->transaction)
        return (struct mr_ow_transaction_id){0};
    if (raw->mode != IN_BRANCHES)
        return (struct mr_ow_transaction_id){MR_OW_LOCAL_TRANSACTION_ID, .value = raw->transaction};
    return (struct mr_ow_transaction_id){MR_OW_XA_TRANSACTION_ID, raw->trip->actor,
                                         mr_text_of(names->branch), .qualifier = MR_TEXT("")};
}

static struct mr_ow_destination destination_of(struct raw *raw, const struct command *command)
{
    return mr_ow_destination_export(mr_text_of(target_name(command->target)), &raw->scratch[0]);
}

static void translate_command(struct raw *raw, const struct command *command,
                              const struct names *names, union mr_ow_command *out)
{
    static const uint8_t operations[] = {
        [BEGIN] = MR_OW_BEGIN,        [COMMIT] = MR_OW_COMMIT,
        [ROLL_BACK] = MR_OW_ROLLBACK, [END] = MR_OW_END,
        [PREPARE] = MR_OW_PREPARE,    [COMMIT_PREPARED] = MR_OW_COMMIT_TWO_PHASE,
        [RECOVER] = MR_OW_RECOVER};
    struct mr_ow_id producer = id_of(names, MR_OW_PRODUCER_ID);
    switch (command->verb) {
    case LOG_IN:
        out->connection_info =
            (struct mr_ow_connection_info){{.type = MR_OW_CONNECTION_INFO},
                                           id_of(names, MR_OW_CONNECTION_ID),
                                           .client_id = mr_text_of(names->client)};
        break;
    case SUBSCRIBE:
        out->consumer_info = (struct mr_ow_consumer_info){
            {.type = MR_OW_CONSUMER_INFO},
            id_of(names, MR_OW_CONSUMER_ID),
            destination_of(raw, command),
            .subscription_name = mr_text_of(command->target == TOPIC ? "all" : NULL),
            .prefetch = command->prefetch,
            .dispatch_async = roll(raw->trip->dice, 2)};
        break;
    case SEND:
        out->message = (struct mr_ow_message){
            {.type = MR_OW_BYTES_MESSAGE},
            .producer = producer,
            .transaction = transaction_of(raw, names),
            .destination = destination_of(raw, command),
            .id = {MR_OW_MESSAGE_ID, .producer = producer, .sequence = ++raw->sends},
            .content.bytes = command->body,
            .priority = 4,
            .persistent = command->persistent};
        break;
    case ACKNOWLEDGE:
        out->message_ack = (struct mr_ow_message_ack){{.type = MR_OW_MESSAGE_ACK},
                                                      .transaction = transaction_of(raw, names),
                                                      .consumer = id_of(names, MR_OW_CONSUMER_ID),
                                                      .ack_type = MR_OW_ACK_INDIVIDUAL};
        if (mr_ow_decode_message_id(command->id, &raw->scratch[0], &out->message_ack.last) != MR_OK)
            oracle_object("a message id did not survive its encoding: %s", mr_last_error());
        break;
    case LOG_OUT:
        out->remove_info = (struct mr_ow_remove_info){
            {.type = MR_OW_REMOVE_INFO}, id_of(names, MR_OW_CONNECTION_ID), LAST_DELIVERED_UNKNOWN};
        break;
    default:
        out->transaction_info = (struct mr_ow_transaction_info){{.type = MR_OW_TRANSACTION_INFO},
                                                                transaction_of(raw, names),
                                                                operations[command->verb]};
    }
}

static void write_command(struct raw *raw, const struct command *command)
{
    struct names names;
    (void)snprintf(names.connection, sizeof names.connection, "ID:raw-%d", raw->serial);
    (void)snprintf(names.client, sizeof names.client, "actor%d", raw->trip->actor);
    (void)snprintf(names.branch, sizeof names.branch, "%d", raw->transaction);
    if (command->verb == LOG_IN) {
        struct mr_ow_wire_format_info offer = {{.type = MR_OW_WIRE_FORMAT_INFO},
                                               .version = SPOKEN_VERSION};
        mr_ow_encode(&offer.head, SPOKEN_VERSION, &raw->wire.output, NULL);
    }
    union mr_ow_command translated;
    translate_command(raw, command, &names, &translated);
    translated.head.id = command->receipt;
    translated.head.response_required = command->receipt != 0;
    mr_ow_encode(&translated.head, SPOKEN_VERSION, &raw->wire.output, NULL);
}

/* The codec only writes this reply, since no broker reads one. */
static mr_status read_branches(const struct raw *raw, struct mr_text bytes, struct frame *out)
{
    static const struct mr_ow_field xids = {.first_type = MR_OW_XA_TRANSACTION_ID,
                                            .last_type = MR_OW_XA_TRANSACTION_ID};
    struct mr_java_reader reader = {.rest = mr_text_after(bytes, 1), .version = SPOKEN_VERSION};
    struct mr_ow_response response;
    mr_ow_layouts[MR_OW_RESPONSE].read(&reader, &response);
    *out = (struct frame){REPLY, .receipt = response.correlation_id};
    for (uint64_t left = mr_java_read(&reader, 1) ? mr_java_read(&reader, 2) : 0; left > 0;
         left--) {
        struct mr_ow_transaction_id xid = {0};
        int64_t branch;
        if (mr_java_read(&reader, 1))
            mr_ow_read_object(&reader, &xids, &xid);
        if (xid.format == raw->trip->actor && mr_text_to_int(xid.global, &branch)) {
            out->branches++;
            out->branch = (int)branch;
        }
    }
    return reader.status;
}

static mr_status read_command(struct raw *raw, struct mr_text bytes, struct frame *out)
{
    union mr_ow_command command;
    mr_status status = mr_ow_decode(bytes, SPOKEN_VERSION, &raw->scratch[0], &command);
    uint8_t type = status == MR_OK ? command.head.type : MR_OW_NONE;
    if (type == MR_OW_MESSAGE_DISPATCH) {
        const struct mr_ow_message *message = &command.message_dispatch.message;
        raw->scratch[1].size = 0;
        mr_ow_encode_message_id(&message->id, &raw->scratch[1]);
        *out = (struct frame){DELIVERY, .body = message->content.bytes,
                              .id = mr_buffer_text(&raw->scratch[1]),
                              .marked = message->redelivery_counter > 0};
    } else if (type == MR_OW_RESPONSE || type == MR_OW_INTEGER_RESPONSE) {
        *out = (struct frame){REPLY, command.response.correlation_id,
                              .ends_branch = command.response.result == XA_RDONLY};
    } else if (type == MR_OW_EXCEPTION_RESPONSE || type == MR_OW_CONNECTION_ERROR) {
        *out = (struct frame){REFUSAL, .body = command.response.error.message};
    }
    return status;
}

static size_t parse_frame(struct raw *raw, struct frame *out)
{
    struct mr_java_reader reader = {.rest = mr_buffer_text(&raw->wire.input)};
    struct mr_text bytes = mr_java_read_bytes(&reader, mr_java_read(&reader, MR_OW_PREFIX_SIZE));
    if (reader.status != MR_OK)
        return 0;
    bool lists = bytes.size && bytes.data[0] == MR_OW_DATA_ARRAY_RESPONSE;
    if ((lists ? read_branches(raw, bytes, out) : read_command(raw, bytes, out)) != MR_OK)
        oracle_object("actor %d was sent bad OpenWire: %s", raw->trip->actor, mr_last_error());
    return MR_OW_PREFIX_SIZE + bytes.size;
}

const struct dialect raw_openwire = {{.listener = OPENWIRE_LISTENER}, write_command, parse_frame};
