/*
 * Messages in key order. They lie by value in small sorted chunks, so that the usual steps, adding
 * at the end and taking from the front, touch one array and rarely allocate. A search tree over
 * the chunks keeps every other step logarithmic. A zeroed struct is empty.
 */
#ifndef MR_BROKER_QUEUE_ENTRIES_H
#define MR_BROKER_QUEUE_ENTRIES_H

#include <stdbool.h>
#include <stddef.h>

#include "store/store.h"

#define MR_FIRST_KEY ((struct mr_key){0, 0})
#define MR_LAST_KEY  ((struct mr_key){INT64_MAX, INT64_MAX})

static inline bool mr_key_before(struct mr_key a, struct mr_key b)
{
    return a.rank < b.rank || (a.rank == b.rank && a.serial < b.serial);
}

static inline struct mr_key mr_key_first(struct mr_key a, struct mr_key b)
{
    return mr_key_before(b, a) ? b : a;
}

static inline struct mr_key mr_key_last(struct mr_key a, struct mr_key b)
{
    return mr_key_before(a, b) ? b : a;
}

/* Orders struct mr_row by key, for qsort and bsearch. */
static inline int mr_row_compare(const void *left, const void *right)
{
    const struct mr_row *a = left, *b = right;
    return mr_key_before(b->key, a->key) - mr_key_before(a->key, b->key);
}

static inline struct mr_key mr_key_next(struct mr_key key)
{
    return (struct mr_key){key.rank, key.serial + 1};
}

/* A message in one destination. */
struct mr_entry {
    struct mr_row row;
    uint32_t avoid; /* the number of the subscription whose lock on it ran out, or 0 */
    bool pending;   /* the entry has its place, but waits for its commit */
    bool stored;    /* it has a row, or will once the journal gets to it */
    bool row_lags;  /* the store may not have its latest counts yet, so it cannot be evicted */
    /* These share a byte, which keeps an entry small and lets one test rule out both. */
    bool holds_group : 1; /* it is in flight, and counted by its message group */
    bool excused : 1;     /* it is in flight, and does not count against pendingLimit: see lazy.h */
};

struct mr_entries {
    struct mr_chunk *first, *last;
    void *tree; /* of chunks, for tsearch */
    size_t count;
};

/* No entry may have that key already. False if memory ran out. */
bool mr_entries_insert(struct mr_entries *entries, const struct mr_entry *entry);

/* The first entry at or after the key, or NULL. Any change invalidates the pointer. */
struct mr_entry *mr_entries_from(const struct mr_entries *entries, struct mr_key key);

struct mr_entry *mr_entries_find(const struct mr_entries *entries, struct mr_key key);

void mr_entries_remove(struct mr_entries *entries, const struct mr_entry *entry);

/* Leaves the entries' payloads alone. */
void mr_entries_free(struct mr_entries *entries);

#endif
