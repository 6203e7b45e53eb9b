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
    struct mr_text key;
    void *value; /* NULL: the slot is free */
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

/* The slot that holds the key, or the free one where it would go. The map has slots. */
static inline struct mr_map_slot *probe(const struct mr_map *map, uint64_t hash, struct mr_text key)
{
    for (size_t i = hash;; i++) {
        struct mr_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value || (slot->hash == hash && mr_text_equal(slot->key, key)))
            return slot;
    }
}

static bool resize(struct mr_map *map, size_t capacity)
{
    struct mr_map resized = {calloc(capacity, sizeof *map->slots), map->count, capacity};
    if (!resized.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct mr_map_slot *slot = &map->slots[i];
        if (slot->value)
            *probe(&resized, slot->hash, slot->key) = *slot;
    }
    free(map->slots);
    *map = resized;
    return true;
}

static inline void *get(const struct mr_map *map, uint64_t hash, struct mr_text key)
{
    return map->count ? probe(map, hash, key)->value : NULL;
}

static bool put(struct mr_map *map, uint64_t hash, struct mr_text key, void *value)
{
    if (!get(map, hash, key)) {
        if (map->count >= map->capacity * 3 / 4 &&
            !resize(map, map->capacity ? map->capacity * 2 : LEAST_CAPACITY))
            return false;
        map->count++;
    }
    *probe(map, hash, key) = (struct mr_map_slot){hash, key, value};
    return true;
}

/* Moves back each later entry of the cluster that a probe would no longer reach. */
static void close_gap(struct mr_map *map, size_t gap)
{
    size_t mask = map->capacity - 1;
    for (size_t i = (gap + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        if (((i - map->slots[i].hash) & mask) >= ((i - gap) & mask)) {
            map->slots[gap] = map->slots[i];
            gap = i;
        }
    }
    map->slots[gap].value = NULL;
}

static void *take(struct mr_map *map, uint64_t hash, struct mr_text key)
{
    if (map->count == 0)
        return NULL;
    struct mr_map_slot *slot = probe(map, hash, key);
    void *value = slot->value;
    if (!value)
        return NULL;
    close_gap(map, (size_t)(slot - map->slots));
    map->count--;
    if (map->capacity > LEAST_CAPACITY && map->count < map->capacity / 8)
        resize(map, map->capacity / 2); /* if this fails, the larger table serves */
    return value;
}

void *mr_map_get(const struct mr_map *map, struct mr_text key)
{
    return get(map, mr_hash(key), key);
}

bool mr_map_put(struct mr_map *map, struct mr_text key, void *value)
{
    return put(map, mr_hash(key), key, value);
}

void *mr_map_remove(struct mr_map *map, struct mr_text key)
{
    return take(map, mr_hash(key), key);
}

void *mr_map_next(const struct mr_map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void mr_map_free(struct mr_map *map)
{
    free(map->slots);
    *map = (struct mr_map){0};
}

static struct mr_map table_of(const struct mr_idmap *map)
{
    return (struct mr_map){map->slots, map->count, map->capacity};
}

static struct mr_idmap idmap_of(const struct mr_map *table)
{
    return (struct mr_idmap){table->slots, table->count, table->capacity};
}

void *mr_idmap_get(const struct mr_idmap *map, uint64_t key)
{
    struct mr_map table = table_of(map);
    return get(&table, hash_number(key), MR_TEXT(""));
}

bool mr_idmap_put(struct mr_idmap *map, uint64_t key, void *value)
{
    struct mr_map table = table_of(map);
    bool stored = put(&table, hash_number(key), MR_TEXT(""), value);
    *map = idmap_of(&table);
    return stored;
}

void *mr_idmap_remove(struct mr_idmap *map, uint64_t key)
{
    struct mr_map table = table_of(map);
    void *value = take(&table, hash_number(key), MR_TEXT(""));
    *map = idmap_of(&table);
    return value;
}

void *mr_idmap_next(const struct mr_idmap *map, size_t *cursor)
{
    struct mr_map table = table_of(map);
    return mr_map_next(&table, cursor);
}

void mr_idmap_free(struct mr_idmap *map)
{
    free(map->slots);
    *map = (struct mr_idmap){0};
}
