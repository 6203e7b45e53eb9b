/* Starting, showing and cancelling jobs. A request that awaits its job's end holds no thread. */
#include "admin/messages.h"

enum {
    ACCEPTED = 202
};

static const char *const action_names[] = {[MR_JOB_MOVE] = "move",
                                           [MR_JOB_COPY] = "copy",
                                           [MR_JOB_REMOVE] = "remove",
                                           [MR_JOB_RETRY] = "retry",
                                           [MR_JOB_BACKUP] = "backup"};

static const char *const state_names[] = {[MR_JOB_RUNNING] = "running",
                                          [MR_JOB_DONE] = "done",
                                          [MR_JOB_FAILED] = "failed",
                                          [MR_JOB_CANCELLED] = "cancelled"};

static json_t *text_if_any(const char *text)
{
    return *text ? mr_json_string(text) : NULL;
}

static json_t *describe(const struct mr_job_report *job)
{
    bool moves = job->action == MR_JOB_MOVE || job->action == MR_JOB_RETRY;
    bool failed = job->state == MR_JOB_FAILED;
    /* clang-format off */
    return json_pack(
        "{s:I, s:s, s:o*, s:o*, s:o*, s:s, s:I, s:I, s:I, s:I, s:o*, s:I, s:o*, s:o*, s:o*, s:s*}",
        "job", (json_int_t)job->id,
        "action", action_names[job->action],
        "source", text_if_any(job->source),
        "to", text_if_any(job->to),
        "user", text_if_any(job->user),
        "state", state_names[job->state],
        "total", (json_int_t)job->total,
        "examined", (json_int_t)job->examined,
        "done", (json_int_t)job->done,
        "skipped", (json_int_t)job->skipped,
        "moved", moves ? json_integer((json_int_t)job->done) : NULL,
        "startedAt", (json_int_t)job->started_at,
        "endedAt", job->ended_at ? json_integer(job->ended_at) : NULL,
        "waitsFor", text_if_any(job->waits_for),
        "error", failed ? mr_json_string(job->error.reason) : NULL,
        "status", failed ? mr_status_name(job->error.status) : NULL);
    /* clang-format on */
}

static void on_end(const struct mr_job_report *report, void *context)
{
    struct mr_admin_call *call = context;
    call->job = *report;
    call->release(call);
}

static mr_status reply_with_end(struct mr_admin_call *call)
{
    call->reply.size = 0;
    mr_status status = mr_admin_reply(call, describe(&call->job));
    if (call->job.state == MR_JOB_FAILED)
        call->code = mr_admin_code_for(call->job.error.status);
    return status;
}

static mr_status start(struct mr_admin_call *call, struct mr_job_request *request, bool background)
{
    struct mr_job_report report;
    request->query.by = call->by;
    request->on_end = background ? NULL : on_end;
    request->context = call;
    call->holds += !background;
    mr_status status = mr_core_start_job(call->core, request, &report);
    if (status != MR_OK) {
        call->holds -= !background;
        return status;
    }
    if (!background) {
        call->conclude = reply_with_end;
        return MR_OK;
    }
    call->code = ACCEPTED;
    return mr_admin_reply(call, describe(&report));
}

/* An empty list is refused, since leaving it out would choose every message. */
static mr_status choose_each(struct mr_query *query, const char *name, const json_t *list,
                             mr_status (*choose)(struct mr_query *, const char *))
{
    size_t count = json_array_size(list), good = 0;
    mr_status status = MR_OK;
    for (; status == MR_OK && json_is_string(json_array_get(list, good)); good++)
        status = choose(query, json_string_value(json_array_get(list, good)));
    if (status == MR_OK && list && (count == 0 || good < count))
        return mr_fail(MR_EINVAL, "%s must be an array of one or more strings", name);
    return status;
}

static mr_status check_request(const struct mr_admin_call *call,
                               const struct mr_job_request *request)
{
    const struct mr_query *query = &request->query;
    const char *path = call->route->path;
    bool has_target = request->action == MR_JOB_MOVE || request->action == MR_JOB_COPY;
    if (has_target != (request->to != NULL))
        return mr_fail(MR_EINVAL, has_target ? "%s takes a queue or topic as to" : "%s takes no to",
                       path);
    if (query->states == MR_STATE_IN_FLIGHT && request->action != MR_JOB_COPY)
        return mr_fail(MR_EINVAL, "a message in flight stays with its consumer: close that first");
    if (query->selector && !mr_text_trim(mr_text_of(query->selector)).size)
        return mr_fail(MR_EINVAL, "the selector is empty: leave it out to choose every message");
    if (request->action == MR_JOB_REMOVE && !query->keys.size && !query->ids.size &&
        !query->selector && !query->states && request->limit == UINT64_MAX)
        return mr_fail(MR_EINVAL, "choose the messages to remove, or purge them all");
    return mr_admin_check_source(call, &query->source);
}

static mr_status start_transfer(struct mr_admin_call *call, enum mr_job_action action)
{
    struct mr_job_request request = {.action = action};
    struct mr_query *query = &request.query;
    json_t *keys = NULL, *ids = NULL;
    const char *state = NULL;
    json_int_t limit = 0;
    int background = false;
    mr_status status = mr_admin_unpack(
        call, MR_SOURCE_USAGE ", and optionally keys, ids, a selector, state, limit and background",
        "{" MR_SOURCE_FORMAT ", s?s, s?o, s?o, s?s, s?s, s?I, s?b}",
        MR_SOURCE_TARGETS(&query->source), "to", &request.to, "keys", &keys, "ids", &ids,
        "selector", &query->selector, "state", &state, "limit", &limit, "background", &background);
    request.limit = limit > 0 ? (uint64_t)limit : UINT64_MAX;
    if (status == MR_OK && limit < 1 && json_object_get(call->arguments, "limit"))
        status = mr_fail(MR_EINVAL, "limit must be at least 1");
    if (status == MR_OK)
        status = mr_admin_choose_state(query, state);
    if (status == MR_OK)
        status = choose_each(query, "keys", keys, mr_admin_choose_key);
    if (status == MR_OK)
        status = choose_each(query, "ids", ids, mr_admin_choose_id);
    if (status == MR_OK)
        status = check_request(call, &request);
    if (status == MR_OK)
        status = start(call, &request, background);
    mr_admin_free_query(query);
    return status;
}

mr_status mr_admin_move(struct mr_admin_call *call)
{
    return start_transfer(call, MR_JOB_MOVE);
}

mr_status mr_admin_copy(struct mr_admin_call *call)
{
    return start_transfer(call, MR_JOB_COPY);
}

mr_status mr_admin_remove(struct mr_admin_call *call)
{
    return start_transfer(call, MR_JOB_REMOVE);
}

mr_status mr_admin_retry(struct mr_admin_call *call)
{
    return start_transfer(call, MR_JOB_RETRY);
}

mr_status mr_admin_backup(struct mr_admin_call *call)
{
    struct mr_job_request request = {.action = MR_JOB_BACKUP, .to = ""};
    int background = false;
    mr_status status = mr_admin_unpack(call, "a folder, and optionally background", "{s:s, s?b}",
                                       "folder", &request.to, "background", &background);
    if (status == MR_OK && request.to[0] != '/')
        status = mr_fail(MR_EINVAL, "the folder must be an absolute path on the broker's host");
    return status == MR_OK ? start(call, &request, background) : status;
}

static void show(const struct mr_job_report *report, void *snapshot)
{
    mr_snapshot_add(snapshot, describe(report));
}

mr_status mr_admin_jobs(struct mr_admin_call *call)
{
    struct mr_snapshot *snapshot = &call->writer.snapshot;
    mr_snapshot_begin(snapshot, "jobs", true);
    mr_core_each_job(call->core, show, snapshot);
    mr_status status = mr_snapshot_seal(snapshot);
    return status == MR_OK ? mr_admin_reply_with_snapshot(call) : status;
}

mr_status mr_admin_cancel(struct mr_admin_call *call)
{
    json_int_t id;
    struct mr_job_report report;
    mr_status status = mr_admin_unpack(call, "a job", "{s:I}", "job", &id);
    if (status == MR_OK)
        status = mr_core_cancel_job(call->core, (uint64_t)id, &report);
    return status == MR_OK ? mr_admin_reply(call, describe(&report)) : status;
}
