/*
 * The addresses in `listen`. They are prepared once, so that a mistake shows at the start even on
 * a standby, and opened each time that the broker becomes active. Not locked.
 */
#ifndef MR_EMBED_ENDPOINTS_H
#define MR_EMBED_ENDPOINTS_H

#include "base/buffer.h"
#include "broker/core.h"
#include "net/net.h"

struct mr_endpoints {
    struct mr_endpoint *items; /* in the order of `listen` */
    size_t count;
    struct mr_tls *admin_tls; /* or NULL */
};

/* Reads the TLS files, and refuses an address that would let strangers in. Binds nothing. */
mr_status mr_endpoints_prepare(const mr_settings *settings, struct mr_endpoints *out);

/* Refuses what opening them, and the admin listener at `admin` or NULL, would. Opens no port. */
mr_status mr_endpoints_try(const struct mr_endpoints *endpoints, const struct mr_uri *admin);

/* Closes the sockets first if need be. Harmless on a zeroed struct. */
void mr_endpoints_free(struct mr_endpoints *endpoints);

/* Opens and logs every endpoint, or opens none. */
mr_status mr_endpoints_open(struct mr_endpoints *endpoints, const mr_settings *settings,
                            struct mr_net *net, struct mr_core *core);
void mr_endpoints_close(struct mr_endpoints *endpoints);

/* Takes on what was prepared from the same `listen`, and leaves the old certificates in `fresh`. */
void mr_endpoints_renew(struct mr_endpoints *endpoints, struct mr_endpoints *fresh);

/* Appends an endpoint's URI with the port that it really has. False if it is not open. */
bool mr_endpoints_append_uri(const struct mr_endpoints *endpoints, size_t index,
                             struct mr_buffer *to);

#endif
