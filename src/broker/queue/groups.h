/*
 * Which consumer owns each message group. A group with a message in flight keeps its consumer. Of
 * the others, the one used longest ago is forgotten first.
 */
#ifndef MR_BROKER_QUEUE_GROUPS_H
#define MR_BROKER_QUEUE_GROUPS_H

#include "base/list.h"
#include "base/map.h"

struct mr_binding;

struct mr_groups {
    struct mr_map by_name;
    struct mr_list idle; /* with no message in flight; latest last */
    struct mr_list busy;
};

void mr_groups_init(struct mr_groups *groups);

/* NULL if the group has no owner. */
struct mr_binding *mr_groups_owner(const struct mr_groups *groups, struct mr_text name);

/*
 * Counts a message that `owner` is given. If that `is_last`, the group ends once nothing of it is
 * in flight. False if memory ran out.
 */
bool mr_groups_deliver(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                       bool is_last, bool *is_first);

/* Counts a message as no longer in flight. Returns whether that has ended its group. */
bool mr_groups_settle(struct mr_groups *groups, struct mr_text name);

/* False if every group has a message in flight. */
bool mr_groups_forget_oldest(struct mr_groups *groups);

/* Frees a consumer's groups for others to take. Returns whether it owned any. */
bool mr_groups_disown(struct mr_groups *groups, const struct mr_binding *owner);

/* No group may be left. */
void mr_groups_free(struct mr_groups *groups);

#endif
