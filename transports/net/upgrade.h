/* The HTTP exchange that opens a WebSocket (RFC 6455, section 4.2), as a pure function. */
#ifndef MR_NET_UPGRADE_H
#define MR_NET_UPGRADE_H

#include <millrace/status.h>

#include "base/buffer.h"

enum {
    MR_MAX_UPGRADE_SIZE = 16384
};

struct mr_protocol;

struct mr_subprotocol {
    const char *name; /* NULL ends a list, in which the best comes first */
    const struct mr_protocol *protocol;
};

struct mr_upgrade_rules {
    const char *allowed_origins; /* a list, in which "*" is any; or NULL */
    bool local_only; /* being on this machine is the only credential that a client needs */
    const struct mr_subprotocol *subprotocols;
};

/*
 * Reads the request that starts `input`, and appends the HTTP answer, which for a failure is the
 * refusal. *used is the request's size, or 0 with MR_OK and no answer if it is not all there yet.
 * *protocol changes only if the client chose a subprotocol.
 */
mr_status mr_upgrade_answer(struct mr_text input, const struct mr_upgrade_rules *rules,
                            struct mr_buffer *answer, size_t *used,
                            const struct mr_protocol **protocol);

#endif
