/*
 * JMS messages to payloads and back. Text and bytes bodies take the form that every protocol
 * understands: UTF-8, and not compressed. Map, stream and object bodies pass through unread.
 */
#ifndef MR_OPENWIRE_CONVERT_H
#define MR_OPENWIRE_CONVERT_H

#include "message/delivery.h"
#include "openwire/codec.h"

/* Room that one conversion after another reuses, so that none allocates. Zero is ready for use. */
struct mr_ow_scratch {
    struct mr_buffer fields[MR_FIELD_COUNT];
    struct mr_buffer strings;
};

/* These free each buffer that has grown past `keep` bytes, or has failed. */
void mr_ow_buffer_trim(struct mr_buffer *buffer, size_t keep);
void mr_ow_scratch_trim(struct mr_ow_scratch *scratch, size_t keep);

struct mr_ow_limits {
    size_t max_body_size; /* once inflated */
    size_t max_properties;
};

mr_status mr_ow_message_import(const struct mr_ow_message *message,
                               const struct mr_ow_limits *limits, struct mr_ow_scratch *scratch,
                               struct mr_payload **out);

/* The result borrows from the delivery and the scratch space. False if memory ran out. */
bool mr_ow_message_export(const struct mr_delivery *delivery, struct mr_ow_scratch *scratch,
                          struct mr_ow_message *out);

#endif
