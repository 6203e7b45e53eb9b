/*
 * A static networkConnector becomes a bridge for each broker that it names. A bridge moves messages
 * whether or not the far end has a consumer, so only staticallyIncludedDestinations are given to
 * it.
 */
#include "base/error.h"
#include "cmd/activemq/conversion.h"

#define BRIDGES ((struct mr_place){MR_GROUP_BRIDGE, NULL, 0})

/* What stands between the outer brackets of "SCHEME:(...)", or follows "SCHEME:". Else NULL. */
static const char *members_of(struct mr_conversion *conversion, const char *uri, const char *scheme)
{
    if (!mr_text_starts(mr_text_of(uri), mr_text_of(scheme)))
        return NULL;
    const char *members = uri + strlen(scheme), *end = strrchr(members, ')');
    members += strspn(members, "/");
    if (*members != '(' || !end)
        return members;
    return mr_convert_format(conversion, "%.*s", (int)(end - members - 1), members + 1);
}

/*
 * A bridge speaks STOMP, so this guesses the usual port beside the OpenWire one. NULL if it cannot.
 */
static const char *stomp_uri(struct mr_conversion *conversion, const char *member)
{
    struct mr_uri *uri;
    if (mr_uri_parse(member, &uri) != MR_OK)
        return NULL;
    struct mr_buffer address = {0};
    if (mr_setting_place_in("tcp,nio", uri->scheme) >= 0)
        mr_uri_append_address(&address, "stomp", uri->host, 61613);
    else if (mr_setting_place_in("ssl,nio+ssl", uri->scheme) >= 0)
        mr_uri_append_address(&address, "stomp+ssl", uri->host, 61612);
    conversion->out_of_memory |= address.failed;
    const char *ours = address.size ? mr_convert_format(conversion, "%s", address.data) : NULL;
    mr_buffer_free(&address);
    mr_uri_free(uri);
    return ours;
}

/* The remote of each bridge, with spaces between them, or NULL if the URI is not static. */
static const char *find_remotes(struct mr_conversion *conversion, const char *uri)
{
    const char *listed = members_of(conversion, uri, "static:");
    const char *pair = listed ? members_of(conversion, listed, "failover:")
                              : members_of(conversion, uri, "masterslave:");
    struct mr_text members = mr_text_of(pair ? pair : listed);
    const char *remotes = NULL;
    for (const char *member; mr_convert_next(conversion, &members, ',', &member);) {
        const char *remote = stomp_uri(conversion, member);
        if (!remote)
            return NULL;
        remotes = remotes
                      ? mr_convert_format(conversion, "%s%c%s", remotes, pair ? ',' : ' ', remote)
                      : remote;
    }
    return remotes && pair ? mr_convert_format(conversion, "failover:(%s)", remotes) : remotes;
}

/* The patterns of its staticallyIncludedDestinations, as a list, or NULL. */
static const char *find_included(struct mr_conversion *conversion, struct mr_xml *connector)
{
    struct mr_xml *included = mr_xml_child(connector, "staticallyIncludedDestinations");
    const char *all = NULL;
    if (!included)
        return NULL;
    included->taken = true;
    for (struct mr_xml *child = included->first; child; child = child->next) {
        const char *patterns = mr_convert_destination(conversion, child, BRIDGES);
        if (patterns)
            all = all ? mr_convert_format(conversion, "%s,%s", all, patterns) : patterns;
    }
    return all;
}

static const char *unused_name(struct mr_conversion *conversion, const char *wanted)
{
    const struct mr_outline *bridges = mr_outline_find(&conversion->outline, "bridges");
    const char *name = wanted;
    for (unsigned n = 2; mr_outline_find(bridges, name) && !conversion->out_of_memory; n++)
        name = mr_convert_format(conversion, "%s-%u", wanted, n);
    return name;
}

static void add_destinations(struct mr_conversion *conversion, const struct mr_xml *connector,
                             struct mr_place bridge, const char *included, bool duplex)
{
    struct mr_text patterns = mr_text_of(included);
    for (const char *pattern; mr_convert_next(conversion, &patterns, ',', &pattern);) {
        mr_convert_set(conversion, connector, bridge, "push", pattern);
        if (duplex && mr_text_starts(mr_text_of(pattern), MR_TEXT("topic.")))
            mr_convert_set(conversion, connector, bridge, "pull", pattern);
        else if (duplex)
            mr_convert_note(
                conversion, connector, bridge,
                mr_convert_format(conversion, "only pushes %s: a queue moves one way", pattern));
    }
}

static void suggest_bridge(struct mr_conversion *conversion, const struct mr_xml *connector,
                           const char *name, const char *remote)
{
    mr_convert_note(conversion, connector, BRIDGES,
                    "is left off until push or pull names destinations: a bridge does not forward "
                    "on demand. Check the STOMP port of the remote too");
    mr_convert_suggest(conversion, BRIDGES, mr_convert_format(conversion, "%s:", name));
    mr_convert_suggest(conversion, BRIDGES, mr_convert_format(conversion, "  remote: %s", remote));
    mr_convert_suggest(conversion, BRIDGES, "  push: [queue.NAME]");
}

void mr_convert_network_connector(struct mr_conversion *conversion, struct mr_xml *node,
                                  struct mr_place place)
{
    (void)place;
    const char *uri = mr_convert_take(conversion, node, BRIDGES, "uri", "");
    struct mr_text remotes = mr_text_of(uri ? find_remotes(conversion, uri) : NULL);
    if (!remotes.data) {
        mr_convert_note(conversion, node, BRIDGES,
                        "is not carried over: a bridge needs a static list of addresses");
        return;
    }
    const char *name = mr_convert_take(conversion, node, BRIDGES, "name", NULL);
    const char *included = find_included(conversion, node);
    bool duplex = mr_convert_flag(conversion, node, BRIDGES, "duplex", false);
    const char *user =
        included ? mr_convert_take(conversion, node, BRIDGES, "userName", NULL) : NULL;

    for (const char *remote; mr_convert_next(conversion, &remotes, ' ', &remote);) {
        struct mr_place bridge = {MR_GROUP_BRIDGE, unused_name(conversion, name ? name : "network"),
                                  0};
        if (!included) {
            suggest_bridge(conversion, node, bridge.ids, remote);
        } else if (mr_convert_open(conversion, node, bridge)) {
            mr_convert_note(conversion, node, bridge,
                            "becomes a bridge, which speaks STOMP: check the port of its remote");
            mr_convert_set(conversion, node, bridge, "remote", remote);
            mr_convert_set(conversion, node, bridge, "user", user);
            add_destinations(conversion, node, bridge, included, duplex);
            mr_convert_children(conversion, node, bridge);
        }
    }
}
