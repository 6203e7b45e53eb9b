/*
 * Preparing and deciding an XA branch. Each step is one update. It marks the branch as busy, and
 * changes it only once the store has answered, so a prepared branch outlasts any failure.
 */
#include <stdlib.h>

#include "broker/connection/branch.h"
#include "broker/connection/login.h"

struct step {
    struct mr_branch *branch;
    enum mr_branch_state from, to;
    enum mr_work_end work_end; /* unless it is to be prepared */
    struct mr_branch_rows rows;
    uint64_t note; /* for mr_login_remember, or 0 */
    struct mr_operation operation;
    struct mr_placing placing;
};

static bool is_forced(enum mr_branch_state state)
{
    return state == MR_BRANCH_FORCED_COMMIT || state == MR_BRANCH_FORCED_ROLLBACK;
}

/* A failure rolls back a branch that was not prepared, and leaves any other as it was. */
static void conclude(struct mr_conn *conn, struct step *step, mr_status status)
{
    struct mr_branches *branches = conn->table->branches;
    struct mr_branch *branch = step->branch;
    bool changes = status == MR_OK || step->from == MR_BRANCH_ACTIVE;
    enum mr_branch_state to = status == MR_OK ? step->to : MR_BRANCH_OVER;
    struct mr_work work = {0};
    struct mr_error error;
    mr_error_save(&error, status);

    if (!changes)
        mr_work_unplace(&branch->work, &branches->shared->memory);

    pthread_mutex_lock(&branches->lock);
    branch->busy = false;
    if (changes && to != MR_BRANCH_PREPARED)
        work = mr_branch_take_work_locked(branches, branch);
    if (changes && to == MR_BRANCH_OVER) {
        mr_branch_remove_locked(branches, branch);
    } else if (changes) {
        branch->state = to;
        branch->first_row = step->rows.first;
        branch->rows = step->rows.count;
    }
    pthread_mutex_unlock(&branches->lock);

    mr_work_end(&work, branches->shared, status == MR_OK ? step->work_end : MR_WORK_RETURNED);
    mr_payload_release(step->rows.head);
    if (status == MR_OK && step->note)
        mr_login_remember(conn, step->note);
    (void)mr_error_restore(&error);
}

static void after_update(struct mr_operation *operation, mr_status status)
{
    conclude(operation->conn, operation->subject, status);
    free(operation->subject);
}

static mr_status check_active(const struct mr_branch *branch, const struct mr_conn *conn)
{
    const char *cause = branch->rollback_cause;
    if (branch->rollback_only)
        return mr_fail(MR_EROLLEDBACK, "the XA branch was rolled back: %s",
                       cause ? cause : "a request in it failed");
    bool is_own =
        branch->user && conn->sink.user_name && strcmp(branch->user, conn->sink.user_name) == 0;
    if (is_own && mr_work_check_rights(&branch->work, &conn->sink) != MR_OK)
        return mr_fail(MR_EROLLEDBACK, "the XA branch was rolled back: %s", mr_last_error());
    return MR_OK;
}

static bool step_commits(const struct step *step)
{
    return step->to != MR_BRANCH_PREPARED && step->work_end == MR_WORK_COMMITTED;
}

/* Has the step's update change what the store has of the branch itself. */
static mr_status record(struct step *step)
{
    struct mr_operation *operation = &step->operation;
    struct mr_branches *branches = operation->conn->table->branches;
    struct mr_branch *branch = step->branch;
    mr_status status =
        step->to == MR_BRANCH_OVER
            ? MR_OK
            : mr_branch_write(branches, branch, step->to, &operation->update, &step->rows);
    if (status != MR_OK)
        return status;
    mr_branch_erase(branches, branch, &operation->update);
    if (step->to == MR_BRANCH_PREPARED)
        step->note = mr_login_note(operation, MR_NOTE_PREPARED, branch->xid);
    else if (step_commits(step) && step->from == MR_BRANCH_PREPARED)
        step->note = mr_login_note(operation, MR_NOTE_COMMITTED, branch->xid);
    return MR_OK;
}

/* Whatever went wrong, the client of a branch that was not prepared must learn that it has gone. */
static mr_status failure_of(const struct step *step, mr_status status)
{
    return step->from == MR_BRANCH_ACTIVE ? MR_EROLLEDBACK : status;
}

/* Places up to `most` sends of a commit, and submits the update if none is left. */
static void advance(struct mr_placing *placing, size_t most)
{
    struct step *step = mr_container_of(placing, struct step, placing);
    struct mr_conn *conn = step->operation.conn;
    struct mr_work *work = &step->branch->work;
    bool commits = step_commits(step);
    mr_status status = commits ? mr_work_place(work, &step->operation.update, most) : MR_OK;
    if (status == MR_OK && commits && work->placed < mr_work_send_count(work)) {
        conn->blocked.placing = placing;
        mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);
        return;
    }
    if (conn->blocked.placing == placing)
        conn->blocked.placing = NULL;
    if (status == MR_OK)
        status = record(step);
    struct mr_operation operation = step->operation; /* the step may go first */
    if (status == MR_OK) {
        mr_operation_finish(&operation);
        return;
    }
    status = failure_of(step, status);
    mr_update_abandon(&operation.update);
    after_update(&operation, status);
    mr_conn_answer_locked(conn, operation.token, status);
}

/* On MR_OK it has taken the operation's token. */
static mr_status take_step(struct mr_operation *operation, struct step *planned)
{
    bool needs_check = planned->from == MR_BRANCH_ACTIVE;
    mr_status status = needs_check ? check_active(planned->branch, operation->conn) : MR_OK;
    struct step *step = status == MR_OK ? malloc(sizeof *step) : NULL;
    if (!step) {
        status = failure_of(planned, status == MR_OK ? mr_out_of_memory() : status);
        conclude(operation->conn, planned, status);
        return status;
    }
    *step = *planned;
    step->operation = mr_operation_start(operation->conn, operation->token);
    step->operation.update.atomic = step->operation.update.refusable = true;
    step->operation.update.promised = step->from == MR_BRANCH_PREPARED;
    step->operation.subject = step;
    step->operation.then = after_update;
    step->operation.then_first = true;
    step->placing.advance = advance;
    operation->token = 0;
    advance(&step->placing, MR_SLICE_SENDS);
    return MR_OK;
}

/* A manager's decision that agrees with the operator's only clears the record. */
static mr_status plan_after_operator(const struct mr_branch_request *request, struct step *step)
{
    bool was_committed = step->from == MR_BRANCH_FORCED_COMMIT;
    bool agrees = request->step == (was_committed ? MR_BRANCH_COMMIT : MR_BRANCH_ROLLBACK);
    if (request->step == MR_BRANCH_FORGET || (agrees && !request->forced))
        return MR_OK;
    return mr_fail(request->forced || request->step == MR_BRANCH_PREPARE ? MR_EINVAL : MR_ESTALE,
                   "an operator has %s the XA branch %s",
                   was_committed ? "committed" : "rolled back", request->xid);
}

/* Fills in where the request takes the branch. */
static mr_status plan_locked(const struct mr_branch_request *request, struct step *step)
{
    const struct mr_branch *branch = step->branch;
    bool is_active = step->from == MR_BRANCH_ACTIVE;
    bool commits = request->step == MR_BRANCH_COMMIT || request->step == MR_BRANCH_COMMIT_ONE_PHASE;
    step->to = MR_BRANCH_OVER;
    step->work_end = commits ? MR_WORK_COMMITTED : MR_WORK_RETURNED;

    if (request->step == MR_BRANCH_END_IF_EMPTY) {
        bool is_empty = mr_work_send_count(&branch->work) + mr_work_ack_count(&branch->work) == 0;
        return is_active && is_empty && !branch->rollback_only && branch->parts == 0
                   ? MR_OK
                   : mr_fail(MR_EINVAL, "the XA branch %s is not empty", branch->xid);
    }
    if (is_forced(step->from))
        return plan_after_operator(request, step);
    if (is_active && (request->forced || request->step == MR_BRANCH_COMMIT))
        return mr_fail(MR_EINVAL, "the XA branch %s has not been prepared", branch->xid);
    if (branch->parts > 0 && (commits || request->step == MR_BRANCH_PREPARE))
        return mr_fail(MR_EINVAL, "work on the XA branch %s has not ended", branch->xid);
    if (request->forced && request->step == MR_BRANCH_FORGET)
        return mr_fail(MR_EINVAL, "the XA branch %s is undecided: commit it or roll it back first",
                       branch->xid);

    if (request->step == MR_BRANCH_PREPARE)
        step->to = MR_BRANCH_PREPARED;
    else if (request->forced)
        step->to = commits ? MR_BRANCH_FORCED_COMMIT : MR_BRANCH_FORCED_ROLLBACK;
    if (!commits && (request->forced || request->step == MR_BRANCH_FORGET))
        step->work_end = MR_WORK_RELEASED;
    return MR_OK;
}

/* Leaves step->branch NULL if the request repeats one that has taken effect. */
static mr_status claim_locked(struct mr_conn *conn, const struct mr_branch_request *request,
                              struct step *step)
{
    struct mr_branch *branch = mr_map_get(&conn->table->branches->by_xid, mr_text_of(request->xid));
    if (!branch && request->step == MR_BRANCH_COMMIT &&
        mr_login_recalls(conn, MR_NOTE_COMMITTED, request->xid))
        return MR_OK;
    if (!branch)
        return mr_fail(MR_ENOTFOUND, "there is no XA branch %.300s", request->xid);
    if (!mr_branch_is_open_to(branch, conn))
        return mr_fail(MR_EDENIED, "the XA branch %s belongs to another user", branch->xid);
    if (branch->busy)
        return mr_fail(MR_EBUSY, "the XA branch %s is being prepared or decided", branch->xid);
    if (branch->state == MR_BRANCH_PREPARED && request->step == MR_BRANCH_PREPARE)
        return MR_OK;

    *step = (struct step){.branch = branch, .from = branch->state};
    mr_status status = plan_locked(request, step);
    branch->busy = status == MR_OK;
    if (branch->busy && step->to == MR_BRANCH_PREPARED)
        branch->prepared_at = mr_timers_wall(conn->sink.shared->timers);
    return status;
}

static mr_status decide(struct mr_operation *operation, const struct mr_branch_request *request)
{
    struct mr_conn *conn = operation->conn;
    struct mr_branches *branches = conn->table->branches;
    struct step step = {0};
    pthread_mutex_lock(&branches->lock);
    mr_status status = claim_locked(conn, request, &step);
    pthread_mutex_unlock(&branches->lock);
    if (status != MR_OK || !step.branch)
        return status;
    if (step.from != MR_BRANCH_ACTIVE || step.to != MR_BRANCH_OVER ||
        step.work_end == MR_WORK_COMMITTED)
        return take_step(operation, &step);
    conclude(conn, &step, MR_OK); /* the store has never heard of it */
    return MR_OK;
}

static mr_status list_xids(struct mr_conn *conn, struct mr_buffer *xids)
{
    struct mr_branches *branches = conn->table->branches;
    pthread_mutex_lock(&branches->lock);
    mr_list_each (branch, &branches->all, struct mr_branch, node)
        if (branch->state != MR_BRANCH_ACTIVE && mr_branch_is_open_to(branch, conn))
            mr_buffer_append(xids, branch->xid, strlen(branch->xid) + 1);
    pthread_mutex_unlock(&branches->lock);
    return xids->failed ? mr_out_of_memory() : MR_OK;
}

static mr_status end_part(struct mr_operation *operation, uint64_t transaction)
{
    struct mr_transaction *part;
    mr_status status = mr_transaction_find(operation->conn, transaction, &part);
    if (status != MR_OK)
        return status;
    if (!part->branch)
        return mr_fail(MR_EINVAL, "that transaction is not part of an XA branch");
    mr_transaction_commit(part, operation->token);
    operation->token = 0;
    return MR_OK;
}

mr_status mr_branch_request(struct mr_operation *operation, const struct mr_request *request)
{
    const struct mr_branch_request *wanted = request->branch;
    if (wanted->step == MR_BRANCH_START)
        return mr_branch_start(operation->conn, request->transaction, wanted->xid);
    if (wanted->step == MR_BRANCH_END)
        return end_part(operation, request->transaction);
    if (wanted->step == MR_BRANCH_RECOVER)
        return list_xids(operation->conn, wanted->xids);
    return decide(operation, wanted);
}
