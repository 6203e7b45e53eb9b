#include "broker/queue/owner_index.h"

#include "broker/queue/markers.h"

enum {
    COMMON = 0, /* no binding has this number */
    FREE_STEPS = 256,
    STEPS_PER_DELIVERY = 8
};

static struct mr_key first_from(const struct mr_owner_index *index, int64_t owner,
                                struct mr_key key)
{
    return mr_markers_from(&index->markers, owner, key);
}

static bool mark_locked(struct mr_destination *queue, int64_t owner, struct mr_key key)
{
    if (mr_markers_add(&queue->owner_index.markers, &queue->shared->memory, owner, key))
        return true;
    mr_owner_index_end_locked(queue);
    return false;
}

static bool unmark_locked(struct mr_destination *queue, int64_t owner, struct mr_key key)
{
    return mr_markers_remove(&queue->owner_index.markers, &queue->shared->memory, owner, key);
}

static void add_common_locked(struct mr_destination *queue, struct mr_key key)
{
    if (mark_locked(queue, COMMON, key))
        queue->owner_index.unoffered_from = mr_key_first(key, queue->owner_index.unoffered_from);
}

void mr_owner_index_add_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    struct mr_group *group = mr_bindings_owned_group_locked(queue, entry);
    if (!group) {
        add_common_locked(queue, entry->row.key);
    } else if (mark_locked(queue, group->owner->number, entry->row.key)) {
        group->owner->indexed++;
        mr_groups_add_indexed(&queue->groups, group);
        mr_bindings_leave_to_owner_locked(group, entry, true);
    }
}

/* False if the message is not among its owner's. The group may end. */
static bool remove_owned_locked(struct mr_destination *queue, struct mr_group *group,
                                struct mr_key key)
{
    if (!group || group->indexed == 0 || !unmark_locked(queue, group->owner->number, key))
        return false;
    group->owner->indexed--;
    struct mr_key skipped = mr_groups_remove_indexed(&queue->groups, group);
    mr_bindings_note_ended_groups_locked(queue, skipped);
    return true;
}

void mr_owner_index_remove_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    if (!remove_owned_locked(queue, mr_bindings_owned_group_locked(queue, entry), entry->row.key))
        unmark_locked(queue, COMMON, entry->row.key);
}

bool mr_owner_index_correct_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    if (!mr_bindings_owned_group_locked(queue, entry) ||
        !unmark_locked(queue, COMMON, entry->row.key))
        return false;
    mr_owner_index_add_locked(queue, entry);
    return true;
}

struct mr_key mr_owner_index_next_locked(const struct mr_binding *binding)
{
    const struct mr_destination *queue = binding->destination;
    const struct mr_owner_index *index = &queue->owner_index;
    if (!mr_key_before(binding->cursor, queue->frontier))
        return binding->cursor;
    struct mr_key next = mr_key_first(queue->frontier, first_from(index, COMMON, binding->cursor));
    return binding->indexed
               ? mr_key_first(next, first_from(index, binding->number, binding->cursor))
               : next;
}

/* Makes the owner's messages common: those of the one group, or with NULL all of them. */
static void make_common_locked(struct mr_binding *owner, const struct mr_group *only)
{
    struct mr_destination *queue = owner->destination;
    for (struct mr_key key = MR_FIRST_KEY; !only || only->indexed > 0; key = mr_key_next(key)) {
        key = first_from(&queue->owner_index, owner->number, key);
        if (!mr_key_before(key, MR_LAST_KEY))
            return;
        struct mr_group *group =
            mr_bindings_owned_group_locked(queue, mr_entries_find(&queue->ready.resident, key));
        if ((!only || group == only) && remove_owned_locked(queue, group, key))
            add_common_locked(queue, key);
    }
}

/*
 * This costs a step for each of the owner's messages. If it has many, it also gets the next group
 * of that name, until its deliveries have paid for those steps, unless it would leave some of it.
 */
void mr_owner_index_settle_locked(const struct mr_group *group)
{
    struct mr_binding *owner = group->owner;
    if (!owner)
        return;
    owner->settled++;
    bool is_costly = owner->indexed > FREE_STEPS + STEPS_PER_DELIVERY * owner->settled;
    if (!group->ending || group->in_flight > 1 || group->indexed == 0 ||
        (is_costly && !mr_group_has_refused(group)))
        return;
    owner->settled = 0;
    make_common_locked(owner, group);
}

void mr_owner_index_disown_locked(struct mr_binding *owner)
{
    make_common_locked(owner, NULL);
}

bool mr_owner_index_has_common_locked(const struct mr_destination *queue)
{
    return mr_key_before(first_from(&queue->owner_index, COMMON, MR_FIRST_KEY), MR_LAST_KEY);
}

bool mr_owner_index_has_unoffered_locked(const struct mr_destination *queue)
{
    const struct mr_owner_index *index = &queue->owner_index;
    return index->calls_all ||
           (mr_key_before(index->unoffered_from, MR_LAST_KEY) &&
            mr_key_before(first_from(index, COMMON, index->unoffered_from), MR_LAST_KEY));
}

void mr_owner_index_end_locked(struct mr_destination *queue)
{
    struct mr_owner_index *index = &queue->owner_index;
    index->is_in_use = false;
    for (const struct mr_entry *entry = mr_entries_from(&queue->ready.resident, MR_FIRST_KEY);
         entry && index->markers.count > 0;
         entry = mr_entries_from(&queue->ready.resident, mr_key_next(entry->row.key)))
        mr_owner_index_remove_locked(queue, entry);
    mr_entries_free(&index->markers);
}

void mr_owner_index_review_locked(struct mr_destination *queue)
{
    struct mr_owner_index *index = &queue->owner_index;
    bool pays =
        queue->groups.by_name.count > 0 && mr_bindings_are_many_locked(queue) && !queue->exclusive;
    if (pays && !index->is_in_use) {
        index->is_in_use = index->calls_all = true;
        index->unoffered_from = MR_LAST_KEY;
        index->owned_to = queue->frontier = MR_FIRST_KEY;
    } else if (!pays && index->is_in_use && index->markers.count == 0) {
        mr_owner_index_end_locked(queue);
    }
}
