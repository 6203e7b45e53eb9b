/*
 * The transformation header: JMS maps to and from JSON and XML, and advisories to XML. As in
 * ActiveMQ, what cannot be converted goes on as it is, with the cause in transformation-error.
 */
#ifndef MR_STOMP_CODEC_TRANSFORM_H
#define MR_STOMP_CODEC_TRANSFORM_H

#include "message/payload.h"

#define MR_STOMP_TRANSFORMATION "transformation"

enum mr_stomp_form {
    MR_STOMP_AS_IT_IS,
    MR_STOMP_AS_JSON,
    MR_STOMP_AS_XML
};

/* Reads the header's value. As in ActiveMQ, one that names neither form converts nothing. */
enum mr_stomp_form mr_stomp_form_named(struct mr_text transformation);

/* Replaces a text message with the map that its transformation header says that it spells. */
mr_status mr_stomp_transform_send(struct mr_payload **payload);

/*
 * Makes the payload that a subscriber is shown, or leaves *out NULL if that is the one given.
 * Without a form, a map that came as text goes back to that, and statistics are XML.
 */
mr_status mr_stomp_transform_message(struct mr_payload *payload, enum mr_stomp_form form,
                                     struct mr_payload **out);

#endif
