#include "broker/transaction.h"

#include <stdlib.h>

#include "broker/failure.h"
#include "broker/registry.h"
#include "broker/route.h"
#include "broker/schedule.h"
#include "broker/settle.h"

struct held_send {
    struct mr_destination *destination; /* pinned */
    struct mr_payload *payload;         /* held, or NULL once it is routed */
    int64_t delay;
};

/* The next `count` of the transaction's loans. */
struct held_settlement {
    struct mr_subscription *subscription; /* retained */
    size_t count;
    enum mr_outcome outcome;
    bool is_recorded; /* the commit itself ends these loans in the store */
};

mr_status mr_transaction_begin(struct mr_peer *peer, uint64_t id)
{
    struct mr_core *core = peer->core;
    if (id == 0 || mr_idmap_get(&peer->transactions, id))
        return mr_fail(MR_EINVAL, "that transaction has begun already");
    if ((int64_t)peer->transactions.count >= core->options.max_transactions)
        return mr_core_refuse(core, mr_fail(MR_ELIMIT,
                                            "this connection has reached maxTransactions (%lld)",
                                            (long long)core->options.max_transactions));
    struct mr_transaction *transaction = malloc(sizeof *transaction);
    if (!transaction || !mr_idmap_put(&peer->transactions, id, transaction)) {
        free(transaction);
        return mr_out_of_memory();
    }
    *transaction = (struct mr_transaction){.peer = peer, .id = id};
    mr_list_append(&peer->open_transactions, &transaction->node);
    return MR_OK;
}

mr_status mr_transaction_find(struct mr_peer *peer, uint64_t id, struct mr_transaction **out)
{
    struct mr_transaction *transaction = mr_idmap_get(&peer->transactions, id);
    if (!transaction)
        return mr_fail(MR_ENOTFOUND, "that transaction has not begun, or has ended");
    *out = transaction;
    return MR_OK;
}

static mr_status check_size(const struct mr_transaction *transaction, size_t cost)
{
    struct mr_core *core = transaction->peer->core;
    size_t most = (size_t)core->options.max_transaction_size;
    if (transaction->bytes + cost > most)
        return mr_core_refuse(
            core,
            mr_fail(MR_ELIMIT, "the transaction would pass maxTransactionSize (%zu bytes)", most));
    size_t all = core->transaction_bytes + cost;
    if (all > most && all > core->memory.limit)
        return mr_core_refuse(
            core, mr_fail(MR_EFULL, "open transactions have filled the broker's memoryLimit"));
    return MR_OK;
}

mr_status mr_transaction_add_send(struct mr_transaction *transaction,
                                  struct mr_destination *destination, struct mr_payload *payload,
                                  int64_t delay)
{
    struct mr_core *core = transaction->peer->core;
    size_t cost = mr_memory_cost(payload);
    struct held_send send = {destination, payload, delay};
    mr_status status = check_size(transaction, cost);
    if (status == MR_OK && !mr_buffer_append(&transaction->sends, &send, sizeof send))
        status = mr_out_of_memory();
    if (status != MR_OK) {
        mr_memory_drop(&core->memory, payload);
        return status;
    }
    mr_registry_pin(destination);
    transaction->bytes += cost;
    core->transaction_bytes += cost;
    return MR_OK;
}

static struct held_settlement *settlements_of(const struct mr_transaction *transaction,
                                              size_t *count)
{
    *count = mr_buffer_count(&transaction->settlements, struct held_settlement);
    return mr_buffer_items(&transaction->settlements, struct held_settlement);
}

static void hold_run(struct mr_transaction *transaction, struct mr_work *work,
                     struct mr_subscription *subscription, const struct mr_loan *loans,
                     size_t count, enum mr_outcome outcome)
{
    if (!mr_buffer_reserve(&transaction->settlements, sizeof(struct held_settlement)) ||
        !mr_buffer_append(&transaction->loans, loans, count * sizeof *loans)) {
        transaction->spoilt = true;
        mr_settle_restore(work, subscription, loans, count);
        return;
    }
    size_t runs;
    struct held_settlement *settlements = settlements_of(transaction, &runs);
    if (runs > 0 && outcome == MR_CONSUMED && settlements[runs - 1].outcome == outcome &&
        settlements[runs - 1].subscription == subscription) {
        settlements[runs - 1].count += count;
        return;
    }
    mr_lane_retain(&subscription->lane);
    struct held_settlement settlement = {
        .subscription = subscription, .count = count, .outcome = outcome};
    mr_buffer_append(&transaction->settlements, &settlement, sizeof settlement);
}

void mr_transaction_hold(struct mr_transaction *transaction, struct mr_work *work,
                         struct mr_subscription *subscription, const struct mr_loan *loans,
                         size_t count, enum mr_outcome outcome)
{
    /* Each rejection is a run of its own, since each may or may not reach a dead-letter queue. */
    size_t run = outcome == MR_REJECTED ? 1 : count;
    for (size_t i = 0; i < count && !subscription->browser; i += run)
        hold_run(transaction, work, subscription, loans + i, run, outcome);
}

/* Frees a transaction that its peer no longer lists. */
static void discard(struct mr_transaction *transaction)
{
    struct mr_core *core = transaction->peer->core;
    const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
    for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++) {
        if (sends[i].payload)
            mr_memory_drop(&core->memory, sends[i].payload);
        mr_registry_unpin(sends[i].destination);
    }
    size_t count;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
    for (size_t i = 0; i < count; i++)
        mr_lane_release(&settlements[i].subscription->lane);
    core->transaction_bytes -= transaction->bytes;
    mr_buffer_free(&transaction->sends);
    mr_buffer_free(&transaction->loans);
    mr_buffer_free(&transaction->settlements);
    free(transaction->cause);
    free(transaction->rollback_cause);
    free(transaction);
}

/* Restores by subscription, not by run, because each restore sorts a whole ledger. */
static void restore_loans(struct mr_transaction *transaction, struct mr_work *work)
{
    size_t count, first = 0, end = 0;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
    for (size_t i = 0; i < count; i++) {
        end += settlements[i].count;
        if (i + 1 < count && settlements[i + 1].subscription == settlements[i].subscription)
            continue;
        mr_settle_restore(work, settlements[i].subscription,
                          mr_buffer_items(&transaction->loans, struct mr_loan) + first,
                          end - first);
        first = end;
    }
}

static void end_recorded_loan(const struct mr_loan *loan, enum mr_outcome outcome)
{
    struct mr_destination *destination = loan->destination;
    pthread_mutex_lock(&destination->lock);
    ++*(outcome == MR_CONSUMED ? &destination->counts.consumed
                               : &destination->counts.dead_lettered);
    mr_destination_write_off_locked(destination, &loan->entry, NULL);
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
}

static void end_loans(struct mr_transaction *transaction, struct mr_work *work)
{
    size_t count;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
    const struct mr_loan *loans = mr_buffer_items(&transaction->loans, struct mr_loan);
    for (size_t i = 0; i < count; loans += settlements[i++].count) {
        for (size_t j = 0; j < settlements[i].count && settlements[i].is_recorded; j++)
            end_recorded_loan(&loans[j], settlements[i].outcome);
        if (!settlements[i].is_recorded)
            mr_settle_loans(work, loans, settlements[i].count, settlements[i].outcome);
    }
    if (work->failures.data) {
        work->cause = transaction->cause;
        transaction->cause = NULL;
    }
}

static void after_commit(struct mr_work *work, mr_status status)
{
    struct mr_transaction *transaction = work->subject;
    struct mr_work rest = {.core = work->core};
    if (status == MR_OK)
        end_loans(transaction, &rest);
    else
        restore_loans(transaction, &rest);
    discard(transaction);
    mr_work_finish(&rest);
}

static bool was_purged(const struct mr_loan *loan)
{
    pthread_mutex_lock(&loan->destination->lock);
    bool purged = mr_destination_purged_locked(loan->destination, &loan->entry);
    pthread_mutex_unlock(&loan->destination->lock);
    return purged;
}

static void record_loans(struct mr_transaction *transaction, struct mr_work *work)
{
    size_t count;
    struct held_settlement *settlements = settlements_of(transaction, &count);
    const struct mr_loan *loans = mr_buffer_items(&transaction->loans, struct mr_loan);
    const char *cause = transaction->cause ? transaction->cause : MR_REJECTED_CAUSE;
    for (size_t i = 0; i < count; loans += settlements[i++].count) {
        struct held_settlement *settlement = &settlements[i];
        settlement->is_recorded =
            settlement->outcome == MR_CONSUMED ||
            (settlement->outcome == MR_REJECTED && !was_purged(loans) &&
             mr_failures_copy_to_dead_letters(work, loans->destination, &loans->entry, cause));
        for (size_t j = 0; j < settlement->count && settlement->is_recorded; j++)
            if (loans[j].entry.stored)
                mr_work_remove_row(work, loans[j].destination, &loans[j].entry);
    }
}

static mr_status route_sends(struct mr_transaction *transaction, struct mr_work *work)
{
    struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
    mr_status status = MR_OK;
    for (size_t i = 0;
         status == MR_OK && i < mr_buffer_count(&transaction->sends, struct held_send); i++) {
        status = mr_route(work, sends[i].destination, &sends[i].payload, 1,
                          mr_schedule_due(work->core, sends[i].delay));
        sends[i].payload = NULL;
    }
    return status;
}

void mr_transaction_commit_now(struct mr_transaction *transaction)
{
    struct mr_peer *peer = transaction->peer;
    struct mr_work work = {.core = peer->core,
                           .peer = peer,
                           .token = transaction->token,
                           .then = after_commit,
                           .subject = transaction,
                           .atomic = true,
                           .refusable = true};
    mr_list_remove(&transaction->node);
    mr_status status = transaction->spoilt
                           ? mr_fail(MR_EROLLEDBACK, "the transaction was rolled back: %s",
                                     transaction->rollback_cause ? transaction->rollback_cause
                                                                 : "a request in it failed")
                           : route_sends(transaction, &work);
    if (status == MR_OK) {
        record_loans(transaction, &work);
        mr_work_finish(&work);
        return;
    }
    mr_work_abandon(&work);
    mr_peer_answer_locked(peer, work.token, status);
    after_commit(&work, status);
}

void mr_transaction_commit(struct mr_transaction *transaction, uint64_t token)
{
    mr_idmap_remove(&transaction->peer->transactions, transaction->id);
    transaction->committing = true;
    transaction->token = token;
    if (transaction->waiting_sends > 0) {
        struct mr_buffer destinations = {0};
        const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++)
            if (i == 0 || sends[i].destination != sends[i - 1].destination)
                mr_buffer_append(&destinations, &sends[i].destination,
                                 sizeof(struct mr_destination *));
        if (mr_stalls_add_commit(transaction, &destinations) == MR_OK)
            return;
        mr_stalls_cancel(transaction->peer, transaction);
    }
    mr_transaction_commit_now(transaction);
}

void mr_transaction_abort(struct mr_transaction *transaction, struct mr_work *work)
{
    if (!transaction->committing)
        mr_idmap_remove(&transaction->peer->transactions, transaction->id);
    mr_list_remove(&transaction->node);
    if (transaction->waiting_sends > 0 || transaction->committing)
        mr_stalls_cancel(transaction->peer, transaction);
    restore_loans(transaction, work);
    discard(transaction);
}

void mr_transactions_check_rights(struct mr_peer *peer)
{
    mr_list_each (transaction, &peer->open_transactions, struct mr_transaction, node) {
        const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
        struct mr_name name;
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++)
            if (mr_peer_parse_name(peer, mr_destination_name(sends[i].destination), MR_RIGHT_WRITE,
                                   &name) == MR_EDENIED)
                transaction->spoilt = true;
    }
}

void mr_transactions_abort(struct mr_work *work, bool all)
{
    mr_list_each (transaction, &work->peer->open_transactions, struct mr_transaction, node)
        if (all || !transaction->committing)
            mr_transaction_abort(transaction, work);
}
