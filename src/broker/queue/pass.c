#include "broker/queue/pass.h"

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/owner_index.h"
#include "broker/queue/paging.h"
#include "broker/queue/slow.h"
#include "broker/queue/value_index.h"
#include "broker/queue/waits.h"
#include "broker/queue/watermark.h"

enum {
    LEAST_SEARCH = 8, /* passed over in one turn, even if others have used up the search budget */
    BATCH_BYTES = 256 << 10,
    LEAST_BATCH_BYTES = 2 << 10,
    WIDE_FAN_OUT = 8
};

static bool is_out_of_reach(const struct mr_pass *pass, const struct mr_binding *binding,
                            const struct mr_entry *entry)
{
    return mr_pass_is_past_frontier(pass, entry) &&
           !(pass->serves_owners && mr_bindings_owner_locked(pass->destination, entry) == binding);
}

enum mr_find mr_pass_find_next(struct mr_pass *pass, struct mr_binding *binding,
                               struct mr_entry **out)
{
    struct mr_destination *destination = pass->destination;
    mr_bindings_catch_up_locked(destination);
    if ((destination->exclusive && destination->exclusive != binding) || binding->skips_queue ||
        destination->paused)
        return MR_FIND_NOTHING;
    if (pass->budget <= 0)
        return MR_FIND_NOT_YET;
    for (int own = LEAST_SEARCH; own > 0 || pass->search_budget > 0; own--, pass->search_budget--) {
        bool is_indexed = destination->owner_index.is_in_use;
        struct mr_entry *entry =
            mr_entries_from(&destination->ready.resident,
                            is_indexed ? mr_owner_index_next_locked(binding) : binding->cursor);
        if (destination->ready.paged &&
            mr_key_before(mr_binding_horizon_locked(binding), entry ? entry->row.key : MR_LAST_KEY))
            return MR_FIND_PAGED;
        if (!entry || is_out_of_reach(pass, binding, entry))
            return MR_FIND_NOTHING;
        if (mr_binding_accepts_locked(binding, entry)) {
            *out = entry;
            return entry->pending ? MR_FIND_NOT_YET : MR_FIND_READY;
        }
        if (is_indexed && mr_owner_index_correct_locked(destination, entry))
            continue;
        binding->cursor = mr_key_next(entry->row.key);
        if (own <= LEAST_SEARCH / 2 && mr_bindings_are_many_locked(destination))
            binding->cursor = mr_value_index_next_locked(binding, &pass->search_budget);
        mr_bindings_note_cursor_locked(destination, binding->cursor);
    }
    pass->cut_short = true;
    return MR_FIND_NOT_YET;
}

/* While memory is short, a consumer must settle and commit what it holds before more is read. */
static bool may_overdraw(const struct mr_binding *binding)
{
    const struct mr_subscription *subscription = binding->subscription;
    const struct mr_destination *destination = binding->destination;
    size_t held = destination->in_flight_bytes + destination->lag.excused_bytes;
    return (held < MR_SMALL_PAGE_BYTES && destination->lag.shed == 0) ||
           (subscription->unacked.count == 0 && subscription->in_transactions == 0);
}

bool mr_binding_may_load_locked(struct mr_binding *binding)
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
static void ask_for_page(struct mr_pass *pass, struct mr_binding *binding)
{
    const struct mr_binding *rival = pass->reader;
    binding->read_ahead = 0;
    if (rival && (searches(binding) == searches(rival)
                      ? binding->last_page >= rival->last_page
                      : searches(binding) == pass->destination->reader_searched))
        return;
    pass->reader = binding;
    pass->reader_may_overdraw = may_overdraw(binding);
}

void mr_pass_load_page(const struct mr_pass *pass)
{
    struct mr_destination *destination = pass->destination;
    if (!pass->reader || destination->ready.loading)
        return;
    pass->reader->last_page = ++destination->pages;
    destination->reader_searched = searches(pass->reader);
    mr_paging_load_locked(destination, &destination->ready, pass->reader,
                          pass->reader_may_overdraw);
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
static struct mr_entry *next_in_backlog(struct mr_pass *pass, struct mr_binding *binding)
{
    struct mr_destination *destination = pass->destination;
    for (;;) {
        struct mr_entry *entry = NULL;
        enum mr_find found = mr_pass_find_next(pass, binding, &entry);
        if (found == MR_FIND_PAGED && mr_binding_may_load_locked(binding))
            ask_for_page(pass, binding);
        pass->awaits_store =
            found == MR_FIND_PAGED ? destination->ready.loading : found == MR_FIND_NOT_YET && entry;
        if (found != MR_FIND_READY)
            return NULL;
        if (has_expired(destination, entry)) {
            if (mr_due_end_locked(pass->update, destination, entry, MR_EXPIRED)) {
                pass->budget--;
                continue;
            }
        } else if (!entry->stored || mr_watermark_admits_locked(destination, entry)) {
            size_t cost = mr_memory_cost(entry->row.payload);
            binding->read_ahead -= cost < binding->read_ahead ? cost : binding->read_ahead;
            pass->budget--;
            return entry;
        } else {
            pass->awaits_store = true;
        }
        pass->may_sweep_on = false; /* whoever it unparked would only wait too */
        return NULL;
    }
}

static struct mr_entry *next_arrival(struct mr_pass *pass, struct mr_binding *binding,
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
static struct mr_entry *take(struct mr_pass *pass, struct mr_arrival *arrival,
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
static size_t deliver_locked(struct mr_pass *pass, struct mr_binding *binding, size_t most)
{
    struct mr_destination *destination = pass->destination;
    struct mr_subscription *subscription = binding->subscription;
    struct mr_arrival *arrival = pass->arrival;
    struct mr_delivery deliveries[MR_PASS_BATCH];
    struct mr_entry spares[MR_PASS_BATCH];
    size_t count = 0;
    size_t most_bytes = most > 1 ? batch_bytes(destination) : BATCH_BYTES;
    for (size_t bytes = 0; count < most && bytes < most_bytes; count++) {
        struct mr_entry *entry =
            arrival ? next_arrival(pass, binding, &spares[count]) : next_in_backlog(pass, binding);
        if (!entry)
            break;
        uint32_t flags = 0;
        if (!mr_subscription_reserve_locked(subscription) || !join_group(binding, entry, &flags)) {
            mr_destination_retry_after_locked(destination, MR_PASS_RETRY_MS);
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
__attribute__((cold)) static bool adds_to_flood(struct mr_pass *pass, struct mr_binding *binding)
{
    struct mr_entry *entry;
    return binding->subscription->sink->has_socket &&
           (pass->arrival || (mr_pass_find_next(pass, binding, &entry) == MR_FIND_READY &&
                              entry->row.payload->holders > WIDE_FAN_OUT));
}

enum mr_pass_turn mr_pass_take_turn(struct mr_pass *pass, struct mr_binding *binding, size_t most)
{
    struct mr_subscription *subscription = binding->subscription;
    struct mr_entry *entry;
    enum mr_pass_turn turn;
    pass->awaits_store = false;
    mr_binding_lock_subscription(binding);
    size_t credit = mr_subscription_credit_locked(subscription);
    if (credit == 0) {
        turn = MR_TURN_NO_CREDIT;
    } else if (pass->borrowed && binding->mode == MR_POOLED) {
        turn = mr_pass_find_next(pass, binding, &entry) == MR_FIND_NOTHING ? MR_TURN_PASSED
                                                                           : MR_TURN_NEEDS_POOL;
    } else if (mr_memory_is_flooded(&pass->destination->shared->memory) &&
               adds_to_flood(pass, binding)) {
        turn = MR_TURN_FLOODED;
    } else if (deliver_locked(pass, binding, credit < most ? credit : most) > 0) {
        turn = MR_TURN_SERVED;
    } else {
        turn =
            subscription->unacked.count < subscription->ration ? MR_TURN_PASSED : MR_TURN_NO_CREDIT;
    }
    if (turn == MR_TURN_NO_CREDIT) {
        mr_list_remove(&binding->ready_node);
        mr_list_remove(&binding->candidate_node);
        mr_binding_await_credit_locked(binding);
    }
    pthread_mutex_unlock(&subscription->lock);
    return turn;
}
