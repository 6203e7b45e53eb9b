#include "broker/targets.h"

#include "broker/peer.h"
#include "broker/registry.h"
#include "broker/temporary.h"

enum {
    MOST_TARGETS = 16384
};

void mr_targets_forget(struct mr_targets *targets)
{
    size_t cursor = 0;
    for (struct mr_destination *destination;
         (destination = mr_map_next(&targets->by_name, &cursor));)
        mr_registry_unpin(destination);
    mr_map_free(&targets->by_name);
    targets->latest = NULL;
}

void mr_targets_trim(struct mr_targets *targets)
{
    if (targets->by_name.count > MOST_TARGETS)
        mr_targets_forget(targets);
}

static mr_status remember_locked(struct mr_targets *targets, struct mr_destination *destination)
{
    struct mr_text name = mr_destination_name(destination);
    struct mr_destination *known = mr_map_get(&targets->by_name, name);
    if (known == destination)
        return MR_OK;
    if (known) { /* an earlier one of that name, since removed */
        mr_map_remove(&targets->by_name, name);
        mr_registry_unpin(known);
    }
    if (!mr_map_put(&targets->by_name, name, destination))
        return mr_out_of_memory();
    mr_registry_pin(destination);
    return MR_OK;
}

static mr_status look_up(struct mr_peer *peer, struct mr_text text, struct mr_destination **out)
{
    struct mr_core *core = peer->core;
    struct mr_name name;
    struct mr_text topic;
    mr_status status = mr_peer_parse_name(peer, text, MR_RIGHT_WRITE, &name);
    if (status != MR_OK)
        return status;
    if (name.wildcard && !mr_virtual_topic_of(&name, &topic))
        return mr_fail(MR_EINVAL, "%.*s has a wildcard, which only a subscription may have",
                       MR_TEXT_ARGS(text));

    pthread_mutex_lock(&core->lock);
    status = name.scope == MR_SCOPE_OWN_TEMPORARY
                 ? mr_temporary_own_locked(peer, &name, out)
                 : mr_registry_open_locked(core, &name, MR_WITHIN_LIMIT, out);
    if (status == MR_OK)
        status = remember_locked(&peer->targets, *out);
    pthread_mutex_unlock(&core->lock);
    return status;
}

mr_status mr_targets_resolve(struct mr_peer *peer, struct mr_text name, struct mr_destination **out)
{
    struct mr_targets *targets = &peer->targets;
    *out = mr_targets_find(targets, name);
    mr_status status = *out ? MR_OK : look_up(peer, name, out);
    targets->latest = status == MR_OK ? *out : NULL;
    return status;
}
