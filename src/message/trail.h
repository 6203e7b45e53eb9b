/*
 * A bridged message carries its trail as a property: a hash of its id, and then a mark for each
 * destination on each broker that it has left, all of one size and separated by commas.
 */
#ifndef MR_MESSAGE_TRAIL_H
#define MR_MESSAGE_TRAIL_H

#include "message/payload.h"
#include "message/property.h"

#define MR_TRAIL_PROPERTY          MR_TEXT("Millrace.Bridged")
#define MR_BRIDGE_CLIENT_ID_PREFIX "bridge."

enum {
    MR_TRAIL_MARK_SIZE = 16,
    MR_TRAIL_STRIDE = MR_TRAIL_MARK_SIZE + 1 /* with its comma */
};

/* Empty if the message has none, or if the property has another form. */
static inline struct mr_text mr_trail_of(const struct mr_payload *payload)
{
    struct mr_value trail;
    bool is_sound = mr_property_find(mr_payload_field(payload, MR_FIELD_PROPERTIES),
                                     MR_TRAIL_PROPERTY, &trail) &&
                    trail.type >= MR_VALUE_STRING &&
                    trail.text.size % MR_TRAIL_STRIDE == MR_TRAIL_MARK_SIZE;
    return is_sound ? trail.text : MR_TEXT("");
}

static inline bool mr_is_bridge_client_id(const char *id)
{
    return id && mr_text_starts(mr_text_of(id), MR_TEXT(MR_BRIDGE_CLIENT_ID_PREFIX));
}

#endif
