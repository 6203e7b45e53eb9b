/*
 * Finds, among many selectors, those that a message may match. A selector is indexed if it demands
 * that a property or a header of free text equal a string, alone or under AND. Any other is a
 * candidate for every message. Not thread-safe, even to search.
 */
#ifndef MR_MESSAGE_SELECTOR_INDEX_H
#define MR_MESSAGE_SELECTOR_INDEX_H

#include "base/list.h"
#include "base/map.h"
#include "message/selector.h"

/* The items whose selectors make the same demand. */
struct mr_selector_class {
    struct mr_list items;

    /* Set by a search. No payload outside the range can match. */
    struct mr_selector_class *next_found;
    size_t first, end;
};

struct mr_selector_index {
    struct mr_map properties;
    struct mr_selector_class rest;
    uint64_t searches;
};

/* Lives inside what is indexed. */
struct mr_selector_item {
    struct mr_list node;
    struct mr_selector_value *value; /* NULL among the rest */
};

/* A selector is true only where `name` is the string `text`. */
struct mr_demanded {
    struct mr_text name, text;
};

/* Of the selector's demands, the one that fewest items make. Its name is absent if it has none. */
struct mr_demanded mr_selector_index_choose(const struct mr_selector_index *index,
                                            const struct mr_selector *selector);

/* The demand that an item is indexed by. It must not be among the rest. */
struct mr_demanded mr_selector_item_demand(const struct mr_selector_item *item);

/* The string that the message has under such a name; absent if it has none. */
struct mr_text mr_selector_string_in(const struct mr_payload *payload, struct mr_text name);

/* An empty index holds no memory. */
void mr_selector_index_init(struct mr_selector_index *index);

/* `selector` may be NULL. False if memory ran out. */
bool mr_selector_index_add(struct mr_selector_index *index, const struct mr_selector *selector,
                           struct mr_selector_item *item);
void mr_selector_index_remove(struct mr_selector_index *index, struct mr_selector_item *item);

/* Whether the item is indexed, in a class of at most that many. */
bool mr_selector_item_is_among_few(const struct mr_selector_item *item, size_t most);

/* The chain of classes that the payloads may match, each once. It is good until the next call. */
const struct mr_selector_class *mr_selector_index_search(struct mr_selector_index *index,
                                                         struct mr_payload *const *payloads,
                                                         size_t count);

#endif
