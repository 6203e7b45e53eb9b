/* Reads and writes are few and large, because system calls are most of the generator's cost. */
#include "channel.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_SIZE = 256 * 1024
};

bool mr_bench_bytes_reserve(struct bytes *bytes, size_t size)
{
    size_t used = bytes_size(bytes);
    if (bytes->start > 0 && bytes->start >= used) {
        memcpy(bytes->data, bytes->data + bytes->start, used);
        bytes->start = 0;
        bytes->end = used;
    }
    if (bytes->capacity - bytes->end >= size)
        return true;

    size_t capacity = 2 * (bytes->end + size);
    char *data = realloc(bytes->data, capacity);
    if (!data)
        return mr_bench_fail("out of memory");
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

bool mr_bench_bytes_format(struct bytes *bytes, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        return mr_bench_fail("out of memory");

    bool ok = mr_bench_bytes_reserve(bytes, (size_t)size);
    if (ok) {
        memcpy(bytes->data + bytes->end, text, (size_t)size);
        bytes->end += (size_t)size;
    }
    free(text);
    return ok;
}

static const char *tls_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    return reason ? reason : strerror(errno);
}

SSL_CTX *mr_bench_tls_context(const char *ca_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !(ca_file ? SSL_CTX_load_verify_file(context, ca_file)
                              : SSL_CTX_set_default_verify_paths(context))) {
        mr_bench_fail("cannot load %s: %s", ca_file ? ca_file : "the system's certificates",
                      tls_reason());
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_SIZE);
    return context;
}

static int connect_to(const struct addrinfo *address, int64_t patience)
{
    int fd = socket(address->ai_family, address->ai_socktype, address->ai_protocol);
    if (fd < 0)
        return -1;

    int on = 1;
    struct timeval limit = {patience / SECOND, patience % SECOND / MICROSECOND};
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        connect(fd, address->ai_addr, address->ai_addrlen) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

bool mr_bench_channel_open(struct channel *channel, const char *host, int port, int64_t patience)
{
    *channel = (struct channel){.socket = -1, .blocking = true};

    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    int error =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (error != 0)
        return mr_bench_fail("cannot find %s: %s", host, gai_strerror(error));

    for (struct addrinfo *at = addresses; at && channel->socket < 0; at = at->ai_next)
        channel->socket = connect_to(at, patience);
    if (channel->socket < 0)
        mr_bench_fail("cannot connect to %s:%d: %s", host, port, strerror(errno));
    freeaddrinfo(addresses);
    return channel->socket >= 0;
}

bool mr_bench_channel_start_tls(struct channel *channel, SSL_CTX *context, const char *host)
{
    SSL *tls = channel->tls = SSL_new(context);
    if (tls && SSL_set_fd(tls, channel->socket) && SSL_set1_host(tls, host) &&
        SSL_set_tlsext_host_name(tls, host) && SSL_connect(tls) == 1)
        return true;
    if (tls && SSL_get_verify_result(tls) != X509_V_OK)
        return mr_bench_fail("cannot trust %s: %s; --ca-file names an authority", host,
                             X509_verify_cert_error_string(SSL_get_verify_result(tls)));
    return mr_bench_fail("cannot start TLS with %s: %s", host, tls_reason());
}

bool mr_bench_channel_set_blocking(struct channel *channel, bool blocking)
{
    int non_blocking = !blocking;
    channel->blocking = blocking;
    return ioctl(channel->socket, FIONBIO, &non_blocking) == 0 ||
           mr_bench_fail("cannot set up a socket: %s", strerror(errno));
}

void mr_bench_channel_close(struct channel *channel)
{
    SSL_free(channel->tls);
    if (channel->socket >= 0)
        close(channel->socket);
    free(channel->in.data);
    free(channel->out.data);
}

/* Judges a read or write that moved nothing: true if the socket is only not ready. */
static bool can_retry(const struct channel *channel, ssize_t result)
{
    bool not_ready = result < 0 && (errno == EAGAIN || errno == EINTR);
    if (channel->tls) {
        int error = SSL_get_error(channel->tls, (int)result);
        not_ready = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
    }
    if (not_ready)
        return !channel->blocking || mr_bench_fail("the broker did not answer in time");
    if (result == 0)
        return mr_bench_fail("the broker closed the connection");
    return mr_bench_fail("the connection failed: %s", tls_reason());
}

bool mr_bench_channel_read(struct channel *channel)
{
    struct bytes *in = &channel->in;
    size_t before = bytes_size(in);
    /* epoll knows nothing of records that OpenSSL has read ahead, so those are all taken now. */
    do {
        if (!mr_bench_bytes_reserve(in, READ_SIZE))
            return false;
        ssize_t size = channel->tls ? SSL_read(channel->tls, in->data + in->end, READ_SIZE)
                                    : recv(channel->socket, in->data + in->end, READ_SIZE, 0);
        if (size <= 0) /* a broker's last words come before its close is reported */
            return bytes_size(in) > before || can_retry(channel, size);
        in->end += (size_t)size;
    } while (channel->tls && SSL_has_pending(channel->tls));
    return true;
}

bool mr_bench_channel_write(struct channel *channel)
{
    struct bytes *out = &channel->out;
    while (bytes_size(out) > 0) {
        const char *data = out->data + out->start;
        int offered = (int)smaller((int64_t)bytes_size(out), INT32_MAX);
        ssize_t size = channel->tls ? SSL_write(channel->tls, data, offered)
                                    : send(channel->socket, data, (size_t)offered, 0);
        if (size <= 0)
            return can_retry(channel, size);
        out->start += (size_t)size;
    }
    return true;
}
