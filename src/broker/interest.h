/*
 * An interest is a list of names and patterns, kept attached to every destination that it matches,
 * now or later. A queue is attached by a binding, and a topic by a route to a collector. So
 * wildcards, composites and virtual topics are all resolved here, and cost a message nothing.
 * Everything is guarded by the registry's lock.
 */
#ifndef MR_BROKER_INTEREST_H
#define MR_BROKER_INTEREST_H

#include "broker/binding.h"

struct mr_interest {
    struct mr_core *core;
    struct mr_subscription *subscription; /* bound to the queues; may be NULL */
    struct mr_destination *collector;     /* fed by the topics; may be NULL */
    struct mr_list wildcard_node;
    struct mr_list attachments;
    bool names_virtual_queue;
    size_t size;
    char names[];
};

struct mr_attachment {
    struct mr_list route_node; /* guarded by the topic's lock too */
    struct mr_destination *collector;
    struct mr_binding binding;
    struct mr_destination *destination;
    struct mr_list node; /* in its interest */
    bool by_name;        /* rather than by a wildcard */
};

/* `names` is composite, checked already, and has no own names. Named destinations are made. */
mr_status mr_interest_open_locked(struct mr_core *core, struct mr_text names,
                                  struct mr_subscription *subscription,
                                  struct mr_destination *collector, struct mr_interest **out);

/* Takes NULL too. */
void mr_interest_close_locked(struct mr_interest *interest);

/* Has its queues offer again the messages that their consumers have turned down. */
void mr_interest_rewind_locked(struct mr_interest *interest);

/* Whether one of the names or patterns matches a queue or topic. */
bool mr_names_cover(struct mr_text names, const struct mr_destination *destination);

/* For a new queue or topic. */
mr_status mr_interests_meet_locked(struct mr_destination *destination);

/* For one that is being removed. */
void mr_interests_leave_locked(struct mr_destination *destination);

/* Whether the route leads to a plain subscriber of this topic, whose counts are the topic's too. */
bool mr_route_counts_for_topic(const struct mr_attachment *route);

/* Adds a subscriber's counts to its topic's. */
void mr_counts_add_subscriber(struct mr_destination_counts *topic,
                              const struct mr_destination_counts *subscriber);

#endif
