/* A message handle: a view of one delivery, or a message that the application is composing. */
#ifndef MR_CLIENT_MESSAGE_H
#define MR_CLIENT_MESSAGE_H

#include "client/inbox.h"

enum {
    MR_COMPOSITION_ROOM = 256
};

struct mr_composition {
    struct mr_envelope envelope;
    int64_t time_to_live;
    struct mr_buffer fields[MR_FIELD_COUNT]; /* each ends in a NUL, unless it is absent */
    struct mr_body *body;                    /* or NULL; stands in for that field */
    /* These two fields start here, so that a small message is one allocation. Never cleared. */
    char body_room[MR_COMPOSITION_ROOM], properties_room[MR_COMPOSITION_ROOM];
};

/* Frees the field's bytes, unless they lie in the composition, and leaves it absent. */
void mr_composition_clear(struct mr_composition *composition, enum mr_field field);

struct mr_message {
    struct mr_composition *composition; /* NULL for a delivered message, which has the rest */
    struct mr_pending_delivery pending; /* retained with its consumer, unless borrowed */
    bool borrowed;                      /* the handle is on the stack of the listener's caller */
    atomic_bool settled;
    atomic_bool ack_alone; /* retained or extended, so it cannot end a range of acks */
    char id[MR_ID_SIZE];   /* written once, under the session's lock */
};

/* Makes a handle with references of its own. */
mr_status mr_message_from_pending(const struct mr_pending_delivery *pending, mr_message **out);

/* Makes a message that may be changed, from a copy of the draft. */
mr_status mr_message_from_draft(const struct mr_draft *draft, mr_message **out);

struct mr_text mr_message_field(const mr_message *message, enum mr_field field);

/* What sending the message would send, but for its destination. It borrows from the message. */
void mr_message_to_draft(const mr_message *message, struct mr_draft *out);

/* Makes the payload of such a draft, which shares the message's body if that is large. */
static inline mr_status mr_message_to_payload(const mr_message *message,
                                              const struct mr_draft *draft, struct mr_payload **out)
{
    if (!message->composition)
        return mr_payload_forward(draft, message->pending.delivery.payload, out);
    struct mr_body *body = message->composition->body;
    return body ? mr_payload_create_sharing(draft, body, out) : mr_payload_create(draft, out);
}

/* Fails unless the message is one that may be changed. */
mr_status mr_message_check_writable(const mr_message *message);

#endif
