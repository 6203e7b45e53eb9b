/* The body of a POST, read as JSON in little more memory than its text takes. */
#ifndef MR_ADMIN_POST_H
#define MR_ADMIN_POST_H

#include <event2/buffer.h>

#include "admin/json.h"

struct mr_post {
    json_t *arguments; /* an object */
    /*
     * The `body` or `bodyBase64` of the last message, if that is so large that `arguments` has an
     * empty string in its place. A NUL follows it. Otherwise it is absent.
     */
    struct mr_text large_body;
    struct mr_buffer storage; /* of that body */
};

/*
 * Empties `input`. A post that `has_messages` is a message, or has a list of `messages`, of which
 * only as many are read as one step can send. What remains without the large body may take `most`
 * bytes beyond those of a usual step. The caller frees `arguments` and `storage`, even after a
 * failure.
 */
mr_status mr_post_read(struct evbuffer *input, bool has_messages, size_t most, struct mr_post *out);

#endif
