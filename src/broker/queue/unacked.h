/*
 * A subscription's unsettled deliveries, in tag order. Settling leaves a gap rather than moving
 * anything, and gaps are closed when the array would otherwise grow. Zero is an empty list.
 */
#ifndef MR_BROKER_QUEUE_UNACKED_H
#define MR_BROKER_QUEUE_UNACKED_H

#include "broker/journal/overhead.h"
#include "broker/queue/entries.h"

enum {
    MR_UNACKED_SPARE = 2 /* items that stay after shrinking */
};

/* An entry that is out of its backlog, and that its destination counts as in flight. */
struct mr_unacked {
    struct mr_entry entry;
    struct mr_destination *destination; /* NULL for what a browser was shown */
    uint64_t tag;
    int64_t delivered_at;
    int64_t deadline; /* of its lock, or MR_NEVER */
    bool received;    /* it does not count against the prefetch */
    bool extended;    /* its deadline may be out of tag order */
    bool gone;        /* a gap */
};

struct mr_unacked_list {
    struct mr_unacked *items;
    size_t begin, end, capacity;
    size_t count;   /* without gaps */
    size_t held;    /* deliveries that are not `received` */
    size_t kept;    /* bytes of the array that are counted as kept for reuse */
    size_t charged; /* for the rest of the array: see mr_unacked_charge */
};

/* Makes room for that many calls of mr_unacked_append. */
bool mr_unacked_grow(struct mr_unacked_list *list, size_t extra);

static inline bool mr_unacked_has_room(struct mr_unacked_list *list, size_t extra)
{
    if (list->count == 0)
        list->begin = list->end = 0;
    return list->capacity - list->end >= extra;
}

static inline bool mr_unacked_reserve(struct mr_unacked_list *list, size_t extra)
{
    return mr_unacked_has_room(list, extra) || mr_unacked_grow(list, extra);
}

/* Whether mr_unacked_grow would need a larger array for one more. */
static inline bool mr_unacked_is_crowded(const struct mr_unacked_list *list)
{
    return list->capacity <= 2 * list->count;
}

/* Counts the array, and the records that protocols keep of its deliveries, after it has grown. */
void mr_unacked_charge(struct mr_unacked_list *list, struct mr_memory *memory);

/* The caller fills in a tag above all the others, and the rest. */
static inline struct mr_unacked *mr_unacked_append(struct mr_unacked_list *list)
{
    list->count++;
    list->held++;
    return &list->items[list->end++];
}

/* Puts back deliveries that were removed, as `received`. */
bool mr_unacked_restore(struct mr_unacked_list *list, const struct mr_unacked *items, size_t count);

/* The first delivery with that tag or higher, or NULL. Pointers last until a reserve, restore or
 * trim. */
struct mr_unacked *mr_unacked_from(const struct mr_unacked_list *list, uint64_t tag);

/* The delivery after `unacked`, which itself may have been removed since, or NULL. */
struct mr_unacked *mr_unacked_next(const struct mr_unacked_list *list, struct mr_unacked *unacked);

/* Whether every tag from `first` to `last` is there. */
bool mr_unacked_holds(const struct mr_unacked_list *list, uint64_t first, uint64_t last);

/* Moves up to `most` items with tags from `first` to `last` into `taken`, and returns how many. */
size_t mr_unacked_take(struct mr_unacked_list *list, uint64_t first, uint64_t last,
                       struct mr_unacked *taken, size_t most);

void mr_unacked_receive(struct mr_unacked_list *list, struct mr_unacked *unacked);
void mr_unacked_remove(struct mr_unacked_list *list, struct mr_unacked *unacked);

/* The account knows only the deliveries, so an array that outlasts them is counted or shrinks. */
static inline bool mr_unacked_needs_trim(const struct mr_unacked_list *list)
{
    return list->capacity * sizeof *list->items != list->kept &&
           list->capacity / 4 >= 2 * list->count + MR_UNACKED_SPARE;
}

void mr_unacked_trim(struct mr_unacked_list *list, struct mr_memory *memory);
void mr_unacked_free(struct mr_unacked_list *list, struct mr_memory *memory);

#endif
