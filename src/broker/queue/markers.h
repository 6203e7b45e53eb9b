/*
 * Message keys that are filed under numbers, for a queue's indexes. They lie in one set of entries,
 * by number and then by key, and count against the broker's memoryLimit.
 */
#ifndef MR_BROKER_QUEUE_MARKERS_H
#define MR_BROKER_QUEUE_MARKERS_H

#include "broker/journal/overhead.h"
#include "broker/queue/entries.h"

#define MR_MOST_MARKER_NUMBER (INT64_MAX / MR_FIRST_DUE_RANK - 1)

/* The key is a ready message's, and is not under that number yet. False if memory ran out. */
bool mr_markers_add(struct mr_entries *markers, struct mr_memory *memory, int64_t number,
                    struct mr_key key);

/* False if there is no such marker. */
bool mr_markers_remove(struct mr_entries *markers, struct mr_memory *memory, int64_t number,
                       struct mr_key key);

/* The number's first key at or after that one, or MR_LAST_KEY. */
struct mr_key mr_markers_from(const struct mr_entries *markers, int64_t number, struct mr_key key);

void mr_markers_free(struct mr_entries *markers, struct mr_memory *memory);

#endif
