/*
 * Lists and removes scheduled jobs, as messages to ActiveMQ.Scheduler.Management ask. Jobs wait in
 * their own destinations and may be paged, so a request runs on `mr-scheduler`, which may wait for
 * the store. Requests run in order, and each send is confirmed once its work is done. The
 * removals in a transaction run after its commit, which is confirmed once they are done.
 */
#include <stdlib.h>

#include "base/thread.h"
#include "broker/connection/requests.h"
#include "broker/connection/transaction.h"
#include "message/property.h"

#define MANAGEMENT MR_TEXT("ActiveMQ.Scheduler.Management")
#define ACTION     "AMQ_SCHEDULER_ACTION"

enum {
    MOST_WAITING_BYTES = 1 << 20, /* of one connection's requests: about 10,000 plain ones */
    MOST_ROOM_WAITS = 2000 /* of a millisecond each: a listing holds its destination's jobs back */
};

struct mr_scheduler_request {
    struct mr_task task;
    struct mr_scheduler_request *next; /* of the same transaction, or NULL */
    struct mr_conn *conn;              /* retained while the request runs */
    uint64_t token;
    bool follows_commit;
    struct mr_destination *reply_to; /* pinned; NULL for a removal */
    char *job;                       /* the one id that is meant, or NULL */
    int64_t from, to;                /* due times, by the wall clock */
    int64_t below;                   /* jobs from this serial on were sent after the request */
    unsigned room_waits;
};

/* One destination's part of a request. */
struct visit {
    struct mr_walk walk;
    struct mr_claim claims[MR_WALK_ROWS];
};

bool mr_jobs_are_managed_at(struct mr_text destination)
{
    struct mr_name name;
    return mr_name_split(destination, &name) && name.scope == MR_SCOPE_PUBLIC &&
           mr_text_equal_any_case(name.path, MANAGEMENT);
}

/* Listing takes the right to read the job's destination, and removing the right to write to it. */
static bool covers(const struct mr_scheduler_request *request,
                   const struct mr_destination *destination)
{
    struct mr_sink *sink = &request->conn->sink;
    enum mr_destination_kind kind = mr_destination_definition(destination)->kind;
    struct mr_name name;
    if ((kind != MR_KIND_QUEUE && kind != MR_KIND_TOPIC) ||
        !mr_name_split(mr_destination_name(destination), &name))
        return false;
    pthread_mutex_lock(&sink->lock);
    bool may = !sink->user ||
               (name.scope == MR_SCOPE_PUBLIC &&
                mr_user_may(sink->user, request->reply_to ? MR_RIGHT_READ : MR_RIGHT_WRITE, &name));
    pthread_mutex_unlock(&sink->lock);
    return may;
}

static bool is_meant(const struct mr_scheduler_request *request, const struct mr_walked *message)
{
    char id[MR_ID_SIZE];
    const struct mr_payload *job = message->row.payload;
    int64_t due = mr_time_shift(message->due, mr_timers_skew(request->conn->sink.shared->timers));
    return mr_walked_is_scheduled(message) && request->from <= due && due <= request->to &&
           (message->row.key.serial < request->below || mr_schedule_has_repeated(job)) &&
           (!request->job || mr_text_equal(mr_payload_id(job, id), mr_text_of(request->job)));
}

static mr_status await_room(struct mr_scheduler_request *request, struct mr_payload *reply)
{
    struct mr_demand demand = {reply, 1, mr_memory_cost(reply), .payloads = &reply};
    for (struct mr_limit limit;; nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL)) {
        mr_wakes_hold();
        bool admits = mr_capacity_admits(request->reply_to, &demand, &limit);
        mr_wakes_release();
        if (admits)
            return MR_OK;
        if (request->room_waits++ == MOST_ROOM_WAITS || request->conn->sink.shared->stopping)
            return mr_fail(MR_EFULL, "the list of jobs is cut short: %s", limit.reason);
    }
}

static mr_status list_job(struct mr_scheduler_request *request, struct mr_payload *job)
{
    struct mr_update update = {.shared = request->conn->sink.shared, .refusable = true};
    struct mr_payload *reply = mr_schedule_describe(job, mr_destination_name(request->reply_to));
    mr_status status = reply ? await_room(request, reply) : mr_out_of_memory();
    if (status != MR_OK) {
        mr_payload_release(reply);
        return status;
    }
    mr_wakes_hold();
    mr_memory_adopt(&update.shared->memory, &reply, 1);
    status = mr_route(&update, request->reply_to, &reply, 1, 0);
    mr_update_finish(&update);
    return mr_wakes_release_with(status);
}

static mr_status remove_jobs(struct mr_shared *shared, struct visit *visit, size_t count)
{
    struct mr_destination *destination = visit->walk.destination;
    mr_status status = mr_claims_take(destination, visit->claims, count);
    if (status != MR_OK) {
        mr_claims_end(destination, visit->claims, count, false);
        return status;
    }
    struct mr_update update = {.shared = shared};
    mr_wakes_hold();
    for (const struct mr_claim *claim = visit->claims; claim < visit->claims + count; claim++)
        if (claim->taken)
            mr_undecided_remove(
                &update, &(struct mr_undecided){.entry = claim->entry, .destination = destination},
                false);
    return mr_wakes_release_with(mr_update_await(&update));
}

static mr_status handle_page(struct mr_scheduler_request *request, struct visit *visit)
{
    mr_status status = MR_OK;
    size_t count = 0;
    for (size_t i = 0; status == MR_OK && i < visit->walk.count; i++) {
        const struct mr_walked *message = &visit->walk.page[i];
        if (!is_meant(request, message))
            continue;
        if (request->reply_to)
            status = list_job(request, message->row.payload);
        else
            visit->claims[count++] = (struct mr_claim){.key = message->row.key};
    }
    return count > 0 ? remove_jobs(request->conn->sink.shared, visit, count) : status;
}

/* A job that repeats would slip past the walk, so none falls due meanwhile. */
static mr_status handle_destination(struct mr_scheduler_request *request, struct visit *visit,
                                    struct mr_destination *destination)
{
    struct mr_shared *shared = request->conn->sink.shared;
    int64_t stored_id = mr_destination_definition(destination)->stored.id;
    if (!covers(request, destination) || !mr_due_suspend(destination))
        return MR_OK;
    mr_status status = stored_id ? mr_journal_await_queue(&shared->journal, stored_id) : MR_OK;
    mr_walk_start(&visit->walk, destination, MR_STATE_DELAYED);
    while (status == MR_OK && !mr_walk_has_ended(&visit->walk)) {
        status = shared->stopping ? mr_fail(MR_ECLOSED, "the broker is stopping")
                                  : mr_walk_turn(&visit->walk);
        if (status == MR_OK)
            status = handle_page(request, visit);
    }
    mr_walk_clear(&visit->walk);
    mr_due_resume(destination);
    return status;
}

static mr_status handle(struct mr_scheduler_request *request)
{
    struct mr_buffer all = {0};
    struct visit *visit = malloc(sizeof *visit);
    mr_registry_list(request->conn->sink.shared->registry, (struct mr_text){0}, &all);
    mr_status status = visit && !all.failed ? MR_OK : mr_out_of_memory();
    for (size_t i = 0; i < mr_buffer_count(&all, struct mr_destination *); i++) {
        struct mr_destination *destination = mr_buffer_items(&all, struct mr_destination *)[i];
        if (status == MR_OK)
            status = handle_destination(request, visit, destination);
        mr_destination_release(destination);
    }
    mr_buffer_free(&all);
    free(visit);
    return status;
}

static size_t cost_of(const struct mr_scheduler_request *request)
{
    return sizeof *request + (request->job ? strlen(request->job) : 0);
}

/* Frees the request, and the rest of its transaction's. */
static void drop_locked(struct mr_scheduler_request *request)
{
    for (struct mr_scheduler_request *next; request; request = next) {
        next = request->next;
        request->conn->job_request_bytes -= cost_of(request);
        mr_memory_refund(&request->conn->sink.shared->memory, cost_of(request));
        if (request->reply_to)
            mr_destination_unpin(request->reply_to);
        free(request->job);
        free(request);
    }
}

/* Any other status would tell the client of a rollback. */
static mr_status fail_after_commit(void)
{
    return mr_fail(MR_EUNKNOWN,
                   "the transaction is committed, but its scheduled jobs may remain: %s",
                   mr_last_error());
}

static void run(struct mr_task *task)
{
    struct mr_scheduler_request *request = mr_container_of(task, struct mr_scheduler_request, task);
    struct mr_conn *conn = request->conn;
    mr_status status = MR_OK;
    for (struct mr_scheduler_request *each = request; each && status == MR_OK; each = each->next)
        status = handle(each);
    if (status != MR_OK && request->follows_commit)
        status = fail_after_commit();
    mr_wakes_hold();
    pthread_mutex_lock(&conn->lock);
    mr_conn_answer_locked(conn, request->token, status);
    drop_locked(request);
    conn->unfinished--;
    mr_conn_check_finished_locked(conn);
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
    mr_lane_release(&conn->sink.lane);
}

static mr_status read_time(struct mr_text properties, const char *name, int64_t *out)
{
    struct mr_value value;
    if (!mr_property_find(properties, mr_text_of(name), &value) || mr_value_to_int(&value, out))
        return MR_OK;
    return mr_fail(MR_EINVAL, "%s must be a time in milliseconds since 1970", name);
}

static struct mr_text text_of(struct mr_text properties, struct mr_text name)
{
    struct mr_value value;
    bool found = mr_property_find(properties, name, &value) &&
                 (value.type == MR_VALUE_STRING || value.type == MR_VALUE_UNTYPED);
    return found ? value.text : (struct mr_text){0};
}

static mr_status read_action(struct mr_scheduler_request *request, const struct mr_payload *payload)
{
    struct mr_text properties = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    struct mr_text action = text_of(properties, MR_TEXT(ACTION));
    if (mr_text_equal(action, MR_TEXT("REMOVEALL")))
        return MR_OK;
    if (mr_text_equal(action, MR_TEXT("REMOVE"))) {
        struct mr_text job = text_of(properties, MR_JOB_PROPERTY);
        if (!job.size)
            return mr_fail(MR_EINVAL, "REMOVE needs the property scheduledJobId");
        request->job = strndup(job.data, job.size);
        return request->job ? MR_OK : mr_out_of_memory();
    }
    if (!mr_text_equal(action, MR_TEXT("BROWSE")))
        return mr_fail(MR_EINVAL, ACTION " must be BROWSE, REMOVE or REMOVEALL, not '%.*s'",
                       MR_TEXT_ARGS(action));
    struct mr_text name = mr_payload_field(payload, MR_FIELD_REPLY_TO);
    if (!name.size || memchr(name.data, ',', name.size))
        return mr_fail(MR_EINVAL, "BROWSE needs one destination to reply to");
    struct mr_destination *reply_to;
    mr_status status = mr_targets_resolve(request->conn, name, &reply_to);
    if (status == MR_OK)
        mr_destination_pin(request->reply_to = reply_to);
    return status;
}

static mr_status read_request(struct mr_scheduler_request *request,
                              const struct mr_payload *payload)
{
    struct mr_conn *conn = request->conn;
    struct mr_text properties = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    if (conn->job_request_bytes >= MOST_WAITING_BYTES)
        return mr_shared_refuse(
            conn->sink.shared,
            mr_fail(MR_ELIMIT, "this connection has too many requests for the scheduler waiting"));
    mr_status status = mr_names_check(&conn->sink, mr_payload_field(payload, MR_FIELD_DESTINATION),
                                      MR_RIGHT_WRITE);
    if (status == MR_OK)
        status = read_time(properties, "ACTION_START_TIME", &request->from);
    if (status == MR_OK)
        status = read_time(properties, "ACTION_END_TIME", &request->to);
    return status == MR_OK ? read_action(request, payload) : status;
}

/* Takes the request whatever the result, and on MR_OK the operation's token. */
static mr_status start_locked(struct mr_operation *operation, struct mr_scheduler_request *request)
{
    struct mr_conn *conn = operation->conn;
    request->token = operation->token;
    if (!mr_executor_offer(conn->sink.shared->scheduler_pool, &request->task, false)) {
        drop_locked(request);
        return mr_fail(MR_ECLOSED, "the scheduler has stopped, or cannot start its thread");
    }
    /* The task cannot end first, since it needs the lock that is held here. */
    mr_lane_retain(&conn->sink.lane);
    conn->unfinished++;
    operation->token = 0;
    return MR_OK;
}

mr_status mr_jobs_request_locked(struct mr_operation *operation, struct mr_transaction *transaction,
                                 const struct mr_payload *payload)
{
    struct mr_conn *conn = operation->conn;
    struct mr_shared *shared = conn->sink.shared;
    struct mr_scheduler_request *request = malloc(sizeof *request);
    if (!request)
        return mr_out_of_memory();
    *request = (struct mr_scheduler_request){.task.run = run,
                                             .conn = conn,
                                             .to = MR_NEVER,
                                             .below = mr_sequence_peek(&shared->sequence)};
    mr_status status = read_request(request, payload);
    conn->job_request_bytes += cost_of(request);
    shared->memory.used += cost_of(request);
    /* A listing changes nothing, and ActiveMQ's clients read it before they commit. */
    if (status == MR_OK && (!transaction || request->reply_to))
        return start_locked(operation, request);
    if (status == MR_OK && transaction->branch)
        status = mr_fail(MR_EUNSUPPORTED, "an XA branch cannot remove scheduled jobs");
    if (status != MR_OK) {
        drop_locked(request);
        return status;
    }
    request->follows_commit = true;
    request->next = transaction->removals;
    transaction->removals = request;
    return MR_OK;
}

void mr_jobs_start_removals_locked(struct mr_operation *commit, struct mr_transaction *transaction)
{
    if (start_locked(commit, transaction->removals) != MR_OK) {
        mr_conn_answer_locked(commit->conn, commit->token, fail_after_commit());
        commit->token = 0;
    }
    transaction->removals = NULL;
}

void mr_jobs_drop_removals_locked(struct mr_transaction *transaction)
{
    drop_locked(transaction->removals);
    transaction->removals = NULL;
}
