#include "broker/groups.h"

#include <stdlib.h>

struct group {
    struct mr_list node;
    struct mr_binding *owner;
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
    mr_list_init(&groups->by_use);
}

struct mr_binding *mr_groups_owner(const struct mr_groups *groups, struct mr_text name)
{
    const struct group *group = mr_map_get(&groups->by_name, name);
    return group ? group->owner : NULL;
}

static struct group *add(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner)
{
    struct group *group = malloc(sizeof *group + name.size);
    if (!group)
        return NULL;
    mr_list_init(&group->node);
    group->owner = owner;
    group->size = name.size;
    memcpy(group->name, name.data, name.size);
    if (mr_map_put(&groups->by_name, name_of(group), group))
        return group;
    free(group);
    return NULL;
}

bool mr_groups_use(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                   bool *is_new)
{
    struct group *group = mr_map_get(&groups->by_name, name);
    *is_new = !group;
    if (!group)
        group = add(groups, name, owner);
    if (!group)
        return false;
    mr_list_remove(&group->node);
    mr_list_append(&groups->by_use, &group->node);
    return true;
}

void mr_groups_end(struct mr_groups *groups, struct mr_text name)
{
    struct group *group = mr_map_get(&groups->by_name, name);
    if (group)
        end(groups, group);
}

void mr_groups_end_oldest(struct mr_groups *groups)
{
    end(groups, mr_list_first(&groups->by_use, struct group, node));
}

bool mr_groups_end_all_of(struct mr_groups *groups, const struct mr_binding *owner)
{
    size_t before = groups->by_name.count;
    mr_list_each (group, &groups->by_use, struct group, node)
        if (group->owner == owner)
            end(groups, group);
    return groups->by_name.count < before;
}

void mr_groups_free(struct mr_groups *groups)
{
    mr_map_free(&groups->by_name);
}
