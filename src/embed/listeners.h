/*
 * A broker's client listeners. They are prepared once, so that a mistake shows at the start even on
 * a standby, and opened each time that the broker becomes active. Not locked.
 */
#ifndef MR_EMBED_LISTENERS_H
#define MR_EMBED_LISTENERS_H

#include "base/buffer.h"
#include "broker/core.h"
#include "net/net.h"

struct mr_listeners {
    struct mr_endpoint *endpoints; /* in the order of `listen` */
    size_t count;
    struct mr_tls *admin_tls; /* or NULL */
};

/* Reads the TLS files, and refuses an address that would let strangers in. Binds nothing. */
mr_status mr_listeners_prepare(const mr_settings *settings, struct mr_listeners *out);

/* Closes them first if need be. Harmless on a zeroed struct. */
void mr_listeners_free(struct mr_listeners *listeners);

/* Opens all, and logs each, or opens none. */
mr_status mr_listeners_open(struct mr_listeners *listeners, const mr_settings *settings,
                            struct mr_net *net, struct mr_core *core);
void mr_listeners_close(struct mr_listeners *listeners);

/* Takes on what was prepared from the same `listen`, and leaves the old certificates in `fresh`. */
void mr_listeners_renew(struct mr_listeners *listeners, struct mr_listeners *fresh);

/* Appends one's URI with the port that it really has. False if it is not open. */
bool mr_listeners_append_uri(const struct mr_listeners *listeners, size_t index,
                             struct mr_buffer *to);

#endif
