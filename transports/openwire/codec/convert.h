/*
 * JMS messages to payloads and back. A payload takes the form that every protocol understands, and
 * keeps enough besides to give an OpenWire consumer the bytes that an OpenWire sender wrote.
 */
#ifndef MR_OPENWIRE_CODEC_CONVERT_H
#define MR_OPENWIRE_CODEC_CONVERT_H

#include "message/delivery.h"
#include "message/java_data.h"
#include "message/rendering.h"
#include "openwire/codec/codec.h"

/*
 * Buffers that one conversion after another reuses, so that none allocates. Zero is ready for use.
 */
struct mr_ow_scratch {
    struct mr_buffer fields[MR_FIELD_COUNT];
    struct mr_buffer strings;
    struct mr_buffer extended; /* the packed properties, when the export adds to them */
    struct mr_ow_huge *huge;   /* a huge content that is partly imported, or NULL; never trimmed */
};

/* Clients differ in how they read the strings in a body and in a property's value. */
enum mr_ow_client {
    MR_OW_OTHER_CLIENT, /* both as modified UTF-8, as .NET does */
    MR_OW_JAVA_CLIENT,  /* a value as plain UTF-8, although it writes modified UTF-8 there too */
    MR_OW_CPP_CLIENT    /* both as plain bytes */
};

/* Trimming frees each buffer that has grown past `keep` bytes, or has failed. */
void mr_ow_buffer_trim(struct mr_buffer *buffer, size_t keep);
void mr_ow_scratch_trim(struct mr_ow_scratch *scratch, size_t keep);

struct mr_ow_limits {
    size_t max_body_size; /* once inflated */
    size_t max_properties;
};

/* Spoils a huge content, as mr_payload_create_from_frame does. */
mr_status mr_ow_message_import(const struct mr_ow_message *message,
                               const struct mr_ow_limits *limits, struct mr_ow_scratch *scratch,
                               struct mr_payload **out);

/*
 * The result borrows from the delivery and the scratch space. MR_ELIMIT: OpenWire cannot carry one
 * of its headers, so it should become a dead letter. A dead letter has such a header as a property.
 * If `later` is not NULL, the result has only the start of its properties, and *later has the rest.
 */
mr_status mr_ow_message_export(const struct mr_delivery *delivery, enum mr_ow_client client,
                               struct mr_ow_scratch *scratch, struct mr_ow_message *out,
                               struct mr_rendering *later);

/*
 * A payload holds its message in the form that every protocol understands. Its native field holds
 * what that form loses, so that an OpenWire consumer gets the bytes that an OpenWire sender wrote.
 * Most messages lose nothing, and have no such field.
 */
struct mr_ow_native {
    struct mr_text id;      /* the encoded MessageId, if its text is lossy */
    struct mr_text content; /* as it came, if the payload's body cannot give it back */
    bool compressed;        /* `content` is */
    enum mr_java_encoding text, properties;
};

/* The field's bytes, in `scratch`. Absent if there is nothing to keep. */
struct mr_text mr_ow_native_pack(const struct mr_ow_native *native, struct mr_buffer *scratch);

/* The result borrows from the payload. */
struct mr_ow_native mr_ow_native_of(const struct mr_payload *payload);

/* ---- content.c */

enum {
    MR_OW_COUNT_SIZE = 4 /* of the size that a content states */
};

/* Compressed text and bytes are inflated when they arrive. Other kinds stay as they came. */
static inline bool mr_ow_is_inflated(const struct mr_ow_message *message)
{
    return message->compressed &&
           (message->head.type == MR_OW_BYTES_MESSAGE || message->head.type == MR_OW_TEXT_MESSAGE);
}

/* The size that a compressed text or bytes message states for its content; otherwise 0. */
size_t mr_ow_inflated_size(const struct mr_ow_message *message, struct mr_ow_scratch *scratch);

/*
 * Sets the body of a draft that has its format, and notes in `native` what that body loses. A huge
 * body may be given in *shared instead, for the caller to release.
 */
mr_status mr_ow_content_import(const struct mr_ow_message *message, size_t limit,
                               struct mr_ow_scratch *scratch, struct mr_draft *draft,
                               struct mr_ow_native *native, struct mr_body **shared);

/* Sets the content of a message that has its type. Text that is not UTF-8 may change that type. */
void mr_ow_content_export(const struct mr_payload *payload, const struct mr_ow_native *native,
                          enum mr_ow_client client, struct mr_ow_message *out);

/* ---- huge.c */

/*
 * Sets scratch->huge if the content is huge. The caller may then advance it, a slice in each call,
 * until that returns true, and must import this message next or drop it.
 */
mr_status mr_ow_huge_begin(const struct mr_ow_message *message, size_t inflated_size,
                           struct mr_ow_scratch *scratch);
bool mr_ow_huge_advance(const struct mr_ow_message *message, struct mr_ow_scratch *scratch);
void mr_ow_huge_drop(struct mr_ow_scratch *scratch);

/* Does whatever slices are left, and clears scratch->huge. */
mr_status mr_ow_huge_finish(const struct mr_ow_message *message, struct mr_ow_scratch *scratch,
                            struct mr_ow_native *native, struct mr_body **out);

/* Whether it is worth asking mr_ow_huge_begin. */
static inline bool mr_ow_may_be_huge(const struct mr_ow_message *message)
{
    return message->compressed || message->content.bytes.size > MR_HUGE_SIZE;
}

#endif
