/*
 * `millrace receive` and `browse`. A message is acknowledged only after it has been written, so
 * one that meets a full disk or a closed pipe goes back to its queue.
 */
#include <inttypes.h>
#include <openssl/evp.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "cmd/cli/answers.h"
#include "cmd/cli/headers.h"
#include "cmd/cli/print.h"

enum {
    PREVIEW_SIZE = 60
};

static struct mr_text body_of(const mr_message *message)
{
    struct mr_text body;
    body.data = mr_message_body(message, &body.size);
    return body;
}

/* JSON holds only UTF-8, so other text is spelt as it would be on a terminal. */
static json_t *text_json(struct mr_text text)
{
    if (mr_text_is_utf8(text))
        return json_stringn(text.data, text.size);
    char *spelt = malloc(MR_ESCAPED_BYTE_SIZE * text.size + 1);
    json_t *value =
        spelt ? json_stringn(spelt, (size_t)(mr_write_printable(spelt, text) - spelt)) : NULL;
    free(spelt);
    return value;
}

static json_t *base64_json(struct mr_text bytes)
{
    unsigned char *text = malloc(bytes.size / 3 * 4 + 5);
    if (!text)
        return NULL;
    EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.size);
    json_t *value = json_string((const char *)text);
    free(text);
    return value;
}

/* STOMP, which is all that this command speaks, carries every property as text. */
static json_t *properties_json(const mr_message *message, int *errors)
{
    json_t *properties = json_object();
    size_t cursor = 0;
    for (const char *name, *value; (name = mr_message_next_property(message, &cursor));) {
        json_t *key = text_json(mr_text_of(name));
        if (mr_message_get_string(message, name, &value) == MR_OK)
            *errors |= json_object_set_new(properties, json_string_value(key),
                                           text_json(mr_text_of(value)));
        json_decref(key);
    }
    return properties;
}

static mr_status print_as_json(const mr_message *message)
{
    json_t *object = json_pack("{sb si sI sI si}", "persistent", mr_message_is_persistent(message),
                               "priority", mr_message_priority(message), "timestamp",
                               (json_int_t)mr_message_timestamp(message), "expires",
                               (json_int_t)mr_message_expiration(message), "delivery-count",
                               (int)mr_message_delivery_count(message));
    int errors = 0;
    for (int header = 0; header < HEADER_COUNT; header++) {
        const char *value = mr_message_header(message, header);
        if (value)
            errors |=
                json_object_set_new(object, header_names[header], text_json(mr_text_of(value)));
    }
    json_t *properties = properties_json(message, &errors);
    errors |= json_object_set_new(object, "properties", properties);

    struct mr_text body = body_of(message);
    errors |= mr_text_is_utf8(body) ? json_object_set_new(object, "body", text_json(body))
                                    : json_object_set_new(object, "body-base64", base64_json(body));
    mr_status status = mr_cli_print_json(errors ? NULL : object);
    json_decref(object);
    return status;
}

mr_status mr_cli_print_message(const struct mr_invocation *call, const mr_message *message)
{
    return call->json ? print_as_json(message) : mr_cli_print_body(body_of(message), call->raw);
}

static bool output_is_pipe(void)
{
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode);
}

/* A pipe signals that its reader has gone, but not that it is empty, so this looks repeatedly. */
static mr_status wait_until_read(void)
{
    enum {
        FIRST_PAUSE_NS = 20 * 1000,
        LONG_PAUSE_NS = 50 * 1000 * 1000
    };
    struct pollfd output = {.fd = STDOUT_FILENO};
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NS};
    for (int unread; ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 && unread > 0;) {
        if (output.revents)
            return mr_fail(MR_EIO, "the pipe was closed with a message unread, which stays queued");
        ppoll(&output, 1, &pause, NULL);
        if (pause.tv_nsec < LONG_PAUSE_NS)
            pause.tv_nsec *= 2;
    }
    return MR_OK;
}

static mr_status open_consumer(const struct mr_invocation *call, mr_session *session,
                               const char *option, mr_consumer **out)
{
    const char *name = call->operands[0];
    struct mr_buffer destination = {0};
    mr_buffer_printf(&destination, "%s", name);
    if (option)
        mr_buffer_printf(&destination, "%cconsumer.%s", strchr(name, '?') ? '&' : '?', option);
    mr_status status = destination.failed
                           ? mr_out_of_memory()
                           : mr_consumer_open(session, destination.data, call->selector, out);
    mr_buffer_free(&destination);
    return status;
}

/* Waits for every acknowledgement, and says which of the messages written may come again. */
static mr_status conclude(struct mr_cli_answers *acks, int64_t written, mr_status status)
{
    status = mr_cli_answers_await(acks, status);
    if (acks->succeeded < written)
        return mr_fail(status,
                       "%" PRId64 " written, of which those from number %" PRId64
                       " on may come again: %s",
                       written, acks->succeeded + 1, mr_last_error());
    if (status != MR_OK && status != MR_ETIMEDOUT && written > 0)
        return mr_fail(status, "stopped with %" PRId64 " consumed: %s", written, mr_last_error());
    return status;
}

static bool was_interrupted(mr_status status)
{
    return status == MR_EUNKNOWN || status == MR_ESTALE;
}

/* A message whose acknowledgement a failover has cut off may come again, which stops nothing. */
static void on_answer_with_failover(mr_status status, const char *message_id, void *acks)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (was_interrupted(status) && !atomic_flag_test_and_set(&has_warned))
        fputs("millrace: the connection was interrupted, so some messages may come again\n",
              stderr);
    mr_cli_on_answer(was_interrupted(status) ? MR_OK : status, message_id, acks);
}

static mr_status acknowledge(mr_message *message, bool fails_over, struct mr_cli_answers *acks)
{
    mr_status status = mr_acknowledge_async(
        message, fails_over ? on_answer_with_failover : mr_cli_on_answer, acks);
    if (fails_over && was_interrupted(status)) {
        on_answer_with_failover(status, NULL, acks);
        status = MR_OK;
    }
    acks->asked += status == MR_OK;
    return status;
}

static mr_status receive_all(const struct mr_invocation *call, mr_session *session)
{
    /* What is fetched ahead is kept from other consumers, and returns marked as redelivered. */
    struct mr_cli_answers acks = MR_CLI_ANSWERS_INIT;
    mr_status status =
        open_consumer(call, session, call->count > 0 ? "prefetchSize=1" : NULL, &acks.consumer);

    /* A reader such as `head` decides how many it takes, and a pipe would swallow many more. */
    bool follows_reader = call->count == 0 && output_is_pipe();
    bool fails_over = mr_text_starts(mr_text_of(call->url), MR_TEXT("failover:"));
    (void)signal(SIGPIPE, SIG_IGN); /* acknowledgements may still be on their way */

    int64_t written = 0;
    while (status == MR_OK && (call->count == 0 || written < call->count) &&
           !mr_cli_answers_have_failed(&acks)) {
        mr_message *message;
        status =
            mr_receive(acks.consumer, call->timeout > 0 ? call->timeout : MR_FOREVER, &message);
        if (status == MR_ETIMEDOUT && call->count == 0)
            return conclude(&acks, written, MR_OK);
        if (status == MR_ETIMEDOUT)
            mr_set_error("only %" PRId64 " of %" PRId64 " messages came in time", written,
                         call->count);
        if (status != MR_OK)
            break;

        status = mr_cli_print_message(call, message);
        if (status == MR_OK && follows_reader)
            status = wait_until_read();
        written += status == MR_OK;
        if (status == MR_OK)
            status = acknowledge(message, fails_over, &acks);
        mr_message_release(message);
    }
    return conclude(&acks, written, status);
}

static bool has_option(const char *uri, const char *name)
{
    const char *options = strchr(uri, '?');
    return options && strcasestr(options, name);
}

mr_status mr_cli_receive(const struct mr_invocation *call)
{
    /* The broker would make up an id, and keep messages that no later run could ask for. */
    const char *name = call->operands[0];
    if ((has_option(name, "durableName=") || has_option(name, "subscriptionName=")) &&
        !has_option(call->url, "clientId="))
        return mr_fail(MR_EINVAL,
                       "a durable subscription needs an owner: add ?clientId=NAME to --url");
    return mr_cli_with_session(call, MR_ACK_INDIVIDUAL, receive_all);
}

static mr_status add_summary(json_t *rows, const mr_message *message)
{
    struct mr_text body = body_of(message), preview = body;
    if (preview.size > PREVIEW_SIZE) {
        preview.size = PREVIEW_SIZE;
        while (preview.size > PREVIEW_SIZE - 3 && (body.data[preview.size] & 0xC0) == 0x80)
            preview.size--; /* back to the start of a character */
    }
    const char *id = mr_message_header(message, MR_HEADER_ID);
    json_t *row = json_pack("{so sI sb sI so}", "id", text_json(mr_text_of(id ? id : "")), "age",
                            (json_int_t)(mr_wall_ms() - mr_message_timestamp(message)),
                            "persistent", mr_message_is_persistent(message), "size",
                            (json_int_t)body.size, "body", text_json(preview));
    return json_array_append_new(rows, row) == 0 ? MR_OK : mr_out_of_memory();
}

static mr_status browse_all(const struct mr_invocation *call, mr_session *session)
{
    enum {
        PAGE =
            1000 /* rows to a table, so that a long queue needs no more memory than a short one */
    };
    static const struct mr_column columns[] = {{"ID", "id", MR_CELL_TEXT},
                                               {"AGE", "age", MR_CELL_AGE},
                                               {"PERSISTENT", "persistent", MR_CELL_TEXT},
                                               {"SIZE", "size", MR_CELL_SIZE},
                                               {"BODY", "body", MR_CELL_TEXT},
                                               {0}};

    mr_consumer *consumer = NULL;
    mr_status status = open_consumer(call, session, "browser=true", &consumer);
    json_t *rows = json_array();
    for (int64_t seen = 0; status == MR_OK && (call->count == 0 || seen < call->count); seen++) {
        mr_message *message = NULL;
        status = mr_receive(consumer, MR_FOREVER, &message);
        if (status == MR_ENOTFOUND) {
            status = MR_OK;
            break;
        }
        if (status == MR_OK && json_array_size(rows) == PAGE) {
            status = mr_cli_print_table(columns, rows);
            json_array_clear(rows);
        }
        if (status == MR_OK)
            status = call->json ? print_as_json(message) : add_summary(rows, message);
        mr_message_release(message);
    }
    if (status == MR_OK && !call->json)
        status = mr_cli_print_table(columns, rows);
    json_decref(rows);
    return status;
}

mr_status mr_cli_browse(const struct mr_invocation *call)
{
    return mr_cli_with_session(call, MR_ACK_AUTO, browse_all);
}
