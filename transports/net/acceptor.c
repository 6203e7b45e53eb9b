/*
 * A listening socket. The first loop accepts and deals the streams out in turn. Closing waits for
 * no loop, since one may be held by a listener: shutting the socket down frees the port at once,
 * and the loop tidies up later.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "net/address.h"
#include "net/stream_state.h"
#include "net/websocket.h"

enum {
    ACCEPTS_PER_TURN = 64,
    PAUSE_WHEN_EXHAUSTED = 100
};

struct mr_acceptor {
    atomic_size_t references; /* the opener's, which passes to `stop`, and each stream's */

    /* Fixed after creation. */
    struct mr_net *net;
    struct mr_acceptor_options options; /* without host and tls; with the port that was bound */
    char *allowed_origins;
    int socket;

    pthread_mutex_t lock; /* held around each accept and each `open` */
    struct mr_tls *tls;   /* guarded by lock */
    bool closed;          /* guarded by lock */

    struct mr_log_gate full_gate, exhausted_gate;

    /* The first loop's thread alone uses the rest. */
    struct mr_job start, stop;
    struct event *incoming, *retry; /* in memory from the start, so that the loop cannot lack it */
};

const struct mr_acceptor_options *mr_acceptor_options(const struct mr_acceptor *acceptor)
{
    return &acceptor->options;
}

const struct mr_net_account *mr_stream_account(const struct mr_stream *stream)
{
    return stream->acceptor ? stream->acceptor->options.account : NULL;
}

void *mr_stream_service(const struct mr_stream *stream)
{
    return stream->acceptor->options.service;
}

const void *mr_stream_protocol_options(const struct mr_stream *stream)
{
    return stream->acceptor->options.protocol_options;
}

int mr_acceptor_port(const struct mr_acceptor *acceptor)
{
    return acceptor->options.port;
}

void mr_acceptor_release(struct mr_acceptor *acceptor)
{
    if (atomic_fetch_sub_explicit(&acceptor->references, 1, memory_order_acq_rel) != 1)
        return;
    mr_tls_release(acceptor->tls);
    mr_net_release(acceptor->net);
    pthread_mutex_destroy(&acceptor->lock);
    free(acceptor->incoming);
    free(acceptor->retry);
    free(acceptor->allowed_origins);
    free(acceptor);
}

mr_status mr_acceptor_open_stream(struct mr_acceptor *acceptor, struct mr_stream *stream)
{
    pthread_mutex_lock(&acceptor->lock);
    stream->context = acceptor->options.service;
    mr_status status = acceptor->closed ? mr_fail(MR_ECLOSED, "the listener has closed")
                                        : stream->protocol->open(stream, &stream->context);
    pthread_mutex_unlock(&acceptor->lock);
    return status;
}

void mr_acceptor_refuse(struct mr_acceptor *acceptor, struct mr_stream *stream)
{
    long long limit = acceptor->options.max_connections;
    if (mr_log_gate_pass(&acceptor->full_gate))
        mr_log(MR_LOG_WARNING, "refusing connections, such as from %s: maxConnections is %lld",
               stream->address, limit);
    mr_stream_refuse(
        stream,
        mr_fail(MR_ELIMIT, "the broker has too many connections: maxConnections is %lld", limit));
}

/* Only one thread adds to the count. */
static bool count_connection(struct mr_acceptor *acceptor)
{
    if (atomic_load(&acceptor->net->connections) >= acceptor->options.max_connections)
        return false;
    atomic_fetch_add(&acceptor->net->connections, 1);
    return true;
}

static void start_stream_locked(struct mr_acceptor *acceptor, int socket,
                                const struct sockaddr *peer, socklen_t peer_size)
{
    const struct mr_acceptor_options *options = &acceptor->options;
    struct mr_stream *stream = mr_stream_create(acceptor->net, options->protocol);
    if (!stream) {
        close(socket);
        return;
    }
    mr_channel_open(&stream->channel, socket);
    if (acceptor->tls && mr_channel_secure(&stream->channel, acceptor->tls, NULL) != MR_OK) {
        mr_channel_close(&stream->channel);
        mr_stream_release(stream);
        return;
    }
    atomic_fetch_add_explicit(&acceptor->references, 1, memory_order_relaxed);
    stream->acceptor = acceptor;
    stream->secure = acceptor->tls != NULL;
    stream->framed = options->websocket;
    stream->counted = count_connection(acceptor);
    if (options->login_timeout)
        stream->deadline = mr_time_after(mr_stream_now(), options->login_timeout);
    mr_stream_set_address(stream, peer, peer_size);
    mr_stream_post(stream);
}

/* Returns 0, or why no connection came. */
static int accept_one(struct mr_acceptor *acceptor)
{
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    int error = EAGAIN;
    pthread_mutex_lock(&acceptor->lock);
    if (!acceptor->closed) {
        int socket = accept4(acceptor->socket, (struct sockaddr *)&peer, &size,
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
        error = socket < 0 ? errno : 0;
        if (socket >= 0)
            start_stream_locked(acceptor, socket, (struct sockaddr *)&peer, size);
    }
    pthread_mutex_unlock(&acceptor->lock);
    return error;
}

/* The socket stays readable while a connection waits, so trying on would spin. */
static void pause_accepting(struct mr_acceptor *acceptor, int error)
{
    if (mr_log_gate_pass(&acceptor->exhausted_gate))
        mr_log(MR_LOG_WARNING, "pausing new connections on port %d: %s%s", acceptor->options.port,
               strerror(error), error == EMFILE ? " (see ulimit -n)" : "");
    if (mr_loop_set_timer(acceptor->retry, PAUSE_WHEN_EXHAUSTED))
        event_del(acceptor->incoming);
}

static void on_incoming(evutil_socket_t socket, short what, void *acceptor)
{
    (void)socket, (void)what;
    int error = 0;
    for (int i = 0; i < ACCEPTS_PER_TURN && !error; i++)
        error = accept_one(acceptor);
    if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM)
        pause_accepting(acceptor, error);
}

static void resume_accepting(evutil_socket_t none, short what, void *argument)
{
    (void)none, (void)what;
    struct mr_acceptor *acceptor = argument;
    if (event_add(acceptor->incoming, NULL) != 0)
        pause_accepting(acceptor, ENOMEM);
}

static void start(struct mr_job *job)
{
    struct mr_acceptor *acceptor = mr_container_of(job, struct mr_acceptor, start);
    struct event_base *base = acceptor->net->threads[0].loop.base;
    event_assign(acceptor->incoming, base, acceptor->socket, EV_READ | EV_PERSIST, on_incoming,
                 acceptor);
    evtimer_assign(acceptor->retry, base, resume_accepting, acceptor);
    resume_accepting(-1, EV_TIMEOUT, acceptor);
}

static void stop(struct mr_job *job)
{
    struct mr_acceptor *acceptor = mr_container_of(job, struct mr_acceptor, stop);
    event_del(acceptor->incoming);
    event_del(acceptor->retry);
    close(acceptor->socket);
    mr_acceptor_release(acceptor);
}

static struct mr_acceptor *create(struct mr_net *net, const struct mr_acceptor_options *options)
{
    struct mr_acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor)
        return NULL;
    *acceptor = (struct mr_acceptor){
        .references = 1,
        .net = mr_net_retain(net),
        .options = *options,
        .allowed_origins = strdup(options->allowed_origins ? options->allowed_origins : ""),
        .tls = options->tls ? mr_tls_retain(options->tls) : NULL,
        .start.run = start,
        .stop.run = stop,
        .incoming = malloc(event_get_struct_event_size()),
        .retry = malloc(event_get_struct_event_size()),
    };
    pthread_mutex_init(&acceptor->lock, NULL);
    acceptor->options.host = NULL;
    acceptor->options.tls = NULL;
    acceptor->options.allowed_origins = acceptor->allowed_origins;
    if (!acceptor->allowed_origins || !acceptor->incoming || !acceptor->retry) {
        mr_acceptor_release(acceptor);
        return NULL;
    }
    return acceptor;
}

mr_status mr_acceptor_open(struct mr_net *net, const struct mr_acceptor_options *options,
                           struct mr_acceptor **out)
{
    mr_status status = options->websocket ? mr_websocket_check_support() : MR_OK;
    if (status != MR_OK)
        return status;
    struct mr_acceptor *acceptor = create(net, options);
    if (!acceptor)
        return mr_out_of_memory();
    unsigned flags = (options->loopback_only ? MR_LISTEN_LOOPBACK_ONLY : 0) |
                     (options->ipv6_only ? MR_LISTEN_IPV6_ONLY : 0);
    status = mr_address_listen(options->host, flags, &acceptor->options.port, &acceptor->socket);
    if (status != MR_OK) {
        mr_acceptor_release(acceptor);
        return status;
    }
    mr_loop_post(&net->threads[0].loop, &acceptor->start);
    *out = acceptor;
    return MR_OK;
}

void mr_acceptor_set_tls(struct mr_acceptor *acceptor, struct mr_tls *tls)
{
    pthread_mutex_lock(&acceptor->lock);
    struct mr_tls *old = acceptor->tls;
    acceptor->tls = tls ? mr_tls_retain(tls) : NULL;
    pthread_mutex_unlock(&acceptor->lock);
    mr_tls_release(old);
}

void mr_acceptor_close(struct mr_acceptor *acceptor)
{
    if (!acceptor)
        return;
    pthread_mutex_lock(&acceptor->lock);
    acceptor->closed = true;
    shutdown(acceptor->socket, SHUT_RDWR);
    pthread_mutex_unlock(&acceptor->lock);
    mr_loop_post(&acceptor->net->threads[0].loop, &acceptor->stop);
}
