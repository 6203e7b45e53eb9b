/*
 * A JMS message's content to a payload's body, and back. Text and bytes become UTF-8 and are
 * inflated, for the other protocols. Map, stream and object bodies pass through unread.
 */
#ifndef MR_OPENWIRE_CODEC_CONTENT_H
#define MR_OPENWIRE_CODEC_CONTENT_H

#include "openwire/codec/convert.h"
#include "openwire/codec/native.h"

/* Sets the body of a draft that has its format, and notes in `native` what that body loses. */
mr_status mr_ow_content_import(const struct mr_ow_message *message, size_t limit,
                               struct mr_ow_scratch *scratch, struct mr_draft *draft,
                               struct mr_ow_native *native);

/* Sets the content of a message that has its type. Text that is not UTF-8 may change that type. */
void mr_ow_content_export(const struct mr_payload *payload, const struct mr_ow_native *native,
                          enum mr_ow_client client, struct mr_buffer *scratch,
                          struct mr_ow_message *out);

#endif
