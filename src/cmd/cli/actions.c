/* The subcommands that change a running broker. Each is one POST, which the broker checks. */
#include "cmd/cli/api.h"
#include "cmd/cli/print.h"

/* Takes `body`. On success prints `done`, after the count that the answer has under `counted`. */
static mr_status act(const struct mr_invocation *call, const char *name, json_t *body,
                     const char *counted, const char *done)
{
    json_t *answer = NULL;
    mr_status status = mr_cli_post(call, name, body, &answer);
    if (status != MR_OK)
        return status;

    json_int_t count = json_integer_value(json_object_get(answer, counted));
    if (call->json)
        status = mr_cli_print_json(answer);
    else if (counted)
        printf("%" JSON_INTEGER_FORMAT " message%s %s.\n", count, count == 1 ? "" : "s", done);
    else
        printf("%s.\n", done);
    json_decref(answer);
    return status;
}

static json_t *naming(const struct mr_invocation *call)
{
    return mr_cli_query(call, call->operands[0]);
}

mr_status mr_cli_pause(const struct mr_invocation *call)
{
    return act(call, "pause", naming(call), NULL,
               "Paused, until it is resumed or the broker stops");
}

mr_status mr_cli_resume(const struct mr_invocation *call)
{
    return act(call, "resume", naming(call), NULL, "Resumed");
}

mr_status mr_cli_purge(const struct mr_invocation *call)
{
    return act(call, "purge", naming(call), "purged", "purged");
}

mr_status mr_cli_unretain(const struct mr_invocation *call)
{
    return act(call, "unretain", naming(call), "removed", "removed");
}

mr_status mr_cli_delete(const struct mr_invocation *call)
{
    return act(call, "delete", naming(call), NULL, "Deleted");
}

mr_status mr_cli_dispatch(const struct mr_invocation *call)
{
    bool is_inline = strcmp(call->operands[1], "inline") == 0;
    bool is_auto = strcmp(call->operands[1], "auto") == 0;
    if (!is_inline && !is_auto && strcmp(call->operands[1], "pooled") != 0)
        return mr_fail(MR_EINVAL, "the mode is inline or pooled, or auto, not '%s'",
                       call->operands[1]);
    json_t *body = mr_cli_with(naming(call), "optimizedDispatch",
                               is_auto ? json_string("auto") : json_boolean(is_inline));
    return act(call, "dispatch", body, NULL, "Changed, until the settings are next loaded");
}

mr_status mr_cli_pool(const struct mr_invocation *call)
{
    if (!call->operands[0] || !call->operands[1])
        return mr_cli_show(call, "pools", call->operands[0]);

    json_t *body = json_pack("{ss}", "pool", call->operands[0]);
    for (char **pair = call->operands + 1; *pair; pair++) {
        struct mr_text key = {*pair, strcspn(*pair, "=")};
        if (!key.data[key.size]) {
            json_decref(body);
            return mr_fail(MR_EINVAL, "a change is KEY=VALUE, such as corePoolSize=16, not '%s'",
                           *pair);
        }
        (*pair)[key.size] = '\0';
        body = mr_cli_with(body, key.data, json_string(key.data + key.size + 1));
    }
    return act(call, "pool", body, NULL, "Changed, until the settings are next loaded");
}

mr_status mr_cli_disconnect(const struct mr_invocation *call)
{
    int64_t id;
    if (!mr_text_to_int(mr_text_of(call->operands[0]), &id))
        return mr_fail(MR_EINVAL, "the id is a number from `millrace stat connections`");
    return act(call, "close", json_pack("{sI}", "connection", (json_int_t)id), NULL, "Closed");
}

mr_status mr_cli_end_session(const struct mr_invocation *call)
{
    json_t *body = json_pack("{ss}", "clientId", call->operands[0]);
    return act(call, "sessions/delete", body, NULL, "Ended");
}

mr_status mr_cli_resolve(const struct mr_invocation *call)
{
    json_t *body = json_pack("{ssss}", "xid", call->operands[0], "decision", call->operands[1]);
    return act(call, "resolve", body, NULL, "Done");
}
