/*
 * Certificates and rules for TLS 1.2 or later, read from files once. They never change, so a reload
 * makes new ones, and bad files change nothing. Every call is thread-safe.
 */
#ifndef MR_NET_TLS_H
#define MR_NET_TLS_H

#include "settings/settings.h"

struct mr_tls;
struct ssl_ctx_st;
struct ssl_st;

/* Both fail with MR_EINVAL and a sentence that names the setting and the file. */
mr_status mr_tls_for_server(const struct mr_listener_options *options, struct mr_tls **out);
mr_status mr_tls_for_client(const struct mr_connection_options *options, struct mr_tls **out);

struct mr_tls *mr_tls_retain(struct mr_tls *tls);
void mr_tls_release(struct mr_tls *tls); /* takes NULL too */

/* The SSL_CTX, borrowed, for a listener that does its own I/O. */
struct ssl_ctx_st *mr_tls_context(struct mr_tls *tls);

/* Makes the SSL for one socket: a client's that expects `host`, or with NULL a server's. */
mr_status mr_tls_start_session(struct mr_tls *tls, int socket, const char *host,
                               struct ssl_st **out);

/* The first cause in this thread's OpenSSL error queue, which it empties. A constant. */
const char *mr_tls_take_error(void);

#endif
