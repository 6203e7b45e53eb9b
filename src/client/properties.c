/* A message's properties, kept in the packed form that is sent, so that a send only copies them. */
#include <strings.h>

#include "base/error.h"
#include "client/message.h"
#include "message/property.h"

/* Removes the property of that name from the first `size` bytes. */
static void remove_earlier(struct mr_buffer *packed, size_t size, struct mr_text name)
{
    struct mr_text rest = {packed->data, size};
    struct mr_property property;
    for (size_t start = 0; mr_property_next(&rest, &property); start = size - rest.size) {
        if (mr_text_equal(property.name, name)) {
            size_t end = size - rest.size;
            memmove(packed->data + start, packed->data + end, packed->size - end);
            packed->size -= end - start;
            return;
        }
    }
}

/*
 * Appends to a larger copy, and frees the old bytes only then: the property's texts may lie there.
 */
static bool append_to_copy(struct mr_composition *composition, const struct mr_property *property)
{
    const struct mr_buffer *packed = &composition->fields[MR_FIELD_PROPERTIES];
    struct mr_buffer larger = {0};
    if (!mr_buffer_reserve(&larger, 2 * packed->capacity) ||
        !mr_buffer_append(&larger, packed->data, packed->size) ||
        !mr_property_append(&larger, property)) {
        mr_buffer_free(&larger);
        return false;
    }
    mr_composition_clear(composition, MR_FIELD_PROPERTIES);
    composition->fields[MR_FIELD_PROPERTIES] = larger;
    return true;
}

static mr_status set(mr_message *message, const struct mr_property *property)
{
    mr_status status = mr_message_check_writable(message);
    if (status != MR_OK)
        return status;
    if (property->name.size == 0 || property->name.size > UINT16_MAX ||
        !mr_text_is_utf8(property->name))
        return mr_fail(MR_EINVAL, "a property's name must be 1 to %d bytes of UTF-8", UINT16_MAX);

    struct mr_composition *composition = message->composition;
    struct mr_buffer *packed = &composition->fields[MR_FIELD_PROPERTIES];
    if (!packed->data)
        *packed = (struct mr_buffer){composition->properties_room, .capacity = MR_COMPOSITION_ROOM};
    size_t earlier = packed->size;
    bool fits = mr_property_size(property) <= packed->capacity - earlier;
    if (!(fits ? mr_property_append(packed, property) : append_to_copy(composition, property))) {
        if (earlier == 0) /* the field stays absent */
            mr_composition_clear(composition, MR_FIELD_PROPERTIES);
        return mr_out_of_memory();
    }

    struct mr_text name_as_packed = {packed->data + earlier + MR_PROPERTY_HEAD_SIZE,
                                     property->name.size};
    remove_earlier(packed, earlier, name_as_packed);
    return MR_OK;
}

mr_status mr_message_set_string(mr_message *message, const char *name, const char *value)
{
    struct mr_text text = mr_text_of(value);
    if (!value || !mr_text_is_utf8(text))
        return mr_fail(MR_EINVAL, "a string property must be UTF-8");
    return set(message, &(struct mr_property){mr_text_of(name), {MR_VALUE_STRING, .text = text}});
}

/* JMS reads an int as a long but not the reverse, so the narrower type serves more readers. */
mr_status mr_message_set_int(mr_message *message, const char *name, int64_t value)
{
    enum mr_value_type type =
        value >= INT32_MIN && value <= INT32_MAX ? MR_VALUE_INT : MR_VALUE_LONG;
    return set(message, &(struct mr_property){mr_text_of(name), {type, .integer = value}});
}

mr_status mr_message_set_double(mr_message *message, const char *name, double value)
{
    return set(message, &(struct mr_property){mr_text_of(name), {MR_VALUE_DOUBLE, .real = value}});
}

mr_status mr_message_set_bool(mr_message *message, const char *name, bool value)
{
    return set(message, &(struct mr_property){mr_text_of(name), {MR_VALUE_BOOL, .integer = value}});
}

mr_status mr_message_set_delay(mr_message *message, int64_t milliseconds)
{
    if (milliseconds < 0)
        return mr_fail(MR_EINVAL, "a delay cannot be negative");
    return mr_message_set_int(message, "AMQ_SCHEDULED_DELAY", milliseconds);
}

mr_status mr_message_set_repeat(mr_message *message, int64_t period_ms, int32_t repeat)
{
    if (period_ms < 0 || repeat < 0)
        return mr_fail(MR_EINVAL, "a period and a number of repeats cannot be negative");
    mr_status status = mr_message_set_int(message, "AMQ_SCHEDULED_PERIOD", period_ms);
    return status == MR_OK ? mr_message_set_int(message, "AMQ_SCHEDULED_REPEAT", repeat) : status;
}

static mr_status find(const mr_message *message, const char *name, const void *out,
                      struct mr_value *value)
{
    if (!message || !name || !out)
        return mr_fail(MR_EINVAL, "reading a property needs a message, a name and a place for it");
    struct mr_text packed = mr_message_field(message, MR_FIELD_PROPERTIES);
    if (!mr_property_find(packed, mr_text_of(name), value) || value->type == MR_VALUE_NULL)
        return mr_fail(MR_ENOTFOUND, "the message has no property %s", name);
    return MR_OK;
}

static bool is_text(const struct mr_value *value)
{
    return value->type == MR_VALUE_STRING || value->type == MR_VALUE_UNTYPED;
}

static mr_status wrong_type(const char *name, const char *wanted)
{
    return mr_fail(MR_EINVAL, "the property %s is not %s", name, wanted);
}

mr_status mr_message_get_string(const mr_message *message, const char *name, const char **out)
{
    struct mr_value value;
    mr_status status = find(message, name, out, &value);
    if (status != MR_OK)
        return status;
    if (!is_text(&value))
        return wrong_type(name, "a string");
    *out = value.text.data;
    return MR_OK;
}

mr_status mr_message_get_int(const mr_message *message, const char *name, int64_t *out)
{
    struct mr_value value;
    mr_status status = find(message, name, out, &value);
    if (status == MR_OK && !mr_value_to_int(&value, out))
        return wrong_type(name, "a whole number");
    return status;
}

mr_status mr_message_get_double(const mr_message *message, const char *name, double *out)
{
    struct mr_value value;
    mr_status status = find(message, name, out, &value);
    if (status != MR_OK)
        return status;

    int64_t whole;
    if (value.type == MR_VALUE_FLOAT || value.type == MR_VALUE_DOUBLE)
        *out = value.real;
    else if (mr_value_to_int(&value, &whole))
        *out = (double)whole;
    else if (!is_text(&value) || !mr_text_to_real(value.text, out))
        return wrong_type(name, "a number");
    return MR_OK;
}

mr_status mr_message_get_bool(const mr_message *message, const char *name, bool *out)
{
    struct mr_value value;
    mr_status status = find(message, name, out, &value);
    if (status != MR_OK)
        return status;

    if (value.type == MR_VALUE_BOOL)
        *out = value.integer != 0;
    else if (is_text(&value) && strcasecmp(value.text.data, "true") == 0)
        *out = true;
    else if (is_text(&value) && strcasecmp(value.text.data, "false") == 0)
        *out = false;
    else
        return wrong_type(name, "true or false");
    return MR_OK;
}

const char *mr_message_next_property(const mr_message *message, size_t *cursor)
{
    struct mr_text packed = mr_message_field(message, MR_FIELD_PROPERTIES);
    if (*cursor >= packed.size)
        return NULL;
    struct mr_text rest = mr_text_after(packed, *cursor);
    struct mr_property property;
    if (!mr_property_next(&rest, &property))
        return NULL;
    *cursor = packed.size - rest.size;
    return property.name.data;
}
