/*
 * Settings as the library reads them: plain structs, filled from the one table that declares each
 * setting's name, type, default, range and help. Sizes are bytes, and durations milliseconds.
 * An mr_settings is not locked; whoever keeps one makes a copy.
 *
 * A string is NULL when it is not set, and is borrowed from the mr_settings or mr_uri that it came
 * from. A list is one string with commas and no spaces between its items: see mr_text_split.
 *
 * A new setting is one field here and one row in table.c.
 */
#ifndef MR_SETTINGS_SETTINGS_H
#define MR_SETTINGS_SETTINGS_H

#include <millrace/settings.h>
#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"
#include "base/uri.h"

/* The start of each advisory topic's name. */
#define MR_ADVISORY_ROOT "ActiveMQ.Advisory."

enum {
    MR_UNLIMITED = -1,
    MR_INHERITED = -2, /* a consumer's option that leaves the matter to its destination */
    MR_SETTING_TEXT_SIZE = 256
};

struct mr_bridge_options {
    const char *name;
    const char *remote;      /* a URI */
    const char *push, *pull; /* lists of patterns */
    const char *user, *password;
    const char *ca, *certificate, *key; /* PEM files */
    const char *selector;
    const char *remote_prefix;
    bool pull_empty;
};

/* A setting that is true, false or auto. */
enum mr_switch {
    MR_SWITCH_OFF,
    MR_SWITCH_ON,
    MR_SWITCH_AUTO
};

struct mr_broker_options {
    int64_t memory_limit;
    int64_t store_limit; /* or MR_UNLIMITED */
    int64_t transport_threads;
    int64_t idle_destination_timeout;
    int64_t login_timeout;
    int64_t heart_beat_grace;
    int64_t max_frame_size;
    int64_t max_login_frame_size;
    int64_t max_header_size;
    int64_t max_headers;
    int64_t max_name_length;
    int64_t max_selector_depth;
    int64_t max_connections;
    int64_t max_destinations;
    int64_t max_subscriptions;    /* for each connection */
    int64_t max_transactions;     /* open, for each connection */
    int64_t max_transaction_size; /* of the messages sent in one */
    int64_t max_branches;         /* of XA, in the whole broker */
    int64_t max_waiting_size;     /* of one connection's sends that wait for room */
    const char *virtual_topics;   /* a list: see mr_virtual_topic_form */
    int64_t max_message_groups;   /* remembered by each queue */
    int64_t max_retained_size;
    int64_t max_records_size;
    int64_t mqtt_max_sessions;       /* that are kept */
    int64_t mqtt_max_session_expiry; /* 0: no limit */
    int64_t mqtt_max_inflight;
    int64_t mqtt_max_backlog; /* bytes, or MR_UNLIMITED */
    bool allow_anonymous;
    bool persistent; /* false: there is no store, and persistent messages stay in memory */
    bool populate_user_id;
};

enum mr_log_format {
    MR_LOG_FORMAT_TEXT,
    MR_LOG_FORMAT_JSON
};

/* The settings of the parts around the broker's core. */
struct mr_service_options {
    const char *broker_name;
    const char *data;           /* a folder or a postgresql:// URI */
    const char *admin;          /* HOST:PORT */
    const char *admin_hosts;    /* a list: further names that the Host header may have */
    bool admin_tls;             /* with the top-level mr_listener_options */
    const char *anonymous_user; /* whom a client without a login acts as */
    int log_level;              /* an mr_log_level */
    int log_format;             /* an mr_log_format */
};

/* Top-level keys, which one listener's URI may override. */
struct mr_listener_options {
    const char *certificate; /* this and the next two: PEM files */
    const char *key;
    const char *client_ca;       /* a client certificate that it signed is a login */
    bool need_client_auth;       /* refuse a client that has none */
    const char *allowed_origins; /* a list */
    enum mr_switch mqtt_dispatch_async;
};

/* Lists of patterns over "queue.NAME" and "topic.NAME". An entry of `groups` has only these. */
struct mr_rights_options {
    const char *read, *write, *admin;
};

struct mr_user_options {
    const char *name;
    const char *password; /* its hash */
    const char *groups;   /* a list */
    struct mr_rights_options rights;
};

static inline const char *mr_switch_name(enum mr_switch value)
{
    if (value == MR_SWITCH_AUTO)
        return "auto";
    return value == MR_SWITCH_ON ? "true" : "false";
}

struct mr_failover_options {
    int64_t initial_reconnect_delay;
    int64_t max_reconnect_delay;
    double back_off_multiplier;
    int64_t max_reconnect_attempts;         /* or MR_UNLIMITED */
    int64_t startup_max_reconnect_attempts; /* or MR_UNLIMITED */
    bool randomize;
};

/* The options of a URI that is given to mr_connect. */
struct mr_connection_options {
    bool async;                        /* false removes hop 1 */
    enum mr_switch dispatch_async;     /* false removes hop 2 */
    enum mr_switch optimized_dispatch; /* true removes hop 3, as does alwaysSessionAsync=false */
    int64_t inline_budget;             /* microseconds */
    bool create;
    bool broker_persistent; /* of the broker that `create` makes */
    int64_t prefetch;       /* -1: the default for the kind of destination */
    const char *client_id;
    const char *user, *password;
    int64_t heart_beat; /* 0: none */
    int64_t connect_timeout;
    int64_t request_timeout; /* for any answer from the broker; 0: wait for ever */
    int64_t max_frame_size;
    const char *ca; /* this and the next two: PEM files. NULL trusts the system's authorities */
    const char *certificate, *key;
    bool verify_peer, verify_host_name;
    struct mr_failover_options failover;
};

/* The options of a destination that is given to a consumer. */
struct mr_consumer_options {
    enum mr_switch dispatch_async;
    int64_t prefetch;      /* -1: the default for the kind of destination */
    int64_t lock_duration; /* 0: the destination's */
    int64_t maximum_redeliveries, redelivery_delay; /* or MR_INHERITED */
    int64_t priority;
    int64_t pending_message_limit; /* 0 or less: the destination's */
    bool exclusive, no_local, browse, retroactive;
    const char *selector, *durable_name, *label;
};

struct mr_pool_options {
    int64_t core_pool_size;
    int64_t maximum_pool_size; /* or MR_UNLIMITED */
    int64_t queue_size;        /* or MR_UNLIMITED */
    int64_t keep_alive_time;
    bool dedicated;
};

enum mr_slow_consumer {
    MR_SLOW_PAGE,
    MR_SLOW_DISCONNECT,
    MR_SLOW_DROP_OLDEST,
    MR_SLOW_BLOCK
};

/* A destination's limits and dispatch settings. */
struct mr_flow_options {
    int64_t memory_limit;
    int64_t send_timeout;
    int64_t pending_limit;
    int64_t pending_store_limit;
    int64_t max_lag;
    int64_t lock_duration;         /* 0: off */
    int64_t maximum_deliveries;    /* or MR_UNLIMITED */
    int64_t pending_message_limit; /* or MR_UNLIMITED */
    int64_t history_size;          /* or MR_UNLIMITED; 0 leaves it to history_time */
    int64_t history_time;          /* 0: off */
    int slow_consumer;             /* an mr_slow_consumer */
    enum mr_switch optimized_dispatch;
    bool prioritized_messages, always_retroactive;
};

enum mr_discard {
    MR_DISCARD_NONE,
    MR_DISCARD_EXPIRED,
    MR_DISCARD_ALL
};

/* A destination's redelivery and dead-letter settings. */
struct mr_retry_options {
    char strategy[MR_SETTING_TEXT_SIZE];
    char dead_letter_queue[MR_SETTING_TEXT_SIZE]; /* always "/queue/NAME", with at most one * */
    int discard;                                  /* an mr_discard */
    int64_t maximum_redeliveries;                 /* or MR_UNLIMITED */
    int64_t delay;
    int64_t maximum_delay;
    double factor;
    double jitter;
};

struct mr_destination_options {
    struct mr_flow_options flow;
    struct mr_retry_options retry;
    const char *forward_to; /* see mr_forward_item_next */
    bool forward_only;
};

/* An item of forwardTo. */
struct mr_forward_item {
    struct mr_text whole;
    struct mr_text id;       /* "queue.NAME" or "topic.NAME" */
    struct mr_text selector; /* or absent */
};

/* Takes the next item off the list. False once that is used up. */
bool mr_forward_item_next(struct mr_text *list, struct mr_forward_item *out);

/* Splits an item of virtualTopics, "PREFIX.(TOPICS)", into its two patterns. */
bool mr_virtual_topic_form(struct mr_text item, struct mr_text *prefix, struct mr_text *topics);

/* NULL is copied as the defaults. */
mr_status mr_settings_copy(const mr_settings *settings, mr_settings **out);

#define MR_EMPTY_FILE_FORMAT "the settings file %s is empty; write {} in it if that is meant"

/* As mr_settings_load. Sets *empty if the file has nothing but comments, not even `{}`. */
mr_status mr_settings_load_noting_empty(mr_settings *settings, const char *path, bool *empty);

/*
 * Sets a top-level key, or SECTION.ID.KEY such as "pools.queue.orders.corePoolSize". The value's
 * ${...} are replaced, as in a file.
 */
mr_status mr_settings_override(mr_settings *settings, const char *key, const char *value);

/*
 * For a broker that shares its process with no application, so that only destinations use pools.
 * From then on these settings and their copies refuse any other pool id.
 */
void mr_settings_make_standalone(mr_settings *settings);
bool mr_settings_are_standalone(const mr_settings *settings);

void mr_settings_clear_listeners(mr_settings *settings);

/*
 * Copies `wanted` for a reload, except that keys which need a restart keep their `current` values.
 * Appends the names of such keys to `kept` if their values differ.
 */
mr_status mr_settings_merge_live(const mr_settings *current, const mr_settings *wanted,
                                 mr_settings **out, struct mr_buffer *kept);

/* Checks what no single key can show, such as a corePoolSize above its maximumPoolSize. */
mr_status mr_settings_check(const mr_settings *settings);

void mr_settings_broker_options(const mr_settings *settings, struct mr_broker_options *out);
void mr_settings_service_options(const mr_settings *settings, struct mr_service_options *out);

/* `uri` is one of `listen`, or NULL for the top-level keys alone. */
mr_status mr_settings_listener_options(const mr_settings *settings, const struct mr_uri *uri,
                                       struct mr_listener_options *out);

/* `id` is "queue.NAME" or "topic.NAME". The most specific matching entry wins, key by key. */
void mr_settings_destination_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_destination_options *out);

/* Inherits key by key up the dotted id. Returns the id of the nearest entry, or "default". */
const char *mr_settings_pool_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_pool_options *out);

/* The id of each `destinations` entry that names, and so declares, a queue; NULL past the end. */
const char *mr_settings_declared_queue(const mr_settings *settings, size_t index);

/* What one entry of `destinations` sets, over the defaults. False past the end. */
bool mr_settings_destination_entry(const mr_settings *settings, size_t index,
                                   struct mr_destination_options *out);

/* The items of `listen`. NULL past the end. */
const char *mr_settings_listener(const mr_settings *settings, size_t index);

/* False past the end. */
bool mr_settings_user(const mr_settings *settings, size_t index, struct mr_user_options *out);
bool mr_settings_bridge(const mr_settings *settings, size_t index, struct mr_bridge_options *out);

/* False if `groups` has no entry of that name. */
bool mr_settings_group(const mr_settings *settings, struct mr_text name,
                       struct mr_rights_options *out);

/* For a pool that is outside any tree: the defaults, and then keys by name. */
void mr_pool_options_init(struct mr_pool_options *options);
mr_status mr_pool_options_set(struct mr_pool_options *options, const char *name, const char *value);

/*
 * Start with _init for the defaults. _read then lays a URI's user, password and options over what
 * is there, so a failover member can refine the outer URI. It and _set fail with MR_EINVAL and the
 * nearest valid name. Strings stay borrowed from the URI or from `value`.
 */
void mr_connection_options_init(struct mr_connection_options *options);
mr_status mr_connection_options_read(struct mr_connection_options *options,
                                     const struct mr_uri *uri);

/* dispatch_async and prefetch start as the connection's. */
void mr_consumer_options_init(struct mr_consumer_options *options,
                              const struct mr_connection_options *connection);
mr_status mr_consumer_options_read(struct mr_consumer_options *options,
                                   const struct mr_uri *destination);
mr_status mr_consumer_options_set(struct mr_consumer_options *options, const char *name,
                                  const char *value);

#endif
