/*
 * How to know an advisory. Its body is ActiveMQ's data structure as JSON, in the form that
 * map_json.h describes, so any protocol can pass it on as text or make its own objects of it.
 */
#ifndef MR_MESSAGE_ADVISORY_H
#define MR_MESSAGE_ADVISORY_H

#include "message/payload.h"

#define MR_ADVISORY_PREFIX "/topic/ActiveMQ.Advisory."
#define MR_ADVISORY_TYPE   "Advisory" /* also that of the replies to a query for statistics */

static inline bool mr_is_advisory_topic(struct mr_text name)
{
    return mr_text_starts(name, MR_TEXT(MR_ADVISORY_PREFIX));
}

/* False for a message that found no consumer, which comes on an advisory topic as it was sent. */
static inline bool mr_payload_is_advisory(const struct mr_payload *payload)
{
    return mr_is_advisory_topic(mr_payload_field(payload, MR_FIELD_DESTINATION)) &&
           !mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION).data;
}

#endif
