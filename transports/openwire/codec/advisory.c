#include "openwire/codec/advisory.h"

#include "message/advisory.h"
#include "message/map_json.h"
#include "openwire/codec/names.h"

static struct mr_text text_at(const json_t *object, const char *name)
{
    return mr_json_text_of(json_object_get(object, name));
}

static int64_t number_at(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return json_is_true(value) ? 1 : json_integer_value(value);
}

static bool is_of_class(const json_t *object, const char *class)
{
    return mr_text_equal(text_at(object, "@class"), mr_text_of(class));
}

static struct mr_ow_destination destination_at(const json_t *object, const char *name)
{
    static const char *const classes[] = {"ActiveMQQueue", "ActiveMQTopic", "ActiveMQTempQueue",
                                          "ActiveMQTempTopic"};
    const json_t *destination = json_object_get(object, name);
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (is_of_class(destination, classes[i]))
            return (struct mr_ow_destination){(uint8_t)(MR_OW_QUEUE + i),
                                              text_at(destination, "string")};
    return (struct mr_ow_destination){0};
}

static struct mr_ow_id id_at(const json_t *object, const char *name, uint8_t type)
{
    const json_t *id = json_object_get(object, name);
    if (type == MR_OW_CONNECTION_ID)
        return (struct mr_ow_id){type, .name = text_at(id, "value")};
    return (struct mr_ow_id){type, .name = text_at(id, "connectionId"),
                             .session = number_at(id, "sessionId"),
                             .value = number_at(id, "value")};
}

static struct mr_ow_remove_info remove_info_of(const json_t *info)
{
    const json_t *id = json_object_get(info, "objectId");
    uint8_t type = is_of_class(id, "ConsumerId")   ? MR_OW_CONSUMER_ID
                   : is_of_class(id, "ProducerId") ? MR_OW_PRODUCER_ID
                                                   : MR_OW_CONNECTION_ID;
    return (struct mr_ow_remove_info){
        {.type = MR_OW_REMOVE_INFO}, id_at(info, "objectId", type), MR_OW_LAST_DELIVERED_UNKNOWN};
}

static struct mr_ow_consumer_info consumer_info_of(const json_t *info)
{
    return (struct mr_ow_consumer_info){.head.type = MR_OW_CONSUMER_INFO,
                                        .consumer = id_at(info, "consumerId", MR_OW_CONSUMER_ID),
                                        .destination = destination_at(info, "destination"),
                                        .selector = text_at(info, "selector"),
                                        .client_id = text_at(info, "clientId"),
                                        .subscription_name = text_at(info, "subscriptionName"),
                                        .prefetch = (int32_t)number_at(info, "prefetchSize"),
                                        .priority = (uint8_t)number_at(info, "priority"),
                                        .browser = number_at(info, "browser"),
                                        .dispatch_async = number_at(info, "dispatchAsync"),
                                        .no_local = number_at(info, "noLocal"),
                                        .exclusive = number_at(info, "exclusive")};
}

/* The message is made a payload again, so that it is exported as any other is. */
static mr_status export_message(json_t *info, enum mr_body_format format, enum mr_ow_client client,
                                struct mr_ow_advisory *advisory)
{
    struct mr_buffer packed = {0}, destination = {0}, reply_to = {0};
    const struct mr_ow_destination names[] = {destination_at(info, "destination"),
                                              destination_at(info, "replyTo")};
    /* A property that JSON cannot bring back, such as one with no name, ends the list. */
    mr_status status = mr_map_from_json(json_object_get(info, "properties"), &packed);
    struct mr_draft draft = {
        .envelope = {.timestamp = number_at(info, "timestamp"),
                     .expires = number_at(info, "expiration"),
                     .group_sequence = (int32_t)number_at(info, "groupSequence"),
                     .priority = (uint8_t)number_at(info, "priority"),
                     .format = (uint8_t)format,
                     /* As for a dead letter, a header that does not fit becomes a property. */
                     .traits = MR_TRAIT_DEAD_LETTER |
                               (number_at(info, "persistent") ? MR_TRAIT_PERSISTENT : 0)},
        .fields = {[MR_FIELD_DESTINATION] = mr_ow_destination_import(&names[0], &destination),
                   [MR_FIELD_REPLY_TO] = mr_ow_destination_import(&names[1], &reply_to),
                   [MR_FIELD_ID] = text_at(json_object_get(info, "messageId"), "textView"),
                   [MR_FIELD_CORRELATION_ID] = text_at(info, "correlationId"),
                   [MR_FIELD_TYPE] = text_at(info, "type"),
                   [MR_FIELD_GROUP_ID] = text_at(info, "groupID"),
                   [MR_FIELD_PROPERTIES] = mr_buffer_text(&packed)}};
    status = status == MR_ENOMEM || destination.failed || reply_to.failed
                 ? mr_out_of_memory()
                 : mr_payload_create(&draft, &advisory->message);
    mr_buffer_free(&packed);
    mr_buffer_free(&destination);
    mr_buffer_free(&reply_to);
    if (status != MR_OK)
        return status;
    struct mr_delivery delivery = {advisory->message, .count = 1};
    return mr_ow_message_export(&delivery, client, &advisory->scratch, &advisory->structure.message,
                                NULL);
}

static mr_status export_structure(struct mr_ow_advisory *advisory, enum mr_ow_client client)
{
    union mr_ow_command *out = &advisory->structure;
    json_t *info;
    if ((info = json_object_get(advisory->json, "ConnectionInfo")))
        out->connection_info = (struct mr_ow_connection_info){
            .head.type = MR_OW_CONNECTION_INFO,
            .connection = id_at(info, "connectionId", MR_OW_CONNECTION_ID),
            .client_id = text_at(info, "clientId"),
            .password = MR_TEXT(""),
            .user = text_at(info, "userName"),
            .address = text_at(info, "clientIp")};
    else if ((info = json_object_get(advisory->json, "ConsumerInfo")))
        out->consumer_info = consumer_info_of(info);
    else if ((info = json_object_get(advisory->json, "ProducerInfo")))
        out->producer_info =
            (struct mr_ow_producer_info){{.type = MR_OW_PRODUCER_INFO},
                                         id_at(info, "producerId", MR_OW_PRODUCER_ID),
                                         .destination = destination_at(info, "destination")};
    else if ((info = json_object_get(advisory->json, "DestinationInfo")))
        out->destination_info =
            (struct mr_ow_destination_info){{.type = MR_OW_DESTINATION_INFO},
                                            destination_at(info, "destination"),
                                            (uint8_t)number_at(info, "operationType")};
    else if ((info = json_object_get(advisory->json, "RemoveInfo")))
        out->remove_info = remove_info_of(info);
    for (int format = 0; !info && format <= MR_FORMAT_OBJECT; format++)
        if ((info = json_object_get(advisory->json, mr_advisory_message_class(format))))
            return export_message(info, format, client, advisory);
    return MR_OK;
}

mr_status mr_ow_advisory_export(const struct mr_payload *payload, enum mr_ow_client client,
                                struct mr_ow_advisory *advisory, struct mr_ow_message *message)
{
    mr_status status = mr_json_read(mr_payload_field(payload, MR_FIELD_BODY), &advisory->json);
    if (status == MR_OK)
        status = export_structure(advisory, client);
    message->head.type = MR_OW_MESSAGE;
    message->content = (struct mr_ow_content){0};
    message->structure = advisory->structure.head.type ? &advisory->structure.head : NULL;
    return status == MR_EINVAL ? MR_ELIMIT
                               : status; /* unfit, like any that OpenWire cannot carry */
}

void mr_ow_advisory_free(struct mr_ow_advisory *advisory)
{
    json_decref(advisory->json);
    mr_payload_release(advisory->message);
    mr_ow_scratch_trim(&advisory->scratch, 0);
}
