#include "broker/queue/unacked.h"

#include <stdlib.h>

enum {
    KEPT_ITEMS = 1 << 16, /* enough for any usual prefetch, so that its array is made only once */
    ITEM_COST = 128
};

static void close_gaps(struct mr_unacked_list *list)
{
    size_t kept = 0;
    for (size_t i = list->begin; i < list->end; i++)
        if (!list->items[i].gone)
            list->items[kept++] = list->items[i];
    list->begin = 0;
    list->end = kept;
}

bool mr_unacked_grow(struct mr_unacked_list *list, size_t extra)
{
    close_gaps(list);

    /* With half of the array free, closing the gaps costs a constant for each append. */
    size_t wanted = 2 * list->count + extra;
    if (list->capacity >= wanted)
        return true;
    struct mr_unacked *items = reallocarray(list->items, wanted, sizeof *items);
    if (!items)
        return false;
    list->items = items;
    list->capacity = wanted;
    return true;
}

void mr_unacked_charge(struct mr_unacked_list *list, struct mr_memory *memory)
{
    size_t free_items = MR_UNACKED_SPARE + list->kept / sizeof *list->items, before = list->charged;
    list->charged = list->capacity > free_items ? (list->capacity - free_items) * ITEM_COST : 0;
    if (list->charged != before)
        mr_memory_resize_deliveries(memory, before, list->charged);
}

static void shrink(struct mr_unacked_list *list)
{
    size_t wanted = 2 * list->count + MR_UNACKED_SPARE;
    close_gaps(list);
    struct mr_unacked *items = reallocarray(list->items, wanted, sizeof *items);
    if (!items)
        return;
    list->items = items;
    list->capacity = wanted;
}

void mr_unacked_trim(struct mr_unacked_list *list, struct mr_memory *memory)
{
    size_t size = list->capacity * sizeof *list->items;
    if (list->capacity <= KEPT_ITEMS && mr_memory_keep_buffer(memory, list->kept, size)) {
        list->kept = size;
    } else {
        if (list->kept > 0)
            mr_memory_resize_buffers(memory, list->kept, 0);
        list->kept = 0;
        shrink(list);
    }
    if (list->charged > 0)
        mr_unacked_charge(list, memory);
}

static int compare_tags(const void *left, const void *right)
{
    const struct mr_unacked *a = left, *b = right;
    return (a->tag > b->tag) - (a->tag < b->tag);
}

bool mr_unacked_restore(struct mr_unacked_list *list, const struct mr_unacked *items, size_t count)
{
    close_gaps(list);
    if (!mr_unacked_reserve(list, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        list->items[list->end] = items[i];
        list->items[list->end++].received = true;
    }
    list->count += count;
    qsort(list->items, list->end, sizeof *items, compare_tags);
    return true;
}

static struct mr_unacked *skip_gaps(const struct mr_unacked_list *list, size_t index)
{
    while (index < list->end && list->items[index].gone)
        index++;
    return index < list->end ? &list->items[index] : NULL;
}

struct mr_unacked *mr_unacked_from(const struct mr_unacked_list *list, uint64_t tag)
{
    if (list->count == 0)
        return NULL;
    size_t low = list->begin, high = list->end;
    if (list->items[low].tag >= tag)
        return &list->items[low];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->items[middle].tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    return skip_gaps(list, low);
}

struct mr_unacked *mr_unacked_next(const struct mr_unacked_list *list, struct mr_unacked *unacked)
{
    return skip_gaps(list, (size_t)(unacked - list->items) + 1);
}

void mr_unacked_receive(struct mr_unacked_list *list, struct mr_unacked *unacked)
{
    list->held -= !unacked->received;
    unacked->received = true;
}

static void drop_leading_gaps(struct mr_unacked_list *list)
{
    size_t begin = list->count > 0 ? list->begin : list->end;
    while (begin < list->end && list->items[begin].gone)
        begin++;
    list->begin = begin;
}

void mr_unacked_remove(struct mr_unacked_list *list, struct mr_unacked *unacked)
{
    list->held -= !unacked->received;
    list->count--;
    unacked->gone = true;
    drop_leading_gaps(list);
}

bool mr_unacked_holds(const struct mr_unacked_list *list, uint64_t first, uint64_t last)
{
    const struct mr_unacked *unacked = mr_unacked_from(list, first);
    if (!unacked || last - first >= (size_t)(list->items + list->end - unacked))
        return false;
    for (uint64_t i = 0; i <= last - first; i++)
        if (unacked[i].gone || unacked[i].tag != first + i)
            return false;
    return true;
}

size_t mr_unacked_take(struct mr_unacked_list *list, uint64_t first, uint64_t last,
                       struct mr_unacked *taken, size_t most)
{
    struct mr_unacked *unacked = mr_unacked_from(list, first);
    if (!unacked)
        return 0;
    size_t count = 0, received = 0;
    for (const struct mr_unacked *end = list->items + list->end;
         unacked < end && unacked->tag <= last && count < most; unacked++) {
        if (unacked->gone)
            continue;
        taken[count++] = *unacked;
        received += unacked->received;
        unacked->gone = true;
    }
    list->count -= count;
    list->held -= count - received;
    drop_leading_gaps(list);
    return count;
}

void mr_unacked_free(struct mr_unacked_list *list, struct mr_memory *memory)
{
    if (list->kept > 0)
        mr_memory_resize_buffers(memory, list->kept, 0);
    if (list->charged > 0)
        mr_memory_resize_deliveries(memory, list->charged, 0);
    free(list->items);
    *list = (struct mr_unacked_list){0};
}
