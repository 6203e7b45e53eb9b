/* The end of a delivery: acknowledged, failed, requeued, or held past lockDuration. */
#include "broker/queue/subscription.h"

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/lazy.h"
#include "broker/queue/shed.h"
#include "broker/queue/slow.h"

enum {
    AT_ONCE = MR_MAX_JOINED + 1, /* so that joined settlements are checked and taken as one */
    MAX_CAUSE = 1000
};

static void fail_or_return_locked(struct mr_update *update, const struct mr_unacked *unacked,
                                  enum mr_outcome outcome)
{
    struct mr_destination *destination = unacked->destination;
    const struct mr_entry *entry = &unacked->entry;
    if (mr_destination_purged_locked(destination, entry)) {
        mr_in_flight_remove_locked(destination, entry, update);
        return;
    }
    if (!entry->row.payload && !entry->stored) {
        mr_slow_drop_shed_locked(destination, entry);
        return;
    }
    int64_t most = destination->flow.maximum_deliveries;
    bool is_undecided =
        outcome != MR_RELEASED || (most != MR_UNLIMITED && entry->row.deliveries >= most);
    if (!is_undecided ||
        !mr_update_add_undecided(update,
                                 &(struct mr_undecided){*entry, destination, .outcome = outcome}))
        mr_update_requeue_locked(update, destination, entry, entry->row.key.rank);
}

void mr_settle_unacked(struct mr_update *update, const struct mr_unacked *items, size_t count,
                       enum mr_outcome outcome)
{
    for (size_t i = 0; i < count;) {
        struct mr_destination *destination = items[i].destination;
        if (!destination) {
            i++;
            continue;
        }
        size_t end = i + 1;
        while (end < count && items[end].destination == destination)
            end++;
        pthread_mutex_lock(&destination->lock);
        if (outcome == MR_CONSUMED)
            mr_in_flight_consume_locked(destination, items + i, end - i, update);
        else
            for (size_t each = i; each < end; each++)
                fail_or_return_locked(update, &items[each], outcome);
        i = end;
        mr_intake_end_wait_locked(destination);
        if (destination->ready.paged)
            mr_destination_wake_locked(destination); /* a page may have waited for this room */
        pthread_mutex_unlock(&destination->lock);
    }
}

void mr_settle_for(struct mr_update *update, const struct mr_subscription *subscription,
                   const struct mr_unacked *items, size_t count, enum mr_outcome outcome)
{
    size_t next = mr_buffer_count(&update->undecided, struct mr_undecided);
    mr_settle_unacked(update, items, count, outcome);
    for (; next < mr_buffer_count(&update->undecided, struct mr_undecided); next++)
        mr_buffer_items(&update->undecided, struct mr_undecided)[next].retry =
            subscription->options->retry;
}

void mr_settle_restore(struct mr_update *update, struct mr_subscription *subscription,
                       const struct mr_unacked *items, size_t count)
{
    mr_subscription_lock(subscription);
    bool restored =
        !subscription->stopped && mr_unacked_restore(&subscription->unacked, items, count);
    if (restored && !subscription->browser)
        mr_unacked_charge(&subscription->unacked, &update->shared->memory);
    if (restored && subscription->options->lock_duration)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&subscription->lock);
    if (restored)
        mr_lazy_note_restored(subscription, items, count);
    else
        mr_settle_unacked(update, items, count, MR_RELEASED);
}

static void keep_locked(struct mr_subscription *subscription, struct mr_unacked *unacked,
                        const struct mr_settlement *settlement)
{
    bool is_locked = unacked->deadline != MR_NEVER;
    if (settlement->outcome == MR_RECEIVED || (settlement->outcome == MR_QUEUED && !is_locked)) {
        mr_unacked_receive(&subscription->unacked, unacked);
    } else if (settlement->outcome == MR_EXTENDED && is_locked) {
        unacked->extended = true;
        mr_subscription_start_lock_locked(
            subscription, unacked,
            settlement->duration > 0 ? settlement->duration : subscription->options->lock_duration);
    }
}

/* Applies the settlement from *next on, and copies out up to AT_ONCE deliveries that it ends. */
static size_t take_locked(struct mr_subscription *subscription,
                          const struct mr_settlement *settlement, uint64_t *next,
                          struct mr_unacked *ended)
{
    struct mr_unacked_list *list = &subscription->unacked;
    if (*next > settlement->last)
        return 0;
    if (settlement->outcome != MR_RECEIVED && settlement->outcome != MR_QUEUED &&
        settlement->outcome != MR_EXTENDED) {
        size_t count = mr_unacked_take(list, *next, settlement->last, ended, AT_ONCE);
        if (mr_unacked_needs_trim(list))
            mr_unacked_trim(list, &subscription->sink->shared->memory);
        for (size_t i = 0; settlement->outcome == MR_RELEASED && i < count; i++)
            ended[i].entry.row.deliveries--;
        *next = count > 0 ? ended[count - 1].tag + 1 : *next;
        return count;
    }
    struct mr_unacked *unacked = mr_unacked_from(list, *next);
    while (unacked && unacked->tag <= settlement->last) {
        keep_locked(subscription, unacked, settlement);
        /* Many gaps may follow the last, and crossing them each time would be quadratic. */
        unacked = unacked->tag < settlement->last ? mr_unacked_next(list, unacked) : NULL;
    }
    return 0;
}

void mr_settle_note_cause(char **cause, const struct mr_settlement *settlement)
{
    bool has_cause = settlement->outcome == MR_FAILED || settlement->outcome == MR_REJECTED;
    if (!has_cause || !settlement->cause || *cause)
        return;
    size_t size = mr_text_cut(mr_text_of(settlement->cause), MAX_CAUSE).size;
    *cause = strndup(settlement->cause, size); /* without memory, a general cause stands in */
}

mr_status mr_settle(struct mr_update *update, struct mr_subscription *subscription,
                    const struct mr_settlement *settlement, struct mr_buffer *held)
{
    mr_subscription_lock(subscription);
    if (!mr_unacked_holds(&subscription->unacked, settlement->last - settlement->joined,
                          settlement->last)) {
        pthread_mutex_unlock(&subscription->lock);
        return mr_fail(
            MR_ESTALE,
            subscription->options->lock_duration
                ? "that message is settled already, or its lockDuration has passed"
                : "that message is settled already, or was never delivered to this consumer");
    }

    for (uint64_t next = settlement->first;;) {
        struct mr_unacked ended[AT_ONCE];
        size_t count = take_locked(subscription, settlement, &next, ended);
        if (subscription->unacked.count > 0)
            subscription->settled_at = mr_timers_now_coarse(update->shared->timers);
        bool done = count < AT_ONCE || next > settlement->last;
        /* What is requeued must be in its place before its credit brings later messages. */
        bool feeds_now = settlement->outcome != MR_RELEASED || count == 0;
        if (feeds_now)
            mr_subscription_feed_locked(subscription);
        pthread_mutex_unlock(&subscription->lock);

        if (!held) {
            mr_settle_for(update, subscription, ended, count, settlement->outcome);
        } else if (!subscription->browser) {
            mr_lazy_note_held(ended, count);
            if (!mr_buffer_append(held, ended, count * sizeof *ended))
                mr_settle_restore(update, subscription, ended, count);
        }
        if (done && feeds_now)
            break;
        mr_subscription_lock(subscription);
    }
    if (update->undecided.data)
        mr_settle_note_cause(&update->cause, settlement);
    return MR_OK;
}

/* A subscriber's queue stands for the message's topic. Nobody misses what a history loses. */
static void advise(struct mr_destination *destination, const struct mr_entry *entry,
                   enum mr_advice_kind kind)
{
    struct mr_payload *payload = entry->row.payload;
    if (!payload || destination->definition.kind == MR_KIND_HISTORY)
        return;
    struct mr_text name = destination->definition.kind == MR_KIND_QUEUE
                              ? mr_destination_name(destination)
                              : mr_payload_field(payload, MR_FIELD_DESTINATION);
    mr_advise(destination->shared,
              (struct mr_advice){kind, .destination = name, .message = payload});
}

void mr_settle_committed(const struct mr_unacked *unacked, bool dead_lettered)
{
    struct mr_destination *destination = unacked->destination;
    if (dead_lettered)
        advise(destination, &unacked->entry, MR_ADVICE_DEAD_LETTER);
    pthread_mutex_lock(&destination->lock);
    ++*(dead_lettered ? &destination->counts.dead_lettered : &destination->counts.consumed);
    mr_in_flight_remove_locked(destination, &unacked->entry, NULL);
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
}

void mr_undecided_requeue(struct mr_update *update, const struct mr_undecided *undecided,
                          int64_t due)
{
    struct mr_destination *destination = undecided->destination;
    pthread_mutex_lock(&destination->lock);
    destination->counts.retried += !undecided->is_due;
    mr_update_requeue_locked(update, destination, &undecided->entry,
                             due ? mr_destination_due_rank_locked(destination, due)
                                 : undecided->entry.row.key.rank);
    pthread_mutex_unlock(&destination->lock);
}

void mr_undecided_condemn(struct mr_update *update, const struct mr_undecided *undecided,
                          const char *cause)
{
    struct mr_destination *destination = undecided->destination;
    int64_t now = mr_timers_now(destination->shared->timers);
    pthread_mutex_lock(&destination->lock);
    mr_shed_note_cause_locked(destination, undecided->entry.row.key.serial, cause);
    mr_update_requeue_locked(update, destination, &undecided->entry,
                             mr_destination_due_rank_locked(destination, now));
    pthread_mutex_unlock(&destination->lock);
}

void mr_undecided_remove(struct mr_update *update, const struct mr_undecided *undecided,
                         bool dead_lettered)
{
    struct mr_destination *destination = undecided->destination;
    if (undecided->outcome == MR_EXPIRED)
        advise(destination, &undecided->entry, MR_ADVICE_EXPIRED);
    if (dead_lettered)
        advise(destination, &undecided->entry, MR_ADVICE_DEAD_LETTER);
    pthread_mutex_lock(&destination->lock);
    destination->counts.expired += undecided->outcome == MR_EXPIRED;
    destination->counts.dead_lettered += dead_lettered;
    mr_in_flight_remove_locked(destination, &undecided->entry, update);
    pthread_mutex_unlock(&destination->lock);
}

/* Locks start in tag order, so the search ends at the first live one that was never extended. */
static size_t take_lapsed_locked(struct mr_subscription *subscription, struct mr_update *update,
                                 int64_t now, struct mr_unacked *ended)
{
    struct mr_unacked_list *list = &subscription->unacked;
    size_t count = 0;
    int64_t next = MR_NEVER;
    for (struct mr_unacked *unacked = mr_unacked_from(list, 0); unacked;
         unacked = mr_unacked_next(list, unacked)) {
        if (unacked->deadline <= now && count < AT_ONCE) {
            if (!mr_pace_admits_locked(&subscription->pacer, update, &unacked->entry, 0)) {
                next = mr_time_earlier(next, now + MR_PACE_RETRY_MS);
                break;
            }
            unacked->entry.avoid = subscription->number;
            ended[count++] = *unacked;
            mr_unacked_remove(list, unacked);
            continue;
        }
        next = unacked->deadline < next ? unacked->deadline : next;
        if (!unacked->extended)
            break;
    }
    subscription->next_lapse = next;
    if (next != MR_NEVER)
        mr_timer_set(subscription->sink->shared->timers, &subscription->timer, next);
    return count;
}

void mr_settle_lapsed(struct mr_subscription *subscription, int64_t now)
{
    struct mr_unacked ended[AT_ONCE];
    struct mr_update update = {.shared = subscription->sink->shared};
    mr_subscription_lock(subscription);
    bool has_waited = mr_pace_resume_locked(&subscription->pacer);
    size_t count = take_lapsed_locked(subscription, &update, now, ended);
    if (has_waited)
        mr_pace_pass_on_locked(&subscription->pacer, update.shared);
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);

    mr_settle_for(&update, subscription, ended, count, MR_FAILED);
    if (update.undecided.data)
        update.cause = strdup("it was not settled within lockDuration");
    mr_update_finish(&update);
}
