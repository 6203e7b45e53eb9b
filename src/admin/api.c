/*
 * Names travel in the query or the body and never in the path, since they hold slashes and dots
 * that proxies would rewrite. An argument that a route does not know is an error, not ignored.
 */
#include "admin/api.h"

#include "admin/console.h"
#include "admin/listing.h"
#include "admin/messages.h"
#include "admin/metrics.h"
#include "admin/report.h"
#include "base/error.h"
#include "base/log.h"
#include "broker/inspect.h"
#include "mqtt/mqtt.h"

enum {
    UNAVAILABLE = 503
};

mr_status mr_admin_reply(struct mr_admin_call *call, json_t *value)
{
    bool written = value && mr_json_write(value, &call->reply);
    json_decref(value);
    return written ? MR_OK : mr_out_of_memory();
}

/* A short reply is then whole, and is sent like any other. */
static mr_status write_first_piece(struct mr_admin_call *call)
{
    return mr_writer_fill(&call->writer, &call->reply) ? MR_OK : mr_out_of_memory();
}

mr_status mr_admin_reply_with_snapshot(struct mr_admin_call *call)
{
    struct mr_snapshot *snapshot = &call->writer.snapshot;
    mr_status status = MR_OK;
    if (snapshot->part_count == 1 && snapshot->parts[0].is_list)
        status = mr_listing_apply(snapshot, call->arguments);
    else if (json_object_size(call->arguments) > 0)
        status = mr_fail(MR_EINVAL, "%s takes no query; a list such as /api/destinations does",
                         call->route->path);
    call->writer.step = mr_writer_json_step;
    return status == MR_OK ? write_first_piece(call) : status;
}

mr_status mr_admin_unpack(struct mr_admin_call *call, const char *usage, const char *format, ...)
{
    json_error_t error;
    va_list targets;
    va_start(targets, format);
    int failed = json_vunpack_ex(call->arguments, &error, JSON_STRICT, format, targets);
    va_end(targets);
    return failed ? mr_fail(MR_EINVAL, "%s takes %s (%s)", call->route->path, usage, error.text)
                  : MR_OK;
}

mr_status mr_admin_read_number(const char *name, const char *text, int64_t most, int64_t *number)
{
    if (text && (!mr_text_to_int(mr_text_of(text), number) || *number < 1 || *number > most))
        return mr_fail(MR_EINVAL, "%s must be a number from 1 to %lld", name, (long long)most);
    return MR_OK;
}

static mr_status health(struct mr_admin_call *call)
{
    struct mr_core *core = call->subject->retain_core(call->subject->context);
    bool serving = core && mr_core_is_serving(core); /* past its lease, another may be serving */
    bool failing = serving && mr_core_store_is_failing(core);
    if (core)
        mr_core_release(core);
    if (!serving || failing)
        call->code = UNAVAILABLE;
    const char *state = failing ? "failing" : serving ? "active" : "standby";
    return mr_admin_reply(call, json_pack("{s:s}", "state", state));
}

static mr_status metrics(struct mr_admin_call *call)
{
    mr_status status = mr_metrics_take(call->subject, &call->writer);
    return status == MR_OK ? write_first_piece(call) : status;
}

static mr_status report(struct mr_admin_call *call)
{
    mr_status status =
        mr_report_take(call->subject, call->route->detail, call->rates, &call->writer.snapshot);
    return status == MR_OK ? mr_admin_reply_with_snapshot(call) : status;
}

static mr_status unretain(struct mr_admin_call *call)
{
    const char *text = "";
    struct mr_name name;
    uint64_t removed = 0;
    mr_status status = mr_admin_unpack(call, "a destination", "{s:s}", "destination", &text);
    if (status == MR_OK)
        status = mr_name_parse(mr_text_of(text), SIZE_MAX, &name);
    if (status == MR_OK && !name.topic)
        status =
            mr_fail(MR_EINVAL, "only a topic has a retained message, and %.200s is a queue", text);
    if (status == MR_OK)
        status = mr_core_remove_retained(call->core, text, &removed);
    return status == MR_OK
               ? mr_admin_reply(call, json_pack("{s:I}", "removed", (json_int_t)removed))
               : status;
}

static mr_status resolve_branch(struct mr_admin_call *call)
{
    static const struct {
        const char *name;
        enum mr_branch_step step;
    } decisions[] = {{"commit", MR_BRANCH_COMMIT},
                     {"rollback", MR_BRANCH_ROLLBACK},
                     {"forget", MR_BRANCH_FORGET}};
    const char *xid, *decision;
    mr_status status = mr_admin_unpack(call, "an xid and a decision", "{s:s, s:s}", "xid", &xid,
                                       "decision", &decision);
    if (status != MR_OK)
        return status;
    for (size_t i = 0; i < sizeof decisions / sizeof *decisions; i++)
        if (strcmp(decision, decisions[i].name) == 0)
            return mr_core_resolve_branch(call->core, xid, decisions[i].step);
    return mr_fail(MR_EINVAL, "the decision is commit, rollback or forget, not '%.64s'", decision);
}

/* Ids start again with the broker, so only both together name one client for good. */
struct client {
    json_int_t id, connected_at;
    bool is_replaced;
};

static void compare_client(const struct mr_connection_report *connection, void *context)
{
    struct client *client = context;
    if (connection->id == (uint64_t)client->id)
        client->is_replaced = connection->connected_at != client->connected_at;
}

static mr_status close_connection(struct mr_admin_call *call)
{
    struct client client = {.is_replaced = json_object_get(call->arguments, "connectedAt") != NULL};
    mr_status status = mr_admin_unpack(
        call, "the id of a connection, and optionally its connectedAt", "{s:I, s?I}", "connection",
        &client.id, "connectedAt", &client.connected_at);
    if (status == MR_OK && client.is_replaced)
        status = mr_core_each_connection(call->core, compare_client, &client);
    if (status == MR_OK && client.is_replaced)
        status = mr_fail(MR_ENOTFOUND, "that connection has gone already, so nothing was closed");
    return status == MR_OK ? mr_core_close_connection(call->core, (uint64_t)client.id) : status;
}

#ifdef HAVE_MQTT
static mr_status delete_session(struct mr_admin_call *call)
{
    const char *client_id;
    mr_status status = mr_admin_unpack(call, "a clientId", "{s:s}", "clientId", &client_id);
    return status == MR_OK ? mr_mqtt_delete_session(call->core, client_id) : status;
}
#endif

static mr_status set_pool_key(mr_settings *settings, const char *id, const char *key,
                              const json_t *value)
{
    if (json_is_string(value))
        return mr_settings_set_pool(settings, id, key, json_string_value(value));
    char text[MR_SETTING_TEXT_SIZE] = "";
    if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) >= sizeof text)
        return mr_fail(MR_EINVAL, "%.200s must be a number", key);
    return mr_settings_set_pool(settings, id, key, text);
}

static mr_status edit_pool(mr_settings *settings, void *argument)
{
    json_t *arguments = ((struct mr_admin_call *)argument)->arguments;
    const char *id = json_string_value(json_object_get(arguments, "pool"));
    if (!id || json_object_size(arguments) < 2)
        return mr_fail(MR_EINVAL, "/api/pool takes a pool, and keys such as corePoolSize");
    mr_status status = MR_OK;
    for (void *member = json_object_iter(arguments); member && status == MR_OK;
         member = json_object_iter_next(arguments, member)) {
        const char *key = json_object_iter_key(member);
        if (strcmp(key, "pool") != 0)
            status = set_pool_key(settings, id, key, json_object_iter_value(member));
    }
    return status;
}

/* The only key of a destination that changes from here: another could name a plug-in to load. */
static mr_status edit_dispatch(mr_settings *settings, void *call)
{
    const char *pattern;
    const char *wanted = "a destination, and optimizedDispatch as true or false, or \"auto\"";
    json_t *given = NULL;
    mr_status status = mr_admin_unpack(call, wanted, "{s:s, s:o}", "destination", &pattern,
                                       "optimizedDispatch", &given);
    if (status != MR_OK)
        return status;
    const char *value = json_is_true(given) ? "true" : "false";
    if (json_is_string(given) && strcmp(json_string_value(given), "auto") == 0)
        value = "auto";
    else if (!json_is_boolean(given))
        return mr_fail(MR_EINVAL, "/api/dispatch takes %s", wanted);
    return mr_settings_set_destination(settings, pattern, "optimizedDispatch", value);
}

static mr_status change_pool(struct mr_admin_call *call)
{
    return call->subject->change_settings(call->subject->context, edit_pool, call);
}

static mr_status change_dispatch(struct mr_admin_call *call)
{
    return call->subject->change_settings(call->subject->context, edit_dispatch, call);
}

enum {
    ACTION = MR_ADMIN_ROUTE_CHANGES | MR_ADMIN_ROUTE_NEEDS_CORE,
    PAGE = MR_ADMIN_ROUTE_PAGE | MR_ADMIN_ROUTE_NEEDS_CORE
};

static const struct mr_admin_route routes[] = {
    {"/healthz", health, MR_ADMIN_ROUTE_OPEN, NULL, NULL},
    {"/metrics", metrics, MR_ADMIN_ROUTE_LIST, "text/plain; version=0.0.4; charset=utf-8", NULL},
    {"/api/status", report, MR_ADMIN_ROUTE_LIST, NULL, MR_REPORT_WHOLE},
    {"/api/broker", report, 0, NULL, "broker"},
    {"/api/destinations", report, MR_ADMIN_ROUTE_LIST, NULL, "destinations"},
    {"/api/consumers", report, MR_ADMIN_ROUTE_LIST, NULL, "consumers"},
    {"/api/connections", report, MR_ADMIN_ROUTE_LIST, NULL, "connections"},
    {"/api/branches", report, MR_ADMIN_ROUTE_LIST, NULL, "branches"},
    {"/api/bridges", report, MR_ADMIN_ROUTE_LIST, NULL, "bridges"},
    {"/api/retained", report, MR_ADMIN_ROUTE_LIST, NULL, "retained"},
    {"/api/pools", report, MR_ADMIN_ROUTE_LIST, NULL, "pools"},
    {"/api/browse", mr_admin_browse, PAGE, NULL, NULL},
    {"/api/export", mr_admin_export, PAGE, NULL, NULL},
    {"/api/jobs", mr_admin_jobs, MR_ADMIN_ROUTE_NEEDS_CORE, NULL, NULL},
    {"/api/body", mr_admin_body, MR_ADMIN_ROUTE_NEEDS_CORE | MR_ADMIN_ROUTE_DOWNLOAD,
     "application/octet-stream", NULL},
    {"/api/send", mr_admin_send, ACTION | MR_ADMIN_ROUTE_MESSAGES, NULL, NULL},
    {"/api/import", mr_admin_import, ACTION | MR_ADMIN_ROUTE_MESSAGES, NULL, NULL},
    {"/api/move", mr_admin_move, ACTION, NULL, NULL},
    {"/api/copy", mr_admin_copy, ACTION, NULL, NULL},
    {"/api/remove", mr_admin_remove, ACTION, NULL, NULL},
    {"/api/retry", mr_admin_retry, ACTION, NULL, NULL},
    {"/api/cancel", mr_admin_cancel, ACTION, NULL, NULL},
    {"/api/pause", mr_admin_pause, ACTION, NULL, NULL},
    {"/api/resume", mr_admin_resume, ACTION, NULL, NULL},
    {"/api/purge", mr_admin_purge, ACTION, NULL, NULL},
    {"/api/delete", mr_admin_delete, ACTION, NULL, NULL},
    {"/api/unretain", unretain, ACTION, NULL, NULL},
    {"/api/resolve", resolve_branch, ACTION, NULL, NULL},
#ifdef HAVE_MQTT
    {"/api/sessions", report, MR_ADMIN_ROUTE_LIST, NULL, "sessions"},
    {"/api/sessions/delete", delete_session, ACTION, NULL, NULL},
#endif
    {"/api/close", close_connection, ACTION, NULL, NULL},
    {"/api/backup", mr_admin_backup, ACTION, NULL, NULL},
    {"/api/pool", change_pool, MR_ADMIN_ROUTE_CHANGES, NULL, NULL},
    {"/api/dispatch", change_dispatch, MR_ADMIN_ROUTE_CHANGES, NULL, NULL},
};

const struct mr_admin_route *mr_admin_route_find(const char *path)
{
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        if (strcmp(path, routes[i].path) == 0)
            return &routes[i];
    }
    return mr_console_route_find(path);
}

/* Converts the arguments that are clients' names between their bytes and what reports show. */
static mr_status convert_names(json_t *arguments, json_t *(*convert)(const char *))
{
    static const char *const keys[] = {"clientId", "durableName"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const char *name = json_string_value(json_object_get(arguments, keys[i]));
        if (name && json_object_set_new(arguments, keys[i], convert(name)) != 0)
            return mr_out_of_memory();
    }
    return MR_OK;
}

static void log_change(const struct mr_admin_call *call)
{
    struct mr_buffer arguments = {0};
    if (convert_names(call->arguments, mr_json_name) == MR_OK &&
        mr_json_write(call->arguments, &arguments))
        mr_log(MR_LOG_INFO, "%s did %s %.*s", call->user ? call->user : "an operator",
               call->route->path, (int)arguments.size - 1, arguments.data);
    mr_buffer_free(&arguments);
}

mr_status mr_admin_route_answer(struct mr_admin_call *call)
{
    unsigned flags = call->route->flags;
    mr_status status =
        flags & MR_ADMIN_ROUTE_NEEDS_CORE ? mr_subject_core(call->subject, &call->core) : MR_OK;
    if (status == MR_OK && call->core)
        status = convert_names(call->arguments, mr_json_name_bytes);
    if (status == MR_OK)
        status = call->route->answer(call);
    if (call->core)
        mr_core_release(call->core);
    if (status != MR_OK || !(flags & MR_ADMIN_ROUTE_CHANGES))
        return status;
    log_change(call);
    return call->reply.size ? MR_OK : mr_admin_reply(call, json_object());
}
