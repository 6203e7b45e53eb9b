#include "broker/queue/parking.h"

#include "broker/journal/overhead.h"
#include "broker/queue/subscription.h"
#include "broker/queue/sweep.h"

enum {
    MOST_ALIKE = 8, /* with one demand, since each message for them unparks them all */
    INDEX_COST = 256
};

static size_t footprint_of(const struct mr_binding *binding)
{
    return INDEX_COST + strlen(binding->subscription->options->selector);
}

struct mr_demanded mr_parking_demand_locked(const struct mr_binding *binding)
{
    if (mr_parking_is_indexed_locked(binding))
        return mr_selector_item_demand(&binding->item);
    return mr_selector_index_choose(&binding->destination->by_selector,
                                    mr_binding_selector(binding));
}

static void add_unindexed_locked(struct mr_binding *binding)
{
    mr_selector_index_add(&binding->destination->by_selector, NULL, &binding->item);
}

void mr_parking_add_locked(struct mr_binding *binding)
{
    binding->parking = mr_binding_selector(binding) ? MR_PARKING_UNTRIED : MR_PARKING_NEVER;
    add_unindexed_locked(binding);
}

static bool enter_index_locked(struct mr_binding *binding)
{
    struct mr_destination *queue = binding->destination;
    struct mr_memory *memory = &queue->shared->memory;
    if (!mr_memory_has_room_for_footprint(memory, MR_MANY_HELD, false, 0))
        return false;
    mr_selector_index_remove(&queue->by_selector, &binding->item);
    if (!mr_selector_index_add(&queue->by_selector, mr_binding_selector(binding), &binding->item)) {
        add_unindexed_locked(binding);
        return false;
    }
    if (!mr_selector_item_is_among_few(&binding->item, MOST_ALIKE)) {
        mr_selector_index_remove(&queue->by_selector, &binding->item);
        add_unindexed_locked(binding);
        binding->parking = MR_PARKING_NEVER;
        return false;
    }
    mr_memory_resize_footprint(memory, 0, footprint_of(binding));
    binding->parking = MR_PARKING_INDEXED;
    return true;
}

bool mr_parking_admits_locked(struct mr_binding *binding)
{
    const struct mr_destination *queue = binding->destination;
    if (queue->exclusive || binding->skips_queue)
        return false;
    return binding->parking == MR_PARKING_INDEXED ||
           (mr_bindings_are_many_locked(queue) && enter_index_locked(binding));
}

void mr_parking_park_locked(struct mr_binding *binding)
{
    struct mr_destination *queue = binding->destination;
    if (!mr_sweep_is_in_use_locked(queue))
        queue->frontier = binding->cursor;
    mr_bindings_note_cursor_locked(queue, queue->frontier);
    binding->searched_to = queue->furthest_search = MR_LAST_KEY;
    mr_list_remove(&binding->candidate_node);
    mr_list_remove(&binding->ready_node);
    mr_list_append(&queue->parked_bindings, &binding->ready_node);
    binding->parking = MR_PARKING_PARKED;
}

static bool goes_before(const struct mr_binding *first, const struct mr_binding *second)
{
    int priority = first->subscription->options->priority;
    int other = second->subscription->options->priority;
    return priority == other ? first->turn < second->turn : priority > other;
}

void mr_parking_unpark_locked(struct mr_binding *binding, struct mr_key cursor)
{
    struct mr_list *ready = &binding->destination->ready_bindings, *place = ready;
    while (place->next != ready &&
           goes_before(mr_container_of(place->next, struct mr_binding, ready_node), binding))
        place = place->next;
    mr_list_remove(&binding->ready_node);
    mr_list_insert_after(place, &binding->ready_node);
    binding->cursor = cursor;
    binding->parking = MR_PARKING_INDEXED;
    mr_binding_nominate_locked(binding);
}

bool mr_parking_unpark_for_locked(struct mr_destination *queue, const struct mr_entry *entry)
{
    bool is_wanted = false;
    const struct mr_selector_class *class = mr_parking_search_locked(queue, entry);
    while ((class = class->next_found)) {
        mr_list_each (binding, &class->items, struct mr_binding, item.node) {
            if (binding->parking != MR_PARKING_PARKED)
                continue;
            is_wanted = true;
            if (!entry->pending)
                mr_parking_unpark_locked(binding, entry->row.key);
        }
    }
    return is_wanted;
}

void mr_parking_forget_locked(struct mr_binding *binding)
{
    mr_selector_index_remove(&binding->destination->by_selector, &binding->item);
    if (mr_parking_is_indexed_locked(binding))
        mr_memory_resize_footprint(&binding->destination->shared->memory, footprint_of(binding), 0);
}
