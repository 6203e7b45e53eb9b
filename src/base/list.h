/* A circular list whose nodes live inside their items, so linking never allocates. */
#ifndef MR_BASE_LIST_H
#define MR_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Both a list's head and an item's node. A node that is in no list is an empty list. */
struct mr_list {
    struct mr_list *next, *previous;
};

#define mr_container_of(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Declares `item` and visits each in turn. The body may remove the current one. */
#define mr_list_each(item, list, type, member)                                                     \
    for (type *item = mr_list_item((list), (list)->next, offsetof(type, member)), *item##_next;    \
         (item) &&                                                                                 \
         (item##_next = mr_list_item((list), (item)->member.next, offsetof(type, member)), true);  \
         (item) = item##_next)

/* The first item, or NULL. */
#define mr_list_first(list, type, member)                                                          \
    ((type *)mr_list_item((list), (list)->next, offsetof(type, member)))

static inline void *mr_list_item(const struct mr_list *list, struct mr_list *node, size_t offset)
{
    if (node == list)
        return NULL;
    char *item = (char *)node - offset;
    if (!item)
        __builtin_unreachable(); /* which the static analyser cannot work out */
    return item;
}

static inline void mr_list_init(struct mr_list *list)
{
    list->next = list->previous = list;
}

static inline bool mr_list_is_empty(const struct mr_list *list)
{
    return list->next == list;
}

static inline void mr_list_insert_after(struct mr_list *place, struct mr_list *node)
{
    node->previous = place;
    node->next = place->next;
    place->next->previous = node;
    place->next = node;
}

static inline void mr_list_append(struct mr_list *list, struct mr_list *node)
{
    mr_list_insert_after(list->previous, node);
}

/* Harmless on a node that is in no list. */
static inline void mr_list_remove(struct mr_list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    mr_list_init(node);
}

/* Moves all of `from` to the end of `to`. */
static inline void mr_list_take_all(struct mr_list *to, struct mr_list *from)
{
    if (mr_list_is_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    mr_list_init(from);
}

#endif
