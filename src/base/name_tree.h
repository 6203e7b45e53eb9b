/*
 * An index of dotted names, or of patterns, by segment. A search visits only the branches that can
 * match, so its cost does not grow with the names that it leaves alone. Only the first 16 segments
 * are indexed, which bounds what a long name costs: check each result with mr_pattern_covers.
 */
#ifndef MR_BASE_NAME_TREE_H
#define MR_BASE_NAME_TREE_H

#include "base/buffer.h"
#include "base/list.h"

/* Zero is an empty tree, which holds no memory. */
struct mr_name_tree {
    struct mr_name_node *root;
};

/* Lives inside what is indexed. Zero is an item that is in no tree. */
struct mr_name_item {
    struct mr_list node;
    struct mr_name_node *place;
    void *value;
};

/* False if memory ran out. Several items may have the same name. */
bool mr_name_tree_add(struct mr_name_tree *tree, struct mr_text name, struct mr_name_item *item,
                      void *value);

/* Harmless on an item that is in no tree. */
void mr_name_tree_remove(struct mr_name_tree *tree, struct mr_name_item *item);

/* In a tree of names: appends the value, as a pointer, of each that the pattern may cover. */
void mr_name_tree_find_names(const struct mr_name_tree *tree, struct mr_text pattern,
                             struct mr_buffer *out);

/* In a tree of patterns: appends the value of each that may cover the name. */
void mr_name_tree_find_patterns(const struct mr_name_tree *tree, struct mr_text name,
                                struct mr_buffer *out);

#endif
