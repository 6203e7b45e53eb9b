#include "base/fair_queue.h"

#include <stdlib.h>

void mr_fair_queue_init(struct mr_fair_node *queue)
{
    *queue = (struct mr_fair_node){0};
    mr_list_init(&queue->by_turn);
    mr_list_init(&queue->by_age);
}

static void attach(struct mr_fair_node *parent, struct mr_fair_node *child)
{
    child->parent = parent;
    mr_list_append(&parent->by_turn, &child->turn_node);
    mr_list_append(&parent->by_age, &child->age_node);
}

static void detach(struct mr_fair_node *child)
{
    mr_list_remove(&child->turn_node);
    mr_list_remove(&child->age_node);
}

/* Frees the key, and then those above it, as far as they have no work. */
static void prune(struct mr_fair_node *node)
{
    while (node && mr_list_is_empty(&node->by_turn)) {
        struct mr_fair_node *parent = node->parent;
        mr_map_free(&node->by_key);
        if (parent) {
            mr_map_remove(&parent->by_key, node->key);
            detach(node);
            free(node);
        }
        node = parent;
    }
}

static struct mr_fair_node *open_key(struct mr_fair_node *parent, struct mr_text key)
{
    struct mr_fair_node *node = mr_map_get(&parent->by_key, key);
    if (node)
        return node;
    node = malloc(sizeof *node + key.size);
    if (!node)
        return NULL;
    mr_fair_queue_init(node);
    node->key = (struct mr_text){memcpy(node + 1, key.data, key.size), key.size};
    if (!mr_map_put(&parent->by_key, node->key, node)) {
        free(node);
        return NULL;
    }
    attach(parent, node);
    return node;
}

bool mr_fair_queue_add(struct mr_fair_node *queue, const struct mr_text *keys, size_t count,
                       struct mr_fair_node *item)
{
    struct mr_fair_node *node = queue;
    for (size_t i = 0; i < count; i++) {
        struct mr_fair_node *child = open_key(node, keys[i]);
        if (!child) {
            prune(node);
            return false;
        }
        node = child;
    }
    mr_fair_queue_init(item);
    attach(node, item);
    return true;
}

static struct mr_fair_node *next_child(struct mr_fair_node *node)
{
    struct mr_fair_node *child =
        node->latest_is_next ? mr_container_of(node->by_age.previous, struct mr_fair_node, age_node)
                             : mr_container_of(node->by_turn.next, struct mr_fair_node, turn_node);
    node->latest_is_next = !node->latest_is_next;
    mr_list_remove(&child->turn_node);
    mr_list_append(&node->by_turn, &child->turn_node);
    return child;
}

struct mr_fair_node *mr_fair_queue_take(struct mr_fair_node *queue)
{
    struct mr_fair_node *node = queue;
    while (!mr_list_is_empty(&node->by_turn))
        node = next_child(node);
    if (node == queue)
        return NULL;
    detach(node);
    prune(node->parent);
    return node;
}
