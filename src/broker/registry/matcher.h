/*
 * A matcher is a list of names and patterns, with a match for every destination that it covers, now
 * or later. A match binds a subscription to a queue, or routes a topic to a queue. So wildcards,
 * composites and virtual topics are all resolved here, and cost a message nothing. Everything is
 * guarded by the registry's lock.
 */
#ifndef MR_BROKER_REGISTRY_MATCHER_H
#define MR_BROKER_REGISTRY_MATCHER_H

#include "broker/registry/registration.h"

struct mr_matcher {
    uint64_t age; /* first, as in a registration */
    struct mr_registry *registry;
    struct mr_subscription *subscription; /* is bound to the queues; may be NULL */
    struct mr_registration *fed;          /* is fed by the topics; may be NULL */
    struct mr_binding *fed_binding;       /* of that subscription to that queue, or NULL */
    struct mr_name_item *items;           /* one for each of its names, if any has a wildcard */
    struct mr_list matches;
    bool names_virtual_queue;
    size_t size;
    char names[];
};

/* `names` is composite, checked already, and has no own names. Named destinations are made. */
mr_status mr_matcher_open_locked(struct mr_registry *registry, struct mr_text names,
                                 struct mr_subscription *subscription, struct mr_registration *fed,
                                 struct mr_matcher **out);

/* Calls mr_route_replay for each of its topics. */
mr_status mr_matcher_replay_locked(const struct mr_matcher *matcher, struct mr_update *update,
                                   bool again);

/* Calls mr_route_await for each of its topics. */
void mr_matcher_await_locked(const struct mr_matcher *matcher);

/* Takes NULL too. Returns the number of destinations that it matched. */
size_t mr_matcher_close_locked(struct mr_matcher *matcher);

/* Fills `out` with pointers to the registrations that the names or patterns cover, oldest first. */
void mr_names_find_locked(struct mr_registry *registry, struct mr_text names,
                          struct mr_buffer *out);

/* These match the wildcards to a new queue or topic, and unmatch one that is being removed. */
mr_status mr_matchers_meet_locked(struct mr_registry *registry, struct mr_registration *target);
void mr_matchers_leave_locked(struct mr_registry *registry, struct mr_registration *target);

#endif
