#include "broker/queue/entries.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_ENTRIES = 32,
    FIRST_ENTRIES = 2 /* of the first chunk, until it is full: most queues hold next to nothing */
};

/* Holds the keys from its floor up to the next chunk's. Only a lone chunk is ever empty. */
struct mr_chunk {
    struct mr_key floor; /* first, so that the tree can be searched with a bare key */
    struct mr_chunk *previous, *next;
    unsigned begin, end, capacity;
    struct mr_entry entries[];
};

static int compare_floors(const void *left, const void *right)
{
    const struct mr_key *a = left, *b = right;
    return mr_key_before(*b, *a) - mr_key_before(*a, *b);
}

static int compare_key_to_range(const void *left, const void *right)
{
    const struct mr_key *key = left;
    const struct mr_chunk *chunk = right;
    if (chunk->previous && mr_key_before(*key, chunk->floor))
        return -1;
    return chunk->next && !mr_key_before(*key, chunk->next->floor);
}

static struct mr_chunk *chunk_for(const struct mr_entries *entries, struct mr_key key)
{
    if (compare_key_to_range(&key, entries->first) == 0)
        return entries->first;
    if (compare_key_to_range(&key, entries->last) == 0)
        return entries->last;
    return *(struct mr_chunk **)tfind(&key, &entries->tree, compare_key_to_range);
}

/* The index of the first entry at or after the key. */
static unsigned index_for(const struct mr_chunk *chunk, struct mr_key key)
{
    unsigned low = chunk->begin, high = chunk->end;
    if (low == high || mr_key_before(chunk->entries[high - 1].row.key, key))
        return high;
    if (!mr_key_before(chunk->entries[low].row.key, key))
        return low;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (mr_key_before(chunk->entries[middle].row.key, key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct mr_chunk *add_chunk(struct mr_entries *entries, struct mr_chunk *previous,
                                  struct mr_key floor)
{
    unsigned capacity = previous ? CHUNK_ENTRIES : FIRST_ENTRIES;
    struct mr_chunk *chunk = malloc(sizeof *chunk + capacity * sizeof *chunk->entries);
    if (!chunk)
        return NULL;
    chunk->capacity = capacity;
    chunk->floor = floor;
    if (!tsearch(chunk, &entries->tree, compare_floors)) {
        free(chunk);
        return NULL;
    }
    chunk->begin = chunk->end = 0;
    chunk->previous = previous;
    chunk->next = previous ? previous->next : NULL;
    *(previous ? &previous->next : &entries->first) = chunk;
    *(chunk->next ? &chunk->next->previous : &entries->last) = chunk;
    return chunk;
}

static void remove_chunk(struct mr_entries *entries, struct mr_chunk *chunk)
{
    tdelete(chunk, &entries->tree, compare_floors);
    *(chunk->previous ? &chunk->previous->next : &entries->first) = chunk->next;
    *(chunk->next ? &chunk->next->previous : &entries->last) = chunk->previous;
    free(chunk);
}

/* Appends the entries of `from`, starting at `index`, to `to`. */
static void move_tail(struct mr_chunk *to, struct mr_chunk *from, unsigned index)
{
    memcpy(to->entries + to->end, from->entries + index, (from->end - index) * sizeof *to->entries);
    to->end += from->end - index;
    from->end = index;
}

static void pack(struct mr_chunk *chunk)
{
    chunk->end -= chunk->begin;
    memmove(chunk->entries, chunk->entries + chunk->begin, chunk->end * sizeof *chunk->entries);
    chunk->begin = 0;
}

/* Only a lone chunk is small. NULL, with no change, if memory ran out. */
static struct mr_chunk *resize(struct mr_entries *entries, struct mr_chunk *chunk,
                               unsigned capacity)
{
    struct mr_chunk **in_tree = (struct mr_chunk **)tfind(chunk, &entries->tree, compare_floors);
    chunk = realloc(chunk, sizeof *chunk + capacity * sizeof *chunk->entries);
    if (!chunk)
        return NULL;
    chunk->capacity = capacity;
    *in_tree = entries->first = entries->last = chunk;
    return chunk;
}

/* Returns a chunk with room at its end in which the key belongs, or NULL. */
static struct mr_chunk *make_room(struct mr_entries *entries, struct mr_chunk *chunk,
                                  struct mr_key key)
{
    if (chunk->capacity < CHUNK_ENTRIES)
        return resize(entries, chunk, CHUNK_ENTRIES);
    if (index_for(chunk, key) == CHUNK_ENTRIES && !chunk->next)
        return add_chunk(entries, chunk, key);
    if (chunk->begin > 0) {
        pack(chunk);
        return chunk;
    }
    unsigned half = CHUNK_ENTRIES / 2;
    struct mr_chunk *upper = add_chunk(entries, chunk, chunk->entries[half].row.key);
    if (!upper)
        return NULL;
    move_tail(upper, chunk, half);
    return mr_key_before(key, upper->floor) ? chunk : upper;
}

bool mr_entries_insert(struct mr_entries *entries, const struct mr_entry *entry)
{
    struct mr_key key = entry->row.key;
    struct mr_chunk *chunk =
        entries->first ? chunk_for(entries, key) : add_chunk(entries, NULL, key);
    if (chunk && chunk->end == chunk->capacity)
        chunk = make_room(entries, chunk, key);
    if (!chunk)
        return false;
    if (mr_key_before(key, chunk->floor))
        chunk->floor = key; /* it is the first chunk, so its place in the tree stays right */

    unsigned index = index_for(chunk, key);
    if (index < chunk->end)
        memmove(chunk->entries + index + 1, chunk->entries + index,
                (chunk->end - index) * sizeof *entry);
    chunk->entries[index] = *entry;
    chunk->end++;
    entries->count++;
    return true;
}

struct mr_entry *mr_entries_from(const struct mr_entries *entries, struct mr_key key)
{
    if (entries->count == 0)
        return NULL;
    struct mr_chunk *chunk = chunk_for(entries, key);
    unsigned index = index_for(chunk, key);
    if (index < chunk->end)
        return &chunk->entries[index];
    return chunk->next ? &chunk->next->entries[chunk->next->begin] : NULL;
}

struct mr_entry *mr_entries_find(const struct mr_entries *entries, struct mr_key key)
{
    struct mr_entry *entry = mr_entries_from(entries, key);
    return entry && !mr_key_before(key, entry->row.key) ? entry : NULL;
}

/* Keeps selectors, which pick from the middle, from leaving many nearly empty chunks. */
static void merge_if_sparse(struct mr_chunk *chunk)
{
    struct mr_chunk *previous = chunk->previous;
    if (!previous ||
        previous->end - previous->begin + chunk->end - chunk->begin > CHUNK_ENTRIES / 2)
        return;
    pack(previous);
    move_tail(previous, chunk, chunk->begin);
}

/* Entries mostly leave in order, so the one that is some way behind will soon be read. */
static void prefetch_behind(const struct mr_chunk *chunk, unsigned index)
{
    index += MR_READ_AHEAD;
    if (index >= chunk->end && chunk->next) {
        index += chunk->next->begin - chunk->end;
        chunk = chunk->next;
    }
    if (index < chunk->end)
        mr_payload_prefetch(chunk->entries[index].row.payload);
}

void mr_entries_remove(struct mr_entries *entries, const struct mr_entry *entry)
{
    struct mr_chunk *chunk = chunk_for(entries, entry->row.key);
    unsigned index = (unsigned)(entry - chunk->entries);
    if (index == chunk->begin) {
        chunk->begin++;
    } else {
        chunk->end--;
        memmove(chunk->entries + index, entry + 1, (chunk->end - index) * sizeof *entry);
    }
    entries->count--;
    prefetch_behind(chunk, index);

    merge_if_sparse(chunk);
    if (chunk->begin < chunk->end)
        return;
    if (chunk->previous || chunk->next) {
        remove_chunk(entries, chunk);
        return;
    }
    chunk->begin = chunk->end = 0;
    if (chunk->capacity > FIRST_ENTRIES) /* an idle queue is counted as small */
        resize(entries, chunk, FIRST_ENTRIES);
}

void mr_entries_free(struct mr_entries *entries)
{
    tdestroy(entries->tree, free);
    *entries = (struct mr_entries){0};
}
