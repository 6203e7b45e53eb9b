#include "broker/queue/dispatch.h"

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/paging.h"
#include "broker/queue/parking.h"
#include "broker/queue/slow.h"
#include "broker/queue/waits.h"
#include "broker/queue/watermark.h"

enum {
    BUDGET = 1024, /* messages delivered before the lane yields; and as many may be passed over */
    LEAST_SEARCH = 8, /* passed over in one turn, even if others have used up that budget */
    BATCH = 64,       /* handed over at once, if nobody else is due a turn */
    BATCH_BYTES = 256 << 10,
    LEAST_BATCH_BYTES = 2 << 10,
    RETRY_MS = 100, /* when memory or the hold on the store is lacking */
    FLOOD_RETRY_MS = 2,
    WIDE_FAN_OUT = 8,
    ASKED_PER_DELIVERY = 8 /* asking so many consumers for their groups costs as much */
};

/* One round of dispatching for one queue, on one thread. */
struct pass {
    struct mr_destination *destination;
    struct mr_update *update;
    bool borrowed; /* the thread is not the pool's */
    int budget, search_budget;
    size_t fewest_groups; /* that any of those who share turns had, when all were last asked */
    bool cut_short;       /* a turn has ended for lack of search budget */
    bool obeys_frontier;  /* see parking.h */
    bool may_sweep_on;    /* once nothing is left between `swept_from` and the frontier */
    struct mr_key swept_from;
    struct mr_binding *reader; /* who is due the next page, of those that need one */
    bool reader_may_overdraw;
    struct mr_arrival *arrival; /* the source of the messages; NULL for the backlog */
    size_t next;                /* the first new message that is not delivered */
    int64_t now;                /* by the coarse clock, when the round began */
};

enum find {
    FOUND,
    NOTHING,
    NOT_YET, /* the next message awaits its commit, or the budget is used up */
    IS_PAGED,
    IS_ANOTHERS
};

enum turn {
    SERVED,
    PASSED,
    HELD_UP, /* by a message that another consumer cannot be given yet */
    NO_CREDIT,
    NEEDS_POOL,
    FLOODED /* the network threads must catch up first */
};

static bool is_past_frontier(const struct pass *pass, const struct mr_entry *entry)
{
    const struct mr_destination *destination = pass->destination;
    return mr_destination_has_parked_locked(destination) && pass->obeys_frontier &&
           !mr_key_before(entry->row.key, destination->frontier);
}

static bool shares_turns(const struct mr_binding *binding, const struct mr_binding *next)
{
    return next &&
           next->subscription->options->priority == binding->subscription->options->priority;
}

static bool is_ready(const struct mr_binding *binding)
{
    return binding->parking != MR_PARKING_PARKED && !mr_list_is_empty(&binding->ready_node);
}

/* With `owner`, this also stops at a message whose group's owner shares the binding's turns. */
static inline enum find search(struct pass *pass, struct mr_binding *binding, struct mr_entry **out,
                               struct mr_binding **owner)
{
    struct mr_destination *destination = pass->destination;
    mr_bindings_catch_up_locked(destination);
    if ((destination->exclusive && destination->exclusive != binding) || binding->skips_queue ||
        destination->paused)
        return NOTHING;
    if (pass->budget <= 0)
        return NOT_YET;
    for (int own = LEAST_SEARCH; own > 0 || pass->search_budget > 0; own--, pass->search_budget--) {
        struct mr_entry *entry = mr_entries_from(&destination->ready.resident, binding->cursor);
        if (destination->ready.paged &&
            mr_key_before(mr_binding_horizon_locked(binding), entry ? entry->row.key : MR_LAST_KEY))
            return IS_PAGED;
        if (!entry || is_past_frontier(pass, entry))
            return NOTHING;
        if (mr_binding_accepts_locked(binding, entry)) {
            *out = entry;
            return entry->pending ? NOT_YET : FOUND;
        }
        if (owner && (*owner = mr_bindings_owner_locked(destination, entry)) &&
            shares_turns(binding, *owner) && is_ready(*owner) &&
            mr_binding_accepts_locked(*owner, entry)) {
            *out = entry;
            return IS_ANOTHERS;
        }
        binding->cursor = mr_key_next(entry->row.key);
        if (mr_key_before(destination->furthest_cursor, binding->cursor))
            destination->furthest_cursor = binding->cursor;
    }
    pass->cut_short = true;
    return NOT_YET;
}

static enum find find_next(struct pass *pass, struct mr_binding *binding, struct mr_entry **out)
{
    return search(pass, binding, out, NULL);
}

/* While memory is short, a consumer must settle and commit what it holds before more is read. */
static bool may_overdraw(const struct mr_binding *binding)
{
    const struct mr_subscription *subscription = binding->subscription;
    const struct mr_destination *destination = binding->destination;
    return (destination->in_flight_bytes < MR_SMALL_PAGE_BYTES && destination->lag.shed == 0) ||
           (subscription->unacked.count == 0 && subscription->in_transactions == 0);
}

static bool may_load(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    return (destination->definition.kind != MR_KIND_SUBSCRIBER ||
            mr_slow_may_load_locked(binding)) &&
           mr_paging_has_room_locked(destination, &destination->ready, may_overdraw(binding));
}

static bool searches(const struct mr_binding *binding)
{
    return binding->subscription->filter.selector ||
           mr_key_before(binding->destination->ready.boundary, binding->searched_to);
}

/*
 * Pages go by turns to consumers that search and to those that take what comes, and among each kind
 * to the one that has waited longest. So a search through a deep backlog starves nobody.
 */
static void ask_for_page(struct pass *pass, struct mr_binding *binding)
{
    const struct mr_binding *rival = pass->reader;
    if (rival && (searches(binding) == searches(rival)
                      ? binding->last_page >= rival->last_page
                      : searches(binding) == pass->destination->reader_searched))
        return;
    pass->reader = binding;
    pass->reader_may_overdraw = may_overdraw(binding);
}

static void load_page(const struct pass *pass)
{
    struct mr_destination *destination = pass->destination;
    if (!pass->reader || destination->ready.loading)
        return;
    pass->reader->last_page = ++destination->pages;
    destination->reader_searched = searches(pass->reader);
    mr_paging_load_locked(destination, &destination->ready, pass->reader,
                          pass->reader_may_overdraw);
}

static void retry_after(struct mr_destination *destination, int64_t delay)
{
    mr_destination_wake_at_locked(destination, mr_timers_now(destination->shared->timers) + delay);
}

static bool join_group(struct mr_binding *binding, struct mr_entry *entry, uint32_t *flags)
{
    struct mr_destination *destination = binding->destination;
    struct mr_groups *groups = &destination->groups;
    const struct mr_payload *payload = entry->row.payload;
    struct mr_text group = mr_payload_field(payload, MR_FIELD_GROUP_ID);
    if (group.size == 0 || destination->definition.kind != MR_KIND_QUEUE)
        return true;

    bool is_first;
    if (!mr_groups_deliver(groups, group, binding, entry->row.key,
                           payload->envelope.group_sequence < 0, &is_first))
        return false;
    entry->holds_group = true;
    *flags |= is_first ? MR_DELIVERY_FIRST_OF_GROUP : 0;
    mr_bindings_review_groups_locked(destination, MR_LAST_KEY);
    return true;
}

static bool has_expired(const struct mr_destination *destination, const struct mr_entry *entry)
{
    int64_t expires = entry->row.payload->envelope.expires;
    return expires > 0 && expires <= mr_timers_wall(destination->shared->timers);
}

/* The two sources. Each returns the next entry that the binding can have now, or NULL. */
static struct mr_entry *next_in_backlog(struct pass *pass, struct mr_binding *binding)
{
    struct mr_destination *destination = pass->destination;
    for (struct mr_entry *entry;;) {
        enum find found = find_next(pass, binding, &entry);
        if (found == IS_PAGED && may_load(binding))
            ask_for_page(pass, binding);
        if (found != FOUND)
            return NULL;
        pass->budget--;
        if (has_expired(destination, entry)) {
            if (mr_due_end_locked(pass->update, destination, entry, MR_EXPIRED))
                continue;
        } else if (!entry->stored || mr_watermark_admits_locked(destination, entry)) {
            return entry;
        }
        pass->may_sweep_on = false; /* whoever it unparked would only wait too */
        return NULL;
    }
}

static struct mr_entry *next_arrival(struct pass *pass, struct mr_binding *binding,
                                     struct mr_entry *entry)
{
    const struct mr_arrival *arrival = pass->arrival;
    mr_destination_entry_locked(pass->destination, arrival->payloads[pass->next], arrival->now,
                                entry);
    bool goes = !entry->stored && !has_expired(pass->destination, entry) &&
                mr_binding_accepts_locked(binding, entry);
    return goes ? entry : NULL;
}

/* Takes an entry from its source, and returns where it is now. `spare` may be the entry itself. */
static struct mr_entry *take(struct pass *pass, struct mr_arrival *arrival,
                             struct mr_subscription *subscription, const struct mr_entry *entry,
                             struct mr_entry *spare)
{
    struct mr_destination *destination = pass->destination;
    struct mr_entry *in_flight =
        subscription->presettled
            ? spare
            : mr_subscription_add_unacked_locked(subscription, destination, pass->now);
    if (!arrival) {
        mr_waits_note(&destination->counts.waits, &entry->row, pass->now);
        mr_in_flight_take_locked(destination, entry, in_flight);
        return in_flight;
    }
    if (!subscription->presettled) { /* otherwise the sender's hold outlasts the delivery */
        mr_in_flight_add_locked(destination, entry, in_flight);
        arrival->spare_holds[pass->next]--;
    }
    pass->next++;
    destination->counts.enqueued++;
    return in_flight;
}

/*
 * Whether the consumer is busy, and its next acknowledgement can fetch what comes meanwhile at no
 * cost in time. A message that expires is settled too late for a receive that may not wait.
 */
static bool fetches_next(const struct mr_binding *binding, const struct mr_payload *last)
{
    const struct mr_subscription *subscription = binding->subscription;
    const struct mr_list *bindings = &binding->destination->bindings;
    return subscription->options->settles_at_once && subscription->unacked.count > 1 &&
           binding->mode != MR_POOLED && bindings->next == bindings->previous &&
           last->envelope.expires == 0;
}

/* An outbox takes a whole batch even if that overfills it, so batches shrink with outboxes. */
static size_t batch_bytes(const struct mr_destination *destination)
{
    size_t room = mr_memory_outbox_room(&destination->shared->memory, 0);
    return room > BATCH_BYTES ? BATCH_BYTES : room > LEAST_BATCH_BYTES ? room : LEAST_BATCH_BYTES;
}

/* Delivers up to `most` messages in one event. Hold the subscription's lock as well. */
static size_t deliver_locked(struct pass *pass, struct mr_binding *binding, size_t most)
{
    struct mr_destination *destination = pass->destination;
    struct mr_subscription *subscription = binding->subscription;
    struct mr_arrival *arrival = pass->arrival;
    struct mr_delivery deliveries[BATCH];
    struct mr_entry spares[BATCH];
    size_t count = 0;
    size_t most_bytes = most > 1 ? batch_bytes(destination) : BATCH_BYTES;
    for (size_t bytes = 0; count < most && bytes < most_bytes; count++) {
        struct mr_entry *entry =
            arrival ? next_arrival(pass, binding, &spares[count]) : next_in_backlog(pass, binding);
        if (!entry)
            break;
        uint32_t flags = 0;
        if (!mr_subscription_reserve_locked(subscription) || !join_group(binding, entry, &flags)) {
            retry_after(destination, RETRY_MS);
            break;
        }
        entry = take(pass, arrival, subscription, entry, &spares[count]);
        entry->row.deliveries++;
        bytes += mr_payload_size(entry->row.payload);
        mr_subscription_describe_locked(subscription, destination, &entry->row, flags,
                                        &deliveries[count]);
    }
    if (count == 0)
        return 0;
    destination->intake.awaits_settlement |= fetches_next(binding, deliveries[count - 1].payload);
    mr_subscription_deliver_locked(subscription, deliveries, count);

    struct mr_destination_counts *counts = &destination->counts;
    *(pass->borrowed ? &counts->delivered_inline : &counts->delivered_pooled) += count;
    counts->consumed += subscription->presettled ? count : 0;
    for (size_t i = 0; subscription->presettled && !arrival && i < count; i++)
        mr_in_flight_remove_locked(destination, &spares[i], pass->update);
    return count;
}

/* Only a wide fan-out can copy far more to outboxes than its messages count for. */
__attribute__((cold)) static bool adds_to_flood(struct pass *pass, struct mr_binding *binding)
{
    struct mr_entry *entry;
    return binding->subscription->sink->has_socket &&
           (pass->arrival || (find_next(pass, binding, &entry) == FOUND &&
                              entry->row.payload->holders > WIDE_FAN_OUT));
}

static enum turn take_turn(struct pass *pass, struct mr_binding *binding, size_t most)
{
    struct mr_subscription *subscription = binding->subscription;
    struct mr_entry *entry;
    enum turn turn;
    mr_binding_lock_subscription(binding);
    size_t credit = mr_subscription_credit_locked(subscription);
    if (credit == 0) {
        turn = NO_CREDIT;
    } else if (pass->borrowed && binding->mode == MR_POOLED) {
        turn = find_next(pass, binding, &entry) == NOTHING ? PASSED : NEEDS_POOL;
    } else if (mr_memory_is_flooded(&pass->destination->shared->memory) &&
               adds_to_flood(pass, binding)) {
        turn = FLOODED;
    } else if (deliver_locked(pass, binding, credit < most ? credit : most) > 0) {
        turn = SERVED;
    } else {
        turn = subscription->unacked.count < subscription->ration ? PASSED : NO_CREDIT;
    }
    if (turn == NO_CREDIT) {
        mr_list_remove(&binding->ready_node);
        mr_binding_await_credit_locked(binding);
    }
    pthread_mutex_unlock(&subscription->lock);
    return turn;
}

static struct mr_binding *ready_at(struct mr_destination *destination, struct mr_list *node)
{
    return mr_list_item(&destination->ready_bindings, node,
                        offsetof(struct mr_binding, ready_node));
}

size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end)
{
    struct pass pass = {destination, .borrowed = true, .arrival = arrival, .next = next,
                        .now = arrival->now};
    for (struct mr_binding *binding;
         pass.next < end && (binding = mr_dispatch_next_inline_locked(destination));) {
        bool shares = shares_turns(binding, ready_at(destination, binding->ready_node.next));
        if (shares && binding->group_count > 0 &&
            mr_groups_is_new(&destination->groups, arrival->payloads[pass.next]))
            break; /* the lane chooses its consumer */
        if (take_turn(&pass, binding, shares ? 1 : end - pass.next) != SERVED)
            break;
        if (shares)
            mr_binding_await_turn_locked(binding);
    }
    return pass.next;
}

/* Who has the fewest groups, of those that share the binding's turns and would take the entry. */
static struct mr_binding *least_loaded(struct pass *pass, struct mr_binding *binding,
                                       const struct mr_entry *entry)
{
    struct mr_destination *destination = pass->destination;
    struct mr_binding *least = binding, *other = binding;
    size_t fewest = binding->group_count;
    int asked = 0;
    for (; least->group_count > pass->fewest_groups; asked++) {
        other = ready_at(destination, other->ready_node.next);
        if (!shares_turns(binding, other)) {
            pass->fewest_groups = fewest;
            break;
        }
        fewest = other->group_count < fewest ? other->group_count : fewest;
        if (other->group_count < least->group_count && mr_binding_accepts_locked(other, entry))
            least = other;
    }
    pass->budget -=
        asked / ASKED_PER_DELIVERY < pass->budget ? asked / ASKED_PER_DELIVERY : pass->budget - 1;
    return least;
}

static enum turn take_turn_early(struct pass *pass, struct mr_binding *binding)
{
    enum turn turn = take_turn(pass, binding, 1);
    if (turn == SERVED)
        mr_binding_await_turn_locked(binding);
    return turn;
}

/* The entry is the owner's alone, so the others wait for its commit as they would for their own. */
static enum turn yield_to_owner(struct pass *pass, struct mr_binding *owner,
                                const struct mr_entry *entry)
{
    struct mr_key key = entry->row.key;
    struct mr_entry *next = NULL;
    enum find found = find_next(pass, owner, &next);
    bool is_next = next == entry;
    enum turn turn = found == FOUND ? take_turn_early(pass, owner) : PASSED;
    return turn == PASSED && is_next && mr_entries_find(&pass->destination->ready.resident, key)
               ? HELD_UP
               : turn;
}

/*
 * If the next message is for another of the consumers that share the binding's turns, that one
 * takes it now. Otherwise each of them would have to pass over each message. PASSED leaves the
 * turn to the binding after all.
 */
__attribute__((noinline)) static enum turn yield_for_group(struct pass *pass,
                                                           struct mr_binding *binding)
{
    struct mr_binding *other;
    struct mr_entry *entry;
    enum find found = search(pass, binding, &entry, &other);
    if (found == IS_ANOTHERS)
        return yield_to_owner(pass, other, entry);
    if (found != FOUND || !mr_groups_is_new(&pass->destination->groups, entry->row.payload))
        return PASSED;
    other = least_loaded(pass, binding, entry);
    return other == binding ? PASSED : take_turn_early(pass, other);
}

static bool park_if_idle(struct pass *pass, struct mr_binding *binding)
{
    struct mr_entry *entry;
    if (binding->parking == MR_PARKING_NEVER || !mr_parking_admits_locked(binding) ||
        find_next(pass, binding, &entry) != NOTHING)
        return false;
    mr_parking_park_locked(binding);
    return true;
}

static bool is_due_to_sweep(const struct pass *pass)
{
    if (!pass->may_sweep_on)
        return false;
    const struct mr_entry *entry =
        mr_entries_from(&pass->destination->ready.resident, pass->swept_from);
    return !entry || is_past_frontier(pass, entry);
}

static enum mr_drained take_turns(struct pass *pass)
{
    struct mr_destination *destination = pass->destination;
    struct mr_binding *binding = ready_at(destination, destination->ready_bindings.next);
    while (binding && mr_backlog_length(&destination->ready) > 0 && !is_due_to_sweep(pass)) {
        struct mr_binding *next = ready_at(destination, binding->ready_node.next);
        bool shares = shares_turns(binding, next);
        enum turn turn = shares && destination->groups.by_name.count > 0
                             ? yield_for_group(pass, binding)
                             : PASSED;
        if (turn == SERVED || turn == NO_CREDIT)
            continue;
        if (turn == PASSED)
            turn = take_turn(pass, binding, shares ? 1 : BATCH);
        if (turn == NEEDS_POOL)
            return MR_DRAIN_IN_POOL;
        if (turn == FLOODED) {
            retry_after(destination, FLOOD_RETRY_MS);
            pass->may_sweep_on = false;
            return MR_DRAINED;
        }
        if (turn == SERVED && shares)
            mr_binding_await_turn_locked(binding);
        if (!shares)
            pass->fewest_groups = 0;
        bool is_parked = turn != NO_CREDIT && turn != HELD_UP && park_if_idle(pass, binding);
        /* A lower priority waits for a search, lest it take what that consumer wants. */
        if (pass->budget <= 0 || (pass->cut_short && !shares))
            return MR_DRAIN_AGAIN;
        if (turn != SERVED || shares || is_parked)
            binding = next;
    }
    return pass->cut_short ? MR_DRAIN_AGAIN : MR_DRAINED;
}

static enum mr_drained sweep_and_take_turns(struct pass *pass)
{
    struct mr_destination *destination = pass->destination;
    if (destination->shared->stopping)
        return MR_DRAINED;
    if (!mr_shared_holds_store(destination->shared)) {
        retry_after(destination, RETRY_MS);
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
    struct pass pass = {
        destination,           update, borrowed, .budget = BUDGET, .search_budget = BUDGET,
        .obeys_frontier = true};
    mr_bindings_catch_up_locked(destination);
    enum mr_drained drained = sweep_and_take_turns(&pass);
    load_page(&pass);
    if (!pass.cut_short || !destination->search_began)
        destination->search_began = pass.cut_short ? mr_steady_ms() : 0;
    if (offered)
        mr_bindings_end_offers_locked(offered);
    return drained;
}

bool mr_dispatch_has_prospects(struct mr_binding *binding, bool after_settling)
{
    struct mr_destination *destination = binding->destination;
    struct pass pass = {.destination = destination, .budget = BUDGET, .search_budget = BUDGET};
    struct mr_entry *entry;

    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    enum find found = find_next(&pass, binding, &entry);
    mr_binding_lock_subscription(binding);
    bool prospects = found == IS_PAGED ? after_settling || may_load(binding) : found != NOTHING;
    pthread_mutex_unlock(&binding->subscription->lock);
    pthread_mutex_unlock(&destination->lock);
    return prospects;
}
