/*
 * What a destination does by the clock: expiry, retries that fall due, and messages sent for later.
 * Those that wait are a line of their own, keyed by due time, so they page like any others.
 */
#ifndef MR_BROKER_SCHEDULE_H
#define MR_BROKER_SCHEDULE_H

#include "broker/work.h"

/* Reads a payload's AMQ_SCHEDULED_* properties. *delay is -1 if it is to go at once. */
mr_status mr_schedule_delay_of(const struct mr_payload *payload, int64_t *delay);

/* What mr_route takes as `due`, for a message with that delay. */
static inline int64_t mr_schedule_due(const struct mr_core *core, int64_t delay)
{
    return delay < 0 ? 0 : mr_timers_now(core->timers) + delay;
}

/* Does one batch of what is due. Scheduled messages are lent and added to `due`. */
void mr_schedule_take_due_locked(struct mr_destination *destination, struct mr_work *work,
                                 struct mr_buffer *due);

/* Sends those messages at last, and frees `due`. Hold no lock. */
void mr_schedule_publish(struct mr_destination *destination, struct mr_buffer *due,
                         struct mr_work *work);

#endif
