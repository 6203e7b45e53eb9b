/*
 * A message's payload: one counted allocation that holds its headers, properties and body. The
 * broker stamps it on arrival, while it is the only owner; after that nothing in it changes, so
 * any number of threads share it. What differs between deliveries is in struct mr_delivery.
 */
#ifndef MR_MESSAGE_PAYLOAD_H
#define MR_MESSAGE_PAYLOAD_H

#include <millrace/status.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/prefetch.h"
#include "base/text.h"
#include "message/body.h"

/* The numbers in these three enums are part of the store's format. */
enum mr_field {
    MR_FIELD_DESTINATION,
    MR_FIELD_ID,     /* only if the producer chose one: see mr_payload_id */
    MR_FIELD_NATIVE, /* what the other fields lose of its sender's encoding; only for that protocol
                      */
    MR_FIELD_CORRELATION_ID,
    MR_FIELD_REPLY_TO,
    MR_FIELD_TYPE,
    MR_FIELD_GROUP_ID,
    MR_FIELD_ORIGINAL_DESTINATION, /* set by the broker, on dead letters and composite sends */
    MR_FIELD_PROPERTIES,           /* packed: see property.h */
    MR_FIELD_BODY,
    MR_FIELD_COUNT
};

enum mr_body_format {
    MR_FORMAT_BYTES,
    MR_FORMAT_TEXT, /* UTF-8 */
    MR_FORMAT_NONE,
    MR_FORMAT_MAP, /* these three are opaque to the broker */
    MR_FORMAT_STREAM,
    MR_FORMAT_OBJECT
};

enum mr_trait {
    MR_TRAIT_PERSISTENT = 1,
    MR_TRAIT_COMPRESSED = 2, /* only opaque bodies: text and bytes are inflated on arrival */
    MR_TRAIT_DEAD_LETTER = 4,
    MR_TRAIT_USER_ID = 128,     /* a broker has set its JMSXUserID; no sender can set this */
    MR_TRAIT_RETAIN = 16,       /* mr_payload_create sets it if MR_RETAIN_PROPERTY is true */
    MR_TRAIT_NEEDS_CONSUMER = 8 /* only on its way to the broker, which refuses it or clears this */
};

enum {
    MR_DEFAULT_PRIORITY = 4,
    MR_MAX_PRIORITY = 9,
    MR_ID_SIZE = 32
};

/* Broker-made ids are this and the sequence number, which reads as a JMS message id too. */
#define MR_ID_PREFIX "ID:mr:1:1:"

/* The first asks a topic to keep a message for later subscribers, and the second marks a replay. */
#define MR_RETAIN_PROPERTY   MR_TEXT("ActiveMQ.Retain")
#define MR_RETAINED_PROPERTY MR_TEXT("ActiveMQ.Retained")

struct mr_envelope {
    int64_t timestamp; /* ms since 1970; the broker fills in a 0 */
    int64_t expires;   /* likewise; 0: never */
    int32_t group_sequence;
    uint8_t priority;
    uint8_t format; /* an mr_body_format */
    uint8_t traits; /* mr_trait bits */
};

/* A payload in the making. Everything in it is borrowed. */
struct mr_draft {
    struct mr_envelope envelope;
    struct mr_text fields[MR_FIELD_COUNT];
};

struct mr_payload {
    atomic_uint references;
    atomic_uint holders; /* the broker's count of places that hold it, to charge its memory once */
    uint64_t sequence;   /* stamped by the broker: rising, and unique across restarts */
    uint64_t sender;     /* stamped by the broker: the number of the connection; not stored */
    struct mr_envelope envelope;
    uint32_t starts[MR_FIELD_COUNT + 1]; /* into data; a field that is present ends in a NUL */
    bool shares_body; /* `data` has a pointer to an mr_body where `starts` has the body itself */
    char data[];
};

#define MR_USER_ID_PROPERTY MR_TEXT("JMSXUserID")

/*
 * Copies the draft. Without MR_TRAIT_USER_ID it drops any JMSXUserID property, which a consumer
 * would take for the broker's word on who sent it. Fails with MR_ELIMIT at 4 GiB.
 */
mr_status mr_payload_create(const struct mr_draft *draft, struct mr_payload **out);

/* The same, with `body` retained in place of the draft's. */
mr_status mr_payload_create_sharing(const struct mr_draft *draft, struct mr_body *body,
                                    struct mr_payload **out);

/* The same, for a body that is of no further use where it lies: see mr_body_move. */
mr_status mr_payload_create_moving(const struct mr_draft *draft, struct mr_payload **out);

/* The same, for a draft that borrows from a frame. A huge body is moved, even if this fails. */
static inline mr_status mr_payload_create_from_frame(const struct mr_draft *draft,
                                                     struct mr_payload **out)
{
    return draft->fields[MR_FIELD_BODY].size > MR_HUGE_SIZE ? mr_payload_create_moving(draft, out)
                                                            : mr_payload_create(draft, out);
}

/* The same, for a draft that has the body of `source`, which is shared unless it is small. */
mr_status mr_payload_derive(const struct mr_draft *draft, struct mr_payload *source,
                            struct mr_payload **out);

/*
 * The same for a message that goes on to one destination, where smaller bodies are worth sharing.
 */
mr_status mr_payload_forward(const struct mr_draft *draft, struct mr_payload *source,
                             struct mr_payload **out);

/* A reference to the payload's body, which must be present; or NULL without memory. */
struct mr_body *mr_payload_share_body(struct mr_payload *payload);

/* Makes a payload of bytes that have no header but their destination, neither of them absent. */
mr_status mr_payload_create_bytes(struct mr_text destination, struct mr_text body,
                                  struct mr_payload **out);

/* A draft that borrows from the payload, from which to make a changed copy. */
void mr_payload_to_draft(const struct mr_payload *payload, struct mr_draft *out);

static inline struct mr_payload *mr_payload_retain(struct mr_payload *payload)
{
    atomic_fetch_add_explicit(&payload->references, 1, memory_order_relaxed);
    return payload;
}

/* Takes NULL too. */
void mr_payload_release(struct mr_payload *payload);

/* Gives up several references at once. Not for NULL. */
void mr_payload_release_many(struct mr_payload *payload, unsigned count);

static inline void mr_payload_release_both(struct mr_payload *payload)
{
    mr_payload_release_many(payload, 2);
}

/* How many messages ahead a loop over another thread's payloads asks for them. */
enum {
    MR_READ_AHEAD = 8
};

/* Asks for the counts, which its next holder changes, and for what follows them. Takes NULL too. */
static inline void mr_payload_prefetch(const struct mr_payload *payload)
{
    if (!payload)
        return;
    mr_prefetch_to_write(payload);
    __builtin_prefetch((const char *)payload + MR_CACHE_LINE);
    __builtin_prefetch(payload->data + MR_CACHE_LINE / 2);
}

static inline void mr_payload_stamp(struct mr_payload *payload, uint64_t sequence, int64_t now)
{
    payload->sequence = sequence;
    if (payload->envelope.timestamp == 0)
        payload->envelope.timestamp = now;
}

/* Only for a payload that shares its body. */
static inline struct mr_body *mr_payload_shared_body(const struct mr_payload *payload)
{
    void *body;
    memcpy((void *)&body, payload->data + payload->starts[MR_FIELD_BODY], sizeof body);
    return body;
}

static inline struct mr_text mr_payload_field(const struct mr_payload *payload, enum mr_field field)
{
    if (field == MR_FIELD_BODY && __builtin_expect(payload->shares_body, 0))
        return mr_payload_shared_body(payload)->bytes;
    uint32_t start = payload->starts[field], end = payload->starts[field + 1];
    return start == end ? (struct mr_text){0}
                        : (struct mr_text){payload->data + start, end - start - 1};
}

/* What it costs in memory. A shared body counts in full for each payload. */
static inline size_t mr_payload_size(const struct mr_payload *payload)
{
    return sizeof *payload + payload->starts[MR_FIELD_COUNT];
}

static inline bool mr_payload_is(const struct mr_payload *payload, enum mr_trait trait)
{
    return payload->envelope.traits & trait;
}

static inline bool mr_payload_body_is_worth_sharing(const struct mr_payload *payload)
{
    return payload->shares_body ||
           payload->starts[MR_FIELD_COUNT] - payload->starts[MR_FIELD_BODY] > MR_SHARED_BODY_SIZE;
}

/* The producer's id, or else the broker's, which is written in `scratch`. It ends in a NUL. */
struct mr_text mr_payload_id(const struct mr_payload *payload, char scratch[MR_ID_SIZE]);

/* Appends the portable form that stores keep. */
bool mr_payload_encode(const struct mr_payload *payload, struct mr_buffer *to);

/* The same, but the end of that form, which is the body, is only borrowed as *rest. */
bool mr_payload_encode_headers(const struct mr_payload *payload, struct mr_buffer *to,
                               struct mr_text *rest);

/* Checks every size, so that damaged bytes give MR_ESTORE and nothing worse. */
mr_status mr_payload_decode(struct mr_text bytes, struct mr_payload **out);

/* The same, but the buffer's memory becomes the payload's, which leaves the buffer empty. */
mr_status mr_payload_decode_in_place(struct mr_buffer *bytes, struct mr_payload **out);

#endif
