/*
 * Open addressing with linear probing. Removal closes the gap, so there are no tombstones and a
 * map that churns stays fast. A map by number is the same table: its hash is one-to-one, so the
 * hash alone is the key.
 */
#include "base/map.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"

enum {
    LEAST_CAPACITY = 2 /* a connection has several maps, and most hold one entry */
};

struct mr_map_slot {
    uint64_t hash;
    void *value; /* NULL: the slot is free */
};

/* A map by text keeps its keys behind its slots, in the same order. */
struct table {
    struct mr_map_slot *slots;
    size_t count, capacity;
    bool has_keys;
};

static uint64_t secret[3]; /* fixed after choose_secret: two words for text, one for numbers */
static pthread_once_t secret_chosen = PTHREAD_ONCE_INIT;

static void choose_secret(void)
{
    if (getentropy(secret, sizeof secret) != 0)
        mr_log(MR_LOG_WARNING, "the system gives no random bytes, so hashes are predictable");
}

uint64_t mr_unique_number(void)
{
    uint64_t number;
    if (getentropy(&number, sizeof number) == 0)
        return number;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 40;
}

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3. */
uint64_t mr_hash(struct mr_text text)
{
    pthread_once(&secret_chosen, choose_secret);
    uint64_t v[4] = {secret[0] ^ 0x736f6d6570736575, secret[1] ^ 0x646f72616e646f6d,
                     secret[0] ^ 0x6c7967656e657261, secret[1] ^ 0x7465646279746573};
    uint64_t last = (uint64_t)text.size << 56;
    for (uint64_t word; text.size >= sizeof word; text = mr_text_after(text, sizeof word)) {
        memcpy(&word, text.data, sizeof word);
        sip_absorb(v, word);
    }
    for (size_t i = 0; i < text.size; i++)
        last |= (uint64_t)(unsigned char)text.data[i] << (8 * i);
    sip_absorb(v, last);

    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* Each step can be undone, so no two numbers share a hash. */
static uint64_t hash_number(uint64_t number)
{
    pthread_once(&secret_chosen, choose_secret);
    number ^= secret[2];
    number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
    number = (number ^ number >> 27) * 0x94d049bb133111eb;
    return number ^ number >> 31;
}

static inline struct mr_text *keys_of(const struct table *table)
{
    return (struct mr_text *)(table->slots + table->capacity);
}

static inline struct mr_text key_at(const struct table *table, size_t index)
{
    return table->has_keys ? keys_of(table)[index] : MR_TEXT("");
}

static inline void fill(struct table *table, size_t index, struct mr_map_slot slot,
                        struct mr_text key)
{
    table->slots[index] = slot;
    if (table->has_keys)
        keys_of(table)[index] = key;
}

/* The slot that holds the key, or the free one where it would go. The table has slots. */
static inline size_t probe(const struct table *table, uint64_t hash, struct mr_text key)
{
    size_t mask = table->capacity - 1;
    for (size_t i = hash & mask;; i = (i + 1) & mask) {
        const struct mr_map_slot *slot = &table->slots[i];
        if (!slot->value || (slot->hash == hash && mr_text_equal(key_at(table, i), key)))
            return i;
    }
}

static bool resize(struct table *table, size_t capacity)
{
    size_t size = sizeof *table->slots + (table->has_keys ? sizeof(struct mr_text) : 0);
    struct table resized = {calloc(capacity, size), table->count, capacity, table->has_keys};
    if (!resized.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        struct mr_map_slot slot = table->slots[i];
        if (slot.value)
            fill(&resized, probe(&resized, slot.hash, key_at(table, i)), slot, key_at(table, i));
    }
    free(table->slots);
    *table = resized;
    return true;
}

static inline void *get(const struct table *table, uint64_t hash, struct mr_text key)
{
    return table->count ? table->slots[probe(table, hash, key)].value : NULL;
}

static bool put(struct table *table, uint64_t hash, struct mr_text key, void *value)
{
    if (!get(table, hash, key)) {
        if (table->count >= table->capacity * 3 / 4 &&
            !resize(table, table->capacity ? table->capacity * 2 : LEAST_CAPACITY))
            return false;
        table->count++;
    }
    fill(table, probe(table, hash, key), (struct mr_map_slot){hash, value}, key);
    return true;
}

/* Moves back each later entry of the cluster that a probe would no longer reach. */
static void close_gap(struct table *table, size_t gap)
{
    size_t mask = table->capacity - 1;
    for (size_t i = (gap + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
        if (((i - table->slots[i].hash) & mask) >= ((i - gap) & mask)) {
            fill(table, gap, table->slots[i], key_at(table, i));
            gap = i;
        }
    }
    table->slots[gap].value = NULL;
}

static void *take(struct table *table, uint64_t hash, struct mr_text key)
{
    if (table->count == 0)
        return NULL;
    size_t index = probe(table, hash, key);
    void *value = table->slots[index].value;
    if (!value)
        return NULL;
    close_gap(table, index);
    table->count--;
    if (table->capacity > LEAST_CAPACITY && table->count < table->capacity / 8)
        resize(table, table->capacity / 2); /* if this fails, the larger table serves */
    return value;
}

static void *next(const struct table *table, size_t *cursor)
{
    while (*cursor < table->capacity) {
        void *value = table->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

static void *any(const struct table *table, size_t *cursor)
{
    void *value = next(table, cursor);
    if (value)
        return value;
    *cursor = 0;
    return next(table, cursor);
}

static struct table table_by_text(const struct mr_map *map)
{
    return (struct table){map->slots, map->count, map->capacity, .has_keys = true};
}

void *mr_map_get(const struct mr_map *map, struct mr_text key)
{
    struct table table = table_by_text(map);
    return get(&table, mr_hash(key), key);
}

bool mr_map_put(struct mr_map *map, struct mr_text key, void *value)
{
    struct table table = table_by_text(map);
    bool stored = put(&table, mr_hash(key), key, value);
    *map = (struct mr_map){table.slots, table.count, table.capacity};
    return stored;
}

void *mr_map_remove(struct mr_map *map, struct mr_text key)
{
    struct table table = table_by_text(map);
    void *value = take(&table, mr_hash(key), key);
    *map = (struct mr_map){table.slots, table.count, table.capacity};
    return value;
}

void *mr_map_next(const struct mr_map *map, size_t *cursor)
{
    struct table table = table_by_text(map);
    return next(&table, cursor);
}

void *mr_map_any(const struct mr_map *map, size_t *cursor)
{
    struct table table = table_by_text(map);
    return any(&table, cursor);
}

void mr_map_free(struct mr_map *map)
{
    free(map->slots);
    *map = (struct mr_map){0};
}

static struct table table_by_number(const struct mr_idmap *map)
{
    return (struct table){map->slots, map->count, map->capacity, .has_keys = false};
}

void *mr_idmap_get(const struct mr_idmap *map, uint64_t key)
{
    struct table table = table_by_number(map);
    return get(&table, hash_number(key), MR_TEXT(""));
}

bool mr_idmap_put(struct mr_idmap *map, uint64_t key, void *value)
{
    struct table table = table_by_number(map);
    bool stored = put(&table, hash_number(key), MR_TEXT(""), value);
    *map = (struct mr_idmap){table.slots, table.count, table.capacity};
    return stored;
}

void *mr_idmap_remove(struct mr_idmap *map, uint64_t key)
{
    struct table table = table_by_number(map);
    void *value = take(&table, hash_number(key), MR_TEXT(""));
    *map = (struct mr_idmap){table.slots, table.count, table.capacity};
    return value;
}

void *mr_idmap_next(const struct mr_idmap *map, size_t *cursor)
{
    struct table table = table_by_number(map);
    return next(&table, cursor);
}

void *mr_idmap_any(const struct mr_idmap *map, size_t *cursor)
{
    struct table table = table_by_number(map);
    return any(&table, cursor);
}

void mr_idmap_free(struct mr_idmap *map)
{
    free(map->slots);
    *map = (struct mr_idmap){0};
}
