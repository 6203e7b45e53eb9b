/* The table of XA branches, and the parts in which connections work on them. */
#include "broker/connection/branch.h"

#include <stdlib.h>

#include "broker/connection/login.h"

enum {
    BRANCH_COST = 1024 /* of its struct, its names and its buffers at their smallest */
};

struct mr_branches *mr_branches_create(struct mr_shared *shared)
{
    struct mr_branches *branches = malloc(sizeof *branches);
    if (!branches)
        return NULL;
    *branches = (struct mr_branches){shared, .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&branches->all);
    return branches;
}

void mr_branches_destroy(struct mr_branches *branches)
{
    if (!branches)
        return;
    mr_map_free(&branches->by_xid);
    mr_buffer_free(&branches->definition.changes);
    pthread_mutex_destroy(&branches->lock);
    free(branches);
}

static void free_branch(struct mr_branches *branches, struct mr_branch *branch)
{
    mr_memory_refund(&branches->shared->memory, BRANCH_COST);
    mr_buffer_free(&branch->members);
    free(branch->rollback_cause);
    free(branch->user);
    free(branch);
}

/* Makes a branch that is not listed, and so is over. */
static struct mr_branch *create(struct mr_branches *branches, const char *xid)
{
    size_t size = strlen(xid) + 1;
    struct mr_branch *branch = calloc(1, sizeof *branch + size);
    if (!branch)
        return NULL;
    memcpy(branch->xid, xid, size);
    branch->state = MR_BRANCH_OVER;
    branches->shared->memory.used += BRANCH_COST;
    return branch;
}

struct mr_branch *mr_branch_add_locked(struct mr_branches *branches, const char *xid,
                                       const char *user)
{
    struct mr_branch *branch = create(branches, xid);
    if (!branch)
        return NULL;
    if ((user && !(branch->user = strdup(user))) ||
        !mr_map_put(&branches->by_xid, mr_text_of(branch->xid), branch)) {
        free_branch(branches, branch);
        return NULL;
    }
    branch->state = MR_BRANCH_ACTIVE;
    mr_list_append(&branches->all, &branch->node);
    return branch;
}

void mr_branch_recount_locked(struct mr_branches *branches, struct mr_branch *branch)
{
    branches->bytes += branch->work.bytes - branch->counted;
    branch->counted = branch->work.bytes;
}

struct mr_work mr_branch_take_work_locked(struct mr_branches *branches, struct mr_branch *branch)
{
    struct mr_work work = branch->work;
    branch->work = (struct mr_work){0};
    mr_branch_recount_locked(branches, branch);
    return work;
}

void mr_branch_remove_locked(struct mr_branches *branches, struct mr_branch *branch)
{
    mr_map_remove(&branches->by_xid, mr_text_of(branch->xid));
    mr_list_remove(&branch->node);
    branch->state = MR_BRANCH_OVER;
    if (branch->parts == 0)
        free_branch(branches, branch);
}

bool mr_branch_is_open_to(const struct mr_branch *branch, const struct mr_conn *conn)
{
    const struct mr_user *user = conn->sink.user;
    return !user || !branch->user || strcmp(branch->user, mr_user_name(user)) == 0 ||
           mr_user_is_admin(user);
}

static void doom_locked(struct mr_branch *branch, const char *cause)
{
    branch->rollback_only = true;
    if (!branch->rollback_cause && cause) /* without memory, a general cause stands in */
        branch->rollback_cause = strdup(cause);
}

static uint64_t *find_member(const struct mr_branch *branch, const struct mr_conn *conn)
{
    uint64_t *members = mr_buffer_items(&branch->members, uint64_t);
    for (size_t i = 0; i < mr_buffer_count(&branch->members, uint64_t); i++)
        if (members[i] == conn->sink.number)
            return &members[i];
    return NULL;
}

static mr_status join_locked(struct mr_conn *conn, struct mr_branch *branch)
{
    if (!mr_branch_is_open_to(branch, conn))
        return mr_fail(MR_EDENIED, "the XA branch %s belongs to another user", branch->xid);
    if (branch->state != MR_BRANCH_ACTIVE || branch->busy)
        return mr_fail(MR_EINVAL, "the XA branch %s has been prepared already", branch->xid);
    return find_member(branch, conn) ||
                   mr_buffer_append(&branch->members, &conn->sink.number, sizeof(uint64_t))
               ? MR_OK
               : mr_out_of_memory();
}

static mr_status open_locked(struct mr_branches *branches, struct mr_conn *conn, const char *xid,
                             struct mr_branch **out)
{
    int64_t most = branches->shared->options.max_branches;
    if ((int64_t)branches->by_xid.count >= most)
        return mr_shared_refuse(
            branches->shared,
            mr_fail(MR_ELIMIT, "the broker has reached maxXaBranches (%lld)", (long long)most));
    struct mr_branch *branch = mr_branch_add_locked(branches, xid, conn->sink.user_name);
    if (!branch)
        return mr_out_of_memory();
    mr_status status = join_locked(conn, branch);
    if (status != MR_OK) {
        mr_branch_remove_locked(branches, branch);
        return status;
    }
    *out = branch;
    return MR_OK;
}

/* The replay of a branch that was prepared gets one that is over, so its sends come to nothing. */
static mr_status enter_locked(struct mr_branches *branches, struct mr_conn *conn, const char *xid,
                              struct mr_branch **out)
{
    *out = mr_map_get(&branches->by_xid, mr_text_of(xid));
    bool is_replay = *out ? conn->resumable && (*out)->state != MR_BRANCH_ACTIVE
                          : mr_login_recalls(conn, MR_NOTE_PREPARED, xid);
    if (is_replay)
        return (*out = create(branches, xid)) ? MR_OK : mr_out_of_memory();
    return *out ? join_locked(conn, *out) : open_locked(branches, conn, xid, out);
}

mr_status mr_branch_start(struct mr_conn *conn, uint64_t transaction, const char *xid)
{
    struct mr_branches *branches = conn->table->branches;
    struct mr_transaction *part;
    mr_status status = mr_transaction_begin(conn, transaction, 0);
    if (status == MR_OK)
        status = mr_transaction_find(conn, transaction, &part);
    if (status != MR_OK)
        return status;

    struct mr_branch *branch;
    pthread_mutex_lock(&branches->lock);
    status = enter_locked(branches, conn, xid, &branch);
    if (status == MR_OK) {
        branch->parts++;
        part->branch = branch;
        part->rollback_only = branch->state == MR_BRANCH_OVER;
        conn->has_branches = true;
    }
    pthread_mutex_unlock(&branches->lock);
    if (status != MR_OK)
        mr_transaction_abort(part, &(struct mr_update){0}); /* it holds nothing */
    return status == MR_ELIMIT ? mr_shared_refuse(branches->shared, status) : status;
}

static void drop_part_locked(struct mr_branches *branches, struct mr_transaction *part)
{
    struct mr_branch *branch = part->branch;
    part->branch = NULL;
    if (--branch->parts == 0 && branch->state == MR_BRANCH_OVER)
        free_branch(branches, branch);
}

/* Sends leave their connection's budget when their part ends, so the branches have their own. */
static void check_size_locked(struct mr_branches *branches, struct mr_transaction *part)
{
    struct mr_shared *shared = branches->shared;
    size_t held = part->branch->work.bytes, limit = shared->memory.limit;
    if (part->bytes == 0)
        return;
    if (held > 0 && held + part->bytes > (size_t)shared->options.max_transaction_size)
        doom_locked(part->branch, "it would pass maxTransactionSize");
    else if (branches->bytes > 0 && branches->bytes + part->bytes > limit - limit / 4)
        doom_locked(part->branch, "undecided XA branches would fill the broker's memoryLimit");
}

void mr_branch_end_part(struct mr_transaction *part)
{
    struct mr_conn *conn = part->conn;
    struct mr_branches *branches = conn->table->branches;
    struct mr_branch *branch = part->branch;
    struct mr_operation operation = mr_operation_start(conn, part->token);
    struct mr_work stray = {0};

    pthread_mutex_lock(&branches->lock);
    bool is_over = branch->state == MR_BRANCH_OVER;
    if (part->rollback_only)
        doom_locked(branch, part->rollback_cause);
    check_size_locked(branches, part);
    if (mr_transaction_hand_over(part, is_over ? &stray : &branch->work, !branch->rollback_only))
        mr_branch_recount_locked(branches, branch);
    else
        doom_locked(branch, mr_last_error());
    drop_part_locked(branches, part);
    pthread_mutex_unlock(&branches->lock);

    mr_work_end(&stray, branches->shared, MR_WORK_RELEASED);
    mr_transaction_abort(part, &operation.update); /* frees it, and what it has not handed over */
    mr_operation_finish(&operation);
}

void mr_branch_lose_part(struct mr_transaction *part)
{
    struct mr_branches *branches = part->conn->table->branches;
    pthread_mutex_lock(&branches->lock);
    doom_locked(part->branch, "some of its work was abandoned");
    drop_part_locked(branches, part);
    pthread_mutex_unlock(&branches->lock);
}

/*
 * A branch ends with the connection that started it, or with one that will replay its part. It
 * stays listed while others work on it, so that they cannot start it afresh and commit half of it.
 */
static bool leave_locked(struct mr_branches *branches, struct mr_branch *branch,
                         const struct mr_conn *conn, struct mr_work *out)
{
    uint64_t *member = branch->state == MR_BRANCH_ACTIVE ? find_member(branch, conn) : NULL;
    if (!member || branch->busy)
        return false;
    uint64_t *members = mr_buffer_items(&branch->members, uint64_t);
    if (member == members || conn->resume_id)
        doom_locked(branch, "a connection that worked on it has ended");
    branch->members.size -= sizeof *member;
    *member = members[mr_buffer_count(&branch->members, uint64_t)];
    if (!branch->rollback_only)
        return false;
    *out = mr_branch_take_work_locked(branches, branch);
    if (branch->members.size == 0)
        mr_branch_remove_locked(branches, branch);
    return true;
}

void mr_branches_leave(struct mr_conn *conn)
{
    enum {
        AT_ONCE = 64
    };
    struct mr_branches *branches = conn->table->branches;
    for (size_t count = AT_ONCE; count == AT_ONCE;) {
        struct mr_work works[AT_ONCE];
        count = 0;
        pthread_mutex_lock(&branches->lock);
        mr_list_each (branch, &branches->all, struct mr_branch, node)
            if (count < AT_ONCE)
                count += leave_locked(branches, branch, conn, &works[count]);
        pthread_mutex_unlock(&branches->lock);
        for (size_t i = 0; i < count; i++)
            mr_work_end(&works[i], branches->shared, MR_WORK_RELEASED);
    }
}

/* Ending deliveries as if committed changes nothing in the store, which keeps them as they are. */
void mr_branches_close(struct mr_branches *branches)
{
    for (;;) {
        pthread_mutex_lock(&branches->lock);
        struct mr_branch *branch = mr_list_first(&branches->all, struct mr_branch, node);
        if (!branch)
            break;
        struct mr_work work = mr_branch_take_work_locked(branches, branch);
        mr_branch_remove_locked(branches, branch);
        pthread_mutex_unlock(&branches->lock);
        mr_work_end(&work, branches->shared, MR_WORK_COMMITTED);
    }
    pthread_mutex_unlock(&branches->lock);
}

static void append_string(struct mr_buffer *to, const char *string)
{
    mr_buffer_append(to, string ? string : "", string ? strlen(string) + 1 : 1);
}

mr_status mr_branches_each(struct mr_branches *branches,
                           void (*visit)(const struct mr_branch_report *, void *), void *context)
{
    static const char *const states[] = {[MR_BRANCH_PREPARED] = "prepared",
                                         [MR_BRANCH_FORCED_COMMIT] = "committed",
                                         [MR_BRANCH_FORCED_ROLLBACK] = "rolledBack"};
    struct mr_buffer reports = {0}, strings = {0};
    pthread_mutex_lock(&branches->lock);
    mr_list_each (branch, &branches->all, struct mr_branch, node) {
        if (branch->state == MR_BRANCH_ACTIVE)
            continue;
        struct mr_branch_report report = {.state = states[branch->state],
                                          .prepared_at = branch->prepared_at,
                                          .sends = mr_work_send_count(&branch->work),
                                          .acknowledgements = mr_work_ack_count(&branch->work)};
        mr_buffer_append(&reports, &report, sizeof report);
        append_string(&strings, branch->xid);
        append_string(&strings, branch->user);
    }
    pthread_mutex_unlock(&branches->lock);

    mr_status status = reports.failed || strings.failed ? mr_out_of_memory() : MR_OK;
    const char *next = strings.data;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&reports, struct mr_branch_report);
         i++) {
        struct mr_branch_report *report = &mr_buffer_items(&reports, struct mr_branch_report)[i];
        const char *user = next + strlen(next) + 1;
        report->xid = next;
        report->user = *user ? user : NULL;
        next = user + strlen(user) + 1;
        visit(report, context);
    }
    mr_buffer_free(&reports);
    mr_buffer_free(&strings);
    return status;
}
