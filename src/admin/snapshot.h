/*
 * The items of a report, packed. As Jansson's objects they would take more memory than the things
 * that they describe, so each is packed as it is made, and unpacked only while it is read. One
 * thread has a snapshot at a time.
 */
#ifndef MR_ADMIN_SNAPSHOT_H
#define MR_ADMIN_SNAPSHOT_H

#include "base/json.h"
#include "base/map.h"

enum {
    MR_SNAPSHOT_MOST_PARTS = 9
};

/* A part that is no list has one item. */
struct mr_snapshot_part {
    const char *name;
    bool is_list;
    struct mr_buffer items; /* of size_t: where each starts in `values`. A reader may reorder it */
};

/* Zero is empty. */
struct mr_snapshot {
    struct mr_snapshot_part parts[MR_SNAPSHOT_MOST_PARTS];
    size_t part_count;
    struct mr_buffer values;
    struct mr_buffer strings; /* each once, however many items have it */
    struct mr_idmap known;    /* those strings by hash, until the snapshot is sealed */
    struct mr_buffer keys;    /* of the object that is being packed */
    bool failed;              /* for want of memory */
    bool is_paged;            /* then the reply has these two as well */
    size_t total, matched;
};

/* A field for comparing. The text is the snapshot's, or NULL; true is 1, and any other value 0. */
struct mr_snapshot_cell {
    const char *text;
    double number;
};

/* Starts the part that the next items belong to. The name is borrowed. */
void mr_snapshot_begin(struct mr_snapshot *snapshot, const char *name, bool is_list);

/* Takes an object, whose strings hold no NUL, or NULL for want of memory. */
void mr_snapshot_add(struct mr_snapshot *snapshot, json_t *item);

/* Ends the adding, and fails if any of it did. */
mr_status mr_snapshot_seal(struct mr_snapshot *snapshot);

/* Leaves it empty. */
void mr_snapshot_free(struct mr_snapshot *snapshot);

/* The memory that a sealed one takes. */
size_t mr_snapshot_size(const struct mr_snapshot *snapshot);

/* It must have a part of that name. */
struct mr_snapshot_part *mr_snapshot_part(struct mr_snapshot *snapshot, const char *name);

static inline size_t mr_snapshot_count(const struct mr_snapshot_part *part)
{
    return mr_buffer_count(&part->items, size_t);
}

static inline size_t *mr_snapshot_items(const struct mr_snapshot_part *part)
{
    return mr_buffer_items(&part->items, size_t);
}

/* The item with only the `keys`, which end with NULL, or else whole. NULL if memory ran out. */
json_t *mr_snapshot_unpack(const struct mr_snapshot *snapshot, size_t item,
                           const char *const *keys);

struct mr_snapshot_cell mr_snapshot_cell(const struct mr_snapshot *snapshot, size_t item,
                                         const char *key);

/* Leaves in the part only the items that pass the test. */
mr_status mr_snapshot_keep(const struct mr_snapshot *snapshot, struct mr_snapshot_part *part,
                           bool (*test)(json_t *item, const void *context), const void *context);

/* All of it as one object, or NULL if memory ran out. */
json_t *mr_snapshot_unpack_all(const struct mr_snapshot *snapshot);

#endif
