#include "broker/queue/groups.h"

#include <stdlib.h>

struct group {
    struct mr_list node;
    struct mr_binding *owner; /* NULL once the owner has left; a transaction may hold messages */
    size_t in_flight;
    bool ending;
    size_t size;
    char name[];
};

static struct mr_text name_of(const struct group *group)
{
    return (struct mr_text){group->name, group->size};
}

static void end(struct mr_groups *groups, struct group *group)
{
    mr_map_remove(&groups->by_name, name_of(group));
    mr_list_remove(&group->node);
    free(group);
}

void mr_groups_init(struct mr_groups *groups)
{
    groups->by_name = (struct mr_map){0};
    mr_list_init(&groups->idle);
    mr_list_init(&groups->busy);
}

struct mr_binding *mr_groups_owner(const struct mr_groups *groups, struct mr_text name)
{
    const struct group *group = mr_map_get(&groups->by_name, name);
    return group ? group->owner : NULL;
}

static struct group *add(struct mr_groups *groups, struct mr_text name)
{
    struct group *group = malloc(sizeof *group + name.size);
    if (!group)
        return NULL;
    *group = (struct group){.size = name.size};
    mr_list_init(&group->node);
    memcpy(group->name, name.data, name.size);
    if (mr_map_put(&groups->by_name, name_of(group), group))
        return group;
    free(group);
    return NULL;
}

static void move(struct group *group, struct mr_list *to)
{
    mr_list_remove(&group->node);
    mr_list_append(to, &group->node);
}

bool mr_groups_deliver(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                       bool is_last, bool *is_first)
{
    struct group *group = mr_map_get(&groups->by_name, name);
    if (!group)
        group = add(groups, name);
    if (!group)
        return false;
    *is_first = group->owner != owner || group->ending;
    group->owner = owner;
    group->ending = is_last;
    if (group->in_flight++ == 0)
        move(group, &groups->busy);
    return true;
}

bool mr_groups_settle(struct mr_groups *groups, struct mr_text name)
{
    struct group *group = mr_map_get(&groups->by_name, name);
    if (--group->in_flight > 0)
        return false;
    bool ends = group->ending || !group->owner;
    if (ends)
        end(groups, group);
    else
        move(group, &groups->idle);
    return ends;
}

bool mr_groups_forget_oldest(struct mr_groups *groups)
{
    struct group *oldest = mr_list_first(&groups->idle, struct group, node);
    if (oldest)
        end(groups, oldest);
    return oldest != NULL;
}

bool mr_groups_disown(struct mr_groups *groups, const struct mr_binding *owner)
{
    size_t before = groups->by_name.count;
    mr_list_each (group, &groups->idle, struct group, node)
        if (group->owner == owner)
            end(groups, group);
    bool owned = groups->by_name.count < before;
    mr_list_each (group, &groups->busy, struct group, node) {
        owned |= group->owner == owner;
        group->owner = group->owner == owner ? NULL : group->owner;
    }
    return owned;
}

void mr_groups_free(struct mr_groups *groups)
{
    mr_map_free(&groups->by_name);
}
