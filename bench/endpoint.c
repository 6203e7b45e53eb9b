/* Setting up is not measured, so it is written the simple way: one blocking exchange at a time. */
#include "endpoint.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "flags.h"

static const struct scheme {
    const char *name;
    const struct dialect *dialect;
    int port;
    bool tls;
} schemes[] = {
    {"stomp", &mr_bench_stomp, 61613, false}, {"stomp+ssl", &mr_bench_stomp, 61614, true},
    {"nats", &mr_bench_nats, 4222, false},    {"nats+ssl", &mr_bench_nats, 4222, true},
    {"mqtt", &mr_bench_mqtt, 1883, false},    {"mqtt+ssl", &mr_bench_mqtt, 8883, true},
    {"relay", &mr_bench_relay, 0, false},
};

static const struct scheme *find_scheme(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(schemes); i++) {
        if (strcmp(schemes[i].name, name) == 0)
            return &schemes[i];
    }
    return NULL;
}

static bool read_login(struct endpoint *endpoint, const char *text)
{
    size_t length = strcspn(text, ":");
    char *user = strndup(text, length);
    endpoint->user = user ? evhttp_uridecode(user, 0, NULL) : NULL;
    endpoint->password = evhttp_uridecode(text + length + (text[length] == ':'), 0, NULL);
    free(user);
    if (!endpoint->user || !endpoint->password)
        return mr_bench_fail("out of memory");
    if (strpbrk(endpoint->user, "\r\n") || strpbrk(endpoint->password, "\r\n"))
        return mr_bench_fail("a login cannot hold a line end");
    return true;
}

static bool read_uri(struct endpoint *endpoint, const struct evhttp_uri *uri)
{
    const struct scheme *scheme = uri ? find_scheme(evhttp_uri_get_scheme(uri)) : NULL;
    const char *host = scheme ? evhttp_uri_get_host(uri) : NULL;
    if (!host || !*host || evhttp_uri_get_query(uri))
        return mr_bench_fail("the URI must be SCHEME://[USER:PASSWORD@]HOST[:PORT], where SCHEME "
                             "is stomp, stomp+ssl, nats, nats+ssl, mqtt, mqtt+ssl or relay");

    endpoint->dialect = scheme->dialect;
    endpoint->port = evhttp_uri_get_port(uri) < 0 ? scheme->port : evhttp_uri_get_port(uri);
    endpoint->host = host[0] == '[' ? strndup(host + 1, strlen(host) - 2) : strdup(host);
    if (!endpoint->host)
        return mr_bench_fail("out of memory");
    if (evhttp_uri_get_userinfo(uri) && !read_login(endpoint, evhttp_uri_get_userinfo(uri)))
        return false;
    if (scheme->tls)
        endpoint->tls = mr_bench_tls_context(endpoint->plan->ca_file);
    return !scheme->tls || endpoint->tls;
}

bool mr_bench_endpoint_init(struct endpoint *endpoint, const struct plan *plan)
{
    *endpoint = (struct endpoint){.plan = plan};
    struct evhttp_uri *uri = evhttp_uri_parse(plan->uri);
    bool ok = read_uri(endpoint, uri);
    if (uri)
        evhttp_uri_free(uri);
    if (!ok)
        return false;

    if (!endpoint->dialect->acknowledge && (plan->persistent || strcmp(plan->ack, "auto") != 0))
        return mr_bench_fail("--ack and --persistent need a STOMP broker");
    bool is_mqtt = endpoint->dialect == &mr_bench_mqtt;
    if (is_mqtt && (plan->headers || mr_bench_flag_given(plan, "ack")))
        return mr_bench_fail("MQTT takes neither --headers nor --ack; --persistent chooses QoS 1");
    if (is_mqtt && plan->persistent && plan->window > UINT16_MAX)
        return mr_bench_fail("at QoS 1, MQTT allows a --window of at most %d", UINT16_MAX);
    if ((!endpoint->dialect->acknowledge || is_mqtt) &&
        (plan->dispatch_async || plan->prefetch || mr_bench_flag_given(plan, "virtual-host")))
        return mr_bench_fail(
            "--inline, --dispatch-async, --prefetch and --virtual-host need a STOMP broker");
    if (plan->ca_file && !endpoint->tls)
        return mr_bench_fail("--ca-file needs a stomp+ssl, nats+ssl or mqtt+ssl URI");
    if (!endpoint->dialect->subscribe && (plan->producers + plan->consumers > 2 || plan->neighbour))
        return mr_bench_fail("a relay joins one producer to one consumer");
    return true;
}

void mr_bench_endpoint_free(struct endpoint *endpoint)
{
    SSL_CTX_free(endpoint->tls);
    free(endpoint->host);
    free(endpoint->user);
    free(endpoint->password);
}

/* Writes what is waiting, and reads up to the broker's confirmation. */
static bool exchange(const struct endpoint *endpoint, struct channel *channel)
{
    for (;;) {
        struct frame frame;
        enum frame_kind kind = FRAME_PARTIAL;
        if (bytes_size(&channel->in) > 0)
            kind = endpoint->dialect->parse(channel, (size_t)endpoint->plan->size, &frame);

        if (kind == FRAME_CONFIRMATION || kind == FRAME_FAILED)
            return kind == FRAME_CONFIRMATION;
        if (kind == FRAME_DELIVERY)
            return mr_bench_fail("a message came that was not owed: a duplicate, or one that an "
                                 "earlier run left under this --name");
        if (kind == FRAME_PARTIAL &&
            !(mr_bench_channel_write(channel) && mr_bench_channel_read(channel)))
            return false;
    }
}

static bool log_in(const struct endpoint *endpoint, struct channel *channel, int64_t serial,
                   bool ends_session)
{
    const struct dialect *dialect = endpoint->dialect;
    struct login login = {endpoint->user, endpoint->password, serial, ends_session};

    if (!mr_bench_channel_open(channel, endpoint->host, endpoint->port, endpoint->plan->patience))
        return false;
    if (dialect->broker_speaks_first && !exchange(endpoint, channel))
        return false;
    if (endpoint->tls && !mr_bench_channel_start_tls(channel, endpoint->tls, endpoint->host))
        return false;
    return !dialect->greet ||
           (dialect->greet(&channel->out, endpoint->plan, &login) && exchange(endpoint, channel));
}

bool mr_bench_endpoint_connect(const struct endpoint *endpoint, struct channel *channel)
{
    static _Atomic int64_t last_serial;
    int64_t serial = ++last_serial;
    bool ok = log_in(endpoint, channel, serial, false);
    channel->serial = ok ? serial : 0;
    return ok;
}

bool mr_bench_endpoint_end_session(const struct endpoint *endpoint, const struct channel *channel)
{
    if (!channel->serial || !endpoint->dialect->keeps_sessions || !endpoint->plan->persistent)
        return true;
    struct channel other;
    bool ok = log_in(endpoint, &other, channel->serial, true);
    mr_bench_channel_close(&other);
    return ok;
}

bool mr_bench_endpoint_subscribe(const struct endpoint *endpoint, struct channel *channel,
                                 int64_t destination)
{
    return !endpoint->dialect->subscribe ||
           (endpoint->dialect->subscribe(&channel->out, endpoint->plan, destination) &&
            exchange(endpoint, channel));
}

bool mr_bench_endpoint_part(const struct endpoint *endpoint, struct channel *channel)
{
    return !endpoint->dialect->part ||
           (mr_bench_channel_set_blocking(channel, true) &&
            endpoint->dialect->part(&channel->out) && exchange(endpoint, channel));
}
