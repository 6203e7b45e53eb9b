/* Between payloads and the two frames that carry them, SEND and MESSAGE. Pure functions. */
#ifndef MR_STOMP_CODEC_MESSAGE_H
#define MR_STOMP_CODEC_MESSAGE_H

#include "message/delivery.h"
#include "message/rendering.h"
#include "stomp/codec/frame.h"

/* How the other end of a connection is spoken to. */
struct mr_stomp_dialect {
    enum mr_stomp_version version;
    bool extended; /* both ends are Millrace */
    bool level_2;  /* and both have the extension's second level */
};

/*
 * Spells a destination as the link wants it: each name of a composite with its prefix, and no
 * options. *out is the input if that was so already, and otherwise lies in `scratch`.
 */
mr_status mr_stomp_destination(struct mr_text given, struct mr_buffer *scratch,
                               struct mr_text *out);

/* The readers use a huge body up: see mr_payload_create_from_frame. */

/* Makes a payload of a SEND. What only a broker may set is left out. */
mr_status mr_stomp_read_send(const struct mr_stomp_frame *frame, size_t max_properties,
                             bool level_2, struct mr_payload **out);

/* Makes a delivery of a MESSAGE, all but its tag. The caller releases it. */
mr_status mr_stomp_read_message(const struct mr_stomp_frame *frame, struct mr_delivery *out);

/*
 * The writers give a frame up to its body. The caller adds the body and MR_STOMP_FRAME_END, so
 * that a large body need not be copied.
 */

size_t mr_stomp_send_bound(const struct mr_payload *payload);

/* The receipt and the transaction are left out if they are 0. */
char *mr_stomp_write_send(char *to, const struct mr_payload *payload,
                          struct mr_stomp_dialect dialect, uint64_t receipt, uint64_t transaction);

/* A number that changes little from frame to frame keeps all but its last four digits as text. */
struct mr_stomp_counter {
    uint64_t base; /* a multiple of 10,000, which `digits` spells without those; 0 at first */
    char digits[MR_DECIMAL_SIZE];
    unsigned size;
};

/* What all MESSAGE frames of one subscription share, encoded once. */
struct mr_stomp_template {
    struct mr_stomp_dialect dialect;
    bool acknowledged; /* the client acknowledges each delivery */
    bool has_ack;      /* `text` ends in the middle of an ack header, before the tag */
    struct mr_buffer text;

    /* Guarded by the lock of what is written to. */
    struct mr_stomp_counter tag, sequence, time;
};

/* `id` is the client's name for the subscription, and `number` the server's. */
bool mr_stomp_template_init(struct mr_stomp_template *template, struct mr_stomp_dialect dialect,
                            struct mr_text id, uint64_t number, bool acknowledged);

size_t mr_stomp_message_bound(const struct mr_stomp_template *template,
                              const struct mr_delivery *delivery);
char *mr_stomp_write_message(char *to, struct mr_stomp_template *template,
                             const struct mr_delivery *delivery);

/*
 * The same for long headers: appends the first few, and gives the rest of them as a rendering. The
 * buffer records it if memory runs out.
 */
struct mr_rendering mr_stomp_start_message(struct mr_buffer *to, struct mr_stomp_template *template,
                                           const struct mr_delivery *delivery);

/* The value of an ack header is "SUBSCRIPTION-TAG", so 1.2 needs no record of deliveries. */
bool mr_stomp_read_ack(struct mr_text ack, uint64_t *subscription, uint64_t *tag);

/* The values of amq-msg-type, by mr_body_format. ActiveMQ knows the first two. */
extern const char *const mr_stomp_body_types[MR_FORMAT_OBJECT + 1];

#endif
