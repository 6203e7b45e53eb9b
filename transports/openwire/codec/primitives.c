#include "openwire/codec/primitives.h"

#include "message/property.h"

enum tag {
    TAG_NULL,
    TAG_BOOLEAN,
    TAG_BYTE,
    TAG_CHAR,
    TAG_SHORT,
    TAG_INT,
    TAG_LONG,
    TAG_DOUBLE,
    TAG_FLOAT,
    TAG_STRING,
    TAG_BYTES,
    TAG_MAP,
    TAG_LIST,
    TAG_LONG_STRING
};

/* Up to TAG_LONG, a tag is also its mr_value_type. */
_Static_assert((int)TAG_LONG == (int)MR_VALUE_LONG && (int)TAG_CHAR == (int)MR_VALUE_CHAR, "tags");

static const uint8_t integer_widths[] = {[TAG_BOOLEAN] = 1, [TAG_BYTE] = 1, [TAG_CHAR] = 2,
                                         [TAG_SHORT] = 2,   [TAG_INT] = 4,  [TAG_LONG] = 8};

union single_bits {
    float real;
    uint32_t bits;
};

union double_bits {
    double real;
    uint64_t bits;
};

static int64_t read_integer(struct mr_ow_reader *reader, enum tag tag)
{
    size_t width = integer_widths[tag];
    uint64_t number = mr_ow_read(reader, width);
    if (tag == TAG_BOOLEAN)
        return number != 0;
    uint64_t sign = tag == TAG_CHAR ? 0 : UINT64_C(1) << (8 * width - 1);
    return (int64_t)((number ^ sign) - sign);
}

/* A count of -1 stands for no map at all. */
static size_t read_count(struct mr_ow_reader *reader)
{
    int32_t count = (int32_t)mr_ow_read(reader, 4);
    return count < 0 ? 0 : (size_t)count;
}

static struct mr_value read_value(struct mr_ow_reader *reader, unsigned depth);

static void skip_collection(struct mr_ow_reader *reader, enum tag tag, unsigned depth)
{
    if (depth > MR_OW_MAX_NESTING)
        mr_ow_refuse(reader, MR_ELIMIT, "a property nests maps and lists more than %d deep",
                     MR_OW_MAX_NESTING);
    for (size_t left = read_count(reader); left > 0 && reader->status == MR_OK; left--) {
        if (tag == TAG_MAP)
            mr_ow_read_bytes(reader, mr_ow_read(reader, 2));
        read_value(reader, depth);
    }
}

static struct mr_value read_value(struct mr_ow_reader *reader, unsigned depth)
{
    struct mr_text start = reader->rest;
    enum tag tag = (enum tag)mr_ow_read(reader, 1);
    switch (tag) {
    case TAG_BOOLEAN:
    case TAG_BYTE:
    case TAG_CHAR:
    case TAG_SHORT:
    case TAG_INT:
    case TAG_LONG:
        return (struct mr_value){(enum mr_value_type)tag, .integer = read_integer(reader, tag)};
    case TAG_DOUBLE:
        return (struct mr_value){MR_VALUE_DOUBLE,
                                 .real = (union double_bits){.bits = mr_ow_read(reader, 8)}.real};
    case TAG_FLOAT:
        return (struct mr_value){
            MR_VALUE_FLOAT,
            .real = (union single_bits){.bits = (uint32_t)mr_ow_read(reader, 4)}.real};
    case TAG_STRING:
    case TAG_LONG_STRING:
        return (struct mr_value){
            MR_VALUE_STRING,
            .text = mr_ow_read_bytes(reader, mr_ow_read(reader, tag == TAG_STRING ? 2 : 4))};
    case TAG_BYTES:
        return (struct mr_value){MR_VALUE_BYTES,
                                 .text = mr_ow_read_bytes(reader, mr_ow_read(reader, 4))};
    case TAG_MAP:
    case TAG_LIST:
        skip_collection(reader, tag, depth + 1);
        return (struct mr_value){MR_VALUE_OPAQUE,
                                 .text = {start.data, start.size - reader->rest.size}};
    case TAG_NULL:
        break;
    default:
        mr_ow_refuse(reader, MR_EPROTOCOL, "a property has the unknown type %d", (int)tag);
    }
    return (struct mr_value){.type = MR_VALUE_NULL};
}

/* Raises *encoding to that of each string value, and converts them for as long as it is MODIFIED.
 */
static mr_status read_entries(struct mr_ow_reader reader, size_t count, struct mr_buffer *packed,
                              enum mr_ow_encoding *encoding)
{
    reader.strings->size = 0;
    for (; count > 0 && reader.status == MR_OK; count--) {
        struct mr_property property = {.name = mr_ow_read_string(&reader)};
        struct mr_value *value = &property.value;
        *value = read_value(&reader, 0);
        if (value->type == MR_VALUE_STRING && *encoding != MR_OW_VERBATIM) {
            enum mr_ow_encoding found = mr_ow_encoding_of(value->text);
            if (found != MR_OW_UNMARKED)
                *encoding = found;
            if (found == MR_OW_MODIFIED)
                value->text = mr_ow_to_utf8(&reader, value->text);
        }
        if (reader.status == MR_OK && !mr_property_append(packed, &property))
            return mr_out_of_memory();
    }
    return reader.status;
}

mr_status mr_ow_read_map(struct mr_text map, size_t max_entries, struct mr_buffer *strings,
                         struct mr_buffer *packed, enum mr_ow_encoding *encoding)
{
    struct mr_ow_reader reader = {.rest = map, .strings = strings};
    size_t count = read_count(&reader), start = packed->size;
    if (count > max_entries)
        return mr_fail(MR_ELIMIT, "%zu properties are more than maxHeaders (%zu)", count,
                       max_entries);

    *encoding = MR_OW_UNMARKED;
    mr_status status = read_entries(reader, count, packed, encoding);
    if (status != MR_OK || *encoding != MR_OW_VERBATIM)
        return status;
    packed->size = start; /* earlier values may have been converted */
    return read_entries(reader, count, packed, encoding);
}

static void write_string(struct mr_buffer *to, struct mr_text text, bool modified)
{
    size_t size = modified ? mr_ow_modified_size(text) : SIZE_MAX;
    if (size == SIZE_MAX)
        size = text.size;
    mr_ow_write(to, size <= INT16_MAX ? TAG_STRING : TAG_LONG_STRING, 1);
    mr_ow_write(to, size, size <= INT16_MAX ? 2 : 4);
    if (size == text.size)
        mr_buffer_append(to, text.data, text.size);
    else
        mr_ow_write_text(to, text);
}

static void write_value(struct mr_buffer *to, const struct mr_value *value, bool modified)
{
    switch (value->type) {
    case MR_VALUE_NULL:
        mr_ow_write(to, TAG_NULL, 1);
        break;
    case MR_VALUE_FLOAT:
        mr_ow_write(to, TAG_FLOAT, 1);
        mr_ow_write(to, (union single_bits){.real = (float)value->real}.bits, 4);
        break;
    case MR_VALUE_DOUBLE:
        mr_ow_write(to, TAG_DOUBLE, 1);
        mr_ow_write(to, (union double_bits){.real = value->real}.bits, 8);
        break;
    case MR_VALUE_STRING:
    case MR_VALUE_UNTYPED:
        write_string(to, value->text, modified);
        break;
    case MR_VALUE_BYTES:
        mr_ow_write(to, TAG_BYTES, 1);
        mr_ow_write(to, value->text.size, 4);
        mr_buffer_append(to, value->text.data, value->text.size);
        break;
    case MR_VALUE_OPAQUE:
        mr_buffer_append(to, value->text.data, value->text.size);
        break;
    default:
        mr_ow_write(to, value->type, 1);
        mr_ow_write(to, (uint64_t)value->integer, integer_widths[value->type]);
    }
}

void mr_ow_write_map(struct mr_buffer *to, struct mr_text packed, bool modified)
{
    size_t start = to->size, count = 0;
    mr_ow_write(to, 0, 4);
    for (struct mr_property property; mr_property_next(&packed, &property); count++) {
        mr_ow_write_string(to, property.name);
        write_value(to, &property.value, modified);
    }
    if (!to->failed)
        mr_ow_store(to->data + start, count, 4);
}
