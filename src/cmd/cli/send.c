/*
 * `millrace send` and `request`. Lines that have arrived together are sent as one transaction, and
 * so share a commit. If that fails none of them is sent, and they go again one by one, which finds
 * the very line that the broker refuses and sends nothing after it.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/message.h"
#include "cmd/cli/answers.h"
#include "cmd/cli/compose.h"
#include "cmd/cli/lines.h"

enum {
    READ_BYTES = 64 << 10,
    MOST_PER_TRANSACTION = 1000,
    REPLY_TIMEOUT_MS = 30000
};

struct sender {
    const struct mr_invocation *call;
    mr_connection *connection;
    mr_session *session, *transacted;
    const char *destination;
    struct mr_cli_template template;
};

static mr_status connect_anew(struct sender *sender)
{
    mr_connection_close(sender->connection);
    sender->connection = NULL;
    mr_status status = mr_cli_connect(sender->call, &sender->connection);
    if (status == MR_OK)
        status = mr_session_open(sender->connection, MR_ACK_AUTO, &sender->session);
    return status == MR_OK
               ? mr_session_open(sender->connection, MR_ACK_TRANSACTED, &sender->transacted)
               : status;
}

/* MR_ESTORE alone may be a store that fails, and then the send must fail too. */
static bool broker_has_no_store(mr_status status)
{
    return status == MR_ESTORE && strstr(mr_last_error(), "this broker has no store");
}

/* `body` has a NUL after it. What can be text goes as text, which is what JMS consumers expect. */
static mr_status set_body(const struct mr_cli_template *template, struct mr_text body)
{
    mr_message *message = template->message;
    struct mr_envelope given = message->composition->envelope;
    mr_status status = strlen(body.data) == body.size && mr_text_is_utf8(body)
                           ? mr_message_set_text(message, body.data)
                           : mr_message_set_body(message, body.data, body.size);
    if (status == MR_OK && template->has_body_type)
        message->composition->envelope = given;
    return status;
}

static mr_status send_alone(const struct sender *sender)
{
    mr_message *message = sender->template.message;
    mr_status status = mr_send_confirmed(sender->session, sender->destination, message);
    if (sender->template.has_persistence || !broker_has_no_store(status))
        return status;
    mr_message_set_persistent(message, false); /* for the later lines too */
    return mr_send_confirmed(sender->session, sender->destination, message);
}

static mr_status set_body_from_file(const struct mr_cli_template *template, const char *path)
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
        status = set_body(template, (struct mr_text){body.data, body.size - 1});
    mr_buffer_free(&body);
    fclose(file);
    return status;
}

static mr_status set_whole_body(const struct mr_invocation *call,
                                const struct mr_cli_template *template)
{
    return call->operands[1] ? set_body(template, mr_text_of(call->operands[1]))
                             : set_body_from_file(template, call->file ? call->file : "-");
}

static mr_status send_each(const struct sender *sender, const struct mr_text *lines, size_t count,
                           size_t first)
{
    for (size_t i = 0; i < count; i++) {
        mr_cli_lines_at_stake(first + i, first + i);
        mr_status status = set_body(&sender->template, lines[i]);
        if (status == MR_OK)
            status = send_alone(sender);
        if (status != MR_OK)
            return mr_fail(status, "stopped at line %zu%s: %s", first + i,
                           status == MR_EUNKNOWN ? ", which may have been sent" : "",
                           mr_last_error());
    }
    return MR_OK;
}

/* Some refusals end the connection, so the transaction is given up together with that. */
static mr_status start_over(struct sender *sender, const struct mr_cli_answers *answers,
                            mr_status status)
{
    struct mr_error failure;
    mr_error_save(&failure, status);
    bool has_found_line = status == MR_EFULL && answers->succeeded == 0; /* and waited for it */
    return !has_found_line && connect_anew(sender) == MR_OK ? MR_OK : mr_error_restore(&failure);
}

/*
 * The commit waits until each line is accepted, so that only a lost connection leaves it in doubt.
 */
static mr_status send_together(struct sender *sender, const struct mr_text *lines, size_t count,
                               size_t first)
{
    mr_cli_lines_at_stake(first, first - 1); /* none is sent before the commit */
    struct mr_cli_answers answers = MR_CLI_ANSWERS_INIT;
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < count && !mr_cli_answers_have_failed(&answers); i++) {
        status = set_body(&sender->template, lines[i]);
        if (status == MR_OK)
            status = mr_send_async(sender->transacted, sender->destination,
                                   sender->template.message, mr_cli_on_answer, &answers);
        answers.asked += status == MR_OK;
    }
    status = mr_cli_answers_await(&answers, status);
    if (status != MR_OK) {
        status = start_over(sender, &answers, status);
        return status == MR_OK ? send_each(sender, lines, count, first)
                               : mr_fail(status, "stopped at line %zu: %s", first, mr_last_error());
    }
    mr_cli_lines_at_stake(first, first + count - 1);
    status = mr_commit(sender->transacted);
    if (status == MR_EUNKNOWN || status == MR_ECLOSED)
        return mr_fail(status,
                       "stopped at line %zu; either all or none up to line %zu were sent: %s",
                       first, first + count - 1, mr_last_error());
    return status == MR_OK ? MR_OK : send_each(sender, lines, count, first);
}

/* The first line goes alone, since it finds out whether the broker has a store. */
static mr_status send_lines(const struct mr_text *lines, size_t count, size_t first, void *sender)
{
    mr_status status = MR_OK;
    for (size_t done = 0, step; status == MR_OK && done < count; done += step) {
        step = count - done < MOST_PER_TRANSACTION ? count - done : MOST_PER_TRANSACTION;
        step = first + done == 1 ? 1 : step;
        status = step == 1 ? send_each(sender, lines + done, step, first + done)
                           : send_together(sender, lines + done, step, first + done);
    }
    return status;
}

static mr_status send_all(const struct mr_invocation *call)
{
    struct sender sender = {call, .destination = call->operands[0]};
    mr_status status = connect_anew(&sender);
    if (status == MR_OK)
        status = mr_cli_compose(call, &sender.template);
    if (status == MR_OK && (call->operands[1] || call->file)) {
        status = set_whole_body(call, &sender.template);
        if (status == MR_OK)
            status = send_alone(&sender);
    } else if (status == MR_OK) {
        if (isatty(STDIN_FILENO))
            fputs("Each line is sent as a message. End with Ctrl-D.\n", stderr);
        status = mr_cli_read_lines(STDIN_FILENO, READ_BYTES, send_lines, &sender);
    }
    mr_message_release(sender.template.message);
    return mr_cli_close_with(sender.connection, status);
}

static mr_status check_flags(const struct mr_invocation *call)
{
    if (call->file && call->operands[1])
        return mr_fail(MR_EINVAL, "give either a body or --file, not both");
    if (call->persistent && call->non_persistent)
        return mr_fail(MR_EINVAL, "give either --persistent or --non-persistent, not both");
    return MR_OK;
}

mr_status mr_cli_send(const struct mr_invocation *call)
{
    mr_status status = check_flags(call);
    return status == MR_OK ? send_all(call) : status;
}

/* A request is of no use once its sender has stopped waiting, so by default no store keeps it. */
static mr_status ask(const struct mr_invocation *call, mr_session *session)
{
    struct mr_cli_template template = {0};
    mr_message *reply = NULL;
    mr_status status = mr_cli_compose(call, &template);
    if (status == MR_OK && (mr_message_header(template.message, MR_HEADER_REPLY_TO) ||
                            mr_message_header(template.message, MR_HEADER_CORRELATION_ID)))
        status = mr_fail(MR_EINVAL, "request sets reply-to and correlation-id itself");
    if (status == MR_OK && !template.has_persistence)
        mr_message_set_persistent(template.message, false);
    if (status == MR_OK)
        status = set_whole_body(call, &template);
    if (status == MR_OK)
        status = mr_send_request(session, call->operands[0], template.message,
                                 call->timeout > 0 ? call->timeout : REPLY_TIMEOUT_MS, &reply);
    if (status == MR_ETIMEDOUT)
        mr_set_error("%s; a reply counts only if it has the request's correlation-id",
                     mr_last_error());
    if (status == MR_OK)
        status = mr_cli_print_message(call, reply);
    mr_message_release(reply);
    mr_message_release(template.message);
    return status;
}

mr_status mr_cli_request(const struct mr_invocation *call)
{
    mr_status status = check_flags(call);
    return status == MR_OK ? mr_cli_with_session(call, MR_ACK_AUTO, ask) : status;
}
