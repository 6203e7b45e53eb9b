/* Requests on libevent's HTTP client, with the same TLS rules as the library's connections. */
#include "cmd/cli/api.h"

#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>

#include "base/uri.h"
#include "net/address.h"
#include "net/tls.h"

enum {
    DEFAULT_PORT = 8161,
    ACCEPTED = 202,
    HTTP_UNAUTHORIZED = 401,
    READ_TIMEOUT = 30,     /* seconds */
    ACTION_TIMEOUT = 86400 /* a backup or a purge takes as long as the store is large */
};

struct exchange {
    const struct mr_invocation *call;
    struct mr_uri *uri;
    int port;
    struct event_base *base;
    struct evhttp_connection *connection;
    SSL *tls; /* the connection's, with a reference of ours to ask why it failed */
    int code; /* 0 if no answer came */
    json_t *answer;
    bool answer_has_begun;
};

static mr_status read_address(struct exchange *exchange)
{
    const char *given = exchange->call->admin;
    struct mr_buffer text = {0};
    mr_buffer_printf(&text, "%s%s", strstr(given, "://") ? "" : "http://", given);
    mr_status status = text.failed ? mr_out_of_memory() : mr_uri_parse(text.data, &exchange->uri);
    mr_buffer_free(&text);
    if (status != MR_OK)
        return status;

    const struct mr_uri *uri = exchange->uri;
    if (!*uri->host || (strcmp(uri->scheme, "http") != 0 && strcmp(uri->scheme, "https") != 0))
        return mr_fail(MR_EINVAL, "--admin takes http://HOST:PORT or https://HOST:PORT");
    exchange->port = uri->port == MR_NO_PORT ? DEFAULT_PORT : uri->port;
    return MR_OK;
}

static mr_status start_tls(struct exchange *exchange, struct bufferevent **out)
{
    struct mr_connection_options options;
    mr_connection_options_init(&options);
    options.ca = exchange->call->ca_file;

    struct mr_tls *context;
    mr_status status = mr_tls_for_client(&options, &context);
    if (status != MR_OK)
        return status;
    SSL *tls = exchange->tls = SSL_new(mr_tls_context(context));
    mr_tls_release(context);

    const char *host = exchange->uri->host;
    if (tls && SSL_set1_host(tls, host) && SSL_set_tlsext_host_name(tls, host) && SSL_up_ref(tls))
        *out = bufferevent_openssl_socket_new(exchange->base, -1, tls, BUFFEREVENT_SSL_CONNECTING,
                                              BEV_OPT_CLOSE_ON_FREE);
    return *out ? MR_OK : mr_out_of_memory();
}

static mr_status open_connection(struct exchange *exchange)
{
    /* libevent would try only the host's first address. */
    char address[NI_MAXHOST];
    mr_status status = mr_address_choose(exchange->uri->host, exchange->port,
                                         READ_TIMEOUT * INT64_C(1000), address);
    if (status != MR_OK)
        return status;
    exchange->base = event_base_new();
    if (!exchange->base)
        return mr_out_of_memory();

    struct bufferevent *secure = NULL;
    if (strcmp(exchange->uri->scheme, "https") == 0) {
        status = start_tls(exchange, &secure);
        if (status != MR_OK)
            return status;
    }
    exchange->connection = evhttp_connection_base_bufferevent_new(
        exchange->base, NULL, secure, address, (uint16_t)exchange->port);
    return exchange->connection ? MR_OK : mr_out_of_memory();
}

static bool add_login(const struct exchange *exchange, struct evkeyvalq *headers)
{
    const struct mr_uri *uri = exchange->uri;
    const char *user = exchange->call->user ? exchange->call->user : uri->user;
    const char *password = uri->password ? uri->password : exchange->call->password;
    if (!user)
        return true;

    struct mr_buffer login = {0}, value = {0};
    char *room = NULL;
    if (mr_buffer_printf(&login, "%s:%s", user, password ? password : "") &&
        mr_buffer_printf(&value, "Basic "))
        room = mr_buffer_reserve(&value, login.size / 3 * 4 + 5);
    if (room)
        EVP_EncodeBlock((unsigned char *)room, (unsigned char *)login.data, (int)login.size);
    bool added = room && evhttp_add_header(headers, "Authorization", value.data) == 0;
    mr_buffer_free(&value);
    mr_buffer_free(&login);
    return added;
}

static int append_json(const char *bytes, size_t size, void *buffer)
{
    return evbuffer_add(buffer, bytes, size);
}

static bool fill_request(const struct exchange *exchange, struct evhttp_request *request,
                         const json_t *body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    struct mr_buffer address = {0};
    bool filled = mr_uri_append_address(&address, "", exchange->uri->host, exchange->port) &&
                  evhttp_add_header(headers, "Host", address.data + strlen("://")) == 0 &&
                  add_login(exchange, headers);
    mr_buffer_free(&address);
    if (!filled || !body)
        return filled;
    return evhttp_add_header(headers, "Content-Type", "application/json") == 0 &&
           json_dump_callback(body, append_json, evhttp_request_get_output_buffer(request), 0) == 0;
}

static int on_headers(struct evhttp_request *request, void *exchange)
{
    (void)request;
    ((struct exchange *)exchange)->answer_has_begun = true;
    return 0;
}

static void on_answer(struct evhttp_request *request, void *context)
{
    struct exchange *exchange = context;
    if (request) {
        struct evbuffer *body = evhttp_request_get_input_buffer(request);
        exchange->code = evhttp_request_get_response_code(request);
        exchange->answer = json_loadb((const char *)evbuffer_pullup(body, -1),
                                      evbuffer_get_length(body), JSON_ALLOW_NUL, NULL);
    }
    event_base_loopexit(exchange->base, NULL);
}

static mr_status send_request(struct exchange *exchange, const char *name, const json_t *body)
{
    struct evhttp_request *request = evhttp_request_new(on_answer, exchange);
    if (!request)
        return mr_out_of_memory();
    struct mr_buffer path = {0};
    if (!fill_request(exchange, request, body) || !mr_buffer_printf(&path, "/api/%s", name)) {
        evhttp_request_free(request);
        return mr_out_of_memory();
    }

    evhttp_request_set_header_cb(request, on_headers);
    /* A request that is too large is refused before all of it has been written. */
    evhttp_connection_set_flags(exchange->connection, EVHTTP_CON_READ_ON_WRITE_ERROR);
    evhttp_connection_set_timeout(exchange->connection, body ? ACTION_TIMEOUT : READ_TIMEOUT);
    void (*on_broken_pipe)(int) = signal(SIGPIPE, SIG_IGN);
    if (evhttp_make_request(exchange->connection, request, body ? EVHTTP_REQ_POST : EVHTTP_REQ_GET,
                            path.data) == 0)
        event_base_dispatch(exchange->base);
    signal(SIGPIPE, on_broken_pipe);
    mr_buffer_free(&path);
    return MR_OK;
}

static mr_status check_answer(const struct exchange *exchange)
{
    const char *host = exchange->uri->host;
    const char *error = json_string_value(json_object_get(exchange->answer, "error"));
    long verdict = exchange->tls ? SSL_get_verify_result(exchange->tls) : X509_V_OK;

    if (verdict != X509_V_OK)
        return mr_fail(MR_EIO, "cannot trust %s: %s; --ca-file names an authority", host,
                       X509_verify_cert_error_string(verdict));
    if (exchange->code == HTTP_UNAUTHORIZED)
        return mr_fail(MR_EDENIED, "log in as an admin, with --user and $MILLRACE_PASSWORD");
    bool succeeded = exchange->code == HTTP_OK || exchange->code == ACCEPTED;
    const char *kind = json_string_value(json_object_get(exchange->answer, "status"));
    if (error && !succeeded)
        return mr_fail(kind && strcmp(kind, mr_status_name(MR_EFULL)) == 0 ? MR_EFULL : MR_EFAILED,
                       "%s", error);
    if (exchange->code == HTTP_ENTITYTOOLARGE)
        return mr_fail(MR_ELIMIT, "the request is larger than the broker takes: twice maxFrameSize "
                                  "for an import, and otherwise 64 KiB");
    if (exchange->answer_has_begun && exchange->code == 0)
        return mr_fail(MR_EIO, "the connection was lost in the middle of the broker's answer");
    if (!succeeded || !json_is_object(exchange->answer))
        return mr_fail(MR_EIO,
                       "no admin listener answers %s on %s port %d; start millraced with --admin, "
                       "or name its address with --admin here",
                       exchange->uri->scheme, host, exchange->port);
    return MR_OK;
}

static void ignore_log(int severity, const char *line)
{
    (void)severity;
    (void)line;
}

static mr_status ask(struct exchange *exchange, const char *name, const json_t *body)
{
    json_decref(exchange->answer);
    exchange->answer = NULL;
    exchange->code = 0;
    exchange->answer_has_begun = false;
    mr_status status = send_request(exchange, name, body);
    return status == MR_OK ? check_answer(exchange) : status;
}

static mr_status converse(const struct mr_invocation *call, const char *name, const json_t *opener,
                          const json_t *body, json_t **answer)
{
    event_set_log_callback(ignore_log);
    struct exchange exchange = {.call = call};
    mr_status status = read_address(&exchange);
    if (status == MR_OK)
        status = open_connection(&exchange);
    if (status == MR_OK && opener)
        status = ask(&exchange, name, opener);
    if (status == MR_OK && (status = ask(&exchange, name, body)) == MR_EIO && opener)
        status = mr_fail(MR_EUNKNOWN, "the connection was lost before the broker answered");
    if (status == MR_OK)
        *answer = json_incref(exchange.answer);

    json_decref(exchange.answer);
    if (exchange.connection)
        evhttp_connection_free(exchange.connection);
    if (exchange.base)
        event_base_free(exchange.base);
    SSL_free(exchange.tls);
    mr_uri_free(exchange.uri);
    return status;
}

mr_status mr_cli_call(const struct mr_invocation *call, const char *name, const json_t *body,
                      json_t **answer)
{
    return converse(call, name, NULL, body, answer);
}

static mr_status not_utf8(void)
{
    return mr_fail(MR_EINVAL, "names and values must be valid UTF-8");
}

mr_status mr_cli_get(const struct mr_invocation *call, const char *name, json_t *query,
                     json_t **answer)
{
    if (!query)
        return not_utf8();
    struct mr_buffer path = {0};
    char separator = '?';
    mr_buffer_printf(&path, "%s", name);
    for (void *member = json_object_iter(query); member;
         member = json_object_iter_next(query, member), separator = '&') {
        char *value = evhttp_uriencode(json_string_value(json_object_iter_value(member)), -1, 0);
        path.failed |= !value || !mr_buffer_printf(&path, "%c%s=%s", separator,
                                                   json_object_iter_key(member), value);
        free(value);
    }
    mr_status status =
        path.failed ? mr_out_of_memory() : mr_cli_call(call, path.data, NULL, answer);
    mr_buffer_free(&path);
    json_decref(query);
    return status;
}

mr_status mr_cli_post_large(const struct mr_invocation *call, const char *name, json_t *opener,
                            json_t *body, json_t **answer)
{
    mr_status status = body ? converse(call, name, opener, body, answer) : not_utf8();
    json_decref(opener);
    json_decref(body);
    return status;
}

mr_status mr_cli_post(const struct mr_invocation *call, const char *name, json_t *body,
                      json_t **answer)
{
    return mr_cli_post_large(call, name, NULL, body, answer);
}

json_t *mr_cli_with(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *mr_cli_query(const struct mr_invocation *call, const char *source)
{
    json_t *query = call->client_id
                        ? json_pack("{ss ss}", "clientId", call->client_id, "durableName", source)
                        : json_pack("{ss}", "destination", source);
    if (call->selector)
        query = mr_cli_with(query, "selector", json_string(call->selector));
    return call->state ? mr_cli_with(query, "state", json_string(call->state)) : query;
}
