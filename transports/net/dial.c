/*
 * An outgoing connection, up to the point where it is like an accepted one. The name is looked up
 * on the loop, which belongs to this one client and has nothing else to do meanwhile.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "net/address.h"
#include "net/stream_state.h"

struct mr_dial {
    struct mr_tls *tls; /* or NULL */
    int64_t delay, timeout;
    int64_t deadline;           /* for all addresses together, and the TLS handshake */
    struct addrinfo *addresses; /* NULL during the delay */
    const struct addrinfo *next;
    int port;
    char host[];
};

void mr_dial_free(struct mr_dial *dial)
{
    if (!dial)
        return;
    if (dial->addresses)
        freeaddrinfo(dial->addresses);
    mr_tls_release(dial->tls);
    free(dial);
}

/* Returns 0 if the attempt is under way. */
static int start_connecting(struct mr_stream *stream, const struct addrinfo *address)
{
    int connection = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return errno;
    mr_channel_open(&stream->channel, connection);
    mr_stream_set_address(stream, address->ai_addr, address->ai_addrlen);
    if (connect(connection, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        return errno;
    return mr_stream_make_events(stream) ? 0 : ENOMEM;
}

/* `error` is why the previous address failed. */
static void try_next_address(struct mr_stream *stream, int error)
{
    struct mr_dial *dial = stream->dial;
    while (dial->next) {
        const struct addrinfo *address = dial->next;
        dial->next = address->ai_next;
        mr_stream_close_socket(stream);
        error = start_connecting(stream, address);
        if (!error) {
            int64_t now = mr_stream_now();
            mr_stream_set_deadline(stream,
                                   now + mr_address_patience(address, dial->deadline - now));
            mr_stream_watch(stream);
            return;
        }
    }
    mr_stream_fail(stream, mr_fail(MR_EIO, "cannot connect to %s:%d: %s", dial->host, dial->port,
                                   strerror(error)));
}

void mr_dial_on_writable(struct mr_stream *stream)
{
    struct mr_dial *dial = stream->dial;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(stream->channel.socket, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error) {
        try_next_address(stream, error);
        return;
    }
    dial->next = NULL;
    mr_stream_set_deadline(stream, dial->deadline);
    if (dial->tls && mr_channel_secure(&stream->channel, dial->tls, dial->host) != MR_OK)
        mr_stream_fail(stream, MR_EIO);
    else
        mr_stream_connected(stream);
}

void mr_dial_on_deadline(struct mr_stream *stream)
{
    struct mr_dial *dial = stream->dial;
    if (dial->next) {
        try_next_address(stream, ETIMEDOUT);
        return;
    }
    if (dial->addresses) {
        mr_stream_fail(stream, mr_fail(MR_ETIMEDOUT,
                                       "cannot connect to %s:%d within connectTimeout (%lld ms)",
                                       dial->host, dial->port, (long long)dial->timeout));
        return;
    }
    mr_status status = mr_address_resolve(dial->host, dial->port, &dial->addresses);
    dial->deadline = dial->timeout ? mr_time_after(mr_stream_now(), dial->timeout) : MR_NEVER;
    if (status != MR_OK) {
        mr_stream_fail(stream, status);
        return;
    }
    dial->next = dial->addresses;
    try_next_address(stream, 0);
}

void mr_dial_begin(struct mr_stream *stream)
{
    stream->phase = MR_PHASE_DIALING;
    mr_stream_set_deadline(stream, mr_time_after(mr_stream_now(), stream->dial->delay));
}

mr_status mr_net_dial(struct mr_net *net, const struct mr_dial_options *options,
                      struct mr_stream **out)
{
    if (atomic_load(&net->stopping))
        return mr_fail(MR_ECLOSED, "the connection is closing");
    size_t host_size = strlen(options->host) + 1;
    struct mr_dial *dial = malloc(sizeof *dial + host_size);
    struct mr_stream *stream = dial ? mr_stream_create(net, options->protocol) : NULL;
    if (!stream) {
        free(dial);
        return mr_out_of_memory();
    }
    *dial = (struct mr_dial){
        .tls = options->tls ? mr_tls_retain(options->tls) : NULL,
        .delay = options->delay,
        .timeout = options->timeout,
        .port = options->port,
    };
    memcpy(dial->host, options->host, host_size);

    stream->dial = dial;
    stream->secure = dial->tls != NULL;
    stream->context = options->context;
    stream->owes_closed = true;
    *out = mr_stream_retain(stream);
    mr_stream_post(stream);
    return MR_OK;
}
