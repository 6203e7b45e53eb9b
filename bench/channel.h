/* One of the generator's connections: a socket, perhaps with TLS, and a buffer each way. */
#ifndef MR_BENCH_CHANNEL_H
#define MR_BENCH_CHANNEL_H

#include <openssl/ssl.h>

#include "bench.h"

/* The bytes from start to end are waiting to be parsed or written. */
struct bytes {
    char *data;
    size_t start, end, capacity;
};

struct channel {
    int socket;
    SSL *tls;
    struct bytes in, out;
    bool blocking;       /* until the handshake is over */
    bool awaits_room;    /* epoll watches it for output too */
    size_t header_guess; /* STOMP: the length of the previous delivery's head */
    int64_t serial;      /* MQTT: makes its client id */
    uint16_t last_id;    /* MQTT: of its latest persistent send */
    bool introduced;     /* NATS: the server has sent its first INFO */
};

/* Makes room for `size` more bytes after the end. */
bool mr_bench_bytes_reserve(struct bytes *bytes, size_t size);
bool mr_bench_bytes_format(struct bytes *bytes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline size_t bytes_size(const struct bytes *bytes)
{
    return bytes->end - bytes->start;
}

/* A NULL ca_file trusts the system's authorities. */
SSL_CTX *mr_bench_tls_context(const char *ca_file);

/* The channel starts out blocking, for at most `patience` a call. Close it even after a failure. */
bool mr_bench_channel_open(struct channel *channel, const char *host, int port, int64_t patience);
bool mr_bench_channel_start_tls(struct channel *channel, SSL_CTX *context, const char *host);
bool mr_bench_channel_set_blocking(struct channel *channel, bool blocking);
void mr_bench_channel_close(struct channel *channel);

/* Each moves what the socket gives or takes now, which may be nothing. */
bool mr_bench_channel_read(struct channel *channel);
bool mr_bench_channel_write(struct channel *channel);

#endif
