/*
 * A payload holds its message in the form that every protocol understands. Its native field holds
 * what that form loses, so that an OpenWire consumer gets the bytes that an OpenWire sender wrote.
 * Most messages lose nothing, and have no such field.
 */
#ifndef MR_OPENWIRE_CODEC_NATIVE_H
#define MR_OPENWIRE_CODEC_NATIVE_H

#include "message/payload.h"
#include "openwire/codec/wire.h"

struct mr_ow_native {
    struct mr_text id;      /* the encoded MessageId, if its text is lossy */
    struct mr_text content; /* as it came, if the payload's body cannot give it back */
    bool compressed;        /* `content` is */
    enum mr_ow_encoding text, properties;
};

/* The field's bytes, in `scratch`. Absent if there is nothing to keep. */
struct mr_text mr_ow_native_pack(const struct mr_ow_native *native, struct mr_buffer *scratch);

/* The result borrows from the payload. */
struct mr_ow_native mr_ow_native_of(const struct mr_payload *payload);

#endif
