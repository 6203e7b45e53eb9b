/* `millrace list`, `show` and `export`. Each reads a page at a time, and consumes nothing. */
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cmd/cli/api.h"
#include "cmd/cli/print.h"

enum {
    PAGE = 1000,
    PATIENCE_MS = 30000 /* with a broker that has no room to read a huge message */
};

#define PREVIEW_SIZE "60"

typedef mr_status page_printer(const struct mr_invocation *call, json_t *messages);

static mr_status get_page(const struct mr_invocation *call, const char *name, json_t *query,
                          json_t **out)
{
    int64_t deadline = mr_deadline_after(PATIENCE_MS);
    mr_status status;
    do
        status = mr_cli_get(call, name, json_incref(query), out);
    while (status == MR_EFULL && mr_steady_ms() < deadline);
    return status;
}

/* Takes `query`. Prints up to `most` messages, and counts them in *seen. */
static mr_status each_page(const struct mr_invocation *call, const char *name, json_t *query,
                           int64_t most, page_printer *print, int64_t *seen)
{
    mr_status status = MR_OK;
    for (bool more = true; status == MR_OK && more && *seen < most;) {
        json_t *answer = NULL;
        long long limit = most - *seen < PAGE ? most - *seen : PAGE;
        query = mr_cli_with(query, "limit", json_sprintf("%lld", limit));
        status = get_page(call, name, query, &answer);
        json_t *messages = json_object_get(answer, "messages");
        json_t *next = json_object_get(answer, "next");
        if (json_array_size(messages) > 0)
            status = print(call, messages);
        *seen += status == MR_OK ? (int64_t)json_array_size(messages) : 0;
        more = json_is_string(next);
        if (more)
            query = mr_cli_with(query, "after", json_incref(next));
        json_decref(answer);
    }
    json_decref(query);
    return status;
}

static int64_t most_wanted(const struct mr_invocation *call)
{
    return call->count > 0 ? call->count : INT64_MAX;
}

static mr_status print_lines(const struct mr_invocation *call, json_t *messages)
{
    (void)call;
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < json_array_size(messages); i++)
        status = mr_cli_print_json(json_array_get(messages, i));
    return status;
}

/* Lifts the members of an inner object, such as the headers, to where a table finds them. */
static void flatten(json_t *message, const char *inner)
{
    json_object_update_missing(message, json_object_get(message, inner));
}

static mr_status print_table(const struct mr_invocation *call, json_t *messages)
{
    (void)call;
    static const struct mr_column all[] = {{"ID", "id", MR_CELL_TEXT},
                                           {"STATE", "state", MR_CELL_TEXT},
                                           {"SENT", "timestamp", MR_CELL_TIME},
                                           {"DUE", "due", MR_CELL_TIME},
                                           {"ORIGIN", "origin", MR_CELL_TEXT},
                                           {"CAUSE", "cause", MR_CELL_TEXT},
                                           {"SIZE", "size", MR_CELL_SIZE},
                                           {"BODY", "body", MR_CELL_TEXT},
                                           {0}};
    for (size_t i = 0; i < json_array_size(messages); i++)
        flatten(json_array_get(messages, i), "deadLetter");

    struct mr_column used[sizeof all / sizeof *all] = {0}, *next = used;
    for (const struct mr_column *column = all; column->heading; column++) {
        bool is_used = false;
        for (size_t i = 0; !is_used && i < json_array_size(messages); i++)
            is_used = json_object_get(json_array_get(messages, i), column->key);
        if (is_used)
            *next++ = *column;
    }
    return mr_cli_print_table(used, messages);
}

mr_status mr_cli_list(const struct mr_invocation *call)
{
    json_t *query = mr_cli_query(call, call->operands[0]);
    if (!call->json)
        query = mr_cli_with(query, "bodyLimit", json_string(PREVIEW_SIZE));
    int64_t seen = 0;
    mr_status status = each_page(call, "browse", query, most_wanted(call),
                                 call->json ? print_lines : print_table, &seen);
    if (status == MR_OK && seen == 0 && !call->json)
        puts("No messages.");
    return status;
}

mr_status mr_cli_export(const struct mr_invocation *call)
{
    int64_t seen = 0;
    mr_status status = each_page(call, "export", mr_cli_query(call, call->operands[0]),
                                 most_wanted(call), print_lines, &seen);
    if (status != MR_OK && seen > 0)
        mr_set_error("the export is incomplete after %lld messages: %s", (long long)seen,
                     mr_last_error());
    return status;
}

static mr_status print_whole_body(const json_t *message, bool raw)
{
    const json_t *text = json_object_get(message, "body");
    const json_t *digits = json_object_get(message, "bodyBase64");
    if (!digits)
        return mr_cli_print_body(mr_text_of(json_is_string(text) ? json_string_value(text) : ""),
                                 raw);
    size_t length = json_string_length(digits);
    size_t size = (size_t)json_integer_value(json_object_get(message, "size"));
    unsigned char *bytes = malloc(length + 1);
    if (!bytes)
        return mr_out_of_memory();
    int decoded =
        EVP_DecodeBlock(bytes, (const unsigned char *)json_string_value(digits), (int)length);
    mr_status status = decoded < 0 || (size_t)decoded < size
                           ? mr_fail(MR_EIO, "the broker's answer holds no whole body")
                           : mr_cli_print_body((struct mr_text){(const char *)bytes, size}, raw);
    free(bytes);
    return status;
}

static mr_status print_properties(json_t *properties)
{
    for (void *member = json_object_iter(properties); member;
         member = json_object_iter_next(properties, member)) {
        const json_t *value = json_object_iter_value(member);
        char *json = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        const char *text = json ? json : json_string_value(value);
        if (!text)
            return mr_out_of_memory();
        fputs("  ", stdout);
        mr_cli_print_text(stdout, mr_text_of(json_object_iter_key(member)));
        fputs(" = ", stdout);
        mr_cli_print_text(stdout, mr_text_of(text));
        putchar('\n');
        free(json);
    }
    return MR_OK;
}

static mr_status print_message(const struct mr_invocation *call, json_t *messages)
{
    static const struct mr_column fields[] = {
        {"Id", "id", MR_CELL_TEXT},
        {"State", "state", MR_CELL_TEXT},
        {"Destination", "destination", MR_CELL_TEXT},
        {"Sent", "timestamp", MR_CELL_TIME},
        {"Due", "due", MR_CELL_TIME},
        {"Expires", "expires", MR_CELL_TIME},
        {"Persistent", "persistent", MR_CELL_TEXT},
        {"Priority", "priority", MR_CELL_NUMBER},
        {"Delivery count", "deliveryCount", MR_CELL_NUMBER},
        {"Correlation id", "correlationId", MR_CELL_TEXT},
        {"Reply to", "replyTo", MR_CELL_TEXT},
        {"Type", "type", MR_CELL_TEXT},
        {"Group", "groupId", MR_CELL_TEXT},
        {"Group sequence", "groupSequence", MR_CELL_NUMBER},
        {"Original destination", "originalDestination", MR_CELL_TEXT},
        {"Cause of failure", "cause", MR_CELL_TEXT},
        {"Format", "format", MR_CELL_TEXT},
        {"Size", "size", MR_CELL_SIZE},
        {0}};
    json_t *message = json_array_get(messages, 0);
    if (call->json)
        return mr_cli_print_json(message);
    if (call->raw)
        return print_whole_body(message, true);

    flatten(message, "headers");
    flatten(message, "deadLetter");
    mr_status status = MR_OK;
    for (const struct mr_column *field = fields; status == MR_OK && field->heading; field++)
        if (json_object_get(message, field->key))
            status = mr_cli_print_record((struct mr_column[]){*field, {0}}, message);
    json_t *properties = json_object_get(message, "properties");
    if (status == MR_OK && json_object_size(properties) > 0) {
        puts("Properties");
        status = print_properties(properties);
    }
    putchar('\n');
    return status == MR_OK ? print_whole_body(message, false) : status;
}

mr_status mr_cli_show_message(const struct mr_invocation *call)
{
    if (call->json && call->raw)
        return mr_fail(MR_EINVAL, "give either --json or --raw, not both");
    json_t *query =
        mr_cli_with(mr_cli_query(call, call->operands[0]), "id", json_string(call->operands[1]));
    int64_t seen = 0;
    mr_status status = each_page(call, "export", query, 1, print_message, &seen);
    if (status == MR_OK && seen == 0)
        return mr_fail(MR_ENOTFOUND, "%s has no message with that id", call->operands[0]);
    return status;
}
