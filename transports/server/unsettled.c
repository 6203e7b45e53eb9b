/*
 * An array in tag order that is also a chained hash table. An id is kept only as its keyed 64-bit
 * hash, so adding allocates nothing, and no client can aim at a collision. Links are positions
 * plus one, so that 0 ends a chain.
 */
#include "server/unsettled.h"

#include <stdlib.h>

#include "base/map.h"

#define OPEN    ((uint64_t)0)
#define SETTLED UINT64_MAX

enum {
    FIRST_CAPACITY = 16
};

struct mr_unsettled_entry {
    uint64_t hash, tag;
    int64_t stamp;
    uint64_t state;  /* OPEN, SETTLED, or the transaction that holds it */
    uint32_t older;  /* the next in this entry's chain */
    uint32_t bucket; /* the head of the chain of hashes that lead to this position */
};

static uint32_t *bucket_of(const struct mr_unsettled *record, uint64_t hash)
{
    return &record->entries[hash & (record->capacity - 1)].bucket;
}

static void push(struct mr_unsettled *record, uint64_t hash, uint64_t tag, uint64_t state)
{
    struct mr_unsettled_entry *entry = &record->entries[record->size++];
    uint32_t *bucket = bucket_of(record, hash);
    entry->hash = hash;
    entry->tag = tag;
    entry->state = state;
    entry->older = *bucket;
    *bucket = record->size;
}

/* Moves what is unsettled to an array that it fills by half at most. */
static bool compact(struct mr_unsettled *record)
{
    struct mr_unsettled next = {
        .capacity = FIRST_CAPACITY, .open = record->open, .held = record->held};
    while (next.capacity / 2 < record->open + record->held) {
        if (next.capacity > UINT32_MAX / 2)
            return false;
        next.capacity *= 2;
    }
    next.entries = calloc(next.capacity, sizeof *next.entries);
    if (!next.entries)
        return false;

    for (uint32_t i = 0; i < record->size; i++) {
        const struct mr_unsettled_entry *entry = &record->entries[i];
        if (entry->state != SETTLED) {
            push(&next, entry->hash, entry->tag, entry->state);
            mr_unsettled_stamp(&next, entry->stamp);
        }
    }
    free(record->entries);
    *record = next;
    return true;
}

bool mr_unsettled_add(struct mr_unsettled *record, struct mr_text id, uint64_t tag)
{
    if (record->size == record->capacity && !compact(record))
        return false;
    push(record, mr_hash(id), tag, OPEN);
    record->open++;
    return true;
}

void mr_unsettled_stamp(struct mr_unsettled *record, int64_t stamp)
{
    record->entries[record->size - 1].stamp = stamp;
}

uint64_t mr_unsettled_last_stamped(const struct mr_unsettled *record, int64_t stamp)
{
    uint32_t low = 0, high = record->size;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (record->entries[middle].stamp <= stamp)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? record->entries[low - 1].tag : 0;
}

uint64_t mr_unsettled_find(const struct mr_unsettled *record, struct mr_text id)
{
    if (!record->open)
        return 0;
    uint64_t hash = mr_hash(id), tag = 0;
    for (uint32_t link = *bucket_of(record, hash); link; link = record->entries[link - 1].older) {
        const struct mr_unsettled_entry *entry = &record->entries[link - 1];
        if (entry->hash == hash && entry->state == OPEN)
            tag = entry->tag;
    }
    return tag;
}

uint64_t mr_unsettled_oldest(struct mr_unsettled *record)
{
    if (!record->open)
        return 0;
    while (record->entries[record->first_open].state != OPEN)
        record->first_open++;
    return record->entries[record->first_open].tag;
}

bool mr_unsettled_is_oldest(struct mr_unsettled *record, struct mr_text id, int64_t stamp)
{
    return mr_unsettled_oldest(record) && record->entries[record->first_open].stamp == stamp &&
           record->entries[record->first_open].hash == mr_hash(id);
}

/* The first position that may hold an open delivery with this tag or a later one. */
static uint32_t seek(struct mr_unsettled *record, uint64_t tag)
{
    if (tag <= mr_unsettled_oldest(record))
        return record->first_open;
    uint32_t low = record->first_open, high = record->size;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (record->entries[middle].tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t mr_unsettled_count(struct mr_unsettled *record, uint64_t first, uint64_t last)
{
    uint32_t count = 0;
    for (uint32_t i = seek(record, first); i < record->size && record->entries[i].tag <= last; i++)
        count += record->entries[i].state == OPEN;
    return count;
}

void mr_unsettled_settle(struct mr_unsettled *record, uint64_t first, uint64_t last,
                         uint64_t transaction)
{
    for (uint32_t i = seek(record, first); i < record->size && record->entries[i].tag <= last;
         i++) {
        struct mr_unsettled_entry *entry = &record->entries[i];
        if (entry->state != OPEN)
            continue;
        record->open--;
        entry->state = transaction ? transaction : SETTLED;
        if (transaction && (record->held++ == 0 || i < record->first_held))
            record->first_held = i;
    }
}

void mr_unsettled_end_transaction(struct mr_unsettled *record, uint64_t transaction, bool committed)
{
    for (uint32_t i = record->first_held, unseen = record->held; unseen; i++) {
        struct mr_unsettled_entry *entry = &record->entries[i];
        if (entry->state == OPEN || entry->state == SETTLED)
            continue;
        unseen--;
        if (entry->state != transaction)
            continue;
        record->held--;
        entry->state = committed ? SETTLED : OPEN;
        if (!committed) {
            record->open++;
            if (i < record->first_open)
                record->first_open = i;
        }
    }
}

void mr_unsettled_free(struct mr_unsettled *record)
{
    free(record->entries);
    *record = (struct mr_unsettled){0};
}
