/* A listing mends text that JSON cannot hold, whereas an export wraps it as {"base64": ...}. */
#include "admin/message_json.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>

const char *const mr_value_type_names[] = {
    [MR_VALUE_NULL] = "null",     [MR_VALUE_BOOL] = "boolean",    [MR_VALUE_BYTE] = "byte",
    [MR_VALUE_CHAR] = "char",     [MR_VALUE_SHORT] = "short",     [MR_VALUE_INT] = "int",
    [MR_VALUE_LONG] = "long",     [MR_VALUE_FLOAT] = "float",     [MR_VALUE_DOUBLE] = "double",
    [MR_VALUE_STRING] = "string", [MR_VALUE_UNTYPED] = "untyped", [MR_VALUE_BYTES] = "bytes",
    [MR_VALUE_OPAQUE] = "opaque"};

const char *const mr_body_format_names[] = {
    [MR_FORMAT_BYTES] = "bytes", [MR_FORMAT_TEXT] = "text",     [MR_FORMAT_NONE] = "none",
    [MR_FORMAT_MAP] = "map",     [MR_FORMAT_STREAM] = "stream", [MR_FORMAT_OBJECT] = "object"};

const char *const mr_header_names[MR_FIELD_COUNT] = {[MR_FIELD_CORRELATION_ID] = "correlationId",
                                                     [MR_FIELD_REPLY_TO] = "replyTo",
                                                     [MR_FIELD_TYPE] = "type",
                                                     [MR_FIELD_GROUP_ID] = "groupId",
                                                     [MR_FIELD_ORIGINAL_DESTINATION] =
                                                         "originalDestination"};

const char *mr_message_state_name(enum mr_message_state state)
{
    if (state == MR_STATE_IN_FLIGHT)
        return "inFlight";
    return state == MR_STATE_READY ? "ready" : "delayed";
}

struct writer {
    bool whole;
    bool failed; /* for want of memory */
};

/* Takes the value. */
static void put(struct writer *writer, json_t *object, const char *name, json_t *value)
{
    writer->failed |= json_object_set_new(object, name, value) != 0;
}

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

static bool is_text(struct mr_text bytes)
{
    return mr_text_is_utf8(bytes) && !memchr(bytes.data, '\0', bytes.size);
}

static json_t *describe_text(const struct writer *writer, struct mr_text text)
{
    return writer->whole && !is_text(text) ? json_pack("{s:o}", "base64", base64(text))
                                           : mr_json_text(text);
}

static json_t *describe_value(const struct writer *writer, const struct mr_value *value)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    switch (value->type) {
    case MR_VALUE_NULL:
        return json_null();
    case MR_VALUE_BOOL:
        return json_boolean(value->integer);
    case MR_VALUE_CHAR: /* half a surrogate pair is no text */
        return writer->whole ? json_integer(value->integer)
                             : mr_json_text(mr_value_text(value, scratch));
    case MR_VALUE_FLOAT:
    case MR_VALUE_DOUBLE:
        if (isnan(value->real))
            return json_string("NaN");
        if (isinf(value->real))
            return json_string(value->real > 0 ? "Infinity" : "-Infinity");
        /* As text, a number keeps its digits whichever tools an export passes through. */
        return writer->whole || value->type == MR_VALUE_FLOAT
                   ? mr_json_text(mr_value_text(value, scratch))
                   : json_real(value->real);
    case MR_VALUE_STRING:
    case MR_VALUE_UNTYPED:
        return describe_text(writer, value->text);
    case MR_VALUE_BYTES:
    case MR_VALUE_OPAQUE:
        return base64(value->text);
    default:
        return json_integer(value->integer);
    }
}

/* Of repeated names, the first counts. */
static void put_properties(struct writer *writer, json_t *object, struct mr_text packed)
{
    json_t *values = json_object(), *types = json_object();
    for (struct mr_property property; mr_property_next(&packed, &property);) {
        json_t *key = mr_json_text(property.name);
        const char *name = json_string_value(key);
        if (!json_object_get(values, name)) {
            put(writer, values, name, describe_value(writer, &property.value));
            put(writer, types, name, json_string(mr_value_type_names[property.value.type]));
        }
        json_decref(key);
    }
    put(writer, object, "properties", values);
    put(writer, object, "propertyTypes", types);
}

static void put_headers(struct writer *writer, json_t *object, const struct mr_listed *message)
{
    const struct mr_payload *payload = message->row->payload;
    json_t *headers = json_object();
    for (int field = 0; field < MR_FIELD_COUNT; field++) {
        struct mr_text text = field == MR_FIELD_ORIGINAL_DESTINATION
                                  ? message->original_destination
                                  : mr_payload_field(payload, field);
        if (mr_header_names[field] && text.data)
            put(writer, headers, mr_header_names[field], describe_text(writer, text));
    }
    if (payload->envelope.group_sequence)
        put(writer, headers, "groupSequence", json_integer(payload->envelope.group_sequence));
    if (payload->envelope.expires)
        put(writer, headers, "expires", json_integer(payload->envelope.expires));
    put(writer, object, "headers", headers);
}

static void put_dead_letter(struct writer *writer, json_t *object, const struct mr_payload *payload)
{
    struct mr_dead_letter letter;
    if (!mr_dead_letter_read(payload, &letter))
        return;
    json_t *about = json_object();
    put(writer, about, "origin", mr_json_text(letter.origin));
    put(writer, about, "cause", mr_json_string(letter.cause));
    if (letter.durable_name) {
        put(writer, about, "clientId", mr_json_name(letter.client_id));
        put(writer, about, "durableName", mr_json_name(letter.durable_name));
    }
    put(writer, object, "deadLetter", about);
}

/* Escapes could take such text past what an import may hold: twice maxFrameSize. */
static bool is_mostly_controls(struct mr_text text)
{
    size_t growth = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if ((unsigned char)byte < ' ' || byte == '"' || byte == '\\')
            growth += strchr("\b\f\n\r\t\"\\", byte) ? 1 : strlen("u0001");
    }
    return growth > text.size;
}

static void put_body(struct writer *writer, json_t *object, const struct mr_payload *payload,
                     size_t limit, enum mr_body_encoding *encoding)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    struct mr_text native = mr_payload_field(payload, MR_FIELD_NATIVE);
    struct mr_text shown = body.data ? mr_text_cut(body, limit) : MR_TEXT("");
    uint8_t format = payload->envelope.format;
    put(writer, object, "format",
        json_string(mr_body_format_names[format > MR_FORMAT_OBJECT ? MR_FORMAT_BYTES : format]));
    if (mr_payload_is(payload, MR_TRAIT_COMPRESSED))
        put(writer, object, "compressed", json_true());
    if (writer->whole && native.data)
        put(writer, object, "nativeBase64", base64(native));
    put(writer, object, "size", json_integer((json_int_t)body.size));
    put(writer, object, "truncated", json_boolean(shown.size < body.size));
    bool is_plain = is_text(shown) && !(encoding && is_mostly_controls(shown));
    if (encoding) {
        *encoding = is_plain ? MR_ENCODING_JSON : MR_ENCODING_BASE64;
        shown.size = 0;
    }
    if (writer->whole && !body.data)
        put(writer, object, "body", json_null());
    else if (is_plain)
        put(writer, object, "body", mr_json_text(shown));
    else
        put(writer, object, "bodyBase64", base64(shown));
}

json_t *mr_message_to_json(const struct mr_listed *message, size_t body_limit,
                           enum mr_body_encoding *encoding)
{
    const struct mr_payload *payload = message->row->payload;
    struct writer writer = {.whole = body_limit == MR_WHOLE_MESSAGE};
    struct mr_key key = message->row->key;
    char id[MR_ID_SIZE];
    /* clang-format off */
    json_t *object = json_pack("{s:o, s:o, s:s, s:o, s:I, s:b, s:i, s:I}",
        "id", describe_text(&writer, mr_payload_id(payload, id)),
        "key", json_sprintf("%" PRId64 "-%" PRId64, key.rank, key.serial),
        "state", mr_message_state_name(message->state),
        "destination", mr_json_text(mr_payload_field(payload, MR_FIELD_DESTINATION)),
        "timestamp", (json_int_t)payload->envelope.timestamp,
        "persistent", mr_payload_is(payload, MR_TRAIT_PERSISTENT),
        "priority", payload->envelope.priority,
        "deliveryCount", (json_int_t)message->delivery_count);
    /* clang-format on */
    if (message->state == MR_STATE_DELAYED) {
        put(&writer, object, "due", json_integer(message->due));
        put(&writer, object, "scheduled", json_boolean(message->scheduled));
    }
    put_headers(&writer, object, message);
    put_properties(&writer, object, mr_payload_field(payload, MR_FIELD_PROPERTIES));
    put_dead_letter(&writer, object, payload);
    put_body(&writer, object, payload, body_limit, encoding);
    if (!writer.failed)
        return object;
    json_decref(object);
    return NULL;
}
