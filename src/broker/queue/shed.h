/*
 * A consumer may keep a delivery for as long as it likes, but need not keep it in memory. Shedding
 * a delivery releases its payload and leaves its entry. If it is not consumed, it returns as a
 * paged message. While the broker is short of memory, every queue sheds what the store has
 * committed. slow.h has further rules for a topic's subscribers.
 *
 * Hold the queue's lock, except where a function's name says otherwise.
 */
#ifndef MR_BROKER_QUEUE_SHED_H
#define MR_BROKER_QUEUE_SHED_H

#include "broker/queue/subscription.h"

enum {
    MR_SHED_BYTES = 2 << 20 /* stored at a time, so that no producer waits for a long commit */
};

/* The tag of the last delivery that has left this process, or that its application has taken. */
uint64_t mr_shed_last_taken_locked(const struct mr_subscription *subscription);

bool mr_shed_has_store_room(const struct mr_destination *queue, size_t cost);

/* Whether the store is too far behind to be given more bodies. */
bool mr_shed_must_wait(const struct mr_destination *queue);

/* Rows for messages that have none, so that they can leave memory. */
struct mr_shed_rows {
    struct mr_buffer changes;
    size_t bytes;
};

/* False if there is no room for it. */
bool mr_shed_list_row_locked(struct mr_destination *queue, struct mr_shed_rows *rows,
                             const struct mr_entry *entry);

/* If this returns true, the caller marks the listed entries as stored. */
bool mr_shed_post_rows_locked(struct mr_destination *queue, struct mr_shed_rows *rows);

/* Gives rows to the deliveries from `first` up to the tag `last`, as far as the store has room. */
void mr_shed_store_locked(struct mr_destination *queue, struct mr_unacked_list *list,
                          struct mr_unacked *first, uint64_t last);

void mr_shed_body_locked(struct mr_destination *queue, struct mr_entry *in_flight);

/* The group of a shed delivery that `holds_group`. Call this once, when the delivery ends. */
struct mr_group *mr_shed_take_group_locked(struct mr_destination *queue,
                                           const struct mr_entry *shed);

/* Accounts for the end of a delivery that was shed. */
void mr_shed_settle_locked(struct mr_destination *queue, const struct mr_entry *shed);

/*
 * Makes a shed delivery a paged message, under the key that it has now. Its backlog reads no page
 * until mr_shed_end_return_locked says that the row has caught up.
 */
void mr_shed_begin_return_locked(struct mr_destination *queue, const struct mr_entry *shed);
void mr_shed_end_return_locked(struct mr_destination *queue, struct mr_key key);

/* Remembers that a message is to be a dead letter once it is read back. The cause may be NULL. */
void mr_shed_note_cause_locked(struct mr_destination *queue, int64_t serial, const char *cause);

/* What that has noted, which is empty for no cause; or NULL. */
const char *mr_shed_cause_locked(const struct mr_destination *queue, int64_t serial);

void mr_shed_forget_cause_locked(struct mr_destination *queue, int64_t serial);
void mr_shed_forget_causes_locked(struct mr_destination *queue);

#endif
