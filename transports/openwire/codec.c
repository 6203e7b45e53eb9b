/* One decoder and one encoder for all types: each walks the type's table in layout.c. */
#include "openwire/codec.h"

#include "openwire/layout.h"
#include "openwire/wire.h"

#define MAGIC MR_TEXT("ActiveMQ")

/* The types from here on are values, which have no head and occur only inside a command. */
enum {
    FIRST_VALUE_TYPE = MR_OW_QUEUE
};

/* Room for any field that is read only to be passed over. */
union discarded {
    int64_t number;
    struct mr_text text;
    struct mr_ow_error error;
    struct mr_ow_message_id id;
    struct mr_ow_destination_info command;
};

static void read_fields(struct mr_ow_reader *reader, int version, uint8_t type, void *object);

static struct mr_text read_optional_string(struct mr_ow_reader *reader)
{
    return mr_ow_read(reader, 1) ? mr_ow_read_string(reader, 2) : (struct mr_text){0};
}

static void read_error(struct mr_ow_reader *reader, struct mr_ow_error *error)
{
    if (mr_ow_read(reader, 1)) {
        error->class_name = read_optional_string(reader);
        error->message = read_optional_string(reader);
    }
}

/* This recurses, but only as deep as the tables nest, whatever the input. */
static void read_object(struct mr_ow_reader *reader, int version, const struct mr_ow_field *field,
                        void *object)
{
    if (!mr_ow_read(reader, 1))
        return;
    uint8_t type = (uint8_t)mr_ow_read(reader, 1);
    if (type >= field->first_type && type <= field->last_type)
        read_fields(reader, version, type, object);
    else
        mr_ow_refuse(reader, MR_EPROTOCOL, "expected an OpenWire object of type %d, not %d",
                     field->first_type, type);
}

static void read_field(struct mr_ow_reader *reader, int version, const struct mr_ow_field *field,
                       void *member)
{
    switch (field->kind) {
    case MR_OW_FIELD_BOOL:
        *(bool *)member = mr_ow_read(reader, 1);
        break;
    case MR_OW_FIELD_U8:
        *(uint8_t *)member = (uint8_t)mr_ow_read(reader, 1);
        break;
    case MR_OW_FIELD_I32:
        *(int32_t *)member = (int32_t)mr_ow_read(reader, 4);
        break;
    case MR_OW_FIELD_I64:
        *(int64_t *)member = (int64_t)mr_ow_read(reader, 8);
        break;
    case MR_OW_FIELD_STRING:
        *(struct mr_text *)member = read_optional_string(reader);
        break;
    case MR_OW_FIELD_BYTES:
    case MR_OW_FIELD_CONTENT:
        if (mr_ow_read(reader, 1))
            *(struct mr_text *)member = mr_ow_read_bytes(reader, mr_ow_read(reader, 4));
        break;
    case MR_OW_FIELD_ERROR:
        read_error(reader, member);
        break;
    case MR_OW_FIELD_OBJECT:
        read_object(reader, version, field, member);
        break;
    case MR_OW_FIELD_ARRAY:
        for (uint64_t left = mr_ow_read(reader, 1) ? mr_ow_read(reader, 2) : 0;
             left > 0 && reader->status == MR_OK; left--)
            read_object(reader, version, field, member);
        break;
    case MR_OW_FIELD_MAGIC:
        if (!mr_text_equal(mr_ow_read_bytes(reader, MAGIC.size), MAGIC))
            mr_ow_refuse(reader, MR_EPROTOCOL, "the handshake is not OpenWire's");
        break;
    default:
        mr_ow_read_bytes(reader, field->width);
    }
}

static void read_fields(struct mr_ow_reader *reader, int version, uint8_t type, void *object)
{
    const struct mr_ow_layout *layout = &mr_ow_layouts[type];
    union discarded discarded;
    *(uint8_t *)object = type;
    for (const struct mr_ow_field *field = layout->fields; field->kind; field++) {
        if (field->since <= version)
            read_field(reader, version, field,
                       field->offset ? (void *)((char *)object + field->offset) : &discarded);
    }
    if (layout->refusal)
        mr_ow_refuse(reader, MR_EUNSUPPORTED, "%s", layout->refusal);
}

mr_status mr_ow_decode(struct mr_text frame, int version, struct mr_buffer *strings,
                       union mr_ow_command *out)
{
    struct mr_ow_reader reader = {.rest = frame, .strings = strings};
    strings->size = 0;
    memset(out, 0, sizeof *out);

    uint8_t type = (uint8_t)mr_ow_read(&reader, 1);
    if (type >= FIRST_VALUE_TYPE || !mr_ow_layouts[type].fields)
        return mr_fail(MR_EPROTOCOL, "OpenWire type %d is not a command that Millrace knows", type);
    read_fields(&reader, version, type, out);
    if (reader.rest.size > 0)
        return mr_fail(MR_EPROTOCOL, "an OpenWire frame of type %d has %zu bytes too many", type,
                       reader.rest.size);
    return reader.status;
}

mr_status mr_ow_decode_message_id(struct mr_text bytes, struct mr_buffer *strings,
                                  struct mr_ow_message_id *out)
{
    struct mr_ow_reader reader = {.rest = bytes, .strings = strings};
    strings->size = 0;
    *out = (struct mr_ow_message_id){0};
    read_fields(&reader, MR_OW_NEWEST_VERSION, MR_OW_MESSAGE_ID, out);
    return reader.status;
}

struct writer {
    struct mr_buffer *to;
    int version;
    size_t *body_at;
    size_t left_out;
};

static bool write_presence(struct mr_buffer *to, bool present)
{
    mr_ow_write(to, present, 1);
    return present;
}

static void write_optional_string(struct mr_buffer *to, struct mr_text text)
{
    if (write_presence(to, text.data))
        mr_ow_write_string(to, text);
}

static void write_optional_bytes(struct mr_buffer *to, struct mr_text bytes)
{
    if (write_presence(to, bytes.data)) {
        mr_ow_write(to, bytes.size, 4);
        mr_buffer_append(to, bytes.data, bytes.size);
    }
}

static void write_content(struct writer *writer, const struct mr_ow_content *content)
{
    if (!write_presence(writer->to, content->bytes.data))
        return;
    if (content->counted)
        mr_ow_write(writer->to, content->bytes.size + 4, 4);
    mr_ow_write(writer->to, content->bytes.size, 4);
    if (writer->body_at) {
        *writer->body_at = writer->to->size;
        writer->left_out = content->bytes.size;
    } else {
        mr_buffer_append(writer->to, content->bytes.data, content->bytes.size);
    }
}

static void write_error(struct mr_buffer *to, const struct mr_ow_error *error)
{
    if (write_presence(to, error->class_name.data)) {
        write_optional_string(to, error->class_name);
        write_optional_string(to, error->message);
    }
}

static void write_fields(struct writer *writer, const void *object);

static void write_field(struct writer *writer, const struct mr_ow_field *field, const void *member)
{
    struct mr_buffer *to = writer->to;
    switch (field->kind) {
    case MR_OW_FIELD_BOOL:
    case MR_OW_FIELD_U8:
        mr_ow_write(to, *(const uint8_t *)member, 1);
        break;
    case MR_OW_FIELD_I32:
        mr_ow_write(to, *(const uint32_t *)member, 4);
        break;
    case MR_OW_FIELD_I64:
        mr_ow_write(to, *(const uint64_t *)member, 8);
        break;
    case MR_OW_FIELD_STRING:
        write_optional_string(to, *(const struct mr_text *)member);
        break;
    case MR_OW_FIELD_BYTES:
        write_optional_bytes(to, *(const struct mr_text *)member);
        break;
    case MR_OW_FIELD_CONTENT:
        write_content(writer, member);
        break;
    case MR_OW_FIELD_ERROR:
        write_error(to, member);
        break;
    case MR_OW_FIELD_OBJECT:
    case MR_OW_FIELD_ARRAY: /* no struct keeps one, so it is absent */
        if (write_presence(to, *(const uint8_t *)member)) {
            mr_ow_write(to, *(const uint8_t *)member, 1);
            write_fields(writer, member);
        }
        break;
    case MR_OW_FIELD_MAGIC:
        mr_buffer_append(to, MAGIC.data, MAGIC.size);
        break;
    default:
        mr_buffer_append(to, member, field->width);
    }
}

static void write_fields(struct writer *writer, const void *object)
{
    static const union discarded zeros;
    const struct mr_ow_layout *layout = &mr_ow_layouts[*(const uint8_t *)object];
    for (const struct mr_ow_field *field = layout->fields; field->kind; field++) {
        if (field->since <= writer->version)
            write_field(writer, field,
                        field->offset ? (const void *)((const char *)object + field->offset)
                                      : &zeros);
    }
}

void mr_ow_encode(const struct mr_ow_head *head, int version, struct mr_buffer *to, size_t *body_at)
{
    struct writer writer = {.to = to, .version = version};
    writer.body_at = body_at;
    mr_ow_write(to, 0, MR_OW_PREFIX_SIZE);
    size_t start = to->size;
    mr_ow_write(to, head->type, 1);
    write_fields(&writer, head);
    if (!to->failed)
        mr_ow_store(to->data + start - MR_OW_PREFIX_SIZE, to->size - start + writer.left_out,
                    MR_OW_PREFIX_SIZE);
}

void mr_ow_encode_message_id(const struct mr_ow_message_id *id, struct mr_buffer *to)
{
    write_fields(&(struct writer){.to = to, .version = MR_OW_NEWEST_VERSION}, id);
}
