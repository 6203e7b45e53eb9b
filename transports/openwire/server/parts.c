#include "openwire/server/parts.h"

#include <stdlib.h>

static struct mr_text bytes_of(const struct mr_ow_key *key)
{
    return (struct mr_text){(const char *)key, sizeof *key};
}

void *mr_ow_parts_find(const struct mr_ow_parts *parts, struct mr_ow_key key)
{
    return parts->by_key.count ? mr_map_get(&parts->by_key, bytes_of(&key)) : NULL;
}

static struct mr_list *open_session(struct mr_ow_parts *parts, uint64_t number)
{
    struct mr_list *session = mr_idmap_get(&parts->by_session, number);
    if (session)
        return session;
    session = malloc(sizeof *session);
    if (!session || !mr_idmap_put(&parts->by_session, number, session)) {
        free(session);
        return NULL;
    }
    mr_list_init(session);
    return session;
}

bool mr_ow_parts_add(struct mr_ow_parts *parts, struct mr_ow_part *part)
{
    if (!mr_map_put(&parts->by_key, bytes_of(&part->key), part))
        return false;
    struct mr_list *session = open_session(parts, (uint64_t)part->key.session);
    if (session)
        mr_list_append(session, &part->node);
    else
        mr_map_remove(&parts->by_key, bytes_of(&part->key));
    return session;
}

void mr_ow_parts_remove(struct mr_ow_parts *parts, struct mr_ow_part *part)
{
    bool was_last = part->node.next == part->node.previous;
    mr_map_remove(&parts->by_key, bytes_of(&part->key));
    mr_list_remove(&part->node);
    if (was_last)
        free(mr_idmap_remove(&parts->by_session, (uint64_t)part->key.session));
}

static void take_session(struct mr_ow_parts *parts, struct mr_list *session, struct mr_list *to)
{
    mr_list_each (part, session, struct mr_ow_part, node)
        mr_map_remove(&parts->by_key, bytes_of(&part->key));
    mr_list_take_all(to, session);
    free(session);
}

void mr_ow_parts_take(struct mr_ow_parts *parts, const struct mr_ow_id *owner, struct mr_list *to)
{
    struct mr_list *session;
    struct mr_ow_part *part;
    mr_list_init(to);
    if (owner->type == MR_OW_CONNECTION_ID) {
        for (size_t cursor = 0; (session = mr_idmap_next(&parts->by_session, &cursor));)
            take_session(parts, session, to);
        mr_idmap_free(&parts->by_session);
        mr_map_free(&parts->by_key);
    } else if (owner->type == MR_OW_SESSION_ID) {
        if ((session = mr_idmap_remove(&parts->by_session, (uint64_t)owner->session)))
            take_session(parts, session, to);
    } else if ((part = mr_ow_parts_find(parts, mr_ow_key_of(owner)))) {
        mr_ow_parts_remove(parts, part);
        mr_list_append(to, &part->node);
    }
}
