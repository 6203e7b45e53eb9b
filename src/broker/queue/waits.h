/*
 * The histogram of how long messages wait for their first delivery. A delivery within the first
 * bound is in no bucket, and is worked out from the count of all deliveries. So a queue that keeps
 * up pays one branch for each message, and direct delivery pays nothing.
 */
#ifndef MR_BROKER_QUEUE_WAITS_H
#define MR_BROKER_QUEUE_WAITS_H

#include "broker/shared/reports.h"
#include "store/store.h"

/* Call before the row's count of deliveries is raised. */
static inline void mr_waits_note(struct mr_waits *waits, const struct mr_row *row, int64_t now)
{
    int64_t wait = now - row->arrived;
    if (wait <= 0 && row->deliveries == 0)
        return;
    if (row->deliveries > 0) {
        waits->redeliveries++;
        return;
    }
    waits->sum += (uint64_t)wait;
    for (int i = 0; i < MR_WAIT_BOUNDS && wait > mr_wait_bound(i); i++)
        waits->longer_than[i]++;
}

static inline void mr_waits_add(struct mr_waits *to, const struct mr_waits *waits)
{
    to->sum += waits->sum;
    to->redeliveries += waits->redeliveries;
    for (int i = 0; i < MR_WAIT_BOUNDS; i++)
        to->longer_than[i] += waits->longer_than[i];
}

#endif
