/* OpenWire's primitive maps, which hold a message's properties and the handshake's options. */
#ifndef MR_OPENWIRE_CODEC_PRIMITIVES_H
#define MR_OPENWIRE_CODEC_PRIMITIVES_H

#include <millrace/status.h>

#include "base/buffer.h"
#include "openwire/codec/wire.h"

enum {
    MR_OW_MAX_NESTING = 32 /* of maps and lists inside a value */
};

/*
 * Appends the map's entries to `packed`, as in message/property.h. A nested map or list is checked
 * and kept as it is, in an opaque value. String values become UTF-8 only if all of them are
 * modified UTF-8, and *encoding says which. `strings` is scratch space.
 */
mr_status mr_ow_read_map(struct mr_text map, size_t max_entries, struct mr_buffer *strings,
                         struct mr_buffer *packed, enum mr_ow_encoding *encoding);

/* String values are written as they are, or in modified UTF-8 if `modified` and they are UTF-8. */
void mr_ow_write_map(struct mr_buffer *to, struct mr_text packed, bool modified);

#endif
