/*
 * A delivered message reads straight from the shared payload. One that is being composed keeps each
 * field apart, and becomes a payload at every send, since the broker stamps and owns what it is
 * given.
 */
#include "client/message.h"

#include <stdlib.h>

#include "client/consumer.h"

struct composed_message {
    mr_message handle;
    struct mr_composition composition;
};

static const enum mr_field writable_headers[] = {
    [MR_HEADER_CORRELATION_ID] = MR_FIELD_CORRELATION_ID,
    [MR_HEADER_REPLY_TO] = MR_FIELD_REPLY_TO,
    [MR_HEADER_TYPE] = MR_FIELD_TYPE,
    [MR_HEADER_GROUP_ID] = MR_FIELD_GROUP_ID,
};

static bool is_writable_header(mr_header header)
{
    return (size_t)header < sizeof writable_headers / sizeof *writable_headers;
}

static const struct mr_envelope *envelope_of(const mr_message *message)
{
    return message->composition ? &message->composition->envelope
                                : &message->pending.delivery.payload->envelope;
}

inline struct mr_text mr_message_field(const mr_message *message, enum mr_field field)
{
    const struct mr_composition *composition = message->composition;
    if (!composition)
        return mr_payload_field(message->pending.delivery.payload, field);
    if (field == MR_FIELD_BODY && composition->body)
        return composition->body->bytes;
    return mr_buffer_text(&composition->fields[field]);
}

inline void mr_composition_clear(struct mr_composition *composition, enum mr_field field)
{
    char *old = composition->fields[field].data;
    if (old && old != composition->body_room && old != composition->properties_room)
        free(old);
    composition->fields[field] = (struct mr_buffer){0};
}

/* Whether a field of that size can lie in the composition itself. */
static bool has_room_for(enum mr_field field, size_t size)
{
    return size < MR_COMPOSITION_ROOM && (field == MR_FIELD_BODY || field == MR_FIELD_PROPERTIES);
}

/* Takes the reference. NULL stands for a body that there was no memory for. */
static mr_status set_shared_body(mr_message *message, struct mr_body *body)
{
    if (!body)
        return mr_out_of_memory();
    mr_composition_clear(message->composition, MR_FIELD_BODY);
    mr_body_release(message->composition->body);
    message->composition->body = body;
    return MR_OK;
}

#define too_large() mr_fail(MR_EINVAL, "a message cannot hold 4 GiB or more")

/* The value may lie in the field itself. */
static mr_status set_field(mr_message *message, enum mr_field field, struct mr_text value)
{
    if (value.size >= UINT32_MAX)
        return too_large();
    if (field == MR_FIELD_BODY && value.size >= MR_SHARED_BODY_SIZE)
        return set_shared_body(message, mr_body_copy(value));
    char *copy = NULL;
    size_t capacity = 0;
    if (value.data) {
        bool in_room = has_room_for(field, value.size);
        char *room = field == MR_FIELD_BODY ? message->composition->body_room
                                            : message->composition->properties_room;
        capacity = in_room ? MR_COMPOSITION_ROOM : value.size + 1;
        copy = in_room ? room : malloc(capacity);
        if (!copy)
            return mr_out_of_memory();
        memmove(copy, value.data, value.size);
        copy[value.size] = '\0';
    }
    mr_composition_clear(message->composition, field);
    message->composition->fields[field] =
        (struct mr_buffer){copy, copy ? value.size : 0, .capacity = capacity};
    if (field == MR_FIELD_BODY) {
        mr_body_release(message->composition->body);
        message->composition->body = NULL;
    }
    return MR_OK;
}

mr_status mr_message_check_writable(const mr_message *message)
{
    if (!message)
        return mr_fail(MR_EINVAL, "the message is NULL");
    if (!message->composition)
        return mr_fail(MR_EINVAL, "a delivered message is read-only; change an mr_message_copy");
    return MR_OK;
}

void mr_message_to_draft(const mr_message *message, struct mr_draft *out)
{
    *out = (struct mr_draft){.envelope = *envelope_of(message)};
    if (!message->composition)
        out->envelope.timestamp = 0;
    out->envelope.traits &= (uint8_t) ~(MR_TRAIT_DEAD_LETTER | MR_TRAIT_USER_ID);
    for (size_t i = 0; i < sizeof writable_headers / sizeof *writable_headers; i++)
        out->fields[writable_headers[i]] = mr_message_field(message, writable_headers[i]);
    out->fields[MR_FIELD_PROPERTIES] = mr_message_field(message, MR_FIELD_PROPERTIES);
    out->fields[MR_FIELD_BODY] = mr_message_field(message, MR_FIELD_BODY);
}

mr_status mr_message_create(mr_message **out)
{
    if (!out)
        return mr_fail(MR_EINVAL, "there is no place for the message");
    struct composed_message *made = malloc(sizeof *made);
    if (!made)
        return mr_out_of_memory();
    memset(made, 0, offsetof(struct composed_message, composition.body_room));
    made->composition.envelope.priority = MR_DEFAULT_PRIORITY;
    made->handle.composition = &made->composition;
    *out = &made->handle;
    return MR_OK;
}

mr_status mr_message_from_draft(const struct mr_draft *draft, mr_message **out)
{
    mr_message *message;
    mr_status status = mr_message_create(&message);
    if (status != MR_OK)
        return status;
    message->composition->envelope = draft->envelope;
    for (int field = 0; field < MR_FIELD_COUNT && status == MR_OK; field++)
        status = set_field(message, (enum mr_field)field, draft->fields[field]);
    if (status != MR_OK) {
        mr_message_release(message);
        return status;
    }
    *out = message;
    return MR_OK;
}

static mr_status copy_body(mr_message *copy, const mr_message *message)
{
    struct mr_payload *payload = message->pending.delivery.payload;
    if (message->composition && message->composition->body)
        return set_shared_body(copy, mr_body_retain(message->composition->body));
    if (!message->composition && mr_payload_body_is_worth_sharing(payload))
        return set_shared_body(copy, mr_payload_share_body(payload));
    return set_field(copy, MR_FIELD_BODY, mr_message_field(message, MR_FIELD_BODY));
}

mr_status mr_message_copy(const mr_message *message, mr_message **out)
{
    if (!message || !out)
        return mr_fail(MR_EINVAL, "a copy needs a message and a place for the result");
    struct mr_draft draft;
    mr_message_to_draft(message, &draft);
    draft.fields[MR_FIELD_BODY] = (struct mr_text){0};
    mr_message *copy = NULL;
    mr_status status = mr_message_from_draft(&draft, &copy);
    if (status == MR_OK)
        status = copy_body(copy, message);
    if (status != MR_OK) {
        mr_message_release(copy);
        return status;
    }
    if (message->composition)
        copy->composition->time_to_live = message->composition->time_to_live;
    *out = copy;
    return MR_OK;
}

mr_status mr_message_from_pending(const struct mr_pending_delivery *pending, mr_message **out)
{
    mr_message *message = malloc(sizeof *message);
    if (!message)
        return mr_out_of_memory();
    *message = (mr_message){.pending = *pending};
    mr_consumer_retain(pending->consumer);
    mr_delivery_retain(&pending->delivery);
    *out = message;
    return MR_OK;
}

mr_status mr_message_retain(mr_message *message, mr_message **out)
{
    if (!message || message->composition || !out)
        return mr_fail(MR_EINVAL, "only a delivered message can be retained");
    atomic_store_explicit(&message->ack_alone, true, memory_order_relaxed);
    return mr_message_from_pending(&message->pending, out);
}

void mr_message_release(mr_message *message)
{
    if (!message || message->borrowed)
        return;
    if (message->composition) {
        for (int field = 0; field < MR_FIELD_COUNT; field++)
            if (message->composition->fields[field].data)
                mr_composition_clear(message->composition, field);
        mr_body_release(message->composition->body);
    } else {
        mr_delivery_release(&message->pending.delivery);
        mr_consumer_release(message->pending.consumer);
    }
    free(message);
}

const void *mr_message_body(const mr_message *message, size_t *size)
{
    struct mr_text body = mr_message_field(message, MR_FIELD_BODY);
    if (size)
        *size = body.size;
    return body.data ? body.data : "";
}

bool mr_message_is_text(const mr_message *message)
{
    return envelope_of(message)->format == MR_FORMAT_TEXT;
}

static void set_format(mr_message *message, enum mr_body_format format)
{
    message->composition->envelope.format = (uint8_t)format;
    message->composition->envelope.traits &= (uint8_t)~MR_TRAIT_COMPRESSED;
}

static mr_status set_body(mr_message *message, struct mr_text body, enum mr_body_format format)
{
    mr_status status = mr_message_check_writable(message);
    if (status == MR_OK)
        status = set_field(message, MR_FIELD_BODY, body);
    if (status == MR_OK)
        set_format(message, format);
    return status;
}

mr_status mr_message_adopt_body(mr_message *message, void *buffer, size_t size, size_t capacity,
                                mr_free_fn *free_buffer, void *context)
{
    if (!buffer || capacity < size)
        return mr_fail(MR_EINVAL, "a body needs a buffer whose capacity is at least its size");
    if (size >= UINT32_MAX)
        return too_large();
    mr_status status = mr_message_check_writable(message);
    if (status != MR_OK)
        return status;

    struct mr_text bytes = {buffer, size};
    bool has_room_for_nul = capacity > size;
    status = set_shared_body(message, has_room_for_nul ? mr_body_adopt(bytes, free_buffer, context)
                                                       : mr_body_copy(bytes));
    if (status != MR_OK)
        return status;
    set_format(message, MR_FORMAT_BYTES);
    char *end = (char *)buffer + size;
    if (has_room_for_nul && *end != '\0') /* a constant that ends in one is not written to */
        *end = '\0';
    if (!has_room_for_nul && free_buffer)
        free_buffer(buffer, context);
    return MR_OK;
}

mr_status mr_message_set_body(mr_message *message, const void *body, size_t size)
{
    if (!body && size > 0)
        return mr_fail(MR_EINVAL, "the body is NULL, but its size is not 0");
    return set_body(message, (struct mr_text){body, size}, MR_FORMAT_BYTES);
}

mr_status mr_message_set_text(mr_message *message, const char *text)
{
    struct mr_text body = mr_text_of(text);
    if (!text || !mr_text_is_utf8(body))
        return mr_fail(MR_EINVAL, "a text body must be UTF-8");
    return set_body(message, body, MR_FORMAT_TEXT);
}

/* Few messages are asked for their id, so it is spelt out only then. */
static const char *id_of(const mr_message *message)
{
    char scratch[MR_ID_SIZE];
    struct mr_text id = mr_payload_id(message->pending.delivery.payload, scratch);
    if (id.data != scratch)
        return id.data;

    char *kept = (char *)message->id;
    mr_session *session = message->pending.consumer->session;
    pthread_mutex_lock(&session->lock);
    if (!kept[0])
        memcpy(kept, id.data, id.size + 1);
    pthread_mutex_unlock(&session->lock);
    return kept;
}

static const char *delivered_header(const mr_message *message, mr_header header)
{
    const struct mr_delivery *delivery = &message->pending.delivery;
    switch (header) {
    case MR_HEADER_ID:
        return id_of(message);
    case MR_HEADER_DESTINATION:
        return mr_delivery_destination(delivery).data;
    case MR_HEADER_ORIGINAL_DESTINATION:
        return mr_delivery_original_destination(delivery).data;
    case MR_HEADER_REPLY_TO:
        return mr_delivery_reply_to(delivery).data;
    default:
        return NULL;
    }
}

const char *mr_message_header(const mr_message *message, mr_header header)
{
    const char *value = message->composition ? NULL : delivered_header(message, header);
    if (!value && is_writable_header(header))
        value = mr_message_field(message, writable_headers[header]).data;
    return value;
}

mr_status mr_message_set_header(mr_message *message, mr_header header, const char *value)
{
    mr_status status = mr_message_check_writable(message);
    if (status != MR_OK)
        return status;
    if (!is_writable_header(header))
        return mr_fail(MR_EINVAL, "that header is read-only: it is set on delivery");

    struct mr_text text = mr_text_of(value);
    struct mr_name name;
    if (value && header == MR_HEADER_REPLY_TO)
        status = mr_name_parse(text, SIZE_MAX, &name);
    else if (!mr_text_is_utf8(text))
        status = mr_fail(MR_EINVAL, "a header must be UTF-8");
    return status == MR_OK ? set_field(message, writable_headers[header], text) : status;
}

bool mr_message_is_persistent(const mr_message *message)
{
    return envelope_of(message)->traits & MR_TRAIT_PERSISTENT;
}

static mr_status set_trait(mr_message *message, enum mr_trait trait, bool present)
{
    mr_status status = mr_message_check_writable(message);
    if (status != MR_OK)
        return status;
    uint8_t *traits = &message->composition->envelope.traits;
    *traits = (uint8_t)(present ? *traits | trait : *traits & ~trait);
    return MR_OK;
}

mr_status mr_message_set_persistent(mr_message *message, bool persistent)
{
    return set_trait(message, MR_TRAIT_PERSISTENT, persistent);
}

mr_status mr_message_set_needs_consumer(mr_message *message, bool needs_consumer)
{
    return set_trait(message, MR_TRAIT_NEEDS_CONSUMER, needs_consumer);
}

int mr_message_priority(const mr_message *message)
{
    return envelope_of(message)->priority;
}

mr_status mr_message_set_priority(mr_message *message, int priority)
{
    if (priority < 0 || priority > MR_MAX_PRIORITY)
        return mr_fail(MR_EINVAL, "a priority is from 0 to %d, not %d", MR_MAX_PRIORITY, priority);
    mr_status status = mr_message_check_writable(message);
    if (status == MR_OK)
        message->composition->envelope.priority = (uint8_t)priority;
    return status;
}

int64_t mr_message_timestamp(const mr_message *message)
{
    return envelope_of(message)->timestamp;
}

int64_t mr_message_expiration(const mr_message *message)
{
    return envelope_of(message)->expires;
}

mr_status mr_message_set_time_to_live(mr_message *message, int64_t milliseconds)
{
    if (milliseconds < 0)
        return mr_fail(MR_EINVAL, "a time to live cannot be negative");
    mr_status status = mr_message_check_writable(message);
    if (status != MR_OK)
        return status;
    message->composition->time_to_live = milliseconds;
    message->composition->envelope.expires = 0;
    return MR_OK;
}

unsigned mr_message_delivery_count(const mr_message *message)
{
    return message->pending.delivery.count;
}
