/* The listener schemes: each is a protocol, perhaps inside WebSocket, perhaps inside TLS. */
#include "embed/endpoints.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "broker/sockets.h"
#include "mqtt/mqtt.h"
#include "net/address.h"
#include "net/tls.h"
#include "net/websocket.h"
#include "openwire/openwire.h"
#include "settings/table.h"
#include "stomp/stomp.h"

static const struct scheme {
    const char *name;
    const struct mr_protocol *protocol;
    int usual_port;
    bool tls, websocket;
} schemes[] = {
    {"stomp", &mr_stomp_server, 61613, false, false},
    {"stomp+ssl", &mr_stomp_server, 61612, true, false},
    {"ws", &mr_stomp_server, 61614, false, true},
    {"wss", &mr_stomp_server, 61619, true, true},
    {"tcp", &mr_openwire_server, 61616, false, false},
    {"ssl", &mr_openwire_server, 61617, true, false},
#ifdef HAVE_MQTT
    {"mqtt", &mr_mqtt_server, 1883, false, false},
    {"mqtt+ssl", &mr_mqtt_server, 8883, true, false},
#endif
};

static const struct mr_subprotocol subprotocols[] = {
    {"v12.stomp", &mr_stomp_server},
    {"v11.stomp", &mr_stomp_server},
    {"v10.stomp", &mr_stomp_server},

#ifdef HAVE_MQTT
    {"mqtt", &mr_mqtt_server},
    {"mqttv3.1", &mr_mqtt_server},
#endif
    {NULL, NULL},
};

struct mr_endpoint {
    struct mr_uri *uri;
    const struct scheme *scheme;
    int port;
    union mr_socket_address address;
    struct mr_tls *tls;                 /* or NULL */
    struct mr_listener_options options; /* for its protocol, which reads none of the strings */
    struct mr_acceptor *acceptor;       /* NULL unless it is open */
};

/* An option that only another scheme acts on must not seem to protect this one. */
static mr_status check_options(const struct mr_endpoint *endpoint)
{
    const struct mr_uri *uri = endpoint->uri;
    for (size_t i = 0; i < uri->option_count; i++) {
        const char *name = uri->options[i].name;
        if ((!endpoint->scheme->tls &&
             mr_setting_place_in("tlsCertificate,tlsKey,tlsClientCa,needClientAuth", name) >= 0) ||
            (!endpoint->scheme->websocket && mr_setting_place_in("allowedOrigins", name) >= 0))
            return mr_fail(MR_EINVAL, "%s has no effect on a %s:// listener", name, uri->scheme);
    }
    return endpoint->scheme->websocket ? mr_websocket_check_support() : MR_OK;
}

static mr_status read_tls(const mr_settings *settings, const struct mr_uri *uri,
                          struct mr_tls **out)
{
    struct mr_listener_options options;
    mr_status status = mr_settings_listener_options(settings, uri, &options);
    return status == MR_OK ? mr_tls_for_server(&options, out) : status;
}

static mr_status prepare(struct mr_endpoint *endpoint, const mr_settings *settings, const char *uri)
{
    mr_status status = mr_uri_parse(uri, &endpoint->uri);
    if (status != MR_OK)
        return status;
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (strcmp(schemes[i].name, endpoint->uri->scheme) == 0)
            endpoint->scheme = &schemes[i];
    if (!endpoint->scheme)
        return mr_fail(MR_EUNSUPPORTED, "this build has no %s:// listeners", endpoint->uri->scheme);

    const struct mr_uri *parsed = endpoint->uri;
    endpoint->port = parsed->port == MR_NO_PORT ? endpoint->scheme->usual_port : parsed->port;
    status = check_options(endpoint);
    if (status == MR_OK)
        status = mr_address_for_listener(parsed->host, endpoint->port, &endpoint->address);
    if (status == MR_OK && endpoint->scheme->tls)
        status = read_tls(settings, endpoint->uri, &endpoint->tls);
    return status;
}

static bool needs_loopback(const mr_settings *settings)
{
    struct mr_broker_options options;
    struct mr_user_options user;
    mr_settings_broker_options(settings, &options);
    return !options.allow_anonymous && !mr_settings_user(settings, 0, &user);
}

static mr_status check_exposure(const struct mr_endpoints *endpoints, const mr_settings *settings)
{
    for (size_t i = 0; needs_loopback(settings) && i < endpoints->count; i++) {
        const struct mr_uri *uri = endpoints->items[i].uri;
        if (!mr_address_is_loopback(&endpoints->items[i].address.any))
            return mr_fail(MR_EINVAL,
                           "the %s listener on %.200s would let anyone in: add users, or set "
                           "allowAnonymous: true",
                           uri->scheme, uri->host);
    }
    return MR_OK;
}

mr_status mr_endpoints_prepare(const mr_settings *settings, struct mr_endpoints *out)
{
    struct mr_endpoints endpoints = {0};
    while (mr_settings_listener(settings, endpoints.count))
        endpoints.count++;
    endpoints.items = calloc(endpoints.count + 1, sizeof *endpoints.items);
    if (!endpoints.items)
        return mr_out_of_memory();

    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < endpoints.count; i++)
        status = prepare(&endpoints.items[i], settings, mr_settings_listener(settings, i));
    if (status == MR_OK)
        status = check_exposure(&endpoints, settings);

    struct mr_service_options service;
    mr_settings_service_options(settings, &service);
    if (status == MR_OK && service.admin && service.admin_tls)
        status = read_tls(settings, NULL, &endpoints.admin_tls);
    if (status != MR_OK) {
        mr_endpoints_free(&endpoints);
        return status;
    }
    *out = endpoints;
    return MR_OK;
}

/* Whether an IPv6 endpoint leaves IPv4 clients to another one on its port. */
static bool shares_port_with_ipv4(const struct mr_endpoints *endpoints, int port)
{
    for (size_t i = 0; port != 0 && i < endpoints->count; i++)
        if (endpoints->items[i].port == port &&
            endpoints->items[i].address.any.sa_family == AF_INET)
            return true;
    return false;
}

static mr_status refuse_clash(int port)
{
    return mr_fail(MR_EINVAL, "two listeners, or a listener and admin, both want port %d", port);
}

static mr_status try_admin(const struct mr_endpoints *endpoints, const struct mr_uri *admin)
{
    union mr_socket_address address;
    mr_status status = mr_address_for_listener(admin->host, admin->port, &address);
    for (size_t i = 0; status == MR_OK && i < endpoints->count; i++) {
        bool ipv6_only =
            address.any.sa_family == AF_INET && shares_port_with_ipv4(endpoints, admin->port);
        if (mr_address_clashes(&address, &endpoints->items[i].address, ipv6_only))
            status = refuse_clash(admin->port);
    }
    return status == MR_OK ? mr_address_try(admin->host, admin->port) : status;
}

mr_status mr_endpoints_try(const struct mr_endpoints *endpoints, const struct mr_uri *admin)
{
    mr_status status = admin ? try_admin(endpoints, admin) : MR_OK;
    for (size_t i = 0; status == MR_OK && i < endpoints->count; i++) {
        const struct mr_endpoint *endpoint = &endpoints->items[i];
        for (size_t j = 0; j < i; j++)
            if (mr_address_clashes(&endpoint->address, &endpoints->items[j].address, true))
                return refuse_clash(endpoint->port);
        status = mr_address_try(endpoint->uri->host, endpoint->port);
    }
    return status;
}

void mr_endpoints_free(struct mr_endpoints *endpoints)
{
    mr_endpoints_close(endpoints);
    for (size_t i = 0; i < endpoints->count; i++) {
        mr_tls_release(endpoints->items[i].tls);
        mr_uri_free(endpoints->items[i].uri);
    }
    mr_tls_release(endpoints->admin_tls);
    free(endpoints->items);
    *endpoints = (struct mr_endpoints){0};
}

static mr_status open_endpoint(struct mr_endpoint *endpoint, const mr_settings *settings,
                               struct mr_net *net, struct mr_acceptor_options options)
{
    mr_status status = mr_settings_listener_options(settings, endpoint->uri, &endpoint->options);
    if (status != MR_OK)
        return status;
    const struct mr_uri *uri = endpoint->uri;
    options.host = uri->host;
    options.port = endpoint->port;
    options.protocol = endpoint->scheme->protocol;
    options.tls = endpoint->tls;
    options.websocket = endpoint->scheme->websocket;
    options.allowed_origins = endpoint->options.allowed_origins;
    options.protocol_options = &endpoint->options;
    return mr_acceptor_open(net, &options, &endpoint->acceptor);
}

static mr_status resize(void *core, size_t from, size_t to)
{
    return mr_core_resize_frame(core, from, to);
}

static bool has_room(void *core, size_t size)
{
    return mr_core_has_room_for_frame(core, size);
}

static bool fits(void *core, size_t size, size_t held)
{
    return mr_core_frame_fits(core, size, held);
}

static bool may_overdraw(void *core, bool is_relayed)
{
    return mr_core_lets_a_frame_overdraw(core, is_relayed);
}

static bool may_pass(void *core, struct mr_text destination)
{
    return mr_core_lets_a_frame_pass(core, destination);
}

static bool is_crowded(void *core)
{
    return mr_core_is_crowded_by_input(core);
}

static void resize_outbox(void *core, size_t from, size_t to)
{
    mr_core_resize_outbox(core, from, to);
}

static size_t outbox_room(void *core, size_t counted)
{
    return mr_core_outbox_room(core, counted);
}

static void resize_connection(void *core, size_t from, size_t to)
{
    mr_core_resize_connection(core, from, to);
}

static void resize_buffers(void *core, size_t from, size_t to)
{
    mr_core_resize_buffers(core, from, to);
}

static bool may_keep_buffers(void *core)
{
    return mr_core_may_keep_buffers(core);
}

static void resize_unseen(void *core, size_t from, size_t to)
{
    mr_core_resize_unseen(core, from, to);
}

static mr_status check_stuck(void *core, size_t size, bool by_peers)
{
    return mr_core_check_sockets(core, size, by_peers);
}

static void hold(void *core, struct mr_payload *payload)
{
    mr_core_hold_output(core, payload);
}

static void let_go(void *core, struct mr_payload *payload)
{
    mr_core_let_output_go(core, payload);
}

static void resize_stalled(void *core, size_t from, size_t to)
{
    mr_core_resize_stalled_output(core, from, to);
}

static mr_status check_stalled(void *core)
{
    return mr_core_check_stalled_output(core);
}

static const struct mr_net_account account = {.resize_frame = resize,
                                              .fits = fits,
                                              .has_room = has_room,
                                              .may_overdraw = may_overdraw,
                                              .may_pass = may_pass,
                                              .is_crowded = is_crowded,
                                              .resize_connection = resize_connection,
                                              .resize_buffers = resize_buffers,
                                              .may_keep_buffers = may_keep_buffers,
                                              .check_stuck = check_stuck,
                                              .hold = hold,
                                              .let_go = let_go,
                                              .own_part = mr_core_part_of_output,
                                              .resize_stalled = resize_stalled,
                                              .check_stalled = check_stalled,
                                              .resize_unseen = resize_unseen,
                                              .resize_outbox = resize_outbox,
                                              .outbox_room = outbox_room};

mr_status mr_endpoints_open(struct mr_endpoints *endpoints, const mr_settings *settings,
                            struct mr_net *net, struct mr_core *core)
{
    struct mr_acceptor_options shared = {
        .service = core,
        .account = &account,
        .subprotocols = subprotocols,
        .loopback_only = needs_loopback(settings),
        .max_connections = mr_core_options(core)->max_connections,
        .login_timeout = mr_core_options(core)->login_timeout,
    };
    for (size_t i = 0; i < endpoints->count; i++) {
        shared.ipv6_only = shares_port_with_ipv4(endpoints, endpoints->items[i].port);
        mr_status status = open_endpoint(&endpoints->items[i], settings, net, shared);
        if (status != MR_OK) {
            mr_endpoints_close(endpoints);
            return status;
        }
    }
    for (size_t i = 0; i < endpoints->count; i++) {
        struct mr_buffer uri = {0};
        if (mr_endpoints_append_uri(endpoints, i, &uri) && !uri.failed)
            mr_log(MR_LOG_INFO, "listening on %s", uri.data);
        mr_buffer_free(&uri);
    }
    return MR_OK;
}

void mr_endpoints_close(struct mr_endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        mr_acceptor_close(endpoints->items[i].acceptor);
        endpoints->items[i].acceptor = NULL;
    }
}

static void swap_tls(struct mr_tls **a, struct mr_tls **b)
{
    struct mr_tls *was_a = *a;
    *a = *b;
    *b = was_a;
}

void mr_endpoints_renew(struct mr_endpoints *endpoints, struct mr_endpoints *fresh)
{
    swap_tls(&endpoints->admin_tls, &fresh->admin_tls);
    for (size_t i = 0; i < endpoints->count; i++) {
        struct mr_endpoint *endpoint = &endpoints->items[i];
        swap_tls(&endpoint->tls, &fresh->items[i].tls);
        if (endpoint->acceptor && endpoint->tls)
            mr_acceptor_set_tls(endpoint->acceptor, endpoint->tls);
    }
}

bool mr_endpoints_append_uri(const struct mr_endpoints *endpoints, size_t index,
                             struct mr_buffer *to)
{
    if (index >= endpoints->count || !endpoints->items[index].acceptor)
        return false;
    const struct mr_endpoint *endpoint = &endpoints->items[index];
    mr_uri_append_address(to, endpoint->scheme->name, endpoint->uri->host,
                          mr_acceptor_port(endpoint->acceptor));
    return true;
}
