#include "base/name_tree.h"

#include <stdlib.h>

#include "base/map.h"

enum {
    MAX_DEPTH = 16
};

struct mr_name_node {
    struct mr_name_node *parent;
    struct mr_list sibling, children, items;
    struct mr_map by_segment; /* lacks the oldest child, so that an only child needs no map */
    size_t size;
    char segment[];
};

static struct mr_text segment_of(const struct mr_name_node *node)
{
    return (struct mr_text){node->segment, node->size};
}

static struct mr_name_node *find_child(const struct mr_name_node *node, struct mr_text segment)
{
    struct mr_name_node *oldest = mr_list_first(&node->children, struct mr_name_node, sibling);
    if (!oldest || mr_text_equal(segment_of(oldest), segment))
        return oldest;
    return mr_map_get(&node->by_segment, segment);
}

static struct mr_name_node *add_node(struct mr_name_node *parent, struct mr_text segment)
{
    struct mr_name_node *node = malloc(sizeof *node + segment.size);
    if (!node)
        return NULL;
    *node = (struct mr_name_node){.parent = parent, .size = segment.size};
    memcpy(node->segment, segment.data, segment.size);
    mr_list_init(&node->sibling);
    mr_list_init(&node->children);
    mr_list_init(&node->items);
    if (!parent)
        return node;
    if (!mr_list_is_empty(&parent->children) &&
        !mr_map_put(&parent->by_segment, segment_of(node), node)) {
        free(node);
        return NULL;
    }
    mr_list_append(&parent->children, &node->sibling);
    return node;
}

/* Frees the node, and then its ancestors, as far as they lead to no item. */
static void prune(struct mr_name_tree *tree, struct mr_name_node *node)
{
    while (node && mr_list_is_empty(&node->items) && mr_list_is_empty(&node->children)) {
        struct mr_name_node *parent = node->parent;
        if (parent)
            mr_map_remove(&parent->by_segment, segment_of(node));
        else
            tree->root = NULL;
        mr_list_remove(&node->sibling);
        mr_map_free(&node->by_segment);
        free(node);
        node = parent;
    }
}

bool mr_name_tree_add(struct mr_name_tree *tree, struct mr_text name, struct mr_name_item *item,
                      void *value)
{
    if (!tree->root)
        tree->root = add_node(NULL, MR_TEXT(""));
    struct mr_name_node *node = tree->root;
    if (!node)
        return false;
    struct mr_text segment;
    for (int depth = 0; depth < MAX_DEPTH && mr_text_split(&name, '.', &segment); depth++) {
        struct mr_name_node *child = find_child(node, segment);
        if (!child)
            child = add_node(node, segment);
        if (!child) {
            prune(tree, node);
            return false;
        }
        node = child;
        if (mr_text_equal(segment, MR_TEXT(">")))
            break;
    }
    item->place = node;
    item->value = value;
    mr_list_append(&node->items, &item->node);
    return true;
}

void mr_name_tree_remove(struct mr_name_tree *tree, struct mr_name_item *item)
{
    if (!item->place)
        return;
    mr_list_remove(&item->node);
    prune(tree, item->place);
    item->place = NULL;
}

static void append_items(const struct mr_name_node *node, struct mr_buffer *out)
{
    if (!node)
        return;
    mr_list_each (item, &node->items, struct mr_name_item, node)
        mr_buffer_append(out, &item->value, sizeof item->value);
}

/* NOLINTBEGIN(misc-no-recursion): a tree is at most MAX_DEPTH deep */
static void find_names(const struct mr_name_node *node, struct mr_text pattern, int depth,
                       struct mr_buffer *out)
{
    if (!node)
        return;
    struct mr_text rest = pattern, segment;
    if (depth == MAX_DEPTH || !mr_text_split(&rest, '.', &segment)) {
        append_items(node, out);
        return;
    }
    if (mr_text_equal(segment, MR_TEXT(">"))) {
        append_items(node, out);
        rest = pattern;
    } else if (!mr_text_equal(segment, MR_TEXT("*"))) {
        find_names(find_child(node, segment), rest, depth + 1, out);
        return;
    }
    mr_list_each (child, &node->children, struct mr_name_node, sibling)
        find_names(child, rest, depth + 1, out);
}

static void find_patterns(const struct mr_name_node *node, struct mr_text name, int depth,
                          struct mr_buffer *out)
{
    if (!node)
        return;
    append_items(find_child(node, MR_TEXT(">")), out);
    struct mr_text segment;
    if (depth == MAX_DEPTH || !mr_text_split(&name, '.', &segment)) {
        append_items(node, out);
        return;
    }
    if (mr_text_equal(segment, MR_TEXT(">")))
        return;
    find_patterns(find_child(node, MR_TEXT("*")), name, depth + 1, out);
    if (!mr_text_equal(segment, MR_TEXT("*")))
        find_patterns(find_child(node, segment), name, depth + 1, out);
}
/* NOLINTEND(misc-no-recursion) */

void mr_name_tree_find_names(const struct mr_name_tree *tree, struct mr_text pattern,
                             struct mr_buffer *out)
{
    find_names(tree->root, pattern, 0, out);
}

void mr_name_tree_find_patterns(const struct mr_name_tree *tree, struct mr_text name,
                                struct mr_buffer *out)
{
    find_patterns(tree->root, name, 0, out);
}
