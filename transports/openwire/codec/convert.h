/*
 * JMS messages to payloads and back. A payload takes the form that every protocol understands, and
 * keeps enough besides to give an OpenWire consumer the bytes that an OpenWire sender wrote.
 */
#ifndef MR_OPENWIRE_CODEC_CONVERT_H
#define MR_OPENWIRE_CODEC_CONVERT_H

#include "message/delivery.h"
#include "openwire/codec/codec.h"

/* Buffers that one conversion after another reuses, so that none allocates. Zero is ready for use.
 */
struct mr_ow_scratch {
    struct mr_buffer fields[MR_FIELD_COUNT];
    struct mr_buffer strings;
    struct mr_buffer extended; /* the packed properties, when the export adds to them */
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

mr_status mr_ow_message_import(const struct mr_ow_message *message,
                               const struct mr_ow_limits *limits, struct mr_ow_scratch *scratch,
                               struct mr_payload **out);

/*
 * The result borrows from the delivery and the scratch space. MR_ELIMIT: OpenWire cannot carry one
 * of its headers, so it should become a dead letter. A dead letter has such a header as a property.
 */
mr_status mr_ow_message_export(const struct mr_delivery *delivery, enum mr_ow_client client,
                               struct mr_ow_scratch *scratch, struct mr_ow_message *out);

#endif
