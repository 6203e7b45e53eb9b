#include "broker/queue/dispatch.h"

#include "broker/queue/direct.h"
#include "broker/queue/parking.h"
#include "broker/queue/pass.h"

enum {
    BUDGET = 1024, /* messages delivered before the lane yields; and as many may be passed over */
    FLOOD_RETRY_MS = 2,
    ASKED_PER_DELIVERY = 8 /* asking so many consumers for their groups costs as much */
};

static struct mr_binding *ready_at(struct mr_destination *destination, struct mr_list *node)
{
    return mr_list_item(&destination->ready_bindings, node,
                        offsetof(struct mr_binding, ready_node));
}

size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end)
{
    struct mr_pass pass = {destination, .borrowed = true, .arrival = arrival, .next = next,
                           .now = arrival->now};
    for (struct mr_binding *binding;
         pass.next < end && (binding = mr_dispatch_next_inline_locked(destination));) {
        bool shares =
            mr_binding_shares_turns(binding, ready_at(destination, binding->ready_node.next));
        if (shares && binding->group_count > 0 &&
            mr_groups_is_new(&destination->groups, arrival->payloads[pass.next]))
            break; /* the lane chooses its consumer */
        if (mr_pass_take_turn(&pass, binding, shares ? 1 : end - pass.next) != MR_TURN_SERVED)
            break;
        if (shares)
            mr_binding_await_turn_locked(binding);
    }
    return pass.next;
}

/* Who has the fewest groups, of those that share the binding's turns and would take the entry. */
static struct mr_binding *least_loaded(struct mr_pass *pass, struct mr_binding *binding,
                                       const struct mr_entry *entry)
{
    struct mr_destination *destination = pass->destination;
    struct mr_binding *least = binding, *other = binding;
    size_t fewest = binding->group_count;
    int asked = 0;
    for (; least->group_count > pass->fewest_groups; asked++) {
        other = ready_at(destination, other->ready_node.next);
        if (!mr_binding_shares_turns(binding, other)) {
            pass->fewest_groups = fewest;
            break;
        }
        fewest = other->group_count < fewest ? other->group_count : fewest;
        if (other->group_count < least->group_count && mr_binding_accepts_locked(other, entry))
            least = other;
    }
    int cost = asked / ASKED_PER_DELIVERY;
    pass->budget = cost < pass->budget ? pass->budget - cost : 1; /* this entry still goes */
    return least;
}

static enum mr_pass_turn take_turn_early(struct mr_pass *pass, struct mr_binding *binding)
{
    enum mr_pass_turn turn = mr_pass_take_turn(pass, binding, 1);
    if (turn == MR_TURN_SERVED)
        mr_binding_await_turn_locked(binding);
    return turn;
}

/*
 * The others wait for the entry's commit as they would for one of their own, unless a consumer of a
 * lower priority could meanwhile take what they want.
 */
static enum mr_pass_turn yield_to_owner(struct mr_pass *pass, struct mr_binding *owner,
                                        const struct mr_entry *entry)
{
    struct mr_destination *destination = pass->destination;
    struct mr_key key = entry->row.key;
    struct mr_entry *next = NULL;
    enum mr_find found = mr_pass_find_next(pass, owner, &next);
    bool is_next = next == entry;
    enum mr_pass_turn turn = found == MR_FIND_READY ? take_turn_early(pass, owner) : MR_TURN_PASSED;
    bool holds_up =
        turn == MR_TURN_PASSED && is_next && mr_entries_find(&destination->ready.resident, key) &&
        mr_binding_shares_turns(owner, ready_at(destination, destination->ready_bindings.previous));
    return holds_up ? MR_TURN_HELD_UP : turn;
}

/*
 * If the next message is for another of the consumers that share the binding's turns, that one
 * takes it now. Otherwise each of them would have to pass over each message. MR_TURN_PASSED leaves
 * the turn to the binding after all.
 */
__attribute__((noinline)) static enum mr_pass_turn yield_for_group(struct mr_pass *pass,
                                                                   struct mr_binding *binding)
{
    struct mr_binding *other;
    struct mr_entry *entry;
    enum mr_find found = mr_pass_search(pass, binding, &entry, &other);
    if (found == MR_FIND_ANOTHERS)
        return yield_to_owner(pass, other, entry);
    if (found != MR_FIND_READY || !mr_groups_is_new(&pass->destination->groups, entry->row.payload))
        return MR_TURN_PASSED;
    other = least_loaded(pass, binding, entry);
    return other == binding ? MR_TURN_PASSED : take_turn_early(pass, other);
}

static bool park_if_idle(struct mr_pass *pass, struct mr_binding *binding)
{
    struct mr_entry *entry;
    if (binding->parking == MR_PARKING_NEVER || !mr_parking_admits_locked(binding) ||
        mr_pass_find_next(pass, binding, &entry) != MR_FIND_NOTHING)
        return false;
    mr_parking_park_locked(binding);
    return true;
}

static bool is_due_to_sweep(const struct mr_pass *pass)
{
    if (!pass->may_sweep_on)
        return false;
    const struct mr_entry *entry =
        mr_entries_from(&pass->destination->ready.resident, pass->swept_from);
    return !entry || mr_pass_is_past_frontier(pass, entry);
}

static enum mr_drained take_turns(struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    struct mr_binding *binding = ready_at(destination, destination->ready_bindings.next);
    while (binding && mr_backlog_length(&destination->ready) > 0 && !is_due_to_sweep(pass)) {
        struct mr_binding *next = ready_at(destination, binding->ready_node.next);
        bool shares = mr_binding_shares_turns(binding, next);
        enum mr_pass_turn turn =
            destination->groups.by_name.count > 0 ? yield_for_group(pass, binding) : MR_TURN_PASSED;
        if (turn == MR_TURN_SERVED || turn == MR_TURN_NO_CREDIT)
            continue;
        if (turn == MR_TURN_PASSED)
            turn = mr_pass_take_turn(pass, binding, shares ? 1 : MR_PASS_BATCH);
        if (turn == MR_TURN_NEEDS_POOL)
            return MR_DRAIN_IN_POOL;
        if (turn == MR_TURN_FLOODED) {
            mr_destination_retry_after_locked(destination, FLOOD_RETRY_MS);
            pass->may_sweep_on = false;
            return MR_DRAINED;
        }
        if (turn == MR_TURN_SERVED && shares)
            mr_binding_await_turn_locked(binding);
        if (!shares)
            pass->fewest_groups = 0;
        bool is_parked =
            turn != MR_TURN_NO_CREDIT && turn != MR_TURN_HELD_UP && park_if_idle(pass, binding);
        /* A lower priority waits for a search, lest it take what that consumer wants. */
        if (pass->budget <= 0 || (pass->cut_short && !shares))
            return MR_DRAIN_AGAIN;
        if (turn != MR_TURN_SERVED || shares || is_parked)
            binding = next;
    }
    return pass->cut_short ? MR_DRAIN_AGAIN : MR_DRAINED;
}

static enum mr_drained sweep_and_take_turns(struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    if (destination->shared->stopping)
        return MR_DRAINED;
    if (!mr_shared_holds_store(destination->shared)) {
        mr_destination_retry_after_locked(destination, MR_PASS_RETRY_MS);
        return MR_DRAINED;
    }
    if (!mr_destination_has_credit_locked(destination) ||
        mr_backlog_length(&destination->ready) == 0)
        return MR_DRAINED;

    pass->now = mr_timers_now_coarse(destination->shared->timers);
    enum mr_drained drained;
    do {
        pass->swept_from = destination->frontier;
        enum mr_sweep sweep = mr_destination_has_parked_locked(destination)
                                  ? mr_parking_sweep_locked(destination, &pass->search_budget)
                                  : MR_SWEEP_ENDED;
        pass->may_sweep_on = sweep == MR_SWEEP_UNPARKED;
        pass->cut_short |= sweep == MR_SWEEP_CUT_SHORT;
        drained = take_turns(pass);
    } while (drained == MR_DRAINED && pass->may_sweep_on);
    return drained;
}

enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_update *update)
{
    struct mr_binding *offered =
        destination->credited ? mr_bindings_admit_credited_locked(destination) : NULL;
    struct mr_pass pass = {
        destination,           update, borrowed, .budget = BUDGET, .search_budget = BUDGET,
        .obeys_frontier = true};
    mr_bindings_catch_up_locked(destination);
    enum mr_drained drained = sweep_and_take_turns(&pass);
    mr_pass_load_page(&pass);
    if (!pass.cut_short || !destination->search_began)
        destination->search_began = pass.cut_short ? mr_steady_ms() : 0;
    if (offered)
        mr_bindings_end_offers_locked(offered);
    return drained;
}

bool mr_dispatch_has_prospects(struct mr_binding *binding, bool after_settling)
{
    struct mr_destination *destination = binding->destination;
    struct mr_pass pass = {.destination = destination, .budget = BUDGET, .search_budget = BUDGET};
    struct mr_entry *entry;

    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    enum mr_find found = mr_pass_find_next(&pass, binding, &entry);
    mr_binding_lock_subscription(binding);
    bool prospects = found == MR_FIND_PAGED ? after_settling || mr_binding_may_load_locked(binding)
                                            : found != MR_FIND_NOTHING;
    pthread_mutex_unlock(&binding->subscription->lock);
    pthread_mutex_unlock(&destination->lock);
    return prospects;
}
