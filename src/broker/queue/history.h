/* A topic's history: see history.c. */
#ifndef MR_BROKER_QUEUE_HISTORY_H
#define MR_BROKER_QUEUE_HISTORY_H

#include "broker/queue/destination.h"

static inline bool mr_history_is_wanted(const struct mr_flow_options *flow)
{
    return flow->history_size != 0 || flow->history_time > 0;
}

/* Makes the history once the settings ask for one. Call it as part of configuring the topic. */
mr_status mr_history_configure(struct mr_destination *topic, const mr_settings *settings);

/* Drops what is past the history's bounds. Hold its own lock. */
void mr_history_trim_locked(struct mr_destination *history);

/* For these two, hold the lock of a topic that has a history. */

/* Appends the messages, oldest first and retained. Returns whether any awaits its commit. */
bool mr_history_copy_locked(struct mr_destination *topic, struct mr_buffer *payloads);

/* Returns how many messages it had. */
uint64_t mr_history_clear_locked(struct mr_destination *topic);

#endif
