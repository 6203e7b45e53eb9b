/*
 * One conversion. Each node of the XML is either taken by a rule (rules.c) or gets a note, so
 * nothing is skipped in silence. Each value passes through the settings' own parser first, so what
 * Millrace would refuse becomes a note too.
 *
 * Nothing here returns a status: a lack of memory is remembered, and ends the conversion's use.
 */
#ifndef MR_CMD_ACTIVEMQ_CONVERSION_H
#define MR_CMD_ACTIVEMQ_CONVERSION_H

#include "cmd/activemq/outline.h"
#include "cmd/activemq/xml.h"
#include "settings/table.h"

/* ActiveMQ's maps by destination. In each, one entry applies whole and inherits nothing. */
enum mr_origin {
    MR_FROM_POLICIES = 1,
    MR_FROM_REDELIVERY = 2
};

/* Where keys and comments go: the top level, or one or more entries of a section. */
struct mr_place {
    enum mr_group group; /* MR_GROUP_SERVICE for the top level, MR_GROUP_LISTENER for `listen` */
    const char *ids;     /* a list of patterns for destinations; otherwise one name, or NULL */
    unsigned origin;     /* an mr_origin, or 0 */
};

#define MR_TOP_LEVEL    ((struct mr_place){MR_GROUP_SERVICE, NULL, 0})
#define MR_DESTINATIONS ((struct mr_place){MR_GROUP_DESTINATION, NULL, 0})

#define MR_CONVERT_ONLY_TOPICS "is not needed: it means nothing for a queue"

struct mr_conversion {
    const char *path;
    struct mr_xml *document;
    struct mr_outline outline;
    mr_settings *trial;       /* takes each value before the outline does */
    struct mr_buffer *notes;  /* for standard error */
    struct mr_buffer strings; /* of char *, which it owns */
    bool out_of_memory;

    bool has_no_store;
    const struct mr_xml *exposed; /* a connector that other hosts can reach */
    const struct mr_xml *guard;   /* what may have kept clients out, and is not carried over */
    const struct mr_xml *login, *rights;   /* the plug-ins that decide these */
    const struct mr_xml *connection_limit; /* one connector's maximumConnections */
    int64_t listeners, open_listeners, limited_listeners, max_connections, max_frame_size;
};

typedef void mr_converter(struct mr_conversion *conversion, struct mr_xml *node,
                          struct mr_place place);

/* What to do with a node: each of convert, key and reason that is set, in that order. */
struct mr_rule {
    const char *parents, *names; /* lists; NULL is any */
    const char *when;            /* a list of the values that it applies to; NULL is any */
    const char *key;             /* the setting that takes `value`, or else the node's own */
    const char *value;
    mr_converter *convert;
    const char *reason; /* for a note, which covers the node's children too */
};

/* The first that applies. The last applies to all. */
const struct mr_rule *mr_rule_for(const struct mr_xml *node);

/* Applies the rules to each child that is not taken yet. */
mr_converter mr_convert_children;

/* The same for an element that is nothing but its children, and so has no use for a value. */
mr_converter mr_convert_wrapper;

/* A string that lasts as long as the conversion. */
const char *mr_convert_format(struct mr_conversion *conversion, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));

/* Says something of a node, as a comment in that place and on standard error. */
void mr_convert_note(struct mr_conversion *conversion, const struct mr_xml *node,
                     struct mr_place place, const char *text);

/* Adds a line that the user can complete and uncomment. */
void mr_convert_suggest(struct mr_conversion *conversion, struct mr_place place, const char *line);

/* The node's value. NULL, after a note, if it has none that can be used, as with ${...}. */
const char *mr_convert_value(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place place);

/* Takes a child, and returns as mr_convert_value does, or `fallback` if there is no such child. */
const char *mr_convert_take(struct mr_conversion *conversion, struct mr_xml *parent,
                            struct mr_place place, const char *name, const char *fallback);

/* Takes a child that is true or false. One that is neither gets a note, and counts as absent. */
bool mr_convert_flag(struct mr_conversion *conversion, struct mr_xml *parent, struct mr_place place,
                     const char *name, bool fallback);

/* Sets a key, or adds an item if that is a list. False if `value` is NULL, or after a note. */
bool mr_convert_set(struct mr_conversion *conversion, const struct mr_xml *node,
                    struct mr_place place, const char *key, const char *value);

/* Makes the place's entries. False, after a note, if Millrace refuses a name. */
bool mr_convert_open(struct mr_conversion *conversion, const struct mr_xml *node,
                     struct mr_place place);

/* Takes a child with ActiveMQ's names of that kind, and returns a list of patterns, or NULL. */
const char *mr_convert_names(struct mr_conversion *conversion, struct mr_xml *parent,
                             struct mr_place place, const char *name, const char *kind);

/* The same for a <queue physicalName> or a <topic physicalName>. */
const char *mr_convert_destination(struct mr_conversion *conversion, struct mr_xml *node,
                                   struct mr_place place);

/* The same for the `queue` or `topic` of a map's entry, or ">" for its default entry. */
const char *mr_convert_entry_patterns(struct mr_conversion *conversion, struct mr_xml *entry,
                                      struct mr_place place);

/* Moves a list's next item that is not empty to *item. */
bool mr_convert_next(struct mr_conversion *conversion, struct mr_text *list, char separator,
                     const char **item);

/* connectors.c */
mr_converter mr_convert_connector, mr_convert_connection_limit, mr_convert_frame_limit,
    mr_convert_grace, mr_convert_listener_totals;

/* network.c */
mr_converter mr_convert_network_connector;

/* store.c */
mr_converter mr_convert_persistent, mr_convert_no_store, mr_convert_folder, mr_convert_jdbc;

/* policies.c */
mr_converter mr_convert_policy_entry, mr_convert_policy_memory, mr_convert_send_failure,
    mr_convert_dead_letter_strategy, mr_convert_history, mr_convert_slow_consumer,
    mr_convert_redelivery_plugin, mr_convert_redelivery_policy, mr_convert_discarding_plugin,
    mr_convert_inheritance;

/* routes.c */
mr_converter mr_convert_declared_queue, mr_convert_interceptors, mr_convert_virtual_topic,
    mr_convert_composite, mr_convert_forward;

/* security.c */
mr_converter mr_convert_plugins, mr_convert_authentication, mr_convert_user,
    mr_convert_authorization, mr_convert_rights, mr_convert_guard, mr_convert_access;

#endif
