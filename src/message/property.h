/*
 * Typed properties, packed one after another so that a message is one allocation and the store can
 * keep the bytes as they are. Each is a type byte, a little-endian 16-bit name size and 32-bit
 * value size, the name and a NUL, then the value and a NUL. Numbers are 8 little-endian bytes.
 */
#ifndef MR_MESSAGE_PROPERTY_H
#define MR_MESSAGE_PROPERTY_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/text.h"
#include "message/little_endian.h"

/* These numbers are part of the store's format. */
enum mr_value_type {
    MR_VALUE_NULL,
    MR_VALUE_BOOL, /* from here to LONG: `integer` */
    MR_VALUE_BYTE,
    MR_VALUE_CHAR, /* one UTF-16 unit */
    MR_VALUE_SHORT,
    MR_VALUE_INT,
    MR_VALUE_LONG,
    MR_VALUE_FLOAT, /* this and DOUBLE: `real` */
    MR_VALUE_DOUBLE,
    MR_VALUE_STRING,  /* from here on: `text` */
    MR_VALUE_UNTYPED, /* text from a protocol without types: a selector may read it as a number */
    MR_VALUE_BYTES,
    MR_VALUE_OPAQUE /* in its sender's own encoding, and of no use to other protocols */
};

struct mr_value {
    enum mr_value_type type;
    union {
        int64_t integer;
        double real;
        struct mr_text text;
    };
};

struct mr_property {
    struct mr_text name; /* at most 65,535 bytes */
    struct mr_value value;
};

enum {
    MR_PROPERTY_HEAD_SIZE = 1 + 2 + 4,
    MR_PROPERTY_NUMBER_SIZE = 8
};

/* `integer` and `real` share their bytes, so one of them moves either kind of number. */
static inline bool mr_value_is_number(enum mr_value_type type)
{
    return type >= MR_VALUE_BOOL && type <= MR_VALUE_DOUBLE;
}

/* How many bytes the property takes when it is packed. */
static inline size_t mr_property_size(const struct mr_property *property)
{
    const struct mr_value *value = &property->value;
    size_t size = MR_PROPERTY_HEAD_SIZE + property->name.size + 2;
    if (mr_value_is_number(value->type))
        return size + MR_PROPERTY_NUMBER_SIZE;
    return value->type == MR_VALUE_NULL ? size : size + value->text.size;
}

/* False if memory ran out or the property is too large to pack. */
bool mr_property_append(struct mr_buffer *packed, const struct mr_property *property);

/*
 * Takes the next property off *packed. Its texts point into the packed bytes and end in a NUL. It
 * checks every size, since the bytes may have come from a damaged store. It is inline because most
 * callers only search for a name.
 */
static inline bool mr_property_next(struct mr_text *packed, struct mr_property *out)
{
    if (packed->size < MR_PROPERTY_HEAD_SIZE)
        return false;
    const char *name = packed->data;
    uint64_t type = mr_take_little(&name, 1);
    uint64_t name_size = mr_take_little(&name, 2);
    uint64_t value_size = mr_take_little(&name, 4);
    uint64_t size = MR_PROPERTY_HEAD_SIZE + name_size + 1 + value_size + 1;
    if (type > MR_VALUE_OPAQUE || size > packed->size)
        return false;
    const char *bytes = name + name_size + 1;
    if (name[name_size] || bytes[value_size] ||
        (mr_value_is_number(type) && value_size != MR_PROPERTY_NUMBER_SIZE))
        return false;

    out->name = (struct mr_text){name, name_size};
    out->value.type = type;
    out->value.text = (struct mr_text){bytes, value_size};
    if (mr_value_is_number(type))
        out->value.integer = (int64_t)mr_take_little(&bytes, MR_PROPERTY_NUMBER_SIZE);
    *packed = mr_text_after(*packed, size);
    return true;
}

/* Of repeated names, the first counts. */
bool mr_property_find(struct mr_text packed, struct mr_text name, struct mr_value *out);

enum {
    MR_VALUE_TEXT_SIZE = 32
};

/* The value as text, which may lie in `scratch`. Absent for a type that has no text. */
struct mr_text mr_value_text(const struct mr_value *value, char scratch[MR_VALUE_TEXT_SIZE]);

/* A whole number, or text that spells one. */
bool mr_value_to_int(const struct mr_value *value, int64_t *out);

#endif
