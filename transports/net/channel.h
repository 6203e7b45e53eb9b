/* A connected socket, with or without TLS. No call waits, and only one thread may use it. */
#ifndef MR_NET_CHANNEL_H
#define MR_NET_CHANNEL_H

#include <sys/uio.h>

#include "net/tls.h"

struct mr_channel {
    int socket;         /* or -1 */
    struct ssl_st *ssl; /* or NULL */
    bool awaits_transmission;
};

enum mr_io {
    MR_IO_DONE,
    MR_IO_AGAIN,      /* call again without waiting: TLS holds what the socket no longer shows */
    MR_IO_WANT_READ,  /* call again once the socket is readable */
    MR_IO_WANT_WRITE, /* or writable */
    MR_IO_END,        /* the peer has finished sending */
    MR_IO_FAILED      /* mr_last_error says why */
};

/* Takes over the socket. */
void mr_channel_open(struct mr_channel *channel, int socket);

/* `host` is what a client expects of the server's certificate; NULL makes this the server. */
mr_status mr_channel_secure(struct mr_channel *channel, struct mr_tls *tls, const char *host);
enum mr_io mr_channel_handshake(struct mr_channel *channel);

/* The last common name in the peer's verified certificate, to be freed; NULL if there is none. */
char *mr_channel_certified_name(const struct mr_channel *channel);

/*
 * Both set *size, whatever the result. After a short write, offer the same bytes again. Writing no
 * pieces finds out whether the connection has failed.
 */
enum mr_io mr_channel_read(struct mr_channel *channel, char *to, size_t capacity, size_t *size);
enum mr_io mr_channel_write(struct mr_channel *channel, struct iovec *pieces, size_t count,
                            size_t *size);

/* Tells the peer that nothing more will come. From here on, reads bypass TLS. */
void mr_channel_finish(struct mr_channel *channel);

/* While this is on, the socket becomes writable only when the kernel has transmitted everything. */
void mr_channel_await_transmission(struct mr_channel *channel, bool on);

/* No more than this many of the last bytes written would be lost if the socket were reset now. */
size_t mr_channel_untransmitted(const struct mr_channel *channel);

/* Whether the peer's system has acknowledged all that was written. */
bool mr_channel_is_delivered(const struct mr_channel *channel);

/* The memory in which TLS keeps records that are partly read or written. */
size_t mr_channel_buffered(const struct mr_channel *channel);

bool mr_channel_has_input(const struct mr_channel *channel);

void mr_channel_close(struct mr_channel *channel);

#endif
