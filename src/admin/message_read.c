/* Reads what message_write.c writes, and the shorter objects that people write by hand. */
#include "admin/message_json.h"

#include <math.h>
#include <openssl/evp.h>

#include "base/spoil.h"

static const int64_t MOST_DELAY = INT64_C(100) * 365 * 24 * 60 * 60 * 1000;

static mr_status wrong(const char *name, const char *wanted)
{
    return mr_fail(MR_EINVAL, "%.100s must be %s", name, wanted);
}

/* The place of a string among the names, or -1. */
static int index_of(const char *string, const char *const *names, int count)
{
    for (int i = 0; string && i < count; i++)
        if (names[i] && strcmp(string, names[i]) == 0)
            return i;
    return -1;
}

/* A NUL follows the digits. */
static mr_status decode_base64(const char *name, struct mr_text digits, struct mr_buffer *storage,
                               struct mr_text *out)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t plain = digits.data ? strspn(digits.data, alphabet) : 0, padding = digits.size - plain;
    if (!digits.data || digits.size % 4 || padding > 2 ||
        strspn(digits.data + plain, "=") != padding)
        return wrong(name, "base64");
    storage->size = 0;
    char *room = mr_buffer_reserve(storage, digits.size / 4 * 3 + 1);
    if (!room)
        return mr_out_of_memory();
    *out = (struct mr_text){room, digits.size / 4 * 3 - padding};
    for (const char *kept = digits.data; digits.size > 0; mr_spoil(&kept, digits.data)) {
        size_t size = digits.size < MR_SPOIL_STEP ? digits.size : MR_SPOIL_STEP;
        EVP_DecodeBlock((unsigned char *)room, (const unsigned char *)digits.data, (int)size);
        room += size / 4 * 3;
        digits = mr_text_after(digits, size);
    }
    return MR_OK;
}

static mr_status read_base64(const char *name, const json_t *value, struct mr_buffer *storage,
                             struct mr_text *out)
{
    return decode_base64(name, mr_json_text_of(value), storage, out);
}

static mr_status read_text(const char *name, const json_t *value, struct mr_buffer *storage,
                           struct mr_text *out)
{
    if (json_object_size(value) == 1 && json_object_get(value, "base64"))
        return read_base64(name, json_object_get(value, "base64"), storage, out);
    *out = mr_json_text_of(value);
    return out->data ? MR_OK : wrong(name, "a string");
}

static mr_status read_integer(const char *name, const json_t *value, int64_t least, int64_t most,
                              int64_t *out)
{
    *out = json_integer_value(value);
    if (json_is_integer(value) && *out >= least && *out <= most)
        return MR_OK;
    return mr_fail(MR_EINVAL, "%.100s must be a whole number from %lld to %lld", name,
                   (long long)least, (long long)most);
}

static mr_status read_real(const char *name, const json_t *value, struct mr_value *out)
{
    static const char *const names[] = {"NaN", "Infinity", "-Infinity"};
    static const double values[] = {NAN, INFINITY, -INFINITY};
    int special = index_of(json_string_value(value), names, sizeof names / sizeof *names);
    out->real = special < 0 ? json_number_value(value) : values[special];
    if (special >= 0)
        return MR_OK;
    if (!json_is_number(value) &&
        !(json_is_string(value) && mr_text_to_real(mr_json_text_of(value), &out->real)))
        return wrong(name, "a number");
    if (out->type == MR_VALUE_FLOAT)
        out->real = (float)out->real;
    return isfinite(out->real) ? MR_OK : wrong(name, "within the range of a float");
}

/* Text is untyped, as a STOMP header is, so that a selector may read it as a number. */
static int implied_type(const json_t *value)
{
    if (json_is_null(value))
        return MR_VALUE_NULL;
    if (json_is_boolean(value))
        return MR_VALUE_BOOL;
    if (json_is_real(value))
        return MR_VALUE_DOUBLE;
    if (!json_is_integer(value))
        return MR_VALUE_UNTYPED;
    json_int_t number = json_integer_value(value);
    return number >= INT32_MIN && number <= INT32_MAX ? MR_VALUE_INT : MR_VALUE_LONG;
}

static mr_status read_value(const char *name, const json_t *value, struct mr_buffer *storage,
                            struct mr_value *out)
{
    switch (out->type) {
    case MR_VALUE_NULL:
        return json_is_null(value) ? MR_OK : wrong(name, "null");
    case MR_VALUE_BOOL:
        out->integer = json_is_true(value);
        return json_is_boolean(value) ? MR_OK : wrong(name, "true or false");
    case MR_VALUE_BYTE:
        return read_integer(name, value, INT8_MIN, INT8_MAX, &out->integer);
    case MR_VALUE_CHAR:
        return read_integer(name, value, 0, UINT16_MAX, &out->integer);
    case MR_VALUE_SHORT:
        return read_integer(name, value, INT16_MIN, INT16_MAX, &out->integer);
    case MR_VALUE_INT:
        return read_integer(name, value, INT32_MIN, INT32_MAX, &out->integer);
    case MR_VALUE_LONG:
        return read_integer(name, value, INT64_MIN, INT64_MAX, &out->integer);
    case MR_VALUE_FLOAT:
    case MR_VALUE_DOUBLE:
        return read_real(name, value, out);
    case MR_VALUE_BYTES:
    case MR_VALUE_OPAQUE:
        return read_base64(name, value, storage, &out->text);
    default:
        return read_text(name, value, storage, &out->text);
    }
}

static mr_status read_property(const char *name, const json_t *value, const json_t *type_name,
                               struct mr_buffer *packed)
{
    int type =
        type_name ? index_of(json_string_value(type_name), mr_value_type_names, MR_VALUE_OPAQUE + 1)
                  : implied_type(value);
    if (type < 0)
        return mr_fail(MR_EINVAL, "propertyTypes gives %.100s a type that does not exist", name);
    struct mr_property property = {mr_text_of(name), {.type = (enum mr_value_type)type}};
    if (property.name.size > UINT16_MAX)
        return wrong("a property's name", "at most 65,535 bytes long");
    struct mr_buffer storage = {0};
    mr_status status = read_value(name, value, &storage, &property.value);
    if (status == MR_OK && !mr_property_append(packed, &property))
        status = mr_out_of_memory();
    mr_buffer_free(&storage);
    return status;
}

static mr_status read_properties(json_t *values, const json_t *types, struct mr_read_message *out)
{
    struct mr_buffer *packed = &out->storage[MR_FIELD_PROPERTIES];
    if (!json_is_object(values))
        return wrong("properties", "an object");
    mr_status status = MR_OK;
    for (void *member = json_object_iter(values); member && status == MR_OK;
         member = json_object_iter_next(values, member)) {
        const char *name = json_object_iter_key(member);
        status = read_property(name, json_object_iter_value(member), json_object_get(types, name),
                               packed);
    }
    if (json_object_get(values, MR_USER_ID_PROPERTY.data))
        out->outgoing.draft.envelope.traits |= MR_TRAIT_USER_ID; /* an admin vouches for it */
    out->outgoing.draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(packed);
    return status;
}

static mr_status read_header(const char *name, const json_t *value, struct mr_read_message *out)
{
    struct mr_draft *draft = &out->outgoing.draft;
    int field = index_of(name, mr_header_names, MR_FIELD_COUNT);
    if (field >= 0)
        return read_text(name, value, &out->storage[field], &draft->fields[field]);
    if (strcmp(name, "expires") == 0)
        return read_integer(name, value, 0, INT64_MAX, &draft->envelope.expires);
    if (strcmp(name, "groupSequence") != 0)
        return mr_fail(MR_EINVAL, "there is no header %.100s: put it in properties", name);
    int64_t sequence;
    mr_status status = read_integer(name, value, INT32_MIN, INT32_MAX, &sequence);
    draft->envelope.group_sequence = (int32_t)sequence;
    return status;
}

static mr_status read_headers(json_t *headers, struct mr_read_message *out)
{
    mr_status status = json_is_object(headers) ? MR_OK : wrong("headers", "an object");
    for (void *member = json_object_iter(headers); member && status == MR_OK;
         member = json_object_iter_next(headers, member))
        status = read_header(json_object_iter_key(member), json_object_iter_value(member), out);
    return status;
}

static mr_status read_trait(const char *name, const json_t *value, enum mr_trait trait,
                            struct mr_envelope *envelope)
{
    envelope->traits =
        (uint8_t)(json_is_true(value) ? envelope->traits | trait : envelope->traits & ~trait);
    return json_is_boolean(value) ? MR_OK : wrong(name, "true or false");
}

/* The members of a message. Those up to SIZE say where it was, and are not part of it. */
enum member {
    KEY,
    STATE,
    DESTINATION,
    DELIVERY_COUNT,
    SIZE,
    ID,
    TIMESTAMP,
    PERSISTENT,
    PRIORITY,
    DUE,
    SCHEDULED,
    DELAY,
    HEADERS,
    PROPERTIES,
    PROPERTY_TYPES,
    DEAD_LETTER,
    FORMAT,
    COMPRESSED,
    NATIVE,
    TRUNCATED,
    BODY,
    BODY_BASE64,
    MEMBERS
};

static const char *const member_names[MEMBERS] = {
    "key",          "state",      "destination",   "deliveryCount", "size",      "id",
    "timestamp",    "persistent", "priority",      "due",           "scheduled", "delay",
    "headers",      "properties", "propertyTypes", "deadLetter",    "format",    "compressed",
    "nativeBase64", "truncated",  "body",          "bodyBase64"};

static mr_status read_member(enum member member, json_t *const *all, struct mr_read_message *out)
{
    const char *name = member_names[member];
    json_t *value = all[member];
    struct mr_text *fields = out->outgoing.draft.fields;
    struct mr_envelope *envelope = &out->outgoing.draft.envelope;
    int64_t number;
    mr_status status;
    switch (member) {
    case ID:
        status = read_text(name, value, &out->storage[MR_FIELD_ID], &fields[MR_FIELD_ID]);
        return status == MR_OK && !fields[MR_FIELD_ID].size ? wrong(name, "left out, not empty")
                                                            : status;
    case TIMESTAMP:
        return read_integer(name, value, INT64_MIN, INT64_MAX, &envelope->timestamp);
    case PERSISTENT:
        return read_trait(name, value, MR_TRAIT_PERSISTENT, envelope);
    case PRIORITY:
        status = read_integer(name, value, 0, MR_MAX_PRIORITY, &number);
        envelope->priority = (uint8_t)number;
        return status;
    case DUE: /* the wait for a retry belongs to the queue where the message failed */
        return json_is_false(all[SCHEDULED])
                   ? MR_OK
                   : read_integer(name, value, 1, mr_wall_ms() + MOST_DELAY, &out->outgoing.due);
    case SCHEDULED:
        return json_is_boolean(value) ? MR_OK : wrong(name, "true or false");
    case DELAY:
        status = all[DUE] ? wrong(name, "left out if due is given")
                          : read_integer(name, value, 0, MOST_DELAY, &number);
        out->outgoing.due = status == MR_OK && number > 0 ? mr_wall_ms() + number : 0;
        return status;
    case HEADERS:
        return read_headers(value, out);
    case PROPERTIES:
        return read_properties(value, all[PROPERTY_TYPES], out);
    case PROPERTY_TYPES:
        return json_is_object(value) ? MR_OK : wrong(name, "an object");
    case DEAD_LETTER: /* its content repeats the headers and properties */
        envelope->traits |= MR_TRAIT_DEAD_LETTER;
        return json_is_object(value) ? MR_OK : wrong(name, "an object");
    case FORMAT:
        number = index_of(json_string_value(value), mr_body_format_names, MR_FORMAT_OBJECT + 1);
        envelope->format = (uint8_t)number;
        return number < 0 ? wrong(name, "text, bytes, none, map, stream or object") : MR_OK;
    case COMPRESSED:
        return read_trait(name, value, MR_TRAIT_COMPRESSED, envelope);
    case NATIVE:
        return read_base64(name, value, &out->storage[MR_FIELD_NATIVE], &fields[MR_FIELD_NATIVE]);
    case TRUNCATED:
        return json_is_false(value)
                   ? MR_OK
                   : mr_fail(MR_EINVAL, "the body is truncated: use an export, not a listing");
    default:
        return MR_OK;
    }
}

static mr_status read_body(json_t *const *all, struct mr_text large, struct mr_read_message *out)
{
    enum member member = all[BODY] ? BODY : BODY_BASE64;
    struct mr_text *body = &out->outgoing.draft.fields[MR_FIELD_BODY];
    *body = large.data ? large : mr_json_text_of(all[member]);
    if (member == BODY_BASE64)
        return decode_base64(member_names[member], *body, &out->storage[MR_FIELD_BODY], body);
    return body->data || json_is_null(all[BODY]) ? MR_OK : wrong(member_names[member], "a string");
}

static mr_status check_body(const struct mr_draft *draft)
{
    uint8_t format = draft->envelope.format;
    if ((draft->envelope.traits & MR_TRAIT_COMPRESSED) && format < MR_FORMAT_MAP)
        return mr_fail(MR_EINVAL, "only a map, a stream or an object can be compressed");
    if (format == MR_FORMAT_NONE && draft->fields[MR_FIELD_BODY].size)
        return mr_fail(MR_EINVAL, "a message of the format none has no body");
    return MR_OK;
}

mr_status mr_message_from_json(json_t *object, struct mr_text large_body, bool persistent,
                               struct mr_read_message *out)
{
    json_t *all[MEMBERS] = {0};
    if (!json_is_object(object))
        return wrong("a message", "a JSON object");
    for (void *each = json_object_iter(object); each; each = json_object_iter_next(object, each)) {
        const char *name = json_object_iter_key(each);
        int member = index_of(name, member_names, MEMBERS);
        if (member < 0)
            return mr_fail(MR_EINVAL, "a message has no member %.100s", name);
        all[member] = json_object_iter_value(each);
    }
    if (!all[BODY] == !all[BODY_BASE64])
        return mr_fail(MR_EINVAL, "a message has either a body or a bodyBase64");

    out->outgoing.draft.envelope =
        (struct mr_envelope){.priority = MR_DEFAULT_PRIORITY,
                             .format = all[BODY] ? MR_FORMAT_TEXT : MR_FORMAT_BYTES,
                             .traits = persistent ? MR_TRAIT_PERSISTENT : 0};
    mr_status status = MR_OK;
    for (int member = 0; status == MR_OK && member < MEMBERS; member++)
        status = all[member] ? read_member((enum member)member, all, out) : MR_OK;
    if (status == MR_OK)
        status = read_body(all, large_body, out);
    return status == MR_OK ? check_body(&out->outgoing.draft) : status;
}

void mr_read_message_free(struct mr_read_message *message)
{
    for (int field = 0; field < MR_FIELD_COUNT; field++)
        mr_buffer_free(&message->storage[field]);
}
