/*
 * One thread owns the sockets. Whatever may wait (a password hash, a purge, a listing) goes to a
 * few workers and comes back through the loop's inbox, so /healthz is answered even while all are
 * busy.
 */
#include "admin/admin.h"

#include <event2/bufferevent_ssl.h>
#include <event2/listener.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/clients.h"
#include "admin/exchange.h"
#include "admin/report.h"
#include "admin/turns.h"
#include "base/error.h"
#include "net/address.h"
#include "net/loop.h"

enum {
    MOST_HEADER_BYTES = 32768,
    MOST_BODY_BYTES = 65536,
    IDLE_SECONDS = 60,
    REST_WHEN_EXHAUSTED_US = 100000
};

struct mr_admin {
    /* Fixed after the start. */
    struct mr_site site;
    struct mr_buffer uri;
    bool secure;
    mr_executor *workers;

    struct mr_loop loop;
    struct evhttp *http;             /* the loop's thread alone uses it while that runs */
    struct mr_admin_clients clients; /* likewise */
    struct mr_turns turns;           /* likewise */

    pthread_mutex_t lock;    /* innermost */
    struct mr_tls *tls;      /* guarded by lock */
    size_t unanswered;       /* guarded by lock: requests that a worker has begun */
    pthread_cond_t answered; /* with lock: that has fallen to 0 */
};

struct job {
    struct mr_turn turn; /* on the loop, if its reply may be large */
    struct mr_task task; /* on a worker */
    struct mr_job reply; /* and then on the loop */
    struct mr_admin *admin;
    struct mr_exchange exchange;
};

static void finish(struct mr_job *reply)
{
    struct job *job = mr_container_of(reply, struct job, reply);
    struct mr_exchange *exchange = &job->exchange;
    mr_exchange_finish(exchange,
                       mr_admin_clients_set_busy(&job->admin->clients, exchange->request, false));
    mr_turns_end(&job->admin->turns, &job->turn);
    free(job);
}

static void count_unanswered(struct mr_admin *admin, int change)
{
    pthread_mutex_lock(&admin->lock);
    admin->unanswered += (size_t)change;
    if (admin->unanswered == 0)
        pthread_cond_signal(&admin->answered);
    pthread_mutex_unlock(&admin->lock);
}

static void release(struct mr_admin_call *call)
{
    struct job *job = mr_container_of(call, struct job, exchange.call);
    struct mr_admin *admin = job->admin;
    if (--call->holds > 0)
        return;
    if (call->conclude)
        mr_exchange_conclude(&job->exchange, call->conclude(call));
    mr_loop_post(&admin->loop, &job->reply);
    count_unanswered(admin, -1);
}

static void answer(struct mr_task *task)
{
    struct job *job = mr_container_of(task, struct job, task);
    struct mr_admin_call *call = &job->exchange.call;
    count_unanswered(job->admin, 1);
    call->holds = 1;
    call->release = release;
    mr_exchange_answer(&job->exchange);
    release(call);
}

/* libevent falls back to plain text if it is given no TLS stream, as when memory runs out. */
static bool lacks_tls(const struct mr_admin *admin, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    return admin->secure &&
           !bufferevent_openssl_get_ssl(evhttp_connection_get_bufferevent(connection));
}

static void refuse(struct job *job, mr_status status)
{
    mr_exchange_conclude(&job->exchange,
                         status == MR_ECLOSED
                             ? mr_fail(status, "the broker is stopping")
                             : mr_fail(MR_EFULL, "too many requests wait: try again"));
    finish(&job->reply);
}

static void give_to_worker(struct mr_turn *turn)
{
    struct job *job = mr_container_of(turn, struct job, turn);
    mr_status status = mr_executor_place(job->admin->workers, &job->task, MR_OVERFLOW_REFUSE);
    if (status != MR_OK)
        refuse(job, status);
}

static void start_job(struct job *job)
{
    struct mr_turns *turns = &job->admin->turns;
    unsigned flags = job->exchange.call.route->flags;
    struct mr_turn_line *line = flags & MR_ADMIN_ROUTE_LIST ? &turns->lists : &turns->pages;
    if (flags & MR_ADMIN_ROUTE_OPEN) {
        mr_exchange_answer(&job->exchange);
        finish(&job->reply);
    } else if (!(flags & (MR_ADMIN_ROUTE_LIST | MR_ADMIN_ROUTE_PAGE))) {
        give_to_worker(&job->turn);
    } else if (!mr_turns_ask(turns, line, &job->turn)) {
        refuse(job, MR_EFULL);
    }
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct mr_admin *admin = argument;
    struct job *job = lacks_tls(admin, request) ? NULL : malloc(sizeof *job);
    if (!job) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    *job = (struct job){
        .turn.start = give_to_worker, .task.run = answer, .reply.run = finish, .admin = admin};
    mr_admin_clients_set_busy(&admin->clients, request, true);
    if (mr_exchange_read(&job->exchange, &admin->site, request))
        start_job(job);
    else
        finish(&job->reply);
}

static struct bufferevent *open_tls(struct event_base *base, struct mr_admin *admin)
{
    pthread_mutex_lock(&admin->lock);
    SSL *ssl = SSL_new(mr_tls_context(admin->tls));
    pthread_mutex_unlock(&admin->lock);
    return ssl ? bufferevent_openssl_socket_new(base, -1, ssl, BUFFEREVENT_SSL_ACCEPTING,
                                                BEV_OPT_CLOSE_ON_FREE)
               : NULL;
}

static struct bufferevent *open_stream(struct event_base *base, void *argument)
{
    struct mr_admin *admin = argument;
    struct bufferevent *stream =
        admin->secure ? open_tls(base, admin) : bufferevent_socket_new(base, -1, 0);
    if (stream)
        mr_admin_clients_add(&admin->clients, stream);
    return stream;
}

static void resume_accepting(evutil_socket_t none, short what, void *listener)
{
    (void)none, (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the socket stays readable, and trying on would spin. */
static void rest_from_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    static const struct timeval rest = {0, REST_WHEN_EXHAUSTED_US};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &rest) == 0)
        evconnlistener_disable(listener);
}

static void on_stop(struct mr_loop *loop)
{
    struct mr_admin *admin = mr_container_of(loop, struct mr_admin, loop);
    mr_turns_close(&admin->turns);
    event_base_loop(loop->base, EVLOOP_ONCE | EVLOOP_NONBLOCK); /* writes the last answers */
    evhttp_free(admin->http);
    mr_admin_clients_free(&admin->clients);
    admin->http = NULL;
}

mr_status mr_admin_check_exposure(const char *host, const struct mr_access *access)
{
    union mr_socket_address address;
    mr_status status = mr_address_for_listener(host, 0, &address);
    if (status != MR_OK || mr_address_is_loopback(&address.any) || mr_access_has_admin(access))
        return status;
    return mr_fail(MR_EINVAL,
                   "the admin listener on %s is open to other hosts: define a user with "
                   "admin: [\">\"], or use 127.0.0.1",
                   host);
}

/* Tries loopback first, to learn what kind of address it is and bind no other too soon. */
static mr_status open_socket(struct mr_admin *admin, const char *host, int *port, int *out)
{
    mr_status status = mr_address_listen(host, MR_LISTEN_LOOPBACK_ONLY, port, out);
    admin->site.loopback = status == MR_OK;
    if (status != MR_EDENIED)
        return status;

    const struct mr_admin_subject *subject = &admin->site.subject;
    struct mr_access *access = subject->retain_access(subject->context);
    unsigned flags = mr_access_has_admin(access) ? 0 : MR_LISTEN_LOOPBACK_ONLY;
    status = mr_admin_check_exposure(host, access);
    mr_access_release(access);
    return status == MR_OK ? mr_address_listen(host, flags, port, out) : status;
}

static mr_status accept_from(struct mr_admin *admin, int socket)
{
    struct evconnlistener *listener = evconnlistener_new(
        admin->loop.base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, socket);
    if (!listener) {
        close(socket);
        return mr_out_of_memory();
    }
    if (!evhttp_bind_listener(admin->http, listener)) {
        evconnlistener_free(listener);
        return mr_out_of_memory();
    }
    evconnlistener_set_error_cb(listener, rest_from_accepting);
    return mr_admin_clients_init(&admin->clients, listener, &admin->site.subject)
               ? MR_OK
               : mr_out_of_memory();
}

static mr_status listen_at(struct mr_admin *admin, const struct mr_uri *address, const char *hosts)
{
    int port = address->port, socket;
    mr_status status = open_socket(admin, address->host, &port, &socket);
    if (status == MR_OK)
        status = accept_from(admin, socket);
    if (status != MR_OK)
        return status;
    mr_uri_append_address(&admin->uri, admin->secure ? "https" : "http", address->host, port);
    mr_buffer_printf(&admin->site.hosts, "%s,%s", address->host, hosts ? hosts : "");
    return admin->uri.failed || admin->site.hosts.failed ? mr_out_of_memory() : MR_OK;
}

mr_status mr_admin_parse_address(const char *address, struct mr_uri **out)
{
    struct mr_buffer text = {0};
    if (!mr_buffer_printf(&text, "http://%s", address))
        return mr_out_of_memory();
    struct mr_uri *uri = NULL;
    mr_status status = mr_uri_parse(text.data, &uri);
    mr_buffer_free(&text);
    if (status == MR_OK && *uri->host && uri->port != MR_NO_PORT && !strpbrk(address, "@?") &&
        strlen(uri->path) <= 1) {
        *out = uri;
        return MR_OK;
    }
    mr_uri_free(uri);
    return status == MR_ENOMEM
               ? status
               : mr_fail(MR_EINVAL, "admin must be HOST:PORT, such as 127.0.0.1:8161");
}

static mr_status listen_as_told(struct mr_admin *admin, const struct mr_admin_options *options)
{
    struct mr_uri *address = NULL;
    mr_status status = mr_admin_parse_address(options->address, &address);
    if (status == MR_OK)
        status = listen_at(admin, address, options->hosts);
    mr_uri_free(address);
    return status;
}

static mr_status make_server(struct mr_admin *admin)
{
    static const struct mr_loop_kind kind = {MR_THREAD_SERVICE, .stop = on_stop};
    mr_status status = mr_loop_open(&admin->loop, &kind);
    if (status != MR_OK)
        return status;
    admin->http = evhttp_new(admin->loop.base);
    if (!admin->http ||
        !mr_turns_init(&admin->turns, admin->loop.base, &admin->site.subject, &admin->clients))
        return mr_out_of_memory();

    evhttp_set_allowed_methods(admin->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST);
    evhttp_set_max_headers_size(admin->http, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(admin->http, MOST_BODY_BYTES);
    evhttp_set_timeout(admin->http, IDLE_SECONDS);
    evhttp_set_gencb(admin->http, on_request, admin);
    evhttp_set_bevcb(admin->http, open_stream, admin);

    static const struct mr_pool_options workers = {
        .core_pool_size = 4, .maximum_pool_size = 4, .queue_size = 128};
    return mr_executor_open("admin", &workers, &admin->workers);
}

static void admin_free(struct mr_admin *admin)
{
    mr_executor_close(admin->workers);
    if (admin->http)
        evhttp_free(admin->http);
    mr_admin_clients_free(&admin->clients);
    mr_turns_free(&admin->turns);
    mr_loop_close(&admin->loop);
    mr_tls_release(admin->tls);
    mr_rates_free(&admin->site.rates);
    mr_buffer_free(&admin->site.hosts);
    mr_buffer_free(&admin->uri);
    pthread_cond_destroy(&admin->answered);
    pthread_mutex_destroy(&admin->lock);
    free(admin);
}

mr_status mr_admin_start(const struct mr_admin_options *options, struct mr_admin **out)
{
    struct mr_admin *admin = calloc(1, sizeof *admin);
    if (!admin)
        return mr_out_of_memory();
    admin->site.subject = options->subject;
    mr_rates_init(&admin->site.rates, mr_steady_ms());
    admin->secure = options->tls != NULL;
    admin->tls = admin->secure ? mr_tls_retain(options->tls) : NULL;
    pthread_mutex_init(&admin->lock, NULL);
    pthread_cond_init(&admin->answered, NULL);

    mr_status status = make_server(admin);
    if (status == MR_OK)
        status = listen_as_told(admin, options);
    if (status == MR_OK)
        status = mr_loop_start(&admin->loop, "admin");
    if (status != MR_OK) {
        admin_free(admin);
        return status;
    }
    *out = admin;
    return MR_OK;
}

const char *mr_admin_uri(const struct mr_admin *admin)
{
    return admin->uri.data;
}

void mr_admin_set_tls(struct mr_admin *admin, struct mr_tls *tls)
{
    pthread_mutex_lock(&admin->lock);
    struct mr_tls *old = admin->tls;
    admin->tls = mr_tls_retain(tls);
    pthread_mutex_unlock(&admin->lock);
    mr_tls_release(old);
}

static void end_awaited_jobs(struct mr_admin *admin)
{
    struct mr_core *core;
    if (mr_subject_core(&admin->site.subject, &core) == MR_OK) {
        mr_core_end_jobs(core);
        mr_core_release(core);
    }
    pthread_mutex_lock(&admin->lock);
    while (admin->unanswered > 0)
        pthread_cond_wait(&admin->answered, &admin->lock);
    pthread_mutex_unlock(&admin->lock);
}

/* The workers and jobs end first, so the loop's last turn finds every answer. */
void mr_admin_stop(struct mr_admin *admin)
{
    if (!admin)
        return;
    mr_executor_shutdown(admin->workers);
    end_awaited_jobs(admin);
    mr_loop_post(&admin->loop, &admin->loop.stop);
    pthread_join(admin->loop.thread, NULL);
    admin_free(admin);
}
