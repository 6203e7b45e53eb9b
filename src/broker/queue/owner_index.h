/*
 * A queue with many consumers and with message groups does not offer each message to each either.
 * The sweep indexes every resident message before its frontier under the owner of its group, or
 * else as common. A consumer searches only its own messages and the common ones.
 *
 * Turns go round all ready consumers only while a common message has not been offered to them.
 * Otherwise they go to the candidates: those who have not come up empty since they last got credit
 * or a message of their own. When nobody is due a turn, an owner with room takes its messages
 * straight from the frontier, and they are never indexed.
 */
#ifndef MR_BROKER_QUEUE_OWNER_INDEX_H
#define MR_BROKER_QUEUE_OWNER_INDEX_H

#include "broker/queue/binding.h"

/* Starts or ends the queue's use of the index, as its consumers and groups now call for. */
void mr_owner_index_review_locked(struct mr_destination *queue);

/* Ends that use at once. */
void mr_owner_index_end_locked(struct mr_destination *queue);

static inline bool mr_owner_index_covers_locked(const struct mr_destination *queue,
                                                struct mr_key key)
{
    return queue->owner_index.is_in_use && key.rank < MR_FIRST_DUE_RANK &&
           mr_key_before(key, queue->frontier);
}

/* These two are for a resident entry that the index covers. Without memory, its use ends. */
void mr_owner_index_add_locked(struct mr_destination *queue, const struct mr_entry *entry);
void mr_owner_index_remove_locked(struct mr_destination *queue, const struct mr_entry *entry);

/* Moves a common entry to the owner that its group has got since, and says whether it did. */
bool mr_owner_index_correct_locked(struct mr_destination *queue, const struct mr_entry *entry);

/* From the binding's cursor up to this key, each resident message belongs to another consumer. */
struct mr_key mr_owner_index_next_locked(const struct mr_binding *binding);

/* Call before a delivery of the group is settled. If that ends it, its messages become common. */
void mr_owner_index_settle_locked(const struct mr_group *group);

/* Makes all messages of a closing binding common. */
void mr_owner_index_disown_locked(struct mr_binding *owner);

bool mr_owner_index_has_common_locked(const struct mr_destination *queue);

/* Whether a consumer that is no candidate may find a message. */
bool mr_owner_index_has_unoffered_locked(const struct mr_destination *queue);

/* Each ready consumer has had a turn. */
static inline void mr_owner_index_note_offered_locked(struct mr_destination *queue)
{
    queue->owner_index.unoffered_from = MR_LAST_KEY;
    queue->owner_index.calls_all = false;
}

#endif
