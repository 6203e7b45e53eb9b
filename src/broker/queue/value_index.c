#include "broker/queue/value_index.h"

#include <stdlib.h>

#include "broker/queue/markers.h"
#include "broker/queue/parking.h"

enum {
    MOST_INDEXES = 4, /* of one queue */
    NO_VALUE = -1
};

/* Guarded by the queue's lock. */
struct mr_value_index {
    struct mr_value_index *next;
    struct mr_entries markers;
    struct mr_key end; /* each resident message before this is marked, if it has the property */
    size_t name_size;
    char name[];
};

static struct mr_text name_of(const struct mr_value_index *index)
{
    return (struct mr_text){index->name, index->name_size};
}

/* Strings that share a number only cost their consumers a test. */
static int64_t number_of(struct mr_text text)
{
    return text.data ? (int64_t)(mr_hash(text) % MR_MOST_MARKER_NUMBER) : NO_VALUE;
}

static int64_t number_in(const struct mr_value_index *index, const struct mr_entry *entry)
{
    return number_of(mr_selector_string_in(entry->row.payload, name_of(index)));
}

/* NULL if the queue has no room for another. */
static struct mr_value_index *open_index_locked(struct mr_destination *queue, struct mr_text name)
{
    int count = 0;
    for (struct mr_value_index *index = queue->value_indexes; index; index = index->next, count++)
        if (mr_text_equal(name_of(index), name))
            return index;
    struct mr_value_index *index = count < MOST_INDEXES ? malloc(sizeof *index + name.size) : NULL;
    if (!index)
        return NULL;
    *index = (struct mr_value_index){.next = queue->value_indexes, .name_size = name.size};
    memcpy(index->name, name.data, name.size);
    queue->shared->memory.used += sizeof *index + name.size;
    return queue->value_indexes = index;
}

void mr_value_index_end_locked(struct mr_destination *queue)
{
    for (struct mr_value_index *index; (index = queue->value_indexes);) {
        queue->value_indexes = index->next;
        mr_markers_free(&index->markers, &queue->shared->memory);
        mr_memory_refund(&queue->shared->memory, sizeof *index + index->name_size);
        free(index);
    }
}

/* Without memory, this drops the indexes and returns false. */
static bool mark_locked(struct mr_destination *queue, struct mr_value_index *index, int64_t number,
                        struct mr_key key)
{
    if (number == NO_VALUE || mr_markers_add(&index->markers, &queue->shared->memory, number, key))
        return true;
    mr_value_index_end_locked(queue);
    return false;
}

struct mr_key mr_value_index_next_locked(const struct mr_binding *binding, int *budget)
{
    struct mr_destination *queue = binding->destination;
    struct mr_key cursor = binding->cursor;
    struct mr_demanded demand = mr_parking_demand_locked(binding);
    struct mr_value_index *index = demand.name.data ? open_index_locked(queue, demand.name) : NULL;
    if (!index)
        return cursor;
    int64_t wanted = number_of(demand.text);
    struct mr_key found = mr_markers_from(&index->markers, wanted, cursor);
    if (mr_key_before(found, MR_LAST_KEY))
        return found;

    /* The last sixteenth of the broker's memory is not spent on a search. */
    const struct mr_memory *memory = &queue->shared->memory;
    for (; *budget > 0 && memory->used < memory->limit - memory->limit / 16; --*budget) {
        const struct mr_entry *entry = mr_entries_from(&queue->ready.resident, index->end);
        if (!entry)
            break;
        int64_t number = number_in(index, entry);
        if (!mark_locked(queue, index, number, entry->row.key))
            return cursor;
        index->end = mr_key_next(entry->row.key);
        if (number == wanted && !mr_key_before(entry->row.key, cursor))
            return entry->row.key;
    }
    return mr_key_last(cursor, index->end);
}

void mr_value_index_add_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    for (struct mr_value_index *index = queue->value_indexes; index; index = index->next)
        if (mr_key_before(entry->row.key, index->end) &&
            !mark_locked(queue, index, number_in(index, entry), entry->row.key))
            return;
}

void mr_value_index_remove_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    if (queue->ready.resident.count <= 1) {
        mr_value_index_end_locked(queue);
        return;
    }
    for (struct mr_value_index *index = queue->value_indexes; index; index = index->next) {
        int64_t number =
            mr_key_before(entry->row.key, index->end) ? number_in(index, entry) : NO_VALUE;
        if (number != NO_VALUE)
            mr_markers_remove(&index->markers, &queue->shared->memory, number, entry->row.key);
    }
}
