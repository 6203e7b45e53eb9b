#include "broker/connection/transaction.h"

#include <stdlib.h>

#include "broker/connection/branch.h"
#include "broker/connection/budget.h"
#include "broker/connection/requests.h"
#include "message/trail.h"

struct held_send {
    struct mr_destination *destination; /* pinned */
    struct mr_payload *payload;         /* held, or NULL once it is routed or dropped */
    int64_t delay;
};

/* The next `count` of the transaction's deliveries. */
struct held_settlement {
    struct mr_subscription *subscription; /* retained */
    size_t count;
    enum mr_outcome outcome;
    bool is_recorded; /* the commit itself ends these deliveries in the store */
};

mr_status mr_transaction_begin(struct mr_conn *conn, uint64_t id)
{
    struct mr_shared *shared = conn->sink.shared;
    if (id == 0 || mr_idmap_get(&conn->transactions, id))
        return mr_fail(MR_EINVAL, "that transaction has begun already");
    if ((int64_t)conn->transactions.count >= shared->options.max_transactions)
        return mr_shared_refuse(
            shared, mr_fail(MR_ELIMIT, "this connection has reached maxTransactions (%lld)",
                            (long long)shared->options.max_transactions));
    struct mr_transaction *transaction = malloc(sizeof *transaction);
    if (!transaction || !mr_idmap_put(&conn->transactions, id, transaction)) {
        free(transaction);
        return mr_out_of_memory();
    }
    *transaction = (struct mr_transaction){.conn = conn, .id = id};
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
    struct held_send send = {destination, payload, delay};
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

static struct held_settlement *settlements_of(const struct mr_transaction *transaction,
                                              size_t *count)
{
    *count = mr_buffer_count(&transaction->settlements, struct held_settlement);
    return mr_buffer_items(&transaction->settlements, struct held_settlement);
}

static void give_budget_back(struct mr_transaction *transaction)
{
    mr_budget_give_back(transaction->conn, transaction->budgeted);
    transaction->budgeted = 0;
}

static void drop_sends(struct mr_transaction *transaction)
{
    struct mr_memory *memory = &transaction->conn->sink.shared->memory;
    const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
    for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++) {
        if (sends[i].payload)
            mr_memory_drop(memory, sends[i].payload);
        mr_destination_unpin(sends[i].destination);
    }
    mr_buffer_free(&transaction->sends);
    for (size_t i = 0; i < mr_buffer_count(&transaction->records, struct mr_payload *); i++)
        mr_memory_drop(memory, mr_buffer_items(&transaction->records, struct mr_payload *)[i]);
    mr_buffer_free(&transaction->records);
    give_budget_back(transaction);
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
    struct held_settlement *settlements = settlements_of(transaction, &known);
    if (known > 0 && outcome == MR_CONSUMED && settlements[known - 1].outcome == outcome &&
        settlements[known - 1].subscription == subscription) {
        settlements[known - 1].count += count;
        return true;
    }
    struct held_settlement settlement = {subscription, count, .outcome = outcome};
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

/* Frees a transaction that its connection no longer lists. */
static void discard(struct mr_transaction *transaction)
{
    drop_sends(transaction);
    size_t count;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
    for (size_t i = 0; i < count; i++)
        mr_subscription_release(settlements[i].subscription);
    mr_buffer_free(&transaction->unacked);
    mr_buffer_free(&transaction->settlements);
    free(transaction->cause);
    free(transaction->rollback_cause);
    free(transaction);
}

/* Restores by subscription, not by stretch, because each restore sorts a whole unacked list. */
static void restore_settlements(struct mr_transaction *transaction, struct mr_update *update)
{
    size_t count, first = 0, end = 0;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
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

static void end_settlements(struct mr_transaction *transaction, struct mr_update *update)
{
    size_t count;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
    const struct mr_unacked *items = mr_buffer_items(&transaction->unacked, struct mr_unacked);
    for (size_t i = 0; i < count; items += settlements[i++].count) {
        mr_subscription_count_transaction(settlements[i].subscription, -1);
        for (size_t j = 0; j < settlements[i].count && settlements[i].is_recorded; j++)
            mr_settle_committed(&items[j], settlements[i].outcome == MR_REJECTED);
        if (!settlements[i].is_recorded)
            mr_settle_for(update, settlements[i].subscription, items, settlements[i].count,
                          settlements[i].outcome);
    }
    if (update->undecided.data) {
        update->cause = transaction->cause;
        transaction->cause = NULL;
    }
}

static void after_commit(struct mr_operation *operation, mr_status status)
{
    struct mr_transaction *transaction = operation->subject;
    struct mr_update rest = {.shared = operation->update.shared};
    if (status == MR_OK)
        end_settlements(transaction, &rest);
    else
        restore_settlements(transaction, &rest);
    discard(transaction);
    mr_update_finish(&rest);
}

static void record_settlements(struct mr_transaction *transaction, struct mr_update *update)
{
    size_t count;
    struct held_settlement *settlements = settlements_of(transaction, &count);
    const struct mr_unacked *items = mr_buffer_items(&transaction->unacked, struct mr_unacked);
    for (size_t i = 0; i < count; items += settlements[i++].count) {
        struct held_settlement *settlement = &settlements[i];
        settlement->is_recorded =
            settlement->outcome == MR_CONSUMED ||
            (settlement->outcome == MR_REJECTED &&
             !mr_destination_has_purged(items->destination, &items->entry) &&
             mr_dead_letter_add(update, items->destination, &items->entry, transaction->cause));
        for (size_t j = 0; j < settlement->count && settlement->is_recorded; j++)
            if (items[j].entry.stored)
                mr_update_remove_row(update, items[j].destination, &items[j].entry);
    }
}

static bool is_to_topic(const struct held_send *send)
{
    return mr_text_starts(mr_destination_name(send->destination), MR_TEXT("/topic/"));
}

static bool bridges_to_topic(const struct mr_transaction *transaction)
{
    return transaction->sends.size > 0 &&
           mr_is_bridge_client_id(transaction->conn->sink.client_id) &&
           is_to_topic(mr_buffer_items(&transaction->sends, struct held_send));
}

/* A memoryLimit that was lowered can refuse the record, which must not hold up the messages. */
static mr_status save_arrivals(void *context, struct mr_text key, struct mr_payload *record)
{
    struct mr_update *update = context;
    mr_status status =
        mr_update_change_record(update, &update->shared->arrivals.records, key, record, true);
    return status == MR_ELIMIT ? MR_OK : status;
}

/* Drops the sends that another path has brought. Hold the lock of the arrivals. */
static mr_status drop_repeats_locked(struct mr_transaction *transaction)
{
    const struct mr_sink *sink = &transaction->conn->sink;
    struct mr_arrivals *arrivals = &sink->shared->arrivals;
    struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
    for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++) {
        bool is_repeat = false;
        if (is_to_topic(&sends[i]) &&
            mr_arrivals_note_locked(arrivals, sink->client_id, sends[i].payload, &is_repeat) !=
                MR_OK)
            return MR_ENOMEM;
        if (is_repeat) {
            mr_memory_drop(&sink->shared->memory, sends[i].payload);
            sends[i].payload = NULL;
        }
    }
    return mr_arrivals_save_locked(arrivals, save_arrivals, &transaction->commit.update);
}

static mr_status route_sends(struct mr_transaction *transaction, size_t end)
{
    struct mr_update *update = &transaction->commit.update;
    struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
    mr_status status = MR_OK;
    while (status == MR_OK && transaction->routed < end) {
        size_t i = transaction->routed++;
        if (!sends[i].payload)
            continue;
        status = mr_route(update, sends[i].destination, &sends[i].payload, 1,
                          mr_schedule_due(update->shared, sends[i].payload, sends[i].delay));
        sends[i].payload = NULL;
    }
    return status;
}

static void begin_commit(struct mr_transaction *transaction)
{
    struct mr_conn *conn = transaction->conn;
    struct mr_operation operation = mr_operation_start(conn, transaction->token);
    operation.then = after_commit;
    operation.subject = transaction;
    operation.update.atomic = operation.update.refusable = true;
    mr_list_remove(&transaction->node);
    give_budget_back(transaction);
    transaction->commit = operation;
}

/* Places up to `most` sends, and submits the commit if they are the last. */
static void advance_commit(struct mr_placing *placing, size_t most)
{
    struct mr_transaction *transaction = mr_container_of(placing, struct mr_transaction, placing);
    struct mr_conn *conn = transaction->conn;
    size_t left = mr_buffer_count(&transaction->sends, struct held_send) - transaction->routed;
    const char *cause = transaction->rollback_cause;
    mr_status status =
        transaction->rollback_only
            ? mr_fail(MR_EROLLEDBACK, "the transaction was rolled back: %s",
                      cause ? cause : "a request in it failed")
            : route_sends(transaction, transaction->routed + (left < most ? left : most));
    if (status == MR_OK && left > most) {
        conn->blocked.placing = placing;
        mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);
        return;
    }
    if (conn->blocked.placing == placing)
        conn->blocked.placing = NULL;
    struct mr_operation operation = transaction->commit; /* the transaction may go first */
    struct mr_payload **records = mr_buffer_items(&transaction->records, struct mr_payload *);
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&transaction->records, void *); i++)
        status = mr_record_apply(&operation.update, records[i]);
    if (status == MR_OK) {
        record_settlements(transaction, &operation.update);
        mr_operation_finish(&operation);
        return;
    }
    mr_update_abandon(&operation.update);
    mr_conn_answer_locked(conn, operation.token, status);
    after_commit(&operation, status);
}

bool mr_transaction_hand_over(struct mr_transaction *transaction, struct mr_work *work,
                              bool with_sends)
{
    size_t count,
        send_count = with_sends ? mr_buffer_count(&transaction->sends, struct held_send) : 0;
    const struct held_settlement *settlements = settlements_of(transaction, &count);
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
    const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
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

static void commit_bridged(struct mr_transaction *transaction)
{
    struct mr_arrivals *arrivals = &transaction->conn->sink.shared->arrivals;
    pthread_mutex_lock(&arrivals->lock);
    if (drop_repeats_locked(transaction) != MR_OK)
        mr_transaction_fail(transaction, mr_last_error());
    advance_commit(&transaction->placing, SIZE_MAX);
    pthread_mutex_unlock(&arrivals->lock);
}

/* Call once none of its sends waits for room. */
static void start_commit(struct mr_transaction *transaction, size_t most)
{
    if (transaction->branch) {
        transaction->committing = false; /* it is in no line of blocked sends */
        mr_branch_end_part(transaction);
        return;
    }
    begin_commit(transaction);
    transaction->placing.advance = advance_commit;
    if (bridges_to_topic(transaction))
        commit_bridged(transaction);
    else
        advance_commit(&transaction->placing, most);
}

void mr_transaction_commit_now(struct mr_transaction *transaction)
{
    start_commit(transaction, SIZE_MAX);
}

void mr_transactions_continue_commit(struct mr_conn *conn)
{
    if (conn->blocked.placing)
        conn->blocked.placing->advance(conn->blocked.placing, MR_SLICE_SENDS);
}

void mr_transactions_complete_commit(struct mr_conn *conn)
{
    if (conn->blocked.placing)
        conn->blocked.placing->advance(conn->blocked.placing, SIZE_MAX);
}

void mr_transaction_commit(struct mr_transaction *transaction, uint64_t token)
{
    mr_idmap_remove(&transaction->conn->transactions, transaction->id);
    transaction->committing = true;
    transaction->token = token;
    if (transaction->waiting_sends > 0) {
        struct mr_buffer destinations = {0};
        const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++)
            if (i == 0 || sends[i].destination != sends[i - 1].destination)
                mr_buffer_append(&destinations, &sends[i].destination,
                                 sizeof(struct mr_destination *));
        if (mr_blocked_add_commit(transaction, &destinations) == MR_OK)
            return;
        mr_transaction_fail(transaction, mr_last_error());
        mr_blocked_cancel(transaction->conn, transaction);
    }
    start_commit(transaction, MR_SLICE_SENDS);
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
    restore_settlements(transaction, update);
    discard(transaction);
}

void mr_transactions_check_rights(struct mr_conn *conn)
{
    mr_list_each (transaction, &conn->open_transactions, struct mr_transaction, node) {
        const struct held_send *sends = mr_buffer_items(&transaction->sends, struct held_send);
        struct mr_name name;
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct held_send); i++)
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
