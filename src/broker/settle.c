#include "broker/settle.h"

#include <stdlib.h>

#include "broker/failure.h"
#include "broker/slow.h"
#include "broker/transaction.h"
#include "broker/work.h"

enum {
    LOANS_AT_ONCE = 64,
    MAX_CAUSE = 1000
};

static void end_loan_locked(struct mr_work *work, const struct mr_loan *loan,
                            enum mr_outcome outcome)
{
    struct mr_destination *destination = loan->destination;
    const struct mr_entry *entry = &loan->entry;
    if (outcome == MR_CONSUMED) {
        destination->counts.consumed++;
        mr_destination_write_off_locked(destination, entry, work);
        return;
    }
    if (!entry->row.payload) {
        mr_slow_requeue_shed_locked(destination, entry);
        return;
    }
    if (mr_destination_purged_locked(destination, entry)) {
        mr_destination_write_off_locked(destination, entry, work);
        return;
    }
    int64_t most = destination->flow.maximum_deliveries;
    bool needs_judging =
        outcome != MR_RELEASED || (most != MR_UNLIMITED && entry->row.deliveries >= most);
    if (!needs_judging || !mr_failures_add(work, destination, entry, outcome))
        mr_work_return_locked(work, destination, entry, entry->row.key.rank);
}

void mr_settle_loans(struct mr_work *work, const struct mr_loan *loans, size_t count,
                     enum mr_outcome outcome)
{
    for (size_t i = 0; i < count;) {
        struct mr_destination *destination = loans[i].destination;
        if (!destination) {
            i++;
            continue;
        }
        pthread_mutex_lock(&destination->lock);
        for (; i < count && loans[i].destination == destination; i++)
            end_loan_locked(work, &loans[i], outcome);
        if (destination->ready.paged)
            mr_destination_wake_locked(destination); /* a page may have waited for this room */
        pthread_mutex_unlock(&destination->lock);
    }
}

void mr_settle_start_lock_locked(struct mr_subscription *subscription, struct mr_loan *loan,
                                 int64_t duration)
{
    struct mr_timers *timers = subscription->peer->core->timers;
    loan->deadline = mr_time_after(mr_timers_now(timers), duration);
    if (loan->deadline < subscription->next_lapse) {
        subscription->next_lapse = loan->deadline;
        mr_timer_set(timers, &subscription->timer, loan->deadline);
    }
}

void mr_settle_restore(struct mr_work *work, struct mr_subscription *subscription,
                       const struct mr_loan *loans, size_t count)
{
    pthread_mutex_lock(&subscription->lock);
    bool restored = !subscription->closed && mr_ledger_restore(&subscription->ledger, loans, count);
    if (restored && subscription->lock_duration)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&subscription->lock);
    if (!restored)
        mr_settle_loans(work, loans, count, MR_RELEASED);
}

static void keep_locked(struct mr_subscription *subscription, struct mr_loan *loan,
                        const struct mr_settlement *settlement)
{
    if (settlement->outcome == MR_RECEIVED) {
        mr_ledger_receive(&subscription->ledger, loan);
    } else if (loan->deadline != MR_NEVER) {
        loan->extended = true;
        mr_settle_start_lock_locked(subscription, loan,
                                    settlement->duration > 0 ? settlement->duration
                                                             : subscription->lock_duration);
    }
}

/* Applies the settlement from *next on, and copies out up to LOANS_AT_ONCE loans that it ends. */
static size_t take_locked(struct mr_subscription *subscription,
                          const struct mr_settlement *settlement, uint64_t *next,
                          struct mr_loan *taken)
{
    struct mr_ledger *ledger = &subscription->ledger;
    bool keeps = settlement->outcome == MR_RECEIVED || settlement->outcome == MR_EXTENDED;
    size_t count = 0;
    struct mr_loan *loan = *next <= settlement->last ? mr_ledger_from(ledger, *next) : NULL;
    while (loan && loan->tag <= settlement->last && count < LOANS_AT_ONCE) {
        *next = loan->tag + 1;
        if (keeps) {
            keep_locked(subscription, loan, settlement);
        } else {
            loan->entry.row.deliveries -= settlement->outcome == MR_RELEASED;
            taken[count++] = *loan;
            mr_ledger_remove(ledger, loan);
        }
        /* Many gaps may follow the last, and crossing them each time would be quadratic. */
        loan = loan->tag < settlement->last ? mr_ledger_next(ledger, loan) : NULL;
    }
    return count;
}

static void note_cause(char **cause, const struct mr_settlement *settlement)
{
    bool has_cause = settlement->outcome == MR_FAILED || settlement->outcome == MR_REJECTED;
    if (!has_cause || !settlement->cause || *cause)
        return;
    size_t size = strnlen(settlement->cause, MAX_CAUSE);
    while (size > 0 && (settlement->cause[size] & 0xC0) == 0x80)
        size--;                                /* do not cut a character in two */
    *cause = strndup(settlement->cause, size); /* without memory, a general cause stands in */
}

mr_status mr_settle_locked(struct mr_work *work, struct mr_subscription *subscription,
                           const struct mr_settlement *settlement,
                           struct mr_transaction *transaction)
{
    mr_call_lock_ledger(subscription);
    const struct mr_loan *last = mr_ledger_from(&subscription->ledger, settlement->last);
    if (!last || last->tag != settlement->last) {
        pthread_mutex_unlock(&subscription->lock);
        return mr_fail(
            MR_ESTALE,
            subscription->lock_duration
                ? "that message is settled already, or its lockDuration has passed"
                : "that message is settled already, or was never delivered to this consumer");
    }

    for (uint64_t next = settlement->first;;) {
        struct mr_loan taken[LOANS_AT_ONCE];
        size_t count = take_locked(subscription, settlement, &next, taken);
        bool done = count < LOANS_AT_ONCE;
        /* What is handed back must be in its place before its credit brings later messages. */
        bool feeds_now = settlement->outcome != MR_RELEASED || count == 0;
        if (feeds_now)
            mr_subscription_feed_locked(subscription);
        pthread_mutex_unlock(&subscription->lock);

        if (transaction)
            mr_transaction_hold(transaction, work, subscription, taken, count, settlement->outcome);
        else
            mr_settle_loans(work, taken, count, settlement->outcome);
        if (done && feeds_now)
            break;
        pthread_mutex_lock(&subscription->lock);
    }
    if (transaction || work->failures.data)
        note_cause(transaction ? &transaction->cause : &work->cause, settlement);
    return MR_OK;
}

/* Locks start in tag order, so the search ends at the first live one that was never extended. */
static size_t take_lapsed_locked(struct mr_subscription *subscription, int64_t now,
                                 struct mr_loan *taken)
{
    struct mr_ledger *ledger = &subscription->ledger;
    size_t count = 0;
    int64_t next = MR_NEVER;
    for (struct mr_loan *loan = mr_ledger_from(ledger, 0); loan;
         loan = mr_ledger_next(ledger, loan)) {
        if (loan->deadline <= now && count < LOANS_AT_ONCE) {
            loan->entry.avoid = subscription->number;
            taken[count++] = *loan;
            mr_ledger_remove(ledger, loan);
            continue;
        }
        next = loan->deadline < next ? loan->deadline : next;
        if (!loan->extended)
            break;
    }
    subscription->next_lapse = next;
    if (next != MR_NEVER)
        mr_timer_set(subscription->peer->core->timers, &subscription->timer, next);
    return count;
}

void mr_settle_lapsed(struct mr_subscription *subscription, int64_t now)
{
    struct mr_loan taken[LOANS_AT_ONCE];
    pthread_mutex_lock(&subscription->lock);
    size_t count = take_lapsed_locked(subscription, now, taken);
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);

    struct mr_work work = {.core = subscription->peer->core};
    mr_settle_loans(&work, taken, count, MR_FAILED);
    if (work.failures.data)
        work.cause = strdup("it was not settled within lockDuration");
    mr_work_finish(&work);
}
