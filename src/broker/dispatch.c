#include "broker/dispatch.h"

#include "broker/failure.h"
#include "broker/paging.h"
#include "broker/slow.h"
#include "broker/subscription.h"
#include "broker/watermark.h"
#include "broker/work.h"

enum {
    BATCH = 1024, /* messages delivered or passed over before the lane yields */
    RUN = 64,     /* handed over at once, if nobody else is due a turn */
    RUN_BYTES = 256 << 10,
    RETRY_MS = 100 /* when memory or the hold on the store is lacking */
};

/* One batch of one destination's lane. */
struct pass {
    struct mr_destination *destination;
    struct mr_work *work;
    bool borrowed;
    int budget;
};

enum find {
    FOUND,
    NOTHING,
    NOT_YET, /* the next one awaits its commit, or the batch is used up */
    IS_PAGED
};

enum turn {
    SERVED,
    PASSED,
    STARVED,
    NEEDS_POOL
};

static enum find find_next(struct pass *pass, struct mr_binding *binding, struct mr_entry **out)
{
    struct mr_destination *destination = pass->destination;
    if (destination->exclusive && destination->exclusive != binding)
        return NOTHING;
    for (; pass->budget > 0; pass->budget--) {
        struct mr_entry *entry = mr_backlog_from(&destination->ready.resident, binding->cursor);
        if (destination->ready.paged &&
            mr_key_before(mr_binding_horizon_locked(binding), entry ? entry->row.key : MR_LAST_KEY))
            return IS_PAGED;
        if (!entry)
            return NOTHING;
        if (mr_binding_accepts_locked(binding, entry)) {
            *out = entry;
            return entry->pending ? NOT_YET : FOUND;
        }
        binding->cursor = mr_key_next(entry->row.key);
        if (mr_key_before(destination->furthest_cursor, binding->cursor))
            destination->furthest_cursor = binding->cursor;
    }
    return NOT_YET;
}

/* Past both limits, a consumer must settle what it holds before more is read for it. */
static bool may_load(const struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    if (destination->kind == MR_KIND_SUBSCRIBER)
        return mr_slow_may_load_locked(destination, binding->subscription);
    return binding->subscription->ledger.count == 0 ||
           mr_destination_bytes(destination) < destination->limit ||
           !mr_destination_crowds_broker(destination, 0);
}

static void retry_later(struct mr_destination *destination)
{
    mr_destination_wake_at_locked(destination, mr_timers_now(destination->core->timers) + RETRY_MS);
}

static bool join_group(struct mr_binding *binding, struct mr_entry *entry, uint32_t *flags)
{
    struct mr_destination *destination = binding->destination;
    struct mr_groups *groups = &destination->groups;
    const struct mr_payload *payload = entry->row.payload;
    struct mr_text group = mr_payload_field(payload, MR_FIELD_GROUP_ID);
    if (group.size == 0 || destination->kind != MR_KIND_QUEUE)
        return true;

    bool is_first;
    if (!mr_groups_deliver(groups, group, binding, payload->envelope.group_sequence < 0, &is_first))
        return false;
    entry->holds_group = true;
    *flags |= is_first ? MR_DELIVERY_FIRST_OF_GROUP : 0;
    if (groups->by_name.count > (size_t)destination->core->options.max_message_groups &&
        mr_groups_forget_oldest(groups)) {
        mr_bindings_rewind_locked(destination, MR_FIRST_KEY);
        if (mr_log_gate_pass(&destination->full_gate))
            mr_log(MR_LOG_INFO, "%s has reached maxMessageGroups, and forgets its oldest groups",
                   destination->name->text);
    }
    return true;
}

static bool has_expired(const struct mr_destination *destination, const struct mr_entry *entry)
{
    int64_t expires = entry->row.payload->envelope.expires;
    return expires > 0 && expires <= mr_timers_wall(destination->core->timers);
}

/* Where a loan is kept. A presettled one ends on delivery, so `spare` will do. */
static inline struct mr_entry *open_loan(const struct mr_binding *binding, struct mr_entry *spare)
{
    struct mr_subscription *subscription = binding->subscription;
    return subscription->presettled
               ? spare
               : mr_subscription_borrow_locked(subscription, binding->destination);
}

static inline void deliver(struct mr_destination *destination, struct mr_subscription *subscription,
                           const struct mr_delivery *deliveries, size_t count, bool borrowed)
{
    mr_subscription_deliver_locked(subscription, deliveries, count);
    *(borrowed ? &destination->counts.delivered_inline : &destination->counts.delivered_pooled) +=
        count;
    if (subscription->presettled)
        destination->counts.consumed += count;
}

static size_t credit_locked(struct mr_subscription *subscription)
{
    if (subscription->takes_calls)
        mr_call_conclude_locked(subscription);
    return mr_subscription_credit_locked(subscription);
}

/* Lends up to `limit` messages. */
static size_t lend_run(struct pass *pass, struct mr_binding *binding, size_t limit,
                       struct mr_delivery *deliveries, struct mr_entry *spare)
{
    struct mr_destination *destination = pass->destination;
    struct mr_subscription *subscription = binding->subscription;
    size_t count = 0, bytes = 0;
    while (count < limit && bytes < RUN_BYTES) {
        struct mr_entry *entry;
        enum find found = find_next(pass, binding, &entry);
        if (found == IS_PAGED && may_load(binding))
            mr_paging_load_locked(destination, &destination->ready, binding);
        if (found != FOUND)
            break;
        pass->budget--;
        if (has_expired(destination, entry)) {
            mr_failures_expire_locked(pass->work, destination, entry);
            continue;
        }
        if (entry->stored && !mr_watermark_admits_locked(destination, entry))
            break;
        uint32_t flags = 0;
        if (!join_group(binding, entry, &flags)) {
            retry_later(destination);
            break;
        }
        struct mr_entry *lent = open_loan(binding, &spare[count]);
        mr_destination_lend_locked(destination, entry, lent);
        lent->row.deliveries++;
        bytes += mr_payload_size(lent->row.payload);
        deliveries[count++] =
            mr_subscription_describe_locked(subscription, destination, &lent->row, flags);
    }
    return count;
}

/* Hold the subscription's lock as well. */
static enum turn serve_locked(struct pass *pass, struct mr_binding *binding, size_t limit)
{
    struct mr_destination *destination = pass->destination;
    struct mr_subscription *subscription = binding->subscription;
    size_t credit = credit_locked(subscription);
    if (credit == 0)
        return STARVED;
    if (pass->borrowed && !mr_dispatch_is_inline_locked(binding)) {
        struct mr_entry *entry;
        return find_next(pass, binding, &entry) == NOTHING ? PASSED : NEEDS_POOL;
    }
    limit = credit < limit ? credit : limit;
    size_t resident = destination->ready.resident.count;
    if (!subscription->presettled &&
        !mr_ledger_reserve(&subscription->ledger, resident < limit ? resident : limit)) {
        retry_later(destination);
        return PASSED;
    }

    struct mr_delivery deliveries[RUN];
    struct mr_entry spare[RUN];
    size_t count = lend_run(pass, binding, limit, deliveries, spare);
    if (count == 0)
        return PASSED;
    deliver(destination, subscription, deliveries, count, pass->borrowed);
    for (size_t i = 0; subscription->presettled && i < count; i++)
        mr_destination_write_off_locked(destination, &spare[i], pass->work);
    return SERVED;
}

static enum turn take_turn(struct pass *pass, struct mr_binding *binding, size_t limit)
{
    struct mr_subscription *subscription = binding->subscription;
    pthread_mutex_lock(&subscription->lock);
    enum turn turn = serve_locked(pass, binding, limit);
    if (turn == STARVED) {
        mr_list_remove(&binding->hungry_node);
        mr_list_append(&subscription->starved, &binding->starved_node);
    }
    pthread_mutex_unlock(&subscription->lock);
    return turn;
}

static struct mr_binding *hungry_at(struct mr_destination *destination, struct mr_list *node)
{
    return mr_list_item(&destination->hungry, node, offsetof(struct mr_binding, hungry_node));
}

static bool shares_turns(const struct mr_binding *binding, const struct mr_binding *next)
{
    return next && next->subscription->priority == binding->subscription->priority;
}

/* Hold the subscription's lock as well. A presettled delivery takes no hold. */
static size_t serve_arrivals_locked(struct mr_binding *binding, struct mr_arrival *arrival,
                                    size_t first, size_t limit)
{
    struct mr_destination *destination = binding->destination;
    struct mr_subscription *subscription = binding->subscription;
    size_t credit = credit_locked(subscription);
    limit = credit < limit ? credit : limit;
    if (!subscription->presettled && !mr_ledger_reserve(&subscription->ledger, limit))
        return 0;

    struct mr_delivery deliveries[MR_RUN_SIZE];
    size_t count = 0;
    for (; count < limit; count++) {
        struct mr_entry entry = mr_destination_entry_locked(
            destination, arrival->payloads[first + count], arrival->now);
        uint32_t flags = 0;
        if (entry.stored || has_expired(destination, &entry) ||
            !mr_binding_accepts_locked(binding, &entry) || !join_group(binding, &entry, &flags))
            break;
        entry.row.deliveries++;
        if (!subscription->presettled) {
            mr_destination_lend_new_locked(
                destination, &entry, mr_subscription_borrow_locked(subscription, destination));
            arrival->spare_holds[first + count]--;
        }
        deliveries[count] =
            mr_subscription_describe_locked(subscription, destination, &entry.row, flags);
    }
    if (count > 0)
        deliver(destination, subscription, deliveries, count, true);
    destination->counts.enqueued += count;
    return count;
}

size_t mr_dispatch_on_arrival_locked(struct mr_destination *destination, struct mr_arrival *arrival,
                                     size_t next, size_t end)
{
    while (next < end) {
        struct mr_binding *binding = mr_dispatch_next_inline_locked(destination);
        if (!binding)
            break;
        bool shares = shares_turns(binding, hungry_at(destination, binding->hungry_node.next));
        pthread_mutex_lock(&binding->subscription->lock);
        size_t served = serve_arrivals_locked(binding, arrival, next, shares ? 1 : end - next);
        pthread_mutex_unlock(&binding->subscription->lock);
        if (served == 0)
            break;
        if (shares)
            mr_binding_await_turn_locked(binding);
        next += served;
    }
    return next;
}

enum mr_drained mr_dispatch_locked(struct mr_destination *destination, bool borrowed,
                                   struct mr_work *work)
{
    if (destination->revived)
        mr_bindings_admit_revived_locked(destination);
    if (destination->core->stopping)
        return MR_DRAINED;
    if (!mr_core_holds_store(destination->core)) {
        retry_later(destination);
        return MR_DRAINED;
    }

    struct pass pass = {destination, work, borrowed, BATCH};
    struct mr_binding *binding = hungry_at(destination, destination->hungry.next);
    while (binding && mr_line_length(&destination->ready) > 0) {
        struct mr_binding *next = hungry_at(destination, binding->hungry_node.next);
        bool shares = shares_turns(binding, next);
        enum turn turn = take_turn(&pass, binding, shares ? 1 : RUN);
        if (turn == NEEDS_POOL)
            return MR_DRAIN_IN_POOL;
        if (turn == SERVED && shares)
            mr_binding_await_turn_locked(binding);
        if (pass.budget <= 0)
            return MR_DRAIN_AGAIN;
        if (turn != SERVED || shares)
            binding = next;
    }
    return MR_DRAINED;
}

bool mr_dispatch_has_prospects(struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    struct pass pass = {.destination = destination, .budget = BATCH};
    struct mr_entry *entry;

    pthread_mutex_lock(&destination->lock);
    enum find found = find_next(&pass, binding, &entry);
    pthread_mutex_lock(&binding->subscription->lock);
    bool prospects = found == IS_PAGED ? may_load(binding) : found != NOTHING;
    pthread_mutex_unlock(&binding->subscription->lock);
    pthread_mutex_unlock(&destination->lock);
    return prospects;
}
