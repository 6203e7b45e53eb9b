#include "broker/queue/binding.h"

#include <stdlib.h>

#include "broker/queue/direct.h"
#include "broker/queue/load.h"
#include "broker/queue/owner_index.h"
#include "broker/queue/paging.h"
#include "broker/queue/parking.h"
#include "broker/queue/value_index.h"

static int priority_of(const struct mr_binding *binding)
{
    return binding->subscription->options->priority;
}

/*
 * Puts the binding behind those of its priority, in the list that links its node at `offset`. The
 * search starts after `from`. False if it needed none, as the binding goes last.
 */
static bool line_up(struct mr_list *line, struct mr_binding *binding, size_t offset,
                    struct mr_list *from)
{
    struct mr_list *node = (struct mr_list *)(void *)((char *)binding + offset);
    mr_list_remove(node);
    const struct mr_binding *other = mr_list_item(line, line->previous, offset);
    if (!other || priority_of(other) >= priority_of(binding)) {
        mr_list_append(line, node);
        return false;
    }
    while (priority_of(mr_list_item(line, from->next, offset)) >= priority_of(binding))
        from = from->next;
    mr_list_insert_after(from, node);
    return true;
}

void mr_binding_nominate_locked(struct mr_binding *binding)
{
    struct mr_list *candidates = &binding->destination->owner_index.candidates;
    if (binding->destination->owner_index.is_in_use && mr_binding_is_ready_locked(binding))
        line_up(candidates, binding, offsetof(struct mr_binding, candidate_node), candidates);
}

void mr_binding_await_turn_locked(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    struct mr_binding *latest = destination->latest_preferred;
    struct mr_list *from = &destination->ready_bindings;
    if (latest && mr_binding_is_ready_locked(latest) && priority_of(latest) >= priority_of(binding))
        from = latest == binding ? binding->ready_node.previous : &latest->ready_node;
    if (line_up(&destination->ready_bindings, binding, offsetof(struct mr_binding, ready_node),
                from))
        destination->latest_preferred = binding;
    binding->turn = ++destination->turns;
    mr_binding_nominate_locked(binding);
}

void mr_binding_credit(struct mr_binding *binding, bool is_offer)
{
    struct mr_destination *destination = binding->destination;
    mr_list_remove(&binding->credit_node);
    binding->has_offer = is_offer;
    binding->next_credited = destination->credited;
    while (!atomic_compare_exchange_weak(&destination->credited, &binding->next_credited, binding))
        continue;
    mr_destination_wake(destination, binding->mode);
}

struct mr_binding *mr_bindings_admit_credited_locked(struct mr_destination *destination)
{
    struct mr_binding *oldest_first = NULL;
    for (struct mr_binding *binding = atomic_exchange(&destination->credited, NULL), *next; binding;
         binding = next) {
        next = binding->next_credited;
        binding->next_credited = oldest_first;
        oldest_first = binding;
    }
    struct mr_binding *offered = NULL;
    for (struct mr_binding *binding = oldest_first; binding; binding = binding->next_credited) {
        mr_binding_await_turn_locked(binding);
        if (binding->has_offer) {
            binding->next_offered = offered;
            offered = binding;
        }
    }
    return offered;
}

void mr_bindings_end_offers_locked(struct mr_binding *offered)
{
    for (; offered; offered = offered->next_offered) {
        mr_binding_lock_subscription(offered);
        mr_subscription_end_offer_locked(offered->subscription, offered);
        pthread_mutex_unlock(&offered->subscription->lock);
    }
}

static void rewind_locked(struct mr_binding *binding, struct mr_key to)
{
    if (binding->parking == MR_PARKING_PARKED)
        mr_parking_unpark_locked(binding, binding->destination->frontier);
    binding->cursor = mr_key_first(to, binding->cursor);
    binding->searched_to = mr_key_first(to, binding->searched_to);
    mr_binding_nominate_locked(binding);
}

static void plan_rewind_locked(struct mr_destination *destination, struct mr_key to,
                               bool is_for_all)
{
    destination->rewind_to = mr_key_first(to, destination->rewind_to);
    destination->rewinds_all |= is_for_all;
    mr_destination_wake_locked(destination); /* a running dispatch may have passed them */
}

/* Returns the first key that others have skipped of the group that it forgets, as groups.h says. */
static struct mr_key forget_a_group_if_full(struct mr_destination *destination)
{
    const struct mr_shared *shared = destination->shared;
    struct mr_groups *groups = &destination->groups;
    bool is_at_limit = groups->by_name.count > (size_t)shared->options.max_message_groups;
    if (mr_list_is_empty(&groups->idle) ||
        (!is_at_limit && mr_memory_has_room_for_groups(&shared->memory, groups->by_name.count)))
        return MR_LAST_KEY;
    if (mr_log_gate_pass(&destination->full_gate))
        mr_log(MR_LOG_INFO, "%s has reached %s, and forgets its oldest groups",
               destination->name->text,
               is_at_limit ? "maxMessageGroups" : "its part of the broker's memoryLimit");
    return mr_groups_forget_oldest(groups);
}

void mr_bindings_note_ended_groups_locked(struct mr_destination *destination, struct mr_key from)
{
    mr_groups_count(&destination->groups, &destination->shared->memory);
    if (mr_key_before(from, MR_LAST_KEY))
        plan_rewind_locked(destination, from, destination->groups.freed_unseen);
    destination->groups.freed_unseen = false;
}

void mr_bindings_review_groups_locked(struct mr_destination *destination, struct mr_key from)
{
    mr_bindings_note_ended_groups_locked(destination,
                                         mr_key_first(forget_a_group_if_full(destination), from));
}

void mr_bindings_rewind_locked(struct mr_destination *destination, struct mr_key to)
{
    plan_rewind_locked(destination, to, true);
}

void mr_bindings_apply_rewind_locked(struct mr_destination *destination)
{
    struct mr_key to = destination->rewind_to;
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        if (destination->rewinds_all || binding->has_skipped_group)
            rewind_locked(binding, to);
    if (destination->rewinds_all)
        destination->furthest_cursor = mr_key_first(to, destination->furthest_cursor);
    destination->owner_index.owned_to = mr_key_first(to, destination->owner_index.owned_to);
    destination->rewind_to = MR_LAST_KEY;
    destination->rewinds_all = false;
}

static bool wants(const struct mr_binding *binding, const struct mr_entry *entry)
{
    /* What a topic routed to a subscriber has passed the filter already. */
    if (binding->destination->definition.kind != MR_KIND_QUEUE)
        return binding->skipped_topics.count == 0 ||
               !mr_map_get(&binding->skipped_topics,
                           mr_payload_field(entry->row.payload, MR_FIELD_DESTINATION));
    return !binding->skips_queue && mr_subscription_wants(binding->subscription, entry->row.payload,
                                                          entry->row.deliveries + 1);
}

static bool another_wants_locked(const struct mr_binding *binding, const struct mr_entry *entry)
{
    mr_list_each (other, &binding->destination->bindings, struct mr_binding, node)
        if (other != binding && wants(other, entry))
            return true;
    return false;
}

/* The owner may have avoided the message before it owned the group. */
static void note_skip(struct mr_group *group, const struct mr_entry *entry)
{
    bool avoided = entry->avoid == group->owner->subscription->number;
    mr_group_note_skip(group, entry->row.key, !avoided && wants(group->owner, entry));
}

bool mr_binding_accepts_locked(struct mr_binding *binding, const struct mr_entry *entry)
{
    struct mr_destination *destination = binding->destination;
    if (!wants(binding, entry))
        return false;
    if (destination->exclusive == binding)
        return true;
    struct mr_group *group = mr_groups_find_for(&destination->groups, entry->row.payload);
    if (group && group->owner == binding)
        return true;
    if (group && group->owner) {
        note_skip(group, entry);
        binding->has_skipped_group = true;
        return false;
    }
    if (entry->avoid != binding->subscription->number || !another_wants_locked(binding, entry))
        return true;
    destination->has_avoided = true;
    return false;
}

struct mr_group *mr_bindings_owned_group_locked(const struct mr_destination *destination,
                                                const struct mr_entry *entry)
{
    struct mr_group *group = destination->exclusive
                                 ? NULL
                                 : mr_groups_find_for(&destination->groups, entry->row.payload);
    return group && group->owner ? group : NULL;
}

void mr_bindings_leave_to_owner_locked(struct mr_group *group, const struct mr_entry *entry,
                                       bool is_unseen)
{
    note_skip(group, entry);
    group->is_unseen |= is_unseen;
    mr_binding_nominate_locked(group->owner);
}

/* Returns the key before which the binding now accepts nothing. */
static struct mr_key notice_locked(struct mr_binding *binding, const struct mr_entry *entry)
{
    struct mr_key key = entry->row.key;
    bool is_parked = binding->parking == MR_PARKING_PARKED;
    struct mr_key passed = is_parked ? binding->destination->frontier : binding->cursor;
    if (!mr_key_before(key, passed) || !mr_binding_accepts_locked(binding, entry))
        return passed;
    if (is_parked)
        mr_parking_unpark_locked(binding, key);
    else
        binding->cursor = key;
    return key;
}

void mr_bindings_notice_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    struct mr_group *group = mr_bindings_owned_group_locked(destination, entry);
    if (group) {
        mr_bindings_leave_to_owner_locked(group, entry, true);
        notice_locked(group->owner, entry);
        return;
    }
    if (!mr_bindings_have_indexed_locked(destination))
        destination->furthest_cursor = MR_FIRST_KEY;
    const struct mr_selector_class *class = mr_parking_search_locked(destination, entry);
    for (; class; class = class->next_found)
        mr_list_each (binding, &class->items, struct mr_binding, item.node)
            mr_bindings_note_cursor_locked(destination, notice_locked(binding, entry));
}

static void count_mode_locked(struct mr_destination *destination, enum mr_mode mode, int change)
{
    destination->bindings_in[mode] += (unsigned)change;
    enum mr_mode highest = MR_DIRECT;
    while (highest > MR_POOLED && destination->bindings_in[highest] == 0)
        highest--;
    destination->mode = highest;
}

void mr_binding_choose_mode_locked(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    const struct mr_subscribe_options *options = binding->subscription->options;
    enum mr_switch optimized = destination->flow.optimized_dispatch;
    bool always = options->dispatch_inline || optimized == MR_SWITCH_ON;
    bool is_automatic = !always && (options->dispatch_auto || optimized == MR_SWITCH_AUTO);
    enum mr_mode mode = MR_POOLED;
    if (always || (is_automatic && destination->load.cost == MR_COST_LOW))
        mode = options->takes_direct ? MR_DIRECT : MR_INLINE;

    binding->moves += is_automatic && binding->is_automatic && mode != binding->mode;
    destination->load.automatic_bindings += (unsigned)(is_automatic - binding->is_automatic);
    binding->is_automatic = is_automatic;
    count_mode_locked(destination, mode, 1);
    count_mode_locked(destination, atomic_exchange(&binding->mode, mode), -1);
}

const struct mr_selector *mr_binding_selector(const struct mr_binding *binding)
{
    bool is_queue = binding->destination->definition.kind == MR_KIND_QUEUE;
    return is_queue ? binding->subscription->filter.selector : NULL;
}

struct mr_binding *mr_binding_open(struct mr_destination *queue,
                                   struct mr_subscription *subscription)
{
    struct mr_credit_lines *lines = mr_subscription_lines_for(subscription, queue);
    struct mr_binding *binding = lines ? malloc(sizeof *binding) : NULL;
    if (!binding)
        return NULL;
    *binding =
        (struct mr_binding){.destination = queue, .subscription = subscription, .lines = lines};
    mr_list_init(&binding->ready_node);
    mr_list_init(&binding->candidate_node);
    mr_list_init(&binding->credit_node);
    mr_list_init(&binding->groups);

    pthread_mutex_lock(&subscription->bindings_lock);
    bool is_first = mr_list_is_empty(&subscription->bindings);
    mr_list_append(&subscription->bindings, &binding->subscription_node);
    pthread_mutex_lock(&queue->lock);
    mr_intake_close_locked(queue);
    mr_intake_end_wait_locked(queue);
    queue->load.selector_cost += mr_selector_cost(mr_binding_selector(binding));
    mr_load_review_locked(queue);
    mr_list_append(&queue->bindings, &binding->node);
    mr_parking_add_locked(binding);
    queue->has_overflowed = false;
    count_mode_locked(queue, binding->mode, 1);
    mr_binding_choose_mode_locked(binding);
    if (queue->definition.kind == MR_KIND_DURABLE)
        queue->filter.not_from_sender = subscription->filter.not_from_sender;
    binding->number = (int64_t)++queue->turns;
    if (subscription->options->exclusive && !queue->exclusive) {
        mr_owner_index_end_locked(queue);
        queue->exclusive = binding;
    } else if (queue->owner_index.is_in_use) {
        mr_paging_skip_owned_locked(binding, queue->owner_index.owned_to);
    }
    mr_binding_lock_subscription(binding);
    /* Credit is offered only to queues that have something; an empty one asks when it has. */
    if (mr_backlog_length(&queue->ready) == 0 && !is_first) {
        mr_binding_await_turn_locked(binding);
    } else {
        mr_binding_await_credit_locked(binding);
        mr_subscription_feed_locked(subscription);
    }
    pthread_mutex_unlock(&subscription->lock);
    pthread_mutex_unlock(&queue->lock);
    pthread_mutex_unlock(&subscription->bindings_lock);
    return binding;
}

static struct mr_binding *first_exclusive_locked(struct mr_destination *destination)
{
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        if (binding->subscription->options->exclusive)
            return binding;
    return NULL;
}

void mr_binding_close(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    struct mr_subscription *subscription = binding->subscription;

    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_remove(&binding->subscription_node);
    pthread_mutex_unlock(&subscription->bindings_lock);

    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    destination->intake.awaits_settlement = false;
    mr_binding_lock_subscription(binding);
    mr_list_remove(&binding->credit_node);
    pthread_mutex_unlock(&subscription->lock);
    mr_bindings_end_offers_locked(mr_bindings_admit_credited_locked(destination));
    mr_list_remove(&binding->ready_node);
    mr_list_remove(&binding->candidate_node);
    mr_list_remove(&binding->node);
    destination->closed_bindings++;
    mr_owner_index_disown_locked(binding);
    mr_parking_forget_locked(binding);

    count_mode_locked(destination, binding->mode, -1);
    destination->load.automatic_bindings -= binding->is_automatic;
    destination->load.selector_cost -= mr_selector_cost(mr_binding_selector(binding));
    mr_load_review_locked(destination);
    if (destination->load.selector_cost == 0)
        mr_value_index_end_locked(destination);
    if (destination->latest_preferred == binding)
        destination->latest_preferred = NULL;
    if (destination->reader == binding)
        destination->reader = NULL;
    bool was_exclusive = destination->exclusive == binding;
    if (was_exclusive)
        destination->exclusive = first_exclusive_locked(destination);
    mr_bindings_review_groups_locked(destination, mr_groups_disown(&destination->groups, binding));
    if (destination->has_avoided || was_exclusive)
        mr_bindings_rewind_locked(destination, MR_FIRST_KEY);
    destination->has_avoided = false;
    mr_binding_forget_skips(binding);
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    free(binding);
}
