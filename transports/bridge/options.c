/* Reads and checks a bridge's settings. */
#include "bridge/bridge.h"
#include "message/advisory.h"
#include "message/selector.h"
#include "stomp/stomp.h"

enum {
    FIRST_PAUSE = 50, /* ms, between sessions */
    LONGEST_PAUSE = 5000
};

/* The link tries each member once, and never again: the bridge starts a new session instead. */
void mr_bridge_connection_options(const struct mr_bridge_options *bridge,
                                  struct mr_connection_options *out)
{
    mr_connection_options_init(out);
    out->user = bridge->user;
    out->password = bridge->password;
    out->ca = bridge->ca;
    out->certificate = bridge->certificate;
    out->key = bridge->key;
    out->failover.initial_reconnect_delay = FIRST_PAUSE;
    out->failover.max_reconnect_delay = LONGEST_PAUSE;
    out->failover.max_reconnect_attempts = 0;
    out->failover.startup_max_reconnect_attempts = 1;
}

mr_status mr_bridge_read_pace(const struct mr_bridge_options *bridge,
                              struct mr_failover_options *out)
{
    struct mr_uri *uri;
    struct mr_connection_options options;
    mr_bridge_connection_options(bridge, &options);
    mr_status status = mr_uri_parse(bridge->remote, &uri);
    if (status != MR_OK)
        return status;
    status = mr_connection_options_read(&options, uri);
    if (status == MR_OK && uri->member_count > 0)
        status = mr_connection_options_read(&options, uri->members[0]);
    mr_uri_free(uri);
    *out = options.failover;
    if (status == MR_OK &&
        (out->max_reconnect_attempts != 0 || out->startup_max_reconnect_attempts != 1))
        return mr_fail(MR_EINVAL,
                       "a bridge never gives up, so remote takes no maxReconnectAttempts "
                       "or startupMaxReconnectAttempts");
    return status;
}

bool mr_bridge_next_pattern(struct mr_text *list, bool *is_topic, struct mr_text *path)
{
    struct mr_text kind;
    if (!list->size || !mr_text_split(list, ',', path))
        return false;
    mr_text_split(path, '.', &kind);
    *is_topic = mr_text_equal(kind, MR_TEXT("topic"));
    return true;
}

/* Whether some name matches both. */
static bool patterns_overlap(struct mr_text a, struct mr_text b)
{
    for (;;) {
        struct mr_text left = {0}, right = {0};
        bool has_left = mr_text_split(&a, '.', &left), has_right = mr_text_split(&b, '.', &right);
        if (mr_text_equal(left, MR_TEXT(">")) || mr_text_equal(right, MR_TEXT(">")))
            return true;
        if (!has_left || !has_right)
            return has_left == has_right;
        if (!mr_text_equal(left, right) && !mr_text_equal(left, MR_TEXT("*")) &&
            !mr_text_equal(right, MR_TEXT("*")))
            return false;
    }
}

static bool list_overlaps(struct mr_text list, bool is_topic, struct mr_text path)
{
    struct mr_text other;
    for (bool other_is_topic; mr_bridge_next_pattern(&list, &other_is_topic, &other);)
        if (other_is_topic == is_topic && patterns_overlap(path, other))
            return true;
    return false;
}

static mr_status check_patterns(const char *key, const char *list, const char *opposite)
{
    struct mr_text rest = mr_text_of(list), path;
    const char *start = rest.data;
    for (bool is_topic; mr_bridge_next_pattern(&rest, &is_topic, &path); start = rest.data) {
        const char *kind = is_topic ? "topic" : "queue";
        if (!path.size || strncmp(start, kind, strlen(kind)) != 0)
            return mr_fail(MR_EINVAL, "each pattern of %s must start with queue. or topic.", key);
        if (is_topic && mr_text_starts(path, MR_TEXT(MR_ADVISORY_ROOT)))
            return mr_fail(MR_EINVAL, "%s has topic.%.*s, but advisories cannot cross a bridge",
                           key, MR_TEXT_ARGS(path));
        if (list_overlaps(rest, is_topic, path))
            return mr_fail(MR_EINVAL, "%s.%.*s overlaps another pattern of %s", kind,
                           MR_TEXT_ARGS(path), key);
        if (!is_topic && list_overlaps(mr_text_of(opposite), false, path))
            return mr_fail(
                MR_EINVAL,
                "queue.%.*s is both pushed and pulled, so its messages would go round in "
                "a circle",
                MR_TEXT_ARGS(path));
    }
    return MR_OK;
}

/* A link that is never asked to connect has still read its URI and its TLS files. */
static mr_status check_remote(const struct mr_bridge_options *bridge)
{
    struct mr_failover_options pace;
    struct mr_connection_options options;
    struct mr_link *link;
    mr_bridge_connection_options(bridge, &options);
    mr_status status = mr_bridge_read_pace(bridge, &pace);
    if (status == MR_OK)
        status = mr_stomp_open_link_with(bridge->remote, &options, &mr_bridge_events, NULL, &link);
    if (status == MR_OK)
        mr_link_close(link);
    return status;
}

static mr_status check_selector(const char *text, unsigned max_depth)
{
    struct mr_selector *selector = NULL;
    mr_status status = text ? mr_selector_compile(mr_text_of(text), max_depth, &selector) : MR_OK;
    mr_selector_free(selector);
    return status;
}

static mr_status check_bridge(const struct mr_bridge_options *bridge, unsigned max_selector_depth)
{
    if (!bridge->remote)
        return mr_fail(MR_EINVAL, "it needs a remote, such as stomp://HOST:PORT");
    if (!mr_text_of(bridge->push).size && !mr_text_of(bridge->pull).size)
        return mr_fail(MR_EINVAL, "it needs something to push or to pull");
    if (bridge->remote_prefix && strpbrk(bridge->remote_prefix, "*>,? "))
        return mr_fail(MR_EINVAL, "remotePrefix cannot have a wildcard, a comma, a ? or a space");
    if (bridge->remote_prefix && *bridge->remote_prefix &&
        bridge->remote_prefix[strlen(bridge->remote_prefix) - 1] != '.')
        return mr_fail(MR_EINVAL, "remotePrefix must end with a dot, as in edge1.");
    mr_status status = check_patterns("push", bridge->push, bridge->pull);
    if (status == MR_OK)
        status = check_patterns("pull", bridge->pull, NULL);
    if (status == MR_OK)
        status = check_selector(bridge->selector, max_selector_depth);
    return status == MR_OK ? check_remote(bridge) : status;
}

mr_status mr_bridges_check(const mr_settings *settings)
{
    struct mr_broker_options broker;
    struct mr_bridge_options bridge;
    mr_settings_broker_options(settings, &broker);
    for (size_t i = 0; mr_settings_bridge(settings, i, &bridge); i++) {
        mr_status status = check_bridge(&bridge, (unsigned)broker.max_selector_depth);
        if (status != MR_OK)
            return mr_fail(status, "bridge %s: %s", bridge.name, mr_last_error());
    }
    return MR_OK;
}
