/* The registry's own state. Here `_locked` means the registry's lock. */
#ifndef MR_BROKER_REGISTRY_REGISTRATION_H
#define MR_BROKER_REGISTRY_REGISTRATION_H

#include "base/name_tree.h"
#include "broker/registry/registry.h"

struct mr_registry {
    struct mr_shared *shared;     /* fixed */
    struct mr_timer *sweep_timer; /* fixed */
    char *virtual_topics;         /* fixed; what the broker's options point to */
    struct mr_log_gate dead_letter_gate;

    pthread_mutex_t lock;
    /* Guarded by lock. */
    mr_settings *settings;
    struct mr_list all;     /* the registrations of every kind */
    struct mr_map named;    /* queues and topics, by name */
    struct mr_map durables; /* durable subscriptions, by client id and name */
    /* Each pair of trees is for queues and for topics. */
    struct mr_name_tree names[2];     /* the registrations that a wildcard may cover */
    struct mr_name_tree wildcards[2]; /* the matchers that may cover a new destination */
    uint64_t last_age;                /* orders registrations, and matchers, oldest first */
    bool sweep_due, closed;
};

/* What the registry keeps for one destination. Guarded by the registry's lock. */
struct mr_registration {
    uint64_t age; /* first, as in a matcher */
    struct mr_name_item name_item;
    struct mr_list node;
    struct mr_destination *destination;
    enum mr_destination_kind kind;
    struct mr_matcher *matcher; /* of the topics that feed a virtual or durable queue, or NULL */
    struct mr_list matches;     /* the matches that cover this destination */
    size_t named_by;            /* how many matches have no wildcard */
    size_t forwarded_to;        /* by how many items of forwardTo */
    bool permanent;             /* never removed for being idle */
    size_t attached;            /* a durable subscription's consumers */
    size_t footprint;           /* what the memory account has for it */
    uint64_t idle_stamp;        /* what the last sweep saw */
};

/* Makes a destination, and lists it by its name or its durable key if it has one. */
mr_status mr_registry_add_locked(struct mr_registry *registry,
                                 const struct mr_definition *definition,
                                 enum mr_registry_bound bound, struct mr_registration **out);

/* The same, for a queue or topic whose name is not taken. */
mr_status mr_registry_add_named_locked(struct mr_registry *registry, const struct mr_name *name,
                                       enum mr_registry_bound bound, struct mr_registration **out);

/* Finds a queue or topic, making it unless it is temporary. */
mr_status mr_registry_open_locked(struct mr_registry *registry, const struct mr_name *name,
                                  enum mr_registry_bound bound, struct mr_registration **out);

/* Has the store keep a new destination while it is empty too. A failure removes it. */
mr_status mr_registry_store_locked(struct mr_registry *registry,
                                   struct mr_registration *registration);

void mr_registry_remove_locked(struct mr_registry *registry, struct mr_registration *registration);

/* The advisory that announces the destination. False if it has none. */
bool mr_registration_advice(const struct mr_registration *registration, struct mr_advice *out);

/* Has a sweep run after idleDestinationTimeout, unless one is due already. */
void mr_sweep_later_locked(struct mr_registry *registry);

/* ---- footprint.c */

size_t mr_footprint_of_destination(const struct mr_definition *definition);

/* For the places of composite names in a tree of names. */
size_t mr_footprint_of_index(struct mr_text names);

/* ---- forwards.c */

/* Gives a destination the forwards that the settings have for it now, and makes their targets. */
mr_status mr_forwards_renew_locked(struct mr_registry *registry, struct mr_destination *source);
void mr_forwards_remove_locked(struct mr_registry *registry, struct mr_destination *source);

/* ---- schedule.c */

/* Sends a scheduled message whose time has come, and schedules its next repeat. */
void mr_schedule_publish(struct mr_update *update, const struct mr_undecided *due);

/* ---- redelivery.c */

/* Turns an update's undecided messages into steps of it, or hands them to `mr-retry`. */
void mr_redelivery_decide(struct mr_update *update);

#endif
