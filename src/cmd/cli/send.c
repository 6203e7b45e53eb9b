/* `millrace send`. Each message is confirmed before the next, so a failure names its line. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cmd/cli/cli.h"
#include "cmd/cli/headers.h"

static mr_status set_header(mr_message *message, const char *pair)
{
    const char *equals = strchr(pair, '=');
    if (!equals || equals == pair)
        return mr_fail(MR_EINVAL, "--header takes NAME=VALUE, not '%s'", pair);
    char *name = strndup(pair, (size_t)(equals - pair));
    if (!name)
        return mr_out_of_memory();

    int header = 0;
    while (header < HEADER_COUNT && strcmp(header_names[header], name) != 0)
        header++;
    mr_status status = header < HEADER_COUNT ? mr_message_set_header(message, header, equals + 1)
                                             : mr_message_set_string(message, name, equals + 1);
    free(name);
    return status;
}

static mr_status apply_flags(const struct mr_invocation *call, mr_message *message)
{
    mr_status status = mr_message_set_persistent(message, !call->non_persistent);
    if (status == MR_OK)
        status = mr_message_set_priority(message, (int)call->priority);
    if (status == MR_OK)
        status = mr_message_set_time_to_live(message, call->ttl);
    if (status == MR_OK && call->delay > 0)
        status = mr_message_set_delay(message, call->delay);
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&call->headers, const char *); i++)
        status = set_header(message, mr_buffer_items(&call->headers, const char *)[i]);
    return status;
}

struct sender {
    mr_session *session;
    const char *destination;
    mr_message *message;
    bool needs_store;
};

/* MR_ESTORE alone may be a store that fails, and then the send must fail too. */
static bool broker_has_no_store(mr_status status)
{
    return status == MR_ESTORE && strstr(mr_last_error(), "this broker has no store");
}

/* `body` has a NUL after it. What can be text goes as text, which is what JMS consumers expect. */
static mr_status send_body(const struct sender *sender, struct mr_text body)
{
    mr_status status = strlen(body.data) == body.size && mr_text_is_utf8(body)
                           ? mr_message_set_text(sender->message, body.data)
                           : mr_message_set_body(sender->message, body.data, body.size);
    if (status != MR_OK)
        return status;
    status = mr_send_confirmed(sender->session, sender->destination, sender->message);
    if (sender->needs_store || !broker_has_no_store(status))
        return status;
    mr_message_set_persistent(sender->message, false); /* for the later lines too */
    return mr_send_confirmed(sender->session, sender->destination, sender->message);
}

static mr_status send_file(const struct sender *sender, const char *path)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return mr_fail(MR_EIO, "cannot read %s: %s", path, strerror(errno));

    struct mr_buffer body = {0};
    mr_buffer_append_file(&body, file, SIZE_MAX);

    mr_status status;
    if (ferror(file))
        status = mr_fail(MR_EIO, "cannot read %s: %s", path, strerror(errno));
    else if (!mr_buffer_append(&body, "", 1) || body.failed)
        status = mr_out_of_memory();
    else
        status = send_body(sender, (struct mr_text){body.data, body.size - 1});
    mr_buffer_free(&body);
    fclose(file);
    return status;
}

static mr_status send_lines(const struct sender *sender)
{
    if (isatty(STDIN_FILENO))
        fputs("Each line is sent as a message. End with Ctrl-D.\n", stderr);

    char *line = NULL;
    size_t capacity = 0, number = 0;
    mr_status status = MR_OK;
    for (ssize_t size; status == MR_OK && (size = getline(&line, &capacity, stdin)) > 0; number++) {
        if (line[size - 1] == '\n')
            size -= size > 1 && line[size - 2] == '\r' ? 2 : 1;
        line[size] = '\0';
        status = send_body(sender, (struct mr_text){line, (size_t)size});
    }
    if (status != MR_OK)
        mr_set_error("stopped at line %zu: %s", number, mr_last_error());
    else if (!feof(stdin))
        status = mr_fail(MR_EIO, "cannot read line %zu: %s", number + 1, strerror(errno));
    free(line);
    return status;
}

static mr_status send_all(const struct mr_invocation *call, mr_session *session)
{
    struct sender sender = {session, call->operands[0], NULL, call->persistent};
    mr_status status = mr_message_create(&sender.message);
    if (status == MR_OK)
        status = apply_flags(call, sender.message);
    if (status == MR_OK && call->operands[1])
        status = send_body(&sender, mr_text_of(call->operands[1]));
    else if (status == MR_OK)
        status = call->file ? send_file(&sender, call->file) : send_lines(&sender);
    mr_message_release(sender.message);
    return status;
}

mr_status mr_cli_send(const struct mr_invocation *call)
{
    if (call->file && call->operands[1])
        return mr_fail(MR_EINVAL, "give either a body or --file, not both");
    if (call->persistent && call->non_persistent)
        return mr_fail(MR_EINVAL, "give either --persistent or --non-persistent, not both");
    return mr_cli_with_session(call, MR_ACK_AUTO, send_all);
}
