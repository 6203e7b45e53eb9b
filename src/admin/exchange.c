/* HTTP's side of a call: methods, headers, logins and status codes. */
#include "admin/exchange.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "admin/console.h"
#include "admin/post.h"
#include "admin/report.h"
#include "base/error.h"
#include "broker/sockets.h"

enum {
    UNAUTHORIZED = 401,
    FORBIDDEN = 403,
    CONFLICT = 409,
    UNSUPPORTED_TYPE = 415
};

int mr_admin_code_for(mr_status status)
{
    switch (status) {
    case MR_EINVAL:
    case MR_ESELECTOR:
    case MR_ELIMIT:
        return HTTP_BADREQUEST;
    case MR_EDENIED:
        return FORBIDDEN;
    case MR_ENOTFOUND:
        return HTTP_NOTFOUND;
    case MR_EBUSY:
        return CONFLICT;
    case MR_EUNSUPPORTED:
        return HTTP_NOTIMPLEMENTED;
    case MR_ECLOSED:
    case MR_EFULL:
    case MR_ETIMEDOUT:
        return HTTP_SERVUNAVAIL;
    default:
        return HTTP_INTERNAL;
    }
}

/* Whether a person is at the other end, who should get a page and not JSON. */
static bool is_for_page(const struct mr_admin_call *call)
{
    return call->route && call->route->type && strcmp(call->route->type, MR_CONSOLE_TYPE_html) == 0;
}

void mr_exchange_conclude(struct mr_exchange *exchange, mr_status status)
{
    if (status == MR_OK)
        return;
    struct mr_admin_call *call = &exchange->call;
    call->code = call->code == HTTP_OK ? mr_admin_code_for(status) : call->code;
    call->reply.size = 0;
    mr_attachment_free(&call->attachment);
    mr_writer_free(&call->writer);
    if (is_for_page(call)) {
        mr_console_write_refusal(mr_last_error(), &call->reply);
        return;
    }
    json_t *error = json_pack("{s:o, s:s}", "error", mr_json_string(mr_last_error()), "status",
                              mr_status_name(status));
    mr_json_write(error, &call->reply);
    json_decref(error);
}

static mr_status read_query(const char *query, json_t **out)
{
    struct evkeyvalq pairs;
    if (evhttp_parse_query_str(query ? query : "", &pairs) != 0)
        return mr_fail(MR_EINVAL, "a query must have the form name=value&name=value");
    *out = json_object();
    mr_status status = *out ? MR_OK : mr_out_of_memory();
    for (const struct evkeyval *pair = pairs.tqh_first; pair && status == MR_OK;
         pair = pair->next.tqe_next) {
        if (json_object_get(*out, pair->key))
            status = mr_fail(MR_EINVAL, "the query gives %.100s twice", pair->key);
        else if (json_object_set_new(*out, pair->key, json_string(pair->value)) != 0)
            status = mr_fail(MR_EINVAL, "a query must be UTF-8");
    }
    evhttp_clear_headers(&pairs);
    return status;
}

/* A body may be large, so the loop leaves its parsing to a worker. */
static mr_status take_body(struct mr_exchange *exchange)
{
    exchange->body = evbuffer_new();
    return exchange->body && evbuffer_add_buffer(exchange->body, evhttp_request_get_input_buffer(
                                                                     exchange->request)) == 0
               ? MR_OK
               : mr_out_of_memory();
}

/* JSON may spell headers in twice their size. */
static size_t most_parsed(const struct mr_admin_subject *subject)
{
    struct mr_core *core;
    if (mr_subject_core(subject, &core) != MR_OK)
        return MR_HUGE_SIZE;
    size_t most = 2 * mr_core_header_limit(core);
    mr_core_release(core);
    return most;
}

static mr_status answer_post(struct mr_exchange *exchange)
{
    struct mr_admin_call *call = &exchange->call;
    struct mr_post post;
    mr_status status = mr_post_read(exchange->body, call->route->flags & MR_ADMIN_ROUTE_MESSAGES,
                                    most_parsed(call->subject), &post);
    call->arguments = post.arguments;
    call->large_body = post.large_body;
    if (status == MR_OK)
        status = mr_admin_route_answer(call);
    mr_buffer_free(&post.storage);
    return status;
}

/* No form can send this type, and no script on another site without asking first. */
static bool is_json(const char *type)
{
    static const char json[] = "application/json";
    return type && strcspn(type, "; ") == strlen(json) &&
           strncasecmp(type, json, strlen(json)) == 0;
}

/* Sets the call's code for a failure that has one of its own. */
static mr_status read_request(struct mr_exchange *exchange)
{
    struct evhttp_request *request = exchange->request;
    struct mr_admin_call *call = &exchange->call;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = evhttp_uri_get_path(uri);
    call->route = mr_admin_route_find(path ? path : "");
    if (!mr_guard_host(request, exchange->site->hosts.data) || !mr_guard_site(request))
        return MR_EDENIED;
    if (!call->route)
        return mr_fail(MR_ENOTFOUND, "there is nothing at this path: try /api/status");

    bool changes = call->route->flags & MR_ADMIN_ROUTE_CHANGES;
    const char *method = changes ? "POST" : "GET";
    if (changes != (evhttp_request_get_command(request) == EVHTTP_REQ_POST)) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", method);
        call->code = HTTP_BADMETHOD;
        return mr_fail(MR_EINVAL, "%s takes a %s", call->route->path, method);
    }
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    if (changes && !is_json(evhttp_find_header(headers, "Content-Type"))) {
        call->code = UNSUPPORTED_TYPE;
        return mr_fail(MR_EINVAL, "a POST needs the header Content-Type: application/json");
    }
    const char *authorization = evhttp_find_header(headers, "Authorization");
    exchange->authorization = authorization ? strdup(authorization) : NULL;
    if (authorization && !exchange->authorization)
        return mr_out_of_memory();
    /* Outside the API a query means nothing: probes and links add one to get past caches. */
    bool is_api = mr_text_starts(mr_text_of(path), MR_TEXT("/api/"));
    const char *query = is_api ? evhttp_uri_get_query(uri) : NULL;
    if (changes && query && *query)
        return mr_fail(MR_EINVAL, "a POST takes its arguments in its body, not in a query");
    return changes ? take_body(exchange) : read_query(query, &call->arguments);
}

bool mr_exchange_read(struct mr_exchange *exchange, struct mr_site *site,
                      struct evhttp_request *request)
{
    *exchange = (struct mr_exchange){
        .site = site,
        .request = request,
        .call = {.subject = &site->subject, .rates = &site->rates, .code = HTTP_OK}};
    mr_status status = read_request(exchange);
    mr_exchange_conclude(exchange, status);
    return status == MR_OK;
}

/* Once there are users, loopback needs a login too, or it would bypass their rights. */
static mr_status log_in(struct mr_exchange *exchange, struct mr_access *access)
{
    struct mr_site *site = exchange->site;
    if (site->loopback && !mr_access_has_users(access))
        return MR_OK;
    const struct mr_user *user = mr_guard_login(access, exchange->authorization);
    if (!user) {
        if (exchange->authorization && mr_log_gate_pass(&site->refusal_gate))
            mr_log(MR_LOG_WARNING, "the admin listener refused a login: %s", mr_last_error());
        exchange->call.code = UNAUTHORIZED;
        return MR_EDENIED;
    }
    exchange->call.user = mr_user_name(user);
    exchange->call.by = (struct mr_operator){access, user};
    if (mr_user_is_admin(user))
        return MR_OK;
    if (is_for_page(&exchange->call)) /* or the browser would keep this login, and not ask again */
        exchange->call.code = UNAUTHORIZED;
    return mr_fail(MR_EDENIED, "%s is not an admin of every destination", exchange->call.user);
}

void mr_exchange_answer(struct mr_exchange *exchange)
{
    struct mr_admin_call *call = &exchange->call;
    if (call->route->flags & MR_ADMIN_ROUTE_OPEN) {
        mr_exchange_conclude(exchange, mr_admin_route_answer(call));
        return;
    }
    struct mr_access *access = call->subject->retain_access(call->subject->context);
    mr_status status = log_in(exchange, access);
    if (status == MR_OK)
        status = exchange->body ? answer_post(exchange) : mr_admin_route_answer(call);
    mr_exchange_conclude(exchange, status);
    mr_access_release(access);
}

static void add_headers(struct evkeyvalq *headers, const struct mr_admin_call *call)
{
    const char *type = call->code == HTTP_OK || is_for_page(call) ? call->route->type : NULL;
    evhttp_add_header(headers, "Content-Type", type ? type : "application/json");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Content-Security-Policy",
                      "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
                      "connect-src 'self'; base-uri 'none'; form-action 'none'; "
                      "frame-ancestors 'none'; require-trusted-types-for 'script'");
    if (call->code == HTTP_OK && (call->route->flags & MR_ADMIN_ROUTE_DOWNLOAD))
        evhttp_add_header(headers, "Content-Disposition", "attachment");
    if (call->code == UNAUTHORIZED)
        evhttp_add_header(headers, "WWW-Authenticate",
                          "Basic realm=\"Millrace\", charset=\"UTF-8\"");
}

static void send_reply(struct evhttp_request *request, struct mr_admin_call *call,
                       struct mr_admin_client *client)
{
    add_headers(evhttp_request_get_output_headers(request), call);
    if (client && call->next_body_limit) {
        evhttp_connection_set_max_body_size(client->connection, (ev_ssize_t)call->next_body_limit);
        client->upload.body_limit = (size_t)call->next_body_limit;
    }
    bool has_body = client && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;
    if (has_body && mr_download_is_needed(call)) {
        mr_download_start(&client->download, request, call);
        return;
    }
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (has_body && call->reply.size && evbuffer_add(body, call->reply.data, call->reply.size) != 0)
        call->code = HTTP_INTERNAL;
    evhttp_send_reply(request, call->code, NULL, NULL);
}

void mr_exchange_finish(struct mr_exchange *exchange, struct mr_admin_client *client)
{
    struct mr_admin_call *call = &exchange->call;
    send_reply(exchange->request, call, client);
    mr_attachment_free(&call->attachment);
    mr_writer_free(&call->writer);
    mr_buffer_free(&call->reply);
    json_decref(call->arguments);
    if (exchange->body)
        evbuffer_free(exchange->body);
    if (exchange->authorization)
        OPENSSL_cleanse(exchange->authorization, strlen(exchange->authorization));
    free(exchange->authorization);
}
