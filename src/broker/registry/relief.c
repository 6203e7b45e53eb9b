/*
 * A subscriber is held to its limits when its topic has a send. While the broker is short of
 * memory, rounds of relief do that for all subscribers, so that one whose topic is idle gives way.
 * They also have each queue shed what its consumers are slow to settle.
 */
#include "base/heap.h"
#include "broker/registry/registration.h"

enum {
    TRIM_MS = 50,
    TRIM_REST_FACTOR =
        50, /* trimming locks the allocator, so it usually gets a fiftieth of the time */
    VISITS_PER_MS = 100 /* of the pause between two rounds, so that many cost little */
};

/* Freed bodies stay resident in their thread's arena, where large arrays cannot use them. */
static void trim_heap(struct mr_shared *shared)
{
    struct mr_reclaimer *reclaimer = &shared->reclaimer;
    int64_t began = mr_steady_ms();
    if (began < reclaimer->trim_after && !mr_reclaim_has_freed_much(shared))
        return;
    reclaimer->freed = 0;
    mr_heap_trim();
    reclaimer->trim_after = began + TRIM_MS + TRIM_REST_FACTOR * (mr_steady_ms() - began);
}

static enum mr_drained relieve(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_shared *shared = mr_container_of(lane, struct mr_shared, reclaimer.relief);
    struct mr_registry *registry = shared->registry;
    bool is_unfinished = false;
    int64_t visits = 0;
    pthread_mutex_lock(&registry->lock);
    mr_list_each (registration, &registry->all, struct mr_registration, node) {
        if (registration->kind == MR_KIND_SUBSCRIBER)
            is_unfinished |= mr_destination_relieve(registration->destination);
        if (registration->kind != MR_KIND_TOPIC)
            is_unfinished |= mr_destination_shed(registration->destination);
        visits++;
    }
    pthread_mutex_unlock(&registry->lock);
    trim_heap(shared);
    shared->reclaimer.relief_pause = visits / VISITS_PER_MS;
    shared->reclaimer.relief_is_due = false;
    if (is_unfinished)
        mr_reclaim_request(shared);
    else if (!shared->has_store) /* otherwise the store's thread does this: see reclaim.c */
        shared->reclaimer.needed = 0;
    return MR_DRAINED;
}

void mr_relief_init(struct mr_shared *shared)
{
    static const struct mr_lane_kind kind = {.drain = relieve, .holds_wakes = true};
    mr_lane_init(&shared->reclaimer.relief, &kind, shared->housekeeper);
    mr_timer_init(&shared->reclaimer.relief_timer, &shared->reclaimer.relief);
}
