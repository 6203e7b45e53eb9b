#include "message/property.h"

static char *put_terminated(char *to, struct mr_text text)
{
    if (text.size)
        memcpy(to, text.data, text.size);
    to[text.size] = '\0';
    return to + text.size + 1;
}

bool mr_property_append(struct mr_buffer *packed, const struct mr_property *property)
{
    const struct mr_value *value = &property->value;
    char number[MR_PROPERTY_NUMBER_SIZE];
    struct mr_text bytes = {0};
    if (mr_value_is_number(value->type)) {
        mr_put_little(&(char *){number}, (uint64_t)value->integer, MR_PROPERTY_NUMBER_SIZE);
        bytes = (struct mr_text){number, MR_PROPERTY_NUMBER_SIZE};
    } else if (value->type != MR_VALUE_NULL) {
        bytes = value->text;
    }
    if (property->name.size > UINT16_MAX || bytes.size > INT32_MAX)
        return false;

    size_t size = mr_property_size(property);
    char *at = mr_buffer_reserve(packed, size);
    if (!at)
        return false;
    mr_put_little(&at, value->type, 1);
    mr_put_little(&at, property->name.size, 2);
    mr_put_little(&at, bytes.size, 4);
    put_terminated(put_terminated(at, property->name), bytes);
    packed->size += size;
    return true;
}

bool mr_property_find(struct mr_text packed, struct mr_text name, struct mr_value *out)
{
    struct mr_property property;
    while (mr_property_next(&packed, &property)) {
        if (mr_text_equal(property.name, name)) {
            *out = property.value;
            return true;
        }
    }
    return false;
}

/* Half of a surrogate pair is no character, and becomes the replacement character. */
static char *write_utf16_unit(char *to, unsigned unit)
{
    if (unit >= 0xD800 && unit <= 0xDFFF)
        unit = 0xFFFD;
    if (unit < 0x80) {
        *to++ = (char)unit;
        return to;
    }
    if (unit < 0x800) {
        *to++ = (char)(0xC0 | unit >> 6);
    } else {
        *to++ = (char)(0xE0 | unit >> 12);
        *to++ = (char)(0x80 | (unit >> 6 & 0x3F));
    }
    *to++ = (char)(0x80 | (unit & 0x3F));
    return to;
}

static char *write_integer(char *to, int64_t integer)
{
    if (integer >= 0)
        return mr_write_decimal(to, (uint64_t)integer);
    *to = '-';
    return mr_write_decimal(to + 1, -(uint64_t)integer);
}

struct mr_text mr_value_text(const struct mr_value *value, char scratch[MR_VALUE_TEXT_SIZE])
{
    _Static_assert((int)MR_VALUE_TEXT_SIZE >= (int)MR_REAL_SIZE, "a real number must fit");

    char *end;
    switch (value->type) {
    case MR_VALUE_STRING:
    case MR_VALUE_UNTYPED:
        return value->text;
    case MR_VALUE_BOOL:
        return value->integer ? MR_TEXT("true") : MR_TEXT("false");
    case MR_VALUE_CHAR:
        end = write_utf16_unit(scratch, (uint16_t)value->integer);
        break;
    case MR_VALUE_BYTE:
    case MR_VALUE_SHORT:
    case MR_VALUE_INT:
    case MR_VALUE_LONG:
        end = write_integer(scratch, value->integer);
        break;
    case MR_VALUE_FLOAT:
    case MR_VALUE_DOUBLE:
        end = mr_write_real(scratch, value->real, value->type == MR_VALUE_FLOAT);
        break;
    default:
        return (struct mr_text){0};
    }
    *end = '\0';
    return (struct mr_text){scratch, (size_t)(end - scratch)};
}

bool mr_value_to_int(const struct mr_value *value, int64_t *out)
{
    switch (value->type) {
    case MR_VALUE_BYTE:
    case MR_VALUE_SHORT:
    case MR_VALUE_INT:
    case MR_VALUE_LONG:
        *out = value->integer;
        return true;
    case MR_VALUE_STRING:
    case MR_VALUE_UNTYPED:
        return mr_text_to_int(value->text, out);
    default:
        return false;
    }
}
