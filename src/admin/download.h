/*
 * A large reply, which is sent one piece at a time as the socket takes it. A message's body stays
 * in its message, and a report in its snapshot, until then. What the reply holds meanwhile counts
 * against memoryLimit.
 */
#ifndef MR_ADMIN_DOWNLOAD_H
#define MR_ADMIN_DOWNLOAD_H

#include <event2/http.h>

#include "admin/writer.h"
#include "broker/messages.h"

struct mr_admin_call;

enum mr_body_encoding {
    MR_ENCODING_RAW,
    MR_ENCODING_JSON, /* the inside of a string */
    MR_ENCODING_BASE64
};

/* A message whose body is to be put into a reply. It counts against memoryLimit. Zero is none. */
struct mr_attachment {
    struct mr_core *core;
    struct mr_payload *payload;
    enum mr_body_encoding encoding;
    size_t offset; /* in the reply */
};

void mr_attachment_init(struct mr_attachment *attachment, struct mr_core *core,
                        struct mr_payload *payload, enum mr_body_encoding encoding);

/* Leaves none. */
void mr_attachment_free(struct mr_attachment *attachment);

/* Only the listener's thread uses one. Zero is idle. */
struct mr_download {
    struct evhttp_request *request;
    struct mr_core *core; /* retained, or NULL on a standby */
    struct mr_buffer reply;
    size_t sent;             /* of the reply */
    struct mr_writer writer; /* refills the reply */
    struct mr_attachment attachment;
    struct mr_text unsent;           /* of the attachment's body */
    size_t counted;                  /* the memory that it holds, without that body */
    int64_t started_at, advanced_at; /* on the steady clock */
};

/* Whether the call's reply is too large to be sent in one piece. */
bool mr_download_is_needed(const struct mr_admin_call *call);

/*
 * Answers the request. It takes the call's reply, writer and attachment, whose body is not empty.
 */
void mr_download_start(struct mr_download *download, struct evhttp_request *request,
                       struct mr_admin_call *call);

/* For a connection that is closing. Takes an idle download too. */
void mr_download_abandon(struct mr_download *download);

#endif
