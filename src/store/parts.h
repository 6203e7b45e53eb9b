/*
 * A huge body is stored in parts, apart from its headers, so that no commit has to write or delete
 * all of it. Parts that belong to no message are listed in the store as loose: from the commit of
 * the first part to that of the message, and again once the message has gone. Upkeep deletes loose
 * parts unless their upload is in progress, which only memory knows. So a kill ends every upload.
 */
#ifndef MR_STORE_PARTS_H
#define MR_STORE_PARTS_H

#include "store/store.h"

enum {
    MR_PART_SIZE = 1 << 20, /* of each part but the last */
    MR_PARTS_IN_A_STEP = 4, /* of a download */
    MR_LARGEST_STORED = 1000000000
};

struct mr_body_upload {
    struct mr_payload *payload; /* retained */
    int64_t id;                 /* the store's number for the body, or 0 before it has chosen one */
    int64_t written;            /* parts that are committed */
    bool taken;                 /* by a message of the open transaction */
};

/* For a payload that mr_is_stored_in_parts. Parts are numbered from 0. */
int64_t mr_part_count(const struct mr_payload *payload);
struct mr_text mr_part_of(const struct mr_payload *payload, int64_t number);

/* Fails for a payload that no store takes. */
mr_status mr_check_stored_size(const struct mr_payload *payload);

/* `uploads` holds struct mr_body_upload. This finds the payload's, or begins it. */
mr_status mr_body_uploads_get(struct mr_buffer *uploads, struct mr_payload *payload,
                              struct mr_body_upload **out);

/* Gives the parts written so far to a message of the open transaction. Zero if there are none. */
struct mr_body_upload mr_body_uploads_take(struct mr_buffer *uploads,
                                           const struct mr_payload *payload);

/* After a transaction: ends the uploads that it took, or puts them back if it failed. */
void mr_body_uploads_conclude(struct mr_buffer *uploads, bool committed);

/* False if the payload had no upload. */
bool mr_body_uploads_cancel(struct mr_buffer *uploads, const struct mr_payload *payload);

bool mr_body_uploads_have(const struct mr_buffer *uploads, int64_t id);
void mr_body_uploads_free(struct mr_buffer *uploads);

/* Goes on with the row's download, or starts it afresh. True in that case. */
bool mr_body_download_begin(struct mr_body_download *download, int64_t serial, int64_t checksum,
                            size_t size);

#endif
