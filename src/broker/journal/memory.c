#include "broker/journal/memory.h"

enum {
    ORDINARY_SELECTOR = 4 << 10,
    FIXED_COST = 16 << 20 /* the program, its libraries, and the least caches and batches */
};

size_t mr_memory_budget_of_process(size_t limit)
{
    size_t rest = (limit > MR_LEAST_KEPT_LIMIT ? limit : MR_LEAST_KEPT_LIMIT) - FIXED_COST;
    size_t budget = rest - rest / 8;
    return budget < limit ? budget : limit;
}

void mr_memory_init(struct mr_memory *memory, size_t limit)
{
    *memory = (struct mr_memory){.limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&memory->waiters);
    mr_list_init(&memory->rationed);
    mr_list_init(&memory->level_waiters.list);
}

void mr_memory_destroy(struct mr_memory *memory)
{
    pthread_mutex_destroy(&memory->lock);
}

void mr_memory_refund(struct mr_memory *memory, size_t bytes)
{
    if (bytes == 0)
        return;
    size_t used = atomic_fetch_sub(&memory->used, bytes) - bytes;
    mr_waiters_offer(memory, &memory->level_waiters, used);
    mr_memory_wake_if_wanted(memory);
}

bool mr_memory_add_selector(struct mr_memory *memory, size_t size)
{
    if (size <= ORDINARY_SELECTOR)
        return true;
    size_t cost = size - ORDINARY_SELECTOR;
    memory->used += cost;
    return atomic_fetch_add(&memory->in_selectors, cost) + cost <= 2 * mr_memory_reserve(memory);
}

void mr_memory_remove_selector(struct mr_memory *memory, size_t size)
{
    if (size <= ORDINARY_SELECTOR)
        return;
    memory->in_selectors -= size - ORDINARY_SELECTOR;
    mr_memory_refund(memory, size - ORDINARY_SELECTOR);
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

bool mr_memory_reserve_admits(struct mr_memory *memory, size_t used, size_t cost,
                              enum mr_urgency urgency)
{
    size_t limit = memory->limit, largest = memory->largest;
    if (used + cost <= limit)
        return true;
    size_t eighths = urgency != MR_UNAWAITED && cost <= MR_TINY_MESSAGE ? 8
                     : urgency == MR_RELAYED                            ? 7
                     : cost <= MR_SMALL_MESSAGE                         ? 6
                                                                        : 4;
    if (used + cost > mr_memory_reserve_level(memory, eighths, cost > largest ? cost : largest))
        return false;
    mr_memory_raise(&memory->largest, cost);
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

bool mr_waiter_is_listed(struct mr_memory *memory, const struct mr_waiter *waiter)
{
    pthread_mutex_lock(&memory->lock);
    bool is_listed = !mr_list_is_empty(&waiter->node);
    pthread_mutex_unlock(&memory->lock);
    return is_listed;
}

void mr_waiter_enlist_for_level(struct mr_memory *memory, struct mr_waiter *waiter,
                                struct mr_level_waiters *waiters, size_t below, bool goes_first)
{
    pthread_mutex_lock(&memory->lock);
    waiter->below = below;
    mr_list_insert_after(goes_first ? &waiters->list : waiters->list.previous, &waiter->node);
    if (below > waiters->below)
        waiters->below = below;
    pthread_mutex_unlock(&memory->lock);
}

void mr_waiters_wake_first(struct mr_memory *memory, struct mr_level_waiters *waiters, size_t bytes)
{
    size_t highest = 0;
    mr_wakes_hold();
    pthread_mutex_lock(&memory->lock);
    mr_list_each (waiter, &waiters->list, struct mr_waiter, node) {
        if (bytes < waiter->below) {
            mr_list_remove(&waiter->node);
            mr_lane_wake(waiter->lane, MR_WAKE_POOL);
            highest = waiters->below; /* the rest are unseen */
            break;
        }
        if (waiter->below > highest)
            highest = waiter->below;
    }
    waiters->below = highest;
    pthread_mutex_unlock(&memory->lock);
    mr_wakes_release();
}

static void wake_some(struct mr_memory *memory, struct mr_list *waiters, size_t most)
{
    mr_wakes_hold();
    pthread_mutex_lock(&memory->lock);
    mr_list_each (waiter, waiters, struct mr_waiter, node) {
        mr_list_remove(&waiter->node);
        mr_lane_wake(waiter->lane, MR_WAKE_POOL);
        if (--most == 0)
            break;
    }
    pthread_mutex_unlock(&memory->lock);
    mr_wakes_release();
}

void mr_waiters_wake(struct mr_memory *memory, struct mr_list *waiters)
{
    wake_some(memory, waiters, SIZE_MAX);
}

void mr_waiters_wake_one(struct mr_memory *memory, struct mr_list *waiters)
{
    wake_some(memory, waiters, 1);
}

void mr_memory_wake_if_wanted(struct mr_memory *memory)
{
    if (atomic_load(&memory->wanted) && atomic_exchange(&memory->wanted, false))
        mr_waiters_wake(memory, &memory->waiters);
}
