/*
 * URIs, taken apart and percent-decoded once. There are three forms:
 *
 *   scheme://user:password@host:port/path?name=value&name=value
 *   failover:(uri,uri)?name=value           the brackets may be left out, with the options
 *   /queue/orders?consumer.name=value       a destination
 *
 * Errors never quote a whole URI, since it may hold a password.
 */
#ifndef MR_BASE_URI_H
#define MR_BASE_URI_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

enum {
    MR_NO_PORT = -1,
    MR_MAX_URI_SIZE = 16384
};

struct mr_uri_option {
    const char *name; /* without ActiveMQ's "jms." or "consumer." prefix */
    const char *value;
};

/* Immutable. Its strings live as long as it does. */
struct mr_uri {
    const char *scheme;          /* in lower case; "" for a destination */
    const char *user, *password; /* NULL when absent */
    const char *host;            /* without an IPv6 address's brackets; may be "" */
    int port;                    /* or MR_NO_PORT */
    const char *path;            /* may be ""; a destination's name, which is not decoded */
    struct mr_uri **members;     /* failover's URIs */
    size_t member_count;
    struct mr_uri_option *options;
    size_t option_count;
};

/* Both fail with MR_EINVAL or MR_ENOMEM. */
mr_status mr_uri_parse(const char *text, struct mr_uri **out);
mr_status mr_uri_parse_destination(const char *text, struct mr_uri **out);

/* Takes NULL too. */
void mr_uri_free(struct mr_uri *uri);

/* Appends "scheme://host:port", which is safe to log, and keeps a NUL after it. */
bool mr_uri_append_address(struct mr_buffer *to, const char *scheme, const char *host, int port);

/* Appends any URI or path with its passwords replaced by "***", and keeps a NUL after it. */
bool mr_uri_append_redacted(struct mr_buffer *to, const char *text);

#endif
