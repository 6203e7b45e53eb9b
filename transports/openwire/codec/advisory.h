/* An advisory's JSON body to the data structure that OpenWire's clients read in its place. */
#ifndef MR_OPENWIRE_CODEC_ADVISORY_H
#define MR_OPENWIRE_CODEC_ADVISORY_H

#include "base/json.h"
#include "openwire/codec/convert.h"

/* What an exported advisory borrows from. Zero is ready for use. */
struct mr_ow_advisory {
    union mr_ow_command structure;
    json_t *json;
    struct mr_payload *message; /* that the advisory is about, if any */
    struct mr_ow_scratch scratch;
};

/* Turns the export of an advisory's payload into a message with no body and a data structure. */
mr_status mr_ow_advisory_export(const struct mr_payload *payload, enum mr_ow_client client,
                                struct mr_ow_advisory *advisory, struct mr_ow_message *message);

void mr_ow_advisory_free(struct mr_ow_advisory *advisory);

#endif
