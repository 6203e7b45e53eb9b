/*
 * A plain read or write is one system call, and a short one is taken to mean that the socket is
 * empty or full: the events are level-triggered, so nothing is lost by not asking again.
 */
#include "net/channel.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

/* The system's default notices a vanished peer after two hours; these take two minutes. */
enum {
    PROBE_AFTER_SECONDS = 60,
    PROBE_INTERVAL_SECONDS = 15,
    PROBES = 4
};

static void set_tcp_option(int socket, int option, int value)
{
    setsockopt(socket, IPPROTO_TCP, option, &value, sizeof value);
}

void mr_channel_open(struct mr_channel *channel, int socket)
{
    int on = 1;
    set_tcp_option(socket, TCP_NODELAY, on);
    set_tcp_option(socket, TCP_KEEPIDLE, PROBE_AFTER_SECONDS);
    set_tcp_option(socket, TCP_KEEPINTVL, PROBE_INTERVAL_SECONDS);
    set_tcp_option(socket, TCP_KEEPCNT, PROBES);
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    channel->socket = socket;
}

mr_status mr_channel_secure(struct mr_channel *channel, struct mr_tls *tls, const char *host)
{
    return mr_tls_start_session(tls, channel->socket, host, &channel->ssl);
}

static enum mr_io socket_trouble(enum mr_io if_busy)
{
    if (errno == EAGAIN || errno == EINTR)
        return if_busy;
    return mr_fail(MR_IO_FAILED, "the connection was lost: %s", strerror(errno));
}

static enum mr_io tls_trouble(SSL *ssl, int result)
{
    switch (SSL_get_error(ssl, result)) {
    case SSL_ERROR_WANT_READ:
        return MR_IO_WANT_READ;
    case SSL_ERROR_WANT_WRITE:
        return MR_IO_WANT_WRITE;
    case SSL_ERROR_ZERO_RETURN:
        return mr_fail(MR_IO_END, "the other side closed the connection");
    case SSL_ERROR_SYSCALL:
        return mr_fail(MR_IO_FAILED, "the connection was lost: %s", strerror(errno));
    default:
        break;
    }
    if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        return mr_fail(MR_IO_FAILED, "the other side's TLS certificate is refused: %s",
                       X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
    return mr_fail(MR_IO_FAILED, "TLS failed: %s", mr_tls_take_error());
}

enum mr_io mr_channel_handshake(struct mr_channel *channel)
{
    ERR_clear_error();
    int result = SSL_do_handshake(channel->ssl);
    return result == 1 ? MR_IO_DONE : tls_trouble(channel->ssl, result);
}

char *mr_channel_certified_name(const struct mr_channel *channel)
{
    X509 *certificate = SSL_get0_peer_certificate(channel->ssl);
    if (!certificate || SSL_get_verify_result(channel->ssl) != X509_V_OK)
        return NULL;
    X509_NAME *subject = X509_get_subject_name(certificate);
    /* A subject runs from the general to the specific, as in DC=corp, CN=Users, CN=ann. */
    int index = -1;
    for (int next; (next = X509_NAME_get_index_by_NID(subject, NID_commonName, index)) >= 0;)
        index = next;
    if (index < 0)
        return NULL;

    unsigned char *text = NULL;
    int size =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    /* A NUL inside would let "admin\0x" pass for "admin". */
    char *name = size > 0 && !memchr(text, 0, (size_t)size) ? strdup((char *)text) : NULL;
    OPENSSL_free(text);
    return name;
}

static enum mr_io read_tls(SSL *ssl, char *to, size_t capacity, size_t *size)
{
    ERR_clear_error();
    while (*size < capacity) {
        size_t count;
        if (!SSL_read_ex(ssl, to + *size, capacity - *size, &count))
            return tls_trouble(ssl, 0);
        *size += count;
        if (count < SSL3_RT_MAX_PLAIN_LENGTH && !SSL_has_pending(ssl))
            return MR_IO_DONE;
    }
    return MR_IO_AGAIN;
}

enum mr_io mr_channel_read(struct mr_channel *channel, char *to, size_t capacity, size_t *size)
{
    *size = 0;
    if (channel->ssl)
        return read_tls(channel->ssl, to, capacity, size);
    ssize_t count = recv(channel->socket, to, capacity, 0);
    if (count < 0)
        return socket_trouble(MR_IO_WANT_READ);
    *size = (size_t)count;
    return count ? MR_IO_DONE : MR_IO_END;
}

static enum mr_io write_tls(SSL *ssl, const struct iovec *piece, size_t *size)
{
    ERR_clear_error();
    for (size_t done = 0, count; done < piece->iov_len; done += count, *size += count) {
        if (!SSL_write_ex(ssl, (char *)piece->iov_base + done, piece->iov_len - done, &count))
            return tls_trouble(ssl, 0);
    }
    return MR_IO_DONE;
}

static enum mr_io write_plain(int socket, struct iovec *pieces, size_t count, size_t *size)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count < IOV_MAX ? count : IOV_MAX};
    ssize_t sent = count == 1 ? send(socket, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL)
                              : sendmsg(socket, &message, MSG_NOSIGNAL);
    if (sent < 0)
        return socket_trouble(MR_IO_WANT_WRITE);
    *size = (size_t)sent;
    return MR_IO_DONE;
}

enum mr_io mr_channel_write(struct mr_channel *channel, struct iovec *pieces, size_t count,
                            size_t *size)
{
    *size = 0;
    if (!channel->ssl || count == 0)
        return write_plain(channel->socket, pieces, count, size);
    enum mr_io result = MR_IO_DONE;
    for (size_t i = 0; i < count && result == MR_IO_DONE; i++)
        result = write_tls(channel->ssl, &pieces[i], size);
    return result;
}

static void end_tls(struct mr_channel *channel)
{
    SSL_free(channel->ssl);
    channel->ssl = NULL;
}

void mr_channel_finish(struct mr_channel *channel)
{
    if (channel->ssl && SSL_is_init_finished(channel->ssl))
        SSL_shutdown(channel->ssl);
    end_tls(channel);
    shutdown(channel->socket, SHUT_WR);
}

static int queued_bytes(const struct mr_channel *channel, unsigned long queue)
{
    int count = 0;
    ioctl(channel->socket, queue, &count);
    return count;
}

void mr_channel_await_transmission(struct mr_channel *channel, bool on)
{
    int low_water = on; /* 0 is the system's default */
    if (channel->awaits_transmission != on)
        setsockopt(channel->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &low_water, sizeof low_water);
    channel->awaits_transmission = on;
}

/*
 * A peer that is behind may be dead, so then only what it has acknowledged counts. It can read
 * nothing of a TLS record that lacks its end.
 */
size_t mr_channel_untransmitted(const struct mr_channel *channel)
{
    if (queued_bytes(channel, SIOCOUTQNSD) == 0)
        return 0;
    return (size_t)queued_bytes(channel, SIOCOUTQ) + (channel->ssl ? SSL3_RT_MAX_PLAIN_LENGTH : 0);
}

bool mr_channel_is_delivered(const struct mr_channel *channel)
{
    return queued_bytes(channel, SIOCOUTQ) <= 1; /* the FIN counts as one */
}

size_t mr_channel_buffered(const struct mr_channel *channel)
{
    const SSL *ssl = channel->ssl;
    if (!ssl)
        return 0;
    bool reads = SSL_has_pending(ssl) || strcmp(SSL_rstate_string(ssl), "RB") == 0; /* a body */
    return (size_t)(reads + SSL_want_write(ssl)) * SSL3_RT_MAX_PACKET_SIZE;
}

bool mr_channel_has_input(const struct mr_channel *channel)
{
    return queued_bytes(channel, SIOCINQ) > 0;
}

void mr_channel_close(struct mr_channel *channel)
{
    end_tls(channel);
    if (channel->socket >= 0)
        close(channel->socket);
    channel->socket = -1;
}
