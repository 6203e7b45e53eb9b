#include "broker/binding.h"

#include "broker/subscription.h"

static int priority_of(struct mr_list *hungry_node)
{
    return mr_container_of(hungry_node, struct mr_binding, hungry_node)->subscription->priority;
}

void mr_binding_await_turn_locked(struct mr_binding *binding)
{
    struct mr_list *hungry = &binding->destination->hungry;
    mr_list_remove(&binding->hungry_node);
    struct mr_list *place = hungry->previous;
    while (place != hungry && priority_of(place) < binding->subscription->priority)
        place = place->previous;
    mr_list_insert_after(place, &binding->hungry_node);
}

void mr_binding_revive(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    mr_list_remove(&binding->starved_node);
    binding->next_revived = destination->revived;
    while (!atomic_compare_exchange_weak(&destination->revived, &binding->next_revived, binding))
        continue;
    bool is_inline = binding->subscription->dispatch_inline || destination->optimized_dispatch;
    mr_lane_wake(&destination->lane, is_inline ? MR_WAKE_INLINE : MR_WAKE_POOL);
}

void mr_bindings_admit_revived_locked(struct mr_destination *destination)
{
    struct mr_binding *oldest_first = NULL;
    for (struct mr_binding *binding = atomic_exchange(&destination->revived, NULL), *next; binding;
         binding = next) {
        next = binding->next_revived;
        binding->next_revived = oldest_first;
        oldest_first = binding;
    }
    for (; oldest_first; oldest_first = oldest_first->next_revived)
        mr_binding_await_turn_locked(oldest_first);
}

void mr_bindings_rewind_locked(struct mr_destination *destination, struct mr_key to)
{
    mr_list_each (binding, &destination->bindings, struct mr_binding, node) {
        if (mr_key_before(to, binding->cursor))
            binding->cursor = to;
        if (mr_key_before(to, binding->searched_to))
            binding->searched_to = to;
    }
    if (mr_key_before(to, destination->furthest_cursor))
        destination->furthest_cursor = to;
    mr_destination_wake_locked(destination); /* a pass that is running has left some behind */
}

void mr_bindings_notice_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        if (mr_key_before(entry->row.key, binding->cursor) &&
            mr_binding_accepts_locked(binding, entry))
            binding->cursor = entry->row.key;
}

static bool wants(const struct mr_binding *binding, const struct mr_entry *entry)
{
    /* What a topic routed to a subscriber has passed the filter already. */
    return binding->destination->kind != MR_KIND_QUEUE ||
           mr_subscription_wants(binding->subscription, entry->row.payload,
                                 entry->row.deliveries + 1);
}

static bool another_wants_locked(const struct mr_binding *binding, const struct mr_entry *entry)
{
    mr_list_each (other, &binding->destination->bindings, struct mr_binding, node)
        if (other != binding && wants(other, entry))
            return true;
    return false;
}

bool mr_binding_accepts_locked(struct mr_binding *binding, const struct mr_entry *entry)
{
    struct mr_destination *destination = binding->destination;
    if (!wants(binding, entry))
        return false;
    if (destination->exclusive == binding)
        return true;
    struct mr_text group = mr_payload_field(entry->row.payload, MR_FIELD_GROUP_ID);
    const struct mr_binding *owner =
        group.size ? mr_groups_owner(&destination->groups, group) : NULL;
    if (owner)
        return owner == binding;
    if (entry->avoid != binding->subscription->number || !another_wants_locked(binding, entry))
        return true;
    destination->has_avoided = true;
    return false;
}

void mr_binding_open(struct mr_binding *binding, struct mr_destination *destination,
                     struct mr_subscription *subscription)
{
    *binding = (struct mr_binding){.destination = destination, .subscription = subscription};
    mr_list_init(&binding->hungry_node);

    pthread_mutex_lock(&destination->lock);
    mr_list_append(&destination->bindings, &binding->node);
    destination->inline_bindings += subscription->dispatch_inline;
    destination->call_takers += subscription->takes_calls;
    if (subscription->exclusive && !destination->exclusive)
        destination->exclusive = binding;
    pthread_mutex_lock(&subscription->lock);
    mr_list_append(&subscription->starved, &binding->starved_node);
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
    pthread_mutex_unlock(&destination->lock);
}

static struct mr_binding *first_exclusive_locked(struct mr_destination *destination)
{
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        if (binding->subscription->exclusive)
            return binding;
    return NULL;
}

void mr_binding_close(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    struct mr_subscription *subscription = binding->subscription;

    pthread_mutex_lock(&destination->lock);
    pthread_mutex_lock(&subscription->lock);
    mr_call_conclude_locked(subscription);
    mr_list_remove(&binding->starved_node);
    pthread_mutex_unlock(&subscription->lock);
    mr_bindings_admit_revived_locked(destination);
    mr_list_remove(&binding->hungry_node);
    mr_list_remove(&binding->node);

    destination->inline_bindings -= subscription->dispatch_inline;
    destination->call_takers -= subscription->takes_calls;
    if (destination->reader == binding)
        destination->reader = NULL;
    bool was_exclusive = destination->exclusive == binding;
    if (was_exclusive)
        destination->exclusive = first_exclusive_locked(destination);
    if (mr_groups_disown(&destination->groups, binding) || destination->has_avoided ||
        was_exclusive)
        mr_bindings_rewind_locked(destination, MR_FIRST_KEY);
    destination->has_avoided = false;
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
}
