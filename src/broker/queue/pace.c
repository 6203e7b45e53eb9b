#include "broker/queue/pace.h"

enum {
    ALLOWANCE = 1 << 20,
    ROW_WEIGHT = 768,         /* a row takes the store about as long as so many bytes */
    HEAVIEST = ALLOWANCE / 4, /* so that one huge message does not stop the line */
    RETRY_MS = 250            /* in case the pool of a destination further up the line is blocked */
};

static void wake_next(struct mr_shared *shared)
{
    if (shared->pace.weight < ALLOWANCE)
        mr_waiters_wake_one(&shared->memory, &shared->pace.waiters);
}

static void join_line_locked(struct mr_destination *destination)
{
    struct mr_shared *shared = destination->shared;
    destination->awaits_pace = true;
    if (!mr_waiter_is_listed(&shared->memory, &destination->pace_waiter))
        mr_waiter_enlist(&shared->memory, &destination->pace_waiter, &shared->pace.waiters);
    mr_destination_wake_at_locked(destination, mr_timers_now(shared->timers) + RETRY_MS);
    wake_next(shared); /* the last refund may have come meanwhile */
}

bool mr_pace_admits_locked(struct mr_destination *destination, struct mr_update *update,
                           const struct mr_entry *entry)
{
    struct mr_pace *pace = &destination->shared->pace;
    if (!entry->stored)
        return true;
    if (!destination->awaits_pace && pace->weight >= ALLOWANCE)
        join_line_locked(destination);
    if (destination->awaits_pace)
        return false;
    size_t size = mr_payload_size(entry->row.payload);
    size_t weight =
        (size < HEAVIEST ? size : HEAVIEST) + (1 + destination->route_count) * ROW_WEIGHT;
    pace->weight += weight;
    update->pace_weight += weight;
    return true;
}

void mr_pace_pass_on_locked(struct mr_destination *destination)
{
    if (!destination->awaits_pace)
        mr_waiter_delist(&destination->shared->memory, &destination->pace_waiter);
    wake_next(destination->shared);
}

void mr_pace_refund(struct mr_shared *shared, size_t weight)
{
    shared->pace.weight -= weight;
    wake_next(shared);
}
