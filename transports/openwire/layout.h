/* What each OpenWire type consists of, as tables that both the decoder and the encoder walk. */
#ifndef MR_OPENWIRE_LAYOUT_H
#define MR_OPENWIRE_LAYOUT_H

#include <stdint.h>

enum mr_ow_field_kind {
    MR_OW_FIELD_END,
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

struct mr_ow_layout {
    const struct mr_ow_field *fields; /* NULL: an unknown type */
    const char *refusal;              /* for a type that Millrace knows and does not serve */
};

/* By type. */
extern const struct mr_ow_layout mr_ow_layouts[UINT8_MAX + 1];

#define MR_OW_NO_XA       "XA transactions are not supported"
#define MR_OW_NO_NETWORKS "networks of brokers are not supported"

#endif
