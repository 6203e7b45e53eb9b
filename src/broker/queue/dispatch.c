#include "broker/queue/dispatch.h"

#include "broker/queue/direct.h"
#include "broker/queue/owner_index.h"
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

static struct mr_binding *candidate_at(struct mr_destination *destination, struct mr_list *node)
{
    return mr_list_item(&destination->owner_index.candidates, node,
                        offsetof(struct mr_binding, candidate_node));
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

/* A new group goes to whoever has the fewest. MR_TURN_PASSED leaves the turn to the binding. */
__attribute__((noinline)) static enum mr_pass_turn yield_new_group(struct mr_pass *pass,
                                                                   struct mr_binding *binding)
{
    struct mr_entry *entry;
    if (mr_pass_find_next(pass, binding, &entry) != MR_FIND_READY ||
        !mr_groups_is_new(&pass->destination->groups, entry->row.payload))
        return MR_TURN_PASSED;
    struct mr_binding *other = least_loaded(pass, binding, entry);
    enum mr_pass_turn turn = other == binding ? MR_TURN_PASSED : mr_pass_take_turn(pass, other, 1);
    if (turn == MR_TURN_SERVED)
        mr_binding_await_turn_locked(other);
    return turn;
}

/* Decides after its turn whether the binding stays a candidate: see owner_index.h. */
static void review_candidate(const struct mr_pass *pass, struct mr_binding *binding, bool is_idle,
                             bool was_served)
{
    struct mr_destination *destination = pass->destination;
    mr_list_remove(&binding->candidate_node);
    if (is_idle)
        return;
    if (was_served || pass->cut_short || pass->budget <= 0)
        mr_binding_nominate_locked(binding);
    else
        mr_list_append(&destination->owner_index.held_up, &binding->candidate_node);
}

/* Spares a binding that has nothing to take its further turns. True if that has parked it. */
static bool spare_if_idle(struct mr_pass *pass, struct mr_binding *binding, bool was_served)
{
    bool may_park = binding->parking != MR_PARKING_NEVER && mr_parking_admits_locked(binding);
    if (!may_park && !pass->destination->owner_index.is_in_use)
        return false;
    struct mr_entry *entry;
    enum mr_find found = mr_pass_find_next(pass, binding, &entry);
    bool is_idle = found == MR_FIND_NOTHING && !mr_binding_needs_pages_locked(binding);
    bool parks = may_park && is_idle;
    if (parks)
        mr_parking_park_locked(binding);
    else if (pass->destination->owner_index.is_in_use)
        review_candidate(pass, binding, is_idle, was_served);
    return parks;
}

static bool is_due_to_sweep(const struct mr_pass *pass)
{
    if (!pass->may_sweep_on || pass->destination->owner_index.is_in_use)
        return false;
    const struct mr_entry *entry =
        mr_entries_from(&pass->destination->ready.resident, pass->swept_from);
    return !entry || mr_pass_is_past_frontier(pass, entry);
}

/* Where turns have got to. They go round the ready bindings, or round only the candidates. */
struct turns {
    struct mr_binding *binding, *next;
    bool of_candidates;
    bool are_contested; /* a message that the binding takes might otherwise go to the next */
};

static struct turns first_turn(struct mr_destination *destination)
{
    struct mr_binding *exclusive = destination->exclusive;
    if (exclusive)
        return (struct turns){.binding = mr_binding_is_ready_locked(exclusive) ? exclusive : NULL};
    return (struct turns){.binding = ready_at(destination, destination->ready_bindings.next)};
}

/* False if nobody is due a turn. */
static bool find_turn(struct mr_destination *destination, struct turns *turns)
{
    struct mr_owner_index *index = &destination->owner_index;
    if (index->is_in_use && !turns->of_candidates) {
        /* What nobody had credit for is still to be offered. */
        if (!turns->binding && !mr_list_is_empty(&destination->ready_bindings))
            mr_owner_index_note_offered_locked(destination);
        turns->of_candidates = !mr_owner_index_has_unoffered_locked(destination);
    }
    if (turns->of_candidates && !index->is_in_use)
        *turns = first_turn(destination);
    if (turns->of_candidates)
        turns->binding = candidate_at(destination, index->candidates.next);
    if (!turns->binding)
        return false;
    if (turns->of_candidates)
        turns->next = candidate_at(destination, turns->binding->candidate_node.next);
    else if (!destination->exclusive)
        turns->next = ready_at(destination, turns->binding->ready_node.next);
    turns->are_contested = !turns->of_candidates || mr_owner_index_has_common_locked(destination);
    return true;
}

/* Whether the binding waits for the queue's first message, as each of the others would. */
static bool waits_for_all(const struct mr_binding *binding)
{
    const struct mr_destination *destination = binding->destination;
    const struct mr_entry *first = mr_entries_from(&destination->ready.resident, MR_FIRST_KEY);
    return destination->load.selector_cost == 0 && destination->groups.by_name.count == 0 &&
           !destination->owner_index.is_in_use &&
           !(first && mr_key_before(first->row.key, binding->cursor));
}

static enum mr_drained take_turns(struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    struct turns turns = first_turn(destination);
    while (mr_backlog_length(&destination->ready) > 0 && !is_due_to_sweep(pass) &&
           find_turn(destination, &turns)) {
        struct mr_binding *binding = turns.binding;
        bool shares = turns.are_contested && mr_binding_shares_turns(binding, turns.next);
        enum mr_pass_turn turn = turns.are_contested && destination->groups.by_name.count > 0
                                     ? yield_new_group(pass, binding)
                                     : MR_TURN_PASSED;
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
        if (turn == MR_TURN_SERVED && (shares || turns.of_candidates))
            mr_binding_await_turn_locked(binding);
        if (!shares)
            pass->fewest_groups = 0;
        bool is_parked =
            turn != MR_TURN_NO_CREDIT && spare_if_idle(pass, binding, turn == MR_TURN_SERVED);
        /* A lower priority waits for a search, lest it take what that consumer wants. */
        if (pass->budget <= 0 || (pass->cut_short && (!shares || turns.of_candidates)))
            return MR_DRAIN_AGAIN;
        if (turn == MR_TURN_PASSED && pass->awaits_store && waits_for_all(binding))
            break;
        if (turn != MR_TURN_SERVED || shares || is_parked)
            turns.binding = turns.next;
    }
    return pass->cut_short ? MR_DRAIN_AGAIN : MR_DRAINED;
}

/* What held these candidates up may be over. While a page is on its way, they wait for that. */
static void recall_candidates(struct mr_destination *destination)
{
    if (destination->ready.loading)
        return;
    mr_list_each (binding, &destination->owner_index.held_up, struct mr_binding, candidate_node)
        mr_binding_nominate_locked(binding);
}

static bool is_anyone_due(const struct mr_destination *destination)
{
    return !mr_list_is_empty(&destination->owner_index.candidates) ||
           mr_owner_index_has_unoffered_locked(destination);
}

/* Gives turns to the owner of the message at the frontier, for as long as that one takes it. */
static void serve_owners(struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    pass->serves_owners = true;
    while (destination->owner_index.is_in_use && !is_anyone_due(destination)) {
        const struct mr_entry *entry =
            mr_entries_from(&destination->ready.resident, destination->frontier);
        struct mr_binding *owner = entry ? mr_bindings_owner_locked(destination, entry) : NULL;
        if (!owner || !mr_binding_is_ready_locked(owner) ||
            mr_pass_take_turn(pass, owner, MR_PASS_BATCH) != MR_TURN_SERVED)
            break;
    }
    pass->serves_owners = false;
}

/* The index grows only as far as consumers need it, unless a long search could starve the sweep. */
static bool has_enough_indexed(const struct mr_destination *destination)
{
    return destination->owner_index.is_in_use && !destination->search_began &&
           !mr_list_is_empty(&destination->ready_bindings) && is_anyone_due(destination);
}

static enum mr_drained sweep_and_take_turns(struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    if (destination->shared->stopping || destination->paused)
        return MR_DRAINED;
    if (!mr_shared_holds_store(destination->shared)) {
        mr_destination_retry_after_locked(destination, MR_PASS_RETRY_MS);
        return MR_DRAINED;
    }
    if (!mr_destination_has_credit_locked(destination) ||
        mr_backlog_length(&destination->ready) == 0)
        return MR_DRAINED;

    pass->now = mr_timers_now_coarse(destination->shared->timers);
    if (destination->groups.by_name.count > 0 || destination->owner_index.is_in_use) {
        mr_owner_index_review_locked(destination);
        recall_candidates(destination);
    }
    enum mr_drained drained;
    do {
        serve_owners(pass);
        if (pass->budget <= 0)
            return MR_DRAIN_AGAIN;
        pass->swept_from = destination->frontier;
        enum mr_sweep sweep = !mr_sweep_is_in_use_locked(destination) ? MR_SWEEP_ENDED
                              : has_enough_indexed(destination)
                                  ? MR_SWEEP_PAUSED
                                  : mr_sweep_locked(destination, &pass->search_budget);
        if (sweep == MR_SWEEP_ENDED && destination->ready.paged > 0)
            recall_candidates(destination); /* who now come to the paged messages */
        pass->may_sweep_on = sweep == MR_SWEEP_PAUSED;
        pass->cut_short |= sweep == MR_SWEEP_CUT_SHORT;
        drained = take_turns(pass);
    } while (drained == MR_DRAINED && pass->may_sweep_on &&
             mr_destination_has_credit_locked(destination) &&
             mr_backlog_length(&destination->ready) > 0);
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
