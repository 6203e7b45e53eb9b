/* What each OpenWire type consists of, as tables that both the decoder and the encoder walk. */
#ifndef MR_OPENWIRE_CODEC_LAYOUT_H
#define MR_OPENWIRE_CODEC_LAYOUT_H

#include "message/java_data.h"
#include "openwire/codec/codec.h"

#define MR_OW_MAGIC MR_TEXT("ActiveMQ")

enum mr_ow_field_kind {
    MR_OW_FIELD_BOOL,
    MR_OW_FIELD_U8,
    MR_OW_FIELD_I32,
    MR_OW_FIELD_I64,
    MR_OW_FIELD_STRING,
    MR_OW_FIELD_BYTES,
    MR_OW_FIELD_CONTENT,
    MR_OW_FIELD_ERROR,
    MR_OW_FIELD_OBJECT,
    MR_OW_FIELD_ARRAY,
    MR_OW_FIELD_STRUCTURE, /* a pointer to the command that an advisory carries */
    MR_OW_FIELD_MAGIC,
    MR_OW_FIELD_UNUSED /* `width` bytes of flags and numbers */
};

struct mr_ow_field {
    uint8_t kind;
    uint8_t since; /* the version that added it, if that is later than the oldest one served */
    uint8_t width;
    /* The types that an object may have. None can contain itself, which bounds the nesting. */
    uint8_t first_type, last_type;
    uint16_t offset; /* in the type's struct, or 0 if that does not keep it */
};

/* Space for any field that is read only to be skipped. */
union mr_ow_discarded {
    int64_t number;
    struct mr_text text;
    struct mr_ow_error error;
    struct mr_ow_message_id id;
    struct mr_ow_transaction_id transaction;
};

struct mr_ow_writer {
    struct mr_buffer *to;
    int version;
    size_t *body_at;       /* see mr_ow_encode */
    struct mr_ow_gap *gap; /* or NULL */
    size_t left_out;
};

/* Both functions start after the type's byte. */
struct mr_ow_layout {
    void (*read)(struct mr_java_reader *reader, void *object); /* NULL: an unknown type */
    void (*write)(struct mr_ow_writer *writer, const void *object);
    const char *refusal; /* for a type that Millrace knows and does not serve */
};

/* Each type's layout, by its number. */
extern const struct mr_ow_layout mr_ow_layouts[UINT8_MAX + 1];

/* For an object or an array that is known to be present. */
void mr_ow_read_object(struct mr_java_reader *reader, const struct mr_ow_field *field,
                       void *object);
void mr_ow_read_array(struct mr_java_reader *reader, const struct mr_ow_field *field, void *object);
void mr_ow_skip_structure(struct mr_java_reader *reader);
void mr_ow_write_object(struct mr_ow_writer *writer, const void *object);

#define MR_OW_NO_NETWORKS "networks of brokers are not supported"

#endif
