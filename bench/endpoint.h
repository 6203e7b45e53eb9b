/* The broker that a URI names, and the blocking exchanges that open and end a connection to it. */
#ifndef MR_BENCH_ENDPOINT_H
#define MR_BENCH_ENDPOINT_H

#include "dialect.h"

struct endpoint {
    const struct plan *plan;
    const struct dialect *dialect;
    char *host;
    int port;
    char *user, *password;
    SSL_CTX *tls; /* NULL for plain TCP */
};

/* Reads plan->uri. Free the endpoint even after a failure. */
bool mr_bench_endpoint_init(struct endpoint *endpoint, const struct plan *plan);
void mr_bench_endpoint_free(struct endpoint *endpoint);

/* Connects and logs in. Close the channel even after a failure. */
bool mr_bench_endpoint_connect(const struct endpoint *endpoint, struct channel *channel);
bool mr_bench_endpoint_subscribe(const struct endpoint *endpoint, struct channel *channel,
                                 int64_t destination);

/* Waits until the broker has taken all that was written, so no acknowledgement is left behind. */
bool mr_bench_endpoint_part(const struct endpoint *endpoint, struct channel *channel);

/* Has the broker forget whatever it would keep for the channel once that has closed. */
bool mr_bench_endpoint_end_session(const struct endpoint *endpoint, const struct channel *channel);

#endif
