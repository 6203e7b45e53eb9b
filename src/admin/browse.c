/* Events come under the broker's locks, so they only keep a reference; the JSON comes later. */
#include "admin/api.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "admin/json.h"
#include "broker/sync_link.h"
#include "message/property.h"

enum {
    PATIENCE = 30000
};

static json_t *base64(struct mr_text bytes)
{
    unsigned char *digits = malloc((bytes.size / 3 + 1) * 4 + 1);
    if (!digits)
        return NULL;
    EVP_EncodeBlock(digits, (const unsigned char *)bytes.data, (int)bytes.size);
    json_t *string = json_string_nocheck((const char *)digits);
    free(digits);
    return string;
}

static json_t *describe_value(const struct mr_value *value)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    switch (value->type) {
    case MR_VALUE_BOOL:
        return json_boolean(value->integer);
    case MR_VALUE_BYTE:
    case MR_VALUE_SHORT:
    case MR_VALUE_INT:
    case MR_VALUE_LONG:
        return json_integer(value->integer);
    case MR_VALUE_DOUBLE:
        if (isfinite(value->real))
            return json_real(value->real);
        break;
    default:
        break;
    }
    return mr_json_text(mr_value_text(value, scratch));
}

/* Adds the value, and takes its reference. Of repeated names, the first counts. */
static bool put_first(json_t *object, struct mr_text name, json_t *value)
{
    json_t *key = mr_json_text(name);
    const char *string = json_string_value(key);
    bool put = string && value &&
               (json_object_get(object, string) || json_object_set(object, string, value) == 0);
    json_decref(key);
    json_decref(value);
    return put;
}

static json_t *describe_properties(struct mr_text packed)
{
    json_t *properties = json_object();
    for (struct mr_property property; mr_property_next(&packed, &property);) {
        if (!put_first(properties, property.name, describe_value(&property.value))) {
            json_decref(properties);
            return NULL;
        }
    }
    return properties;
}

static json_t *header(struct mr_text text)
{
    return text.data ? mr_json_text(text) : NULL;
}

static json_t *describe_headers(const struct mr_delivery *delivery)
{
    const struct mr_payload *payload = delivery->payload;
    json_int_t expires = payload->envelope.expires;
    return json_pack("{s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "correlationId",
                     header(mr_payload_field(payload, MR_FIELD_CORRELATION_ID)), "replyTo",
                     header(mr_delivery_reply_to(delivery)), "type",
                     header(mr_payload_field(payload, MR_FIELD_TYPE)), "groupId",
                     header(mr_payload_field(payload, MR_FIELD_GROUP_ID)), "originalDestination",
                     header(mr_delivery_original_destination(delivery)), "expires",
                     expires ? json_integer(expires) : NULL);
}

static json_t *describe_message(const struct mr_delivery *delivery, size_t body_limit)
{
    const struct mr_payload *payload = delivery->payload;
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    struct mr_text shown = body.data ? mr_text_cut(body, body_limit) : MR_TEXT("");
    bool text = mr_text_is_utf8(shown) && !memchr(shown.data, '\0', shown.size);
    char id[MR_ID_SIZE];
    /* clang-format off */
    return json_pack("{s:o, s:I, s:b, s:i, s:I, s:o, s:o, s:I, s:b, s:o}",
        "id", mr_json_text(mr_payload_id(payload, id)),
        "timestamp", (json_int_t)payload->envelope.timestamp,
        "persistent", mr_payload_is(payload, MR_TRAIT_PERSISTENT),
        "priority", payload->envelope.priority,
        "deliveryCount", (json_int_t)delivery->count,
        "headers", describe_headers(delivery),
        "properties", describe_properties(mr_payload_field(payload, MR_FIELD_PROPERTIES)),
        "size", (json_int_t)body.size,
        "truncated", shown.size < body.size,
        text ? "body" : "bodyBase64", text ? mr_json_text(shown) : base64(shown));
    /* clang-format on */
}

mr_status mr_browse(struct mr_core *core, const struct mr_browse *browse, json_t **out)
{
    static const struct mr_link_origin origin = {.protocol = "admin", .address = "the console"};
    struct mr_subscribe_options options = {.destination = browse->destination,
                                           .selector = browse->selector,
                                           .prefetch = browse->limit,
                                           .browse = true};
    struct mr_sync_link link = {.timeout = PATIENCE};
    json_t *messages = json_array();
    mr_status status = mr_sync_link_open(&link, core, &origin, browse->user, &options);
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&link.deliveries, struct mr_delivery);
         i++) {
        const struct mr_delivery *delivery =
            &mr_buffer_items(&link.deliveries, struct mr_delivery)[i];
        if (json_array_append_new(messages, describe_message(delivery, (size_t)browse->body_limit)))
            status = mr_out_of_memory();
    }
    mr_sync_link_close(&link);
    if (status == MR_OK && !messages)
        status = mr_out_of_memory();
    if (status == MR_OK)
        *out = messages;
    else
        json_decref(messages);
    return status;
}
