/*
 * The broker's memory account, and the lists of lanes that wait for room or for an id. A
 * payload is charged once, however many destinations hold it; its holders share one reference.
 */
#ifndef MR_BROKER_JOURNAL_MEMORY_H
#define MR_BROKER_JOURNAL_MEMORY_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "exec/lane.h"
#include "message/payload.h"

enum {
    MR_TINY_MESSAGE = 4 << 10,
    MR_SMALL_MESSAGE = 64 << 10,
    /* A message's place in one destination: its entry, and its share of the indexes over those. */
    MR_ENTRY_COST = 128,
    MR_LEAST_RESERVE = 1 << 20,
    MR_LEAST_KEPT_LIMIT = 32 << 20 /* of a process; a lower one would leave messages little */
};

/*
 * Waiters who each know how far a count of bytes must fall before they can go on. Room wakes only
 * the first of them that it suits, and that one wakes the next when it has had its try.
 */
struct mr_level_waiters {
    struct mr_list list; /* guarded by the memory's lock */
    atomic_size_t below; /* no waiter's is higher; changed under that lock */
};

/* Memory that leaves messages less room only beyond an allowance: see overhead.h. */
struct mr_overhead {
    atomic_size_t size;
    atomic_size_t counted; /* the part of `size` in `used`; changed under the memory's lock */
};

struct mr_memory {
    atomic_size_t used;
    atomic_size_t limit;
    atomic_size_t in_transports;    /* partly read frames, with the starts that count as buffers */
    atomic_size_t in_small_frames;  /* the part of that in frames that are small so far */
    atomic_size_t in_frames;        /* the part of `used` that is those frames */
    atomic_size_t in_selectors;     /* the part of `used` that is large selectors */
    struct mr_overhead footprint;   /* destinations, subscriptions, groups and connections */
    atomic_size_t in_connections;   /* the part of the footprint that is connections */
    atomic_size_t in_groups;        /* and message groups */
    atomic_size_t in_transactions;  /* and open transactions */
    struct mr_overhead deliveries;  /* the records of unsettled ones */
    atomic_size_t in_hoards;        /* the part of that for subscriptions that have thousands */
    struct mr_overhead transit;     /* sends that wait for room, and sockets' buffers */
    atomic_size_t in_blocked_sends; /* the part of that in sends */
    atomic_size_t in_first_sends;   /* the part of that which no pause can prevent */
    atomic_size_t largest_blocked;  /* the highest cost among those sends, or more */
    atomic_size_t unseen;      /* what outboxes have grown by since their threads counted them */
    atomic_size_t in_outboxes; /* the room that outboxes were given */
    atomic_size_t in_stalled;  /* the part of `used` that only stalled outboxes hold */
    atomic_size_t in_orphans;  /* closed connections whose sends wait, with those sends */
    atomic_size_t in_reads;    /* the huge rows of the page that the store is reading */
    atomic_size_t largest;     /* the highest cost that the reserve has admitted */
    atomic_bool wanted;        /* someone waits for `used` to fall, or for the journal */
    pthread_mutex_t lock;      /* innermost; guards every list of waiters, wherever it is kept */
    struct mr_list waiters;    /* for the broker's memoryLimit, or for the store */
    struct mr_list rationed;   /* wait for `in_orphans` to fall */
    struct mr_level_waiters level_waiters; /* for `used` */
};

struct mr_waiter {
    struct mr_list node; /* guarded by the memory's lock */
    struct mr_lane *lane;
    size_t below; /* among level waiters, the count must be less than this; guarded likewise */
};

/* What a message counts for in a destination: its payload, and the allocator's share. */
static inline size_t mr_memory_cost(const struct mr_payload *payload)
{
    enum {
        OVERHEAD = 80
    };
    return mr_payload_size(payload) + OVERHEAD;
}

static inline void mr_memory_raise(atomic_size_t *highest, size_t size)
{
    for (size_t was = *highest; size > was && !atomic_compare_exchange_weak(highest, &was, size);)
        continue;
}

/* The most that a destination may hold, and still count as holding little. */
static inline size_t mr_memory_little(size_t limit)
{
    return limit / 64;
}

/* How far small messages may pass the limit, so that no destination is starved by the others. */
static inline size_t mr_memory_reserve(const struct mr_memory *memory)
{
    size_t eighth = memory->limit / 8;
    return eighth > MR_LEAST_RESERVE ? eighth : MR_LEAST_RESERVE;
}

/* The count at which that many eighths of the reserve are used: see mr_memory_reserve_admits. */
static inline size_t mr_memory_reserve_level(const struct mr_memory *memory, size_t eighths,
                                             size_t largest)
{
    size_t reserve = mr_memory_reserve(memory);
    size_t most = 2 * (reserve > MR_HUGE_SIZE ? reserve : MR_HUGE_SIZE);
    size_t second = largest < most ? largest : most;
    return memory->limit + reserve / 8 * eighths + largest + (eighths > 6 ? second : 0);
}

/* The size for a cache or a batch that is not counted, so that a small limit still means much. */
static inline size_t mr_memory_buffer_size(const struct mr_memory *memory, size_t largest)
{
    size_t share = memory->limit / 32, least = MR_LEAST_RESERVE / 2;
    return share < least ? least : share < largest ? share : largest;
}

enum mr_urgency {
    MR_UNAWAITED,
    MR_AWAITED, /* by a consumer that holds nothing */
    MR_RELAYED  /* and its sender holds a delivery, which it may settle once this one is in */
};

/*
 * Whether someone who holds next to nothing may add one message to the `used` bytes. Large messages
 * may use half of the reserve, and small ones three quarters, beyond the largest message. Relayed
 * ones, and last of all tiny awaited ones, have the rest and a second such message of up to two
 * reserves: the ceiling.
 */
bool mr_memory_reserve_admits(struct mr_memory *memory, size_t used, size_t cost,
                              enum mr_urgency urgency);

/* For a payload that shares its body. Each returns the bytes that other payloads pay for. */
size_t mr_memory_hold_body(const struct mr_memory *memory, const struct mr_payload *payload);
size_t mr_memory_let_body_go(const struct mr_memory *memory, const struct mr_payload *payload);

/* Replaces the caller's hold, which is the only one, by that many. */
static inline void mr_memory_set_holds(struct mr_payload *payload, unsigned holds)
{
    atomic_store_explicit(&payload->holders, holds, memory_order_relaxed);
}

/* Turns the caller's reference to each, which is the only one, into the first hold. */
static inline void mr_memory_adopt(struct mr_memory *memory, struct mr_payload *const *payloads,
                                   size_t count)
{
    size_t cost = 0;
    for (size_t i = 0; i < count; i++) {
        mr_memory_set_holds(payloads[i], 1);
        cost += mr_memory_cost(payloads[i]);
        if (__builtin_expect(payloads[i]->shares_body, 0))
            cost -= mr_memory_hold_body(memory, payloads[i]);
    }
    atomic_fetch_add(&memory->used, cost);
}

/* Turns one reference of the caller's into a hold, on a payload that others may share or hold. */
static inline void mr_memory_hold(struct mr_memory *memory, struct mr_payload *payload)
{
    if (atomic_fetch_add(&payload->holders, 1) > 0) {
        mr_payload_release(payload); /* all holds share one reference */
        return;
    }
    size_t counted = payload->shares_body ? mr_memory_hold_body(memory, payload) : 0;
    atomic_fetch_add(&memory->used, mr_memory_cost(payload) - counted);
}

/* Gives up that many holds, and returns the bytes to refund. */
static inline size_t mr_memory_let_go(const struct mr_memory *memory, struct mr_payload *payload,
                                      unsigned holds)
{
    /* Any other reference could yet become a hold, by mr_memory_hold. */
    bool is_alone = atomic_load_explicit(&payload->references, memory_order_acquire) == 1 &&
                    atomic_load_explicit(&payload->holders, memory_order_acquire) == holds;
    if (!is_alone &&
        atomic_fetch_sub_explicit(&payload->holders, holds, memory_order_acq_rel) != holds)
        return 0;
    size_t cost = mr_memory_cost(payload);
    if (__builtin_expect(payload->shares_body, 0))
        cost -= mr_memory_let_body_go(memory, payload);
    mr_payload_release(payload);
    return cost;
}

void mr_memory_refund(struct mr_memory *memory, size_t bytes);

static inline void mr_memory_drop(struct mr_memory *memory, struct mr_payload *payload)
{
    mr_memory_refund(memory, mr_memory_let_go(memory, payload, 1));
}

/*
 * Count what a selector of `size` bytes takes beyond an ordinary one. Adding returns false if that
 * is something, and selectors now have more than their share. It counts the selector even so.
 */
bool mr_memory_add_selector(struct mr_memory *memory, size_t size);
void mr_memory_remove_selector(struct mr_memory *memory, size_t size);

/*
 * The account's limit in a process that is only a broker, and whose resident memory is to stay
 * within `limit` and a quarter. The rest is for what the account passes its limit by, or lacks.
 */
size_t mr_memory_budget_of_process(size_t limit);

void mr_memory_init(struct mr_memory *memory, size_t limit);
void mr_memory_destroy(struct mr_memory *memory);

void mr_waiter_init(struct mr_waiter *waiter, struct mr_lane *lane);

/*
 * Moves a waiter to a list. Enlist first and look for room afterwards, or the wake may fall between
 * the two. Delist a waiter before its lane goes, and wake a list before it goes.
 */
void mr_waiter_enlist(struct mr_memory *memory, struct mr_waiter *waiter, struct mr_list *waiters);
void mr_waiter_delist(struct mr_memory *memory, struct mr_waiter *waiter);

bool mr_waiter_is_listed(struct mr_memory *memory, const struct mr_waiter *waiter);

/* For a waiter that is in no list. */
void mr_waiter_enlist_for_level(struct mr_memory *memory, struct mr_waiter *waiter,
                                struct mr_level_waiters *waiters, size_t below, bool goes_first);

void mr_waiters_wake_first(struct mr_memory *memory, struct mr_level_waiters *waiters,
                           size_t bytes);

/* Delists and wakes the first waiter for whom `bytes` is low enough, if there is one. */
static inline void mr_waiters_offer(struct mr_memory *memory, struct mr_level_waiters *waiters,
                                    size_t bytes)
{
    if (bytes < waiters->below)
        mr_waiters_wake_first(memory, waiters, bytes);
}

/* Empties the list, and wakes each waiter's lane. */
void mr_waiters_wake(struct mr_memory *memory, struct mr_list *waiters);

/* Delists and wakes the first waiter, if there is one. */
void mr_waiters_wake_one(struct mr_memory *memory, struct mr_list *waiters);

void mr_memory_wake_if_wanted(struct mr_memory *memory);

#endif
