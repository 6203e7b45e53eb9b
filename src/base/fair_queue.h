/*
 * Work that waits for its turn, by a path of keys such as an address and then a user. At each step
 * of the path the keys take turns, so one with much work holds up no other. Every second turn goes
 * to the latest arrival instead, since the authors of old work are the likeliest to have given up.
 */
#ifndef MR_BASE_FAIR_QUEUE_H
#define MR_BASE_FAIR_QUEUE_H

#include "base/list.h"
#include "base/map.h"

/* The queue itself, a key in it, or an item, which lives inside the work that it stands for. */
struct mr_fair_node {
    struct mr_fair_node *parent;
    struct mr_list turn_node, age_node;
    struct mr_list by_turn, by_age; /* its children */
    struct mr_map by_key;
    struct mr_text key;
    bool latest_is_next;
};

void mr_fair_queue_init(struct mr_fair_node *queue);

/* False if memory ran out. The keys are copied. Give every item the same number of them. */
bool mr_fair_queue_add(struct mr_fair_node *queue, const struct mr_text *keys, size_t count,
                       struct mr_fair_node *item);

/* NULL if the queue is empty, and then it holds no memory. */
struct mr_fair_node *mr_fair_queue_take(struct mr_fair_node *queue);

#endif
