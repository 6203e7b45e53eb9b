#include "broker/temporary.h"

#include "broker/registry.h"

static void announce(const struct mr_destination *temporary, bool exists)
{
    mr_list_each (watcher, &temporary->core->watchers, struct mr_peer, watcher_node)
        watcher->events->temporary(watcher->context, temporary->name->text, exists);
}

static mr_status add(struct mr_peer *peer, struct mr_text remote_name, struct mr_destination **out)
{
    struct mr_name name;
    mr_name_split(remote_name, &name);
    mr_status status = mr_registry_add_locked(peer->core, &name, MR_WITHIN_LIMIT, peer, out);
    if (status != MR_OK)
        return status;
    mr_list_append(&peer->temporaries, &(*out)->owner_node);
    announce(*out, true);
    return MR_OK;
}

static void delete_one(struct mr_destination *temporary)
{
    announce(temporary, false);
    mr_registry_remove_locked(temporary);
}

static mr_status find(struct mr_peer *peer, const struct mr_name *name, bool make,
                      struct mr_destination **out)
{
    if (name->scope == MR_SCOPE_PUBLIC || name->wildcard)
        return mr_fail(MR_EINVAL, "%.*s is not the name of one temporary destination",
                       MR_TEXT_ARGS(name->whole));
    struct mr_buffer remote = {0};
    if (name->scope == MR_SCOPE_OWN_TEMPORARY) {
        struct mr_text prefix = mr_name_prefix(MR_SCOPE_REMOTE_TEMPORARY, name->topic);
        mr_buffer_append(&remote, prefix.data, prefix.size);
        mr_buffer_append(&remote, peer->made_id, strlen(peer->made_id));
    }
    mr_buffer_append(&remote, name->whole.data, name->whole.size);

    mr_status status = MR_OK;
    *out = remote.failed ? NULL : mr_map_get(&peer->core->named, mr_buffer_text(&remote));
    if (remote.failed)
        status = mr_out_of_memory();
    else if (!*out && make)
        status = add(peer, mr_buffer_text(&remote), out);
    else if (!*out)
        status =
            mr_fail(MR_ENOTFOUND, "the temporary destination %.*s does not exist, or no longer",
                    MR_TEXT_ARGS(name->whole));
    else if ((*out)->owner != peer)
        status =
            mr_fail(MR_EDENIED, "%.*s belongs to another connection", MR_TEXT_ARGS(name->whole));
    mr_buffer_free(&remote);
    return status;
}

mr_status mr_temporary_own_locked(struct mr_peer *peer, const struct mr_name *name,
                                  struct mr_destination **out)
{
    return find(peer, name, name->scope == MR_SCOPE_OWN_TEMPORARY, out);
}

static mr_status parse(const struct mr_peer *peer, const char *text, struct mr_name *name)
{
    return mr_name_parse(mr_text_of(text), (size_t)peer->core->options.max_name_length, name);
}

mr_status mr_temporary_create_locked(struct mr_peer *peer, const char *name)
{
    struct mr_name parsed;
    struct mr_destination *temporary;
    mr_status status = parse(peer, name, &parsed);
    if (status != MR_OK)
        return status;
    if (parsed.scope == MR_SCOPE_REMOTE_TEMPORARY &&
        (mr_text_starts(parsed.path, MR_TEXT(MR_MADE_ID_PREFIX)) || strchr(name, ',')))
        return mr_fail(MR_EINVAL, "%s cannot be the name of a temporary destination", name);
    return find(peer, &parsed, true, &temporary);
}

mr_status mr_temporary_delete_locked(struct mr_peer *peer, const char *name)
{
    struct mr_name parsed;
    struct mr_destination *temporary;
    mr_status status = parse(peer, name, &parsed);
    if (status == MR_OK)
        status = find(peer, &parsed, false, &temporary);
    if (status == MR_OK)
        delete_one(temporary);
    return status;
}

void mr_temporary_watch_locked(struct mr_peer *peer, bool watching)
{
    mr_list_remove(&peer->watcher_node);
    if (!watching || !peer->events->temporary)
        return;
    mr_list_append(&peer->core->watchers, &peer->watcher_node);
    mr_list_each (owner, &peer->core->peers, struct mr_peer, node)
        mr_list_each (temporary, &owner->temporaries, struct mr_destination, owner_node)
            peer->events->temporary(peer->context, temporary->name->text, true);
}

void mr_temporary_leave_locked(struct mr_peer *peer)
{
    mr_temporary_watch_locked(peer, false);
    mr_list_each (temporary, &peer->temporaries, struct mr_destination, owner_node)
        delete_one(temporary);
}
