/* Which consumer owns each message group. The group used longest ago is forgotten first. */
#ifndef MR_BROKER_GROUPS_H
#define MR_BROKER_GROUPS_H

#include "base/list.h"
#include "base/map.h"

struct mr_binding;

struct mr_groups {
    struct mr_map by_name;
    struct mr_list by_use; /* latest last */
};

void mr_groups_init(struct mr_groups *groups);

/* NULL if the group has none. */
struct mr_binding *mr_groups_owner(const struct mr_groups *groups, struct mr_text name);

/* Notes a use of the group, giving it to `owner` if it is new. False if memory ran out. */
bool mr_groups_use(struct mr_groups *groups, struct mr_text name, struct mr_binding *owner,
                   bool *is_new);

void mr_groups_end(struct mr_groups *groups, struct mr_text name);
void mr_groups_end_oldest(struct mr_groups *groups);

/* Returns whether it owned any. */
bool mr_groups_end_all_of(struct mr_groups *groups, const struct mr_binding *owner);

/* No group may be left. */
void mr_groups_free(struct mr_groups *groups);

#endif
