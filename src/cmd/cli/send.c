/* `millrace send`. Each message is confirmed before the next, so a failure names its line. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/message.h"
#include "cmd/cli/cli.h"
#include "cmd/cli/compose.h"

struct sender {
    mr_session *session;
    const char *destination;
    struct mr_cli_template template;
};

/* MR_ESTORE alone may be a store that fails, and then the send must fail too. */
static bool broker_has_no_store(mr_status status)
{
    return status == MR_ESTORE && strstr(mr_last_error(), "this broker has no store");
}

/* `body` has a NUL after it. What can be text goes as text, which is what JMS consumers expect. */
static mr_status send_body(const struct sender *sender, struct mr_text body)
{
    const struct mr_cli_template *template = &sender->template;
    mr_message *message = template->message;
    struct mr_envelope given = message->composition->envelope;
    mr_status status = strlen(body.data) == body.size && mr_text_is_utf8(body)
                           ? mr_message_set_text(message, body.data)
                           : mr_message_set_body(message, body.data, body.size);
    if (status != MR_OK)
        return status;
    if (template->has_body_type)
        message->composition->envelope = given;
    status = mr_send_confirmed(sender->session, sender->destination, message);
    if (template->has_persistence || !broker_has_no_store(status))
        return status;
    mr_message_set_persistent(message, false); /* for the later lines too */
    return mr_send_confirmed(sender->session, sender->destination, message);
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
    struct sender sender = {.session = session, .destination = call->operands[0]};
    mr_status status = mr_cli_compose(call, &sender.template);
    if (status == MR_OK && call->operands[1])
        status = send_body(&sender, mr_text_of(call->operands[1]));
    else if (status == MR_OK)
        status = call->file ? send_file(&sender, call->file) : send_lines(&sender);
    mr_message_release(sender.template.message);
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
