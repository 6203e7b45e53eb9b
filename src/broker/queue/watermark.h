/*
 * Marks a message as redelivered if a consumer may have held it at a crash, without a sync for each
 * delivery. A queue stores one serial, its watermark, and delivers a persistent message only once a
 * watermark above it is committed. The watermark runs ahead of the deliveries, and is pulled back
 * to them within a second, so few messages are marked that were never delivered.
 */
#ifndef MR_BROKER_QUEUE_WATERMARK_H
#define MR_BROKER_QUEUE_WATERMARK_H

#include "broker/queue/destination.h"

void mr_watermark_inherit_locked(struct mr_destination *destination, int64_t delivered_below);

/* Gives a row from before the start the least delivery count that it may really have. */
void mr_watermark_mark_locked(const struct mr_destination *destination, struct mr_row *row);

/* Whether a stored entry may be delivered now. If not, the lane is woken once it may. */
bool mr_watermark_admits_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Call before a new row is submitted. */
void mr_watermark_note_row_locked(struct mr_destination *destination, const struct mr_entry *entry);

/* Call when the last message in flight has ended. */
void mr_watermark_note_idle_locked(struct mr_destination *destination);

/* Call from the lane while `review_at` is set. */
void mr_watermark_review_locked(struct mr_destination *destination);

#endif
