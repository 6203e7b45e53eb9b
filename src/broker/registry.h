/*
 * The broker's destinations by name. Queues and topics are made on first use, and a sweep removes
 * those that have since lain idle. Here `_locked` means the registry's lock.
 */
#ifndef MR_BROKER_REGISTRY_H
#define MR_BROKER_REGISTRY_H

#include "broker/destination.h"

enum mr_registry_bound {
    MR_WITHIN_LIMIT,
    MR_BEYOND_LIMIT /* maxDestinations does not apply */
};

/* Finds a queue or topic, making it unless it is temporary. The pointer lasts while the lock is
 * held. */
mr_status mr_registry_open_locked(struct mr_core *core, const struct mr_name *name,
                                  enum mr_registry_bound bound, struct mr_destination **out);

/* Makes and registers a queue or topic whose name is not taken. */
mr_status mr_registry_add_locked(struct mr_core *core, const struct mr_name *name,
                                 enum mr_registry_bound bound, struct mr_peer *owner,
                                 struct mr_destination **out);

/* Has the store keep a new destination while it is empty too. A failure removes it. */
mr_status mr_registry_store_locked(struct mr_destination *destination);

/* Gives a destination the shelf that the store has for it, and with it a paged backlog. */
void mr_registry_take_shelf(struct mr_destination *destination, const struct mr_shelf *shelf);

/* For one that nothing is bound to but through interests. */
void mr_registry_remove_locked(struct mr_destination *destination);

mr_status mr_registry_check_count_locked(struct mr_core *core);

/* Keeps a destination's memory, and keeps the sweep off it. The first pin needs the lock. */
void mr_registry_pin(struct mr_destination *destination);
void mr_registry_unpin(struct mr_destination *destination);

/* The topic that a queue named Consumer.APP.VirtualTopic.X collects from, without its prefix. */
bool mr_virtual_topic_of(const struct mr_name *queue, struct mr_text *path);

extern const struct mr_lane_kind mr_sweep_lane_kind;

/* Has a sweep run after idleDestinationTimeout, unless one is due already. */
void mr_sweep_later_locked(struct mr_core *core);

#endif
