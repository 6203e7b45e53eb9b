#include "broker/queue/groups.h"

#include <stdlib.h>

#include "broker/queue/binding.h"

enum {
    LONGEST_KEY = 64,
    GROUP_COST = 224, /* with its slots in the map */
    COUNTED_TOGETHER = 4
};

/*
 * A group outlives its messages, so a long name is kept as its start and a keyed hash. Two names
 * that collided would only share a consumer.
 */
static struct mr_text key_of(struct mr_text name, char key[LONGEST_KEY])
{
    if (name.size < LONGEST_KEY)
        return name;
    uint64_t hash = mr_hash(name);
    memcpy(key, name.data, LONGEST_KEY - sizeof hash);
    memcpy(key + LONGEST_KEY - sizeof hash, &hash, sizeof hash);
    return (struct mr_text){key, LONGEST_KEY};
}

struct mr_group *mr_groups_find(const struct mr_groups *groups, struct mr_text name)
{
    char key[LONGEST_KEY];
    return mr_map_get(&groups->by_name, key_of(name, key));
}

static struct mr_text name_of(const struct mr_group *group)
{
    return (struct mr_text){group->name, group->size};
}

static struct mr_key forget_skips(struct mr_group *group)
{
    struct mr_key first = group->first_skipped;
    group->first_skipped = MR_LAST_KEY;
    group->last_skipped = MR_FIRST_KEY;
    group->is_unseen = false;
    return first;
}

/* `owner` may be NULL. */
static void set_owner(struct mr_group *group, struct mr_binding *owner)
{
    mr_list_remove(&group->owner_node);
    if (group->owner)
        group->owner->group_count--;
    group->owner = owner;
    if (!owner)
        return;
    owner->group_count++;
    mr_list_append(&owner->groups, &group->owner_node);
}

static struct mr_key end(struct mr_groups *groups, struct mr_group *group)
{
    struct mr_key skipped = group->first_skipped;
    groups->freed_unseen |= group->is_unseen;
    mr_map_remove(&groups->by_name, name_of(group));
    mr_list_remove(&group->node);
    set_owner(group, NULL);
    free(group);
    return skipped;
}

void mr_groups_init(struct mr_groups *groups)
{
    *groups = (struct mr_groups){0};
    mr_list_init(&groups->idle);
    mr_list_init(&groups->busy);
}

void mr_group_note_skip(struct mr_group *group, struct mr_key key, bool owner_wants_it)
{
    group->first_skipped = mr_key_first(key, group->first_skipped);
    group->last_skipped = owner_wants_it ? mr_key_last(key, group->last_skipped) : MR_LAST_KEY;
}

/* An owner takes its messages in order, so none before this is left, unless it refused one. */
static void note_taken(struct mr_group *group, struct mr_key key)
{
    if (!mr_key_before(key, group->last_skipped))
        forget_skips(group);
    else if (!mr_group_has_refused(group))
        group->first_skipped = mr_key_last(key, group->first_skipped);
}

static struct mr_group *add(struct mr_groups *groups, struct mr_text name)
{
    char key[LONGEST_KEY];
    name = key_of(name, key);
    struct mr_group *group = malloc(sizeof *group + name.size);
    if (!group)
        return NULL;
    *group = (struct mr_group){.size = name.size};
    mr_list_init(&group->node);
    mr_list_init(&group->owner_node);
    forget_skips(group);
    memcpy(group->name, name.data, name.size);
    if (mr_map_put(&groups->by_name, name_of(group), group))
        return group;
    free(group);
    return NULL;
}

static void move(struct mr_group *group, struct mr_list *to)
{
    mr_list_remove(&group->node);
    mr_list_append(to, &group->node);
}

bool mr_groups_is_new(const struct mr_groups *groups, const struct mr_payload *payload)
{
    struct mr_text name = mr_payload_field(payload, MR_FIELD_GROUP_ID);
    const struct mr_group *group = name.size ? mr_groups_find(groups, name) : NULL;
    return name.size && (!group || !group->owner);
}

bool mr_groups_deliver(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                       struct mr_key key, bool is_last, bool *is_first)
{
    struct mr_group *group = mr_groups_find(groups, name);
    if (!group)
        group = add(groups, name);
    if (!group)
        return false;
    *is_first = group->owner != owner || group->ending;
    set_owner(group, owner);
    note_taken(group, key);
    group->ending = is_last;
    if (group->in_flight++ == 0)
        move(group, &groups->busy);
    return true;
}

void mr_groups_add_indexed(struct mr_groups *groups, struct mr_group *group)
{
    if (group->indexed++ == 0)
        move(group, &groups->busy);
}

static struct mr_key rest_unless_busy(struct mr_groups *groups, struct mr_group *group)
{
    if (group->in_flight > 0 || group->indexed > 0)
        return MR_LAST_KEY;
    if (group->ending || !group->owner)
        return end(groups, group);
    move(group, &groups->idle);
    return MR_LAST_KEY;
}

struct mr_key mr_groups_settle(struct mr_groups *groups, struct mr_group *group)
{
    group->in_flight--;
    return rest_unless_busy(groups, group);
}

struct mr_key mr_groups_remove_indexed(struct mr_groups *groups, struct mr_group *group)
{
    group->indexed--;
    return rest_unless_busy(groups, group);
}

struct mr_key mr_groups_forget_oldest(struct mr_groups *groups)
{
    return end(groups, mr_container_of(groups->idle.next, struct mr_group, node));
}

struct mr_key mr_groups_disown(struct mr_groups *groups, struct mr_binding *owner)
{
    struct mr_key first = MR_LAST_KEY;
    mr_list_each (group, &owner->groups, struct mr_group, owner_node) {
        groups->freed_unseen |= group->is_unseen;
        first = mr_key_first(forget_skips(group), first);
        set_owner(group, NULL);
        if (group->in_flight == 0)
            end(groups, group);
    }
    return first;
}

void mr_groups_count(struct mr_groups *groups, struct mr_memory *memory)
{
    size_t footprint = groups->by_name.count / COUNTED_TOGETHER * COUNTED_TOGETHER * GROUP_COST;
    if (footprint == groups->footprint)
        return;
    memory->in_groups += footprint - groups->footprint;
    mr_memory_resize_footprint(memory, groups->footprint, footprint);
    groups->footprint = footprint;
}

void mr_groups_free(struct mr_groups *groups)
{
    mr_map_free(&groups->by_name);
}
