/*
 * What Millrace adds to STOMP, so that its own client means the same by a request over a socket as
 * in one process. Both CONNECT and CONNECTED must carry "millrace:1" before any of it is used.
 */
#ifndef MR_STOMP_CODEC_EXTENSION_H
#define MR_STOMP_CODEC_EXTENSION_H

#include "message/link.h"
#include "stomp/codec/frame.h"
#include "stomp/codec/message.h"
#include "stomp/codec/writer.h"

#define MR_STOMP_EXTENSION         "millrace"
#define MR_STOMP_EXTENSION_VERSION MR_TEXT("1")
#define MR_STOMP_OBEYS_PAUSES      "millrace-obeys-pauses" /* on CONNECT */
#define MR_STOMP_RESUME_ID         "millrace-resume-id"    /* on CONNECT */
#define MR_STOMP_RUN               "millrace-run"          /* on CONNECTED */
#define MR_STOMP_LEVEL             "millrace-level"        /* on CONNECT and CONNECTED */
#define MR_STOMP_FINAL             "millrace-final"        /* on an ERROR that the close follows */

enum {
    MR_STOMP_OWN_LEVEL = 2,
    MR_STOMP_MOST_REPEATS = 4096 /* a broker knows a repeat of that many of a client's last sends */
};

/* What a CONNECT or a CONNECTED of STOMP 1.2 offers. */
struct mr_stomp_dialect mr_stomp_offered_dialect(const struct mr_stomp_frame *frame);

/*
 * A CONTROL frame carries a request that STOMP has no exact words for. Its `subscription` and
 * `transaction` headers are spelt as in any other frame, and left to the caller.
 */
bool mr_stomp_is_control(enum mr_request_kind kind);
void mr_stomp_add_control(struct mr_stomp_writer writer, const struct mr_request *request);

union mr_stomp_control_details {
    struct mr_record record; /* its value is the frame's body */
    struct mr_credit_request credit;
};

/* The request borrows from the frame, and may point into `details`. */
mr_status mr_stomp_read_control(const struct mr_stomp_frame *frame, struct mr_request *request,
                                union mr_stomp_control_details *details);

/* The broker grants credit in a CONTROL frame too. Reading is false for any other frame. */
void mr_stomp_add_credit(struct mr_stomp_writer writer, const struct mr_credit *credit);
bool mr_stomp_read_credit(const struct mr_stomp_frame *frame, struct mr_credit *out);

/* A PAUSE frame tells that a destination is full, or has room again. */
void mr_stomp_add_pause(struct mr_stomp_writer writer, const struct mr_pause *pause);
mr_status mr_stomp_read_pause(const struct mr_stomp_frame *frame, struct mr_pause *out);

/* Every ERROR names its status. One from another broker reads as MR_EFAILED. */
void mr_stomp_add_status(struct mr_stomp_writer writer, mr_status status);
mr_status mr_stomp_read_status(const struct mr_stomp_frame *frame);

#endif
