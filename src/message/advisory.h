/*
 * How to know an advisory. Its body is ActiveMQ's data structure as JSON, in the form that
 * map_json.h describes, so any protocol can pass it on as text or make its own objects of it.
 */
#ifndef MR_MESSAGE_ADVISORY_H
#define MR_MESSAGE_ADVISORY_H

#include "message/payload.h"
#include "settings/settings.h"

#define MR_ADVISORY_PREFIX "/topic/" MR_ADVISORY_ROOT
#define MR_ADVISORY_TYPE   "Advisory" /* also that of the replies to a query for statistics */

static inline bool mr_is_advisory_topic(struct mr_text name)
{
    return mr_text_starts(name, MR_TEXT(MR_ADVISORY_PREFIX));
}

/* False for a message that found no consumer, which comes on an advisory topic as it was sent. */
static inline bool mr_payload_is_advisory(const struct mr_payload *payload)
{
    return mr_is_advisory_topic(mr_payload_field(payload, MR_FIELD_DESTINATION)) &&
           payload->envelope.format == MR_FORMAT_TEXT &&
           !mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION).data;
}

/* The name of the data structure that describes a message of this format. */
static inline const char *mr_advisory_message_class(enum mr_body_format format)
{
    static const char *const classes[] = {
        [MR_FORMAT_BYTES] = "ActiveMQBytesMessage",   [MR_FORMAT_TEXT] = "ActiveMQTextMessage",
        [MR_FORMAT_NONE] = "ActiveMQMessage",         [MR_FORMAT_MAP] = "ActiveMQMapMessage",
        [MR_FORMAT_STREAM] = "ActiveMQStreamMessage", [MR_FORMAT_OBJECT] = "ActiveMQObjectMessage"};
    return classes[format];
}

#endif
