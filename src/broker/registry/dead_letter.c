/* Making a dead letter: a copy of a message that says where and why it failed. */
#include "base/pattern.h"
#include "broker/registry/registration.h"
#include "message/property.h"

#define CAUSE_PROPERTY  MR_TEXT("dlqDeliveryFailureCause")
#define EXPIRY_PROPERTY MR_TEXT("originalExpiration")

/* These say which of a topic's subscribers a message failed at, so that it can go back there. */
#define CLIENT_ID_PROPERTY  MR_TEXT("dlqClientId")
#define DURABLE_PROPERTY    MR_TEXT("dlqDurableName")
#define SUBSCRIBER_PROPERTY MR_TEXT("dlqSubscriber")

static const char *string_property(struct mr_text packed, struct mr_text name)
{
    struct mr_value value;
    return mr_property_find(packed, name, &value) && value.type >= MR_VALUE_STRING ? value.text.data
                                                                                   : NULL;
}

bool mr_dead_letter_read(const struct mr_payload *payload, struct mr_dead_letter *out)
{
    if (!mr_payload_is(payload, MR_TRAIT_DEAD_LETTER))
        return false;
    struct mr_text packed = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    struct mr_value number;
    bool has_number =
        mr_property_find(packed, SUBSCRIBER_PROPERTY, &number) && number.type == MR_VALUE_LONG;
    *out = (struct mr_dead_letter){
        .origin = mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION),
        .cause = string_property(packed, CAUSE_PROPERTY),
        .client_id = string_property(packed, CLIENT_ID_PROPERTY),
        .durable_name = string_property(packed, DURABLE_PROPERTY),
        .subscriber = has_number ? (uint64_t)number.integer : 0,
    };
    return true;
}

static void pack_string(struct mr_buffer *packed, struct mr_text name, const char *value)
{
    mr_property_append(packed,
                       &(struct mr_property){name, {MR_VALUE_STRING, .text = mr_text_of(value)}});
}

static void pack_long(struct mr_buffer *packed, struct mr_text name, int64_t value)
{
    mr_property_append(packed, &(struct mr_property){name, {MR_VALUE_LONG, .integer = value}});
}

void mr_dead_letter_own_properties(struct mr_buffer *packed, const struct mr_payload *payload)
{
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!mr_text_equal(property.name, CAUSE_PROPERTY) &&
            !mr_text_equal(property.name, EXPIRY_PROPERTY) &&
            !mr_text_equal(property.name, CLIENT_ID_PROPERTY) &&
            !mr_text_equal(property.name, DURABLE_PROPERTY) &&
            !mr_text_equal(property.name, SUBSCRIBER_PROPERTY))
            mr_property_append(packed, &property);
}

static void pack_properties(struct mr_buffer *packed, const struct mr_payload *payload,
                            const struct mr_destination *from, const char *cause)
{
    const struct mr_definition *definition = mr_destination_definition(from);
    mr_dead_letter_own_properties(packed, payload);
    pack_string(packed, CAUSE_PROPERTY, cause);
    pack_long(packed, EXPIRY_PROPERTY, payload->envelope.expires);
    if (definition->kind == MR_KIND_DURABLE) {
        pack_string(packed, CLIENT_ID_PROPERTY, definition->stored.client_id);
        pack_string(packed, DURABLE_PROPERTY, definition->stored.durable_name);
    } else if (definition->kind == MR_KIND_SUBSCRIBER) {
        pack_long(packed, SUBSCRIBER_PROPERTY, (int64_t)mr_destination_number(from));
    }
}

static struct mr_text origin_of(const struct mr_destination *from, const struct mr_payload *payload)
{
    return mr_destination_definition(from)->kind == MR_KIND_QUEUE
               ? mr_destination_name(from)
               : mr_payload_field(payload, MR_FIELD_DESTINATION);
}

static struct mr_payload *make_dead_letter(const struct mr_destination *from,
                                           struct mr_payload *payload, struct mr_text queue,
                                           const char *cause)
{
    struct mr_buffer properties = {0};
    pack_properties(&properties, payload, from, cause);

    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(payload, id);
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = origin_of(from, payload);
    draft.fields[MR_FIELD_DESTINATION] = queue;
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    draft.envelope.expires = 0;
    draft.envelope.traits |= MR_TRAIT_DEAD_LETTER;

    struct mr_payload *letter = NULL;
    if (!properties.failed && mr_payload_derive(&draft, payload, &letter) != MR_OK)
        letter = NULL;
    mr_buffer_free(&properties);
    return letter;
}

/*
 * A queue that collects from many virtual topics has a wildcard, so its message's topic stands in.
 */
static bool fill_in_name(struct mr_buffer *name, const char *setting,
                         const struct mr_destination *from, const struct mr_payload *payload)
{
    const char *star = strchr(setting, '*');
    struct mr_name origin = {0};
    if (!star)
        return mr_buffer_printf(name, "%s", setting);
    mr_name_split(origin_of(from, payload), &origin);
    if (mr_pattern_has_wildcard(origin.path))
        mr_name_split(mr_payload_field(payload, MR_FIELD_DESTINATION), &origin);
    return mr_buffer_printf(name, "%.*s%.*s%s", (int)(star - setting), setting,
                            (int)origin.path.size, origin.path.data, star + 1);
}

/* The dead-letter queue, pinned; or NULL if that is `destination` itself or cannot be had. */
static struct mr_destination *dead_letter_queue_of(struct mr_update *update, const char *setting,
                                                   const struct mr_destination *destination,
                                                   const struct mr_payload *payload)
{
    struct mr_registry *registry = update->shared->registry;
    /* Clients choose how many queues a * makes, so maxDestinations applies to those. */
    enum mr_registry_bound bound = strchr(setting, '*') ? MR_WITHIN_LIMIT : MR_BEYOND_LIMIT;
    struct mr_registration *found;
    struct mr_buffer text = {0};
    struct mr_name name;
    bool named = fill_in_name(&text, setting, destination, payload) &&
                 mr_name_split(mr_buffer_text(&text), &name);

    pthread_mutex_lock(&registry->lock);
    mr_status status = named ? mr_registry_open_locked(registry, &name, bound, &found) : MR_ENOMEM;
    update->fell_short |= status == MR_ENOMEM;
    struct mr_destination *queue =
        status == MR_OK && found->destination != destination ? found->destination : NULL;
    if (queue)
        mr_destination_pin(queue);
    pthread_mutex_unlock(&registry->lock);
    mr_buffer_free(&text);
    return queue;
}

bool mr_dead_letter_add(struct mr_update *update, struct mr_destination *destination,
                        const struct mr_entry *entry, const char *cause)
{
    struct mr_payload *payload = entry->row.payload;
    struct mr_destination_options options;
    mr_registry_options(update->shared->registry, mr_destination_name(destination), &options);
    /* An advisory was made for its watcher's rights, which a reader of dead letters may lack. */
    if (options.retry.discard == MR_DISCARD_ALL ||
        (payload && mr_is_advisory_topic(mr_payload_field(payload, MR_FIELD_DESTINATION))))
        return true;
    struct mr_destination *queue =
        !payload || mr_payload_is(payload, MR_TRAIT_DEAD_LETTER)
            ? NULL
            : dead_letter_queue_of(update, options.retry.dead_letter_queue, destination, payload);
    if (!queue)
        return false;
    if (!mr_capacity_for_dead_letter(queue, destination, payload)) {
        mr_destination_unpin(queue);
        return false;
    }
    struct mr_payload *letter = make_dead_letter(destination, payload, mr_destination_name(queue),
                                                 cause ? cause : "its consumer rejected it");
    if (letter)
        mr_memory_adopt(&update->shared->memory, &letter, 1);
    bool placed = letter && mr_route(update, queue, &letter, 1, 0) == MR_OK;
    mr_destination_unpin(queue);
    update->fell_short |= !placed;
    return placed;
}
