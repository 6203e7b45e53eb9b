/*
 * Consumers that work through a backlog would each test their selectors on all of it. So a queue
 * with many consumers files its resident messages by the string that such a selector demands: see
 * selector_index.h. An index covers one property, and grows only as far as consumers search.
 */
#ifndef MR_BROKER_QUEUE_VALUE_INDEX_H
#define MR_BROKER_QUEUE_VALUE_INDEX_H

#include "broker/queue/binding.h"

/* From the binding's cursor up to this key, its selector matches no resident message. */
struct mr_key mr_value_index_next_locked(const struct mr_binding *binding, int *budget);

/* These two are for a queue that has an index, and an entry that is resident during the call. */
void mr_value_index_add_locked(struct mr_destination *queue, const struct mr_entry *entry);
void mr_value_index_remove_locked(struct mr_destination *queue, const struct mr_entry *entry);

/* Drops all of the queue's indexes. A search makes them again if it needs them. */
void mr_value_index_end_locked(struct mr_destination *queue);

#endif
