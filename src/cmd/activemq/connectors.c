/*
 * A transportConnector becomes an item of `listen`. Its URI's options become nodes, for the rules.
 */
#include <inttypes.h>
#include <strings.h>

#include "base/error.h"
#include "cmd/activemq/conversion.h"
#include "net/address.h"

#define LISTEN ((struct mr_place){MR_GROUP_LISTENER, NULL, 0})

#define OPENWIRE_ONLY "serves only OpenWire; give each other protocol a port of its own"
#define OWN_ORIGIN    "takes pages of other origins only if allowedOrigins lists them"

static const struct scheme {
    const char *theirs; /* a list */
    const char *ours;
    bool tls;
    const char *caveat;
} schemes[] = {
    {"tcp,nio", "tcp", false, NULL},
    {"ssl,nio+ssl", "ssl", true, NULL},
    {"auto,auto+nio", "tcp", false, OPENWIRE_ONLY},
    {"auto+ssl,auto+nio+ssl", "ssl", true, OPENWIRE_ONLY},
    {"stomp,stomp+nio", "stomp", false, NULL},
    {"stomp+ssl,stomp+nio+ssl", "stomp+ssl", true, NULL},
    {"mqtt,mqtt+nio", "mqtt", false, NULL},
    {"mqtt+ssl,mqtt+nio+ssl", "mqtt+ssl", true, NULL},
    {"ws", "ws", false, OWN_ORIGIN},
    {"wss", "wss", true, OWN_ORIGIN},
};

static const struct scheme *find_scheme(const char *theirs)
{
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (mr_setting_place_in(schemes[i].theirs, theirs) >= 0)
            return &schemes[i];
    return NULL;
}

/* No name is looked up, so any but localhost counts as open to other hosts. */
static bool is_loopback(const char *host)
{
    union mr_socket_address address;
    if (!mr_address_is_literal(host))
        return strcasecmp(host, "localhost") == 0;
    return mr_address_for_listener(host, 0, &address) == MR_OK &&
           mr_address_is_loopback(&address.any);
}

static void add_options(struct mr_conversion *conversion, struct mr_xml *connector,
                        struct mr_text query)
{
    for (const char *option; mr_convert_next(conversion, &query, '&', &option);) {
        struct mr_text value = mr_text_of(option), name;
        mr_text_split(&value, '=', &name);
        if (mr_text_starts(name, MR_TEXT("transport.")))
            name = mr_text_after(name, strlen("transport."));
        if (mr_text_starts(name, MR_TEXT("wireFormat.")))
            name = mr_text_after(name, strlen("wireFormat."));
        conversion->out_of_memory |= !mr_xml_add(connector, name, value);
    }
}

static void add_listener(struct mr_conversion *conversion, struct mr_xml *connector,
                         const struct scheme *scheme, const struct mr_uri *uri)
{
    const char *host = *uri->host ? uri->host : "0.0.0.0";
    struct mr_buffer address = {0};
    conversion->out_of_memory |= !mr_uri_append_address(&address, scheme->ours, host, uri->port);
    const char *ours =
        mr_convert_format(conversion, "%.*s", MR_TEXT_ARGS(mr_buffer_text(&address)));
    mr_buffer_free(&address);

    if (scheme->tls) {
        bool insists = mr_convert_flag(conversion, connector, LISTEN, "needClientAuth", false);
        mr_convert_note(
            conversion, connector, LISTEN,
            insists ? "is left closed until tlsCertificate, tlsKey and tlsClientCa name PEM files"
                    : "is left closed until tlsCertificate and tlsKey name PEM files");
        mr_convert_suggest(
            conversion, LISTEN,
            mr_convert_format(conversion, "- %s%s", ours, insists ? "?needClientAuth=true" : ""));
    } else if (mr_convert_set(conversion, connector, LISTEN, MR_LISTEN_KEY, ours)) {
        conversion->open_listeners++;
        if (!is_loopback(host) && !conversion->exposed)
            conversion->exposed = connector;
    }
    conversion->listeners++;
    if (scheme->caveat)
        mr_convert_note(conversion, connector, LISTEN, scheme->caveat);
    mr_convert_children(conversion, connector, LISTEN);
}

void mr_convert_connector(struct mr_conversion *conversion, struct mr_xml *node,
                          struct mr_place place)
{
    (void)place;
    struct mr_xml *given = mr_xml_child(node, "uri");
    given = given ? given : node;
    given->taken = true;

    /* A property in one option must not cost the whole listener. */
    char *query = given->value ? strchr(given->value, '?') : NULL;
    if (query) {
        *query = '\0';
        add_options(conversion, node, mr_text_of(query + 1));
    }
    const char *address = mr_convert_value(conversion, given, LISTEN), *problem = NULL;
    struct mr_uri *uri = NULL;
    if (!address)
        return;
    if (mr_uri_parse(address, &uri) != MR_OK)
        problem = mr_last_error();
    else if (!find_scheme(uri->scheme))
        problem = mr_convert_format(conversion, "Millrace has no %s:// listener", uri->scheme);
    else
        add_listener(conversion, node, find_scheme(uri->scheme), uri);
    if (problem)
        mr_convert_note(conversion, node, LISTEN,
                        mr_convert_format(conversion, "is not carried over: %s", problem));
    mr_uri_free(uri);
}

static bool read_limit(struct mr_conversion *conversion, struct mr_xml *node, int64_t *out)
{
    const char *value = mr_convert_value(conversion, node, LISTEN);
    if (value && mr_text_to_int(mr_text_of(value), out) && *out > 0 && *out <= INT32_MAX)
        return true;
    if (value)
        mr_convert_note(conversion, node, LISTEN,
                        "is not carried over: it must be a whole number from 1 to 2147483647");
    return false;
}

void mr_convert_connection_limit(struct mr_conversion *conversion, struct mr_xml *node,
                                 struct mr_place place)
{
    (void)place;
    int64_t limit;
    if (read_limit(conversion, node, &limit)) {
        conversion->limited_listeners++;
        conversion->max_connections += limit;
        conversion->connection_limit = node;
    }
}

void mr_convert_frame_limit(struct mr_conversion *conversion, struct mr_xml *node,
                            struct mr_place place)
{
    int64_t limit;
    if (!read_limit(conversion, node, &limit))
        return;
    if (conversion->max_frame_size && limit != conversion->max_frame_size)
        mr_convert_note(conversion, node, place,
                        "differs from another connector's: the largest applies to all listeners");
    if (limit > conversion->max_frame_size &&
        mr_convert_set(conversion, node, place, "maxFrameSize", node->value))
        conversion->max_frame_size = limit;
}

/*
 * ActiveMQ multiplies a client's heart-beat interval, and Millrace adds heartBeatGrace to twice
 * that interval. Each client chooses its own, so no time stands for a larger factor.
 */
void mr_convert_grace(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    const double built_in = 2;
    const char *value = mr_convert_value(conversion, node, place), *note;
    double factor;
    if (!value)
        return;
    if (!mr_text_to_real(mr_text_of(value), &factor)) {
        note = "is not carried over: it must be a number";
    } else if (factor <= built_in) {
        note = "is not needed: a client may be silent for twice its interval, and heartBeatGrace";
    } else {
        note = mr_convert_format(conversion,
                                 "is not carried over: set heartBeatGrace to %g times the longest "
                                 "heart-beat interval that your clients ask for",
                                 factor - built_in);
    }
    mr_convert_note(conversion, node, place, note);
}

void mr_convert_listener_totals(struct mr_conversion *conversion, struct mr_xml *node,
                                struct mr_place place)
{
    if (conversion->open_listeners == 0)
        mr_convert_note(conversion, node, LISTEN,
                        "has no listener here, so millraced opens its default ones on 127.0.0.1");
    const struct mr_xml *limit = conversion->connection_limit;
    if (!limit)
        return;
    if (conversion->limited_listeners < conversion->listeners) {
        mr_convert_note(conversion, limit, place,
                        "is not carried over: maxConnections is for all listeners together, and "
                        "one connector has no limit");
        return;
    }
    if (conversion->listeners > 1)
        mr_convert_note(conversion, limit, place,
                        "is added to the other connectors': maxConnections is for all together");
    mr_convert_set(conversion, limit, place, "maxConnections",
                   mr_convert_format(conversion, "%" PRId64, conversion->max_connections));
}
