/*
 * Hash maps to non-NULL pointers, by text or by number. Zero is an empty map, which holds no
 * memory. Text is hashed with a random key, so clients cannot choose names that collide.
 */
#ifndef MR_BASE_MAP_H
#define MR_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

struct mr_map {
    struct mr_map_slot *slots;
    size_t count, capacity;
};

uint64_t mr_hash(struct mr_text text);

/* A random number, for a name that no other process or host will choose. */
uint64_t mr_unique_number(void);

void *mr_map_get(const struct mr_map *map, struct mr_text key);
/* Adds or replaces. The key's bytes are borrowed: usually they are part of the value. */
bool mr_map_put(struct mr_map *map, struct mr_text key, void *value);
/* Returns the value that was there, or NULL. */
void *mr_map_remove(struct mr_map *map, struct mr_text key);
/* Start with *cursor at 0; NULL ends the walk. The map must not change meanwhile. */
void *mr_map_next(const struct mr_map *map, size_t *cursor);
/* Some value, or NULL if there is none. One cursor serves to empty a map in linear time. */
void *mr_map_any(const struct mr_map *map, size_t *cursor);
void mr_map_free(struct mr_map *map);

struct mr_idmap {
    struct mr_map_slot *slots;
    size_t count, capacity;
};

void *mr_idmap_get(const struct mr_idmap *map, uint64_t key);
bool mr_idmap_put(struct mr_idmap *map, uint64_t key, void *value);
void *mr_idmap_remove(struct mr_idmap *map, uint64_t key);
void *mr_idmap_next(const struct mr_idmap *map, size_t *cursor);
void *mr_idmap_any(const struct mr_idmap *map, size_t *cursor);
void mr_idmap_free(struct mr_idmap *map);

#endif
