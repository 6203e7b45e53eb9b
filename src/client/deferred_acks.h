/*
 * A receive with MR_ACK_AUTO that leaves many more messages ready does not go to the broker: its
 * tag joins a range, as in a listener's batch. The range is acknowledged by the first receive that
 * cannot join it, when the consumer retires, or by a timer if the application has stopped
 * receiving.
 */
#ifndef MR_CLIENT_DEFERRED_ACKS_H
#define MR_CLIENT_DEFERRED_ACKS_H

#include <millrace/client.h>

#include "exec/timers.h"

/* Guarded by the session's lock. Zero is empty. */
struct mr_deferred_acks {
    struct mr_lane lane; /* once `started`: on the connection's thread, and retains the consumer */
    struct mr_timer timer;
    uint64_t first;
    _Atomic uint64_t count; /* also read without the lock */
    bool started, armed;
};

/* Whether the first delivery in the consumer's inbox, which must exist, may join the range. */
bool mr_deferred_acks_admit_locked(const mr_consumer *consumer);
void mr_deferred_acks_add_locked(mr_consumer *consumer, uint64_t tag);

/* Acknowledges the range. Hold wakes and a use of the consumer, and no lock. */
void mr_deferred_acks_send(mr_consumer *consumer);

/* The same for the last time, just before the consumer unsubscribes. */
void mr_deferred_acks_finish(mr_consumer *consumer);

#endif
