/* One handing of a payload to one consumer: all that is not the same for every consumer. */
#ifndef MR_MESSAGE_DELIVERY_H
#define MR_MESSAGE_DELIVERY_H

#include <stdint.h>

#include "message/name.h"
#include "message/payload.h"

/* A counted name, which a delivery may keep after its destination is gone. */
struct mr_label {
    atomic_uint references;
    size_t size;
    char text[]; /* ends in a NUL */
};

struct mr_label *mr_label_create(struct mr_text text);
void mr_label_release(struct mr_label *label);

enum mr_delivery_flag {
    MR_DELIVERY_FIRST_OF_GROUP = 1,  /* for this consumer */
    MR_DELIVERY_OWN_DESTINATION = 2, /* a temporary one, which the consumer knows by an own name */
    MR_DELIVERY_OWN_REPLY_TO = 4,
    MR_DELIVERY_SETTLE_WHEN_SENT = 8 /* see mr_subscribe_options.auto_settle */
};

struct mr_delivery {
    struct mr_payload *payload;
    struct mr_label *via; /* the queue, if that is not where it was sent: a virtual topic's copy */
    uint64_t tag;         /* names it when settling; rises from 1 within a subscription */
    int64_t arrived;      /* at its queue, by the broker's steady clock; 0 if that is not known */
    uint32_t count;       /* 1 the first time; more means redelivered */
    uint32_t flags;       /* mr_delivery_flag bits */
};

/* A copy of the struct is good for as long as it is retained. */
static inline void mr_delivery_retain(const struct mr_delivery *delivery)
{
    mr_payload_retain(delivery->payload);
    if (delivery->via)
        atomic_fetch_add_explicit(&delivery->via->references, 1, memory_order_relaxed);
}

static inline void mr_delivery_release(const struct mr_delivery *delivery)
{
    mr_payload_release(delivery->payload);
    if (delivery->via)
        mr_label_release(delivery->via);
}

/* The names as this consumer should see them. Each ends in a NUL; the last two may be absent. */
static inline struct mr_text mr_delivery_destination(const struct mr_delivery *delivery)
{
    if (delivery->via)
        return (struct mr_text){delivery->via->text, delivery->via->size};
    struct mr_text name = mr_payload_field(delivery->payload, MR_FIELD_DESTINATION);
    return delivery->flags & MR_DELIVERY_OWN_DESTINATION ? mr_name_own(name) : name;
}

static inline struct mr_text mr_delivery_reply_to(const struct mr_delivery *delivery)
{
    struct mr_text name = mr_payload_field(delivery->payload, MR_FIELD_REPLY_TO);
    return delivery->flags & MR_DELIVERY_OWN_REPLY_TO ? mr_name_own(name) : name;
}

static inline struct mr_text mr_delivery_original_destination(const struct mr_delivery *delivery)
{
    return mr_payload_field(delivery->payload,
                            delivery->via ? MR_FIELD_DESTINATION : MR_FIELD_ORIGINAL_DESTINATION);
}

#endif
