/*
 * A reply that has a large body in it. The body stays in its message, and is encoded one piece at
 * a time as the socket takes it.
 */
#ifndef MR_ADMIN_DOWNLOAD_H
#define MR_ADMIN_DOWNLOAD_H

#include <event2/http.h>

#include "broker/messages.h"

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
    struct mr_attachment attachment;
    struct mr_buffer reply;
    struct mr_text unsent; /* of the body */
};

/* Answers the request. It takes the attachment, whose body must not be empty, and the reply. */
void mr_download_start(struct mr_download *download, struct evhttp_request *request,
                       struct mr_attachment *attachment, struct mr_buffer *reply);

/* For a connection that is closing. Takes an idle download too. */
void mr_download_abandon(struct mr_download *download);

#endif
