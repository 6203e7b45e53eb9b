/*
 * The subcommands that run as jobs in the broker. The command starts one and then watches it, so it
 * can show progress, and an interrupt cancels the job rather than leaving it to run unseen.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "cmd/cli/api.h"
#include "cmd/cli/print.h"

enum {
    FIRST_PAUSE_NS = 2 * 1000 * 1000,
    LONG_PAUSE_NS = 250 * 1000 * 1000
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static long long number_of(const json_t *job, const char *name)
{
    return json_integer_value(json_object_get(job, name));
}

static const char *text_of(const json_t *job, const char *name)
{
    const char *text = json_string_value(json_object_get(job, name));
    return text ? text : "";
}

static bool is_in_state(const json_t *job, const char *state)
{
    return strcmp(text_of(job, "state"), state) == 0;
}

static mr_status cancel(const struct mr_invocation *call, long long id, json_t **job)
{
    return mr_cli_post(call, "cancel", json_pack("{sI}", "job", (json_int_t)id), job);
}

/* Replaces *job with its present state. */
static mr_status refresh(const struct mr_invocation *call, json_t **job)
{
    json_t *answer = NULL;
    long long id = number_of(*job, "job");
    mr_status status =
        mr_cli_get(call, "jobs", json_pack("{so}", "job", json_sprintf("%lld", id)), &answer);
    json_t *now = json_array_get(json_object_get(answer, "jobs"), 0);
    if (status == MR_EIO)
        mr_set_error("the broker no longer answers");
    if (status == MR_OK && (!now || number_of(now, "startedAt") != number_of(*job, "startedAt")))
        status = mr_fail(MR_EUNKNOWN, "the broker no longer lists it");
    if (status == MR_OK) {
        json_decref(*job);
        *job = json_incref(now);
    } else {
        mr_set_error("lost sight of job %lld with at least %lld done: %s", id,
                     number_of(*job, "done"), mr_last_error());
    }
    json_decref(answer);
    return status;
}

static mr_status watch(const struct mr_invocation *call, json_t **job)
{
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NS};
    bool shows_progress = false, cancelled = false;
    mr_status status = MR_OK;
    while (status == MR_OK && is_in_state(*job, "running")) {
        if (interrupted && !cancelled) {
            json_t *answer = NULL;
            status = cancel(call, number_of(*job, "job"), &answer);
            json_decref(answer);
            cancelled = true;
        }
        if (pause.tv_nsec < LONG_PAUSE_NS)
            pause.tv_nsec *= 2;
        else
            shows_progress = isatty(STDERR_FILENO);
        if (shows_progress)
            fprintf(stderr, "\r\x1b[K%lld of %lld examined, %lld done%s",
                    number_of(*job, "examined"), number_of(*job, "total"), number_of(*job, "done"),
                    *text_of(*job, "waitsFor") ? ", waiting for room" : "");
        nanosleep(&pause, NULL);
        if (status == MR_OK)
            status = refresh(call, job);
    }
    if (shows_progress)
        fputs("\r\x1b[K", stderr);
    return status;
}

/* `done` follows the count of messages, or is NULL for a backup. */
static mr_status conclude(const struct mr_invocation *call, const json_t *job, const char *done)
{
    long long count = number_of(job, "done"), skipped = number_of(job, "skipped");
    mr_status status = MR_OK;
    if (call->json)
        status = mr_cli_print_json(job);
    else if (is_in_state(job, "running"))
        printf("Job %lld has started.\n", number_of(job, "job"));
    else if (done)
        printf("%lld message%s %s.\n", count, count == 1 ? "" : "s", done);
    else if (is_in_state(job, "done"))
        puts("Backed up.");
    if (!call->json && skipped > 0)
        printf("%lld skipped: in flight%s.\n", skipped,
               strcmp(text_of(job, "action"), "retry") == 0 ? ", or with nowhere to go back to"
                                                            : "");
    long long unseen = number_of(job, "total") - number_of(job, "examined");
    bool covers_all = done && call->count <= 0 && !call->ids.size && !call->state;
    if (!call->json && covers_all && is_in_state(job, "done") && unseen > 0)
        printf("%lld not examined: held by a transaction, or gone before the job came to them.\n",
               unseen);

    if (is_in_state(job, "failed"))
        return mr_fail(MR_EFAILED, "%s", text_of(job, "error"));
    if (is_in_state(job, "cancelled"))
        return mr_fail(MR_EFAILED, "the job was cancelled");
    if (is_in_state(job, "done") && call->ids.size && count == 0)
        return mr_fail(MR_ENOTFOUND, "no message with such an id was %s", done ? done : "found");
    return status;
}

/* Takes `body`. */
static mr_status run_job(const struct mr_invocation *call, const char *name, json_t *body,
                         const char *done)
{
    struct sigaction once = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);

    json_t *job = NULL;
    mr_status status = mr_cli_post(call, name, mr_cli_with(body, "background", json_true()), &job);
    if (status == MR_OK && !call->background)
        status = watch(call, &job);
    if (status == MR_OK)
        status = conclude(call, job, done);
    json_decref(job);
    return status;
}

static json_t *choosing(const struct mr_invocation *call, const char *source)
{
    json_t *body = mr_cli_query(call, source);
    if (call->count > 0)
        body = mr_cli_with(body, "limit", json_integer(call->count));
    if (call->ids.size == 0)
        return body;
    json_t *ids = json_array();
    int errors = 0;
    for (size_t i = 0; i < mr_buffer_count(&call->ids, const char *); i++)
        errors |=
            json_array_append_new(ids, json_string(mr_buffer_items(&call->ids, const char *)[i]));
    body = mr_cli_with(body, "ids", errors ? NULL : json_incref(ids));
    json_decref(ids);
    return body;
}

static json_t *choosing_with_target(const struct mr_invocation *call)
{
    return mr_cli_with(choosing(call, call->operands[0]), "to", json_string(call->operands[1]));
}

mr_status mr_cli_move(const struct mr_invocation *call)
{
    return run_job(call, "move", choosing_with_target(call), "moved");
}

mr_status mr_cli_copy(const struct mr_invocation *call)
{
    return run_job(call, "copy", choosing_with_target(call), "copied");
}

mr_status mr_cli_remove(const struct mr_invocation *call)
{
    if (!(call->given & (MR_FLAG(ID) | MR_FLAG(SELECTOR) | MR_FLAG(STATE) | MR_FLAG(COUNT))))
        return mr_fail(MR_EINVAL, "choose by --id, --selector, --state or --count, or use purge");
    return run_job(call, "remove", choosing(call, call->operands[0]), "removed");
}

mr_status mr_cli_retry(const struct mr_invocation *call)
{
    const char *queue = call->operands[0] ? call->operands[0] : "/queue/ActiveMQ.DLQ";
    return run_job(call, "retry", choosing(call, queue), "moved back");
}

/* The broker has its own working folder, so a relative path is completed here. */
mr_status mr_cli_backup(const struct mr_invocation *call)
{
    const char *folder = call->operands[0];
    if (*folder == '/' || !*folder)
        return run_job(call, "backup", json_pack("{ss}", "folder", folder), NULL);

    char *here = getcwd(NULL, 0);
    if (!here)
        return mr_fail(MR_EIO, "cannot find the working folder: %s", strerror(errno));
    json_t *body = json_pack("{ss++}", "folder", here, "/", folder);
    free(here);
    return run_job(call, "backup", body, NULL);
}

mr_status mr_cli_jobs(const struct mr_invocation *call)
{
    static const struct mr_column columns[] = {
        {"JOB", "job", MR_CELL_NUMBER},         {"ACTION", "action", MR_CELL_TEXT},
        {"SOURCE", "source", MR_CELL_TEXT},     {"TO", "to", MR_CELL_TEXT},
        {"STARTED", "startedAt", MR_CELL_TIME}, {"STATE", "state", MR_CELL_TEXT},
        {"TOTAL", "total", MR_CELL_NUMBER},     {"EXAMINED", "examined", MR_CELL_NUMBER},
        {"DONE", "done", MR_CELL_NUMBER},       {"SKIPPED", "skipped", MR_CELL_NUMBER},
        {"ERROR", "error", MR_CELL_TEXT},       {0}};
    json_t *answer = NULL;
    mr_status status = mr_cli_get(call, "jobs", json_object(), &answer);
    if (status == MR_OK)
        status = call->json ? mr_cli_print_json(answer)
                            : mr_cli_print_table(columns, json_object_get(answer, "jobs"));
    json_decref(answer);
    return status;
}

mr_status mr_cli_cancel(const struct mr_invocation *call)
{
    int64_t id;
    if (!mr_text_to_int(mr_text_of(call->operands[0]), &id))
        return mr_fail(MR_EINVAL, "the job is a number from `millrace jobs`");
    json_t *job = NULL;
    mr_status status = cancel(call, id, &job);
    if (status == MR_OK)
        status = watch(call, &job);
    if (status == MR_OK && call->json)
        status = mr_cli_print_json(job);
    else if (status == MR_OK)
        printf("Job %lld %s, with %lld done.\n", (long long)id,
               is_in_state(job, "cancelled") ? "is cancelled" : "had ended",
               number_of(job, "done"));
    json_decref(job);
    return status;
}
