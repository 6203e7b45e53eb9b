#include "broker/connection/targets.h"

#include "broker/connection/requests.h"

enum {
    MOST_TARGETS = 16384,
    MATCHES_PER_DESTINATION = 8 /* so many wildcard subscribers cost a topic as much again */
};

void mr_targets_forget(struct mr_targets *targets)
{
    size_t cursor = 0;
    for (struct mr_destination *destination;
         (destination = mr_map_next(&targets->by_name, &cursor));)
        mr_destination_unpin(destination);
    mr_map_free(&targets->by_name);
    targets->latest = NULL;
}

void mr_targets_trim(struct mr_targets *targets)
{
    if (targets->by_name.count > MOST_TARGETS)
        mr_targets_forget(targets);
}

/* Takes the caller's pin. */
static mr_status remember(struct mr_targets *targets, struct mr_destination *destination)
{
    struct mr_text name = mr_destination_name(destination);
    struct mr_destination *known = mr_map_get(&targets->by_name, name);
    if (known) { /* an earlier one of that name, since closed */
        mr_map_remove(&targets->by_name, name);
        mr_destination_unpin(known);
    }
    if (mr_map_put(&targets->by_name, name, destination))
        return MR_OK;
    mr_destination_unpin(destination);
    return mr_out_of_memory();
}

mr_status mr_conn_check_target(struct mr_text name)
{
    if (mr_is_advisory_topic(name))
        return mr_fail(MR_EINVAL, "only the broker sends to %.*s", MR_TEXT_ARGS(name));
    if (mr_jobs_are_managed_at(name) || mr_statistics_is_query(name))
        return mr_fail(
            MR_EINVAL,
            "%.*s holds no messages, and must be the only destination of a client's request",
            MR_TEXT_ARGS(name));
    return MR_OK;
}

static mr_status open_target(struct mr_conn *conn, const struct mr_name *name,
                             struct mr_destination **out)
{
    struct mr_shared *shared = conn->sink.shared;
    if (mr_registry_find(shared->registry, name->whole, out) == MR_OK)
        return MR_OK;
    mr_status status = name->scope == MR_SCOPE_PUBLIC
                           ? mr_footprint_check(shared, "destination", conn->targets.made, false)
                           : MR_OK;
    if (status == MR_OK)
        status = mr_registry_open(shared->registry, name, MR_WITHIN_LIMIT, out);
    if (status == MR_OK)
        conn->targets.made += 1 + mr_destination_fan_out(*out) / MATCHES_PER_DESTINATION;
    return status;
}

mr_status mr_targets_resolve(struct mr_conn *conn, struct mr_text text, struct mr_destination **out)
{
    *out = mr_targets_find(&conn->targets, text);
    if (*out)
        return MR_OK;
    struct mr_name name;
    struct mr_text topic;
    mr_status status = mr_names_parse(&conn->sink, text, MR_RIGHT_WRITE, &name);
    if (status != MR_OK)
        return status;
    if (name.wildcard && !mr_virtual_topic_of(conn->sink.shared, &name, &topic))
        return mr_fail(MR_EINVAL, "%.*s has a wildcard, which only a subscription may have",
                       MR_TEXT_ARGS(text));
    if ((status = mr_conn_check_target(text)) != MR_OK)
        return status;
    if (name.scope == MR_SCOPE_OWN_TEMPORARY)
        return mr_temporary_own_locked(conn, &name, out);
    status = open_target(conn, &name, out);
    return status == MR_OK ? remember(&conn->targets, *out) : status;
}

mr_status mr_targets_resolve_all(struct mr_conn *conn, struct mr_text names,
                                 struct mr_destination *to[MR_MAX_COMPOSITE], size_t *count)
{
    mr_targets_trim(&conn->targets);
    *count = 0;
    for (struct mr_text part; mr_text_split(&names, ',', &part);) {
        if (*count == MR_MAX_COMPOSITE)
            return mr_composite_too_long();
        struct mr_destination *destination;
        mr_status status = mr_targets_resolve(conn, part, &destination);
        if (status != MR_OK)
            return status;
        size_t index = 0;
        while (index < *count && to[index] != destination)
            index++;
        to[index] = destination;
        *count += index == *count;
    }
    return *count ? MR_OK : mr_fail(MR_EINVAL, "a message needs a destination");
}
