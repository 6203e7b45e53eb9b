/*
 * The flags are written as a SEND frame and read back by the broker's own codec, so that a header
 * means here exactly what it means over STOMP.
 */
#include "cmd/cli/compose.h"

#include <stdlib.h>

#include "client/message.h"
#include "cmd/cli/headers.h"
#include "stomp/codec/message.h"
#include "stomp/codec/writer.h"

#define DELAY_HEADER "AMQ_SCHEDULED_DELAY"

static mr_status refuse_with_flag(const struct mr_invocation *call, enum mr_flag flag,
                                  const char *name)
{
    return call->given >> flag & 1 ? mr_fail(MR_EINVAL, "give either %s or the %s header, not both",
                                             mr_cli_flag_name(flag), name)
                                   : MR_OK;
}

static mr_status check_header(const struct mr_invocation *call, const char *name,
                              struct mr_cli_template *template)
{
    switch (mr_stomp_header_named(mr_text_of(name))) {
    case MR_STOMP_HEADER_DESTINATION:
    case MR_STOMP_HEADER_CONTENT_LENGTH:
    case MR_STOMP_HEADER_RECEIPT:
    case MR_STOMP_HEADER_TRANSACTION:
    case MR_STOMP_HEADER_PACKED:
        return mr_fail(MR_EINVAL, "the command sets the %s header itself", name);
    case MR_STOMP_HEADER_USER_ID:
    case MR_STOMP_HEADER_MESSAGE_ID:
    case MR_STOMP_HEADER_SUBSCRIPTION:
    case MR_STOMP_HEADER_ACK:
    case MR_STOMP_HEADER_REDELIVERED:
    case MR_STOMP_HEADER_DELIVERY_COUNT:
    case MR_STOMP_HEADER_ORIGINAL_DESTINATION:
    case MR_STOMP_HEADER_FIRST_OF_GROUP:
        fprintf(stderr, "millrace: only a broker sets %s, so that header is dropped\n", name);
        return MR_OK;
    case MR_STOMP_HEADER_PERSISTENT:
    case MR_STOMP_HEADER_JMS_MODE:
        template->has_persistence = true;
        return refuse_with_flag(
            call, call->non_persistent ? MR_FLAG_NON_PERSISTENT : MR_FLAG_PERSISTENT, name);
    case MR_STOMP_HEADER_PRIORITY:
        return refuse_with_flag(call, MR_FLAG_PRIORITY, name);
    case MR_STOMP_HEADER_EXPIRES:
        return refuse_with_flag(call, MR_FLAG_TTL, name);
    case MR_STOMP_HEADER_BODY_TYPE:
        template->has_body_type = true;
        return MR_OK;
    default:
        return strcmp(name, DELAY_HEADER) == 0 ? refuse_with_flag(call, MR_FLAG_DELAY, name)
                                               : MR_OK;
    }
}

static mr_status write_header(const struct mr_invocation *call, const char *pair,
                              struct mr_stomp_writer writer, struct mr_cli_template *template)
{
    const char *equals = strchr(pair, '=');
    if (!equals || equals == pair)
        return mr_fail(MR_EINVAL, "--header takes NAME=VALUE, not '%s'", pair);
    char *given = strndup(pair, (size_t)(equals - pair));
    char *room = mr_buffer_reserve(writer.to, MR_STOMP_GROWTH * (strlen(pair) + 1) + 16);
    if (!given || !room) {
        free(given);
        return mr_out_of_memory();
    }
    const char *name = strcmp(given, header_names[MR_HEADER_GROUP_ID]) == 0
                           ? mr_stomp_header_names[MR_STOMP_HEADER_GROUP_ID].data
                           : given;
    char *end = mr_stomp_write_name(room, mr_text_of(name), writer.version);
    end = mr_stomp_write_value(end, mr_text_of(equals + 1), writer.version);
    writer.to->size += (size_t)(end - room);
    mr_status status = check_header(call, name, template);
    free(given);
    return status;
}

/* The first of a repeated header counts, so the flags' defaults come last. */
static mr_status write_frame(const struct mr_invocation *call, struct mr_buffer *to,
                             struct mr_cli_template *template)
{
    struct mr_stomp_writer writer = mr_stomp_start(to, MR_STOMP_1_2, MR_STOMP_SEND);
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&call->headers, const char *); i++)
        status =
            write_header(call, mr_buffer_items(&call->headers, const char *)[i], writer, template);
    mr_stomp_add(writer, "destination", MR_TEXT("/queue/unset")); /* each send names its own */
    mr_stomp_add_flag(writer, "persistent", !call->non_persistent);
    mr_stomp_add_number(writer, "priority", call->priority);
    if (call->delay > 0)
        mr_stomp_add_number(writer, DELAY_HEADER, call->delay);
    mr_stomp_finish(writer, MR_TEXT(""));
    return status == MR_OK && to->failed ? mr_out_of_memory() : status;
}

static mr_status read_frame(struct mr_text bytes, mr_message **out)
{
    /* Only the broker's limits apply. */
    struct mr_stomp_parser parser = {.version = MR_STOMP_1_2,
                                     .limits = {bytes.size, bytes.size, bytes.size, "its size"}};
    const struct mr_stomp_frame *frame;
    struct mr_payload *payload = NULL;
    mr_status status = mr_stomp_parse(&parser, &bytes, &frame);
    if (status == MR_OK)
        status = mr_stomp_read_send(frame, SIZE_MAX, false, &payload);
    if (status == MR_OK) {
        struct mr_draft draft;
        mr_payload_to_draft(payload, &draft);
        status = mr_message_from_draft(&draft, out);
    }
    mr_payload_release(payload);
    mr_stomp_parser_free(&parser);
    return status;
}

mr_status mr_cli_compose(const struct mr_invocation *call, struct mr_cli_template *out)
{
    struct mr_buffer frame = {0};
    out->has_persistence = call->persistent;
    mr_status status = write_frame(call, &frame, out);
    if (status == MR_OK)
        status = read_frame(mr_buffer_text(&frame), &out->message);
    if (status == MR_OK && call->ttl > 0)
        status = mr_message_set_time_to_live(out->message, call->ttl);
    mr_buffer_free(&frame);
    return status;
}
