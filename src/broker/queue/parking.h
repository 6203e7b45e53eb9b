/*
 * A queue with many consumers does not offer each message to each. A consumer whose selector is in
 * the queue's index is parked once it has nothing to take, and gets no turns. The sweep looks the
 * messages up in order, and unparks those who may want them. No parked consumer accepts a resident
 * message before the sweep's frontier, nor any paged one, so priorities and turns hold as if none
 * were parked. All other consumers are in the index too, as candidates for every message.
 */
#ifndef MR_BROKER_QUEUE_PARKING_H
#define MR_BROKER_QUEUE_PARKING_H

#include "broker/queue/binding.h"

static inline bool mr_parking_is_indexed_locked(const struct mr_binding *binding)
{
    return binding->parking == MR_PARKING_INDEXED || binding->parking == MR_PARKING_PARKED;
}

/*
 * The chain of classes of the bindings that may want the entry. The first has the unindexed ones.
 */
static inline const struct mr_selector_class *mr_parking_search_locked(struct mr_destination *queue,
                                                                       const struct mr_entry *entry)
{
    return mr_selector_index_search(&queue->by_selector, &entry->row.payload, 1);
}

/* The string by which the binding's messages are best looked up. Its name is absent if none is. */
struct mr_demanded mr_parking_demand_locked(const struct mr_binding *binding);

/* For a binding that is opening. */
void mr_parking_add_locked(struct mr_binding *binding);

/* Whether the binding may be parked now, if it has nothing to take. It may enter the index. */
bool mr_parking_admits_locked(struct mr_binding *binding);

/* For a ready binding that is admitted, needs no page, and accepts nothing up to any frontier. */
void mr_parking_park_locked(struct mr_binding *binding);

/* Makes a parked binding ready in the turn that it had. It accepts nothing before `cursor`. */
void mr_parking_unpark_locked(struct mr_binding *binding, struct mr_key cursor);

/* Whether a parked consumer may want the entry. They stay parked while it awaits its commit. */
bool mr_parking_unpark_for_locked(struct mr_destination *queue, const struct mr_entry *entry);

/* For a binding that is closing. */
void mr_parking_forget_locked(struct mr_binding *binding);

#endif
