/*
 * Destinations and message ids, between OpenWire's objects and the broker's text. Results borrow
 * from the arguments; the caller checks the buffer's `failed`.
 */
#ifndef MR_OPENWIRE_CODEC_NAMES_H
#define MR_OPENWIRE_CODEC_NAMES_H

#include "message/payload.h"
#include "openwire/codec/codec.h"

/*
 * The topic "a,queue://b" becomes "/topic/a,/queue/b", in `scratch` and with a NUL after it. Absent
 * for an absent destination.
 */
struct mr_text mr_ow_destination_import(const struct mr_ow_destination *destination,
                                        struct mr_buffer *scratch);

/* From the link's name to OpenWire's. A name without a known prefix is a queue's, and a blank one
 * is absent. */
struct mr_ow_destination mr_ow_destination_export(struct mr_text name, struct mr_buffer *scratch);

/* What tells this id from all others: "connection:session:producer:sequence". */
struct mr_text mr_ow_message_id_key(const struct mr_ow_message_id *id, struct mr_buffer *scratch);

/* Returns the JMSMessageID. If that text loses something, *native is the id, encoded in `room`. */
struct mr_text mr_ow_message_id_import(const struct mr_ow_message_id *id, struct mr_buffer *text,
                                       struct mr_buffer *room, struct mr_text *native);

/* An id with the same JMSMessageID as the payload has in every other protocol. */
struct mr_ow_message_id mr_ow_message_id_export(const struct mr_payload *payload,
                                                struct mr_text native, struct mr_buffer *key,
                                                struct mr_buffer *strings);

/* The key of an id that was exported from this payload, which mostly has that text already. */
struct mr_text mr_ow_exported_id_key(const struct mr_ow_message_id *id,
                                     const struct mr_payload *payload, struct mr_buffer *scratch);

#endif
