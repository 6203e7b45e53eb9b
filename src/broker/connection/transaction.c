/* What an open transaction collects, and its rollback. Its commit is in commit.c. */
#include "broker/connection/transaction.h"

#include <stdlib.h>

#include "broker/connection/branch.h"
#include "broker/connection/budget.h"
#include "broker/connection/requests.h"

enum {
    TRANSACTION_COST = 768, /* while it is empty, with what its transport keeps */
    USUAL_NAME = 256
};

static mr_status check_room(struct mr_shared *shared, size_t held)
{
    const struct mr_memory *memory = &shared->memory;
    if (mr_memory_has_room_for_transaction(memory, held))
        return mr_footprint_check(shared, "transaction", held, true);
    return mr_shared_refuse(
        shared, mr_fail(MR_ELIMIT,
                        "the broker's memoryLimit (%zu bytes) has no room for another transaction "
                        "of a connection that has several, or large ones: those that are open "
                        "take a quarter of it",
                        (size_t)memory->limit));
}

static void resize_footprint(struct mr_transaction *transaction, size_t size)
{
    struct mr_memory *memory = &transaction->conn->sink.shared->memory;
    memory->in_transactions += size - transaction->footprint;
    mr_memory_resize_footprint(memory, transaction->footprint, size);
    transaction->footprint = size;
}

mr_status mr_transaction_begin(struct mr_conn *conn, uint64_t id, size_t name_size)
{
    struct mr_shared *shared = conn->sink.shared;
    if (id == 0 || mr_idmap_get(&conn->transactions, id))
        return mr_fail(MR_EINVAL, "that transaction has begun already");
    if ((int64_t)conn->transactions.count >= shared->options.max_transactions)
        return mr_shared_refuse(
            shared, mr_fail(MR_ELIMIT, "this connection has reached maxTransactions (%lld)",
                            (long long)shared->options.max_transactions));
    /* A connection's own cost covers one transaction. */
    size_t held = name_size > USUAL_NAME ? MR_MANY_HELD : conn->transactions.count;
    mr_status status = held > 0 ? check_room(shared, held) : MR_OK;
    if (status != MR_OK)
        return status;
    struct mr_transaction *transaction = malloc(sizeof *transaction);
    if (!transaction || !mr_idmap_put(&conn->transactions, id, transaction)) {
        free(transaction);
        return mr_out_of_memory();
    }
    *transaction = (struct mr_transaction){.conn = conn, .id = id};
    if (held > 0)
        resize_footprint(transaction, TRANSACTION_COST + name_size);
    mr_list_append(&conn->open_transactions, &transaction->node);
    return MR_OK;
}

mr_status mr_transaction_find(struct mr_conn *conn, uint64_t id, struct mr_transaction **out)
{
    struct mr_transaction *transaction = mr_idmap_get(&conn->transactions, id);
    if (!transaction)
        return mr_fail(MR_ENOTFOUND, "that transaction has not begun, or has ended");
    *out = transaction;
    return MR_OK;
}

bool mr_transaction_has_room(const struct mr_transaction *transaction,
                             struct mr_destination *destination, const struct mr_demand *demand,
                             struct mr_limit *limit)
{
    const struct mr_conn *conn = transaction->conn;
    struct mr_demand whole = *demand;
    whole.cost += mr_budget_overhead(destination);
    return transaction->rollback_only || mr_budget_refuses(conn, whole.cost) ||
           mr_capacity_in_memory(destination, &whole, mr_budget_may_overdraw(conn), limit);
}

static mr_status check_size(const struct mr_transaction *transaction, size_t cost, size_t overhead)
{
    struct mr_shared *shared = transaction->conn->sink.shared;
    size_t most = (size_t)shared->options.max_transaction_size;
    if (transaction->bytes + cost > most)
        return mr_shared_refuse(
            shared,
            mr_fail(MR_ELIMIT, "the transaction would pass maxTransactionSize (%zu bytes)", most));
    if (mr_budget_refuses(transaction->conn, cost + overhead))
        return mr_shared_refuse(
            shared, mr_fail(MR_EFULL,
                            "this connection's open transactions would pass their share of the "
                            "broker's memoryLimit (%zu bytes)",
                            (size_t)shared->memory.limit));
    return MR_OK;
}

mr_status mr_transaction_add_send(struct mr_transaction *transaction,
                                  struct mr_destination *destination, struct mr_payload *payload,
                                  int64_t delay)
{
    struct mr_shared *shared = transaction->conn->sink.shared;
    size_t cost = mr_memory_cost(payload), overhead = mr_budget_overhead(destination);
    struct mr_held_send send = {destination, payload, delay};
    mr_status status = check_size(transaction, cost, overhead);
    bool keeps = !transaction->rollback_only;
    if (status == MR_OK && keeps && !mr_buffer_append(&transaction->sends, &send, sizeof send))
        status = mr_out_of_memory();
    if (status != MR_OK || !keeps) {
        mr_memory_drop(&shared->memory, payload);
        return status;
    }
    mr_destination_pin(destination);
    transaction->bytes += cost;
    transaction->overhead += overhead;
    shared->memory.used += overhead;
    transaction->budgeted += cost + overhead;
    mr_budget_take(transaction->conn, cost + overhead);
    return MR_OK;
}

mr_status mr_transaction_add_record(struct mr_transaction *transaction, struct mr_payload *record)
{
    size_t cost = mr_memory_cost(record);
    mr_status status = check_size(transaction, cost, 0);
    if (status != MR_OK || transaction->rollback_only)
        return status;
    if (!mr_buffer_append(&transaction->records, &record, sizeof(struct mr_payload *)))
        return mr_out_of_memory();
    mr_memory_hold(&transaction->conn->sink.shared->memory, mr_payload_retain(record));
    transaction->bytes += cost;
    transaction->budgeted += cost;
    mr_budget_take(transaction->conn, cost);
    return MR_OK;
}

void mr_transaction_give_budget_back(struct mr_transaction *transaction)
{
    mr_budget_give_back(transaction->conn, transaction->budgeted);
    transaction->budgeted = 0;
}

static void drop_sends(struct mr_transaction *transaction)
{
    struct mr_memory *memory = &transaction->conn->sink.shared->memory;
    const struct mr_held_send *sends = mr_buffer_items(&transaction->sends, struct mr_held_send);
    for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct mr_held_send); i++) {
        if (sends[i].payload)
            mr_memory_drop(memory, sends[i].payload);
        mr_destination_unpin(sends[i].destination);
    }
    mr_buffer_free(&transaction->sends);
    for (size_t i = 0; i < mr_buffer_count(&transaction->records, struct mr_payload *); i++)
        mr_memory_drop(memory, mr_buffer_items(&transaction->records, struct mr_payload *)[i]);
    mr_buffer_free(&transaction->records);
    mr_jobs_drop_removals_locked(transaction);
    mr_transaction_give_budget_back(transaction);
    mr_memory_refund(memory, transaction->overhead);
    transaction->bytes = transaction->overhead = 0;
}

void mr_transaction_fail(struct mr_transaction *transaction, const char *reason)
{
    transaction->rollback_only = true;
    if (!transaction->rollback_cause) /* without memory, a general cause stands in */
        transaction->rollback_cause = strdup(reason);
    drop_sends(transaction);
}

/* Notes that the next `count` deliveries are the subscription's. False if memory ran out. */
static bool add_stretch(struct mr_transaction *transaction, struct mr_subscription *subscription,
                        size_t count, enum mr_outcome outcome)
{
    size_t known;
    struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &known);
    if (known > 0 && outcome == MR_CONSUMED && settlements[known - 1].outcome == outcome &&
        settlements[known - 1].subscription == subscription) {
        settlements[known - 1].count += count;
        return true;
    }
    struct mr_held_settlement settlement = {subscription, count, .outcome = outcome};
    if (!mr_buffer_append(&transaction->settlements, &settlement, sizeof settlement))
        return false;
    mr_subscription_retain(subscription);
    mr_subscription_count_transaction(subscription, 1);
    return true;
}

mr_status mr_transaction_settle(struct mr_transaction *transaction, struct mr_update *update,
                                struct mr_subscription *subscription,
                                const struct mr_settlement *settlement)
{
    struct mr_buffer *held = &transaction->unacked;
    size_t next = mr_buffer_count(held, struct mr_unacked);
    mr_status status = mr_settle(update, subscription, settlement, held);
    /* After lockDuration another consumer has the message, so this one's work must not count. */
    if (status != MR_OK && mr_subscription_options(subscription)->lock_duration)
        mr_transaction_fail(transaction, mr_last_error());
    if (status == MR_OK)
        mr_settle_note_cause(&transaction->cause, settlement);

    /* Each rejection stands alone, since each may or may not reach a dead-letter queue. */
    size_t end = mr_buffer_count(held, struct mr_unacked);
    size_t step = settlement->outcome == MR_REJECTED ? 1 : end - next;
    while (next < end && add_stretch(transaction, subscription, step, settlement->outcome))
        next += step;
    if (next < end || held->failed)
        mr_transaction_fail(transaction, "the broker ran out of memory");
    if (next < end)
        mr_settle_restore(update, subscription, mr_buffer_items(held, struct mr_unacked) + next,
                          end - next);
    held->size = next * sizeof(struct mr_unacked);
    return status;
}

void mr_transaction_discard(struct mr_transaction *transaction)
{
    drop_sends(transaction);
    size_t count;
    const struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &count);
    for (size_t i = 0; i < count; i++)
        mr_subscription_release(settlements[i].subscription);
    mr_buffer_free(&transaction->unacked);
    mr_buffer_free(&transaction->settlements);
    if (transaction->footprint > 0)
        resize_footprint(transaction, 0);
    free(transaction->cause);
    free(transaction->rollback_cause);
    free(transaction);
}

/* Restores by subscription, not by stretch, because each restore sorts a whole unacked list. */
void mr_transaction_restore_settlements(struct mr_transaction *transaction,
                                        struct mr_update *update)
{
    size_t count, first = 0, end = 0;
    const struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &count);
    for (size_t i = 0; i < count; i++) {
        mr_subscription_count_transaction(settlements[i].subscription, -1);
        end += settlements[i].count;
        if (i + 1 < count && settlements[i + 1].subscription == settlements[i].subscription)
            continue;
        mr_settle_restore(update, settlements[i].subscription,
                          mr_buffer_items(&transaction->unacked, struct mr_unacked) + first,
                          end - first);
        first = end;
    }
}

bool mr_transaction_hand_over(struct mr_transaction *transaction, struct mr_work *work,
                              bool with_sends)
{
    size_t count,
        send_count = with_sends ? mr_buffer_count(&transaction->sends, struct mr_held_send) : 0;
    const struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &count);
    bool is_plain = transaction->records.size == 0;
    for (size_t i = 0; i < count; i++)
        is_plain &= settlements[i].outcome == MR_CONSUMED;
    if (!is_plain) {
        mr_set_error("an XA branch can only send and consume messages");
        return false;
    }
    if (!mr_work_reserve(work, send_count,
                         mr_buffer_count(&transaction->unacked, struct mr_unacked))) {
        mr_set_error("the broker ran out of memory");
        return false;
    }
    const struct mr_held_send *sends = mr_buffer_items(&transaction->sends, struct mr_held_send);
    for (size_t i = 0; i < send_count; i++)
        mr_work_add_send(work, &transaction->conn->sink.shared->memory, sends[i].destination,
                         sends[i].payload);
    const struct mr_unacked *items = mr_buffer_items(&transaction->unacked, struct mr_unacked);
    for (size_t i = 0; i < count; items += settlements[i++].count)
        mr_work_add_deliveries(work, settlements[i].subscription, transaction->id, items,
                               settlements[i].count);
    transaction->unacked.size = transaction->settlements.size = 0;
    return true;
}

void mr_transaction_abort(struct mr_transaction *transaction, struct mr_update *update)
{
    if (!transaction->committing)
        mr_idmap_remove(&transaction->conn->transactions, transaction->id);
    mr_list_remove(&transaction->node);
    if (transaction->waiting_sends > 0 || transaction->committing)
        mr_blocked_cancel(transaction->conn, transaction);
    if (transaction->branch)
        mr_branch_lose_part(transaction);
    mr_transaction_restore_settlements(transaction, update);
    mr_transaction_discard(transaction);
}

void mr_transactions_check_rights(struct mr_conn *conn)
{
    mr_list_each (transaction, &conn->open_transactions, struct mr_transaction, node) {
        const struct mr_held_send *sends =
            mr_buffer_items(&transaction->sends, struct mr_held_send);
        struct mr_name name;
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct mr_held_send); i++)
            if (mr_names_parse(&conn->sink, mr_destination_name(sends[i].destination),
                               MR_RIGHT_WRITE, &name) == MR_EDENIED) {
                mr_transaction_fail(transaction, mr_last_error());
                break;
            }
    }
}

void mr_transactions_abort(struct mr_conn *conn, struct mr_update *update, bool all)
{
    mr_transactions_complete_commit(conn);
    mr_list_each (transaction, &conn->open_transactions, struct mr_transaction, node)
        if (all || !transaction->committing)
            mr_transaction_abort(transaction, update);
}
