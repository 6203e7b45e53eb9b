/* The encoding of a JMS map's body, which OpenWire also uses for properties and its handshake. */
#ifndef MR_MESSAGE_MAP_BODY_H
#define MR_MESSAGE_MAP_BODY_H

#include <millrace/status.h>

#include "base/buffer.h"
#include "message/java_data.h"
#include "message/rendering.h"

enum {
    MR_JAVA_MAX_NESTING = 32 /* of maps and lists inside a value */
};

/*
 * Appends the map's entries to `packed`, as in message/property.h. A nested map or list is checked
 * and kept as it is, in an opaque value. String values become UTF-8 only if all of them are
 * modified UTF-8, and *encoding says which. `strings` is scratch space.
 */
mr_status mr_java_read_map(struct mr_text map, size_t max_entries, struct mr_buffer *strings,
                           struct mr_buffer *packed, enum mr_java_encoding *encoding);

/* String values are written as they are, or in modified UTF-8 if `modified` and they are UTF-8. */
void mr_java_write_map(struct mr_buffer *to, struct mr_text packed, bool modified);

/* The same for a map that goes on with the payload's properties, which the rendering gives. */
struct mr_rendering mr_java_start_map(struct mr_buffer *to, struct mr_text packed,
                                      const struct mr_payload *payload, bool modified);

/* Gives text that lies in the payload as mr_java_write_text would. */
struct mr_rendering mr_java_render_text(const struct mr_payload *payload, struct mr_text text);

/* These two are for the bytes of an opaque value. A list's items have empty names. */
mr_status mr_java_read_collection(struct mr_text opaque, struct mr_buffer *packed, bool *is_list);
void mr_java_write_collection(struct mr_buffer *to, struct mr_text packed, bool is_list);

#endif
