/*
 * `millrace import`. The broker takes the first messages of each request, up to one that it cannot
 * take, so a failure is always about the first line that has not been imported.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cmd/cli/api.h"
#include "cmd/cli/lines.h"
#include "cmd/cli/print.h"

enum {
    READ_BYTES = 1 << 20,
    MOST_PER_REQUEST = 512,
    PATIENCE_MS = 30000 /* with a destination that has no room */
};

struct import {
    const struct mr_invocation *call;
    json_t *messages; /* read, and not imported yet */
    size_t line_numbers[MOST_PER_REQUEST];
    size_t imported;
};

static mr_status stop_at(const struct import *import, size_t line, mr_status status)
{
    if (status == MR_EUNKNOWN)
        return mr_fail(status, "%zu imported, and some from line %zu on may have been: %s",
                       import->imported, line, mr_last_error());
    return mr_fail(MR_EFAILED, "stopped at line %zu, with %zu imported: %s", line, import->imported,
                   mr_last_error());
}

static mr_status post(const struct import *import, size_t *sent)
{
    const char *to = import->call->operands[0];
    json_t *answer = NULL;
    mr_status status = mr_cli_post_large(
        import->call, "import", json_pack("{ss s[]}", "destination", to, "messages"),
        json_pack("{ss sO}", "destination", to, "messages", import->messages), &answer);
    *sent = (size_t)json_integer_value(json_object_get(answer, "sent"));
    json_decref(answer);
    return status;
}

static mr_status flush(struct import *import)
{
    size_t count = json_array_size(import->messages);
    int64_t deadline = mr_deadline_after(PATIENCE_MS);
    for (size_t done = 0, sent; done < count; done += sent) {
        mr_cli_lines_at_stake(import->line_numbers[done], import->line_numbers[count - 1]);
        mr_status status = post(import, &sent);
        if (status != MR_OK && (status != MR_EFULL || mr_steady_ms() >= deadline))
            return stop_at(import, import->line_numbers[done], status);
        for (size_t i = 0; i < sent; i++)
            json_array_remove(import->messages, 0);
        import->imported += sent;
        deadline = sent > 0 ? mr_deadline_after(PATIENCE_MS) : deadline;
    }
    return MR_OK;
}

static mr_status add_line(struct import *import, struct mr_text line, size_t number)
{
    /* A large message goes first in its request, so that a refusal of the size is about it. */
    mr_status status = line.size > READ_BYTES ? flush(import) : MR_OK;
    if (status != MR_OK)
        return status;
    json_error_t error;
    json_t *message = json_loadb(line.data, line.size,
                                 JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (!json_is_object(message)) {
        status = flush(import);
        if (status == MR_OK)
            status = stop_at(import, number,
                             mr_fail(MR_EFAILED, "each line must be one whole JSON object%s%s",
                                     message ? "" : ": ", message ? "" : error.text));
        json_decref(message);
        return status;
    }
    import->line_numbers[json_array_size(import->messages)] = number;
    if (json_array_append_new(import->messages, message) != 0)
        return mr_out_of_memory();
    return json_array_size(import->messages) == MOST_PER_REQUEST ? flush(import) : MR_OK;
}

static mr_status add_lines(const struct mr_text *lines, size_t count, size_t first, void *import)
{
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < count; i++)
        if (strspn(lines[i].data, " \t\r") < lines[i].size)
            status = add_line(import, lines[i], first + i);
    return status == MR_OK ? flush(import) : status;
}

mr_status mr_cli_import(const struct mr_invocation *call)
{
    bool has_file = call->file && strcmp(call->file, "-") != 0;
    int input = has_file ? open(call->file, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (input < 0)
        return mr_fail(MR_EIO, "cannot read %s: %s", call->file, strerror(errno));
    if (isatty(input))
        fputs("Each line is a message in JSON, as export writes it. End with Ctrl-D.\n", stderr);

    struct import import = {call, .messages = json_array()};
    mr_status status = mr_cli_read_lines(input, READ_BYTES, add_lines, &import);
    json_decref(import.messages);
    if (has_file)
        close(input);
    if (status == MR_OK && call->json)
        printf("{\"imported\":%zu}\n", import.imported);
    else if (status == MR_OK)
        printf("%zu message%s imported.\n", import.imported, import.imported == 1 ? "" : "s");
    return status;
}
