/* populateJMSXUserID: the broker tells consumers who sent each message. */
#include "broker/connection/login.h"

#include "message/property.h"

mr_status mr_user_id_stamp(const struct mr_conn *conn, struct mr_payload *payload,
                           struct mr_payload **out)
{
    struct mr_buffer packed = {0};
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!mr_text_equal(property.name, MR_USER_ID_PROPERTY))
            mr_property_append(&packed, &property);
    struct mr_value user = {MR_VALUE_STRING, .text = mr_text_of(conn->sink.user_name)};
    mr_property_append(&packed, &(struct mr_property){MR_USER_ID_PROPERTY, user});

    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);
    draft.envelope.traits |= MR_TRAIT_USER_ID;
    mr_status status = packed.failed ? mr_out_of_memory() : mr_payload_derive(&draft, payload, out);
    mr_buffer_free(&packed);
    mr_payload_release(payload);
    return status;
}
