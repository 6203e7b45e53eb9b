#include "message/map_body.h"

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

static int64_t read_integer(struct mr_java_reader *reader, enum tag tag)
{
    size_t width = integer_widths[tag];
    uint64_t number = mr_java_read(reader, width);
    if (tag == TAG_BOOLEAN)
        return number != 0;
    uint64_t sign = tag == TAG_CHAR ? 0 : UINT64_C(1) << (8 * width - 1);
    return (int64_t)((number ^ sign) - sign);
}

/* A count of -1 stands for no map at all. */
static size_t read_count(struct mr_java_reader *reader)
{
    int32_t count = (int32_t)mr_java_read(reader, 4);
    return count < 0 ? 0 : (size_t)count;
}

static struct mr_value read_value(struct mr_java_reader *reader, unsigned depth);

static void skip_collection(struct mr_java_reader *reader, enum tag tag, unsigned depth)
{
    if (depth > MR_JAVA_MAX_NESTING)
        mr_java_refuse(reader, MR_ELIMIT, "a property nests maps and lists more than %d deep",
                       MR_JAVA_MAX_NESTING);
    for (size_t left = read_count(reader); left > 0 && reader->status == MR_OK; left--) {
        if (tag == TAG_MAP)
            mr_java_read_bytes(reader, mr_java_read(reader, 2));
        read_value(reader, depth);
    }
}

static struct mr_value read_value(struct mr_java_reader *reader, unsigned depth)
{
    struct mr_text start = reader->rest;
    enum tag tag = (enum tag)mr_java_read(reader, 1);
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
                                 .real = (union double_bits){.bits = mr_java_read(reader, 8)}.real};
    case TAG_FLOAT:
        return (struct mr_value){
            MR_VALUE_FLOAT,
            .real = (union single_bits){.bits = (uint32_t)mr_java_read(reader, 4)}.real};
    case TAG_STRING:
    case TAG_LONG_STRING:
        return (struct mr_value){
            MR_VALUE_STRING,
            .text = mr_java_read_bytes(reader, mr_java_read(reader, tag == TAG_STRING ? 2 : 4))};
    case TAG_BYTES:
        return (struct mr_value){MR_VALUE_BYTES,
                                 .text = mr_java_read_bytes(reader, mr_java_read(reader, 4))};
    case TAG_MAP:
    case TAG_LIST:
        skip_collection(reader, tag, depth + 1);
        return (struct mr_value){MR_VALUE_OPAQUE,
                                 .text = {start.data, start.size - reader->rest.size}};
    case TAG_NULL:
        break;
    default:
        mr_java_refuse(reader, MR_EPROTOCOL, "a property has the unknown type %d", (int)tag);
    }
    return (struct mr_value){.type = MR_VALUE_NULL};
}

/*
 * Raises *encoding to that of each string value, and converts them for as long as it is MODIFIED.
 */
static mr_status read_entries(struct mr_java_reader reader, size_t count, bool named,
                              struct mr_buffer *packed, enum mr_java_encoding *encoding)
{
    reader.strings->size = 0;
    for (; count > 0 && reader.status == MR_OK; count--) {
        struct mr_property property = {.name = named ? mr_java_read_string(&reader) : MR_TEXT("")};
        struct mr_value *value = &property.value;
        *value = read_value(&reader, 0);
        if (value->type == MR_VALUE_STRING && *encoding != MR_JAVA_VERBATIM) {
            enum mr_java_encoding found = mr_java_encoding_of(value->text);
            if (found != MR_JAVA_UNMARKED)
                *encoding = found;
            if (found == MR_JAVA_MODIFIED)
                value->text = mr_java_to_utf8(&reader, value->text);
        }
        if (reader.status == MR_OK && !mr_property_append(packed, &property))
            return mr_out_of_memory();
    }
    return reader.status;
}

mr_status mr_java_read_map(struct mr_text map, size_t max_entries, struct mr_buffer *strings,
                           struct mr_buffer *packed, enum mr_java_encoding *encoding)
{
    struct mr_java_reader reader = {.rest = map, .strings = strings};
    size_t count = read_count(&reader), start = packed->size;
    if (count > max_entries)
        return mr_fail(MR_ELIMIT, "%zu properties are more than maxHeaders (%zu)", count,
                       max_entries);

    *encoding = MR_JAVA_UNMARKED;
    mr_status status = read_entries(reader, count, true, packed, encoding);
    if (status != MR_OK || *encoding != MR_JAVA_VERBATIM)
        return status;
    packed->size = start; /* earlier values may have been converted */
    return read_entries(reader, count, true, packed, encoding);
}

mr_status mr_java_read_collection(struct mr_text opaque, struct mr_buffer *packed, bool *is_list)
{
    struct mr_buffer strings = {0};
    struct mr_java_reader reader = {.rest = opaque, .strings = &strings};
    enum mr_java_encoding encoding = MR_JAVA_UNMARKED;
    *is_list = mr_java_read(&reader, 1) == TAG_LIST;
    size_t count = read_count(&reader);
    mr_status status = read_entries(reader, count, !*is_list, packed, &encoding);
    mr_buffer_free(&strings);
    return status;
}

/* Writes a string's tag and size, and says whether its bytes need converting. */
static bool start_string(struct mr_buffer *to, struct mr_text text, bool modified)
{
    size_t size = modified ? mr_java_modified_size(text) : SIZE_MAX;
    if (size == SIZE_MAX)
        size = text.size;
    mr_java_write(to, size <= INT16_MAX ? TAG_STRING : TAG_LONG_STRING, 1);
    mr_java_write(to, size, size <= INT16_MAX ? 2 : 4);
    return size != text.size;
}

/* Writes all of a value but its text, if it has one, and says whether that needs converting. */
static inline bool start_value(struct mr_buffer *to, const struct mr_value *value, bool modified)
{
    switch (value->type) {
    case MR_VALUE_NULL:
        mr_java_write(to, TAG_NULL, 1);
        break;
    case MR_VALUE_FLOAT:
        mr_java_write(to, TAG_FLOAT, 1);
        mr_java_write(to, (union single_bits){.real = (float)value->real}.bits, 4);
        break;
    case MR_VALUE_DOUBLE:
        mr_java_write(to, TAG_DOUBLE, 1);
        mr_java_write(to, (union double_bits){.real = value->real}.bits, 8);
        break;
    case MR_VALUE_STRING:
    case MR_VALUE_UNTYPED:
        return start_string(to, value->text, modified);
    case MR_VALUE_BYTES:
        mr_java_write(to, TAG_BYTES, 1);
        mr_java_write(to, value->text.size, 4);
        break;
    case MR_VALUE_OPAQUE:
        break;
    default:
        mr_java_write(to, value->type, 1);
        mr_java_write(to, (uint64_t)value->integer, integer_widths[value->type]);
    }
    return false;
}

static void write_value(struct mr_buffer *to, const struct mr_value *value, bool modified)
{
    if (start_value(to, value, modified))
        mr_java_write_text(to, value->text);
    else if (value->type >= MR_VALUE_STRING)
        mr_buffer_append(to, value->text.data, value->text.size);
}

/* `count` more entries are to follow. */
static void write_entries(struct mr_buffer *to, struct mr_text packed, size_t count, bool named,
                          bool modified)
{
    size_t start = to->size;
    mr_java_write(to, 0, 4);
    for (struct mr_property property; mr_property_next(&packed, &property); count++) {
        if (named)
            mr_java_write_string(to, property.name);
        write_value(to, &property.value, modified);
    }
    if (!to->failed)
        mr_java_store(to->data + start, count, 4);
}

void mr_java_write_map(struct mr_buffer *to, struct mr_text packed, bool modified)
{
    write_entries(to, packed, 0, true, modified);
}

void mr_java_write_collection(struct mr_buffer *to, struct mr_text packed, bool is_list)
{
    mr_java_write(to, is_list ? TAG_LIST : TAG_MAP, 1);
    write_entries(to, packed, 0, !is_list, false);
}

/* ---- The same entries as a rendering, whose `options` are `modified`. */

static mr_rendering_step render_entry;

static void render_bytes(struct mr_buffer *to, struct mr_rendering *rendering)
{
    mr_rendering_copy(to, rendering, render_entry);
}

static void render_converted(struct mr_buffer *to, struct mr_rendering *rendering)
{
    mr_java_write_text(to, mr_rendering_take(&rendering->text));
    if (rendering->text.size == 0)
        rendering->step = render_entry;
}

static void render_name(struct mr_buffer *to, struct mr_rendering *rendering)
{
    struct mr_property property;
    mr_java_write_text(to, mr_rendering_take(&rendering->text));
    if (rendering->text.size > 0 || !mr_property_next(&rendering->rest, &property))
        return;
    rendering->step =
        start_value(to, &property.value, rendering->options) ? render_converted : render_bytes;
    if (property.value.type >= MR_VALUE_STRING)
        rendering->text = property.value.text;
}

static void render_entry(struct mr_buffer *to, struct mr_rendering *rendering)
{
    struct mr_property property;
    struct mr_text ahead = rendering->rest;
    rendering->step = mr_property_next(&ahead, &property) ? render_name : NULL;
    if (!rendering->step)
        return;
    size_t size = mr_java_modified_size(property.name);
    if (size > UINT16_MAX) { /* it has to be mended or cut */
        mr_java_write_string(to, property.name);
        return;
    }
    mr_java_write(to, size, 2);
    rendering->text = property.name;
}

struct mr_rendering mr_java_start_map(struct mr_buffer *to, struct mr_text packed,
                                      const struct mr_payload *payload, bool modified)
{
    struct mr_text later = mr_payload_field(payload, MR_FIELD_PROPERTIES), rest = later;
    size_t count = 0;
    for (struct mr_property property; mr_property_next(&rest, &property);)
        count++;
    write_entries(to, packed, count, true, modified);
    return (struct mr_rendering){render_entry, payload, later, .options = modified};
}

static void render_text(struct mr_buffer *to, struct mr_rendering *rendering)
{
    mr_java_write_text(to, mr_rendering_take(&rendering->rest));
    if (rendering->rest.size == 0)
        rendering->step = NULL;
}

struct mr_rendering mr_java_render_text(const struct mr_payload *payload, struct mr_text text)
{
    return (struct mr_rendering){render_text, payload, .rest = text};
}
