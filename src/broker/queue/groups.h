/*
 * Which consumer owns each message group. A group with a message in flight, or in the queue's owner
 * index, keeps its consumer. Of the others, the one used longest ago is forgotten first.
 *
 * A group remembers which of its waiting messages other consumers have skipped. The functions that
 * can end a group return the first such key, from which those consumers must look again, or else
 * MR_LAST_KEY.
 */
#ifndef MR_BROKER_QUEUE_GROUPS_H
#define MR_BROKER_QUEUE_GROUPS_H

#include "base/list.h"
#include "base/map.h"
#include "broker/queue/entries.h"

struct mr_binding;
struct mr_memory;

struct mr_group {
    struct mr_list node, owner_node;
    struct mr_binding *owner; /* NULL once it has left, though a transaction may hold messages */
    struct mr_key first_skipped, last_skipped; /* MR_LAST_KEY and MR_FIRST_KEY if none is */
    size_t in_flight;
    uint32_t indexed; /* see owner_index.h */
    bool ending;
    bool is_unseen; /* others' cursors may be past a message that only its owner was shown */
    size_t size;
    char name[]; /* shortened, if it is long */
};

struct mr_groups {
    struct mr_map by_name;
    struct mr_list idle; /* with no message in flight or indexed; latest last */
    struct mr_list busy;
    size_t footprint;  /* as it was last counted */
    bool freed_unseen; /* a group that `is_unseen` has lost its owner; the caller clears this */
};

void mr_groups_init(struct mr_groups *groups);

/* NULL if the queue remembers no such group. */
struct mr_group *mr_groups_find(const struct mr_groups *groups, struct mr_text name);

/* NULL if the message has no group, or the queue does not remember it. */
static inline struct mr_group *mr_groups_find_for(const struct mr_groups *groups,
                                                  const struct mr_payload *payload)
{
    struct mr_text name = mr_payload_field(payload, MR_FIELD_GROUP_ID);
    return name.size ? mr_groups_find(groups, name) : NULL;
}

/* Whether one of the group's messages waits because its owner does not want it. */
static inline bool mr_group_has_refused(const struct mr_group *group)
{
    return !mr_key_before(group->last_skipped, MR_LAST_KEY);
}

/* Another consumer passes over one of the group's messages, which its owner may not want. */
void mr_group_note_skip(struct mr_group *group, struct mr_key key, bool owner_wants_it);

/* Whether the message belongs to a group that no consumer owns. */
bool mr_groups_is_new(const struct mr_groups *groups, const struct mr_payload *payload);

/*
 * Counts a message that `owner` is given. If that `is_last`, the group ends once nothing of it is
 * in flight. False if memory ran out.
 */
bool mr_groups_deliver(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                       struct mr_key key, bool is_last, bool *is_first);

/* Counts a message as no longer in flight. */
struct mr_key mr_groups_settle(struct mr_groups *groups, struct mr_group *group);

void mr_groups_add_indexed(struct mr_groups *groups, struct mr_group *group);
struct mr_key mr_groups_remove_indexed(struct mr_groups *groups, struct mr_group *group);

/* Needs a group in `idle`. */
struct mr_key mr_groups_forget_oldest(struct mr_groups *groups);

/* Frees a consumer's groups for others to take. None of their messages may be indexed. */
struct mr_key mr_groups_disown(struct mr_groups *groups, struct mr_binding *owner);

/* Call after any of the above, to count the groups against memoryLimit. */
void mr_groups_count(struct mr_groups *groups, struct mr_memory *memory);

/* No group may be left. */
void mr_groups_free(struct mr_groups *groups);

#endif
