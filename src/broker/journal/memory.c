#include "broker/journal/memory.h"

void mr_memory_init(struct mr_memory *memory, size_t limit)
{
    *memory = (struct mr_memory){.limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&memory->waiters);
}

void mr_memory_destroy(struct mr_memory *memory)
{
    pthread_mutex_destroy(&memory->lock);
}

void mr_memory_refund(struct mr_memory *memory, size_t bytes)
{
    if (bytes == 0)
        return;
    atomic_fetch_sub(&memory->used, bytes);
    mr_memory_wake_if_wanted(memory);
}

size_t mr_memory_hold_body(const struct mr_memory *memory, const struct mr_payload *payload)
{
    struct mr_body *body = mr_payload_shared_body(payload);
    const void *account = NULL;
    if (!atomic_compare_exchange_strong(&body->account, &account, memory) && account != memory)
        return 0;
    return body->holders++ > 0 ? body->bytes.size : 0;
}

size_t mr_memory_let_body_go(const struct mr_memory *memory, const struct mr_payload *payload)
{
    struct mr_body *body = mr_payload_shared_body(payload);
    return body->account == memory && --body->holders > 0 ? body->bytes.size : 0;
}

bool mr_memory_reserve_admits(struct mr_memory *memory, size_t used, size_t cost, bool awaited)
{
    size_t limit = memory->limit, largest = memory->largest;
    if (used + cost <= limit)
        return true;
    size_t quarters = cost > MR_SMALL_MESSAGE ? 2 : cost > MR_TINY_MESSAGE || !awaited ? 3 : 4;
    size_t reserve = mr_memory_reserve(memory) / 4 * quarters;
    if (used + cost > limit + reserve + (cost > largest ? cost : largest))
        return false;
    while (cost > largest && !atomic_compare_exchange_weak(&memory->largest, &largest, cost))
        continue;
    return true;
}

void mr_waiter_init(struct mr_waiter *waiter, struct mr_lane *lane)
{
    waiter->lane = lane;
    mr_list_init(&waiter->node);
}

void mr_waiter_enlist(struct mr_memory *memory, struct mr_waiter *waiter, struct mr_list *waiters)
{
    pthread_mutex_lock(&memory->lock);
    mr_list_remove(&waiter->node);
    mr_list_append(waiters, &waiter->node);
    pthread_mutex_unlock(&memory->lock);
}

void mr_waiter_delist(struct mr_memory *memory, struct mr_waiter *waiter)
{
    pthread_mutex_lock(&memory->lock);
    mr_list_remove(&waiter->node);
    pthread_mutex_unlock(&memory->lock);
}

void mr_waiters_wake(struct mr_memory *memory, struct mr_list *waiters)
{
    mr_wakes_hold();
    pthread_mutex_lock(&memory->lock);
    mr_list_each (waiter, waiters, struct mr_waiter, node) {
        mr_list_remove(&waiter->node);
        mr_lane_wake(waiter->lane, MR_WAKE_POOL);
    }
    pthread_mutex_unlock(&memory->lock);
    mr_wakes_release();
}

void mr_memory_wake_if_wanted(struct mr_memory *memory)
{
    if (atomic_load(&memory->wanted) && atomic_exchange(&memory->wanted, false))
        mr_waiters_wake(memory, &memory->waiters);
}
