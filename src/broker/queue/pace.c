#include "broker/queue/pace.h"

enum {
    ALLOWANCE = 1 << 20,
    ROW_WEIGHT = 768,        /* a row takes the store about as long as so many bytes */
    HEAVIEST = ALLOWANCE / 4 /* so that one huge message does not stop the line */
};

static void wake_next(struct mr_shared *shared)
{
    if (shared->pace.weight < ALLOWANCE)
        mr_waiters_wake_one(&shared->memory, &shared->pace.waiters);
}

static void join_line_locked(struct mr_pacer *pacer, struct mr_shared *shared)
{
    pacer->waits = true;
    if (!mr_waiter_is_listed(&shared->memory, &pacer->waiter))
        mr_waiter_enlist(&shared->memory, &pacer->waiter, &shared->pace.waiters);
    wake_next(shared); /* the last refund may have come meanwhile */
}

bool mr_pace_admits_locked(struct mr_pacer *pacer, struct mr_update *update,
                           const struct mr_entry *entry, size_t copies)
{
    struct mr_shared *shared = update->shared;
    if (!entry->stored)
        return true;
    if (!pacer->waits && shared->pace.weight >= ALLOWANCE)
        join_line_locked(pacer, shared);
    if (pacer->waits)
        return false;
    size_t size = entry->row.payload ? mr_payload_size(entry->row.payload) : 0;
    size_t weight = (size < HEAVIEST ? size : HEAVIEST) + (1 + copies) * ROW_WEIGHT;
    shared->pace.weight += weight;
    update->pace_weight += weight;
    return true;
}

void mr_pace_pass_on_locked(struct mr_pacer *pacer, struct mr_shared *shared)
{
    if (!pacer->waits)
        mr_waiter_delist(&shared->memory, &pacer->waiter);
    wake_next(shared);
}

void mr_pace_refund(struct mr_shared *shared, size_t weight)
{
    shared->pace.weight -= weight;
    wake_next(shared);
}
