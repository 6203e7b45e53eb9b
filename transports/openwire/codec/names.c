#include "openwire/codec/names.h"

#include "message/name.h"

/* The ids that the broker makes read as those of this producer. */
#define BROKER_CONNECTION "ID:mr"

/* In the order of their types, from MR_OW_QUEUE. */
static const struct kind {
    const char *qualifier; /* marks a part of a composite that differs in type from the whole */
    enum mr_scope scope;
    bool topic;
} kinds[] = {
    {"queue://", MR_SCOPE_PUBLIC, false},
    {"topic://", MR_SCOPE_PUBLIC, true},
    {"temp-queue://", MR_SCOPE_REMOTE_TEMPORARY, false},
    {"temp-topic://", MR_SCOPE_REMOTE_TEMPORARY, true},
};

static void append(struct mr_buffer *to, struct mr_text text)
{
    mr_buffer_append(to, text.data, text.size);
}

/* As Java's String.trim. */
static struct mr_text trim(struct mr_text text)
{
    while (text.size > 0 && (uint8_t)text.data[0] <= ' ')
        text = mr_text_after(text, 1);
    while (text.size > 0 && (uint8_t)text.data[text.size - 1] <= ' ')
        text.size--;
    return text;
}

static const struct kind *take_qualifier(struct mr_text *part, const struct kind *otherwise)
{
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        struct mr_text qualifier = mr_text_of(kinds[i].qualifier);
        if (mr_text_starts(*part, qualifier)) {
            *part = mr_text_after(*part, qualifier.size);
            return &kinds[i];
        }
    }
    return otherwise;
}

struct mr_text mr_ow_destination_import(const struct mr_ow_destination *destination,
                                        struct mr_buffer *scratch)
{
    if (!destination->name.data)
        return (struct mr_text){0};

    scratch->size = 0;
    for (struct mr_text rest = destination->name, part; mr_text_split(&rest, ',', &part);) {
        const struct kind *kind = &kinds[destination->type - MR_OW_QUEUE];
        if (part.size < destination->name.size) {
            part = trim(part);
            kind = take_qualifier(&part, kind);
        }
        if (scratch->size > 0)
            append(scratch, MR_TEXT(","));
        append(scratch, mr_name_prefix(kind->scope, kind->topic));
        append(scratch, part);
    }
    if (mr_buffer_append(scratch, "", 1))
        scratch->size--;
    return mr_buffer_text(scratch);
}

/*
 * The Java client drops its connection on reading a blank name, or one with bad options after a
 * question mark. Another protocol's reply-to may be either.
 */
static struct mr_ow_destination export_part(struct mr_text part)
{
    struct mr_name name;
    if (!mr_name_split(part, &name))
        name = (struct mr_name){.path = part};
    const char *options = memchr(name.path.data, '?', name.path.size);
    if (options)
        name.path.size = (size_t)(options - name.path.data);
    if (trim(name.path).size == 0)
        return (struct mr_ow_destination){0};

    int type = name.scope == MR_SCOPE_PUBLIC ? MR_OW_QUEUE : MR_OW_TEMP_QUEUE;
    return (struct mr_ow_destination){(uint8_t)(type + name.topic), name.path};
}

struct mr_ow_destination mr_ow_destination_export(struct mr_text name, struct mr_buffer *scratch)
{
    if (!name.data)
        return (struct mr_ow_destination){0};
    if (!memchr(name.data, ',', name.size))
        return export_part(name);

    uint8_t type = MR_OW_NONE;
    scratch->size = 0;
    for (struct mr_text text; mr_text_split(&name, ',', &text);) {
        struct mr_ow_destination part = export_part(trim(text));
        if (!part.type)
            continue;
        if (type)
            append(scratch, MR_TEXT(","));
        else
            type = part.type;
        if (part.type != type || memmem(part.name.data, part.name.size, "://", 3))
            append(scratch, mr_text_of(kinds[part.type - MR_OW_QUEUE].qualifier));
        append(scratch, part.name);
    }
    return (struct mr_ow_destination){type, mr_buffer_text(scratch)};
}

struct mr_text mr_ow_message_id_key(const struct mr_ow_message_id *id, struct mr_buffer *scratch)
{
    const int64_t numbers[] = {id->producer.session, id->producer.value, id->sequence};
    char text[3 * (1 + MR_DECIMAL_SIZE)], *end = text;
    for (size_t i = 0; i < 3; i++) {
        *end++ = ':';
        end = mr_write_decimal(end, (uint64_t)numbers[i]);
    }
    scratch->size = 0;
    append(scratch, id->producer.name);
    mr_buffer_append(scratch, text, (size_t)(end - text));
    return mr_buffer_text(scratch);
}

static struct mr_text text_of_id(const struct mr_ow_message_id *id, struct mr_buffer *scratch)
{
    return id->text.data ? id->text : mr_ow_message_id_key(id, scratch);
}

struct mr_text mr_ow_message_id_import(const struct mr_ow_message_id *id, struct mr_buffer *text,
                                       struct mr_buffer *room, struct mr_text *native)
{
    if (!id->producer.name.data)
        return (struct mr_text){0};
    if (id->text.data || (id->producer.session | id->producer.value | id->sequence) < 0) {
        room->size = 0;
        mr_ow_encode_message_id(id, room);
        *native = mr_buffer_text(room);
    }
    return text_of_id(id, text);
}

/* Takes ":N" off the end, if N is spelt as mr_ow_message_id_key would spell it. */
static bool take_number(struct mr_text *text, int64_t *number)
{
    const char *colon = memrchr(text->data, ':', text->size);
    if (!colon)
        return false;
    struct mr_text digits = mr_text_after(*text, (size_t)(colon - text->data) + 1);
    text->size -= digits.size + 1;
    return mr_text_to_int(digits, number) && (digits.size == 1 || digits.data[0] > '0');
}

static bool parse_id(struct mr_text text, struct mr_ow_message_id *id)
{
    *id = (struct mr_ow_message_id){MR_OW_MESSAGE_ID, .producer = {MR_OW_PRODUCER_ID, text}};
    return take_number(&id->producer.name, &id->sequence) &&
           take_number(&id->producer.name, &id->producer.value) &&
           take_number(&id->producer.name, &id->producer.session);
}

/*
 * A failover client steps through all the numbers between one producer's ids, and the broker's jump
 * by a million for each millisecond between two starts. So the high bits count as the producer.
 */
static struct mr_ow_message_id broker_made_id(struct mr_text text, uint64_t sequence)
{
    enum {
        LOW_BITS = 20
    };
    return (struct mr_ow_message_id){.type = MR_OW_MESSAGE_ID,
                                     .text = text,
                                     .producer = {MR_OW_PRODUCER_ID, MR_TEXT(BROKER_CONNECTION),
                                                  .session = 1,
                                                  .value = 1 + (int64_t)(sequence >> LOW_BITS)},
                                     .sequence = (int64_t)(sequence & ((1 << LOW_BITS) - 1))};
}

struct mr_ow_message_id mr_ow_message_id_export(const struct mr_payload *payload,
                                                struct mr_text native, struct mr_buffer *key,
                                                struct mr_buffer *strings)
{
    struct mr_ow_message_id id;
    struct mr_text text = mr_payload_field(payload, MR_FIELD_ID);
    /*
     * Several dead letters can have one origin, and a failover client drops a producer and sequence
     * that it has seen. So a dead letter keeps only the text of its id.
     */
    if (text.data && !mr_payload_is(payload, MR_TRAIT_DEAD_LETTER)) {
        /* A scheduled message has a new id, and the native field of the old one. */
        if (native.size > 0 && mr_ow_decode_message_id(native, strings, &id) == MR_OK) {
            struct mr_text sent = text_of_id(&id, key);
            if (sent.data && mr_text_equal(sent, text))
                return id;
        }
        if (parse_id(text, &id))
            return mr_text_starts(text, MR_TEXT(MR_ID_PREFIX))
                       ? broker_made_id(text, (uint64_t)id.sequence)
                       : id;
    }
    strings->size = 0;
    char *room = text.data ? NULL : mr_buffer_reserve(strings, MR_ID_SIZE);
    return broker_made_id(room ? mr_payload_id(payload, room) : text, payload->sequence);
}

struct mr_text mr_ow_exported_id_key(const struct mr_ow_message_id *id,
                                     const struct mr_payload *payload, struct mr_buffer *scratch)
{
    struct mr_text text = mr_payload_field(payload, MR_FIELD_ID);
    bool was_read_from_text = id->producer.name.data == text.data;
    return was_read_from_text ? text : mr_ow_message_id_key(id, scratch);
}
