/*
 * A transaction's commit: its sends, records and settlements become one update. Hold the
 * connection's lock.
 */
#include "broker/connection/transaction.h"

#include "broker/connection/branch.h"
#include "broker/connection/requests.h"
#include "message/trail.h"

static void end_settlements(struct mr_transaction *transaction, struct mr_update *update)
{
    size_t count;
    const struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &count);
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
        mr_transaction_restore_settlements(transaction, &rest);
    if (status == MR_OK && transaction->removals)
        mr_jobs_start_removals_locked(operation, transaction);
    mr_transaction_discard(transaction);
    mr_update_finish(&rest);
}

static void record_settlements(struct mr_transaction *transaction, struct mr_update *update)
{
    size_t count;
    struct mr_held_settlement *settlements = mr_transaction_settlements(transaction, &count);
    const struct mr_unacked *items = mr_buffer_items(&transaction->unacked, struct mr_unacked);
    for (size_t i = 0; i < count; items += settlements[i++].count) {
        struct mr_held_settlement *settlement = &settlements[i];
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

static bool is_to_topic(const struct mr_held_send *send)
{
    return mr_text_starts(mr_destination_name(send->destination), MR_TEXT("/topic/"));
}

static bool bridges_to_topic(const struct mr_transaction *transaction)
{
    return transaction->sends.size > 0 &&
           mr_is_bridge_client_id(transaction->conn->sink.client_id) &&
           is_to_topic(mr_buffer_items(&transaction->sends, struct mr_held_send));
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
    struct mr_held_send *sends = mr_buffer_items(&transaction->sends, struct mr_held_send);
    for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct mr_held_send); i++) {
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
    struct mr_held_send *sends = mr_buffer_items(&transaction->sends, struct mr_held_send);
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
    operation.then_first = transaction->removals != NULL; /* they take the token */
    operation.subject = transaction;
    operation.update.atomic = operation.update.refusable = true;
    mr_list_remove(&transaction->node);
    mr_transaction_give_budget_back(transaction);
    transaction->commit = operation;
}

/* Places up to `most` sends, and submits the commit if they are the last. */
static void advance_commit(struct mr_placing *placing, size_t most)
{
    struct mr_transaction *transaction = mr_container_of(placing, struct mr_transaction, placing);
    struct mr_conn *conn = transaction->conn;
    size_t left = mr_buffer_count(&transaction->sends, struct mr_held_send) - transaction->routed;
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
        const struct mr_held_send *sends =
            mr_buffer_items(&transaction->sends, struct mr_held_send);
        for (size_t i = 0; i < mr_buffer_count(&transaction->sends, struct mr_held_send); i++)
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
