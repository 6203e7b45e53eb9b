/* STOMP 1.2 as any client speaks it, without Millrace's extension. */
#include "stomp/codec/writer.h"
#include "whole/raw.h"

static void add_subscription(struct mr_stomp_writer writer, const struct raw *raw,
                             const struct command *command)
{
    mr_stomp_add(writer, "id", MR_TEXT("1"));
    mr_stomp_add(writer, "ack",
                 mr_text_of(raw->mode == AUTOMATICALLY ? "auto" : "client-individual"));
    mr_stomp_add_number(writer, "activemq.prefetchSize", command->prefetch);
    if (command->target == TOPIC)
        mr_stomp_add(writer, "activemq.subscriptionName", MR_TEXT("all"));
}

static void write_command(struct raw *raw, const struct command *command)
{
    static const enum mr_stomp_command names[] = {
        [LOG_IN] = MR_STOMP_CONNECT,  [SUBSCRIBE] = MR_STOMP_SUBSCRIBE, [SEND] = MR_STOMP_SEND,
        [ACKNOWLEDGE] = MR_STOMP_ACK, [LOG_OUT] = MR_STOMP_DISCONNECT,  [BEGIN] = MR_STOMP_BEGIN,
        [COMMIT] = MR_STOMP_COMMIT,   [ROLL_BACK] = MR_STOMP_ABORT};
    enum verb verb = command->verb;
    struct mr_stomp_writer writer = mr_stomp_start(&raw->wire.output, MR_STOMP_1_2, names[verb]);
    if (command->receipt)
        mr_stomp_add_number(writer, "receipt", command->receipt);
    if (raw->transaction && verb != LOG_OUT)
        mr_stomp_add_number(writer, "transaction", raw->transaction);
    if (verb == SUBSCRIBE || verb == SEND)
        mr_stomp_add(writer, "destination", mr_text_of(target_name(command->target)));
    if (verb == LOG_IN) {
        mr_stomp_add(writer, "accept-version", MR_TEXT("1.2"));
        mr_buffer_printf(writer.to, "client-id:actor%d\n", raw->trip->actor);
    } else if (verb == SUBSCRIBE) {
        add_subscription(writer, raw, command);
    } else if (verb == SEND) {
        mr_stomp_add_flag(writer, "persistent", command->persistent);
        mr_stomp_add_number(writer, "content-length", (int64_t)command->body.size);
    }
    mr_stomp_add(writer, "id", command->id);
    mr_stomp_finish(writer, command->body);
}

static struct mr_text keep(struct mr_buffer *room, struct mr_text text)
{
    room->size = 0;
    mr_buffer_append(room, text.data, text.size);
    return mr_buffer_text(room);
}

static void translate(struct raw *raw, const struct mr_stomp_frame *frame, struct frame *out)
{
    int64_t receipt = 0;
    if (frame->command == MR_STOMP_MESSAGE) {
        out->kind = DELIVERY;
        out->body = frame->body;
        out->id = keep(&raw->scratch[0], mr_stomp_get(frame, MR_STOMP_HEADER_ACK));
        out->marked = mr_stomp_spells(mr_stomp_get(frame, MR_STOMP_HEADER_REDELIVERED), "true");
    } else if (frame->command == MR_STOMP_ERROR) {
        out->kind = REFUSAL;
        out->body = keep(&raw->scratch[0], mr_stomp_find(frame, "message"));
    } else if (mr_text_to_int(mr_stomp_find(frame, "receipt-id"), &receipt)) {
        out->kind = REPLY;
        out->receipt = (int)receipt;
    }
}

static size_t parse_frame(struct raw *raw, struct frame *out)
{
    struct mr_stomp_parser parser = {MR_STOMP_1_2,
                                     .limits = {INT32_MAX, INT32_MAX, INT32_MAX, "no setting"}};
    struct mr_text rest = mr_buffer_text(&raw->wire.input);
    const struct mr_stomp_frame *frame = NULL;
    if (mr_stomp_parse(&parser, &rest, &frame) != MR_OK)
        oracle_object("actor %d was sent bad STOMP: %s", raw->trip->actor, mr_last_error());
    else if (frame)
        translate(raw, frame, out);
    mr_stomp_parser_free(&parser);
    return frame ? raw->wire.input.size - rest.size : 0;
}

const struct dialect raw_stomp = {
    {STOMP_LISTENER, .subprotocol = "v12.stomp"}, write_command, parse_frame};
