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

bool mr_memory_reserve_admits(struct mr_memory *memory, size_t used, size_t cost)
{
    size_t limit = memory->limit, largest = memory->largest;
    if (used + cost <= limit)
        return true;
    /* Half of the reserve is kept for small messages. */
    size_t reserve = mr_memory_reserve(memory) / (cost > MR_SMALL_MESSAGE ? 2 : 1);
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
